"""Normal random effects with known noise, by quadrature over the two top-level parameters."""

import numpy as np
import pymc as pm
from scipy import stats

from tests.oracles.grid import GridPosterior

Z = np.linspace(-7, 7, 281)
Z_MASS = stats.norm.pdf(Z) * (Z[1] - Z[0])


class NormalGroups:
    def __init__(self, y, noise, ranges, cells=100):
        self.y, self.noise = y, noise
        with pm.Model() as self.model:
            mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1)
            pm.Normal("y", mu + tau * pm.Normal("z", shape=len(y)), noise, observed=y)
        self.top = GridPosterior(
            {"mu": stats.norm(0, 2), "tau": stats.halfnorm()},
            ranges,
            lambda mu, tau: sum(stats.norm.logpdf(v, mu, np.hypot(tau, noise)) for v in y),
            lambda **parameters: parameters,
            cells,
        )

    def _effects(self, mu, tau):
        """The mean and sd of each effect's noise, given the top level."""
        total = tau**2 + self.noise**2
        return (self.y - mu) * tau / total, self.noise / np.sqrt(total)

    def draw(self, size, seed):
        draws = self.top.draw(size, seed)
        mean, sd = self._effects(draws["mu"][:, None], draws["tau"][:, None])
        return draws | {"z": np.random.default_rng(seed + 1).normal(mean, sd)}

    def influence(self):
        """(effect, quantity, Z) on the means of mu and tau."""
        likely = self.top.mass > 1e-6 * self.top.mass.max()
        mean, sd = self._effects(*(v[likely][:, None] for v in self.top.values.values()))
        weights = np.array([(g * self.top.mass)[likely] for g in self.top.centred.values()]) / sd.T
        return np.array(
            [weights @ np.exp((Z**2 - ((Z - m[:, None]) / sd) ** 2) / 2) for m in mean.T]
        )

    def norms(self):
        """Of each effect, and of the pool: unconstrained, and keeping its mean and variance."""
        each = self.influence()
        pooled = each.sum(axis=0)
        held = pooled - sum(np.outer(pooled @ (f * Z_MASS), f) for f in (Z, (Z**2 - 1) / 2**0.5))
        return [np.sqrt(curve**2 @ Z_MASS) for curve in (each, pooled, held)]
