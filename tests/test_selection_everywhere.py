"""A selection means the same in every call that takes it."""

import html
import re
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.text import Text

import pymc_sensitivity as pms
from tests.traces import trace_of

DAYS = ["2020-01-30", "2020-01-31", "2020-02-01"]
COORDS = {"day": pd.to_datetime(DAYS), "arm": ["x", "y, z"], "dose": [0.5, 2.0]}
A = [f"a[{day}]" for day in DAYS]
B = ["b[x]", "b[y, z]"]
C = ["c[0.5]", "c[2.0]"]

# Names, filter_vars, coords, and the elements that they stand for.
SELECTIONS = {
    "date": ("a", None, {"day": "2020-01-31"}, A[1:2]),
    "timestamps": ("a", None, {"day": [pd.Timestamp(DAYS[0]), np.datetime64(DAYS[2])]}, A[::2]),
    "partial date": ("a", None, {"day": "2020-02"}, A[2:]),
    "slice of partial dates": ("a", None, {"day": slice("2019", "2020-01")}, A[:2]),
    "mask": ("a", None, {"day": [True, False, True]}, A[::2]),
    "number": ("c", None, {"dose": 2}, C[1:]),
    "number as text": ("c", None, {"dose": "0.5"}, C[:1]),
    "slice of numbers": ("c", None, {"dose": slice(1, None)}, C[1:]),
    "another variable's dimension": ("b", None, {"dose": 2}, B),
    "label": (A[0], None, None, A[:1]),
    "label with a comma": (["b[y, z]", "c"], None, None, [B[1], *C]),
    "labels and coords": (A[:2], None, {"day": slice(DAYS[1], None)}, A[1:2]),
    "negation": (["~a", "~b"], None, None, C),
    "negated label": (["~a", "~b[x]", "~c"], None, None, B[1:]),
    "like": ("b", "like", None, B),
    "regex": ("~^[ab]$", "regex", None, C),
}


@cache
def fitted():
    """Exact draws of a model in which each element has one observation."""
    rng, draws = np.random.default_rng(0), {}
    with pm.Model(coords=COORDS) as model:
        for name, (dim, labels) in zip("abc", COORDS.items(), strict=True):
            mean = pm.Normal(name, np.arange(len(labels)), 1, dims=dim)
            pm.Normal(f"{name}_seen", mean, 1, observed=np.arange(len(labels)), dims=dim)
            draws[name] = rng.normal(np.arange(len(labels)), 0.5**0.5, (200, len(labels)))
    return trace_of(model, **draws), model


def call(function, *args, **options):
    idata, model = fitted()
    return function(idata, *args, model=model, **options)


def sensitivity(**selection):
    options = {"method": "series", "extend_inferencedata": False, "progressbar": False}
    return call(pms.compute_sensitivity, **options, **selection)


def bounds(function, *args):
    def run(**selection):
        other = {"var_names": B[0]} if "prior_coords" in selection else {"prior_var_names": B[0]}
        return call(function, *args, method="series", progressbar=False, **other, **selection)

    return run


def what_if(**selection):
    return call(pms.what_if, {"b": pm.Normal.dist(0, 1.2)}, **selection)


def hyperparameters(**selection):
    return call(pms.hyperparameter_sensitivity, **selection)


def levels(**selection):
    return call(pms.compare_levels, {"b": pm.Normal.dist(0, 1.2)}, **selection)


@cache
def whole(compute):
    return compute()


def reading(view, compute, **options):
    return lambda **selection: view(whole(compute), **options, **selection)


TAKE_PRIORS = {
    "compute_sensitivity": sensitivity,
    "worst_case": bounds(pms.worst_case),
    "tipping_point": bounds(pms.tipping_point, 0.3),
    "contamination_bounds": bounds(pms.contamination_bounds),
    "summary": reading(pms.summary, sensitivity, top=None),
}
TAKE_QUANTITIES = TAKE_PRIORS | {
    "what_if": what_if,
    "compare_levels": levels,
    "hyperparameter_sensitivity": hyperparameters,
    "summary of what_if": reading(pms.summary, what_if, top=None),
    "summary of hyperparameters": reading(pms.summary, hyperparameters, top=None),
}


def quick_or_slow(calls):
    quick = ("compute_sensitivity", "summary")
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in calls]


def elements(result, dim):
    if isinstance(result, pd.DataFrame):
        labels = result.index.get_level_values(dim)
    else:
        labels = result[dim].values
    return sorted({label for label in labels if "[" in label})


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("name", quick_or_slow(TAKE_QUANTITIES))
def test_quantities(name, selection):
    names, filter_vars, coords, expected = SELECTIONS[selection]
    result = TAKE_QUANTITIES[name](var_names=names, filter_vars=filter_vars, coords=coords)
    assert elements(result, "quantity") == expected


@pytest.mark.parametrize("selection", [name for name, own in SELECTIONS.items() if not own[1]])
@pytest.mark.parametrize("name", quick_or_slow(TAKE_PRIORS))
def test_priors(name, selection):
    names, _, coords, expected = SELECTIONS[selection]
    result = TAKE_PRIORS[name](prior_var_names=names, prior_coords=coords)
    assert elements(result, "prior") == expected


def predictions(**selection):
    options = {"prior_var_names": [], "extend_inferencedata": False, "progressbar": False}
    alternative = {"b": pm.Normal.dist(0, 1.2)}
    return call(pms.compute_predictive_sensitivity, alternative, **options, **selection)


@pytest.mark.slow
@pytest.mark.parametrize("selection", [name for name, own in SELECTIONS.items() if not own[1]])
def test_predictions(selection):
    names, _, coords, expected = SELECTIONS[selection]
    chosen = {
        "var_names": [re.sub(r"^~?[abc]", r"\g<0>_seen", n) for n in np.atleast_1d(names)],
        "coords": coords,
    }
    expected = [label.replace("[", "_seen[") for label in expected]
    assert elements(predictions(**chosen), "observation") == expected
    assert elements(pms.summary(whole(predictions), top=None, **chosen), "observation") == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "selection", ["partial date", "label with a comma", "negated label", "regex"]
)
def test_plots_and_the_report(selection, tmp_path):
    names, filter_vars, coords, expected = SELECTIONS[selection]
    chosen = {"var_names": names, "filter_vars": filter_vars, "coords": coords}
    priors = {"prior_var_names": expected[0]}
    pms.report(whole(sensitivity), tmp_path / "page.html", **priors, **chosen)
    assert mentioned(html.unescape((tmp_path / "page.html").read_text())) == expected
    for plot, compute, options in [
        (pms.plot_norms, sensitivity, priors),
        (pms.plot_influence, sensitivity, priors),
        (pms.plot_what_if, what_if, {}),
        (pms.plot_hyperparameters, hyperparameters, {}),
    ]:
        drawn = plot(whole(compute), backend="matplotlib", **options, **chosen)
        figure = drawn.viz["figure"].item()
        assert mentioned(" ".join(text.get_text() for text in figure.findobj(Text))) == expected
        plt.close(figure)


def mentioned(text):
    return [label for label in (*A, *B, *C) if label in text]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("b[x]", ["b.mu[x]", "b.sigma"]),
        ("b.mu[x]", ["b.mu[x]"]),
        (["b.mu", "b[x]"], ["b.mu[x]", "b.mu[y, z]", "b.sigma"]),
        (["~a", "~b[x]", "~c"], ["b.mu[y, z]", "b.sigma"]),
    ],
)
def test_an_element_stands_for_the_constants_of_its_prior(names, expected):
    result = hyperparameters(prior_var_names=names)
    assert list(result["hyperparameter"].values) == expected
    everything = whole(hyperparameters)["derivative"].sel(hyperparameter=expected)
    np.testing.assert_allclose(result["derivative"], everything)


@pytest.mark.parametrize("argument", ["var_names", "prior_var_names"])
@pytest.mark.parametrize("run", [sensitivity, hyperparameters, TAKE_PRIORS["summary"]])
def test_an_unknown_label_is_shown_the_real_ones(run, argument):
    with pytest.raises(pms.SensitivityError, match=r"'b\[w]' is not among .*'b\[x]', 'b\[y, z]'"):
        run(**{argument: "b[w]"})
