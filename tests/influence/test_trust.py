"""What cannot be trusted says so, and is never called robust."""

import numpy as np
import pymc as pm
import pytest
from scipy import signal, stats

import pymc_sensitivity as pms
from tests.influence.helpers import group_of
from tests.oracles import exact_models
from tests.oracles.grid import GridPosterior


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def standard_model():
    with pm.Model() as model:
        pm.Normal("x")
    return model


def assert_doubted(group, phrase):
    assert not group.reliable.any()
    assert all(phrase in reason for reason in group.reason.values.ravel())
    assert not pms.summary(group).diagnosis.str.startswith("robust").any()


def test_good_draws_raise_no_doubt(rng):
    group = group_of(standard_model(), {"x": rng.normal(size=4000)})
    assert group.reliable.item() and group.draws_reliable.item() and group.reason.item() == ""


def test_chains_that_disagree(rng):
    group = group_of(standard_model(), {"x": rng.normal(np.repeat([0, 0, 0, 1.5], 1000))})
    assert_doubted(group, "R-hat")
    assert not group.draws_reliable.any()


def test_too_few_effective_draws(rng):
    walk = signal.lfilter([0.1], [1, -0.995], rng.normal(size=4000))
    assert not group_of(standard_model(), {"x": walk}).draws_reliable.any()
    assert_doubted(group_of(standard_model(), {"x": rng.normal(size=60)}), "effective draws")
    with pytest.raises(pms.SensitivityError, match="Sample more"):
        group_of(standard_model(), {"x": rng.normal(size=20)})


def test_a_stuck_variable(rng):
    with pm.Model() as model:
        pm.Normal("x"), pm.Normal("stuck")
    group = group_of(model, {"x": rng.normal(size=400), "stuck": np.full(400, 0.3)})
    assert_doubted(group.sel(prior=["stuck"]), "never move")


def test_a_tail_that_the_draws_do_not_reach(rng):
    model, _ = exact_models.conflict(12)
    assert_doubted(group_of(model, {"x": rng.normal(6, 0.5**0.5, 4000)}, method="series"), "tail")


def test_a_posterior_so_far_out_that_the_norm_overflows(rng):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), observed=200.0)
    group = group_of(model, {"x": rng.normal(100, 0.5**0.5, 4000)})
    assert_doubted(group, "tail")


def test_a_curve_that_overflows_while_its_norm_does_not(rng):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), 0.001, observed=40.0)
    group = group_of(model, {"x": rng.normal(40 / (1 + 1e-6), 0.001, 4000)})
    assert np.isfinite(group.norm).all()
    assert_doubted(group, "too far into the prior's tail")


def test_a_posterior_too_jagged_for_the_basis():
    with pm.Model() as model:
        pm.Normal("y", pm.math.sin(60 * pm.Normal("x")), 0.3, observed=1.0)
    exact = GridPosterior(
        {"x": stats.norm()},
        {"x": (-5, 5)},
        lambda x: stats.norm.logpdf(1, np.sin(60 * x), 0.3),
        lambda x: {"x": x},
        cells=100_000,
    )
    row = group_of(model, exact.draw(20_000, 0)).sel(prior="x")
    right = abs(row.norm - exact.norm("x")) < 3 * row.norm_mcse
    assert right.item() or "not converged" in row.reason.item()
    with pm.Model() as model:
        x = pm.Normal("x")
    draws = {"x": np.random.default_rng(0).normal(size=20_000)}
    assert_doubted(
        group_of(model, draws, quantities={"g": pm.math.sin(300 * x)}, method="series"),
        "not converged",
    )


@pytest.mark.parametrize(("lower", "upper", "y", "bound"), [(-1, 1, 1.1, "1"), (0, 5, -0.5, "0")])
def test_a_posterior_piled_against_a_bound(lower, upper, y, bound):
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("x", lower, upper), 0.3, observed=y)
    x = stats.truncnorm((lower - y) / 0.3, (upper - y) / 0.3, y, 0.3).rvs(4000, random_state=0)
    assert_doubted(group_of(model, {"x": x}), f"piled against the prior's bound at {bound}")


def test_a_bound_that_the_parameter_has_by_nature_is_no_fault(rng):
    with pm.Model() as model:
        pm.Binomial("y", 50, pm.Uniform("p"), observed=50)
    assert group_of(model, {"p": rng.beta(51, 1, 4000)}).reliable.all()
    schools = pms.examples.eight_schools()
    fitted = pms.compute_sensitivity(pms.examples.fit(schools, draws=500), model=schools, budget=0)
    assert not any("piled" in reason for reason in fitted["sensitivity"].reason.values.ravel())


def test_draws_from_another_posterior(rng):
    model, _ = exact_models.conflict(2)
    assert_doubted(group_of(model, {"x": rng.normal(0, 0.5**0.5, 4000)}), "do not follow")


@pytest.mark.parametrize(
    ("quantity", "phrase"),
    [
        (lambda x: 0 * x + 2, "constant"),
        (lambda x: x > 50, "constant"),
        (pm.math.log, "not finite"),
        (lambda x: x > 3.2, "rests on only"),
        (lambda x: 1 / x, "one draw dominates"),
    ],
)
def test_a_degenerate_quantity(quantity, phrase):
    model = standard_model()
    draws = {"x": np.random.default_rng(3).normal(size=4000)}
    group = group_of(model, draws, var_names="x", quantities={"g": quantity(model["x"])})
    assert_doubted(group.sel(quantity=["g"]), phrase)
    assert group.reliable.sel(quantity="x").item()
    assert group.norm.sel(quantity="x").item() == pytest.approx(1, abs=0.02)


def test_a_quantile_on_an_atom(rng):
    model = standard_model()
    options = {"quantities": {"g": pm.math.maximum(model["x"], 0)}, "statistics": "lower"}
    assert_doubted(group_of(model, {"x": rng.normal(size=4000)}, **options), "atom")
