"""The paper's example, against quadrature."""

from functools import cache

import numpy as np
import pytest
from scipy import optimize, stats

import pymc_sensitivity as pms
from tests.influence.helpers import curve_at, group_of, slope_towards
from tests.oracles import cream

SINGLE_PRIORS = ["mu[0]", "mu[1]", "tau", *(f"alpha[{clinic}]" for clinic in range(8))]
RIVAL = stats.norm(1.2, 0.6)


@cache
def draws():
    drawn = cream.nominal().draw(20_000, seed=1)
    values = cream.quantities(*drawn["mu"].T, drawn["tau"])
    return drawn | dict(zip(cream.QUANTITIES, values, strict=True))


@cache
def result(constraint=None, method="auto"):
    options = {"var_names": cream.QUANTITIES, "constraints": {"alpha": constraint}}
    return group_of(pms.examples.topical_cream(), draws(), method=method, **options)


def exact_pooled(constraint):
    """Equation 9, with its last term subtracted, and centred."""
    z, mass, influence = cream.nominal().curves["alpha"]
    if constraint == "quartiles":
        k = cream.QUARTILE
        low, high = (np.clip((edge - z) / (z[1] - z[0]) + 0.5, 0, 1) for edge in (-k, k))
        a, b = (low + high) / 2 / stats.norm.pdf(k), (low - high) / (2 * k) / stats.norm.pdf(k)
    else:
        a, b = (-z, z**2 / 2) if constraint else (0 * z, 0 * z)
    held = influence + np.outer(influence @ (z * mass), a) - np.outer(influence @ (z**2 * mass), b)
    return z, mass, held - (held @ mass)[:, None]


def assert_norms_match(row, exact):
    allowed = np.maximum(3 * row.norm_mcse.values, 0.05 * exact)
    np.testing.assert_array_less(np.abs(row.norm.values - exact), allowed)


def test_the_oracle_gives_the_papers_table_2():
    np.testing.assert_allclose(cream.nominal().mean, [0.41, 0.26, 0.41, 0.35], atol=0.01)
    np.testing.assert_allclose(cream.nominal().sd, [0.12, 0.10, 0.11, 0.11], atol=0.013)


@pytest.mark.parametrize("method", ["auto", "series"])
def test_every_single_norm_and_curve_matches_quadrature(method):
    group = result(method=method)
    assert group.reliable.all()
    covered = []
    for prior in SINGLE_PRIORS:
        row = group.sel(prior=prior)
        assert_norms_match(row, cream.nominal().norm(prior))
        z, _, influence = cream.nominal().curves[prior]
        exact = np.array([np.interp(row.z, z, curve) for curve in influence])
        # A hundredth of the curve's height allows for the oracle's coarser grid.
        allowed = 3 * row.influence_mcse + 0.01 * row.gross_error
        covered.append(np.abs(row.influence - exact) <= allowed)
    assert np.mean(covered) > 0.98


@pytest.mark.parametrize("constraint", [None, "quartiles", "moments"])
def test_pooled_rows_match_quadrature(constraint):
    row = result(constraint).sel(prior="alpha")
    z, mass, exact = exact_pooled(constraint)
    assert_norms_match(row, np.sqrt(exact**2 @ mass))
    assert row.constraint == (f"{constraint} by rescaling" if constraint else "none")
    points = [-2, -1, 0, 1, 2]
    gap = curve_at(row, points) - [np.interp(points, z, curve) for curve in exact]
    np.testing.assert_array_less(np.abs(gap), 3 * curve_at(row, points, "influence_mcse") + 0.02)


def test_an_unconstrained_slope_matches_a_refit():
    rival, step = stats.lognorm(0.3, scale=0.8), 1e-4
    refit = cream.Cream(
        tau_density=lambda t: (1 - step) * cream.TAU_PRIOR.pdf(t) + step * rival.pdf(t)
    )
    slope, error = slope_towards(result().sel(prior="tau"), rival.pdf, np.linspace(0.1, 3, 600))
    assert np.all(np.abs(slope - (refit.mean - cream.nominal().mean) / step) < 3 * error)


def test_a_slope_that_keeps_the_quartiles_matches_a_refit():
    step = 1e-4

    def mixed(function, z):
        return (1 - step) * getattr(stats.norm, function)(z) + step * getattr(RIVAL, function)(z)

    low, high = (optimize.brentq(lambda z, p=p: mixed("cdf", z) - p, -2, 2) for p in (0.25, 0.75))
    stretch = (high - low) / (2 * cream.QUARTILE)
    refit = cream.Cream(lambda z: stretch * mixed("pdf", stretch * z + (low + high) / 2))
    exact = (refit.mean - cream.nominal().mean) / step
    row = result("quartiles").sel(prior="alpha")
    slope, _ = slope_towards(row, RIVAL.pdf, np.linspace(-2, 4, 1200))
    # The printed sign would give -0.4355 for g3.
    assert exact[2] == pytest.approx(0.0736, abs=5e-4)
    np.testing.assert_allclose(slope, exact, atol=0.01)


def test_stored_densities_are_densities_and_curves_have_prior_mean_zero():
    for prior in ["alpha", *SINGLE_PRIORS]:
        row = result().sel(prior=prior)
        assert np.trapezoid(row.posterior_density, row.z) == pytest.approx(1, abs=0.02)
        mean = np.trapezoid(row.influence * row.prior_density, row.z)
        np.testing.assert_array_less(np.abs(mean), 0.04 * row.norm.values + 0.002)


def test_the_conditional_estimator_matches_quadrature():
    few = {name: values[:4000] for name, values in draws().items()}
    priors = {"prior_var_names": ["tau", "alpha"]}
    options = {"var_names": cream.QUANTITIES, "constraints": {"alpha": "quartiles"}, **priors}
    group = group_of(pms.examples.topical_cream(), few, method="conditional", **options)
    assert (group.estimator == "conditional").all()
    for prior in SINGLE_PRIORS[2:]:
        assert_norms_match(group.sel(prior=prior), cream.nominal().norm(prior))
    _, mass, exact = exact_pooled("quartiles")
    assert_norms_match(group.sel(prior="alpha"), np.sqrt(exact**2 @ mass))
