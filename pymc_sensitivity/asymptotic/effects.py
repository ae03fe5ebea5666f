"""The distribution of the random effects, turned into a quadrature rule."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_sensitivity.asymptotic.equations import EffectNodes
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import is_random
from pymc_sensitivity.model.pointwise import Pointwise
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.quadrature import Axis

# The norm weighs the tails by the fourth power of the effect, so they are followed far out.
MIXING_TAIL = 1e-14
PILOT_DRAWS = 256
#: A density vanishes at an edge if it falls like the distance to at least this power, or is below
#: this share of its peak there. Conventions, just clear of rounding error.
VANISHING_POWER, VANISHED_SHARE = 0.01, 1e-8


class EffectDistribution:
    """The member of the user's mixing family with one mean and variance."""

    def __init__(self, mixing: Callable[..., Any], mean: float, variance: float):
        rv = checked_distribution(mixing(np.float64(mean), np.float64(variance)), "mixing")
        if rv.ndim:
            raise SensitivityError("mixing must return a scalar distribution, with no shape.")
        self.pointwise = Pointwise(rv, [], 0)
        values = [constant_value(parameter) for parameter in self.pointwise.parameters]
        if any(value is None for value in values):
            raise SensitivityError("The parameters of mixing must not be random.")
        self.parameters = [np.asarray(value)[None, None] for value in values]

        # Chebyshev's inequality puts mass in this range, so no random draws are needed.
        z = mean + np.sqrt(variance) * np.sinh(np.linspace(-3, 3, 2001))
        z = np.unique(np.rint(z)) if self.pointwise.discrete else z
        with np.errstate(all="ignore"):
            density = np.nan_to_num(np.exp(self.logpdf(z)), posinf=0)
        mass = density if self.pointwise.discrete else density * np.gradient(z)
        if not mass.sum() > 0:
            raise SensitivityError(
                f"mixing({mean:g}, {variance:g}) has no density near its mean. Check that this "
                "mean and variance are possible for the family."
            )
        shares = (np.arange(PILOT_DRAWS) + 0.5) / PILOT_DRAWS
        self.axis = Axis.locate(
            lambda z: self.logpdf(z[:, 0])[None, :, None],
            z[np.searchsorted(mass.cumsum() / mass.sum(), shares), None],
            discrete=self.pointwise.discrete,
            tail=MIXING_TAIL,
        )

    def logpdf(self, z: Floats) -> Floats:
        return self.pointwise.log_density(self.parameters, z[None])[0, :, 0]

    def on_nodes_of(self, other: "EffectDistribution", count: int) -> EffectNodes:
        """This distribution on the nodes of `other`, which move only if the support does."""
        axis = replace(other.axis, lower=self.axis.lower, upper=self.axis.upper)
        z, weight = (column[:, 0] for column in axis.rule(count))
        z, weight = z[weight > 0], weight[weight > 0]
        density = np.nan_to_num(np.exp(self.logpdf(z)))
        mass = density * weight
        # Mass closer to an edge than a float can tell apart follows the density's power law.
        for end, (gap, power) in self._edge_laws(z).items():
            mass[end] += density[end] * gap / (power + 1)
        return EffectNodes(z, mass / mass.sum(), density)

    def vanishes_at_edges(self, nodes: EffectNodes) -> bool:
        """Whether equation 12 holds: only then does rescaling leave no boundary term."""
        return not self.axis.discrete and all(
            power > VANISHING_POWER or nodes.density[end] < VANISHED_SHARE * nodes.density.max()
            for end, (_, power) in self._edge_laws(nodes.effect).items()
        )

    def _edge_laws(self, z: Floats) -> dict[int, tuple[float, float]]:
        """For each finite edge, the last node's distance from it and the density's power there."""
        laws = {}
        for end, edge in ((0, self.axis.lower[0]), (-1, self.axis.upper[0])):
            if np.isfinite(edge) and not self.axis.discrete and z[end] != edge:
                pair = np.array([edge + 1.5 * (z[end] - edge), z[end]])
                (near, nearer), gaps = self.logpdf(pair), np.abs(pair - edge)
                rise = near - nearer if np.isfinite(nearer) else np.inf
                laws[end] = (gaps[1], max(rise / np.log(gaps[0] / gaps[1]), -0.999))
        return laws


def checked_distribution(rv: Any, argument: str) -> TensorVariable:
    if not isinstance(rv, TensorVariable) or not any(map(is_random, ancestors([rv]))):
        raise SensitivityError(
            f"{argument} must return a PyMC distribution such as pm.Normal.dist(...), not {rv!r}."
        )
    return rv
