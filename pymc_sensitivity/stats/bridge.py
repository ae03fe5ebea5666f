"""Ratios of normalising constants by bridge sampling (Meng and Wong, 1996)."""

from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.optimize import brentq
from scipy.special import expit

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.convergence import batches_for
from pymc_sensitivity.stats.monte_carlo import Estimate, batch_means_error
from pymc_sensitivity.stats.thresholds import FEWEST_SHARED

# Beyond this, a log ratio of densities gives a draw wholly to one side.
LARGEST_LOG_RATIO = 600.0


def log_odds(log_ratio: Floats, n_second: int) -> tuple[Floats, float]:
    """Each pooled draw's log odds of being from the second density, and what was added for that.

    `log_ratio` is that of the second density to the first, up to a constant.
    """
    finite = log_ratio[np.isfinite(log_ratio)]
    centre = float(np.median(finite)) if finite.size else 0.0
    # A heavy tail on one side must not push the other side's draws out of range.
    clipped = np.clip(np.nan_to_num(log_ratio - centre), -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)
    reach = LARGEST_LOG_RATIO + 50
    offset = brentq(lambda c: expit(clipped + c).sum() - n_second, -reach, reach, xtol=1e-13)
    return clipped + offset, offset - centre


def bridge(at_first: Floats, at_second: Floats, n_chains: tuple[int, int]) -> Estimate:
    """The log of the second constant over the first; NaN if the draws hardly overlap."""
    pooled, n = np.append(at_first, at_second), len(at_first)
    odds, added = log_odds(pooled, len(at_second))
    second = expit(odds)
    shared = second @ expit(-odds)
    if shared < FEWEST_SHARED:
        return Estimate(np.nan, np.nan)
    errors = []
    for part, chains in zip((second[:n], second[n:]), n_chains, strict=True):
        batches = batches_for(part[:, None], chains)
        errors.append(len(part) * batch_means_error(batches.sums(part) / batches.sizes))
    return Estimate(np.log(len(at_second) / n) - added, np.hypot(*errors) / shared)


def total_variation_between(log_ratio: Floats, n_second: int) -> float:
    """The distance between two densities, from the log ratio at the pooled draws of both."""
    second = expit(log_odds(log_ratio, n_second)[0])
    return float(np.abs(second / n_second - (1 - second) / (len(second) - n_second)).sum() / 2)


def log_evidence(
    log_density: Callable[[Floats], Floats], draws: Floats, n_chains: int, rng: np.random.Generator
) -> Estimate:
    """The log of a density's integral, by a bridge from a normal fitted to half of each chain."""
    chains, d = draws.reshape(n_chains, -1, draws.shape[1]), draws.shape[1]
    fitted, held_out = (half.reshape(-1, d) for half in np.array_split(chains, 2, axis=1))
    if len(fitted) < 4 * d:
        return Estimate(np.nan, np.nan)
    mean, factor = fitted.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(fitted.T)))
    constant = np.log(factor.diagonal()).sum() + d * np.log(2 * np.pi) / 2

    def log_ratio(points: Floats) -> Floats:
        white = linalg.solve_triangular(factor, (points - mean).T, lower=True)
        ratio = log_density(points) + (white**2).sum(axis=0) / 2 + constant
        return np.where(np.isnan(ratio), -np.inf, ratio)

    proposed = mean + rng.standard_normal(held_out.shape) @ factor.T
    return bridge(log_ratio(proposed), log_ratio(held_out), (n_chains, n_chains))
