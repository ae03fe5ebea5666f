"""The layout of the `predictive_sensitivity` group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.predictive.densities import Table
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.results.predictive import DISTANCES
from pymc_sensitivity.results.selection import Element, label_coords
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import Estimate, stacked
from pymc_sensitivity.stats.thresholds import LARGEST_MASS_ERROR

_PAIR = ("alternative", "observation")
_DIMS = {
    **dict.fromkeys((*DISTANCES, "l1_bound", "sup_bound"), _PAIR),
    # Increasing along `point`. A discrete outcome with fewer values is padded with NaN.
    "z": ("observation", "point"),
    "nominal_density": ("observation", "point"),
    "alternative_density": (*_PAIR, "point"),
    "difference": (*_PAIR, "point"),
}
_KINDS = {Method.SECOND_FIT: "model", Method.LAPLACE: "laplace"}


def predictive_group(
    table: Table,
    elements: Sequence[Element],
    answers: list[Answer],
    doubts: list[tuple[Doubt, ...]],
    locations: Floats | None,
    **attrs: Any,
) -> xr.Dataset:
    """Label arrays that are shaped (observation, [alternative,] [point])."""
    variables: dict[str, Any] = {
        name: (dims, np.swapaxes(table[name], 0, 1) if "alternative" in dims else table[name])
        for figure, dims in _DIMS.items()
        for name in (figure, f"{figure}_mcse")
        if name in table
    }
    l1 = stacked(list(map(Estimate, table["l1"].T, table["l1_mcse"].T, doubts)))
    variables["l1"] = _PAIR, l1.doubted(*_grid_doubts(table))
    variables["pareto_k"] = "alternative", [answer.pareto_k for answer in answers]
    if locations is not None:
        variables["location"] = ("observation", "axis"), locations
    coords = {
        "alternative": [answer.alternative.name for answer in answers],
        "kind": ("alternative", [_KINDS.get(answer.method, "prior") for answer in answers]),
        "method": ("alternative", [answer.method.value for answer in answers]),
        "description": ("alternative", [answer.alternative.description for answer in answers]),
        **label_coords("observation", elements),
        "measure": ("observation", np.where(table["discrete"], "discrete", "continuous")),
    }
    group = build_result(Kind.PREDICTIVE, variables, coords, main="l1", **attrs)
    if "z" in group:
        group = group.isel(point=slice(int(np.isfinite(group["z"].values).sum(axis=1).max())))
    return group


def _grid_doubts(table: Table) -> list[Doubt]:
    error = table["mass_error"].T
    undefined = "the predictive density is undefined at some draws"
    coarse = "the predictive density does not integrate to one on its grid"
    cut_short = table["kl_cut_short"].T & (error <= LARGEST_MASS_ERROR)
    return [
        Doubt.where(np.isnan(error), Cause.NOT_FINITE, undefined),
        Doubt.where(error > LARGEST_MASS_ERROR, Cause.RESOLUTION, coarse),
        Doubt.where(
            cut_short, Cause.UNREACHED, "the divergence is ruled by a tail beyond the grid"
        ),
    ]
