"""Large-sample limits of a misspecified mixing distribution, with SciPy alone."""

import numpy as np
from scipy import optimize, special, stats


def gamma_exponential_influence(mean, variance, m, z):
    """Equations 11 and 12 as printed, with the closed-form score. Returns curves and norms."""
    shape, rate = mean**2 / variance, mean / variance
    prior = stats.gamma(shape, scale=1 / rate)
    scores = np.linspace(-7.5, 7.5, 301)
    mass = stats.norm.pdf(scores) / stats.norm.pdf(scores).sum()

    def quantiles(dist):
        return np.where(scores < 0, dist.ppf(special.ndtr(scores)), dist.isf(special.ndtr(-scores)))

    hazard, unit_total = quantiles(prior), quantiles(stats.gamma(m))
    chain_rule = np.array([[2 * rate, -(rate**2)], [1 / variance, -rate / variance]])

    def score(hazards):
        total = unit_total / hazards[:, None]
        by_shape = special.digamma(shape + m) - special.digamma(shape) - np.log1p(total / rate)
        by_rate = shape / rate - (shape + m) / (rate + total)
        return np.stack([by_shape, by_rate], axis=-1) @ chain_rule

    information = np.einsum("h,t,hti,htj->ij", mass, mass, score(hazard), score(hazard))
    f_star = rate - (shape - 1) / hazard
    first = (mass * f_star) @ (mass @ score(hazard))
    second = (mass * f_star * hazard) @ (mass @ score(hazard))

    def influence(x):
        a = mean / (2 * variance) * x**2 - (variance + mean**2) / variance * x
        b = x**2 / (2 * variance) - mean / variance * x
        equation_12 = mass @ score(x) + np.outer(a, first) - np.outer(b, second)
        return np.linalg.solve(information, equation_12.T)

    centre = (influence(hazard) @ mass)[:, None]
    norms = np.sqrt((influence(hazard) - centre) ** 2 @ mass)
    return influence(np.asarray(z, float)) - centre, norms


def limit(outcome_probabilities, truth, start):
    """The mean and variance that minimise equation 10 against the true outcome probabilities."""

    def divergence(moments):
        return special.kl_div(truth, outcome_probabilities(*moments)).sum()

    options = {"xatol": 1e-10, "fatol": 1e-18, "maxiter": 2000}
    return optimize.minimize(divergence, start, method="Nelder-Mead", options=options).x


def rescaled_contamination(effects, mass, z, epsilon):
    """Mix in a point mass at z, then shift and scale back to the first mean and variance."""
    mean = mass @ effects
    sd = np.sqrt(mass @ (effects - mean) ** 2)
    effects, mass = np.append(effects, z), np.append((1 - epsilon) * mass, epsilon)
    centred = effects - mass @ effects
    return mean + sd * centred / np.sqrt(mass @ centred**2), mass
