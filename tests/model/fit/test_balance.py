"""Whether draws follow their model, judged with no record of how they were made."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.stats.doubts import Cause
from tests.benchmarks import belonging
from tests.benchmarks.belonging import doubted_share, is_doubted
from tests.traces import posterior_of, trace, trace_of

N = 4000


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize("posterior", belonging.POSTERIORS)
def test_exact_draws_pass_and_shifted_ones_do_not(posterior):
    assert not doubted_share(posterior, 1)
    assert not doubted_share(posterior, 1, correlation=0.9)
    assert doubted_share(posterior, 1, fault=lambda z: z + 0.3)


def test_the_best_mean_field_approximation_is_doubted(rng):
    with pm.Model() as model:
        pm.MvNormal("a", np.zeros(2), tau=np.array([[1, 0.6], [0.6, 1]]))
    assert is_doubted(trace_of(model, a=rng.normal(size=(N, 2))), model)


def test_the_best_normal_approximation_of_a_skewed_posterior_is_doubted(rng):
    """For Gamma(k, 1), log x ~ Normal(log k - 1 / 2k, 1 / k) meets both linear identities."""
    with pm.Model() as model:
        pm.Gamma("a", 3, 1)
    assert is_doubted(trace_of(model, a=rng.lognormal(np.log(3) - 1 / 6, 3**-0.5, N)), model)


def test_a_small_change_to_a_large_family_is_doubted(rng):
    with pm.Model() as model:
        pm.Normal("a", shape=2000)
    z = rng.normal(size=(400, 2000))
    assert not is_doubted(trace_of(model, a=z), model)
    assert is_doubted(trace_of(model, a=1.02 * z), model)


@pytest.mark.filterwarnings("ignore:The Wishart distribution")
def test_variables_with_tied_elements_are_named_and_the_rest_are_tested(rng):
    with pm.Model() as model:
        pm.Wishart("symmetric", 6, np.eye(3), default_transform=None)
        pm.Dirichlet("shares", np.full(12, 3), default_transform=None)
        pm.ZeroSumNormal("contrasts", shape=12, default_transform=None)
        pm.Normal("a")
    z = rng.normal(size=(N, 12))
    draws = {
        "symmetric": stats.wishart(6, np.eye(3)).rvs(N, rng),
        "shares": rng.dirichlet(np.full(12, 3), N),
        "contrasts": z - z.mean(axis=1, keepdims=True),
    }
    fit = bind(trace_of(model, a=rng.normal(size=N), **draws), model)
    assert not fit.doubts and all(f"{name} has tied elements" in fit.untested for name in draws)
    assert is_doubted(trace_of(model, a=rng.normal(0.3, 1, N), **draws), model)


def test_variables_past_the_last_move_are_named(rng):
    with pm.Model() as model:
        draws = {pm.Normal(f"a{i}").name: rng.normal(size=400) for i in range(26)}
    assert "before a24 and 1 more" in bind(trace_of(model, **draws), model).untested


def test_an_outcome_is_not_remembered_past_a_change(rng):
    with pm.Model() as model:
        pm.Normal("a", pm.Data("centre", 0.0))
    a = rng.normal(size=N)
    idata = trace_of(model, a=a)
    assert not is_doubted(idata, model)
    pm.set_data({"centre": 1.0}, model)
    assert is_doubted(idata, model)
    a += 1
    assert not is_doubted(idata, model)
    pm.Potential("pull", 2 * model["a"], model=model)
    assert is_doubted(idata, model)


def beside_many_observations(rng, n=30_000):
    y = rng.normal(size=n)
    draws = {"m": rng.normal(y.sum() / (n + 1), (n + 1) ** -0.5, N), "r": rng.gamma(3, 1, N)}
    m, r = draws.values()
    lp = m * y.sum() - (n + 1) * m**2 / 2 + 3 * np.log(r) - r - y @ y / 2

    def build(shape):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("m"), observed=y)
            pm.Gamma("r", shape, 1)
        return model

    return build, posterior_of(build(3), draws), posterior_of(build(3), {"lp": lp})


def test_a_changed_prior_is_found_beside_many_observations(rng):
    build, posterior, recorded = beside_many_observations(rng)
    assert not is_doubted(trace(posterior=posterior), build(3))
    [doubt] = bind(trace(posterior=posterior), build(3.4)).doubts
    assert "the draws of r do not follow" in doubt.text
    with pytest.raises(ModelMismatchError, match="log-density"):
        bind(trace(posterior=posterior, sample_stats=recorded), build(3.05))


@pytest.mark.parametrize("correlation", [0, 0.95, -0.9])
@pytest.mark.parametrize("thin", [1, 5])
def test_a_stale_density_never_refuses(rng, correlation, thin):
    with pm.Model() as model:
        pm.Normal("a")
        pm.Normal("b")
    a, b = belonging.scores(rng, N + 1, 2, correlation).T
    lp = -(a[1:] ** 2 + b[:-1] ** 2) / 2
    posterior = posterior_of(model, {"a": a[1::thin], "b": b[1::thin]})
    recorded = posterior_of(model, {"lp": lp[::thin]})
    assert not bind(trace(posterior=posterior, sample_stats=recorded), model).doubts


def test_an_approximation_that_records_the_true_density_is_doubted(rng):
    with pm.Model() as model:
        pm.Normal("a")
    a = rng.normal(0, 0.7, N)
    groups = {"posterior": {"a": a}, "sample_stats": {"lp": -(a**2) / 2}}
    assert is_doubted(trace(**{k: posterior_of(model, v) for k, v in groups.items()}), model)


def test_a_variable_with_a_fake_density_is_skipped_and_named(rng):
    with pm.Model() as model:
        trees = pm.CustomDist("trees", logp=lambda value: pt.zeros_like(value), shape=3)
        pm.Normal("y", trees + pm.Normal("a"), observed=np.zeros(3))
        pm.Normal("z", pm.Flat("flat"), observed=0.0)
    trees = rng.normal(2, 0.1, (N, 3))
    a = rng.normal(-trees.sum(axis=1) / 4, 0.5)
    idata = trace_of(model, trees=trees, a=a, flat=rng.normal(size=N))
    result = pms.compute_sensitivity(idata, model=model, var_names="a", prior_var_names="a")
    assert "checked against the model: trees has no density" in str(pms.summary(result))
    assert not is_doubted(idata, model)
    assert is_doubted(trace_of(model, trees=trees, a=a + 0.2, flat=rng.normal(size=N)), model)


def test_a_model_like_bart_is_accepted_and_neither_moved_nor_refitted(rng):
    """Its step leaves a constant `lp`, and the trees' prior is not in the density."""
    with pm.Model() as model:
        trees = pm.CustomDist("trees", 2.0, logp=lambda value, depth: pt.zeros_like(value), shape=3)
        pm.Normal("y", trees + pm.Normal("a"), observed=np.zeros(3))
    trees = rng.normal(2, 0.1, (N, 3))
    draws = {"trees": trees, "a": rng.normal(-trees.sum(axis=1) / 4, 0.5)}
    groups = {"posterior": draws, "sample_stats": {"lp": np.zeros(N)}}
    idata = trace(**{name: posterior_of(model, own) for name, own in groups.items()})
    for refit in (False, True):
        far = pms.what_if(idata, {"a.mu": 20}, model=model, var_names="a", refit=refit)
        assert not far["reliable"].item() and "(trace, model)" in far["reason"].item()
    slopes = pms.hyperparameter_sensitivity(idata, model=model, var_names="a")
    assert slopes["hyperparameter"].values.tolist() == ["a.mu", "a.sigma"]


def test_a_density_that_cannot_be_evaluated_is_a_doubt(rng):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("a"), random=lambda a, rng, size: a, observed=[1.0])
    fit = bind(trace_of(model, a=rng.normal(size=N)), model)
    assert [doubt.cause for doubt in fit.doubts] == [Cause.NOT_COMPUTED]


def test_a_mismatch_names_the_term_that_the_model_lacks(rng):
    with pm.Model() as model:
        pm.Normal("a")
    a = rng.normal(1, 0.5**0.5, N)
    groups = {"posterior": posterior_of(model, {"a": a}), "observed_data": xr.Dataset({"lift": 2})}
    assert "observed 'lift', which the model lacks" in bind(trace(**groups), model).doubts[0].text
    recorded = posterior_of(model, {"lp": stats.norm.logpdf(a) + stats.norm.logpdf(2, a)})
    with pytest.raises(ModelMismatchError, match="observed 'lift', which the model lacks"):
        bind(trace(**groups, sample_stats=recorded), model)
