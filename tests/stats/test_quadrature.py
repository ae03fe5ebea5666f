import numpy as np
import pytest
from scipy import stats

from pymc_sensitivity.stats.quadrature import Axis


def locate(log_density, draws, discrete=False):
    return Axis.locate(
        lambda z: log_density(z)[None], draws[:, None].astype(float), discrete=discrete, tail=1e-8
    )


@pytest.mark.parametrize(
    "dist",
    [
        stats.norm(1e6, 1e-3),
        stats.cauchy(),
        stats.expon(scale=1e-9),
        stats.gamma(0.3),
        stats.lognorm(2),
        stats.beta(0.7, 4),
        stats.uniform(-3, 5),
        stats.weibull_max(2, loc=7),
        stats.pareto(1.5),
    ],
    ids=lambda dist: dist.dist.name,
)
def test_continuous_rule_finds_the_support_and_the_entropy(dist):
    axis = locate(dist.logpdf, dist.rvs(300, random_state=1))
    z, weight = axis.rule(257)
    mass = dist.pdf(z) * weight

    np.testing.assert_allclose([axis.lower[0], axis.upper[0]], dist.support(), atol=1e-12)
    assert mass.sum() == pytest.approx(1, abs=1e-5)
    assert -(mass * dist.logpdf(z)).sum() == pytest.approx(dist.entropy(), abs=1e-4)


@pytest.mark.parametrize(
    ("dist", "tolerance"),
    [
        (stats.bernoulli(0.001), 1e-12),
        (stats.binom(30, 0.9), 1e-7),
        (stats.poisson(4), 1e-7),
        (stats.skellam(3, 9), 1e-7),
        (stats.poisson(1e5), 2e-3),
        (stats.nbinom(0.5, 0.001), 2e-3),
    ],
)
def test_discrete_rule_sums_the_mass_on_integers(dist, tolerance):
    z, weight = locate(dist.logpmf, dist.rvs(300, random_state=1), discrete=True).rule(129)

    assert (z == np.rint(z)).all()
    assert (dist.pmf(z) * weight).sum() == pytest.approx(1, abs=tolerance)
    assert (z * dist.pmf(z) * weight).sum() == pytest.approx(dist.mean(), rel=10 * tolerance)


def test_a_censored_density_keeps_its_point_mass():
    def log_density(z):
        return np.select([z < 1.3, z == 1.3], [stats.expon.logpdf(z), -1.3], -np.inf)

    axis = locate(log_density, np.minimum(stats.expon.rvs(size=300, random_state=1), 1.3))
    z, weight = axis.rule(65)

    assert (axis.lower_atom[0], axis.upper_atom[0]) == (False, True)
    assert (np.exp(log_density(z)) * weight).sum() == pytest.approx(1, abs=1e-5)
