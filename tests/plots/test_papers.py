"""plot_levels, plot_asymptotic and plot_predictive draw the numbers that they are given."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from tests.alternatives.test_compare_levels import NARROWER, SDS, chain_fit
from tests.predictive.test_predictive import NARROW, compute, gamma_poisson, regression

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

GRID = np.stack(np.meshgrid([0.0, 1, 2], [5.0, 7]), axis=-1).reshape(-1, 2)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def table():
    model, idata = chain_fit(SDS, n=1000)
    return pms.compare_levels(idata, NARROWER, model=model)


@pytest.fixture(scope="module")
def limits():
    return {
        f"m = {m} for ${variance}$": pms.asymptotic_influence(
            *pms.examples.gamma_exponential(m), mean=10, variance=variance
        )
        for m, variance in [(5, 5), (25, 5), (5, 10)]
    }


@pytest.fixture(scope="module")
def spatial():
    options = {"data": {"x": np.arange(6.0)}, "locations": GRID, "prior_var_names": None}
    return compute(regression(n=1000), NARROW, **options)


def artist(collection, name):
    return collection.viz[name]["sensitivity"].values.ravel()[0]


def axes_of(collection):
    return collection.viz["figure"].item().axes


def test_levels_are_drawn_from_the_data_upwards(table):
    [axes] = axes_of(pms.plot_levels(table))
    points = np.vstack([dots.get_offsets() for dots in axes.collections])

    np.testing.assert_allclose(points, np.c_[table["total_variation"], range(5)])
    assert [label.get_text() for label in axes.get_yticklabels()] == table.index.tolist()
    assert len(axes_of(pms.plot_levels(table, top=2))[0].get_yticks()) == 2


def test_results_with_the_same_moments_share_a_row(limits):
    axes = axes_of(pms.plot_asymptotic(limits))
    first = next(iter(limits.values()))
    z, curve = axes[2].lines[0].get_data()

    assert len(axes) == 6
    np.testing.assert_allclose(curve, np.interp(z, first["z"], first["influence"][1]))


def test_the_map_puts_each_distance_at_its_location(spatial):
    cells = artist(pms.plot_predictive(spatial, statistic="kl", sites=GRID[:2]), "map")
    np.testing.assert_allclose(cells.get_array().reshape(2, 3), spatial["kl"].values.reshape(2, 3))


def test_scattered_locations_are_dots(spatial):
    scattered = spatial.assign(location=spatial["location"] + np.arange(6)[:, None] / 7)
    dots = artist(pms.plot_predictive(scattered), "map")
    np.testing.assert_allclose(dots.get_array(), spatial["l1"][0])


def test_densities_are_of_the_predictions_that_change_most(spatial):
    [axes] = axes_of(pms.plot_predictive(spatial, kind="density", top=1))
    assert axes.get_title() == spatial["l1"][0].idxmax().item()


def test_like_observations_are_drawn_once_and_doubt_is_shown():
    idata, model = gamma_poisson(n=400)
    rate = idata.posterior["rate"].values
    rate[:] = np.sort(rate.ravel()).reshape(rate.shape)  # Chains that have not mixed.
    result = compute((idata, model), {"rate": pm.Gamma.dist(3, 0.5)})
    figure = pms.plot_predictive(result).viz["figure"].item()
    assert len(figure.axes) == 1
    assert "unreliable" in figure.legends[0].get_texts()[-1].get_text()


def test_the_influence_plot_holds_the_curves(spatial):
    cells = artist(pms.plot_predictive(spatial, kind="influence"), "curve")
    np.testing.assert_allclose(cells.get_array().ravel(), spatial["influence"][0, 0].values.ravel())


@pytest.mark.parametrize("backend", ["bokeh", "plotly"])
def test_other_back_ends(backend, table, limits, spatial):
    pytest.importorskip(backend)
    figures = [
        pms.plot_levels(table, backend=backend),
        pms.plot_asymptotic(limits, backend=backend),
    ]
    for kind in ("distance", "map", "density", "influence"):
        figures.append(pms.plot_predictive(spatial, kind=kind, top=1, backend=backend))
    assert {figure.backend for figure in figures} == {backend}


def test_bad_input(table, spatial):
    for draw, message in [
        (lambda: pms.plot_levels(spatial), "compare_levels"),
        (lambda: pms.plot_asymptotic(table), "asymptotic_influence"),
        (lambda: pms.plot_predictive(spatial, kind="mpa"), "Did you mean 'map'"),
        (lambda: pms.plot_predictive(spatial, coords={"alternative": "x"}), "not among"),
        (lambda: pms.plot_predictive(spatial.drop_vars("location"), kind="map"), "locations"),
        (lambda: pms.plot_predictive(spatial.drop_vars("z"), kind="density"), "curves=True"),
    ]:
        with pytest.raises(pms.SensitivityError, match=message):
            draw()
