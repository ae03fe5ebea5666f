"""Cutting work into pieces that keep to a memory budget."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Numbers in one array that is reused at once, and so should stay in the processor's cache.
CACHE = 2**17
#: Numbers in one array of the workspace: 16 MB. A step of the work holds a few such arrays.
WORKSPACE = 2**21


def chunk_size(numbers_each: float, budget: int = WORKSPACE, at_least: int = 1) -> int:
    """How many items to take at a time, if each needs so many numbers."""
    return max(int(budget // max(numbers_each, 1)), at_least)


def chunks(
    count: int, numbers_each: float, budget: int = WORKSPACE, at_least: int = 1
) -> list[slice]:
    """Consecutive runs that cover `count` items."""
    step = chunk_size(numbers_each, budget, at_least)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def by_columns(
    function: Callable[[NDArray[Any]], NDArray[Any]], values: NDArray[Any]
) -> NDArray[Any]:
    """Apply a function from (draw, column) to (column, ...), to a few columns at a time."""
    runs = chunks(values.shape[1], len(values)) or [slice(0)]
    return np.concatenate([function(values[:, run]) for run in runs])
