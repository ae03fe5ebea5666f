"""The posterior under named alternative priors."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import logsumexp

from pymc_sensitivity.alternatives.changes import Alternatives
from pymc_sensitivity.alternatives.log_weights import Reweighting, reweightings
from pymc_sensitivity.alternatives.refit import draws_under
from pymc_sensitivity.alternatives.support import is_flat
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.quantities import Quantities, select_quantities
from pymc_sensitivity.results.builder import Kind, stamp
from pymc_sensitivity.results.reasons import joined, joined_by_element
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, label_coords
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.convergence import batches_for, why_unmixed
from pymc_sensitivity.stats.doubts import reasons
from pymc_sensitivity.stats.importance import Weights, pareto_k_limit, pareto_smoothed, smooth
from pymc_sensitivity.stats.monte_carlo import (
    jackknife_error,
    leave_one_out,
    statistic_errors,
)
from pymc_sensitivity.stats.reweight import Targets, shifts_under
from pymc_sensitivity.stats.thresholds import FINITE_VARIANCE_K

_STATISTICS = ("mean", "sd", "lower", "median", "upper")
_PAIR = ("alternative", "quantity")


@dataclass
class _Answer:
    """What one alternative does. Arrays are (quantity, ...)."""

    shift: Floats
    mcse: Floats
    reasons: NDArray[Any]
    pareto_k: float
    effective_draws: float
    linear: tuple[Floats, Floats]
    log_bayes_factor: tuple[float, float]
    note: str
    method: str = "reweighted"


def what_if(
    idata: Any,
    alternatives: Alternatives,
    *,
    model: Any = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    quantities: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    refit: bool | Literal["always"] = False,
    sample_kwargs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Estimate the posterior under other priors by reweighting the draws.

    Parameters
    ----------
    idata : InferenceData or DataTree
    alternatives : dict, list of dict, or dict of dict
        Each maps free variables, or elements such as ``"mu[active]"``, to a ``.dist``. For a
        variable with random parents, a distribution replaces its standardised noise, and a function
        of the parents replaces its whole conditional. An outer dict names the alternatives.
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
    if refit not in (False, True, "always"):
        raise SensitivityError(f'refit must be True, False or "always", not {refit!r}.')
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise SensitivityError(f"prob must be a number between 0 and 1, not {prob!r}.")
    fit = bind(idata, model)
    rivals = reweightings(fit, alternatives)
    chosen = select_quantities(
        fit, var_names=var_names, filter_vars=filter_vars, coords=coords, quantities=quantities
    )
    levels = ((1 - prob) / 2, 0.5, (1 + prob) / 2)
    with np.errstate(all="ignore"):
        targets = Targets.of(chosen.values, batches_for(chosen.values, fit.n_chains), levels)
        # What is wrong with the nominal draws, no refit of the alternative can mend.
        nominal = joined_by_element(
            why_unmixed(chosen.values, fit.n_chains),
            np.where(targets.usable, "", "the quantity is constant or not finite"),
            str(reasons(fit.doubts)),
        )
        answers = _reweighted(fit, rivals, targets)
    for rival, answer in zip(rivals, answers, strict=True):
        if refit == "always" or (refit and any(answer.reasons[targets.usable])):
            _refit(answer, fit, rival, chosen, targets, levels, sample_kwargs or {})
        answer.reasons = joined_by_element(answer.reasons, nominal)
    return stamp(
        _dataset(rivals, answers, chosen, targets),
        Kind.WHAT_IF,
        fit.posterior,
        settings={"prob": prob, "refit": refit},
        quantities_left_out=chosen.left_out,
        priors={rival.name: _curves(rival) for rival in rivals},
    )


def _reweighted(fit: Fit, rivals: list[Reweighting], targets: Targets) -> list[_Answer]:
    log_weights = np.stack([rival.log_weights for rival in rivals])
    weights = smooth(log_weights, always_fit=True)
    shift, mcse = shifts_under(weights.values, targets)
    unmixed = why_unmixed(np.nan_to_num(weights.values.T), fit.n_chains)
    answers = []
    for at, rival in enumerate(rivals):
        own = Weights(*(part[at] for part in weights))
        texts = joined_by_element(
            *rival.doubts,
            _weight_doubts(own, targets),
            f"the weights have {unmixed[at]}" if unmixed[at] and own.trusted else "",
        )
        # Ties leave no tail to fit: the weights are then bounded, or all on a few draws.
        tied = -np.inf if own.trusted else np.inf
        answers.append(
            _Answer(
                shift[at],
                mcse[at],
                texts,
                pareto_k=float(tied if np.isnan(own.pareto_k) else own.pareto_k),
                effective_draws=float(np.nan_to_num(own.efficiency) * fit.n_rows),
                linear=_linear_shift(rival, targets),
                log_bayes_factor=_log_bayes_factor(rival, targets),
                note=rival.unnormalised and f"no Bayes factor: {rival.unnormalised}",
            )
        )
    return answers


def _weight_doubts(weights: Weights, targets: Targets) -> NDArray[Any]:
    n, limit = len(weights.values), pareto_k_limit(len(weights.values))
    doubts = np.full(len(targets.sd), "", object)
    if np.isnan(weights.efficiency):
        doubts[:] = "the alternative's density is zero at every draw, or undefined at some"
    elif not weights.trusted and weights.pareto_k > limit:
        doubts[:] = f"Pareto k is {weights.pareto_k:.2f}: the draws do not reach this posterior"
    elif not weights.trusted:
        doubts[:] = f"the weights rest on about {weights.efficiency * n:.0f} of the {n:,} draws"
    elif weights.pareto_k > FINITE_VARIANCE_K and not weights.efficiency > 0.9:
        for at, values in enumerate(targets.standard.T):
            _, pareto_k = pareto_smoothed(weights.values * np.hypot(1, values))
            if pareto_k > limit:
                doubts[at] = f"Pareto k is {pareto_k:.2f} for this quantity"
    return doubts


def _linear_shift(rival: Reweighting, targets: Targets) -> tuple[Floats, Floats]:
    flat = any(is_flat(change.old) or is_flat(change.new) for change in rival.changes)
    unit = np.where(targets.usable & (not flat and not rival.doubts), targets.sd, np.nan)
    batches, centred = targets.batches, rival.direction - rival.direction.mean()
    sums = batches.product_sums(centred[None], targets.standard)[:, 0]
    replicates = leave_one_out(sums) / leave_one_out(batches.sizes * 1.0)[:, None]
    return unit * sums.sum(axis=0) / len(centred), unit * jackknife_error(replicates)


def _log_bayes_factor(rival: Reweighting, targets: Targets) -> tuple[float, float]:
    batches, total = targets.batches, logsumexp(rival.log_weights)
    sums = batches.sums(np.exp(rival.log_weights - total))
    replicates = np.log(leave_one_out(sums) / leave_one_out(batches.sizes * 1.0))
    estimate = total - np.log(len(rival.log_weights)) + rival.log_normaliser
    if not np.isfinite(estimate):
        return np.nan, np.nan
    return float(estimate), float(jackknife_error(replicates))


def _refit(
    answer: _Answer,
    fit: Fit,
    rival: Reweighting,
    chosen: Quantities,
    targets: Targets,
    levels: tuple[float, ...],
    sample_kwargs: Mapping[str, Any],
) -> None:
    """Put a refit's figures in place of the reweighted ones."""
    try:
        values, n_chains, doubts = draws_under(fit, rival, chosen, sample_kwargs)
    except SensitivityError as error:
        failure = f"it could not be refitted: {error}"
        answer.reasons = joined_by_element(
            answer.reasons, np.where(answer.reasons != "", failure, "")
        )
        answer.note = joined(answer.note, failure)
        return
    if all(answer.reasons):  # These rest on the weights, and would now pass as reliable.
        answer.log_bayes_factor = (np.nan, np.nan)
        answer.linear = (answer.linear[0] * np.nan, answer.linear[1] * np.nan)
    with np.errstate(all="ignore"):
        refitted = Targets.of(values, batches_for(values, n_chains), levels)
        answer.shift = _statistics(refitted) - _statistics(targets)
        answer.mcse = np.hypot(
            statistic_errors(values, n_chains, levels),
            statistic_errors(chosen.values, fit.n_chains, levels),
        )
        unmixed = why_unmixed(values, n_chains)
    answer.reasons = joined_by_element(
        np.where(chosen.recomputable, "", "the quantity cannot be recomputed from new draws"),
        [phrase and f"the refit has {phrase}" for phrase in unmixed],
        *(f"in the refit, {doubt}" for doubt in doubts),
    )
    answer.method = "refit"


def _statistics(targets: Targets) -> Floats:
    return np.column_stack([targets.mean, targets.sd, targets.quantiles])


def _dataset(
    rivals: list[Reweighting], answers: list[_Answer], chosen: Quantities, targets: Targets
) -> xr.Dataset:
    def stacked(name: str) -> NDArray[Any]:
        return np.array([getattr(answer, name) for answer in answers])

    nominal, shift, mcse = _statistics(targets), stacked("shift"), stacked("mcse")
    variables: dict[str, Any] = {}
    for at, name in enumerate(_STATISTICS):
        moved = "shift" if name == "mean" else f"{name}_shift"
        variables[name] = _PAIR, nominal[:, at] + shift[..., at]
        variables[moved] = _PAIR, shift[..., at]
        variables[f"{moved}_mcse"] = _PAIR, mcse[..., at]
    for name, field, dims in (
        ("linear_shift", "linear", _PAIR),
        ("log_bayes_factor", "log_bayes_factor", _PAIR[:1]),
    ):
        variables[name], variables[f"{name}_mcse"] = ((dims, stacked(field)[:, i]) for i in (0, 1))
    variables |= {
        "reliable": (_PAIR, stacked("reasons") == ""),
        "reason": (_PAIR, stacked("reasons").astype(str)),
        **{
            name: (_PAIR[0], stacked(name))
            for name in ("pareto_k", "effective_draws", "method", "note")
        },
        "description": (_PAIR[0], [rival.description for rival in rivals]),
        "replaced": (_PAIR[0], [", ".join(c.replaced for c in r.changes) for r in rivals]),
        **{f"posterior_{name}": (_PAIR[1], nominal[:, at]) for at, name in enumerate(_STATISTICS)},
    }
    labels = {
        "alternative": [rival.name for rival in rivals],
        **label_coords("quantity", chosen.elements),
    }
    return xr.Dataset(variables, labels)


def _curves(rival: Reweighting) -> dict[str, Any]:
    suffixes = {"prior": "", "noise": " (noise)", "conditional": " (given its parents)"}
    return {c.change.key + suffixes[c.change.replaced]: c.curves() for c in rival.comparisons}
