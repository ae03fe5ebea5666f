import json

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_sensitivity as pms
from tests.traces import trace_of

N = 20_000


def assert_close(result, hyperparameter, quantity, exact, precision=0.1):
    pair = result.sel(hyperparameter=hyperparameter, quantity=quantity)
    assert pair["reliable"], pair["reason"].item()
    assert abs(pair["derivative"] - exact) < 4 * pair["derivative_mcse"] + 1e-9
    assert pair["derivative_mcse"] < precision * abs(exact) + 1e-9


def slope(function, at, step=1e-4):
    return (function(at + step) - function(at - step)) / (2 * step)


def normal_fit(seed=0, n=N, **prior):
    """Prior N(1, 2), one observation of 4 with sd 1: the posterior is N(3.4, variance 0.8)."""
    with pm.Model() as model:
        given = {name: value() if callable(value) else value for name, value in prior.items()}
        pm.Normal("y", pm.Normal("mu", **given), 1, observed=4.0)
    return trace_of(model, mu=np.random.default_rng(seed).normal(3.4, 0.8**0.5, n)), model


def normal_mean(mu=1.0, sigma=2.0):
    return (mu / sigma**2 + 4) / (1 / sigma**2 + 1)


def test_normal_prior_in_the_form_that_was_written():
    idata, model = normal_fit(mu=1, sigma=2)
    result = pms.hyperparameter_sensitivity(idata, model=model)
    assert list(result["hyperparameter"].values) == ["mu.mu", "mu.sigma"]
    assert_close(result, "mu.mu", "mu", 0.2)
    assert_close(result, "mu.sigma", "mu", slope(lambda s: normal_mean(sigma=s), 2))
    assert result["step"].values.tolist() == [2, 2]
    assert result["shift_sds"][0, 0] == pytest.approx(0.2 * 2 / 0.8**0.5, rel=0.05)

    idata, model = normal_fit(mu=1, tau=0.25)
    result = pms.hyperparameter_sensitivity(idata, model=model, prior_var_names="mu.tau")
    assert result["value"].values.tolist() == [0.25]
    assert_close(result, "mu.tau", "mu", slope(lambda t: normal_mean(sigma=t**-0.5), 0.25))


def test_two_errors_cover_the_truth_about_95_times_in_100():
    exact, covered = slope(lambda s: normal_mean(sigma=s), 2), []
    _, model = normal_fit(mu=1, sigma=2)
    for seed in range(80):
        idata = trace_of(model, mu=np.random.default_rng(seed).normal(3.4, 0.8**0.5, 2000))
        result = pms.hyperparameter_sensitivity(idata, model=model, prior_var_names="mu.sigma")
        covered.append(abs(result["derivative"] - exact) < 2 * result["derivative_mcse"])
    assert 0.87 < np.mean(covered) < 1


@pytest.mark.parametrize(
    ("prior", "exact"),
    [
        (lambda: pm.Gamma("rate", 1, 2), {"rate.alpha": 1 / 3, "rate.beta": -6 / 9}),
        (lambda: pm.Exponential("rate", 2), {"rate.lam": -6 / 9}),
        (lambda: pm.Exponential("rate", scale=0.5), {"rate.scale": 6 / 9 * 4}),
    ],
)
def test_rates_are_rates_and_scales_are_scales(prior, exact):
    with pm.Model() as model:
        pm.Poisson("y", prior(), observed=5)
        idata = trace_of(model, rate=np.random.default_rng(1).gamma(6, 1 / 3, N))
        result = pms.hyperparameter_sensitivity(idata)
    assert list(result["hyperparameter"].values) == list(exact)
    for name, value in exact.items():
        assert_close(result, name, "rate", value)


@pytest.mark.parametrize("value", [2, 2.0])
def test_data_keeps_its_name_and_sums_over_its_uses(value):
    with pm.Model() as model:
        width = pm.Data("width", value)
        pm.Normal("y", pm.Normal("mu", width / 2, width), 1, observed=4.0)
    idata, _ = normal_fit(mu=1, sigma=2)
    result = pms.hyperparameter_sensitivity(idata, model=model, prior_var_names="mu")
    assert list(result["hyperparameter"].values) == ["width"]
    assert_close(result, "width", "mu", slope(lambda s: normal_mean(s / 2, s), 2))


def test_non_centred_data_gives_the_centred_answer():
    with pm.Model() as model:
        width = pm.Data("width", 2.0)
        mu = pm.Deterministic("mu", 1 + width * pm.Normal("z"))
        pm.Normal("y", mu, 1, observed=4.0)
    idata, _ = normal_fit(mu=1, sigma=2)
    extra = {"twice": lambda posterior: 2 * posterior["mu"], "high": mu > 3}
    result = pms.hyperparameter_sensitivity(idata, model=model, var_names="mu", quantities=extra)
    exact = slope(lambda s: normal_mean(sigma=s), 2)
    assert_close(result, "width", "mu", exact)
    assert_close(result, "width", "twice", 2 * exact)
    above = slope(lambda s: stats.norm.sf(3, normal_mean(sigma=s), (1 + s**-2) ** -0.5), 2)
    assert_close(result, "width", "high", above, precision=0.2)


def truncated(lower=0.0, upper=2.0, loc=1.5, scale=1.0):
    return stats.truncnorm((lower - loc) / scale, (upper - loc) / scale, loc, scale)


def test_bounds_that_bind_get_their_boundary_term():
    with pm.Model() as model:
        x = pm.Uniform("x", 0, pm.Data("top", 2.0))
        pm.Normal("y", x, 1, observed=1.5)
        idata = trace_of(model, x=truncated().rvs(2 * N, random_state=0))
        result = pms.hyperparameter_sensitivity(idata, var_names="x", quantities={"low": x < 1})
    assert_close(result, "x.lower", "x", slope(lambda a: truncated(lower=a).mean(), 0))
    assert_close(result, "top", "x", slope(lambda b: truncated(upper=b).mean(), 2))
    assert_close(result, "top", "low", slope(lambda b: truncated(upper=b).cdf(1), 2))


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.TruncatedNormal("x", 1, 2, lower=3),
        lambda: pm.Truncated("x", pm.StudentT.dist(1e7, mu=1, sigma=2), lower=3),
    ],
)
def test_truncated_priors(prior):
    def posterior(lower=3.0, mu=1.0):
        return truncated(lower, np.inf, normal_mean(mu), 0.8**0.5)

    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=4.0)
        idata = trace_of(model, x=posterior().rvs(N, random_state=0))
        result = pms.hyperparameter_sensitivity(idata, prior_var_names=["x.mu", "x.lower"])
    assert_close(result, "x.lower", "x", slope(lambda a: posterior(lower=a).mean(), 3))
    assert_close(result, "x.mu", "x", slope(lambda m: posterior(mu=m).mean(), 1))


def test_a_bound_far_from_the_draws_does_nothing():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("x", -50, 50), 1, observed=0.0)
        idata = trace_of(model, x=np.random.default_rng(0).normal(size=4000))
        result = pms.hyperparameter_sensitivity(idata)
    assert result["reliable"].all()
    np.testing.assert_allclose(result["derivative"], 0, atol=1e-12)


def test_vector_and_matrix_hyperparameters():
    mu, cov, y = np.array([0.0, 1.0]), np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([3.0, -2.0])

    def mean(mu=mu, cov=cov):
        return mu + cov @ np.linalg.solve(cov + np.eye(2), y - mu)

    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        pm.Normal("y", pm.MvNormal("x", mu, cov, dims="arm"), 1, observed=y)
        spread = np.linalg.inv(np.linalg.inv(cov) + np.eye(2))
        idata = trace_of(model, x=np.random.default_rng(0).multivariate_normal(mean(), spread, N))
        result = pms.hyperparameter_sensitivity(idata)
    labels = ["x.mu[a]", "x.mu[b]", "x.cov[0, 0]", "x.cov[1, 0]", "x.cov[1, 1]"]
    assert list(result["hyperparameter"].values) == labels
    assert_close(result, "x.mu[b]", "x[b]", slope(lambda m: mean(mu=np.array([0, m]))[1], 1))
    off = 1 - np.eye(2)
    assert_close(result, "x.cov[1, 0]", "x[a]", slope(lambda c: mean(cov=cov + c * off)[0], 0))


def test_constants_are_found_inside_compound_priors():
    with pm.Model() as model:
        tau = pm.HalfStudentT("tau", 4, 2)
        pm.StudentT("effect", nu=1 + tau, mu=0, sigma=3 * tau, shape=3)
        pm.Mixture("blend", [0.3, 0.7], [pm.Normal.dist(1, 2), pm.Laplace.dist(0, 1)])
        pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(3))
        pm.GaussianRandomWalk("walk", sigma=tau, init_dist=pm.Normal.dist(0, 5), steps=3)
        pm.ZeroSumNormal("contrast", 2, shape=3)
        pm.Flat("anything")
    draws = pm.draw(model.free_RVs[:-1], 400, random_seed=0, mode="FAST_COMPILE")
    draws = {rv.name: x for rv, x in zip(model.free_RVs, draws, strict=False)}
    result = pms.hyperparameter_sensitivity(trace_of(model, **draws), model=model, var_names="tau")
    skipped = json.loads(result.attrs["not_assessed"])
    assert skipped.keys() - {"chol.eta"} == {"anything"}  # PyMC 5 needs eta to be a constant.
    assert {*result["hyperparameter_variable"].values, *skipped} >= {
        "tau.nu", "tau.sigma", "effect.nu.offset", "effect.mu", "effect.sigma.factor", "blend.w",
        "blend.comp_dists0.sigma", "blend.comp_dists1.b", "chol.eta", "chol.sd_dist.lam",
        "walk.init_dist.sigma", "walk.innovation_dist.mu", "contrast.sigma",
    }  # fmt: skip
    assert np.isfinite(result["derivative"]).all()


GRID = np.linspace(-7, 9, 800_001)


def on_a_grid(density, n=N, seed=0):
    """Draws at some value of a constant, and the posterior mean as a function of it."""

    def draws(at):
        cdf = np.cumsum(density(GRID, at))
        return np.interp(np.random.default_rng(seed).uniform(size=n), cdf / cdf[-1], GRID)

    return draws, lambda at: np.average(GRID, weights=density(GRID, at))


pdf = stats.norm.pdf
JUMPS = {
    "a step in the likelihood": (
        lambda h: pm.Normal("y", 2.0 * (pm.Normal("x") > h), 1, observed=2.0),
        lambda x, h: pdf(x) * pdf(2, 2.0 * (x > h)),
        0.001,
    ),
    "a wall in a Potential": (
        lambda h: pm.Potential("floor", pt.switch(pm.Normal("x") > h, 0, -1e10)),
        lambda x, h: pdf(x) * (x > h),
        -0.3,
    ),
    "both edges at once": (
        lambda h: pm.Normal("y", pm.Uniform("x", h, h + 2), 1, observed=1.5),
        lambda x, h: pdf(x, 1.5) * (x > h) * (x < h + 2),
        0.2,
    ),
    "an edge of a component": (
        lambda h: pm.Mixture("x", [0.7, 0.3], [pm.Uniform.dist(-1, h), pm.Normal.dist()]),
        lambda x, h: 0.7 * (x > -1) * (x < h) / (h + 1) + 0.3 * pdf(x),
        1.0,
    ),
}


@pytest.mark.filterwarnings("ignore:No safe default transform")
@pytest.mark.parametrize("case", JUMPS)
def test_a_finite_change_gives_what_the_gradient_misses(case):
    build, density, value = JUMPS[case]
    draws, mean = on_a_grid(density)
    with pm.Model() as model:
        build(pm.Data("h", value))
        result = pms.hyperparameter_sensitivity(
            trace_of(model, x=draws(value)), prior_var_names="h"
        )
    assert_close(result, "h", "x", slope(mean, value, 0.01))


def test_the_error_at_a_step_covers_its_bias():
    build, density, _ = JUMPS["a step in the likelihood"]
    draws, mean = on_a_grid(density, 30 * N)
    with pm.Model() as model:
        build(pm.Data("h", 0.5))
    results = [
        pms.hyperparameter_sensitivity(trace_of(model, x=x), model=model, prior_var_names="h")
        for x in np.split(draws(0.5), 30)
    ]
    found, errors = np.array(
        [[r[v].item() for r in results] for v in ("derivative", "derivative_mcse")]
    )
    misses = (found - slope(mean, 0.5, 0.01)) / errors
    assert abs(misses.mean()) < 0.6 and 0.6 < misses.std() < 1.3


def test_a_flat_beta_prior_has_derivatives():
    with pm.Model() as model:
        pm.Binomial("y", 7, pm.Beta("p", 1, 1), observed=5)
        idata = trace_of(model, p=np.random.default_rng(0).beta(6, 3, N))
        result = pms.hyperparameter_sensitivity(idata)
    assert_close(result, "p.alpha", "p", 3 / 81)
    assert_close(result, "p.beta", "p", -6 / 81)


def test_a_bound_where_the_density_is_too_steep_is_unreliable():
    with pm.Model() as model:
        pm.Truncated("x", pm.Gamma.dist(0.01, 1), lower=1e-7)
    law = stats.gamma(0.01)
    draws = law.ppf(np.random.default_rng(0).uniform(law.cdf(1e-7), 1, 2000))
    result = pms.hyperparameter_sensitivity(trace_of(model, x=draws), model=model)
    assert "do not settle" in result["reason"].sel(hyperparameter="x.lower").item()


def test_a_constant_that_moves_a_point_mass_is_listed():
    with pm.Model() as model:
        seen = pm.Normal.dist(pm.Normal("x"))
        pm.Censored("y", seen, pm.Data("limit", 0.0), None, observed=[0.0, 0.0, 1.0])
        idata = trace_of(model, x=np.random.default_rng(0).normal(-0.1, 0.55, 400))
        result = pms.hyperparameter_sensitivity(idata)
    assert json.loads(result.attrs["not_assessed"]).keys() == {"limit"}


def test_a_quantity_with_no_mean_has_no_derivative():
    idata, model = normal_fit(mu=1, sigma=2)
    ratio = {"ratio": 1 / (model["mu"] - 3.4)}
    result = pms.hyperparameter_sensitivity(idata, model=model, quantities=ratio)
    assert result["derivative"].isnull().all() and "no mean" in result["reason"].values[0, 0]


def test_named_axes():
    dims = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"arm": ["a"]}) as model:
        mu = dims.Normal("mu", dims.Data("centre", np.ones(1), dims="arm"), 2)
        pm.Normal("y", mu.values, 1, observed=[4.0])
        idata = trace_of(model, mu=np.random.default_rng(0).normal(3.4, 0.8**0.5, (N, 1)))
        result = pms.hyperparameter_sensitivity(idata)
    assert_close(result, "centre[a]", "mu[a]", 0.2)
    assert_close(result, "mu.sigma", "mu[a]", slope(lambda s: normal_mean(sigma=s), 2))


def test_bad_draws_and_quantities_are_unreliable():
    _, model = normal_fit(mu=1, sigma=2)
    apart = np.random.default_rng(0).normal(size=4000) + np.repeat([0, 0, 0, 5], 1000)
    mu = model["mu"]
    extra = {"fixed": pt.ones_like(mu), "undefined": pt.log(mu)}
    result = pms.hyperparameter_sensitivity(
        trace_of(model, mu=apart), model=model, var_names="mu", quantities=extra
    )
    assert not result["reliable"].any()
    for reason, word in zip(
        result["reason"].values[0], ["R-hat", "constant", "finite"], strict=True
    ):
        assert word in reason


def test_nothing_to_vary_and_misspelt_names_are_explained():
    with pm.Model() as model:
        pm.Flat("x")
    with pytest.raises(pms.SensitivityError, match="No constant"):
        pms.hyperparameter_sensitivity(trace_of(model, x=np.arange(400.0)), model=model)
    idata, model = normal_fit(mu=1, sigma=2)
    with pytest.raises(pms.SensitivityError, match=r"Did you mean 'mu\.sigma'"):
        pms.hyperparameter_sensitivity(idata, model=model, prior_var_names="mu.sigm")


def test_plot_draws_the_shifts_in_order_of_size():
    from matplotlib import pyplot

    idata, model = normal_fit(mu=1, sigma=2)
    result = pms.hyperparameter_sensitivity(idata, model=model)
    figure = pms.plot_hyperparameters(result, backend="matplotlib").viz["figure"].item()
    [axes] = figure.axes
    assert [text.get_text() for text in axes.get_yticklabels()] == [
        "mu.mu = 1 (per 2)",
        "mu.sigma = 2 (per 2)",
    ]
    np.testing.assert_allclose(axes.collections[0].get_offsets()[:, 0], result["shift_sds"][:, 0])
    pyplot.close(figure)
    with pytest.raises(pms.SensitivityError, match="hyperparameter_sensitivity returns"):
        pms.plot_hyperparameters(idata)
