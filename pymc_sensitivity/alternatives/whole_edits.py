"""Edits of a whole prior: a Potential's strength, and the constants that no other edit moves."""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from scipy.special import ndtri

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.edit_weights import EditablePrior, Held
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.ordinary_edits import family_holding
from pymc_sensitivity.alternatives.term_weights import TermWeights
from pymc_sensitivity.alternatives.value_change import Constant
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import is_marginalised
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import has_dims, is_random, rebuild
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.hyperparameters import Site, find_sites, named_parameters
from pymc_sensitivity.model.priors.named_constants import Hyperparameter
from pymc_sensitivity.model.priors.rules.dispatch import support_axes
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
_SCALE_DRAWS = 64


@dataclass
class WholeEdits:
    """The edits of one variable or Potential."""

    changes: dict[str, Change] = field(default_factory=dict)
    #: What no edit moves, such as "b.lower", and why.
    not_assessed: dict[str, str] = field(default_factory=dict)


class _OwnSite(Site):
    """Even a `pm.Data` is edited only within this prior."""

    @property
    def is_data(self) -> bool:
        return False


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
    try:
        sites = _unmoved_constants(nominal, name)
    except SensitivityError as error:
        return WholeEdits(not_assessed={f"{name}.constants": str(error)})
    for label, site in sites.items():
        key, value = f"{name}.{label}", np.asarray(constant_value(site.constant), float)
        own = Hyperparameter(key, name, _OwnSite(**vars(site)), value)
        constant = Constant(nominal, key, own, None)
        try:
            values = _other_values(nominal, own)
            called = "concentration" if label == "a" and _is_dirichlet(nominal, name) else label
            changes = {f"{called} {word}": constant.change(x) for word, x in values.items()}
        except SensitivityError as error:
            found.not_assessed[key] = str(error)
            continue
        found.changes |= changes
        if not changes:
            given = site.constant.name if site.is_data else key
            found.not_assessed[key] = (
                f"no ordinary edit moves this constant; give {given!r} another value in what_if"
            )
    return found


def _unmoved_constants(nominal: Nominal, name: str) -> dict[str, Site]:
    """By name, the constants of a prior for which its one-dimensional edits do not answer."""
    dist = nominal.priors.subject(name).dist
    blocks = [block for block in nominal.priors.blocks(name) if isinstance(block, PriorBlock)]
    if not blocks or not is_random(dist) or _is_opaque(dist):
        return {}
    block, joint = blocks[-1], bool(support_axes(dist))
    held = None if block.pool is None else family_holding(block, Held(*block.pool.learned()))
    own_sigma = "w" in named_parameters(dist) or _is_wide_lognormal(dist, block)
    if not (joint or held is not None or own_sigma):
        return {}
    if opaque := [own for own, variable in nominal.priors.free.items() if _is_opaque(variable)]:
        raise SensitivityError(
            f"no constant of this model can be edited, as {opaque[0]!r} does not declare its "
            "parameters; fit the model with other values, and give that fit to what_if"
        )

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

    sites = [site for site in find_sites(nominal.constants.dists[name]) if not is_moved(site)]
    # One number may be given as several parameters.
    labels: dict[object, list[str]] = {site.constant: [] for site in sites}
    for site in sites:
        labels[site.constant].append(".".join(site.path) or str(site.constant.name))
    return {"=".join(dict.fromkeys(labels[site.constant])): site for site in sites}


def _is_opaque(dist: Variable) -> bool:
    """Whether a distribution does not say which of its inputs are parameters."""
    op = dist.owner.op
    if isinstance(op, SymbolicRandomVariable):
        return not (
            getattr(op, "extended_signature", None) or hasattr(op, "base_rv_op") or has_dims(dist)
        )
    return is_marginalised(op)


def _is_wide_lognormal(dist: TensorVariable, block: PriorBlock) -> bool:
    """Both a change of its scale and a push from its bound only move its logarithm."""
    if not isinstance(dist.owner.op, pm.LogNormal):
        return False
    marginal = block.elements.marginal.take(np.arange(1))
    return "more mass near lower bound" in EditablePrior(marginal).ratios(np.ones((1, 1)))


def _is_dirichlet(nominal: Nominal, name: str) -> bool:
    op = nominal.priors.subject(name).dist.owner.op
    return isinstance(op, pm.Dirichlet | pm.DirichletMultinomial)


def _other_values(nominal: Nominal, constant: Hyperparameter) -> dict[str, Floats]:
    """By the words that name each edit. Empty if no other value is ordinary."""
    site, value, subject = constant.site, constant.value, nominal.priors.subject(constant.owner)
    last, op = site.path[-1] if site.path else "", subject.dist.owner.op
    if site.scale is not None:
        step = _location_step(nominal, site, subject.size)
        return {"moved down": value - step, "moved up": value + step}
    if last in _SHARES or (last == "alpha" and isinstance(op, pm.CAR)):
        return _other_shares(value, last in ("w", "p"))
    if last in _BOUNDS or (not site.path and value.size > 1):
        return {}
    if not (value.min() > 0 or (value.ndim > 1 and value.any())):
        return {}
    if last == "nu" and isinstance(op, pm.Wishart):
        least = subject.shape[-1] - 1
        return {f"excess {word}": least + (value - least) * by for word, by in _BY_TWO.items()}
    is_variance = last in _VARIANCES or (site.is_matrix and last != "chol")
    return {word: value * by for word, by in (_BY_FOUR if is_variance else _BY_TWO).items()}


def _location_step(nominal: Nominal, site: Site, size: int) -> float:
    """What moves the prior of the elements' average to its own quartile."""
    assert site.scale is not None
    fit, [scale] = nominal.fit, rebuild([site.scale], nominal.constants.restore)
    [scales] = fit.evaluate([scale], np.linspace(0, fit.n_rows - 1, _SCALE_DRAWS).astype(int))
    precision = (scales.reshape(len(scales), -1).astype(float) ** -2).mean(axis=1)
    return float(ndtri(0.75) / np.sqrt(size * np.median(precision)))


def _other_shares(value: Floats, may_be_simplex: bool) -> dict[str, Floats]:
    """Other odds for each share; of shares that add up to one, for the largest."""
    size = np.abs(value)
    if size.max() >= 1 or not size.any():
        return {}
    if not (may_be_simplex and value.ndim and np.allclose(value.sum(axis=-1), 1)):
        return {f"odds {word}": value * by / (1 + size * (by - 1)) for word, by in _BY_TWO.items()}
    largest = np.arange(value.shape[-1]) == value.argmax(axis=-1, keepdims=True)
    scaled = {word: np.where(largest, by * value, value) for word, by in _BY_TWO.items()}
    return {f"odds {word}": x / x.sum(axis=-1, keepdims=True) for word, x in scaled.items()}
