"""Elementwise operations as NumPy functions, with none of `Elemwise`'s checks at each call."""

from collections.abc import Callable, Sequence
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar.loop import ScalarLoop
from pytensor.scalar.math import Log1mexp, PolyGamma, Sigmoid, Softplus, TriGamma
from scipy import special

from pymc_sensitivity.model.batching.arrays import Single, Step, working_dtype
from pymc_sensitivity.stats.arrays import softplus

Function = Callable[..., Any]

_KEEP_DTYPES = (ps.Switch, ps.Composite, ScalarLoop)


def _sigmoid(x: Any) -> Any:
    # SciPy's formula, with NumPy's SIMD loops.
    out = np.asarray(-x)
    return np.divide(1, np.add(np.exp(out, out), 1, out), out)


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _clip(x: Any, low: Any, high: Any) -> Any:
    if low.size == high.size == 1 and low <= high:
        return np.clip(x, low, high)
    return np.where(x < low, low, np.minimum(x, high))


def _switch(condition: Any, if_true: Any, if_false: Any) -> Any:
    # Most switches in a log-density guard the support, and take one branch throughout.
    taken = np.count_nonzero(condition)
    if taken in (0, condition.size):
        chosen = if_true if taken else if_false
        if chosen.shape == np.broadcast(condition, if_true, if_false).shape:
            return chosen
    return np.where(condition, if_true, if_false)


#: The operations that take any number of operands.
_VARIADIC: dict[type, Any] = {ps.Add: np.add, ps.Mul: np.multiply}
#: The second operand that leaves the first as it is.
_NEUTRAL: dict[type, int] = {ps.Add: 0, ps.Sub: 0, ps.Mul: 1, ps.TrueDiv: 1, ps.Pow: 1}
#: For operations that name no NumPy function, or a slow one. PyTensor calls Python for each element
#: of the former.
_FUNCTIONS: dict[type, Any] = {
    ps.Cast: lambda x: x,
    ps.Clip: _clip,
    ps.Second: lambda like, x: np.broadcast_arrays(like, x)[1],
    ps.Switch: _switch,
    Log1mexp: _log1mexp,
    PolyGamma: lambda n, x: special.polygamma(n.astype(int), x),
    Sigmoid: _sigmoid,
    Softplus: softplus,
    TriGamma: lambda x: special.zeta(2, x),
}


def unchanged_operand(op: Any, node: Apply, operands: Sequence[Variable]) -> Variable | None:
    """The operand that is also the result, as in `x * 1` or a switch on a constant, if one is."""
    numbers = [
        v.data.item() if isinstance(v, Constant) and v.data.size == 1 else None for v in operands
    ]
    kept = None
    if isinstance(op, ps.Switch) and numbers[0] is not None:
        kept, dropped = (1, 2) if numbers[0] else (2, 1)
        if not all(getattr(node.inputs[dropped].type, "broadcastable", ())):
            return None  # The other branch may decide the shape.
    elif type(op) in _NEUTRAL and len(operands) == 2:
        if numbers[1] == _NEUTRAL[type(op)]:
            kept = 0
        elif numbers[0] == _NEUTRAL[type(op)] and type(op) in _VARIADIC:
            kept = 1
    if kept is None or operands[kept].type.dtype != working_dtype(node.outputs[0].type.dtype):
        return None
    return operands[kept]


def operand_dtypes(op: Any, node: Apply) -> list[np.dtype[Any]]:
    """Left alone, NumPy would take the log of an int8 in half precision, and "or" booleans."""
    given = [working_dtype(variable.type.dtype) for variable in node.inputs]
    dtype = working_dtype(node.outputs[0].type.dtype)
    if dtype.kind == "b" or len(node.outputs) > 1 or isinstance(op, _KEEP_DTYPES):
        return given
    return [dtype if np.can_cast(each, dtype) else each for each in given]


def elementwise(op: Any, node: Apply, operands: Sequence[Variable]) -> Step:
    """Apply a scalar operation to arrays, with the dtypes of `node` in double precision."""
    dtypes = [working_dtype(output.type.dtype) for output in node.outputs]
    function = _series(op) if isinstance(op, ScalarLoop) else _function(op, node)
    if len(dtypes) > 1:
        return lambda *args: list(map(np.asarray, function(*args), dtypes))
    [dtype], wanted = dtypes, operand_dtypes(op, node)
    if wanted != [working_dtype(operand.type.dtype) for operand in operands]:
        return Single(lambda *args: np.asarray(function(*map(np.asarray, args, wanted)), dtype))
    # A ufunc of doubles gives doubles or booleans, and gives an array if it is given any axes.
    plain = (
        isinstance(function, np.ufunc) and f"{'d' * len(wanted)}->{dtype.char}" in function.types
    )
    if plain and set(wanted) == {np.dtype(float)} and any(v.type.ndim for v in operands):
        return Single(function)
    return Single(lambda *args: np.asarray(function(*args), dtype))


def _function(op: Any, node: Apply) -> Function:
    if (binary := _VARIADIC.get(type(op))) is not None:
        return binary if len(node.inputs) == 2 else lambda *operands: reduce(binary, operands)
    function: Function | None = _FUNCTIONS.get(type(op))
    if function is not None:
        return function
    path, n_inputs, _ = getattr(op, "nfunc_spec", None) or ("", None, None)
    if n_inputs != len(node.inputs):
        return np.frompyfunc(op.impl, len(node.inputs), len(node.outputs))
    module, _, name = path.rpartition(".")
    named: Function = getattr(import_module(module or "numpy"), name)
    return named


def _series(op: Any) -> Function:
    """Sum a series, as in the gradient of an incomplete gamma function, for all elements."""
    inputs, outputs = op.fgraph.inputs, op.fgraph.outputs
    steps = [(node, elementwise(node.op, node, node.inputs)) for node in toposort(outputs)]

    def advance(*args: Any) -> list[Any]:
        values = dict(zip(inputs, args, strict=True))

        def read(variable: Any) -> Any:
            return np.asarray(variable.data) if isinstance(variable, Constant) else values[variable]

        for node, step in steps:
            values.update(zip(node.outputs, step(*map(read, node.inputs)), strict=True))
        return [read(output) for output in outputs]

    def loop(n_steps: Any, *args: Any) -> Any:
        n_carried = len(outputs) - op.is_while
        carried, fixed = np.broadcast_arrays(n_steps, *args)[1 : n_carried + 1], args[n_carried:]
        stopped = np.zeros(carried[0].shape, bool)
        for step in range(int(n_steps.max())):
            active = ~stopped & (step < n_steps)
            if not active.any():
                break
            new = advance(*carried, *fixed)
            carried = tuple(np.where(active, a, b) for a, b in zip(new, carried, strict=False))
            if op.is_while:
                stopped |= active & new[-1]
        results = [*carried, stopped] if op.is_while else carried
        return results if len(results) > 1 else results[0]

    return loop
