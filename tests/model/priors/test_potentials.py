import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_sensitivity as pms


@pytest.fixture(scope="module")
def model():
    x = np.linspace(0, 1, 7)
    with pm.Model() as model:
        b = pm.Normal("b", 0, 5, shape=3)
        y = pm.Normal("y", b[0], observed=x)
        pm.Potential("smooth", -((b[[1, 2]] - b[[0, 1]]) ** 2))
        pm.Potential("expert", pm.logp(pm.Normal.dist([1, 2, 3], 0.5), b))
        pm.Potential("censored", pm.logcdf(pm.Normal.dist(b[1]), x))
        pm.Potential("tempered", -0.5 * pm.logp(pm.Normal.dist(b[0]), y))
        pm.Potential("ordered", pt.switch(b[1:] > b[:-1], 0, -np.inf).sum())
        pm.Potential("above", pt.log(b[2] > x))
        pm.Potential("hinge", pt.switch(b[0] > 0, 0, b[0]))
    return model


def test_every_potential_is_listed_with_its_role(model):
    table = pms.find_priors(model).drop("b")
    assert table["taken_for"].to_dict() == {
        "smooth": "prior",
        "expert": "prior",
        "censored": "likelihood",
        "tempered": "likelihood",
        "ordered": "constraint",
        "above": "constraint",
        "hinge": "prior",
    }
    assert table.index[table["assessed"]].tolist() == ["smooth", "expert", "hinge"]
    assert "potentials={'censored': 'prior'}" in table.loc["censored", "reason"]
    assert "potentials={'expert': 'likelihood'}" in table.loc["expert", "note"]


def test_a_role_can_be_overruled(model):
    roles = dict.fromkeys([v.name for v in model.potentials], "likelihood")
    assert pms.find_priors(model, potentials=roles).loc["b", "perturbed"] == "marginal"
    table = pms.find_priors(model, potentials=roles | {"censored": "prior"})
    assert table.loc["b", "perturbed"] == "declared density"
    assert table.index[table["assessed"]].tolist() == ["b", "censored"]


@pytest.mark.parametrize("roles", [{"smoth": "prior"}, {"smooth": "data"}, ["smooth"]])
def test_bad_roles_are_refused(model, roles):
    with pytest.raises(pms.SensitivityError, match="potentials"):
        pms.find_priors(model, potentials=roles)
