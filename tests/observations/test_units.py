"""Which observations are left out together, and their log-likelihood."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.observations.units import read_units
from tests.traces import trace_of

RNG = np.random.default_rng(0)
SITE, Y, PANEL = np.array([2, 0, 0, 1]), RNG.normal(size=4), RNG.normal(size=(2, 4))
EFFECT = RNG.normal(size=(100, 3))


@pytest.fixture(scope="module")
def nominal():
    coords = {"row": list("pqrs"), "site": list("abc"), "wave": [1, 2], "ward": list("wxwx")}
    with pm.Model(coords=coords) as model:
        mean = pm.Normal("effect", dims="site")[pm.Data("site_of", SITE, dims="row")]
        pm.Normal("y", mean, observed=Y, dims="row")
        pm.Normal("panel", mean, 2, observed=PANEL, dims=("wave", "row"))
        pm.Normal("single", model["effect"][0], observed=0.5)
    return Nominal(bind(trace_of(model, effect=EFFECT), model))


def test_observations_come_in_the_models_order(nominal):
    units = read_units(nominal, None, None, None)
    assert units.labels[3:6] == ["y[s]", "panel[1, p]", "panel[1, q]"]
    found = units.reader(np.array([12, 1, 9]))(nominal.fit, np.arange(100))
    exact = stats.norm.logpdf([0.5, Y[1], PANEL[1, 1]], EFFECT[:, [0]], [1, 1, 2])
    np.testing.assert_allclose(found, exact)


@pytest.mark.parametrize(
    ("by", "labels"),
    [
        ("row", "pqrs"),
        ("site", "caab"),
        ("site_of", "2001"),
        ("ward", "wxwx"),
        (list("uvvu"), "uvvu"),
        (pd.Series(list("1234"), list("srqp")), "4321"),
        (pd.Series(pd.Categorical(list("uvvu"), list("vtu")), [3, 2, 1, 0]), "uvvu"),
    ],
)
def test_each_way_to_name_groups(nominal, by, labels):
    units = read_units(nominal, by, "y", None)
    assert "".join(np.array(units.labels)[units.terms[0].units]) == labels
    assert set(units.labels) == set(labels)


@pytest.mark.parametrize("by", ["row", "site_of", "site"])
def test_a_group_spans_the_observed_variables(nominal, by):
    units = read_units(nominal, by, None, None)
    assert list(units.not_assessed) == ["single"]
    unit = units.terms[0].units[0]
    found = units.reader(np.array([unit]))(nominal.fit, np.arange(100))
    exact = stats.norm.logpdf([Y[0], *PANEL[:, 0]], EFFECT[:, [2]], [1, 2, 2]).sum(axis=1)
    np.testing.assert_allclose(found[:, 0], exact)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("sight", "site"),
        ([1, 2, 3], "one label for each"),
        (3, "one label for each"),
        (["a", None, "b", "b"], "missing labels"),
        ({"z": "row"}, "by"),
        ({"y": "wave"}, "does not give a group"),
    ],
)
def test_bad_groups_are_refused(nominal, by, message):
    with pytest.raises(pms.SensitivityError, match=message):
        read_units(nominal, by, None, None)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda mu: pm.MvNormal("y", mu * np.ones(4), np.eye(4) + 1, observed=Y),
        lambda mu: pm.GaussianRandomWalk("y", mu, 1, init_dist=pm.Normal.dist(), observed=Y),
    ],
)
def test_a_likelihood_without_separate_terms_is_refused(likelihood):
    with pm.Model() as model:
        likelihood(pm.Normal("mu"))
    with pytest.raises(pms.SensitivityError, match="no separate term"):
        pms.data_influence(trace_of(model, mu=EFFECT[:, 0]), model=model)


def test_a_potential_is_a_likelihood_when_it_is_named():
    with pm.Model() as model:
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("mu")), Y))
    idata = trace_of(model, mu=np.random.default_rng(1).normal(Y.sum() / 5, 5**-0.5, 4000))
    with pytest.raises(pms.SensitivityError, match="observed="):
        pms.data_influence(idata, model=model)
    result = pms.data_influence(idata, model=model, observed="fit").sel(quantity="mu")
    assert (abs(result["mean"] - (Y.sum() - Y) / 4) < 4 * result["mean_mcse"]).all()
