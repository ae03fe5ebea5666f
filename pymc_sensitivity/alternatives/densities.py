"""The posterior densities that a result of `what_if` keeps for its plot."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.density import density_curve

#: As many as ArviZ draws in one figure.
_MOST_CURVES = 40


def worth_drawing(quantities: Quantities, named: Bools) -> Ints:
    """Continuous quantities: the named ones first, and then those of the smallest variables."""
    variables = pd.Series([element.variable for element in quantities.elements])
    order = np.lexsort((variables.map(variables.value_counts()), ~named))
    return order[np.array(quantities.kinds)[order] == "continuous"][:_MOST_CURVES]


def stored_curve(
    draws: Floats, weights: Floats | None, statistics: Floats, prob: float
) -> dict[str, Any] | None:
    """The curve's ends and peak, and its heights in thousandths of that peak."""
    if (curve := density_curve(draws, weights, statistics[2:], prob)) is None:
        return None
    first, last, density = curve
    heights = np.rint(1000 * density / density.max()).astype(int)
    return {"ends": [first, last], "peak": density.max(), "heights": heights}
