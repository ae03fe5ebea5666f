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
from pymc_sensitivity.results.comparison import comparisons, leading
from pymc_sensitivity.results.largest_rows import LargestRows
from pymc_sensitivity.results.paragraph import write_up
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.supplement import tabulated
from pymc_sensitivity.results.sweep import as_alternatives, sweep_paragraph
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


def section(result: Any, top: int | None) -> Iterator[str]:
    kind, analysis, data = read_analysis(result)
    yield heading(analysis.title)
    if kind is Kind.WHAT_IF:
        yield from _alternatives(analysis, data, top)
        return
    if kind is Kind.SWEEP:
        yield from _sweep(analysis, result, top)
        return
    yield paragraph(analysis.about)
    yield from map(paragraph, analysis.findings(data))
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
    yield figure(_PLOTS[kind], result, analysis.caption)


def _alternatives(analysis: Analysis, result: xr.Dataset, top: int | None) -> Iterator[str]:
    """The supplement, with whole quantities left out where `top` has no room for them."""
    shown = _with_room(result, top)
    yield paragraph(write_up(shown, comparisons(shown)))
    yield from _supplement_table(shown, result.sizes["quantity"])
    yield figure(plot_what_if, shown, analysis.caption, priors=False)
    if json.loads(shown.attrs.get("densities", "{}")).keys() & set(shown["quantity"].values):
        caption = "The changed priors, and the posterior densities under them."
        yield figure(plot_what_if, shown, caption, kind="density")
    stored = [result[name].values for name in ("log_bayes_factor", "log_bayes_factor_mcse")]
    factors = np.where(result["reliable"].any("quantity"), stored, np.nan)
    names, notes = result["alternative"].values, result["note"].values
    if not np.isnan(factors).all() or any(notes):
        cells = list(map(number, *factors))
        yield table({"Alternative": names, "Log Bayes factor": cells, "Note": notes})
        yield paragraph(analysis.about, "note")


def _sweep(analysis: Analysis, result: xr.Dataset, top: int | None) -> Iterator[str]:
    listed = as_alternatives(result)
    yield paragraph(sweep_paragraph(listed))
    yield figure(plot_sweep, result, analysis.caption)
    yield from _supplement_table(_with_room(listed, top), listed.sizes["quantity"])


def _with_room(result: xr.Dataset, top: int | None) -> xr.Dataset:
    rows_each = result.sizes["alternative"] + 1
    return result if top is None else leading(result, max(top // rows_each, 1))


def _supplement_table(shown: xr.Dataset, total: int) -> Iterator[str]:
    header, *rows = tabulated(shown, comparisons(shown)).without_repeats().cells()
    yield table({name.text: column for name, *column in zip(header, *rows, strict=True)})
    if (count := shown.sizes["quantity"]) < total:
        yield paragraph(f"Showing {count:,} of {total:,} quantities.", "note")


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
