"""The table of which prior matters to which result."""

import json
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.analyses import ANALYSES, read_analysis
from pymc_sensitivity.results.conflict import causes, conflict_sentences
from pymc_sensitivity.results.diagnosis import Diagnoses, Diagnosis
from pymc_sensitivity.results.findings import conclusions, prior_findings
from pymc_sensitivity.results.folding import about_folded, unfolded
from pymc_sensitivity.results.largest_rows import LargestRows
from pymc_sensitivity.results.migrate import kind_of
from pymc_sensitivity.results.predictive import select_observations
from pymc_sensitivity.results.schema import STATISTICS, Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, select
from pymc_sensitivity.results.table import SummaryTable, WordyTable
from pymc_sensitivity.results.trace import read_result
from pymc_sensitivity.results.verdict import (
    NOT_ASSESSED,
    VERDICTS,
    Verdicts,
    deciding_shifts,
    judge,
)
from pymc_sensitivity.stats.thresholds import SENSITIVE_SHIFT

#: The quantity label of a prior that was not assessed.
EVERY_QUANTITY = "(all)"
# Each pair of variables shows this many rows before any pair shows more.
_ROWS_BEFORE_REPEATS = 3


@checked
def summary(
    idata: Any,
    *,
    top: int | None = 20,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    prior_coords: Coords = None,
) -> pd.DataFrame:
    """Tabulate which prior matters to which result, most sensitive first.

    Parameters
    ----------
    idata : InferenceData, DataTree, Dataset or path
        A trace that has been through `compute_sensitivity`, or its `sensitivity` group. Or what
        `what_if`, `tipping_point` or another further analysis returned, for a table of its main
        figures, in which unreliable ones are withheld.
    top : int or None, default 20
        How many pairs to show; None for all. Priors that were not assessed are always added.
        With a number, single random effects are left out unless they are selected.
    var_names, filter_vars, coords : optional
        Select quantities, as in ArviZ.
    prior_var_names, prior_coords : optional
        Select priors.

    Returns
    -------
    DataFrame
        Indexed by `(prior, quantity)`. `norm` and `shift` are in the quantity's units, each with
        its Monte Carlo error. `shift` is the largest move, beside its limit, of a `statistic` under
        an ordinary `edit` of the prior, and `shift_sds` is that move in posterior sds, or for a
        probability on the probit scale. `cause` is "conflict" if the prior conflicts with the data,
        "weak data" if the result is sensitive to a prior that does not, and else empty. `diagnosis`
        starts with "sensitive", "unreliable", "robust" or "not assessed", and rows come in that
        order, with single random effects last. It prints its findings first: whether each
        decision holds, and which priors matter.

    Examples
    --------
    >>> table = pms.summary(idata, top=None)
    >>> table[table["diagnosis"].str.startswith("sensitive")]
    """
    if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or top < 0):
        raise SensitivityError(f"top must be a number of rows, or None for all, not {top!r}.")
    selection: dict[str, Any] = {
        "var_names": var_names,
        "filter_vars": filter_vars,
        "coords": coords,
    }
    priors: dict[str, Any] = {"prior_var_names": prior_var_names, "prior_coords": prior_coords}
    if kind_of(idata) in ANALYSES:
        return _analysis_table(idata, top, selection, priors)
    group = select(read_result(idata), **selection, **priors)
    whole, verdicts = group, judge(group)
    folds = (
        top is not None and all(v is None for v in own.values()) for own in (priors, selection)
    )
    rows, columns = unfolded(whole, *folds)
    about = about_folded(whole, verdicts, rows, columns)
    if about:
        group = whole.drop_dims("point").isel(prior=rows, quantity=columns)
        verdicts = Verdicts(*(part[np.ix_(rows, columns)] for part in verdicts))
    single = group["role"].values == "random effect"
    pairs = _ranked(group, verdicts, np.flatnonzero(~single), top)
    if top is None or pairs.shape[1] < top:
        pairs = np.hstack([pairs, _single_effects(group, np.flatnonzero(single), top)])[:, :top]
    table = _table(group, verdicts, *pairs)
    table.lead = (
        *map(str, conclusions(group)),
        " ".join(filter(None, [prior_findings(group, verdicts.code), about])),
        *conflict_sentences(group),
    )
    table.notes = _notes(group, verdicts.code[~single], pairs.shape[1])
    return table


def _analysis_table(
    source: Any, top: int | None, selection: dict[str, Any], priors: dict[str, Any]
) -> WordyTable:
    kind, analysis, result = read_analysis(source)
    if "prior" not in analysis.dims and any(value is not None for value in priors.values()):
        raise SensitivityError(f"The result of {kind} has no rows of priors to select.")
    if "observation" in analysis.dims:
        result = select_observations(result, **selection)
    else:
        result = select(result, **selection, **priors)
    if kind is Kind.SWEEP:  # Its rows are many, and printing keeps only the first.
        result = result.sortby(result["decision_probability"].isnull())
    rows = LargestRows(analysis, result, top)
    present = [name for name in analysis.in_summary if name in result]
    names = [*analysis.dims, *present, "reliable", "reason"]
    table = WordyTable({name: rows[name] for name in names}).set_index(list(analysis.dims))
    skipped = json.loads(result.attrs.get("not_assessed", "{}"))
    table.lead = tuple(map(str, analysis.findings(result)))
    table.notes = (
        *filter(None, [_showing(len(rows), rows.total, "rows")]),
        *(f"Not assessed: {name} ({why})." for name, why in skipped.items()),
    )
    return table


def _showing(n_shown: int, total: int, unit: str) -> str:
    return (
        f"Showing {n_shown:,} of {total:,} {unit}; top=None gives all." if n_shown < total else ""
    )


def _ranked(
    group: xr.Dataset, verdicts: Verdicts, rows: NDArray[Any], top: int | None
) -> NDArray[Any]:
    """Order pairs by verdict. Within one, each prior leads once, and no two variables crowd out
    the rest. A prior's leading pair is among the `top`, unless half of those would be such."""
    code, size = verdicts.code[rows], np.nan_to_num(verdicts.reach[rows], nan=-1)
    priors, _ = pd.factorize(group["prior_variable"].values[rows])
    quantities, names = pd.factorize(group["quantity_variable"].values)
    role = pd.Index(["named", "main", "effect"]).get_indexer(group["quantity_role"].values)
    role[group["decision_probability"].notnull().values] = -1
    order = np.lexsort((-size.ravel(), np.tile(role, len(rows)), code.ravel()))
    row, quantity = np.unravel_index(order, code.shape)
    code = code.ravel()[order]

    def seen(key: NDArray[Any]) -> NDArray[Any]:
        """How often each key has come before."""
        order, counts = np.argsort(key, kind="stable"), np.empty(len(key), int)
        counts[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
        return counts

    with_code = priors[row] * len(VERDICTS) + code
    repeats = seen(with_code * len(names) + quantities[quantity]) >= _ROWS_BEFORE_REPEATS
    ranked = np.lexsort((repeats, seen(with_code) > 0, code))
    if top is not None:
        leads = np.flatnonzero(seen(priors[row[ranked]]) == 0)[: top // 2]
        ranked = ranked[np.sort(pd.unique(np.r_[leads, : min(top, len(ranked))])[:top])]
    return np.stack([rows[row[ranked]], quantity[ranked]])


def _single_effects(group: xr.Dataset, rows: NDArray[Any], top: int | None) -> NDArray[Any]:
    """Order single random effects by norm, with their influence on their own kind last."""
    with np.errstate(all="ignore"):
        size = group["norm"].values[rows] / group["posterior_sd"].values
    size = np.nan_to_num(size, nan=0, posinf=0)
    # A quantity of the same variable, or one indexed alike, is the effect under another name.
    own = np.zeros(size.shape, bool)
    for part in ("variable", "index"):
        both = [group[f"prior_{part}"].values[rows], group[f"quantity_{part}"].values]
        codes, _ = pd.factorize(np.concatenate(both))
        own |= codes[: len(rows), None] == codes[len(rows) :]
    key = np.where(own, 1 / (1 + size), -size).ravel()
    first = np.arange(key.size)
    if top is not None and top < key.size:
        first = np.flatnonzero(key <= np.partition(key, top)[top])
    row, quantity = np.unravel_index(first[np.argsort(key[first], kind="stable")], size.shape)
    return np.stack([rows[row], quantity])


def _table(
    group: xr.Dataset, verdicts: Verdicts, priors: NDArray[Any], quantities: NDArray[Any]
) -> SummaryTable:
    skipped = json.loads(group.attrs.get("not_assessed", "{}"))
    pair = priors, quantities
    edited = verdicts.quoted[pair]
    shift, mcse, in_units = deciding_shifts(group, verdicts, *pair)
    statistic = np.array(STATISTICS, object)[verdicts.statistic[pair]]
    numbers = {
        "norm": group["norm"].values[pair],
        "norm_mcse": group["norm_mcse"].values[pair],
        "shift": shift,
        "shift_mcse": mcse,
        "shift_sds": in_units,
    }
    words = {
        "edit": np.where(edited, group["edit"].values[verdicts.edit[pair]], ""),
        "statistic": np.where(edited, statistic, ""),
        "cause": causes(group, priors, verdicts.code[pair]),
    }
    diagnoses = list(map(Diagnoses(group, verdicts).of, priors.tolist(), quantities.tolist()))
    diagnoses += [Diagnosis(VERDICTS[NOT_ASSESSED], reason) for reason in skipped.values()]
    labels = [
        [*group["prior"].values[priors].tolist(), *skipped],
        group["quantity"].values[quantities].tolist() + [EVERY_QUANTITY] * len(skipped),
    ]
    return SummaryTable(
        {
            **{name: np.append(part, [np.nan] * len(skipped)) for name, part in numbers.items()},
            **{name: part.tolist() + [""] * len(skipped) for name, part in words.items()},
            "diagnosis": list(map(str, diagnoses)),
        },
        index=_index(labels),
    )


def _index(labels: list[list[str]]) -> pd.MultiIndex:
    codes, levels = zip(*(pd.factorize(pd.Index(part)) for part in labels), strict=True)
    return pd.MultiIndex(levels, codes, names=["prior", "quantity"])


def about_shifts(group: xr.Dataset) -> str:
    """The limits that make a pair sensitive."""
    limits = (
        f"Sensitive means {SENSITIVE_SHIFT['mean']} sds for the mean or sd, or "
        f"{SENSITIVE_SHIFT['lower']} for an end of the 95% interval."
    )
    if "edit_probit_shift" not in group:
        return limits
    return f"{limits} A probability's shift is on the probit scale, with the mean's limit."


def _notes(group: xr.Dataset, codes: NDArray[Any], n_shown: int) -> tuple[str, ...]:
    counts = np.bincount(codes.ravel(), minlength=len(VERDICTS))
    tally = ", ".join(f"{n:,} {name}" for name, n in zip(VERDICTS, counts, strict=True) if n)
    singles = group["norm"].size - codes.size
    counted = [f"Verdicts: {tally or 'none'}."]
    if singles:
        counted.append(f"Single random effects make {singles:,} more pairs, judged by family.")
    counted.append(_showing(n_shown, group["norm"].size, "pairs"))
    notes = [" ".join(filter(None, counted))]
    meaning = "shift_sds: how far an ordinary edit moves that statistic, in posterior sds."
    notes.append(f"{meaning} {about_shifts(group)}")
    if left_out := json.loads(group.attrs.get("quantities_left_out", "{}")):
        notes.append(f"Not among the quantities: {', '.join(left_out)}.")
    if untested := json.loads(group.attrs.get("settings", "{}")).get("draws_untested"):
        notes.append(f"Not all draws could be checked against the model: {untested}.")
    return tuple(notes)
