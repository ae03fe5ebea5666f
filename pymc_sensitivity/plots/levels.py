"""The distance between two posteriors, level by level."""

from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.canvas import DOUBTED, Canvas, Panel, Visuals
from pymc_sensitivity.plots.labels import shortened
from pymc_sensitivity.plots.ranking import check_count
from pymc_sensitivity.results.analyses import levels_dataset
from pymc_sensitivity.results.migrate import read_as
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select

_COLUMNS = ("variable", "level", "total_variation", "total_variation_mcse", "perturbed", "reliable")
# Beyond this many elements in a row, error bars would hide the points.
_MOST_ERROR_BARS = 12


@checked
def plot_levels(
    table: pd.DataFrame,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    top: int | None = 30,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    visuals: Visuals = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the total variation distance of each variable, with the data at the bottom.

    Each element is a point, with a bar of two Monte Carlo errors on each side.

    Parameters
    ----------
    table : pandas.DataFrame
        From `compare_levels`.
    var_names, filter_vars, coords : optional
        Select variables, as in ArviZ.
    top : int or None
        The most variables to draw; those that change most are kept. None draws all.
    visuals : mapping, optional
        From "distance", "error", "divider", "level" or "xlabel" to its keyword arguments or
        False; False also drops "legend" or "caption".
    plot_collection, backend, **pc_kwargs : optional
        As in arviz-plots.

    Examples
    --------
    >>> table = pms.compare_levels(idata, {"tau": pm.HalfNormal.dist(1)}, model=model)
    >>> figure = pms.plot_levels(table)
    """
    table = read_as(table, Kind.LEVELS, *_COLUMNS)
    if not isinstance(table, pd.DataFrame) or table.empty:
        raise SensitivityError("plot_levels takes the table that compare_levels returns.")
    check_count("top", top)
    chosen = select(
        levels_dataset(table), var_names=var_names, filter_vars=filter_vars, coords=coords
    )
    table = table[table.index.isin(chosen["quantity"].values, level="quantity")]
    alternative = table.attrs.get("alternative")
    if "alternative" in table.index.names:
        own = table.index.get_level_values("alternative")
        table, alternative = (
            table.assign(variable=table["variable"] + ": " + own),
            "each alternative",
        )
    largest = table.groupby("variable")["total_variation"].max()
    shown = table[table["variable"].isin(largest.sort_values(ascending=False).index[:top])]
    rows = list(shown.sort_values("level", kind="stable").groupby("variable", sort=False))

    canvas = Canvas(
        {},
        ("distance", "error", "divider", "level"),
        panel_size=(6.5, 1.1 + 0.36 * len(rows)),
        plot_collection=plot_collection,
        backend=backend,
        visuals=visuals,
        **pc_kwargs,
    )
    panel = canvas.panel()
    ends = (shown["total_variation"] + 2 * shown["total_variation_mcse"]).to_numpy()
    right = 1.18 * np.fmax.reduce(ends, initial=0.01)
    for height, (_, elements) in enumerate(rows):
        _draw_variable(panel, height, elements)
    levels = [elements["level"].iloc[0] for _, elements in rows]
    texts = ["no level" if pd.isna(level) else f"level {level}" for level in levels]
    for height, text in enumerate(texts):
        if texts[height + 1 : height + 2] != [text]:
            panel.text("level", right, height + 0.2, text, align="right", color="B2")
            panel.hline("divider", height + 0.5)
    labels = [_row_label(str(name), len(elements)) for name, elements in rows]
    panel.ticks("y", range(len(rows)), labels)
    panel.limits("x", -0.02 * right, right)
    panel.limits("y", -0.5, len(rows) - 0.49)
    panel.label(x="total variation distance")
    parts = [f"Nominal posterior against {alternative}"] if alternative else []
    if len(rows) < len(largest):
        parts.append(f"showing {len(rows)} of {len(largest):,} variables")
    return canvas.finish("; ".join(parts))


def _row_label(name: str, count: int) -> str:
    return f"{shortened(name)} ({count:,})" if count > 1 else shortened(name)


def _draw_variable(panel: Panel, height: int, elements: pd.DataFrame) -> None:
    count = len(elements)
    y = height + 0.6 * ((np.arange(count) + 0.5) / count - 0.5)
    x, error = (elements[f"total_variation{end}"].to_numpy() for end in ("", "_mcse"))
    reliable = elements["reliable"].to_numpy()
    own = {"color": "C0", "label": "distance ± 2 MCSE"}
    if elements["perturbed"].any():
        own = {"color": "C1", "label": "prior changed"}
    for chosen, style in ((reliable, own), (~reliable, DOUBTED)):
        if not chosen.any():
            continue
        if count <= _MOST_ERROR_BARS:
            low, high = np.clip([x - 2 * error, x + 2 * error], 0, 1)[:, chosen]
            panel.segments("error", low, high, y[chosen], y[chosen], color=style["color"], width=1)
        panel.points("distance", x[chosen], y[chosen], size=5 if count < 4 else 3, **style)
