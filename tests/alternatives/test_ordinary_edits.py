"""The ordinary edits as changes that `what_if` takes by name."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.edit_names import descriptions
from pymc_sensitivity.alternatives.ordinary_edits import EditedRow, read_ordinary_edit
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.priors.catalogue import Priors
from tests.traces import trace_of


def prior_fit(build, draws=400):
    with pm.Model() as model:
        build()
    values = pm.draw(model.free_RVs, draws, random_seed=0, mode="FAST_COMPILE")
    named = {rv.name: own for rv, own in zip(model.free_RVs, values, strict=True)}
    return bind(trace_of(model, **named), model)


def only_row(build):
    fit = prior_fit(build)
    return EditedRow(fit, "x", Priors(fit.model).blocks("x")[0], 0)


@pytest.mark.parametrize(
    ("build", "edit", "text"),
    [
        (lambda: pm.Normal("x"), "scale halved", "Normal(0, 0.5) in place of Normal(0, 1)"),
        (lambda: pm.Normal("x", 1, 2), "heavier tails", "StudentT(3, 1, 1.764) in place of"),
        (lambda: pm.Cauchy("x", 0, 2), "moved up", "Cauchy(2, 2) in place of Cauchy(0, 2)"),
        (lambda: pm.HalfCauchy("x", 5), "scale doubled", "HalfCauchy(10) in place of"),
        (lambda: pm.HalfNormal("x", 1), "less mass near lower bound", "Weibull(2, 1.414) in"),
        (lambda: pm.Exponential("x", 2), "more mass near lower bound", "Gamma(0.5, 2) in"),
        (lambda: pm.LogNormal("x", 1, 0.2), "log spread doubled", "LogNormal(1, 0.4) in"),
        (lambda: pm.Beta("x", 2, 3), "less mass near upper bound", "Beta(2, 3.5) in"),
        (lambda: pm.Gamma("x", 3, 1), "log spread halved", ""),
        (lambda: pm.Beta("x", 0.5, 0.5), "more mass near lower bound", ""),
    ],
)
def test_an_edit_is_named_as_the_distribution_that_it_is(build, edit, text):
    row = only_row(build)
    assert edit in row.changes
    found = descriptions(row.prior).get(edit, "")
    assert found.startswith(text) and bool(found) == bool(text)


@pytest.mark.parametrize(
    ("build", "far"),
    [
        (lambda: pm.Logistic("x", 1, 2), [-900, -30, 0.3, 70, 2000]),
        (lambda: pm.HalfCauchy("x", 1), [1e-12, 0.01, 3, 1e8]),
        (lambda: pm.Gamma("x", 30, 1), [1e-3, 20, 31, 400]),
        (lambda: pm.Beta("x", 0.5, 2), [1e-9, 0.3, 1 - 1e-6]),
        (lambda: pm.Poisson("x", 4), [0, 3, 30]),
    ],
)
def test_the_graph_is_the_ratio_far_beyond_the_draws(build, far):
    row = only_row(build)
    there = row.fit.with_values({"x": np.array(far)}, np.arange(len(far)))
    for change in row.changes.values():
        [graph] = there.evaluate([change.log_ratio()])
        np.testing.assert_allclose(graph, change.weigh(there).log_weights, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize(
    "build",
    [lambda: pm.HalfCauchy("x", 1), lambda: pm.Gamma("x", 0.4, 1), lambda: pm.Cauchy("x", 0, 1)],
)
def test_an_edited_prior_is_proper(build):
    prior = only_row(build).prior
    z = np.exp(np.array([[-200.0], [0], [200]]))
    for ratio in prior.ratios(z).values():
        low, middle, high = (prior.marginal.logpdf(z) + np.log(z) + ratio)[:, 0]
        assert max(low, high) < middle - 30


def structured():
    sd = pm.HalfNormal("sd", shape=2)
    pm.LogNormal("u", 0, sd[0], shape=3)
    pm.MvNormal("m", np.zeros(2), sd[1] ** 2 * np.array([[1, 0.5], [0.5, 1]]))
    pm.GaussianRandomWalk("w", 0, sd[0], init_dist=pm.Normal.dist(), shape=4)
    pm.Dirichlet("p", [1, 2, 3])


@pytest.mark.parametrize(
    ("key", "edit"),
    [
        ("sd", "more mass near lower bound"),
        ("sd[1]", "scale doubled"),
        ("u", "heavier tails"),
        ("m", "skewed left"),
        ("w", "heavier tails"),
        ("w[0]", "moved up"),
        ("p[0]", "narrowed"),
    ],
)
def test_any_row_has_a_graph_that_agrees_with_its_weights(key, edit):
    fit = prior_fit(structured, 40)
    change = read_ordinary_edit(fit, Priors(fit.model), key, edit)
    [graph] = fit.evaluate([change.log_ratio().sum()])
    np.testing.assert_allclose(graph, change.weigh(fit).log_weights, atol=0.02)


def test_what_if_takes_an_edit_by_name():
    with pm.Model() as model:
        pm.Poisson("y", 0.5 * pm.Gamma("rate", 3, 1), observed=[4])
    idata = trace_of(model, rate=np.random.default_rng(0).gamma(7, 1 / 1.5, 4000))
    got = pms.what_if(idata, {"rate": "log spread doubled"}, model=model).squeeze()
    x = np.linspace(0.01, 80, 8000)
    halfway = np.sqrt(x * stats.gamma.median(3))
    mass = stats.gamma.pdf(halfway, 3) * halfway / x * stats.poisson.pmf(4, x / 2)
    assert got["reliable"] and got["method"] == "moved"
    assert float(got["mean"]) == pytest.approx(mass @ x / mass.sum(), abs=0.25)

    with pytest.raises(pms.SensitivityError, match=r"Choose among.*log spread halved"):
        pms.what_if(idata, {"rate": "scale halved"}, model=model)
    with pytest.raises(pms.SensitivityError, match="rate"):
        pms.what_if(idata, {"rat": "scale halved"}, model=model)


def test_noise_with_no_closed_form_is_given_a_remedy_that_works():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Beta("theta", pm.Gamma("a", 20, 5), 3)
    a = rng.gamma(20, 1 / 5, 4000)
    idata = trace_of(model, a=a, theta=rng.beta(a, 3))
    for refit in (False, True):
        edit = {"theta": "scale doubled"}
        reason = pms.what_if(idata, edit, model=model, var_names="theta", refit=refit)["reason"]
        assert "function of any parents" in reason.item() and "refit=True" not in reason.item()
    wider = {"theta": lambda a: pm.Beta.dist(a / 4, 3 / 4)}
    got = pms.what_if(idata, wider, model=model, var_names="theta").squeeze()
    exact = rng.beta(a.repeat(50) / 4, 3 / 4).std()
    assert got["reliable"] and abs(got["sd"] - exact) < 4 * got["sd_mcse"] < 0.03
