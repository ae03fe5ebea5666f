import io

import numpy as np
import pytest
from arviz_base.labels import MapLabeller

import pymc_sensitivity as pms
from pymc_sensitivity.plots.canvas import UNRELIABLE
from tests.results import made_up

# Matplotlib 3.9 uses names that newer releases of pyparsing deprecate.
pytestmark = pytest.mark.filterwarnings("error", r"ignore:'\w+'( argument is)? deprecated")


def artist(collection, name, prior="tau", quantity="g"):
    return collection.get_viz(name, "sensitivity", prior=prior, quantity=quantity)


def test_each_panel_holds_its_stored_curve_and_band():
    group = made_up.group()
    collection = pms.plot_influence(group, top=2)
    pair = group.sel(prior="alpha", quantity="g")
    line = artist(collection, "influence", "alpha")
    np.testing.assert_array_equal(line.get_xydata(), np.c_[pair["z"], pair["influence"]])
    band = artist(collection, "band", "alpha").get_paths()[0].vertices[:, 1]
    assert band.max() == (pair["influence"] + 2 * pair["influence_mcse"]).max()


def test_of_many_rows_those_with_a_verdict_are_drawn_and_the_rest_counted():
    group = made_up.group(sites=range(300), quantities=[f"q{i}" for i in range(30)])
    collection = pms.plot_influence(
        group.isel(prior=slice(None, None, -1)), top=2, max_quantities=1
    )
    assert set(collection.viz["prior"].values) == {"tau", "alpha"}
    assert list(collection.viz["quantity"].values) == ["q0"]
    caption = collection.viz["figure"].item().get_suptitle()
    assert caption == "Showing 1 of 30 quantities. Single random effects are left out"


def test_a_column_can_share_its_vertical_scale():
    group = made_up.group()
    group["influence"][0] *= 10
    collection = pms.plot_influence(group, top=2, sharey=True)
    low, high = artist(collection, "plot", "alpha").get_ylim()
    assert (low, high) == artist(collection, "plot").get_ylim()
    assert high > 9


def odd_group():
    """A skewed positive prior, a discrete one, an unreliable pair and a pair with no estimate."""
    group = made_up.group(sites=["s"], quantities=["tau", "g"])
    group["z"][0] = np.geomspace(0.01, 100, 25)
    group["posterior_density"][0] /= group["z"][0]
    group["z"][1] = np.r_[0, 1, 2, [np.nan] * 22]
    group["measure"].values[1] = "discrete"
    group["reliable"][:, 1] = False
    group["influence"][2, 1] = np.nan
    return group


def test_odd_rows():
    collection = pms.plot_influence(odd_group(), top=None)
    assert artist(collection, "plot").get_xscale() == "log"
    assert artist(collection, "plot", "alpha[s]", "tau").get_xscale() == "linear"
    assert artist(collection, "influence").get_color() == UNRELIABLE
    assert artist(collection, "influence", quantity="tau").get_color() != UNRELIABLE
    assert artist(collection, "influence", "alpha").get_offsets()[:, 0].tolist() == [0, 1, 2]
    assert artist(collection, "note", "alpha[s]").get_text() == "no estimate"


def test_other_back_ends_draw_the_same_curve():
    expected = odd_group()["influence"].sel(prior="tau", quantity="g")
    plotly = artist(pms.plot_influence(odd_group(), backend="plotly"), "influence")
    bokeh = artist(pms.plot_influence(odd_group(), backend="bokeh"), "influence")
    np.testing.assert_array_equal(plotly.y, expected)
    np.testing.assert_array_equal(bokeh.data_source.data["y"], expected)


def test_labels_stay_text_unless_a_labeller_asks_for_mathematics():
    group = made_up.group(quantities=["$\\frac{$", "g"])
    collection = pms.plot_influence(group, top=1, labeller=MapLabeller({"g": r"$\gamma$"}))
    collection.viz["figure"].item().savefig(io.BytesIO())
    assert artist(collection, "title").get_text() == r"$\gamma$"
    assert artist(collection, "title", quantity="$\\frac{$").get_text() == r"\$\frac{\$"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"prior_var_names": "flat"}, "no selected prior was assessed"), ({"top": 0}, "positive")],
)
def test_nothing_to_draw_is_explained(arguments, message):
    with pytest.raises(pms.SensitivityError, match=message):
        pms.plot_influence(made_up.group(), **arguments)
