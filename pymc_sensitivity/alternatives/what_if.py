"""The posterior under named alternative priors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_sensitivity.alternatives.alternative import Alternative, read_alternatives
from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.alternatives.close_calls import with_decisions_settled
from pymc_sensitivity.alternatives.densities import stored_curve, worth_drawing
from pymc_sensitivity.alternatives.engine import Engine, Refit
from pymc_sensitivity.alternatives.limits import refuse_many
from pymc_sensitivity.alternatives.shifts import STATISTICS, Effect, Shifts
from pymc_sensitivity.arguments import checked
from pymc_sensitivity.decision import Decision
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.quantities import select_quantities
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.stats.arrays import Ints
from pymc_sensitivity.stats.doubts import is_doubted, joined, reasons
from pymc_sensitivity.stats.monte_carlo import Estimate, stacked

_PAIR = ("alternative", "quantity")


@checked
def what_if(
    idata: Any,
    alternatives: Any,
    *,
    model: Any = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    quantities: Mapping[str, Any] | None = None,
    decisions: Mapping[str, Decision] | None = None,
    prob: float = 0.95,
    refit: Refit = False,
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: int | None = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """Find the posterior under other priors, by reweighting the draws or by moving them.

    Parameters
    ----------
    idata : InferenceData or DataTree
    alternatives : dict, list of dict, or dict of dict
        Each maps free variables, or elements such as ``"mu[active]"``, to a ``.dist``. For a
        variable with random parents, a distribution replaces its standardised noise, and a function
        of the parents replaces its whole conditional. Or it is a second fit: a trace, or
        ``(trace, model)``. An outer dict names the alternatives. A key may also be a
        hyperparameter, a ``pm.Data``, a Deterministic, a Potential or an observed variable: see
        :doc:`alternatives`.
    model : pymc.Model or bambi.Model, optional
        Defaults to the model in context.
    var_names, filter_vars, coords, quantities, decisions : optional
        The quantities of interest, as in `compute_sensitivity`.
    prob : float, default 0.95
        The mass of the central interval from `lower` to `upper`.
    refit : bool or "always", default False
        Sample the edited model where neither way can be trusted, or for every alternative.
    sample_kwargs : dict, optional
        Passed to ``pm.sample`` in a refit.
    random_seed : int, default 0
        For moving the draws, and for a refit.
    progressbar : bool, default True
        Whether to show progress on work that takes over two seconds.

    Returns
    -------
    Dataset
        Over `(alternative, quantity)`: `mean`, `sd`, `lower`, `median` and `upper` under the
        alternative; the mean's `shift` and its first-order prediction `linear_shift`; `sd_shift`
        and the like; `reliable` and `reason`. Over `alternative`: the `method` and
        `log_bayes_factor` (alternative over nominal). Each shift has an `_mcse`.

    Examples
    --------
    >>> result = pms.what_if(idata, {"tau": pm.HalfNormal.dist(1)}, model=model)
    >>> pms.summary(result)
    """
    fit = bind(idata, model)
    read = read_alternatives(fit, alternatives)
    chosen = select_quantities(
        fit,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        quantities=quantities,
        decisions=decisions,
    )
    refuse_many(len(read), len(chosen.elements))
    shifts = Shifts(fit, chosen, prob)
    engine = Engine(fit, random_seed, refit, sample_kwargs or {}, shifts.effort)
    answers = with_decisions_settled(
        engine, shifts, engine.answers(read, progressbar, shifts.precise)
    )
    settings = {"prob": prob, "refit": refit, "random_seed": random_seed}
    named = np.array(chosen.roles) == "named"
    groups = ([answer] for answer in answers)
    return compared(shifts, groups, settings, worth_drawing(chosen, named))


class _Outcome(NamedTuple):
    """What the result needs of an answer, without its weights and draws."""

    alternative: Alternative
    effect: Effect
    linear_shift: Estimate
    log_bayes_factor: Estimate
    described: dict[str, Any]


def _outcomes(
    shifts: Shifts, groups: Iterable[list[Answer]], drawn: Sequence[int] | Ints
) -> tuple[list[_Outcome], dict[str, Any]]:
    """With some quantities' densities."""
    chosen, outcomes = shifts.quantities, []
    labels = np.array([element.label for element in chosen.elements])
    curves: dict[int, dict[str, Any]] = {
        at: {
            "nominal": stored_curve(chosen.values[:, at], None, shifts.nominal[at], shifts.prob),
            "alternatives": {},
        }
        for at in drawn
    }
    for group in groups:
        for answer, effect in zip(group, shifts.of_each(group), strict=True):
            for at, curve in _densities(shifts, answer, effect, sorted(curves)):
                curves[at]["alternatives"][answer.alternative.name] = curve
            outcomes.append(
                _Outcome(
                    answer.alternative,
                    replace(effect, draws=None),
                    shifts.linear(answer),
                    answer.log_bayes_factor,
                    _described(answer, effect, labels),
                )
            )
    return outcomes, {chosen.elements[at].label: own for at, own in curves.items()}


def _densities(
    shifts: Shifts, answer: Answer, effect: Effect, drawn: list[int]
) -> Iterator[tuple[int, dict[str, Any] | None]]:
    if not drawn:
        return
    chosen, weights = shifts.quantities, None
    if answer.method is Method.REWEIGHTED:
        assert answer.weights is not None
        draws, weights = chosen.values[:, drawn], answer.weights.values[0]
    elif effect.draws is not None:
        draws = effect.draws[:, drawn]
    else:
        draws = answer.draws_of(shifts.fit, chosen.take(np.array(drawn)))[0]
    for at, own in zip(drawn, draws.T, strict=True):
        yield at, stored_curve(own, weights, effect.statistics[at], shifts.prob)


def compared(
    shifts: Shifts,
    groups: Iterable[list[Answer]],
    settings: dict[str, Any],
    drawn: Sequence[int] | Ints,
) -> xr.Dataset:
    """The result for some answers, with the posterior densities of the `drawn` quantities.

    The draws of one group of answers are let go before the next is asked for.
    """
    chosen, nominal = shifts.quantities, shifts.nominal_estimate()
    outcomes, densities = _outcomes(shifts, groups, drawn)
    alternatives, effects, linear_shifts, factors, rows = zip(*outcomes, strict=True)
    shift = stacked([effect.shift for effect in effects])
    values = np.array([effect.statistics for effect in effects])
    errors = np.where(np.isnan(values), np.nan, [effect.mcse for effect in effects])
    variables: dict[str, Any] = {}
    for at, name in enumerate(STATISTICS):
        own = replace(shift, value=shift.value[..., at], mcse=shift.mcse[..., at])
        variables[name] = _PAIR, values[..., at]
        variables[f"{name}_mcse"] = _PAIR, errors[..., at]
        variables["shift" if name == "mean" else f"{name}_shift"] = _PAIR, own
        variables[f"posterior_{name}"] = "quantity", shifts.nominal[:, at]
        variables[f"posterior_{name}_mcse"] = "quantity", nominal.mcse[:, at]
    variables |= {
        "posterior_reason": ("quantity", reasons(nominal.doubts, (len(chosen.elements),))),
        "linear_shift": (_PAIR, stacked(linear_shifts)),
        "log_bayes_factor": ("alternative", stacked(factors)),
    }
    if np.isfinite(chosen.required).any():
        variables["holds"] = (
            _PAIR,
            np.isnan(chosen.required) | (variables["mean"][1] >= chosen.required),
        )
        holds = np.isnan(chosen.required) | (shifts.nominal[:, 0] >= chosen.required)
        variables["posterior_holds"] = "quantity", holds
    variables |= {name: ("alternative", [row[name] for row in rows]) for name in rows[0]}
    return build_result(
        Kind.WHAT_IF,
        variables,
        {"alternative": [own.name for own in alternatives], **chosen.coords()},
        main="shift",
        posterior=shifts.fit.posterior,
        settings=settings,
        quantities_left_out=chosen.left_out,
        predictions=chosen.predictions(),
        priors={own.name: _curves(own) for own in alternatives},
        nominal_priors={
            own.name: [text for change in own.changes for text in change.originals()]
            for own in alternatives
        },
        densities=densities,
    )


def _described(answer: Answer, effect: Effect, labels: Any) -> dict[str, Any]:
    weights, pareto_k, effective_draws = answer.weights, answer.pareto_k, answer.effective_draws
    if weights is not None and np.isnan(pareto_k):
        # Ties leave no tail to fit: the weights are then bounded, or all on a few draws.
        pareto_k = -np.inf if weights.trusted[0] else np.inf
    if weights is not None and answer.method is Method.REWEIGHTED:
        effective_draws = weights.effective_draws[0]
    notes = [answer.note]
    if not is_doubted(answer.doubts).any():
        notes += _omissions(answer, effect, labels)
    return {
        "pareto_k": pareto_k,
        "effective_draws": effective_draws,
        "method": answer.method.value,
        "note": joined(*notes),
        "description": answer.alternative.description,
        "replaced": ", ".join(change.replaced for change in answer.alternative.changes),
    }


def _omissions(answer: Answer, effect: Effect, labels: Any) -> list[str]:
    notes = []
    if np.isnan(answer.log_bayes_factor.value):
        why = answer.alternative.unnormalised or "the two posteriors are too far apart to compare"
        notes.append(f"no Bayes factor: {why}")
    for name, exists in zip(("mean", "sd"), effect.moments.T, strict=True):
        if not exists.all():
            notes.append(f"tails too heavy for the {name} of {', '.join(labels[~exists])}")
    return notes


def _curves(alternative: Alternative) -> dict[str, Any]:
    return {k: v for change in alternative.changes for k, v in change.curves().items()}
