"""The report's sections about the `sensitivity` group."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_sensitivity.plots.influence import plot_influence
from pymc_sensitivity.plots.norms import plot_norms
from pymc_sensitivity.reporting.markup import figure, heading, judgement, number, paragraph, table
from pymc_sensitivity.results.decisions import Finding, gathered
from pymc_sensitivity.results.findings import conclusions, prior_findings
from pymc_sensitivity.results.folding import about_folded, unfolded
from pymc_sensitivity.results.names import listed
from pymc_sensitivity.results.numbers import or_blank
from pymc_sensitivity.results.schema import EditStatus
from pymc_sensitivity.results.selection import taken
from pymc_sensitivity.results.summary import about_shifts, summary
from pymc_sensitivity.results.table_writer import Cell
from pymc_sensitivity.results.verdict import (
    ROBUST,
    VERDICTS,
    judge,
)
from pymc_sensitivity.stats.thresholds import SENSITIVE_SHIFT

_CITATION = (
    "Gustafson, P. (1996). Aspects of Bayesian robustness in hierarchical models. In Bayesian "
    "Robustness, IMS Lecture Notes–Monograph Series 29. Institute of Mathematical Statistics."
)
_PERTURBED = {
    "marginal": "the prior",
    "noise": "its standardised noise",
    "score": "its normal score",
    "declared density": "the declared density",
    "implied marginal": "the implied prior",
    "strength": "its strength",
    "constants": "its constants",
}
_STATISTICS = {"lower": "lower end", "upper": "upper end"}
_EDIT_METHODS = {
    EditStatus.FIRST_ORDER: (
        "Where the weights were too uneven, the effect was extrapolated to first order."
    ),
    EditStatus.MOVED: (
        "Where that was unsafe or imprecise, they were moved to the edited posterior by "
        "Hamiltonian Monte Carlo."
    ),
    EditStatus.SCREENED: (
        "Edits that could not change a verdict were screened by an approximation, with an "
        "allowance for its bias."
    ),
}


def verdicts(whole: xr.Dataset, findings: list[Finding], top: int | None) -> Iterator[str]:
    """The decisions, with any `findings` of further analyses, and then each prior's verdict."""
    kept = unfolded(whole, quantities=top is not None)
    group = taken(whole.drop_dims("point"), quantity=kept[1])
    judged = taken(group, prior=group["role"].values != "random effect")
    codes = judge(judged).code
    worst = codes.min(axis=1, initial=len(VERDICTS) - 1)
    for text in (*gathered([*conclusions(group), *findings]), prior_findings(judged, codes)):
        yield paragraph(text, "lead")
    order = np.argsort(worst, kind="stable")
    rows, quantities = judged.drop_dims("quantity").isel(prior=order), group["quantity"].values
    if not order.size:
        return
    yield heading("Verdict on each prior")
    yield table(
        {
            "Prior": rows["prior"].values,
            "Distribution": rows["family"].values,
            "Perturbed": list(map(_perturbation, *_texts(rows, "role", "perturbed", "constraint"))),
            "Verdict": [_prior_verdict(codes[row], quantities) for row in order],
            "Note": rows["note"].values,
        },
        top,
    )
    if about := about_folded(whole, judge(whole), *kept):
        yield paragraph(f"{about} A family's row carries the verdict on its prior.", "note")


def _texts(group: xr.Dataset, *names: str) -> list[list[str]]:
    return [group[name].values.tolist() for name in names]


def _perturbation(role: str, perturbed: str, constraint: str) -> str:
    pooled = ", all elements together" if role.startswith("pooled") else ""
    held = "" if constraint == "none" else f", with {constraint.partition(' by ')[0]} held"
    return f"{_PERTURBED[perturbed]}{pooled}{held}"


def _prior_verdict(codes: np.ndarray, quantities: np.ndarray) -> Cell:
    found = np.unique(codes)
    if found.size == 1 and codes.size > 1:
        return judgement(found[0], f"{VERDICTS[found[0]]} for all {codes.size:,} quantities")
    parts = [
        "robust for the rest"
        if code == ROBUST and code == found[-1] != found[0]
        else f"{VERDICTS[code]} for {listed(quantities[codes == code], most=4)}"
        for code in found
    ]
    return judgement(found[0], "; ".join(parts)) if parts else Cell("")


def pairs(group: xr.Dataset, top: int | None) -> Iterator[str]:
    """The summary table and the figures."""
    if not group["norm"].size:
        return
    rows = summary(group.assign_attrs(not_assessed="{}"), top=top)
    yield heading("Which prior matters to which result")
    yield paragraph(
        "The norm and the shift are in the quantity's units, with their Monte Carlo errors. The "
        "shift is the largest move under an ordinary edit of the prior, and decides the verdict. "
        "A large norm alone does not: a harmless vague prior has one. "
        f"{about_shifts(group)}"
    )
    reliable = group["reliable"].to_pandas()
    codes = group["reliable"].copy(data=judge(group).code).to_pandas()
    yield table(
        {
            "Prior": rows.index.get_level_values("prior"),
            "Quantity": rows.index.get_level_values("quantity"),
            "Norm": [
                number(norm, error) if reliable.at[pair] else "unreliable"
                for pair, norm, error in rows[["norm", "norm_mcse"]].itertuples()
            ],
            "Shift": list(map(number, rows["shift"], rows["shift_mcse"])),
            "In sds": [Cell(or_blank(shift, "+z.2f"), "number") for shift in rows["shift_sds"]],
            "Of the": [_STATISTICS.get(name, name) for name in rows["statistic"]],
            "Diagnosis": [
                judgement(codes.at[pair], text) for pair, text in rows["diagnosis"].items()
            ],
        }
    )
    priors, quantities = unfolded(group, top is not None, top is not None)
    if len(rows) < (total := priors.sum() * quantities.sum()):
        yield paragraph(f"Showing {len(rows):,} of {total:,} pairs, most sensitive first.", "note")
    yield heading("Figures")
    yield figure(
        plot_norms,
        group,
        "How far an ordinary edit of each prior moves each result.",
        kind="heatmap",
        values="shift",
    )
    yield figure(
        plot_influence,
        group,
        "Influence functions. Adding prior mass where a curve is positive raises the result. "
        "The prior and posterior densities lie behind.",
    )


def omissions(group: xr.Dataset, top: int | None) -> Iterator[str]:
    """What has no answer, and why."""
    yield heading("What was not assessed")
    skipped, left_out = _reasons(group, "not_assessed"), _reasons(group, "quantities_left_out")
    doubts = Counter(group["reason"].values[~group["reliable"].values.astype(bool)].tolist())
    if not skipped:
        yield paragraph("Every selected prior was assessed.")
    yield table({"Prior": list(skipped), "Why not": list(skipped.values())})
    yield table({"Quantity left out": list(left_out), "Why": list(left_out.values())})
    counted = doubts.most_common()
    yield table(
        {"Unreliable norms": [n for _, n in counted], "Why": [why for why, _ in counted]}, top
    )


def _reasons(group: xr.Dataset, attribute: str) -> dict[str, str]:
    return dict(json.loads(group.attrs.get(attribute, "{}")))


def _edit_methods(group: xr.Dataset) -> str:
    used = np.unique(group["edit_status"].values)
    sentences = [text for status, text in _EDIT_METHODS.items() if status in used]
    return " ".join(["The draws were reweighted under each edit.", *sentences])


def _written(setting: object) -> str:
    return ", ".join(map(str, setting)) if isinstance(setting, list) else str(setting)


def methods(group: xr.Dataset) -> Iterator[str]:
    """A paragraph fit for a paper's methods section, and its limits."""
    chains, draws = json.loads(group.attrs["posterior_fingerprint"])["shape"]
    estimators = sorted(set(group["estimator"].values.tolist()) - {""})
    how = f" (estimator: {'; '.join(estimators)})" if estimators else ""
    chances = ""
    if "edit_probit_shift" in group:
        chances = (
            f" A probability was called sensitive when its probit moved by "
            f"{SENSITIVE_SHIFT['mean']}, or when an edit overturned a decision that rests on it."
        )
    yield heading("Methods")
    yield paragraph(
        f"Prior sensitivity was assessed with pymc-sensitivity {group.attrs['package_version']} "
        f"from {chains} × {draws:,} posterior draws. For each one-dimensional prior and each "
        "quantity, the influence function and the norm of the derivative with respect to the "
        f"prior were estimated{how}, following Gustafson (1996). Verdicts come from a fixed list "
        "of edits of each prior, such as halving or doubling its scale, moving it, or changing "
        f"its tails. {_edit_methods(group)} A result was called sensitive when an edit moved its "
        f"posterior mean or standard deviation by {SENSITIVE_SHIFT['mean']} posterior standard "
        f"deviations, or an end of its 95% interval by {SENSITIVE_SHIFT['lower']}, beyond Monte "
        f"Carlo error, and robust when every edit could be trusted and none did.{chances}"
    )
    yield paragraph(
        "The verdicts concern one prior at a time, near the fitted model. They say nothing about "
        "the likelihood, about priors far from those edits, or about a mode that the sampler "
        "missed."
    )
    yield paragraph(_CITATION, "note")
    stored = json.loads(group.attrs.get("settings", "{}"))
    settings = {name: value for name, value in stored.items() if value not in (None, "", [], {})}
    if settings:
        written = "; ".join(f"{name} = {_written(value)}" for name, value in settings.items())
        yield paragraph(f"Settings: {written}.", "note")
