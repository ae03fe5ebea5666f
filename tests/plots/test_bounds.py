import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from tests.bounds.cases import located
from tests.traces import trace_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def fit():
    idata, model = located(5, n=1000)
    return {"idata": idata, "model": model, "prior_var_names": "x"}


def axes_of(collection):
    return collection.viz["figure"].item().axes


def test_worst_priors_are_drawn_with_the_nominal_one(fit):
    result = pms.worst_case(**fit)
    left, right = axes_of(pms.plot_worst_case(result, top=1))
    nominal, _, upper = left.lines
    np.testing.assert_allclose(nominal.get_ydata(), stats.norm.pdf(nominal.get_xdata()))
    own = result.sel(prior="x", quantity="x", side="upper")
    assert np.isin(upper.get_ydata(), own["changed_density"]).all()
    z, posterior = right.lines[2].get_data()
    assert np.trapezoid(z * posterior, z) == pytest.approx(own["mean"].item(), abs=0.1)


def test_a_unimodal_contaminant_is_a_block_from_the_mode(fit):
    result = pms.contamination_bounds(**fit, unimodal=True).sel(prior="x", quantity="x")
    left, _ = axes_of(pms.plot_contamination_bounds(result))
    z, density = left.lines[2].get_data()
    end = result["contaminant"].sel(side="upper").item()
    block = 0.1 / end * ((z >= 0) & (z <= end))
    np.testing.assert_allclose(density, 0.9 * stats.norm.pdf(z) + block, atol=1e-3)


def test_an_open_bound_is_dashed_and_hedged(fit):
    result = pms.contamination_bounds(**fit, var_names="x", method="series")
    left, right = axes_of(pms.plot_contamination_bounds(result))
    assert left.lines[2].get_linestyle() != "-"
    assert "≥" in right.get_title()


@pytest.mark.parametrize("change", ["chi-square", "contamination"])
def test_pairs_that_tip_come_first_and_every_outcome_is_drawn(fit, change):
    quantities = {"fixed": lambda posterior: 0 * posterior["x"]}
    result = pms.tipping_point(
        **fit, threshold=3, change=change, var_names=["other", "x"], quantities=quantities
    )
    titles = [axes.get_title() for axes in axes_of(pms.plot_tipping_point(result))]
    assert "tips at" in titles[0]
    assert "none tips" in titles[2]
    assert titles[1::2] == ["mean of x", "mean of other", "mean of fixed"]


@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh"])
def test_a_discrete_prior_on_every_back_end(backend):
    with pm.Model() as model:
        pm.Bernoulli("$x", 0.3)
    idata = trace_of(model, **{"$x": np.random.default_rng(0).binomial(1, 0.3, 400)})
    for plot, result in (
        (pms.plot_worst_case, pms.worst_case(idata, model=model)),
        (pms.plot_contamination_bounds, pms.contamination_bounds(idata, model=model)),
        (pms.plot_tipping_point, pms.tipping_point(idata, 0.5, model=model)),
    ):
        assert {"nominal", "changed"} <= set(plot(result, backend=backend).viz.children)


def test_another_call_s_result_is_refused(fit):
    with pytest.raises(pms.SensitivityError, match="that tipping_point returns"):
        pms.plot_tipping_point(pms.worst_case(**fit, method="series"))
