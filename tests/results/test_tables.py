"""The tables of the further analyses, and of `find_priors`."""

import pickle

import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from pymc_sensitivity.results.analyses import ANALYSES
from pymc_sensitivity.stats.doubts import Cause, Doubt, reasons
from tests.traces import trace_of

NEAR = {"a": pm.Normal.dist(0.3, 1)}
QUICK = {"var_names": "a", "prior_var_names": "a", "method": "series"}
CALLS = {
    "what_if": (lambda t, m: pms.what_if(t, NEAR, model=m), "shift"),
    "hyperparameters": (lambda t, m: pms.hyperparameter_sensitivity(t, model=m), "derivative"),
    "worst_case": (lambda t, m: pms.worst_case(t, model=m, **QUICK), "mean"),
    "contamination": (lambda t, m: pms.contamination_bounds(t, model=m, **QUICK), "mean"),
    "tipping": (lambda t, m: pms.tipping_point(t, 0.6, model=m, **QUICK), "distance"),
    "predictive": (
        lambda t, m: pms.compute_predictive_sensitivity(
            t, NEAR, model=m, extend_inferencedata=False
        ),
        "l1",
    ),
}


def fitted(n=4000):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), 1, observed=[1.0])
        pm.Normal("b", shape=2)
    rng = np.random.default_rng(0)
    return trace_of(model, a=rng.normal(0.5, 0.5**0.5, n), b=rng.normal(size=(n, 2))), model


@pytest.mark.parametrize("name", CALLS)
def test_a_summary_holds_the_results_own_figures(name):
    call, column = CALLS[name]
    result = call(*fitted())
    table = pms.summary(result, top=None)
    assert len(table) == result[column].size
    assert table["reliable"].any()
    for labels, value in table.loc[table["reliable"], column].items():
        assert value == result[column].sel(dict(zip(table.index.names, labels, strict=True)))
    assert "..." not in repr(table)


@pytest.mark.parametrize("name", CALLS)
def test_a_dozen_draws_are_refused(name):
    with pytest.raises(pms.SensitivityError, match="12 draws"):
        CALLS[name][0](*fitted(12))


def test_unreliable_figures_are_withheld_and_explained():
    idata, model = fitted()
    unmixed = trace_of(model, a=np.linspace(8, 10, 4000))
    result = pms.what_if(idata, {"near": NEAR, "<far>": unmixed}, model=model)
    table = pms.summary(result, top=2)
    assert table.index[0] == ("near", "a")
    assert table["mean"].isna().tolist() == [False, True]
    assert table["reason"].iloc[1] in repr(table)
    assert "Showing 2 of 6 rows" in repr(table)
    assert "&lt;far&gt;" in table._repr_html_()
    assert pickle.loads(pickle.dumps(table)).equals(table)


def test_rows_are_selected_as_elsewhere():
    idata, model = fitted()
    result = pms.what_if(idata, NEAR, model=model, prob=np.float32(0.9))
    assert pms.summary(result, var_names="b").index.levels[1].tolist() == ["b[0]", "b[1]"]
    assert len(pms.summary(result.sel(quantity="a"))) == 1
    with pytest.raises(pms.SensitivityError, match="no rows of priors"):
        pms.summary(result, prior_var_names="a")


def test_find_priors_prints_every_column_and_whole_reasons():
    with pm.Model() as model:
        pm.Normal("x", pm.Flat("mu"), shape=3)
    table = pms.find_priors(model)
    printed = " ".join(repr(table).split())
    assert table.loc["mu", "reason"] in printed
    assert table.loc["mu", "reason"] in table._repr_html_()
    assert "random_effect" in printed
    for derived in (table.T, table[["reason"]], table.reset_index(), table.describe()):
        assert repr(derived)


def test_a_prior_named_like_imputed_data_keeps_its_hyperparameters():
    with pm.Model() as model:
        pm.Normal("rate_unobserved")
    idata = trace_of(model, rate_unobserved=np.random.default_rng(0).normal(size=4000))
    result = pms.hyperparameter_sensitivity(idata, model=model)
    slope = result["derivative"].sel(hyperparameter="rate_unobserved.mu").item()
    assert slope == pytest.approx(1, abs=0.06)


def test_reasons_are_joined_once_each():
    doubts = [Doubt(Cause.MIXING, np.array(t, object)) for t in ([["x"], [""]], ["", "y", "x"], "")]
    assert reasons(doubts).tolist() == [["x", "x; y", "x"], ["", "y", "x"]]


def test_a_variable_in_place_of_its_name_is_refused():
    idata, model = fitted()
    with pytest.raises(pms.SensitivityError, match="names as strings"):
        pms.what_if(idata, NEAR, model=model, var_names=model["a"])
    with pytest.raises(pms.SensitivityError, match="names as strings"):
        pms.hyperparameter_sensitivity(idata, model=model, prior_var_names=model["b"])
    with pytest.raises(pms.SensitivityError, match="maps dimensions"):
        pms.summary(pms.what_if(idata, NEAR, model=model), coords=["b_dim_0"])


def test_one_report_takes_every_kind_of_result(tmp_path):
    idata, model = fitted()
    results = [call(idata, model) for name, (call, _) in CALLS.items() if name != "predictive"]
    levels = pms.compare_levels(idata, NEAR, model=model)
    assert "total_variation_mcse" in repr(levels)
    pms.compute_sensitivity(idata, model=model, var_names="a", prior_var_names="a")
    pms.compute_predictive_sensitivity(idata, NEAR, model=model)
    results.append(pms.sweep(idata, "a.sigma", [0.9, 1.1], model=model))
    results.append(pms.data_influence(idata, model=model, var_names="a"))
    page = pms.report(idata, tmp_path / "report.html", results=[*results, levels]).read_text()
    assert all(f"<h2>{analysis.title}" in page for analysis in ANALYSES.values())
