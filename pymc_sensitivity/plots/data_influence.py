"""Each result without each observation or group: a leave-one-out forest plot."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.plots.canvas import Canvas, Visuals
from pymc_sensitivity.plots.labels import row_labels, wrapped
from pymc_sensitivity.plots.ranking import check_count
from pymc_sensitivity.plots.what_if import forest, reference_line, references, withheld
from pymc_sensitivity.results.comparison import Comparison, interval_name, ratio_labels
from pymc_sensitivity.results.data_influence import (
    compared_units,
    influence_sizes,
    leading_quantities,
    read_data_influence,
    removal_row,
    unit_noun,
)
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select

_VISUALS = ("nominal", "reference", "threshold", "interval", "mean", "figures")
_USUAL_QUANTITIES, _MOST_QUANTITIES = 4, 12


@checked
def plot_data_influence(
    result: xr.Dataset,
    *,
    top: int | None = 20,
    ratios: Names = None,
    reference: float | Mapping[str, float] | None = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw each quantity with all the data, and without each observation or group.

    Parameters
    ----------
    result : Dataset
        From `data_influence`.
    top : int or None, default 20
        The most units in a panel. If there are more, it shows those that move its quantity most,
        in that order.
    ratios, reference : optional
        As in `plot_what_if`.
    var_names, filter_vars, coords : optional
        Select quantities, as in ArviZ. By default the decisions and the quantities that
        `data_influence` was asked for, or else the four that come first.
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.
    visuals : dict, optional
        Keys: "nominal", "reference", "threshold", "interval", "mean" and "figures".

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> result = pms.data_influence(idata, var_names="mu", model=model)
    >>> pms.plot_data_influence(result)
    """
    check_count("top", top)
    result = read_data_influence(result)
    as_ratios, lines = ratio_labels(result, ratios), references(result, reference)
    result = select(result, var_names=var_names, filter_vars=filter_vars, coords=coords)
    total, count, noun = result.sizes["quantity"], result.sizes["unit"], unit_noun(result)
    if var_names is None:
        result = leading_quantities(result, _USUAL_QUANTITIES, _MOST_QUANTITIES)
    labels = row_labels(result, "quantity", labeller)
    compared = [_rows(result.isel(quantity=[at]), top, as_ratios) for at in range(len(labels))]
    height = max((len(one.rows) for one in compared), default=0)
    pc_kwargs.setdefault("col_wrap", 2)
    canvas = Canvas(
        {"panel": list(labels)},
        _VISUALS,
        panel_size=(6.2, 1.1 + 0.21 * height),
        plot_collection=plot_collection,
        backend=backend,
        visuals=visuals,
        **pc_kwargs,
    )
    for one in compared:
        panel = canvas.panel(panel=one.quantity)
        forest(panel, one, interval_name(result), coloured=False, height=height)
        reference_line(panel, one, lines.get(one.quantity), one.is_ratio)
        if one.is_ratio:
            panel.log_axis()
        panel.label(title=one.title(labels[one.quantity]))
    notes = ["Dotted: the estimate with all the data.", *withheld(compared)]
    if top is not None and top < count:
        notes[0] += f" Each panel shows the {top} most influential of {count:,} {noun}s."
    if len(compared) < total:
        notes[0] += f" Showing {len(compared)} of {total:,} quantities."
    return canvas.finish("\n".join(wrapped(note, 100) for note in notes))


def _rows(result: xr.Dataset, top: int | None, ratios: list[str]) -> Comparison:
    if top is not None and top < result.sizes["unit"]:
        # A unit without figures may be the most influential, so it is ranked by its rough ones.
        result = result.isel(unit=np.argsort(-influence_sizes(result).values[:, 0])[:top])
    one = compared_units(result, ratios)
    rows = [one.rows[0], *(replace(row, name=f"without {row.name}") for row in one.rows[1:])]
    if "fewest" in result and (fewest := result["fewest"].item()) > 1:
        rows.append(removal_row(result, f"without {fewest:,.0f} together"))
    return replace(one, rows=rows)
