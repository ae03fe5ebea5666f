"""Cells under a far peak or a plateau of the likelihood, which no line through a draw meets."""

import numpy as np
from scipy.special import expit

from pymc_sensitivity.bounds.binned_posterior import BinnedPosterior
from pymc_sensitivity.bounds.integrands import Integrands
from pymc_sensitivity.bounds.pairs import Pairs, PriorDraws
from pymc_sensitivity.bounds.partition import Partition
from pymc_sensitivity.bounds.tail_checks import NEAR_BOUND
from pymc_sensitivity.model.far_likelihood import MOST_SAMPLED, FarLikelihood
from pymc_sensitivity.model.far_peaks import is_followed, may_rise
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.batch_moments import FARTHEST_SCORE
from pymc_sensitivity.stats.thresholds import (
    FAR_SHARE,
    FELT_SDS,
    LEAST_BAYES_FACTOR,
    LEAST_PULL,
    MISSED_CELL_FACTOR,
    OVERRULED_VARIANCE,
)

# A quantity runs away if it moves by this many posterior sds between the last two nodes.
_RUNNING_SDS = 1.0
_DRAWS_A_CELL = 24

#: For lowering a mean, and for raising it.
Sides = tuple[bool, bool]


def is_worth_following(pairs: Pairs, prior: PriorDraws, anywhere: bool) -> bool:
    """`anywhere` if a changed prior may put its mass where the nominal one has none to speak of."""
    if not is_followed(prior.block):
        return False
    mean, variance = prior.scores.mean(), prior.scores.var()
    if not anywhere:
        return bool(may_rise(mean, variance) and abs(mean) > LEAST_PULL)
    small = pairs.density.size[0] <= MOST_SAMPLED and variance > OVERRULED_VARIANCE
    return bool(small or may_rise(mean, variance))


def lasting_nodes(far: FarLikelihood, prior: PriorDraws, anywhere: bool) -> Bools:
    """The nodes beyond the draws, towards a peak or a plateau, that a changed prior could use."""
    sides = far.open_ends[(far.sds > 0).astype(int)]
    sides |= far.has_far_peak & (far.sds * far.sds[far.peak] > 0)
    room = np.abs(far.z[:, None] - np.ravel(np.broadcast_arrays(*prior.marginal.support)))
    inside = room.min(axis=1) > NEAR_BOUND * np.ptp(np.quantile(prior.z, [0.25, 0.75]))
    lasting = sides & far.beyond & inside & (far.log_ratio > np.log(LEAST_BAYES_FACTOR))
    if not anywhere:
        squares = 2 * far.log_ratio + far.log_prior_mass
        lasting &= far.has_far_peak & (squares > squares.max() + np.log(FAR_SHARE))
    # On a plateau, the last of a prior's cells speaks for all that is past them.
    reached = np.abs(far.scores) < FARTHEST_SCORE - 4
    higher = far.log_ratio > far.log_ratio[reached & (lasting | ~far.beyond)].max() + 1
    return np.asarray(lasting & (reached | higher))


def along_ridge(pairs: Pairs, integrands: Integrands, far: FarLikelihood) -> Floats:
    """(node, quantity) in sds from the node at the draws' centre; NaN where that says little."""
    values = integrands.columns(pairs.quantities.at(far.draws_at(far.profile.points)))[:, 1:]
    known = pairs.quantities.recomputable & ~integrands.binary
    return np.where(known, values - values[np.abs(far.sds).argmin()], np.nan)


def runs_away(far: FarLikelihood, values: Floats) -> Sides:
    """Whether a quantity still falls, and still rises, where the likelihood has levelled off."""
    down, up = (
        bool(np.any(far.open_ends & (sign * (values[[0, -1]] - values[[1, -2]]) > _RUNNING_SDS)))
        for sign in (-1, 1)
    )
    return down, up


def missed_sides(
    binned: BinnedPosterior, far: FarLikelihood, nodes: Bools, values: Floats
) -> Sides:
    """Whether the cells miss some of the likelihood where a quantity is lower, and higher."""
    cells = np.searchsorted(binned.partition.edges[1:-1], far.scores)
    # A wide cell's ratio is that of its inner edge, where its prior mass is.
    inner = np.interp(binned.partition.scores[cells], far.scores, far.log_ratio)
    low = np.log(MISSED_CELL_FACTOR * binned.ratio[0, cells]) < inner
    pulls = (expit(far.log_ratio) * values)[nodes & (low | ~binned.trusted[cells])]
    return not np.all(-pulls < FELT_SDS), not np.all(pulls < FELT_SDS)


def cells_for(partition: Partition, far: FarLikelihood) -> Partition:
    """The same cells, and finer ones around a far peak."""
    scores = far.scores[far.beyond & (np.abs(far.scores) < FARTHEST_SCORE)]
    return Partition.at(np.union1d(partition.edges, scores), partition.marginal)


def ridge_sums(
    pairs: Pairs, integrands: Integrands, far: FarLikelihood, partition: Partition
) -> Floats:
    """`Partition.draw_sums`, from draws around the likelihood's ridge in every cell."""
    rng, shape = np.random.default_rng(0), (len(pairs.setting.batches), len(partition))
    parts = (np.arange(_DRAWS_A_CELL) + rng.random((*shape, _DRAWS_A_CELL))) / _DRAWS_A_CELL

    def columns_at(moved: Fit) -> Floats:
        return integrands.columns(pairs.quantities.at(moved))

    sums = far.sample(partition.within(parts), np.log(partition.mass), columns_at, rng)
    return np.asarray(sums / sums[..., :1].sum(axis=1, keepdims=True))
