"""Evaluate graphs written for one draw over many draws, with no compilation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.elementwise import working_dtype
from pymc_sensitivity.model.graph import as_plain, detach, is_random, sources
from pymc_sensitivity.model.kernels import count_draws, spread
from pymc_sensitivity.model.program import Program, RaggedError

# Draws are run in chunks whose widest array has about this many elements, to stay in the cache.
CHUNK_ELEMENTS = 2**17
# A loop over time pays Python's overhead once per chunk, so its chunks are larger.
LOOP_CHUNK_ELEMENTS = 2**21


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
    return compile_over_draws([], [plain])()[0][0, ...]


class _OverDraws:
    def __init__(self, inputs: list[Variable], outputs: list[Variable]):
        self.graph = (inputs, outputs)
        self.program = Program(inputs, outputs)
        self.chunk: int | None = None
        #: Whether each output depends on the inputs.
        self.varies = [output in self.program.varies for output in self.program.outputs]

    def __reduce__(self) -> tuple[Any, ...]:
        return _OverDraws, self.graph

    def __call__(self, *args: ArrayLike) -> list[NDArray[Any]]:
        arrays = [_as_input(*pair) for pair in zip(self.program.inputs, args, strict=True)]
        n = count_draws(*arrays)
        with np.errstate(all="ignore"):
            constants = self.program.constants()
            try:
                return self._run(arrays, constants, n)
            except RaggedError:
                self.chunk = 1
                return self._run(arrays, constants, n)

    def _run(self, arrays: list[Any], constants: Any, n: int) -> list[Any]:
        if self.chunk is None and n > 8:
            _, widest = self.program.run([a[:2] for a in arrays], constants)
            budget = LOOP_CHUNK_ELEMENTS if self.program.loops else CHUNK_ELEMENTS
            self.chunk = max(budget // widest, 4)
        if self.chunk is None or n <= self.chunk:
            return [spread(out, n) for out in self.program.run(arrays, constants)[0]]
        return self._in_chunks(arrays, constants, n, self.chunk)

    def _in_chunks(self, arrays: list[Any], constants: Any, n: int, chunk: int) -> list[Any]:
        outputs: list[Any] = []
        for start in range(0, n, chunk):
            rows = slice(start, start + chunk)
            parts, _ = self.program.run([a[rows] if len(a) > 1 else a for a in arrays], constants)
            outputs = outputs or [
                np.empty((n, *part.shape[1:]), part.dtype) if varies else spread(part, n)
                for varies, part in zip(self.varies, parts, strict=True)
            ]
            for varies, whole, part in zip(self.varies, outputs, parts, strict=True):
                if part.shape[1:] != whole.shape[1:]:
                    raise RaggedError("The shape of an expression differs from draw to draw.")
                if varies:
                    whole[rows] = part
        return outputs


def _as_input(variable: Variable, value: ArrayLike) -> NDArray[Any]:
    array = np.asarray(value, working_dtype(variable.type.dtype))
    if array.ndim != variable.type.ndim + 1:
        raise ValueError(
            f"{variable} needs {variable.type.ndim} axes after the draws: {array.shape}"
        )
    return array
