"""The slope of each posterior mean in each hyperparameter."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.canvas import UNRELIABLE, Canvas, Panel, Visuals
from pymc_sensitivity.plots.labels import row_labels, wrapped
from pymc_sensitivity.plots.ranking import check_count
from pymc_sensitivity.results.migrate import read_as
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select


@checked
def plot_hyperparameters(
    result: xr.Dataset,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    top: int | None = 12,
    max_quantities: int | None = 6,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Rank the hyperparameters by the slope of each posterior mean, in posterior sds per step.

    Parameters
    ----------
    result : xarray.Dataset
        From `hyperparameter_sensitivity`.
    var_names, filter_vars, coords : optional
        Select quantities, as in ArviZ.
    top, max_quantities : int or None
        The most hyperparameters in a panel, and the most panels; None draws all.
    visuals : mapping, optional
        From "point", "unreliable", "interval", "zero", "title" or "xlabel" to its keyword
        arguments or False; False also drops "legend" or "caption".
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.

    Examples
    --------
    >>> figure = pms.plot_hyperparameters(pms.hyperparameter_sensitivity(idata, model=model))
    """
    result = read_as(result, Kind.HYPERPARAMETERS, "shift_sds", "value", "step", "reliable")
    if "hyperparameter" not in result.dims:
        raise SensitivityError("Select with a list, as in sel(hyperparameter=[...]).")
    check_count("top", top)
    check_count("max_quantities", max_quantities)
    whole = select(result, var_names=var_names, filter_vars=filter_vars, coords=coords)
    largest = np.nan_to_num(np.abs(whole["shift_sds"].values)).max(axis=0)
    shown = whole.isel(quantity=np.sort(np.argsort(-largest, kind="stable")[:max_quantities]))
    names = row_labels(shown, "hyperparameter", labeller).values()
    labels = [
        f"{name} = {value:.3g} (per {step:.3g})"
        for name, value, step in zip(
            names, shown["value"].values, shown["step"].values, strict=True
        )
    ]
    titles = row_labels(shown, "quantity", labeller)
    rows = min(top or len(labels), len(labels))
    canvas = Canvas(
        {"quantity": list(titles)},
        ("point", "unreliable", "interval", "zero"),
        panel_size=(2.5 + 0.065 * max(map(len, labels)), 1.0 + 0.22 * rows),
        plot_collection=plot_collection,
        backend=backend,
        visuals=visuals,
        **pc_kwargs,
    )
    for at, (quantity, title) in enumerate(titles.items()):
        panel = canvas.panel(quantity=quantity)
        _draw_ranking(panel, shown.isel(quantity=at), labels, rows)
        panel.label(title=wrapped(title, 30), x="slope, in posterior sds")
    notes = ["Slope of the mean at the present value, per the amount in brackets, ± 2 MCSE"]
    if rows < len(labels):
        notes.append(f"Showing {rows} of {len(labels):,} hyperparameters")
    if len(titles) < whole.sizes["quantity"]:
        notes.append(f"Showing {len(titles)} of {whole.sizes['quantity']:,} quantities")
    return canvas.finish(". ".join(notes))


def _draw_ranking(panel: Panel, column: xr.Dataset, labels: list[str], count: int) -> None:
    size = np.nan_to_num(np.abs(column["shift_sds"].values), nan=-1)
    order = np.argsort(-size, kind="stable")[:count][::-1]
    shift, error, reliable = (
        column[name].values[order] for name in ("shift_sds", "shift_sds_mcse", "reliable")
    )
    y = np.arange(len(order))
    panel.segments("interval", shift - 2 * error, shift + 2 * error, y, y, color="B2", width=1.2)
    if reliable.any():
        panel.points("point", shift[reliable], y[reliable])
    if not reliable.all():
        style: dict[str, Any] = {"color": UNRELIABLE, "facecolor": "B0", "label": "unreliable"}
        panel.points("unreliable", shift[~reliable], y[~reliable], **style)
    panel.vline("zero", 0)
    # A floor, so that shifts too small to matter look small.
    reach = 1.1 * max(np.nan_to_num(np.abs(shift) + 2 * error, posinf=0).max(), 0.1)
    texts = [f"{labels[at]} (n/a)" if size[at] < 0 else labels[at] for at in order]
    panel.ticks("y", y, texts)
    panel.limits("x", -reach, reach)
    panel.limits("y", -0.7, len(order) - 0.3)
