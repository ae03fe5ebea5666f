"""Marginals stay accurate for very vague priors and far out in both tails."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from pymc_sensitivity.stats.marginals.base import StandardNormal
from pymc_sensitivity.stats.marginals.derived import Folded, Mixture, Scaled, Truncated
from pymc_sensitivity.stats.marginals.integrated import Integrated
from pymc_sensitivity.stats.marginals.named import Named
from pymc_sensitivity.stats.marginals.simulated import PointMassError, smooth_marginal
from pymc_sensitivity.stats.marginals.tails import is_shared

pytestmark = pytest.mark.filterwarnings("error")
INF = np.array(np.inf)


def named(name, *shapes):
    return Named(name, tuple(map(np.array, shapes)))


def scaled(base, location, scale):
    return Scaled(base, np.array(location, float), np.array(scale, float))


def log_tail_by_quadrature(marginal, z, outward):
    """Integrate the density outwards, in log(z), relative to its value at z."""

    def on_log(t):
        return marginal.logpdf(np.exp(np.array([[t]])))[0, 0] + t

    start = np.log(z)
    length = 1e-6 / (on_log(start) - on_log(start + outward * 1e-6))
    area = integrate.quad(
        lambda u: np.exp(on_log(start + outward * u * length) - on_log(start)), 0, 30
    )
    return on_log(start) + np.log(area[0] * length)


@pytest.mark.parametrize(
    ("marginal", "z", "outward"),
    [
        (scaled(named("invgamma", 0.001), 0, 0.001), 1e-5, -1),
        (scaled(named("invgamma", 0.001), 0, 0.001), 1e-7, -1),
        (scaled(named("gamma", 0.001), 0, 1000), 3e4, 1),
        (named("gamma", 2.0), 2000.0, 1),
        (named("gamma", 400.0), 10.0, -1),
        (scaled(Folded(named("cauchy")), 0, 1000), 1e-14, -1),
        (scaled(Folded(named("cauchy")), 0, 1e-3), 1e20, 1),
        (Folded(StandardNormal()), 60.0, 1),
        (Folded(named("t", 4.0)), 1e-4, -1),
        (named("t", 300.0), 500.0, 1),
        (named("laplace"), 900.0, 1),
        (named("beta", 300.0, 2.0), 0.01, -1),
        (named("weibull_min", 3.0), 12.0, 1),
        (Truncated(StandardNormal(), np.array(30.0), INF), 31.0, 1),
        (Truncated(scaled(StandardNormal(), 1, 1e6), np.array(0.0), INF), 1e-9, -1),
    ],
)
def test_far_tails_match_quadrature_and_invert(marginal, z, outward):
    score = marginal.score(np.array([[z]]))
    expected = -outward * special.ndtri_exp(log_tail_by_quadrature(marginal, z, outward))
    assert score[0, 0] == pytest.approx(expected, abs=2e-4)
    assert marginal.value(score)[0, 0] == pytest.approx(z, rel=1e-5)


@pytest.mark.parametrize("name", ["gamma", "invgamma"])
def test_quantiles_beyond_any_float_stay_inside_the_support(name):
    z = scaled(named(name, 0.001), 0, 1000).value(np.linspace(-8, 8, 33)[:, None])
    assert ((z > 0) & np.isfinite(z)).all()
    assert (np.diff(z[:, 0]) >= 0).all()


def test_a_draw_rounded_onto_an_edge_has_a_finite_score():
    assert np.isfinite(named("beta", 0.1, 0.1).score(np.array([[0.0], [1.0]]))).all()
    assert np.isfinite(scaled(named("uniform"), 0.1, 0.6).score(np.array([[0.1], [0.7]]))).all()
    assert np.isfinite(Folded(StandardNormal()).score(np.zeros((1, 1)))).all()


def test_large_arrays_get_the_same_answers_as_small_ones():
    scores = np.random.default_rng(0).normal(0, 2, (300, 400))
    for marginal in (named("gamma", 0.3), Folded(named("t", 3.0)), named("beta", 2.0, 0.6)):
        z = marginal.value(scores)
        np.testing.assert_allclose(z[:, :1], marginal.value(scores[:, :1]), rtol=1e-6)
        np.testing.assert_allclose(marginal.score(z)[:, :1], marginal.score(z[:, :1]), atol=1e-6)


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (1000, 0.01), (0, 1e6), (0, 1e-7), (-5e5, 3)])
def test_integration_finds_the_mass_wherever_it_is(mean, sd):
    marginal = Integrated(lambda z: -0.5 * ((z - mean) / sd) ** 2, (), -INF, INF)
    scores = np.linspace(-30, 30, 61)[:, None]
    np.testing.assert_allclose(marginal.score(mean + sd * scores), scores, atol=1e-5)
    np.testing.assert_allclose((marginal.value(scores) - mean) / sd, scores, atol=1e-5)


def test_integration_with_other_parameters_at_every_draw():
    rng = np.random.default_rng(1)
    shape, rate = rng.uniform(0.3, 30, (200, 1)), 10 ** rng.uniform(-4, 4, 3)
    z = rng.gamma(shape, 1 / rate)
    marginal = Integrated(
        lambda z, a, b: (a - 1) * np.log(z) - b * z, (shape, rate), np.array(0.0), INF
    )
    expected = stats.norm.ppf(stats.gamma.cdf(z * rate, shape))
    np.testing.assert_allclose(marginal.score(z), expected, atol=1e-5)
    np.testing.assert_allclose(
        marginal.take(slice(2, 3)).score(z[:, 2:]), expected[:, 2:], atol=1e-5
    )


def test_integration_of_separated_modes():
    parts = (scaled(StandardNormal(), -20, 0.3), scaled(named("t", 3.0), 5, 2))
    exact = Mixture((np.array(0.2), np.array(0.8)), parts)
    z = np.linspace(-25, 25, 101)[:, None]
    integrated = Integrated(exact.logpdf, (), -INF, INF)
    np.testing.assert_allclose(integrated.score(z), exact.score(z), atol=1e-5)


@pytest.mark.parametrize(
    ("density", "lower", "upper"),
    [
        (np.zeros_like, -np.inf, np.inf),
        (lambda z: -np.log(z), 0.0, np.inf),
        (lambda z: -np.log(z * (1 - z)), 0.0, 1.0),
        (lambda z: -0.5 * np.log1p(z * z), -np.inf, np.inf),
    ],
)
def test_an_improper_density_gives_nan(density, lower, upper):
    marginal = Integrated(density, (), np.array(lower), np.array(upper))
    assert np.isnan(marginal.score(np.array([[0.5]]))).all()


def test_take_selects_the_parameters_of_elements():
    marginal = scaled(named("gamma", [1.0, 2.0, 3.0]), 0, [4.0, 5.0, 6.0])
    z = np.array([[1.0, 2.0, 3.0]])
    taken = marginal.take(np.array([2, 0]))
    np.testing.assert_allclose(taken.score(z[:, [2, 0]]), marginal.score(z)[:, [2, 0]])
    assert not is_shared(marginal)
    assert is_shared(scaled(named("gamma", 2.0), 0, 3))


@pytest.mark.parametrize(
    ("truth", "lower", "upper"),
    [
        (stats.norm(100, 3), -np.inf, np.inf),
        (stats.cauchy(), -np.inf, np.inf),
        (stats.gamma(0.5), 0.0, np.inf),
        (stats.beta(0.5, 3), 0.0, 1.0),
    ],
)
def test_a_simulated_marginal_recovers_a_known_density(truth, lower, upper):
    draws = truth.rvs((200_000, 1), random_state=0)
    marginal = smooth_marginal(draws, np.array([lower]), np.array([upper]))
    scores = np.linspace(-2.5, 2.5, 51)[:, None]
    z = truth.ppf(stats.norm.cdf(scores))
    np.testing.assert_allclose(marginal.score(z), scores, atol=0.03)
    assert np.sqrt(np.mean((marginal.logpdf(z) - truth.logpdf(z)) ** 2)) < 0.04
    far = np.array([[-6.0], [0.3], [6.0]])
    np.testing.assert_allclose(marginal.score(marginal.value(far)), far, atol=1e-6)


@pytest.mark.parametrize("lower", [0.0, -np.inf])
def test_a_simulated_point_mass_is_refused(lower):
    draws = np.maximum(np.random.default_rng(0).normal(2, 1, (20_000, 1)), 0)
    with pytest.raises(PointMassError):
        smooth_marginal(draws, np.array([lower]), np.array([np.inf]))


@pytest.mark.parametrize("marginal", [named("beta", 2, 5), named("gamma", 0.01), named("cauchy")])
def test_scores_that_no_float_attains_do_not_stall_the_quantiles(marginal, monkeypatch):
    calls, log_tails = [], Named.log_tails
    monkeypatch.setattr(Named, "log_tails", lambda *args: calls.append(1) or log_tails(*args))
    scores = np.linspace(-39, 39, 157)[:, None]
    z = marginal.value(scores)
    assert len(calls) < 20
    attained = (np.abs(z) > 1e-290) & (np.abs(z) < 1e290) & (np.abs(z - 1) > 1e-6)
    np.testing.assert_allclose(marginal.score(z)[attained], scores[attained], atol=1e-8)
