"""Sweeps against closed forms and quadrature."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, special, stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives import path
from pymc_sensitivity.stats.crossing import nearest_crossing
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.pooling import Mixture, equal_batches
from tests.traces import trace_of

N, OBSERVED, NOISE = 4000, 1.2, 0.5


def exact(mu=0.0, sigma=1.0):
    """The posterior of x, and the log of the evidence."""
    share = sigma**2 / (sigma**2 + NOISE**2)
    posterior = stats.norm(mu + share * (OBSERVED - mu), NOISE * np.sqrt(share))
    return posterior, stats.norm.logpdf(OBSERVED, mu, np.hypot(sigma, NOISE))


def normal(seed=0, sigma=1.0):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, sigma), NOISE, observed=OBSERVED)
    return trace_of(model, x=exact(sigma=sigma)[0].rvs(N, seed)), model


def positive(model, probability=0.9):
    return {"positive": pms.Decision(model["x"] > 0, probability)}


@pytest.fixture(scope="module")
def swept():
    idata, model = normal()
    result = pms.sweep(idata, "x.sigma", decisions=positive(model), var_names="x", model=model)
    return idata, model, result


def assert_within(result, name, truth, errors=4.5):
    assert result["reliable"].all()
    assert (abs(result[name] - truth) <= errors * result[f"{name}_mcse"] + 1e-9).all(), name


def test_a_scale_from_a_tenth_to_ten_times(swept):
    result = swept[2]
    values = result["value"].values
    assert (len(values), values[0], values[10], values[-1]) == (21, 0.1, 1, 10)
    posterior, evidence = exact(sigma=values)
    x = result.sel(quantity="x")
    assert_within(x, "mean", posterior.mean())
    assert_within(x, "upper", posterior.ppf(0.975))
    assert_within(x, "shift", posterior.mean() - exact()[0].mean())
    assert_within(x, "log_bayes_factor", evidence - exact()[1])
    assert (x["mean_mcse"] < 0.05 * x["sd"]).all()
    assert np.isnan(x["tipping_value"])
    decision = result.sel(quantity="positive")
    assert_within(decision, "mean", posterior.sf(0))
    truth = optimize.brentq(lambda sigma: exact(sigma=sigma)[0].sf(0) - 0.9, 0.1, 1)
    assert_within(decision, "tipping_value", truth, 3)
    assert decision["tipping_value_mcse"] < 0.02 * truth * np.log(100)
    assert list(decision["holds"].values[[0, -1]]) == [False, True]


def test_with_room_for_two_sets_of_draws_the_others_go_and_the_answers_stay(monkeypatch):
    held, keep = [], path.Path._keep

    def counted(self, value, answer):
        keep(self, value, answer)
        held.append(len(self._anchors) - 1)
        assert all(own.fit is None for own in self._alone.values())

    monkeypatch.setattr(path, "MOST_POOLED", 0)
    monkeypatch.setattr(path.Path, "_keep", counted)
    idata, model = normal(sigma=0.2)
    values = np.linspace(-1.5, 1, 11)
    result = pms.sweep(
        idata, "x.mu", values, decisions=positive(model, 0.01), var_names="x", model=model
    )
    assert max(held) == 2 < len(held) < len(values)
    posterior, evidence = exact(values, 0.2)
    assert_within(result.sel(quantity="x"), "upper", posterior.ppf(0.975))
    assert_within(result, "log_bayes_factor", evidence - exact(0, 0.2)[1])
    truth = optimize.brentq(lambda mu: exact(mu, 0.2)[0].sf(0) - 0.01, -1.5, 0)
    assert_within(result.sel(quantity="positive"), "tipping_value", truth, 3)


def test_a_location_whose_posteriors_do_not_overlap():
    idata, model = normal(sigma=0.2)
    values = [-6, -3, -0.3, 0, 4]
    result = pms.sweep(
        idata, "x.mu", values, decisions=positive(model, 0.5), var_names="x", model=model
    )
    posterior, evidence = exact(np.array(values), 0.2)
    assert_within(result.sel(quantity="x"), "mean", posterior.mean())
    assert_within(result, "log_bayes_factor", evidence - exact(0, 0.2)[1])
    truth = -OBSERVED * 0.2**2 / NOISE**2
    assert_within(result.sel(quantity="positive"), "tipping_value", truth, 3)


def test_the_weight_of_a_mixture_takes_more_draws():
    def probability(w):
        evidences = np.array([exact(-0.1, 0.3)[1], exact(0, 3)[1]])
        shares = special.softmax(np.log([w, 1 - w]) + evidences)
        return shares @ [exact(-0.1, 0.3)[0].sf(0), exact(0, 3)[0].sf(0)], shares

    with pm.Model() as model:
        w = pm.Data("w", 0.02)
        x = pm.NormalMixture("x", w=pm.math.stack([w, 1 - w]), mu=[-0.1, 0], sigma=[0.3, 3])
        pm.Normal("y", x, NOISE, observed=OBSERVED)
    first = np.random.default_rng(0).random(400) < probability(0.02)[1][0]
    draws = np.where(first, exact(-0.1, 0.3)[0].rvs(400, 1), exact(0, 3)[0].rvs(400, 2))
    result = pms.sweep(trace_of(model, x=draws), "w", decisions=positive(model, 0.95), model=model)
    assert list(result["value"].values[[0, 1, -1]]) == [0, 0.05, 1]
    truth = optimize.brentq(lambda w: probability(w)[0] - 0.95, 0.01, 0.99)
    decision = result.sel(quantity="positive")
    assert_within(decision, "tipping_value", truth, 3)
    assert decision["tipping_value_mcse"] <= 0.02


def test_an_edge_of_the_support_and_a_quantity_that_reads_the_number():
    def posterior(top):
        return stats.truncnorm(-OBSERVED / NOISE, (top - OBSERVED) / NOISE, OBSERVED, NOISE)

    with pm.Model() as model:
        top = pm.Data("top", 1.0)
        x = pm.Uniform("x", 0, top)
        pm.Normal("y", x, NOISE, observed=OBSERVED)
    values = np.array([0.8, 1, 2])
    idata = trace_of(model, x=posterior(1).rvs(N, 0))
    result = pms.sweep(idata, "top", values, quantities={"share": x / top}, model=model)
    assert_within(result.sel(quantity="share"), "mean", posterior(values).mean() / values)


def test_no_flip_is_claimed_only_where_every_value_is_answered(swept):
    idata, model, _ = swept
    held = pms.sweep(idata, "x.sigma", [0.8, 2], decisions=positive(model), model=model)
    assert held["tipping_reason"].sel(quantity="positive") == ""
    assert "holds at every value of x.sigma from 0.8 to 2" in pms.supplement(held).paragraph
    stored = {"positive": pms.Decision(idata.posterior["x"].copy() > 0, 0.9)}
    unknown = pms.sweep(idata, "x.sigma", [0.01, 1], decisions=stored, model=model)
    assert np.isnan(unknown["tipping_value"]).all()
    assert "may flip" in pms.supplement(unknown).paragraph
    assert pms.plot_sweep(unknown).viz["figure"].item().axes[0].get_title() == "positive: may flip"


def number_after(words, text):
    return float(text.partition(words)[2].split()[0])


def test_it_is_shown_saved_and_repeated(swept, tmp_path):
    idata, model, result = swept
    xr.testing.assert_identical(
        *(pms.sweep(idata, "x.sigma", [0.1, 0.3], model=model) for _ in "ab")
    )
    result.to_netcdf(tmp_path / "sweep.nc", engine="h5netcdf")
    saved = xr.load_dataset(tmp_path / "sweep.nc", engine="h5netcdf")
    table = pms.summary(saved)
    assert table.shape[0] == 42
    flip = saved["tipping_value"].sel(quantity="positive").item()
    assert number_after("It flips at x.sigma = ", repr(table)) == pytest.approx(flip, abs=0.005)
    assert table.index[0][0] == "positive"
    written, paragraph = pms.supplement(saved)
    assert "and holds above that" in paragraph and "The posterior mean of x is" in paragraph
    first = f"x.sigma = {saved['value'].values[0]:.4g}"
    assert written["Analysis"][1] == first and "Prior" not in written
    assert f"The interval includes 0 from {first} to x.sigma = " in paragraph
    assert len(pms.supplement(saved.sel(quantity="x")).table) == 22
    axes = pms.plot_sweep(saved).viz["figure"].item().axes
    assert [axis.get_xscale() for axis in axes] == ["log", "log"]
    assert number_after("positive: flips at ", axes[1].get_title()) == pytest.approx(flip, abs=5e-3)
    checked = pms.compute_sensitivity(idata, model=model, extend_inferencedata=False)
    assert "It flips at" in pms.report(checked, tmp_path / "a.html", results=[saved]).read_text()


@pytest.mark.parametrize(
    ("along", "values", "message"),
    [
        ("x", None, "along names a hyperparameter"),
        (3, None, "along names a hyperparameter"),
        ("x.sigma", [1], "from 2 to 500"),
        ("x.sigma", np.arange(1, 600), "from 2 to 500"),
        ("x.sigma", [1, np.inf], "finite numbers"),
        ("x.sigma", [-1, 1], "no density"),
    ],
)
def test_bad_input(swept, along, values, message):
    with pytest.raises(pms.SensitivityError, match=message):
        pms.sweep(swept[0], along, values, model=swept[1])


def test_tipping_point_points_to_sweep(swept):
    idata, model, _ = swept
    for given in ({"threshold": "x.sigma"}, {"threshold": 0.5, "prior_var_names": "x.sigma"}):
        with pytest.raises(pms.SensitivityError, match=r"use sweep\(idata, 'x.sigma'"):
            pms.tipping_point(idata, model=model, **given)


def test_the_errors_of_pooled_draws_cover_those_of_their_constants():
    rng, centres, sizes, z = np.random.default_rng(0), np.array([0, 3.5]), [800, 1600], []
    for _ in range(150):
        x = np.concatenate([rng.normal(c, 1, n) for c, n in zip(centres, sizes, strict=True)])
        batches = [equal_batches(n, 32) for n in sizes]
        mixture = Mixture.of(np.outer(centres, x), batches, np.array([0, 5.0]))
        weights = special.softmax(1.75 * x - mixture.log_density)
        sums = mixture.batches.product_sums(len(x) * weights[None], (x - weights @ x)[:, None])
        error = (sums[:, 0, 0] / mixture.batches.sizes).std(ddof=1) / np.sqrt(32)
        z.append((weights @ x - 1.75) / error)
    assert np.std(z) == pytest.approx(1, abs=0.15)


def test_the_error_of_a_crossing():
    x = np.linspace(0, 4, 41)
    line = nearest_crossing(x, Estimate(abs(x - 2) - 1, np.full(41, 0.05)), origin=4)
    assert (line.value, line.mcse) == pytest.approx((3, 0.05))
    flat = nearest_crossing(x, Estimate(np.minimum(x - 1, 0.05), np.full(41, 0.05)), origin=4)
    assert flat.mcse == pytest.approx(1.5)


def test_what_if_takes_more_draws_for_a_close_decision():
    posterior, model = exact(sigma=0.8)[0], normal()[1]
    few = trace_of(model, x=exact()[0].rvs(800, 0))
    for needed, holds in ((posterior.sf(0) - 0.005, True), (posterior.sf(0) + 0.005, False)):
        result = pms.what_if(few, {"x.sigma": 0.8}, decisions=positive(model, needed), model=model)
        assert result["holds"].item() is holds
        assert abs(result["mean"] - needed) > 2 * result["mean_mcse"]
        assert_within(result, "mean", posterior.sf(0))
