"""How summaries, reports and plots show the result of each analysis but the main one."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.comparison import (
    leading,
    main_quantities,
    moves,
    read_compared,
    with_decisions,
    with_outcomes,
)
from pymc_sensitivity.results.data_influence import (
    influence_findings,
    influence_sizes,
    read_data_influence,
)
from pymc_sensitivity.results.decisions import Finding, decision_findings
from pymc_sensitivity.results.migrate import kind_of, read_as
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Element, label_coords


@dataclass(frozen=True)
class Analysis:
    """One kind of result."""

    #: The heading of its section in a report, the first paragraph, and the figure's caption.
    title: str
    about: str
    caption: str
    #: A table has a row for each combination of these.
    dims: tuple[str, ...]
    #: The columns of `summary`, where the result has them, and those of `report`.
    in_summary: tuple[str, ...]
    in_report: tuple[str, ...]
    #: Ranks the rows, where a table or a figure has no room for all.
    size: Callable[[xr.Dataset], xr.DataArray]
    #: The variables without which it has no table.
    needs: tuple[str, ...]
    #: Which quantities keep their rows, however little room there is.
    main: Callable[[xr.Dataset], Any] | None = None
    #: What it found, in sentences that go with its table.
    findings: Callable[[xr.Dataset], list[Finding]] = lambda _: []


def _shift_in_sds(result: xr.Dataset) -> xr.DataArray:
    return abs(result["shift"]) / result["posterior_sd"]


def _followed(sweep: xr.Dataset) -> Any:
    """A curve is shown whole, so at least one quantity keeps all its rows."""
    return sweep["quantity"].isin(leading(sweep, 1)["quantity"]).values[:, None]


def _ease_of_tipping(result: xr.Dataset) -> xr.DataArray:
    """From 1 for a pair on its threshold to 0 for one that never tips."""
    return 1 / (1 + result["distance" if "distance" in result else "epsilon"])


_SIDES = ("prior", "quantity", "side")
_BOUNDS_IN_SUMMARY = ("posterior_mean", "mean", "mean_mcse", "log_bayes_factor")
_BOUNDS_IN_REPORT = ("prior", "quantity", "posterior_mean", "side", "mean", "log_bayes_factor")
ANALYSES = {
    Kind.WHAT_IF: Analysis(
        title="Under the alternatives",
        about="A positive log Bayes factor means that the data favour the alternative.",
        caption="Each result in the nominal analysis and under each alternative.",
        dims=("alternative", "quantity"),
        in_summary=(
            "mean",
            "mean_mcse",
            "median",
            "lower",
            "upper",
            "shift",
            "shift_mcse",
            "decision",
        ),
        in_report=(),
        size=moves,
        needs=("shift", "posterior_sd"),
        main=main_quantities,
        findings=decision_findings,
    ),
    Kind.SWEEP: Analysis(
        title="Along",
        about="",
        caption="Each result over the range, and any value at which a decision flips.",
        dims=("quantity", "value"),
        in_summary=("mean", "mean_mcse", "median", "lower", "upper", "decision"),
        in_report=(),
        size=moves,
        needs=("shift", "posterior_sd"),
        main=_followed,
        findings=decision_findings,
    ),
    Kind.DATA_INFLUENCE: Analysis(
        title="Influential data",
        about="How far each mean, and each end of its interval, moves when some data are left out.",
        caption="Each result with all the data, and with some left out.",
        dims=("quantity", "unit"),
        in_summary=("mean", "shift", "shift_mcse", "lower", "upper", "decision"),
        in_report=("quantity", "unit", "mean", "shift", "lower_shift", "upper_shift"),
        size=influence_sizes,
        needs=("shift", "posterior_sd"),
        findings=influence_findings,
    ),
    Kind.TIPPING_POINT: Analysis(
        title="Tipping points",
        about=(
            "The smallest change of one prior, into any shape, that carries a quantity across a "
            "threshold. The Bayes factor is that of the changed prior over the nominal one."
        ),
        caption="The tipping priors, and how each quantity depends on their variable.",
        dims=("prior", "quantity"),
        in_summary=("outcome", "distance", "distance_mcse", "epsilon", "epsilon_mcse", "statement"),
        in_report=("prior", "quantity", "statement"),
        size=_ease_of_tipping,
        needs=("outcome",),
    ),
    Kind.WORST_CASE: Analysis(
        title="Worst cases",
        about=(
            "The lowest and highest posterior mean over all priors within a distance of the "
            "nominal one, changed one at a time. The distance is the root of the chi-square "
            "divergence."
        ),
        caption="The worst priors, and their variable's posterior under each.",
        dims=_SIDES,
        in_summary=_BOUNDS_IN_SUMMARY,
        in_report=(*_BOUNDS_IN_REPORT, "distance"),
        size=_shift_in_sds,
        needs=("shift", "posterior_sd"),
    ),
    Kind.CONTAMINATION: Analysis(
        title="Contamination bounds",
        about=(
            "The lowest and highest posterior mean when a share ε of one prior is replaced by any "
            "other. Where a mode is given, the replacement is unimodal about it."
        ),
        caption="The extreme priors, and each mean against the place of the contaminant.",
        dims=_SIDES,
        in_summary=_BOUNDS_IN_SUMMARY,
        in_report=(*_BOUNDS_IN_REPORT, "epsilon", "mode"),
        size=_shift_in_sds,
        needs=("shift", "posterior_sd"),
    ),
    Kind.HYPERPARAMETERS: Analysis(
        title="Hyperparameters",
        about="The derivative of each posterior mean in each constant of the priors.",
        caption="The slope of each posterior mean at each hyperparameter's present value.",
        dims=("hyperparameter", "quantity"),
        in_summary=("value", "derivative", "derivative_mcse", "step", "shift_sds"),
        in_report=("hyperparameter", "value", "quantity", "derivative", "step", "shift_sds"),
        size=lambda result: abs(result["shift_sds"]),
        needs=("shift_sds",),
    ),
    Kind.LEVELS: Analysis(
        title="Levels of the hierarchy",
        about=(
            "The total variation distance between each variable's posterior under the nominal "
            "model and under an alternative. The data are level 0."
        ),
        caption="How much each level changes.",
        dims=("quantity",),
        in_summary=("level", "total_variation", "total_variation_mcse"),
        in_report=("quantity", "level", "total_variation"),
        size=lambda result: result["total_variation"],
        needs=("total_variation",),
    ),
    Kind.PREDICTIVE: Analysis(
        title="Predictions",
        about=(
            "How far each observation's posterior predictive density moves under each alternative: "
            "the integral and the supremum of the absolute difference, and the Kullback-Leibler "
            "divergence."
        ),
        caption="How much each prediction changes.",
        dims=("alternative", "observation"),
        in_summary=("l1", "l1_mcse", "sup", "sup_mcse", "kl", "kl_mcse"),
        in_report=("alternative", "observation", "l1", "sup", "kl"),
        size=lambda result: result["l1"],
        needs=("l1",),
    ),
}


def read_analysis(result: Any) -> tuple[Kind, Analysis, xr.Dataset]:
    """The kind of one of these results, how to show it, and its content in the current format."""
    kind = kind_of(result)
    if kind is None or kind not in ANALYSES:
        raise SensitivityError(f"results takes what these calls return: {', '.join(ANALYSES)}.")
    analysis = ANALYSES[kind]
    result = read_as(result, kind, *analysis.needs, "reliable", "reason")
    if isinstance(result, xr.Dataset):
        if kind in (Kind.WHAT_IF, Kind.SWEEP):
            result = with_decisions(read_compared(result, kind))
            if kind is Kind.SWEEP:
                along = json.loads(result.attrs["settings"])["along"]
                analysis = replace(analysis, title=f"{analysis.title} {along}")
            if not (result["reliable"] & result["shift"].isnull()).any():
                columns = tuple(name for name in analysis.in_summary if name != "median")
                analysis = replace(analysis, in_summary=columns)
        elif kind is Kind.DATA_INFLUENCE:
            result = with_outcomes(read_data_influence(result))
        return kind, analysis, result
    # `compare_levels` alone returns a DataFrame, whose index may start with the alternative.
    dims = tuple(result.index.names)
    analysis = replace(analysis, dims=dims, in_report=(*dims[:-1], *analysis.in_report))
    return kind, analysis, levels_dataset(result)


def levels_dataset(table: pd.DataFrame) -> xr.Dataset:
    """The table of `compare_levels`, with the coordinates by which its rows are selected."""
    order = {dim: table.index.unique(dim) for dim in table.index.names}
    result = pd.DataFrame(table).astype({"level": object}).to_xarray().reindex(order)
    labels, indexes = order["quantity"], json.loads(table.attrs.get("elements", "{}"))
    variables = table["variable"].groupby("quantity").first()
    elements = [Element(variables[label], label, indexes.get(label, {})) for label in labels]
    return result.assign_coords(label_coords("quantity", elements)).assign_attrs(table.attrs)
