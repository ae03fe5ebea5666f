"""The contaminated priors that bound a mean, beside the nominal one."""

import json
from typing import Any

import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.plots.canvas import Visuals
from pymc_sensitivity.plots.prior_and_effect import lay_out, range_title, side_styles
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names


@checked
def plot_contamination_bounds(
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
    """Draw the nominal and the extreme priors, and the mean against the contaminant's place.

    Parameters
    ----------
    result : Dataset
        From `contamination_bounds`.
    var_names, filter_vars, coords, prior_var_names, prior_coords : optional
        Select quantities and priors.
    top : int, default 3
        How many pairs to draw, those that move most first.
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.
    visuals : dict, optional
        Styles, or False, for "nominal", "changed", "curve", "reference", "bound" and "note".

    Examples
    --------
    >>> result = pms.contamination_bounds(idata, model=model, prior_var_names="tau", var_names="g3")
    >>> collection = pms.plot_contamination_bounds(result)
    """
    selection = {"var_names": var_names, "filter_vars": filter_vars, "coords": coords}
    selection |= {"prior_var_names": prior_var_names, "prior_coords": prior_coords}
    pc_kwargs |= {"plot_collection": plot_collection, "backend": backend, "visuals": visuals}
    canvas, pairs, omitted = lay_out(
        result,
        Kind.CONTAMINATION,
        ("curve", "reference", "bound"),
        top,
        selection,
        labeller,
        **pc_kwargs,
    )
    epsilon, unimodal = result["epsilon"].item(), json.loads(result.attrs["settings"])["unimodal"]
    for pair in pairs:
        ends = list(zip(pair["contaminant"], side_styles(pair), strict=True))
        pair.frame(places=[*pair["contaminant"], float(pair["mode"])])
        pair.contaminated(epsilon, ends)
        curve, at = pair["contaminated_mean"], pair["contaminated_at"]
        pair.curve(pair.right, "curve", curve, at, color="B2")
        pair.right.hline("reference", float(pair["posterior_mean"]))
        for (end, style), mean, reliable in zip(ends, pair["mean"], pair["reliable"], strict=True):
            fill = style["color"] if reliable else "B0"
            pair.right.points("bound", end, mean, color=style["color"], facecolor=fill, size=6)
        pair.left.label(title=f"prior of {pair.prior}")
        place = "where the contaminant " + ("ends" if unimodal else "lies")
        pair.right.label(title=range_title(pair), x=place, y="under contamination")
    kind = "unimodal about the same mode" if unimodal else "of any shape; a stem is a point mass"
    return canvas.finish(f"{100 * epsilon:.3g}% contamination, {kind}.{omitted}")
