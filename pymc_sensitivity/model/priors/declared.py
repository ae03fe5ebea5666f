"""What a model declares of each variable: its parents, its range, and what reshapes its prior."""

from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from pymc.distributions.continuous import PositiveContinuous, UnitContinuous
from pymc.distributions.multivariate import LKJCorrRV, SimplexContinuous
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle

from pymc_sensitivity.model.compat import (
    LKJCholeskyCovRV,
    default_transform,
    transform_type,
)
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.operations import (
    MADE_POSITIVE,
    VIEWS,
    made_by,
    unwrap,
)
from pymc_sensitivity.model.priors.linearity import distribution_inputs
from pymc_sensitivity.stats.arrays import Floats

_LINE = (np.array(-np.inf), np.array(np.inf))
_RANGES: dict[type, tuple[float, float]] = {
    transforms.LogTransform: (0.0, np.inf),
    transforms.LogExpM1: (0.0, np.inf),
    transforms.LogOddsTransform: (0.0, 1.0),
    transforms.CircularTransform: (-np.pi, np.pi),
}
_INTERVALS = (transforms.Interval, transforms.IntervalTransform)
_POSITIVE: Any = (
    PositiveContinuous,
    UnitContinuous,
    SimplexContinuous,
    pm.Pareto,
    LKJCholeskyCovRV,
    LKJCorrRV,
)
#: Where a bounded distribution holds its lower bound.
_LOWER_BOUND: dict[Any, int] = {
    pm.Uniform: -2,
    pm.TruncatedNormal: -2,
    pm.Truncated: -2,
    pm.Triangular: -3,
}


class Reshaper(StrEnum):
    """What can make a marginal prior differ from the declared density."""

    ORDERING = "an ordered transform"
    NARROWING = "a transform that narrows its support"
    POTENTIAL = "the Potential"
    UNNORMALISED = "the unnormalised density"


@dataclass(frozen=True)
class Reshaping:
    """A reshaper, and the name of the variable or Potential that it belongs to."""

    by: Reshaper
    name: str

    def __str__(self) -> str:
        link = {Reshaper.POTENTIAL: " ", Reshaper.UNNORMALISED: " of "}.get(self.by, " on ")
        return f"{self.by}{link}{self.name}"

    def orders(self, name: str) -> bool:
        """Whether it is an ordered transform on this variable."""
        return self.by is Reshaper.ORDERING and self.name == name


def is_imputed(model: pm.Model, variable: Variable) -> bool:
    """Whether a free variable holds the missing values of some data."""
    name = str(variable.name)
    twin = model.named_vars.get(name.removesuffix("_unobserved") + "_observed")
    return name.endswith("_unobserved") and twin is not None and twin in model.rvs_to_values


def parents_of(variable: Variable, variables: set[Variable]) -> list[Variable]:
    """The model's random variables that one of them depends on directly."""
    inputs = list(distribution_inputs(variable, variables))
    found = []
    for source in sources(inputs, stop=variables):
        if source in variables:
            found.append(source)
        elif source.owner is not None:
            found.extend(parents_of(source, variables))
    return found


def children_of(model: pm.Model, nodes: set[Variable]) -> dict[Variable, list[Variable]]:
    """For each of some variables, those of them, the data and the Potentials that read it next."""
    children = defaultdict(list)
    for child in (*nodes, *model.observed_RVs, *model.potentials):
        for parent in nodes.intersection(sources(child.owner.inputs if child.owner else [], nodes)):
            children[parent].append(child)
    return children


def lineage(starts: list[Variable], variables: set[Variable]) -> list[Variable]:
    """Some of the model's random variables, with all their ancestors."""
    found: dict[Variable, None] = {}
    stack = list(starts)
    while stack:
        if (variable := stack.pop()) not in found:
            found[variable] = None
            stack.extend(parents_of(variable, variables))
    return list(found)


def is_positive(tensor: Variable) -> bool:
    """Whether a tensor is plainly positive, or a Cholesky factor."""
    tensor = unwrap(tensor, VIEWS)
    if (value := constant_value(tensor)) is not None:
        return bool((value > 0).all())
    if tensor.owner is None:
        return False
    op = getattr(tensor.owner.op, "base_rv_op", tensor.owner.op)
    if isinstance(op, _POSITIVE) or made_by(tensor, *MADE_POSITIVE):
        return True
    for family, position in _LOWER_BOUND.items():
        if isinstance(tensor.owner.op, family):
            lower = constant_value(tensor.owner.inputs[position])
            return lower is not None and bool((lower >= 0).all())
    return False


def transform_range(transform: Any, dist: TensorVariable) -> tuple[Floats, Floats] | None:
    """The interval that an elementwise transform confines a variable to, if it is fixed."""
    kind = transform_type(transform)
    if transform is None:
        return _LINE
    if kind in _RANGES:
        return np.array(_RANGES[kind][0]), np.array(_RANGES[kind][1])
    if kind not in _INTERVALS:
        return None
    if hasattr(transform, "args_fn"):
        bounds = transform.args_fn(*dist.owner.inputs)
    else:
        bounds = transform.lower, transform.upper
    lower, upper = (
        edge if bound is None else constant_value(bound)
        for bound, edge in zip(bounds, _LINE, strict=True)
    )
    return None if lower is None or upper is None else (lower, upper)


def is_ordered(transform: Any) -> bool:
    """Whether a transform, or any in a chain of them, keeps the elements in order."""
    chain = getattr(transform, "transform_list", [transform])
    return any(transform_type(part) is transforms.Ordered for part in chain)


def narrowing(transform: Any, dist: TensorVariable, support: Any) -> Reshaper | None:
    """How a transform cuts down a distribution's support, if it does.

    `support` gives the edges of that support, or None where they are not fixed.
    """
    if is_ordered(transform):
        return Reshaper.ORDERING
    if transform is None or _is_default(transform, dist):
        return None
    reach, edges = transform_range(transform, dist), support()
    covers = (
        reach is not None
        and edges is not None
        and np.max(reach[0]) <= np.min(edges[0])
        and np.min(reach[1]) >= np.max(edges[1])
    )
    return None if covers else Reshaper.NARROWING


def _is_default(transform: Any, dist: TensorVariable) -> bool:
    default = default_transform(unwrap(dist, (DimShuffle,)))
    if transform_type(transform) not in _INTERVALS:
        return transform_type(transform) is transform_type(default)
    codes = [getattr(getattr(t, "args_fn", None), "__code__", None) for t in (transform, default)]
    return codes[0] is not None and codes[0] is codes[1]
