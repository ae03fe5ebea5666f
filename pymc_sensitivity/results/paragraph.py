"""What `what_if` did and found, in sentences for a paper. They say only what was shown."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import xarray as xr

from pymc_sensitivity.results.comparison import (
    Comparison,
    Outcome,
    Row,
    comparisons,
    interval_name,
    leading,
    main_quantities,
)
from pymc_sensitivity.results.names import listed

# Where no quantity was asked for by name, so many are described, and scalars if there are any.
_DESCRIBED = 4
METHODS = {
    "reweighted": "by importance reweighting of the nominal draws",
    "moved": "by Hamiltonian Monte Carlo started from the nominal draws",
    "refit": "by refitting the model",
    "second fit": "from a separate fit",
}
_VERBS = {
    Outcome.HOLDS: "held",
    Outcome.FAILS: "did not hold",
    Outcome.TOO_CLOSE: "was too close to call",
}


def write_up(result: xr.Dataset, compared: list[Comparison]) -> str:
    scalars = int((result["quantity"] == result["quantity_variable"]).sum())
    count = 0 if main_quantities(result).any() else min(scalars or _DESCRIBED, _DESCRIBED)
    labels = set(leading(result, count)["quantity"].values)
    described = [one for one in compared if one.quantity in labels or one.is_ratio]
    sentences = list(_methods(result, compared))
    for one in sorted(described, key=lambda one: np.isfinite(one.required)):
        if one.rows[0].reason:
            sentences.append(f"No result is given for {one.title()}: {one.rows[0].reason}.")
        elif np.isfinite(one.required):
            sentences += _decision(one)
        else:
            sentences.append(_range(one, interval_name(result)))
            sentences += _intervals(one)
    if any(row.outcome is Outcome.TOO_CLOSE for one in described for row in one.rows):
        sentences.append("Too close to call means within two Monte Carlo errors of the threshold.")
    if any(one.statistic == "probability" and one.rows[0].mcse >= 0 for one in described):
        sentences.append("Figures after ± are Monte Carlo standard errors.")
    sentences += _unanswered(compared)
    if rest := len(compared) - len(described):
        sentences.append(f"The table gives {_counted(rest, 'more quantity', 'more quantities')}.")
    return " ".join(sentences)


def decision_findings(result: xr.Dataset) -> list[str]:
    """Whether each decision holds under each alternative."""
    decisions = comparisons(result.isel(quantity=result["decision_probability"].notnull().values))
    return [
        f"The decision {_quoted(one.quantity)} cannot be judged: {one.rows[0].reason}."
        if one.rows[0].reason
        else " ".join(_decision(one))
        for one in decisions
    ]


def nominal_priors(result: xr.Dataset) -> list[str]:
    """Those that some alternative changes, as distributions. Format 1 does not record them."""
    stored = json.loads(result.attrs.get("nominal_priors", "{}"))
    names = result["alternative"].values
    return list(dict.fromkeys(prior for name in names for prior in stored.get(name, ())))


def _methods(result: xr.Dataset, compared: list[Comparison]) -> Iterator[str]:
    names = result["alternative"].values.tolist()
    written = [
        name if name == meaning else f"{_quoted(name)} ({meaning})"
        for name, meaning in zip(names, result["description"].values, strict=True)
    ]
    nominal = f" ({_all_of(priors)})" if (priors := nominal_priors(result)) else ""
    yield (
        f"We compared the nominal analysis{nominal} with "
        f"{_counted(len(names), 'alternative', 'alternatives')}, using pymc-sensitivity "
        f"{result.attrs['package_version']}: {_all_of(written)}."
    )
    by_method = defaultdict(list)
    for at, (name, method) in enumerate(zip(names, result["method"].values, strict=True)):
        if not all(one.rows[at + 1].reason for one in compared):
            by_method[METHODS.get(method, f"by the method {method}")].append(_quoted(name))
    ways = [
        how if len(own) == len(names) else f"{how} for {_all_of(own)}"
        for how, own in by_method.items()
    ]
    if ways:
        yield f"The posterior was obtained {'; '.join(ways)}."


def _range(one: Comparison, interval: str) -> str:
    nominal, *others = one.rows
    value = one.written(nominal)
    if one.statistic != "probability":
        ends = " to ".join(one.ends(nominal))
        value = f"{one.estimate(nominal)} ({interval} credible interval {ends})"
    start = f"The posterior {one.statistic} of {one.title()} was {value} in the nominal analysis"
    answered = sorted((row for row in others if not row.reason), key=lambda row: row.estimate)
    if not answered:
        return f"{start}."
    low, high = answered[0], answered[-1]
    if len(answered) == 1:
        return f"{start}, and {one.written(low)} under {_quoted(low.name)}."
    which = "" if len(answered) == len(others) else " that could be answered"
    return (
        f"{start}; over the alternatives{which} it ranged from {one.written(low)} under "
        f"{_quoted(low.name)} to {one.written(high)} under {_quoted(high.name)}."
    )


def _intervals(one: Comparison) -> Iterator[str]:
    """What the range of the estimates leaves unsaid: the widest interval, and any side changed."""
    nominal, *others = one.rows
    answered = sorted((row for row in others if row.lower < row.upper), key=lambda r: r.estimate)
    if not answered:
        return

    def width(row: Row) -> float:
        return row.upper / row.lower if one.is_ratio and row.lower else row.upper - row.lower

    widest = max([nominal, answered[0], answered[-1], *answered], key=width)
    if widest not in (nominal, answered[0], answered[-1]):
        yield f"The widest interval was {one.interval(widest)}, under {_quoted(widest.name)}."
    null = int(one.is_ratio)
    includes = nominal.lower < null < nominal.upper
    if crossed := [row for row in answered if (row.lower < null < row.upper) != includes]:
        under = _all_of([f"{_quoted(row.name)} {one.interval(row)}" for row in crossed])
        verb = "excluded" if includes else "included"
        yield f"The interval {verb} {null} under {under}, unlike the nominal one."


def _decision(one: Comparison) -> Iterator[str]:
    nominal, *others = one.rows
    yield (
        f"The decision {_quoted(one.quantity)}, which needs a posterior probability of at least "
        f"{one.required:g}, {_VERBS[nominal.outcome]} in the nominal analysis "
        f"({one.written(nominal)})."
    )

    def under(rows: Iterable[Row]) -> str:
        return _all_of([f"{_quoted(row.name)} ({one.written(row)})" for row in rows])

    if len(others) > 1 and all(row.outcome is nominal.outcome for row in others):
        low, *_, high = sorted(others, key=lambda row: row.estimate)
        span = f"from {one.written(low)} to {one.written(high)}"
        yield f"The same was true under every alternative, with probabilities {span}."
        return
    clauses = []
    for found, verb in _VERBS.items():
        if rows := [row for row in others if row.outcome is found]:
            if {found, nominal.outcome} == {Outcome.HOLDS, Outcome.FAILS}:
                verb = "was overturned" if found is Outcome.FAILS else "came to hold"
            clauses.append(f"{verb} under {under(rows)}")
    if unknown := [_quoted(row.name) for row in others if row.reason]:
        clauses.append(f"could not be judged under {_all_of(unknown)}")
    yield f"It {'; it '.join(clauses)}."


def _unanswered(compared: list[Comparison]) -> Iterator[str]:
    usable = [one for one in compared if not one.rows[0].reason]
    for rows in zip(*(one.rows[1:] for one in usable), strict=True):
        lost = [(one, row) for one, row in zip(usable, rows, strict=True) if row.reason]
        if not lost:
            continue
        titles = [one.title() for one, _ in lost]
        what = _all_of(titles) if len(lost) <= _DESCRIBED else f"{len(lost):,} quantities"
        which = "" if len(lost) == len(usable) else f" for {what}"
        first, *others = dict.fromkeys(row.reason for _, row in lost)
        why = f"{first}; the table gives the other reasons" if others else first
        yield f"No reliable result was obtained{which} under {_quoted(rows[0].name)} ({why})."


def _quoted(name: str) -> str:
    return f"“{name}”"


def _counted(count: int, one: str, many: str) -> str:
    return f"one {one}" if count == 1 else f"{count:,} {many}"


def _all_of(items: list[str]) -> str:
    return listed(items, most=len(items))
