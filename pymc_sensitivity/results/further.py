"""The results of the further analyses: which call made one, and its most telling rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

# Inputs, which are shown even in a row whose estimates are withheld as unreliable.
_GIVEN = ("value", "step", "mode", "level")


@dataclass(frozen=True)
class Kind:
    """The result of one call."""

    call: str
    #: A variable that only this call's result has.
    mark: str
    dims: tuple[str, ...]
    #: What `summary` shows, where the result has it over `dims`.
    columns: tuple[str, ...]
    #: Ranks the rows, where a table has no room for all.
    size: Callable[[xr.Dataset], xr.DataArray]


def _shift_in_sds(result: xr.Dataset) -> xr.DataArray:
    return abs(result["shift"]) / result["posterior_sd"]


def ease_of_tipping(result: xr.Dataset) -> xr.DataArray:
    """From 1 for a pair on its threshold to 0 for one that never tips."""
    return 1 / (1 + result["distance" if "distance" in result else "epsilon"])


_SIDES = ("prior", "quantity", "side")
_BOUNDS = ("posterior_mean", "mean", "mean_mcse", "log_bayes_factor")
KINDS = (
    Kind(
        "what_if",
        "median_shift",
        ("alternative", "quantity"),
        ("mean", "lower", "upper", "shift", "shift_mcse"),
        _shift_in_sds,
    ),
    Kind(
        "tipping_point",
        "outcome",
        ("prior", "quantity"),
        ("outcome", "distance", "distance_mcse", "epsilon", "epsilon_mcse", "statement"),
        ease_of_tipping,
    ),
    Kind("worst_case", "changed_density", _SIDES, _BOUNDS, _shift_in_sds),
    Kind("contamination_bounds", "contaminated_mean", _SIDES, _BOUNDS, _shift_in_sds),
    Kind(
        "hyperparameter_sensitivity",
        "derivative",
        ("hyperparameter", "quantity"),
        ("value", "derivative", "derivative_mcse", "step", "shift_sds"),
        lambda result: abs(result["shift_sds"]),
    ),
    Kind(
        "compare_levels",
        "total_variation",
        ("quantity",),
        ("level", "total_variation", "total_variation_mcse"),
        lambda result: result["total_variation"],
    ),
    Kind(
        "compute_predictive_sensitivity",
        "kl",
        ("alternative", "observation"),
        ("l1", "l1_mcse", "sup", "sup_mcse", "kl", "kl_mcse"),
        lambda result: result["l1"],
    ),
)


def kind_of(result: Any) -> Kind | None:
    """Tell which call made a result; None if it is not that of a further analysis."""
    if not isinstance(result, xr.Dataset | pd.DataFrame):
        return None
    return next((kind for kind in KINDS if kind.mark in result and "reason" in result), None)


def as_dataset(result: xr.Dataset | pd.DataFrame) -> xr.Dataset:
    """`compare_levels` alone returns a DataFrame."""
    if isinstance(result, xr.Dataset):
        return result
    dim = result.index.name
    columns = {name: (dim, column.to_numpy()) for name, column in result.items()}
    return xr.Dataset(columns, {dim: result.index.to_numpy()}, result.attrs)


class Rows:
    """The largest rows of a result, taken in turn from each alternative or prior."""

    def __init__(self, kind: Kind, result: xr.Dataset, top: int | None) -> None:
        self.result = result.expand_dims([dim for dim in kind.dims if dim not in result.dims])
        self._size = kind.size(self.result).where(self.result["reliable"]).transpose(*kind.dims)
        self.total = self._size.size
        groups = self._size.shape[0] if self._size.ndim > 1 else 1
        values = np.nan_to_num(self._size.values, nan=-1).reshape(
            groups, self.total // (groups or 1)
        )
        rank = np.argsort(np.argsort(-values, axis=1, kind="stable"), axis=1)
        self._kept = np.sort(np.lexsort((-values.ravel(), rank.ravel()))[:top])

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
