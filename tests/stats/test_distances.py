import numpy as np
import pytest
from scipy.signal import lfilter

from pymc_sensitivity.stats.distances import total_variation
from pymc_sensitivity.stats.monte_carlo import Batches, batch_numbers
from tests.oracles.normal_chain import normal_total_variation

N, REPEATS = 2000, 150
BATCH = batch_numbers(Batches.of(4, N // 4))


def chains(rng, rho):
    noise = rng.normal(size=(N + 50, REPEATS))
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=0)[50:]


def two_samples(first, second):
    own = (np.arange(2 * N) < N).astype(float)
    return total_variation(np.vstack([first, second]), own, 1 - own, np.tile(BATCH, 2))


def assert_honest(estimates, exact):
    value, mcse = np.hstack([(e.value, e.mcse) for e in estimates])
    assert 0.88 <= (np.abs(value - exact) <= 2 * mcse).mean() <= 0.995
    assert abs(value.mean() - exact) < (0.8 if exact == 0 else 0.3) * mcse.mean()


@pytest.mark.parametrize(
    ("shift", "scale", "rho"), [(0, 1, 0), (0, 1, 0.7), (0.15, 1, 0), (0.5, 1, 0.7), (0, 3, 0)]
)
def test_two_samples_have_honest_errors_and_little_bias(shift, scale, rho):
    rng = np.random.default_rng(1)
    estimate = two_samples(chains(rng, rho), shift + scale * chains(rng, rho))
    assert_honest([estimate], normal_total_variation(0, 1, shift, scale))


@pytest.mark.parametrize("correlation", [0, 0.1, 1])
def test_reweighting_has_honest_errors_and_little_bias(correlation):
    rng = np.random.default_rng(2)
    estimates = []
    for tilted, rest in zip(chains(rng, 0).T, chains(rng, 0).T, strict=True):
        values = correlation * tilted + np.sqrt(1 - correlation**2) * rest
        estimates.append(total_variation(values[:, None], np.ones(N), np.exp(0.6 * tilted), BATCH))
    assert_honest(estimates, normal_total_variation(0, 1, 0.6 * correlation, 1))


def test_discrete_values_are_compared_value_by_value():
    rng = np.random.default_rng(3)
    first, second = (rng.choice(4, (N, REPEATS), p=p) for p in ([0.25] * 4, [0.3, 0.2, 0.3, 0.2]))
    assert_honest([two_samples(first, second)], 0.1)


def test_the_extremes():
    values = np.random.default_rng(4).normal(size=(N, 1))
    assert two_samples(values, values).value == 0
    assert two_samples(values, values + 50).value == pytest.approx(1)
