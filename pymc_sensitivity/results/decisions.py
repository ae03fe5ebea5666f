"""What an analysis found about a decision, in sentences. Each opens with its nominal state."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import xarray as xr

from pymc_sensitivity.results.comparison import Comparison, Outcome, Row, comparisons
from pymc_sensitivity.results.migrate import kind_of
from pymc_sensitivity.results.names import all_of, quoted
from pymc_sensitivity.results.numbers import with_error
from pymc_sensitivity.results.schema import Kind
from pymc_sensitivity.stats.thresholds import SIGNIFICANT_ERRORS

VERBS = {
    Outcome.HOLDS: "holds",
    Outcome.FAILS: "fails",
    Outcome.TOO_CLOSE: "is too close to call",
}


@dataclass(frozen=True)
class Statement:
    """One analysis of one decision."""

    #: Its first row is the nominal analysis.
    decision: Comparison
    #: What the analysis found, in sentences that follow the nominal state.
    details: str = ""
    #: What comes between the two.
    separator: str = " "

    def __str__(self) -> str:
        return self.separator.join(filter(None, [self.nominal_state(), self.details]))

    def nominal_state(self) -> str:
        one, nominal = self.decision, self.decision.rows[0]
        subject = f"The decision {quoted(one.quantity)}"
        if nominal.reason:
            return f"{subject} cannot be judged: {nominal.reason}."
        return (
            f"{subject} {VERBS[nominal.outcome]} in the nominal analysis: its probability is "
            f"{one.written(nominal)}, and it needs {one.required:g}."
        )

    def shares_state(self, other: "Statement") -> bool:
        """Two calls may give one name to different events, so the probabilities must agree too."""
        own, theirs = self.decision, other.decision
        a, b = own.rows[0], theirs.rows[0]
        apart = abs(a.estimate - b.estimate) > SIGNIFICANT_ERRORS * math.hypot(a.mcse, b.mcse)
        same = own.quantity == theirs.quantity and own.required == theirs.required
        return same and a.outcome is b.outcome and not apart


Finding = Statement | str


def gathered(findings: Iterable[Finding]) -> list[str]:
    """Each decision's nominal state once, above all that was found of it. Then the other texts."""
    groups: list[list[Statement]] = []
    others = []
    for finding in findings:
        if isinstance(finding, str):
            others.append(finding)
        elif same := [group for group in groups if group[0].shares_state(finding)]:
            same[0].append(finding)
        else:
            groups.append([finding])
    texts = [
        "\n".join([group[0].nominal_state(), *(own.details for own in group if own.details)])
        for group in groups
    ]
    return texts + others


def decision_findings(result: xr.Dataset) -> list[Finding]:
    """For each decision in the result of `what_if` or `sweep`."""
    decisions = result.isel(quantity=result["decision_probability"].notnull().values)
    return [statement(one, decisions) for one in comparisons(decisions)]


def statement(one: Comparison, result: xr.Dataset) -> Statement:
    if one.rows[0].reason:
        return Statement(one)
    if kind_of(result) is Kind.SWEEP:
        return Statement(one, " ".join(_along_values(one, result.sel(quantity=one.quantity))))
    return Statement(one, _under_alternatives(one))


def _under_alternatives(one: Comparison) -> str:
    nominal, *others = one.rows
    if len(others) > 1 and all(row.outcome is nominal.outcome for row in others):
        low, *_, high = sorted(others, key=lambda row: row.estimate)
        span = f"from {one.written(low)} to {one.written(high)}"
        return f"It {VERBS[nominal.outcome]} under every alternative, with probabilities {span}."

    def under(rows: Iterable[Row]) -> str:
        return all_of([f"{quoted(row.name)} ({one.written(row)})" for row in rows])

    clauses = []
    for found, verb in VERBS.items():
        if rows := [row for row in others if row.outcome is found]:
            if {found, nominal.outcome} == {Outcome.HOLDS, Outcome.FAILS}:
                verb = "is overturned" if found is Outcome.FAILS else "comes to hold"
            clauses.append(f"{verb} under {under(rows)}")
    if unknown := [quoted(row.name) for row in others if row.reason]:
        clauses.append(f"cannot be judged under {all_of(unknown)}")
    return f"It {'; it '.join(clauses)}."


def _along_values(one: Comparison, result: xr.Dataset) -> Iterator[str]:
    along, values = json.loads(result.attrs["settings"])["along"], result["value"].values
    place, reason = result["tipping_value"].item(), result["tipping_reason"].item()
    span = f"of {along} from {values.min():.4g} to {values.max():.4g}"
    told = [row.outcome for row in one.rows[1:] if row.outcome in (Outcome.HOLDS, Outcome.FAILS)]
    if np.isnan(place) and reason:
        yield f"No flip was found at values {span}, but {reason}."
    elif np.isnan(place):
        yield f"It {VERBS[one.rows[1].outcome]} at every value {span}."
    else:
        probabilities = result["mean"].values
        above = np.clip(np.searchsorted(values, place), 1, len(values) - 1)
        side = "above" if probabilities[above] > probabilities[above - 1] else "below"
        tipping = with_error(place, result["tipping_value_mcse"].item())
        yield f"It flips at {along} = {tipping}, and holds {side} that."
        if sum(a is not b for a, b in pairwise(told)) > 1:
            yield "It flips again farther from the nominal value."
        if reason:
            yield f"That is unreliable: {reason}."
