"""The derivative of each posterior mean in each constant of the priors."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.decision import Decision
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.hyperparameters.derivatives import (
    MOST_ELEMENTS,
    Differentiator,
    Scores,
)
from pymc_sensitivity.hyperparameters.estimator import Estimator
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.priors.named_constants import Hyperparameter
from pymc_sensitivity.model.quantities import Quantities, select_quantities
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.results.elements import Grid, Listed
from pymc_sensitivity.results.selection import (
    Coords,
    FilterVars,
    Names,
    Selector,
    as_list,
    label_coords,
)
from pymc_sensitivity.stats.chunks import by_columns
from pymc_sensitivity.stats.doubts import Cause, Doubt, caused_by
from pymc_sensitivity.stats.monte_carlo import (
    Estimate,
)

#: The most pairs of a hyperparameter's element and a quantity in one result.
MOST_DERIVATIVES = 2_000_000
_PAIR = ("hyperparameter", "quantity")
_log = logging.getLogger("pymc.sensitivity")


@checked
def hyperparameter_sensitivity(
    idata: Any,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    quantities: Mapping[str, Any] | None = None,
    decisions: Mapping[str, Decision] | None = None,
    model: Any = None,
) -> xr.Dataset:
    """Differentiate each posterior mean in each constant of the priors, with no refit.

    Parameters
    ----------
    idata : InferenceData or DataTree
        The trace. It is not changed.
    var_names, filter_vars, coords, quantities, decisions : optional
        Choose quantities, as in `compute_sensitivity`.
    prior_var_names : str or list of str, optional
        Free variables ("tau"), single hyperparameters ("tau.sigma") or the names of `pm.Data`.
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.

    Returns
    -------
    xarray.Dataset
        Over (hyperparameter, quantity): `derivative`, `derivative_mcse`, `reliable`, `reason`, and
        `shift_sds`, the first-order move of the mean in posterior sds when the hyperparameter
        rises from its `value` by one `step`. The attribute `not_assessed` gives the reason for
        each hyperparameter that has no row.

    Examples
    --------
    >>> result = pms.hyperparameter_sensitivity(idata, model=model, var_names="g1")
    >>> result["derivative"].sel(hyperparameter="mu.sigma", quantity="g1")
    """
    fit = bind(idata, model)
    differentiator = Differentiator(fit)
    known = [*differentiator.dists, *(hyper.name for hyper in differentiator.hyperparameters)]
    selector = Selector(list(dict.fromkeys(known)), prior_var_names, prefix="prior_")
    asked = as_list(prior_var_names)
    chosen = _choose(differentiator, selector.variables, asked)
    n_rows = sum(hyper.value.size for hyper in chosen)
    selected = select_quantities(
        fit,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        quantities=quantities,
        decisions=decisions,
        n_priors=n_rows,
    )
    if n_rows * len(selected.elements) > MOST_DERIVATIVES:
        raise SensitivityError(
            f"{n_rows:,} hyperparameters by {len(selected.elements):,} quantities is more than "
            f"{MOST_DERIVATIVES:,} pairs. Choose at most {MOST_DERIVATIVES // n_rows:,} quantities."
        )
    with np.errstate(all="ignore"):  # A quantity that is not finite is reported, not warned of.
        estimator, rows = Estimator(fit, selected), []
        for hyper in chosen:
            users = [] if hyper.name in asked else differentiator.users(hyper)
            try:
                scores = differentiator.scores(hyper)
            except SensitivityError as error:
                differentiator.not_assessed[hyper.name] = str(error)
                continue
            scores = _narrowed(fit, scores, selector, [hyper.name, *users])
            try:
                if scores.elements:
                    rows.append(_Rows(hyper, scores, estimator.derivative(hyper, scores)))
            except SensitivityError as error:
                differentiator.not_assessed[hyper.name] = str(error)
        if not rows:
            reasons = "".join(f" {k}: {why}." for k, why in differentiator.not_assessed.items())
            raise SensitivityError(f"No constant of the chosen priors can be varied.{reasons}")
        skipped = {"Not assessed": differentiator.not_assessed, "Left out": selected.left_out}
        for heading, why in skipped.items():
            if why:
                _log.info("%s: %s.", heading, ", ".join(f"{k} ({v})" for k, v in why.items()))
        return _result(fit, rows, selected, differentiator.not_assessed)


def _choose(
    differentiator: Differentiator, kept: list[str], asked: list[str]
) -> list[Hyperparameter]:
    chosen = []
    for name in differentiator.not_assessed.keys() - kept:
        del differentiator.not_assessed[name]
    for hyper in differentiator.hyperparameters:
        keys = {hyper.name, *differentiator.users(hyper)}
        if keys.isdisjoint(kept) or f"~{hyper.name}" in asked or f"~{hyper.owner}" in asked:
            continue
        if hyper.value.size > MOST_ELEMENTS and keys.isdisjoint(asked):
            differentiator.not_assessed[hyper.name] = (
                f"{hyper.value.size:,} elements; name it in prior_var_names to include it"
            )
        else:
            chosen.append(hyper)
    return chosen


def _narrowed(fit: Fit, scores: Scores, selector: Selector, names: list[str]) -> Scores:
    """Where elements were chosen by label, the constants that enter those elements' priors."""
    names = [name for name in names if selector.labels(name)]
    if not names:
        return scores
    kept = np.zeros(len(scores.elements), bool)
    for name in names:
        if name not in fit.model.named_vars:
            kept[selector.pick(name, Listed([row.label for row in scores.elements]))] = True
            continue
        grid = Grid(name, fit.axes(name))
        shared = [dim for dim, _ in grid.axes if dim in scores.elements[0].index]
        wanted = {tuple(map(e.index.get, shared)) for e in grid.elements(selector.pick(name, grid))}
        kept |= [tuple(map(row.index.get, shared)) in wanted for row in scores.elements]
    return replace(
        scores,
        elements=list(compress(scores.elements, kept)),
        positions=scores.positions[kept],
        step=scores.step[kept],
        gradient=scores.gradient[:, kept],
    )


@dataclass(frozen=True)
class _Rows:
    hyper: Hyperparameter
    scores: Scores
    #: Shaped (element, quantity).
    derivative: Estimate


def _stacked(parts: list[Estimate]) -> Estimate:
    """The rows of several estimates, whose doubts have the same causes in the same order."""
    doubts = []
    for alike in zip(*(part.doubts for part in parts), strict=True):
        texts = [np.broadcast_to(d.text, p.value.shape) for d, p in zip(alike, parts, strict=True)]
        doubts.append(Doubt(alike[0].cause, np.concatenate(texts)))
    values, errors = [part.value for part in parts], [part.mcse for part in parts]
    return Estimate(np.concatenate(values), np.concatenate(errors), tuple(doubts))


def _result(
    fit: Fit, rows: list[_Rows], selected: Quantities, not_assessed: dict[str, str]
) -> xr.Dataset:
    derivative = _stacked([row.derivative for row in rows])
    unusable = caused_by(selected.doubts, Cause.NOT_FINITE, Cause.CONSTANT, Cause.MIXING)
    derivative = replace(derivative, doubts=(*fit.doubts, *unusable, *derivative.doubts))
    step = np.concatenate([row.scores.step for row in rows])
    value = np.concatenate([row.hyper.value.ravel()[row.scores.positions] for row in rows])
    sd = by_columns(lambda some: some.std(axis=0), selected.values)
    per_sd = step[:, None] / np.where(sd > 0, sd, np.nan)
    coords = label_coords("hyperparameter", [e for row in rows for e in row.scores.elements])
    coords |= selected.coords()
    variables: dict[str, Any] = {
        "derivative": (_PAIR, derivative),
        "shift_sds": (_PAIR, Estimate(derivative.value * per_sd, derivative.mcse * per_sd)),
        "value": ("hyperparameter", value),
        "step": ("hyperparameter", step),
        "posterior_mean": ("quantity", selected.values.mean(axis=0)),
        "posterior_sd": ("quantity", sd),
    }
    return build_result(
        Kind.HYPERPARAMETERS,
        variables,
        coords,
        main="derivative",
        posterior=fit.posterior,
        not_assessed=not_assessed,
        quantities_left_out=selected.left_out,
    )
