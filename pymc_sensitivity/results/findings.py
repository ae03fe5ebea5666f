"""What a summary and a report open with: each decision, and then each prior once."""

import json
from collections.abc import Iterator

import numpy as np
import xarray as xr

from pymc_sensitivity.results.comparison import (
    Comparison,
    Outcome,
    decision_row,
    written_probability,
)
from pymc_sensitivity.results.decisions import Finding, Statement
from pymc_sensitivity.results.diagnosis import action
from pymc_sensitivity.results.names import listed
from pymc_sensitivity.results.numbers import told_apart
from pymc_sensitivity.results.schema import STATISTICS, EditStatus
from pymc_sensitivity.results.selection import taken
from pymc_sensitivity.results.verdict import ROBUST, SENSITIVE, UNRELIABLE, Reaches, in_parts
from pymc_sensitivity.stats.arrays import Bools, Ints
from pymc_sensitivity.stats.thresholds import SIGNIFICANT_ERRORS

_MOST_NAMED, _MOST_DECISIONS = 5, 12


def prior_findings(group: xr.Dataset, codes: Ints) -> str:
    """Each prior's worst verdict, from (prior, quantity) codes. A vector's pooled row and its
    elements are named once, by the variable, where they agree."""
    worst = codes.min(axis=1, initial=ROBUST + 1)
    judged = group["role"].values != "random effect"
    labels, variables = group["prior"].values, group["prior_variable"].values

    def named(chosen: Bools) -> list[str]:
        mixed = set(variables[judged & ~chosen])
        return list(
            dict.fromkeys(np.where([v in mixed for v in variables], labels, variables)[chosen])
        )

    sensitive, unreliable, robust = (judged & (worst == c) for c in (SENSITIVE, UNRELIABLE, ROBUST))
    sentences = []
    # Priors share a sentence only if the same results are sensitive to them.
    sharing: dict[bytes, Bools] = {}
    for variable in dict.fromkeys(variables[sensitive]):
        own = sensitive & (variables == variable)
        key = (codes[own] == SENSITIVE).any(axis=0).tobytes()
        sharing[key] = sharing.get(key, False) | own
    for own in list(sharing.values())[:_MOST_NAMED]:
        moved = _leading_first(group, (codes[own] == SENSITIVE).any(axis=0))
        sentences.append(
            f"Sensitive to the prior on {listed(named(own))}: {listed(moved, most=4)}."
        )
    if rest := list(sharing.values())[_MOST_NAMED:]:
        priors = listed(named(np.logical_or.reduce(rest)))
        sentences.append(f"Some results are also sensitive to the prior on {priors}.")
    if unreliable.any():
        sentences.append(f"The draws cannot judge the prior on {listed(named(unreliable), 'or')}.")
    if robust.any():
        sentences.append(f"No ordinary edit of the prior on {listed(named(robust), 'or')} matters.")
    if unjudged := [*named(judged & (worst > ROBUST)), *_not_assessed(group)]:
        sentences.append(f"There is no verdict on {listed(unjudged, 'or')}.")
    return " ".join(sentences) or "No selected prior carries a verdict."


def _leading_first(group: xr.Dataset, chosen: Bools) -> list[str]:
    """The labels of some quantities: decisions, then scalars, then the elements of vectors."""
    kinds = group["quantity_index"] != "{}", group["decision_probability"].isnull()
    order = np.lexsort([kind.values[chosen] for kind in kinds])
    return list(group["quantity"].values[chosen][order])


def conclusions(group: xr.Dataset) -> list[Finding]:
    """Whether each decision holds under every edit; with none, which intervals cross zero."""
    of_means = group["quantity_statistic"].values
    group = taken(group, quantity=of_means == of_means[0]) if len(of_means) else group
    decisions = np.flatnonzero(group["decision_probability"].notnull().values)
    if not len(decisions):
        return list(_crossings(group))
    texts: list[Finding] = [
        _decision(group.isel(quantity=[at])) for at in decisions[:_MOST_DECISIONS]
    ]
    if rest := len(decisions) - len(texts):
        texts.append(f"For the other {rest:,} decisions, select them with var_names or coords.")
    return texts


def _not_assessed(group: xr.Dataset) -> list[str]:
    return list(json.loads(group.attrs.get("not_assessed", "{}")))


def _edit(group: xr.Dataset, prior: int, edit: int) -> str:
    words = action(group["edit"].values[edit], group["edit_description"].values[prior, edit])
    return f"{group['prior'].values[prior]}: {words}"


def _decision(group: xr.Dataset) -> Statement:
    """For a group of one quantity."""
    name, required = group["quantity"].item(), group["decision_probability"].item()
    figures = group["posterior_mean"].item(), group["posterior_mean_mcse"].item()
    usable = group["draws_reliable"].values[:, 0].astype(bool)
    reason = group["reason"].values[0, 0] if usable.size and not usable.any() else ""
    one = Comparison(
        name, "probability", False, required, [decision_row("", *figures, required, reason)]
    )
    return Statement(one, "" if reason else "\n".join(_under_edits(group, one, usable)), "\n")


def _under_edits(group: xr.Dataset, one: Comparison, usable: Bools) -> Iterator[str]:
    nominal, margin = one.rows[0].outcome, one.rows[0].estimate - one.required
    if nominal is Outcome.TOO_CLOSE:
        yield "That is within two Monte Carlo errors, so sample more draws."
    found = Reaches.of(group)
    after = [group[f"edit_probability{part}"].values[:, 0] for part in ("", "_mcse")]

    def edits(chosen: Bools) -> list[str]:
        chosen = np.broadcast_to(chosen, found.size.shape)[:, 0, :, 0] & usable[found.rows]
        cells = [(found.rows[row], found.edits[edit]) for edit, row in np.argwhere(chosen)]
        cells.sort(key=lambda cell: np.sign(margin) * np.nan_to_num(after[0][cell]))
        texts = []
        for cell in cells:
            shown = group["edit_status"].values[cell] in (EditStatus.REWEIGHTED, EditStatus.MOVED)
            figure = written_probability(after[0][cell], after[1][cell]) if shown else ""
            texts.append(_edit(group, *cell) + (f", to {figure}" if figure else ""))
        return texts

    overturning, open_ = edits(found.overturns), edits(found.may_overturn & ~found.overturns)
    if overturning:
        other_side = Outcome.FAILS if margin >= 0 else Outcome.HOLDS
        verb = f"{other_side} under" if nominal is Outcome.TOO_CLOSE else "is overturned by"
        yield from _bullets(f"It {verb}", overturning)
    if open_:
        yield from _bullets("It is in doubt under", open_)
    judged = np.isin(np.arange(len(usable)), found.rows) & usable
    missed = group["prior"].values[~judged & (group["role"].values != "random effect")]
    if judged.any() and not overturning and not open_ and nominal is not Outcome.TOO_CLOSE:
        yield f"It {nominal} under every ordinary edit."
    if unjudged := [*missed, *_not_assessed(group)]:
        yield f"That leaves out the prior on {listed(unjudged)}."


def _bullets(opening: str, edits: list[str]) -> Iterator[str]:
    yield f"{opening} {len(edits):,} ordinary {'edit' if len(edits) == 1 else 'edits'}:"
    yield from (f"• {edit}" for edit in edits[:_MOST_NAMED])
    if len(edits) > _MOST_NAMED:
        yield f"• and {len(edits) - _MOST_NAMED:,} more"


def _crossings(group: xr.Dataset) -> Iterator[str]:
    texts = [text for part in in_parts(group) for text in _crossed_ends(part)]
    yield from texts[:_MOST_NAMED]
    if len(texts) > _MOST_NAMED:
        yield f"So do {len(texts) - _MOST_NAMED:,} more ends."


def _crossed_ends(group: xr.Dataset) -> list[str]:
    rows = np.flatnonzero(group["edit_status"].values.any(axis=1))
    group = group[
        [
            "edit_shift",
            "edit_shift_mcse",
            "edit_status",
            "edit_description",
            "draws_reliable",
            "posterior_lower",
            "posterior_upper",
        ]
    ].isel(prior=rows)
    settled = np.isin(group["edit_status"].values, (EditStatus.REWEIGHTED, EditStatus.MOVED))
    settled = settled[:, None] & group["draws_reliable"].values.astype(bool)[..., None]
    settled &= (group["quantity_kind"].values == "continuous")[:, None]
    texts = []
    for end in ("lower", "upper"):
        before, at = group[f"posterior_{end}"].values, STATISTICS.index(end)
        shift, error = (group[name].values[..., at] for name in ("edit_shift", "edit_shift_mcse"))
        after = before[:, None] + shift
        # How far past zero the end is carried, beyond its error.
        past = -np.sign(before)[:, None] * after - SIGNIFICANT_ERRORS * error
        past = np.where(settled & (past > 0), past, 0)
        for quantity in np.flatnonzero(past.any(axis=(0, 2))):
            prior, edit = divmod(int(past[:, quantity].argmax()), past.shape[2])
            ends = told_apart(before[quantity], after[prior, quantity, edit])
            texts.append(
                f"The {end} end of the 95% interval of {group['quantity'].values[quantity]} "
                f"crosses zero, from {ends[0]} to {ends[1]}, "
                f"under an edit of {_edit(group, int(prior), int(edit))}."
            )
    return texts
