"""Logarithms of probabilities that stay finite far into the tails.

PyMC writes `log(sigmoid(x))` and leaves the rest to PyTensor's rewrites, which take longer than a
whole sensitivity analysis. These few rules cover the same ground in one pass, and the probit too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedGrad, disconnected_grad
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar.math import Softplus
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.special import Softmax
from scipy import special

from pymc_sensitivity.model.graph import is_random, rebuild, scalar_constant, sources
from pymc_sensitivity.model.operations import MOVES, made_by, operation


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
    if not hasattr(ps.ScalarOp, "resolve_dtypes"):  # Before PyTensor 3.4
        output_types: Any = staticmethod(list)


log_ndtr = Elemwise(LogNdtr())  # type: ignore[abstract]


def stabilize(outputs: Sequence[Variable]) -> list[Variable]:
    """The same values, with each logarithm of a probability computed on the log scale."""
    return rebuild(outputs, {v: v for v in sources(outputs) if is_random(v)}, stable_logarithm)


def stable_logarithm(node: Apply) -> list[Variable] | None:
    """A rule for `rebuild`."""
    op = operation(node.outputs[0])
    if isinstance(op, ps.Log):
        result = _log(node.inputs[0])
    elif isinstance(op, ps.Log1p) and made_by(node.inputs[0], ps.Exp):
        result = pt.softplus(node.inputs[0].owner.inputs[0])
    elif isinstance(op, ps.Log1p) and made_by(node.inputs[0], ps.Neg):
        result = _log_complement(node.inputs[0].owner.inputs[0])
    elif isinstance(op, ps.Switch):
        result = _log_either(*node.inputs)
    else:
        return None
    return [result] if result is not None and result.type == node.outputs[0].type else None


def _log_either(condition: Variable, log_p: Variable, log_q: Variable) -> Any:
    """Bernoulli's choice between log sigmoid(x) and log sigmoid(-x), as one of them."""
    minus_x, x = _minus_softplus_argument(log_p), _minus_softplus_argument(log_q)
    if x is None or minus_x is None or not made_by(minus_x, ps.Neg):
        return None
    if minus_x.owner.inputs[0] is not x:
        return None
    return -pt.softplus(pt.switch(condition, -1, 1).astype(x.type.dtype) * x)


def _minus_softplus_argument(value: Variable) -> Any:
    if made_by(value, ps.Neg) and made_by(softplus := value.owner.inputs[0], Softplus):
        return softplus.owner.inputs[0]
    return None


def _moved(node: Apply, first: Any) -> Any:
    return None if first is None else node.op(first, *node.inputs[1:])


def _normal_cdf_argument(p: Variable) -> Any:
    """The x for which p is Φ(x), if p is written as erfc(.) / 2 or (1 + erf(.)) / 2."""
    op, inputs = operation(p), p.owner.inputs
    if isinstance(op, ps.Add) and len(inputs) == 2 and scalar_constant(inputs[0]) == 0.5:
        half = _halved(inputs[1])
        return (
            np.sqrt(2) * half.owner.inputs[0]
            if half is not None and made_by(half, ps.Erf)
            else None
        )
    if (half := _halved(p)) is None:
        return None
    if made_by(half, ps.Erfc):
        return -np.sqrt(2) * half.owner.inputs[0]
    if made_by(half, ps.Add) and len(terms := half.owner.inputs) == 2:
        for one, erf in (terms, terms[::-1]):
            if scalar_constant(one) == 1 and made_by(erf, ps.Erf):
                return np.sqrt(2) * erf.owner.inputs[0]
    return None


def _halved(p: Variable) -> Any:
    op, inputs = operation(p), p.owner.inputs if p.owner else []
    if isinstance(op, ps.TrueDiv) and scalar_constant(inputs[1]) == 2:
        return inputs[0]
    if isinstance(op, ps.Mul) and len(inputs) == 2:
        return next((b for a, b in (inputs, inputs[::-1]) if scalar_constant(a) == 0.5), None)
    return None


def _logit(p: Variable) -> Any:
    """The x for which p is sigmoid(x), if p is written so or as 1 / (1 + exp(.))."""
    op, inputs = operation(p), p.owner.inputs
    if isinstance(op, ps.Sigmoid):
        return inputs[0]
    if (
        isinstance(op, ps.TrueDiv)
        and made_by(inputs[1], ps.Add)
        and scalar_constant(inputs[0]) == 1
    ):
        terms = inputs[1].owner.inputs
        if len(terms) == 2 and scalar_constant(terms[0]) == 1 and made_by(terms[1], ps.Exp):
            return -terms[1].owner.inputs[0]
    return None


def _log(p: Variable) -> Any:
    """A stable log(p), or None where the plain one is as good."""
    if p.owner is None:
        return None
    op, node = operation(p), p.owner
    first: Any = node.inputs[0] if node.inputs else None
    if isinstance(op, MOVES):
        return _moved(node, _log(first))
    if isinstance(op, ps.Exp):
        return first
    if isinstance(node.op, Softmax):
        return pt.special.log_softmax(first, axis=node.op.axis)
    if isinstance(op, ps.Erfc):
        return np.log(2) + log_ndtr(-np.sqrt(2) * first)
    if isinstance(op, ps.Sub) and scalar_constant(first) == 1:
        return _log_complement(node.inputs[1])
    if isinstance(op, Sum) and made_by(first, ps.Exp) and not _is_shifted(first):
        return _logsumexp(first.owner.inputs[0], node.op.axis)
    if isinstance(op, ps.Add) and len(node.inputs) == 2:
        return _log_sum(p, *node.inputs)
    return _log_cdf(p, 1)


def _log_sum(p: Variable, left: Variable, right: Variable) -> Any:
    if made_by(left, ps.Exp) and made_by(right, ps.Exp) and not _is_shifted(left):
        a, b = left.owner.inputs[0], right.owner.inputs[0]
        shift = _finite(pt.maximum(a, b))
        return shift + pt.log(pt.exp(a - shift) + pt.exp(b - shift))
    for one, other in ((left, right), (right, left)):
        if scalar_constant(one) == 1 and made_by(other, ps.Exp):
            return pt.softplus(other.owner.inputs[0])
    return _log_cdf(p, 1)


def _log_complement(p: Variable) -> Any:
    """A stable log(1 - p), or None."""
    if p.owner is None:
        return None
    op, node = operation(p), p.owner
    if isinstance(op, MOVES):
        return _moved(node, _log_complement(node.inputs[0]))
    if isinstance(op, ps.Exp):
        return pt.log1mexp(node.inputs[0])
    if isinstance(op, ps.Sub) and scalar_constant(node.inputs[0]) == 1:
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
    return made_by(exponent, ps.Sub) and made_by(exponent.owner.inputs[1], DisconnectedGrad)


def _logsumexp(x: Any, axis: Any) -> Any:
    shift = _finite(pt.max(x, axis=axis, keepdims=True))
    total = pt.log(pt.sum(pt.exp(x - shift), axis=axis))
    return total + shift.squeeze(tuple(range(x.ndim)) if axis is None else axis)
