"""The layout of the `predictive_sensitivity` group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.results.selection import (
    Coords,
    Element,
    FilterVars,
    Names,
    label_coords,
    match_names,
    select,
)
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.doubts import joined
from pymc_sensitivity.stats.thresholds import LARGEST_MASS_ERROR

DISTANCES = ("l1", "sup", "kl")
_PAIR = ("alternative", "observation")
VARIABLES = {
    **{
        f"{name}{suffix}": _PAIR
        for name in (*DISTANCES, "l1_bound", "sup_bound")
        for suffix in ("", "_mcse")
    },
    # Increasing along `point`. A discrete outcome with fewer values is padded with NaN.
    "z": ("observation", "point"),
    "nominal_density": ("observation", "point"),
    "nominal_density_mcse": ("observation", "point"),
    "alternative_density": (*_PAIR, "point"),
    "difference": (*_PAIR, "point"),
    "difference_mcse": (*_PAIR, "point"),
}

_FAULTS = (
    "the predictive density is undefined at some draws",
    "the predictive density does not integrate to one on its grid",
    "the divergence is ruled by a tail beyond the grid",
)


def predictive_group(
    table: Mapping[str, Any],
    elements: Sequence[Element],
    *,
    alternatives: Mapping[str, list[str]],
    pareto_k: list[float],
    doubts: list[list[str]],
    locations: Floats | None,
) -> xr.Dataset:
    """Label arrays that are shaped (observation, [alternative,] [point])."""
    group = xr.Dataset(
        {
            name: (dims, np.swapaxes(table[name], 0, 1) if dims[0] in _PAIR[:1] else table[name])
            for name, dims in VARIABLES.items()
            if name in table
        },
        coords={
            **{name: ("alternative", values) for name, values in alternatives.items()},
            **label_coords("observation", elements),
            "measure": ("observation", np.where(table["discrete"], "discrete", "continuous")),
        },
    )
    error = table["mass_error"].T
    faults = np.select(
        [np.isnan(error), error > LARGEST_MASS_ERROR, table["kl_cut_short"].T], [1, 2, 3]
    )
    phrases = np.array(
        [[joined(*own, fault) for fault in ("", *_FAULTS)] for own in doubts],
        dtype=object,
    )
    reasons = np.take_along_axis(phrases, faults, axis=1)
    group["reliable"] = (_PAIR, reasons == "")
    group["reason"] = (_PAIR, reasons)
    group["pareto_k"] = ("alternative", pareto_k)
    if locations is not None:
        group["location"] = (("observation", "axis"), locations)
    if "z" in group:
        group = group.isel(point=slice(int(np.isfinite(group["z"].values).sum(axis=1).max())))
    return group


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
