"""The value of a constant at which a decision flips, found to a set share of the range."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from pymc_sensitivity.alternatives.answer import Answer
from pymc_sensitivity.alternatives.move import MOST_EFFECTIVE_DRAWS, Effort
from pymc_sensitivity.alternatives.path import Path
from pymc_sensitivity.alternatives.shifts import Shifts
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.crossing import nearest_crossing
from pymc_sensitivity.stats.doubts import Cause, Doubt, is_doubted
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.thresholds import SIGNIFICANT_ERRORS, TIPPING_PRECISION

#: Times that draws are added for one decision.
MOST_ROUNDS = 4
#: Times that the step around a crossing is halved, so that no straight line across it decides.
_REFINEMENTS = 4


@dataclass(frozen=True)
class Curve:
    """How far a decision's probability is above what it needs, at increasing values."""

    values: Floats
    margin: Estimate
    effective_draws: float

    @property
    def is_close(self) -> Bools:
        return np.asarray(np.abs(self.margin.value) <= SIGNIFICANT_ERRORS * self.margin.mcse)


class TippingSearch:
    """For one decision. `at` is the position of its quantity."""

    def __init__(self, path: Path, at: int, values: Sequence[float], log: bool) -> None:
        self.path, self.at, self.log = path, at, log
        self.low, self.high = min(values), max(values)
        self.values = {*values, *([path.origin] if self.low < path.origin < self.high else [])}

    def settle(self) -> None:
        """Add draws until the crossing is known well enough, or it is known that there is none."""
        for _ in range(MOST_ROUNDS):
            curve = self._curve()
            place, excess = self._weakest(curve)
            if not excess > 1 or not self.path.shifts.quantities.redrawable[self.at]:
                return
            # The aim is below the limit, since the error of an error is a tenth or more.
            wanted = curve.effective_draws * ((excess / 0.75) ** 2 - 1)
            added = float(np.clip(wanted, Effort.effective_draws, MOST_EFFECTIVE_DRAWS))
            self.values.add(place)
            if not self.path.add_draws(place, added):
                return

    def estimate(self) -> Estimate:
        curve = self._curve()
        found, change = self._crossing(curve), 0.0
        for _ in range(_REFINEMENTS):
            at = max(int(np.searchsorted(curve.values, found.value)), 1)
            step = curve.values[at - 1 : at + 1]
            if not np.ptp(step) > 2 * SIGNIFICANT_ERRORS * found.mcse:
                break
            # On a bent curve, the line's own crossing would creep up from one side only.
            self.values |= {float(found.value), float(step.mean())}
            curve, before = self._curve(), found
            found = self._crossing(curve)
            if not (change := abs(found.value - before.value)) > found.mcse / 2:
                break
        # The last change stands for what the line still misses.
        found = Estimate(found.value, np.hypot(found.mcse, change))
        return found.doubted(*self._doubts(curve, found))

    def _curve(self) -> Curve:
        values = sorted(self.values)
        answers = chain.from_iterable(self.path.answers(values))
        own = self.path.shifts.of_some(slice(self.at, self.at + 1))
        mean, mcse, reliable = np.array([self._probability(own, one) for one in answers]).T
        margin = np.where(reliable, mean - own.quantities.required[0], np.nan)
        at = np.nan_to_num(np.abs(margin), nan=np.inf).argmin()
        draws = mean[at] * (1 - mean[at]) / mcse[at] ** 2
        return Curve(np.array(values), Estimate(margin, mcse), draws)

    def _probability(self, own: Shifts, answer: Answer) -> tuple[float, float, bool]:
        known = self.path.shifts.known(answer)
        effect, at = (own.of(answer), 0) if known is None else (known, self.at)
        doubted = is_doubted(effect.shift.doubts, effect.mean_mcse.shape)[at]
        return effect.statistics[at, 0], effect.mean_mcse[at], not doubted

    def _crossing(self, curve: Curve) -> Estimate:
        known = ~np.isnan(curve.margin.value)
        margin = Estimate(curve.margin.value[known], curve.margin.mcse[known])
        if not (self.log and self.path.origin > 0):
            return nearest_crossing(curve.values[known], margin, self.path.origin)
        found = nearest_crossing(np.log(curve.values[known]), margin, np.log(self.path.origin))
        return Estimate(np.exp(found.value), np.exp(found.value) * found.mcse)

    def _weakest(self, curve: Curve) -> tuple[float, float]:
        """Where more draws would help most, and by what factor the error there must shrink."""
        found = self._crossing(curve)
        if np.isnan(found.value):
            closeness = SIGNIFICANT_ERRORS * curve.margin.mcse / np.abs(curve.margin.value)
            at = np.nan_to_num(closeness).argmax()
            return float(curve.values[at]), closeness[at]
        span = self.high - self.low
        if self.log:
            span = min(span, found.value * np.log(self.high / self.low))
        return float(found.value), found.mcse / (TIPPING_PRECISION * span)

    def _doubts(self, curve: Curve, found: Estimate) -> tuple[Doubt, ...]:
        unknown = np.isnan(curve.margin.value)
        if np.isnan(found.value):
            return (
                Doubt.where(unknown.any(), Cause.NOT_COMPUTED, _UNKNOWN),
                Doubt.where(curve.is_close.any(), Cause.RESOLUTION, _TOO_CLOSE),
            )
        # The values just beyond the crossing count too, as it was read off a line to them.
        at = np.searchsorted(curve.values, found.value)
        nearer = np.abs(curve.values - self.path.origin) <= abs(found.value - self.path.origin)
        nearer[max(at - 1, 0) : at + 1] = True
        return (Doubt.where((unknown & nearer).any(), Cause.NOT_COMPUTED, _UNKNOWN),)


_UNKNOWN = "the decision may flip at a value that has no reliable answer"
_TOO_CLOSE = "the decision is too close to call at some values, so it may flip there"
