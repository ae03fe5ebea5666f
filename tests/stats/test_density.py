import numpy as np
import pytest
from scipy import stats

from pymc_sensitivity.stats.density import density_curve


@pytest.mark.parametrize("target", [stats.norm(1, 0.7), stats.halfnorm(0, 1.5), stats.gamma(4)])
def test_weighted_draws_give_the_targets_density(target):
    proposal = stats.t(4, target.mean(), 1.5 * target.std())
    draws = proposal.rvs(40_000, random_state=0)
    draws = draws[draws > target.support()[0]]
    weights = target.pdf(draws) / proposal.pdf(draws)
    quantiles = target.ppf([0.05, 0.5, 0.95])
    first, last, density = density_curve(draws, weights / weights.mean(), quantiles, 0.9)
    truth = target.pdf(np.linspace(first, last, len(density)))
    np.testing.assert_allclose(density, truth, atol=0.05 * truth.max())


def test_a_constant_has_no_curve():
    assert density_curve(np.ones(100), None, np.ones(3), 0.95) is None
