"""Other values for hyperparameters and data."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.value_change import find_constant
from pymc_sensitivity.model.fit import bind
from tests.alternatives.changes import (
    LIKELIHOOD,
    TERMS,
    X,
    Y,
    check,
    check_on_grid,
    draws_from,
    located,
)
from tests.traces import trace_of

OLD = stats.norm.pdf(X, 0, 2) * LIKELIHOOD


def mixed(w):
    return w * stats.norm.pdf(X, 0, 0.5) + (1 - w) * stats.norm.pdf(X, 0, 3)


def mixture(w):
    return pm.NormalMixture("x", w=w, mu=0, sigma=[0.5, 3])


def test_two_constants_of_one_prior():
    fit = located(lambda: pm.Normal("x", 0, 2), OLD)
    new = stats.norm.pdf(X, 0.5, 0.9) * LIKELIHOOD
    answer = check_on_grid(fit, {"x.mu": 0.5, "x.sigma": 0.9}, new, OLD)
    assert answer.alternative.name == "x.mu = 0.5, x.sigma = 0.9"
    assert 0 <= answer.alternative.changes[0].unseen_share(fit) < 1e-3


def test_one_weight_of_a_mixture_rescales_the_others():
    fit = located(lambda: mixture([0.8, 0.2]), mixed(0.8) * LIKELIHOOD)
    check_on_grid(fit, {"x.w[0]": 0.5}, mixed(0.5) * LIKELIHOOD, mixed(0.8) * LIKELIHOOD)


@pytest.mark.parametrize("data", [False, True])
def test_a_whole_number_at_an_edge_becomes_a_fraction(data):
    def prior():
        return pm.Truncated("x", pm.Laplace.dist(0, 2), upper=pm.Data("top", 1) if data else 1)

    def density(top):
        return stats.laplace.pdf(X, 0, 2) * (top > X) / stats.laplace.cdf(top, 0, 2) * LIKELIHOOD

    fit, key = located(prior, density(1)), "top" if data else "x.upper"
    answer = check_on_grid(fit, {key: 2.5}, density(2.5), density(1), ways=["moved"])
    assert not answer.weights_hold
    check_on_grid(fit, {key: 0.8}, density(0.8), density(1), ways=["reweighted"])


def shifted():
    with pm.Model() as model:
        offset, scale = pm.Data("offset", 0.0), pm.Data("scale", 2.0)
        mean = pm.Deterministic("mean", pm.Normal("x", 0, scale) + offset)
        pm.Normal("y", mean, 1.5, observed=pm.Data("seen", Y))
    x = draws_from(OLD)
    return trace_of(model, x=x, mean=x), model


def test_quantities_read_the_new_data_and_the_model_keeps_the_old():
    idata, model = shifted()
    new = stats.norm.pdf(X, 0, 2) * stats.norm.pdf(Y, X[:, None] + 0.3, 1.5).prod(axis=1)
    mean, factor = np.average(X, weights=new) + 0.3, np.log(new.sum() / OLD.sum())
    check(bind(idata, model), {"offset": 0.3}, mean, factor, name="mean")
    assert model["offset"].get_value() == 0
    levels = pms.compare_levels(idata, {"offset": 0.3}, model=model)["total_variation"]
    assert levels["mean"] < 0.07 < 0.13 < levels["x"]
    with pytest.raises(pms.SensitivityError, match="another distribution"):
        pms.compute_predictive_sensitivity(idata, {"offset": 0.3}, model=model)


def test_changes_to_one_term_count_once():
    fit = bind(*shifted())
    given = {"seen[1]": 1.5, "offset": 0.2, "y[3]": None, "scale": 5, "x": pm.Normal.dist(0, 1.5)}
    terms = stats.norm.pdf([0.3, 1.5, -0.4, 0.9], X[:, None] + 0.2, 1.5)
    check_on_grid(fit, given, stats.norm.pdf(X, 0, 1.5) * terms.prod(axis=1))


def test_the_range_of_a_number_and_one_graph_for_all_its_values():
    def prior():
        w = pm.Data("w", 0.8)
        x = mixture(pm.math.stack([w, 1 - w]))
        pm.Potential("history", pm.Data("power", 0.0) * -(x**2))
        return x

    fit = located(prior, mixed(0.8) * TERMS.prod(axis=1))
    nominal = Nominal(fit)
    ranges = {"w": (0, 1), "power": (0, 1), "x.comp_dists.sigma[0]": (0, np.inf)}
    for key, limits in (ranges | {"x.comp_dists.mu": (-np.inf, np.inf)}).items():
        assert find_constant(nominal, key).limits == limits, key
    weight = find_constant(nominal, "w")
    assert weight.value == 0.8
    assert weight.change(0.1).ratio is weight.change(0.2).ratio


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"scale": -1}, "no density"),
        ({"x.mu": [1, 2]}, "takes a number"),
        ({"x.mu": None}, "takes a number"),
        ({"seen": [1, 2]}, r"shape \(5,\)"),
        ({"x.nu": 1}, "not among"),
        ({"x.mu": 1, "x": pm.Normal.dist()}, "Write the number"),
    ],
)
def test_bad_values(given, message):
    idata, model = shifted()
    with pytest.raises(pms.SensitivityError, match=message):
        pms.what_if(idata, given, model=model)
