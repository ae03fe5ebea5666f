"""Many quantities are worked on a few at a time, with the same result and in bounded memory."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.influence import panels
from pymc_sensitivity.influence.estimators.expansion import CURVE_POINTS, InfluenceEstimates
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.posterior import density_cost, density_size
from pymc_sensitivity.model.quantities import MOST_VALUES, Quantities
from pymc_sensitivity.results import verdict
from pymc_sensitivity.stats.chunks import chunks
from tests.traces import trace_of


def curve(points, draws=4000):
    """A normal mean, and its multiples. They are in the trace, so they count as input."""
    grid = np.linspace(1, 2, points)
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Normal("y", x, 1, observed=1.0)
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


def test_the_workspace_does_not_grow_with_the_quantities():
    model, idata, _ = curve(400)
    tracemalloc.start()
    pms.compute_sensitivity(idata, model=model, var_names="curve", method="series")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 220e6


def test_a_covariance_matrix_costs_more_than_its_terms():
    x = np.linspace(0, 1, 100)
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        pm.MvNormal("y", 0, np.exp(-np.abs(x - x[:, None]) / scale), observed=x)
    fit = bind(trace_of(model, scale=np.linspace(1, 2, 40)), model)
    assert density_cost(fit) > 10 * density_size(fit)[1]


def test_bounds_refuse_too_many_quantities():
    model, idata, _ = curve(401, draws=100)
    with pytest.raises(pms.SensitivityError, match="401 quantities are too many for bounds; 400"):
        pms.contamination_bounds(idata, 0.1, model=model, var_names="curve")


def at_the_limit(call="sensitivity"):
    """With room for the trace, and for 400 MB of result, workspace and the allocator's slack."""
    import resource

    def figures(model, idata, grid):
        chosen = {"model": model, "var_names": "curve"}
        if call == "what_if":
            return pms.what_if(idata, NARROW[0], **chosen)["mean"] / grid
        return pms.compute_sensitivity(idata, **chosen)["sensitivity"]["norm"] / grid

    figures(*curve(2))  # Libraries are loaded before the cap is set.
    largest = curve(2500, MOST_VALUES // 2500)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 400_000_000,) * 2)
    z = np.linspace(-8, 8, 2001)
    influence = (z - 0.5) * stats.norm(0.5, 0.5**0.5).pdf(z) / stats.norm.pdf(z)
    norm = np.sqrt(np.trapezoid(influence**2 * stats.norm.pdf(z), z))
    assert np.allclose(figures(*largest), 0.81 / 1.81 if call == "what_if" else norm, rtol=0.03)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The cap is set from /proc.")
def test_a_call_at_the_limit_keeps_under_a_cap():
    program = f"from {__name__} import at_the_limit; at_the_limit()"
    subprocess.run([sys.executable, "-c", program], check=True)
