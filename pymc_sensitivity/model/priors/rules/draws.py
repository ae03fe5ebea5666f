"""Read the posterior draws that a block's noise is made from."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.tensor import TensorVariable

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.marginals.base import Marginal

# A block's elements are asked for chunk by chunk, so each fit keeps its latest evaluation.
_LATEST: WeakKeyDictionary[Fit, dict[Any, Any]] = WeakKeyDictionary()


def evaluated(fit: Fit, tensors: Sequence[TensorVariable]) -> dict[TensorVariable, Floats]:
    """The draws of each tensor."""
    known = _LATEST.get(fit, {})
    if missing := [tensor for tensor in tensors if tensor not in known]:
        known = {tensor: known[tensor] for tensor in tensors if tensor in known}
        _LATEST[fit] = known
        known.update(zip(missing, fit.evaluate(missing), strict=True))
    return {tensor: known[tensor] for tensor in tensors}


def remembered(fit: Fit, key: object, compute: Callable[[], Marginal]) -> Marginal:
    """A marginal that is kept for as long as the evaluation that it was made from."""
    if key not in _LATEST.get(fit, {}):
        marginal = compute()
        _LATEST.setdefault(fit, {})[key] = marginal
    return cast(Marginal, _LATEST[fit][key])


def fixed_uniforms(name: str, n_draws: int, elements: Ints) -> Floats:
    """Uniform numbers that depend on nothing but the variable, the draw and the element.

    This is SplitMix64's output function applied to a counter, since NumPy's generators cannot
    produce scattered columns of one table.
    """
    columns = np.asarray(elements, dtype=np.uint64) << np.uint64(32)
    counter = np.arange(n_draws, dtype=np.uint64)[:, None] + columns
    bits = counter * np.uint64(0x9E3779B97F4A7C15) + np.uint64(zlib.crc32(name.encode()))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits >> np.uint64(12)) + 0.5) / 2.0**52
