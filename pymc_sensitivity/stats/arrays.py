"""Array aliases, and the layout of draws that every estimator shares.

Draws run along one axis, chain after chain: draw `d` of chain `c` is row `c * n_draws + d`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
