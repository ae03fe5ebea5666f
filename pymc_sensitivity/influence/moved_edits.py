"""Measure edits from moved draws: many near ones in one run, and a far one in a run of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import logsumexp, softmax

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.engine import Engine
from pymc_sensitivity.alternatives.move import SUPERCHAINS, Effort
from pymc_sensitivity.alternatives.ordinary_edits import log_ratios
from pymc_sensitivity.alternatives.shifts import STATISTICS as ENGINE_STATISTICS
from pymc_sensitivity.alternatives.shifts import Shifts
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.results.schema import STATISTICS
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.monte_carlo import Batches, Estimate, concatenated
from pymc_sensitivity.stats.probabilities import probit, probit_error
from pymc_sensitivity.stats.reweight import Targets, shifts_under
from pymc_sensitivity.stats.summaries import has_moments

#: A posterior with less than this share of its due in a run is not measured by that run.
_LEAST_SHARE = 0.1
_TRACKED = [ENGINE_STATISTICS.index(name) for name in STATISTICS]


class Umbrella(Change):
    """A mixture of the nominal posterior and some changed ones, in about equal parts.

    Its draws reach into the tails of each, and no weight from it to any of them can be large. They
    sharpen the nominal posterior too, and the noise that two posteriors share cancels in a shift.
    """

    key, replaced = "mixture", "prior"

    def __init__(self, changes: Sequence[Change], log_weights: Floats) -> None:
        """From the changes' (change, draw) log weights at the nominal draws."""
        self.changes = changes
        self._constants = logsumexp(log_weights, axis=1) - np.log(log_weights.shape[1])

    def __str__(self) -> str:
        return " or ".join(map(str, self.changes))

    def log_ratio(self) -> TensorVariable:
        parts = log_ratios(self.changes) - self._constants
        top = pt.maximum(parts.max(), 0)
        return top + pt.log(pt.exp(parts - top).sum() + pt.exp(-top))  # type: ignore[no-any-return]

    def parts(self, log_weights: Floats) -> Floats:
        """(1 + change, draw): the log of each part's density over the nominal one."""
        return np.vstack([np.zeros(log_weights.shape[1]), log_weights - self._constants[:, None]])


class EditMeter:
    """Its estimates are (quantity, figure), as those of `shifts_under`. Each run is independent."""

    def __init__(self, setting: Setting, random_seed: int | None, tick: Callable[[], None]) -> None:
        self.setting, self.tick = setting, tick
        # A Generator in place of a seed is drawn from, and never started afresh.
        self._rng = np.random.default_rng(random_seed)
        self.engine = Engine(setting.fit, cast(int, self._rng))

    def together(
        self, changes: Sequence[Change], log_weights: Floats, effort: Effort
    ) -> list[Estimate | None]:
        """None for a change that the run did not cover. Raises `Immovable`."""
        umbrella = Umbrella(changes, log_weights)
        start = logsumexp(umbrella.parts(log_weights), axis=0)
        moved = self.engine.mover.move([umbrella], start, self._rng, effort, self.tick).fit
        parts = umbrella.parts(np.array([change.weigh(moved).log_weights for change in changes]))
        weights = softmax(parts, axis=0)
        covered = weights.mean(axis=1) * len(weights) > _LEAST_SHARE
        weights /= weights.mean(axis=1, keepdims=True)
        quantities = self.setting.quantities
        runs = quantities.runs(moved.n_rows)
        found = [self._weighed(quantities.take(run).redrawn(moved), weights, run) for run in runs]
        return [
            concatenated(own, runs) if enough and covered[0] else None
            for enough, *own in zip(covered[1:], *found, strict=True)
        ]

    def _weighed(self, values: Floats, weights: Floats, run: slice) -> list[Estimate]:
        """The shifts of a run of quantities, from the first set of weights to each other."""
        batches = Batches.of(SUPERCHAINS, len(values) // SUPERCHAINS)
        events = np.flatnonzero(self.setting.targets.is_event[run])
        found = shifts_under(weights[1:], Targets.of(values, batches, events=events), weights[0])
        # A run without an event lacks the last figures.
        shifts, errors = np.full(
            (2, len(weights) - 1, *self.setting.targets.tracked[run].shape), np.nan
        )
        figures = slice(found[0].shape[-1])
        shifts[..., figures], errors[..., figures] = found
        finite = np.isfinite(values).all(axis=0)
        return [
            self._where_defined(shift, mcse, has_moments(values, own), finite, run)
            for shift, mcse, own in zip(shifts, errors, weights[1:], strict=True)
        ]

    def alone(self, change: Change, effort: Effort, sharpen: bool) -> Estimate:
        """Against the trace, or with `sharpen` against new nominal draws. Raises `Immovable`."""
        engine, shifts = self.engine, self._shifts
        weighed = engine.reweighted(Alternative(str(change), str(change), (change,)))
        answer = engine.moved(weighed, effort, self.tick)
        effect = shifts.of(answer)
        after, before = Estimate(effect.statistics, effect.mcse), shifts.nominal_estimate()
        if sharpen:
            start = np.zeros(self.setting.fit.n_rows)
            nominal = engine.mover.move((), start, self._rng, effort, self.tick).fit
            again = shifts.of(replace(answer, fit=nominal, odds_error=None))
            before = Estimate(again.statistics, again.mcse)
        shift = (after.value - before.value)[:, _TRACKED]
        mcse = np.hypot(after.mcse, before.mcse)[:, _TRACKED]
        if self.setting.targets.events.size:
            old, new = ((own.value[:, 0], own.mcse[:, 0]) for own in (before, after))
            shift = np.column_stack([shift, new[0], probit(new[0]) - probit(old[0])])
            mcse = np.column_stack([mcse, new[1], np.hypot(probit_error(*new), probit_error(*old))])
        return self._where_defined(shift, mcse, effect.moments, effect.finite)

    @cached_property
    def _shifts(self) -> Shifts:
        return Shifts(self.setting.fit, self.setting.quantities)

    def _where_defined(
        self, shift: Floats, mcse: Floats, moments: Bools, finite: Bools, run: slice = slice(None)
    ) -> Estimate:
        """A quantity that cannot be computed at these draws gets an infinite error."""
        tracked, events = self.setting.targets.tracked[run], self.setting.targets.is_event[run]
        defined = tracked & ~np.isnan(shift)
        defined[:, :2] &= moments | events[:, None]
        shift, mcse = np.where(defined, [shift, mcse], np.nan)
        lost = tracked & ~finite[:, None]
        return Estimate(np.where(lost, np.nan, shift), np.where(lost, np.inf, mcse))
