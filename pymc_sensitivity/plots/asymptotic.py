"""Large-sample influence functions: Figure 2 of Gustafson (1996)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.canvas import UNRELIABLE, Canvas, Panel, Visuals
from pymc_sensitivity.results.migrate import read_as
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.stats.arrays import Floats

_COLUMNS = ("density", "mean", "variance")
_MOST_CURVES = 8
# The share of the effects left off each side, where the curves grow as z² and dwarf the rest.
_TAIL = 5e-3


@checked
def plot_asymptotic(
    results: xr.Dataset | Mapping[Any, xr.Dataset] | list[xr.Dataset],
    *,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the mixing density, and its influence on the estimated mean and variance.

    Results with the same true mean and variance share a row, over the central 99% of the effects.

    Parameters
    ----------
    results : Dataset, list or mapping
        From `asymptotic_influence`. A mapping's keys name the curves; a key ``(row, curve)``
        names the row too.
    visuals : mapping, optional
        From "mixing", "influence", "band", "zero", "title", "xlabel" or "ylabel" to its keyword
        arguments or False; False also drops "legend".
    plot_collection, backend, **pc_kwargs : optional
        As in arviz-plots.

    Examples
    --------
    >>> mixing, observation = pms.examples.gamma_exponential(m=5)
    >>> result = pms.asymptotic_influence(mixing, observation, mean=10, variance=5)
    >>> figure = pms.plot_asymptotic({"m = 5": result})
    """
    rows = _rows(results)
    curves = list(dict.fromkeys(label for row in rows.values() for label in row))
    if len(curves) > _MOST_CURVES:
        raise SensitivityError(
            f"{len(curves)} curves cannot be told apart. Pass at most {_MOST_CURVES}, or use keys "
            "(row, curve) that repeat the curves' names."
        )
    canvas = Canvas(
        {"row": list(rows), "column": _COLUMNS},
        ("mixing", "influence", "band", "zero"),
        panel_size=(2.8, 2.0) if len(rows) > 1 else (2.9, 2.4),
        plot_collection=plot_collection,
        backend=backend,
        visuals=visuals,
        **pc_kwargs,
    )
    for place, (name, row) in enumerate(rows.items()):
        for column in _COLUMNS:
            panel = canvas.panel(row=name, column=column)
            for label, result in row.items():
                _draw(panel, column, _central(result), label, curves.index(label))
            if column != "density":
                panel.hline("zero", 0)
            title = "mixing density" if column == "density" else f"influence on the {column}"
            panel.label(
                title=title if place == 0 else "",
                x="random effect" if place == len(rows) - 1 else "",
                y=name if column == "density" else "",
            )
    return canvas.finish()


def _rows(results: Any) -> dict[str, dict[str, xr.Dataset]]:
    if isinstance(results, xr.Dataset):
        results = {"": results}
    elif isinstance(results, list | tuple):
        results = dict(enumerate(results)) if len(results) != 1 else {"": results[0]}
    if not isinstance(results, Mapping):
        raise SensitivityError("plot_asymptotic takes what asymptotic_influence returns.")
    rows: dict[str, dict[str, xr.Dataset]] = {}
    for key, given in results.items():
        result = read_as(given, Kind.ASYMPTOTIC, "true_value")
        moments = "mean {:g}, variance {:g}".format(*result["true_value"].values)
        row, label = key if isinstance(key, tuple) and len(key) == 2 else (moments, key)
        rows.setdefault(str(row), {})[str(label)] = result
    return rows


def _central(result: xr.Dataset) -> xr.Dataset:
    result = result.sortby("z")
    z, density = result["z"].values, np.nan_to_num(result["mixing_density"].values, posinf=0)
    if len(z) < 3:
        return result
    mass = density * np.gradient(z)
    return (
        result.isel(point=(mass.cumsum() > _TAIL) & (mass[::-1].cumsum()[::-1] > _TAIL))
        if mass.sum() > 0.9
        else result
    )


def _draw(panel: Panel, column: str, result: xr.Dataset, label: str, place: int) -> None:
    z = result["z"].values
    discrete = result.attrs["measure"] == "discrete"
    if column == "density":
        density = _without_spike(result["mixing_density"].values, z)
        if discrete:
            panel.segments("mixing", z, z, 0, density, color="B2")
        else:
            panel.line("mixing", z, density, color="B2")
        return
    own = result.sel(parameter=column)
    curve, error = own["influence"].values, own["influence_error"].values
    style = {"color": f"C{place + (place >= 3)}", "label": label}
    if not own["reliable"]:
        style = {"color": UNRELIABLE, "label": "unreliable estimate"}
    panel.band("band", z, curve - 2 * error, curve + 2 * error, color=style["color"])
    if discrete or len(z) < 3:
        panel.points("influence", z, curve, size=3, **style)
    else:
        panel.line("influence", z, curve, linestyle=f"C{place % 4}", **style)


def _without_spike(density: Floats, z: Floats) -> Floats:
    """Hide the top of a density that is infinite at an edge."""
    return np.where(density * np.ptp(z) > 50, np.nan, density)
