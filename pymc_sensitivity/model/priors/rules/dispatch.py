"""Choose the rule for a free variable."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle

from pymc_sensitivity.model.compat import inner_graph
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.fit.align import model_shape
from pymc_sensitivity.model.graph import (
    as_plain,
    has_dims,
    is_random,
    lower_dims,
    rebuild,
    sources,
    stand_ins,
)
from pymc_sensitivity.model.log_density import observed_values
from pymc_sensitivity.model.operations import look_up, made_by, unwrap
from pymc_sensitivity.model.priors.blocks import NotAssessed, PriorBlock
from pymc_sensitivity.model.priors.declared import parents_of, transform_range
from pymc_sensitivity.model.priors.rules import (
    composite,
    continuous,
    discrete,
    lkj,
    multivariate,
    time_series,
)
from pymc_sensitivity.model.priors.rules.custom import law_from_density
from pymc_sensitivity.model.priors.rules.describe import describe
from pymc_sensitivity.model.priors.rules.law import (
    Declined,
    Improper,
    Law,
    NoRule,
    Scope,
    bind,
    constants_of,
    parameters,
    tensors_of,
)
from pymc_sensitivity.model.priors.rules.standardise import Rule, Subject, block_of
from pymc_sensitivity.stats.arrays import Floats

#: The law of each element, from the distribution's parameters.
FROM_PARAMETERS = continuous.LAWS | discrete.LAWS
#: The law of each element, from the distribution itself.
FROM_DISTRIBUTION = composite.LAWS | multivariate.LAWS
#: Whole blocks, for priors whose elements are not independent.
RULES: dict[Any, Rule] = multivariate.RULES | lkj.RULES | time_series.RULES


def subject_of(model: pm.Model, variable: Variable, variables: set[Variable]) -> Subject:
    """What the rules need to know about a free variable."""
    scope = Scope(variables, law_of, blocks_of, partial(_typical, model))
    dist = distribution_of(variable, variables)
    shape = model_shape(model, variable)
    return Subject(
        str(variable.name), describe(dist, scope), dist, as_plain(variable), shape, scope
    )


def _typical(model: pm.Model, variable: Variable) -> Floats:
    """A variable's data, or else its support point given those of its parents."""
    variables = set(model.basic_RVs)
    if variable in model.observed_RVs:
        point = observed_values(model)[variable]
    else:
        dist = distribution_of(variable, variables)
        inner = dist.owner.inputs[0] if made_by(dist, DimShuffle) else dist
        (point,) = rebuild([dist], {inner: support_point(inner)})
    parents = [source for source in sources([point], stop=variables) if source in variables]
    (value,) = compile_over_draws(parents, [point])(*(_typical(model, v) for v in parents))
    # Zero is the centre of many priors, and makes a scale degenerate.
    return np.where(value == 0, 0.1, value) if value.dtype.kind == "f" else value


def distribution_of(variable: Variable, variables: set[Variable]) -> Any:
    """A copy of a variable that is not itself one of the model's, with ordinary axes."""
    assert variable.owner is not None
    copy = variable.owner.clone().outputs[variable.index]  # type: ignore[index]
    if not has_dims(variable):
        return copy
    cut, restore = stand_ins(parents_of(variable, variables))
    return rebuild(lower_dims(rebuild([as_plain(copy)], cut, _inline)), restore)[0]


def detached_distribution(
    variable: Variable, variables: set[Variable], dist: Variable | None = None
) -> tuple[Any, dict[Variable, Variable]]:
    """With inputs in place of its parents, whose own constants are then not taken for its.

    Also gives the way back from those inputs. `dist` is `distribution_of` it, if that is at hand.
    """
    cut, restore = stand_ins(parents_of(variable, variables))
    dist = distribution_of(variable, variables) if dist is None else dist
    return lower_dims(rebuild([dist], cut))[0], restore


def _inline(node: Apply) -> list[Variable] | None:
    """Open up a symbolic distribution of `pymc.dims`, which lowering would leave closed."""
    if not (hasattr(node.op, "n_params") and getattr(node.op, "inline_logprob", False)):
        return None
    graph = inner_graph(node.op)
    return rebuild(graph.outputs, dict(zip(graph.inputs, node.inputs, strict=True)), _inline)


def law_of(dist: TensorVariable, scope: Scope) -> Law:
    """The law of each element of a distribution."""
    if dist.owner is None or dist in scope.variables:
        raise NoRule
    if composite.is_custom(dist):
        return law_of(composite.inlined(dist), scope)
    if from_parameters := look_up(FROM_PARAMETERS, dist.owner.op):
        given = parameters(dist)
        if not all(map(scope.is_parameter, given)):
            raise NoRule
        return from_parameters(*given)
    if from_distribution := look_up(FROM_DISTRIBUTION, dist.owner.op):
        return from_distribution(dist, scope)
    raise NoRule


def blocks_of(subject: Subject, transform: Any = None) -> list[PriorBlock | NotAssessed]:
    """A variable's blocks. Raises `Declined`, with the reason, if no rule is sure of it."""
    if subject.size == 0:
        raise Declined("it has no elements")
    dist = subject.dist
    if made_by(dist, DimShuffle) and support_axes(dist):
        return _transposed(subject, transform)
    if isinstance(dist.owner.op, pm.Simulator):
        raise Declined("it can be simulated but has no density")
    inner = composite.inlined(dist) if composite.is_custom(dist) else dist
    if look_up(RULES, inner.owner.op) is not None:
        subject = replace(subject, dist=inner)
    if rule := look_up(RULES, subject.dist.owner.op):
        return list(rule(subject))
    if (law := univariate_law(subject, transform)) is not None:
        return [block_of(subject, law, independent=True)]
    return [block_of(subject, subject.scope.law(dist), independent=False)]


def univariate_law(subject: Subject, transform: Any) -> Law | None:
    """The law of a variable whose elements are independent given its parents; else None."""
    if support_axes(subject.dist):
        return None
    if isinstance(subject.dist.owner.op, pm.Flat | pm.HalfFlat):
        return _flat_between_bounds(subject, transform)
    try:
        return subject.scope.law(subject.dist)
    except NoRule:
        bounds = transform_range(transform, subject.dist)
    if bounds is None or any(np.unique(edge).size > 1 for edge in bounds):
        raise Declined("it has only a density, on a support that is not one fixed interval")
    lower, upper = (np.array(edge.flat[0], float) for edge in bounds)
    return law_from_density(subject, (lower, upper))


def _flat_between_bounds(subject: Subject, transform: Any) -> Law:
    """A flat prior is proper, and uniform, if its transform has two finite bounds."""
    bounds = transform_range(transform, subject.dist)
    if bounds is None or not all(np.isfinite(edge).all() for edge in bounds):
        raise Improper
    lower = (
        np.maximum(bounds[0], 0) if isinstance(subject.dist.owner.op, pm.HalfFlat) else bounds[0]
    )
    return continuous.LAWS[pm.Uniform](lower, bounds[1])


def gaussian_of(dist: TensorVariable) -> multivariate.Gaussian | None:
    """A multivariate normal as a map of standard noise; None for any other distribution."""
    build = look_up(multivariate.GAUSSIANS, dist.owner.op)
    return None if build is None else build(dist)


def support_of(subject: Subject) -> tuple[Floats, Floats] | None:
    """The edges of a prior's support, at any value of its parents; None if they move."""
    try:
        law = subject.scope.law(subject.dist)
    except Declined:
        # The support of a bare density is whatever its transform allows.
        is_bare = isinstance(subject.dist.owner.op, CustomDistRV)
        return (np.array(np.inf), np.array(-np.inf)) if is_bare else None
    edges = []
    for guess in (0.3, 0.6):
        guesses = {t: np.full((1,) * (t.ndim + 1), guess) for t in tensors_of(law)}
        edges.append(bind(law, subject.shape, guesses | constants_of(law)).support)
    return edges[0] if all(map(np.array_equal, *edges)) else None


def _transposed(subject: Subject, transform: Any) -> list[PriorBlock | NotAssessed]:
    """A multivariate prior whose axes `pymc.dims` has put in another order."""
    back = np.argsort(subject.dist.owner.op.new_order)
    place = np.arange(subject.size).reshape(subject.shape).transpose(back)
    inner = subject.part(subject.value.transpose(*back), place.shape)
    return [
        replace(block, positions=place.ravel()[block.positions].ravel())
        if isinstance(block, PriorBlock)
        else block
        for block in blocks_of(replace(inner, dist=subject.dist.owner.inputs[0]), transform)
    ]


def support_axes(dist: Any) -> int:
    """How many axes hold dependent elements. A CustomDist may have declared too few."""
    dist = unwrap(dist, (DimShuffle,))
    declared = int(getattr(dist.owner.op, "ndim_supp", 0) or 0)
    if declared or not composite.is_custom(dist):
        return declared
    parts = filter(is_random, sources([inner_graph(dist.owner.op).outputs[dist.index]]))
    return min(max(map(support_axes, parts), default=0), dist.ndim)
