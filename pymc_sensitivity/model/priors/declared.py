"""Find the variables whose declared density is not their marginal prior."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.mixture import MixtureTransformWarning
from pymc.distributions.transforms import _default_transform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorVariable

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import op_name, sources
from pymc_sensitivity.model.priors.linearity import distribution_inputs, kind
from pymc_sensitivity.stats.arrays import Floats

_LINE = (np.array(-np.inf), np.array(np.inf))
_RANGES = {
    "LogTransform": (0.0, np.inf),
    "LogExpM1": (0.0, np.inf),
    "LogOddsTransform": (0.0, 1.0),
    "CircularTransform": (-np.pi, np.pi),
}
_INTERVALS = ("Interval", "IntervalTransform")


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


def lineage(starts: list[Variable], variables: set[Variable]) -> list[Variable]:
    """Some of the model's random variables, with all their ancestors."""
    found: dict[Variable, None] = {}
    stack = list(starts)
    while stack:
        if (variable := stack.pop()) not in found:
            found[variable] = None
            stack.extend(parents_of(variable, variables))
    return list(found)


def is_likelihood(model: pm.Model, potential: Variable) -> bool:
    """Whether a Potential reads data: an observed variable, `pm.Data`, or an array of numbers.

    Arrays that only index do not count, so that a smoothness penalty is a prior. A user's own
    operation does, since it keeps its data out of sight.
    """
    observed, free = set(model.observed_RVs), set(model.free_RVs)
    seen, stack = set(), [potential]
    while stack:
        variable = stack.pop()
        if variable in seen or variable in free:
            continue
        seen.add(variable)
        if variable in observed:
            return True
        if isinstance(variable, Constant | SharedVariable) and hasattr(variable.type, "ndim"):
            if np.unique(constant_value(variable)).size > 1:  # type: ignore[arg-type]
                return True
        elif (node := variable.owner) is not None and not kind(node).startswith("Shape"):
            name, op = kind(node), type(node.op)
            if name == "FromFunctionOp" or not op.__module__.startswith(("pytensor.", "pymc.")):
                return True
            if name in ("Alloc", "Index", "Reshape") or name.endswith(("Subtensor", "Subtensor1")):
                stack.extend(node.inputs[: 2 if "Inc" in name else 1])
            else:
                stack.extend(node.inputs)
    return False


def transform_range(transform: Any, dist: TensorVariable) -> tuple[Floats, Floats] | None:
    """The interval that an elementwise transform confines a variable to, if it is fixed."""
    name = type(transform).__name__
    if transform is None:
        return _LINE
    if name in _RANGES:
        return np.array(_RANGES[name][0]), np.array(_RANGES[name][1])
    if name not in _INTERVALS:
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
    return any(type(part).__name__ == "Ordered" for part in chain)


def narrowing(transform: Any, dist: TensorVariable, support: Any) -> str:
    """How a transform cuts down a distribution's support; empty if it does not.

    `support` gives the edges of that support, or None where they are not fixed.
    """
    if is_ordered(transform):
        return "an ordered transform"
    if transform is None or _is_default(transform, dist):
        return ""
    reach, edges = transform_range(transform, dist), support()
    covers = (
        reach is not None
        and edges is not None
        and np.max(reach[0]) <= np.min(edges[0])
        and np.min(reach[1]) >= np.max(edges[1])
    )
    return "" if covers else "a transform that narrows its support"


def _is_default(transform: Any, dist: TensorVariable) -> bool:
    while op_name(dist) == "DimShuffle":
        dist = dist.owner.inputs[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MixtureTransformWarning)
        default = _default_transform(dist.owner.op, dist)
    if type(transform).__name__ not in _INTERVALS:
        return type(transform).__name__ == type(default).__name__
    codes = [getattr(getattr(t, "args_fn", None), "__code__", None) for t in (transform, default)]
    return codes[0] is not None and codes[0] is codes[1]
