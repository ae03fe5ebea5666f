import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from tests.alternatives.test_what_if import hierarchy, located, trace
from tests.results.test_supplement import as_format_1, decided, exact


@pytest.fixture(scope="module")
def decision():
    return decided()


@pytest.fixture(scope="module")
def result():
    idata, model = hierarchy(centred=False)
    rivals = {"$near": {"mu": pm.Normal.dist(0, 1)}, "unmixed": trace(mu=np.linspace(8, 10, 4000))}
    return pms.what_if(idata, rivals, model=model)


def test_draws_both_priors_and_withholds_what_is_unreliable(result):
    figure = pms.plot_what_if(result, var_names="mu", backend="matplotlib").viz["figure"].item()
    prior, posterior = figure.axes
    for line, sd in zip(prior.lines, (2, 1), strict=False):
        np.testing.assert_allclose(line.get_ydata(), stats.norm.pdf(line.get_xdata(), 0, sd))
    near = result.sel(alternative="$near", quantity="mu")
    np.testing.assert_allclose(posterior.lines[1].get_xdata(), [near["lower"], near["upper"]])
    assert not any(-2 in np.atleast_1d(line.get_ydata()) for line in posterior.lines)
    reason = result["reason"].sel(alternative="unmixed", quantity="mu").item()
    assert reason in figure.get_suptitle().replace("\n", " ")


@pytest.mark.parametrize("exactly", [True, False])
def test_a_deterministic_has_its_implied_prior_drawn(exactly):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 0.3), pm.Normal("b", 0, 0.4)
        pm.Deterministic("r", pm.math.exp(-a if exactly else a + b))
    draws = np.random.default_rng(0).normal(0, [0.3, 0.4], (4000, 2))
    idata = trace(a=draws[:, 0], b=draws[:, 1])
    result = pms.what_if(idata, {"r": pm.LogNormal.dist(0, 0.27)}, model=model, var_names="a")
    axis = pms.plot_what_if(result).viz["figure"].item().axes[0]
    assert axis.get_title() == "prior of r"
    for line, sd in zip(axis.lines, (0.3 if exactly else 0.5, 0.27), strict=True):
        truth = stats.lognorm.pdf(line.get_xdata(), sd)
        np.testing.assert_allclose(line.get_ydata(), truth, atol=0.001 if exactly else 0.06)


def test_default_panels_cover_every_variable(result):
    collection = pms.plot_what_if(result.sel(alternative="$near"))
    panels = collection.data["panel"].values.tolist()
    assert len(panels) == 7
    assert {name.partition("[")[0] for name in panels} == {"prior of mu", "mu", "z", "theta"}


def test_improper_prior_and_wrong_input():
    idata, model = located(lambda: pm.Flat("x"), 1, 1)
    collection = pms.plot_what_if(pms.what_if(idata, {"x": pm.Normal.dist()}, model=model))
    assert np.ptp(collection.viz["figure"].item().axes[0].lines[1].get_ydata()) == 0
    with pytest.raises(pms.SensitivityError, match="what_if returns"):
        pms.plot_what_if(idata)


@pytest.mark.parametrize(("key", "shaded"), [("mu", True), ("z", False)])
def test_only_a_single_element_has_its_range_of_draws_shaded(key, shaded):
    idata, model = hierarchy(centred=False)
    result = pms.what_if(idata, {key: pm.Normal.dist(0, 0.99)}, var_names="mu", model=model)
    prior = pms.plot_what_if(result, backend="matplotlib").viz["figure"].item().axes[0]
    assert bool(prior.collections) == shaded


def axes_of(result, **options):
    drawn = pms.plot_what_if(result, priors=False, backend="matplotlib", **options)
    return drawn.viz["figure"].item().axes


def test_the_forest_has_the_tables_figures_and_its_lines(decision):
    ratio, event = axes_of(decision, ratios="x")
    table = pms.supplement(decision, ratios="x").table
    beside = [text.get_text() for text in ratio.child_axes[0].get_yticklabels()]
    assert beside == [*(table["Estimate"] + " " + table["95% interval"])[:3], "withheld"]
    assert (ratio.get_xscale(), event.get_xscale()) == ("log", "linear")
    np.testing.assert_allclose(ratio.lines[0].get_xdata(), np.exp(exact(0, 2).interval(0.95)), 0.08)
    assert (ratio.lines[-1].get_xdata()[0], event.lines[-1].get_xdata()[0]) == (1, 0.78)
    assert 0 < np.ptp(event.lines[0].get_xdata()) < 0.03
    moved = axes_of(decision, ratios="x", log=False, reference={"x": 50})[0]
    assert moved.get_xscale() == "linear" and moved.get_xlim()[1] > 50


@pytest.mark.parametrize("ratios", [None, "x"])
def test_the_overlay_has_the_exact_densities_of_the_reliable_rows(decision, ratios):
    [panel] = axes_of(decision, kind="density", ratios=ratios)
    *curves, _ = panel.lines
    for curve, truth in zip(curves, [exact(0, 2), exact(1, 1), exact(-0.5, 1)], strict=True):
        x = np.log(curve.get_xdata()) if ratios else curve.get_xdata()
        np.testing.assert_allclose(curve.get_ydata(), truth.pdf(x), atol=0.05)


@pytest.mark.parametrize("backend", ["bokeh", "plotly"])
@pytest.mark.parametrize(("kind", "visual"), [("forest", "threshold"), ("density", "alternative")])
def test_other_back_ends(decision, backend, kind, visual):
    pytest.importorskip(backend)
    assert visual in pms.plot_what_if(decision, kind=kind, ratios="x", backend=backend).viz


def test_format_1_has_a_forest_and_no_densities(decision):
    old = as_format_1(decision)
    assert len(axes_of(old)) == 2
    with pytest.raises(pms.SensitivityError, match="run it again"):
        pms.plot_what_if(old, kind="density")


@pytest.mark.parametrize("option", [{"kind": "x"}, {"reference": "x"}, {"reference": {"y": 1}}])
def test_wrong_options(decision, option):
    with pytest.raises(pms.SensitivityError, match=next(iter(option))):
        pms.plot_what_if(decision, **option)
