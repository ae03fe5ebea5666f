"""Bounds that lie where no line through a draw goes, and what the statements claim."""

import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from tests.oracles.unscaled import Unscaled
from tests.traces import trace_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ON_SIGMA = {"prior_var_names": "mu", "var_names": "sigma"}


def ratio_and_gap(data):
    ratio = np.exp(data.log_likelihood - data.log_evidence()) / (data.mu[1] - data.mu[0])
    return ratio, data.sigma - data.posterior() @ data.sigma


def test_contamination_at_a_far_peak():
    data = Unscaled(17, 0.2, 9, 0.05)
    ratio, gap = ratio_and_gap(data)
    shifts = 0.1 * ratio * gap / (0.9 + 0.1 * ratio)
    got = pms.contamination_bounds(data.trace(), 0.1, model=data.model, **ON_SIGMA).squeeze()
    assert got["reliable"].all() and (got["shift_mcse"] < 0.05).all()
    assert (abs(got["shift"] - [shifts.min(), shifts.max()]) < 3 * got["shift_mcse"]).all()


def test_a_tipping_distance_that_a_far_peak_decides():
    data = Unscaled(11, n=12)
    ratio, gap = ratio_and_gap(data)
    # So little mass goes so far that the nearest prior is the linear one.
    norm = np.sqrt(data.posterior() @ (ratio * (gap + 1) ** 2) - 1)
    level = data.posterior() @ data.sigma - 1
    got = pms.tipping_point(data.trace(), level, model=data.model, **ON_SIGMA).squeeze()
    assert got["reliable"] and got["distance"] == pytest.approx(1 / norm, rel=0.1)


@pytest.mark.parametrize(("centre", "method"), [(500, "auto"), (17, "series")])
def test_a_peak_out_of_reach_leaves_the_bound_open(centre, method):
    data = Unscaled(centre)
    got = pms.contamination_bounds(data.trace(), model=data.model, method=method, **ON_SIGMA)
    assert got["is_lower_bound"].sel(side="lower") and not got["reliable"].sel(side="lower")


def test_a_plateau_gives_no_bound():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1)
        pm.Normal("y", pm.math.sigmoid(x), 0.12, observed=0.45)
    grid = np.linspace(-4, 4, 8001)
    cdf = np.exp(-(grid**2) / 2 - (1 / (1 + np.exp(-grid)) - 0.45) ** 2 / (2 * 0.12**2)).cumsum()
    idata = trace_of(model, x=np.interp(np.random.default_rng(0).random(4000), cdf / cdf[-1], grid))
    both = {"x": x, "share": pm.math.sigmoid(x)}
    got = pms.contamination_bounds(idata, model=model, quantities=both).squeeze()
    assert got["reliable"].sel(quantity="share").all()
    assert all("without limit" in reason for reason in got["reason"].sel(quantity="x").values)


@pytest.fixture(scope="module")
def normal():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 1), 1, observed=2.0)
    return model, trace_of(model, x=np.random.default_rng(0).normal(1, 0.5**0.5, 4000))


def test_a_quantity_without_a_mean_gets_no_bound(normal):
    model, idata = normal
    inverse = {"model": model, "quantities": {"inverse": 1 / model["x"]}}
    got = pms.worst_case(idata, **inverse)
    assert got["mean"].isnull().all() and "to have a mean" in got["statement"].item()
    assert pms.tipping_point(idata, 1.2, statistic="median", **inverse)["outcome"] == "tips"


def test_a_decision_is_its_own_threshold(normal):
    model, idata = normal
    event = model["x"] > 0
    decisions = {"positive": pms.Decision(event, 0.85)}
    got = pms.tipping_point(idata, decisions=decisions, model=model)
    same = pms.tipping_point(idata, 0.85, quantities={"positive": event}, model=model)
    assert got["statement"].item() == same["statement"].item()
    assert "like moving" not in got["statement"].item()
    for threshold in (0.5, {"x": 0.5}):
        mixed = pms.tipping_point(idata, threshold, var_names="x", decisions=decisions, model=model)
        assert list(mixed["threshold"].sel(quantity=["x", "positive"])) == [0.5, 0.85]
    with pytest.raises(pms.SensitivityError, match="Give the threshold"):
        pms.tipping_point(idata, model=model)


def test_unimodal_is_about_the_mode_and_is_a_flag(normal):
    model, idata = normal
    for threshold in (0.8, 30):
        got = pms.tipping_point(idata, threshold, change="unimodal", model=model)
        assert "about its mode" in got["statement"].item()
    with pytest.raises(pms.SensitivityError, match="True or False"):
        pms.contamination_bounds(idata, unimodal="no", model=model)
