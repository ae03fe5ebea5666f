"""Read the alternative priors that a user names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_sensitivity.alternatives.nominal import position_of
from pymc_sensitivity.alternatives.other_libraries import as_pymc
from pymc_sensitivity.alternatives.tabulated import NoClosedForm
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import is_marginalised
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import (
    has_dims,
    is_random,
    rebuild,
    sources,
    stand_ins,
)
from pymc_sensitivity.model.operations import made_by, operation, unwrap
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.declared import lineage, parents_of
from pymc_sensitivity.model.priors.rules.describe import describe, numbers_text
from pymc_sensitivity.model.priors.rules.dispatch import distribution_of, support_axes
from pymc_sensitivity.model.priors.rules.law import Declined, Scope, tensors_of
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.model.stabilize import stabilize
from pymc_sensitivity.results.selection import owner_of
from pymc_sensitivity.stats.marginals.derived import Scaled

EXAMPLE = '{"tau": pm.HalfNormal.dist(1)}'
_SIGNS: dict[type, str] = {ps.Add: "+", ps.Sub: "-", ps.Mul: "*", ps.TrueDiv: "/", ps.Pow: "**"}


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
    """`key` names a free variable, or an element of one."""
    name = key if key in priors.free else owner_of(key, priors.free) or key
    position = None if key == name else position_of(key, name, fit.axes(name))
    variable, old = priors.free[name], priors.subject(name)
    if name in fit.missing:
        raise SensitivityError(f"The trace has no draws of {name!r}: {fit.missing[name]}.")
    if is_marginalised(variable.owner.op):
        raise SensitivityError(
            f"{name!r} depends on a marginalised variable, so it has no prior of its own to "
            "replace. Fit the other model, and pass its trace as the alternative."
        )
    given = as_pymc(given, fit.model, name)
    is_function = callable(given) and not isinstance(given, type)
    dist = _of_parents(given, variable, priors) if is_function else given
    dist = read_distribution(priors, variable, key, fit.own(dist))
    parents = parents_of(dist, priors.variables)
    if variable in lineage(parents, priors.variables):
        raise SensitivityError(f"The alternative for {key!r} depends on {name!r} itself.")
    if position is not None and (support_axes(old.dist) or support_axes(dist)):
        raise SensitivityError(
            f"{key!r} is one element, so its alternative must be univariate. Or give an "
            f"alternative for the whole of {name!r}."
        )
    replaced: Any = "conditional" if parents else "prior"
    if parents_of(variable, priors.variables):
        replaced = "conditional" if parents or is_function else "noise"
    if replaced != "noise" and is_discrete(dist) != is_discrete(old.dist):
        kind = "discrete" if is_discrete(old.dist) else "continuous"
        raise SensitivityError(f"{name!r} is {kind}, so its alternative must be {kind} too.")
    new = replace(old, family=written(dist, old.scope), dist=dist)
    return NewPrior(key, old, new, position, replaced)


def read_distribution(priors: Priors, variable: Variable, key: str, given: Any) -> Any:
    dist = as_pymc(given, priors.model, str(variable.name))
    if not isinstance(dist, Variable) or dist.owner is None or dist in priors.variables:
        raise SensitivityError(
            f"The alternative for {key!r} must be one unnamed distribution, as in {EXAMPLE}, or a "
            f"function of a free variable's parents that returns one, not {dist!r:.60}."
        )
    if has_dims(dist):
        if dist.type.dims not in ((), getattr(variable.type, "dims", None)):
            raise SensitivityError(f"The alternative for {key!r} must have its dims, or none.")
        dist = distribution_of(dist, priors.variables)
    read = sources([dist], stop=priors.variables)
    if not any(is_random(source) and source not in priors.variables for source in read):
        raise SensitivityError(f"The alternative for {key!r} is no distribution; see {EXAMPLE}.")
    return dist


def check_shape(fit: Fit, dist: Any, shape: tuple[int, ...], key: str) -> None:
    own = dist.type.shape
    if None in own:
        own = tuple(fit.evaluate([dist.shape], slice(1))[0][0].tolist())
    if not broadcasts(own, shape):
        raise SensitivityError(
            f"The alternative for {key!r} has shape {own}, which does not broadcast to the "
            f"variable's, {shape}."
        )


def _of_parents(function: Callable[..., Any], variable: Variable, priors: Priors) -> Any:
    """Call a function with the ancestors that it names, or else with the parents in order."""
    model = priors.model
    above = set(ancestors(variable.owner.inputs))
    known = {name: v for name, v in model.named_vars.items() if v in above}
    wanted = _arguments(function)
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


def call_by_name(
    function: Callable[..., Any], key: str, known: Mapping[str, Any], model: pm.Model
) -> tuple[Any, pm.Model]:
    """A function's result, and a model of its own that holds any variables that it made."""
    if isinstance(function, type) or not known.keys() >= set(wanted := _arguments(function)):
        raise SensitivityError(
            f"Name the arguments of the function for {key!r} after some of {list(known)[:40]}."
        )
    coords = {dim: labels for dim, labels in model.coords.items() if labels is not None}
    with pm.Model(model=None, coords=coords) as scratch:
        return function(**{name: known[name] for name in wanted}), scratch


def _arguments(function: Callable[..., Any]) -> list[str]:
    return [
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
    ]


def broadcasts(own: Sequence[int], shape: Sequence[int]) -> bool:
    pairs = zip(own[::-1], shape[::-1], strict=False)
    return len(own) <= len(shape) and all(a in (1, b) for a, b in pairs)


def written(dist: Any, scope: Scope) -> str:
    """`describe`, also for arithmetic on a distribution, such as "exp(Normal(0, 1))"."""
    dist = unwrap(dist)
    if (value := constant_value(dist)) is not None:
        return numbers_text(value)
    if scope.is_parameter(dist):
        return str(dist.name or "...")
    if is_random(dist) or not made_by(dist, ps.ScalarOp):
        return describe(dist, scope)
    parts = [written(part, scope) for part in dist.owner.inputs]
    if sign := _SIGNS.get(type(operation(dist))):
        nested = (type(operation(unwrap(part))) in _SIGNS for part in dist.owner.inputs)
        return f" {sign} ".join(
            f"({p})" if n and " " in p else p for p, n in zip(parts, nested, strict=True)
        )
    return f"{type(operation(dist)).__name__.lower()}({', '.join(parts)})"


def is_discrete(dist: Variable) -> bool:
    return not dist.type.dtype.startswith("float")


def log_density(subject: Subject, value: TensorVariable) -> TensorVariable:
    """A subject's log-density at a value, as an expression of the model's own variables."""
    variables = set(subject.scope.variables)
    return log_density_of(subject.dist, value, variables, subject.name, subject.family)


def log_density_of(
    dist: Variable, value: TensorVariable, variables: set[Variable], name: str, family: str
) -> TensorVariable:
    cut, restore = stand_ins(parents_of(dist, variables))
    [dist] = rebuild([dist], cut)
    at = value.type()
    try:
        term = pm.logp(dist, at, warn_rvs=False)
    except (NotImplementedError, RuntimeError, ValueError, TypeError) as error:
        raise SensitivityError(
            f"PyMC cannot give the density of {name!r} under {family}: {error}"
        ) from error
    return rebuild(stabilize([term]), {at: value, **restore})[0]  # type: ignore[no-any-return]


def normal_scores(subject: Subject) -> TensorVariable:
    """Of a variable's elements given their parents, where PyMC has the distribution function."""
    cut, restore = stand_ins(parents_of(subject.dist, set(subject.scope.variables)))
    at = subject.value.type()
    try:
        below = pm.logcdf(rebuild([subject.dist], cut)[0], at, warn_rvs=False)
    except NotImplementedError:
        raise NoClosedForm(subject.name) from None
    lower = below < -np.log(2)
    tail = pt.switch(lower, pt.exp(below), -pt.expm1(below))
    scores = pt.switch(lower, -np.sqrt(2), np.sqrt(2)) * pt.erfcinv(2 * tail)
    return rebuild([scores], {at: subject.value, **restore})[0]  # type: ignore[no-any-return]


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
