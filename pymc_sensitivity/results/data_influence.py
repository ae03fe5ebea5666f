"""The result of `data_influence` as it is shown: as rows to compare, and in sentences."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.results.comparison import (
    Comparison,
    Outcome,
    Row,
    comparisons,
    decision_row,
    with_both_dims,
)
from pymc_sensitivity.results.decisions import Finding, Statement
from pymc_sensitivity.results.migrate import read_as
from pymc_sensitivity.results.names import listed
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.stats.thresholds import AS_GOOD_AS_CERTAIN, SIGNIFICANT_ERRORS

ALL_DATA = "all data"
_SHIFTS = {"mean": "shift", **{name: f"{name}_shift" for name in ("lower", "median", "upper")}}


def read_data_influence(result: Any) -> xr.Dataset:
    """The result with both its dimensions, even if a single label was selected."""
    result = read_as(result, Kind.DATA_INFLUENCE, *_SHIFTS.values(), "reliable", "reason")
    return with_both_dims(result).transpose("unit", "quantity")


def influence_sizes(result: xr.Dataset) -> xr.DataArray:
    """The largest shift of a centre or an end, in sds, less what may be Monte Carlo error."""
    width = result["posterior_upper"] - result["posterior_lower"]
    sizes = [
        abs(result[name]) - SIGNIFICANT_ERRORS * result[f"{name}_mcse"] for name in _SHIFTS.values()
    ]
    largest = xr.concat(sizes, "statistic").reduce(np.fmax.reduce, "statistic")
    sd = result["posterior_sd"].fillna(width / 4)
    # An event that always held has no sd.
    sd = sd.where(result["quantity_kind"] != "probability", sd.clip(min=AS_GOOD_AS_CERTAIN**0.5))
    return (largest / sd).fillna(0)


def leading_quantities(result: xr.Dataset, count: int, most: int) -> xr.Dataset:
    """The decisions and the named quantities, or else the first `count` that are no effects."""
    roles, others = result["quantity_role"].values, result["decision_probability"].isnull().values
    named = roles == "named"
    order = np.lexsort((roles == "effect", ~named, others))
    return result.isel(quantity=np.sort(order[: min(named.sum(), most) or count]))


def compared_units(result: xr.Dataset, ratios: list[str] | None = None) -> Comparison:
    """For a result of one quantity: a row for all the data, and then one without each unit."""
    own: dict[str, Any] = {}
    for name, shift in _SHIFTS.items():
        own[name] = result[f"posterior_{name}"] + result[shift]
        own[f"{name}_mcse"] = np.hypot(result[f"posterior_{name}_mcse"], result[f"{shift}_mcse"])
    own["mean_mcse"] = result["mean_mcse"]
    [one] = comparisons(result.assign(own), ratios)
    return replace(one, rows=[replace(one.rows[0], name=ALL_DATA), *one.rows[1:]])


def removal_row(result: xr.Dataset, name: str) -> Row:
    """For a result of one decision: its probability without the units that `removed` marks."""
    names = ("removed_probability", "removed_probability_mcse", "decision_probability")
    probability, mcse, required = (result[own].item() for own in names)
    return decision_row(name, probability, mcse, required, result["removed_reason"].item())


def unit_noun(result: xr.Dataset) -> str:
    return str(json.loads(result.attrs["settings"])["unit"])


def influence_findings(result: xr.Dataset) -> list[Finding]:
    """A few sentences for each decision, and one about the units that have no figures."""
    decisions = np.flatnonzero(result["decision_probability"].notnull())
    findings: list[Finding] = [_statement(result.isel(quantity=[at])) for at in decisions]
    lost = ~result["reliable"] & (result["posterior_reason"] == "")
    if len(units := np.flatnonzero(lost.any("quantity"))):
        first = result["reason"].values[lost.values][0]
        findings.append(
            f"Some figures are withheld for {len(units):,} of the {result.sizes['unit']:,} "
            f"{unit_noun(result)}s, which may be the most influential: "
            f"{listed(result['unit'].values[units])}. For the first, {first}."
        )
    return findings


def _statement(result: xr.Dataset) -> Statement:
    one = compared_units(result.isel(unit=[0]))
    is_settled = one.rows[0].outcome in (Outcome.HOLDS, Outcome.FAILS)
    return Statement(one, _without_some(one, result) if is_settled else "")


def _without_some(one: Comparison, result: xr.Dataset) -> str:
    noun = unit_noun(result)
    removed, row = result["unit"].values[result["removed"].values[:, 0]], removal_row(result, "")
    count = result["removed_count"].item()
    if not count:
        return f"No {noun} was seen to move it the other way, so no set was tried."
    if result["fewest"].notnull().item():
        which = f"{count:,} {noun}s" if count > 1 else f"one {noun}"
        named = f" ({listed(removed)})" if len(removed) == count else ""
        caution = " That is the fewest found; a smaller set may exist." if count > 1 else ""
        return f"It {row.outcome} without {which}{named}: {one.written(row)}.{caution}"
    if row.reason:
        last = f"could not be judged: {row.reason}"
    else:
        state = "too close to call" if row.outcome is Outcome.TOO_CLOSE else "unchanged"
        last = f"left it {state} ({one.written(row)})"
    return (
        f"No set of {noun}s was found to overturn it. Those that weigh most in its "
        f"outcome were left out together, up to {count:,} of them, and the largest set {last}. "
        "Other sets were not tried."
    )
