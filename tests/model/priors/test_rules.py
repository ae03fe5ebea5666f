"""Every rule gives scores that are N(0, 1) under the prior, and marginals that agree with PyMC."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.catalogue import prior_blocks
from pymc_sensitivity.stats.marginals.tails import score_within_step
from tests.model.priors.prior_cases import ARGUMENTS, NOT_SWEPT, UNIVARIATE, model_of, prior_draws
from tests.traces import trace_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def scores_of(noise, fit):
    z = noise.draws(fit, slice(None))
    assert z.shape == (fit.n_rows, noise.size)
    last = np.array([noise.size - 1])
    np.testing.assert_allclose(noise.draws(fit, last), z[:, last], rtol=1e-6, atol=1e-6)
    if noise.marginal.discrete:
        return score_within_step(noise.marginal, z, np.random.default_rng(99).random(z.shape))
    return noise.marginal.score(z)


def assert_standard_normal(scores):
    assert stats.kstest(scores, "norm", axis=0, method="asymp").pvalue.min() > 1e-4


def test_no_distribution_is_missed():
    assert set(pm.distributions.__all__) == ARGUMENTS.keys() | NOT_SWEPT.keys()


@pytest.mark.parametrize("random_parent", [False, True], ids=["fixed", "random"])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_scores_are_standard_normal_under_the_prior(name, random_parent):
    model = model_of(name, random_parent)
    fit = bind(trace_of(model, **prior_draws(name, random_parent)), model)
    for block in prior_blocks(model, ["x"]):
        assert isinstance(block, PriorBlock), block
        scores = scores_of(block.elements, fit)
        assert_standard_normal(scores)
        if random_parent:  # They are so at each value of the parent, too.
            assert_standard_normal(scores[fit.values("a")[:, 0] > 2])
        if block.pool is not None:
            pooled = scores_of(block.pool.noise, fit)
            assert_standard_normal(pooled)
            for feature in (pooled, np.abs(pooled)):
                correlation = np.corrcoef(feature.T) - np.eye(pooled.shape[1])
                assert np.abs(correlation).max() < 4.5 / np.sqrt(len(pooled))
            if block.pool.shares_scores:
                np.testing.assert_allclose(pooled, scores, atol=1e-6)


@pytest.mark.parametrize("name", UNIVARIATE)
def test_marginal_has_pymcs_density_and_inverts_its_score(name):
    model = model_of(name)
    (block,) = prior_blocks(model)
    marginal, scores = block.elements.marginal, np.linspace(-5, 5, 41)[:, None]
    z = marginal.value(scores)
    if marginal.discrete:
        cdf, before = (np.exp(marginal.log_tails(point)[0]) for point in (z, z - 1))
        assert (before < stats.norm.cdf(scores)).all()
        assert (stats.norm.cdf(scores) <= cdf + 1e-12).all()
    else:
        np.testing.assert_allclose(marginal.score(z), scores, atol=1e-5)
    if block.perturbed == "marginal":
        inner = z[8:-8]
        expected = constant_value(pm.logp(model["x"], inner.astype(model["x"].dtype)))
        np.testing.assert_allclose(marginal.logpdf(inner), expected, rtol=1e-5, atol=1e-5)
