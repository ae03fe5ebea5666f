"""Join a trace to its model, or say why they do not belong together."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_sensitivity.errors import ModelMismatchError, SensitivityError
from pymc_sensitivity.model.fit import bambi
from pymc_sensitivity.model.fit.align import SAME_MODEL, Aligner, model_shape
from pymc_sensitivity.model.fit.checks.data import data_change
from pymc_sensitivity.model.fit.checks.probes import probe_rows, total
from pymc_sensitivity.model.fit.checks.recorded_density import matches_recorded
from pymc_sensitivity.model.fit.checks.sampler import sample_stats, sampler_findings
from pymc_sensitivity.model.fit.checks.support import inside_support, refuse_non_finite_draws
from pymc_sensitivity.model.fit.draws import Draws, TraceDraws
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.model.fit.libraries import unwrap
from pymc_sensitivity.model.fit.recover import recover
from pymc_sensitivity.model.log_density import log_jacobians, log_terms
from pymc_sensitivity.results.trace import SAMPLE_DIMS, get_group, with_chain
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import refuse_few_draws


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
    inner, posterior = resolve_model(model), _posterior(idata)
    change = data_change(idata, inner)
    try:
        fit = _assemble(posterior, inner, model)
        fit, confirmed = check_density(fit, sample_stats(idata))
    except SensitivityError:
        if change is None:
            raise
        raise ModelMismatchError(change) from None
    # Predictions can overwrite a trace's record of its data, so the density has the last word.
    if change is not None and not confirmed:
        raise ModelMismatchError(change)
    refuse_few_draws(fit.n_rows)
    n_divergent, doubts = sampler_findings(fit, idata)
    return replace(fit, n_divergent=n_divergent, doubts=(*fit.doubts, *doubts))


def check_density(fit: Fit, stats: xr.Dataset | None) -> tuple[Fit, bool]:
    """The Fit with what its density shows, and whether the sampler's own confirms the match."""
    try:
        terms, jacobians = (
            {name: term for name, term in found.items() if fit.can_evaluate(term)}
            for found in (log_terms(fit.model), log_jacobians(fit.model))
        )
        everything = [*terms.values(), *jacobians.values()]
        ours = total(fit, everything, probe_rows(fit))
    except (NotImplementedError, SensitivityError):
        return replace(fit, has_density=False), False
    except (ValueError, IndexError) as error:
        raise ModelMismatchError(
            f"The model's log-density cannot be evaluated at the draws ({error}), as happens when "
            f"only some of its data have been replaced. {SAME_MODEL}"
        ) from error
    fit = inside_support(fit, terms, jacobians)
    if np.isneginf(ours).all():
        text = "the model gives the draws no density, so it may not be the one sampled"
        fit = replace(fit, doubts=(*fit.doubts, Doubt(Cause.MISMATCH, text)))
    return fit, matches_recorded(fit, everything, ours, stats)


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
