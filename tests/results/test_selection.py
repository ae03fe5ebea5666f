import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_base import xarray_sel_iter
from arviz_base.labels import BaseLabeller

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.axis import Axis
from pymc_sensitivity.results.elements import Grid, Listed
from pymc_sensitivity.results.selection import elements_of, select
from tests.results import made_up


def test_labels_are_arviz_s_in_c_order():
    beta = xr.DataArray(np.zeros((2, 3)), {"arm": ["b", "a"], "dose": [0.5, 1, 2]}, name="beta")
    expected = [BaseLabeller().make_label_flat(*element) for element in xarray_sel_iter(beta)]
    elements = elements_of("beta", beta.dims, beta.coords)
    assert [element.label for element in elements] == expected
    assert elements[1].index == {"arm": "b", "dose": "1.0"}


def test_repeated_coordinates_get_labels_of_their_own():
    elements = elements_of("x", ["d"], {"d": ["a", "b", "a"]})
    assert [element.label for element in elements] == ["x[a #0]", "x[b]", "x[a #2]"]


@pytest.mark.parametrize(
    ("sites", "wanted", "kept"),
    [
        (["a", "b", "c"], "b", ["b"]),
        (["c", "a", "b"], slice("a", None), ["a", "b"]),
        ([1, 5, 10], slice(2, 20), ["5", "10"]),
        ([1.0, 2.5], [1], ["1.0"]),
        (["01", "1"], "01", ["01"]),
        ([1, 2, 3], np.array([1, 3]), ["1", "3"]),
        (pd.date_range("2020-01-01", periods=3), "2020-01-02", ["2020-01-02"]),
        (pd.date_range("2020-01-01", periods=3), pd.Timestamp("2020-01-03"), ["2020-01-03"]),
    ],
)
def test_coords_narrow_only_the_rows_that_have_the_dimension(sites, wanted, kept):
    chosen = select(made_up.group(sites=sites), prior_coords={"site": wanted})
    assert list(chosen["prior"].values) == ["tau", "alpha", *(f"alpha[{site}]" for site in kept)]


@pytest.mark.parametrize(
    ("selection", "dim", "labels"),
    [
        ({"var_names": ["g", "tau"]}, "quantity", ["g", "tau"]),
        ({"var_names": "~g"}, "quantity", ["tau"]),
        ({"var_names": "ta", "filter_vars": "like"}, "quantity", ["tau"]),
        ({"var_names": "^g$", "filter_vars": "regex"}, "quantity", ["g"]),
        ({"prior_var_names": "alpha[s1]"}, "prior", ["alpha[s1]"]),
        ({"prior_var_names": ["~alpha[s1]", "~tau"]}, "prior", ["alpha", "alpha[s0]", "alpha[s2]"]),
        ({"prior_var_names": "flat"}, "prior", []),
    ],
)
def test_names(selection, dim, labels):
    assert list(select(made_up.group(), **selection)[dim].values) == labels


def test_priors_that_were_not_assessed_are_selected_too():
    for name, listed in (("flat", ["flat"]), ("tau", [])):
        chosen = select(made_up.group(), prior_var_names=name)
        assert list(json.loads(chosen.attrs["not_assessed"])) == listed


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"var_names": "tua"}, "Did you mean 'tau'"),
        ({"var_names": []}, "selects none"),
        ({"var_names": [1]}, "as strings"),
        ({"var_names": "(", "filter_vars": "regex"}, "regular expression"),
        ({"var_names": "g", "filter_vars": "glob"}, "filter_vars must be"),
        ({"prior_coords": {"sites": "s0"}}, "Did you mean 'site'"),
        ({"prior_coords": {"site": "s9"}}, "'s9' is not among"),
    ],
)
def test_a_bad_selection_is_explained(selection, message):
    with pytest.raises(SensitivityError, match=message):
        select(made_up.group(), **selection)


@pytest.mark.parametrize(
    ("labels", "wanted"),
    [
        (pd.date_range("2020-01-31", periods=5, freq="12h"), "2020-02-01"),
        (pd.date_range("2020-01-31", periods=5, freq="12h"), pd.Timestamp("2020-02-01")),
        (pd.to_timedelta([1, 2, 30], "h"), slice("2h", "1D")),
        (pd.Index([0.1 + 0.2, 0.3, 1e-9]), [1e-9, 0.3]),
        (pd.Index([2**53, 2**53 + 1]), 2**53 + 1),
        (pd.Index([10, 5, 1]), slice(7, 0)),
        (pd.Index(["b", "a", "c"]), slice("a", "c")),
    ],
)
def test_an_axis_and_its_stored_text_pick_what_xarray_picks(labels, wanted):
    expected = xr.DataArray(np.arange(len(labels)), {"d": labels}).sel(d=wanted).values.ravel()
    for axis in (Axis(labels), Axis(pd.Index(Axis(labels).texts))):
        np.testing.assert_array_equal(axis.positions(wanted, "coords"), expected)


def test_every_element_of_a_grid_is_found_by_its_label():
    axes = [("d", ["a, b", "c]", "c]"]), ("e", [0.5, 2]), ("f", ["", "x, y, z"])]
    grid = Grid("v", [(dim, pd.Index(labels)) for dim, labels in axes])
    for position, label in enumerate(grid.labels(grid.size)):
        assert list(grid.find(label)) == [position]


def test_a_vast_grid_is_not_labelled_whole():
    grid = Grid("v", [(dim, pd.RangeIndex(10_000)) for dim in "def"])
    assert [element.label for element in grid.elements(grid.find("v[7, 0, 9]"))] == ["v[7, 0, 9]"]


def test_a_label_finds_its_statistics_where_it_has_no_row_of_its_own():
    assert list(Listed(["sd(v[a])", "v[a]", "sd(v[b])"]).find("v[a]")) == [1]
    assert list(Listed(["sd(v[a])", "sd(v[b])"]).find("v[b]")) == [1]
