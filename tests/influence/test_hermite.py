"""The errors of the Hermite series' curves."""

import numpy as np

from pymc_sensitivity.influence.estimators.expansion import Coefficients
from pymc_sensitivity.influence.estimators.hermite import TERMS, HermiteBasis, hermite_estimates
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.monte_carlo import Batches


def test_a_curves_error_is_that_of_its_batches_curves_out_to_its_ends():
    rng = np.random.default_rng(0)
    spread = BatchMoments.of(rng.normal(0.5, 0.4, (4000, 1)), Batches.of(4, 1000))
    basis = HermiteBasis.matching(spread)

    def estimates(by_batch):
        return hermite_estimates(basis, Coefficients(by_batch), spread, 0.01)

    # Every term is clear of its noise, so none is shrunk.
    by_batch = rng.normal(1, 0.01, (16, TERMS, 2, 1))
    each = np.array([estimates(np.stack([one] * 8)).curve for one in by_batch])
    scatter = each.std(axis=0, ddof=1) / 4
    np.testing.assert_allclose(estimates(by_batch).curve_mcse, scatter, rtol=1e-3)
