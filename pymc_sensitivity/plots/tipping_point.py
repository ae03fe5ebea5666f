"""The prior that tips a decision, beside the nominal one."""

import json
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.plots.canvas import Visuals
from pymc_sensitivity.plots.prior_and_effect import Changed, Pair, lay_out, style_of
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names


@checked
def plot_tipping_point(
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
    """Draw the nominal and the tipping prior, and how the quantity depends on their variable.

    Parameters
    ----------
    result : Dataset
        From `tipping_point`.
    var_names, filter_vars, coords, prior_var_names, prior_coords : optional
        Select quantities and priors.
    top : int, default 3
        How many pairs to draw, those that tip soonest first.
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.
    visuals : dict, optional
        Styles, or False, for "nominal", "changed", "curve", "threshold" and "note".

    Examples
    --------
    >>> result = pms.tipping_point(idata, {"g3": 0.3}, model=model, prior_var_names="tau")
    >>> collection = pms.plot_tipping_point(result)
    """
    selection = {"var_names": var_names, "filter_vars": filter_vars, "coords": coords}
    selection |= {"prior_var_names": prior_var_names, "prior_coords": prior_coords}
    pc_kwargs |= {"plot_collection": plot_collection, "backend": backend, "visuals": visuals}
    canvas, pairs, omitted = lay_out(
        result, Kind.TIPPING_POINT, ("curve", "threshold"), top, selection, labeller, **pc_kwargs
    )
    of_mean = json.loads(result.attrs["settings"])["statistic"] == "mean"
    for pair in pairs:
        pair.left.label(title=f"prior of {pair.prior}: {_priors(pair)}")
        given = pair.curve(pair.right, "curve", pair["conditional_mean"], color="B2")
        level = float(pair["level"])
        pair.right.line(
            "threshold", pair.limits, level, color="C3", linestyle="C2", label="level to cross"
        )
        low, high = (end(np.r_[given, level]) for end in (np.nanmin, np.nanmax))
        margin = 0.08 * (high - low) or 1
        pair.right.limits("y", low - margin, high + margin)
        subject = pair.subject if of_mean else f"P({pair.quantity} > {pair['threshold'].item():g})"
        pair.right.label(title=subject, y=f"given {pair.prior}")
    return canvas.finish(f"The smallest change of each prior that crosses the level.{omitted}")


def _priors(pair: Pair) -> str:
    """Draw the left panel, and say what it shows."""
    style = style_of(pair["reliable"], "C1", "tipping prior")
    if pair["outcome"] != "tips":
        pair.frame()
        pair.densities(pair.left, pair["prior_density"], [])
        return "none tips" if pair["outcome"] == "none" else "none found, not ruled out"
    if "distance" in pair.data:
        pair.frame([pair["density_ratio"] * pair["posterior_mass"]])
        changed = Changed(pair["changed_density"], style)
        pair.densities(pair.left, pair["prior_density"], [changed])
        return f"tips at distance {pair['distance'].item():.2g}"
    epsilon, end = float(pair["epsilon"]), float(pair["contaminant"])
    pair.frame(places=[end, float(pair["mode"])])
    pair.contaminated(epsilon, [(end, style)])
    return f"tips at ε = {epsilon:.2g}"
