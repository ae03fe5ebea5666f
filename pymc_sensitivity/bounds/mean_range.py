"""The lowest and highest mean over a class of priors: what the two-sided calls share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pymc_sensitivity.bounds.extremes import Extreme
from pymc_sensitivity.bounds.half_samples import estimate
from pymc_sensitivity.bounds.integrands import Integrands
from pymc_sensitivity.bounds.result import (
    NO_ESTIMATE,
    SIDES,
    Answer,
    Layout,
    Question,
    log_bayes_factor,
)
from pymc_sensitivity.bounds.search import Solution
from pymc_sensitivity.bounds.statements import UNBOUNDED, span, subject, support_of_ends
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.thresholds import LEAST_BAYES_FACTOR

RANGE_LAYOUT: Layout = {
    **dict.fromkeys(("mean", "shift", "log_bayes_factor"), (("side",), NO_ESTIMATE)),
    "is_lower_bound": (("side",), False),
}
_OPEN = "a more extreme prior may lie in a tail that could not be followed"
_CUT_SHORT = (
    "at this distance the prior can be emptied wherever the data point, so the search stopped at a "
    f"Bayes factor of {LEAST_BAYES_FACTOR:g} (try a smaller distance)"
)


def range_answer(
    question: Question, solution: Solution, at: int, opening: str, variables: dict[str, Any]
) -> Answer:
    """The range of a mean, with a call's own variables. `opening` words the class of priors."""
    integrands, extremes = question.integrands, solution.extremes
    mean, shift = _moved_means(integrands, at, extremes)
    evidence = by_side(log_bayes_factor(solution, extreme) for extreme in extremes)
    doubts = list(map(_doubt, extremes, solution.missed, solution.unbounded))
    is_open = [bool(doubt.holds) for doubt in doubts]
    ends = span(integrands.mean[at], mean.value, is_open, integrands.unit[at])
    statement = (
        f"{opening}, {subject(question.pairs.quantities, at)}, {ends}. "
        f"{support_of_ends(evidence.value)}"
    )
    shared = {"mean": mean, "shift": shift, "log_bayes_factor": evidence, "is_lower_bound": is_open}
    return Answer(shared | variables, statement, [[doubt] for doubt in doubts])


def by_side(estimates: Iterable[Estimate]) -> Estimate:
    return Estimate(*np.transpose([(own.value, own.mcse) for own in estimates]))


def _moved_means(
    integrands: Integrands, at: int, extremes: Sequence[Extreme]
) -> tuple[Estimate, Estimate]:
    """The mean and its shift on each side, in the quantity's own units."""
    nominal, unit = integrands.mean[at], integrands.unit[at]
    shift = by_side(estimate(extreme.figure) for extreme in extremes)
    total = by_side(estimate(extreme.figure + extreme.nominal) for extreme in extremes)
    unseen = [extreme.unseen for extreme in extremes]
    mean = nominal + np.array([*SIDES.values()]) * np.maximum(shift.value, 0) * unit
    if integrands.binary[at]:
        mean = np.clip(mean, 0, 1)
    return (
        Estimate(mean, unit * np.hypot(total.mcse, unseen)),
        Estimate(mean - nominal, unit * np.hypot(shift.mcse, unseen)),
    )


def _doubt(extreme: Extreme, missed: bool, unbounded: bool) -> Doubt:
    if unbounded:
        return Doubt(Cause.UNREACHED, UNBOUNDED)
    if extreme.is_cut_short:
        return Doubt(Cause.UNREACHED, _CUT_SHORT)
    return Doubt.where(extreme.is_open or missed, Cause.UNREACHED, _OPEN)
