"""What `prior_blocks` makes of whole models."""

import warnings

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.priors.blocks import NotAssessed
from pymc_sensitivity.model.priors.catalogue import prior_blocks
from tests.model.priors.prior_cases import COV
from tests.traces import posterior_of, trace, trace_of

RNG = np.random.default_rng(0)
ALL = slice(None)


def by_name(model):
    return {block.variable: block for block in prior_blocks(model)}


def scores_of(noise, fit):
    return noise.marginal.score(noise.draws(fit, ALL))


def test_centred_noise_is_the_non_centred_variable():
    mu, tau, z = RNG.normal(size=40), RNG.gamma(2, size=40), RNG.standard_t(4, size=(40, 3))
    with pm.Model() as model:
        pm.StudentT("x", nu=4, mu=pm.Normal("mu"), sigma=pm.HalfNormal("tau"), shape=3)
    x = mu[:, None] + tau[:, None] * z
    fit, block = bind(trace_of(model, mu=mu, tau=tau, x=x), model), by_name(model)["x"]
    assert (block.family, block.perturbed) == ("StudentT(4, mu, tau)", "noise")
    np.testing.assert_allclose(block.elements.draws(fit, ALL), z)
    np.testing.assert_allclose(block.elements.marginal.logpdf(z), stats.t.logpdf(z, 4))
    location, scale = fit.evaluate(block.affine)
    np.testing.assert_allclose(location + scale * z, x)
    copied_block, copied_fit = cloudpickle.loads(cloudpickle.dumps((block, fit)))
    np.testing.assert_allclose(copied_block.elements.draws(copied_fit, ALL), z)


def test_a_lazy_trace_gives_the_same_noise():
    pytest.importorskip("dask")
    draws = {"s": RNG.gamma(2, size=(40, 3)), "x": RNG.normal(size=(40, 2, 3))}
    draws["z"] = draws["x"] - draws["x"].mean(-1, keepdims=True)
    with pm.Model() as model:
        s = pm.HalfNormal("s", shape=3)
        pm.Normal("x", np.array([[1.0], [2.0]]), s)
        pm.ZeroSumNormal("z", s[0], shape=(2, 3))
    posterior = posterior_of(model, draws)
    eager, lazy = (bind(trace(posterior=group), model) for group in (posterior, posterior.chunk()))
    for block in prior_blocks(model, ["x", "z"]):
        for noise in (block.elements, block.pool.noise):
            chosen = np.array([3, 1])
            np.testing.assert_allclose(
                noise.draws(lazy, chosen), noise.draws(eager, ALL)[:, chosen]
            )


def test_unequal_priors_are_pooled_in_their_noise():
    x = RNG.gamma(2, size=(40, 2))
    with pm.Model() as model:
        pm.Laplace("x", [0, 1], [2, 100])
        pm.Gamma("y", [1, 5], 1)
    fit, blocks = bind(trace_of(model, x=x, y=x), model), by_name(model)
    np.testing.assert_allclose(blocks["x"].pool.noise.draws(fit, ALL), (x - [0, 1]) / [2, 100])
    expected = stats.norm.ppf(stats.gamma.cdf(x, [1, 5]))
    np.testing.assert_allclose(blocks["y"].pool.noise.draws(fit, ALL), expected)


def test_data_as_hyperparameters_initval_and_nested_models():
    with pm.Model() as model, pm.Model("sub"):
        pm.Uniform("x", -100, pm.Data("top", 120), initval=3)
    (block,) = prior_blocks(model)
    assert (block.variable, block.family) == ("sub::x", "Uniform(-100, 120)")
    assert block.elements.marginal.value(np.zeros((1, 1))) == pytest.approx(10)
    pm.set_data({"sub::top": 200}, model=model)
    assert prior_blocks(model)[0].elements.marginal.support[1] == 200


def test_an_observed_parent_stands_for_its_data():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("w", observed=[1.0, 2.0]), 2)
    x = RNG.normal(size=(40, 2))
    fit = bind(trace_of(model, x=x), model)
    np.testing.assert_allclose(scores_of(by_name(model)["x"].elements, fit), (x - [1, 2]) / 2)


@pytest.mark.filterwarnings("ignore:Data in")
def test_what_is_not_a_proper_prior_is_listed_with_its_reason():
    with pm.Model() as model:
        pm.Flat("flat")
        pm.HalfFlat("half", shape=2)
        pm.DiracDelta("fixed", 2.0)
        pm.Normal("empty", shape=0)
        pm.Normal("y", observed=np.array([1, np.nan]))
        pm.MvNormal("v", np.zeros(3), COV, observed=np.array([1, np.nan, 0]))
        pm.Simulator("simulated", lambda rng, size: rng.normal(size=size))
        pm.ICAR("islands", np.kron(np.eye(2, dtype=int), [[0, 1], [1, 0]]))
    words = ["improper", "improper", "constant", "no elements", "imputed", "imputed"]
    for block, word in zip(prior_blocks(model), [*words, "no density", "connected"], strict=True):
        assert isinstance(block, NotAssessed)
        assert word in block.reason


def test_a_flat_prior_between_two_bounds_is_uniform():
    with pm.Model() as model:
        pm.Flat("x", transform=transforms.Interval(1, 5))
    marginal = prior_blocks(model)[0].elements.marginal
    assert marginal.logpdf(np.array([[2.0]])) == pytest.approx(-np.log(4))


def test_a_series_has_a_start_and_innovations():
    with pm.Model() as model:
        pm.GaussianRandomWalk("x", sigma=2, init_dist=pm.Flat.dist(), shape=4)
        pm.AR("y", [0.5], sigma=1, init_dist=pm.Normal.dist(0, 10), shape=(2, 3))
    flat_start, steps, start, innovations = prior_blocks(model)
    assert "start of the series" in flat_start.reason
    assert (steps.positions.tolist(), steps.random_effect) == ([1, 2, 3], True)
    assert (start.positions.tolist(), start.family, start.pool) == ([0, 3], "Normal(0, 10)", None)
    assert innovations.positions.tolist() == [1, 2, 4, 5]


def test_lkj_rows_are_the_models_own_deterministics():
    with pm.Model() as model:
        pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.Exponential.dist([1, 2, 3]))
    fit = bind(trace_of(model, c=RNG.uniform(0.2, 1, (40, 6))), model)
    sds, correlations = prior_blocks(model)
    assert correlations.labels == ("c_corr[0, 1]", "c_corr[0, 2]", "c_corr[1, 2]")
    np.testing.assert_allclose(sds.elements.draws(fit, ALL), fit.values("c_stds"))
    np.testing.assert_allclose(
        correlations.elements.draws(fit, ALL), fit.values("c_corr")[:, [1, 2, 5]]
    )


def test_a_mixture_of_multivariates_has_mixed_marginals_and_no_pool():
    with pm.Model() as model:
        pm.Mixture("x", [0.3, 0.7], pm.MvNormal.dist(np.array([[0, 1, 2], [5, 4, 3]]), COV))
    (block,), z, sd = prior_blocks(model), RNG.normal(2, 2, (5, 3)), np.sqrt(np.diag(COV))
    expected = 0.3 * stats.norm.pdf(z, [0, 1, 2], sd) + 0.7 * stats.norm.pdf(z, [5, 4, 3], sd)
    np.testing.assert_allclose(np.exp(block.elements.marginal.logpdf(z)), expected, rtol=1e-6)
    assert block.pool is None


def test_transforms_that_change_the_prior_are_noted():
    with pm.Model() as model:
        parent = pm.Normal("parent")
        pm.Normal("ordered", parent, shape=3, transform=transforms.ordered)
        pm.HalfNormal("chained", shape=3, transform=transforms.ordered)
        pm.Normal("positive", transform=transforms.log)
        pm.HalfNormal("cut", default_transform=transforms.Interval(0, 2))
        pm.Uniform("narrower", 0, 5, default_transform=transforms.Interval(1, 2))
        pm.Normal("zero_sum", shape=3, transform=transforms.ZeroSumTransform([-1]))
        pm.Gamma("softplus", pt.exp(parent), 1, default_transform=transforms.log_exp_m1)
        pm.Uniform("moving", parent, 10)
        pm.Truncated("truncated", pm.Cauchy.dist(parent, 1), upper=parent)
        pm.Mixture("mixed", [0.5, 0.5], [pm.HalfNormal.dist(), pm.Exponential.dist(1)])
        pm.Mixture(
            "simplices", [0.5, 0.5], [pm.Dirichlet.dist([1, 2, 3]), pm.Dirichlet.dist([3, 1, 1])]
        )
        pm.Beta("untransformed", 2, 2, default_transform=None)
    blocks = by_name(model)
    declared = [name for name, block in blocks.items() if block.perturbed == "declared density"]
    assert declared == ["parent", "ordered", "chained", "positive", "cut", "narrower", "zero_sum"]
    assert "an ordered transform on ordered" in blocks["parent"].note
    assert blocks["ordered"].affine is None


def test_prior_potentials_are_told_from_likelihood_ones():
    data = np.array([0.3, 1.2, 2.0])
    with pm.Model() as model:
        smooth = pm.Normal("smooth", 0, pm.HalfNormal("scale"), shape=3)
        pm.Normal("child", smooth)
        pm.Potential("penalty", -((smooth[[0, 1]] - smooth[[1, 2]]) ** 2).sum())
        pm.Potential("likelihood", pm.logp(pm.Normal.dist(pm.Normal("mean")), data))
        pm.Potential("censored", -pm.HalfNormal("rate") * pm.Data("times", data))
    perturbed = {name: block.perturbed for name, block in by_name(model).items()}
    assert perturbed == {
        "scale": "declared density",
        "smooth": "declared density",
        "child": "noise",
        "mean": "marginal",
        "rate": "marginal",
    }


def test_named_dims_in_any_order():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import pymc.dims as pmd
    if not hasattr(pmd, "Censored"):
        pytest.skip("pymc.dims has no Censored in PyMC 5.28.0")
    with pm.Model(coords={"g": range(3), "h": range(2)}) as model:
        s = pmd.HalfStudentT("s", 3, 2, dims="h")
        mu = pmd.Normal("mu", dims="g")
        pmd.Normal("x", mu, s, dims=("h", "g"))
        pmd.Normal("y", mu, s, dims=("g", "h"))
        pmd.ZeroSumNormal("z", sigma=s, core_dims="g", dims=("g", "h"))
        pmd.Censored("c", pmd.Normal.dist(mu, 1), lower=-50, dims="g")
        pmd.Uniform("u", 0, 4, dims="h")
    s, mu, x = RNG.gamma(2, size=(40, 2)), RNG.normal(size=(40, 3)), RNG.normal(size=(40, 2, 3))
    x -= x.mean(-1, keepdims=True)
    y = x.swapaxes(1, 2)
    draws = {"s": s, "mu": mu, "x": x, "y": y, "z": y, "c": x[:, 0], "u": s * 0 + 1}
    fit, blocks = bind(trace_of(model, **draws), model), by_name(model)
    noise = (x - mu[:, None]) / s[..., None]
    expected = {
        "s": stats.norm.ppf(2 * stats.t.cdf(s / 2, 3) - 1),
        "x": noise,
        "y": noise.swapaxes(1, 2),
        "z": y / s[:, None] / np.sqrt(2 / 3),
        "c": x[:, 0] - mu,
        "u": np.full((40, 2), stats.norm.ppf(0.25)),
    }
    for name, scores in expected.items():
        block = blocks[name]
        flat = scores.reshape(40, -1)[:, ALL if block.positions is None else block.positions]
        np.testing.assert_allclose(scores_of(block.elements, fit), flat, atol=1e-6, err_msg=name)
        assert block.perturbed != "declared density"
    assert "randomised" in blocks["c"].note


def test_an_unknown_name_is_refused():
    with pm.Model() as model:
        pm.Normal("tau")
    with pytest.raises(SensitivityError, match="'tua' is not a free variable"):
        prior_blocks(model, ["tua"])
