import numpy as np
import pytest

from pymc_sensitivity.stats.whitening.bend import Bend
from pymc_sensitivity.stats.whitening.centring import Centring, ScaledNoise
from pymc_sensitivity.stats.whitening.linear import Linear
from pymc_sensitivity.stats.whitening.preconditioner import Preconditioner, Structure
from pymc_sensitivity.stats.whitening.skew import Skew
from pymc_sensitivity.stats.whitening.stage import seen_through

FIRST, OTHERS = np.array([0]), np.arange(1, 4)


def pinned_effects(rng, bounded):
    """Exact draws of a scale's coordinate and of noise whose effects are N(2, 0.1)."""
    first = rng.normal(size=(500, 1))
    scale = 1 / (1 + np.exp(-first)) if bounded else np.exp(first)
    noise = rng.normal(2, 0.1, (500, 3)) / scale
    slopes = (2 - scale * noise) / 0.01 * scale
    own = (3 + (slopes * noise).sum(axis=1, keepdims=True)) * (1 - scale if bounded else 1) - first
    return np.hstack([first, noise]), np.hstack([own, slopes])


def curved_funnel(rng):
    """Three coordinates whose centre is quadratic in the first, and whose sum spreads with it."""
    first, white = rng.normal(0, 1, (2000, 1)), rng.normal(size=(2000, 3))
    axes = np.linalg.qr(np.c_[np.ones(3), np.eye(3)[:, :2]])[0].T
    rates = np.array([0.5, 0, 0])
    sd = 0.2 * np.exp(first * rates)
    slopes = -white / sd @ axes
    own = (white**2 - 1) @ rates[:, None] - 0.2 * first * slopes.sum(axis=1, keepdims=True) - first
    return np.hstack([first, 0.1 * first**2 + white * sd @ axes]), np.hstack([own, slopes])


def divergence(metric, points, gradients):
    return np.add(*seen_through(metric, points, gradients)).var(axis=0).sum()


@pytest.mark.parametrize("bounded", [False, True])
def test_every_stage_is_a_bijection_with_the_jacobian_and_gradient_that_it_states(bounded):
    rng = np.random.default_rng(0)
    points, gradients = pinned_effects(rng, bounded)
    stages = [
        Centring.fit(points, gradients, [ScaledNoise(0, OTHERS, bounded)]),
        Bend.fit(*curved_funnel(rng), np.arange(2)),
        Skew.fit(rng.gamma(3, size=(500, 4)) - 3, np.arange(2)),
        Linear.fit(*curved_funnel(rng)),
    ]
    for stage in (*stages, Preconditioner(tuple(stages))):
        inner, outer_slopes = rng.normal(size=(2, 20, 4))
        mapped = stage.forward(inner)
        np.testing.assert_allclose(stage.inverse(mapped.points), inner, atol=1e-8)
        ups, downs = ([stage.forward(inner + h * row) for row in np.eye(4)] for h in (1e-6, -1e-6))
        pairs = list(zip(ups, downs, strict=True))
        jacobian = np.stack([up.points - down.points for up, down in pairs], axis=1) / 2e-6
        assert np.ptp(np.linalg.slogdet(jacobian)[1] - mapped.log_jacobian) < 1e-5
        own = np.transpose([up.log_jacobian - down.log_jacobian for up, down in pairs]) / 2e-6
        expected = np.einsum("nij,nj->ni", jacobian, outer_slopes) + own
        np.testing.assert_allclose(mapped.pull_back(outer_slopes), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("bounded", [False, True])
def test_pinned_effects_are_centred_wholly(bounded):
    draws = pinned_effects(np.random.default_rng(0), bounded)
    centring = Centring.fit(*draws, [ScaledNoise(0, OTHERS, bounded)])
    np.testing.assert_allclose(centring.powers[0, 1:], -1, atol=0.02)


def test_a_curved_funnel_is_straightened_for_draws_that_it_was_not_fitted_to():
    rng = np.random.default_rng(0)
    fitted, fresh = curved_funnel(rng), curved_funnel(rng)
    plain, bent = (
        Preconditioner.fit(*fitted, Structure(hyperparameters=own)) for own in (FIRST[:0], FIRST)
    )
    assert divergence(bent, *fresh) < divergence(plain, *fresh) / 5


def test_the_logarithm_of_a_half_normal_is_evened_out():
    points = np.log(np.abs(np.random.default_rng(0).normal(size=(2000, 1))))
    draws = points, 1 - np.exp(2 * points)
    plain, even = (
        Preconditioner.fit(*draws, Structure(transformed=own)) for own in (FIRST[:0], FIRST)
    )
    assert divergence(even, *draws) < divergence(plain, *draws) / 3


def test_a_normal_gets_the_linear_map_alone():
    points = np.random.default_rng(0).normal(size=(1000, 4))
    structure = Structure((ScaledNoise(0, OTHERS),), FIRST, FIRST)
    assert len(Preconditioner.fit(points, -points, structure).stages) == 1


@pytest.mark.parametrize("distinct", [1, 2, 5])
@pytest.mark.parametrize("size", [1e-60, 1, 1e60])
def test_few_distinct_points_of_any_size_still_give_a_bijection(distinct, size):
    rng = np.random.default_rng(distinct)
    points, gradients = rng.standard_t(2, (2, distinct, 4))[:, np.arange(512) % distinct]
    with np.errstate(all="ignore"):
        metric = Preconditioner.fit(points * size, gradients / size, Structure((), FIRST, FIRST))
        again = metric.forward(metric.inverse(points * size)).points
    np.testing.assert_allclose(again / size, points, atol=1e-6)
