"""Norms whose weight lies under a far peak of the likelihood, which no straight line meets."""

import numpy as np
from scipy.special import logsumexp, ndtr, softmax

from pymc_sensitivity.influence.estimators.expansion import SumOfSquares
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.rows import PriorRows
from pymc_sensitivity.influence.setting import Setting, finite_scores
from pymc_sensitivity.model.far_likelihood import FarLikelihood, far_likelihood
from pymc_sensitivity.model.far_peaks import MISSED_MODE, is_followed, may_absorb, may_rise
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.batch_moments import FARTHEST_SCORE
from pymc_sensitivity.stats.marginals.base import normal_logpdf
from pymc_sensitivity.stats.monte_carlo import batch_means_error, jackknife_error
from pymc_sensitivity.stats.thresholds import (
    FAR_NORM_ERROR,
    HUMP_SHARE,
    LEAST_PULL,
    MISSED_FACTOR,
    MISSED_MASS,
)

FAR_PEAK = "the norm is dominated by a peak of the likelihood far beyond the draws"
UNFOLLOWED = "the likelihood may peak far beyond the draws, and was not followed there"

# As many draws of the prior would put fewer than this beyond the last of such a posterior's.
_MOST_BEYOND = 30
_BATCHES, _PARTS, _DRAWS_A_CELL = 16, 3, 8


def mend_far_norms(setting: Setting, plan: Plan, rows: PriorRows, may_evaluate: bool) -> None:
    """Take again, or doubt, each norm that a far peak of the likelihood decides."""
    if not is_followed(plan.block) or plan.block.replicates:
        return
    mean, variance = rows.spread.centre, rows.spread.sd**2
    suspect = may_rise(mean, variance) & (np.abs(mean) > LEAST_PULL) & (rows.mixing == "")
    suspect[: plan.first_element] = False
    for row in np.flatnonzero(suspect).tolist():
        element = int(plan.elements[row - plan.first_element])
        far = far_likelihood(setting.fit, plan.block, element) if may_evaluate else None
        if far is None:
            if not (
                may_absorb(mean[row], variance[row]) and _has_long_tail(setting, plan, element)
            ):
                continue
            doubt = UNFOLLOWED
        elif not _is_missed(far, rows.estimates.norm[row, 0]):
            continue
        elif softmax(far.log_ratio + far.log_prior_mass) @ far.beyond > MISSED_MASS:
            doubt = MISSED_MODE
        else:
            free = rows.constraint[row] == "none"
            doubt = "" if free and _take_again(setting, far, rows, row) else FAR_PEAK
        rows.unreached[row] = doubt or rows.unreached[row]
        rows.unreached[: plan.first_element] = doubt or FAR_PEAK


def _has_long_tail(setting: Setting, plan: Plan, element: int) -> bool:
    """A likelihood that climbs outwards leaves the posterior a tail as long as the prior's."""
    noise, chosen = plan.block.elements, np.array([element])
    scores = finite_scores(noise.marginal.take(chosen), noise.draws(setting.fit, chosen))
    farthest = (scores * np.sign(scores.mean())).max()
    return bool(len(scores) * ndtr(-farthest) < _MOST_BEYOND)


def _is_missed(far: FarLikelihood, ratio_norm: float) -> bool:
    """Whether the square of the density ratio has weight where the estimate saw none."""
    if not far.has_far_peak:
        return False
    squares = 2 * far.log_ratio + far.log_prior_mass
    outwards = slice(None, None, 1 if far.sds[far.peak] > 0 else -1)
    density = (squares - np.log(np.gradient(far.places)))[outwards]
    rising = np.append(False, np.diff(density) > 0) & (far.sds * far.sds[far.peak] > 0)[outwards]
    fallen = np.logical_or.accumulate(density < np.maximum.accumulate(density))
    hump = np.logical_or.accumulate(rising & fallen) & far.beyond[outwards]
    weights = softmax(squares + np.log1p(far.sds**2))[outwards]
    whole = np.exp(logsumexp(squares) / 2)
    return bool(weights @ hump > HUMP_SHARE or whole > MISSED_FACTOR * np.hypot(1, ratio_norm))


def _take_again(setting: Setting, far: FarLikelihood, rows: PriorRows, row: int) -> bool:
    """Put in the norms from draws around the ridge, if it lies where a prior has any mass."""
    if not far.can_sample or abs(far.scores[far.peak]) > FARTHEST_SCORE:
        return False
    nodes = np.unique(np.clip(far.scores, -FARTHEST_SCORE, FARTHEST_SCORE))
    estimates = rows.estimates
    (norm, error), (coarse, _) = (
        _norms(setting, far, nodes, parts) for parts in (2 * _PARTS, _PARTS)
    )
    error = np.hypot(error, (norm - coarse) / 2)
    # A quantity that the far peak leaves alone has only noise there, which the ratio magnifies.
    precise = error < FAR_NORM_ERROR * norm
    estimates.norm[row, precise], estimates.norm_mcse[row, precise] = norm[precise], error[precise]
    estimates.in_tail[row], estimates.unresolved[row] = ~precise, False
    rows.estimator[row] = "conditional"
    return True


def _norms(
    setting: Setting, far: FarLikelihood, nodes: Floats, parts: int
) -> tuple[Floats, Floats]:
    """Each column's norm and its error, by the midpoint rule on cells between the nodes."""
    edges = np.append(np.linspace(nodes[:-1], nodes[1:], parts, endpoint=False).T, nodes[-1])
    scores = (edges[1:] + edges[:-1]) / 2
    log_mass = normal_logpdf(scores) + np.log(np.diff(edges))
    every = np.tile(scores[:, None], (_BATCHES, 1, _DRAWS_A_CELL))
    sums = far.sample(every, log_mass, setting.columns_at, np.random.default_rng(parts))
    means, coefficients = sums.sum(axis=1), sums * np.exp(-log_mass / 2)[:, None]
    centres = np.append(0, means.mean(axis=0)[1:])
    squares = SumOfSquares.of(coefficients - coefficients[..., :1] * centres)
    norm = np.sqrt(np.maximum(squares.value, 0))
    own = np.sqrt(jackknife_error(squares.replicates) ** 2 + squares.null_variance) / (2 * norm)
    # The errors of the ratio's total and of each quantity's mean are shared by all the cells.
    shared = batch_means_error(means - means[:, :1] * centres) * norm[0]
    return norm, np.sqrt(own**2 + shared**2 + (norm * batch_means_error(means[:, 0])) ** 2)
