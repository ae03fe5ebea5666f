"""Edits of a whole prior: a Potential's strength, and the constants that no other edit moves."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable
from scipy.special import ndtri

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.edit_weights import EditablePrior, Held
from pymc_sensitivity.alternatives.new_prior import NewPrior
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.ordinary_edits import family_holding
from pymc_sensitivity.alternatives.prior_change import PriorChange
from pymc_sensitivity.alternatives.term_weights import TermWeights
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import xtensor_from_tensor
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import has_dims, lower_dims, rebuild, stand_ins
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.declared import parents_of
from pymc_sensitivity.model.priors.hyperparameters import Site, find_sites, named_parameters
from pymc_sensitivity.model.priors.rules.describe import describe
from pymc_sensitivity.model.priors.rules.dispatch import support_axes
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.model.retype import substitute
from pymc_sensitivity.stats.arrays import Floats

_BY_TWO, _BY_FOUR = {"halved": 0.5, "doubled": 2.0}, {"quartered": 0.25, "quadrupled": 4.0}
#: For a normal penalty these double and halve the scale.
STRENGTHS = {f"strength {word}": factor for word, factor in _BY_FOUR.items()}

# Parameters, by what they do.
_STRUCTURE = ("W", "W_is_valid", "zero_sum_stdev")
_BOUNDS = ("lower", "upper", "m")
_SCALES = ("sigma", "b", "s", "beta", "lam", "tau", "cov", "scale", "chol", "rowchol", "colchol")
_VARIANCES = ("tau", "V")
_SHAPES = ("nu", "alpha", "a")
_SHARES = ("w", "p", "q", "rho", "alpha_1", "beta_1")
_DIRICHLETS: Any = (pm.Dirichlet, pm.DirichletMultinomial)
_FEW_DRAWS = 64
_NO_EDIT = "no ordinary edit moves this constant"

#: From the inputs that stand in for a prior's parents, to those parents.
Restore = dict[Variable, Variable]


@dataclass
class WholeEdits:
    """The edits of one variable or Potential."""

    changes: dict[str, Change] = field(default_factory=dict)
    #: What no edit moves, such as "b.lower", and why.
    not_assessed: dict[str, str] = field(default_factory=dict)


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
    subject = nominal.priors.subject(name)
    # With its parents cut off, their own constants are not taken for this prior's.
    cut, restore = stand_ins(parents_of(nominal.priors.free[name], nominal.priors.variables))
    [dist] = lower_dims(rebuild([subject.dist], cut))
    for label, site in _unmoved_constants(nominal, name, dist).items():
        is_concentration = label == "a" and isinstance(dist.owner.op, _DIRICHLETS)
        called, key = "concentration" if is_concentration else label, f"{name}.{label}"
        try:
            found.changes |= {
                f"{called} {word}": _change(nominal, name, _with_value(dist, site, value, restore))
                for word, value in _other_values(nominal.fit, subject, site, restore).items()
            }
        except SensitivityError as error:
            given = site.constant.name if site.is_data else key
            found.not_assessed[key] = f"{error}; give {given!r} another value in what_if"
    return found


def _with_value(dist: Variable, site: Site, value: Floats, restore: Restore) -> Any:
    """Even a `pm.Data` is changed only within this prior."""
    number = pt.constant(value, dtype="float64")
    if has_dims(site.constant):
        number = xtensor_from_tensor(number, dims=site.constant.type.dims)
    return substitute(lower_dims(substitute([dist], {site.constant: number})), restore)[0]


def _change(nominal: Nominal, name: str, dist: Any) -> Change:
    fit, priors, old = nominal.fit, nominal.priors, nominal.priors.subject(name)
    if not fit.has_density:
        raise SensitivityError("the model's density cannot be evaluated")
    new = replace(old, dist=dist, family=describe(dist, old.scope))
    kind: Any = "conditional" if parents_of(priors.free[name], priors.variables) else "prior"
    change = PriorChange(fit, priors, NewPrior(name, old, new, None, kind))
    if not (change.keeps_support and np.isfinite(change.weigh(_few(fit)).log_weights).any()):
        raise SensitivityError(_NO_EDIT)
    return change


def _few(fit: Fit) -> Fit:
    return fit.with_values({}, np.linspace(0, fit.n_rows - 1, _FEW_DRAWS).astype(int))


def _unmoved_constants(nominal: Nominal, name: str, dist: Variable) -> dict[str, Site]:
    """By name, the constants of a prior for which its one-dimensional edits do not answer."""
    blocks = [block for block in nominal.priors.blocks(name) if isinstance(block, PriorBlock)]
    if not blocks or not _declares_parameters(dist):
        return {}
    block, joint = blocks[-1], bool(support_axes(dist))
    held = None if block.pool is None else family_holding(block, Held(*block.pool.learned()))
    own_sigma = "w" in named_parameters(dist) or _is_wide_lognormal(dist, block)
    if not (joint or held is not None or own_sigma):
        return {}

    def is_moved(site: Site) -> bool:
        last = next((part for part in reversed(site.path) if part != "factor"), "")
        # A time series has rows for its start.
        if last in _STRUCTURE or site.path[:1] == ("init_dist",):
            return True
        if last == "w" or (last == "sigma" and own_sigma):
            return False
        if held is None:
            return not joint or (block.pool is not None and last not in _SHAPES)
        if site.scale is not None or last == "mu":
            return held.mean
        is_skew = last == "b" and isinstance(dist.owner.op, pm.SkewStudentT)
        return held.variance and last in _SCALES and not is_skew

    sites = [site for site in find_sites(dist) if not is_moved(site)]
    # One number may be given as several parameters.
    labels: dict[object, list[str]] = {site.constant: [] for site in sites}
    for site in sites:
        labels[site.constant].append(".".join(site.path) or str(site.constant.name))
    return {"=".join(dict.fromkeys(labels[site.constant])): site for site in sites}


def _declares_parameters(dist: Variable) -> bool:
    op = dist.owner.op
    signed = getattr(op, "extended_signature", None) or hasattr(op, "base_rv_op")
    return isinstance(op, RandomVariable) or bool(signed)


def _is_wide_lognormal(dist: Variable, block: PriorBlock) -> bool:
    """Both a change of its scale and a push from its bound only move its logarithm."""
    if not isinstance(dist.owner.op, pm.LogNormal):
        return False
    marginal = block.elements.marginal.take(np.arange(1))
    return "more mass near lower bound" in EditablePrior(marginal).ratios(np.ones((1, 1)))


def _other_values(fit: Fit, subject: Subject, site: Site, restore: Restore) -> dict[str, Floats]:
    """By the words that name each edit. Raises if no other value is ordinary."""
    value = np.asarray(constant_value(site.constant), float)
    last, op = site.path[-1] if site.path else "", subject.dist.owner.op
    if site.scale is not None:
        step = _location_step(fit, rebuild([site.scale], restore)[0], subject.size)
        return {"moved down": value - step, "moved up": value + step}
    if last in _SHARES or (last == "alpha" and isinstance(op, pm.CAR)):
        return _other_shares(value, last in ("w", "p"))
    if last in _BOUNDS or (not site.path and value.size > 1):
        raise SensitivityError(_NO_EDIT)
    if not (value.min() > 0 or (value.ndim > 1 and value.any())):
        raise SensitivityError(_NO_EDIT)
    if last == "nu" and isinstance(op, pm.Wishart):
        least = subject.shape[-1] - 1
        return {f"excess {word}": least + (value - least) * by for word, by in _BY_TWO.items()}
    is_variance = last in _VARIANCES or (site.is_matrix and last != "chol")
    return {word: value * by for word, by in (_BY_FOUR if is_variance else _BY_TWO).items()}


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
