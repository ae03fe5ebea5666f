"""Write a distribution as its user would."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pymc_sensitivity.model.compat import print_name
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import is_random, sources
from pymc_sensitivity.model.operations import WRAPPERS, look_up, made_by, operation, unwrap, viewed
from pymc_sensitivity.model.priors.rules.law import Scope, parameters

#: PyMC's printed names that are not those a user writes.
_NAMES = {
    "_lkjcholeskycov": "LKJCholeskyCov",
    "MultivariateNormal": "MvNormal",
    "InvGamma": "InverseGamma",
    "NegBinomial": "NegativeBinomial",
    "PG": "PolyaGamma",
    "Clip": "Censored",
}
#: Parameters that an operation holds but no user gives.
_HIDDEN: dict[type, slice] = {
    pm.HalfNormal: slice(1, None),
    pm.ZeroSumNormal: slice(1),
    pm.RandomWalk: slice(2),
    pm.AR: slice(2),
    pm.CAR: slice(2, 4),
    pm.ICAR: slice(1, 2),
    pm.GARCH11: slice(4),
    pm.Interpolated: slice(0),
}
_SHOWN_VALUES = 3


def describe(dist: TensorVariable, scope: Scope) -> str:
    """Such as "Normal(0, 2)", "Gamma(2, rate)" or "Normal(f(a, b), sigma)"."""
    dist = unwrap(dist)
    op = dist.owner.op
    name = print_name(operation(dist) if made_by(dist, ps.ScalarOp) else op)
    name = "CustomDist" if name.startswith("CustomDist") else _NAMES.get(name, name)
    if hasattr(op, "base_rv_op"):
        *inputs, lower, upper = dist.owner.inputs
        name, shown = "Truncated", [op.base_rv_op.make_node(*inputs).default_output(), lower, upper]
    elif hasattr(op, "n_params"):  # A symbolic distribution of pymc.dims.
        shown = dist.owner.inputs[: op.n_params]
    else:
        has_signature = isinstance(op, RandomVariable) or getattr(op, "extended_signature", None)
        shown = parameters(dist) if has_signature else dist.owner.inputs
        shown = [tensor for tensor in shown if isinstance(tensor.type, TensorType)]
    shown = shown[look_up(_HIDDEN, op) or slice(None)]
    if isinstance(op, pm.AsymmetricLaplace):
        shown = [*shown[1:], shown[0]]
    if isinstance(op, pm.SkewNormal):
        shown = [shown[-1], *shown[:-1]]
    if isinstance(op, pm.Gamma | pm.Exponential):
        shown[-1] = _reciprocal(shown[-1])
    return f"{name}({', '.join(_parameter(tensor, scope) for tensor in shown)})"


def _reciprocal(scale: Any) -> Any:
    scale = _unwrapped(scale)
    return scale.owner.inputs[0] if made_by(scale, ps.Reciprocal) else 1 / scale


def _unwrapped(tensor: Any) -> Any:
    while made_by(tensor, *WRAPPERS) and not tensor.name:
        tensor = viewed(tensor)
    return tensor


def _parameter(tensor: Variable, scope: Scope) -> str:
    tensor = _unwrapped(tensor)
    if (value := constant_value(tensor)) is not None:
        return numbers_text(value)
    if not scope.is_parameter(tensor) and hasattr(tensor.owner.op, "dist_params"):  # type: ignore[union-attr]
        return describe(tensor, scope)  # type: ignore[arg-type]
    if tensor.name:
        return tensor.name
    parents = sources([tensor], stop=scope.variables)
    names = sorted({p.name for p in parents if p.name and (is_random(p) or p in scope.variables)})
    return f"f({', '.join(names)})"


def numbers_text(value: Any) -> str:
    flat = np.ravel(value)
    if flat.size and (flat == flat[0]).all():
        return f"{flat[0]:.4g}"
    shown = [f"{number:.4g}" for number in flat[:_SHOWN_VALUES]]
    if flat.size > _SHOWN_VALUES:
        shown.append("...")
    return f"[{', '.join(shown)}]"
