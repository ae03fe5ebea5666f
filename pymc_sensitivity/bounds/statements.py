"""The phrases that the statements of the three analyses share."""

from collections.abc import Sequence

import numpy as np

from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.results.numbers import to_precision
from pymc_sensitivity.stats.thresholds import STRONG_BAYES_FACTOR

UNBOUNDED = (
    "the likelihood levels off while the quantity keeps moving, so a contaminant far enough out "
    "moves its mean without limit"
)


def subject(quantities: Quantities, at: int) -> str:
    kind = "probability" if quantities.kinds[at] == "probability" else "mean"
    return f"the {kind} of {quantities.elements[at].label}"


def span(now: float, ends: Sequence[float], is_open: Sequence[bool], sd: float) -> str:
    """Such as "now 2.5, ranges from 2.1 to at least 4"."""
    lower, upper = (to_precision(end, sd) for end in ends)
    lower = f"at most {lower}" if is_open[0] else lower
    upper = f"at least {upper}" if is_open[1] else upper
    return f"now {to_precision(now, sd)}, ranges from {lower} to {upper}"


def yardstick(shift: float) -> str:
    """How large a distance is. It says nothing of what moving a normal prior would do."""
    return f"for scale, two normal curves {shift:.2g} sd apart are that far from each other"


def support(log_bayes_factor: float) -> str:
    """What the data make of a changed prior."""
    if np.isnan(log_bayes_factor):
        return "no Bayes factor"
    factor = f"Bayes factor {float(f'{np.exp(log_bayes_factor):.2g}'):g}"
    if abs(log_bayes_factor) < np.log(STRONG_BAYES_FACTOR):
        return factor
    return f"{factor}: the data {'favour' if log_bayes_factor > 0 else 'speak against'} it"


def support_of_ends(log_bayes_factors: Sequence[float]) -> str:
    if np.isnan(log_bayes_factors).all():
        return "There is no Bayes factor, since the declared density is not the whole prior."
    lower, upper = map(support, log_bayes_factors)
    return f"The lowest comes from a prior with {lower}; the highest, {upper}."
