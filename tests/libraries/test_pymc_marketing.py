import numpy as np
import pandas as pd
import pytest

import pymc_sensitivity as pms
from tests.libraries.refits import SAMPLER, assert_matches_refit

marketing = pytest.importorskip("pymc_marketing.mmm")
Prior = pytest.importorskip("pymc_extras.prior").Prior
pytestmark = pytest.mark.slow

LONG_CARRY_OVER = {"adstock_alpha": Prior("Beta", alpha=30, beta=20, dims="channel")}


def fitted(model_config=None):
    rng = np.random.default_rng(0)
    spend = pd.DataFrame({"week": pd.date_range("2024-01-01", periods=60, freq="W-MON")})
    spend["tv"], spend["radio"] = rng.gamma(2, 50, 60), rng.gamma(2, 20, 60)
    sales = 300 * np.tanh(spend["tv"] / 200) + 100 * np.tanh(spend["radio"] / 80)
    mmm = marketing.MMM(
        date_column="week",
        channel_columns=["tv", "radio"],
        adstock=marketing.GeometricAdstock(l_max=4),
        saturation=marketing.LogisticSaturation(),
        model_config=model_config,
    )
    mmm.fit(spend, (sales + rng.normal(500, 40, 60)).rename("y"), target_accept=0.95, **SAMPLER)
    return mmm


@pytest.fixture(scope="module")
def mmm():
    return fitted()


@pytest.fixture(scope="module")
def refitted_returns():
    return return_on_spend(fitted(LONG_CARRY_OVER).idata)


def return_on_spend(idata):
    data = idata["constant_data"]
    gained = idata["posterior"]["channel_contribution"].sum("date") * data["target_scale"]
    return gained / data["channel_data"].sum("date")


def returns(mmm):
    gained = mmm.model["channel_contribution"].sum("date") * mmm.model["target_scale"]
    return {"return": gained / mmm.model["channel_data"].sum("date")}


def test_every_prior_of_a_saved_model_is_assessed(mmm, tmp_path):
    mmm.save(str(tmp_path / "mmm.nc"))
    loaded = marketing.MMM.load(str(tmp_path / "mmm.nc"))
    pms.compute_sensitivity(loaded.idata, model=loaded, quantities=returns(loaded))
    result = loaded.idata["sensitivity"]
    assert set(result["prior_variable"].values) == {rv.name for rv in mmm.model.free_RVs}
    assert np.isfinite(result["norm"]).all()
    assert "return[tv]" in str(pms.summary(loaded.idata, top=None))


@pytest.mark.parametrize(("refit", "method"), [(False, "moved"), ("always", "refit")])
def test_return_on_spend_under_a_distant_prior(mmm, refitted_returns, refit, method):
    options = {"sample_kwargs": {**SAMPLER, "target_accept": 0.95}} if refit else {"random_seed": 1}
    result = pms.what_if(
        mmm.idata, LONG_CARRY_OVER, model=mmm, quantities=returns(mmm), refit=refit, **options
    )
    assert_matches_refit(result, method, refitted_returns)


def test_return_on_spend_under_a_near_prior(mmm):
    near = {"adstock_alpha": Prior("Beta", alpha=1, beta=4, dims="channel")}
    result = pms.what_if(mmm.idata, near, model=mmm, quantities=returns(mmm))
    # Beta(1, 4) over the default, Beta(1, 3).
    weights = (1 - mmm.idata["posterior"]["adstock_alpha"]).prod("channel")
    expected = return_on_spend(mmm.idata).weighted(weights).mean(["chain", "draw"])
    assert result["method"].item() == "reweighted"
    shift = expected - return_on_spend(mmm.idata).mean(["chain", "draw"])
    np.testing.assert_allclose(result["shift"].values[0], shift, rtol=0.05)
