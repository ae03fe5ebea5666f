"""Every call keeps to its inputs, its result and a bounded workspace, up to its stated limits."""

import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.engine import Engine
from pymc_sensitivity.alternatives.limits import MOST_WEIGHTS
from pymc_sensitivity.bounds import pairs
from pymc_sensitivity.influence import panels
from pymc_sensitivity.influence.estimators.expansion import CURVE_POINTS, InfluenceEstimates
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.posterior import density_cost, density_size
from pymc_sensitivity.model.quantities import MOST_VALUES, Quantities
from pymc_sensitivity.observations.compute import MOST_PAIRS
from pymc_sensitivity.predictive import compute as predictive
from pymc_sensitivity.results import verdict
from pymc_sensitivity.stats.chunks import chunks
from tests.oracles.bounds import normal
from tests.results import made_up
from tests.traces import trace_of


def curve(points, draws=4000, rows=1):
    """A normal mean, and its multiples. They are in the trace, so they count as input."""
    grid = np.linspace(1, 2, points)
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Normal("y", x, np.sqrt(rows), observed=np.ones(rows))
        pm.Deterministic("curve", x * grid)
    x = np.random.default_rng(0).normal(0.5, 0.5**0.5, draws)
    return model, trace_of(model, x=x, curve=np.outer(x, grid)), grid


def in_threes(monkeypatch):
    def runs(self, n_rows=0):
        return chunks(len(self.elements), 1, 3)

    monkeypatch.setattr(Quantities, "runs", runs)
    monkeypatch.setattr(panels, "panels", lambda setting: runs(setting.quantities))
    monkeypatch.setattr(verdict, "chunks", lambda count, each: chunks(count, 1, 3))


NARROW = [{"x": pm.Normal.dist(0, 0.9)}, {"x": pm.Normal.dist(3, 0.1)}]
CALLS = {
    "sensitivity": lambda idata, **chosen: pms.compute_sensitivity(
        idata, statistics=["mean", "sd"], extend_inferencedata=False, **chosen
    ),
    "what_if": lambda idata, **chosen: pms.what_if(idata, NARROW, **chosen),
    "sweep": lambda idata, **chosen: pms.sweep(idata, "x.sigma", [0.1, 0.3, 1], **chosen),
    "hyperparameters": pms.hyperparameter_sensitivity,
}


@pytest.mark.parametrize("name", CALLS)
def test_a_few_quantities_at_a_time_give_what_all_together_do(name, monkeypatch):
    model, idata, _ = curve(7, draws=1000)
    chosen = {"model": model, "var_names": "curve", "quantities": {"event": model["x"] > 0.5}}
    together = CALLS[name](idata, **chosen)
    in_threes(monkeypatch)
    apart = CALLS[name](idata, **chosen)
    figures = [v for v in together.data_vars if v.startswith(("edit_", "mean", "shift", "deriv"))]
    assert figures
    for variable in figures:
        if together[variable].dtype.kind == "f":
            np.testing.assert_allclose(apart[variable], together[variable], rtol=0.05, atol=1e-4)
    assert (apart["reason"] == together["reason"]).all()
    if name == "sensitivity":
        error = np.hypot(apart["norm_mcse"], together["norm_mcse"])
        assert (abs(apart["norm"] - together["norm"]) <= 2 * error).all()
        assert (verdict.judge(apart).code == verdict.judge(together).code).all()


def test_curves_on_different_points_are_redrawn_within_their_error():
    points = [np.linspace(-3, 3, CURVE_POINTS), np.linspace(-2, 5, CURVE_POINTS)]
    estimates = InfluenceEstimates.missing(2)
    estimates.curve[0], estimates.curve_mcse[0] = np.sin(points), 0
    panels._on_shared_points(estimates, [(np.array([at]), x[None]) for at, x in enumerate(points)])
    assert estimates.score[0, [0, -1]] == pytest.approx([-2, 3])
    missed = np.abs(estimates.curve[0] - np.sin(estimates.score[0]))
    assert (missed <= 2 * estimates.curve_mcse[0] + 1e-4).all()
    assert estimates.curve_mcse.max() < 0.002


def test_a_covariance_matrix_costs_more_than_its_terms():
    x = np.linspace(0, 1, 100)
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        pm.MvNormal("y", 0, np.exp(-np.abs(x - x[:, None]) / scale), observed=x)
    fit = bind(trace_of(model, scale=np.linspace(1, 2, 40)), model)
    assert density_cost(fit) > 10 * density_size(fit)[1]


def asking(call, *args, points=1, draws=400, rows=1, **options):
    """A call about the whole curve that is ready to be made, and the curve's grid."""
    model, idata, grid = curve(points, draws, rows)
    names = "y" if call is pms.compute_predictive_sensitivity else "curve"
    return partial(call, idata, *args, model=model, var_names=names, **options), grid


def near(count):
    """Prior sds that weights can answer, as alternatives, and the posterior mean under each."""
    sds = np.linspace(0.9, 0.99, count)
    return sds, [{"x.sigma": sd} for sd in sds], sds**2 / (1 + sds**2)


@pytest.mark.parametrize(
    ("call", "args", "sizes", "message"),
    [
        (pms.contamination_bounds, [], {"points": 401}, "401 quantities are too many for bounds"),
        (pms.tipping_point, [0], {"points": 300, "draws": 40_000}, "250 fit with these draws"),
        (pms.sweep, ["x.sigma", near(101)[0]], {"draws": 40_000}, "101 values are too many; 100"),
        (pms.sweep, ["x.sigma", near(101)[0]], {"points": 5000}, "101 values are too many; 100"),
        (pms.compare_levels, [near(11)[1]], {"draws": 400_000}, "11 alternatives are too many"),
        (pms.compute_predictive_sensitivity, [near(13)[1]], {"draws": 40_000}, "from 1 to 12"),
        (pms.data_influence, [], {"points": 501, "rows": 5000}, "more than 2,500,000 pairs"),
    ],
)
def test_past_a_limit_nothing_is_estimated(call, args, sizes, message, monkeypatch):
    monkeypatch.delattr(Engine, "reweighted")
    monkeypatch.delattr(pairs.Pairs, "priors")
    with pytest.raises(pms.SensitivityError, match=message):
        asking(call, *args, **sizes)[0]()


def test_views_and_files_do_not_copy_the_result(tmp_path):
    idata = made_up.trace()
    idata.to_netcdf(str(path := tmp_path / "trace.nc"), engine="h5netcdf")
    small = made_up.group()
    # Its single effects are folded away in each view.
    large = small.isel(quantity=np.arange(10_000) % 2, point=np.arange(100) // 4)
    large = large.assign_coords(quantity=[f"q{at}" for at in range(10_000)])
    page = tmp_path / "page.html"
    views = [pms.summary, pms.plot_norms, pms.plot_influence, partial(pms.report, path=page)]
    for view in (*views, partial(pms.attach, path)):
        view(small)  # Imports are not counted.
        tracemalloc.start()
        view(large)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 0.25 * large.nbytes, (view, peak, large.nbytes)


# Each of these gives a large call, the megabytes of its result, and a check of that.


def sensitivity():
    call, grid = asking(pms.compute_sensitivity, points=2500, draws=MOST_VALUES // 2500)
    z = np.linspace(-8, 8, 2001)
    influence = (z - 0.5) * stats.norm(0.5, 0.5**0.5).pdf(z) / stats.norm.pdf(z)
    norm = np.sqrt(np.trapezoid(influence**2 * stats.norm.pdf(z), z))
    return call, 100, lambda got: np.allclose(got["sensitivity"]["norm"], norm * grid, rtol=0.03)


def sweep():
    sds, _, means = near(500)
    call, _ = asking(pms.sweep, "x.sigma", sds, draws=MOST_WEIGHTS // 500)
    return call, 0, lambda got: np.allclose(got["mean"][:, 0], means, atol=0.03)


def what_if():
    _, alternatives, means = near(1)
    call, grid = asking(pms.what_if, alternatives, points=1500, draws=10_000)
    return call, 0, lambda got: np.allclose(got["mean"], means * grid, rtol=0.05)


def compare_levels():
    call, _ = asking(pms.compare_levels, {"x.sigma": 0.8}, points=1500, draws=10_000)
    z = np.linspace(-8, 8, 2001)
    gap = stats.norm.pdf(z, 0.5, 0.5**0.5) - stats.norm.pdf(z, 0.64 / 1.64, (0.64 / 1.64) ** 0.5)
    exact = np.trapezoid(np.abs(gap), z) / 2
    return call, 0, lambda got: np.allclose(got["total_variation"], exact, rtol=0.1)


def bounds():
    sizes = {"points": pairs.MOST_QUANTITIES, "draws": pairs.MOST_VALUES // pairs.MOST_QUANTITIES}
    call, grid = asking(pms.contamination_bounds, 0.1, **sizes)
    exact = np.outer(grid, normal(1).bounds(0.1) - 0.5)
    return call, 10, lambda got: np.allclose(got["shift"][0], exact, rtol=0.05)


def predictive_densities():
    count = predictive.MOST_ALTERNATIVES
    draws, options = predictive.MOST_WEIGHTS // count, {"extend_inferencedata": False}
    call, _ = asking(pms.compute_predictive_sensitivity, near(count)[1], draws=draws, **options)
    return call, 0, lambda got: got["reliable"].all() and (np.diff(got["l1"][:, 0]) < 0).all()


def data_influence():
    call, grid = asking(pms.data_influence, points=500, rows=MOST_PAIRS // 500)
    exact = -0.25 * grid / (MOST_PAIRS // 500)
    return call, 310, lambda got: (abs(got["shift"] - exact) < 4 * got["shift_mcse"]).all()


def hyperparameters():
    call, grid = asking(pms.hyperparameter_sensitivity, points=2000, draws=10_000)
    exact = 0.5 * grid
    return call, 0, lambda got: np.allclose(got["derivative"].loc["x.mu"], exact, rtol=0.05)


def asymptotic():
    """Its clusters are simulated. In a normal model the mean's influence is z itself."""
    z = np.linspace(-2, 2, 1200)
    call = partial(
        pms.asymptotic_influence,
        lambda mean, variance: pm.Normal.dist(mean, variance**0.5),
        lambda effect: pm.Normal.dist(effect, np.array([1.0, 2.0])),
        **{"mean": 0, "variance": 1, "constraints": None, "z": z},
    )
    return call, 0, lambda got: np.allclose(got["influence"].loc["mean"], z, atol=0.1)


def under_a_cap():
    """With room for the inputs, the result, and 300 MB of workspace and the allocator's slack."""
    import resource

    asking(pms.compute_sensitivity)[0]()  # Libraries are loaded before any cap is set.
    lifted = resource.getrlimit(resource.RLIMIT_AS)
    cases = [sweep, what_if, compare_levels, bounds, predictive_densities, hyperparameters]
    for case in (*cases, asymptotic, data_influence, sensitivity):
        call, megabytes, is_right = case()
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes + 300) * 10**6, lifted[1]))
        result = call()
        resource.setrlimit(resource.RLIMIT_AS, lifted)
        assert is_right(result), case.__name__
        del call, result


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The cap is set from /proc.")
def test_large_calls_keep_under_a_cap():
    program = f"from {__name__} import under_a_cap; under_a_cap()"
    subprocess.run([sys.executable, "-c", program], check=True)
