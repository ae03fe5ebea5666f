"""The report's sections about further analyses, each a table and a figure."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.plots.contamination_bounds import plot_contamination_bounds
from pymc_sensitivity.plots.hyperparameters import plot_hyperparameters
from pymc_sensitivity.plots.levels import plot_levels
from pymc_sensitivity.plots.predictive import plot_predictive
from pymc_sensitivity.plots.tipping_point import plot_tipping_point
from pymc_sensitivity.plots.what_if import plot_what_if
from pymc_sensitivity.plots.worst_case import plot_worst_case
from pymc_sensitivity.reporting.markup import Diagnosis, Estimate, figure, heading, paragraph, table
from pymc_sensitivity.results.further import Kind, Rows, as_dataset, kind_of


@dataclass(frozen=True)
class Analysis:
    """How to show the result of one call."""

    title: str
    about: str
    #: From a column's heading to the variable in it.
    columns: Mapping[str, str]
    plot: Callable[..., PlotCollection]
    caption: str


_BOUNDS = {
    "Prior": "prior",
    "Quantity": "quantity",
    "Nominal mean": "posterior_mean",
    "Side": "side",
    "Mean": "mean",
    "Log Bayes factor": "log_bayes_factor",
}
ANALYSES = {
    "what_if": Analysis(
        "Under alternative priors",
        "The posterior under each named alternative. A positive log Bayes factor means that the "
        "data favour the alternative.",
        {
            "Alternative": "alternative",
            "Quantity": "quantity",
            "Nominal mean": "posterior_mean",
            "Mean": "mean",
            "Shift": "shift",
            "Lower": "lower",
            "Upper": "upper",
            "Log Bayes factor": "log_bayes_factor",
            "Method": "method",
        },
        plot_what_if,
        "The changed priors, and each quantity's interval under them.",
    ),
    "tipping_point": Analysis(
        "Tipping points",
        "The smallest change of one prior, into any shape, that carries a quantity across a "
        "threshold. The Bayes factor is that of the changed prior over the nominal one.",
        {"Prior": "prior", "Quantity": "quantity", "Finding": "statement"},
        plot_tipping_point,
        "The tipping priors, and how each quantity depends on their variable.",
    ),
    "worst_case": Analysis(
        "Worst cases",
        "The lowest and highest posterior mean over all priors within a distance of the nominal "
        "one, changed one at a time. The distance is the root of the chi-square divergence.",
        _BOUNDS | {"Distance": "distance"},
        plot_worst_case,
        "The worst priors, and their variable's posterior under each.",
    ),
    "contamination_bounds": Analysis(
        "Contamination bounds",
        "The lowest and highest posterior mean when a share ε of one prior is replaced by any "
        "other. Where a mode is given, the replacement is unimodal about it.",
        _BOUNDS | {"ε": "epsilon", "Mode": "mode"},
        plot_contamination_bounds,
        "The extreme priors, and each mean against the place of the contaminant.",
    ),
    "hyperparameter_sensitivity": Analysis(
        "Hyperparameters",
        "The derivative of each posterior mean in each constant of the priors.",
        {
            "Hyperparameter": "hyperparameter",
            "Value": "value",
            "Quantity": "quantity",
            "Derivative": "derivative",
            "Step": "step",
            "Shift per step, in posterior sds": "shift_sds",
        },
        plot_hyperparameters,
        "How far one step up in each hyperparameter moves each posterior mean, to first order.",
    ),
    "compare_levels": Analysis(
        "Levels of the hierarchy",
        "The total variation distance between each variable's posterior under the nominal model "
        "and under an alternative. The data are level 0.",
        {"Quantity": "quantity", "Level": "level", "Total variation": "total_variation"},
        plot_levels,
        "How much each level changes.",
    ),
    "compute_predictive_sensitivity": Analysis(
        "Predictions",
        "How far each observation's posterior predictive density moves under each alternative: the "
        "integral and the supremum of the absolute difference, and the Kullback-Leibler "
        "divergence.",
        {
            "Alternative": "alternative",
            "Observation": "observation",
            "Integral": "l1",
            "Supremum": "sup",
            "Divergence": "kl",
        },
        plot_predictive,
        "How much each prediction changes.",
    ),
}


def checked_kind(result: Any) -> Kind:
    """Tell which call made a result, or raise."""
    if (kind := kind_of(result)) is None:
        raise SensitivityError(f"results takes what these calls return: {', '.join(ANALYSES)}.")
    return kind


def section(result: xr.Dataset | pd.DataFrame, top: int | None) -> Iterator[str]:
    kind, data = checked_kind(result), as_dataset(result)
    analysis = ANALYSES[kind.call]
    yield heading(analysis.title)
    yield paragraph(analysis.about)
    if "alternative" in data.attrs:
        yield paragraph(f"The alternative: {data.attrs['alternative']}.")
    if "alternative" in data.coords and "description" in data:
        names, meanings = (data[name].values.ravel() for name in ("alternative", "description"))
        if (names != meanings).any():
            yield table({"Alternative": names, "What changes": meanings}, top)
    yield from _table(analysis, Rows(kind, data, top))
    skipped = json.loads(data.attrs.get("not_assessed", "{}"))
    yield table({"Not assessed": list(skipped), "Why not": list(skipped.values())})
    yield figure(analysis.plot, result, analysis.caption)


def _table(analysis: Analysis, rows: Rows) -> Iterator[str]:
    def column(name: str) -> list[Any]:
        values = rows[name]
        if values.dtype.kind != "f":
            return values.tolist()
        errors = rows[f"{name}_mcse"] if f"{name}_mcse" in rows.result else values * np.nan
        return list(map(Estimate, values, errors))

    doubts = [
        Diagnosis("" if reliable else f"unreliable: {reason}")
        for reliable, reason in zip(rows["reliable"], rows["reason"], strict=True)
    ]
    columns = {title: column(name) for title, name in analysis.columns.items()}
    yield table(columns | {"Caution": doubts})
    if len(rows) < rows.total:
        yield paragraph(
            f"Showing {len(rows):,} of {rows.total:,} rows, the largest of each kind.", "note"
        )
