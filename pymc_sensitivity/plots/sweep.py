"""Each result along one constant, and the value at which a decision flips."""

import json
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.plots.canvas import UNRELIABLE, Canvas, Panel, Visuals
from pymc_sensitivity.plots.labels import row_labels, shortened, wrapped
from pymc_sensitivity.results.comparison import (
    Comparison,
    comparisons,
    interval_name,
    leading,
    ratio_labels,
    read_compared,
)
from pymc_sensitivity.results.numbers import with_error
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.thresholds import SIGNIFICANT_ERRORS

_VISUALS = ("mean", "interval", "nominal", "reference", "threshold", "tipping", "withheld")
_USUAL_QUANTITIES, _MOST_QUANTITIES = 4, 24


@checked
def plot_sweep(
    result: xr.Dataset,
    *,
    ratios: Names = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw each quantity along the swept number, with each decision's tipping value.

    Parameters
    ----------
    result : Dataset
        From `sweep`.
    ratios : str or list of str, optional
        Quantities on a log scale, such as a log odds ratio, to show exponentiated.
    var_names, filter_vars, coords : optional
        Select quantities, as in ArviZ. By default the decisions and the quantities that `sweep`
        was asked for, or four: those of each variable that move most.
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.
    visuals : dict, optional
        Styles, or False, for "mean", "interval", "nominal", "reference", "threshold", "tipping"
        and "withheld".

    Examples
    --------
    >>> collection = pms.plot_sweep(pms.sweep(idata, "mu.sigma", var_names="mu", model=model))
    """
    result = read_compared(result, Kind.SWEEP)
    as_ratios, settings = ratio_labels(result, ratios), json.loads(result.attrs["settings"])
    result = select(result, var_names=var_names, filter_vars=filter_vars, coords=coords)
    total = result.sizes["quantity"]
    if var_names is None:
        result = leading(result, _USUAL_QUANTITIES, _MOST_QUANTITIES)
    labels, values = row_labels(result, "quantity", labeller), result["value"].values
    canvas = Canvas(
        {"quantity": list(labels)},
        _VISUALS,
        panel_size=(4.0, 3.0),
        plot_collection=plot_collection,
        backend=backend,
        visuals=visuals,
        **pc_kwargs,
    )
    notes = [f"Showing {len(labels)} of {total:,} quantities."] if len(labels) < total else []
    for one in comparisons(result, as_ratios):
        panel, title = canvas.panel(quantity=one.quantity), one.title(labels[one.quantity])
        _curve(panel, one, values, interval_name(result))
        panel.vline("nominal", settings["nominal_value"], linestyle="C2", label="nominal value")
        if np.isfinite(one.required):
            title += f": {_tipping(panel, one, result.sel(quantity=one.quantity), values)}"
        if settings["log"]:
            panel.log_axis()
        panel.label(title=title, x=shortened(settings["along"]))
        notes += [f"Withheld: {row.reason}." for row in one.rows if row.reason][:1]
    return canvas.finish("\n".join(wrapped(note, 100) for note in dict.fromkeys(notes)))


def _curve(panel: Panel, one: Comparison, values: Floats, interval: str) -> None:
    centre, mcse, lower, upper = np.array(
        [(row.estimate, row.mcse, row.lower, row.upper) for row in one.rows[1:]]
    ).T
    if one.statistic == "probability":
        lower, upper = np.clip(centre + SIGNIFICANT_ERRORS * np.outer([-1, 1], mcse), 0, 1)
        panel.label(y="probability ± 2 MC errors")
    else:
        panel.label(y=f"{one.estimand} and {interval} interval")
    panel.band("interval", values, lower, upper)
    panel.line("mean", values, centre)
    panel.points("mean", values, centre, size=2.5)
    known, none = ~np.isnan(centre), 1 if one.is_ratio else 0
    if (
        known.any()
        and one.statistic != "probability"
        and lower[known].min() < none < upper[known].max()
    ):
        panel.hline("reference", none, color="B1")
    if not known.all():
        floor = lower[known].min() if known.any() else 0
        style: dict[str, Any] = {"color": UNRELIABLE, "facecolor": "B0", "label": "withheld"}
        panel.points("withheld", values[~known], floor, **style)


def _tipping(panel: Panel, one: Comparison, result: xr.Dataset, values: Floats) -> str:
    """Draw the probability that is needed and where it is crossed, and say what was found."""
    needed = [values.min(), values.max()], one.required
    panel.line(
        "threshold", *needed, color="B1", linestyle="C1", width=1.2, label="probability needed"
    )
    place, mcse = result["tipping_value"].item(), result["tipping_value_mcse"].item()
    doubted = bool(result["tipping_reason"].item())
    if np.isnan(place):
        return "may flip" if doubted else f"{one.rows[1].outcome} throughout"
    ends = np.clip(
        place + SIGNIFICANT_ERRORS * mcse * np.array([-1, 1]), values.min(), values.max()
    )
    panel.line("tipping", ends, one.required, color="C1", width=3)
    panel.points(
        "tipping", place, one.required, color="C1", size=7, label="tipping value ± 2 MC errors"
    )
    return f"flips at {with_error(place, mcse)}{' (unreliable)' if doubted else ''}"
