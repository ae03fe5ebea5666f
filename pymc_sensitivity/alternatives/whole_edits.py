"""Edits of a whole prior: a Potential's strength, and the constants that no other edit moves."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.special import ndtri

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.new_prior import NewPrior
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.prior_change import PriorChange
from pymc_sensitivity.alternatives.term_weights import TermWeights
from pymc_sensitivity.alternatives.unmoved_constants import UnmovedConstants
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import xtensor_from_tensor
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import has_dims, lower_dims, rebuild
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.hyperparameters import Site
from pymc_sensitivity.model.priors.inner_numbers import Role
from pymc_sensitivity.model.priors.outside_numbers import beside_noise, covariances_of, fixed_period
from pymc_sensitivity.model.priors.rules.describe import describe, numbers_text
from pymc_sensitivity.model.priors.rules.dispatch import detached_distribution
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.model.retype import substitute
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.thresholds import MOST_CONDITION

_BY_TWO, _BY_FOUR = {"halved": 0.5, "doubled": 2.0}, {"quartered": 0.25, "quadrupled": 4.0}
#: For a normal penalty these double and halve the scale.
STRENGTHS = {f"strength {word}": factor for word, factor in _BY_FOUR.items()}

# Parameters, by what they do.
_BOUNDS = ("lower", "upper", "m")
_VARIANCES = ("tau", "V")
_SHARES = ("w", "p", "q", "rho", "alpha_1", "beta_1")
_DIRICHLETS: Any = (pm.Dirichlet, pm.DirichletMultinomial)
_FEW_DRAWS = 64
_NO_EDIT = "no ordinary edit moves this constant"
_IN_FUNCTION = (
    "no edit moves a number that is written inside its function; pass any such number as a "
    "parameter, which needs no new fit"
)

#: From the inputs that stand in for a prior's parents, to those parents.
Restore = dict[Variable, Variable]


@dataclass
class WholeEdits:
    """The edits of one variable or Potential."""

    changes: dict[str, Change] = field(default_factory=dict)
    #: What no edit moves, such as "b.lower", and why.
    not_assessed: dict[str, str] = field(default_factory=dict)


class _DependenceChange(PriorChange):
    """Its marginals stay as they are, and so do not show how much lies beyond the draws."""

    def unseen_share(self, fit: Fit) -> float:
        return np.nan


def whole_edits(nominal: Nominal, name: str) -> WholeEdits:
    """Those of a free variable or of a Potential. Most variables need none."""
    found = WholeEdits()
    if name in nominal.priors.potentials:
        try:
            for edit, factor in STRENGTHS.items():
                found.changes[edit] = TermWeights(nominal, name, np.array(factor))
        except SensitivityError as error:
            found.not_assessed[name] = str(error)
        return found
    priors, subject = nominal.priors, nominal.priors.subject(name)
    blocks = [block for block in priors.blocks(name) if isinstance(block, PriorBlock)]
    if not blocks:
        return found
    dist, restore = detached_distribution(priors.free[name], priors.variables, subject.dist)
    unmoved = UnmovedConstants(priors, blocks[-1], dist, bool(restore))

    def add(label: str, sites: list[Site], others: Callable[[Site], dict[str, Floats]]) -> None:
        site, is_dirichlet = sites[0], isinstance(dist.owner.op, _DIRICHLETS)
        called = "concentration" if label == "a" and is_dirichlet else label
        try:
            found.changes |= {
                f"{called} {word}": _change(nominal, name, dist, restore, sites, value)
                for word, value in others(site).items()
            }
        except SensitivityError as error:
            given = site.data[0].name if site.data else f"{name}.{'.'.join(site.path)}"
            remedy = f"give {given!r} another value in what_if"
            found.not_assessed[f"{name}.{label}"] = f"{error}; {remedy}"

    for label, sites in unmoved.numbers().items():
        add(label, sites, partial(_other_values, nominal.fit, subject, restore))
    for label, site in unmoved.covariances().items():
        add(label, [site], _other_correlations)
    if unmoved.in_function:
        found.not_assessed[f"{name}.function"] = _IN_FUNCTION
    found.not_assessed |= beside_noise(priors, name) | fixed_period(name, covariances_of(dist))
    return found


def _number(site: Site, value: Floats) -> Any:
    number = pt.constant(np.reshape(value, constant_value(site.constant).shape), dtype="float64")  # type: ignore[union-attr]
    if has_dims(site.constant):
        return xtensor_from_tensor(number, dims=site.constant.type.dims)
    return number


def _change(
    nominal: Nominal, name: str, dist: Variable, restore: Restore, sites: list[Site], value: Floats
) -> Change:
    """Even a `pm.Data` is changed only within this prior."""
    fit, priors, old = nominal.fit, nominal.priors, nominal.priors.subject(name)
    if not fit.has_density:
        raise SensitivityError("the model's density cannot be evaluated")
    numbers = {site.constant: _number(site, value) for site in sites}
    [edited] = substitute(lower_dims(substitute([dist], numbers)), restore)
    family, is_inner = describe(edited, old.scope), sites[0].inner is not None
    if is_inner and value.size == 1:
        family += f" with {numbers_text(value)} in place of {sites[0].text}"
    new = replace(old, dist=edited, family=family)
    kind: Any = "conditional" if restore else "prior"
    change = (_DependenceChange if sites[0].correlated else PriorChange)(
        fit, priors, NewPrior(name, old, new, None, kind)
    )
    if not change.keeps_support:
        raise SensitivityError(_NO_EDIT)
    # Inside an expression, a number may make the parameter invalid for some parents only.
    valid = np.isfinite(change.weigh(_few(fit)).log_weights)
    if not (valid.all() if is_inner else valid.any()):
        raise SensitivityError(_NO_EDIT)
    return change


def _few(fit: Fit) -> Fit:
    return fit.with_values({}, np.linspace(0, fit.n_rows - 1, _FEW_DRAWS).astype(int))


def _other_values(fit: Fit, subject: Subject, restore: Restore, site: Site) -> dict[str, Floats]:
    """By the words that name each edit. Raises if no other value is ordinary."""
    value = np.asarray(constant_value(site.constant), float)
    last, op = site.parameter, subject.dist.owner.op
    if site.scale is not None:
        step = _location_step(fit, rebuild([site.scale], restore)[0], subject.size)
        return {"moved down": value - step, "moved up": value + step}
    if (inner := site.inner) is not None:
        if inner.single is None or inner.role is Role.POWER or last in _BOUNDS:
            raise SensitivityError(_NO_EDIT)
        by_how_much = _BY_FOUR if last in _VARIANCES or last == "cov" else _BY_TWO
        return {word: value * by for word, by in by_how_much.items()}
    if last in _SHARES or (last == "alpha" and isinstance(op, pm.CAR)):
        return _other_shares(value, last in ("w", "p"))
    if last in _BOUNDS:
        raise SensitivityError(_NO_EDIT)
    if not (value.min() > 0 or (value.ndim > 1 and value.any())):
        raise SensitivityError(_NO_EDIT)
    if last == "nu" and isinstance(op, pm.Wishart):
        least = subject.shape[-1] - 1
        return {f"excess {word}": least + (value - least) * by for word, by in _BY_TWO.items()}
    is_variance = last in _VARIANCES or (site.is_matrix and last != "chol")
    return {word: value * by for word, by in (_BY_FOUR if is_variance else _BY_TWO).items()}


def _other_correlations(site: Site) -> dict[str, Floats]:
    """Powers of the correlation matrix, which for a pair halve and double Fisher's z."""
    value = np.asarray(constant_value(site.constant), float)
    is_root, is_precision = not np.triu(value, 1).any(), site.parameter == "tau"
    matrix = value @ value.mT if is_root else value
    sizes = np.linalg.eigvalsh(matrix / _outer_sds(matrix))
    if (sizes[..., 0] * MOST_CONDITION < sizes[..., -1]).any():
        raise SensitivityError(
            "they are too strong to edit, as those of a fixed length scale are (a number that "
            "they are computed from can go in a pm.Data, with no new fit)"
        )
    covariance, found = np.linalg.inv(matrix) if is_precision else matrix, {}
    sizes, axes = np.linalg.eigh(covariance / _outer_sds(covariance))
    for word, power in (("weakened", 0.5), ("strengthened", 2)):
        new = axes * sizes[..., None, :] ** power @ axes.mT
        new *= _outer_sds(covariance) / _outer_sds(new)
        new = np.linalg.inv(new) if is_precision else new
        found[word] = np.linalg.cholesky(new) if is_root else (new + new.mT) / 2
    return found


def _outer_sds(covariance: Floats) -> Floats:
    sds = np.sqrt(covariance.diagonal(0, -2, -1))
    return np.asarray(sds[..., :, None] * sds[..., None, :])


def _location_step(fit: Fit, scale: Variable, size: int) -> float:
    """What moves the prior of the elements' average to its own quartile."""
    [scales] = _few(fit).evaluate([scale])
    precision = (scales.reshape(len(scales), -1).astype(float) ** -2).mean(axis=1)
    return float(ndtri(0.75) / np.sqrt(size * np.median(precision)))


def _other_shares(value: Floats, may_be_simplex: bool) -> dict[str, Floats]:
    """Other odds for each share; of shares that add up to one, for the largest."""
    size = np.abs(value)
    if size.max() >= 1 or not size.any():
        raise SensitivityError(_NO_EDIT)
    if not (may_be_simplex and value.ndim and np.allclose(value.sum(axis=-1), 1)):
        return {f"odds {word}": value * by / (1 + size * (by - 1)) for word, by in _BY_TWO.items()}
    largest = np.arange(value.shape[-1]) == value.argmax(axis=-1, keepdims=True)
    scaled = {word: np.where(largest, by * value, value) for word, by in _BY_TWO.items()}
    return {f"odds {word}": x / x.sum(axis=-1, keepdims=True) for word, x in scaled.items()}
