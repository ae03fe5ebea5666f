"""The value of a constant at which a decision flips, found to a set share of the range."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_sensitivity.alternatives.answer import Answer
from pymc_sensitivity.alternatives.move import MOST_EFFECTIVE_DRAWS, Effort
from pymc_sensitivity.alternatives.path import Path
from pymc_sensitivity.alternatives.shifts import Shifts
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.crossing import nearest_crossing
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.thresholds import SIGNIFICANT_ERRORS, TIPPING_PRECISION

#: Times that draws are added for one decision.
MOST_ROUNDS = 4
#: Values tried between two of the user's, so that a straight line between them does not decide.
_REFINEMENTS = 2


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
    """For one decision. `shifts` holds its quantity alone."""

    def __init__(self, path: Path, shifts: Shifts, values: Sequence[float], log: bool) -> None:
        self.path, self.shifts, self.log = path, shifts, log
        self.low, self.high = min(values), max(values)
        self.values = {*values, *([path.origin] if self.low < path.origin < self.high else [])}

    def settle(self) -> None:
        """Add draws until the crossing is known well enough, or it is known that there is none."""
        for _ in range(MOST_ROUNDS):
            curve = self._curve()
            place, excess = self._weakest(curve)
            if not excess > 1 or not self.shifts.quantities.redrawable.all():
                return
            # The aim is below the limit, since the error of an error is a tenth or more.
            wanted = curve.effective_draws * ((excess / 0.75) ** 2 - 1)
            added = float(np.clip(wanted, Effort.effective_draws, MOST_EFFECTIVE_DRAWS))
            self.values.add(place)
            if not self.path.add_draws(place, added):
                return

    def estimate(self) -> Estimate:
        curve = self._curve()
        for _ in range(_REFINEMENTS):
            found = self._crossing(curve)
            if not np.abs(curve.values - found.value).min() > found.mcse / 2:
                break
            self.values.add(float(found.value))
            curve = self._curve()
        found = self._crossing(curve)
        return found.doubted(*self._doubts(curve, found))

    def _curve(self) -> Curve:
        values = sorted(self.values)
        answers = self.path.answers(values)
        mean, mcse, reliable = np.array([self._probability(answer) for answer in answers]).T
        margin = np.where(reliable, mean - self.shifts.quantities.required[0], np.nan)
        at = np.nan_to_num(np.abs(margin), nan=np.inf).argmin()
        draws = mean[at] * (1 - mean[at]) / mcse[at] ** 2
        return Curve(np.array(values), Estimate(margin, mcse), draws)

    def _probability(self, answer: Answer) -> tuple[float, float, bool]:
        effect = self.shifts.of(answer)
        return effect.statistics[0, 0], effect.mean_mcse[0], bool(effect.shift.reliable.all())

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
