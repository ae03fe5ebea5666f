"""The derivatives of posterior means in one hyperparameter, with their errors."""

from functools import partial

import numpy as np

from pymc_sensitivity.hyperparameters.derivatives import Scores
from pymc_sensitivity.hyperparameters.finite_change import (
    NOTHING_MOVED,
    FiniteChange,
    limit,
    narrowing_changes,
    small_change,
)
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.named_constants import Hyperparameter
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.chunks import by_columns
from pymc_sensitivity.stats.convergence import batches_for, mixing_doubt
from pymc_sensitivity.stats.doubts import Cause, Doubt, caused_by, is_doubted
from pymc_sensitivity.stats.monte_carlo import Estimate, jackknife_error, replicated
from pymc_sensitivity.stats.summaries import has_moments
from pymc_sensitivity.stats.thresholds import ROUGH_DERIVATIVE

# The change that checks a gradient, in steps. An edge is moved by a whole step.
_CHECKED_CHANGE = 0.05


class Estimator:
    """d E[g] / dh = Cov(g, ∂ log p / ∂h) + E[∂g / ∂h], or the limit of finite changes."""

    def __init__(self, fit: Fit, selected: Quantities):
        self.fit, self.selected = fit, selected
        finite = ~is_doubted(caused_by(selected.doubts, Cause.NOT_FINITE))
        with np.errstate(all="ignore"):
            self.has_mean = has_moments(selected.values)[:, 0] | ~finite
            self.mean = selected.values.mean(axis=0)
            self.sd = by_columns(lambda values: values.std(axis=0), selected.values)
        self.finite, self.usable = finite, finite & self.has_mean
        self.batches = batches_for(selected.values, fit.n_chains)
        self.counts = replicated(self.batches.sizes.astype(float))[:, None]

    def derivative(self, hyper: Hyperparameter, scores: Scores) -> Estimate:
        """Shaped (element, quantity). Raises `SensitivityError` if no small change is possible."""
        if self._gradient_holds(hyper, scores):
            slopes = scores.gradient
            runs = self.selected.runs(len(self.counts) * slopes.shape[1])
            value, error, dominated = map(
                np.hstack, zip(*(self._by_gradient(slopes, run) for run in runs), strict=True)
            )
            rough = np.zeros_like(dominated)
        else:
            rows = [self._by_finite_change(hyper, scores, at) for at in range(len(scores.step))]
            value, noise, bias = np.stack([found for found, _ in rows], axis=1)
            error, slopes = np.hypot(noise, bias), np.column_stack([own for _, own in rows])
            per_step = self.sd / scores.step[:, None]
            rough = bias > ROUGH_DERIVATIVE * np.maximum(np.abs(value), per_step)
            dominated = np.zeros_like(rough)
        if not hyper.site.is_data:
            value, error = np.where(self.selected.drawn_from([hyper.owner]), np.nan, [value, error])
        unknown = "the quantity cannot be recomputed at another value of this hyperparameter"
        unsettled = "ever smaller changes of the hyperparameter do not settle on one slope"
        doubts = (
            Doubt.where(~self.has_mean, Cause.HEAVY_TAIL, "the quantity may have no mean"),
            mixing_doubt(slopes, self.fit.n_chains).at(np.s_[:, None]),
            Doubt.where(dominated, Cause.HEAVY_TAIL, "a single draw dominates the estimate"),
            Doubt.where(rough & self.usable, Cause.RESOLUTION, unsettled),
            Doubt.where(np.isnan(value) & self.usable, Cause.NOT_COMPUTED, unknown),
        )
        value, error = np.where(self.usable, [value, error], np.nan)
        return Estimate(value, error, doubts)

    def _by_gradient(self, slopes: Floats, run: slice) -> tuple[Floats, Floats, Bools]:
        centred = self._centred(run)
        replicates = self._covariance(slopes, centred)
        return (
            replicates[0].copy(),
            jackknife_error(replicates[1:]),
            _rests_on_one_draw(slopes, centred),
        )

    def _centred(self, run: slice) -> Floats:
        return np.where(self.finite[run], self.selected.values[:, run] - self.mean[run], 0)

    def _gradient_holds(self, hyper: Hyperparameter, scores: Scores) -> bool:
        """Checks all elements by one change, in a direction along which no two faults cancel."""
        if not np.isfinite(scores.gradient).all():
            return False
        # A number in a pm.Data may be used anywhere, so that its step says little about its scale.
        if hyper.site.is_data and (hyper.value.size == 1 or _reading(self.selected, hyper).any()):
            return False
        direction = scores.step * np.random.default_rng(0).uniform(0.5, 1, len(scores.step))
        size = 1 if scores.moves_edge else _CHECKED_CHANGE
        change = small_change(partial(scores.log_ratio_along, hyper, direction), size)
        # A constant that seems to do nothing may set an edge that no draw has crossed yet.
        informative = scores.moves_edge or change.moved > NOTHING_MOVED
        return informative and change.follows(scores.gradient @ direction)

    def _by_finite_change(
        self, hyper: Hyperparameter, scores: Scores, at: int
    ) -> tuple[Floats, Floats]:
        """One element's derivatives as `limit` gives them, and the scores whose mixing matters."""
        direction = 1.0 * (np.arange(len(scores.step)) == at)
        log_ratio = partial(scores.log_ratio_along, hyper, direction)
        changes = narrowing_changes(log_ratio, scores.step[at] / 2)
        found = []
        for run in self.selected.runs():
            some, centred = self.selected.take(run), self._centred(run)
            slopes = [
                self._covariance(change.score[:, None], centred)[:, 0]
                + self._direct_effect(some, hyper, scores, direction, change)
                for change in changes
            ]
            found.append(limit(slopes))
        return np.hstack(found), changes[1].score

    def _covariance(self, scores: Floats, centred: Floats) -> Floats:
        """Replicates, shaped (replicate, element, quantity)."""
        scores = scores - scores.mean(axis=0)
        products = replicated(self.batches.product_sums(scores.T, centred))
        left, right = (self._means(x) for x in (scores, centred))
        return products / self.counts[..., None] - left[:, :, None] * right[:, None]

    def _means(self, values: Floats) -> Floats:
        return replicated(self.batches.sums(values)) / self.counts

    def _direct_effect(
        self,
        some: Quantities,
        hyper: Hyperparameter,
        scores: Scores,
        direction: Floats,
        change: FiniteChange,
    ) -> Floats | float:
        """Replicates of E[∂g / ∂h], for quantities that are themselves computed from a pm.Data."""
        if not (reads := _reading(some, hyper)).any():
            return 0.0

        def at(size: float) -> Floats:
            value = scores.changed(hyper, size * direction)
            draws = np.broadcast_to(value, (self.fit.n_rows, *value.shape))
            return some.redrawn(self.fit.with_values({hyper.name: draws}, slice(None)))

        nominal = at(0)
        if not hyper.site.constant.type.dtype.startswith("float"):
            return np.where(reads & (at(1) != nominal).any(axis=0), np.nan, 0)
        up, down = (
            np.where(kept[:, None] > 0, kept[:, None] * (at(sign * change.size) - nominal), 0)
            for sign, kept in zip((1, -1), change.kept, strict=True)
        )
        return np.where(reads, self._means(up - down) / (2 * change.size), 0)


def _reading(quantities: Quantities, hyper: Hyperparameter) -> Bools:
    return quantities.reads(hyper.site.constant) & hyper.site.is_data


def _rests_on_one_draw(scores: Floats, centred: Floats) -> Bools:
    """Whether one draw holds nearly all the variance of a product, which hides its error."""
    left, right = (_unit(x) ** 2 for x in (scores - scores.mean(axis=0), centred))
    return np.asarray((left.T**2 @ right**2) > 0.8 * (left.T @ right) ** 2)


def _unit(values: Floats) -> Floats:
    return np.asarray(values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny))
