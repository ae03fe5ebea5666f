"""Conflict between priors and data, in plain words. A result of format 1 knows of none."""

import math
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pymc_sensitivity.results.numbers import to_precision
from pymc_sensitivity.results.schema import COMPONENT_FAMILY
from pymc_sensitivity.results.verdict import SENSITIVE
from pymc_sensitivity.stats.thresholds import CONFLICT_LEVEL

CONFLICT, WEAK_DATA = "conflict", "weak data"
#: The most priors that get a sentence of each sort.
MOST_STATED = 5
_SMALLEST_QUOTED = 1e-10


def causes(group: xr.Dataset, priors: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    """For pairs with these priors and verdicts: "conflict", "weak data" or nothing.

    A conflict is named whatever the verdict. Weak data explain only a sensitive result.
    """
    if "conflict" not in group:
        return np.full(len(priors), "", object)
    checked = np.isfinite(group["conflict_pvalue"].values[priors])
    conflict = group["conflict"].values[priors].astype(bool)
    return np.select([conflict, checked & (codes == SENSITIVE)], [CONFLICT, WEAK_DATA], "")


def conflict_sentences(group: xr.Dataset, most: int | None = MOST_STATED) -> list[str]:
    """Each conflict, strongest first, and then what became of each mixture's components."""
    if "conflict" not in group:
        return []
    single = ~np.isin(group["role"].values, ("pooled", "pooled random effect"))
    rows = np.flatnonzero(group["conflict"].values.astype(bool) & single)
    rows = rows[np.argsort(group["conflict_pvalue"].values[rows], kind="stable")]
    sentences = [_conflict(group, row) for row in rows[:most]]
    if more := len(rows) - len(sentences):
        sentences.append(f"{more:,} more of the priors conflict with the data.")
    if "component_weight" in group:
        mixtures = np.flatnonzero(np.isfinite(group["component_weight"].values[:, 0]))
        sentences += [_mixture(group, row) for row in mixtures[:most]]
    return sentences


def written_pvalue(p: float) -> str:
    """With the digits that a tail probability deserves."""
    if p < _SMALLEST_QUOTED:
        return f"< {_SMALLEST_QUOTED:g}"
    return "" if math.isnan(p) else f"{p:.1g}" if p < 0.01 else f"{p:.2g}"


def places(group: xr.Dataset, row: int) -> tuple[str, str]:
    """Where the data alone put a variable, and where its prior does. Empty if that is not known."""
    data, prior = (
        [float(group[name].values[row]) for name in names]
        for names in (
            ("data_estimate", "data_lower", "data_upper"),
            ("prior_median", "prior_lower", "prior_upper"),
        )
    )
    return _place(*data), _place(*prior)


def _place(centre: float, lower: float, upper: float) -> str:
    if math.isnan(lower) and math.isnan(upper):
        return ""
    width = upper - lower if math.isfinite(upper - lower) else 0
    middle, low, high = (to_precision(value, width) for value in (centre, lower, upper))
    has_lower, has_upper = (math.isfinite(end) and end != centre for end in (lower, upper))
    if math.isnan(centre) or not (has_lower or has_upper):
        return "anywhere"
    if has_lower and has_upper:
        return f"at {middle} ({low} to {high})"
    return f"above {low}" if has_lower else f"below {high}"


def _equals(p: float) -> str:
    text = written_pvalue(p)
    return f"p {text}" if p < _SMALLEST_QUOTED else f"p = {text}"


def _conflict(group: xr.Dataset, row: int) -> str:
    label, p = group["prior"].values[row], group["conflict_pvalue"].values[row]
    sentence = f"The prior on {label} conflicts with the data ({_equals(p)})"
    data, prior = places(group, row)
    if data:
        own_units = group["perturbed"].values[row] in ("marginal", "implied marginal")
        subject = "it" if own_units else "its standardised value"
        sentence += f": the data alone would put {subject} {data}, and the prior puts it {prior}"
    caveat = group["conflict_reason"].values[row]
    return f"{sentence}; {caveat}." if caveat else f"{sentence}."


def _weight(weight: float) -> str:
    text = f"{weight:.2f}"
    return {"0.00": "under 0.01", "1.00": "over 0.99"}.get(text, text)


def _mixture(group: xr.Dataset, row: int) -> str:
    names = ("component_prior_weight", "component_weight", "component_conflict_pvalue")
    figures = [group[name].values[row] for name in names]
    families = group[COMPONENT_FAMILY].values[row]
    parts = []
    for family, before, after, p in zip(families, *figures, strict=True):
        if not math.isnan(before):
            verdict = f"in conflict, {_equals(p)}" if p < CONFLICT_LEVEL else _equals(p)
            part = f"of {family} from {_weight(before)} to {_weight(after)}"
            parts.append(part if math.isnan(p) else f"{part} ({verdict})")
    label = group["prior"].values[row]
    return f"In the mixture prior on {label}, the data take the weight {', and '.join(parts)}."
