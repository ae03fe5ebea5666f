"""Recognise PyTensor's operations by type, so that a user's own is never taken for one of them."""

from collections.abc import Mapping
from typing import Any, TypeVar

import pytensor.scalar as ps
from pytensor.compile.ops import FromFunctionOp, ViewOp
from pytensor.graph.basic import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse.math import Dot as SparseDot
from pytensor.sparse.math import StructuredDot
from pytensor.tensor.basic import Alloc, AllocDiag, ExtractDiag, Join, MakeVector, Split
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

from pymc_sensitivity.model import compat

T = TypeVar("T")
Types = tuple[type, ...]

#: They read only the shape of their input.
SHAPES: Types = (Shape, Shape_i)
#: They return their first input as it is.
IDENTITIES: Types = (ps.Identity, SpecifyShape, ViewOp)
#: They name the axes of their input, or drop the names.
DIMS_CASTS: Types = (compat.TensorFromXTensor, compat.XTensorFromTensor)
#: They reorder or add axes, or spread their first input along some.
BROADCASTS: Types = (Alloc, DimShuffle)
#: They index their first input with arrays.
GATHERS: Types = (AdvancedSubtensor, compat.AdvancedSubtensor1)
#: They pick elements of their first input.
INDEXING: Types = (Subtensor, *GATHERS)
#: They write their second input into part of their first.
SCATTERS: Types = (IncSubtensor, AdvancedIncSubtensor, compat.AdvancedIncSubtensor1)

#: They hold all of one input's numbers and no others. `unwrap` sees through them.
WRAPPERS: Types = (*IDENTITIES, *DIMS_CASTS, *BROADCASTS, ps.Cast, ps.Second)
#: They pick or arrange elements of their first input, and so commute with any elementwise function.
MOVES: Types = (*IDENTITIES, *BROADCASTS, *INDEXING, Reshape)
#: They rearrange their first input, and may also check it, cast it, cut it up or pad it with zeros.
VIEWS: Types = (*MOVES, AllocDiag, CheckAndRaise, ExtractDiag, Repeat, Split, ps.Cast)

#: They put several inputs side by side, or one into another.
JOINS: Types = (*SCATTERS, Join, MakeVector)
SUMS: Types = (ps.Add, ps.Sub)
DOTS: Types = (Dot, SparseDot, compat.XDot)
PRODUCTS: Types = (ps.Mul, *DOTS, BatchedDot, Einsum, StructuredDot, compat.KroneckerProduct)
#: They solve a linear system, whose right-hand side is their second input.
SOLVES: Types = (compat.Solve, compat.SolveTriangular, compat.CholeskySolve)
POWERS: Types = (ps.Pow, ps.Reciprocal, ps.Sqr, ps.Sqrt)
#: Their result is never negative.
MADE_POSITIVE: Types = (ps.Abs, ps.Exp, ps.Softplus)
COMPARISONS: Types = (ps.LT, ps.LE, ps.GT, ps.GE, ps.EQ, ps.NEQ)


def operation(variable: Variable) -> Any:
    """The operation that made a variable, seen through batching; None for an input or a constant.

    That of an `Elemwise` is its scalar operation, such as `pytensor.scalar.Add`.
    """
    if variable.owner is None:
        return None
    op = variable.owner.op
    if isinstance(op, Elemwise):
        return op.scalar_op
    return op.core_op if isinstance(op, Blockwise | compat.XBlockwise) else op


def made_by(variable: Variable, *types: type) -> bool:
    """Whether the `operation` that made a variable is of one of these types."""
    return isinstance(operation(variable), types)


def look_up(table: Mapping[Any, T], op: Any) -> T | None:
    """An operation's entry in a table that is keyed by PyMC's distributions, or by types."""
    # A subclass may have another density, so only the exact type matches.
    return next((v for key, v in table.items() if type(op) is getattr(key, "rv_type", key)), None)


def is_custom_op(op: Any) -> bool:
    """Whether an operation runs code that is neither PyTensor's nor PyMC's."""
    is_upstream = type(op).__module__.startswith(("pytensor.", "pymc."))
    return isinstance(op, FromFunctionOp) or not is_upstream


def viewed(variable: Variable) -> Any:
    """The input whose values one of the `WRAPPERS` or `VIEWS` passes on."""
    return variable.owner.inputs[1 if made_by(variable, ps.Second) else 0]


def unwrap(variable: Variable, through: Types = WRAPPERS) -> Any:
    """A variable as it was before any run of these operations."""
    while made_by(variable, *through):
        variable = viewed(variable)
    return variable


def value_inputs(variable: Variable) -> list[Variable]:
    """The inputs whose values, and not just shapes, a variable is computed from."""
    op = operation(variable)
    if op is None or isinstance(op, SHAPES):
        return []
    return variable.owner.inputs[1:] if isinstance(op, ps.Second) else variable.owner.inputs
