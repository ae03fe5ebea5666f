"""Exact bounds for a posterior that is known along one parameter, by dense quadrature."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats


@dataclass
class Exact:
    """On an even grid: the prior density, the likelihood, and the quantity's conditional mean."""

    z: np.ndarray
    prior: np.ndarray
    likelihood: np.ndarray
    given: np.ndarray

    def __post_init__(self):
        self.mass = self.prior / self.prior.sum()
        self.ratio = self.likelihood / (self.mass @ self.likelihood)
        self.nominal = self.mean(self.mass)

    def mean(self, mass):
        return (mass * self.ratio) @ self.given / (mass @ self.ratio)

    def contaminated(self, epsilon, mode=None):
        """The mean and Bayes factor with a point mass at each z, or a uniform out to it."""
        evidence, moment = self.ratio, self.ratio * self.given
        if mode is not None:
            at = np.abs(self.z - mode).argmin()

            def averaged(values):
                parts = (values[at::-1], values[at:])
                left, right = (np.cumsum(p) / np.arange(1, len(p) + 1) for p in parts)
                return np.r_[left[:0:-1], right]

            evidence, moment = averaged(evidence), averaged(moment)
        factor = 1 - epsilon + epsilon * evidence
        return ((1 - epsilon) * self.nominal + epsilon * moment) / factor, factor

    def bounds(self, epsilon, mode=None):
        means, _ = self.contaminated(epsilon, mode)
        return np.array([means.min(), means.max()])

    def least_epsilon(self, level, mode=None):
        side = int(level > self.nominal)
        return optimize.brentq(lambda e: self.bounds(e, mode)[side] - level, 1e-12, 1 - 1e-9)

    def nearest(self, level):
        """The nearest prior whose mean is the level, from the dual of the quadratic programme."""
        gain = self.ratio * (self.given - level)

        def dual(multipliers):
            w = np.maximum(multipliers[0] + multipliers[1] * gain, 0)
            slope = np.array([self.mass @ w - 1, self.mass @ (w * gain)])
            return self.mass @ w**2 / 2 - multipliers[0], slope

        best = optimize.minimize(dual, [1, 0], jac=True, method="BFGS", options={"gtol": 1e-11}).x
        return self.mass * np.maximum(best[0] + best[1] * gain, 0)

    def distance(self, mass):
        return np.sqrt(((mass - self.mass) ** 2 / self.mass).sum())

    def least_distance(self, level):
        return self.distance(self.nearest(level))

    def worst(self, distance, reach):
        """The least and greatest mean within a distance, which must lie within `reach`."""
        return np.array(
            [
                optimize.brentq(
                    lambda level: self.least_distance(level) - distance,
                    self.nominal,
                    self.nominal + step,
                    xtol=1e-7,
                )
                for step in np.broadcast_to(reach, 2) * [-1, 1]
            ]
        )


def normal(y, given=lambda z: z, prior_sd=1.0, noise_sd=1.0):
    """A N(0, prior_sd) prior and one normal observation."""
    z = (np.arange(-12_000, 24_000) + 0.5) / 1000 * prior_sd
    return Exact(z, stats.norm.pdf(z, 0, prior_sd), stats.norm.pdf(y, z, noise_sd), given(z) * 1.0)


def three_studies(estimates, errors):
    """Along tau: the prior, the likelihood, and the pooled effect's conditional mean and sd."""
    tau = (np.arange(12_000) + 0.5) / 1000
    weights = 1 / (tau[:, None] ** 2 + errors**2)
    precision = weights.sum(axis=1) + 1 / 4
    mean = weights @ estimates / precision
    misfit = weights @ estimates**2 - precision * mean**2
    likelihood = np.sqrt(weights.prod(axis=1) / precision) * np.exp(-misfit / 2)
    return tau, stats.halfnorm.pdf(tau, scale=0.5), likelihood, mean, precision**-0.5
