"""Variance reduction from the gradient of the log-posterior.

For any smooth vector field v, the Stein term `div v + v · grad log π` has posterior mean zero. Such
terms are used twice. Each quantity g is regressed on those of affine fields, g = -Stein(v) + r, so
that Cov(g, B) = E[v · grad B] + Cov(r, B) by parts. Each coefficient is then the blend of that
estimate and the plain one which varies least, and both are regressed on the same terms again.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_sensitivity.influence.estimators.expansion import Coefficients
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.chunks import CACHE, chunks
from pymc_sensitivity.stats.convergence import rough_ess
from pymc_sensitivity.stats.monte_carlo import Batches, batch_means_error, leave_one_out
from pymc_sensitivity.stats.thresholds import BIAS_FACTOR

# With fewer draws than this for each regressor, the fit flatters itself.
DRAWS_PER_TERM = 16
# Later features live in the tails, where a few draws would steer the regression.
_OWN_TERMS = 4
# A sum of more products than this is quicker as a matrix product at each draw.
_FEW_FACTORS = 2


@dataclass(frozen=True)
class SteinTerms:
    """The regressors, and the standardised coordinates that they were made from."""

    position: Floats
    sd: Floats
    terms: Floats
    #: The coordinates (l, m) of each term that is linear in the position.
    pairs: Floats

    @classmethod
    def of(cls, coordinates: Floats, gradient: Floats) -> Self:
        n, d = coordinates.shape
        sd = coordinates.std(axis=0)
        x, slope = (coordinates - coordinates.mean(axis=0)) / sd, gradient * sd
        if d * (d + 3) // 2 * DRAWS_PER_TERM <= n:
            first, second = np.triu_indices(d)
        else:
            first = second = np.arange(d)
        # Draws last, so that each product runs along memory.
        at, slope = np.ascontiguousarray(x.T), np.ascontiguousarray(slope.T)
        terms = np.empty((d + len(first), n))
        terms[:d] = slope
        for term, one, other in zip(terms[d:], first, second, strict=True):
            term[:] = at[one] * slope[other] + at[other] * slope[one] + 2 * (one == other)
        return cls(at.T, sd, terms.T, np.stack([first, second]))

    def discrepancy(self, batches: Batches) -> float:
        """How many errors the terms' means are from zero, at worst."""
        means = batches.sums(self.terms) / batches.sizes[:, None]
        return float(np.max(np.abs(means.mean(axis=0)) / batch_means_error(means)))


class ControlVariates:
    """Coefficients with less noise, for functions of the coordinates."""

    def __init__(self, stein: SteinTerms, columns: Floats, batches: Batches) -> None:
        self.stein, self.batches = stein, batches
        # Draws last, so that products with a feature run along memory.
        self.columns = np.ascontiguousarray(columns.T)
        self.centred = stein.terms - stein.terms.mean(axis=0)
        self._inverse = np.linalg.inv(ridged(self.centred.T @ self.centred))
        self.slopes = self._regressed(columns)
        self.explained = (self.slopes.T @ stein.terms.T).astype(np.float32)
        plain = np.repeat(np.diag(1 / batches.sizes), batches.sizes, axis=1)
        #: (batch, draw): each batch's mean, less what the Stein terms predict of it.
        self.averages = plain - _predictions(plain @ stein.terms, self.centred, batches)
        # The blend is fitted to the same batches that measure the error.
        self.optimism = np.sqrt(len(batches) / (len(batches) - 3))
        # The bases are fitted to means and spreads, and a sampler can be slow in either.
        moments = BatchMoments.of(np.hstack([stein.position, stein.position**2]), batches)
        self.ess = float(rough_ess(moments, len(columns)).min())

    def _regressed(self, values: Floats) -> Floats:
        """(term, k): the slopes of (draw, k) values on the Stein terms."""
        return np.asarray(self._inverse @ (self.centred.T @ values))

    def _field(self, coordinate: int) -> Floats:
        """(column, draw): the component of v along one coordinate, in that coordinate's sds."""
        first, second = self.stein.pairs
        d = len(self.stein.sd)
        linear = np.zeros((d, self.slopes.shape[1]))
        for own, other in ((first, second), (second, first)):
            linear[other[own == coordinate]] += self.slopes[d:][own == coordinate]
        component: Floats = -linear.T @ self.stein.position.T
        component -= self.slopes[coordinate][:, None]
        return component

    def _averages_along(self, features: Floats, slopes: dict[int, Floats]) -> Floats:
        """`averages`, also regressed on the Stein terms of the features of one coordinate."""
        if len(slopes) != 1:
            return self.averages
        [(coordinate, slope)] = slopes.items()
        sd = self.stein.sd
        gradient = self.stein.terms[:, : len(sd)]
        # Of all directions that move this coordinate, the one whose gradient varies least.
        direction = np.linalg.inv(ridged(gradient.T @ gradient))[coordinate]
        first = slice(_OWN_TERMS)
        own = (
            features[first] * (gradient @ direction) + slope[first] * (direction * sd)[coordinate]
        ).T
        new = own - own.mean(axis=0)
        # Where the posterior is normal, little but rounding error is new.
        ridge = 1e-6 * (new**2).sum(axis=0).max()
        new -= self.centred @ self._regressed(new)
        return self.averages - _predictions(self.averages @ own, new, self.batches, ridge)

    def coefficients(self, features: Floats, slopes: dict[int, Floats]) -> Coefficients:
        """(batch, term, column) from (term, draw) features and their slopes along coordinates.

        With no slopes, the features may be any functions of the draws.
        """
        averages = self._averages_along(features, slopes).astype(np.float32)
        means = features.mean(axis=1)
        centred = features - means[:, None]
        plain = self.batches.product_sums(centred, self.columns.T)
        plain /= self.batches.sizes[:, None, None]
        # Single precision halves the work, once each feature is scaled so as not to overflow it.
        size = np.maximum(np.abs(centred).max(axis=1, keepdims=True), 1e-300)
        left = np.empty((1 + len(slopes), *centred.shape), np.float32)
        right = np.empty((len(left), *self.columns.shape), np.float32)
        left[0], right[0] = centred / size, self.columns
        direct = size * _averaged_products(averages, left[:1], right[:1])
        by_parts = np.zeros_like(direct)
        if slopes:
            right[0] = -self.explained
            for at, (coordinate, slope) in enumerate(slopes.items(), 1):
                left[at] = slope * (self.stein.sd[coordinate] / size)
                right[at] = self._field(coordinate)
            by_parts = size * _averaged_products(averages, left, right)
        wobble = by_parts - by_parts.mean(axis=0)
        blend = -(wobble * direct).sum(axis=0) / np.maximum((wobble**2).sum(axis=0), 1e-300)
        sharp = direct + np.clip(blend, 0, 1) * by_parts
        sharp += (sharp - sharp.mean(axis=0)) * (self.optimism - 1)
        bias = bias_allowance(plain, sharp.mean(axis=0), self.ess)

        noise = (batch_means_error(plain) ** 2).sum(axis=0)
        remaining = (batch_means_error(sharp) ** 2 + (bias**2).sum(axis=0)).sum(axis=0)
        moved = ((sharp - plain).mean(axis=0) ** 2).sum(axis=0)
        # A move far beyond the plain estimate's error means that integrating by parts has failed.
        helps = (remaining < noise) & (moved < 16 * noise)
        chosen = np.where(helps, sharp, plain)
        chosen[..., 0] += means
        return Coefficients(chosen, np.where(helps, bias, 0))


def _averaged_products(averages: Floats, left: Floats, right: Floats) -> Floats:
    """(batch, term, column): averages of Σ left × right, from (k, term or column, draw) factors."""
    (k, terms, n), columns = left.shape, right.shape[1]
    if k <= _FEW_FACTORS:
        weights = averages.T.copy()
        each = [np.einsum("kn,kcn->cn", left[:, term], right) @ weights for term in range(terms)]
        return np.moveaxis(np.array(each, float), 2, 0)
    total = np.zeros((len(averages), terms * columns))
    for run in chunks(n, terms * columns, CACHE, at_least=64):
        stacks = left[..., run].T, right[..., run].transpose(2, 0, 1)
        products = np.matmul(*map(np.ascontiguousarray, stacks))
        total += averages[:, run] @ products.reshape(len(products), -1)
    return total.reshape(-1, terms, columns)


def bias_allowance(plain: Floats, controlled: Floats, ess: float) -> Floats:
    """The bias of controlled coefficients, as (batch + 1, term, column) `Coefficients.bias`.

    Once the noise is gone, two errors of order 1 / ESS are left that all batches share. The
    regressions know nothing of tails that no draw reached, which leaves a share of the error of the
    (batch, term, column) `plain` coefficients. And the basis is fitted to the same draws, which
    moves the (term, column) `controlled` ones in proportion to their size.
    """
    n = len(plain)
    plain_error = (plain - plain.mean(axis=0)) / np.sqrt(n * (n - 1))
    return BIAS_FACTOR * np.concatenate([plain_error / np.sqrt(ess), controlled[None] / ess])


def ridged(gram: Floats, ridge: float = 0) -> Floats:
    """With a trace of ridge, for terms that repeat each other when the posterior is normal."""
    gram = gram.copy()
    diagonal = np.einsum("...ii->...i", gram)
    diagonal += ridge + 1e-9 * diagonal.mean(axis=-1, keepdims=True) + 1e-300
    return gram


def _predictions(means: Floats, centred: Floats, batches: Batches, ridge: float = 0) -> Floats:
    """(batch, draw) weights that predict a function's error in each batch from the terms' means.

    Each regression leaves its own batch out. Otherwise it has a bias that no error bar shows.
    """
    others = (len(centred) - batches.sizes)[:, None]
    centres = leave_one_out(np.add.reduceat(centred, batches.edges[:-1])) / others
    whole, solved = centred.T @ centred, np.empty_like(means)
    for run in chunks(len(batches), 4 * whole.size, CACHE):
        some = Batches(batches.edges[run.start : run.stop + 1])
        grams = whole - some.product_sums(centred.T, centred)
        grams -= (others * centres)[run, None] * centres[run, :, None]
        solved[run] = np.linalg.solve(ridged(grams, ridge), means[run, :, None])[..., 0]
    weights = solved @ centred.T
    weights -= (solved * centres).sum(axis=1, keepdims=True)
    for batch, rows in enumerate(batches.slices):
        weights[batch, rows] = 0
    return np.asarray(weights)


def is_smooth(log_density: Floats, slope: Floats) -> bool:
    """Whether a log-density has no jump or wall along (line, step) paths with these slopes."""
    if not (np.isfinite(log_density).all() and np.isfinite(slope).all()):
        return False
    # Between two points, a smooth or kinked function rises by about a slope at one of them.
    mismatch = np.abs(np.diff(log_density) - (slope[:, 1:] + slope[:, :-1]) / 2)
    return bool(np.all(mismatch < 0.01 + np.abs(np.diff(slope))))
