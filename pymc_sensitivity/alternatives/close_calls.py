"""More draws for an alternative under which a decision is too close to call."""

from collections.abc import Iterable

import numpy as np

from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.alternatives.engine import Engine
from pymc_sensitivity.alternatives.move import MOST_EFFECTIVE_DRAWS, Effort, Immovable
from pymc_sensitivity.alternatives.shifts import Shifts
from pymc_sensitivity.stats.thresholds import SIGNIFICANT_ERRORS

#: The effective draws of each further run. A call that is still close after the last is a tie.
_RUNS = (MOST_EFFECTIVE_DRAWS / 3, MOST_EFFECTIVE_DRAWS)


def with_decisions_settled(
    engine: Engine, shifts: Shifts, answers: Iterable[Answer]
) -> Iterable[Answer]:
    is_decision = np.isfinite(shifts.quantities.required)
    # Moved draws would settle the decision and lose any quantity that cannot follow them.
    if not is_decision.any() or not shifts.quantities.redrawable.all():
        return answers
    decisions = shifts.of_some(is_decision)
    return (_settled(engine, decisions, answer) for answer in answers)


def _settled(engine: Engine, decisions: Shifts, answer: Answer) -> Answer:
    if answer.method not in (Method.REWEIGHTED, Method.MOVED):
        return answer
    for draws in _RUNS:
        effect = decisions.of(answer)
        probability, mcse = effect.statistics[:, 0], effect.mean_mcse
        close = np.abs(probability - decisions.quantities.required) <= SIGNIFICANT_ERRORS * mcse
        gains = probability * (1 - probability) / draws < mcse**2 / 2
        if (close & gains & effect.shift.reliable).any():
            try:
                answer = engine.moved(answer, Effort(draws))
            except Immovable:
                break
    return answer
