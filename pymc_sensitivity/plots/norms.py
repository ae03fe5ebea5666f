"""Derivative norms, ranked or as a heat map: Table 3 of Gustafson (1996)."""

from typing import Any, Literal

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.backends import ColorScale
from pymc_sensitivity.plots.canvas import UNRELIABLE, Canvas, Panel, Visuals
from pymc_sensitivity.plots.labels import row_labels, wrapped
from pymc_sensitivity.plots.ranking import check_count, first_view, left_off, most_pressing
from pymc_sensitivity.results import verdict
from pymc_sensitivity.results.numbers import or_blank
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select
from pymc_sensitivity.results.trace import read_result

_MOST_PRINTED_CELLS = 600
# The colour scale ends here, so that one large shift does not wash out the rest.
_DARKEST = 3.0
_MARKS: dict[str, dict[str, Any]] = {
    "sensitive": {"color": "C1", "label": "sensitive"},
    "undecided": {"color": "C1", "facecolor": "B0", "label": "verdict unreliable"},
    "point": {"label": "norm"},
    "unreliable": {"color": UNRELIABLE, "facecolor": "B0", "label": "unreliable norm"},
}


@checked
def plot_norms(
    dt: Any,
    *,
    kind: Literal["intervals", "heatmap"] = "intervals",
    values: Literal["norm", "shift"] = "norm",
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    prior_coords: Coords = None,
    top: int | None = 15,
    max_quantities: int | Literal["auto"] | None = "auto",
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the derivative norms, marking the pairs that are sensitive or unreliable.

    Parameters
    ----------
    dt : InferenceData, DataTree, Dataset or path
        A trace that has been through `compute_sensitivity`, or its `sensitivity` group.
    kind : {"intervals", "heatmap"}
        "intervals" ranks the priors in a panel for each quantity, with two Monte Carlo errors on
        each side. "heatmap" shades a cell for each pair by the shift that decides its verdict.
    values : {"norm", "shift"}
        What the heat map prints in a cell: the norm, or that shift in posterior sds.
    var_names, filter_vars, coords : optional
        Select quantities, as in ArviZ.
    prior_var_names, prior_coords : optional
        Select priors.
    top, max_quantities : int or None
        The most priors and quantities to draw; None draws all. "auto" is 6 quantities for
        intervals and 12 for a heat map.
    visuals : mapping, optional
        From "point", "sensitive", "undecided", "unreliable", "interval", "cells", "value", "title"
        or "xlabel" to its keyword arguments or False; False also drops "legend" or "caption".
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.

    Examples
    --------
    >>> figure = pms.plot_norms(idata, var_names="g", filter_vars="like", kind="heatmap")
    """
    if kind not in ("intervals", "heatmap"):
        raise SensitivityError(f'kind must be "intervals" or "heatmap", not {kind!r}.')
    if values not in ("norm", "shift"):
        raise SensitivityError(f'values must be "norm" or "shift", not {values!r}.')
    check_count("top", top)
    whole = select(
        read_result(dt),
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        prior_var_names=prior_var_names,
        prior_coords=prior_coords,
    )
    heatmap = kind == "heatmap"
    if max_quantities == "auto":
        max_quantities = 12 if heatmap else 6
    counts = top, max_quantities
    view = first_view(whole, counts, (prior_var_names, prior_coords), (var_names, coords))
    group = most_pressing(whole, view, top if heatmap else None, max_quantities)
    priors, quantities = (row_labels(group, dim, labeller) for dim in ("prior", "quantity"))
    for label in group["prior"].values[
        np.char.startswith(group["role"].values.astype(str), "pool")
    ]:
        priors[label] += " (pooled)"
    rows = min(top or len(priors), len(priors))
    margin = 0.065 * max(map(len, priors.values()))
    size = (2.6 + margin, 0.9 + 0.21 * rows)
    if heatmap:
        size = (1.8 + margin + 0.7 * len(quantities), max(1.2 + 0.3 * rows, 2.4))
    canvas = Canvas(
        {} if heatmap else {"quantity": list(quantities)},
        (*_MARKS, "interval", "cells", "value"),
        panel_size=size,
        plot_collection=plot_collection,
        backend=backend,
        visuals=visuals,
        **pc_kwargs,
    )
    verdicts = verdict.judge(group)
    notes = [left_off(view, prior=rows, quantity=len(quantities))]
    if heatmap:
        notes += _draw_heatmap(canvas.panel(), group, verdicts, priors, quantities, values)
    else:
        for at, (quantity, title) in enumerate(quantities.items()):
            panel = canvas.panel(quantity=quantity)
            _draw_ranking(panel, group.isel(quantity=at), verdicts.code[:, at], priors, rows)
            panel.label(title=wrapped(title, 30), x="norm ± 2 MCSE")
    return canvas.finish("\n".join(filter(None, notes)))


def _draw_ranking(
    panel: Panel, column: xr.Dataset, verdicts: np.ndarray, labels: dict[str, str], count: int
) -> None:
    size = np.nan_to_num(column["norm"].values, nan=-1)
    single = column["role"].values == "random effect"
    # Hundreds of random effects must not push out the priors that carry a verdict.
    kept = np.lexsort((-size, single, verdicts != verdict.SENSITIVE))[:count]
    order = kept[np.argsort(size[kept], kind="stable")]
    norm, error, reliable = (
        column[name].values[order] for name in ("norm", "norm_mcse", "reliable")
    )
    y = np.arange(len(order))
    high = np.fmax(norm, norm + 2 * error)
    panel.segments("interval", np.maximum(norm - 2 * error, 0), high, y, y, color="B2", width=1.2)
    for name, chosen, diameter in (
        ("sensitive", verdicts[order] == verdict.SENSITIVE, 10),
        ("undecided", (verdicts[order] == verdict.UNRELIABLE) & reliable, 10),
        ("point", reliable, 5),
        ("unreliable", ~reliable, 5),
    ):
        if chosen.any():
            # A prior with no norm still has a verdict to mark.
            x = np.where(np.isnan(norm) & (name in ("sensitive", "undecided")), 0, norm)
            panel.points(name, x[chosen], y[chosen], size=diameter, **_MARKS[name])
    widest = high[np.isfinite(high)].max(initial=0) or 1
    for at, value, end in zip(y.tolist(), norm, np.nan_to_num(high, posinf=0), strict=True):
        panel.text("value", end + 0.055 * widest, at, _short(value), align="left", color="B2")
    panel.ticks("y", y, [labels[label] for label in column["prior"].values[order]])
    panel.limits("x", -0.03 * widest, 1.25 * widest)
    panel.limits("y", -0.7, len(order) - 0.3)


def _draw_heatmap(
    panel: Panel,
    group: xr.Dataset,
    verdicts: verdict.Verdicts,
    priors: dict[str, str],
    quantities: dict[str, str],
    values: str,
) -> list[str]:
    code, reliable = verdicts.code, group["reliable"].values
    # An overturned decision is past its limit, however small the shift.
    shade = np.where(code == verdict.SENSITIVE, np.fmax(verdicts.reach, 1), verdicts.reach)
    shade[
        (code == verdict.UNRELIABLE)
        & ~(verdicts.quoted & group["draws_reliable"].values.astype(bool))
    ] = np.nan
    scale = ColorScale(0, _DARKEST, "shift ÷ its limit", "Blues")
    x, y = np.arange(len(quantities) + 1) - 0.5, np.arange(len(priors) + 1) - 0.5
    panel.cells("cells", x, y, shade[::-1], scale)
    printed, of_norms = shade.size <= _MOST_PRINTED_CELLS, values == "norm"
    shifts = verdict.deciding_shifts(group, verdicts, *np.indices(code.shape))[2]
    for (row, column), norm in np.ndenumerate(group["norm"].values if printed else []):
        text = _short(norm) if reliable[row, column] or np.isnan(norm) else f"({_short(norm)})"
        if not of_norms:
            text = (
                ""
                if np.isnan(shade[row, column])
                else or_blank(float(shifts[row, column]), "+z.2f")
            )
        ink = "#ffffff" if shade[row, column] > 0.6 * _DARKEST else "#000000"
        panel.text("value", column, len(priors) - 1 - row, text, color=ink)
    for name, chosen, side in (
        ("sensitive", code == verdict.SENSITIVE, -0.41),
        ("undecided", (code == verdict.UNRELIABLE) & (reliable | (not of_norms)), -0.41),
        ("unreliable", ~reliable & of_norms, 0.41),
    ):
        rows, columns = np.nonzero(chosen[::-1])
        if rows.size:
            panel.points(name, columns + side, rows + 0.2, **_MARKS[name])
    slanted = max(map(len, quantities.values())) > 9
    panel.ticks("x", x[1:] - 0.5, list(quantities.values()), rotation=90 if slanted else 0)
    panel.ticks("y", y[1:] - 0.5, list(priors.values())[::-1])
    panel.limits("x", x[0], x[-1])
    panel.limits("y", y[0], y[-1])
    panel.label(x="quantity", y="prior")
    meaning = "norms in each quantity's units" if of_norms else "shifts in posterior sds"
    if not of_norms and (group["quantity_kind"] == "probability").any():
        meaning += ", or for a probability on the probit scale"
    return [f"Numbers are {meaning}"] if printed else []


def _short(value: float) -> str:
    if np.isnan(value):
        return "n/a"
    return f"{value:.0f}" if 99.9 < value < 1e5 else f"{value:#.{3 if 0.1 <= value < 100 else 2}g}"
