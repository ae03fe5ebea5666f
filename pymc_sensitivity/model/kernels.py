"""PyTensor's array operations, applied to many draws at once.

Every tensor has a leading draw axis, of length one where it is the same for all draws. A kernel
takes a node and its input arrays. It returns None for a case it does not cover, and the operation
is then performed draw by draw.
"""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import indices_from_subtensor
from scipy import linalg, sparse, special

from pymc_sensitivity.model.elementwise import working_dtype

Kernel = Callable[..., Any]

_SHORT_AXIS = 6
_REDUCTIONS: dict[str, Any] = {
    "Add": np.add, "Mul": np.multiply, "Maximum": np.maximum, "Minimum": np.minimum,
    "AND": np.logical_and, "OR": np.logical_or,
}  # fmt: skip


def count_draws(*args: Any) -> int:
    """The length of the draw axis that some values share."""
    return max((len(a) for a in args if isinstance(a, np.ndarray)), default=1)


def one_draw(value: Any, draw: int = 0) -> Any:
    """One draw of a value. Slices, sparse matrices and the like have no draw axis."""
    return value[draw if len(value) > 1 else 0, ...] if isinstance(value, np.ndarray) else value


def spread(x: Any, n: int) -> Any:
    """The same array with `n` draws."""
    return x if len(x) == n else np.broadcast_to(x, (n, *x.shape[1:]))


def _pad(x: Any, ndim: int) -> Any:
    """Add axes after the draw axis, as broadcasting one draw would add them in front."""
    return x.reshape(len(x), *(1,) * (ndim - x.ndim), *x.shape[1:])


def _axes(axis: Any, x: Any) -> tuple[int, ...]:
    axes = range(x.ndim - 1) if axis is None or x.ndim == 1 else np.atleast_1d(axis)
    return tuple(int(a) % (x.ndim - 1) + 1 for a in axes)


def _dimshuffle(node: Apply, x: Any) -> Any:
    order = node.op.new_order
    kept = [a + 1 for a in order if a != "x"]
    dropped = [a for a in range(1, x.ndim) if a not in kept]
    shape = [1 if a == "x" else x.shape[a + 1] for a in order]
    return x.transpose(0, *kept, *dropped).reshape(len(x), *shape)


def _reduce(node: Apply, x: Any) -> Any:
    function = _REDUCTIONS.get(type(node.op.scalar_op).__name__)
    dtype = working_dtype(node.outputs[0].type.dtype)
    return function and _fold(function, x, _axes(node.op.axis, x)).astype(dtype, copy=False)


def _fold(function: Any, x: Any, axis: tuple[int, ...]) -> Any:
    """Reduce some axes. NumPy is slow along a short last one, such as a mixture's components."""
    if axis == (x.ndim - 1,) and 1 < x.shape[-1] <= _SHORT_AXIS and x.dtype.kind == "f":
        return reduce(function, np.moveaxis(x, -1, 0))
    return function.reduce(x, axis=axis)


def _along_axis(function: Kernel) -> Kernel:
    return lambda node, x: function(x, axis=_axes(node.op.axis, x))


def _logsumexp(x: Any, axis: tuple[int, ...]) -> Any:
    # SciPy's is slower, and its first call sets off PyMC's lazy import of JAX.
    shift = np.nan_to_num(_fold(np.maximum, x, axis), posinf=0, neginf=0)
    return np.log(_fold(np.add, np.exp(x - np.expand_dims(shift, axis)), axis)) + shift


def _logaddexp(node: Apply, *terms: Any) -> Any:
    return reduce(np.logaddexp, (_pad(term, node.outputs[0].type.ndim + 1) for term in terms))


def _cumulate(node: Apply, x: Any) -> Any:
    function = np.cumsum if node.op.mode == "add" else np.cumprod
    if node.op.axis is None:
        return function(x.reshape(len(x), -1), axis=1)
    return function(x, axis=_axes(node.op.axis, x)[0])


def _shape(node: Apply, x: Any) -> Any:
    return np.array([x.shape[1:]], np.int64) if isinstance(x, np.ndarray) else None


def _reshape(node: Apply, x: Any, shape: Any) -> Any:
    return x.reshape(len(x), *shape[0]) if (shape == shape[0]).all() else None


def _alloc(node: Apply, x: Any, *shape: Any) -> Any:
    if any((length != length[0]).any() for length in shape):
        return None
    return np.broadcast_to(_pad(x, len(shape) + 1), (len(x), *(length[0] for length in shape)))


def _make_vector(node: Apply, *items: Any) -> Any:
    dtype = working_dtype(node.outputs[0].type.dtype)
    return np.stack(np.broadcast_arrays(*items), axis=1).astype(dtype) if items else None


def _join(node: Apply, *parts: Any) -> Any:
    axis, parts = (node.op.axis, parts) if hasattr(node.op, "axis") else (parts[0][0], parts[1:])
    n = count_draws(*parts)
    return np.concatenate([spread(part, n) for part in parts], axis=_axes(axis, parts[0])[0])


def _split(node: Apply, x: Any, *rest: Any) -> Any:
    axis = node.op.axis if hasattr(node.op, "axis") else rest[0][0]
    return np.split(x, np.cumsum(rest[-1][0])[:-1], axis=_axes(axis, x)[0])


def _arranged(node: Apply, indices: list[Any]) -> list[Any]:
    """The inputs of an indexing operation, put into its slices and places."""
    layout: Any = getattr(node.op, "idx_list", None)
    return list(indices_from_subtensor(indices, layout))


def _index(node: Apply, indices: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(_arranged(node, [one_draw(index) for index in indices]))


def _positions(node: Apply, x: Any, indices: tuple[Any, ...]) -> Any:
    return np.arange(prod(x.shape[1:])).reshape(x.shape[1:])[_index(node, indices)]


def _slice(node: Apply, x: Any, *indices: Any) -> Any:
    return x[:, *_index(node, indices)] if count_draws(*indices) == 1 else _pick(node, x, indices)


def _gather(node: Apply, x: Any, *indices: Any) -> Any:
    if count_draws(*indices) > 1:
        return _pick(node, x, indices)
    return np.take(x.reshape(len(x), -1), _positions(node, x, indices), axis=1)


def _pick(node: Apply, x: Any, indices: tuple[Any, ...]) -> Any:
    """Index the leading axes with integers that differ from draw to draw, as a mixture does."""
    index = _arranged(node, list(indices))
    while isinstance(index[-1], slice) and all(
        end is None for end in (index[-1].start, index[-1].stop, index[-1].step)
    ):
        index.pop()
    if not all(isinstance(i, np.ndarray) and i.dtype.kind in "iu" for i in index):
        return None
    if any(
        i.min(initial=0) < -n or i.max(initial=0) >= n
        for i, n in zip(index, x.shape[1:], strict=False)
    ):
        return None
    ndim = max(i.ndim for i in index)
    return x[*(_pad(i, ndim) for i in (np.arange(len(x)), *index))]


def _scatter(node: Apply, x: Any, y: Any, *indices: Any) -> Any:
    if count_draws(*indices) > 1:
        return None
    n, positions = count_draws(x, y), _positions(node, x, indices)
    y = np.broadcast_to(_pad(y, positions.ndim + 1), (n, *positions.shape)).reshape(n, -1)
    out, positions = np.array(spread(x, n), order="C").reshape(n, -1), positions.ravel()
    if node.op.set_instead_of_inc:
        out[:, positions] = y
    elif type(node.op).__name__ == "IncSubtensor" or getattr(node.op, "ignore_duplicates", False):
        out[:, positions] += y
    else:
        # Repeated positions add up. A sparse product does that far faster than np.add.at.
        size = len(positions)
        entries = (np.ones(size, out.dtype), positions, np.arange(size + 1))
        out += (sparse.csc_array(entries, shape=(out.shape[1], size)) @ y.T).T
    return out.reshape(n, *x.shape[1:])


def _diagonal(node: Apply, x: Any) -> Any:
    return np.diagonal(x, node.op.offset, node.op.axis1 + 1, node.op.axis2 + 1)


def _dot(node: Apply, a: Any, b: Any) -> Any:
    if a.ndim != 3 or b.ndim != 3:
        return None
    # With one side fixed, all draws fit in a single matrix product.
    if len(b) == 1:
        return (a.reshape(-1, a.shape[2]) @ b[0]).reshape(len(a), a.shape[1], b.shape[2])
    if len(a) == 1:
        return _dot(node, b.mT, a.mT).mT
    return a @ b


def _convolve(node: Apply, a: Any, b: Any, full: Any) -> Any:
    signal, taps = (a, b) if a.shape[1] >= b.shape[1] else (b, a)
    length, width = signal.shape[1], taps.shape[1]
    out = np.zeros((count_draws(a, b), length + width - 1), np.result_type(a, b))
    for lag in range(width):
        out[:, lag : lag + length] += taps[:, lag, None] * signal
    return out if full[0] else out[:, width - 1 : length]


def _sparse_dot(node: Apply, a: Any, b: Any) -> Any:
    if sparse.issparse(a) and isinstance(b, np.ndarray):
        columns = np.moveaxis(b, 1, 0)
        product = a @ columns.reshape(len(columns), -1)
        return np.moveaxis(product.reshape(-1, *columns.shape[1:]), 0, 1)
    if sparse.issparse(b) and isinstance(a, np.ndarray):
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], -1)
    return None


def _check(node: Apply, x: Any, *conditions: Any) -> Any:
    """Spoil the draws that fail a parameter check, where PyTensor would raise for them all."""
    holds = np.logical_and.reduce(np.broadcast_arrays(*conditions))
    if holds.all() or x.dtype.kind != "f":
        return x
    failed = -np.inf if hasattr(node.op, "can_be_replaced_by_ninf") else np.nan
    return np.where(_pad(holds, x.ndim), x, failed)


def _if_else(node: Apply, condition: Any, *branches: Any) -> Any:
    pairs = list(zip(branches[: node.op.n_outs], branches[node.op.n_outs :], strict=True))
    if condition.all() or not condition.any():
        return [pair[0 if condition[0] else 1] for pair in pairs]
    return [np.where(_pad(condition, a.ndim), a, b) for a, b in pairs]


def _cholesky(node: Apply, a: Any) -> Any:
    return np.linalg.cholesky(a, upper=not node.op.lower)


def _substitute(a: Any, b: Any, lower: bool, unit_diagonal: bool = False) -> Any:
    """Solve triangular systems, with `b` shaped (draw, row, column)."""
    n, size = count_draws(a, b), a.shape[1]
    options = {"lower": lower, "unit_diagonal": unit_diagonal, "check_finite": False}
    if len(a) == 1:
        solved = linalg.solve_triangular(a[0], np.moveaxis(b, 1, 0).reshape(size, -1), **options)
        return np.moveaxis(solved.reshape(size, n, -1), 0, 1)
    out = np.zeros((n, *b.shape[1:]))
    for row in range(size) if lower else reversed(range(size)):
        known = slice(0, row) if lower else slice(row + 1, size)
        rest = b[:, row] - (a[:, row : row + 1, known] @ out[:, known])[:, 0]
        out[:, row] = rest if unit_diagonal else rest / a[:, row, row, None]
    return out


def _solver(solve: Kernel) -> Kernel:
    def kernel(node: Apply, a: Any, b: Any) -> Any:
        return solve(node.op, a, b) if b.ndim == 3 else solve(node.op, a, b[..., None])[..., 0]

    return kernel


def _cholesky_solve(op: Any, factor: Any, b: Any) -> Any:
    lower = factor if op.lower else factor.mT
    return _substitute(lower.mT, _substitute(lower, b, True), False)


def _solve(node: Apply, a: Any, b: Any) -> Any:
    # The other forms read only one triangle.
    general = node.op.assume_a == "gen" or np.array_equal(a, a.mT)
    return _solver(lambda _, a, b: np.linalg.solve(a, b))(node, a, b) if general else None


def _same(node: Apply, x: Any, *_: Any) -> Any:
    return x


#: By class name, which both stacks share although they keep the classes in different modules.
KERNELS: dict[str, Kernel] = {
    "AdvancedIncSubtensor": _scatter,
    "AdvancedIncSubtensor1": _scatter,
    "AdvancedSubtensor": _gather,
    "AdvancedSubtensor1": _gather,
    "Alloc": _alloc,
    "CAReduce": _reduce,
    "CheckAndRaise": _check,
    "Cholesky": _cholesky,
    "CholeskySolve": _solver(_cholesky_solve),
    "Convolve1d": _convolve,
    "CumOp": _cumulate,
    "DeepCopyOp": _same,
    "Det": lambda node, a: np.linalg.det(a),
    "DimShuffle": _dimshuffle,
    "Dot": lambda node, a, b: (_dot if type(a) is type(b) else _sparse_dot)(node, a, b),
    "ExtractDiag": _diagonal,
    "IfElse": _if_else,
    "IncSubtensor": _scatter,
    "Join": _join,
    "LogAddExp": _logaddexp,
    "LogSoftmax": _along_axis(special.log_softmax),
    "LogSumExp": _along_axis(_logsumexp),
    "MakeVector": _make_vector,
    "MatrixInverse": lambda node, a: np.linalg.inv(a),
    "Reshape": _reshape,
    "SLogDet": lambda node, a: list(np.linalg.slogdet(a)),
    "ScalarFromTensor": _same,
    "Shape": _shape,
    "Shape_i": lambda node, x: np.array([x.shape[node.op.i + 1]], np.int64),
    "Softmax": _along_axis(special.softmax),
    "Solve": _solve,
    "SolveTriangular": _solver(lambda op, a, b: _substitute(a, b, op.lower, op.unit_diagonal)),
    "SpecifyShape": _same,
    "SplineWrapper": lambda node, x: np.asarray(node.op.spline(x)),
    "Split": _split,
    "StructuredDot": _sparse_dot,
    "Subtensor": _slice,
    "TensorFromScalar": _same,
    "TensorFromXTensor": _same,
    "ViewOp": _same,
    "XTensorFromTensor": _same,
}
