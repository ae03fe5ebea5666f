"""Joining the phrases that say why an estimate cannot be trusted."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pymc_sensitivity.stats.doubts import joined


def joined_by_element(*phrases: ArrayLike) -> NDArray[Any]:
    """`joined` for each element of phrases that broadcast together."""
    stacked = np.stack(np.broadcast_arrays(*(np.asarray(own, object) for own in phrases)), axis=-1)
    reasons = np.full(stacked.shape[:-1], "", object)
    doubted = (stacked != "").any(axis=-1)
    reasons[doubted] = [joined(*own) for own in stacked[doubted]]
    return reasons
