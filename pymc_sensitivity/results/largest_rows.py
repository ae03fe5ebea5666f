"""The rows of a result that a table has room for."""

import numpy as np
import xarray as xr

from pymc_sensitivity.results.analyses import Analysis

# Inputs, which are shown even in a row whose estimates are withheld as unreliable.
_GIVEN = ("value", "step", "mode", "level")


class LargestRows:
    """The largest rows of a result, taken in turn from each alternative or prior."""

    def __init__(self, analysis: Analysis, result: xr.Dataset, top: int | None) -> None:
        self.result = result.expand_dims([dim for dim in analysis.dims if dim not in result.dims])
        self._size = (
            analysis.size(self.result).where(self.result["reliable"]).transpose(*analysis.dims)
        )
        self.total = self._size.size
        groups = self._size.shape[0] if self._size.ndim > 1 else 1
        values = np.nan_to_num(self._size.values, nan=-1).reshape(
            groups, self.total // (groups or 1)
        )
        is_effect = xr.DataArray(self.result.get("quantity_role", "") == "effect")
        minor = is_effect.broadcast_like(self._size).transpose(*analysis.dims).values
        rank = np.argsort(np.lexsort((-values, minor.reshape(values.shape))), axis=1)
        is_main = np.zeros(self._size.shape, bool)
        if analysis.main is not None:
            is_main[:] = analysis.main(self.result)
        order = np.lexsort((-values.ravel(), rank.ravel(), ~is_main.ravel()))
        self._kept = np.sort(order[: None if top is None else max(top, is_main.sum())])

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, name: str) -> np.ndarray:
        """A variable's value in each row. An unreliable estimate is withheld, as NaN."""
        spread = self.result[name].broadcast_like(self._size).transpose(*self._size.dims)
        values = spread.values.flat[self._kept]
        is_given = name in _GIVEN or name.startswith("posterior_") or not self.result[name].ndim
        if is_given or values.dtype.kind != "f":
            return values
        return np.where(self["reliable"], values, np.nan)
