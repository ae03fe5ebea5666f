from inspect import signature

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.results.trace import get_group
from tests.libraries.refits import SAMPLER
from tests.traces import trace

extras = pytest.importorskip("pymc_extras")
Prior = pytest.importorskip("pymc_extras.prior").Prior
pytestmark = pytest.mark.slow

Y = np.array([-0.3, 0.4, 0.1, 2.6, 3.3, 1.4])


@pytest.mark.parametrize("dependants", ["observed", "free", "two"])
def test_a_marginalised_model_under_another_prior(dependants):
    """All three models give the same likelihood."""
    with pm.Model() as full:
        member = pm.Bernoulli("member", pm.Beta("share", 2, 3), shape=len(Y))
        if dependants == "free":
            pm.Normal("y", pm.Normal("level", 3 * member, 0.5**0.5), 0.5**0.5, observed=Y)
        elif dependants == "two":
            pm.Normal("y", 3 * member, 2**0.5, observed=Y - 0.5)
            pm.Normal("again", 3 * member, 2**0.5, observed=Y + 0.5)
        else:
            pm.Normal("y", 3 * member, 1, observed=Y)
    model = extras.marginalize(full, ["member"])
    idata = pm.sample(model=model, **SAMPLER)

    share = np.linspace(0, 1, 2001)
    mixture = np.outer(share, stats.norm.pdf(Y, 3)) + np.outer(1 - share, stats.norm.pdf(Y))
    exact = np.average(share, weights=mixture.prod(axis=1) * stats.beta.pdf(share, 40, 4))
    other = {"share": Prior("Beta", alpha=40, beta=4)}
    result = pms.what_if(idata, other, model=model, var_names="share", random_seed=1).squeeze()
    assert result["reliable"], result["reason"].item()
    assert abs(result["mean"] - exact) < 4 * result["mean_mcse"] < 0.01
    pms.compute_sensitivity(idata, model=model, var_names="share")
    assert np.isfinite(idata["sensitivity"]["norm"].sel(prior="share")).all()
    slopes = pms.hyperparameter_sensitivity(idata, model=model, var_names="share")["derivative"]
    assert slopes.sel(hyperparameter="share.alpha") > 0 > slopes.sel(hyperparameter="share.beta")
    if dependants == "free":
        with pytest.raises(pms.SensitivityError, match="marginalised"):
            pms.what_if(idata, {"level": pm.Normal.dist()}, model=model)


def test_a_laplace_approximation_is_not_taken_for_the_posterior():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=Y)
        idata = extras.fit_laplace(progressbar=False, random_seed=1)
    result = pms.what_if(idata, {"mu": Prior("Normal", mu=0, sigma=0.9)}, model=model)
    assert not result["reliable"].any()
    assert "approximation" in result["reason"].item()


def test_pathfinder_draws_are_doubted_with_or_without_their_marks():
    # The releases for PyMC 5 have no such argument, and run one path at a time.
    serial = (
        {"parallel": False} if "parallel" in signature(extras.fit_pathfinder).parameters else {}
    )
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=len(Y))
        pm.Normal("y", theta, 3, observed=Y)
        idata = extras.fit_pathfinder(
            num_paths=2,
            compile_kwargs={"mode": "FAST_COMPILE"},
            progressbar=False,
            random_seed=1,
            **serial,
        )
    unmarked = trace(posterior=get_group(idata, "posterior").drop_attrs())
    # Those releases leave no marks either.
    marked = "come from an approximation" if serial else "do not follow"
    for given, cause in ((idata, marked), (unmarked, "do not follow")):
        table = pms.summary(pms.compute_sensitivity(given, model=model, var_names=["mu", "tau"]))
        assert table["diagnosis"].str.match(f"unreliable.*{cause}").all()
