"""Logarithms of probabilities that stay finite far into the tails.

PyMC writes `log(sigmoid(x))` and leaves the rest to PyTensor's rewrites, which take longer than a
whole sensitivity analysis. These few rules cover the same ground in one pass, and the probit too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import Elemwise
from scipy import special

from pymc_sensitivity.model.graph import is_random, op_name, rebuild, scalar_constant, sources

# Operations that only pick or arrange elements of their first input.
_MOVES = frozenset({
    "DimShuffle", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Reshape", "Alloc",
    "SpecifyShape", "ViewOp", "Identity",
})  # fmt: skip


class LogNdtr(ps.UnaryScalarOp):
    """The logarithm of the standard normal CDF."""

    name = "log_ndtr"
    nfunc_spec = ("scipy.special.log_ndtr", 1, 1)

    def impl(self, x: float) -> Any:
        return special.log_ndtr(x)

    def pullback(self, inputs: Any, outputs: Any, grads: Any) -> list[Variable]:
        return [grads[0] * ps.exp(-0.5 * (ps.sqr(inputs[0]) + np.log(2 * np.pi)) - outputs[0])]

    if not hasattr(ps.ScalarOp, "pullback"):  # PyTensor 2
        L_op: Any = pullback
        output_types: Any = staticmethod(list)


log_ndtr = Elemwise(LogNdtr())  # type: ignore[abstract]


def stabilize(outputs: Sequence[Variable]) -> list[Variable]:
    """The same values, with each logarithm of a probability computed on the log scale."""
    return rebuild(outputs, {v: v for v in sources(outputs) if is_random(v)}, stable_logarithm)


def stable_logarithm(node: Apply) -> list[Variable] | None:
    """A rule for `rebuild`."""
    name = op_name(node.outputs[0])
    if name == "Log":
        result = _log(node.inputs[0])
    elif name == "Log1p" and op_name(node.inputs[0]) == "Exp":
        result = pt.softplus(node.inputs[0].owner.inputs[0])
    elif name == "Log1p" and op_name(node.inputs[0]) == "Neg":
        result = _log_complement(node.inputs[0].owner.inputs[0])
    else:
        return None
    return [result] if result is not None and result.type == node.outputs[0].type else None


def _moved(node: Apply, first: Any) -> Any:
    return None if first is None else node.op(first, *node.inputs[1:])


def _normal_cdf_argument(p: Variable) -> Any:
    """The x for which p is Φ(x), if p is written as erfc(.) / 2 or (1 + erf(.)) / 2."""
    name, inputs = op_name(p), p.owner.inputs
    if name == "Add" and len(inputs) == 2 and scalar_constant(inputs[0]) == 0.5:
        half = _halved(inputs[1])
        return (
            np.sqrt(2) * half.owner.inputs[0]
            if half is not None and op_name(half) == "Erf"
            else None
        )
    if (half := _halved(p)) is None:
        return None
    if op_name(half) == "Erfc":
        return -np.sqrt(2) * half.owner.inputs[0]
    if op_name(half) == "Add" and len(terms := half.owner.inputs) == 2:
        for one, erf in (terms, terms[::-1]):
            if scalar_constant(one) == 1 and op_name(erf) == "Erf":
                return np.sqrt(2) * erf.owner.inputs[0]
    return None


def _halved(p: Variable) -> Any:
    name, inputs = op_name(p), p.owner.inputs if p.owner else []
    if name == "TrueDiv" and scalar_constant(inputs[1]) == 2:
        return inputs[0]
    if name == "Mul" and len(inputs) == 2:
        return next((b for a, b in (inputs, inputs[::-1]) if scalar_constant(a) == 0.5), None)
    return None


def _logit(p: Variable) -> Any:
    """The x for which p is sigmoid(x), if p is written so or as 1 / (1 + exp(.))."""
    name, inputs = op_name(p), p.owner.inputs
    if name == "Sigmoid":
        return inputs[0]
    if name == "TrueDiv" and op_name(inputs[1]) == "Add" and scalar_constant(inputs[0]) == 1:
        terms = inputs[1].owner.inputs
        if len(terms) == 2 and scalar_constant(terms[0]) == 1 and op_name(terms[1]) == "Exp":
            return -terms[1].owner.inputs[0]
    return None


def _log(p: Variable) -> Any:
    """A stable log(p), or None where the plain one is as good."""
    if p.owner is None:
        return None
    name, node = op_name(p), p.owner
    first: Any = node.inputs[0] if node.inputs else None
    if name in _MOVES:
        return _moved(node, _log(first))
    if name == "Exp":
        return first
    if name == "Softmax":
        return pt.special.log_softmax(first, axis=node.op.axis)
    if name == "Erfc":
        return np.log(2) + log_ndtr(-np.sqrt(2) * first)
    if name == "Sub" and scalar_constant(first) == 1:
        return _log_complement(node.inputs[1])
    if name == "Sum" and op_name(first) == "Exp" and not _is_shifted(first):
        return _logsumexp(first.owner.inputs[0], node.op.axis)
    if name == "Add" and len(node.inputs) == 2:
        return _log_sum(p, *node.inputs)
    return _log_cdf(p, 1)


def _log_sum(p: Variable, left: Variable, right: Variable) -> Any:
    if op_name(left) == op_name(right) == "Exp" and not _is_shifted(left):
        a, b = left.owner.inputs[0], right.owner.inputs[0]
        shift = _finite(pt.maximum(a, b))
        return shift + pt.log(pt.exp(a - shift) + pt.exp(b - shift))
    for one, other in ((left, right), (right, left)):
        if scalar_constant(one) == 1 and op_name(other) == "Exp":
            return pt.softplus(other.owner.inputs[0])
    return _log_cdf(p, 1)


def _log_complement(p: Variable) -> Any:
    """A stable log(1 - p), or None."""
    if p.owner is None:
        return None
    name, node = op_name(p), p.owner
    if name in _MOVES:
        return _moved(node, _log_complement(node.inputs[0]))
    if name == "Exp":
        return pt.log1mexp(node.inputs[0])
    if name == "Sub" and scalar_constant(node.inputs[0]) == 1:
        return _log(node.inputs[1])
    return _log_cdf(p, -1)


def _log_cdf(p: Variable, sign: int) -> Any:
    if (x := _logit(p)) is not None:
        return -pt.softplus(-x if sign > 0 else x)
    if (x := _normal_cdf_argument(p)) is not None:
        return log_ndtr(x if sign > 0 else -x)
    return None


def _finite(shift: Any) -> Any:
    # The shift cancels, so it needs no gradient.
    return disconnected_grad(pt.switch(pt.isinf(shift), 0, shift))


def _is_shifted(exp: Variable) -> bool:
    """Whether an exponential is one that these rules have made, on an earlier pass."""
    exponent = exp.owner.inputs[0]
    return op_name(exponent) == "Sub" and op_name(exponent.owner.inputs[1]) == "DisconnectedGrad"


def _logsumexp(x: Any, axis: Any) -> Any:
    shift = _finite(pt.max(x, axis=axis, keepdims=True))
    total = pt.log(pt.sum(pt.exp(x - shift), axis=axis))
    return total + shift.squeeze(tuple(range(x.ndim)) if axis is None else axis)
