"""Verdicts from moved draws, against conjugate posteriors."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.edit_weights import EDITS
from pymc_sensitivity.alternatives.ordinary_edits import read_ordinary_edit
from pymc_sensitivity.influence.edits import change_edits
from pymc_sensitivity.influence.settle import _needs
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.results.schema import EditStatus
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.reweight import Targets
from tests.influence.helpers import group_of
from tests.traces import trace_of


def posterior(y, se, centre=0.0, scale=1.0):
    precision = scale**-2 + se**-2
    return stats.norm((centre / scale**2 + y / se**2) / precision, precision**-0.5)


def statistics(normal):
    return np.array([normal.mean(), normal.std(), *normal.interval(0.95)])


def normal_mean(y, se):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), se, observed=y)
    return model, {"x": posterior(y, se).rvs(4000, random_state=0)}


def diagnosis(group, quantity="x"):
    return pms.summary(group, top=None).loc[("x", quantity), "diagnosis"]


@pytest.mark.parametrize(("y", "se"), [(1, 2), (12, 1)], ids=["weak data", "conflict"])
def test_moved_edits_match_their_posteriors(y, se):
    group = group_of(*normal_mean(y, se), budget=None)
    row, before = group.sel(prior="x", quantity="x"), statistics(posterior(y, se))
    assert row.edit_status.sel(edit="scale doubled") == EditStatus.MOVED
    for edit, scale in (("scale halved", 0.5), ("scale doubled", 2)):
        truth, own = statistics(posterior(y, se, scale=scale)) - before, row.sel(edit=edit)
        np.testing.assert_array_less(np.abs(own.edit_shift - truth), 3.5 * own.edit_shift_mcse)
        np.testing.assert_array_less(own.edit_shift_mcse, 0.2 * before[1])
    assert "in place of Normal(0, 1))" in diagnosis(group)


def test_what_the_budget_leaves_is_said_and_never_quoted():
    model, draws = normal_mean(1, 2)
    with model:
        pm.Normal("other")
    draws["other"] = np.random.default_rng(1).normal(size=4000)
    group = group_of(model, draws, prior_var_names="x", budget=0)
    assert diagnosis(group).startswith("sensitive: halving")
    assert diagnosis(group, "other").startswith("unreliable")
    assert "budget=None" in diagnosis(group) and "budget=None" in diagnosis(group, "other")
    settled, again = (group_of(model, draws, prior_var_names="x", budget=1) for _ in range(2))
    assert diagnosis(settled, "other").startswith("robust")
    np.testing.assert_array_equal(settled.edit_shift, again.edit_shift)


def test_a_model_that_cannot_be_moved_points_to_a_refit():
    model, draws = normal_mean(12, 1)
    with model:
        pm.Bernoulli("k", 0.5)
    draws["k"] = np.random.default_rng(1).integers(2, size=4000)
    text = diagnosis(group_of(model, draws, prior_var_names="x", budget=1), "k")
    assert text.startswith("unreliable") and "k is discrete" in text and "refit=True" in text


@pytest.mark.parametrize("budget", [-1, "all", True, np.nan])
def test_bad_budget(budget):
    with pytest.raises(pms.SensitivityError, match="budget is a multiple"):
        group_of(*normal_mean(1, 2), budget=budget)


def test_a_decision_that_an_edit_overturns():
    # Halving the prior's scale takes the probit from 2.11 to 1.88, which alone is under the limit.
    model, draws = normal_mean(0.66, 0.3)
    event = model["x"] > 0
    group = group_of(
        model, draws, budget=1, quantities={"p": event}, decisions={"d": pms.Decision(event, 0.975)}
    )
    exact = posterior(0.66, 0.3, scale=0.5).sf(0)
    own = group.sel(prior="x", quantity="d", edit="scale halved")
    assert abs(own.edit_probability - exact) < 3 * own.edit_probability_mcse < 0.01
    probit = special.ndtri(exact) - special.ndtri(posterior(0.66, 0.3).sf(0))
    assert abs(own.edit_probit_shift - probit) < 3 * own.edit_probit_shift_mcse < 0.1
    assert diagnosis(group, "d").startswith("sensitive") and "under 0.975" in diagnosis(group, "d")
    assert diagnosis(group, "p").startswith("robust")


@pytest.mark.parametrize(("edge", "verdict"), [(3, "sensitive"), (-20, "robust")])
def test_an_event_that_held_in_every_draw(edge, verdict):
    model, draws = normal_mean(12, 1)
    assert (draws["x"] > edge).all()
    group = group_of(model, draws, budget=1, quantities={"g": model["x"] > edge})
    assert diagnosis(group, "g").startswith(verdict)


def test_a_quantity_with_no_mean_is_judged_by_its_interval():
    model, draws = normal_mean(0.1, 0.02)
    with model:
        ratio = model["x"] / pm.Normal("noise")
    draws["noise"] = np.random.default_rng(1).normal(size=4000)
    group = group_of(model, draws, prior_var_names="x", quantities={"g": ratio})
    shifts = group.edit_shift.sel(prior="x", quantity="g", edit="scale halved")
    assert np.isnan(shifts).values.tolist() == [True, True, False, False]
    assert not group.reliable.item() and diagnosis(group, "g").startswith("robust")


def test_a_row_can_be_made_of_any_changes():
    model, draws = normal_mean(1, 0.5)
    fit = bind(trace_of(model, **draws), model)
    changes = {"scale halved": read_ordinary_edit(fit, Priors(model), "x", "scale halved")}
    row = change_edits(changes, fit, Targets.of(draws["x"][:, None], Batches.of(4, 1000)))
    cell = 0, 0, EDITS.index("scale halved")
    truth = statistics(posterior(1, 0.5, scale=0.5)) - statistics(posterior(1, 0.5))
    np.testing.assert_array_less(np.abs(row.shift[cell] - truth), 3.5 * row.mcse[cell])


@pytest.mark.parametrize(
    ("status", "error", "wanted"),
    [
        (EditStatus.REWEIGHTED, 0.19, True),
        (EditStatus.REWEIGHTED, 0.08, False),
        (EditStatus.MOVED, 0.19, False),
    ],
)
def test_a_reweighted_end_with_a_large_error_gets_moved_draws(status, error, wanted):
    """Such a shift of 0.33 sd was truly 0.92, in a regression on collinear predictors."""
    group = group_of(*normal_mean(0, 0.01), budget=0)
    cell, sd = {"edit": "scale halved"}, group["shift_unit"].item()
    group["edit_status"].loc[cell] = status
    for name, value in (("edit_shift", 0.33), ("edit_shift_mcse", error)):
        group[name].loc[{**cell, "statistic": "upper"}] = value * sd
    assert (_needs(group)[0, 0] >= 0).any() == wanted
