"""The fast series estimator: Hermite functions matched to each posterior, many rows at once."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np
from numpy.polynomial.hermite import herm2poly
from scipy.special import factorial

from pymc_sensitivity.influence.estimators.expansion import (
    CURVE_POINTS,
    Coefficients,
    InfluenceEstimates,
    SumOfSquares,
    centred_means,
    curves,
    rests_on_tail,
)
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.chunks import CACHE, chunks
from pymc_sensitivity.stats.marginals.base import normal_logpdf
from pymc_sensitivity.stats.monte_carlo import Batches

TERMS = 12
#: Terms are shrunk in pairs, one even and one odd.
PAIRS = [slice(start, start + 2) for start in range(0, TERMS, 2)]

_GAUSS_HERMITE = np.polynomial.hermite_e.hermegauss(TERMS // 2)
_GAUSS_LEGENDRE = np.polynomial.legendre.leggauss(2 * TERMS)
_FROM_POWERS = np.array(
    [
        np.pad(herm2poly(np.eye(TERMS)[k]), (0, TERMS - k - 1)) / np.sqrt(2.0**k * factorial(k))
        for k in range(TERMS)
    ]
)


@dataclass(frozen=True)
class HermiteBasis:
    """Functions of the score that are orthonormal under the prior, for each of some elements.

    They are Hermite functions over the root of the prior density, placed so that two of them span
    the influence function on any linear quantity when the posterior is normal. All are divided by
    exp(mean² / 4), which would overflow under prior-data conflict.
    """

    mean: Floats
    centre: Floats
    width: Floats

    @classmethod
    def matching(cls, spread: BatchMoments) -> Self:
        mean, sd = spread.centre, spread.sd
        stretch = 1 / (1 - np.minimum(sd, 1) ** 2 / 2)
        centre = mean + np.clip(mean * (stretch - 1), -1.5 * sd, 1.5 * sd)
        return cls(mean, centre, sd * np.sqrt(stretch))

    @property
    def scale(self) -> Floats:
        return np.asarray(np.exp(self.mean**2 / 4))

    def __call__(self, scores: Floats) -> Floats:
        """(term, n, element) from (n, element)."""
        powers = self._powers(scores, np.float64)
        return np.reshape(_FROM_POWERS @ powers.reshape(TERMS, -1), powers.shape)

    def slopes(self, scores: Floats, values: Floats) -> Floats:
        """The derivatives of `values`, which are the basis at `scores`."""
        slopes = values * (scores / 2 - (scores - self.centre) / self.width**2)
        slopes[1:] += np.sqrt(2 * np.arange(1, TERMS))[:, None, None] * values[:-1] / self.width
        return np.asarray(slopes)

    def coefficients(self, scores: Floats, columns: Floats, batches: Batches) -> Floats:
        """(batch, term, column, element), in the precision of `columns`."""
        sums = np.empty((len(batches), TERMS, columns.shape[1], scores.shape[1]), columns.dtype)
        slices = batches.slices
        for run in chunks(len(batches), TERMS * scores.size / len(batches), CACHE):
            group = slices[run]
            start = group[0].start
            powers = self._powers(scores[start : group[-1].stop], columns.dtype.type)
            for batch, rows in enumerate(group, run.start):
                within = powers[:, rows.start - start : rows.stop - start]
                np.matmul(columns[rows].T, within, out=sums[batch])
        flat = _FROM_POWERS.astype(sums.dtype) @ sums.reshape(len(batches), TERMS, -1)
        return centred_means(flat.reshape(sums.shape), columns, batches)

    def _powers(self, scores: Floats, dtype: type) -> Floats:
        # Powers of x cost one product a term; they become Hermite functions after summing.
        x: Floats = (scores - self.centre).astype(dtype, copy=False)
        x *= (1 / self.width).astype(dtype)
        exponent = [
            self.width**2 / 4 - 0.5,
            self.centre * self.width / 2,
            (self.centre**2 - self.mean**2) / 4 + np.log(2**0.25 / np.sqrt(self.width)),
        ]
        square, linear, constant = np.array(exponent).astype(x.dtype)
        powers: Floats = np.empty((TERMS, *x.shape), dtype)
        np.exp((square * x + linear) * x + constant, out=powers[0])
        for term in range(1, TERMS):
            np.multiply(powers[term - 1], x, out=powers[term])
        return powers


def hermite_estimates(
    basis: HermiteBasis, coefficients: Coefficients, spread: BatchMoments, tolerance: float
) -> InfluenceEstimates:
    """Estimates that are `unresolved` where the last terms hold over `tolerance` of the energy."""
    pairs = [SumOfSquares.of(*coefficients.terms(terms)) for terms in PAIRS]
    energy, last = reduce(add, pairs), pairs[-1] + pairs[-2]
    unresolved = last.exceeds(tolerance * energy.value) | ~np.isfinite(energy.value)
    # The last terms are the noisiest, so a large norm must show that they are small.
    unresolved |= energy.exceeds(0) & (
        last.value + last.error > 10 * tolerance * energy.value + 0.01
    )
    norm, norm_mcse = energy.root(np.maximum(last.value - last.error, 0))

    weights = np.repeat([pair.shrinkage for pair in pairs], 2, axis=0)
    shrunk = (coefficients.by_batch.mean(axis=0) * weights).T
    low, high = spread.curve_range
    points = np.linspace(low, high, CURVE_POINTS)
    at_points = basis(points).transpose(2, 0, 1).astype(coefficients.by_batch.dtype, order="C")
    # An influence function has mean zero under the prior, and taking it off adds that mean's error.
    centred = at_points - _prior_means(basis).T[..., None].astype(at_points.dtype)
    ratio = curves(coefficients.columns(slice(1)), weights[:, :1], at_points)
    influence = curves(coefficients.columns(slice(1, None)), weights[:, 1:], centred)
    curve, curve_mcse = (np.hstack(both) for both in zip(ratio, influence, strict=True))
    whole = (shrunk**2).sum(axis=2).T
    in_tail = rests_on_tail(whole - _energy_within(basis, shrunk, spread.reach), whole, energy)

    scale = basis.scale[:, None]
    return InfluenceEstimates(
        norm=norm.T * scale,
        norm_mcse=norm_mcse.T * scale,
        in_tail=in_tail.T,
        unresolved=unresolved.T,
        rough=np.zeros_like(unresolved.T),
        score=points.T,
        curve=curve * scale[..., None] ** 2,
        curve_mcse=curve_mcse * scale[..., None] ** 2,
    )


def _prior_means(basis: HermiteBasis) -> Floats:
    # Each function times the prior density is a polynomial times a normal density.
    precision = 1 / basis.width**2 + 0.5
    nodes, weights = _GAUSS_HERMITE
    scores = basis.centre / basis.width**2 / precision + nodes[:, None] / np.sqrt(precision)
    mass = weights[:, None] * np.exp(nodes[:, None] ** 2 / 2 + normal_logpdf(scores))
    return np.asarray((basis(scores) * mass).sum(axis=1) / np.sqrt(precision))


def _energy_within(basis: HermiteBasis, coefficients: Floats, reach: Floats) -> Floats:
    nodes, weights = _GAUSS_LEGENDRE
    half = (reach[1] - reach[0]) / 2
    scores = reach[0] + (nodes[:, None] + 1) * half
    mass = weights[:, None] * half * np.exp(normal_logpdf(scores) + basis.mean**2 / 2)
    values = coefficients @ (basis(scores) * np.sqrt(mass)).transpose(2, 0, 1)
    return np.asarray((values**2).sum(axis=2).T)
