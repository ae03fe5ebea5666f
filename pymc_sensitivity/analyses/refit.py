"""Sample a model again under an alternative prior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from arviz_stats.base import array_stats

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.graph.alternatives import Reweighting
from pymc_sensitivity.graph.edited import edited_model
from pymc_sensitivity.graph.fit import Fit, bind
from pymc_sensitivity.graph.quantities import Quantities
from pymc_sensitivity.numerics.arrays import Floats
from pymc_sensitivity.numerics.batches import Batches
from pymc_sensitivity.numerics.mixing import mixing_doubts
from pymc_sensitivity.numerics.spread import Spread

_FEWEST_CHAINS, _MOST_CHAINS = 2, 4
_FEWEST_DRAWS, _MOST_DRAWS = 1000, 5000


def draws_under(
    fit: Fit, rival: Reweighting, chosen: Quantities, sample_kwargs: Mapping[str, Any]
) -> tuple[Floats, int, list[str]]:
    """The quantities' (draw, quantity) values in a refit, its number of chains, and any doubts."""
    edited = edited_model(fit.model, rival.comparisons)
    defaults = {
        "chains": int(np.clip(fit.n_chains, _FEWEST_CHAINS, _MOST_CHAINS)),
        "draws": int(np.clip(fit.n_draws, _FEWEST_DRAWS, _MOST_DRAWS)),
        "initvals": _start(fit, rival, edited),
        "random_seed": 0,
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
    free = {variable.name: refit.values(variable.name) for variable in fit.model.free_RVs}
    moved = fit.with_values(free, np.zeros(refit.n_rows, int))
    return chosen.at(moved), refit.n_chains, refit.doubts


def _start(fit: Fit, rival: Reweighting, edited: pm.Model) -> dict[str, Any]:
    """A nominal draw that the alternative allows, or else the model's own initial values."""
    free = {variable.name for variable in edited.free_RVs}
    allowed = np.flatnonzero(np.isfinite(rival.log_weights))
    start = {}
    for variable in fit.model.free_RVs:
        name, own = variable.name, fit.model.rvs_to_initial_values.get(variable)
        if name in free and allowed.size and name not in fit.missing:
            start[name] = np.array(fit.read(variable, allowed[-1:])[0], variable.type.dtype)
        elif name in free and name not in rival.variables and isinstance(own, np.ndarray):
            start[name] = own
    return start


def why_unmixed(values: Floats, n_chains: int) -> list[str]:
    """For each column of (draw, column), what is wrong with its chains, or ""."""
    batches = Batches.of(n_chains, len(values) // n_chains)
    return mixing_doubts(values, Spread.of(values, batches), n_chains)


def statistic_errors(values: Floats, n_chains: int, levels: Sequence[float]) -> Floats:
    """Monte Carlo errors of the mean, the sd and each quantile, as (quantity, statistic)."""
    chains = values.T.reshape(values.shape[1], n_chains, -1)
    errors = [array_stats.mcse(chains, method=method) for method in ("mean", "sd")]
    errors += [array_stats.mcse(chains, method="quantile", prob=level) for level in levels]
    return np.column_stack(errors)
