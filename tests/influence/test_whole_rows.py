"""Priors with no one-dimensional form get verdicts, checked against conjugate posteriors."""

import json

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import softmax

import pymc_sensitivity as pms
from tests.influence.helpers import group_of
from tests.traces import trace_of

N = 4000


def computed(model, draws, **options):
    idata = trace_of(model, **draws)
    return pms.compute_sensitivity(idata, model=model, extend_inferencedata=False, **options)


def verdicts(group):
    return pms.summary(group, top=None)["diagnosis"].str.partition(":")[0]


def assert_mean(group, prior, edit, quantity, before, after):
    cell = group.sel(prior=prior, edit=edit, quantity=quantity, statistic="mean")
    error = float(cell["edit_shift_mcse"])
    assert error < 0.6 * abs(after - before)
    assert float(cell["edit_shift"]) == pytest.approx(after - before, abs=4 * error)


@pytest.fixture(scope="module")
def penalised():
    rng, means = np.random.default_rng(0), np.array([3.0, -1.0])
    with pm.Model() as model:
        b, c = pm.Flat("b", shape=2), pm.Flat("c")
        pm.Potential("expert", pm.logp(pm.Normal.dist(means, 1), b))
        pm.Potential("vague", pm.logp(pm.HalfNormal.dist(100), c))
        pm.Potential("above", pt.switch(c > -50, 0, -np.inf))
        pm.Potential("z", pm.logp(pm.Normal.dist(c, 1), [4.0, 5.0, 6.0]))
        pm.Normal("y", b, 1, observed=[0.0, 0.0])
    return model, {"b": rng.normal(means / 2, 0.5**0.5, (N, 2)), "c": rng.normal(5, 3**-0.5, N)}


def test_potentials_get_a_verdict_or_a_reason(penalised, tmp_path):
    group = computed(*penalised, statistics=["mean", "sd"])
    said = verdicts(group)
    assert (said["expert", "b[0]"], said["vague", "c"]) == ("sensitive", "robust")
    assert said["z", "(all)"] == said["above", "(all)"] == "not assessed"
    assert_mean(group, "expert", "strength quadrupled", "b[0]", 1.5, 3 * 4 / 5)
    assert group["norm"].isnull().all()
    group.to_netcdf(tmp_path / "group.nc")


def test_a_role_is_overruled_and_a_potential_chosen(penalised):
    roles = {"z": "prior", "expert": "likelihood"}
    group = computed(*penalised, potentials=roles, budget=0)
    assert group["prior"].values.tolist() == ["vague", "z"]
    assert "expert" not in json.loads(group.attrs["not_assessed"])
    group = computed(*penalised, prior_var_names="vague")
    assert (group["prior"].values.tolist(), group.attrs["not_assessed"]) == (["vague"], "{}")


def test_a_potential_is_not_robust_when_the_draws_cannot_judge(penalised):
    model, draws = penalised
    stuck = draws | {"c": np.sort(draws["c"])}
    assert verdicts(computed(model, stuck, prior_var_names="vague"))["vague", "c"] == "unreliable"


def test_a_concentration_and_its_views():
    counts = np.array([9, 1, 0, 2])
    with pm.Model() as model:
        pm.Multinomial("y", 12, pm.Dirichlet("w", np.full(4, 3.0)), observed=counts)
    idata = trace_of(model, w=np.random.default_rng(1).dirichlet(3 + counts, N))
    group = pms.compute_sensitivity(idata, model=model)["sensitivity"]
    assert verdicts(idata)["w", "w[0]"] == "sensitive"
    assert_mean(group, "w", "concentration doubled", "w[0]", 12 / 24, 15 / 36)
    pms.plot_norms(idata, backend="matplotlib")
    pms.plot_influence(idata, backend="matplotlib", top=1, max_quantities=1)


def test_the_fixed_scale_of_a_family_with_a_learned_mean():
    rng, y = np.random.default_rng(2), np.array([-3.0, -1, 0, 1, 3])
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Flat("mu"), 1, shape=5)
        pm.Normal("y", theta, 1, observed=y)
    mu = rng.normal(0, (2 / 5) ** 0.5, N)
    group = computed(model, {"mu": mu, "theta": rng.normal((mu[:, None] + y) / 2, 0.5**0.5)})
    assert verdicts(group)["theta", "theta[4]"] == "sensitive"
    assert group["role"].sel(prior="theta") == "pooled random effect"
    assert_mean(group, "theta", "sigma doubled", "theta[4]", 1.5, 3 * 4 / 5)


def test_the_eta_and_the_sds_of_an_lkj_factor():
    """With no data, a correlation of two has variance 1 / (2 eta + 1)."""
    with pm.Model() as model:
        _, corr, sds = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Gamma.dist(4, 2))
    rng = np.random.default_rng(5)
    r, (first, second) = 2 * rng.beta(2, 2, N) - 1, rng.gamma(4, 0.5, (2, N))
    packed = np.column_stack([first, second * r, second * np.sqrt(1 - r**2)])
    group = computed(model, {"chol": packed}, quantities={"r2": corr[0, 1] ** 2, "sd": sds[0]})
    assert verdicts(group)["chol", "r2"] == "sensitive"
    assert_mean(group, "chol", "eta doubled", "r2", 1 / 5, 1 / 9)


def test_a_bound_of_a_family_is_listed():
    with pm.Model() as model:
        pm.Uniform("x", 0, pm.Gamma("top", 9, 3), shape=2)
    rng = np.random.default_rng(3)
    top = rng.gamma(9, 1 / 3, 400)
    group = computed(model, {"top": top, "x": top[:, None] * rng.random((400, 2))}, budget=0)
    said = pms.summary(group, prior_var_names="x")["diagnosis"]
    assert "what_if" in said["x.lower", "(all)"]


def test_a_floor_under_a_learned_scale():
    rng, y, tau = np.random.default_rng(6), np.linspace(-0.4, 0.4, 5), np.arange(0.5, 500) / 5000
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, 2 * pm.HalfNormal("tau", 0.02) + 0.5, shape=5)
        pm.Normal("y", theta, 1, observed=y)

    def posterior(floor):
        variance = (2 * tau + floor) ** 2
        fit = stats.norm.logpdf(y[:, None], 0, np.sqrt(1 + variance)).sum(axis=0)
        return softmax(fit - (tau / 0.02) ** 2 / 2), variance / (1 + variance)

    weights, shares = posterior(0.5)
    at = rng.choice(len(tau), N, p=weights)
    draws = {"tau": tau[at] + rng.uniform(-1e-4, 1e-4, N)}
    draws["theta"] = rng.normal(np.outer(shares[at], y), np.sqrt(shares[at, None]))
    group = computed(model, draws, quantities={"square": theta[4] ** 2}, prior_var_names="theta")
    means = (w @ (s + (s * y[4]) ** 2) for w, s in map(posterior, (0.5, 1)))
    assert_mean(group, "theta", "sigma.offset doubled", "square", *means)
    assert "with 1 in place of 0.5" in pms.summary(group)["diagnosis"]["theta", "square"]


@pytest.mark.parametrize("form", ["cov", "tau", "chol"])
def test_the_correlation_of_a_fixed_covariance(form):
    """Only the first is observed, and the second borrows from it."""
    cov = np.array([[1, 1.2], [1.2, 4]])
    given = {"cov": cov, "tau": np.linalg.inv(cov), "chol": np.linalg.cholesky(cov)}[form]
    with pm.Model() as model:
        pm.Normal("y", pm.MvNormal("b", np.zeros(2), **{form: given})[0], 1, observed=3.0)
    after = cov - np.outer(cov[0], cov[0]) / 2
    draws = {"b": np.random.default_rng(7).multivariate_normal(1.5 * cov[0], after, N)}
    assert "correlations strengthened" in computed(model, draws, budget=0)["edit"]
    idata = trace_of(model, **draws)
    for word, by in (("weakened", 0.5), ("strengthened", 2)):
        edit = {"b": f"correlations {word}"}
        got = pms.what_if(idata, edit, model=model, var_names="b[1]").squeeze()
        assert abs(got["mean"] - 3 * np.tanh(by * np.arctanh(0.6))) < 4 * got["mean_mcse"] < 0.25


def test_a_fixed_length_scale_is_listed_with_a_remedy_that_works():
    x, y = np.arange(4.0)[:, None], np.array([1.0, 0.5, -1, -0.5])

    def build(length):
        with pm.Model() as model:
            gp = pm.gp.Latent(cov_func=pm.gp.cov.Exponential(1, ls=length()))
            pm.Normal("y", gp.prior("f", x), 1, observed=y)
        return model

    def exact(length):
        root = np.linalg.cholesky(np.exp(-abs(x - x.T) / (2 * length)))
        cov = np.linalg.inv(np.eye(4) + root.T @ root)
        return root, cov @ root.T @ y, cov

    root, mean, cov = exact(1)
    noise = np.random.default_rng(8).multivariate_normal(mean, cov, N)
    model = build(lambda: 1.0)
    idata = trace_of(model, f_rotated_=noise, f=noise @ root.T)
    said = pms.summary(pms.compute_sensitivity(idata, model=model, budget=0))["diagnosis"]
    assert "pm.Data" in said["f_rotated_.correlations", "(all)"]
    model = build(lambda: pm.Data("length", 1.0))
    got = pms.what_if(idata, {"length": 2}, model=model, var_names="f[0]").squeeze()
    root, mean, _ = exact(2)
    assert got["reliable"] and abs(got["mean"] - root[0] @ mean) < 3 * got["mean_mcse"] < 0.05


@pytest.mark.parametrize("joint", [False, True])
def test_a_summed_out_variable_is_listed(joint):
    marginalize = pytest.importorskip("pymc_extras").marginalize
    with pm.Model() as full:
        slab = pm.Bernoulli("slab", 0.3)
        b = pm.Normal("b", 0, pt.switch(slab, 3, 0.5))
        pm.Normal("y", b * (slab if joint else 1), 1, observed=1.0)
    model, grid = marginalize(full, ["slab"]), np.linspace(-12, 12, 20001)

    def normal(x, sd):
        return np.exp(-0.5 * (x / sd) ** 2) / sd

    density = 0.3 * normal(grid, 3) * normal(grid - 1, 1)
    density += 0.7 * normal(grid, 0.5) * normal(1 if joint else grid - 1, 1)
    draws = {"b": np.random.default_rng(4).choice(grid, N, p=density / density.sum())}
    group = computed(model, draws)
    assert json.loads(group.attrs["not_assessed"]).keys() == {"slab", *(["b"] if joint else [])}
    assert not pms.find_priors(model).loc["slab", "assessed"]
    if joint:
        with pytest.raises(pms.SensitivityError, match="joint density"):
            pms.what_if(trace_of(model, **draws), {"y": None}, model=model)
    else:
        wider = (0.3 * normal(grid, 6) + 0.7 * normal(grid, 1)) * normal(grid - 1, 1)
        means = (np.average(grid, weights=own) for own in (density, wider))
        assert_mean(group, "b", "scale doubled", "b", *means)


@pytest.mark.parametrize("form", ["non-centred", "centred", "marginal"])
@pytest.mark.parametrize("period", ["fixed", "learned", "none"])
def test_a_fixed_period_beside_a_learned_length_scale_is_listed(form, period):
    x = np.linspace(0, 5, 6)[:, None]
    with pm.Model() as model:
        length = pm.LogNormal("length", 0, 0.3)
        every = pm.LogNormal("every", 1, 0.1) if period == "learned" else 2.7
        kernel = pm.gp.cov.Periodic(1, period=every, ls=length)
        kernel = pm.gp.cov.Matern32(1, ls=length) if period == "none" else kernel
        if form == "marginal":
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood("f", x, np.zeros(6), sigma=1.0)
        else:
            pm.gp.Latent(cov_func=kernel).prior("f", x, reparameterize=form == "non-centred")
    draws = pm.draw(model.free_RVs, 100, random_seed=0, mode="FAST_COMPILE")
    named = {rv.name: own for rv, own in zip(model.free_RVs, draws, strict=True)}
    group = group_of(model, named, var_names="length", method="series")
    listed = [key for key in json.loads(group.attrs["not_assessed"]) if key.endswith(".period")]
    assert len(listed) == (period == "fixed")
