"""Where one variable's draws come from. Each source reads only the rows and elements asked for."""

from math import prod
from typing import Any, Protocol

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.stats.arrays import Ints

Selection = slice | Ints
ALL = slice(None)


class Draws(Protocol):
    """The draws of one variable, chain after chain."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one draw."""

    def read(self, rows: Selection = ALL, elements: Selection = ALL) -> NDArray[Any]:
        """Some flat elements of some draws, shaped (row, element)."""


def positions(selection: Selection, size: int) -> Ints:
    """A slice or an array of positions, as an array."""
    return np.arange(*selection.indices(size)) if isinstance(selection, slice) else selection


def take(table: NDArray[Any], rows: Selection, elements: Selection) -> NDArray[Any]:
    """Index a table on both axes, with no copy for slices and no more than needed otherwise."""
    if not isinstance(elements, slice) and np.array_equal(elements, np.arange(table.shape[1])):
        elements = ALL
    if isinstance(rows, slice) or isinstance(elements, slice):
        return table[rows, elements]
    return table[np.ix_(rows, elements)]


def refuse_non_finite(name: str, values: NDArray[Any]) -> None:
    """Raise if some draws of a free variable, shaped (draw, element), are NaN or infinite."""
    with np.errstate(all="ignore"):
        if (
            values.dtype.kind != "f"
            or np.isfinite(values @ np.ones(values.shape[1], values.dtype)).all()
        ):
            return
    if bad := np.count_nonzero(~np.isfinite(values).all(axis=1)):
        raise SensitivityError(
            f"{bad:,} of the {len(values):,} draws of {name!r} are NaN or infinite. Chains of "
            "unequal length are padded with NaN: keep the draws that all chains have, with "
            "idata.sel(draw=slice(...)), or sample again."
        )


class ArrayDraws:
    """Draws in memory."""

    def __init__(self, values: NDArray[Any]):
        self.shape = values.shape[1:]
        self.table = values.reshape(len(values), prod(self.shape))

    def read(self, rows: Selection = ALL, elements: Selection = ALL) -> NDArray[Any]:
        return take(self.table, rows, elements)


class TraceDraws:
    """A variable of the trace, with its axes in the order (chain, draw, the model's own)."""

    def __init__(self, variable: xr.Variable):
        self.variable = variable
        self.shape = variable.shape[2:]
        self.lazy = variable.chunks is not None
        self._loaded: ArrayDraws | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TraceDraws, (self.variable,)

    def read(self, rows: Selection = ALL, elements: Selection = ALL) -> NDArray[Any]:
        n_chains, n_draws = self.variable.shape[:2]
        if self.lazy:
            return self._read_chunks(rows, positions(elements, prod(self.shape)))
        if self._loaded is None:
            self._loaded = ArrayDraws(self.variable.values.reshape(n_chains * n_draws, *self.shape))
        return self._loaded.read(rows, elements)

    def _read_chunks(self, rows: Selection, elements: Ints) -> NDArray[Any]:
        data = self.variable.data if self.shape else self.variable.data[..., None]
        n_chains, n_draws, *shape = data.shape
        chains, draws = np.divmod(positions(rows, n_chains * n_draws), n_draws)
        # Load the smallest box that holds what is wanted, then pick from it.
        wanted = (chains, draws, *np.unravel_index(elements, shape))
        box = [np.unique(along, return_inverse=True) for along in wanted]
        for axis, (kept, _) in enumerate(box):
            unbroken = len(kept) and kept[-1] - kept[0] + 1 == len(kept)
            data = data[(ALL,) * axis + (slice(kept[0], kept[-1] + 1) if unbroken else kept,)]
        loaded = np.asarray(data)
        table = loaded.reshape(prod(loaded.shape[:2]), prod(loaded.shape[2:]))
        inside = [inverse for _, inverse in box]
        return take(
            table,
            _unless_whole(np.ravel_multi_index(inside[:2], loaded.shape[:2]), table.shape[0]),
            _unless_whole(np.ravel_multi_index(inside[2:], loaded.shape[2:]), table.shape[1]),
        )


def _unless_whole(chosen: Any, size: int) -> Selection:
    return ALL if np.array_equal(chosen, np.arange(size)) else chosen


class ChosenDraws:
    """Some rows, possibly repeated, of other draws."""

    def __init__(self, source: Draws, rows: Ints):
        self.source, self.rows, self.shape = source, rows, source.shape

    def read(self, rows: Selection = ALL, elements: Selection = ALL) -> NDArray[Any]:
        return self.source.read(self.rows[rows], elements)
