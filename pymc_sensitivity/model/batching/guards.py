"""Keep a failed check, or the branch not taken, from spoiling what it should not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import MakeVector, ScalarFromTensor, Split
from pytensor.tensor.math import All, Sum
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import Subtensor

from pymc_sensitivity.model.batching.arrays import RaggedError, Single, Step, pad
from pymc_sensitivity.model.graph import scalar_constant
from pymc_sensitivity.model.operations import SCATTERS, SUMS, WRAPPERS, made_by, operation

_KEEP_ZERO = (*WRAPPERS, *SUMS, *SCATTERS, ps.Neg, ps.Switch, Reshape, Split, Subtensor, Sum)


def operands(node: Apply) -> list[Variable]:
    """A node's inputs. A check takes the arrays that must hold, so that it need not reduce them."""
    if not isinstance(node.op, CheckAndRaise):
        return node.inputs
    return [node.inputs[0], *(part for whole in node.inputs[1:] for part in _conjuncts(whole))]


def _conjuncts(condition: Variable) -> list[Variable]:
    if condition.type.dtype == "bool" and made_by(condition, All, MakeVector, ScalarFromTensor):
        return [part for whole in condition.owner.inputs for part in _conjuncts(whole)]
    return [condition]


def check(node: Apply) -> Step:
    """Spoil the draws that fail a parameter check, where PyTensor would raise for them all."""
    failed = -np.inf if isinstance(node.op, CheckParameterValue) else np.nan

    def step(x: Any, *conditions: Any) -> list[Any]:
        for holds in conditions:
            if np.count_nonzero(holds) < holds.size:
                x = np.where(pad(holds.reshape(len(holds), -1).all(axis=1), x.ndim), x, failed)
        return [x]

    return step


def choose(condition: Any, *branches: Any) -> list[Any]:
    """The step for `ifelse`. A branch that could not be computed arrives as its exception."""
    if isinstance(condition, Exception):
        raise condition
    if_true, if_false = branches[: len(branches) // 2], branches[len(branches) // 2 :]
    if condition.all() or not condition.any():
        return list(if_true if condition[0] else if_false)
    pairs = list(zip(if_true, if_false, strict=True))
    if any(a.shape[1:] != b.shape[1:] for a, b in pairs):
        raise RaggedError("The branches of an ifelse differ in shape.")
    return [np.where(pad(condition, a.ndim), a, b) for a, b in pairs]


def guarded_products(nodes: Sequence[Apply]) -> dict[Apply, list[int]]:
    """Products with a factor that a switch may have set to zero, and those factors' places.

    The gradient of a switch multiplies that zero by the slope of the branch not taken, which may be
    infinite or NaN. As in PyTensor's own rewrites, the zero wins.
    """
    zeroed: set[Variable] = set()
    guarded = {}
    for node in nodes:
        op = operation(node.outputs[0])
        if isinstance(op, ps.Switch) and any(scalar_constant(i) == 0 for i in node.inputs[1:]):
            zeroed.update(node.outputs)
        elif zeroed.isdisjoint(node.inputs):
            continue
        elif isinstance(op, ps.Mul | ps.TrueDiv):
            factors = node.inputs if isinstance(op, ps.Mul) else node.inputs[:1]
            if places := [at for at, factor in enumerate(factors) if factor in zeroed]:
                guarded[node] = places
                zeroed.update(node.outputs)
        elif isinstance(op, _KEEP_ZERO):
            zeroed.update(node.outputs)
    return guarded


def may_lose_zero(operands: Sequence[Variable], places: Sequence[int]) -> bool:
    """False if one zeroed factor meets only ordinary constants."""
    others = [operand for at, operand in enumerate(operands) if at != places[0]]
    return len(places) > 1 or not all(
        isinstance(other, Constant) and np.isfinite(other.data).all() and other.data.all()
        for other in others
    )


def zero_wins(product: Single, places: Sequence[int]) -> Single:
    """A product that is zero wherever one of these factors is."""
    multiply = product.function

    def guarded(*factors: Any) -> Any:
        result = multiply(*factors)
        if np.count_nonzero(np.isnan(result)):
            for at in places:
                result = np.where(factors[at] == 0, 0, result)
        return result

    return Single(guarded)
