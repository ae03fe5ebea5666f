"""The result belongs to the posterior, not to the way that the model was written."""

import numpy as np
import pymc as pm
import pytest

from tests.influence.helpers import group_of

Y = np.array([1.2, -0.4, 0.7, 2.1, 0.1, -1.0])
NOISE = 0.6
COMPARED = ["norm", "norm_mcse", "influence", "edit_shift", "gross_error"]


@pytest.fixture(scope="module")
def draws():
    """Exact draws of a varying-intercept model: tau on a grid, then the normal conditionals."""
    rng, n = np.random.default_rng(0), 4000
    grid = np.linspace(0.001, 5, 20_000)
    total = grid**2 + NOISE**2
    precision = 1 / 4 + len(Y) / total
    log_mass = (Y.sum() / total) ** 2 / precision - Y @ Y / total - grid**2
    mass = np.exp((log_mass - len(Y) * np.log(total) - np.log(precision)) / 2)
    at = rng.choice(len(grid), n, p=mass / mass.sum())
    tau = grid[at] + rng.uniform(-1e-4, 1e-4, n)
    mu = rng.normal(Y.sum() / (total * precision)[at], precision[at] ** -0.5)
    own = (1 / tau**2 + 1 / NOISE**2)[:, None]
    a = rng.normal(((mu / tau**2)[:, None] + Y / NOISE**2) / own, own**-0.5, (n, len(Y)))
    return {"mu": mu, "tau": tau, "a": a, "z": (a - mu[:, None]) / tau[:, None]}


def varying_intercepts(centred=False, unit=1.0, reverse=False):
    with pm.Model() as model:
        makers = [lambda: pm.Normal("mu", 0, 2 * unit), lambda: pm.HalfNormal("tau", unit)]
        for make in reversed(makers) if reverse else makers:
            make()
        if centred:
            a = pm.Normal("a", model["mu"], model["tau"], shape=len(Y))
        else:
            a = model["mu"] + model["tau"] * pm.Normal("z", shape=len(Y))
        pm.Normal("y", a / unit, NOISE, observed=Y)
    return model


def table(draws, method, unit=1.0, var_names=("mu", "tau"), **form):
    model = varying_intercepts(unit=unit, **form)
    own = {rv.name: draws[rv.name] * (1 if rv.name == "z" else unit) for rv in model.free_RVs}
    group = group_of(model, own, method=method, var_names=list(var_names))
    labels = [label.replace("a[", "z[") if label != "a" else "z" for label in group.prior.values]
    return group.assign_coords(prior=labels).sortby(["prior", "quantity"])


def assert_same(first, second, unit=1.0):
    assert first.constraint.values.tolist() == second.constraint.values.tolist()
    for name in COMPARED:
        np.testing.assert_allclose(first[name], second[name] / unit, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "series"])
def test_centred_and_non_centred_forms_give_one_table(draws, method):
    centred = table(draws, method, centred=True)
    assert centred.constraint.sel(prior="z") == "moments by rescaling"
    assert centred.perturbed.sel(prior="z[0]") == "noise"
    assert ("control variates" in centred.estimator.sel(prior="mu").item()) == (method == "auto")
    assert_same(centred, table(draws, method))


@pytest.mark.parametrize("unit", [1e-6, 1e5])
@pytest.mark.parametrize("centred", [False, True])
def test_units_do_not_matter(draws, unit, centred):
    rescaled = table(draws, "auto", unit=unit, centred=centred)
    assert_same(table(draws, "auto", centred=centred), rescaled, unit)


def test_the_order_of_variables_does_not_matter(draws):
    assert_same(table(draws, "auto"), table(draws, "auto", reverse=True, var_names=("tau", "mu")))


def test_influence_is_linear_in_the_quantity(draws):
    model = varying_intercepts()
    own = {rv.name: draws[rv.name] for rv in model.free_RVs}
    quantities = {"turned": 7 - 3 * model["mu"]}
    group = group_of(model, own, var_names=["mu"], quantities=quantities)
    turned, mu = group.sel(quantity="turned"), group.sel(quantity="mu")
    np.testing.assert_allclose(turned.influence, -3 * mu.influence, atol=1e-6)
    np.testing.assert_allclose(turned.norm, 3 * mu.norm, atol=1e-6)
