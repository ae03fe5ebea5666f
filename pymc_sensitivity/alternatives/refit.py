"""Sample a model again under an alternative prior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.alternatives.edited_model import edited_model, nominal_at
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.posterior import term_names
from pymc_sensitivity.stats.arrays import Floats

SECOND_FIT = "fit the changed model, and give what_if that fit as (trace, model)"
_FEWEST_CHAINS, _MOST_CHAINS = 2, 4
_FEWEST_DRAWS, _MOST_DRAWS = 1000, 5000


def refitted(
    fit: Fit, alternative: Alternative, log_weights: Floats, sample_kwargs: Mapping[str, Any]
) -> tuple[Fit, int]:
    """The nominal model at the draws of a refit, with the refit's doubts; and how many chains."""
    if fit.without_density:  # BART keeps its trees in the operation, which a copy would share.
        name = fit.without_density[0]
        raise SensitivityError(f"its step method would alter {name} in your model; {SECOND_FIT}")
    edited = edited_model(fit.model, alternative.changes, fit.missing.keys() - set(term_names(fit)))
    defaults = {
        "chains": int(np.clip(fit.n_chains, _FEWEST_CHAINS, _MOST_CHAINS)),
        "draws": int(np.clip(fit.n_draws, _FEWEST_DRAWS, _MOST_DRAWS)),
        "initvals": _start(fit, alternative, log_weights, edited),
        "compute_convergence_checks": False,
    }
    if any(variable.type.dtype.startswith("float") for variable in edited.free_RVs):
        defaults["target_accept"] = 0.95
    if {"step", "nuts"} & sample_kwargs.keys():
        defaults.pop("target_accept", None)
    try:
        refit = bind(pm.sample(model=edited, **{**defaults, **sample_kwargs}), edited)
    except pm.exceptions.SamplingError as error:
        raise SensitivityError(str(error).splitlines()[0]) from error
    return replace(nominal_at(fit, refit), doubts=refit.doubts), refit.n_chains


def _start(
    fit: Fit, alternative: Alternative, log_weights: Floats, edited: pm.Model
) -> dict[str, Any]:
    """A nominal draw that the alternative allows, or else the model's own initial values."""
    free = {variable.name for variable in edited.free_RVs}
    allowed = np.flatnonzero(np.isfinite(log_weights))
    start = {}
    for variable in fit.model.free_RVs:
        name, own = variable.name, fit.model.rvs_to_initial_values.get(variable)
        if name in free and allowed.size and name not in fit.missing:
            start[name] = np.array(fit.read(variable, allowed[-1:])[0], variable.type.dtype)
        elif name in free and name not in alternative.variables and isinstance(own, np.ndarray):
            start[name] = own
    return start
