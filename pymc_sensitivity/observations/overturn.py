"""The fewest units that can be found whose removal overturns a decision.

The units are ranked by what each does alone (Broderick, Giordano and Meager, 2020). Ever more of
the first are then left out together, and a set counts only once new draws bear it out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from scipy.special import ndtri

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.alternatives.move import Effort
from pymc_sensitivity.alternatives.shifts import Shifts
from pymc_sensitivity.decision import Decision
from pymc_sensitivity.model.graph import has_dims
from pymc_sensitivity.model.operations import made_by
from pymc_sensitivity.observations.each_unit import EachUnit
from pymc_sensitivity.observations.left_out import LeavingEngine, LeftOut
from pymc_sensitivity.observations.units import Units
from pymc_sensitivity.results.comparison import Outcome, outcome
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.doubts import reasons
from pymc_sensitivity.stats.thresholds import MOST_LEFT_OUT

# The effective draws with which a set is judged, and then again if it is too close to call.
_EFFORTS = (Effort(2000), Effort(16_000, 12_000))


@dataclass(frozen=True)
class Removal:
    """Some units, and a decision's probability without them."""

    units: Ints
    probability: float = np.nan
    mcse: float = np.nan
    overturns: bool = False
    #: Why the probability is unreliable; empty if it is not.
    reason: str = ""


def margin_name(decision: str) -> str:
    return f"the margin of {decision}"


def margins(decisions: Any) -> dict[str, Variable]:
    """For each event that compares two numbers, by how much it holds.

    That ranks the units even where the event holds in every draw.
    """
    found = {}
    for name, decision in decisions.items() if isinstance(decisions, Mapping) else ():
        event: Any = decision.event if isinstance(decision, Decision) else None
        is_plain = isinstance(event, Variable) and not has_dims(event)
        if is_plain and made_by(event, ps.GT, ps.GE, ps.LT, ps.LE):
            left, right = (side.astype("float64") for side in event.owner.inputs)
            found[margin_name(name)] = (
                left - right if made_by(event, ps.GT, ps.GE) else right - left
            )
    return found


@dataclass(frozen=True)
class Search:
    units: Units
    shifts: Shifts
    engine: LeavingEngine
    each: EachUnit
    tick: Callable[[], None]

    def fewest(self, at: int) -> Removal:
        """For one quantity: the smallest set found to overturn it, or else the largest tried."""
        nominal, required = self.shifts.nominal_estimate(), self.shifts.quantities.required[at]
        before = outcome(nominal.value[at, 0], nominal.mcse[at, 0], required)
        best = Removal(np.zeros(0, int))
        if before not in (Outcome.HOLDS, Outcome.FAILS):
            return best
        if reason := reasons(nominal.doubts, self.shifts.events.shape)[at]:
            return replace(best, reason=reason)
        tried: dict[frozenset[int], Removal] = {}

        def without(chosen: Ints) -> Removal:
            if (key := frozenset(chosen.tolist())) not in tried:
                tried[key] = self._without(chosen, at, before)
            return tried[key]

        most = max(int(MOST_LEFT_OUT * len(self.units)), 1)
        for rise in self._rises(at):
            pull = np.nan_to_num(-rise if before is Outcome.HOLDS else rise)
            order = np.argsort(-pull, kind="stable")[: min((pull > 0).sum(), most)]
            if not len(order):
                continue
            if best.overturns and not without(order).overturns:
                continue
            found = _shortest(order, without)
            if found.overturns or len(found.units) > len(best.units):
                best = found
            if best.overturns:
                most = len(best.units) - 1
        return best

    def _rises(self, at: int) -> list[Floats]:
        """Measures of how much more surely the event holds without each unit."""
        quantities, shift = self.shifts.quantities, self.each.shift
        variables = np.array([element.variable for element in quantities.elements])
        own = np.flatnonzero(variables == variables[at])
        beside = np.flatnonzero(variables == margin_name(variables[at]))
        if len(beside) != len(own):
            return [shift[:, at, 0]]
        # The decision holds while a quantile of the margin is above zero.
        margin = shift[:, beside[at - own[0]]].T
        rise = margin[0] - ndtri(quantities.required[at]) * margin[1]
        return [np.where(np.isnan(rise), margin[3], rise), shift[:, at, 0]]

    def _without(self, chosen: Ints, at: int, before: Outcome) -> Removal:
        fit, required = self.shifts.fit, self.shifts.quantities.required[at]
        terms = self.units.reader(chosen, together=True)(fit, np.arange(fit.n_rows))[:, 0]
        change = LeftOut(self.units, chosen, terms, bool(self.each.bounding[chosen].any()))
        alternative = Alternative.of([change])

        def judged(answer: Answer) -> tuple[Removal, Outcome]:
            effect = self.shifts.of(answer)
            reason = reasons(effect.shift.doubts, self.shifts.events.shape)[at]
            probability, mcse = effect.statistics[at, 0], effect.mean_mcse[at]
            after = Outcome.NONE if reason else outcome(probability, mcse, required)
            overturns = after in (Outcome.HOLDS, Outcome.FAILS) and after is not before
            return Removal(chosen, probability, mcse, overturns, reason), after

        # The nominal draws chose these units, so their weights can only clear a set.
        removal, after = judged(self.engine.reweighted(alternative))
        if after is before:
            return removal
        for turn, effort in enumerate(_EFFORTS):
            engine = self.engine.reseeded(len(self.units) + turn, effort)
            answer = engine.answer(alternative, lambda _: False, self.tick)
            if turn and answer.method is not Method.MOVED:
                break
            removal, after = judged(answer)
            if after is not Outcome.TOO_CLOSE or answer.method is not Method.MOVED:
                break
        return removal


def _shortest(order: Ints, without: Callable[[Ints], Removal]) -> Removal:
    """Double the number left out until it overturns, and then halve the gap."""
    low, high = 0, 1
    while not (found := without(order[:high])).overturns:
        if high == len(order):
            return found
        low, high = high, min(2 * high, len(order))
    while high - low > 1:
        middle = (low + high) // 2
        if (shorter := without(order[:middle])).overturns:
            found, high = shorter, middle
        else:
            low = middle
    return found
