import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_sensitivity as pms
from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.fit.bind import check_density
from pymc_sensitivity.model.fit.checks.sampler import sample_stats
from pymc_sensitivity.model.quantities import select_quantities
from pymc_sensitivity.results.trace import get_group
from tests.traces import trace

bmb = pytest.importorskip("bambi")
pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
GROUP = np.arange(60) % 6
DATA = pd.DataFrame({"x": RNG.normal(3, 1, 60), "g": np.array(list("abcdef"))[GROUP]})
DATA["time"] = RNG.uniform(1, 2, 60)
DATA["count"] = RNG.poisson(DATA["time"] * np.exp(0.4 * DATA["x"] + 0.3 * GROUP - 1))
DATA["kind"] = RNG.choice(list("pqr"), 60)
DATA["grade"] = pd.Categorical(RNG.choice(list("lmh"), 60), list("lmh"), ordered=True)


def sample(model, **options):
    return model.fit(
        draws=400, tune=400, chains=2, cores=1, progressbar=False, random_seed=1, **options
    )


@pytest.fixture(scope="module")
def counts():
    spread = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    priors = {name: bmb.Prior("Normal", mu=0, sigma=1) for name in ("Intercept", "x")}
    formula = "count ~ x + offset(np.log(time)) + (1|g)"
    model = bmb.Model(formula, DATA, family="poisson", priors=priors | {"1|g": spread})
    return model, sample(model, target_accept=0.99)


def test_same_answer_as_the_model_written_in_pymc(counts):
    model, idata = counts
    mean = DATA["x"].mean()
    with pm.Model(coords={"g__factor_dim": list("abcdef")}) as by_hand:
        centre, slope = pm.Normal("centre"), pm.Normal("x")
        effect = pm.HalfNormal("1|g_sigma") * pm.Normal("1|g_offset", dims="g__factor_dim")
        intercept = pm.Deterministic("Intercept", centre - mean * slope)
        rate = DATA["time"].values * pm.math.exp(
            intercept + slope * DATA["x"].values + effect[GROUP]
        )
        pm.Poisson("count", rate, observed=DATA["count"].values)
    theirs = get_group(idata, "posterior").drop_attrs()
    added = {
        "centre": theirs["Intercept"] + mean * theirs["x"],
        "1|g_offset": theirs["1|g"] / theirs["1|g_sigma"],
    }
    ours = trace(posterior=theirs.assign(added), sample_stats=get_group(idata, "sample_stats"))
    options = {"var_names": ["Intercept", "x", "1|g_sigma"], "extend_inferencedata": False}
    expected = pms.compute_sensitivity(ours, model=by_hand, progressbar=False, **options)
    result = pms.compute_sensitivity(idata, model=model, progressbar=False, **options)
    priors = ["Intercept" if name == "centre" else name for name in expected["prior"].values]
    assert sorted(priors) == sorted(result["prior"].values)
    for name in ("norm", "posterior_mean", "edit_shift"):
        np.testing.assert_allclose(
            result.sel(prior=priors)[name], expected[name], rtol=1e-3, atol=1e-6
        )


def test_the_inner_model_is_refused_and_lost_attributes_do_no_harm(counts):
    model, idata = counts
    bare = trace(posterior=get_group(idata, "posterior").drop_attrs())
    for each in (idata, bare):
        with pytest.raises(ModelMismatchError, match=r"Pass the bambi\.Model itself"):
            bind(each, model.backend.model)
    centred = bind(idata, model).values("Intercept")
    np.testing.assert_array_equal(bind(bare, model).values("Intercept"), centred)

    # As pm.sample would have it, had it been run on the inner model.
    raw = get_group(bare, "posterior")
    raw = raw.assign(Intercept=xr.Variable(("chain", "draw"), centred.reshape(2, -1)))
    np.testing.assert_array_equal(bind(trace(posterior=raw), model).values("Intercept"), centred)


def distributional():
    model = bmb.Model(bmb.Formula("x ~ time + kind", "sigma ~ time + (kind|g)"), DATA)
    model.set_alias({"mu": {"Intercept": "level", "kind": "contrast"}})
    return model


@pytest.mark.parametrize(
    "build",
    [
        lambda: bmb.Model("grade ~ x + (1|g)", DATA, family="cumulative"),
        lambda: bmb.Model("kind ~ x + g", DATA, family="categorical"),
        distributional,
    ],
    ids=["ordinal", "categorical", "distributional"],
)
def test_the_draws_are_those_that_the_sampler_saw(build):
    idata, model = sample(build()), build()
    fit = bind(idata, model)
    assert not fit.missing
    assert check_density(fit, sample_stats(idata))[1]  # The sampler recorded the same density.
    assert select_quantities(fit).recomputable.all()
    result = pms.compute_sensitivity(idata, model=model, budget=0)["sensitivity"]
    assert set(result["prior_variable"].values) == {rv.name for rv in fit.model.free_RVs}


def test_a_contrast_at_new_predictors_follows_moved_draws(counts):
    model, idata = counts
    low, high = (
        pms.bambi_prediction(model, pd.DataFrame({"x": [x], "g": ["b"], "time": [1.0]}))
        for x in (6.0, 8.0)
    )
    quantities = {
        "ratio": lambda posterior: (high(posterior) / low(posterior)).mean("row"),
        "by hand": np.exp(2 * model.backend.model["x"]),
        "bare": high(get_group(idata, "posterior")),
        "high": high,
    }
    sceptical = {"x": pm.Normal.dist(0, 0.05)}
    result = pms.what_if(idata, sceptical, quantities=quantities, model=model).squeeze()
    assert (result["method"] == "moved").all() and result["reliable"].all(), result["reason"].values
    np.testing.assert_allclose(result["mean"][::2], result["mean"][1::2], rtol=1e-6)
