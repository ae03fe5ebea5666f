"""Distances between noisy estimates of two densities, less the bias that the noise adds."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import erf
from scipy.stats import rankdata

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.chunks import WORKSPACE, chunks
from pymc_sensitivity.stats.monte_carlo import (
    Estimate,
    jackknife_covariance,
    jackknife_error,
    replicated,
)

BINS = 128
# Widths, in bins, of the smoothers that may decide where one density lies above the other.
SMOOTHING_WIDTHS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
# Mallows' penalty is 2. A little more keeps pure noise from being mistaken for structure.
NOISE_PENALTY = 3.0
# The width of the softened sign, in standard errors.
SIGN_WIDTH = 0.5
CORRECTION_SHARE = 0.75
CORRECTION_ERROR = 0.3


def absolute_sum(difference: Floats, guide: Floats | None = None) -> Estimate:
    """Estimate Σ|d| over the last axis from replicates of d, taking signs from those of `guide`.

    Noise makes the plain sum too large, since it picks the sign that suits itself. Stein's lemma
    gives that optimism for a softened sign. Removing all of it is unbiased where d is zero and too
    much where d is about one standard error, so most is removed and the rest counts as error.
    """
    guide = difference if guide is None else guide
    sign = np.sign(guide[0])
    signed = np.einsum("r...k,...k->r...", difference, sign)

    width = np.sqrt(2) * SIGN_WIDTH * jackknife_error(guide[1:])
    with np.errstate(all="ignore"):
        ratio = guide[0] / width
        optimism = (
            jackknife_covariance(guide, difference)
            / width
            * np.exp(-(ratio**2))
            * 2
            / np.sqrt(np.pi)
        )
        excess = np.where(width > 0, (sign - erf(ratio)) * difference[0] + optimism, 0.0)
    correction = np.maximum(excess.sum(axis=-1), 0)
    return Estimate(
        np.maximum(signed[0] - CORRECTION_SHARE * correction, 0),
        np.hypot(jackknife_error(signed[1:]), CORRECTION_ERROR * correction),
    )


def debiased(replicates: Floats) -> Estimate:
    """The jackknife's estimate of a non-negative, locally quadratic distance."""
    with np.errstate(invalid="ignore"):
        bias = np.maximum((len(replicates) - 2) * (replicates[1:].mean(axis=0) - replicates[0]), 0)
        # Near zero the slope vanishes, and the error is that of a squared normal variable.
        mcse = np.hypot(jackknife_error(replicates[1:]), np.sqrt(2) * bias)
    finite = np.isfinite(bias)
    return Estimate(
        np.maximum(replicates[0] - np.where(finite, bias, 0), 0), np.where(finite, mcse, np.nan)
    )


def total_variation(values: Floats, nominal: Floats, alternative: Floats, batch: Ints) -> Estimate:
    """The distance between two weightings of each column of `values` (draw, quantity).

    Two separate samples are stacked, with zero weight on each other's draws.
    """
    parts = []
    for columns in chunks(
        values.shape[1], max(len(values), BINS * (batch.max() + 2)), WORKSPACE // 4
    ):
        ranks = rankdata(values[:, columns].T, axis=1)
        bins = ((ranks - 0.5) * (BINS / len(values))).astype(int)
        difference = _histograms(bins, alternative, batch) - _histograms(bins, nominal, batch)
        total = absolute_sum(difference, _smoothed(difference))
        parts.append((total.value, total.mcse))
    value, mcse = np.concatenate(parts, axis=1) / 2
    # Samples that do not meet show no spread, yet cannot rule out an overlap of a few draws.
    return Estimate(np.minimum(value, 1), np.hypot(mcse, 3 * value / len(values)))


def _histograms(bins: Ints, weights: Floats, batch: Ints) -> Floats:
    """Replicates (replicate, quantity, bin) of the mass in each bin."""
    shape = (batch.max() + 1, len(bins), BINS)
    cells = (batch * len(bins) + np.arange(len(bins))[:, None]) * BINS + bins
    sums = np.bincount(cells.ravel(), np.tile(weights, len(bins)), minlength=np.prod(shape))
    totals = replicated(sums.reshape(shape))
    with np.errstate(invalid="ignore"):
        return np.asarray(totals / totals.sum(axis=-1, keepdims=True))


def _smoothed(difference: Floats) -> Floats:
    """Smooth each quantity's histogram difference as much as its estimated risk favours."""
    best, least = difference, np.full(difference.shape[1], np.inf)
    for width in SMOOTHING_WIDTHS:
        tried = difference @ _smoother(width)
        risk = (tried[0] - difference[0]) ** 2 + NOISE_PENALTY * jackknife_covariance(
            tried, difference
        )
        risk = risk.sum(axis=-1)
        best, least = np.where((risk < least)[:, None], tried, best), np.minimum(risk, least)
    return best


@cache
def _smoother(width: float) -> Floats:
    return gaussian_filter1d(np.eye(BINS), width) if width else np.eye(BINS)
