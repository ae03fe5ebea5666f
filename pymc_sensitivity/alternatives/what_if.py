"""The posterior under named alternative priors."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pymc_sensitivity.alternatives.alternative import read_alternatives
from pymc_sensitivity.alternatives.engine import Answer, Engine, Refit
from pymc_sensitivity.alternatives.shifts import STATISTICS, Shifts
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.quantities import select_quantities
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, label_coords
from pymc_sensitivity.stats.doubts import joined
from pymc_sensitivity.stats.monte_carlo import (
    Estimate,
    jackknife_error,
    leave_one_out,
    refuse_few_draws,
    stacked,
)

_PAIR = ("alternative", "quantity")


def what_if(
    idata: Any,
    alternatives: Any,
    *,
    model: Any = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    quantities: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    refit: Refit = False,
    sample_kwargs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Estimate the posterior under other priors by reweighting the draws.

    Parameters
    ----------
    idata : InferenceData or DataTree
    alternatives : dict, list of dict, or dict of dict
        Each maps free variables, or elements such as ``"mu[active]"``, to a ``.dist``. For a
        variable with random parents, a distribution replaces its standardised noise, and a function
        of the parents replaces its whole conditional. Or it is a second fit: a trace, or
        ``(trace, model)``. An outer dict names the alternatives.
    model : pymc.Model or bambi.Model, optional
        Defaults to the model in context.
    var_names, filter_vars, coords, quantities : optional
        The quantities of interest, as in `compute_sensitivity`.
    prob : float, default 0.95
        The mass of the central interval from `lower` to `upper`.
    refit : bool or "always", default False
        Sample the edited model where reweighting cannot be trusted, or for every alternative.
    sample_kwargs : dict, optional
        Passed to ``pm.sample`` in a refit.

    Returns
    -------
    Dataset
        Over `(alternative, quantity)`: `mean`, `sd`, `lower`, `median` and `upper` under the
        alternative; the mean's `shift` and its first-order prediction `linear_shift`; `sd_shift`
        and the like; `reliable` and `reason`. Over `alternative`: `pareto_k` and
        `log_bayes_factor` (alternative over nominal). Each shift has an `_mcse`.

    Examples
    --------
    >>> result = pms.what_if(idata, {"tau": pm.HalfNormal.dist(1)}, model=model)
    >>> pms.summary(result)
    """
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise SensitivityError(f"prob must be a number between 0 and 1, not {prob!r}.")
    fit = bind(idata, model)
    refuse_few_draws(fit.n_rows)
    engine = Engine(fit, refit, sample_kwargs or {})
    read = read_alternatives(fit, alternatives)
    chosen = select_quantities(
        fit, var_names=var_names, filter_vars=filter_vars, coords=coords, quantities=quantities
    )
    answers = [engine.answer(alternative, chosen) for alternative in read]
    return _result(Shifts(engine, chosen, prob), answers, {"prob": prob, "refit": refit})


def _result(shifts: Shifts, answers: list[Answer], settings: dict[str, Any]) -> xr.Dataset:
    chosen, nominal = shifts.quantities, shifts.nominal
    shift = stacked([shifts.of(answer) for answer in answers])
    variables: dict[str, Any] = {}
    for at, name in enumerate(STATISTICS):
        own = replace(shift, value=shift.value[..., at], mcse=shift.mcse[..., at])
        variables[name] = _PAIR, nominal[:, at] + own.value
        variables["shift" if name == "mean" else f"{name}_shift"] = _PAIR, own
        variables[f"posterior_{name}"] = "quantity", nominal[:, at]
    variables["linear_shift"] = _PAIR, stacked([shifts.linear(answer) for answer in answers])
    variables["log_bayes_factor"] = "alternative", stacked(list(map(_log_bayes_factor, answers)))
    rows = list(map(_described, answers))
    variables |= {name: ("alternative", [row[name] for row in rows]) for name in rows[0]}
    names = [answer.alternative.name for answer in answers]
    return build_result(
        Kind.WHAT_IF,
        variables,
        {"alternative": names, **label_coords("quantity", chosen.elements)},
        main="shift",
        posterior=shifts.engine.fit.posterior,
        settings=settings,
        quantities_left_out=chosen.left_out,
        priors=dict(zip(names, map(_curves, answers), strict=True)),
    )


def _described(answer: Answer) -> dict[str, Any]:
    weights, pareto_k = answer.weights, answer.pareto_k
    if weights is not None and np.isnan(pareto_k):
        # Ties leave no tail to fit: the weights are then bounded, or all on a few draws.
        pareto_k = -np.inf if weights.trusted[0] else np.inf
    unnormalised = answer.reweighting.unnormalised if answer.reweighting else "it is a second fit"
    return {
        "pareto_k": pareto_k,
        "effective_draws": np.nan if weights is None else weights.effective_draws[0],
        "method": answer.method.value,
        "note": joined(unnormalised and f"no Bayes factor: {unnormalised}", answer.note),
        "description": answer.alternative.description,
        "replaced": ", ".join(change.replaced for change in answer.alternative.changes),
    }


def _log_bayes_factor(answer: Answer) -> Estimate:
    rival, weights = answer.reweighting, answer.weights
    if rival is None or weights is None or rival.unnormalised or not answer.weights_hold:
        return Estimate(np.nan, np.nan)
    batches, total = weights.batches, logsumexp(rival.log_weights)
    sums = batches.sums(np.exp(rival.log_weights - total))
    replicates = np.log(leave_one_out(sums) / leave_one_out(batches.sizes * 1.0))
    return Estimate(total - np.log(len(rival.log_weights)), jackknife_error(replicates))


def _curves(answer: Answer) -> dict[str, Any]:
    suffixes = {"prior": "", "noise": " (noise)", "conditional": " (given its parents)"}
    comparisons = answer.reweighting.comparisons if answer.reweighting else ()
    return {c.change.key + suffixes[c.change.replaced]: c.curves() for c in comparisons}
