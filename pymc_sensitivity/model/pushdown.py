"""Pick part of an array early in its graph, so that the rest is never computed."""

from functools import cache

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import AllocDiag, Eye
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape

from pymc_sensitivity.model.operations import GATHERS, SOLVES, made_by
from pymc_sensitivity.stats.arrays import Ints


def take_rows(exprs: list[TensorVariable], rows: Ints) -> list[TensorVariable]:
    """`expr[rows]` of each expression. A first axis that broadcasts keeps its length of one."""

    @cache
    def take(expr: TensorVariable, axis: int) -> TensorVariable:
        if expr.type.broadcastable[axis]:
            return expr
        node = expr.owner
        if _is_elementwise(expr):
            return node.op(*(take(term, axis) for term in node.inputs))
        if made_by(expr, DimShuffle):
            return node.op(take(node.inputs[0], node.op.new_order[axis]))
        if made_by(expr, Sum) and node.op.axis is not None:
            kept = [at for at in range(node.inputs[0].ndim) if at not in node.op.axis]
            return node.op(take(node.inputs[0], kept[axis]))
        if _is_product(expr):
            left, right = node.inputs
            return pt.dot(left, take(right, 1)) if axis else pt.dot(take(left, 0), right)
        if made_by(expr, *SOLVES) and axis == 1 and all(term.ndim == 2 for term in node.inputs):
            return node.op(node.inputs[0], take(node.inputs[1], 1))
        if made_by(expr, Reshape) and node.inputs[0].ndim == 1 and expr.ndim == 2:
            if expr.type.broadcastable[1 - axis]:
                return pt.expand_dims(take(node.inputs[0], 0), 1 - axis)
        elif made_by(expr, *GATHERS) and axis == 0 and _gathers_rows(expr):
            return node.inputs[0][take(node.inputs[1], 0)]
        return pt.take(expr, rows, axis=axis)

    return [take(expr, 0) for expr in exprs]


def diagonal(matrix: TensorVariable) -> TensorVariable:
    """The diagonal of a square matrix, or of each in a stack. It may broadcast if it is even."""

    @cache
    def take(expr: TensorVariable) -> TensorVariable:
        node = expr.owner
        single_row, single_column = expr.type.broadcastable[-2:]
        if single_row or single_column:
            return expr.squeeze(-2 if single_row else -1)
        if _is_elementwise(expr):
            return node.op(*map(take, node.inputs))
        if _is_product(expr):
            return (node.inputs[0] * node.inputs[1].T).sum(axis=1)
        if made_by(expr, Eye) and getattr(node.inputs[2], "data", None) == 0:
            return pt.ones(1, expr.dtype)
        if made_by(expr, AllocDiag) and expr.ndim == 2 and node.op.offset == 0:
            return node.inputs[0]
        return pt.diagonal(expr, axis1=-2, axis2=-1)

    return take(matrix)


def unbroadcast(expr: TensorVariable) -> TensorVariable:
    """An array before it was spread to another's shape, which would compute all of the other."""
    return expr.owner.inputs[1] if made_by(expr, ps.Second) else expr


def _is_elementwise(expr: TensorVariable) -> bool:
    node = expr.owner
    return node is not None and isinstance(node.op, Elemwise) and len(node.outputs) == 1


def _is_product(expr: TensorVariable) -> bool:
    return made_by(expr, Dot) and all(factor.ndim == 2 for factor in expr.owner.inputs)


def _gathers_rows(expr: TensorVariable) -> bool:
    _, index, *others = expr.owner.inputs
    whole = len(getattr(expr.owner.op, "idx_list", [0])) == 1
    return whole and not others and getattr(index, "ndim", 0) == 1 and index.dtype != "bool"
