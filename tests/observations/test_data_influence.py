"""Leaving out data, against quadrature and closed forms."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_sensitivity as pms
from tests.oracles.magnesium import TRIALS, Magnesium
from tests.traces import trace_of

SHIFTS = ("shift", "sd_shift", "lower_shift", "median_shift", "upper_shift")


def influence(idata, model, **options):
    return pms.data_influence(idata, model=model, progressbar=False, **options)


def figures(result, quantity):
    """The shifts and their errors, as (unit, statistic)."""
    one = result.sel(quantity=quantity)
    return (np.column_stack([one[name + end] for name in SHIFTS]) for end in ("", "_mcse"))


@cache
def magnesium(random):
    exact = Magnesium(random)
    benefit = {"benefit": pms.Decision(exact.model["mu"] < 0)}
    idata = exact.trace()
    return (
        exact,
        idata,
        influence(idata, exact.model, by="trial", var_names="mu", decisions=benefit),
    )


@pytest.mark.parametrize("random", [False, True])
def test_each_magnesium_trial_matches_quadrature(random):
    exact, _, result = magnesium(random)
    assert list(result["unit"]) == list(TRIALS)
    assert list(result["quantity"]) == ["mu", "benefit"]
    assert result["reliable"].all()
    after = np.array([exact.statistics([at]) for at in range(len(TRIALS))])
    shift, mcse = figures(result, "mu")
    gap, sd = np.abs(shift - (after - exact.statistics())), after[:, [1]]
    assert (gap < np.maximum(2 * mcse, 0.1 * sd))[:, :2].all()
    assert (gap < np.maximum(3 * mcse, 0.1 * sd)).all()
    assert (mcse < 0.15 * sd).all()


def test_isis_4_alone_hides_a_common_effect():
    result = magnesium(False)[2]
    assert result["method"].sel(unit="ISIS-4") == "moved"
    benefit = result.sel(quantity="benefit")
    assert list(benefit["unit"][benefit["holds"]]) == ["ISIS-4"]
    assert benefit["fewest"] == 1
    assert benefit["lower_shift"].isnull().all()
    assert "It holds without one group (ISIS-4)" in " ".join(pms.summary(result).lead)


def test_the_set_that_overturns_random_effects_does_so_exactly():
    exact, _, result = magnesium(True)
    benefit = result.sel(quantity="benefit")
    removed = np.flatnonzero(benefit["removed"])
    truth = exact.below(0, removed)
    assert truth < 0.975
    assert abs(benefit["removed_probability"] - truth) < 3 * benefit["removed_probability_mcse"]
    assert len(removed) == benefit["fewest"] <= 5
    assert "fewest found" in " ".join(pms.summary(result).lead)


def normal_mean(y, sigma=1.0):
    def posterior(kept):
        precision = (np.ones(len(y)) / sigma**2)[kept].sum() + 1 / 4
        return stats.norm((y / sigma**2)[kept].sum() / precision, precision**-0.5)

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 2), sigma, observed=y)
    return model, trace_of(model, mu=posterior(slice(None)).rvs(4000, random_state=1)), posterior


def statistics(normal):
    return np.array([normal.mean(), normal.std(), *normal.ppf([0.025, 0.5, 0.975])])


def test_screened_figures_have_errors_that_cover_the_truth():
    rng = np.random.default_rng(0)
    sigma = rng.uniform(0.5, 2, 120)
    model, idata, posterior = normal_mean(rng.normal(1, sigma), sigma)
    result = influence(idata, model)
    screened = (result["method"] == "screened").values
    assert screened.sum() == 100
    after = np.array([statistics(posterior(np.arange(120) != at)) for at in range(120)])
    exact, (shift, mcse) = after - statistics(posterior(slice(None))), figures(result, "mu")
    assert (np.abs(shift - exact) < 3.5 * mcse)[screened].all()
    assert (mcse < 0.05 * after[0, 1])[screened].all()
    assert not screened[np.abs(exact[:, 0]).argmax()]


def test_the_fewest_observations_are_those_of_the_closed_form():
    y = np.random.default_rng(3).normal(0.3, 1, 100)
    model, idata, posterior = normal_mean(y)
    decisions = {
        "positive": pms.Decision(model["mu"] > -0.05),
        "function": pms.Decision(lambda draws: draws["mu"] > -0.05),
        "sure": pms.Decision(model["mu"] > -3),
    }
    result = influence(idata, model, decisions=decisions)
    chances = np.array([posterior(np.argsort(-y)[k:]).sf(-0.05) for k in range(50)])
    least = np.argmax(chances < 0.975)
    assert least > 1
    for name in ("positive", "function"):
        one = result.sel(quantity=name)
        assert least <= one["fewest"] <= least + 1
        assert posterior(~one["removed"].values).sf(-0.05) < 0.975
    assert np.isnan(result["fewest"].sel(quantity="sure"))
    assert "No set of observations was found" in pms.summary(result).lead[2]


def test_a_student_t_likelihood_matches_quadrature():
    y, grid = np.array([-0.6, -0.1, 0.2, 0.5, 1.1, 3.9, 4.4]), np.linspace(-6, 8, 7001)
    terms = stats.t.pdf(y, 3, grid[:, None], 0.7)
    density = stats.norm.pdf(grid, 0, 3) * terms.prod(axis=1)
    with pm.Model() as model:
        pm.StudentT("y", nu=3, mu=pm.Normal("mu", 0, 3), sigma=0.7, observed=y)
    draws = np.interp(np.random.default_rng(0).random(4000), density.cumsum() / density.sum(), grid)
    result = influence(trace_of(model, mu=draws), model).sel(quantity="mu")
    means = [np.average(grid, weights=density / own) for own in terms.T]
    gap = abs(result["shift"] - (means - np.average(grid, weights=density)))
    assert result["reliable"].all()
    assert (gap < np.maximum(2 * result["shift_mcse"], 0.1 * draws.std())).all()


def test_a_centred_effect_returns_to_its_prior_without_a_move():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(6), 3)
    y = rng.normal(rng.normal(size=6)[group])

    def posterior(kept):
        """Of the six effects and then mu."""
        differences, design = np.c_[np.eye(6), -np.ones(6)], np.eye(7)[group[kept]]
        covariance = np.linalg.inv(
            differences.T @ differences + design.T @ design + np.diag([0] * 6 + [1 / 4])
        )
        return covariance @ design.T @ y[kept], covariance

    with pm.Model(coords={"site": list("abcdef")}) as model:
        effect = pm.Normal("effect", pm.Normal("mu", 0, 2), 1, dims="site")
        pm.Normal("y", effect[group], 1, observed=y)
    draws = rng.multivariate_normal(*posterior(group >= 0), 4000)
    idata = trace_of(model, effect=draws[:, :6], mu=draws[:, 6])
    result = influence(idata, model, by="site", var_names=["effect", "mu"])
    assert (result["method"] == "reweighted").sum() >= 4
    for at in range(6):
        (mean, covariance), one = posterior(group != at), result.isel(unit=at)
        sd = np.sqrt(covariance.diagonal())
        assert (abs(one["mean"] - mean) < np.minimum(4 * one["mean_mcse"], 0.1 * sd)).all()
        assert np.allclose(one["posterior_sd"] + one["sd_shift"], sd, rtol=0.08)


def test_units_past_the_limit_on_moves_are_withheld_and_named():
    exact, idata, _ = magnesium(False)
    result = influence(idata, exact.model, max_moved=0)
    assert list(result["unit"][~result["reliable"][:, 0]]) == ["y[ISIS-4]"]
    assert "max_moved is 0" in pms.summary(result).lead[0]


def test_a_quantity_that_cannot_follow_moved_draws_is_reweighted_where_that_is_safe():
    y = np.array([0.2, -0.1, 0.4, 0.1, 0.3, 0.0])
    model, idata, posterior = normal_mean(y)
    own = {"copy": idata["posterior"]["mu"] + 0, "tail": pm.math.exp(4 * model["mu"])}
    result = influence(idata, model, quantities=own).sel(quantity="copy")
    assert (result["reliable"] & (result["method"] == "moved")).any()
    means = [posterior(np.arange(6) != at).mean() for at in range(6)]
    assert (abs(result["mean"] - means) < 4 * result["mean_mcse"])[result["reliable"]].all()


def test_an_observation_that_bounds_a_parameter_is_never_reweighted():
    y = np.array([0.2, 0.5, 0.6, 1.0])
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 3, 0.1), observed=y)
    idata = trace_of(model, top=stats.pareto(7).rvs(2000, random_state=0))
    last = influence(idata, model, by=[0, 0, 0, 1], max_moved=0).isel(unit=1, quantity=0)
    assert not last["reliable"]
    assert "the nominal model rules out" in last["reason"].item()


def test_the_only_observation_under_a_flat_prior_is_unreliable():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), observed=1.0)
    idata = trace_of(model, mu=np.random.default_rng(0).normal(1, 1, 1000))
    assert not influence(idata, model)["reliable"].any()


def test_it_is_saved_tabulated_plotted_and_reported(tmp_path):
    exact, idata, result = magnesium(False)
    result.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    result = xr.load_dataset(tmp_path / "result.nc", engine="h5netcdf")
    table = pms.summary(result, top=2)
    assert list(table.index) == [("mu", "ISIS-4"), ("benefit", "ISIS-4")]
    assert list(table["decision"]) == ["", "holds"]
    assert len(pms.summary(result.sel(quantity="mu"), top=None)) == len(TRIALS)
    assert len(pms.summary(result.sel(unit="Golf"))) == 2
    plot = pms.plot_data_influence(result, top=2, backend="matplotlib")
    ticks = plot.get_target("sensitivity", {"panel": "mu"}).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["all data", "without ISIS-4", "without LIMIT-2"]
    pms.compute_sensitivity(idata := idata.copy(), model=exact.model, progressbar=False)
    pms.report(idata, tmp_path / "page.html", results=[result])
    assert "It holds without one group (ISIS-4)" in (tmp_path / "page.html").read_text("utf-8")
