"""Answers that lie where the draws do not go."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from scipy import special, stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.alternative import read_alternatives
from pymc_sensitivity.alternatives.engine import Engine
from pymc_sensitivity.alternatives.move import Effort
from pymc_sensitivity.model.fit import bind
from tests.traces import trace_of

N = 4000
TAU = np.arange(0, 25, 1e-3) + 5e-4
GROUPS = np.array([-3.0, -0.9, 0.2, 1.1, 2.4])


def tau_posterior(scale, error):
    """On the grid, and the evidence, for groups about zero."""
    likelihood = stats.norm.pdf(GROUPS, 0, np.hypot(TAU, error)[:, None]).prod(axis=1)
    mass = stats.halfnorm.pdf(TAU, scale=scale) * likelihood
    return mass / mass.sum(), mass.sum()


def groups(error, centred=False):
    rng = np.random.default_rng(0)
    tau = np.interp(
        rng.random(N), np.r_[0, tau_posterior(1, error)[0].cumsum()], np.r_[0, TAU + 5e-4]
    )
    kept = tau[:, None] ** 2 / (tau[:, None] ** 2 + error**2)
    theta = rng.normal(kept * GROUPS, error * np.sqrt(kept))
    with pm.Model() as model:
        scale = pm.HalfNormal("tau", 1)
        effects = pm.Normal("z", 0, scale, shape=5) if centred else scale * pm.Normal("z", shape=5)
        pm.Normal("y", effects, error, observed=GROUPS)
    return model, trace_of(model, tau=tau, z=theta if centred else theta / tau[:, None])


def assert_near(row, name, truth, most):
    assert abs(row[name] - truth) < 3.5 * row[f"{name}_mcse"] < 3.5 * most, name


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(("error", "scale"), [(0.02, 6), (1.5, 6), (1.5, 0.1)])
def test_the_scale_of_groups_in_either_form(error, scale, centred):
    model, idata = groups(error, centred)
    row = pms.what_if(idata, {"tau": pm.HalfNormal.dist(scale)}, model=model, var_names="tau")
    row = row.squeeze()
    (old, before), (new, after) = tau_posterior(1, error), tau_posterior(scale, error)
    assert (row["method"], row["reliable"]) == ("moved", True)
    assert_near(row, "shift", (new - old) @ TAU, 0.05)
    for name, level in (("lower_shift", 0.025), ("upper_shift", 0.975)):
        ends = [np.interp(level, mass.cumsum(), TAU) for mass in (old, new)]
        assert_near(row, name, ends[1] - ends[0], 0.35)
    assert_near(row, "log_bayes_factor", np.log(after / before), 0.15)


def test_the_long_tail_of_a_bounded_scale_of_few_well_measured_groups():
    """There the mean of the groups spreads with their sd, and the sd nears its bound."""
    rng, error, tau = np.random.default_rng(0), 0.2, TAU[TAU < 15]
    variance, squares = tau**2 + error**2, GROUPS.var() * 5
    likelihood = stats.norm.pdf(GROUPS.mean(), 0, np.sqrt(variance / 5 + 9)) / variance**2
    likelihood *= np.exp(-squares / 2 / variance)
    old, new = (mass / mass.sum() for mass in (likelihood * (tau < 3), likelihood))
    scale = rng.choice(tau, (N, 1), p=old) + rng.uniform(-5e-4, 5e-4, (N, 1))
    precision = 5 / (scale**2 + error**2) + 1 / 9
    mu = rng.normal(GROUPS.mean() * (1 - 1 / 9 / precision), precision**-0.5)
    kept = scale**2 / (scale**2 + error**2)
    theta = rng.normal(mu + kept * (GROUPS - mu), error * np.sqrt(kept))
    with pm.Model() as model:
        effects = pm.Normal("theta", pm.Normal("mu", 0, 3), pm.Uniform("tau", 0, 3), shape=5)
        pm.Normal("y", effects, error, observed=GROUPS)
    idata = trace_of(model, mu=mu[:, 0], tau=scale[:, 0], theta=theta)
    row = pms.what_if(idata, {"tau": pm.Uniform.dist(0, 15)}, model=model, var_names="tau")
    assert_near(row.squeeze(), "sd", np.sqrt(new @ tau**2 - (new @ tau) ** 2), 0.06)
    assert_near(row.squeeze(), "upper", np.interp(0.975, new.cumsum(), tau), 0.3)


def test_a_seed_repeats_an_answer_whatever_stands_beside_it():
    model, idata = groups(1.5)
    wide, other = {"tau": pm.HalfNormal.dist(6)}, {"tau": pm.HalfNormal.dist(0.1)}
    alone, beside, again = (
        pms.what_if(idata, given, model=model, random_seed=seed)["mean"].values[-1]
        for given, seed in ((wide, 1), ([other, wide], 1), (wide, 2))
    )
    assert (alone == beside).all()
    assert (alone != again).all()


def located(y=2.0, error=0.4, link=lambda x: x):
    """A N(0, 3) prior, and one observation."""
    with pm.Model() as model:
        pm.Normal("y", link(pm.Normal("x", 0, 3)), error, observed=y)
    variance = 1 / (1 / 9 + error**-2)
    draws = np.random.default_rng(1).normal(variance * y / error**2, variance**0.5, N)
    return model, trace_of(model, x=draws)


def test_a_wider_prior_that_the_data_overrule_needs_no_moves():
    model, idata = located()
    rivals = [
        {"x": prior} for prior in (pm.Normal.dist(0, 300), pm.Cauchy.dist(0, 3), pm.Flat.dist())
    ]
    assert (pms.what_if(idata, rivals, model=model)["method"] == "reweighted").all()


def test_an_event_that_held_in_every_draw():
    model, idata = located()
    rivals = [{"x": pm.Normal.dist(0, sd)} for sd in (2, 0.15)]
    result = pms.what_if(idata, rivals, model=model, quantities={"up": model["x"] > 0}).squeeze()
    assert result["reliable"].all()
    for at, sd in enumerate((2, 0.15)):
        exact = special.ndtr(2 / 0.16 / np.sqrt(1 / 0.16 + sd**-2))
        assert_near(result.isel(alternative=at), "mean", exact, 0.01)


def test_a_decision_holds_or_not_and_must_be_an_event():
    model, idata = located()
    rivals = [{"x": pm.Normal.dist(0, sd)} for sd in (2, 0.15)]  # Over 0.999, and 0.96.
    decisions = {"up": pms.Decision(model["x"] > 0, 0.975)}
    result = pms.what_if(idata, rivals, model=model, decisions=decisions)
    assert result["holds"].values.tolist() == [[True], [False]]
    for bad, message in (
        ({"up": model["x"] > 0}, "maps names"),
        ({"up": pms.Decision(model["x"])}, "true or false"),
    ):
        with pytest.raises(pms.SensitivityError, match=message):
            pms.what_if(idata, rivals, model=model, decisions=bad)


def test_a_ratio_without_a_mean_keeps_its_median_and_interval():
    model, idata = located(y=0.5)
    inverse = {"inverse": 1 / model["x"]}
    rivals = [{"x": pm.Normal.dist(0, 1)}, {"x": pm.Normal.dist(9, 0.4)}]
    result = pms.what_if(idata, rivals, model=model, quantities=inverse).squeeze()
    assert result["reliable"].all()
    assert np.isnan([result["posterior_mean"], result["mean"][0], result["sd"][0]]).all()
    assert "too heavy for the mean of inverse" in result["note"].values[0]
    draws = np.random.default_rng(2).normal(0.5 / 1.16, (0.16 / 1.16) ** 0.5, 400_000)
    assert result["median"][0] == pytest.approx(np.median(1 / draws), rel=0.05)
    assert result["mean"][1] == pytest.approx(1 / 4.75, rel=0.01)


def test_a_quantity_that_only_the_trace_has_is_named():
    model, idata = located()
    idata["posterior"]["outside"] = idata["posterior"]["x"] ** 2
    result = pms.what_if(idata, {"x": pm.Normal.dist(-3, 0.3)}, model=model).squeeze()
    assert result["reliable"].values.tolist() == [True, False]
    assert "cannot be computed from the free variables" in result["reason"].values[1]


class BlackBox(Op):
    itypes, otypes = [pt.dscalar], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.array(inputs[0])


def test_without_a_gradient_only_safe_weights_are_used():
    model, idata = located(link=BlackBox())
    rivals = [{"x": pm.Normal.dist(0, 1)}, {"x": pm.Normal.dist(-3, 0.3)}]
    result = pms.what_if(idata, rivals, model=model).squeeze()
    assert result["reliable"].values.tolist() == [True, False]
    assert "no gradient; what_if(..., refit=True)" in result["reason"].values[1]


def test_an_improper_posterior_never_settles():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("x"), observed=[1])
    u, v = np.random.default_rng(3).normal(size=(2, 3 * N))
    idata = trace_of(model, x=u[special.ndtr(v) < special.expit(u)][:N])
    assert not pms.what_if(idata, {"x": pm.Flat.dist()}, model=model)["reliable"].item()


def test_chains_that_are_cut_short_are_not_used():
    model, idata = groups(0.02)
    fit = bind(idata, model)
    [wide] = read_alternatives(fit, {"tau": pm.HalfNormal.dist(6)})
    answer = Engine(fit, effort=Effort(most_steps=8)).answer(wide)
    assert answer.fit is None
    assert "did not settle" in answer.doubts[-1].text


def test_an_array_is_followed_but_not_across_a_zero_that_no_draw_had_crossed():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 5, 1), 1, observed=5.0)
    idata = trace_of(model, mu=np.random.default_rng(0).normal(5, 0.5**0.5, N))
    mu = idata["posterior"]["mu"]
    arrays = {"size": abs(mu), "floored": (mu - 1).clip(0), "scaled": 2 * mu + 20, "lost": -2 * mu}
    near, across = (
        pms.what_if(idata, {"mu": pm.Normal.dist(at, 1)}, model=model, quantities=arrays)
        .sel(quantity=list(arrays))
        .squeeze()
        for at in (11, -5)
    )
    assert near["reliable"].all()
    assert (abs(near["mean"] - [8, 7, 36, -16]) < 4 * near["mean_mcse"]).all()
    assert not across["reliable"].any()
    assert across["reason"].str.contains("give it as an expression").all()
