"""Read the alternative priors that a user names."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import (
    has_dims,
    is_random,
    rebuild,
    sources,
    stand_ins,
)
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.declared import lineage, parents_of
from pymc_sensitivity.model.priors.rules.describe import describe
from pymc_sensitivity.model.priors.rules.dispatch import distribution_of, support_axes
from pymc_sensitivity.model.priors.rules.law import Declined, tensors_of
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.results.selection import match_names
from pymc_sensitivity.stats.marginals.derived import Scaled

EXAMPLE = '{"tau": pm.HalfNormal.dist(1)}'


@dataclass(frozen=True)
class NewPrior:
    """A new distribution for one free variable, or for one of its elements."""

    key: str
    #: The variable under its nominal prior, and under the new distribution.
    old: Subject
    new: Subject
    #: The element's flat position; None for the whole variable.
    position: int | None
    replaced: Literal["prior", "noise", "conditional"]

    @property
    def variable(self) -> str:
        return self.old.name

    @property
    def elements(self) -> slice:
        return slice(None) if self.position is None else slice(self.position, self.position + 1)

    def __str__(self) -> str:
        what = f"{self.key} noise" if self.replaced == "noise" else self.key
        return f"{what} ~ {self.new.family}"


def read_new_prior(fit: Fit, priors: Priors, key: str, given: Any) -> NewPrior:
    name, position = _locate(fit, priors, key)
    variable, old = priors.free[name], priors.subject(name)
    if name in fit.missing:
        raise SensitivityError(f"The trace has no draws of {name!r}: {fit.missing[name]}.")
    is_function = callable(given) and not isinstance(given, type)
    dist = _of_parents(given, variable, priors) if is_function else given
    if not isinstance(dist, Variable) or dist.owner is None or dist in priors.variables:
        raise SensitivityError(
            f"The alternative for {key!r} must be one unnamed distribution, as in {EXAMPLE}, or a "
            f"function of the variable's parents that returns one, not {dist!r}."
        )
    if has_dims(dist):
        if dist.type.dims not in ((), getattr(variable.type, "dims", None)):
            raise SensitivityError(f"The alternative for {key!r} must have its dims, or none.")
        dist = distribution_of(dist, priors.variables)
    read = sources([dist], stop=priors.variables)
    if not any(is_random(source) and source not in priors.variables for source in read):
        raise SensitivityError(f"The alternative for {key!r} is no distribution; see {EXAMPLE}.")
    parents = parents_of(dist, priors.variables)
    if variable in lineage(parents, priors.variables):
        raise SensitivityError(f"The alternative for {key!r} depends on {name!r} itself.")
    if position is not None and (support_axes(old.dist) or support_axes(dist)):
        raise SensitivityError(
            f"{key!r} cannot be changed alone, or to a multivariate prior, because the elements "
            f"would not be independent. Give an alternative for the whole of {name!r}."
        )
    replaced: Any = "conditional" if parents else "prior"
    if parents_of(variable, priors.variables):
        replaced = "conditional" if parents or is_function else "noise"
    if replaced != "noise" and is_discrete(dist) != is_discrete(old.dist):
        kind = "discrete" if is_discrete(old.dist) else "continuous"
        raise SensitivityError(f"{name!r} is {kind}, so its alternative must be {kind} too.")
    new = replace(old, family=describe(dist, old.scope), dist=dist)
    return NewPrior(key, old, new, position, replaced)


def _locate(fit: Fit, priors: Priors, key: Any) -> tuple[str, int | None]:
    if key in priors.free:
        return key, None
    if not isinstance(key, str):
        raise SensitivityError(f"An alternative's keys are names, as in {EXAMPLE}, not {key!r}.")
    for name in priors.free:
        if key.startswith(f"{name}["):
            labels = [element.label for element in fit.elements(name)]
            return name, labels.index(match_names(key, labels, argument="alternatives")[0])
    if (other := fit.model.named_vars.get(key)) is not None:
        free = set(priors.free.values())
        made_of = sorted(str(v.name) for v in free.intersection(sources([other], stop=free)))
        raise SensitivityError(
            f"{key!r} is not a free variable, so it has no prior to replace. Choose among "
            f"{made_of or list(priors.free)}."
        )
    match_names(key, list(priors.free), argument="alternatives")
    raise SensitivityError(f"alternatives: {key!r} is not a free variable.")


def _of_parents(function: Callable[..., Any], variable: Variable, priors: Priors) -> Any:
    """Call a function with the ancestors that it names, or else with the parents in order."""
    model = priors.model
    above = set(ancestors(variable.owner.inputs))
    known = {name: v for name, v in model.named_vars.items() if v in above}
    wanted = [
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
    ]
    # A prior declared by mistake must not join the user's model.
    with pm.Model(model=None):
        if known.keys() >= set(wanted):
            return function(**{name: known[name] for name in wanted})
        parents = [
            parent
            for tensor in variable.owner.inputs
            for parent in sources([tensor], stop=set(known.values()))
            if parent in known.values() and not priors.variables.isdisjoint(ancestors([parent]))
        ]
        parents = list(dict.fromkeys(parents))
        if len(parents) == len(wanted):
            return function(*parents)
    raise SensitivityError(
        f"The function for {variable.name!r} takes {wanted}. Name its arguments after the "
        f"variables that {variable.name!r} depends on: {list(known)}."
    )


def is_discrete(dist: Variable) -> bool:
    return not dist.type.dtype.startswith("float")


def log_density(subject: Subject, value: TensorVariable) -> TensorVariable:
    """A subject's log-density at a value, as an expression of the model's own variables."""
    parents = parents_of(subject.dist, set(subject.scope.variables))
    cut, restore = stand_ins(parents)
    [dist] = rebuild([subject.dist], cut)
    at = value.type()
    try:
        term = pm.logp(dist, at, warn_rvs=False)
    except (NotImplementedError, RuntimeError, ValueError, TypeError) as error:
        raise SensitivityError(
            f"PyMC cannot give the density of {subject.name!r} under {subject.family}: {error}"
        ) from error
    return rebuild([term], {at: value, **restore})[0]  # type: ignore[return-value]


def location_and_scale(prior: NewPrior) -> tuple[Any, Any]:
    old = prior.old
    try:
        law = None if support_axes(old.dist) else old.scope.law(old.dist)
    except Declined:
        law = None
    if isinstance(law, Scaled) and all(constant_value(t) is not None for t in tensors_of(law.base)):
        return law.location, law.scale
    raise SensitivityError(
        f"the noise of {prior.variable} is not a shift and a scaling of it, so give a function "
        "of its parents"
    )
