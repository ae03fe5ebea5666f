"""Unbalanced groups with a group-level covariate, by quadrature over the top-level parameters."""

import numpy as np
import pymc as pm
from scipy import optimize, stats
from scipy.interpolate import RectBivariateSpline
from scipy.special import expit, logsumexp

from tests.oracles.grid import GridPosterior

LEVELS = (-0.5, 0.5, 1.5)
PRIORS = {"mu": stats.norm(0, 2), "slope": stats.t(4, 0, 1), "tau": stats.halfnorm()}
NODES = np.linspace(-7, 7, 141)


class ManyGroups:
    """`family` is "normal", "binomial" or "Poisson". A group has 1 to `most` observations."""

    def __init__(self, family, groups, most, tau, centred=False, seed=0, cells=100):
        rng = np.random.default_rng(seed)
        self.family, self.centred = family, centred
        self.x, self.n = rng.choice(LEVELS, groups), rng.integers(1, most + 1, groups)
        effects = rng.normal(-0.4 + 0.3 * self.x, tau)
        self.y = {
            "normal": rng.normal(effects, self.n**-0.5),
            "binomial": rng.binomial(self.n, expit(effects)),
            "Poisson": rng.poisson(self.n * np.exp(effects)),
        }[family]
        self.model, log_likelihood = self._model(), self._marginal_likelihood(tau)
        peak = optimize.minimize(lambda p: -log_likelihood(*p), [-0.4, 0.3, tau], method="Powell").x
        ranges = {n: (p - 0.9, p + 0.9) for n, p in zip(PRIORS, peak, strict=True)}
        for count in (40, 40, cells):
            ranges["tau"] = (max(ranges["tau"][0], 0), ranges["tau"][1])
            self.top = top = GridPosterior(PRIORS, ranges, log_likelihood, dict, count)
            ranges = {n: top.mean[n] + np.array([-6, 6]) * top.sd[n] for n in PRIORS}

    def _model(self):
        with pm.Model() as model:
            mean = pm.Normal("mu", 0, 2) + pm.StudentT("slope", 4, mu=0, sigma=1) * self.x
            tau = pm.HalfNormal("tau", 1)
            if self.centred:
                effects = pm.Normal("effects", mean, tau)
            else:
                effects = mean + tau * pm.Normal("z", shape=len(self.x))
            if self.family == "normal":
                pm.Normal("y", effects, self.n**-0.5, observed=self.y)
            elif self.family == "binomial":
                pm.Binomial("y", self.n, logit_p=effects, observed=self.y)
            else:
                pm.Poisson("y", self.n * np.exp(effects), observed=self.y)
        return model

    def _level(self, level, mean, tau):
        """The log-likelihood of the groups at one level, with their effects integrated out."""
        data = np.column_stack([self.n, self.y])[self.x == level]
        effects, total = mean[..., None] + tau[..., None] * NODES, 0
        cost = np.logaddexp(0, effects) if self.family == "binomial" else np.exp(effects)
        for (n, y), count in zip(*np.unique(data, axis=0, return_counts=True), strict=True):
            if self.family == "normal":
                total += count * -(np.log(v := tau**2 + 1 / n) + (y - mean) ** 2 / v) / 2
            else:
                total += count * logsumexp(y * effects - n * cost - NODES**2 / 2, axis=-1)
        return total

    def _marginal_likelihood(self, tau):
        means, taus = np.linspace(-2.5, 2.5, 41), np.linspace(0, tau + 1, 41)
        mesh = np.meshgrid(means, taus, indexing="ij")
        tables = {
            x: RectBivariateSpline(means, taus, self._level(x, *mesh), kx=5, ky=5) for x in LEVELS
        }
        return lambda mu, slope, tau: sum(t.ev(mu + slope * x, tau) for x, t in tables.items())

    def with_effects(self, top, seed):
        """Add exact draws of the effects to those of the top level, in the normal family."""
        mean, tau = top["mu"][:, None] + top["slope"][:, None] * self.x, top["tau"][:, None]
        precision = 1 + self.n * tau**2
        z = np.random.default_rng(seed).normal(
            (self.y - mean) * self.n * tau / precision, precision**-0.5
        )
        return top | ({"effects": mean + tau * z} if self.centred else {"z": z})
