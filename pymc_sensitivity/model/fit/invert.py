"""Recover a free variable that a trace lacks from a Deterministic that it holds."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from pymc_sensitivity.model.compat import Cholesky
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import as_plain, detach, rebuild, sources
from pymc_sensitivity.model.operations import IDENTITIES, made_by, operation, unwrap

_UNARY: dict[type, Callable[[Any], Any]] = {
    ps.Exp: pt.log,
    ps.Expm1: pt.log1p,
    ps.Log: pt.exp,
    ps.Log1p: pt.expm1,
    ps.Neg: pt.neg,
    ps.Reciprocal: pt.reciprocal,
    ps.Sigmoid: lambda y: pt.log(y) - pt.log1p(-y),
    ps.Softplus: lambda y: y + pt.log1mexp(-y),
    ps.Sqrt: pt.sqr,
    ps.Tanh: pt.arctanh,
}


def invert(
    deterministic: Variable, target: Variable, known: Collection[Variable], shape: tuple[int, ...]
) -> Variable | None:
    """`target` as an expression of a Deterministic and other known variables, if that is plain.

    The Deterministic must hold as many elements as `shape`, the target's, so that no step on the
    way has broadcast.
    """
    inputs = sources([deterministic], stop={*known, target} - {deterministic})
    inputs = [v for v in inputs if v.owner is not None]
    if target not in inputs or any(v not in known and v is not target for v in inputs):
        return None
    cut, [current] = detach(inputs, [deterministic])
    unknown, value = cut[inputs.index(target)], as_plain(deterministic)
    while current is not unknown:
        node = current.owner
        holders = [i for i, v in enumerate(node.inputs) if unknown in sources([v])]
        if len(holders) != 1 or (value := _undo(node, holders[0], value)) is None:
            return None
        current = node.inputs[holders[0]]
    restore = {new: as_plain(old) for new, old in zip(cut, inputs, strict=True)}
    # A shape may still be read from the target.
    restore[unknown] = pt.specify_shape(pt.zeros(shape, target.type.dtype), shape)
    return rebuild([value], restore | {deterministic: deterministic})[0].reshape(shape)


def _undo(node: Apply, at: int, y: Any) -> Any:
    """The input at a position, given the output and the other inputs."""
    op = operation(node.outputs[0])
    others: list[Any] = [v for i, v in enumerate(node.inputs) if i != at]
    if isinstance(op, IDENTITIES):
        return y
    if type(op) in _UNARY:
        return _UNARY[type(op)](y)
    if isinstance(op, ps.Add):
        return y - sum(others)
    if isinstance(op, ps.Sub):
        return others[0] - y if at else y + others[0]
    if isinstance(op, ps.Mul):
        fixed = [constant_value(v) for v in others]
        masked = any(value is not None and not np.all(value) for value in fixed)
        return None if masked else y / pt.mul(*others, 1)
    if isinstance(op, ps.TrueDiv):
        return others[0] / y if at else y * others[0]
    if isinstance(op, DimShuffle):
        order = list(op.new_order)
        back = [order.index(a) if a in order else "x" for a in range(node.inputs[0].type.ndim)]
        return pt.specify_broadcastable(
            y, *(i for i, a in enumerate(order) if a == "x")
        ).dimshuffle(back)
    if isinstance(node.op, CumOp) and op.mode == "add" and (op.axis is not None or y.ndim == 1):
        axis = op.axis or 0
        first = y[(slice(None),) * axis + (slice(1),)]
        return pt.concatenate([first, pt.diff(y, axis=axis)], axis=axis)
    if isinstance(op, Dot) and y.ndim == 2 and _is_factor(others[0]):
        return pt.linalg.solve(others[0], y) if at else pt.linalg.solve(others[0].T, y.T).T
    return None


def _is_factor(matrix: Variable) -> bool:
    """Whether a matrix is a Cholesky factor or an unpacked triangle, and so can be inverted."""
    matrix = unwrap(matrix, (*IDENTITIES, DimShuffle))
    if matrix.owner is None:
        return False
    marked = getattr(matrix.tag, "lower_triangular", False)
    return bool(marked) or made_by(matrix, Cholesky, AdvancedIncSubtensor)
