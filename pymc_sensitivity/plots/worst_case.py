"""The worst priors within a distance, beside the nominal one."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.plots.canvas import Visuals
from pymc_sensitivity.plots.prior_and_effect import Changed, lay_out, range_title, side_styles
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names


@checked
def plot_worst_case(
    result: xr.Dataset,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    prior_coords: Coords = None,
    top: int = 3,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw the nominal and the worst priors, and their variable's posterior under each.

    Parameters
    ----------
    result : Dataset
        From `worst_case`.
    var_names, filter_vars, coords, prior_var_names, prior_coords : optional
        Select quantities and priors.
    top : int, default 3
        How many pairs to draw, those that move most first.
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.
    visuals : dict, optional
        Styles, or False, for "nominal", "changed" and "note".

    Examples
    --------
    >>> result = pms.worst_case(idata, model=model, prior_var_names="tau", var_names="g3")
    >>> collection = pms.plot_worst_case(result)
    """
    selection = {"var_names": var_names, "filter_vars": filter_vars, "coords": coords}
    selection |= {"prior_var_names": prior_var_names, "prior_coords": prior_coords}
    pc_kwargs |= {"plot_collection": plot_collection, "backend": backend, "visuals": visuals}
    canvas, pairs, omitted = lay_out(
        result, Kind.WORST_CASE, (), top, selection, labeller, **pc_kwargs
    )
    for pair in pairs:
        styles = side_styles(pair)
        nominal = pair["posterior_mass"]
        moved = pair["density_ratio"] * nominal
        moved /= np.nansum(moved, axis=1, keepdims=True)
        pair.frame(list(moved))
        priors = list(map(Changed, pair["changed_density"], styles))
        pair.densities(pair.left, pair["prior_density"], priors)
        with np.errstate(all="ignore"):
            unit = pair["prior_density"] / pair["prior_mass"]
            nominal, moved = nominal * unit, moved * unit
        pair.densities(pair.right, nominal, list(map(Changed, moved, styles)))
        pair.left.label(title=f"prior of {pair.prior}")
        pair.right.label(title=range_title(pair), y="posterior")
    distance, familiar = result["distance"].item(), result["equivalent_shift"].item()
    return canvas.finish(
        f"Distance {distance:.3g}, as between two normal curves {familiar:.2g} sd apart.{omitted}"
    )
