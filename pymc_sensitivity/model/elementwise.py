"""NumPy forms of PyTensor's scalar operations, several of which it would run in a Python loop."""

from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import toposort
from scipy import special

Function = Callable[..., Any]


def working_dtype(dtype: Any) -> np.dtype[Any]:
    """Floats are always computed in double precision, whatever the model or trace holds."""
    dtype = np.dtype(dtype)
    return np.dtype(float) if dtype.kind == "f" else dtype


def _softplus(x: Any) -> Any:
    # Several times faster than np.logaddexp, which has no SIMD loop.
    return np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _power(base: Any, exponent: Any) -> Any:
    # Only a true scalar exponent reaches NumPy's fast paths for squares and roots.
    return base ** exponent.item() if exponent.size == 1 else base**exponent


def _second(first: Any, second: Any) -> Any:
    return np.broadcast_to(second, np.broadcast_shapes((1, *first.shape[1:]), second.shape))


def _switch(condition: Any, if_true: Any, if_false: Any) -> Any:
    # Most switches in a log-density guard the support, and take one branch throughout.
    for chosen, holds in ((if_true, condition.all), (if_false, lambda: not condition.any())):
        if holds():
            shape = np.broadcast_shapes(condition.shape, if_true.shape, if_false.shape)
            return chosen if chosen.shape == shape else np.broadcast_to(chosen, shape)
    return np.where(condition, if_true, if_false)


_FUNCTIONS: dict[str, Any] = {
    "Add": lambda *terms: reduce(np.add, terms),
    "Mul": lambda *factors: reduce(np.multiply, factors),
    "Cast": lambda x: x,
    "Clip": lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    "Identity": lambda x: x,
    "Log1mexp": _log1mexp,
    "PolyGamma": lambda n, x: special.polygamma(n.astype(int), x),
    "Pow": _power,
    "Second": _second,
    "Sigmoid": _sigmoid,
    "Softplus": _softplus,
    "Switch": _switch,
    "TriGamma": lambda x: special.zeta(2, x),
}


def scalar_function(op: Any, node: Apply) -> Callable[..., list[Any]]:
    """A function of arrays that applies a scalar operation with the dtypes of `node`."""
    name = type(op).__name__
    dtypes = [working_dtype(output.type.dtype) for output in node.outputs]
    function = _FUNCTIONS.get(name) or _inner_function(op) or _library_function(op, node)
    # NumPy would take the logarithm of an int8 in half precision, and add booleans as "or".
    promote = name not in ("Switch", "Second", "Cast", "ScalarLoop") and dtypes[0].kind != "b"
    promote = promote and name != "Composite"
    casts = [promote and np.can_cast(variable.type.dtype, dtypes[0]) for variable in node.inputs]

    def apply(*args: Any) -> list[Any]:
        cast = (
            a.astype(dtypes[0], copy=False) if c else a for a, c in zip(args, casts, strict=True)
        )
        results = function(*cast)
        results = results if isinstance(results, list | tuple) else [results]
        return [np.asarray(r, dtype) for r, dtype in zip(results, dtypes, strict=True)]

    return apply


def _library_function(op: Any, node: Apply) -> Function:
    path, n_inputs, _ = getattr(op, "nfunc_spec", None) or ("", None, None)
    if n_inputs != len(node.inputs):
        return np.frompyfunc(op.impl, len(node.inputs), len(node.outputs))
    module, _, name = path.rpartition(".")
    function: Function = getattr(import_module(module or "numpy"), name)
    return function


def _inner_function(op: Any) -> Function | None:
    """Run the inner graph of a fused operation, or of a loop such as a gradient's series."""
    if not hasattr(op, "fgraph"):
        return None
    inputs, outputs = op.fgraph.inputs, op.fgraph.outputs
    steps = [(node, scalar_function(node.op, node)) for node in toposort(outputs)]

    def run(*args: Any) -> list[Any]:
        values = dict(zip(inputs, args, strict=True))

        def read(variable: Any) -> Any:
            return np.asarray(variable.data) if isinstance(variable, Constant) else values[variable]

        for node, function in steps:
            values.update(zip(node.outputs, function(*map(read, node.inputs)), strict=True))
        return [read(output) for output in outputs]

    def loop(n_steps: Any, *args: Any) -> list[Any]:
        n_carried = len(outputs) - op.is_while
        carried, fixed = np.broadcast_arrays(n_steps, *args)[1 : n_carried + 1], args[n_carried:]
        stopped = np.zeros(carried[0].shape, bool)
        for step in range(int(n_steps.max())):
            active = ~stopped & (step < n_steps)
            if not active.any():
                break
            new = run(*carried, *fixed)
            carried = tuple(np.where(active, a, b) for a, b in zip(new, carried, strict=False))
            if op.is_while:
                stopped |= active & new[-1]
        return [*carried, stopped] if op.is_while else list(carried)

    return loop if hasattr(op, "is_while") else run
