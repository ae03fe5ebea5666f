from types import SimpleNamespace

import numpy as np
import pytest
from scipy import signal

from pymc_sensitivity.stats.importance import smooth
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.reweight import Targets, shifts_under

pytestmark = pytest.mark.filterwarnings("error")
BATCHES = Batches.of(4, 1000)


def reweighted_shifts(log_weights, targets):
    weights = smooth(log_weights, Batches.of(1, log_weights.shape[1]))
    shift, mcse = shifts_under(weights.values, targets)
    return SimpleNamespace(shift=shift, mcse=mcse, **vars(weights))


def shifts(log_weights, x):
    return reweighted_shifts(np.atleast_2d(log_weights), Targets.of(x[:, None], BATCHES))


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_numpy(seed):
    x = np.random.default_rng(seed).gamma(2, size=4000)
    weights = 1.5 + np.tanh(seed - x)
    mean = np.average(x, weights=weights)
    sd = np.sqrt(np.average((x - mean) ** 2, weights=weights))
    ends = np.quantile(x, [0.025, 0.975], weights=weights, method="inverted_cdf")
    found = shifts(np.log(weights), x).shift[0, 0]
    np.testing.assert_allclose(found[:2], [mean - x.mean(), sd - x.std()], atol=1e-5)
    np.testing.assert_allclose(found[2:], ends - np.quantile(x, [0.025, 0.975]), atol=0.05)


@pytest.mark.parametrize(("tilt", "correlation"), [(0.01, 0), (0.5, 0), (0.5, 0.7)])
def test_two_errors_cover_the_truth(tilt, correlation):
    noise = np.random.default_rng(0).normal(size=(150, 4000)) * np.sqrt(1 - correlation**2)
    found = [shifts(tilt * x, x) for x in signal.lfilter([1], [1, -correlation], noise)]
    covered = [np.abs(f.shift - [tilt, 0, tilt, tilt]) < 2 * f.mcse for f in found]
    assert np.mean(covered, axis=0).min() > 0.8
    assert 0.88 < np.mean(covered) < 0.98


def test_trust():
    x = np.random.default_rng(1).normal(size=4000)
    spoilt = np.where(np.arange(4000) == 7, np.nan, 0)
    cut = [np.where(x > edge, 0, -np.inf) for edge in (1, 3, 9)]
    found = shifts([0 * x, x, 4 * x, *cut, spoilt], x)
    assert found.trusted.tolist() == [True, True, False, True, False, False, False]
    assert found.pareto_k[1] < 0.5 < 0.7 < found.pareto_k[2]
    np.testing.assert_allclose(found.shift[0], 0, atol=1e-6)
    np.testing.assert_allclose(found.mcse[0], 0, atol=1e-6)
    assert found.shift[3, 0, 0] == pytest.approx(x[x > 1].mean() - x.mean(), rel=1e-5)
    assert np.isnan(found.shift[-2:]).all()


@pytest.mark.parametrize("n", [3, 4, 10, 30])
def test_a_handful_of_draws_is_no_error(n):
    x = np.random.default_rng(2).normal(size=(n, 1))
    found = reweighted_shifts(0.1 * x.T, Targets.of(x, Batches.of(1, n)))
    assert found.shift[0, 0, 0] > 0
