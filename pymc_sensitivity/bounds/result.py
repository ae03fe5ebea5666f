"""From findings to a result: the variables and phrases that the three analyses share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.bounds.extremes import Contaminants, Extreme
from pymc_sensitivity.bounds.response import Response, estimate
from pymc_sensitivity.bounds.responses import Finding, Survey
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.builder import Kind, stamp
from pymc_sensitivity.results.selection import label_coords
from pymc_sensitivity.stats.doubts import joined
from pymc_sensitivity.stats.thresholds import STRONG_BAYES_FACTOR

SIDES = {"lower": -1, "upper": 1}
OPEN = "a more extreme prior may lie in a tail that could not be followed"

#: The variables of one pair, by name.
Row = dict[str, Any]
#: From a variable's name to its dimensions after (prior, quantity), and its value where missing.
Layout = Mapping[str, tuple[tuple[str, ...], Any]]
#: From a finding that has a response, its quantity's position and its prior's label.
Describe = Callable[[Finding, Response, int, str], Row]

_CELLS = ("z", "z_lower", "z_upper", "prior_mass", "prior_density", "posterior_mass")


def between(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        raise SensitivityError(f"{name} must be a number between {low} and {high}, not {value!r}.")
    return float(value)


def with_errors(names: Iterable[str], dims: tuple[str, ...]) -> Layout:
    return {name + end: (dims, np.nan) for name in names for end in ("", "_mcse")}


def result(
    kind: Kind,
    survey: Survey,
    findings: Iterable[list[Finding]],
    describe: Describe,
    layout: Layout,
    **settings: Any,
) -> xr.Dataset:
    """Lay the rows out over (prior, quantity). `layout` has `reason`, which sets `reliable`."""
    texts: dict[str, list[str]] = {}
    for plan in survey.plans:
        for name, own in plan.descriptions(survey.fit).items():
            texts.setdefault(name, []).extend(own)
    with np.errstate(all="ignore"):
        rows = [
            _row(finding, at, label, describe)
            for own, label in zip(findings, texts["prior"], strict=True)
            for at, finding in enumerate(own)
        ]
    elements = survey.quantities.elements
    shape = (len(texts["prior"]), len(elements))
    sizes = {"side": len(SIDES), "point": max(len(row.get("z", [0])) for row in rows)}
    shared: Layout = {
        "statement": ((), ""),
        "estimator": ((), ""),
        **{name: (("point",), np.nan) for name in _CELLS},
        "trusted": (("point",), False),
    }
    variables: dict[str, Any] = {}
    for name, (dims, missing) in {**layout, **shared}.items():
        dtype = object if isinstance(missing, str) else type(missing)
        values = np.full((len(rows), *(sizes[dim] for dim in dims)), missing, dtype)
        for at, row in enumerate(rows):
            if name in row:
                filled: Any = (at, ..., *map(slice, np.shape(row[name])[-1:]))
                values[filled] = row[name]
        variables[name] = ("prior", "quantity", *dims), values.reshape(*shape, *values.shape[1:])
    variables["reliable"] = variables["reason"][0], variables["reason"][1] == ""
    variables["posterior_mean"] = "quantity", survey.setting.targets.mean
    variables["posterior_sd"] = "quantity", survey.setting.targets.sd
    coords = {name: ("prior", np.array(own, object)) for name, own in texts.items()}
    coords |= label_coords("quantity", elements)
    coords["quantity_kind"] = "quantity", np.array(survey.quantities.kinds, object)
    if "side" in variables["reason"][0]:
        coords["side"] = "side", np.array(list(SIDES), object)
    return stamp(
        xr.Dataset(variables, coords),
        kind,
        survey.fit.posterior,
        settings=settings | {"method": survey.method},
        not_assessed=survey.not_assessed,
        quantities_left_out=survey.quantities.left_out,
    )


def _row(finding: Finding, at: int, label: str, describe: Describe) -> Row:
    if (response := finding.response) is None:
        reason = joined(*finding.doubts)
        return {"reason": reason, "statement": f"Not computed: {reason}."}
    partition, z = response.partition, response.partition.z
    cells = (
        z,
        partition.z_edges[:-1],
        partition.z_edges[1:],
        partition.mass,
        np.exp(partition.marginal.logpdf(z[:, None]))[:, 0],
        response.posterior[0],
    )
    row: Row = dict(zip(_CELLS, cells, strict=True)) | describe(finding, response, at, label)
    reasons = [part for reason in np.ravel(row["reason"]) for part in reason.split("; ")]
    if reason := joined(*reasons):
        row["statement"] += f" Unreliable: {reason}."
    return row | {"trusted": response.trusted, "estimator": response.estimator}


def by_side(rows: Sequence[Row]) -> Row:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def evidence(finding: Finding, extreme: Extreme) -> Row:
    """The log Bayes factor of a changed prior over the nominal one."""
    if not finding.normalised:
        return {"log_bayes_factor": np.nan, "log_bayes_factor_mcse": np.nan}
    value, mcse = estimate(extreme.log_bayes_factor, optimised=False)
    return {"log_bayes_factor": value, "log_bayes_factor_mcse": mcse}


def moved_mean(survey: Survey, at: int, sign: int, extreme: Extreme) -> Row:
    """The mean under a prior that was sought for its shift."""
    value, mcse = estimate(extreme.figure)
    nominal, unit = survey.mean[at], survey.unit[at]
    mean = nominal + sign * max(value, 0) * unit
    if survey.binary[at]:
        mean = np.clip(mean, 0, 1)
    return {
        "mean": mean,
        "mean_mcse": unit
        * np.hypot(estimate(extreme.figure + extreme.nominal).mcse, extreme.unseen),
        "shift": mean - nominal,
        "shift_mcse": unit * np.hypot(mcse, extreme.unseen),
        "is_lower_bound": extreme.is_open or extreme.is_cut_short,
    }


def changed_prior(response: Response, extreme: Extreme) -> Row:
    """A changed prior that is the nominal one times a constant on each cell."""
    partition = response.partition
    ratio = extreme.mass / partition.mass
    density = np.exp(partition.marginal.logpdf(partition.z[:, None]))[:, 0]
    return {"density_ratio": ratio, "changed_density": ratio * density}


def contaminant(contaminants: Contaminants, extreme: Extreme) -> Row:
    """Where the best contaminant lies, or ends."""
    z, cell = contaminants.z, int(extreme.cell[0])
    partition = contaminants.response.partition
    spacing = partition.divisible[cell] * np.diff(partition.z_edges)[cell] / 2
    error = estimate(z[extreme.cell], optimised=False).mcse
    return {"contaminant": z[cell], "contaminant_mcse": np.hypot(error, spacing)}


def subject(survey: Survey, at: int) -> str:
    kind = "probability" if survey.quantities.kinds[at] == "probability" else "mean"
    return f"the {kind} of {survey.quantities.elements[at].label}"


def figure(value: float, sd: float) -> str:
    """A number with enough digits to show a hundredth of `sd`."""
    digits = np.ceil(np.log10(max(abs(value) / sd, 1))) + 2 if sd > 0 else 3
    return f"{value:.{int(np.clip(digits, 3, 12))}g}"


def span(survey: Survey, at: int, sides: Row) -> str:
    """Such as "the mean of x, now 2.5, ranges from 2.1 to at least 4"."""
    lower, upper = (
        f"{hedge * bool(is_open)}{figure(mean, survey.unit[at])}"
        for mean, is_open, hedge in zip(
            sides["mean"], sides["is_lower_bound"], ("at most ", "at least "), strict=True
        )
    )
    now = figure(survey.mean[at], survey.unit[at])
    return f"{subject(survey, at)}, now {now}, ranges from {lower} to {upper}"


def support(log_bayes_factor: float) -> str:
    """What the data make of a changed prior."""
    if np.isnan(log_bayes_factor):
        return "no Bayes factor"
    factor = f"Bayes factor {float(f'{np.exp(log_bayes_factor):.2g}'):g}"
    if abs(log_bayes_factor) < np.log(STRONG_BAYES_FACTOR):
        return factor
    return f"{factor}: the data {'favour' if log_bayes_factor > 0 else 'speak against'} it"


def support_of_ends(sides: Row) -> str:
    if np.isnan(sides["log_bayes_factor"]).all():
        return "There is no Bayes factor, since the declared density is not the whole prior."
    lower, upper = map(support, sides["log_bayes_factor"])
    return f"The lowest comes from a prior with {lower}; the highest, {upper}."
