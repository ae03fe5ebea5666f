import json
import tracemalloc

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_sensitivity as pms
from pymc_sensitivity.predictive import moved_draws
from pymc_sensitivity.results.trace import read_result
from tests.oracles import predictive as exact
from tests.traces import trace_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DISTANCES = ("l1", "sup", "kl")
X = np.array([-1.0, -0.4, 0.1, 0.5, 1.2])
Y = np.array([-0.9, 0.7, 0.4, 1.9, 2.4])
COUNTS = np.array([3, 7, 4])
NARROW = {"beta": pm.Normal.dist(0, 0.7)}


def design(x):
    return np.column_stack([np.ones_like(x), x])


def regression(prior_sd=2.0, noise=1.0, n=4000, seed=0, x=X, y=Y):
    with pm.Model(coords={"row": range(len(x))}) as model:
        predictor = pm.Data("x", x, dims="row")
        beta = pm.Normal("beta", 0, prior_sd, shape=2)
        pm.Normal("y", beta[0] + beta[1] * predictor, noise, observed=y, dims="row")
    posterior = exact.regression_posterior(design(x), y, prior_sd, noise)
    beta = np.random.default_rng(seed).multivariate_normal(*posterior, size=n)
    return trace_of(model, beta=beta), model


def regression_distances(x, prior_sd=2.0, noise=1.0):
    posteriors = [
        exact.regression_posterior(design(X), Y, *given) for given in ((2, 1), (prior_sd, noise))
    ]
    rows = [
        exact.distances(
            exact.regression_predictive(row, posteriors[0]),
            exact.regression_predictive(row, posteriors[1], noise),
        )
        for row in design(x)
    ]
    return {name: np.array([row[name] for row in rows]) for name in DISTANCES}


def gamma_poisson(y=COUNTS, n=4000, seed=0):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 0.5), observed=y)
    rate = np.random.default_rng(seed).gamma(2 + y.sum(), 1 / (0.5 + len(y)), n)
    return trace_of(model, rate=rate), model


def compute(fitted, alternative, **options):
    idata, model = fitted
    options = {"extend_inferencedata": False, "prior_var_names": [], "progressbar": False} | options
    return pms.compute_predictive_sensitivity(idata, alternative, model=model, **options)


def assert_matches(result, expected, precision=0.15):
    assert result["reliable"].all()
    for name in DISTANCES:
        value, error = (result[f"{name}{end}"].values[0] for end in ("", "_mcse"))
        assert (np.abs(value - expected[name]) <= 3.5 * error).all(), name
        assert np.median(error / expected[name]) < precision, name


def test_moved_draws_are_thinned_to_fit_or_else_refused(monkeypatch):
    held, thinned = [], moved_draws._thinned
    monkeypatch.setattr(moved_draws, "MOST_HELD", 60_000)
    monkeypatch.setattr(
        moved_draws, "_thinned", lambda *given: held.append(thinned(*given)) or held[-1]
    )
    sds = (0.1, 0.2, 1.9, 0.15)
    rivals = [{"beta": pm.Normal.dist(0, sd)} for sd in sds]
    result = compute(regression(), rivals[:3])
    assert [answer.n_rows for answer in held] == [1152, 1152, 0]
    for at, sd in enumerate(sds[:3]):
        assert_matches(result.isel(alternative=[at]), regression_distances(X, sd))
    with pytest.raises(pms.SensitivityError, match="3 of the alternatives need draws of their own"):
        compute(regression(), rivals)


def test_conjugate_normal():
    result = compute(regression(), NARROW)
    assert_matches(result, regression_distances(X, 0.7))

    last = result.isel(alternative=0, observation=-1)
    for name, prior_sd in (("nominal_density", 2), ("alternative_density", 0.7)):
        posterior = exact.regression_posterior(design(X), Y, prior_sd)
        density = exact.regression_predictive(design(X)[-1], posterior).pdf(last["z"])
        np.testing.assert_allclose(last[name], density, atol=0.008)
    gap = abs(last["nominal_density"] - last["alternative_density"])
    np.testing.assert_allclose(last["difference"], gap)


@pytest.mark.parametrize("scale", [1, 300])
def test_gamma_poisson(scale):
    y = COUNTS * scale
    shape, rate = (8, 1.0) if scale == 1 else (12, 0.5)
    result = compute(gamma_poisson(y), {"rate": pm.Gamma.dist(shape, rate)})
    nominal, other = (exact.gamma_poisson_predictive(*p, y) for p in ((2, 0.5), (shape, rate)))

    assert_matches(result, exact.distances(nominal, other))
    peak = nominal.pmf(int(nominal.mean()))
    np.testing.assert_allclose(
        result["nominal_density"], nominal.pmf(result["z"]), atol=0.03 * peak
    )


def test_the_bounds_match_quadrature():
    result = compute(gamma_poisson(), {"rate": pm.Gamma.dist(8, 1)}).isel(
        alternative=0, observation=0
    )
    rate, step = np.linspace(0, 20, 4001, retstep=True)
    gap = np.abs(stats.gamma.pdf(rate, 16, scale=1 / 3.5) - stats.gamma.pdf(rate, 22, scale=1 / 4))
    sup = (stats.poisson.pmf(np.arange(30)[:, None], rate) @ gap).max() * step

    assert abs(result["l1_bound"] - gap.sum() * step) < 3 * result["l1_bound_mcse"] < 0.05
    assert abs(result["sup_bound"] - sup) < 3 * result["sup_bound_mcse"] < 0.01


@pytest.mark.parametrize("seed", range(6))
def test_equation_6_and_pinsker_hold(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.uniform(0.3, 30), rng.integers(1, 6))
    if seed % 2:
        fitted, prior = (
            gamma_poisson(counts, 400, seed),
            {"rate": pm.Gamma.dist(*rng.uniform(1, 4, 2))},
        )
    else:
        fitted = regression(noise=rng.uniform(0.05, 3), n=400, seed=seed)
        prior = {"beta": pm.StudentT.dist(3, rng.normal(), sigma=rng.uniform(0.3, 3))}
    result = compute(fitted, [prior, "laplace"])

    assert (result["l1"] <= result["l1_bound"] + 1e-12).all()
    assert (result["difference"].max("point") <= 1.2 * result["sup_bound"] + 1e-12).all()
    assert (result["sup"] <= result["sup_bound"] + 1e-12).all()
    assert (result["kl"] >= result["l1"] ** 2 / 2).all()


@pytest.mark.parametrize("route", [pytest.param("prior", marks=pytest.mark.slow), "refit", "same"])
def test_errors_are_honest_over_repetitions(route):
    """For two traces, each row has its own posterior, so one call makes many repetitions."""
    rows, n, rng = 120, 1000, np.random.default_rng(5)

    def fit(prior_mean):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", prior_mean, 1, shape=rows), 1, observed=np.zeros(rows))
        return trace_of(model, mu=rng.normal(prior_mean / 2, np.sqrt(0.5), (n, rows))), model

    shift = 0.0 if route == "same" else 0.6
    if route == "prior":
        repeats = [
            compute(
                gamma_poisson(n=n, seed=seed), {"rate": pm.Gamma.dist(8, 1)}, random_seed=seed
            ).isel(observation=0)
            for seed in range(50)
        ]
        result = xr.concat(
            [one[[f"{d}{e}" for d in DISTANCES for e in ("", "_mcse")]] for one in repeats],
            "repeat",
        )
        truth = exact.distances(
            *(exact.gamma_poisson_predictive(*p, COUNTS) for p in ((2, 0.5), (8, 1)))
        )
    else:
        result = compute(fit(0), fit(shift))
        truth = exact.distances(*(stats.norm(mean, np.sqrt(1.5)) for mean in (0, shift / 2)))
    for name in DISTANCES:
        error, mcse = result[name] - truth[name], result[f"{name}_mcse"]
        assert (abs(error) <= 2 * mcse).mean() >= 0.86, name
        assert abs(error.mean()) < (0.8 if route == "same" else 0.35) * mcse.mean(), name
        assert mcse.mean() < 2 * np.sqrt((error**2).mean()), name


def test_new_predictor_values_leave_the_model_alone():
    _, model = fitted = regression()
    new = np.array([-4.0, 0.0, 3.0])
    result = compute(fitted, NARROW, data={"x": new}, coords={"row": ["a", "b", "c"]})

    assert_matches(result, regression_distances(new, 0.7))
    assert result["observation"].values.tolist() == ["y[a]", "y[b]", "y[c]"]
    np.testing.assert_array_equal(model["x"].get_value(), X)
    assert model.dim_lengths["row"].get_value() == len(X)
    assert model.coords["row"] == tuple(range(len(X)))
    single = compute(fitted, NARROW, data={"x": [3.0]})
    np.testing.assert_allclose(single["l1"][0, 0], result["l1"][0, 2], rtol=5e-3)


def test_another_likelihood_has_no_bounds():
    new = np.array([0.0, 2.0])
    result = compute(regression(), regression(noise=1.6, seed=1), data={"x": new})
    assert_matches(result, regression_distances(new, noise=1.6))
    assert result["l1_bound"].isnull().all()
    assert result["sup_bound"].isnull().all()


def test_a_refit_with_the_same_likelihood_has_the_bounds_of_reweighting():
    result = compute(regression(), {"refit": regression(0.7, seed=1)[::-1], "weights": NARROW})
    assert_matches(result, regression_distances(X, 0.7), precision=0.2)
    for name in ("l1_bound", "sup_bound"):
        error = np.hypot(*result[f"{name}_mcse"].values)
        assert (np.abs(np.subtract(*result[name].values)) < 3.5 * error).all()


def test_the_divergence_from_a_thin_tail_does_not_underflow():
    def fit(likelihood):
        with pm.Model() as model:
            likelihood("y", pm.Normal("mu", 0, 1e-3), observed=0.0)
        return trace_of(model, mu=np.random.default_rng(0).normal(0, 1e-3, 400)), model

    heavy = fit(lambda name, mu, observed: pm.StudentT(name, 5, mu=mu, sigma=1, observed=observed))
    thin = fit(lambda name, mu, observed: pm.Normal(name, mu, 0.5, observed=observed))
    divergence = -stats.t(5).entropy() + np.log(0.5 * np.sqrt(2 * np.pi)) + stats.t(5).var() / 0.5
    assert compute(heavy, thin)["kl"].item() == pytest.approx(divergence, rel=5e-3)


def test_laplace_is_exact_for_a_gaussian_posterior():
    assert compute(regression(n=400), "laplace")["l1_bound"].max() < 1e-5


def test_the_distance_to_laplace_vanishes_as_the_data_grow():
    found = []
    for size in (2, 20, 200):
        y = np.resize([1, 3], size)
        shape, rate = 2 + y.sum(), 0.5 + size
        nodes, weights = special.roots_hermitenorm(60)
        rates = shape / rate * np.exp(nodes / np.sqrt(shape))
        z = np.arange(200)
        approximate = stats.poisson.pmf(z[:, None], rates) @ weights / weights.sum()
        truth = np.abs(approximate - exact.gamma_poisson_predictive(2, 0.5, y).pmf(z)).sum()
        result = compute(gamma_poisson(y), "laplace").isel(alternative=0, observation=0)

        assert abs(result["l1"] - truth) < 3.5 * result["l1_mcse"] < 0.7 * truth
        found.append(result["l1"].item())
    assert found[0] > 4 * found[1] > 16 * found[2]


def test_kriging_matches_quadrature():
    rng = np.random.default_rng(3)
    sites, new = rng.uniform(size=(8, 2)), np.array([[0.5, 0.5], [0.1, 0.9], [1.3, 1.2]])
    y = np.sin(4 * sites[:, 0]) + 0.3 * rng.normal(size=8)
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(2, pm.LogNormal("length", -1, 0.6)))
        gp.marginal_likelihood("y", sites, y, sigma=0.3, jitter=0)
        gp.conditional("field", new, jitter=0)
    lengths = np.exp(np.linspace(-3.5, 1.5, 300))
    log_likelihood, mean, sd = exact.kriging(sites, y, new, lengths, 0.3)
    nominal, other = (
        special.softmax(log_likelihood + stats.norm.logpdf(np.log(lengths), centre, 0.6))
        for centre in (-1, -0.5)
    )
    idata = trace_of(model, length=rng.choice(lengths, 4000, p=nominal))
    result = compute((idata, model), {"length": pm.LogNormal.dist(-0.5, 0.6)}, var_names="field")

    z, step = np.linspace(-6, 6, 1201, retstep=True)
    densities = stats.norm.pdf(z, mean[..., None], sd[..., None])
    p, q = (np.tensordot(weights, densities, 1) for weights in (nominal, other))
    expected = {
        "l1": np.abs(p - q).sum(axis=1) * step,
        "sup": np.abs(p - q).max(axis=1),
        "kl": special.kl_div(p, q).sum(axis=1) * step,
    }
    assert_matches(result, expected)


def test_a_new_group_s_effect_is_simulated():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 1)
        pm.Normal("y", mu, 1, observed=[1.0])
        pm.Normal("y_new", pm.Normal("effect_new", mu, 1), 1)
    idata = trace_of(model, mu=np.random.default_rng(0).normal(0.5, np.sqrt(0.5), 4000))
    result = compute((idata, model), {"mu": pm.Normal.dist(1, 1)}, var_names="y_new")
    assert_matches(result, exact.distances(*(stats.norm(m, np.sqrt(2.5)) for m in (0.5, 1))))


@pytest.mark.parametrize("discrete", [False, True])
def test_the_influence_on_the_predictive_density_is_equation_2(discrete):
    if discrete:
        fitted, alternative = gamma_poisson(n=20_000), {"rate": pm.Gamma.dist(8, 1)}
        prior, posterior = stats.gamma(2, scale=2), stats.gamma(16, scale=1 / 3.5)
        given, predictive = stats.poisson.pmf, exact.gamma_poisson_predictive(2, 0.5, COUNTS).pmf
    else:
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu"), 1, observed=[1.0])
        prior, posterior = stats.norm(), stats.norm(0.5, np.sqrt(0.5))
        fitted = trace_of(model, mu=posterior.rvs(20_000, random_state=0)), model
        alternative = {"mu": pm.Normal.dist(0.3, 1)}
        given, predictive = stats.norm.pdf, stats.norm(0.5, np.sqrt(1.5)).pdf
    result = compute(fitted, alternative, prior_var_names=None).isel(prior=0, watched=0)

    def influence(theta):
        z = result["outcome_z"].values[:, None]
        return (given(z, theta) - predictive(z)) * posterior.pdf(theta) / prior.pdf(theta)

    norms = np.sqrt((influence(prior.ppf((np.arange(20_000) + 0.5) / 20_000)) ** 2).mean(axis=1))
    theta = result["prior_z"].values
    central = np.abs(posterior.cdf(theta) - 0.5) < 0.45
    error = np.abs(result["influence"].values - influence(theta))[:, central]
    assert (error < 4 * result["influence_mcse"].values[:, central] + 0.03 * norms[:, None]).all()
    assert (
        abs(result["influence_norm"] - norms) < 4 * result["influence_norm_mcse"] + 0.01 * norms
    ).all()


def test_a_far_prior_is_answered_by_moved_draws():
    result = compute(regression(), [{"beta": pm.Normal.dist(0, 0.05)}, NARROW])
    assert result["method"].values.tolist() == ["moved", "reweighted"]
    assert result["reliable"].all()
    for name, truth in regression_distances(X, prior_sd=0.05).items():
        assert (abs(result[name][0] - truth) < 4 * result[f"{name}_mcse"][0]).all()
        assert (result[f"{name}_mcse"][0] < 0.1 * truth).all()


def test_the_group_is_stored_attached_and_goes_stale(tmp_path):
    idata, model = regression(n=400)
    idata.to_netcdf(tmp_path / "trace.nc")
    with model:
        assert pms.compute_predictive_sensitivity(idata, [NARROW, "laplace"], locations=X) is idata
    pms.attach(tmp_path / "trace.nc", idata)

    stored = read_result(idata, "predictive_sensitivity")
    xr.testing.assert_equal(read_result(tmp_path / "trace.nc", "predictive_sensitivity"), stored)
    assert stored["l1"].dims == ("alternative", "observation")
    assert json.loads(stored.attrs["settings"])["points"] == 65
    with pytest.raises(pms.SensitivityError, match="stale"):
        pms.plot_predictive(idata.isel(draw=slice(50)))


def test_selection_and_curves():
    fitted = regression(n=400)
    whole, part = (
        compute(fitted, NARROW),
        compute(fitted, NARROW, coords={"row": [3, 1]}, curves=False),
    )
    assert "z" not in part
    np.testing.assert_allclose(part["l1"], whole["l1"].sel(observation=["y[3]", "y[1]"]), rtol=5e-3)


@pytest.mark.slow
def test_memory_is_bounded_at_ten_thousand_observations():
    x = np.random.default_rng(0).normal(size=10_000)
    fitted = regression(n=2000, x=x, y=x)
    tracemalloc.start()
    result = compute(fitted, {"beta": pm.Normal.dist(0, 0.2)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert result["reliable"].all()
    assert result.sizes["observation"] == 10_000
    # One density for each draw and observation would take 160 MB, and the grid has 33.
    assert peak < 150e6


@pytest.mark.parametrize(
    ("alternative", "options", "message"),
    [
        ("gaussian", {}, "maps variables"),
        ([], {}, "Give one, a list"),
        (regression(n=100)[0], {}, "needs its model"),
        (gamma_poisson(n=100), {}, "discrete in one model"),
        (regression(n=100, x=X[:3], y=Y[:3]), {}, "same observations"),
        (NARROW, {"data": {"xx": X}}, "Did you mean 'x'"),
        (NARROW, {"data": {"x": [[1.0]]}}, "has 2 axes"),
        (NARROW, {"data": {"x": [np.nan]}}, "finite numbers"),
        (NARROW, {"data": {"x": X}, "coords": {"row": [1]}}, "must label"),
        (NARROW, {"data": {"x": np.zeros(300_000)}}, "can be compared"),
        (NARROW, {"data": {"x": np.zeros(50_000)}, "points": 1025}, "curves=False"),
        (NARROW, {"coords": {"rwo": [1]}}, "Did you mean 'row'"),
        (NARROW, {"locations": [1, 2]}, "each of the 5"),
        (NARROW, {"points": 3}, "points must be"),
    ],
)
def test_bad_input(alternative, options, message):
    with pytest.raises(pms.SensitivityError, match=message):
        compute(regression(n=100), alternative, **options)
