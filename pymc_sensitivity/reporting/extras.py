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
from pymc_sensitivity.plots.tipping_point import ease_of_tipping, plot_tipping_point
from pymc_sensitivity.plots.what_if import plot_what_if
from pymc_sensitivity.plots.worst_case import plot_worst_case
from pymc_sensitivity.reporting.markup import Diagnosis, Estimate, figure, heading, paragraph, table

# Inputs, which are shown even in a row whose estimates are withheld as unreliable.
_GIVEN = ("value", "step", "distance", "epsilon", "mode")


@dataclass(frozen=True)
class Analysis:
    """How to show the result of one call."""

    call: str
    #: A variable that only this call's result has.
    mark: str
    title: str
    about: str
    #: From a column's heading to the variable in it.
    columns: Mapping[str, str]
    plot: Callable[..., PlotCollection]
    caption: str
    #: Ranks the rows, where a table has no room for all.
    size: Callable[[xr.Dataset], xr.DataArray]


_BOUNDS = {
    "Prior": "prior",
    "Quantity": "quantity",
    "Nominal mean": "posterior_mean",
    "Side": "side",
    "Mean": "mean",
    "Log Bayes factor": "log_bayes_factor",
}
ANALYSES = (
    Analysis(
        "what_if",
        "median_shift",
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
        lambda result: abs(result["shift"]) / result["posterior_sd"],
    ),
    Analysis(
        "tipping_point",
        "outcome",
        "Tipping points",
        "The smallest change of one prior, into any shape, that carries a quantity across a "
        "threshold. The Bayes factor is that of the changed prior over the nominal one.",
        {"Prior": "prior", "Quantity": "quantity", "Finding": "statement"},
        plot_tipping_point,
        "The tipping priors, and how each quantity depends on their variable.",
        ease_of_tipping,
    ),
    Analysis(
        "worst_case",
        "changed_density",
        "Worst cases",
        "The lowest and highest posterior mean over all priors within a distance of the nominal "
        "one, changed one at a time. The distance is the root of the chi-square divergence.",
        _BOUNDS | {"Distance": "distance"},
        plot_worst_case,
        "The worst priors, and their variable's posterior under each.",
        lambda result: abs(result["shift"]) / result["posterior_sd"],
    ),
    Analysis(
        "contamination_bounds",
        "contaminated_mean",
        "Contamination bounds",
        "The lowest and highest posterior mean when a share ε of one prior is replaced by any "
        "other. Where a mode is given, the replacement is unimodal about it.",
        _BOUNDS | {"ε": "epsilon", "Mode": "mode"},
        plot_contamination_bounds,
        "The extreme priors, and each mean against the place of the contaminant.",
        lambda result: abs(result["shift"]) / result["posterior_sd"],
    ),
    Analysis(
        "hyperparameter_sensitivity",
        "derivative",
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
        lambda result: abs(result["shift_sds"]),
    ),
    Analysis(
        "compare_levels",
        "total_variation",
        "Levels of the hierarchy",
        "The total variation distance between each variable's posterior under the nominal model "
        "and under an alternative. The data are level 0.",
        {"Quantity": "quantity", "Level": "level", "Total variation": "total_variation"},
        plot_levels,
        "How much each level changes.",
        lambda result: result["total_variation"],
    ),
    Analysis(
        "compute_predictive_sensitivity",
        "kl",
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
        lambda result: result["l1"],
    ),
)


def analysis_of(result: Any) -> Analysis:
    """Tell which call made a result."""
    for analysis in ANALYSES:
        if isinstance(result, xr.Dataset | pd.DataFrame) and analysis.mark in result:
            return analysis
    calls = ", ".join(analysis.call for analysis in ANALYSES)
    raise SensitivityError(f"results takes what these calls return: {calls}.")


def section(result: xr.Dataset | pd.DataFrame, top: int | None) -> Iterator[str]:
    analysis = analysis_of(result)
    data = result if isinstance(result, xr.Dataset) else _as_dataset(result)
    yield heading(analysis.title)
    yield paragraph(analysis.about)
    if "alternative" in data.attrs:
        yield paragraph(f"The alternative: {data.attrs['alternative']}.")
    if "alternative" in data.coords and "description" in data:
        names, meanings = (data[name].values.ravel() for name in ("alternative", "description"))
        if (names != meanings).any():
            yield table({"Alternative": names, "What changes": meanings}, top)
    yield from _rows(analysis, data, top)
    skipped = json.loads(data.attrs.get("not_assessed", "{}"))
    yield table({"Not assessed": list(skipped), "Why not": list(skipped.values())})
    yield figure(analysis.plot, result, analysis.caption)


def _as_dataset(frame: pd.DataFrame) -> xr.Dataset:
    columns = {name: (frame.index.name, column.to_numpy()) for name, column in frame.items()}
    return xr.Dataset(columns, {frame.index.name: frame.index.to_numpy()}, frame.attrs)


def _most_telling(size: xr.DataArray, top: int | None) -> np.ndarray:
    """Flat positions of the largest values, taken in turn from each alternative or prior."""
    values = np.nan_to_num(size.values, nan=-1).reshape(size.shape[0] if size.ndim > 1 else 1, -1)
    rank = np.argsort(np.argsort(-values, axis=1, kind="stable"), axis=1)
    return np.sort(np.lexsort((-values.ravel(), rank.ravel()))[:top])


def _rows(analysis: Analysis, data: xr.Dataset, top: int | None) -> Iterator[str]:
    size = analysis.size(data)
    kept = _most_telling(size.where(data["reliable"]), top)

    def cells(name: str) -> np.ndarray:
        return data[name].broadcast_like(size).transpose(*size.dims).values.flat[kept]

    def column(name: str) -> list[Any]:
        values = cells(name)
        if values.dtype.kind != "f":
            return values.tolist()
        errors = cells(f"{name}_mcse") if f"{name}_mcse" in data else values * np.nan
        if name not in _GIVEN and not name.startswith("posterior_"):
            values = np.where(cells("reliable"), values, np.nan)
        return list(map(Estimate, values, errors))

    doubts = [
        Diagnosis("" if reliable else f"unreliable: {reason}")
        for reliable, reason in zip(cells("reliable"), cells("reason"), strict=True)
    ]
    columns = {title: column(name) for title, name in analysis.columns.items()}
    yield table(columns | {"Caution": doubts})
    if kept.size < size.size:
        yield paragraph(
            f"Showing {kept.size:,} of {size.size:,} rows, the largest of each kind.", "note"
        )
