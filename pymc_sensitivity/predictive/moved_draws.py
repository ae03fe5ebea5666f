"""The answers to all the alternatives, whose draws must be held together to share one grid."""

from dataclasses import replace

import numpy as np

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.alternatives.engine import Engine, is_efficient
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.posterior import density_size

#: The numbers that several sets of moved draws may hold together: 120 MB.
MOST_HELD = 15_000_000
#: A set is never thinned below this many draws.
FEWEST_HELD = 1000
# Besides its parameters, each draw has about so many weights.
_WEIGHTS_A_DRAW = 24


def held_answers(
    engine: Engine, alternatives: list[Alternative], progressbar: bool
) -> list[Answer]:
    """Moved draws are thinned where they would not fit. Raises if too few would be left."""
    room = MOST_HELD // (density_size(engine.fit)[0] + _WEIGHTS_A_DRAW)
    changed, most = [one for one in alternatives if one.changes], max(room // FEWEST_HELD, 1)
    count = len(changed)
    if count > most:
        count = sum(not engine.reweighted(one).is_enough(is_efficient) for one in changed)
    if count > most:
        raise SensitivityError(
            f"{count} of the alternatives need draws of their own, and those of {most} fit in "
            "memory with this model. Give fewer at a time."
        )
    answers = engine.answers(alternatives, progressbar)
    return [_thinned(answer, room // count) if count > 1 else answer for answer in answers]


def _thinned(answer: Answer, most: int) -> Answer:
    fit, n_chains = answer.fit, answer.n_chains
    if answer.method is not Method.MOVED or fit is None or fit.n_rows <= most:
        return answer
    assert answer.log_ratio is not None
    count = most // n_chains * n_chains
    rows = np.arange(count) * fit.n_rows // count
    free = [rv for rv in fit.model.free_RVs if rv.name not in fit.missing]
    nominal, own = np.split(answer.log_ratio, [-fit.n_rows])
    return replace(
        answer,
        fit=fit.with_values({rv.name: fit.read(rv, rows) for rv in free}, rows),
        log_ratio=np.append(nominal, own[rows]),
    )
