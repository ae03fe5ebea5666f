"""An interpreter that runs a graph written for one draw on many draws, with NumPy.

It stands in for `vectorize_graph` and `pytensor.function`, whose rewriting alone takes longer than
the analysis, and which run a Scan or a Cholesky factorisation once per draw.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarOp, ScalarType
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import DenseTensorType

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import inner_graph
from pymc_sensitivity.model.elementwise import scalar_function, working_dtype
from pymc_sensitivity.model.graph import has_dims, op_name, rebuild, scalar_constant
from pymc_sensitivity.model.kernels import KERNELS, count_draws, one_draw, spread
from pymc_sensitivity.model.stabilize import stable_logarithm

Step = Callable[..., Sequence[Any]]
Values = dict[Variable, Any]

# What an operation raises for a draw that is outside its domain. LinAlgError is a ValueError.
_INVALID_DRAW = (ValueError, ArithmeticError, IndexError, AssertionError)

_KEEP_ZERO = frozenset({
    "Add", "Sub", "Neg", "Sum", "DimShuffle", "Second", "Switch", "Cast", "Alloc", "SpecifyShape",
    "Subtensor", "IncSubtensor", "AdvancedIncSubtensor", "Split", "Reshape",
})  # fmt: skip


class RaggedError(SensitivityError):
    """A value whose shape depends on the draw, as after a while loop or a mask."""


class Program:
    """A graph, ready to run on arrays with a leading draw axis."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]):
        self.inputs = list(inputs)
        self.outputs = rebuild(outputs, {i: i for i in inputs}, _Simplifier())
        self.fixed: list[tuple[Apply, Step]] = []
        self.varying: list[tuple[Apply, Step]] = []
        #: Whether it steps through time, which costs the same for few draws as for many.
        self.loops = False
        self.varies = varies = set(inputs)
        for node in toposort(self.outputs, blockers=inputs):
            depends = not varies.isdisjoint(node.inputs)
            (self.varying if depends else self.fixed).append((node, _step(node)))
            if depends:
                varies.update(node.outputs)
                self.loops |= op_name(node.outputs[0]) == "Scan"
        self.guarded = _guarded_products([node for node, _ in self.varying])
        self.careful = False
        last_reader = {i: node for node, _ in self.varying for i in node.inputs if i in varies}
        self.spent: dict[Apply, list[Variable]] = {}
        for variable in last_reader.keys() - set(self.outputs):
            self.spent.setdefault(last_reader[variable], []).append(variable)
        read = {i for node, _ in self.fixed + self.varying for i in node.inputs}
        self.roots = [v for v in read.union(self.outputs) - varies if v.owner is None]

    def constants(self) -> Values:
        """Everything that does not depend on the inputs, from shared variables as they are now."""
        values = {root: _with_draw_axis(root, _root_value(root)) for root in self.roots}
        for node, step in self.fixed:
            values.update(zip(node.outputs, step(*(values[i] for i in node.inputs)), strict=True))
        return values

    def run(self, args: Sequence[Any], constants: Values) -> tuple[list[Any], int]:
        """The outputs, and the most elements that any intermediate value holds for one draw."""
        outputs, widest = self._run(args, constants)
        if self.guarded and not self.careful and any(map(_has_nan, outputs)):
            self.careful = True
            return self._run(args, constants)
        return outputs, widest

    def _run(self, args: Sequence[Any], constants: Values) -> tuple[list[Any], int]:
        values = constants | dict(zip(self.inputs, args, strict=True))
        widest = 1
        for node, step in self.varying:
            results = step(*[values[i] for i in node.inputs])
            if self.careful and node in self.guarded and _has_nan(results[0]):
                for factor in self.guarded[node]:
                    results = [np.where(values[factor] == 0, 0, results[0])]
            values.update(zip(node.outputs, results, strict=True))
            if isinstance(results[0], np.ndarray) and len(results[0]) > 1:
                widest = max(widest, results[0].size // len(results[0]))
            for variable in self.spent.get(node, ()):
                del values[variable]
        return [values[output] for output in self.outputs], widest


def _guarded_products(nodes: list[Apply]) -> dict[Apply, list[Variable]]:
    """Products with a factor that a switch may have set to zero, and those factors.

    The gradient of a switch multiplies that zero by the slope of the branch not taken, which may be
    infinite or NaN. As in PyTensor's own rewrites, the zero wins.
    """
    zeroed: set[Variable] = set()
    guarded = {}
    for node in nodes:
        name, output = op_name(node.outputs[0]), node.outputs[0]
        if name == "Switch" and any(scalar_constant(i) == 0 for i in node.inputs[1:]):
            zeroed.add(output)
        elif name in ("Mul", "TrueDiv"):
            factors = node.inputs if name == "Mul" else node.inputs[:1]
            if found := [factor for factor in factors if factor in zeroed]:
                guarded[node] = found
                zeroed.add(output)
        elif name in _KEEP_ZERO and not zeroed.isdisjoint(node.inputs):
            zeroed.add(output)
    return guarded


def _has_nan(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).any())


class _Simplifier:
    """A rule that merges repeated work, stabilises logarithms and takes out random draws."""

    def __init__(self) -> None:
        self.seen: dict[Any, Sequence[Variable]] = {}

    def __call__(self, node: Apply) -> Sequence[Variable]:
        op = node.op
        if isinstance(op, RandomVariable):
            # Only its shape can be wanted: callers refuse graphs that read a random value.
            params: Any = op.dist_params(node)
            shape = op._infer_shape(op.size_param(node), params)
            blank = pt.zeros(tuple(shape), dtype=node.outputs[1].type.dtype)
            return [node.inputs[0], pt.specify_shape(blank, node.outputs[1].type.shape)]
        if not isinstance(op, Elemwise) and op_name(node.outputs[0]) != "DimShuffle":
            return node.outputs
        key = (op, *map(_identity, node.inputs))
        if key not in self.seen:
            self.seen[key] = stable_logarithm(node) or node.outputs
        return self.seen[key]


def _identity(variable: Variable) -> Any:
    scalar = isinstance(variable, Constant) and variable.type.ndim == 0
    return (variable.type.dtype, variable.data.tobytes()) if scalar else variable  # type: ignore[attr-defined]


def _root_value(root: Any) -> Any:
    if isinstance(root, Constant):
        return root.data
    if not hasattr(root, "get_value"):
        raise SensitivityError(f"An expression depends on {root}, which is not part of the model.")
    return root.get_value(borrow=True)


def _is_array(variable: Variable) -> bool:
    return isinstance(variable.type, DenseTensorType | ScalarType) or has_dims(variable)


def _with_draw_axis(variable: Variable, value: Any) -> Any:
    if not _is_array(variable):
        return value
    return np.asarray(value, working_dtype(variable.type.dtype))[None]


def _step(node: Apply) -> Step:
    op = node.op
    if isinstance(op, Elemwise | ScalarOp):
        return scalar_function(op.scalar_op if isinstance(op, Elemwise) else op, node)
    if isinstance(op, Blockwise):
        return _blockwise(node)
    kernel = next((KERNELS[c.__name__] for c in type(op).__mro__ if c.__name__ in KERNELS), None)
    if kernel is None and isinstance(op, OpFromGraph):
        inner = _inner_program(op)
        return lambda *args: inner.run(args, inner.constants())[0]
    if type(op).__name__ == "Scan" and not op.info.as_while:
        return _scan(node)

    def step(*args: Any) -> Sequence[Any]:
        args = tuple(map(_collapsed, args))
        with suppress(np.linalg.LinAlgError):  # Going draw by draw finds the singular ones.
            if kernel and (results := kernel(node, *args)) is not None:
                return results if isinstance(results, list) else [results]
        return _draw_by_draw(node, args)

    return step


def _inner_program(op: Any) -> Program:
    graph = inner_graph(op)
    return Program(graph.inputs, graph.outputs)


def _collapsed(value: Any) -> Any:
    """Drop the repeats from a value that was only broadcast along the draws, such as a length."""
    return value[:1] if isinstance(value, np.ndarray) and value.strides[0] == 0 else value


def _draw_by_draw(node: Apply, args: Sequence[Any]) -> list[Any]:
    results: list[list[Any] | None] = []
    for draw in range(count_draws(*args)):
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        try:
            node.op.perform(node, [one_draw(a, draw) for a in args], storage)
            results.append([cell[0] for cell in storage])
        except _INVALID_DRAW as error:
            results.append(None)
            failure = error
    valid = next((result for result in results if result), None)
    if valid is None:
        if type(node.op).__name__ != "Cholesky" and not isinstance(failure, np.linalg.LinAlgError):
            raise failure
        valid = [one_draw(args[-1])]  # Factors, inverses and solutions take this shape.
    if not all(map(_is_array, node.outputs)):
        if len(results) > 1:
            raise SensitivityError(f"{node.op} cannot be evaluated over draws.")
        return [_with_draw_axis(*pair) for pair in zip(node.outputs, valid, strict=True)]
    spoilt = [np.full(np.shape(value), np.nan) for value in valid]
    columns = list(zip(*(result or spoilt for result in results), strict=True))
    if any(np.shape(value) != np.shape(column[0]) for column in columns for value in column):
        raise RaggedError(f"The shape of {node.op} differs from draw to draw.")
    return [
        np.array(column).astype(working_dtype(output.type.dtype), copy=False)
        for column, output in zip(columns, node.outputs, strict=True)
    ]


def _blockwise(node: Apply) -> Step:
    """Treat the batch axes of an operation as more draws of its core."""
    core = _step(node.op._create_dummy_core_node(node.inputs))
    edge = node.op.batch_ndim(node) + 1
    is_product = type(node.op.core_op).__name__ == "Dot"

    def step(*args: Any) -> list[Any]:
        batch = np.broadcast_shapes(*(a.shape[:edge] for a in args))
        if is_product and all(prod(a.shape[:edge]) > 1 for a in args):
            return [np.matmul(*args)]
        flat = [
            a.reshape(1, *a.shape[edge:])
            if prod(a.shape[:edge]) == 1
            else np.broadcast_to(a, batch + a.shape[edge:]).reshape(prod(batch), *a.shape[edge:])
            for a in args
        ]
        return [
            r.reshape(batch + r.shape[1:])
            if len(r) > 1
            else np.broadcast_to(r[0], batch + r.shape[1:])
            for r in core(*flat)
        ]

    return step


def _scan(node: Apply) -> Step:
    """Step through time once, with all draws together."""
    op, info = node.op, node.op.info
    inner = _inner_program(op)
    taps_read = [*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
    taps_written = [*info.mit_mot_out_slices]
    taps_written += [(0,)] * (len(taps_read) - len(taps_written))
    edges = np.cumsum([0, info.n_seqs, len(taps_read), info.n_untraced_sit_sot, info.n_nit_sot])

    def step(n_steps: Any, *args: Any) -> list[Any]:
        n, constants = count_draws(*args), inner.constants()
        sequences, initial, carried, _, fixed = (
            list(args[a:b]) for a, b in zip(edges, [*edges[1:], None], strict=True)
        )
        # Time goes first, so that each step reads and writes contiguous memory.
        states = [np.array(np.moveaxis(spread(x, n), 1, 0), order="C") for x in initial]
        collected: list[list[Any]] = [[] for _ in range(info.n_nit_sot)]
        for t in range(int(n_steps[0])):
            past = [
                state[t - min(taps) + tap]
                for state, taps in zip(states, taps_read, strict=True)
                for tap in taps
            ]
            inputs = [*(sequence[:, t] for sequence in sequences), *past, *carried, *fixed]
            # Copied, since an output may be a view of a state that is about to be overwritten.
            results = iter([
                r.copy() if isinstance(r, np.ndarray) and r.base is not None else r
                for r in inner.run(inputs, constants)[0]
            ])  # fmt: skip
            for state, read, written in zip(states, taps_read, taps_written, strict=True):
                for tap in written:
                    state[t - min(read) + tap] = next(results)
            for values in collected:
                values.append(spread(next(results), n))
            carried = list(results)
        stacked = [np.stack(values, axis=1) for values in collected]
        return [*(np.moveaxis(state, 0, 1) for state in states), *stacked, *carried]

    return step
