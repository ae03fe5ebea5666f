"""Which rows of a result a figure has room for."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.folding import unfolded
from pymc_sensitivity.results.verdict import SENSITIVE, judge
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints

_PLURALS = {"prior": "priors", "quantity": "quantities"}
#: Which priors and which quantities. A copy of the result itself would double its memory.
View = tuple[Bools, Bools]


def first_view(whole: xr.Dataset, counts: tuple[Any, Any], priors: Any, quantities: Any) -> View:
    """Fold single effects, unless some were selected or the count of their kind is unlimited."""
    pairs = zip(counts, (priors, quantities), strict=True)
    return unfolded(whole, *(n is not None and all(s is None for s in own) for n, own in pairs))


def most_pressing(group: xr.Dataset, view: View, priors: Any, quantities: Any) -> xr.Dataset:
    """Keep at most so many priors and quantities of a view, in their order; None keeps all.

    Sensitive pairs come first, and no variable's elements crowd out another variable.
    """
    check_count("top", priors)
    check_count("max_quantities", quantities)
    if not group["norm"].size:
        raise SensitivityError("There is nothing to plot: no selected prior was assessed.")
    verdicts = judge(group)
    sd = group["posterior_sd"].values
    size = np.nan_to_num(group["norm"].values / np.where(np.isfinite(sd) & (sd > 0), sd, np.nan))
    # A verdict outranks any norm, since a harmless vague prior has a large one.
    score = np.where(np.isnan(verdicts.reach), -1 / (1 + size), verdicts.reach)
    score, sensitive = score[np.ix_(*view)], verdicts.code[np.ix_(*view)] == SENSITIVE
    rows, columns = map(np.flatnonzero, view)
    single = group["role"].values[rows] == "random effect"
    top = _leaders(score, sensitive, group["prior_variable"].values[rows], single, priors)
    variables = group["quantity_variable"].values[columns]
    # Decisions first, and single effects last.
    minor = np.where(
        group["decision_probability"].notnull(), -1, group["quantity_role"] == "effect"
    )
    first = _leaders(score[top].T, sensitive[top].T, variables, minor[columns], quantities)
    return group.isel(prior=rows[top], quantity=columns[first])


def _leaders(
    score: Floats, sensitive: np.ndarray, variables: np.ndarray, minor: np.ndarray, count: Any
) -> Ints:
    order = np.argsort(-score.max(axis=1), kind="stable")
    repeat = pd.Series(order).groupby(variables[order]).cumcount().to_numpy()
    calm = ~sensitive.any(axis=1)[order]
    return np.sort(order[np.lexsort((calm, repeat // 2, minor[order]))][:count])


def check_count(argument: str, count: Any) -> None:
    if count is not None and not (isinstance(count, Integral) and int(count) > 0):
        raise SensitivityError(f"{argument} must be a positive integer or None, not {count!r}.")


def left_off(view: View, **shown: int) -> str:
    """Say how much a figure shows of the first view of a result, if not all of the result."""
    sizes = {dim: kept.sum() for dim, kept in zip(_PLURALS, view, strict=True)}
    parts = [
        f"{count} of {sizes[dim]:,} {_PLURALS[dim]}"
        for dim, count in shown.items()
        if count < sizes[dim]
    ]
    notes = [f"Showing {' and '.join(parts)}"] if parts else []
    if not all(kept.all() for kept in view):
        notes.append("Single random effects are left out")
    return ". ".join(notes)
