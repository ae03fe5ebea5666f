"""Constrained slopes against finite-difference refits, on families with and without an edge."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_sensitivity as pms
from tests.influence.helpers import assert_within_error, group_of, slope_towards

Y = np.array([2.4, 0.3, 1.1, 3.0, 0.8])
MU = np.linspace(-4, 4, 321)
Z = np.linspace(0, 14, 5601)[1::2]
STEP = 1e-5
RIVAL = stats.gamma(16, scale=0.08)
FAMILIES = {
    "HalfNormal": (stats.halfnorm(), lambda: pm.HalfNormal("b", 1, shape=5)),
    "Exponential": (stats.expon(), lambda: pm.Exponential("b", 1, shape=5)),
    "Gamma": (stats.gamma(6, scale=0.2), lambda: pm.Gamma("b", 6, 5, shape=5)),
}
LIKELIHOOD = stats.norm.pdf(Y[:, None, None], MU[:, None] + Z, 0.7)


def posterior_of_mu(density):
    mass = stats.norm.pdf(MU) * (LIKELIHOOD @ density).prod(axis=0)
    return mass / mass.sum()


def fitted(family, constraint, n=20_000):
    prior, declare = FAMILIES[family]
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu") + declare(), 0.7, observed=Y)
    rng = np.random.default_rng(2)
    at = rng.choice(len(MU), n, p=posterior_of_mu(prior.pdf(Z)))
    cdf = (LIKELIHOOD * prior.pdf(Z)).cumsum(axis=2)
    b = np.empty((n, len(Y)))
    for level in np.unique(at):
        for j, own in enumerate(cdf[:, level]):
            b[at == level, j] = np.interp(
                rng.random((at == level).sum()) * own[-1], np.r_[0, own], np.r_[0, Z + Z[0]]
            )
    draws = {"mu": MU[at] + (MU[1] - MU[0]) * rng.uniform(-0.5, 0.5, n), "b": b}
    return group_of(model, draws, var_names=["mu"], constraints={"b": constraint}).sel(prior="b")


def refit_slope(prior, perturbed):
    return (posterior_of_mu(perturbed) - posterior_of_mu(prior.pdf(Z))) @ MU / STEP


def assert_slope(row, exact):
    [slope], [error] = slope_towards(row, RIVAL.pdf, np.linspace(0.2, 3.5, 1500))
    assert error < 0.04
    assert slope == pytest.approx(exact, abs=2 * error)


@pytest.mark.parametrize(
    ("family", "constraint", "quantiles", "powers"),
    [
        ("HalfNormal", "quartiles", [0.25, 0.75], []),
        ("HalfNormal", "moments", [], [1, 2]),
        ("Exponential", "moments", [], [1, 2]),
        ("Gamma", pms.Constraint((0.1, 0.5, 0.9), (1,)), [0.1, 0.5, 0.9], [1]),
        ("Gamma", pms.Constraint(moments=(1, 2, 3)), [], [1, 2, 3]),
    ],
)
def test_a_projected_slope_matches_a_refit(family, constraint, quantiles, powers):
    prior, row = FAMILIES[family][0], fitted(family, constraint)
    assert row.constraint.item().endswith("by projection")
    kept = [np.clip((prior.ppf(p) - Z) / (2 * Z[0]) + 0.5, 0, 1) for p in quantiles]
    kept = np.array([Z**power for power in (0, *powers)] + kept)
    density = prior.pdf(Z)
    direction = RIVAL.pdf(Z) - density
    direction -= density * (np.linalg.solve(kept * density @ kept.T, kept @ direction) @ kept)
    assert_slope(row, refit_slope(prior, density + STEP * direction))


def test_a_rescaled_slope_matches_a_refit_where_the_density_vanishes_at_its_edge():
    prior, row = FAMILIES["Gamma"][0], fitted("Gamma", "moments")
    assert row.constraint == "moments by rescaling"
    mean, square = ((1 - STEP) * prior.moment(m) + STEP * RIVAL.moment(m) for m in (1, 2))
    stretch = np.sqrt(square - mean**2) / prior.std()
    at = mean + stretch * (Z - prior.mean())
    assert_slope(
        row, refit_slope(prior, stretch * ((1 - STEP) * prior.pdf(at) + STEP * RIVAL.pdf(at)))
    )


@pytest.mark.parametrize(("method", "largest_error"), [("auto", 0.3), ("conditional", 0.015)])
def test_holding_a_moment_of_a_scalar_prior_removes_its_influence_on_it(method, largest_error):
    with pm.Model() as model:
        x = pm.Normal("x", 3, 2)
    draws = {"x": np.random.default_rng(0).normal(3, 2, 8000)}
    options = {"quantities": {"cube": ((x - 3) / 2) ** 3}, "constraints": {"x": "moments"}}
    row = group_of(model, draws, var_names="x", method=method, **options).sel(prior="x")
    # What is left of the cube is the third Hermite polynomial.
    assert_within_error(row, [0, np.sqrt(6)])
    assert row.norm_mcse.sel(quantity="cube") < largest_error


def test_a_discrete_prior_is_projected():
    with pm.Model() as model:
        k = pm.Binomial("k", 2, 0.5)
    draws = {"k": np.random.default_rng(0).binomial(2, 0.5, 4000)}
    mean = {"k": pms.Constraint(moments=[1])}
    row = group_of(model, draws, quantities={"square": k**2}, constraints=mean).sel(prior="k")
    assert row.constraint == "mean by projection"
    assert_within_error(row, 0.5)


def test_a_family_without_moments_holds_its_location_and_scale_unless_moments_are_asked_for():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.StudentT("a", 3, mu=pm.Normal("mu"), sigma=pm.HalfNormal("tau"), shape=4)
    mu, tau = rng.normal(size=2000), np.abs(rng.normal(size=2000))
    draws = {"mu": mu, "tau": tau, "a": (mu + tau * rng.standard_t(3, (4, 2000))).T}
    row = group_of(model, draws, var_names="mu").sel(prior="a")
    assert row.constraint == "location and scale by projection"
    with pytest.raises(pms.SensitivityError, match=r"'a'.*too heavy.*quartiles"):
        group_of(model, draws, constraints={"a": "moments"})


def test_rescaling_is_refused_at_an_edge():
    with pytest.raises(pms.SensitivityError, match="vanishes at its edges"):
        fitted("HalfNormal", pms.Constraint(moments=(1, 2), method="rescaling"), n=400)


@pytest.mark.parametrize(
    "arguments", [{}, {"quantiles": [25]}, {"moments": [0.5]}, {"moments": [1], "method": "best"}]
)
def test_a_malformed_constraint_is_refused(arguments):
    with pytest.raises(pms.SensitivityError):
        pms.Constraint(**arguments)
