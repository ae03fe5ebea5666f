"""What `what_if` or `sweep` did and found, for a paper. It says only what was shown."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import xarray as xr

from pymc_sensitivity.results.comparison import (
    Comparison,
    Outcome,
    Row,
    interval_name,
    leading,
    main_quantities,
)
from pymc_sensitivity.results.decisions import statement
from pymc_sensitivity.results.migrate import kind_of
from pymc_sensitivity.results.names import all_of, quoted
from pymc_sensitivity.results.schema import Kind

# Where no quantity was asked for by name, so many are described, and scalars if there are any.
_DESCRIBED = 4
_METHODS = {
    "reweighted": "by importance reweighting of the nominal draws",
    "moved": "by Hamiltonian Monte Carlo started from the nominal draws",
    "refit": "by refitting the model",
    "second fit": "from a separate fit",
}


def write_up(result: xr.Dataset, compared: list[Comparison]) -> str:
    scalars = int((result["quantity"] == result["quantity_variable"]).sum())
    count = 0 if main_quantities(result).any() else min(scalars or _DESCRIBED, _DESCRIBED)
    labels = set(leading(result, count)["quantity"].values)
    described = [one for one in compared if one.quantity in labels or one.is_ratio]
    is_sweep = kind_of(result) is Kind.SWEEP
    sentences = list(_sweep_methods(result) if is_sweep else _methods(result, compared))
    for one in sorted(described, key=lambda one: np.isfinite(one.required)):
        if np.isfinite(one.required):
            sentences.append(str(statement(one, result)))
        elif one.rows[0].reason:
            sentences.append(f"No result is given for {one.title()}: {one.rows[0].reason}.")
        else:
            sentences.append(_range(one, interval_name(result), is_sweep))
            sentences += _intervals(one, is_sweep)
    # A sweep's sentences call only the nominal analysis too close.
    worded = [row for one in described for row in one.rows[: 1 if is_sweep else None]]
    if any(row.outcome is Outcome.TOO_CLOSE for row in worded):
        sentences.append("Too close to call means within two Monte Carlo errors of the threshold.")
    if any(one.statistic == "probability" and one.rows[0].mcse >= 0 for one in described):
        sentences.append("Figures after ± are Monte Carlo standard errors.")
    sentences += _unanswered_values(result) if is_sweep else _unanswered(compared)
    if rest := len(compared) - len(described):
        sentences.append(f"The table gives {_counted(rest, 'more quantity', 'more quantities')}.")
    return " ".join(sentences)


def nominal_priors(result: xr.Dataset) -> list[str]:
    """Those that some alternative changes, as distributions. Format 1 does not record them."""
    stored = json.loads(result.attrs.get("nominal_priors", "{}"))
    names = result["alternative"].values if "alternative" in result.dims else stored
    return list(dict.fromkeys(prior for name in names for prior in stored.get(name, ())))


def _methods(result: xr.Dataset, compared: list[Comparison]) -> Iterator[str]:
    names = result["alternative"].values.tolist()
    written = [
        name if name == meaning else f"{quoted(name)} ({meaning})"
        for name, meaning in zip(names, result["description"].values, strict=True)
    ]
    nominal = f" ({all_of(priors)})" if (priors := nominal_priors(result)) else ""
    yield (
        f"We compared the nominal analysis{nominal} with "
        f"{_counted(len(names), 'alternative', 'alternatives')}, using pymc-sensitivity "
        f"{result.attrs['package_version']}: {all_of(written)}."
    )
    by_method = defaultdict(list)
    for at, (name, method) in enumerate(zip(names, result["method"].values, strict=True)):
        if not all(one.rows[at + 1].reason for one in compared):
            by_method[_METHODS.get(method, f"by the method {method}")].append(quoted(name))
    ways = [
        how if len(own) == len(names) else f"{how} for {all_of(own)}"
        for how, own in by_method.items()
    ]
    if ways:
        yield f"The posterior was obtained {'; '.join(ways)}."


def _sweep_methods(result: xr.Dataset) -> Iterator[str]:
    settings, values = json.loads(result.attrs["settings"]), result["value"].values
    yield (
        f"We varied {settings['along']} from {values.min():.4g} to {values.max():.4g} (nominal "
        f"value {settings['nominal_value']:.4g}), using pymc-sensitivity "
        f"{result.attrs['package_version']}."
    )
    used = " and ".join(_METHODS[name] for name in dict.fromkeys(result["method"].values))
    yield f"The posterior at {len(values)} values was obtained {used}."


def _place(row: Row, is_sweep: bool) -> str:
    return f"at {row.name}" if is_sweep else f"under {quoted(row.name)}"


def _range(one: Comparison, interval: str, is_sweep: bool) -> str:
    nominal, *others = one.rows
    value = one.written(nominal)
    if one.statistic != "probability":
        kind, ends = "prediction" if one.is_prediction else "credible", one.ends(nominal)
        value = f"{one.estimate(nominal)} ({interval} {kind} interval {' to '.join(ends)})"
    start = f"The {one.estimand} of {one.title()} is {value} in the nominal analysis"
    answered = sorted((row for row in others if not row.reason), key=lambda row: row.estimate)
    if not answered:
        return f"{start}."
    low, high = (f"{one.written(answered[at])} {_place(answered[at], is_sweep)}" for at in (0, -1))
    if len(answered) == 1:
        return f"{start}, and {low}."
    which = "the values" if is_sweep else "the alternatives"
    if len(answered) < len(others):
        which += " that could be answered"
    return f"{start}; over {which} it ranges from {low} to {high}."


def _intervals(one: Comparison, is_sweep: bool) -> Iterator[str]:
    """What the range of the estimates leaves unsaid: the widest interval, and any side changed."""
    nominal, *others = one.rows
    answered = [row for row in others if row.lower < row.upper]
    if not answered:
        return

    def width(row: Row, errors: float = 0) -> float:
        ends = np.array([row.lower, row.upper])
        ends += errors * np.nan_to_num(row.end_errors) * np.array([-1, 1])
        return float(ends[1] / ends[0] if one.is_ratio and ends[0] > 0 else ends[1] - ends[0])

    ordered, widest = sorted(answered, key=lambda row: row.estimate), max(answered, key=width)
    given = max(width(row, 1) for row in (nominal, ordered[0], ordered[-1]))
    if width(widest, -1) > given:  # So that Monte Carlo error alone singles none out.
        yield f"The widest interval is {one.interval(widest)}, {_place(widest, is_sweep)}."
    null = int(one.is_ratio)
    includes = nominal.lower < null < nominal.upper
    if crossed := [row for row in answered if (row.lower < null < row.upper) != includes]:
        where = "under " + all_of([f"{quoted(row.name)} {one.interval(row)}" for row in crossed])
        if is_sweep:
            where = _runs(others, crossed)
        verb = "excludes" if includes else "includes"
        yield f"The interval {verb} {null} {where}, unlike the nominal one."


def _runs(rows: list[Row], chosen: list[Row]) -> str:
    """Neighbouring values of a sweep, by the first and the last."""
    runs = ([row.name for row in run] for kept, run in groupby(rows, chosen.__contains__) if kept)
    return all_of([f"from {run[0]} to {run[-1]}" if run[1:] else f"at {run[0]}" for run in runs])


def _unanswered_values(result: xr.Dataset) -> Iterator[str]:
    if lost := int((~result["reliable"]).any("quantity").sum()):
        yield f"At {lost} of the values, some result could not be obtained reliably."


def _unanswered(compared: list[Comparison]) -> Iterator[str]:
    usable = [one for one in compared if not one.rows[0].reason]
    for rows in zip(*(one.rows[1:] for one in usable), strict=True):
        lost = [(one, row) for one, row in zip(usable, rows, strict=True) if row.reason]
        if not lost:
            continue
        titles = [one.title() for one, _ in lost]
        what = all_of(titles) if len(lost) <= _DESCRIBED else f"{len(lost):,} quantities"
        which = "" if len(lost) == len(usable) else f" for {what}"
        first, *others = dict.fromkeys(row.reason for _, row in lost)
        why = f"{first}; the table gives the other reasons" if others else first
        yield f"No reliable result was obtained{which} under {quoted(rows[0].name)} ({why})."


def _counted(count: int, one: str, many: str) -> str:
    return f"one {one}" if count == 1 else f"{count:,} {many}"
