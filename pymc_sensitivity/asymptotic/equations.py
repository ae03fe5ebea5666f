"""Result 3 of Gustafson (1996), from tables of the observation model's density.

A table is shaped (effect, outcome), and holds the probability of each node of a rule for one
cluster's data given each node of a rule for the random effect.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.stats.arrays import Bools, Floats

Holding = Literal["rescaling", "projection"] | None

# The least eigenvalue of the information, as a share of what the effects themselves would give.
LEAST_INFORMATION = 1e-9
# The outermost effects hold this much probability in each tail. Convention.
OUTERMOST_MASS = 1e-10


class EffectNodes(NamedTuple):
    """The distribution of the effects on the nodes of a quadrature rule."""

    effect: Floats
    mass: Floats
    density: Floats

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the variance."""
        mean = float(self.mass @ self.effect)
        return mean, float(self.mass @ (self.effect - mean) ** 2)

    def central(self, tail: float) -> Bools:
        """Which nodes have at least this much probability on each side."""
        return np.asarray(np.minimum(self.mass.cumsum(), self.mass[::-1].cumsum()[::-1]) >= tail)


class Influence(NamedTuple):
    """The influence on the limits of the mean and of the variance, along the first axis."""

    curve: Floats
    norm: Floats
    #: The norm with no constraint, which is the scale on which errors are judged.
    free_norm: Floats
    information: Floats
    #: The share of the squared norm that comes from the outermost effects.
    tail_share: Floats


def conditional_table(log_density: Floats, weight: Floats) -> Floats:
    """Turn log-densities (effect, outcome) into probabilities whose rows sum to one."""
    with np.errstate(all="ignore"):
        table = np.exp(log_density - log_density.max(axis=1, keepdims=True)) * weight
        table /= table.sum(axis=1, keepdims=True)
    return np.nan_to_num(table, copy=False)


def asymptotic_curves(
    nodes: EffectNodes, table: Floats, slopes: Floats, holding: Holding
) -> tuple[Influence, Callable[[Floats, Floats], Floats]]:
    """Equations 11 and 12, centred under the mixing distribution.

    Returns the influence at the nodes, and its curves as a function of any effects and their table.
    `slopes` (outcome, 2) are the derivatives of each outcome's probability with respect to the mean
    and to the variance.
    """
    marginal = nodes.mass @ table
    score = np.divide(
        slopes, marginal[:, None], out=np.zeros_like(slopes), where=marginal[:, None] > 1e-290
    )
    information = score.T @ slopes

    mean, variance = nodes.moments
    sd = np.sqrt(variance)
    units = np.array([sd, variance])
    if np.linalg.eigvalsh(information * np.outer(units, units))[0] < LEAST_INFORMATION:
        raise SensitivityError(
            "One cluster's data cannot tell the mean of the effects from their variance, so there "
            "is no large-sample limit. Give each cluster more data, such as Binomial(n > 1)."
        )
    efficient_score = np.linalg.solve(information, score.T).T
    free = table @ efficient_score

    def powers_of(effects: Floats) -> Floats:
        return np.vander((effects - mean) / sd, 3, increasing=True)

    powers = powers_of(nodes.effect)
    removed = np.zeros((3, 2))
    if holding == "rescaling":
        removed[1:] = _rescaling_terms(nodes, free, powers[:, 1]) * sd
    elif holding == "projection":
        root = np.sqrt(nodes.mass)[:, None]
        removed = np.linalg.lstsq(root * powers, root * free, rcond=None)[0]
    removed[0] += nodes.mass @ (free - powers @ removed)

    def curves(z: Floats, table_at_z: Floats) -> Floats:
        return np.asarray((table_at_z @ efficient_score - powers_of(z) @ removed).T)

    curve = curves(nodes.effect, table)
    squares = nodes.mass[:, None] * curve.T**2
    free_norm = np.sqrt(nodes.mass @ free**2)
    outermost = ~nodes.central(OUTERMOST_MASS)
    at_nodes = Influence(
        curve=curve,
        norm=np.sqrt(squares.sum(axis=0)),
        free_norm=free_norm,
        information=information,
        tail_share=squares[outermost].sum(axis=0) / (squares.sum(axis=0) + 1e-6 * free_norm**2),
    )
    return at_nodes, curves


def _rescaling_terms(nodes: EffectNodes, free: Floats, standardised: Floats) -> Floats:
    """The last two terms of equation 12, integrated by parts so that f′ is never needed."""
    index = np.arange(len(free))
    steps = nodes.density[:, None] * CubicSpline(index, free)(index, 1)
    return np.stack([steps.sum(axis=0), standardised @ steps / 2])
