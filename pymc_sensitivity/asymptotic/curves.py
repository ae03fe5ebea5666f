"""Result 3 of Gustafson (1996), from tables of the observation model's density.

A table is shaped (effect, outcome), and holds the probability of each node of a rule for one
cluster's data given each node of a rule for the random effect.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.stats.arrays import Floats

Holding = Literal["rescaling", "projection"] | None

# The least eigenvalue of the information, as a share of what the effects themselves would give.
LEAST_INFORMATION = 1e-9


class Mixing(NamedTuple):
    """A mixing distribution on the nodes of a rule."""

    effect: Floats
    mass: Floats
    density: Floats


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
    mixing: Mixing,
    table: Floats,
    slopes: Floats,
    z: Floats,
    table_at_z: Floats,
    holding: Holding,
) -> Influence:
    """Equations 11 and 12 at `z`, centred under the mixing distribution.

    `slopes` (outcome, 2) are the derivatives of each outcome's probability with respect to the mean
    and to the variance.
    """
    marginal = mixing.mass @ table
    score = np.divide(
        slopes, marginal[:, None], out=np.zeros_like(slopes), where=marginal[:, None] > 1e-290
    )
    information = score.T @ slopes

    mean = mixing.mass @ mixing.effect
    sd = np.sqrt(mixing.mass @ (mixing.effect - mean) ** 2)
    units = np.array([sd, sd**2])
    if np.linalg.eigvalsh(information * np.outer(units, units))[0] < LEAST_INFORMATION:
        raise SensitivityError(
            "One cluster's data cannot tell the mean of the effects from their variance, so there "
            "is no large-sample limit. Give each cluster more data, such as Binomial(n > 1)."
        )
    efficient_score = np.linalg.solve(information, score.T).T
    free, free_at_z = table @ efficient_score, table_at_z @ efficient_score

    powers, powers_at_z = (
        np.vander((x - mean) / sd, 3, increasing=True) for x in (mixing.effect, z)
    )
    removed = np.zeros((3, 2))
    if holding == "rescaling":
        removed[1:] = _rescaling_terms(mixing, free, powers[:, 1]) * sd
    elif holding == "projection":
        root = np.sqrt(mixing.mass)[:, None]
        removed = np.linalg.lstsq(root * powers, root * free, rcond=None)[0]
    removed[0] += mixing.mass @ (free - powers @ removed)

    squares = mixing.mass[:, None] * (free - powers @ removed) ** 2
    free_norm = np.sqrt(mixing.mass @ free**2)
    outermost = np.minimum(mixing.mass.cumsum(), mixing.mass[::-1].cumsum()[::-1]) < 1e-10
    return Influence(
        curve=(free_at_z - powers_at_z @ removed).T,
        norm=np.sqrt(squares.sum(axis=0)),
        free_norm=free_norm,
        information=information,
        tail_share=squares[outermost].sum(axis=0) / (squares.sum(axis=0) + 1e-6 * free_norm**2),
    )


def _rescaling_terms(mixing: Mixing, free: Floats, standardised: Floats) -> Floats:
    """The last two terms of equation 12, integrated by parts so that f′ is never needed."""
    index = np.arange(len(free))
    steps = mixing.density[:, None] * CubicSpline(index, free)(index, 1)
    return np.stack([steps.sum(axis=0), standardised @ steps / 2])
