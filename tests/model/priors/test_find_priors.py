import pymc as pm
import pytest

import pymc_sensitivity as pms


def test_a_row_for_every_free_variable_of_the_model_in_context():
    with pm.Model():
        mu, tau = pm.Flat("mu"), pm.Gamma("tau", 2, 0.1)
        theta = pm.Normal("theta", mu, 2 * tau, shape=8)
        pm.Exponential("rate", [1, 2, 3, 4])
        pm.Truncated("cut", pm.Laplace.dist(0, tau), lower=-1)
        pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.HalfNormal.dist(5))
        pm.Normal("y", theta, observed=range(8))
        table = pms.find_priors()
    assert table.index.name == "variable"
    assert table["family"].to_dict() == {
        "mu": "Flat()",
        "tau": "Gamma(2, 0.1)",
        "theta": "Normal(mu, f(tau))",
        "rate": "Exponential([1, 2, 3, ...])",
        "cut": "Truncated(Laplace(0, tau), -1, inf)",
        "chol": "LKJCholeskyCov(3, 2, HalfNormal(5))",
    }
    perturbed = ["not assessed", "marginal", "noise", "marginal", "score", "marginal"]
    assert table["perturbed"].tolist() == perturbed
    assert table["elements"].tolist() == [0, 1, 8, 4, 1, 6]
    assert table.index[~table["assessed"]].tolist() == ["mu"]
    assert "improper" in table.loc["mu", "reason"]
    assert table.index[table["random_effect"]].tolist() == ["theta"]
    assert table.loc["theta", "learns"] == "location and scale"


def test_an_empty_model_and_no_model():
    assert pms.find_priors(pm.Model()).empty
    with pytest.raises(pms.SensitivityError, match="No model"):
        pms.find_priors()
