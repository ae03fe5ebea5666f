"""Find the constants in a prior, under the names and in the form that the user gave them."""

import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.multivariate import LKJCorrRV
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

from pymc_sensitivity.model.compat import HurdleRV, LKJCholeskyCovRV, MatrixInverse
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import is_random, sources
from pymc_sensitivity.model.operations import SHAPES, WRAPPERS, look_up, made_by, operation, viewed
from pymc_sensitivity.model.priors.inner_numbers import (
    Number,
    Role,
    has_correlations,
    inner_numbers,
    is_fixed,
)
from pymc_sensitivity.model.priors.linearity import distribution_inputs
from pymc_sensitivity.model.priors.rules.describe import numbers_text

# By operation, where PyMC's `logp` does not name the parameters as its `dist` does.
# None marks one that no user gives, or that is a size.
_NAMES: dict[Any, tuple[str | None, ...]] = {
    pm.AR: ("rho", "sigma", "init_dist", None),
    pm.Censored: ("dist", "lower", "upper"),
    pm.DiracDelta: (None,),
    pm.Exponential: ("scale",),
    pm.GARCH11: ("omega", "alpha_1", "beta_1", "initial_vol", None, None),
    pm.HalfNormal: (None, "sigma"),
    pm.HyperGeometric: (None, None, None),
    pm.Interpolated: (None, None, None),
    LKJCorrRV: (None, "eta"),
    pm.RandomWalk: ("init_dist", "innovation_dist", None),
    pm.Wald: ("mu", "lam", None),
    pm.ZeroSumNormal: ("sigma", None),
    HurdleRV: ("w", None, "dist"),
    LKJCholeskyCovRV: (None, "eta", "sd_dist"),
}
_COUNTS = ("n", "K")
_RATES: dict[Any, str] = {pm.Exponential: "lam", pm.Gamma: "beta"}
_EDGES: dict[Any, dict[str, int]] = {
    pm.DiscreteUniform: {"lower": -1, "upper": 1},
    pm.Pareto: {"m": -1},
    pm.Triangular: {"lower": -1, "upper": 1},
    pm.TruncatedNormal: {"lower": -1, "upper": 1},
    pm.Truncated: {"lower": -1, "upper": 1},
    pm.Uniform: {"lower": -1, "upper": 1},
}
COVARIANCE_FAMILIES: Any = (
    pm.MvNormal,
    pm.MvStudentT,
    pm.MatrixNormal,
    pm.KroneckerNormal,
    pm.Wishart,
)
_STUDENTS: Any = (pm.StudentT, pm.HalfStudentT, pm.SkewStudentT)
_SCALES = ("sigma", "b", "s", "beta")


@dataclass(frozen=True)
class Site:
    """A constant within one prior."""

    #: Such as ("sigma",) or ("sd_dist", "lam"). That of a `pm.Data` says what it is used as.
    path: tuple[str, ...]
    constant: Variable
    #: For a location, the scale of the same distribution.
    scale: Variable | None = None
    #: Whether it is a covariance, its inverse or its Cholesky factor.
    is_matrix: bool = False
    #: Whether it is in a parameter of that kind, and whether it holds correlations of its own.
    of_covariance: bool = False
    correlated: bool = False
    #: Where it stands, if it is only a part of a parameter. The path then ends in its role.
    inner: Number | None = None

    @property
    def is_data(self) -> bool:
        return isinstance(self.constant, SharedVariable)

    @property
    def parameter(self) -> str:
        return self.path[-1 if self.inner is None else -2]

    @property
    def data(self) -> list[Variable]:
        """The `pm.Data` that it is, or is computed from."""
        return [
            v
            for v in sources([self.constant])
            if isinstance(v, SharedVariable)
            and (v.type.dtype.startswith("float") or _feeds_arithmetic(v, self.constant))
        ]

    @property
    def text(self) -> str:
        return numbers_text(constant_value(self.constant))


def named_parameters(dist: Variable) -> dict[str, Variable]:
    """The parameters of a distribution that its user can set."""
    node = dist.owner
    if hasattr(node.op, "base_rv_op"):
        *inputs, lower, upper = node.inputs
        base = named_parameters(node.op.base_rv_op.make_node(*inputs).default_output())
        # The base's own bounds, if it has any, are not the ones that bind.
        base = {f"dist.{k}" if k in ("lower", "upper") else k: v for k, v in base.items()}
        return base | {"lower": lower, "upper": upper}
    if not hasattr(node.op, "dist_params"):  # As after pymc-extras' `marginalize`.
        return {}
    params = list(node.op.dist_params(node))
    names = look_up(_NAMES, node.op) or _logp_arguments().get(type(node.op), ())
    if isinstance(node.op, pm.Mixture):
        names = (
            "w",
            *(f"comp_dists{i if len(params) > 2 else ''}" for i in range(len(params) - 1)),
        )
    if isinstance(node.op, pm.EulerMaruyama):
        names = ("init_dist", None, *(f"sde_pars{i}" for i in range(len(params) - 2)))
    if len(names) != len(params):
        names = tuple(f"param{i}" for i in range(len(params)))
    counts = () if isinstance(node.op, pm.NegativeBinomial) else _COUNTS
    return {n: param for n, param in zip(names, params, strict=True) if n and n not in counts}


def support_edges(dist: Variable) -> list[tuple[Variable, int]]:
    """Each finite edge of the support that a parameter sets: 1 for an upper one, -1 for a lower."""
    sides, edges = look_up(_EDGES, dist.owner.op) or {}, []
    for name, side in sides.items():
        edge = named_parameters(dist)[name]
        if (value := constant_value(edge)) is None or np.isfinite(value).any():
            edges.append((edge, side))
    return edges


def find_sites(
    dist: Variable, prefix: tuple[str, ...] = (), whole: Sequence[Variable] = ()
) -> Iterator[Site]:
    """The constants of a distribution whose random parents have been cut off.

    For one that is a component of another, `whole` has all the parameters of that.
    """
    params, whole = named_parameters(dist), whole or list(distribution_inputs(dist, ()))
    base = getattr(dist.owner.op, "base_rv_op", dist.owner.op)
    for name, param in params.items():
        name, param = _as_written(base, name, _unwrapped(param))
        if is_random(param):
            yield from find_sites(param, (*prefix, name), whole)
            continue
        is_location = name == "mu" or (name == "alpha" and isinstance(base, pm.Cauchy))
        scale = next((params[n] for n in _SCALES if n in params), None) if is_location else None
        if is_location and (matrix := params.get("cov", params.get("scale"))) is not None:
            scale = matrix.diagonal(axis1=-2, axis2=-1) ** 0.5  # type: ignore[attr-defined]
        is_matrix = isinstance(base, pm.MvNormal | pm.MvStudentT) and name in (
            "cov",
            "scale",
            "tau",
            "chol",
        )
        path, param = (*prefix, name), _unwrapped(param)
        of_covariance = isinstance(base, COVARIANCE_FAMILIES) and name != "mu" and param.ndim > 1
        if not is_fixed(param):
            for site in inner_sites(path, param, whole, scale, is_location or name == "logit_p"):
                correlated = of_covariance and site.correlated
                yield replace(site, of_covariance=of_covariance, correlated=correlated)
        elif np.isfinite(value := np.asarray(constant_value(param), float)).any():
            correlated = of_covariance and has_correlations(value)
            yield Site(path, param, scale, is_matrix, of_covariance, correlated)


def inner_sites(
    path: tuple[str, ...],
    expression: Variable,
    beside: Sequence[Variable],
    scale: Any = None,
    is_location: bool = False,
) -> Iterator[Site]:
    """The numbers in an expression of parents, as "factor", "offset", "factor2" and so on."""
    counts = Counter[Role]()
    direct = map(_unwrapped, expression.owner.inputs) if made_by(expression, ps.Add, ps.Mul) else ()
    # These have a derivative even at 0 or 1.
    kept = [v for v in direct if v.ndim == 0]
    for number in inner_numbers(expression, beside, is_location):
        if not number.is_formula or number.constant in kept:
            counts[number.role] += 1
            name = f"{number.role}{counts[number.role] if counts[number.role] > 1 else ''}"
            shifts = number.outermost and number.role is Role.OFFSET
            correlated = has_correlations(number.value)
            yield Site(
                (*path, name),
                number.constant,
                scale if shifts else None,
                is_matrix=correlated and np.allclose(number.value, number.value.mT),
                correlated=correlated,
                inner=number,
            )


def _feeds_arithmetic(data: Variable, param: Variable) -> bool:
    """Whether a variable enters as a number, and not as an index or a size."""
    param = _unwrapped(param)
    if param is data or param.owner is None:
        return param is data
    arithmetic = isinstance(param.owner.op, Elemwise)
    inputs = param.owner.inputs if arithmetic else param.owner.inputs[:1]
    return not made_by(param, *SHAPES) and any(_feeds_arithmetic(data, i) for i in inputs)


def _unwrapped(x: Variable) -> Any:
    while made_by(x, *WRAPPERS) and not _transposes(x):
        x = viewed(x)
    return x


def _transposes(x: Variable) -> bool:
    order = [axis for axis in getattr(x.owner.op, "new_order", ()) if axis != "x"]
    return order != sorted(order)


def _as_written(op: Any, name: str, param: Variable) -> tuple[str, Variable]:
    """Undo PyMC's change of a parameter's form, where the graph still shows it."""
    inputs = param.owner.inputs if param.owner else []
    if name == "scale" and made_by(param, ps.Reciprocal) and (rate := look_up(_RATES, op)):
        return rate, inputs[0]
    is_signed_power = [type(operation(factor)) for factor in inputs] == [ps.Pow, ps.Sign]
    if name == "sigma" and made_by(param, ps.Mul) and is_signed_power:
        return "lam" if isinstance(op, _STUDENTS) else "tau", inputs[1].owner.inputs[0]
    if name == "p" and made_by(param, ps.Sigmoid) and not isinstance(op, pm.NegativeBinomial):
        return "logit_p", inputs[0]
    if name in ("cov", "scale") and inputs and isinstance(param.owner.op, Blockwise):
        if made_by(param, MatrixInverse):
            return "tau", inputs[0]
        if made_by(param, Dot) and inputs[1].owner and inputs[1].owner.inputs[0] is inputs[0]:
            return "chol", inputs[0]
    return name, param


@cache
def _logp_arguments() -> dict[type, tuple[str, ...]]:
    families = [c for c in vars(pm).values() if isinstance(c, type) and "logp" in vars(c)]
    return {
        family.rv_type: tuple(inspect.signature(family.logp).parameters)[1:]  # type: ignore[attr-defined]
        for family in families
        if issubclass(family, pm.Distribution)
    }
