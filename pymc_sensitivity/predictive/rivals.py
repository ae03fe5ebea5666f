"""From the posterior under an alternative to weights that compare predictive densities."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.alternatives.second_fit import at_draws_of, parameters
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.new_data import data_replacements
from pymc_sensitivity.predictive.contrast import Contrast
from pymc_sensitivity.predictive.densities import Rival
from pymc_sensitivity.predictive.outcome import Outcome
from pymc_sensitivity.stats.convergence import batches_for, mixing_doubt
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import Batches, batch_numbers

# How many elements of each variable are looked at as a sample.
PROBED_ELEMENTS = 16


def sampling_quality(fit: Fit, n_chains: int) -> tuple[Batches, Doubt]:
    """Batches that suit a Fit's slowest parameters, and the first doubt about its chains."""
    names = [v.name for v in fit.model.free_RVs if v.name not in fit.missing]
    blocks = [fit.values(name, slice(PROBED_ELEMENTS)) for name in names]
    values = np.hstack(blocks)
    owners = np.repeat(names, [block.shape[1] for block in blocks])
    faults = zip(owners, mixing_doubt(values, n_chains).text, strict=True)
    first = next((f"{fault} for {name}" for name, fault in faults if fault), "")
    return batches_for(values, n_chains), Doubt(Cause.MIXING, first)


def as_rival(
    answer: Answer,
    nominal: Outcome,
    batches: tuple[Batches, Batches],
    count: int,
    data: Mapping[str, Any],
) -> Rival:
    """The weights that compare one variable's predictive with the alternative's.

    `batches` are those of the nominal draws and of the answer's, to be merged into `count`.
    """
    batch = batch_numbers(batches[0], count)
    n = len(batch)
    if answer.fit is None:
        assert answer.weights is not None
        contrast = Contrast.of(np.ones(n), answer.weights.values[0], batch)
        return Rival(contrast, contrast, None, batch)
    outcome = _same_outcome(nominal, answer.fit, answer.alternative.name, data)
    batch = np.concatenate([batch, batch_numbers(batches[1], count)])
    bridged = None if answer.log_ratio is None else Contrast.bridged(answer.log_ratio, n, batch)
    if answer.method is not Method.SECOND_FIT and bridged is not None:
        return Rival(bridged, bridged, outcome, batch)
    # A second trace speaks for itself, even where its model says that it should not differ.
    first = (np.arange(len(batch)) < n).astype(float)
    shared = bridged is not None and _same_density(nominal, outcome, data)
    return Rival(Contrast.of(first, 1 - first, batch), bridged if shared else None, outcome, batch)


def _same_outcome(nominal: Outcome, other: Fit, label: str, data: Mapping[str, Any]) -> Outcome:
    name, model = nominal.name, other.model
    if model.named_vars.get(name) not in model.basic_RVs:
        raise SensitivityError(f"The model of {label!r} has no random variable called {name!r}.")
    own = {v.name: data[v.name] for v in model.data_vars if v.name in data}
    outcome = Outcome(other, name, data_replacements(model, own) if own else {}, nominal.rng)
    if outcome.discrete != nominal.discrete:
        raise SensitivityError(
            f"{name!r} is discrete in one model and continuous in the other, so their predictive "
            "densities cannot be compared."
        )
    # A variable that the new data do not reach has one density for all of them.
    differs = outcome.shape != nominal.shape or outcome.is_new != nominal.is_new
    if differs and not outcome.repeat_to(nominal.shape):
        raise SensitivityError(
            f"{name!r} has shape {nominal.shape} in the nominal model and {outcome.shape} in that "
            f"of {label!r}. Both must predict the same observations, from pm.Data named alike."
        )
    return outcome


def _same_density(nominal: Outcome, other: Outcome, data: Mapping[str, Any]) -> bool:
    """Whether two models give the variable the same density at the same parameters."""
    few = other.fit.with_values({}, np.linspace(0, other.fit.n_rows - 1, 8).astype(int))
    if not parameters(few).keys() <= parameters(nominal.fit).keys():
        return False
    model = nominal.fit.model
    replacements = data_replacements(model, data) if data else {}
    ours = Outcome(at_draws_of(nominal.fit, few), nominal.name, replacements, nominal.rng)
    positions, rows = np.arange(np.prod(nominal.shape, dtype=int)), np.arange(8)
    z = ours.draws(rows, positions).T
    theirs = other.pointwise.log_density(other.at(few).parameters(positions), z)
    return bool(np.allclose(ours.pointwise.log_density(ours.parameters(positions), z), theirs))
