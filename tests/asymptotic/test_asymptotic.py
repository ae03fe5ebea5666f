import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_sensitivity as pms
from pymc_sensitivity.errors import SensitivityWarning
from tests.oracles.mixing import gamma_exponential_influence, limit, rescaled_contamination

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NODES, WEIGHTS = special.roots_hermitenorm(120)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def gamma(mean, variance):
    return pm.Gamma.dist(mu=mean, sigma=np.sqrt(variance))


def normal(mean, variance):
    return pm.Normal.dist(mean, np.sqrt(variance))


def beta(mean, variance):
    return pm.Beta.dist(mu=mean, sigma=np.sqrt(variance))


def probit(effect):
    return pm.Binomial.dist(6, pm.math.invprobit(effect))


def slope(limit_at, epsilon=1e-3):
    return (limit_at(epsilon) - limit_at(-epsilon)) / (2 * epsilon)


def test_the_oracle_gives_the_known_values():
    curves, norms = gamma_exponential_influence(10, 5, 125, [4, 10, 16])
    np.testing.assert_allclose(curves[0], [0.3015, 0.00439, -0.07788], rtol=1e-3)
    np.testing.assert_allclose(norms, [0.0277, 2.439], rtol=1e-3)


@pytest.mark.parametrize("m", [5, 25, 125])
@pytest.mark.parametrize("variance", [5, 10, 20])
def test_figure_2(variance, m):
    result = pms.asymptotic_influence(
        gamma, lambda hazard: pm.Gamma.dist(m, hazard), mean=10, variance=variance
    )
    curves, norms = gamma_exponential_influence(10, variance, m, result["z"].values)

    np.testing.assert_allclose(result["norm"], norms, rtol=1e-4)
    assert (np.abs(result["influence"] - curves).max("point") < 1e-3 * norms).all()
    assert result["reliable"].all()
    assert result.attrs["constraint"] == "moments by rescaling"
    assert result.attrs["kind"] == "asymptotic_influence"


@pytest.mark.parametrize("noise", [0.02, 1.0, 20.0])
def test_normal_normal_estimates_the_moments_whatever_the_shape(noise):
    arguments = normal, lambda effect: pm.Normal.dist(effect, noise)
    free = pms.asymptotic_influence(*arguments, mean=1, variance=4, constraints=None)
    held = pms.asymptotic_influence(*arguments, mean=1, variance=4)

    gap = free["z"].values - 1
    np.testing.assert_allclose(free["influence"], [gap, gap**2 - 4], atol=1e-4)
    np.testing.assert_allclose(free["norm"], [2, 4 * np.sqrt(2)], rtol=1e-5)
    np.testing.assert_allclose(held["influence"], 0, atol=1e-4)


@pytest.mark.parametrize("constraints", [None, "moments"])
def test_probit_normal_matches_the_minimiser_of_equation_10(constraints):
    def outcomes(effects, mass):
        return mass @ stats.binom.pmf(np.arange(7), 6, special.ndtr(effects)[:, None])

    def nominal(mean, variance):
        return outcomes(mean + np.sqrt(variance) * NODES, WEIGHTS)

    effects, z = 0.3 + np.sqrt(0.8) * NODES, 2.0

    def limit_at(epsilon):
        mixed = np.append(effects, z), np.append((1 - epsilon) * WEIGHTS, epsilon)
        held = rescaled_contamination(effects, WEIGHTS, z, epsilon)
        return limit(nominal, outcomes(*(held if constraints else mixed)), [0.3, 0.8])

    result = pms.asymptotic_influence(
        normal, probit, mean=0.3, variance=0.8, constraints=constraints, z=[z]
    )
    np.testing.assert_allclose(result["influence"][:, 0], slope(limit_at), rtol=2e-3)


@pytest.mark.parametrize(("mean", "variance"), [(0.3, 0.02), (0.5, 0.2)])
def test_beta_binomial_matches_the_minimiser_of_equation_10(mean, variance):
    def nominal(mean, variance):
        size = mean * (1 - mean) / variance - 1
        return stats.betabinom.pmf(np.arange(9), 8, mean * size, (1 - mean) * size)

    def limit_at(epsilon):
        point = stats.binom.pmf(np.arange(9), 8, 0.6)
        truth = (1 - epsilon) * nominal(mean, variance) + epsilon * point
        return limit(nominal, truth, [mean, variance])

    result = pms.asymptotic_influence(
        beta,
        lambda p: pm.Binomial.dist(8, p),
        mean=mean,
        variance=variance,
        constraints=None,
        z=0.6,
    )
    np.testing.assert_allclose(result["influence"][:, 0], slope(limit_at), rtol=2e-3)


def test_gamma_poisson_gets_the_mean_right_whatever_the_shape():
    arguments = gamma, pm.Poisson.dist
    free = pms.asymptotic_influence(*arguments, mean=10, variance=5, constraints=None)
    held = pms.asymptotic_influence(*arguments, mean=10, variance=5)

    np.testing.assert_allclose(free["influence"][0], free["z"] - 10, atol=1e-4)
    assert held["norm"][0] < 1e-5 < 0.1 < held["norm"][1]


def half_normal_parts(mean, variance):
    scale = np.sqrt(variance / (1 - 2 / np.pi))
    return mean - scale * np.sqrt(2 / np.pi), scale


def exponential_parts(mean, variance):
    return mean - np.sqrt(variance), np.sqrt(variance)


@pytest.mark.parametrize(
    ("parts", "dist", "standard"),
    [
        (half_normal_parts, pm.HalfNormal.dist, stats.halfnorm),
        (exponential_parts, lambda scale: pm.Exponential.dist(1 / scale), stats.expon),
    ],
    ids=["half-normal", "exponential"],
)
def test_a_density_that_does_not_vanish_is_projected(parts, dist, standard):
    """The family's edge moves with its moments, and the direction leaves the moments alone."""
    t, weights = special.roots_legendre(400)
    noise = 20 * (t + 1)
    mass = standard.pdf(noise) * weights * 20

    def effects(mean, variance):
        edge, scale = parts(mean, variance)
        return edge + scale * noise

    def outcomes(effects, mass):
        return mass @ stats.binom.pmf(np.arange(7), 6, special.ndtr(effects)[:, None])

    z = effects(0.2, 0.5)
    root, powers = np.sqrt(mass), np.vander(z, 3)
    bump = np.exp(-((z - 0.5) ** 2) / 0.3)
    direction = bump - powers @ np.linalg.lstsq(root[:, None] * powers, root * bump)[0]

    def limit_at(epsilon):
        truth = outcomes(z, mass * (1 + epsilon * direction))
        return limit(lambda *moments: outcomes(effects(*moments), mass), truth, [0.2, 0.5])

    def mixing(mean, variance):
        edge, scale = parts(mean, variance)
        return edge + dist(scale)

    seen = mass > 1e-12
    result = pms.asymptotic_influence(mixing, probit, mean=0.2, variance=0.5, z=z[seen])
    curves = result["influence"].values

    assert result.attrs["constraint"] == "moments by projection"
    np.testing.assert_allclose(curves @ (mass * direction)[seen], slope(limit_at, 0.01), rtol=2e-3)
    np.testing.assert_allclose(curves @ (mass[:, None] * powers)[seen], 0, atol=1e-5)


def test_a_discrete_mixing_family():
    """Thinning a negative binomial leaves one, whose estimated mean is the sample's."""
    result = pms.asymptotic_influence(
        lambda mean, variance: pm.NegativeBinomial.dist(mu=mean, alpha=mean**2 / (variance - mean)),
        lambda size: pm.Binomial.dist(size, 0.5),
        mean=10,
        variance=20,
        constraints=None,
    )
    assert (np.diff(result["z"]) == 1).all()
    np.testing.assert_allclose(result["influence"][0], result["z"] - 10, atol=1e-4)


@pytest.mark.parametrize(
    ("several", "total"),
    [
        (lambda e: pm.Exponential.dist(e, shape=4), lambda e: pm.Gamma.dist(4, e)),
        (lambda e: pm.Gamma.dist(2, e, shape=4), lambda e: pm.Gamma.dist(8, e)),
        (lambda e: pm.Poisson.dist(e, shape=4), lambda e: pm.Poisson.dist(4 * e)),
        (lambda e: pm.Normal.dist(e, 2, shape=4), lambda e: pm.Normal.dist(e, 1)),
        (
            lambda e: pm.Bernoulli.dist(e / (1 + e), shape=4),
            lambda e: pm.Binomial.dist(4, e / (1 + e)),
        ),
        (
            lambda e: pm.Binomial.dist(100, e / (1 + e), shape=4),
            lambda e: pm.Binomial.dist(400, e / (1 + e)),
        ),
    ],
)
def test_a_cluster_of_like_observations_equals_its_sufficient_statistic(several, total):
    first, second = (
        pms.asymptotic_influence(gamma, f, mean=3, variance=1) for f in (several, total)
    )
    np.testing.assert_allclose(first["norm"], second["norm"], rtol=1e-4, atol=1e-6)
    assert first.attrs["integration"] == "quadrature"


def test_other_clusters_are_simulated_with_an_error():
    exposures = np.array([0.5, 1.0, 2.5])
    result = pms.asymptotic_influence(
        gamma, lambda hazard: pm.Exponential.dist(hazard * exposures), mean=10, variance=10
    )
    _, norms = gamma_exponential_influence(10, 10, 3, [10])

    assert result.attrs["integration"] == "simulation"
    assert (abs(result["norm"] - norms) < 3 * result["norm_error"]).all()
    assert (result["norm_error"] < 0.03 * norms).all()


def test_an_infinite_norm_is_unreliable():
    def student(mean, variance):
        return pm.StudentT.dist(3, mu=mean, sigma=np.sqrt(variance / 3))

    with pytest.warns(SensitivityWarning, match="far tail"):
        result = pms.asymptotic_influence(student, probit, mean=0, variance=1)
    assert not result["reliable"].sel(parameter="variance")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variance": 0}, "positive"),
        ({"mean": "1"}, "finite number"),
        ({"constraints": "quartiles"}, "constraints must be"),
        ({"mixing": pm.Normal.dist}, "its arguments are its mean and variance"),
        ({"mixing": lambda mean, variance: 3.0}, "PyMC distribution"),
        ({"mixing": beta, "mean": 0.5}, "possible for the family"),
        ({"observation": pm.Normal.dist()}, "must be functions"),
        ({"observation": lambda effect: pm.Normal.dist()}, "does not depend"),
        ({"observation": pm.Poisson.dist}, "Add a link"),
        ({"observation": lambda effect: pm.Bernoulli.dist(logit_p=effect)}, "more data"),
        ({"observation": lambda effect: pm.Cauchy.dist(effect, 1, shape=999)}, "the limit is"),
        ({"mixing": gamma, "z": [-1]}, "outside the support"),
    ],
)
def test_bad_input(changes, message):
    arguments = {"mixing": normal, "observation": probit, "mean": 1, "variance": 4} | changes
    with pytest.raises(pms.SensitivityError, match=message):
        pms.asymptotic_influence(**arguments)
