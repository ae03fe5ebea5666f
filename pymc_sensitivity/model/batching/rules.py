"""Batching rules for the array operations that PyTensor would run once for each draw.

A rule takes a node and its input arrays, each with a leading axis of draws. It returns None for a
case that it does not cover, and PyTensor then performs the operation draw by draw.
`python -m tests.benchmarks batching` shows what each rule saves.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from pymc.distributions.dist_math import SplineWrapper
from pytensor.graph.basic import Apply
from pytensor.sparse.math import Dot as SparseDot
from pytensor.sparse.math import StructuredDot
from pytensor.tensor.basic import Alloc, Join, MakeVector, Split
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.subtensor import IncSubtensor, indices_from_subtensor
from scipy import linalg, sparse

from pymc_sensitivity.model import compat
from pymc_sensitivity.model.batching.arrays import (
    common,
    count_draws,
    one_draw,
    pad,
    spread,
    working_dtype,
)
from pymc_sensitivity.model.operations import INDEXING, SCATTERS

Rule = Callable[..., Any]
# For fewer numbers than this, making a sparse matrix takes longer than counting them.
_FEW_SCATTERED = 8192


def _alloc(node: Apply, x: Any, *lengths: Any) -> Any:
    """PyTensor's own rule infers shapes by rewriting, which is slower than a whole graph."""
    shape = (len(x), *map(common, lengths))
    return x if x.shape == shape else np.broadcast_to(pad(x, len(shape)), shape)


def _make_vector(node: Apply, *items: Any) -> Any:
    out = np.empty((count_draws(*items), len(items)), working_dtype(node.outputs[0].type.dtype))
    for at, item in enumerate(items):
        out[:, at] = item
    return out


def _along(node: Apply, first: Any) -> int:
    """The axis of a join or split, after the draws. PyTensor 2 gives it as an input."""
    axis = node.op.axis if hasattr(node.op, "axis") else common(first)
    return int(axis % node.outputs[0].type.ndim + 1)


def _join(node: Apply, *args: Any) -> Any:
    parts, n = args if hasattr(node.op, "axis") else args[1:], count_draws(*args)
    return np.concatenate([spread(part, n) for part in parts], axis=_along(node, args[0]))


def _split(node: Apply, x: Any, *rest: Any) -> Any:
    axis, sizes = _along(node, rest[0]), common(rest[-1])
    if sizes.min() < 0 or sizes.sum() != x.shape[axis]:
        return None
    return np.split(x, np.cumsum(sizes)[:-1], axis=axis)


def _arranged(node: Apply, indices: list[Any]) -> list[Any]:
    """The inputs of an indexing operation, put into its slices and places."""
    layout: Any = getattr(node.op, "idx_list", None)
    return list(indices_from_subtensor(indices, layout))


def _positions(node: Apply, x: Any, indices: tuple[Any, ...]) -> Any:
    index = _arranged(node, [one_draw(index) for index in indices])
    return np.arange(prod(x.shape[1:])).reshape(x.shape[1:])[*index]


def _gather(node: Apply, x: Any, *indices: Any) -> Any:
    if count_draws(*indices) > 1:
        return _pick(node, x, indices)
    return x.reshape(len(x), -1).take(_positions(node, x, indices), axis=1)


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
    return x[*(pad(i, ndim) for i in (np.arange(len(x)), *index))]


def _copied(x: Any, n: int) -> Any:
    out = np.empty((n, *x.shape[1:]), x.dtype)
    out[...] = x
    return out


def _scatter(node: Apply, x: Any, y: Any, *indices: Any) -> Any:
    if count_draws(*indices) > 1:
        return None
    n = count_draws(x, y)
    if isinstance(node.op, IncSubtensor):  # Slices and single places, which pick a view.
        out = _copied(x, n)
        part = out[:, *_arranged(node, [one_draw(index)[()] for index in indices])]
        y = pad(y, part.ndim)
        part[...] = y if node.op.set_instead_of_inc else part + y
        return out
    positions = _positions(node, x, indices)
    if y.shape != (n, *positions.shape):
        y = np.broadcast_to(pad(y, positions.ndim + 1), (n, *positions.shape))
    out, y, positions = _copied(x, n).reshape(n, -1), y.reshape(n, -1), positions.ravel()
    if node.op.set_instead_of_inc:
        out[:, positions] = y
    elif getattr(node.op, "ignore_duplicates", False):
        out[:, positions] += y
    elif y.size < _FEW_SCATTERED and out.dtype == float:
        flat = np.arange(n)[:, None] * out.shape[1] + positions
        out += np.bincount(flat.ravel(), y.ravel(), out.size).reshape(out.shape)
    else:
        # Repeated positions add up. A sparse product does that far faster than np.add.at.
        size = len(positions)
        entries = (np.ones(size, out.dtype), positions, np.arange(size + 1))
        out += (sparse.csc_array(entries, shape=(out.shape[1], size)) @ y.T).T
    return out.reshape(n, *x.shape[1:])


def _convolve(node: Apply, a: Any, b: Any, full: Any) -> Any:
    signal, taps = (a, b) if a.shape[1] >= b.shape[1] else (b, a)
    length, width = signal.shape[1], taps.shape[1]
    out = np.zeros((count_draws(a, b), length + width - 1), np.result_type(a, b))
    for lag in range(width):
        out[:, lag : lag + length] += taps[:, lag, None] * signal
    return out if common(full) else out[:, width - 1 : length]


def _sparse_dot(node: Apply, a: Any, b: Any) -> Any:
    if sparse.issparse(a) and isinstance(b, np.ndarray):
        columns = np.moveaxis(b, 1, 0)
        product = a @ columns.reshape(len(columns), -1)
        return np.moveaxis(product.reshape(-1, *columns.shape[1:]), 0, 1)
    if sparse.issparse(b) and isinstance(a, np.ndarray):
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], -1)
    return None


def _spline(node: Apply, x: Any) -> Any:
    return np.asarray(node.op.spline(x))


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


def _solver(solve: Rule) -> Rule:
    def rule(node: Apply, a: Any, b: Any) -> Any:
        return solve(node.op, a, b) if b.ndim == 3 else solve(node.op, a, b[..., None])[..., 0]

    return rule


def _cholesky_solve(op: Any, factor: Any, b: Any) -> Any:
    lower = factor if op.lower else factor.mT
    return _substitute(lower.mT, _substitute(lower, b, True), False)


def _solve_triangular(op: Any, a: Any, b: Any) -> Any:
    return _substitute(a, b, op.lower, op.unit_diagonal)


def _solve(node: Apply, a: Any, b: Any) -> Any:
    # The other forms read only one triangle.
    general = node.op.assume_a == "gen" or np.array_equal(a, a.mT)
    return _solver(lambda _, a, b: np.linalg.solve(a, b))(node, a, b) if general else None


RULES: dict[type, Rule] = {
    **dict.fromkeys(INDEXING, _gather),
    **dict.fromkeys(SCATTERS, _scatter),
    Alloc: _alloc,
    Join: _join,
    MakeVector: _make_vector,
    Split: _split,
    SparseDot: _sparse_dot,
    StructuredDot: _sparse_dot,
    Convolve1d: _convolve,
    SplineWrapper: _spline,
    compat.Cholesky: _cholesky,
    compat.CholeskySolve: _solver(_cholesky_solve),
    compat.Solve: _solve,
    compat.SolveTriangular: _solver(_solve_triangular),
}
