"""Exact answers for the normal location chain: theta_i = theta_(i+1) + noise_i, y = theta_0."""

import numpy as np
from scipy import stats


def noise_posterior(sds, y):
    """Mean and covariance of the noise of stages 1 to k."""
    variances = np.square(sds, dtype=float)
    gain = variances[1:] / variances.sum()
    return gain * y, np.diag(variances[1:]) - np.outer(gain, variances[1:])


def stage_posterior(sds, y):
    mean, covariance = noise_posterior(sds, y)
    above = np.triu(np.ones_like(covariance))
    return above @ mean, above @ covariance @ above.T


def draws(sds, y, n, seed):
    values = np.random.default_rng(seed).multivariate_normal(*stage_posterior(sds, y), size=n)
    return {f"theta{stage + 1}": column for stage, column in enumerate(values.T)}


def normal_total_variation(mean, sd, other_mean, other_sd):
    z = mean + max(sd, other_sd) * np.linspace(-14, 14, 20_001)
    gap = stats.norm.pdf(z, mean, sd) - stats.norm.pdf(z, other_mean, other_sd)
    return np.trapezoid(np.abs(gap), z) / 2


def total_variations(sds, other_sds, y):
    (mean, cov), (other_mean, other_cov) = (stage_posterior(s, y) for s in (sds, other_sds))
    rows = zip(mean, np.sqrt(np.diag(cov)), other_mean, np.sqrt(np.diag(other_cov)), strict=True)
    return np.array([normal_total_variation(*row) for row in rows])


def norms(sds, y):
    """Equation 4 for the noise of each stage (rows) on the mean of each stage (columns)."""
    mean, covariance = noise_posterior(sds, y)
    prior, posterior = np.square(sds[1:], dtype=float), np.diag(covariance)
    slope = covariance @ np.tril(np.ones_like(covariance)) / posterior[:, None]
    # The squared posterior over the prior is a multiple of a normal density.
    rest = 2 * prior - posterior
    mass = prior / np.sqrt(posterior * rest) * np.exp(mean**2 / rest)
    second_moment = prior * posterior / rest + (mean * posterior / rest) ** 2
    return np.abs(slope) * np.sqrt(mass * second_moment)[:, None]
