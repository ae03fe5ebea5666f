import json

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_sensitivity as pms
from tests.bounds.cases import exact_studies, located, noise, studies, study
from tests.oracles import bounds
from tests.traces import trace_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ON_X = {"prior_var_names": "x", "var_names": "x"}
SAME = pytest.mark.parametrize("method", ["auto", "series"])


def agrees(result, name, truth, precision):
    """The figure is called reliable, is within its error, and that error is small."""
    value, mcse = (result[key].values.ravel() for key in (name, f"{name}_mcse"))
    assert result["reliable"].all(), result["reason"].values
    assert np.all(mcse < precision)
    # The oracles' grids are good to about a thousandth.
    assert np.all(np.abs(value - truth) < 3 * mcse + 1e-3 * np.abs(truth)), (value, truth, mcse)


def drawn(exact, n=2000):
    """Exact posterior draws, from the inverse CDF on an oracle's grid."""
    cdf, levels = np.cumsum(exact.mass * exact.ratio), np.random.default_rng(0).random(n)
    if exact.z.dtype.kind == "i":
        return exact.z[np.searchsorted(cdf, levels)]
    return np.interp(levels, cdf, exact.z + (exact.z[1] - exact.z[0]) / 2)


def grid(low, high, n=100_000):
    return low + (high - low) * (np.arange(n) + 0.5) / n


def test_the_bound_under_conflict_lies_far_beyond_the_draws():
    idata, model = located(5)
    result = pms.contamination_bounds(idata, 0.1, model=model, **ON_X)
    agrees(result, "shift", bounds.normal(5).bounds(0.1) - 2.5, 0.005)
    upper = result.sel(side="upper").squeeze()
    assert upper["shift"] == pytest.approx(4.14, abs=0.005)
    assert upper["contaminant"] == pytest.approx(7.1, abs=0.05)
    ratio = stats.norm.pdf(5, upper["contaminant"].item()) / stats.norm.pdf(5, 0, np.sqrt(2))
    assert upper["log_bayes_factor"] == pytest.approx(np.log(0.9 + 0.1 * ratio), abs=0.01)


def test_the_draws_alone_give_a_lower_bound_and_say_so():
    idata, model = located(5)
    result = pms.contamination_bounds(idata, 0.1, model=model, method="series", **ON_X).squeeze()
    assert result["is_lower_bound"].values.tolist() == [False, True]
    assert result["reliable"].values.tolist() == [True, False]
    assert result["shift"].sel(side="upper") < 4.14
    assert "at least" in result["statement"].item()


@pytest.mark.parametrize("unimodal", [False, True])
@pytest.mark.parametrize(("y", "epsilon"), [(0, 0.01), (1, 0.5), (12, 0.1)])
def test_contamination_of_a_normal_prior(y, epsilon, unimodal):
    idata, model = located(y)
    result = pms.contamination_bounds(idata, epsilon, unimodal=unimodal, model=model, **ON_X)
    agrees(result, "shift", bounds.normal(y).bounds(epsilon, 0 if unimodal else None) - y / 2, 0.02)


FAMILIES = {
    "vague": (lambda: pm.Normal("x", 0, 100), stats.norm(0, 100).pdf, grid(-600, 600), 3, 1, 0),
    "heavy": (lambda: pm.Cauchy("x", 0, 1), stats.cauchy.pdf, grid(-2e3, 2e3, 10**6), 6, 1, 0),
    "edge": (lambda: pm.Exponential("x", 1), stats.expon.pdf, grid(0, 40), 2, 1, 0),
    "skew": (lambda: pm.Gamma("x", 2, 1), stats.gamma(2).pdf, grid(0, 60), 9, 2, 1),
    "counts": (lambda: pm.Poisson("x", 5), stats.poisson(5).pmf, np.arange(40), 5, 1, 5),
    "coin": (lambda: pm.Bernoulli("x", 0.2), stats.bernoulli(0.2).pmf, np.arange(2), 1, 0.7, 0),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_other_families(family):
    prior, density, z, y, sd, mode = FAMILIES[family]
    with pm.Model() as model:
        pm.Normal("y", prior(), sd, observed=y)
    exact = bounds.Exact(z, density(z), stats.norm.pdf(y, z, sd), z * 1.0)
    idata = trace_of(model, x=drawn(exact))
    result = pms.contamination_bounds(idata, model=model)
    agrees(result, "shift", exact.bounds(0.1) - exact.nominal, 0.02)
    result = pms.contamination_bounds(idata, unimodal=True, model=model)
    # Poisson(5) is as high at 4 as at 5, which is its median.
    assert result["mode"].item() == pytest.approx(mode, abs=1e-3)
    agrees(result, "shift", exact.bounds(0.1, mode) - exact.nominal, 0.02)
    result = pms.worst_case(idata, 0.1, model=model)
    found = [exact.least_distance(exact.nominal + shift) for shift in result["shift"].values.flat]
    np.testing.assert_allclose(found, 0.1, rtol=0.05)


def test_an_unbounded_range_is_never_called_reliable():
    with pm.Model() as model:
        x = pm.HalfNormal("x")
    idata = trace_of(model, x=np.abs(noise(0, (2000,))))
    for method in ("auto", "series"):
        result = pms.contamination_bounds(
            idata, model=model, quantities={"log": pm.math.log(x)}, method=method
        )
        assert result["is_lower_bound"].all()


@SAME
def test_worst_case_solves_the_quadratic_programme(method):
    idata, model = located(1)
    exact = bounds.normal(1)
    result = pms.worst_case(idata, 0.5, model=model, method=method, **ON_X)
    ends = exact.worst(0.5, 1)
    agrees(result, "shift", ends - 0.5, 0.02)
    norm = np.sqrt(exact.mass @ (exact.ratio * (exact.z - 0.5)) ** 2)
    agrees(result, "linear_shift", 0.5 * norm * np.array([-1, 1]), 0.02)
    agrees(result, "log_bayes_factor", np.log([exact.nearest(e) @ exact.ratio for e in ends]), 0.03)


def test_the_worst_prior_is_a_density_that_has_the_stated_effect():
    idata, model = located(3)
    for _, side in pms.worst_case(idata, 0.6, model=model, **ON_X).squeeze().groupby("side"):
        side = side.squeeze().dropna("point", subset=["z"])
        ratio, edges = side["density_ratio"].values, [side["z_lower"], side["z_upper"]]
        mass = np.where(edges[0] > 0, *(np.abs(np.diff(f(edges), axis=0))[0] for f in TAILS))
        assert ratio.min() == 0
        assert mass @ ratio == pytest.approx(1)
        assert np.sqrt(mass @ (ratio - 1) ** 2) == pytest.approx(0.6, rel=1e-3)
        np.testing.assert_allclose(side["changed_density"], ratio * stats.norm.pdf(side["z"]))
        exact = bounds.normal(3)
        changed = exact.mass * ratio[np.searchsorted(edges[1], exact.z)]
        assert side["shift"] == pytest.approx(exact.mean(changed) - 1.5, abs=0.002)


TAILS = (stats.norm.sf, stats.norm.cdf)


def test_a_distance_is_that_of_the_equivalent_shift():
    idata, model = located(0)
    shift, exact = pms.worst_case(idata, 0.8, model=model)["equivalent_shift"], bounds.normal(0)
    moved = stats.norm.pdf(exact.z, shift.item())
    assert exact.distance(moved / moved.sum()) == pytest.approx(0.8)


def test_a_vague_prior_has_no_useful_worst_case():
    idata, model = located(3, prior_sd=1000)
    result = pms.worst_case(idata, 0.25, model=model, **ON_X)
    assert result["is_lower_bound"].all()
    assert all("smaller distance" in reason for reason in result["reason"].values.flat)


@pytest.mark.parametrize(
    ("change", "name", "mode"),
    [
        ("chi-square", "distance", None),
        ("contamination", "epsilon", None),
        ("unimodal", "epsilon", 0),
    ],
)
def test_a_probability_tips(change, name, mode):
    idata, model = located(2)
    exact, event = bounds.normal(2, lambda z: z > -0.5), {"up": model["x"] > -0.5}
    result = pms.tipping_point(
        idata, 0.95, change=change, quantities=event, prior_var_names="x", model=model
    )
    truth = exact.least_distance(0.95) if name == "distance" else exact.least_epsilon(0.95, mode)
    agrees(result, name, truth, 0.03 * truth)
    assert result["outcome"].item() == "tips"
    assert "to below 0.95" in result["statement"].item()


def test_an_event_that_no_draw_misses_can_still_tip():
    idata, model = located(6.5)
    assert (idata.posterior["x"] > 0).all()
    event = {"up": model["x"] > 0}
    result = pms.tipping_point(idata, 0.95, quantities=event, prior_var_names="x", model=model)
    agrees(result, "distance", bounds.normal(6.5, lambda z: z > 0).least_distance(0.95), 0.01)
    assert "speak against" in result["statement"].item()


@SAME
@pytest.mark.parametrize(
    ("statistic", "level", "threshold"), [("lower", 0.025, -1.3), (0.8, 0.8, 1.4)]
)
def test_a_quantile_tips(statistic, level, threshold, method):
    idata, model = located(1)
    result = pms.tipping_point(
        idata, threshold, statistic=statistic, model=model, method=method, **ON_X
    )
    truth = bounds.normal(1, lambda z: z < threshold).least_distance(level)
    # Only some twenty draws lie below the lower threshold.
    agrees(result, "distance", truth, {"auto": 0.03, "series": 0.3}[method] * truth)
    assert result["nominal"].item() == np.quantile(idata.posterior["x"], level)


def test_one_prior_tips_another_variable_s_interval():
    idata, model = studies()
    result = pms.tipping_point(
        idata, {"effect": 0}, statistic=0.05, prior_var_names="tau", model=model
    )
    exact = exact_studies("positive")
    agrees(result, "distance", exact.least_distance(0.95), 0.15)
    agrees(result, "log_bayes_factor", np.log(exact.nearest(0.95) @ exact.ratio), 0.1)


@pytest.mark.parametrize("change", ["chi-square", "contamination", "unimodal"])
def test_none_is_stated_only_on_checked_tails(change):
    idata, model = located(1)
    x, other = model["x"], model["other"]
    quantities = {"apart": other, "bounded": pm.math.tanh(x), "far": other + 9 * (x > 4.5)}
    quantities["too far"] = x / 100

    def outcomes(method):
        result = pms.tipping_point(
            idata, 1.5, change=change, quantities=quantities, prior_var_names="x", model=model,
            method=method,
        ).squeeze()  # fmt: skip
        size = result["distance" if change == "chi-square" else "epsilon"]
        np.testing.assert_array_equal(np.isinf(size), result["outcome"] == "none")
        assert not result["reliable"].where(result["outcome"] == "unknown", False).any()
        return result["outcome"].values.tolist()

    if change == "unimodal":
        # A uniform from the mode cannot leave out the values that the data prefer.
        assert outcomes("auto") == ["none"] * 4
    else:
        assert outcomes("auto") == ["none", "none", "tips", "unknown"]
    assert outcomes("series") == ["unknown"] * 4


def test_a_prior_that_touches_nothing_tips_nothing():
    idata, model = located(1)
    result = pms.tipping_point(idata, {"x": 1.5}, prior_var_names="other", model=model)
    assert result["outcome"].item() == "none"
    assert "rule out" not in result["statement"].item()


def test_a_rare_outcome_is_doubted_whatever_its_two_values():
    idata, model = located(1)
    cut = np.sort(idata.posterior["x"].values.ravel())[-7]
    rare = {"event": model["x"] > cut, "cost": 2 + 5.0 * (model["x"] > cut)}
    result = pms.worst_case(
        idata, quantities=rare, prior_var_names="x", model=model, method="series"
    )
    assert all("only 6 of the draws" in reason for reason in result["reason"].values.flat)


def hierarchy(centred):
    """Two effects about a random mean, with exact draws."""
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        mu = pm.Normal("mu")
        if centred:
            theta = pm.Normal("theta", mu, 2, dims="group")
        else:
            theta = mu + 2 * pm.Normal("theta", dims="group")
        pm.Normal("y", theta, 1, observed=[6, 0])
    design = np.array([[1, 2, 0], [1, 0, 2]])
    covariance = np.linalg.inv(np.eye(3) + design.T @ design)
    mean = covariance @ design.T @ [6, 0]
    draws = mean + noise(0, (2000, 3)) @ np.linalg.cholesky(covariance).T
    effects = draws @ design.T if centred else draws[:, 1:]
    z, slope = grid(-12, 12), covariance[0, 1] / covariance[1, 1]
    likelihood = stats.norm.pdf(z, mean[1], covariance[1, 1] ** 0.5) / stats.norm.pdf(z)
    exact = bounds.Exact(z, stats.norm.pdf(z), likelihood, mean[0] + slope * (z - mean[1]))
    return trace_of(model, mu=draws[:, 0], theta=effects), model, exact


@pytest.mark.parametrize("centred", [True, False])
def test_the_noise_of_an_element_with_random_parents(centred):
    idata, model, exact = hierarchy(centred)
    result = pms.contamination_bounds(
        idata, prior_var_names="theta[a]", var_names="mu", model=model
    )
    agrees(result, "shift", exact.bounds(0.1) - exact.nominal, 0.03)


def test_pooled_rows_are_listed_with_a_remedy():
    idata, model, _ = hierarchy(centred=True)
    result = pms.worst_case(idata, model=model, var_names="mu")
    assert result["prior"].values.tolist() == ["mu"]
    assert "what_if" in json.loads(result.attrs["not_assessed"])["theta"]
    result = pms.tipping_point(idata, {"theta[b]": 1.0}, model=model, prior_var_names="theta")
    assert result["prior"].values.tolist() == ["theta[a]", "theta[b]"]
    assert result["quantity"].values.tolist() == ["theta[b]"]


def test_a_declared_density_has_bounds_and_no_bayes_factor():
    with pm.Model() as model:
        x = pm.HalfNormal("x")
        pm.Potential("penalty", -x)
        pm.Normal("y", x, 1, observed=5)
    z = grid(0, 20)
    exact = bounds.Exact(z, stats.halfnorm.pdf(z), np.exp(-z) * stats.norm.pdf(5, z), z)
    result = pms.contamination_bounds(trace_of(model, x=drawn(exact)), model=model)
    agrees(result, "shift", exact.bounds(0.1) - exact.nominal, 0.02)
    assert result["log_bayes_factor"].isnull().all()


def test_what_cannot_be_trusted_or_computed_has_its_reason():
    idata, model = located(1)
    quantities = {
        "constant": lambda posterior: 0 * posterior["x"],
        "undefined": lambda posterior: posterior["x"].where(posterior["x"] > 0),
        "stuck": lambda posterior: posterior["x"] + posterior["chain"],
        "wild": lambda posterior: posterior["other"] ** -4,
    }
    result = pms.worst_case(idata, model=model, prior_var_names="x", quantities=quantities)
    reasons = result["reason"].isel(prior=0, side=0).values
    for reason, word in zip(reasons, ("constant", "not finite", "R-hat", "dominates"), strict=True):
        assert word in reason
    assert result["shift"].isel(quantity=[0, 1]).isnull().all()
    _, another = located(2)
    result = pms.worst_case(idata, model=another, **ON_X)
    assert "do not follow the model's density" in result["statement"].item()


def test_a_result_survives_a_file_and_reaches_the_report(tmp_path):
    idata, model = located(1)
    results = [
        pms.worst_case(idata, model=model, **ON_X),
        pms.contamination_bounds(idata, model=model, **ON_X),
        pms.tipping_point(idata, 0, model=model, **ON_X),
    ]
    for result in results:
        result.to_netcdf(tmp_path / "result.nc")
        xr.testing.assert_equal(xr.load_dataset(tmp_path / "result.nc"), result)
    pms.compute_sensitivity(idata, model=model, method="series", **ON_X)
    pms.report(idata, tmp_path / "page.html", results=results)
    page = (tmp_path / "page.html").read_text()
    for text in ("Worst cases", "Contamination bounds", results[2]["statement"].item()):
        assert text in page


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("worst_case", {"distance": 0}, "distance must be"),
        ("worst_case", {"method": "exact"}, "method must be"),
        ("contamination_bounds", {"epsilon": 1}, "epsilon must be"),
        ("contamination_bounds", {"epsilon": [0.1]}, "epsilon must be"),
        ("tipping_point", {"threshold": np.nan}, "threshold of 'x'"),
        ("tipping_point", {"threshold": {"xx": 0}}, "Did you mean 'x'"),
        ("tipping_point", {"threshold": {"x": 0}, "var_names": ["x", "other"]}, "'other' must"),
        ("tipping_point", {"threshold": 95, "quantities": {"p": lambda d: d.x > 0}}, "0 and 1"),
        ("tipping_point", {"threshold": 0, "statistic": "sd"}, "statistic must be"),
        ("tipping_point", {"threshold": 0, "change": "shift"}, "change must be"),
    ],
)
def test_bad_arguments(call, arguments, message):
    idata, model = located(1, n=200)
    with pytest.raises(pms.SensitivityError, match=message):
        getattr(pms, call)(idata, model=model, **arguments)


def test_no_prior_or_too_many():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("x"), observed=0)
    with pytest.raises(pms.SensitivityError, match="None of the chosen priors"):
        pms.worst_case(trace_of(model, x=noise(0, (200,))), model=model)
    with pm.Model() as model:
        pm.Normal("x", shape=600)
    with pytest.raises(pms.SensitivityError, match="past the limit"):
        pms.worst_case(trace_of(model, x=noise(0, (200, 600))), model=model, var_names="x")


@pytest.mark.slow
@SAME
def test_errors_cover_and_maximising_noise_leaves_little_bias(method):
    table = study(16, method)
    assert np.average(table["within 2 MCSE"], weights=table["reliable"]) > 0.9
    assert table["bias in MCSE"][table["reliable"] > 0.5].max() < 1.5
    assert table["reliable"].mean() > (0.9 if method == "auto" else 0.5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*SplineWrapper")
def test_a_refit_under_the_tipping_prior_lands_on_the_threshold():
    idata, model = studies()
    tip = pms.tipping_point(idata, {"tau": 0.4}, prior_var_names="tau", model=model).squeeze()
    shown = tip.isel(point=(tip["z"] > 1e-6) & (tip["z"] < 4))
    prior = pm.Interpolated.dist(shown["z"].values, shown["changed_density"].values)
    with pm.Model() as changed:
        tau = changed.register_rv(prior, "tau")
        errors = pms.examples.meta_analysis.STANDARD_ERRORS
        spread = pm.math.sqrt(tau**2 + errors**2)
        pm.Normal(
            "y",
            pm.Normal("effect", 0, 2),
            spread,
            observed=model.rvs_to_values[model["estimate"]].eval(),
        )
    refit = pms.examples.fit(changed, chains=2, draws=2000, tune=500)
    assert refit.posterior["tau"].mean().item() == pytest.approx(0.4, abs=0.025)
