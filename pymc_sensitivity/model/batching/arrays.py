"""Arrays with a leading axis of draws, of length one where all draws have the same value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import ScalarType
from pytensor.tensor.type import DenseTensorType

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.graph import has_dims

#: Computes the outputs of one node from its inputs.
Step = Callable[..., Sequence[Any]]
#: What an operation raises for a draw that is outside its domain. LinAlgError is a ValueError.
INVALID = (ValueError, ArithmeticError, IndexError, AssertionError)


class RaggedError(SensitivityError):
    """A value whose shape depends on the draw, as after a while loop or a mask."""


@dataclass(frozen=True)
class Single:
    """A step with one output, whose function can be called with nothing around it."""

    function: Callable[..., Any]

    def __call__(self, *args: Any) -> list[Any]:
        return [self.function(*args)]


@cache
def working_dtype(dtype: Any) -> np.dtype[Any]:
    """Floats are always computed in double precision, whatever the model or trace holds."""
    dtype = np.dtype(dtype)
    return np.dtype(float) if dtype.kind == "f" else dtype


def is_array(variable: Variable) -> bool:
    """Whether a variable is a dense array. Slices, sparse matrices and the like have no draws."""
    return isinstance(variable.type, DenseTensorType | ScalarType) or has_dims(variable)


def count_draws(*args: Any) -> int:
    """The length of the draw axis that some values share."""
    for a in args:
        if isinstance(a, np.ndarray) and len(a) != 1:
            return len(a)
    return 1


def one_draw(value: Any, draw: int = 0) -> Any:
    """One draw of a value."""
    return value[draw if len(value) > 1 else 0, ...] if isinstance(value, np.ndarray) else value


def common(value: Any) -> Any:
    """The value of a size that must be the same in every draw."""
    if len(value) > 1 and (value != value[0]).any():
        raise RaggedError("A size differs from draw to draw.")
    return value[0]


def spread(x: Any, n: int) -> Any:
    """The same array with `n` draws."""
    return x if len(x) == n else np.broadcast_to(x, (n, *x.shape[1:]))


def pad(x: Any, ndim: int) -> Any:
    """Add axes after the draw axis, as broadcasting one draw would add them in front."""
    return x if x.ndim == ndim else x.reshape(len(x), *(1,) * (ndim - x.ndim), *x.shape[1:])


def performed(node: Apply) -> Step:
    """PyTensor's own Python code for a node, for one draw and with no draw axis."""
    storage: dict[Any, list[Any]] = {v: [None] for v in (*node.inputs, *node.outputs)}
    computed: Any = {variable: [True] for variable in storage}
    thunk = node.op.make_thunk(node, storage, computed, [], impl="py")
    dtypes = [working_dtype(v.type.dtype) if is_array(v) else None for v in node.outputs]

    def step(*args: Any) -> list[Any]:
        for variable, value in zip(node.inputs, args, strict=True):
            storage[variable][0] = value
        thunk()
        results = [storage[output][0] for output in node.outputs]
        for cell in storage.values():
            cell[0] = None
        # Copied, since an operation may return its own work array.
        return [r if d is None else np.array(r, d) for r, d in zip(results, dtypes, strict=True)]

    return step


def draw_by_draw(node: Apply) -> Step:
    """Loop over draws. PyTensor's `Blockwise` would broadcast results of different shapes."""
    perform = performed(node)
    all_arrays = all(map(is_array, node.outputs))

    def step(*args: Any) -> list[Any]:
        rows = [perform(*(one_draw(a, draw) for a in args)) for draw in range(count_draws(*args))]
        if len(rows) == 1:
            return [r[None] if isinstance(r, np.ndarray) else r for r in rows[0]]
        columns = list(zip(*rows, strict=True))
        if not all_arrays or any(r.shape != column[0].shape for column in columns for r in column):
            raise RaggedError(f"The shape of {node.op} differs from draw to draw.")
        return [np.array(column) for column in columns]

    return step
