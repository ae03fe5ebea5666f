"""The topical cream model by quadrature, with no code from the package."""

from functools import cache, cached_property

import numpy as np
from scipy import stats
from scipy.special import log_ndtr, ndtr

CURED = np.array([[11, 16, 14, 2, 6, 1, 1, 4], [10, 22, 7, 1, 0, 0, 1, 6]])
TREATED = np.array([[36, 20, 19, 16, 17, 11, 5, 6], [37, 32, 19, 17, 12, 10, 9, 7]])
QUANTITIES = ["g1", "g2", "g3", "g4"]
QUARTILE = stats.norm.ppf(0.75)
MU_PRIOR, TAU_PRIOR = stats.norm(0, 2), stats.halfcauchy(scale=0.375)

MU = np.linspace(-3.4, 2.6, 121)
LOG_TAU = np.linspace(np.log(0.06), np.log(6), 90)
TAU = np.exp(LOG_TAU)
ALPHA = np.linspace(-6, 6, 481)


def quantities(mu1, mu2, tau):
    spread = tau * QUARTILE
    ranges = [ndtr(mu + spread) - ndtr(mu - spread) for mu in (mu1, mu2)]
    return np.stack(np.broadcast_arrays(ndtr(mu1), ndtr(mu2), *ranges))


def arm_likelihoods(arm, predictor):
    """One array for each clinic."""
    success, failure = log_ndtr(predictor), log_ndtr(-predictor)
    pairs = zip(CURED[arm], TREATED[arm], strict=True)
    return np.stack([np.exp(y * success + (n - y) * failure) for y, n in pairs])


class Cream:
    """The posterior on a grid of (tau, mu[0], mu[1]), each clinic's effect integrated out."""

    def __init__(self, effect_density=stats.norm.pdf, tau_density=TAU_PRIOR.pdf):
        self.effect_mass = effect_density(ALPHA) * (ALPHA[1] - ALPHA[0])
        self.clinics = np.array(
            [(a * self.effect_mass) @ b.transpose(0, 2, 1) for a, b in _likelihoods()]
        )
        prior = np.einsum("t,i,j->tij", tau_density(TAU) * TAU, *[MU_PRIOR.pdf(MU)] * 2)
        self.mass = prior * self.clinics.prod(axis=1)
        self.mass /= self.mass.sum()
        values = quantities(MU[:, None], MU, TAU[:, None, None])
        self.mean = (values * self.mass).sum(axis=(1, 2, 3))
        self.centred = values - self.mean[:, None, None, None]
        self.sd = np.sqrt((self.centred**2 * self.mass).sum(axis=(1, 2, 3)))

    @cached_property
    def curves(self):
        """Each prior's label, to its grid, its mass there and its (quantity, grid) influence."""
        weighted = self.centred * self.mass
        mu_mass = MU_PRIOR.pdf(MU) * (MU[1] - MU[0])
        tau_mass = TAU_PRIOR.pdf(TAU) * TAU * (LOG_TAU[1] - LOG_TAU[0])
        curves = {
            "mu[0]": (MU, mu_mass, weighted.sum(axis=(1, 3)) / mu_mass),
            "mu[1]": (MU, mu_mass, weighted.sum(axis=(1, 2)) / mu_mass),
            "tau": (TAU, tau_mass, weighted.sum(axis=(2, 3)) / tau_mass),
        }
        effects = np.zeros((8, 4, len(ALPHA)))
        for t, (a, b) in enumerate(_likelihoods()):
            others = weighted[:, t] / np.maximum(self.clinics[t][:, None], 1e-300)
            effects += ((others @ b[:, None]) * a[:, None]).sum(axis=2)
        for clinic, influence in enumerate(effects):
            curves[f"alpha[{clinic}]"] = (ALPHA, self.effect_mass, influence)
        curves["alpha"] = (ALPHA, self.effect_mass, effects.sum(axis=0))
        return curves

    def norm(self, prior):
        _, mass, influence = self.curves[prior]
        return np.sqrt(influence**2 @ mass)

    def draw(self, size, seed):
        """Independent draws: a grid cell, a point within it, then each clinic's effect."""
        rng = np.random.default_rng(seed)
        cells = rng.choice(self.mass.size, size, p=self.mass.ravel())
        t, *arms = np.unravel_index(cells, self.mass.shape)
        alpha = np.empty((size, 8))
        for level, (a, b) in enumerate(_likelihoods()):
            rows = np.flatnonzero(t == level)
            cdf = (a[:, arms[0][rows]] * b[:, arms[1][rows]] * self.effect_mass).cumsum(axis=2)
            below = cdf < cdf[..., -1:] * rng.random((8, len(rows), 1))
            alpha[rows] = ALPHA[below.sum(axis=2)].T

        def within(grid, points):
            return points + (grid[1] - grid[0]) * rng.uniform(-0.5, 0.5, points.shape)

        return {
            "mu": within(MU, MU[np.stack(arms, axis=1)]),
            "tau": np.exp(within(LOG_TAU, LOG_TAU[t])),
            "alpha": within(ALPHA, alpha),
        }


@cache
def _likelihoods():
    """For each tau, each arm's (clinic, mu, alpha) likelihood."""
    return [tuple(arm_likelihoods(arm, MU[:, None] + tau * ALPHA) for arm in (0, 1)) for tau in TAU]


@cache
def nominal():
    return Cream()
