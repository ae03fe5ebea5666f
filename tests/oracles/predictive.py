"""Conjugate posteriors and predictives, and distances between densities by fine quadrature."""

import numpy as np
from scipy import special, stats


def distances(nominal, other):
    """L1, supremum and KL divergence between two frozen SciPy distributions."""
    low = min(nominal.ppf(1e-10), other.ppf(1e-10))
    high = max(nominal.isf(1e-10), other.isf(1e-10))
    if hasattr(nominal, "pmf"):
        z, step = np.arange(low, high + 1), 1.0
        log_p, log_q = nominal.logpmf(z), other.logpmf(z)
    else:
        z, step = np.linspace(low, high, 20_001, retstep=True)
        log_p, log_q = nominal.logpdf(z), other.logpdf(z)
    gap = np.abs(np.exp(log_p) - np.exp(log_q))
    return {"l1": gap.sum() * step, "sup": gap.max(), "kl": np.exp(log_p) @ (log_p - log_q) * step}


def regression_posterior(design, y, prior_sd, noise=1.0, prior_mean=0.0):
    covariance = np.linalg.inv(design.T @ design / noise**2 + np.eye(design.shape[1]) / prior_sd**2)
    return covariance @ (design.T @ y / noise**2 + prior_mean / prior_sd**2), covariance


def regression_predictive(row, posterior, noise=1.0):
    mean, covariance = posterior
    return stats.norm(row @ mean, np.sqrt(row @ covariance @ row + noise**2))


def gamma_poisson_predictive(shape, rate, y):
    return stats.nbinom(shape + y.sum(), (rate + len(y)) / (rate + len(y) + 1))


def kriging(sites, y, new_sites, lengths, noise):
    """Log marginal likelihood (length,), and predictive mean and sd (length, new site)."""

    def kernel(a, b):
        return np.exp(-((a[:, None] - b) ** 2).sum(axis=-1) / (2 * lengths[:, None, None] ** 2))

    covariance, cross = kernel(sites, sites) + noise**2 * np.eye(len(y)), kernel(sites, new_sites)
    gain = np.linalg.solve(covariance, cross)
    logp = np.array([stats.multivariate_normal(cov=one).logpdf(y) for one in covariance])
    return logp - special.logsumexp(logp), y @ gain, np.sqrt(1 - (gain * cross).sum(axis=1))
