"""Array aliases, and the layout of draws that every estimator shares.

Draws run along one axis, chain after chain: draw `d` of chain `c` is row `c * n_draws + d`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def softplus(x: Floats) -> Floats:
    """Several times as fast as `np.logaddexp`, which has no SIMD loop."""
    out = np.asarray(np.abs(x))
    for function in (np.negative, np.exp, np.log1p):
        function(out, out)
    np.add(out, np.maximum(x, 0), out)
    return out
