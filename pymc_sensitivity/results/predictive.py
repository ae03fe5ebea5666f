"""Ranking and selecting the observations of the `predictive_sensitivity` group."""

import numpy as np
import xarray as xr

from pymc_sensitivity.results.selection import (
    Coords,
    FilterVars,
    Names,
    match_names,
    select,
)
from pymc_sensitivity.stats.arrays import Ints

DISTANCES = ("l1", "sup", "kl")


def ranked_observations(group: xr.Dataset, statistic: str) -> Ints:
    """Positions of the observations that change most, without those that repeat another."""
    names = [*DISTANCES, "l1_mcse"]
    distances = np.nan_to_num(np.vstack([group[name].values for name in names]))
    _, distinct = np.unique(distances, axis=1, return_index=True)
    size = np.nan_to_num(group[statistic].values[:, distinct]).max(axis=0)
    return distinct[np.argsort(-size, kind="stable")]


def select_observations(
    group: xr.Dataset, var_names: Names, filter_vars: FilterVars, coords: Coords
) -> xr.Dataset:
    """Keep some observations, and with `coords={"alternative": ...}` some alternatives."""
    coords = dict(coords or {})
    if "alternative" in coords:
        names = np.atleast_1d(coords.pop("alternative")).tolist()
        known = group["alternative"].values.tolist()
        group = group.sel(alternative=match_names(names, known, argument="coords['alternative']"))
    names = {f"observation{end}": f"quantity{end}" for end in ("", "_variable", "_index")}
    chosen = select(
        group.rename(names), var_names=var_names, filter_vars=filter_vars, coords=coords
    )
    return chosen.rename({new: old for old, new in names.items()})
