"""Recognise non-centred random effects: noise that is multiplied by a learned scale."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.continuous import PositiveContinuous, UnitContinuous
from pymc.distributions.multivariate import LKJCorrRV, SimplexContinuous, _LKJCholeskyCovRV
from pytensor.graph.basic import Apply, Variable

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.priors.linearity import (
    JOINS,
    PRODUCTS,
    SUMS,
    VIEWS,
    Flow,
    is_linear,
    kind,
)

_POSITIVE: Any = (
    PositiveContinuous,
    UnitContinuous,
    SimplexContinuous,
    pm.Pareto,
    _LKJCholeskyCovRV,
    LKJCorrRV,
)
#: Where a bounded distribution holds its lower bound.
_LOWER_BOUND: dict[Any, int] = {
    pm.Uniform: -2,
    pm.TruncatedNormal: -2,
    pm.Truncated: -2,
    pm.Triangular: -3,
}
_POWERS = ("Pow", "Reciprocal", "Sqr", "Sqrt")
_MADE_POSITIVE = ("Abs", "Exp", "Softplus")


def is_positive(tensor: Variable) -> bool:
    """Whether a tensor is plainly positive, or a Cholesky factor."""
    while kind(tensor.owner) in VIEWS:
        tensor = tensor.owner.inputs[0]  # type: ignore[union-attr]
    if (value := constant_value(tensor)) is not None:
        return bool((value > 0).all())
    if tensor.owner is None:
        return False
    op = getattr(tensor.owner.op, "base_rv_op", tensor.owner.op)
    if isinstance(op, _POSITIVE) or kind(tensor.owner) in _MADE_POSITIVE:
        return True
    for family, position in _LOWER_BOUND.items():
        if isinstance(tensor.owner.op, family):
            lower = constant_value(tensor.owner.inputs[position])
            return lower is not None and bool((lower >= 0).all())
    return False


class Scales:
    """Finds scales in a graph whose free variables have been replaced by inputs."""

    def __init__(
        self, flow: Flow, sizes: Mapping[Variable, int], positive: Collection[Variable]
    ) -> None:
        self._flow, self._sizes, self._positive = flow, sizes, positive

    def is_scaled(self, noise: Variable) -> bool:
        """Whether a vector is multiplied by a scale before anything else is made of it."""
        size = self._sizes[noise]
        # Of two positive vectors of one length, neither is plainly the scale of the other.
        largest = size - (noise in self._positive)
        seen, stack = {noise}, [noise]
        while stack:
            variable = stack.pop()
            for node in self._flow.clients(variable):
                used = [i for i, tensor in enumerate(node.inputs) if tensor is variable]
                others = [tensor for tensor in node.inputs if tensor is not variable]
                name = kind(node)
                if not is_linear(node, used) or (name in SUMS and not self._blends(node, size)):
                    continue
                if name in PRODUCTS or name == "TrueDiv" or "Solve" in name:
                    scales = self._scales(others) - {noise}
                    if any(self._sizes[scale] <= largest for scale in scales):
                        return True
                stack.extend(set(node.outputs) - seen)
                seen.update(node.outputs)
        return False

    def _blends(self, node: Apply, size: int) -> bool:
        """Whether a sum is of like vectors, as in BYM2, and not a predictor or a residual."""
        return kind(node) == "Add" and all(
            any(self._sizes.get(source) == size for source in sources([term]))
            for term in node.inputs
        )

    def _scales(self, factors: list[Variable]) -> set[Variable]:
        """The free variables that set the size of these factors."""
        found: set[Variable] = set()
        seen, stack = set(), [(factor, False) for factor in factors]
        while stack:
            variable, in_root = item = stack.pop()
            node, name = variable.owner, kind(variable.owner)
            if item in seen:
                continue
            seen.add(item)
            if node is None:
                found |= {variable} if variable in self._positive else set()
            elif name == "Cholesky":
                found |= self._sizes.keys() & sources([variable])
            elif name in _MADE_POSITIVE:
                found |= self._plain_terms(node.inputs[0])
            elif name in VIEWS or name in _POWERS:
                stack.append((node.inputs[0], in_root or name == "Sqrt"))
            elif name in PRODUCTS | JOINS | {"TrueDiv"} or (name == "Add" and in_root):
                stack.extend((tensor, in_root) for tensor in node.inputs)
        return found

    def _plain_terms(self, variable: Variable) -> set[Variable]:
        """The variables in exp(log_sigma[group]), say, but not in exp(-rate * time)."""
        node, name = variable.owner, kind(variable.owner)
        if node is None:
            return {variable} & self._sizes.keys()
        if name in VIEWS or name == "Neg":
            return self._plain_terms(node.inputs[0])
        if name in ("Mul", "TrueDiv"):
            constants = (constant_value(tensor) for tensor in node.inputs)
            if any(value is not None and np.ptp(value * 1.0) for value in constants):
                return set()
        elif name not in SUMS:
            return set()
        return set().union(*map(self._plain_terms, node.inputs))
