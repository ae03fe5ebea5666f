"""Distances between two predictive densities on a grid (Kim, Berliner and Kim, equations 2 and 6).

Densities are replicates shaped (replicate, observation, point).
"""

import numpy as np

from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.distances import absolute_sum, debiased
from pymc_sensitivity.stats.monte_carlo import Estimate, jackknife_error
from pymc_sensitivity.stats.thresholds import LARGEST_END_SHARE, LARGEST_END_VALUE

# Below this a density has lost its digits, and its logarithm must come from elsewhere.
UNDERFLOW = 1e-280


def l1_and_sup(
    difference: Floats, weight: Floats, coarse_weight: Floats | None
) -> tuple[Estimate, Estimate]:
    """The integral and the supremum of |difference|, less the bias that noise adds.

    `coarse_weight` is the rule on every second node. Where it is given, the error includes the
    grid's.
    """
    l1 = absolute_sum(difference * weight)
    size = np.abs(difference[0])
    plain_l1, plain_sup = (
        (size * weight).sum(axis=-1),
        supremum(np.sign(difference[0]) * difference),
    )
    # The noise has much the shape of the difference itself, so it inflates both alike.
    kept = np.divide(l1.value, plain_l1, out=np.ones_like(plain_l1), where=plain_l1 > 0)
    sup = Estimate(
        plain_sup.value * kept, np.hypot(plain_sup.mcse, plain_sup.value * (1 - kept) / 2)
    )
    if coarse_weight is None:
        return l1, sup
    # Halving the step quarters the error of either, at a kink and at a peak.
    l1_error = (plain_l1 - (size[:, ::2] * coarse_weight).sum(axis=-1)) / 3
    sup_error = (plain_sup.value - size[:, ::2].max(axis=-1)) / 3
    return (
        Estimate(np.minimum(l1.value, 2), np.hypot(l1.mcse, l1_error)),
        Estimate(sup.value, np.hypot(sup.mcse, sup_error)),
    )


def supremum(curve: Floats) -> Estimate:
    """The highest point of a curve."""
    peak = curve[0].argmax(axis=-1)
    heights = np.take_along_axis(curve, peak[None, :, None], axis=-1)[..., 0]
    return Estimate(heights[0], jackknife_error(heights[1:]))


def rises_to_an_edge(curve: Floats, open_ends: Bools) -> Bools:
    """Whether a curve (observation, point) peaks at an open end (2, observation), still rising."""
    ends, beside = curve[:, [0, -1]].T, curve[:, [1, -2]].T
    return np.asarray((open_ends & (ends == curve.max(axis=-1)) & (ends > 1.05 * beside)).any(0))


def kullback_leibler(
    nominal: Floats, alternative: Floats, weight: Floats, log_alternative: Floats | None
) -> tuple[Estimate, Bools]:
    """The divergence with the nominal density first, and whether the grid cuts it short.

    `log_alternative` (observation, point) stands in where the alternative density underflows.
    """
    # Leaving out a batch that holds nearly all of a far tail's density cancels to rounding error.
    p, q = (np.maximum(density, 1e-15 * density[0]) for density in (nominal, alternative))
    with np.errstate(all="ignore"):
        log_q = np.log(q)
        if log_alternative is not None:
            log_q = np.where(q[0] < UNDERFLOW, log_alternative, log_q)
        # The last two terms integrate to zero, and leave every node's share non-negative.
        terms = weight * (np.where(p <= UNDERFLOW, 0.0, p * (np.log(p) - log_q)) - p + q)
    terms = np.where(weight > 0, terms, 0.0)
    divergence = debiased(terms.sum(axis=-1))
    ends = np.where(p[0] * weight < 1e-4, terms[0], 0.0)[:, [0, -1]].max(axis=-1)
    cut_short = (ends > LARGEST_END_SHARE * divergence.value) & (ends > LARGEST_END_VALUE)
    # The tail beyond the grid holds a few times what its last node does.
    return Estimate(divergence.value, np.hypot(divergence.mcse, 3 * ends)), cut_short
