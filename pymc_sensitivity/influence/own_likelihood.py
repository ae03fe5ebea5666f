"""The marginal likelihood of each prior's own variable: from the draws, or followed past them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import logsumexp, softmax

from pymc_sensitivity.influence.rows import PriorRows
from pymc_sensitivity.model.far_likelihood import FarLikelihood, far_likelihood
from pymc_sensitivity.model.far_peaks import may_absorb
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.batch_moments import FARTHEST_SCORE, BatchMoments
from pymc_sensitivity.stats.conflict import (
    CONFLICT_SURPRISE,
    LANDMARKS,
    UNKNOWN_SURPRISE,
    Likelihoods,
    normal_surprise,
)
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.monte_carlo import jackknife_error, replicated
from pymc_sensitivity.stats.thresholds import (
    ENCLOSED_HEIGHT,
    LEAST_MISFIT,
    LEAST_PULL,
    LEVEL_LIKELIHOOD,
    MOST_MISFIT,
    PRECISE_SURPRISE,
    WEAK_VARIANCE,
)

# Beyond the draws, in posterior sds, a likelihood is continued as a normal one.
_BEYOND = np.linspace(0.25, 6, 16)
_PARTS, _DRAWS_A_NODE, _SMOOTHING = 8, 128, 2.0
# A parabola is fitted to a likelihood down to this far below its top, in logs.
_FITTED = 6.0


@dataclass
class Findings:
    """What is known of some elements' likelihoods. The last axis of each field is the element."""

    #: NaN where a conflict can be neither shown nor ruled out.
    surprise: Floats
    surprise_error: Floats
    #: The error of taking the signed root for a normal deviate, which no more draws would lessen.
    root_error: Floats
    #: The surprise if the likelihood goes on as it begins, by which suspects are ranked.
    suspicion: Floats
    share: Floats
    share_error: Floats
    #: 1 where the data pull the variable up, and -1 where down.
    side: Floats
    #: The peak and the interval's ends as scores, and in the prior's units where those are known.
    landmarks: Floats
    values: Floats
    peak_error: Floats
    #: Whether the likelihood is high at an end of the draws, and has not been followed.
    is_open: Bools
    may_conflict: Bools
    looks_flat: Bools
    #: Whether it has been continued past a bound of the prior.
    passes_bound: Bools

    @classmethod
    def blank(cls, count: int) -> Self:
        blanks = {
            field.name: np.zeros(count, bool)
            if field.type is Bools
            else np.full((3, count) if field.name in ("landmarks", "values") else count, np.nan)
            for field in fields(cls)
        }
        return cls(**blanks)  # type: ignore[arg-type]

    def put(self, run: slice, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[..., run] = getattr(other, field.name)

    def in_units(self, marginal: Marginal) -> Floats:
        """The landmarks as values of the variable. An open end is the edge of its support."""
        scores, (lower, upper) = self.landmarks, marginal.support
        values = marginal.value(np.nan_to_num(scores, posinf=0, neginf=0))
        ends = [
            np.isfinite(self.values) | self.passes_bound,
            np.isfinite(scores),
            scores < 0,
            scores > 0,
        ]
        return np.select(ends, [self.values, values, lower, upper], np.nan)


def _moments(spread: BatchMoments) -> tuple[Floats, Floats]:
    """Replicates of the scores' mean and variance."""
    offsets = spread.mean - spread.centre
    counts = replicated(np.ones((len(offsets), 1)))
    shifts = replicated(offsets) / counts
    return spread.centre + shifts, replicated(spread.variance + offsets**2) / counts - shifts**2


def _begun(spread: BatchMoments) -> tuple[Findings, Floats]:
    """As if the scores' posterior were normal; and the share's replicates, kept off zero."""
    found, (means, variances) = Findings.blank(len(spread.centre)), _moments(spread)
    found.share, found.share_error = np.maximum(1 - variances[0], 0), jackknife_error(variances[1:])
    shares = np.maximum(1 - variances, np.minimum(found.share_error, 0.5))
    surprises, peaks = normal_surprise(means, shares), means / shares
    found.suspicion, found.surprise_error = surprises[0], jackknife_error(surprises[1:])
    found.landmarks = peaks[0] + LANDMARKS[:, None] * np.sqrt(variances[0] / shares[0])
    found.peak_error, found.side = jackknife_error(peaks[1:]), np.where(means[0] < 0, -1.0, 1.0)
    return found, shares


def from_draws(
    rows: PriorRows, marginal: Marginal
) -> tuple[Findings, Callable[[], list[tuple[Likelihoods, ...]]]]:
    """By the estimated ratio of posterior to prior density, with a normal posterior as its check.

    Also gives a function for each element's likelihood, with the rival that shows its error.
    """
    (found, shares), mean, sd = _begun(rows.spread), rows.spread.centre, rows.spread.sd
    scores, ratio = rows.estimates.score, rows.estimates.curve[:, 0]
    logs = np.log(np.maximum(ratio, rows.estimates.curve_mcse[:, 0] / 2 + np.finfo(float).tiny))
    finite = np.isfinite(logs + scores).all(axis=1)
    seen = Likelihoods(*(np.where(finite[:, None], own, 0) for own in (scores, logs)))
    weak = sd**2 > WEAK_VARIANCE
    is_open = weak | (seen.end_heights.max(axis=0) > ENCLOSED_HEIGHT)

    reach = sd[:, None] * _BEYOND
    nodes = np.hstack([scores[:, :1] - reach[:, ::-1], scores, scores[:, -1:] + reach])
    normal = -(((nodes.T - found.landmarks[0]) / sd) ** 2 * shares[0]).T / 2
    n = len(_BEYOND)
    continued = np.pad(seen.logs, ((0, 0), (n, n)), "edge")
    continued[:, :n] += np.minimum(normal[:, :n] - normal[:, [n]], 0)
    continued[:, -n:] += np.minimum(normal[:, -n:] - normal[:, [-n - 1]], 0)
    whole = Likelihoods(nodes, continued)

    # Whatever lies beyond, a likelihood that levels off at the draws' end is the least surprising.
    least = seen.surprise(np.ones((2, len(mean))))
    enclosed, expected = whole.surprise(np.zeros((2, len(mean)))), found.suspicion
    surprise = np.select([~is_open, weak], [enclosed, least], np.maximum(expected, least))
    bias = np.select(
        [~is_open, weak], [enclosed - expected, UNKNOWN_SURPRISE], (surprise - least) / 2
    )
    error = np.hypot(np.where(weak, 0, found.surprise_error), bias)

    convex = sd**2 > 1 + 3 * found.share_error
    suspect = (expected > CONFLICT_SURPRISE) | may_absorb(mean, sd**2) | convex
    close = np.abs(surprise - CONFLICT_SURPRISE) < 2 * error
    found.looks_flat = weak & (np.abs(mean) < LEAST_PULL) & ~convex
    found.may_conflict = np.where(is_open, suspect | close, close & (error > PRECISE_SURPRISE))
    found.may_conflict &= ~found.looks_flat
    undecided = is_open & suspect & finite & (least < CONFLICT_SURPRISE)
    found.surprise, found.surprise_error = np.where(undecided, np.nan, surprise), error
    found.root_error = np.where(weak, 0, whole.root_error(marginal.value))
    landmarks = whole.landmarks()
    found.peak_error = np.hypot(found.peak_error, landmarks[0] - found.landmarks[0])
    landmarks = np.where(is_open, found.landmarks, landmarks)
    # An end of the interval that lies on an open side is not known.
    landmarks[1:][seen.end_heights > ENCLOSED_HEIGHT] = np.nan
    found.landmarks, found.is_open = np.where(weak, np.nan, landmarks), is_open

    def likelihoods() -> list[tuple[Likelihoods, ...]]:
        both = np.where((is_open & ~weak)[:, None], [normal, continued], [continued, normal])
        return [
            tuple(Likelihoods(nodes[[at]], own[[at]]) for own in both) for at in range(len(nodes))
        ]

    return found, likelihoods


def follow(
    fit: Fit, block: PriorBlock, element: int, spread: BatchMoments, at_bound: bool
) -> tuple[Findings, tuple[Likelihoods, ...]] | None:
    """One element's findings, its likelihood and the rivals that show its error; or None."""
    far = far_likelihood(fit, block, element)
    if far is None or not (kept := np.isfinite(far.scores)).any():
        return None
    if not (candidates := _candidates(far)):
        return None
    scores, (found, _) = far.scores[None, kept], _begun(spread)
    curves = [logs[None, kept] for logs in candidates]
    best, *rivals = (Likelihoods(scores, logs).refined(_PARTS) for logs in curves)
    rivals.append(Likelihoods(scores[:, ::2], curves[0][:, ::2]).refined(_PARTS))
    found.surprise = best.surprise()
    found.surprise_error = np.abs([own.surprise() - found.surprise for own in rivals]).max(axis=0)
    found.landmarks = best.landmarks()
    in_units = Likelihoods(far.z[None], candidates[0][None])
    found.values = in_units.landmarks()
    centre = np.array([np.interp(0, far.sds, far.z)])
    found.root_error = in_units.root_error(lambda z: z, centre)
    peaks = [own.landmarks()[0] for own in rivals[:-1]]
    step = np.gradient(scores[0])[curves[0].argmax()]
    found.peak_error = np.hypot(np.abs(peaks - found.landmarks[0]).max(axis=0), step / np.sqrt(12))
    found.side = np.where(found.landmarks[0] < 0, -1.0, 1.0)
    level = best.end_heights[:, 0] > np.exp(-LEVEL_LIKELIHOOD)
    if level.any():
        found.values[0] = np.nan
        found.landmarks[0] = np.nan if level.all() else np.inf * (1 if level[1] else -1)
    if at_bound and level.sum() == 1:
        _pass_bound(far, best, found)
    return found, (best, *rivals)


def _pass_bound(far: FarLikelihood, within: Likelihoods, found: Findings) -> None:
    """Continue as a parabola a likelihood that still rises where the prior's support ends."""
    side, bound = int(found.side[0]), far.z[far.peak]
    near = far.log_ratio > far.log_ratio.max() - _FITTED
    bend, slope, _ = np.polyfit(far.z[near] - bound, far.log_ratio[near], 2)
    if not (bend < 0 < side * slope):
        return
    order, rise = slice(None, None, side), -(slope**2) / (4 * bend)
    scores = np.append(within.scores[0, order], side * np.array([1, 2]) * FARTHEST_SCORE)[order]
    surprise, rival = (
        Likelihoods(scores[None], np.append(within.logs[0, order], [top, 0])[None, order]).surprise(
            np.zeros((2, 1))
        )
        for top in (rise, rise / 2)
    )
    found.surprise, found.surprise_error = surprise, np.abs(surprise - rival)
    # Only the near end of the interval is quoted, since the peak is an extrapolation.
    near_end = bound - slope / (2 * bend) - side * LANDMARKS[2] / np.sqrt(-2 * bend)
    found.values[:, 0] = [side * np.inf, *[near_end, side * np.inf][order]]
    found.passes_bound[:] = True


def _candidates(far: FarLikelihood) -> list[Floats]:
    """The best log-likelihood at the nodes, and then rivals that differ from it by its error.

    None if the draws belie it, as they do when the ridge runs down a funnel.
    """
    best, *rivals = _sampled(far) if far.can_sample else [far.log_ratio]
    near, sds = ~far.beyond, far.sds
    weights = softmax((best + far.log_prior_mass)[near])
    mean = weights @ sds[near]
    variance = weights @ (sds[near] - mean) ** 2
    # The slope and curvature that would make the posterior fit the draws, as far as they reach.
    within = np.clip(sds, sds[near].min(), sds[near].max())
    tilt = ((within - mean) ** 2 / variance - within**2) / 2
    misfit = np.abs([mean, np.log(variance) / 2]).max()
    if not misfit < MOST_MISFIT:
        return []
    if misfit > LEAST_MISFIT:
        return [best + tilt, best, *(rival + tilt for rival in rivals)]
    return [best, *(rivals or [best + tilt])]


def _sampled(far: FarLikelihood) -> list[Floats]:
    """Freed of Laplace's error by importance sampling at each node; then by each half's draws."""
    places = np.repeat(far.places, _DRAWS_A_NODE)
    logs = far.ridge.sample(far.profile, places, np.random.default_rng(0))[1]
    logs = np.where(np.isnan(logs), -np.inf, logs).reshape(len(far.places), -1)
    errors = [logsumexp(own, axis=1) - far.log_ratio for own in (logs, *np.split(logs, 2, axis=1))]
    if not np.isfinite(errors).all():
        return [far.log_ratio]
    # Laplace's error changes slowly, and noise at single nodes would make false peaks.
    return list(far.log_ratio + gaussian_filter1d(errors, _SMOOTHING, axis=1, mode="nearest"))
