"""Sixteen trials of intravenous magnesium after myocardial infarction, by quadrature.

The deaths and patients are those tabulated by Sterne, Bradburn and Egger (2001), in Egger, Davey
Smith and Altman (editors), Systematic Reviews in Health Care, 2nd edition, chapter 18.
"""

import numpy as np
import pymc as pm
from scipy import stats

from tests.traces import trace_of

#: Deaths and patients on magnesium, and then among the controls.
TRIALS = {
    "Morton": (1, 40, 2, 36),
    "Rasmussen": (9, 135, 23, 135),
    "Smith": (2, 200, 7, 200),
    "Abraham": (1, 48, 1, 46),
    "Feldstedt": (10, 150, 8, 148),
    "Shechter 1989": (1, 59, 9, 56),
    "Ceremuzynski": (1, 25, 3, 23),
    "Bertschat": (0, 22, 1, 21),
    "Singh": (6, 76, 11, 75),
    "Pereira": (1, 27, 7, 27),
    "Shechter 1991": (2, 89, 12, 80),
    "Golf": (5, 23, 13, 33),
    "Thogersen": (4, 130, 8, 122),
    "LIMIT-2": (90, 1159, 118, 1157),
    "Shechter 1995": (4, 107, 17, 108),
    "ISIS-4": (2216, 29011, 2103, 29039),
}
_a, _n, _c, _m = np.array(list(TRIALS.values())).T
_cells = np.array([_a, _n - _a, _c, _m - _c]) + 0.5
Y, SE = np.array([1, -1, -1, 1]) @ np.log(_cells), np.sqrt((1 / _cells).sum(axis=0))


class Magnesium:
    """Normal log odds ratios about `mu`: with one common effect, or with random ones."""

    def __init__(self, random):
        self.random = random
        self.mu = np.linspace(-2.5, 1, 3501 if random else 35_001)
        self.tau = np.arange(0.002, 2.4, 0.004) if random else np.zeros(1)
        with pm.Model(coords={"trial": list(TRIALS)}) as self.model:
            effect = pm.Normal("mu", 0, 2)
            if random:
                effect = effect + pm.HalfNormal("tau", 0.5) * pm.Normal("z", dims="trial")
            pm.Normal("y", effect, SE, observed=Y, dims="trial")

    def mass(self, without=()):
        """(mu, tau)"""
        kept = ~np.isin(np.arange(len(Y)), without)
        precision = 1 / (self.tau[:, None] ** 2 + SE[kept] ** 2)
        constant, slope, curve = (precision @ Y[kept] ** power for power in (2, 1, 0))
        mu = self.mu[:, None]
        log = np.log(precision).sum(axis=1) - constant + 2 * slope * mu - curve * mu**2
        log = (log - (mu / 2) ** 2 - (self.tau / 0.5) ** 2) / 2
        mass = np.exp(log - log.max())
        return mass / mass.sum()

    def statistics(self, without=()):
        """The mean, the sd and the 2.5%, 50% and 97.5% points of mu."""
        mass = self.mass(without).sum(axis=1)
        mean = mass @ self.mu
        ends = np.interp([0.025, 0.5, 0.975], mass.cumsum() - mass / 2, self.mu)
        return np.array([mean, np.sqrt(mass @ (self.mu - mean) ** 2), *ends])

    def below(self, value, without=()):
        mass = self.mass(without).sum(axis=1)
        return np.interp(value, self.mu, mass.cumsum() - mass / 2)

    def trace(self, size=4000, seed=0):
        rng, mass = np.random.default_rng(seed), self.mass()
        rows, columns = np.unravel_index(rng.choice(mass.size, size, p=mass.ravel()), mass.shape)
        mu = self.mu[rows] + (self.mu[1] - self.mu[0]) * rng.uniform(-0.5, 0.5, size)
        if not self.random:
            return trace_of(self.model, mu=mu)
        tau = self.tau[columns] + rng.uniform(-0.002, 0.002, size)
        total = tau[:, None] ** 2 + SE**2
        z = stats.norm((Y - mu[:, None]) * tau[:, None] / total, SE / np.sqrt(total))
        return trace_of(self.model, mu=mu, tau=tau, z=z.rvs(random_state=rng))
