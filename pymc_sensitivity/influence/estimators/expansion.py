"""Norms and curves from the coefficients of an influence function in an orthonormal basis.

Coefficients are shaped (batch, term, column, row): one estimate from each batch of draws. Column 0
belongs to the constant 1, whose "influence function" is the ratio of posterior to prior density.
The other columns belong to the centred and standardised quantities.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import CACHE, chunks
from pymc_sensitivity.stats.monte_carlo import Batches, jackknife_error
from pymc_sensitivity.stats.thresholds import NORM_TAIL_SHARE, RATIO_TAIL_SHARE, UNRESOLVED_SHARE

CURVE_POINTS = 64
# Terms that are shrunk away may still hold a little signal, so part of their error is kept.
LEAST_ERROR_WEIGHT = 0.5


class Coefficients(NamedTuple):
    """Coefficients from each batch, and the bias that all the batches may share."""

    by_batch: Floats
    #: (direction, term, ...): ways in which their mean may be off. Each is taken as an independent
    #: error of that size, so their squares add to the variance of whatever is computed from it.
    bias: Floats | None = None

    @classmethod
    def stacked(cls, rows: Sequence["Coefficients"]) -> "Coefficients":
        """Join single rows, all with a bias or all without, along a last axis."""
        biases = [row.bias for row in rows if row.bias is not None]
        by_batch = np.stack([row.by_batch for row in rows], axis=-1)
        return cls(by_batch, np.stack(biases, axis=-1) if biases else None)

    def terms(self, chosen: slice) -> "Coefficients":
        bias = None if self.bias is None else self.bias[:, chosen]
        return Coefficients(self.by_batch[:, chosen], bias)

    def followed_by(self, by_batch: Floats) -> "Coefficients":
        """With further terms, which have no bias."""
        padding = [(0, 0), (0, by_batch.shape[1]), *[(0, 0)] * (by_batch.ndim - 2)]
        bias = None if self.bias is None else np.pad(self.bias, padding)
        return Coefficients(np.concatenate([self.by_batch, by_batch], axis=1), bias)

    def columns(self, chosen: slice) -> "Coefficients":
        bias = None if self.bias is None else self.bias[:, :, chosen]
        return Coefficients(self.by_batch[:, :, chosen], bias)


@dataclass(frozen=True)
class SumOfSquares:
    """An unbiased estimate of the sum of some squared coefficients."""

    value: Floats
    #: What noise adds to the plain sum of squares, and has been taken off it.
    noise: Floats
    #: Leave-one-batch-out values, up to a constant.
    replicates: Floats
    #: The variance that the estimate has when the true coefficients are zero.
    null_variance: Floats
    #: (direction, ...): the first-order change from each direction of the coefficients' bias.
    drift: Floats

    @classmethod
    def of(cls, coefficients: Floats, bias: Floats | None = None) -> Self:
        """Average the products of different batches, in which noise cannot meet itself."""
        n = len(coefficients)
        mean = coefficients.mean(axis=0)
        deviations = coefficients - mean
        variance = np.einsum("bk...,bk...->k...", deviations, deviations) / (n * (n - 1))
        pull = np.einsum("bk...,bk...->b...", deviations, deviations) / (n - 2)
        pull -= np.einsum("bk...,k...->b...", deviations, mean)
        drift = np.zeros_like(pull[:1])
        if bias is not None:
            # A bias inflates a square just as noise does.
            variance += (bias**2).sum(axis=0)
            drift = 2 * (bias * mean).sum(axis=1)
        noise, null_variance = variance.sum(axis=0), 2 * (variance**2).sum(axis=0)
        return cls((mean**2).sum(axis=0) - noise, noise, pull * (2 / (n - 1)), null_variance, drift)

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def where(self, keep: Bools) -> Self:
        return type(self)(*(getattr(self, f.name) * keep for f in fields(self)))

    @cached_property
    def error(self) -> Floats:
        # The jackknife counts the null variance twice.
        variance = jackknife_error(self.replicates) ** 2 + (self.drift**2).sum(axis=0)
        return np.asarray(np.sqrt(np.maximum(variance - self.null_variance, variance / 2)))

    @property
    def shrinkage(self) -> Floats:
        """The factor on these coefficients that gives a curve the least squared error."""
        signal = np.maximum(self.value, 0)
        return np.asarray(signal / np.maximum(signal + self.noise, np.finfo(signal.dtype).tiny))

    def exceeds(self, floor: Floats | float, errors: Ints | float = 3) -> Bools:
        """Whether it is above a floor, and above zero beyond Monte Carlo error."""
        return np.asarray((self.value > floor) & (self.value > errors * self.error))

    def root(self, unresolved: Floats | float = 0) -> tuple[Floats, Floats]:
        """The norm and its error, given the energy that the basis may have missed.

        The delta method fails near zero, so the error is half the longer arm of the square root of
        a two-error interval.
        """
        reach = 2 * np.hypot(self.error, unresolved)
        square = np.maximum(self.value, 0)
        norm = np.sqrt(square)
        arm = np.maximum(
            norm - np.sqrt(np.maximum(square - reach, 0)), np.sqrt(square + reach) - norm
        )
        return norm, arm / 2


@dataclass
class InfluenceEstimates:
    """Influence functions and their norms. Every field has the rows of priors first."""

    norm: Floats  # (row, column)
    norm_mcse: Floats
    #: The norm rests on a tail that the draws do not reach.
    in_tail: Bools
    #: The basis is too coarse for the influence function.
    unresolved: Bools
    #: It took splines, whose curves are noisier.
    rough: Bools
    score: Floats  # (row, point)
    curve: Floats  # (row, column, point)
    curve_mcse: Floats

    @classmethod
    def one_row(cls, *values: Floats | Bools) -> Self:
        """From the fields in order, each without its axis of rows."""
        rows: list[Any] = [value[None] for value in values]
        return cls(*rows)

    @classmethod
    def missing(cls, n_columns: int, n_rows: int = 1) -> Self:
        """Rows that could not be estimated."""
        pairs, points = (n_rows, n_columns), (n_rows, n_columns, CURVE_POINTS)
        return cls(
            norm=np.full(pairs, np.nan),
            norm_mcse=np.full(pairs, np.nan),
            in_tail=np.zeros(pairs, bool),
            unresolved=np.zeros(pairs, bool),
            rough=np.zeros(pairs, bool),
            score=np.full((n_rows, CURVE_POINTS), np.nan),
            curve=np.full(points, np.nan),
            curve_mcse=np.full(points, np.nan),
        )

    def take(self, rows: slice | list[int]) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def put(self, rows: slice | Ints | list[int], other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)


def with_constant(standardised: Floats) -> Floats:
    """The (draw, column) matrix that every estimator takes: ones, then the quantities."""
    return np.column_stack([np.ones(len(standardised)), standardised])


def centred_means(sums: Floats, columns: Floats, batches: Batches) -> Floats:
    """Turn (batch, term, column, row) sums of features times columns into batch covariances.

    It works in place.
    """
    sizes = batches.sizes.astype(sums.dtype)
    means = np.multiply(sums, 1 / sizes[:, None, None, None], out=sums)
    totals = np.add.reduceat(columns, batches.edges[:-1], dtype=float)
    quantity_means = (totals / sizes[:, None]).astype(sums.dtype)
    quantity_means[:, 0] = 0
    means -= means[:, :, :1].mean(axis=0) * quantity_means[:, None, :, None]
    return np.asarray(means)


def curves(coefficients: Coefficients, weights: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Curves and errors, (row, column, point), from (term, column, row) shrinkage weights.

    `basis` is (row, term, point). A weight of NaN leaves a term out altogether.
    """
    by_batch, bias = coefficients
    n, mean = len(by_batch), by_batch.mean(axis=0)
    error_weights = np.nan_to_num(np.maximum(np.sqrt(weights), LEAST_ERROR_WEIGHT))
    variance = _sum_of_squares((by_batch - mean) * error_weights, basis) / (n * (n - 1))
    if bias is not None:
        variance += _sum_of_squares(bias * error_weights, basis)
    return (mean * np.nan_to_num(weights)).T @ basis, np.sqrt(variance)


def _sum_of_squares(changes: Floats, basis: Floats) -> Floats:
    """(row, column, point) from the curves of (n, term, column, row) changes in coefficients."""
    n, terms, columns, rows = changes.shape
    total = np.empty((rows, columns, basis.shape[2]), np.result_type(changes, basis))
    flat = changes.transpose(3, 2, 0, 1).reshape(rows, columns * n, terms)
    for run in chunks(rows, n * columns * basis.shape[2], CACHE):
        moved = (flat[run] @ basis[run]).reshape(run.stop - run.start, columns, n, basis.shape[2])
        np.einsum("rcbt,rcbt->rct", moved, moved, out=total[run])
    return total


def too_coarse(last: SumOfSquares, energy: SumOfSquares) -> Bools:
    """Which columns still gain much from the `last` halving of the cells."""
    gains = last.exceeds(UNRESOLVED_SHARE * energy.value + 0.1**2, errors=4)
    return np.asarray(gains | gains[0])


def rests_on_tail(tail: Floats, whole: Floats, energy: SumOfSquares) -> Bools:
    """Which (column, row) norms rest on the tail, from the tail's part of each squared curve."""
    # Where the density ratio itself does, no covariance under it can be trusted. Otherwise a
    # curve that is only noise says nothing, for noise gathers in the tails too.
    own = (tail > NORM_TAIL_SHARE * whole) & energy.exceeds(0.1**2, errors=2.5)
    return np.asarray((tail[0] > RATIO_TAIL_SHARE * whole[0]) | own)
