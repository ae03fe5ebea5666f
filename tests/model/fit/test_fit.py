from functools import partial

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

from pymc_sensitivity import SensitivityError
from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.fit import fit as fit_module
from pymc_sensitivity.stats.chunks import chunk_size
from tests.traces import posterior_of, trace, trace_of

RNG = np.random.default_rng(0)
N, Y = 400, np.array([0.5, -1.0, 2.0])
DAYS = pd.date_range("2024-01-01", periods=2)


def exact_draws(n=200_000):
    """Draws of the prior, each kept with a chance in proportion to its likelihood."""
    mu, tau, z = RNG.normal(0, 5, n), np.abs(RNG.normal(size=n)), RNG.normal(size=(n, 3, 2))
    errors = Y - 2 * mu[:, None] - tau[:, None] * z.sum(2)
    kept = np.flatnonzero(RNG.random(n) < np.exp(-(errors**2).sum(1) / 2))[:N]
    return {"mu": mu[kept], "tau": tau[kept], "z": z[kept]}


DRAWS = exact_draws()
DRAWS["theta"] = DRAWS["mu"][:, None, None] + DRAWS["tau"][:, None, None] * DRAWS["z"]


def build(mu_sd=5, sites="abc", y=Y, tau=lambda: pm.HalfNormal("tau")):
    with pm.Model(coords={"site": list(sites), "day": DAYS}) as model:
        theta = pm.Normal("mu", 0, mu_sd) + tau() * pm.Normal("z", dims=("site", "day"))
        theta = pm.Deterministic("theta", theta, dims=("site", "day"))
        pm.Normal("y", theta[:3].sum(1), pm.Data("noise", 1.0), observed=y)
    return model


MODEL = build()
POSTERIOR = posterior_of(MODEL, DRAWS)
LP = (
    stats.norm.logpdf(DRAWS["mu"], 0, 5)
    + stats.halfnorm.logpdf(DRAWS["tau"])
    + np.log(DRAWS["tau"])
    + stats.norm.logpdf(DRAWS["z"]).sum((1, 2))
    + stats.norm.logpdf(Y, DRAWS["theta"].sum(2)).sum(1)
)
STATS = posterior_of(MODEL, {"lp": LP, "diverging": np.zeros(N, bool)})
DATA = {
    "observed_data": xr.Dataset({"y": ("y_dim_0", Y)}),
    "constant_data": xr.Dataset({"noise": 1.0}),
}

LAYOUTS = {
    "as sampled": lambda p: p,
    "transposed": lambda p: p.transpose("day", "draw", "site", "chain"),
    "reordered": lambda p: p.isel(site=[2, 0, 1], day=[1, 0]),
    "unlabelled": lambda p: p.drop_vars(["site", "day"]),
    "dates as text": lambda p: p.assign_coords(day=["2024-01-01", "2024-01-02"]),
    "float32": lambda p: p.astype("float32"),
    "no noise": lambda p: p.drop_vars("z"),
    "no Deterministic": lambda p: p.drop_vars("theta"),
    "unconstrained": lambda p: p.assign(tau_log__=np.log(p["tau"])).drop_vars(["tau", "z"]),
}


@pytest.mark.parametrize("lazy", [False, True], ids=["memory", "dask"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_draws(layout, lazy, monkeypatch):
    monkeypatch.setattr(fit_module, "chunk_size", partial(chunk_size, budget=1500))
    posterior = LAYOUTS[layout](POSTERIOR)
    if lazy:
        pytest.importorskip("dask")
        posterior = posterior.chunk(draw=50)
    fit = bind(trace(posterior=posterior, sample_stats=STATS, **DATA), MODEL)
    fit = cloudpickle.loads(cloudpickle.dumps(fit))
    assert (fit.missing, fit.doubts, fit.lazy) == ({}, (), lazy)
    for name, draws in DRAWS.items():
        np.testing.assert_allclose(fit.values(name), draws.reshape(N, -1), atol=1e-5)
    some = np.array([5, 0])
    np.testing.assert_allclose(fit.values("z", some), DRAWS["z"].reshape(N, -1)[:, some], atol=1e-5)
    assert fit.elements("z")[3].label == "z[b, 2024-01-02]"

    rows = np.array([7, 399, 7])
    moved = fit.with_values({"mu": np.zeros(3)}, rows)
    expected = DRAWS["theta"][rows] - DRAWS["mu"][rows, None, None]
    np.testing.assert_allclose(moved.values("theta"), expected.reshape(3, -1), atol=1e-5)


def test_evaluate_keeps_constants_small_and_reads_data_for_observed_variables():
    fit = bind(trace(posterior=POSTERIOR), MODEL)
    fixed, residual = fit.evaluate([2 * MODEL["noise"], MODEL["y"] - MODEL["mu"]])
    assert fixed.tolist() == [2]
    np.testing.assert_allclose(residual, Y - DRAWS["mu"][:, None])
    assert np.shares_memory(fit.values("z", slice(2)), DRAWS["z"])


def test_unnamed_axes_are_put_back_in_order():
    with pm.Model() as model:
        pm.Normal("x", shape=(2, 2))
    x = RNG.normal(size=(N, 2, 2))
    posterior = posterior_of(model, {"x": x}).transpose(..., "x_dim_1", "x_dim_0")
    np.testing.assert_array_equal(
        bind(trace(posterior=posterior), model).values("x"), x.reshape(N, 4)
    )


def test_what_cannot_be_rebuilt_is_listed_and_the_rest_is_usable():
    fit = bind(trace(posterior=POSTERIOR.drop_vars(["tau", "z"]), sample_stats=STATS), MODEL)
    assert list(fit.missing) == ["tau", "z"]
    np.testing.assert_allclose(fit.evaluate([2 * MODEL["theta"]])[0], 2 * DRAWS["theta"])
    with pytest.raises(SensitivityError, match="no draws of 'tau'"):
        fit.values("tau")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("form", "invertible"),
    [
        (lambda z, s, chol: pt.exp(1 - z / s), True),
        (lambda z, s, chol: pm.math.invlogit(pt.cumsum(z * s, axis=1)), True),
        (lambda z, s, chol: pt.dot(chol, z).T + s, True),
        (lambda z, s, chol: (z.T @ chol.T).T, True),
        (lambda z, s, chol: z**2, False),
        (lambda z, s, chol: z * np.array([1.0, 0.0, 1.0]), False),
        (lambda z, s, chol: z - z.mean(), False),
        (lambda z, s, chol: pt.dot(np.ones((2, 2)), z), False),
    ],
)
def test_rebuilding_from_a_deterministic(form, invertible):
    with pm.Model() as model:
        s = pm.HalfNormal("s")
        chol = pm.math.expand_packed_triangular(2, pt.stack([s, 0.5 * s, 1 + s]))
        held = pm.Deterministic("held", form(pm.Normal("z", shape=(2, 3)), s, chol))
    z, scale = DRAWS["z"].reshape(N, 2, 3), DRAWS["tau"]
    [values] = bind(trace_of(model, z=z, s=scale), model).evaluate([held])
    fit = bind(trace_of(model, held=values, s=scale), model)
    assert ("z" not in fit.missing) == invertible
    if invertible:
        np.testing.assert_allclose(fit.values("z"), z.reshape(N, -1), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: build(sites="abcd"), r"'z' has shape \(3, 2\) in the trace and \(4, 2\)"),
        (lambda: build(sites="abx"), r"coordinates of 'site' are \['c', .* and \['x', "),
        (lambda: build(y=Y + np.eye(3)[2]), "data 'y' have changed since sampling: 1 of 3"),
        (lambda: build(mu_sd=3), "log-density is not the one that the sampler recorded"),
        (lambda: build(tau=lambda: pm.Uniform("tau", 0, 2)), "'tau' lie outside the support"),
    ],
)
def test_another_model_is_refused(model, message):
    with pytest.raises(ModelMismatchError, match=message):
        bind(trace(posterior=POSTERIOR, sample_stats=STATS, **DATA), model())


def test_set_data_is_noticed_with_or_without_a_record_of_the_data():
    model = build()
    pm.set_data({"noise": 2.0}, model)
    assert bind(trace(posterior=POSTERIOR, **DATA), model).model["noise"].get_value() == 1
    with pytest.raises(ModelMismatchError, match="log-density"):
        bind(trace(posterior=POSTERIOR, sample_stats=STATS), model)


def test_a_record_overwritten_by_predictions_is_no_mismatch():
    record = xr.Dataset({"noise": 9.0})
    assert not bind(
        trace(posterior=POSTERIOR, sample_stats=STATS, constant_data=record), MODEL
    ).doubts


THINNED = POSTERIOR.isel(draw=slice(1, None, 3))


@pytest.mark.parametrize(
    ("posterior", "sample_stats"),
    [
        (THINNED, STATS),
        (THINNED.assign_coords(draw=np.arange(33)), STATS),
        (POSTERIOR.isel(chain=2), STATS),
        (POSTERIOR, STATS.isel(chain=[0])),
        (POSTERIOR, STATS.assign(lp=7 - STATS["lp"])),
        (POSTERIOR, STATS.assign(lp=STATS["lp"][:, ::-1].variable, scaling=STATS["lp"])),
    ],
    ids=["thinned", "renumbered", "one chain", "fewer statistics", "potential energy", "compound"],
)
def test_the_density_check_raises_no_false_alarm(posterior, sample_stats):
    assert not bind(trace(posterior=posterior, sample_stats=sample_stats), MODEL).doubts


def test_a_thinned_posterior_is_still_checked():
    with pytest.raises(ModelMismatchError, match="log-density"):
        bind(trace(posterior=THINNED, sample_stats=STATS), build(mu_sd=3))


def test_rounding_is_not_mistaken_for_a_mismatch():
    with pm.Model() as model:
        pm.Normal("far", 1000, 1e-3)
        pm.Beta("share", 0.05, 0.05)
        pm.ZeroSumNormal("contrast", shape=3)
    far = RNG.normal(size=N)
    z, share = RNG.normal(size=(N, 3)), np.clip(RNG.beta(0.05, 0.05, N), 1e-60, 1 - 1e-12)
    contrast = z - z.mean(1, keepdims=True)
    draws = {"far": 1000 + 1e-3 * far, "share": share, "contrast": contrast}
    lp = 0.05 * np.log(share * (1 - share)) - (far**2 + (contrast**2).sum(1)) / 2
    single = posterior_of(model, draws).astype("float32")
    assert single["share"].max() == 1
    fit = bind(trace(posterior=single, sample_stats=posterior_of(model, {"lp": lp})), model)
    assert not fit.doubts
    assert 0 < fit.values("share").min() < fit.values("share").max() < 1


def test_one_draw_outside_the_support_or_the_ordering_is_found():
    with pm.Model() as model:
        pm.Normal("cuts", shape=2, transform=pm.distributions.transforms.ordered)
        pm.Exponential("rate", 1)
    rate = DRAWS["tau"].copy()
    rate[123] = -0.1
    with pytest.raises(ModelMismatchError, match=r"-0\.1 at chain 1, draw 23"):
        bind(trace_of(model, rate=rate), model)
    with pytest.raises(ModelMismatchError, match="'cuts' lie outside"):
        bind(trace_of(model, cuts=DRAWS["z"][:, 0]), model)


@pytest.mark.parametrize(("count", "doubted"), [(2, False), (3, True)])
def test_divergences_beyond_half_a_percent_are_a_doubt(count, doubted):
    flags = posterior_of(MODEL, {"diverging": np.arange(N) < count})
    fit = bind(trace(posterior=POSTERIOR, sample_stats=flags), MODEL)
    assert fit.n_divergent == count
    assert [d.text for d in fit.doubts] == [f"{count} of 400 transitions diverged"] * doubted
    rest = POSTERIOR.sel(chain=[1, 2, 3])
    assert not bind(trace(posterior=rest, sample_stats=flags), MODEL).doubts


@pytest.mark.parametrize(
    ("idata", "model", "message"),
    [
        (trace(prior=POSTERIOR), MODEL, "no posterior group"),
        (trace(posterior=POSTERIOR.isel(draw=slice(0))), MODEL, "needs draws along"),
        (trace(posterior=POSTERIOR.where(POSTERIOR["draw"] < 99)), MODEL, "4 of the 400 .* NaN"),
        (trace(posterior=POSTERIOR[["mu"]].rename(mu="m")), MODEL, "none of the model's free"),
        (trace(posterior=POSTERIOR), None, "pass model="),
        (trace(posterior=POSTERIOR), build, "not a function"),
    ],
)
def test_bad_input_names_its_cause(idata, model, message):
    with pytest.raises(SensitivityError, match=message):
        bind(idata, model)
