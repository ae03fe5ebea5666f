"""Alternative priors beside the nominal one, and the posterior intervals that they lead to."""

import json
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.canvas import Canvas, Panel, Visuals
from pymc_sensitivity.plots.labels import row_labels, shortened
from pymc_sensitivity.results.migrate import read_as
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select
from pymc_sensitivity.stats.arrays import Floats

_VISUALS = ("draws", "nominal", "alternative", "reference", "interval", "mean")
_MOST_PRIORS, _MOST_QUANTITIES = 3, 6
_NOMINAL = "B1"


def plot_what_if(
    result: xr.Dataset,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Any = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw each changed prior with the nominal one, and each quantity's interval under them.

    Parameters
    ----------
    result : Dataset
        From `what_if`.
    var_names, filter_vars, coords : optional
        Select quantities, as in ArviZ. By default six: those of each variable that move most.
    plot_collection, backend, labeller, **pc_kwargs : optional
        As in arviz-plots.
    visuals : dict, optional
        Styles, or False, for "draws", "nominal", "alternative", "reference", "interval" and "mean".

    Examples
    --------
    >>> figure = pms.plot_what_if(pms.what_if(idata, {"tau": pm.HalfNormal.dist(1)}, model=model))
    """
    result = read_as(result, Kind.WHAT_IF, "mean", "lower", "upper", "reliable")
    if "priors" not in result.attrs:
        raise SensitivityError("Pass the result that what_if returns, with its attributes.")
    result = result.expand_dims([d for d in ("alternative", "quantity") if d not in result.dims])
    if var_names is not None or coords:
        result = select(result, var_names=var_names, filter_vars=filter_vars, coords=coords)
    omitted = ""
    if var_names is None and result.sizes["quantity"] > _MOST_QUANTITIES:
        omitted = f" Showing {_MOST_QUANTITIES} of {result.sizes['quantity']} quantities."
        result = _most_moved(result)
    names = result["alternative"].values.tolist()
    stored = json.loads(result.attrs["priors"])
    keys = list(dict.fromkeys(key for name in names for key in stored[name]))
    if len(keys) > _MOST_PRIORS:
        omitted += f" {len(keys) - _MOST_PRIORS} more priors were changed."
    priors = {f"prior of {key}": key for key in keys[:_MOST_PRIORS]}
    labels = row_labels(result, "quantity", labeller)
    canvas = Canvas(
        {"panel": [*priors, *labels]},
        _VISUALS,
        panel_size=(4.2, max(2.4, 0.9 + 0.2 * len(names))),
        plot_collection=plot_collection,
        backend=backend,
        visuals=visuals,
        **pc_kwargs,
    )
    for title, key in priors.items():
        panel = canvas.panel(panel=title)
        _densities(panel, {at: stored[n][key] for at, n in enumerate(names) if key in stored[n]})
        panel.label(title=shortened(title), y="density")
    for quantity, title in labels.items():
        panel = canvas.panel(panel=quantity)
        _intervals(panel, result.sel(quantity=quantity), names)
        panel.label(title=title)
    prob = json.loads(result.attrs["settings"])["prob"]
    doubtful = "" if result["reliable"].all() else " Dashed and hollow: unreliable."
    return canvas.finish(f"Posterior means and {100 * prob:g}% intervals.{doubtful}{omitted}")


def _most_moved(result: xr.Dataset) -> xr.Dataset:
    moves = abs(result[["shift", "lower_shift", "upper_shift"]].to_dataarray("statistic"))
    moves = moves.where(result["reliable"] | ~result["reliable"].any())
    size = (moves / result["posterior_sd"]).fillna(0).max(["statistic", "alternative"]).values
    order = np.argsort(-size, kind="stable")
    # Every variable shows one element before any shows two.
    variables = result["quantity_variable"].to_series().iloc[order]
    order = order[np.argsort(variables.groupby(variables.values).cumcount().values, kind="stable")]
    return result.isel(quantity=np.sort(order[:_MOST_QUANTITIES]))


def _colour(position: int) -> str:
    return f"C{position % 10}"


def _densities(panel: Panel, curves: dict[int, dict[str, Any]]) -> None:
    widest = max(curves.values(), key=lambda curve: curve["z"][-1] - curve["z"][0])
    drawn = [
        (widest, "nominal", _NOMINAL),
        *((c, "alternative", _colour(at)) for at, c in curves.items()),
    ]
    heights = []
    seen: list[list[float]] = []
    for curve, name, colour in drawn:
        if curve[name] is None:
            continue
        density = np.array(curve[name], float)
        # Alternatives may share a prior, and the later curve must not hide the earlier.
        style = "C2" if curve[name] in seen else "C0"
        seen.append(curve[name])
        panel.line(name, curve["z"], density, color=colour, linestyle=style)
        if curve["discrete"]:
            panel.points(name, curve["z"], density, color=colour, size=3)
        heights.append(_height(np.array(curve["z"]), np.nan_to_num(density, posinf=0)))
    top = 1.05 * (max(heights, default=0) or 1)
    if widest["nominal"] is None:
        ends = [widest["z"][0], widest["z"][-1]]
        panel.line("nominal", ends, top / 4, color=_NOMINAL, linestyle="C1", label="improper prior")
    if widest["draws"] is not None:
        panel.band("draws", widest["draws"], 0, top, color="B3", label="range of the nominal draws")
    panel.limits("y", 0, top)


def _height(z: Floats, density: Floats) -> float:
    """A curve's peak, unless that is a pole, which would flatten every other curve."""
    away = np.abs(z - z[density.argmax()]) > 0.01 * np.ptp(z)
    return float(min(density.max(), 2 * density[away].max(initial=0)) or density.max())


def _intervals(panel: Panel, result: xr.Dataset, names: list[str]) -> None:
    ends = ("lower", "mean", "upper")
    nominal = [result[f"posterior_{name}"].item() for name in ends]
    rows = [(*nominal, True), *zip(*(result[n].values for n in (*ends, "reliable")), strict=True)]
    for row, (lower, mean, upper, reliable) in enumerate(rows):
        colour = _colour(row - 1) if row else _NOMINAL
        panel.line(
            "interval", [lower, upper], -row, color=colour, linestyle="C0" if reliable else "C1"
        )
        panel.points("mean", mean, -row, color=colour, facecolor=colour if reliable else "B0")
    for value in filter(np.isfinite, nominal):
        panel.vline("reference", value)
    panel.ticks("y", -np.arange(len(rows)), ["nominal", *(shortened(name, 30) for name in names)])
    panel.limits("y", 0.4 - len(rows), 0.6)
