"""What an alternative does to the mean, the sd and the quantiles of each quantity."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from pymc_sensitivity.alternatives.answer import NOT_RECOMPUTABLE, Answer, Method
from pymc_sensitivity.alternatives.move import SUPERCHAINS, Effort
from pymc_sensitivity.arguments import between
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.convergence import batches_for
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.importance import Weights
from pymc_sensitivity.stats.monte_carlo import (
    Batches,
    Estimate,
    batch_means_error,
    concatenated,
    jackknife_error,
)
from pymc_sensitivity.stats.summaries import SortedDraws, Summary, has_moments
from pymc_sensitivity.stats.thresholds import (
    LEAST_EFFICIENCY,
    MOVED_SDS,
    MOVED_SHARE,
    PRECISE_SDS,
    PRECISE_SHARE,
)

STATISTICS = ("mean", "sd", "lower", "median", "upper")
# About what an ordinary fit has of its slowest parameter.
_LEAST_EFFECTIVE_DRAWS = 1000


@dataclass(frozen=True)
class Effect:
    """Arrays are (quantity, statistic), and the shift's doubts are about each quantity."""

    #: Under the alternative. A moment that does not exist is NaN.
    statistics: Floats
    mcse: Floats
    shift: Estimate
    #: (quantity, 2): whether there is a mean, and an sd.
    moments: Bools
    #: Whether each quantity is finite in every draw.
    finite: Bools
    #: (draw, quantity): the alternative's own, if it was not reweighted and they fit the workspace.
    draws: Floats | None = None

    @property
    def mean_mcse(self) -> Floats:
        return self.mcse[:, 0]


class Shifts:
    """Compares any number of answers with the nominal draws of some quantities."""

    def __init__(
        self, fit: Fit, quantities: Quantities, prob: float = 0.95, batches: Batches | None = None
    ) -> None:
        self.fit, self.quantities, self.prob = fit, quantities, between("prob", prob, 0, 1)
        self.levels = ((1 - prob) / 2, 0.5, (1 + prob) / 2)
        self.events = np.array(quantities.kinds) == "probability"
        self.batches = batches or batches_for(quantities.values, fit.n_chains)
        self._draws = SortedDraws(quantities.values, self.batches)
        self._drawn = self._draws.summary(self.levels)
        self.nominal = _where_they_exist(self._drawn.value, has_moments(quantities.values))
        self._pool: tuple[tuple[Fit, ...], SortedDraws] | None = None

    def of_some(self, kept: Bools | Ints | slice) -> "Shifts":
        """For some of the quantities. Any positions must be in order."""
        if (quantities := self.quantities.take(kept)) is self.quantities:
            return self
        some = copy(self)
        some.quantities, some.events, some.nominal = (
            quantities,
            self.events[kept],
            self.nominal[kept],
        )
        some._draws, some._pool = SortedDraws(quantities.values, self.batches), None
        some._drawn = self._drawn.take(kept)
        return some

    def nominal_estimate(self) -> Estimate:
        """The nominal statistics with their errors, and the doubts about each quantity."""
        mcse = self._drawn.mcse
        mcse[:, 0] = np.hypot(mcse[:, 0], self.events / self.fit.n_rows)
        doubts = self._binding((*self.quantities.doubts, *self.fit.doubts))
        return Estimate(self.nominal, np.where(np.isnan(self.nominal), np.nan, mcse), doubts)

    def precise(self, weights: Weights) -> bool:
        """Whether moving the draws would add little to what these weights give."""
        if weights.nearly_equal[0]:
            return True
        if weights.efficiency[0] < LEAST_EFFICIENCY:
            return False
        runs = self.quantities.runs()
        return all(self.of_some(run)._is_precise(weights.values[0]) for run in runs)

    def _is_precise(self, weights: Floats) -> bool:
        shift = self._weighted(weights, self._draws)[1]
        sd, size = self._drawn.value[:, [1]], np.abs(shift.value)
        rough = shift.mcse > np.maximum(PRECISE_SDS * sd, PRECISE_SHARE * size)
        # An event's quantiles jump, and new draws would leave the nominal ones' own error.
        rough &= ~self.events[:, None] & (shift.mcse > self._drawn.mcse)
        return not rough.any()

    @property
    def effort(self) -> Effort:
        """Moves draws until these shifts are precise, which a long tail takes many more for."""
        return Effort(_LEAST_EFFECTIVE_DRAWS, shortfall=self._shortfall)

    def _shortfall(self, moved: Fit) -> float:
        runs = self.quantities.runs(moved.n_rows)
        with np.errstate(all="ignore"):
            return max(self.of_some(run)._own_shortfall(moved) for run in runs)

    def _own_shortfall(self, moved: Fit) -> float:
        values = self.quantities.redrawn(moved)
        own = SortedDraws(values, batches_for(values, SUPERCHAINS)).summary(self.levels)
        shift = _where_they_exist(own.value, has_moments(values)) - self.nominal
        enough = np.maximum(MOVED_SDS * self._drawn.value[:, [1]], MOVED_SHARE * np.abs(shift))
        # New draws leave the nominal ones' own error, and an event's quantiles jump.
        enough = np.maximum(enough, self._drawn.mcse / 2)
        return float(np.fmax.reduce((own.mcse / enough)[~self.events].ravel(), initial=0) ** 2)

    def of(self, answer: Answer) -> Effect:
        return self.of_each([answer])[0]

    def of_each(self, answers: Sequence[Answer]) -> list[Effect]:
        """Run by run of the quantities, so that answers with one pool of draws share its work."""
        runs = self.quantities.runs(max(answer.n_rows for answer in answers))
        if len(runs) == 1:
            return [self._completed(answer, self._effect(answer)) for answer in answers]
        parts = [
            [replace(some._effect(answer), draws=None) for answer in answers]
            for some in map(self.of_some, runs)
        ]
        return [
            self._completed(answer, _joined(own, runs))
            for answer, *own in zip(answers, *parts, strict=True)
        ]

    def _effect(self, answer: Answer) -> Effect:
        with np.errstate(all="ignore"):
            if answer.pooled is not None:
                effect = self._pooled(answer)
            elif answer.method is Method.REWEIGHTED:
                effect = self._reweighted(answer)
            else:
                effect = self._redrawn(answer)
            return self._with_simulation_error(answer, effect) if answer.simulated else effect

    def _completed(self, answer: Answer, effect: Effect) -> Effect:
        statistics = _where_they_exist(effect.statistics, effect.moments)
        exists = ~np.isnan(statistics + self.nominal)
        shift, mcse = np.where(exists, [effect.shift.value, effect.shift.mcse], np.nan)
        # What is wrong with the nominal draws, no draws of the alternative can mend.
        doubts = (*effect.shift.doubts, *self.quantities.doubts, *self.fit.doubts)
        doubts = (*doubts, answer.alternative.prediction_doubt(self.quantities))
        return replace(
            effect, statistics=statistics, shift=Estimate(shift, mcse, self._binding(doubts))
        )

    def linear(self, answer: Answer) -> Estimate:
        """The slope of each mean as the alternative is mixed into the prior."""
        mean, direction = self.nominal[:, 0], np.full(self.fit.n_rows, np.nan)
        with np.errstate(all="ignore"):
            if answer.weighing is not None and answer.weights_hold:
                direction[:] = answer.weighing.direction - np.mean(answer.weighing.direction)
            centred = (self.quantities.values[:, run] - mean[run] for run in self.quantities.runs())
            sums = np.hstack([self.batches.product_sums(direction[None], x)[:, 0] for x in centred])
            error = batch_means_error(sums / self.batches.sizes[:, None])
        return Estimate(sums.sum(axis=0) / len(direction), error)

    def _with_simulation_error(self, answer: Answer, effect: Effect) -> Effect:
        values = effect.draws
        if values is None:
            values = answer.weighed(self.fit, self.quantities)[0]
        draws, error = SortedDraws(values, batches_for(values, answer.n_chains)), np.zeros(())
        for replicates in answer.replicated_weights():
            again = [draws.summary(self.levels, w / w.mean()).value for w in replicates]
            error = np.hypot(error, jackknife_error(np.array(again)))
        shift = replace(effect.shift, mcse=np.hypot(effect.shift.mcse, error))
        mcse = np.hypot(effect.mcse, error)
        return replace(effect, mcse=mcse, shift=shift.doubted(*answer.extrapolation()))

    def _binding(self, doubts: tuple[Doubt, ...]) -> tuple[Doubt, ...]:
        """A heavy tail takes only the moments, and a rare event's error allows for its rarity."""
        return tuple(
            replace(doubt, text=np.where(self.events, "", doubt.text))
            if doubt.cause in (Cause.CONSTANT, Cause.RARE_EVENT)
            else doubt
            for doubt in doubts
            if doubt.cause is not Cause.HEAVY_TAIL
        )

    def _weighted(self, weights: Floats, draws: SortedDraws) -> tuple[Summary, Estimate]:
        own = draws.summary(self.levels, weights)
        return own, own.shift_from(self._drawn)

    def _reweighted(self, answer: Answer) -> Effect:
        assert answer.weights is not None
        [weights], (values, doubts) = (
            answer.weights.values,
            answer.weighed(self.fit, self.quantities),
        )
        if np.isnan(weights[0]):
            blank = np.full(self.nominal.shape, np.nan)
            shift = Estimate(blank, blank, answer.doubts)
            return Effect(blank, blank, shift, np.isnan(blank[:, :2]), np.isnan(blank[:, 0]))
        same = values is self.quantities.values
        draws = self._draws if same else SortedDraws(values, self.batches)
        return self._under_weights(weights, draws, doubts)

    def _pooled(self, answer: Answer) -> Effect:
        assert answer.pooled is not None
        fits, alternative, chosen = answer.pooled.fits, answer.alternative, self.quantities
        varies = any(chosen.reads(data).any() for data in alternative.data)
        if varies or self._pool is None or list(map(id, self._pool[0])) != list(map(id, fits)):
            values = [alternative.quantities_at(chosen, fit, fit is self.fit) for fit in fits]
            self._pool = fits, SortedDraws(np.concatenate(values), answer.pooled.batches)
        draws = self._pool[1]
        lost = ~np.isfinite(draws.values).all(axis=0)
        doubt = Doubt.where(lost, Cause.NOT_COMPUTED, NOT_RECOMPUTABLE)
        return self._under_weights(answer.pooled.weights, draws, (doubt,))

    def _under_weights(
        self, weights: Floats, draws: SortedDraws, doubts: tuple[Doubt, ...]
    ) -> Effect:
        own, shift = self._weighted(weights, draws)
        # An event may hold in one more draw, or in one fewer.
        one_draw = self.events / len(weights)
        shift.mcse[:, 0] = np.hypot(shift.mcse[:, 0], one_draw * np.abs(weights - 1).max())
        mcse = own.mcse
        mcse[:, 0] = np.hypot(mcse[:, 0], one_draw * weights.max())
        moments, finite = has_moments(draws.values, weights), np.isfinite(draws.values).all(axis=0)
        return Effect(own.value, mcse, shift.doubted(*doubts), moments, finite)

    def _redrawn(self, answer: Answer) -> Effect:
        values, doubts = answer.draws_of(self.fit, self.quantities)
        draws = SortedDraws(values, batches_for(values, answer.n_chains))
        own = draws.summary(self.levels)
        mcse = own.mcse
        if answer.odds_error is not None:
            mcse = np.hypot(mcse, draws.summary(self.levels, answer.odds_error).value - own.value)
        mcse[:, 0] = np.hypot(mcse[:, 0], self.events / len(values))
        shift = Estimate(own.value - self._drawn.value, np.hypot(mcse, self._drawn.mcse), doubts)
        finite = np.isfinite(values).all(axis=0)
        return Effect(own.value, mcse, shift, has_moments(values), finite, values)


def _joined(parts: Sequence[Effect], runs: Sequence[slice]) -> Effect:
    return Effect(
        np.concatenate([part.statistics for part in parts]),
        np.concatenate([part.mcse for part in parts]),
        concatenated([part.shift for part in parts], runs),
        np.concatenate([part.moments for part in parts]),
        np.concatenate([part.finite for part in parts]),
    )


def _where_they_exist(statistics: Floats, moments: Bools) -> Floats:
    return np.column_stack([np.where(moments, statistics[:, :2], np.nan), statistics[:, 2:]])
