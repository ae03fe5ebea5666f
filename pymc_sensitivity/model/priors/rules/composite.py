"""The laws of distributions that are made from others."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_sensitivity.model.compat import HurdleRV, inner_graph
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import rebuild
from pymc_sensitivity.model.operations import operation
from pymc_sensitivity.model.priors.declared import is_positive
from pymc_sensitivity.model.priors.rules.continuous import truncated
from pymc_sensitivity.model.priors.rules.law import Law, NoRule, Scope, rearranged, scaled
from pymc_sensitivity.stats.marginals.derived import EXP, EXPIT, Censored, Linked, Mixture


def _truncated(dist: TensorVariable, scope: Scope) -> Law:
    *inputs, lower, upper = dist.owner.inputs
    base = dist.owner.op.base_rv_op.make_node(*inputs).default_output()
    return truncated(scope.law(base), lower, upper)


def _censored(dist: TensorVariable, scope: Scope) -> Law:
    base, lower, upper = dist.owner.inputs
    return Censored(scope.law(base), lower, upper)


def _mixture(dist: TensorVariable, scope: Scope) -> Law:
    _, weights, *components = dist.owner.inputs
    n_axes = dist.owner.op.ndim_supp
    laws = [scope.law(component) for component in components]
    if len(components) == 1:
        count = int(constant_value(components[0].shape[-1 - n_axes]))  # type: ignore[arg-type]
        laws = [_component(laws[0], index, n_axes) for index in range(count)]
    shares = (pt.shape_padright(weights[..., i], n_axes) for i in range(len(laws)))
    return Mixture(tuple(shares), tuple(laws))


def _component(law: Law, index: int, support_axes: int) -> Law:
    """One component of a distribution whose last batch axis runs over the components."""

    def pick(tensor: Any, extra_axes: int) -> Any:
        after = support_axes + extra_axes
        if tensor.ndim <= after:
            return tensor
        position = 0 if tensor.type.broadcastable[-1 - after] else index
        return tensor[(..., position, *(slice(None),) * after)]

    return rearranged(law, pick)


def is_custom(dist: TensorVariable) -> bool:
    """Whether a distribution's density is derived from the graph inside it."""
    op = dist.owner.op
    return isinstance(op, CustomSymbolicDistRV) and op.inline_logprob  # Not if given a `logp`.


def inlined(dist: TensorVariable) -> TensorVariable:
    """The graph inside a symbolic distribution, on its actual parameters."""
    graph = inner_graph(dist.owner.op)
    inputs = dict(zip(graph.inputs, dist.owner.inputs, strict=True))
    return rebuild([graph.outputs[dist.index]], inputs)[0]  # type: ignore[return-value]


def _transposed(dist: TensorVariable, scope: Scope) -> Law:
    (base,), order = dist.owner.inputs, dist.owner.op.new_order
    if not dist.owner.op.is_transpose:
        raise NoRule

    def transpose(tensor: Any, extra_axes: int) -> Any:
        padded = pt.atleast_Nd(tensor, n=base.ndim + extra_axes)
        return padded.dimshuffle(*order, *range(base.ndim, padded.ndim))

    return rearranged(scope.law(base), transpose)


def _function_of_one_distribution(dist: TensorVariable, scope: Scope) -> Law:
    """Increasing functions, as `CustomDist(dist=...)` and LogitNormal write them."""
    op, (first, *rest) = operation(dist), dist.owner.inputs
    if isinstance(op, ps.Clip):
        lower: Any
        upper: Any
        lower, upper = (
            pt.constant(limit) if bound is first else bound
            for bound, limit in zip(rest, (-np.inf, np.inf), strict=True)
        )
        if scope.is_parameter(lower) and scope.is_parameter(upper):
            return Censored(scope.law(first), lower, upper)
    random = [tensor for tensor in dist.owner.inputs if not scope.is_parameter(tensor)]
    others = [tensor for tensor in dist.owner.inputs if scope.is_parameter(tensor)]
    # A broadcast draw would be shared between elements.
    if len(random) != 1 or random[0].type.broadcastable != dist.type.broadcastable:
        raise NoRule
    if not random[0].dtype.startswith("float") or _may_have_atoms(base := scope.law(random[0])):
        raise NoRule
    if isinstance(op, ps.Exp | ps.Sigmoid):
        return Linked(base, EXP if isinstance(op, ps.Exp) else EXPIT, np.array(1.0))
    if isinstance(op, ps.Add):
        return scaled(base, pt.add(*others))
    if isinstance(op, ps.Sub) and random[0] is first:
        return scaled(base, -others[0])
    if isinstance(op, ps.Mul) and all(map(is_positive, others)):
        return scaled(base, 0, pt.mul(*others))
    raise NoRule


def _may_have_atoms(law: Law) -> bool:
    return not hasattr(law, "has_atoms") or law.has_atoms


LAWS: dict[type, Callable[[TensorVariable, Scope], Law]] = {
    TruncatedRV: _truncated,
    CensoredRV: _censored,
    MixtureRV: _mixture,
    HurdleRV: _mixture,
    DimShuffle: _transposed,
    Elemwise: _function_of_one_distribution,
}
