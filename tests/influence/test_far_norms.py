import numpy as np
import pytest
from scipy import stats

import pymc_sensitivity as pms
from tests.oracles.unscaled import Unscaled


def row(data, **options):
    chosen = {"var_names": "sigma", "prior_var_names": "mu", "extend_inferencedata": False}
    return pms.compute_sensitivity(data.trace(), model=data.model, **chosen, **options).squeeze()


@pytest.mark.parametrize("data", [Unscaled(11, n=12), Unscaled(13, 0.2, 9, 0.05), Unscaled(25)])
def test_the_norm_under_an_absorbed_conflict(data):
    weights = data.posterior()
    ratio = np.exp(data.log_likelihood - data.log_evidence()) / (data.mu[1] - data.mu[0])
    exact = np.sqrt(weights @ (ratio * (data.sigma - weights @ data.sigma) ** 2))
    got = row(data)
    assert got["reliable"] and abs(got["norm"] - exact) < 3 * got["norm_mcse"] < 0.1 * exact


def test_the_draws_alone_cannot_vouch_for_it():
    got = row(Unscaled(11, n=12), method="series")
    assert not got["reliable"] and "was not followed" in got["reason"].item()


def test_a_mode_that_the_chains_missed():
    data = Unscaled(9, 0.1, 8, 0.01)
    assert data.posterior()[data.mu > 7].sum() > 0.3
    near = np.where(data.mu < 5, data.posterior(stats.norm), 0)
    data.posterior = lambda: near / near.sum()
    got = row(data)
    assert not got["reliable"] and "second mode" in got["reason"].item()
