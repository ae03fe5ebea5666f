"""The results of `what_if` and `sweep` as they are shown: each quantity, a row for each analysis.

Tables, plots and sentences all read these rows, so that they withhold and round alike.
"""

import json
import math
import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.migrate import read_as
from pymc_sensitivity.results.numbers import last_place, one_digit, to_place
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.results.selection import Names, as_list, match_names
from pymc_sensitivity.stats.arrays import Bools
from pymc_sensitivity.stats.thresholds import (
    EVENT_VARIANCE_TOLERANCE,
    SIGNIFICANT_ERRORS,
    UNSEEN_EVENT_ERRORS,
)

NOMINAL = "nominal"
_STATISTICS = ("mean", "lower", "median", "upper")
#: The dimension along which each kind of result departs from the nominal analysis.
ROW_DIMS = {Kind.WHAT_IF: "alternative", Kind.SWEEP: "value", Kind.DATA_INFLUENCE: "unit"}
# How the names start of the variables that are over only one of the two dimensions.
_OF_A_QUANTITY = ("posterior_", "quantity", "decision_", "tipping_", "fewest", "removed_")
_OF_A_ROW = (*ROW_DIMS.values(), "description", "method", "note", "log_bayes_factor")
# A named variable with more elements is a family of effects, for which one element stands.
_FEW_ELEMENTS = 12
# In lower case, these would read as words.
_ABBREVIATED_RATIOS = ("or", "hr", "rr", "irr")


class Outcome(StrEnum):
    NONE = ""
    HOLDS = "holds"
    FAILS = "fails"
    TOO_CLOSE = "too close to call"


def outcome(probability: float, mcse: float, required: float) -> Outcome:
    if np.isnan(probability + required):
        return Outcome.NONE
    if abs(probability - required) <= SIGNIFICANT_ERRORS * mcse:
        return Outcome.TOO_CLOSE
    return Outcome.HOLDS if probability >= required else Outcome.FAILS


@dataclass(frozen=True)
class Row:
    """One quantity under one prior. The figures of an unreliable row are NaN."""

    name: str
    estimate: float
    mcse: float
    #: NaN for a probability.
    lower: float
    upper: float
    outcome: Outcome
    #: Why it is withheld; empty if it is not.
    reason: str
    end_errors: tuple[float, float] = (np.nan, np.nan)


def decision_row(name: str, probability: float, mcse: float, required: float, reason: str) -> Row:
    said = Outcome.NONE if reason else outcome(probability, mcse, required)
    return Row(name, probability, mcse, np.nan, np.nan, said, reason)


@dataclass(frozen=True)
class Comparison:
    """One quantity. The nominal row is the first."""

    quantity: str
    statistic: Literal["mean", "median", "probability"]
    is_ratio: bool
    #: The probability that a decision needs; NaN for any other quantity.
    required: float
    rows: list[Row]
    #: The power of ten of the last digit that the errors support: of estimates, and of each end.
    places: tuple[int, ...] = (-3, -3, -3)
    #: Whether it has noise of its own, as a new observation or a new group's effect has.
    is_prediction: bool = False

    @property
    def estimand(self) -> str:
        """Such as "posterior mean"."""
        return f"{'predictive' if self.is_prediction else 'posterior'} {self.statistic}"

    def title(self, label: str | None = None) -> str:
        label = self.quantity if label is None else label
        if not self.is_ratio:
            return label
        logged = re.fullmatch(r"log[ _](.+)", label)
        if not logged:
            return f"exp({label})"
        return logged[1].upper() if logged[1] in _ABBREVIATED_RATIOS else logged[1]

    def estimate(self, row: Row) -> str:
        if self.statistic == "probability":
            return _probability(row.estimate, row.mcse)
        return to_place(row.estimate, self.places[0])

    def ends(self, row: Row) -> list[str]:
        return list(map(to_place, (row.lower, row.upper), self.places[1:]))

    def interval(self, row: Row) -> str:
        return "" if np.isnan(row.lower) else f"({', '.join(self.ends(row))})"

    def written(self, row: Row) -> str:
        """An estimate with its interval, or a probability with its error."""
        if self.statistic != "probability":
            return f"{self.estimate(row)} {self.interval(row)}"
        return written_probability(row.estimate, row.mcse)


def written_probability(value: float, mcse: float) -> str:
    estimate = _probability(value, mcse)
    if estimate.startswith(("<", ">")):
        return estimate
    return " ± ".join(filter(None, [estimate, one_digit(mcse)]))


def _probability(value: float, mcse: float) -> str:
    """With digits of its own, since one near 0 or 1 is known best. Draws never show certainty."""
    if not 0 < mcse < math.inf:
        return to_place(value, -3)
    rounded = to_place(value, min(last_place(mcse), -2))
    if float(rounded) not in (0, 1):
        return rounded
    reach = min(value, 1 - value) + UNSEEN_EVENT_ERRORS * mcse
    place = min(math.ceil(math.log10(reach)), -1)
    bound = math.ceil(reach / 10**place) * 10**place
    return f"< {to_place(bound, place)}" if value < 0.5 else f"> {to_place(1 - bound, place)}"


def read_compared(result: Any, kind: Kind) -> xr.Dataset:
    """The result of `what_if` or `sweep`, with a value for all that format 1 lacks."""
    needed = [*_STATISTICS, *(f"posterior_{name}" for name in (*_STATISTICS, "sd"))]
    own = ("description", "tipping_value", "tipping_reason") if kind is Kind.SWEEP else ()
    result = read_as(result, kind, *needed, *own, "shift", "reliable", "reason", "method")
    if kind is Kind.SWEEP and result["value"].size < 2:
        raise SensitivityError("Pass the result of sweep with at least two of its values.")
    result = with_both_dims(result)
    mean, variance = result["posterior_mean"], result["posterior_sd"] ** 2
    ends = result["posterior_lower"].isin([0, 1]) & result["posterior_upper"].isin([0, 1])
    is_event = ends & (abs(variance - mean * (1 - mean)) <= EVENT_VARIANCE_TOLERANCE * variance)
    unknown = "no alternative is reliable, and the result does not say if the nominal draws are"
    lacking = {
        "quantity_kind": xr.where(is_event, "probability", "continuous"),
        "quantity_role": xr.full_like(mean, "main", object),
        "decision_probability": mean * np.nan,
        "posterior_reason": xr.where(result["reliable"].any(row_dim(result)), "", unknown),
        **{f"{name}_mcse": result[name] * np.nan for name in needed},
    }
    return result.assign({name: v for name, v in lacking.items() if name not in result})


def row_dim(result: xr.Dataset) -> str:
    return ROW_DIMS[Kind(result.attrs["kind"])]


def with_both_dims(result: xr.Dataset) -> xr.Dataset:
    """Selecting one label takes its dimension away, and only some variables had it."""
    for dim in {row_dim(result), "quantity"} - {*result.dims}:
        without = _OF_A_ROW if dim == "quantity" else _OF_A_QUANTITY
        lost = [n for n in map(str, result.variables) if n != dim and not n.startswith(without)]
        result = result.assign_coords({dim: [result[dim].item()]})
        result = result.assign({name: result[name].expand_dims(dim) for name in lost})
    return result


def interval_name(result: xr.Dataset) -> str:
    return f"{100 * json.loads(result.attrs['settings'])['prob']:.4g}%"


def moves(result: xr.Dataset) -> xr.DataArray:
    """The largest shift of a centre or an end, in posterior sds or their stand-in."""
    width = result["posterior_upper"] - result["posterior_lower"]
    sd = result["posterior_sd"].fillna(width / 4)
    shifts = [abs(result[name] - result[f"posterior_{name}"]) for name in _STATISTICS]
    largest = xr.concat(shifts, "statistic").fillna(0).max("statistic")
    return (shifts[0].where(result["quantity_kind"] == "probability", largest) / sd).fillna(0)


def _ranks(result: xr.Dataset) -> pd.DataFrame:
    """The quantities, most important first."""
    table = pd.DataFrame(
        {
            "variable": result["quantity_variable"].values,
            "named": result["quantity_role"].values == "named",
            "effect": result["quantity_role"].values == "effect",
            "decision": result["decision_probability"].notnull().values,
            "move": moves(result).where(result["reliable"], 0).max(row_dim(result)).values,
        }
    ).sort_values("move", ascending=False, kind="stable")
    # Every variable shows one element before any shows two.
    table["turn"] = table.groupby("variable").cumcount()
    table["size"] = table.groupby("variable")["move"].transform("size")
    stands = (table["size"] <= _FEW_ELEMENTS) | (table["turn"] == 0)
    table["main"] = table["decision"] | (table["named"] & stands)
    keys = ["decision", "main", "effect", "turn", "size"]
    return table.sort_values(keys, ascending=[False, False, True, True, True], kind="stable")


def main_quantities(result: xr.Dataset) -> Bools:
    """Which quantities no table may leave out: the decisions, and those asked for by name."""
    return np.asarray(_ranks(result)["main"].sort_index())


def leading(result: xr.Dataset, count: int, most: int | None = None) -> xr.Dataset:
    """The main quantities, up to `most`, and then those that move most, up to `count` in all."""
    ranks = _ranks(result)
    return result.isel(quantity=np.sort(ranks.index[: max(count, ranks["main"].sum())][:most]))


def ratio_names(result: xr.Dataset) -> list[str]:
    """The names that `ratios` may hold."""
    return list(dict.fromkeys([*result["quantity_variable"].values, *result["quantity"].values]))


def ratio_labels(result: xr.Dataset, ratios: Names) -> list[str]:
    """The quantities that some names stand for."""
    if not as_list(ratios):
        return []
    labels, variables = result["quantity"].values, result["quantity_variable"].values
    names = match_names(ratios, ratio_names(result), argument="ratios")
    chosen = np.isin(labels, names) | np.isin(variables, names)
    if (events := chosen & (result["quantity_kind"].values == "probability")).any():
        raise SensitivityError(
            f"ratios: {labels[events][0]!r} is a probability. Name quantities on a log scale."
        )
    return list(labels[chosen])


def comparisons(result: xr.Dataset, ratios: list[str] | None = None) -> list[Comparison]:
    """One for each quantity. Those among `ratios` are exponentiated."""
    dim = row_dim(result)

    def stacked(name: str) -> np.ndarray:
        own = result[name].transpose(dim, "quantity").values
        return np.vstack([result[f"posterior_{name}"].values, own]).T

    names = [NOMINAL, *map(str, result["description" if dim == "value" else dim].values)]
    predictions = json.loads(result.attrs.get("predictions", "[]"))
    reasons = stacked("reason").astype(object)
    columns = {
        name: np.where(reasons == "", stacked(name), np.nan)
        for statistic in _STATISTICS
        for name in (statistic, f"{statistic}_mcse")
    }
    described = (result[n].values for n in ("quantity", "quantity_kind", "decision_probability"))
    found = []
    for at, (label, kind, required) in enumerate(zip(*described, strict=True)):
        own = {name: column[at] for name, column in columns.items()}
        statistic: Any = "mean"
        if kind == "probability":
            statistic = "probability"
        # The median of a ratio is the exponential of the median, which is not true of the mean.
        elif label in (ratios or ()) or np.isnan(own["mean"][reasons[at] == ""]).any():
            statistic = "median"
        blank = Comparison(str(label), statistic, label in (ratios or ()), required, [])
        blank = replace(blank, is_prediction=label in predictions)
        found.append(_filled(blank, names, own, reasons[at]))
    return found


def _filled(blank: Comparison, names: list[str], own: dict[str, Any], reasons: Any) -> Comparison:
    shown = ("median" if blank.statistic == "median" else "mean", "lower", "upper")
    values, errors = (np.array([own[name + end] for name in shown]) for end in ("", "_mcse"))
    if blank.statistic == "probability":
        values[1:] = errors[1:] = np.nan
    if blank.is_ratio:
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.exp(values)
            errors = errors * values
    rows = []
    for at, (name, reason) in enumerate(zip(names, map(str, reasons), strict=True)):
        (value, lower, upper), (mcse, *of_ends) = values[:, at], errors[:, at]
        said = outcome(value, mcse, blank.required)
        rows.append(Row(name, value, mcse, lower, upper, said, reason, tuple(of_ends)))
    places = blank.places if blank.statistic == "probability" else _places(values, errors)
    return replace(blank, rows=rows, places=places)


def _places(values: np.ndarray, errors: np.ndarray) -> tuple[int, ...]:
    """Where the larger errors of the estimates start, and those of each end."""
    sizes = np.append(values[2] - values[1], np.abs(values[0]))
    # Format 1 has no errors, so a hundredth of the interval stands in.
    unknown = next(iter(sizes[np.isfinite(sizes) & (sizes > 0)]), 1) / 100
    known = (part[np.isfinite(part) & (part > 0)] for part in errors)
    own = [last_place(np.quantile(part, 0.75) if part.size else unknown) for part in known]
    # They read better alike, unless that costs more than one digit.
    return tuple(max(own) if max(own) - place == 1 else place for place in own)


def with_decisions(result: xr.Dataset) -> xr.Dataset:
    """With no interval for a probability, and with each decision's outcome in words."""
    is_event = result["quantity_kind"] == "probability"
    result = result.assign({name: result[name].where(~is_event) for name in _STATISTICS[1:]})
    return with_outcomes(result)


def with_outcomes(result: xr.Dataset) -> xr.Dataset:
    """With each decision's outcome in words."""
    mean = result["mean"].where(result["reliable"])
    if result["decision_probability"].notnull().any():
        words = np.vectorize(lambda *figures: outcome(*figures).value, otypes=[object])
        figures = mean, result["mean_mcse"], result["decision_probability"]
        with np.errstate(invalid="ignore"):
            return result.assign(decision=xr.apply_ufunc(words, *figures))
    return result
