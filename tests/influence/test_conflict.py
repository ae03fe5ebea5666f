import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_sensitivity as pms
from pymc_sensitivity.influence import conflict
from pymc_sensitivity.results.schema import CONFLICT_VARIABLES
from tests.calibration import conflict as simulation
from tests.oracles.unscaled import Unscaled
from tests.traces import trace_of

N = 4000


def check(model, idata=None, options=None, **draws):
    options = {"budget": 0, "extend_inferencedata": False} | (options or {})
    return pms.compute_sensitivity(idata or trace_of(model, **draws), model=model, **options)


def from_grid(grid, log_density):
    rng = np.random.default_rng(0)
    cells = rng.choice(grid, N, p=special.softmax(log_density))
    return cells + (grid[1] - grid[0]) * rng.uniform(-0.5, 0.5, N)


def normal(se, z, **options):
    """Independent normal means, whose data lie z prior predictive sds out."""
    y, variance = np.multiply(z, np.hypot(1, se)), se**2 / (1 + se**2)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 1, shape=np.shape(z)), se, observed=y)
    x = np.random.default_rng(0).normal(y * (1 - variance), variance**0.5, (N, *np.shape(z)))
    return check(model, x=x, options=options)


def controls(y, **options):
    with pm.Model() as model:
        pm.Binomial("y", 20, pm.Beta("p", 11, 32), observed=y)
    return check(model, p=np.random.default_rng(0).beta(11 + y, 52 - y, N), options=options)


@pytest.mark.parametrize(("se", "z"), [(0.05, 1), (0.3, -2.5), (1, 0.7), (1, 12), (10, -3.5)])
def test_a_normal_likelihood_has_its_exact_figures(se, z):
    got, y = normal(se, z).isel(prior=0), z * np.hypot(1, se)
    exact = 2 * stats.norm.sf(abs(z))
    assert abs(got["conflict_pvalue"] - exact) < 3 * got["conflict_pvalue_mcse"] + 0.005 * exact
    assert got["conflict_pvalue_mcse"] < 0.1 * exact
    assert got["conflict"] == (exact < 0.05)
    assert abs(got["data_share"] - 1 / (1 + se**2)) < 3 * got["data_share_mcse"] < 0.1
    assert abs(got["data_estimate"] - y) < 3 * got["data_estimate_mcse"] < 0.5 * se
    ends = [got["data_lower"], got["data_upper"]]
    assert ends == pytest.approx([y - 1.96 * se, y + 1.96 * se], abs=0.15 * se)


@pytest.mark.parametrize(("y", "cause"), [(6, "weak data"), (14, "conflict")])
def test_controls_under_a_historical_prior(y, cause):
    got, predictive = controls(y), stats.betabinom(20, 11, 32)
    mid_p = 2 * predictive.sf(y) + predictive.pmf(y)
    assert got["conflict_pvalue"].item() == pytest.approx(mid_p, rel=0.2)
    assert abs(got["conflict_pvalue"] - mid_p) < 2 * got["conflict_pvalue_mcse"] < 0.5 * mid_p
    assert got["data_estimate"].item() == pytest.approx(y / 20, abs=0.01)
    assert got["prior_upper"].item() == pytest.approx(stats.beta.ppf(0.975, 11, 32))
    table = pms.summary(got)
    assert list(table.columns[-2:]) == ["cause", "diagnosis"] and table["cause"].item() == cause


@pytest.mark.parametrize("y", [1, 2, 9])
def test_the_error_covers_the_approximation_for_a_small_count(y):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 6, 2), observed=y)
    got = check(model, rate=np.random.default_rng(0).gamma(6 + y, 1 / 3, N)).isel(prior=0)
    below = stats.nbinom.cdf([y - 1, y], 6, 2 / 3).mean()
    mid_p = 2 * min(below, 1 - below)
    assert abs(got["conflict_pvalue"] - mid_p) < 2 * got["conflict_pvalue_mcse"] < mid_p


def test_the_draws_alone_show_a_plain_conflict_or_say_that_they_cannot():
    plain, unseen = controls(14, method="series"), normal(10, 3.5, method="series")
    assert plain["conflict"].item() and np.isnan(plain["data_upper"].item())
    assert np.isnan(unseen["conflict_pvalue"].item()) and pms.summary(unseen)["cause"].item() == ""
    assert unseen["conflict_reason"].item() == conflict.UNFOLLOWED


@pytest.mark.parametrize("centre", [20, 300])
def test_a_conflict_that_the_noise_absorbs(centre):
    data = Unscaled(centre)
    got = check(data.model, data.trace(), {"prior_var_names": "mu"}).isel(prior=0)
    # The data's mean, less mu, is Student's t given their spread.
    df = 2 * data.shape - 1
    width = np.sqrt((data.spread**2 + 2 * data.rate / data.n) / df)
    exact = 2 * special.softmax(-(data.mu**2) / 2) @ stats.t.sf((centre - data.mu) / width, df)
    surprises = stats.norm.isf([got["conflict_pvalue"] / 2, exact / 2])
    assert got["conflict"] and surprises[0] == pytest.approx(surprises[1], rel=0.08)
    assert abs(got["conflict_pvalue"] - exact) < 2 * got["conflict_pvalue_mcse"]
    assert got["data_lower"] < centre < got["data_upper"] < centre + 1 and got["data_share"] < 0.1


@pytest.mark.parametrize("scale", [2.5, 10])
def test_separation_is_as_surprising_as_its_prior_predictive_chance(scale):
    x, grid = np.linspace(-2, 2, 12), np.linspace(-6 * scale, 6 * scale, 5000)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b", 0, scale) * x, observed=x > 0)
    fit, prior = special.log_expit(np.outer(abs(x), grid)).sum(axis=0), -((grid / scale) ** 2) / 2
    got = check(model, b=from_grid(grid, fit + prior)).isel(prior=0)
    exact = 2 * special.softmax(prior) @ np.exp(fit)
    assert not got["conflict"] and got["conflict_pvalue"].item() == pytest.approx(exact, rel=0.05)
    assert got["data_upper"] == np.inf


@pytest.mark.parametrize(
    ("prior", "se", "declared"),
    [
        (lambda: pm.HalfNormal("tau", 1), 1, False),
        (lambda: pm.HalfNormal("tau", 1), 0.01, False),
        (lambda: pm.LogNormal("tau", 0, 0.5), 0.1, True),
    ],
)
def test_an_sd_near_zero_conflicts_only_with_a_prior_that_avoids_zero(prior, se, declared):
    y, grid = np.linspace(-se, se, 8), np.arange(0.5, 8000) * se / 500
    with pm.Model() as model:
        tau = prior()
        pm.Normal("y", 0, (tau**2 + se**2) ** 0.5, observed=y)
    before = stats.lognorm.logpdf(grid, 0.5) if declared else -(grid**2) / 2
    fit = stats.norm.logpdf(y[:, None], 0, np.hypot(grid, se)).sum(axis=0)
    got = check(model, tau=from_grid(grid, before + fit)).isel(prior=0)
    assert got["conflict"] == declared and got["data_estimate"] == got["data_lower"] == 0


def test_vague_idle_and_discrete_priors_have_no_conflict():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Poisson("y", 50 * pm.Gamma("rate", 0.001, 0.001), observed=70)
        pm.Normal("idle"), pm.Poisson("count", 3)
    draws = {"rate": rng.gamma(70.001, 1 / 50.001, N), "idle": rng.normal(size=N)}
    got = check(model, count=rng.poisson(3, N), **draws)
    assert not got["conflict"].any() and got["conflict_pvalue"].sel(prior="idle") > 0.5
    reasons = got["conflict_reason"].sel(prior=["rate", "count"]).values.tolist()
    assert reasons == [conflict.ONLY_WIDE, conflict.ATOMS]


@pytest.mark.parametrize(("y", "declared"), [(2, True), (1.1, False)])
def test_data_beyond_a_bound(y, declared):
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("x", 0, 1), 0.2, observed=y)
    grid = np.arange(0.5, 5000) / 5000
    got = check(model, x=from_grid(grid, stats.norm.logpdf(y, grid, 0.2))).isel(prior=0)
    exact = 2 * stats.norm.sf(y, grid, 0.2).mean()
    assert got["conflict"] == declared
    assert got["conflict_pvalue"].item() == pytest.approx(exact, rel=0.15)


def test_each_component_of_a_mixture():
    with pm.Model() as model:
        parts = [pm.Beta.dist(11, 32), pm.Beta.dist(1, 1)]
        logit = pm.distributions.transforms.logodds
        pm.Binomial(
            "y", 20, pm.Mixture("p", [0.8, 0.2], parts, default_transform=logit), observed=14
        )
    grid = np.arange(0.5, 5000) / 5000
    before = np.log(0.8 * stats.beta.pdf(grid, 11, 32) + 0.2)
    group = check(model, p=from_grid(grid, before + stats.binom.logpmf(14, 20, grid)))
    got, predictive = group.isel(prior=0), stats.betabinom(20, [11, 1], [32, 1])
    weights = special.softmax(np.log([0.8, 0.2]) + predictive.logpmf(14))
    assert (abs(got["component_weight"] - weights) < 3 * got["component_weight_mcse"]).all()
    mid_p = 2 * predictive.sf(14) + predictive.pmf(14)
    assert got["component_conflict_pvalue"].values == pytest.approx(mid_p, rel=0.2)
    assert not got["conflict"]
    said = pms.summary(group).lead[-1]
    assert "of Beta(11, 32) from 0.80 to 0.04 (in conflict" in said
    assert "of Beta(1, 1) from 0.20 to 0.96 (p = " in said


def test_a_long_vector_allows_for_its_length_and_costs_no_following(monkeypatch):
    monkeypatch.setattr(conflict, "follow", lambda *_: pytest.fail("the draws were enough"))
    z = np.append(special.ndtri(np.arange(0.5, 59) / 59), 5)
    got = normal(0.05, z, var_names="x", coords={"x_dim_0": [0]})
    assert got["prior"].values[got["conflict"].values].tolist() == ["x", "x[59]"]
    assert got["conflict_pvalue"][0].item() == pytest.approx(120 * stats.norm.sf(5), rel=0.05)


def test_a_conflict_is_stated_where_every_result_is_robust(tmp_path):
    group = normal(0.005, 4)
    table = pms.summary(group)
    assert table["diagnosis"].item().startswith("robust") and table["cause"].item() == "conflict"
    sentence = "conflicts with the data (p = 6e-05): the data alone would put it at 4"
    assert sentence in " ".join(repr(table).split())
    assert sentence in pms.report(group, tmp_path / "report.html").read_text()
    assert pms.summary(group.drop_vars(CONFLICT_VARIABLES))["cause"].item() == ""


def test_the_simulation_in_small():
    families = simulation.normal_mean, simulation.learned_noise
    cases = simulation.run(8, families, with_arviz=False)
    declared = cases.groupby("out")["ours"].sum()
    assert cases["p"].notna().all() and declared[False] <= 2 and declared[True] >= 14
