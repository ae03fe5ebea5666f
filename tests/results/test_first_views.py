"""What a summary, a plot and a report open with, on models with normal posteriors."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.results.decisions import decision_findings, gathered
from pymc_sensitivity.results.findings import conclusions
from pymc_sensitivity.results.trace import read_result
from tests.results import made_up
from tests.traces import trace_of

N, GROUPS = 8000, 6


def one_effect(observed, noise=0.5):
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, 1)
        pm.Normal("y", effect, noise, observed=observed)
    share = 1 / (1 + noise**2)
    draws = stats.norm(share * observed, noise * np.sqrt(share)).rvs(N, 0)
    return trace_of(model, effect=draws), model


def lead(idata, model, **options):
    return "\n".join(pms.summary(pms.compute_sensitivity(idata, model=model, **options)).lead)


def test_the_edits_that_overturn_a_decision_are_named(tmp_path):
    """The probability is 0.987. It is 0.961 with half the scale, and 0.973 moved down."""
    idata, model = one_effect(1.245)
    decisions = {"works": pms.Decision(model["effect"] > 0, 0.967)}
    text = lead(idata, model, decisions=decisions)
    assert text.startswith("The decision “works” holds in the nominal analysis")
    assert "overturned by 1 ordinary edit:\n• effect: halving the prior's scale" in text
    assert repr(pms.summary(idata)).startswith("The decision")
    rivals = {"sceptic": {"effect.sigma": 0.3}, "vague": {"effect.sigma": 3}}
    named = pms.what_if(idata, rivals, decisions=decisions, model=model)
    assert "overturned under “sceptic”" in pms.summary(named).lead[0]
    page = pms.report(idata, tmp_path / "a.html", results=[named]).read_text()
    assert page.index("overturned by") < page.index("overturned under") < page.index("<table")
    assert page[: page.index("<table")].count("The decision") == 1


def test_a_report_keeps_apart_two_decisions_of_one_name():
    idata, model = one_effect(1.245)
    first, second = ({"works": pms.Decision(model["effect"] > at, 0.9)} for at in (0, 0.2))
    pms.compute_sensitivity(idata, model=model, decisions=first, budget=0)
    named = pms.what_if(idata, {"effect.sigma": 0.9}, decisions=second, model=model)
    statements = [*conclusions(read_result(idata)), *decision_findings(named)]
    assert [text.count("The decision “works” holds") for text in gathered(statements)] == [1, 1]


def test_a_decision_holds_under_every_edit_only_if_all_were_judged():
    idata, model = one_effect(1.8)
    decisions = {"works": pms.Decision(model["effect"] > 0, 0.9)}
    assert "It holds under every ordinary edit." in lead(idata, model, decisions=decisions)
    group = idata["sensitivity"]
    group["edit_status"].values[0, 0] = 3
    text = pms.summary(idata).lead[0]
    assert "every ordinary edit" not in text
    assert "in doubt under 1 ordinary edit" in text


def test_an_end_that_crosses_zero_is_told_even_where_the_pair_is_robust():
    idata, model = one_effect(0.41, noise=0.2)
    assert "lower end of the 95% interval of effect crosses zero" in lead(idata, model)
    assert pms.summary(idata)["diagnosis"].item().startswith("robust")
    assert "crosses" not in lead(*one_effect(1, noise=0.2))


@pytest.fixture(scope="module")
def grouped():
    y = np.linspace(-1, 3, GROUPS)
    with pm.Model(coords={"group": range(GROUPS)}) as model:
        mu, slope = pm.Normal("mu", 0, 0.7), pm.Normal("slope", 0, 100)
        tau = pm.LogNormal("tau", 0, 0.01)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="group"), dims="group")
        pm.Normal("y", theta, 1, observed=y)
        pm.Normal("other", slope, 1, observed=0)
    rng = np.random.default_rng(0)
    variance = 1 / (1 / 0.49 + GROUPS / 2)
    mus = rng.normal(variance * y.sum() / 2, np.sqrt(variance), N)
    z = rng.normal((y - mus[:, None]) / 2, np.sqrt(0.5))
    taus = rng.lognormal(0, 0.01, N)
    draws = {"mu": mus, "slope": rng.normal(size=N), "tau": taus, "z": z}
    idata = trace_of(model, **draws, theta=mus[:, None] + taus[:, None] * z)
    return pms.compute_sensitivity(idata, model=model, budget=0)


def test_single_effects_are_folded_until_asked_for(grouped):
    table = pms.summary(grouped)
    assert set(table.index.get_level_values("quantity")) == {"mu", "slope", "tau"}
    assert set(table.index.get_level_values("prior")) == {"mu", "slope", "tau", "z"}
    assert "z and theta are not shown." in table.lead[-1]
    assert "Showing 2 of 12 pairs" in repr(pms.summary(grouped, top=2))
    assert len(pms.summary(grouped, top=None)) == grouped["sensitivity"]["norm"].size
    assert ("mu", "theta[0]") in pms.summary(grouped, var_names="theta").index
    assert ("z[0]", "mu") in pms.summary(grouped, prior_var_names="z", var_names="mu").index


def test_no_prior_is_named_beside_a_result_that_it_does_not_move():
    group = made_up.group()
    group["edit_shift"][1, 1, 1, 0] = 0.9
    said = "Sensitive to the prior on tau: tau. Sensitive to the prior on alpha: g."
    assert said in pms.summary(group).lead[-1]
    group["edit_shift"][:2, :, 1, 0] = 0.9
    assert "Sensitive to the prior on tau and alpha: tau and g." in pms.summary(group).lead[-1]


def test_a_figure_keeps_a_decision_and_counts_no_single_effect():
    group = made_up.group()
    group["decision_probability"][1] = 0.9
    collection = pms.plot_norms(group, max_quantities=1)
    assert collection.data["quantity"].values.tolist() == ["g"]
    caption = collection.viz["figure"].item().get_suptitle()
    assert caption == "Showing 1 of 2 quantities. Single random effects are left out"


def test_each_prior_has_a_row_before_any_has_many(grouped):
    table = pms.summary(grouped, top=8, var_names=["mu", "theta", "z"])
    assert set(table.index.get_level_values("prior")) == {"mu", "slope", "tau", "z"}
    assert table.index[0] == ("mu", "mu")


def test_the_darkest_cell_is_sensitive_and_not_a_vague_prior(grouped):
    [axis, _] = pms.plot_norms(grouped, kind="heatmap").viz["figure"].item().axes
    quantities, priors = (
        [tick.get_text() for tick in ticks]
        for ticks in (axis.get_xticklabels(), axis.get_yticklabels())
    )
    assert quantities == ["mu", "slope", "tau"]
    shade = axis.collections[0].get_array().reshape(len(priors), -1)
    assert shade[priors.index("slope"), 1] < 1 < shade[priors.index("mu"), 0]
