"""Recover a free variable that a trace lacks from a Deterministic that it holds."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import as_plain, core_name, detach, op_name, rebuild, sources

_UNARY: dict[str, Callable[[Any], Any]] = {
    "Exp": pt.log,
    "Expm1": pt.log1p,
    "Identity": lambda y: y,
    "Log": pt.exp,
    "Log1p": pt.expm1,
    "Neg": pt.neg,
    "Reciprocal": pt.reciprocal,
    "Sigmoid": lambda y: pt.log(y) - pt.log1p(-y),
    "Softplus": lambda y: y + pt.log1mexp(-y),
    "SpecifyShape": lambda y: y,
    "Sqrt": pt.sqr,
    "Tanh": pt.arctanh,
    "ViewOp": lambda y: y,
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
    name = op_name(node.outputs[0])
    others: list[Any] = [v for i, v in enumerate(node.inputs) if i != at]
    if name in _UNARY:
        return _UNARY[name](y)
    if name == "Add":
        return y - sum(others)
    if name == "Sub":
        return others[0] - y if at else y + others[0]
    if name == "Mul":
        fixed = [constant_value(v) for v in others]
        masked = any(value is not None and not np.all(value) for value in fixed)
        return None if masked else y / pt.mul(*others, 1)
    if name == "TrueDiv":
        return others[0] / y if at else y * others[0]
    if name == "DimShuffle":
        order = list(node.op.new_order)
        back = [order.index(a) if a in order else "x" for a in range(node.inputs[0].type.ndim)]
        return pt.specify_broadcastable(
            y, *(i for i, a in enumerate(order) if a == "x")
        ).dimshuffle(back)
    if name == "CumOp" and node.op.mode == "add" and (node.op.axis is not None or y.ndim == 1):
        axis = node.op.axis or 0
        first = y[(slice(None),) * axis + (slice(1),)]
        return pt.concatenate([first, pt.diff(y, axis=axis)], axis=axis)
    if core_name(node.outputs[0]) == "Dot" and y.ndim == 2 and _is_factor(others[0]):
        return pt.linalg.solve(others[0], y) if at else pt.linalg.solve(others[0].T, y.T).T
    return None


def _is_factor(matrix: Variable) -> bool:
    """Whether a matrix is a Cholesky factor or an unpacked triangle, and so can be inverted."""
    while op_name(matrix) in ("DimShuffle", "Identity", "ViewOp", "SpecifyShape"):
        matrix = matrix.owner.inputs[0]
    if matrix.owner is None:
        return False
    marked = getattr(matrix.tag, "lower_triangular", False)
    return bool(marked) or core_name(matrix) in ("Cholesky", "AdvancedIncSubtensor")
