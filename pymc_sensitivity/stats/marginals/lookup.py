"""Evaluate a costly function of one variable at very many points, through a table."""

from collections.abc import Callable

import numpy as np

from pymc_sensitivity.stats.arrays import Floats

#: With fewer points than this, the table costs about as much as it saves.
WORTH_A_TABLE = 30_000
_N_CELLS, _TOLERANCE, _POINTS_AT_ONCE = 2048, 1e-9, 2**14


def through_table(function: Callable[[Floats], Floats], x: Floats) -> Floats:
    """Local cubic interpolation, checked at the middle of each cell.

    Cells that fail the check, as at a kink, are computed exactly.
    """
    low, high = float(x.min()), float(x.max())
    if not 0 < high - low < np.inf:
        return function(x)
    width = (high - low) / _N_CELLS
    exact = function(low + width / 2 * np.arange(-2, 2 * _N_CELLS + 5)[:, None])[:, 0]
    before, start, end, after = (exact[2 * i :: 2][: _N_CELLS + 1] for i in range(4))
    with np.errstate(invalid="ignore"):
        square = (before + end) / 2 - start
        cube = (after - before) / 6 + (start - end) / 2
        slope = end - start - square - cube
        error = start + slope / 2 + square / 4 + cube / 8 - exact[3::2][: _N_CELLS + 1]
    start = np.where(np.abs(error) < _TOLERANCE, start, np.nan)
    flat, result = x.ravel(), np.empty(x.size)
    with np.errstate(invalid="ignore"):
        for first in range(0, x.size, _POINTS_AT_ONCE):
            part = slice(first, first + _POINTS_AT_ONCE)
            u = (flat[part] - low) / width
            cell = u.astype(np.intp)
            u -= cell
            result[part] = start[cell] + u * (slope[cell] + u * (square[cell] + u * cube[cell]))
    if (failed := np.isnan(result)).any():
        result[failed] = function(flat[failed][:, None])[:, 0]
    return result.reshape(x.shape)
