"""Give a graph a leading axis of draws.

This is the walk of PyTensor's `vectorize_graph`, and uses its rules. In the same pass it folds
constants, drops steps that change nothing and merges repeats, which PyTensor's rewrites would take
longer over than an analysis.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.subtensor import Subtensor

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.batching import guards, loops
from pymc_sensitivity.model.batching.arrays import (
    INVALID,
    Single,
    Step,
    draw_by_draw,
    is_array,
    performed,
    working_dtype,
)
from pymc_sensitivity.model.batching.rules import RULES
from pymc_sensitivity.model.batching.scalars import elementwise, operand_dtypes, unchanged_operand
from pymc_sensitivity.model.compat import IfElse, core_node, draw_shape, inner_graph, vectorize_node
from pymc_sensitivity.model.graph import rebuild
from pymc_sensitivity.model.operations import DIMS_CASTS, IDENTITIES, SHAPES
from pymc_sensitivity.model.stabilize import stable_logarithm

_PASS_ON = (*IDENTITIES, *DIMS_CASTS, DeepCopyOp, ScalarFromTensor, TensorFromScalar)


class ArrayOp(Op):
    """An operation that is given as a function of arrays."""

    def __init__(self, step: Step, chooses: bool):
        self.step = step
        #: Whether it can do without some of its inputs.
        self.chooses = chooses

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        for cell, result in zip(output_storage, self.step(*inputs), strict=False):
            cell[0] = result

    def make_thunk(self, node: Apply, storage_map: Any, *_: Any, **__: Any) -> Any:
        """`perform` with fewer calls around it, which take as long as a step on small arrays."""
        step, cells = self.step, [storage_map[variable] for variable in node.inputs]
        outputs = [storage_map[variable] for variable in node.outputs]
        if len(outputs) > 1 or not cells:
            return lambda: self.perform(node, [cell[0] for cell in cells], outputs)
        function = step.function if isinstance(step, Single) else lambda *args: step(*args)[0]
        first, last, [output] = cells[0], cells[-1], outputs

        def unary() -> None:
            output[0] = function(first[0])

        def binary() -> None:
            output[0] = function(first[0], last[0])

        def general() -> None:
            output[0] = function(*[cell[0] for cell in cells])

        return {1: unary, 2: binary}.get(len(cells), general)


class Vectorizer:
    """Translates graphs. Shared variables become constants, with the values that they have now."""

    def __init__(self, compiler: loops.Compiler):
        self.compiler = compiler
        #: The new variables that have a leading axis of draws.
        self.batched: set[Variable] = set()
        self.loops = False
        self._seen: dict[Any, Any] = {}
        self._shapes: dict[Variable, tuple[int, ...]] = {}

    def variable(self, like: Variable, batched: bool) -> Variable:
        """A new variable that stands for one draw of `like`, or for many."""
        if not is_array(like):
            return like.type()
        shape = (None, *like.type.shape) if batched else like.type.shape
        new = pt.TensorVariable(_tensor_type(working_dtype(like.type.dtype), shape), None)
        if batched:
            self.batched.add(new)
        return new

    def graph(self, outputs: Sequence[Variable], given: dict[Variable, Variable]) -> list[Variable]:
        """The outputs, computed from what is given in place of the inputs."""
        outputs = rebuild(outputs, {old: old for old in given}, _prepared)
        nodes = list(toposort(outputs, blockers=given))
        guarded, new = guards.guarded_products(nodes), dict(given)

        def read(old: Variable) -> Variable:
            if old not in new:
                new[old] = self._constant(old, _root_value(old))
            return new[old]

        for node in nodes:
            inputs = [read(old) for old in guards.operands(node)]
            key = (node.op, node.outputs[0].type.ndim if is_array(node.outputs[0]) else 0, *inputs)
            if key not in self._seen:
                self._seen[key] = self._node(node, inputs, guarded.get(node))
            new.update(zip(node.outputs, self._seen[key], strict=True))
        return [read(output) for output in outputs]

    def _constant(self, like: Variable, value: Any) -> Variable:
        if not is_array(like):
            return Constant(like.type, value)
        return self._array(np.asarray(value, working_dtype(like.type.dtype)))

    def _array(self, array: Any) -> Variable:
        if array.size == 1 and array.dtype.kind in "biuf":
            return _number(array.dtype, array.shape, array.tobytes())
        key = (array.dtype, array.shape, id(array))
        if key not in self._seen:
            kind = _tensor_type(array.dtype, array.shape)
            self._seen[key] = pt.TensorConstant(kind, array), array  # Kept, to hold on to its id.
        constant: Variable = self._seen[key][0]
        return constant

    def _node(self, node: Apply, inputs: list[Any], zeroed: list[int] | None) -> Sequence[Variable]:
        op, first = node.op, node.outputs[0]
        scalar_op = op.scalar_op if isinstance(op, Elemwise) else op
        if isinstance(scalar_op, _PASS_ON) or _sums_nothing(node):
            return inputs[:1]
        if isinstance(op, CheckAndRaise):
            if first.type.dtype.startswith("float") and not all(map(_holds, inputs[1:])):
                return self._over_draws(node, guards.check(node), inputs)
            return inputs[:1]
        if isinstance(op, SHAPES) and is_array(node.inputs[0]):
            shape = self._shape(node.inputs[0], inputs[0])
            if not isinstance(op, Shape_i):
                return [shape]
            return self._apply(node, lambda lengths: [lengths[op.i, ...]], [shape], False)
        if isinstance(scalar_op, ps.Second) and isinstance(op, Elemwise):
            return self._filled(node, *inputs)
        if isinstance(scalar_op, ps.ScalarOp):
            return self._elementwise(node, scalar_op, inputs, zeroed)
        if isinstance(op, IfElse):
            return self._over_draws(node, guards.choose, inputs, chooses=True)
        if isinstance(op, OpFromGraph):
            inner = inner_graph(op)
            return self.graph(inner.outputs, dict(zip(inner.inputs, inputs, strict=True)))
        if isinstance(op, Scan):
            self.loops = True
            batched = [new in self.batched for new in inputs]
            return self._over_draws(node, loops.scan(node, batched, self.compiler), inputs)
        if isinstance(op, Blockwise):
            return self._blockwise(node, inputs)
        outputs = self._array_node(node, inputs)
        if isinstance(op, Alloc) and all(isinstance(length, Constant) for length in inputs[1:]):
            self._shapes[outputs[0]] = tuple(int(length.data) for length in inputs[1:])
        return outputs

    def _elementwise(
        self, node: Apply, op: Any, inputs: list[Any], zeroed: list[int] | None
    ) -> Sequence[Variable]:
        if not all(isinstance(new, Constant) for new in inputs):
            if (same := unchanged_operand(op, node, inputs)) is not None:
                return [same]
            # NumPy is quickest with single numbers that have no axes, and need no cast.
            inputs = [
                self._array(np.asarray(new.data, dtype).reshape(()))
                if isinstance(new, Constant) and new.data.size == 1
                else new
                for new, dtype in zip(inputs, operand_dtypes(op, node), strict=True)
            ]
        step = elementwise(op, node, inputs)
        if zeroed and isinstance(step, Single) and guards.may_lose_zero(inputs, zeroed):
            step = guards.zero_wins(step, zeroed)
        return self._apply(node, step, inputs, not self.batched.isdisjoint(inputs))

    def _array_node(self, node: Apply, inputs: list[Any]) -> Sequence[Variable]:
        op = node.op
        if isinstance(op, CAReduce) and node.outputs[0].type.dtype == "float32":
            double = op.clone(dtype="float64", acc_dtype="float64") if op.dtype else op
            node = double.make_node(pt.as_tensor(node.inputs[0]).astype("float64"))
        rule = RULES.get(type(op))
        if self.batched.isdisjoint(inputs):
            if rule and is_array(node.outputs[0]) and node.outputs[0].type.dtype == "float32":
                return self._over_draws(node, _ruled(node, rule), inputs)
            return self._apply(node, performed(node), inputs, False)
        if (rule is None or isinstance(op, Subtensor)) and (own := self._pytensors(node, inputs)):
            return own
        rule = rule or _gufunc(op)
        return self._over_draws(node, _ruled(node, rule) if rule else draw_by_draw(node), inputs)

    def _pytensors(self, node: Apply, inputs: list[Any]) -> Sequence[Variable] | None:
        """PyTensor's own batched form, unless that is a loop or a size may differ between draws."""
        if self.batched.isdisjoint(inputs[1:]) and (outputs := vectorize_node(node, inputs)):
            self.batched.update(outputs)
            return outputs
        return None

    def _blockwise(self, node: Apply, inputs: list[Any]) -> Sequence[Variable]:
        if not node.op.batch_ndim(node):
            return self._node(core_node(node), inputs, None)
        if isinstance(node.op.core_op, Dot):
            return self._over_draws(node, lambda a, b: [a @ b], inputs)
        return self._over_draws(node, loops.blockwise(node, self.compiler), inputs)

    def _shape(self, old: Variable, new: Variable) -> Variable:
        """The shape of one draw, which all the draws of a batch share."""
        like, start = pt.lvector(), int(new in self.batched)
        for known in (old.type.shape, self._shapes.get(new, new.type.shape[start:])):
            if None not in known:
                return self._constant(like, known)
        op = ArrayOp(lambda x: [np.array(x.shape[start:], np.int64)], False)
        return Apply(op, [new], [pt.tensor(dtype="int64", shape=(old.type.ndim,))]).outputs[0]

    def _filled(self, node: Apply, like: Variable, value: Variable) -> Sequence[Variable]:
        """`value` in the shape of `like`, whose draws and numbers are of no matter."""

        def step(shape: Any, x: Any) -> list[Any]:
            full = np.broadcast_shapes(tuple(shape), x.shape)
            return [x if x.shape == full else np.broadcast_to(x, full)]

        inputs = [self._shape(node.inputs[0], like), value]
        return self._apply(node, step, inputs, value in self.batched)

    def _over_draws(
        self, node: Apply, step: Step, inputs: list[Any], chooses: bool = False
    ) -> Sequence[Variable]:
        """Apply a step whose inputs and outputs all have an axis of draws."""
        has_axis = [new in self.batched for new in inputs]
        if all(has_axis):
            return self._apply(node, step, inputs, True, chooses)
        batched = any(has_axis)
        lacking = [at for at, has in enumerate(has_axis) if not has]

        def with_axes(*args: Any) -> Sequence[Any]:
            given = list(args)
            for at in lacking:
                if isinstance(given[at], np.ndarray):
                    given[at] = given[at][None]
            results = step(*given)
            if batched:
                return results
            return [r[0, ...] if isinstance(r, np.ndarray) else r for r in results]

        return self._apply(node, with_axes, inputs, batched, chooses)

    def _apply(
        self, node: Apply, step: Step, inputs: list[Any], batched: bool, chooses: bool = False
    ) -> Sequence[Variable]:
        if all(isinstance(new, Constant) for new in inputs):
            # What fails here fails again when it is run, unless it is in a branch not taken.
            with suppress(*INVALID):
                results = step(*(new.data for new in inputs))
                return [self._constant(*pair) for pair in zip(node.outputs, results, strict=True)]
        outputs = [self.variable(old, batched) for old in node.outputs]
        return Apply(ArrayOp(step, chooses), inputs, outputs).outputs


@lru_cache(maxsize=1024)
def _tensor_type(dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> pt.TensorType:
    return pt.TensorType(dtype.name, shape)


@lru_cache(maxsize=1024)
def _number(dtype: np.dtype[Any], shape: tuple[int, ...], data: bytes) -> Variable:
    """Most constants are the same few numbers, and each takes long to make."""
    return pt.TensorConstant(_tensor_type(dtype, shape), np.frombuffer(data, dtype).reshape(shape))


def _prepared(node: Apply) -> Sequence[Variable] | None:
    """Stabilise logarithms, and take out random draws and steps that do nothing."""
    if isinstance(node.op, CAReduce) and not node.inputs[0].type.ndim:
        # PyMC's CAR sums a scalar along an axis, and leaves it to a rewrite to drop the sum.
        return [pt.cast(node.inputs[0], node.outputs[0].type.dtype)]
    if isinstance(node.op, DimShuffle):
        return _undone(node)
    if not isinstance(node.op, RandomVariable):
        return stable_logarithm(node)
    # Only its shape can be wanted: callers refuse graphs that read a random value.
    blank = pt.zeros(draw_shape(node), dtype=node.outputs[1].type.dtype)
    return [node.inputs[0], pt.specify_shape(blank, node.outputs[1].type.shape)]


def _undone(node: Apply) -> Sequence[Variable] | None:
    """What there was before, where a gradient adds axes only to drop them again."""
    inner = node.inputs[0].owner
    if inner is None or not isinstance(inner.op, DimShuffle):
        return None
    order = [at if at == "x" else inner.op.new_order[at] for at in node.op.new_order]
    same = order == list(range(len(order))) and inner.inputs[0].type == node.outputs[0].type
    return inner.inputs if same else None


def _root_value(root: Variable) -> Any:
    if isinstance(root, Constant):
        return root.data
    if not isinstance(root, SharedVariable):
        raise SensitivityError(f"An expression depends on {root}, which is not part of the model.")
    return root.get_value(borrow=isinstance(root.type, RandomType))


def _sums_nothing(node: Apply) -> bool:
    return (
        isinstance(node.op, Sum)
        and node.op.axis == ()
        and node.inputs[0].type == node.outputs[0].type
    )


def _holds(condition: Variable) -> bool:
    return isinstance(condition, Constant) and bool(np.all(condition.data))


def _gufunc(op: Op) -> Callable[..., Any] | None:
    """A rule from the NumPy function that an operation names for stacks of its inputs."""
    if (spec := getattr(op, "gufunc_spec", None)) is None:
        return None
    module, _, name = spec[0].rpartition(".")
    function = getattr(import_module(module or "numpy"), name)
    return lambda node, *args: function(*args)


def _ruled(node: Apply, rule: Callable[..., Any]) -> Step:
    slow = draw_by_draw(node)

    def step(*args: Any) -> Sequence[Any]:
        try:
            results = rule(node, *args)
        except np.linalg.LinAlgError:  # Going draw by draw finds the singular ones.
            results = None
        if results is None:
            return slow(*args)
        return results if isinstance(results, (list, tuple)) else [results]

    return step
