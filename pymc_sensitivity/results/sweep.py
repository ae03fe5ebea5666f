"""The result of `sweep` as it is shown: as a list of alternatives, and in sentences."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.comparison import Comparison, Outcome, comparisons, read_what_if
from pymc_sensitivity.results.migrate import read_as
from pymc_sensitivity.results.numbers import with_error
from pymc_sensitivity.results.paragraph import METHODS
from pymc_sensitivity.results.schema import Kind

_OF_A_QUANTITY = ("tipping_value", "tipping_value_mcse", "tipping_reason")


def as_alternatives(result: Any) -> xr.Dataset:
    """As `what_if` would give it, with `value` as a coordinate along `alternative`."""
    result = read_as(result, Kind.SWEEP, *_OF_A_QUANTITY, "description")
    if result["value"].size < 2:
        raise SensitivityError("Pass the result of sweep with at least two of its values.")
    result = result.assign_coords(alternative=result["description"]).swap_dims(value="alternative")
    tipping = result[list(_OF_A_QUANTITY)].reset_coords(drop=True)
    result = read_what_if(result.drop_vars(_OF_A_QUANTITY).assign_attrs(kind=Kind.WHAT_IF.value))
    return result.assign({name: ("quantity", np.ravel(tipping[name])) for name in _OF_A_QUANTITY})


def tipping_statements(result: xr.Dataset) -> list[str]:
    """A sentence for each decision, from `as_alternatives`."""
    decisions = result.isel(quantity=result["decision_probability"].notnull().values)
    return [
        " ".join(_statement(one, decisions.isel(quantity=at)))
        for at, one in enumerate(comparisons(decisions))
    ]


def sweep_paragraph(result: xr.Dataset) -> str:
    """What was done and found, from `as_alternatives`."""
    settings, values = json.loads(result.attrs["settings"]), np.ravel(result["value"])
    used = " and ".join(METHODS[name] for name in dict.fromkeys(result["method"].values))
    opening = (
        f"We varied {settings['along']} from {values.min():.4g} to {values.max():.4g} (nominal "
        f"value {settings['nominal_value']:.4g}), using pymc-sensitivity "
        f"{result.attrs['package_version']}. The posterior at {len(values)} values was obtained "
        f"{used}."
    )
    findings = tipping_statements(result)
    closing = ["Figures after ± are Monte Carlo standard errors."] if findings else []
    if lost := int((~result["reliable"]).any("quantity").sum()):
        closing.append(f"At {lost} of the values, some result could not be obtained reliably.")
    return " ".join([opening, *findings, *closing])


def _statement(one: Comparison, result: xr.Dataset) -> Iterator[str]:
    settings, nominal = json.loads(result.attrs["settings"]), one.rows[0]
    along, origin = settings["along"], settings["nominal_value"]
    place, reason = result["tipping_value"].item(), result["tipping_reason"].item()
    subject = f"The decision “{one.quantity}” (a probability of at least {one.required:g})"
    if nominal.reason:
        yield f"{subject} cannot be judged: {nominal.reason}."
        return
    state = "is too close to call" if nominal.outcome is Outcome.TOO_CLOSE else nominal.outcome
    yield f"{subject} {state} at the nominal {along} = {origin:.4g} ({one.written(nominal)})."
    values = np.ravel(result["value"])
    span = f"from {values.min():.4g} to {values.max():.4g}"
    if np.isnan(place) and reason:
        yield f"No flip was found {span}, but {reason}."
    elif np.isnan(place):
        yield f"It {one.rows[1].outcome} at every value {span}."
    else:
        margin = result["mean"].values - one.required
        above = np.clip(np.searchsorted(values, place), 1, len(values) - 1)
        side = "above" if margin[above] > margin[above - 1] else "below"
        tipping = with_error(place, result["tipping_value_mcse"].item())
        yield f"It flips at {along} = {tipping}, and holds {side} that."
        told = [
            row.outcome for row in one.rows[1:] if row.outcome in (Outcome.HOLDS, Outcome.FAILS)
        ]
        if sum(a is not b for a, b in pairwise(told)) > 1:
            yield "It flips again farther from the nominal value."
        if reason:
            yield f"That is unreliable: {reason}."
