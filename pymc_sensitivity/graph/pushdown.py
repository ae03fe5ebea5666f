"""Pick part of an array early in its graph, so that the rest is never computed."""

from functools import cache

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_sensitivity.graph.walk import op_name
from pymc_sensitivity.numerics.arrays import Ints

_GATHERS = ("AdvancedSubtensor", "AdvancedSubtensor1")


def take_rows(exprs: list[TensorVariable], rows: Ints) -> list[TensorVariable]:
    """`expr[rows]` of each expression. A first axis that broadcasts keeps its length of one."""

    @cache
    def take(expr: TensorVariable) -> TensorVariable:
        if expr.type.broadcastable[0]:
            return expr
        node, name = expr.owner, op_name(expr)
        if _is_elementwise(expr):
            return node.op(*map(take, node.inputs))
        if name == "DimShuffle" and node.op.new_order[0] == 0:
            return node.op(take(node.inputs[0]))
        if _is_product(expr):
            return pt.dot(take(node.inputs[0]), node.inputs[1])
        if name in _GATHERS and _gathers_rows(expr):
            return node.inputs[0][take(node.inputs[1])]
        return expr[rows]

    return [take(expr) for expr in exprs]


def diagonal(matrix: TensorVariable) -> TensorVariable:
    """The diagonal of a square matrix, or of each in a stack."""

    @cache
    def take(expr: TensorVariable) -> TensorVariable:
        single_row, single_column = expr.type.broadcastable[-2:]
        if single_row or single_column:
            return expr[..., 0, :] if single_row else expr[..., :, 0]
        if _is_elementwise(expr):
            return expr.owner.op(*map(take, expr.owner.inputs))
        if _is_product(expr):
            left, right = expr.owner.inputs
            return (left * right.T).sum(axis=-1)
        return pt.diagonal(expr, axis1=-2, axis2=-1)

    return take(matrix)


def _is_elementwise(expr: TensorVariable) -> bool:
    node = expr.owner
    return node is not None and type(node.op).__name__ == "Elemwise" and len(node.outputs) == 1


def _is_product(expr: TensorVariable) -> bool:
    if expr.owner is None:
        return False
    op = expr.owner.op
    is_dot = type(getattr(op, "core_op", op)).__name__ == "Dot"
    return is_dot and all(factor.ndim == 2 for factor in expr.owner.inputs)


def _gathers_rows(expr: TensorVariable) -> bool:
    _, index, *others = expr.owner.inputs
    whole = len(getattr(expr.owner.op, "idx_list", [0])) == 1
    return whole and not others and getattr(index, "ndim", 0) == 1 and index.dtype != "bool"
