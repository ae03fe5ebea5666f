"""Join a trace to its model, or say why they do not belong together."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_sensitivity.errors import ModelMismatchError, SensitivityError
from pymc_sensitivity.model.fit import bambi
from pymc_sensitivity.model.fit.align import SAME_MODEL, Aligner, model_shape
from pymc_sensitivity.model.fit.checks.data import data_change, terms_left_out
from pymc_sensitivity.model.fit.checks.probes import probe_rows, total
from pymc_sensitivity.model.fit.checks.recorded_density import matches_recorded
from pymc_sensitivity.model.fit.checks.sampler import is_mcmc, sample_stats, sampler_findings
from pymc_sensitivity.model.fit.checks.support import (
    inside_support,
    refuse_non_finite_draws,
    without_density,
)
from pymc_sensitivity.model.fit.draws import Draws, TraceDraws
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.model.fit.fitted_data import with_fitted_data
from pymc_sensitivity.model.fit.libraries import unwrap
from pymc_sensitivity.model.fit.recover import recover
from pymc_sensitivity.results.trace import SAMPLE_DIMS, get_group, predicted_groups, with_chain
from pymc_sensitivity.stats.doubts import Cause, Doubt, caused_by
from pymc_sensitivity.stats.monte_carlo import refuse_few_draws

_log = logging.getLogger("pymc.sensitivity")


def resolve_model(model: Any = None) -> pm.Model:
    """The PyMC model that a call is about: the one given, a library's, or that in context."""
    model = unwrap(model)
    if bambi.is_bambi_model(model):
        return bambi.inner_model(model)
    found = pm.Model.get_context(error_if_none=False) if model is None else model
    if found is None:
        raise SensitivityError("No model: pass model=, or make the call inside `with model:`.")
    if not isinstance(found, pm.Model):
        raise SensitivityError(
            "model must be a pymc.Model or a bambi.Model, or a fitted object of pymc-marketing, "
            f"CausalPy or HSSM, not a {type(found).__name__}."
        )
    return found.root


def bind(idata: Any, model: Any = None) -> Fit:
    """The Fit of a trace and its model. Every analysis starts here."""
    model = unwrap(model)
    inner = resolve_model(model)
    change = data_change(idata, inner)
    fit = _checked(idata, inner, model)[0] if change is None else _refound(idata, model, change)
    fit = replace(fit, predicted=predicted_groups(idata))
    n_divergent, doubts = sampler_findings(fit, idata)
    return replace(fit, n_divergent=n_divergent, doubts=(*doubts, *fit.doubts))


def _refound(idata: Any, given: Any, change: str) -> Fit:
    """The Fit with the model's data or with the trace's, whichever the density bears out."""
    inner = resolve_model(given)
    # Predictions can overwrite a trace's record of its data, and then the model's are right.
    with suppress(SensitivityError):
        fit, confirmed = _checked(idata, inner, given)
        if confirmed:
            return fit
    with suppress(SensitivityError):
        fitted, copies = with_fitted_data(idata, inner)
        if data_change(idata, fitted) is None:
            fit, _ = _checked(idata, fitted, given)
            if not caused_by(fit.doubts, Cause.MISMATCH, Cause.NOT_COMPUTED):
                _log.info("The model's data have changed since sampling. Using the trace's.")
                return replace(fit, copies=copies)
    raise ModelMismatchError(change)


def _checked(idata: Any, inner: pm.Model, given: Any) -> tuple[Fit, bool]:
    fit = _assemble(_posterior(idata), inner, given)
    return check_density(fit, sample_stats(idata), terms_left_out(idata, inner))


def check_density(fit: Fit, stats: xr.Dataset | None, hint: str = "") -> tuple[Fit, bool]:
    """The Fit with what its density shows, and whether the sampler's own confirms the match.

    `hint` is a likely cause, to be named with any mismatch.
    """
    # The test needs the posterior's gradient, whose module imports this package.
    from pymc_sensitivity.model.fit.checks.balance import balance

    try:
        terms, jacobians = (
            {name: term for name, term in found.items() if fit.can_evaluate(term)}
            for found in (fit.log_terms(), fit.log_jacobians())
        )
        everything = [*terms.values(), *jacobians.values()]
        ours = total(fit, everything, probe_rows(fit))
    except (NotImplementedError, SensitivityError):
        refuse_few_draws(fit.n_rows)
        text = "the model's density cannot be evaluated, so the draws cannot be checked against it"
        return replace(_doubted(fit, Cause.NOT_COMPUTED, text), has_density=False), False
    except (ValueError, IndexError) as error:
        raise ModelMismatchError(
            f"The model's log-density cannot be evaluated at the draws ({error}), as happens when "
            f"only some of its data have been replaced. {SAME_MODEL}"
        ) from error
    fit = inside_support(fit, terms, jacobians)
    fit = replace(fit, without_density=without_density(fit, terms))
    refuse_few_draws(fit.n_rows)
    if np.isneginf(ours).all():
        text = "the model gives the draws no density, so it may not be the one sampled"
        return _doubted(fit, Cause.MISMATCH, text), False
    confirmed = matches_recorded(fit, everything, ours, stats, hint)
    # An approximation may record the true density at its draws.
    if confirmed and is_mcmc(fit, stats):
        return fit, True
    astray, untested = balance(fit, terms, jacobians)
    if astray is not None:
        cause = hint or "another model, an approximation or a biased sampler"
        text = f"the draws of {astray} do not follow the model's density ({cause})"
        fit = _doubted(fit, Cause.MISMATCH, text)
    if untested:
        _log.info("Not all draws could be checked against the model: %s.", untested)
    return replace(fit, untested=untested), confirmed


def _doubted(fit: Fit, cause: Cause, text: str) -> Fit:
    return replace(fit, doubts=(*fit.doubts, Doubt(cause, text)))


def _assemble(posterior: xr.Dataset, inner: pm.Model, given: Any) -> Fit:
    """The draws of all that the trace holds or implies, on the scales of the priors."""
    aligner = Aligner(posterior, inner)
    lazy = any(v.chunks is not None for v in posterior.data_vars.variables.values())
    n_chains, n_draws = (posterior.sizes[dim] for dim in SAMPLE_DIMS)
    fit = recover(Fit(inner, posterior, aligner, n_chains, n_draws, lazy, _stored(aligner)))
    if bambi.is_bambi_model(given):
        fit = bambi.centre_intercepts(fit, given)
    else:
        bambi.refuse_hidden_centring(inner, posterior)
    if len(fit.missing) == len(inner.free_RVs):
        raise ModelMismatchError(
            f"The trace holds {[str(name) for name in posterior.data_vars][:8]}, and none of the "
            f"model's free variables, {[v.name for v in inner.free_RVs][:8]}. {SAME_MODEL}"
        )
    refuse_non_finite_draws(fit)
    return fit


def _posterior(idata: Any) -> xr.Dataset:
    posterior = get_group(idata, "posterior")
    if posterior is None:
        raise SensitivityError("The trace has no posterior group. Pass what pm.sample returned.")
    posterior = with_chain(posterior)
    if not all(posterior.sizes.get(dim) for dim in SAMPLE_DIMS):
        raise SensitivityError(
            f"The posterior needs draws along 'chain' and 'draw', and has {dict(posterior.sizes)}. "
            "Pass the trace before it is stacked or averaged."
        )
    return posterior


def _stored(aligner: Aligner) -> dict[Variable, Draws]:
    model, held = aligner.model, aligner.group.variables
    stored: dict[Variable, Draws] = {}
    for variable in (*model.free_RVs, *model.deterministics):
        name = variable.name
        if name not in held or not {*SAMPLE_DIMS} <= {*held[name].dims}:
            continue
        free = variable in model.free_RVs
        try:
            aligned = aligner.align(name, model_shape(model, variable) if free else None)
        except ModelMismatchError:
            if free:
                raise
            continue  # A Deterministic that was cut down is still a quantity, as the trace has it.
        stored[variable] = TraceDraws(aligned)
    return stored
