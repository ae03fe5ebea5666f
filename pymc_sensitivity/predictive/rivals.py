"""From what a user passes as `alternative` to weights on draws."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt

from pymc_sensitivity.alternatives.laplace import laplace
from pymc_sensitivity.alternatives.log_weights import reweightings
from pymc_sensitivity.alternatives.rivals import as_second_fit, prior_weights
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.hierarchy import informed_by_data
from pymc_sensitivity.model.log_density import log_terms
from pymc_sensitivity.predictive.contrast import Contrast
from pymc_sensitivity.predictive.densities import Rival
from pymc_sensitivity.predictive.new_data import data_replacements
from pymc_sensitivity.predictive.outcome import Outcome
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.batch_moments import Spread
from pymc_sensitivity.stats.convergence import batches_for, mixing_doubts
from pymc_sensitivity.stats.doubts import reasons
from pymc_sensitivity.stats.monte_carlo import Batches, batch_numbers

MOST_ALTERNATIVES = 50
# How many elements of each variable, and of each predicted one, are looked at as a sample.
PROBED_ELEMENTS = 16
_KINDS = (
    'new priors such as {"tau": pm.HalfNormal.dist(1)}, a pair (trace, model), "laplace", a list '
    "of these, or a mapping from names to them"
)


@dataclass
class Alternative:
    """One alternative posterior."""

    name: str
    kind: Literal["prior", "model", "laplace"]
    description: str
    #: Its own draws, or for a change of prior, weights on the nominal ones.
    fit: Fit | None = None
    weights: Floats | None = None
    #: Log of its density over the nominal one, at both sets of draws, if they share parameters.
    log_ratio: Floats | None = None
    pareto_k: float = np.nan
    doubts: list[str] = field(default_factory=list)
    variables: tuple[str, ...] = ()
    batches: Batches | None = None


def read_alternatives(fit: Fit, given: Any, rng: np.random.Generator) -> list[Alternative]:
    """One alternative, a list of them, or a mapping from names to them."""
    named: list[tuple[str | None, Any]] = [(None, given)]
    if isinstance(given, list | tuple) and as_second_fit(given) is None:
        named = [(None, item) for item in given]
    elif isinstance(given, dict) and given and all(map(_is_whole, given.values())):
        named = [(str(name), item) for name, item in given.items()]
    if not 0 < len(named) <= MOST_ALTERNATIVES:
        raise SensitivityError(f"Give from 1 to {MOST_ALTERNATIVES} alternatives: {_KINDS}.")
    alternatives: list[Alternative] = []
    for name, item in named:
        alternative = _read(fit, item, rng)
        alternative.name = name or alternative.name
        if alternative.name in (earlier.name for earlier in alternatives):
            alternative.name += f" #{len(alternatives)}"
        alternatives.append(alternative)
    return alternatives


def sampling_quality(fit: Fit) -> tuple[Batches, list[str]]:
    """Batches that suit a Fit's slowest parameters, and any doubts about its chains."""
    names = [v.name for v in fit.model.free_RVs if v.name not in fit.missing]
    blocks = [fit.values(name, slice(PROBED_ELEMENTS)) for name in names]
    values = np.hstack(blocks)
    batches = batches_for(values, fit.n_chains)
    owners = np.repeat(names, [block.shape[1] for block in blocks])
    doubts = mixing_doubts(values, Spread.of(values, batches), fit.n_chains)
    poor = [f"{doubt} for {name}" for name, doubt in zip(owners, doubts, strict=True) if doubt]
    return batches, [str(reasons(fit.doubts)), *poor[:1]]


def as_rival(
    alternative: Alternative,
    nominal: Outcome,
    batches: Batches,
    count: int,
    data: Mapping[str, Any],
) -> Rival:
    """The weights that compare one variable's predictive with the alternative's."""
    batch = batch_numbers(batches, count)
    n, other = len(batch), alternative.fit
    if other is None:
        assert alternative.weights is not None
        contrast = Contrast.of(np.ones(n), alternative.weights, batch)
        return Rival(contrast, contrast, None, batch)

    outcome = _same_outcome(nominal, other, alternative.name, data)
    batch = np.concatenate([batch, batch_numbers(alternative.batches or batches, count)])
    bridged = None
    if alternative.log_ratio is not None:
        bridged = Contrast.bridged(alternative.log_ratio, n, batch)
    if alternative.kind == "laplace" and bridged is not None:
        return Rival(bridged, bridged, outcome, batch)
    # A second trace speaks for itself, even where its model says that it should not differ.
    first = (np.arange(len(batch)) < n).astype(float)
    shared = bridged is not None and _same_density(nominal, outcome, data)
    return Rival(Contrast.of(first, 1 - first, batch), bridged if shared else None, outcome, batch)


def _is_whole(item: Any) -> bool:
    return isinstance(item, str | dict) or as_second_fit(item) is not None


def _read(fit: Fit, item: Any, rng: np.random.Generator) -> Alternative:
    if isinstance(item, str) and item == "laplace":
        approximation = laplace(fit, rng)
        description = "the Gaussian approximation at the mode of the unconstrained posterior"
        return Alternative(
            "laplace", "laplace", description, approximation.fit, log_ratio=approximation.log_ratio
        )
    if (second := as_second_fit(item)) is not None:
        if second.model is None:
            raise SensitivityError("A second trace needs its model: pass the pair (trace, model).")
        other = bind(second.idata, second.model)
        batches, doubts = sampling_quality(other)
        return Alternative(
            "second model",
            "model",
            "a second model, with its own trace",
            other,
            log_ratio=_log_ratio(fit, other),
            doubts=[f"{doubt} in the second trace" for doubt in doubts],
            batches=batches,
        )
    if not isinstance(item, Mapping):
        raise SensitivityError(f"alternative must be {_KINDS}; not {item!r:.60}.")
    [reweighting] = reweightings(fit, item)
    weights = prior_weights(reweighting)
    return Alternative(
        reweighting.name,
        "prior",
        reweighting.description,
        weights=weights.values,
        pareto_k=weights.pareto_k,
        doubts=weights.doubts,
        variables=reweighting.variables,
    )


def _parameters(fit: Fit) -> dict[str, tuple[tuple[int, ...], bool]]:
    informed = informed_by_data(fit.model)
    free = [v for v in fit.model.free_RVs if v in informed or v.name not in fit.missing]
    return {v.name: (fit.shape(v.name), v.type.dtype.startswith("float")) for v in free}


def _at_draws_of(fit: Fit, other: Fit) -> Fit:
    values = {name: other.read(other.model.named_vars[name]) for name in _parameters(other)}
    return fit.with_values(values, np.zeros(other.n_rows, int))


def _log_ratio(fit: Fit, other: Fit) -> Floats | None:
    names = _parameters(fit)
    if names != _parameters(other) or names.keys() & {*fit.missing, *other.missing}:
        return None

    def log_density(one: Fit) -> Floats:
        rest = [v.name for v in (*one.model.observed_RVs, *one.model.potentials)]
        terms = log_terms(one.model, [*names, *rest]).values()
        total = pt.add(*(term.sum() for term in terms))
        return np.broadcast_to(one.evaluate([total])[0], one.n_rows)

    with np.errstate(invalid="ignore"):
        at_nominal = log_density(_at_draws_of(other, fit)) - log_density(fit)
        at_other = log_density(other) - log_density(_at_draws_of(fit, other))
    ratio = np.append(
        np.where(np.isnan(at_nominal), -np.inf, at_nominal),
        np.where(np.isnan(at_other), np.inf, at_other),
    )
    return ratio if np.isfinite(ratio).any() else None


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
    if not _parameters(few).keys() <= _parameters(nominal.fit).keys():
        return False
    model = nominal.fit.model
    replacements = data_replacements(model, data) if data else {}
    ours = Outcome(_at_draws_of(nominal.fit, few), nominal.name, replacements, nominal.rng)
    positions, rows = np.arange(np.prod(nominal.shape, dtype=int)), np.arange(8)
    z = ours.draws(rows, positions).T
    theirs = other.pointwise.log_density(other.at(few).parameters(positions), z)
    return bool(np.allclose(ours.pointwise.log_density(ours.parameters(positions), z), theirs))
