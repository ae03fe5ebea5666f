"""Which constants of a prior its one-dimensional edits do not answer for."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from pymc_sensitivity.alternatives.edit_weights import EditablePrior, Held
from pymc_sensitivity.alternatives.ordinary_edits import family_holding
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.hyperparameters import Site, find_sites, named_parameters
from pymc_sensitivity.model.priors.rules.dispatch import support_axes

# Parameters, by what they do.
_STRUCTURE = ("W", "W_is_valid", "zero_sum_stdev")
_SCALES = ("sigma", "b", "s", "beta", "lam", "tau", "cov", "scale", "chol", "rowchol", "colchol")
_SHAPES = ("nu", "alpha", "a")
_WITH_FUNCTIONS: Any = (CustomDistRV, CustomSymbolicDistRV, pm.EulerMaruyama)


class UnmovedConstants:
    """Those of one block, whose distribution has inputs in place of its parents."""

    def __init__(
        self, priors: Priors, block: PriorBlock, dist: Variable, has_parents: bool
    ) -> None:
        self._priors, self._block, self._op = priors, block, dist.owner.op
        self._joint = bool(support_axes(dist))
        pool = block.pool
        self._held = None if pool is None else family_holding(block, Held(*pool.learned()))
        #: Whether a function of the user's may hold numbers that a family's edits leave alone.
        self.in_function = self._held is not None and isinstance(self._op, _WITH_FUNCTIONS)
        self._sites: list[Site] = []
        if _declares_parameters(dist):
            self._own_sigma = "w" in named_parameters(dist) or _is_wide_lognormal(dist, block)
            if self._joint or self._held is not None or self._own_sigma or has_parents:
                self._sites = list(find_sites(dist))

    def covariances(self) -> dict[str, Site]:
        """By the name of their correlations."""
        sites = [site for site in self._sites if site.correlated]
        if len(sites) == 1:
            return {"correlations": sites[0]}
        return {f"{'.'.join(site.path)} correlations": site for site in sites}

    def numbers(self) -> dict[str, list[Site]]:
        """By name. One number may be given in several places, as in Beta(20 * m, 20 * (1 - m))."""
        keys: dict[Variable, Hashable] = {}
        alike: dict[Hashable, list[Site]] = {}
        for site in (site for site in self._sites if not self._is_moved(site)):
            inner = site.inner
            is_single = inner is not None and inner.value.size == 1
            key = (inner.role, inner.single) if inner and is_single else site.constant
            alike.setdefault(keys.setdefault(site.constant, key), []).append(site)
        return {
            "=".join(dict.fromkeys(".".join(site.path) for site in sites)): sites
            for sites in alike.values()
        }

    def _is_moved(self, site: Site) -> bool:
        last, held = site.parameter, self._held
        if last in _STRUCTURE:
            return True
        if site.inner is not None:
            return self._is_moved_inside(site)
        # A time series has rows for its start.
        if site.path[0] == "init_dist":
            return True
        if last == "w" or (last == "sigma" and self._own_sigma):
            return False
        if held is None:
            return not self._joint or (self._block.pool is not None and last not in _SHAPES)
        if site.scale is not None or last == "mu":
            return held.mean
        return self._is_scale(site) and self._has_own_scale(otherwise=True)

    def _is_moved_inside(self, site: Site) -> bool:
        number = site.inner
        assert number is not None
        if number.single is None:
            return site.correlated
        if self._priors.absorbs(site, self._block.variable):
            return True
        stretches = number.outermost and number.scales and self._is_scale(site)
        # Where each element has edits of its noise, they shift and stretch it.
        if site.path[0] == "init_dist" or (self._held is None and self._block.affine is not None):
            return stretches or site.scale is not None
        return stretches and self._has_own_scale(otherwise=False)

    def _is_scale(self, site: Site) -> bool:
        is_skew = site.parameter == "b" and isinstance(self._op, pm.SkewStudentT)
        return site.parameter in _SCALES and not is_skew

    def _has_own_scale(self, otherwise: bool) -> bool:
        """Whether a learned scale multiplies this family alone, so that its prior answers for it.

        `otherwise` is the answer where the scale is learned, but no variable plainly multiplies it.
        """
        if self._held is None or not self._held.variance:
            return False
        name, scales = self._block.variable, self._priors.scales
        own = [scales.serves_only(scale, name) for scale in scales.of(name)]
        return any(own) if own else otherwise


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
