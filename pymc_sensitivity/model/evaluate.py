"""Evaluate graphs written for one draw over many draws, with no compilation to C or numba."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.batching.arrays import count_draws, spread, working_dtype
from pymc_sensitivity.model.batching.function import BatchedFunction
from pymc_sensitivity.model.batching.vectorize import Vectorizer
from pymc_sensitivity.model.graph import as_plain, detach, is_random, lower_dims, sources
from pymc_sensitivity.stats.chunks import CACHE, WORKSPACE, chunks

# Fewer draws than this gain nothing from being taken apart.
_FEWEST_DRAWS = 4


def compile_over_draws(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Callable[..., list[NDArray[Any]]]:
    """Make a function of many draws from graphs written for one.

    Inputs may be any variables, random ones included; the graph is cut at them. The function takes
    an array for each, with a leading axis of N draws (or of one, which is broadcast), and returns
    arrays of N draws, which may be read-only views. Shared variables are read at each call. A draw
    with invalid parameters gets -inf or NaN and leaves the others alone.
    """
    cut_inputs, cut_outputs = detach(inputs, outputs)
    if random := [v for v in sources(cut_outputs) if is_random(v)]:
        raise SensitivityError(
            f"An expression depends on the random variable {random[0]}, which has no draws."
        )
    return _OverDraws(cut_inputs, cut_outputs)


def constant_value(expr: Any) -> NDArray[Any] | None:
    """The present value of an expression, or None if it depends on anything random."""
    if isinstance(expr, Constant) and isinstance(expr.data, np.ndarray):
        return np.asarray(expr.data, working_dtype(expr.data.dtype))
    plain = as_plain(expr) if isinstance(expr, Variable) else np.asarray(expr)
    if isinstance(plain, np.ndarray):
        return plain
    if not all(isinstance(v, Constant | SharedVariable) for v in sources([plain])):
        return None
    with np.errstate(all="ignore"):
        [folded] = Vectorizer(BatchedFunction).graph(lower_dims([plain]), {})
    # What cannot be folded has failed, in the value itself or in a branch not taken.
    value: NDArray[Any] = (
        folded.data
        if isinstance(folded, Constant)
        else compile_over_draws([], [plain])()[0][0, ...]
    )
    return value


class _OverDraws:
    def __init__(self, inputs: list[Variable], outputs: list[Variable]):
        self.inputs, self.outputs = inputs, outputs
        varying, read = set(inputs), set(outputs)
        for node in toposort(outputs):
            read.update(node.inputs)
            if not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
        #: Whether each output depends on the inputs.
        self.varies = [output in varying for output in outputs]
        self._shared = [
            v for v in read if isinstance(v, SharedVariable) and not isinstance(v.type, RandomType)
        ]
        self._linked: tuple[list[Any], BatchedFunction, dict[Any, int]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _OverDraws, (self.inputs, self.outputs)

    def __call__(self, *args: ArrayLike) -> list[NDArray[Any]]:
        arrays = [_as_input(*pair) for pair in zip(self.inputs, args, strict=True)]
        n = count_draws(*arrays)
        function, widths = self._current()
        with np.errstate(all="ignore"):
            if n > 2 * _FEWEST_DRAWS and any(self.varies):
                shapes = tuple(array.shape[1:] for array in arrays)
                if shapes not in widths:
                    widths[shapes] = max(function.sizes(arrays), default=1)
                # A loop over time pays Python's overhead once per chunk, so its chunks are larger.
                budget = WORKSPACE if function.loops else CACHE
                if len(runs := chunks(n, widths[shapes], budget, _FEWEST_DRAWS)) > 1:
                    return [spread(out, n) for out in function.in_chunks(arrays, runs)]
            return [spread(output, n) for output in function(*arrays)]

    def work(self, *args: ArrayLike) -> int:
        """How many numbers are computed for one draw, which its time is about proportional to."""
        arrays = [_as_input(*pair) for pair in zip(self.inputs, args, strict=True)]
        with np.errstate(all="ignore"):
            return sum(self._current()[0].sizes(arrays))

    def _current(self) -> tuple[BatchedFunction, dict[Any, int]]:
        """The function, and its width by its inputs' shapes. It is linked anew if data change."""
        data = [_contents(variable.get_value(borrow=True)) for variable in self._shared]
        if self._linked is None or self._linked[0] != data:
            self._linked = data, BatchedFunction(self.inputs, self.outputs), {}
        return self._linked[1:]


def _contents(value: Any) -> Any:
    """What tells whether a shared value has changed, even in place."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.shape, value.dtype, value.tobytes()
    return pickle.dumps(value)


def _as_input(variable: Variable, value: ArrayLike) -> NDArray[Any]:
    array = np.asarray(value, working_dtype(variable.type.dtype))
    if array.ndim != variable.type.ndim + 1:
        raise ValueError(
            f"{variable} needs {variable.type.ndim} axes after the draws: {array.shape}"
        )
    return array
