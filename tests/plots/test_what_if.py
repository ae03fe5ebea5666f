import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from tests.alternatives.test_what_if import hierarchy, located, trace


@pytest.fixture(scope="module")
def result():
    idata, model = hierarchy(centred=False)
    rivals = {"$near": {"mu": pm.Normal.dist(0, 1)}, "unmixed": trace(mu=np.linspace(8, 10, 4000))}
    return pms.what_if(idata, rivals, model=model)


def test_draws_both_priors_and_marks_what_is_unreliable(result):
    figure = pms.plot_what_if(result, var_names="mu", backend="matplotlib").viz["figure"].item()
    prior, posterior = figure.axes
    for line, sd in zip(prior.lines, (2, 1), strict=False):
        np.testing.assert_allclose(line.get_ydata(), stats.norm.pdf(line.get_xdata(), 0, sd))
    near = result.sel(alternative="$near", quantity="mu")
    np.testing.assert_allclose(posterior.lines[1].get_xdata(), [near["lower"], near["upper"]])
    assert [line.get_linestyle() == "-" for line in posterior.lines[:3]] == [True, True, False]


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
