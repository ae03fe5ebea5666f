"""A normal mean under a N(0, 1) prior, with data far from zero and a learned variance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
from scipy import special, stats

from tests.traces import trace_of


@dataclass
class Unscaled:
    centre: float
    spread: float = 1.0
    n: int = 10
    #: Of the variance's InverseGamma(1, rate) prior.
    rate: float = 1.0

    def __post_init__(self):
        noise = np.linspace(-1, 1, self.n)
        self.y = self.centre + self.spread * noise / noise.std()
        self.mu = np.linspace(-25, self.centre + 25, 60_001)
        self.shape = 1 + self.n / 2
        self.scale = self.rate + self.n * ((self.mu - self.centre) ** 2 + self.spread**2) / 2
        self.log_likelihood = -self.shape * np.log(self.scale)
        ratio = np.exp(special.gammaln(self.shape - 0.5) - special.gammaln(self.shape))
        #: The mean of sigma given each mu.
        self.sigma = ratio * np.sqrt(self.scale)

    @cached_property
    def model(self):
        with pm.Model() as model:
            mu, variance = pm.Normal("mu", 0, 1), pm.InverseGamma("variance", 1, self.rate)
            pm.Normal("y", mu, pm.Deterministic("sigma", variance**0.5), observed=self.y)
        return model

    def log_evidence(self, prior=stats.norm):
        return special.logsumexp(self.log_likelihood + prior.logpdf(self.mu))

    def posterior(self, prior=stats.norm):
        return special.softmax(self.log_likelihood + prior.logpdf(self.mu))

    def trace(self, seed=0):
        rng = np.random.default_rng(seed)
        at = rng.choice(len(self.mu), 4000, p=self.posterior())
        variance = self.scale[at] / rng.gamma(self.shape, size=len(at))
        mu = self.mu[at] + (self.mu[1] - self.mu[0]) * rng.uniform(-0.5, 0.5, len(at))
        return trace_of(self.model, mu=mu, variance=variance, sigma=variance**0.5)
