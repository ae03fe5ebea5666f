import json

import arviz_base
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.alternative import read_alternatives
from pymc_sensitivity.alternatives.edited_model import edited_model
from pymc_sensitivity.alternatives.engine import weigh
from pymc_sensitivity.model.fit import bind

N = 8000
Y = np.array([1.2, -0.4, 2.0])
QUICK = {"cores": 1, "chains": 2, "tune": 500, "progressbar": False, "nuts_sampler": "pymc"}


def trace(dims=None, coords=None, **draws):
    posterior = {name: x.reshape(4, -1, *x.shape[1:]) for name, x in draws.items()}
    return arviz_base.from_dict({"posterior": posterior}, dims=dims, coords=coords)


def rng():
    return np.random.default_rng(0)


def located(prior=lambda: pm.Normal("x", 0, 2, initval=1.0), mean=0.8, sd=0.8**0.5):
    """One N(x, 1) observation at 1."""
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=1.0)
    return trace(x=rng().normal(mean, sd, N)), model


def hierarchy(centred=True):
    """Three groups with unit errors, N(mu, 1.5) effects and a N(0, 2) prior on mu."""
    random, variance = rng(), 1 / (1 / 4 + 3 / 3.25)
    mu = random.normal(variance * Y.sum() / 3.25, variance**0.5, N)
    theta = random.normal((2.25 * Y + mu[:, None]) / 3.25, (2.25 / 3.25) ** 0.5)
    with pm.Model(coords={"g": list("abc")}) as model:
        m = pm.Normal("mu", 0, 2)
        if centred:
            effect, draws = pm.Normal("theta", m, 1.5, dims="g"), {"theta": theta}
        else:
            effect = pm.Deterministic("theta", m + 1.5 * pm.Normal("z", dims="g"), dims="g")
            draws = {"z": (theta - mu[:, None]) / 1.5, "theta": theta}
        pm.Normal("y", effect, 1, observed=Y)
    return trace(dict.fromkeys(draws, ("g",)), {"g": list("abc")}, mu=mu, **draws), model


def first(result):
    return result.isel(alternative=0, quantity=0)


def assert_near(row, name, truth):
    assert abs(row[name] - truth) < 4 * row[f"{name}_mcse"], (name, float(row[name]), truth)


def test_conjugate_normal():
    idata, model = located()
    row = first(pms.what_if(idata, {"x": pm.Normal.dist(-1, 1)}, model=model, prob=0.9))
    old, new = stats.norm(0.8, 0.8**0.5), stats.norm(0, 0.5**0.5)
    log_factor = stats.norm.logpdf(1, -1, 2**0.5) - stats.norm.logpdf(1, 0, 5**0.5)
    assert_near(row, "shift", -0.8)
    assert_near(row, "sd_shift", new.std() - old.std())
    for name, level in (("lower", 0.05), ("median", 0.5), ("upper", 0.95)):
        assert_near(row, f"{name}_shift", new.ppf(level) - old.ppf(level))
    assert_near(row, "log_bayes_factor", log_factor)
    assert_near(row, "linear_shift", -0.8 * np.exp(log_factor))
    assert row["shift_mcse"] < 0.02
    assert row["reliable"]
    assert row["pareto_k"] < 0.5
    assert (row["alternative"], row["replaced"]) == ("x ~ Normal(-1, 1)", "prior")


def test_lists_and_names():
    idata, model = located()
    same = {"x": pm.Normal.dist(0, 2)}
    with model:
        listed = pms.what_if(idata, [same, same])
        named = pms.what_if(idata, {"as before": same}, quantities={"up": model["x"] > 0})
    assert listed.indexes["alternative"].is_unique
    assert listed["reliable"].all()
    np.testing.assert_allclose(listed["shift"], 0, atol=1e-6)
    assert named["mean"].sel(alternative="as before", quantity="up") == pytest.approx(
        0.81, abs=0.02
    )


def test_second_fits_are_read_beside_priors():
    idata, model = hierarchy()
    other = trace(mu=rng().normal(3, 0.5, N))
    quantities = {"high": model["mu"] > 3, "gap": model["theta"][0] - model["mu"]}
    rivals = {"again": (idata, model), "other": other, "prior": {"mu": pm.Normal.dist(0, 1.5)}}
    result = pms.what_if(idata, rivals, model=model, var_names="mu", quantities=quantities)
    assert result["method"].values.tolist() == ["second fit", "second fit", "reweighted"]
    assert (result["shift"].sel(alternative="again") == 0).all()
    row = result.sel(alternative="other")
    np.testing.assert_allclose(row["mean"], [3, 0.5, np.nan], atol=0.02)
    assert row["reason"].values.tolist() == ["", "", "not in the other trace"]


def test_autocorrelation_lowers_the_effective_draws():
    idata, model = located()
    sticky = trace(x=np.repeat(rng().normal(0.8, 0.8**0.5, N // 10), 10))
    rival = {"x": pm.Normal.dist(0, 1)}
    free, slow = (pms.what_if(d, rival, model=model)["effective_draws"] for d in (idata, sticky))
    assert 5 < free / slow < 20


def test_improper_nominal_prior():
    idata, model = located(lambda: pm.Flat("x"), 1, 1)
    row = first(pms.what_if(idata, {"x": pm.Normal.dist(0, 1)}, model=model))
    assert_near(row, "shift", -0.5)
    assert row["reliable"]
    assert np.isnan(row["log_bayes_factor"])
    assert "improper" in row["note"].item()


def family_mean(noise):
    """The posterior mean of mu by quadrature."""
    mu, theta = np.linspace(-8, 10, 400), np.linspace(-9, 11, 500)
    groups = stats.norm.pdf(Y[:, None], theta) @ noise.pdf((theta[:, None] - mu) / 1.5)
    return np.average(mu, weights=stats.norm.pdf(mu, 0, 2) * groups.prod(axis=0))


def test_three_ways_to_change_a_family_agree_with_quadrature():
    idata, model = hierarchy()
    skewed = {"alpha": 1.0}
    result = pms.what_if(
        idata,
        [
            {"theta": pm.SkewNormal.dist(**skewed)},
            {"theta": pm.SkewNormal.dist(alpha=np.ones(3))},
            {"theta": lambda mu: pm.SkewNormal.dist(mu=mu, sigma=1.5, **skewed)},
            {"theta": lambda centre: pm.SkewNormal.dist(mu=centre, sigma=1.5, **skewed)},
            {"theta": pm.SkewNormal.dist(mu=model["mu"], sigma=1.5, **skewed)},
        ],
        model=model,
    )
    idata, model = hierarchy(centred=False)
    other = first(pms.what_if(idata, {"z": pm.SkewNormal.dist(**skewed)}, model=model))
    assert_near(other, "shift", family_mean(stats.skewnorm(1)) - family_mean(stats.norm))
    assert result["replaced"].values.tolist() == ["noise"] * 2 + ["conditional"] * 3
    assert result["reliable"].all()
    for name in ("shift", "linear_shift", "log_bayes_factor"):
        np.testing.assert_allclose(result.sel(quantity="mu")[name], other[name], rtol=1e-4)


def test_an_element_and_several_priors_at_once():
    idata, model = hierarchy()
    alternative = {"theta[b]": pm.Normal.dist(0, 0.5), "mu": pm.Normal.dist(1, 1)}
    row = first(pms.what_if(idata, alternative, model=model))
    precision = 1 / np.array([3.25, 1 + 0.75**2, 3.25])
    assert abs(row["mean"] - (1 + precision @ Y) / (1 + precision.sum())) < 0.03


GRID = np.arange(-12, 14, 1e-3) + 5e-4
FLAT, HALF_FLAT = stats.uniform(-20, 40), stats.uniform(0, 40)


def by_quadrature(prior):
    """The posterior on the grid, and the evidence, after one N(x, 1) observation at 1."""
    mass = prior.pdf(GRID) * stats.norm.pdf(1, GRID) * 1e-3
    return mass / mass.sum(), mass.sum()


PRIORS = {
    "narrow": (lambda: pm.Uniform.dist(0, 2), stats.uniform(0, 2)),
    "wider": (lambda: pm.Uniform.dist(0, 3), stats.uniform(0, 3)),
    "inside": (lambda: pm.Uniform.dist(0.2, 1.5), stats.uniform(0.2, 1.3)),
    "apart": (lambda: pm.Uniform.dist(4, 5), stats.uniform(4, 1)),
    "vague": (lambda: pm.Uniform.dist(0, 100), stats.uniform(0, 100)),
    "tight": (lambda: pm.HalfNormal.dist(0.35), stats.halfnorm(0, 0.35)),
    "half": (lambda: pm.HalfNormal.dist(5), stats.halfnorm(0, 5)),
    "unit": (lambda: pm.HalfNormal.dist(1), stats.halfnorm(0, 1)),
    "normal": (lambda: pm.Normal.dist(0, 5), stats.norm(0, 5)),
    "far": (lambda: pm.Normal.dist(9, 0.3), stats.norm(9, 0.3)),
    "half flat": (pm.HalfFlat.dist, HALF_FLAT),
    "flat": (pm.Flat.dist, FLAT),
}


@pytest.mark.parametrize(
    ("nominal", "alternative", "method"),
    [
        ("narrow", "wider", "moved"),
        ("narrow", "tight", "moved"),
        ("narrow", "inside", "reweighted"),
        ("narrow", "apart", "moved"),
        ("vague", "unit", "reweighted"),
        ("vague", "half flat", "moved"),
        ("half flat", "normal", "moved"),
        ("half", "normal", "moved"),
        ("tight", "half", "moved"),
        ("normal", "far", "moved"),
        ("flat", "tight", "moved"),
    ],
)
def test_any_support_and_any_distance(nominal, alternative, method):
    (build, before), (rival, after) = PRIORS[nominal], PRIORS[alternative]
    with pm.Model() as model:
        pm.Normal("y", model.register_rv(build(), "x"), 1, observed=1.0)
    (old, old_evidence), (new, new_evidence) = by_quadrature(before), by_quadrature(after)
    idata = trace(x=np.interp(rng().random(N), old.cumsum(), GRID + 5e-4))
    row = first(pms.what_if(idata, {"x": rival()}, model=model))
    assert (row["method"], row["reliable"]) == (method, True)
    assert_near(row, "mean", new @ GRID)
    assert row["mean_mcse"] < 0.04
    ends = [np.interp(0.975, mass.cumsum(), GRID) for mass in (old, new)]
    assert_near(row, "upper_shift", ends[1] - ends[0])
    if "flat" in nominal + alternative:
        assert np.isnan(row["log_bayes_factor"])
    else:
        assert_near(row, "log_bayes_factor", np.log(new_evidence / old_evidence))
        assert row["log_bayes_factor_mcse"] < 0.2


def test_discrete_prior():
    with pm.Model() as model:
        pm.Categorical("k", [0.5, 0, 0.5])
    idata = trace(k=2 * rng().integers(2, size=N))
    rivals = [{"k": pm.Categorical.dist(p)} for p in ([0.2, 0, 0.8], [0.4, 0.2, 0.4])]
    result = pms.what_if(idata, rivals, model=model)
    assert_near(first(result), "shift", 0.6)
    assert result["reliable"].values.ravel().tolist() == [True, False]
    assert "k is discrete; what_if(..., refit=True)" in result["reason"].values[1, 0]


def test_multivariate_priors():
    draws = rng().normal(size=(N, 3))
    with pm.Model() as model:
        pm.Dirichlet("w", np.ones(3))
        pm.ZeroSumNormal("s", shape=3)
    idata = trace(w=rng().dirichlet(np.ones(3), N), s=draws - draws.mean(1, keepdims=True))
    rivals = [
        {"w": pm.Dirichlet.dist([2, 1, 1])},
        {"s": pm.ZeroSumNormal.dist(0.7, shape=3)},
        {"s": pm.Normal.dist()},
    ]
    result = pms.what_if(idata, rivals, model=model)
    assert_near(first(result), "shift", 1 / 6)
    assert_near(result.isel(alternative=1).sel(quantity="s[0]"), "sd_shift", -0.3 * (2 / 3) ** 0.5)
    assert_near(result.isel(alternative=2).sel(quantity="s[0]"), "sd_shift", 1 - (2 / 3) ** 0.5)
    assert result["reliable"].all()


def test_unmixed_chains_are_unreliable():
    idata, model = located(mean=np.repeat([0, 0, 0, 3], N // 4))
    assert "R-hat" in pms.what_if(idata, {"x": pm.Normal.dist(0, 3)}, model=model)["reason"].item()


def test_bayes_factor_under_an_ordering_or_a_potential():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
    idata = trace(x=np.sort(rng().normal(size=(N, 2))))
    rivals = [{"x": pm.Normal.dist(0.2, 0.8)}, {"x": pm.Normal.dist([-0.5, 0.5])}]
    result = pms.what_if(idata, rivals, model=model)
    assert_near(first(result), "log_bayes_factor", 0)  # There are no data.
    assert np.isnan(result["log_bayes_factor"][1])
    pm.Potential("penalty", -1e-3 * x[0] ** 2, model=model)
    assert pms.what_if(idata, rivals, model=model)["log_bayes_factor"].isnull().all()


@pytest.mark.parametrize(
    ("alternatives", "message"),
    [
        (lambda m: {}, "maps variables"),
        (lambda m: "mu", "maps variables"),
        (lambda m: [pm.Normal.dist()], "maps variables"),
        (lambda m: {"mo": pm.Normal.dist()}, "not among"),
        (lambda m: {"z[d]": pm.Normal.dist()}, "not among"),
        (lambda m: {"theta": pm.Normal.dist()}, "all depend on 'mu'"),
        (lambda m: {"mu": 3.0}, "unnamed distribution"),
        (lambda m: {"mu": pm.Normal}, "unnamed distribution"),
        (lambda m: {"mu": m["z"]}, "unnamed distribution"),
        (lambda m: {"mu": pm.Poisson.dist(1)}, "must be continuous"),
        (lambda m: {"mu": pm.Normal.dist(m["mu"])}, "itself"),
        (lambda m: {"z": pm.Normal.dist(np.zeros(2))}, "broadcast"),
        (lambda m: {"z": pm.Normal.dist(), "z[a]": pm.Normal.dist()}, "both"),
        (lambda m: {"z": lambda a, b: pm.Normal.dist(a, b)}, "Name its arguments"),
    ],
)
def test_bad_alternatives(alternatives, message):
    idata, model = hierarchy(centred=False)
    with pytest.raises(pms.SensitivityError, match=message):
        pms.what_if(idata, alternatives(model), model=model)


def test_result_holds_both_densities_and_can_be_saved(tmp_path):
    idata, model = located()
    result = pms.what_if(idata, {"t": {"x": pm.Cauchy.dist(0, 1)}}, model=model)
    curves = json.loads(result.attrs["priors"])["t"]["x"]
    np.testing.assert_allclose(curves["nominal"], stats.norm.pdf(curves["z"], 0, 2))
    np.testing.assert_allclose(curves["alternative"], stats.cauchy.pdf(curves["z"]))
    result.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")


@pytest.mark.parametrize(
    "alternative",
    [
        lambda: {"mu": pm.Cauchy.dist(0, 1)},
        lambda: {"theta": pm.StudentT.dist(4)},
        lambda: {"theta[b]": pm.StudentT.dist(4), "mu": pm.Laplace.dist(0, 1)},
        lambda: {"theta": lambda mu: pm.Laplace.dist(mu, 2)},
    ],
)
def test_the_edited_model_is_the_nominal_one_times_the_weights(alternative):
    idata, model = hierarchy()
    fit, before = bind(idata, model), dict(model.named_vars)
    [rival] = read_alternatives(fit, alternative())
    point = {"mu": fit.values("mu")[0, 0], "theta": fit.values("theta")[0]}
    edited = edited_model(model, rival.changes)
    new, old = (m.compile_fn(m.logp(), mode="FAST_COMPILE")(point) for m in (edited, model))
    assert new - old == pytest.approx(weigh(rival.changes, fit).log_weights[0], abs=1e-6)
    assert dict(model.named_vars) == before


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_a_model_with_named_axes():
    import pymc.dims as pmd

    idata, plain = hierarchy()
    with pm.Model(coords=plain.coords) as model:
        theta = pmd.Normal("theta", pmd.Normal("mu", 0, 2), 1.5, dims="g")
        pmd.Normal("y", theta, 1, observed=pmd.as_xtensor(Y, dims=("g",)))
    fit, noise = bind(idata, model), {"theta": pm.StudentT.dist(4)}
    plain_fit = bind(idata, plain)
    expected = weigh(read_alternatives(plain_fit, noise)[0].changes, plain_fit)
    point = {"mu": fit.values("mu")[0, 0], "theta": fit.values("theta")[0]}
    old = plain.compile_fn(plain.logp(), mode="FAST_COMPILE")(point)
    for rival in read_alternatives(
        fit, [noise, {"theta": lambda mu: pmd.StudentT.dist(4, mu=mu, sigma=1.5)}]
    ):
        found = weigh(rival.changes, fit)
        np.testing.assert_allclose(found.log_weights, expected.log_weights, atol=1e-5)
        edited = edited_model(model, rival.changes)
        new = edited.compile_fn(edited.logp(), mode="FAST_COMPILE")(point)
        assert new - old == pytest.approx(expected.log_weights[0], abs=1e-5)


@pytest.mark.slow
def test_refit_of_a_discrete_prior():
    with pm.Model() as model:
        pm.DiscreteUniform("k", 0, 2)
    idata, rival = trace(k=rng().integers(3, size=N)), {"k": pm.Poisson.dist(4)}
    row = first(pms.what_if(idata, rival, model=model, refit=True, sample_kwargs=QUICK))
    assert_near(row, "shift", 3)
    assert_near(row, "sd_shift", 2 - (2 / 3) ** 0.5)


@pytest.mark.parametrize(
    ("refit", "methods"),
    [
        (True, ["moved", "moved", "reweighted"]),
        pytest.param("always", ["refit"] * 3, marks=pytest.mark.slow),
    ],
)
def test_one_element_or_all_go_beyond_the_nominal_support(refit, methods):
    with pm.Model() as model:
        x = pm.Uniform("x", 0, 2, shape=2, initval=[1, 1])
        pm.Normal("y", x, 1, observed=[1.0, 1.0])
    idata = trace(x=stats.truncnorm(-1, 1, 1).rvs((N, 2), random_state=0))
    rivals = [
        {"x": pm.Normal.dist(-3, 1)},
        {"x[0]": pm.Normal.dist(-3, 1)},
        {"x": pm.Uniform.dist(0, 1.5)},
    ]
    result = pms.what_if(idata, rivals, model=model, refit=refit, sample_kwargs=QUICK)
    assert result["method"].values.tolist() == methods
    assert result["reliable"].all()
    for (alternative, quantity), truth in np.ndenumerate([[-2, -2], [-2, 0]]):
        assert_near(result.isel(alternative=alternative, quantity=quantity), "shift", truth)
