"""Link a vectorised graph with PyTensor's Python linker, and run it. Nothing is compiled to C."""

from collections.abc import Iterable, Iterator, Sequence
from threading import RLock
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.link.basic import PerformLinker

from pymc_sensitivity.model.batching.arrays import INVALID, RaggedError, count_draws, is_array
from pymc_sensitivity.model.batching.vectorize import ArrayOp, Vectorizer
from pymc_sensitivity.model.graph import untraced

#: Some draws, and for each output their values or the exception that stands in for them.
Piece = tuple[slice, list[Any]]


class BatchedFunction:
    """A graph for one draw, as a function of arrays whose leading axis has N draws or one.

    `with_draws` marks the inputs that can differ between draws; by default, all. Shared variables
    keep the values that they have now.
    """

    @untraced
    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        with_draws: Sequence[bool] | None = None,
    ):
        vectorizer = Vectorizer(BatchedFunction)
        marks = zip(inputs, with_draws or [True] * len(inputs), strict=True)
        given = {old: vectorizer.variable(old, batched) for old, batched in marks}
        with np.errstate(all="ignore"):
            new = vectorizer.graph(outputs, given)
        graph = FunctionGraph(list(given.values()), new, clone=False)
        linked = PerformLinker(allow_gc=True).accept(graph).make_all()
        self._run, _, _, self._thunks, self._nodes = linked
        storage = self._run.storage_map
        #: Whether it steps through time, which costs the same for few draws as for many.
        self.loops = vectorizer.loops
        self._graph = (inputs, outputs, with_draws)
        self._inputs, self._outputs = (
            [(storage[v], is_array(v) and v not in vectorizer.batched) for v in variables]
            for variables in (graph.inputs, new)
        )
        self._fixed = [isinstance(v, Constant) for v in new]
        self._cells = [cell for v, cell in storage.items() if not isinstance(v, Constant)]
        self._batched_cells = [storage[v] for v in vectorizer.batched if v in storage]
        self._ends = [storage[v] for v in (*graph.inputs, *new) if not isinstance(v, Constant)]
        # The linker keeps the values of a call in one place.
        self._lock = RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchedFunction, self._graph

    def __call__(self, *args: Any) -> list[Any]:
        """The outputs, with N draws or one. A draw for which an operation raises gets NaN."""
        results = self._together(args)
        if results is None:
            n = count_draws(*args)
            return self._gathered(self._singly(args, range(n)), n)
        return results

    def in_chunks(self, args: Sequence[Any], chunks: Sequence[slice]) -> list[Any]:
        """The same as a call, with a few draws at a time."""

        def pieces() -> Iterator[Piece]:
            for rows in chunks:
                if (results := self._together(_some(args, rows))) is None:
                    yield from self._singly(args, range(rows.start, rows.stop))
                else:
                    yield rows, results

        return self._gathered(pieces(), chunks[-1].stop)

    def sizes(self, args: Sequence[Any]) -> list[int]:
        """How many numbers each intermediate value holds for the first draw."""
        return self._step_by_step(_some(args, slice(1)))[1]

    def _give(self, args: Sequence[Any]) -> None:
        for (cell, lacks_axis), value in zip(self._inputs, args, strict=True):
            cell[0] = value[0, ...] if lacks_axis else value

    def _take(self) -> list[Any]:
        return [
            cell[0][None] if lacks_axis and not isinstance(cell[0], Exception) else cell[0]
            for cell, lacks_axis in self._outputs
        ]

    def _together(self, args: Sequence[Any]) -> list[Any] | None:
        with self._lock:
            self._give(args)
            used = self._ends
            try:
                self._run()
                return self._take()
            except Exception:
                # Draw by draw it is raised again, if it is not of a branch not taken.
                used = self._cells
                return None
            finally:
                _clear(used)

    def _singly(self, args: Sequence[Any], draws: range) -> Iterator[Piece]:
        for draw in draws:
            rows = slice(draw, draw + 1)
            yield rows, self._step_by_step(_some(args, rows))[0]

    def _step_by_step(self, args: Sequence[Any]) -> tuple[list[Any], list[int]]:
        """One draw and its sizes. An exception takes the place of each value that it prevents."""
        with self._lock:
            self._give(args)
            try:
                for thunk, node in zip(self._thunks, self._nodes, strict=True):
                    _attempt(thunk, isinstance(node.op, ArrayOp) and node.op.chooses)
                return self._take(), [getattr(cell[0], "size", 1) for cell in self._batched_cells]
            finally:
                _clear(self._cells)

    def _gathered(self, pieces: Iterable[Piece], n: int) -> list[Any]:
        outputs = [
            _Output(variable, 1 if fixed else n)
            for variable, fixed in zip(self._graph[1], self._fixed, strict=True)
        ]
        for rows, results in pieces:
            for output, result in zip(outputs, results, strict=True):
                output.add(rows, result)
        return [output.whole() for output in outputs]


class _Output:
    """Puts one output together from pieces."""

    def __init__(self, variable: Variable, n: int):
        self.variable, self.n = variable, n
        self.values: Any = None
        self.spoilt: list[slice] = []
        self.error: Exception | None = None

    def add(self, rows: slice, result: Any) -> None:
        if isinstance(result, Exception):
            if not isinstance(result, INVALID) or not self.variable.type.dtype.startswith("float"):
                raise result
            self.spoilt.append(rows)
            self.error = result
        elif not isinstance(result, np.ndarray):
            self.values = result
        else:
            if self.values is None:
                self.values = np.empty((self.n, *result.shape[1:]), result.dtype)
            if result.shape[1:] != self.values.shape[1:]:
                raise RaggedError("The shape of an expression differs from draw to draw.")
            self.values[rows] = result

    def whole(self) -> Any:
        if self.values is None and self.error is not None:
            # With no valid draw, only a singular matrix is surely the draws' fault.
            shape = self.variable.type.shape
            if None in shape or not isinstance(self.error, np.linalg.LinAlgError):
                raise self.error
            return np.full((self.n, *shape), np.nan)
        for rows in self.spoilt:
            self.values[rows] = np.nan
        return self.values


def _attempt(thunk: Any, chooses: bool) -> None:
    error = next((cell[0] for cell in thunk.inputs if isinstance(cell[0], Exception)), None)
    if error is None or chooses:
        try:
            thunk()
            return
        except Exception as raised:  # Raised again if an output needs this value.
            error = raised
    for cell in thunk.outputs:
        cell[0] = error


def _some(args: Sequence[Any], rows: slice) -> list[Any]:
    return [a[rows] if isinstance(a, np.ndarray) and len(a) > 1 else a for a in args]


def _clear(cells: Iterable[list[Any]]) -> None:
    for cell in cells:
        cell[0] = None
