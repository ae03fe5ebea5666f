"""Elementwise operations as NumPy functions, with none of `Elemwise`'s checks at each call."""

from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.scalar.loop import ScalarLoop
from pytensor.scalar.math import Log1mexp, PolyGamma, Softplus, TriGamma
from scipy import special

from pymc_sensitivity.model.batching.arrays import Step, working_dtype

Function = Callable[..., Any]


def _softplus(x: Any) -> Any:
    # Several times faster than np.logaddexp, which has no SIMD loop.
    return np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0)


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _switch(condition: Any, if_true: Any, if_false: Any) -> Any:
    # Most switches in a log-density guard the support, and take one branch throughout.
    taken = np.count_nonzero(condition)
    if taken in (0, condition.size):
        chosen = if_true if taken else if_false
        if chosen.shape == np.broadcast(condition, if_true, if_false).shape:
            return chosen
    return np.where(condition, if_true, if_false)


#: For operations that name no NumPy function, or none for all their uses. PyTensor calls Python
#: for each element of those.
_FUNCTIONS: dict[type, Any] = {
    ps.Add: lambda *terms: reduce(np.add, terms),
    ps.Mul: lambda *factors: reduce(np.multiply, factors),
    ps.Cast: lambda x: x,
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    ps.Second: lambda like, x: np.broadcast_arrays(like, x)[1],
    ps.Switch: _switch,
    Log1mexp: _log1mexp,
    PolyGamma: lambda n, x: special.polygamma(n.astype(int), x),
    Softplus: _softplus,
    TriGamma: lambda x: special.zeta(2, x),
}


def elementwise(op: Any, node: Apply) -> Step:
    """Apply a scalar operation to arrays, with the dtypes of `node` in double precision."""
    dtypes = [working_dtype(output.type.dtype) for output in node.outputs]
    function = _series(op) if isinstance(op, ScalarLoop) else _function(op, node)
    if len(dtypes) > 1:
        return lambda *args: list(map(np.asarray, function(*args), dtypes))
    [dtype] = dtypes
    # NumPy would take the logarithm of an int8 in half precision, and add booleans as "or".
    promotes = dtype.kind != "b" and not isinstance(op, ps.Switch | ps.Composite | ScalarLoop)
    given = [working_dtype(variable.type.dtype) for variable in node.inputs]
    wanted = [dtype if promotes and np.can_cast(each, dtype) else each for each in given]
    if wanted == given:
        return lambda *args: [np.asarray(function(*args), dtype)]
    return lambda *args: [np.asarray(function(*map(np.asarray, args, wanted)), dtype)]


def _function(op: Any, node: Apply) -> Function:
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
    steps = [(node, elementwise(node.op, node)) for node in toposort(outputs)]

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
