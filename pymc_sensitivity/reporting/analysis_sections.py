"""The report's section about each of `results`: a table and a figure."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.plots.contamination_bounds import plot_contamination_bounds
from pymc_sensitivity.plots.data_influence import plot_data_influence
from pymc_sensitivity.plots.hyperparameters import plot_hyperparameters
from pymc_sensitivity.plots.levels import plot_levels
from pymc_sensitivity.plots.predictive import plot_predictive
from pymc_sensitivity.plots.sweep import plot_sweep
from pymc_sensitivity.plots.tipping_point import plot_tipping_point
from pymc_sensitivity.plots.what_if import plot_what_if
from pymc_sensitivity.plots.worst_case import plot_worst_case
from pymc_sensitivity.reporting.markup import figure, heading, judgement, number, paragraph, table
from pymc_sensitivity.results.analyses import Analysis, read_analysis
from pymc_sensitivity.results.comparison import (
    ROW_DIMS,
    comparisons,
    leading,
    ratio_labels,
    ratio_names,
    row_dim,
)
from pymc_sensitivity.results.largest_rows import LargestRows
from pymc_sensitivity.results.paragraph import write_up
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.supplement import tabulated
from pymc_sensitivity.results.verdict import UNRELIABLE

_PLOTS: dict[Kind, Callable[..., PlotCollection]] = {
    Kind.DATA_INFLUENCE: plot_data_influence,
    Kind.TIPPING_POINT: plot_tipping_point,
    Kind.WORST_CASE: plot_worst_case,
    Kind.CONTAMINATION: plot_contamination_bounds,
    Kind.HYPERPARAMETERS: plot_hyperparameters,
    Kind.LEVELS: plot_levels,
    Kind.PREDICTIVE: plot_predictive,
}
# Any other column is headed by its variable's name.
_HEADINGS = {
    "posterior_mean": "Nominal mean",
    "log_bayes_factor": "Log Bayes factor",
    "statement": "Finding",
    "unit": "Left out",
    "lower_shift": "Shift of the lower end",
    "upper_shift": "Shift of the upper end",
    "epsilon": "ε",
    "shift_sds": "Shift per step, in posterior sds",
    "total_variation": "Total variation",
    "l1": "Integral",
    "sup": "Supremum",
    "kl": "Divergence",
}


def section(result: Any, top: int | None, ratios: list[str]) -> Iterator[str]:
    """`ratios` may name quantities that only other results have."""
    kind, analysis, data = read_analysis(result)
    scale = {}
    if kind in ROW_DIMS:
        own = ratio_names(data)
        scale["ratios"] = ratio_labels(data, [name for name in ratios if name in own])
    yield heading(analysis.title)
    if kind in (Kind.WHAT_IF, Kind.SWEEP):
        yield from _supplement(analysis, data, top, scale["ratios"])
        return
    yield paragraph(analysis.about)
    if "posterior_fingerprint" not in data.attrs:
        yield paragraph("This result does not record its draws, so they were not checked.", "note")
    if "alternative" in data.attrs and "alternative" not in data.dims:
        yield paragraph(f"The alternative: {data.attrs['alternative']}.")
    if "alternative" in data.coords and "description" in data:
        names, meanings = (data[name].values.ravel() for name in ("alternative", "description"))
        if (names != meanings).any():
            yield table({"Alternative": names, "What changes": meanings}, top)
    yield from _table(analysis, LargestRows(analysis, data, top))
    skipped = json.loads(data.attrs.get("not_assessed", "{}"))
    yield table({"Not assessed": list(skipped), "Why not": list(skipped.values())})
    yield figure(_PLOTS[kind], result, analysis.caption, **scale)


def _supplement(
    analysis: Analysis, result: xr.Dataset, top: int | None, ratios: list[str]
) -> Iterator[str]:
    """Whole quantities are left out where `top` has no room for them."""
    rows_each, total = result.sizes[row_dim(result)] + 1, result.sizes["quantity"]
    shown = result if top is None else leading(result, max(top // rows_each, 1))
    ratios = [label for label in ratios if label in shown["quantity"]]
    compared = comparisons(shown, ratios)
    yield paragraph(write_up(shown, compared))
    is_sweep = "value" in result.dims
    if is_sweep:
        yield figure(plot_sweep, shown, analysis.caption, ratios=ratios)
    header, *rows = tabulated(shown, compared).without_repeats().cells()
    yield table({name.text: column for name, *column in zip(header, *rows, strict=True)})
    if len(compared) < total:
        yield paragraph(f"Showing {len(compared):,} of {total:,} quantities.", "note")
    if not is_sweep:
        yield from _figures_of_alternatives(analysis, shown, ratios)
        yield from _bayes_factors(analysis, result)


def _figures_of_alternatives(
    analysis: Analysis, shown: xr.Dataset, ratios: list[str]
) -> Iterator[str]:
    yield figure(plot_what_if, shown, analysis.caption, priors=False, ratios=ratios)
    if json.loads(shown.attrs.get("densities", "{}")).keys() & set(shown["quantity"].values):
        caption = "The changed priors, and the posterior densities under them."
        yield figure(plot_what_if, shown, caption, kind="density", ratios=ratios)


def _bayes_factors(analysis: Analysis, result: xr.Dataset) -> Iterator[str]:
    stored = [result[name].values for name in ("log_bayes_factor", "log_bayes_factor_mcse")]
    factors = np.where(result["reliable"].any("quantity"), stored, np.nan)
    names, notes = result["alternative"].values, result["note"].values
    if not np.isnan(factors).all() or any(notes):
        cells = list(map(number, *factors))
        yield table({"Alternative": names, "Log Bayes factor": cells, "Note": notes})
        yield paragraph(analysis.about, "note")


def _table(analysis: Analysis, rows: LargestRows) -> Iterator[str]:
    def column(name: str) -> list[Any]:
        values = rows[name]
        if values.dtype.kind != "f":
            return values.tolist()
        errors = rows[f"{name}_mcse"] if f"{name}_mcse" in rows.result else values * np.nan
        return list(map(number, values, errors))

    doubts = [
        "" if reliable else judgement(UNRELIABLE, f"unreliable: {reason}")
        for reliable, reason in zip(rows["reliable"], rows["reason"], strict=True)
    ]
    columns = {_HEADINGS.get(name, name.capitalize()): column(name) for name in analysis.in_report}
    yield table(columns | {"Caution": doubts})
    if len(rows) < rows.total:
        yield paragraph(
            f"Showing {len(rows):,} of {rows.total:,} rows, the largest of each kind.", "note"
        )
