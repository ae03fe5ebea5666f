"""Hard posteriors and quantities, each against a closed form or quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from tests.influence.helpers import assert_within_error, curve_at, group_of
from tests.oracles import exact_models
from tests.oracles.grid import GridPosterior
from tests.oracles.normal_groups import NormalGroups

METHODS = ["auto", "series", "conditional"]


def normal_draws(mean=0.0, variance=1.0, n=4000, seed=0):
    return {"x": np.random.default_rng(seed).normal(mean, np.sqrt(variance), n)}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["skewed", "multimodal"])
def test_norms_match_quadrature(name, method):
    model, exact = getattr(exact_models, name)()
    draws = exact.draw(4000, seed=3)
    group = group_of(model, draws | exact.quantities(**draws), method=method)
    for prior in exact.priors:
        assert_within_error(group.sel(prior=prior, quantity=list(exact.sd)), exact.norm(prior))


def test_two_errors_cover_the_truth_in_autocorrelated_chains():
    model, exact = exact_models.regression()
    covered = {"auto": [], "series": []}
    for seed in range(12):
        draws = exact.metropolis(4, 1000, seed)
        for method, own in covered.items():
            group = group_of(model, draws, method=method)
            truth = [exact.norm(prior) for prior in group.prior.values]
            own.append(np.abs(group.norm - truth) <= 2 * group.norm_mcse)
    for own in covered.values():
        assert 0.88 <= np.mean(own) < 1


def test_control_variates_cut_the_error():
    model, exact = exact_models.regression()
    errors = {"auto": [], "series": []}
    for seed in range(3):
        for method, own in errors.items():
            group = group_of(model, exact.draw(4000, seed), method=method)
            own.append(group.norm - [exact.norm(prior) for prior in group.prior.values])
    assert np.std(errors["auto"]) < np.std(errors["series"]) / 3


@pytest.mark.parametrize("y", [0, 5, 6, 7, 8, 12, 25])
def test_the_default_is_right_under_prior_data_conflict(y):
    model, exact = exact_models.conflict(y)
    group = group_of(model, normal_draws(y / 2, 0.5))
    assert group.reliable.item()
    assert group.norm.item() == pytest.approx(exact, rel=0.01)
    assert (group.estimator.item() == "conditional") or y < 12


def test_conditional_curves_reach_where_no_draw_does():
    model, _ = exact_models.conflict(12)
    draws = normal_draws(6, 0.5)
    row = group_of(model, draws).sel(prior="x")
    z = row.z.values
    assert z.max() > draws["x"].max() + 1
    exact = (z - 6) * stats.norm.pdf(z, 6, 0.5**0.5) / stats.norm.pdf(z)
    np.testing.assert_allclose(row.influence[0, z > 7], exact[z > 7], rtol=0.04)


def test_conditional_curves_have_no_sawtooth():
    model, exact = exact_models.regression()
    options = {"prior_var_names": "level", "var_names": "rate", "method": "conditional"}
    row = group_of(model, exact.draw(4000, 0), **options).isel(prior=0, quantity=0)
    assert np.abs(np.diff(row.influence, 4)).max() / 16 < 0.1 * row.influence_mcse.max()


def test_conflict_is_resolved_where_the_conditional_along_the_axis_is_narrow():
    with pm.Model() as model:
        x, b = pm.Normal("x"), pm.Normal("b", 0, 2)
        pm.Normal("sum", x + b, 0.1, observed=3)
        pm.Normal("y", b, 1, observed=-10)
    exact = GridPosterior(
        {"x": stats.norm(), "b": stats.norm(0, 2)},
        {"x": (1, 13), "b": (-10, 2)},
        lambda x, b: stats.norm.logpdf(3, x + b, 0.1) + stats.norm.logpdf(-10, b),
        lambda x, b: {"x": x, "b": b},
        cells=900,
    )
    row = group_of(model, exact.draw(4000, 0)).sel(prior="x")
    assert row.reliable.all()
    np.testing.assert_allclose(row.norm, exact.norm("x"), rtol=0.02)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("noise", [0.1, 0.005])
def test_narrow_modes_far_apart(noise, method):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0.2) ** 2, noise, observed=1.8)
    exact = GridPosterior(
        {"x": stats.norm(0.2)},
        {"x": (-2, 2)},
        lambda x: stats.norm.logpdf(1.8, x * x, noise),
        lambda x: {"x": x},
        cells=80_000,
    )
    row = group_of(model, exact.draw(4000, 1), method=method).sel(prior="x")
    assert row.reliable.all()
    np.testing.assert_allclose(row.norm, exact.norm("x"), rtol=0.04)


@pytest.mark.parametrize("method", METHODS)
def test_with_no_data_a_norm_is_the_quantitys_sd(method):
    with pm.Model() as model:
        x = pm.Normal("x")
    quantities = {"event": x > 0.3, "wave": pm.math.sin(20 * x), "function": lambda p: p.x**2}
    row = group_of(model, normal_draws(), quantities=quantities, method=method).sel(prior="x")
    p = stats.norm.cdf(0.3)
    assert_within_error(row, np.sqrt([p * (1 - p), 0.5, 2]))
    np.testing.assert_allclose(curve_at(row, [-1, 1.2])[0], [p - 1, p], atol=0.2)


def test_the_default_is_precise_for_a_rare_event():
    with pm.Model() as model:
        x = pm.Normal("x")
    p = stats.norm.sf(2)
    group = group_of(model, normal_draws(), quantities={"rare": x > 2})
    assert group.norm.item() == pytest.approx(np.sqrt(p * (1 - p)), rel=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_sds_and_quantiles_match_refits(method):
    model, exact = exact_models.skewed()
    z, prior_mass, _ = exact.curves["shape"]
    rate = exact.axes["rate"]

    def statistics(mass):
        marginal = mass.sum(axis=0) / mass.sum()
        sd = np.sqrt(marginal @ rate**2 - (marginal @ rate) ** 2)
        return np.r_[sd, np.interp([0.5, 0.975], marginal.cumsum(), rate + rate[0])]

    # A point mass at each z in turn is the influence function itself.
    influence = []
    for at in range(len(z)):
        contaminated = exact.mass.copy()
        contaminated[at] *= 1 + 1e-7 / prior_mass[at]
        influence.append((statistics(contaminated) - statistics(exact.mass)) / 1e-7)
    options = {"var_names": "rate", "statistics": ["sd", "median", "upper"], "method": method}
    row = group_of(model, exact.draw(12_000, 4), **options).sel(prior="shape")
    assert row.quantity.values.tolist() == ["sd(rate)", "q50(rate)", "q97.5(rate)"]
    assert_within_error(row, np.sqrt(prior_mass @ np.square(influence)))
    assert (row.norm_mcse < 0.2 * row.norm).all()


@pytest.mark.parametrize("method", ["auto", "conditional"])
def test_a_large_family_matches_its_closed_form(method):
    """Independent normal means: each prior moves its own mean alone, and all move their total."""
    rng, k = np.random.default_rng(5), 70
    y = rng.normal(0, 1.2, k)
    with pm.Model() as model:
        x = pm.Normal("x", shape=k)
        pm.Normal("y", x, observed=y)
    draws = {"x": rng.normal(y / 2, 0.5**0.5, (2000, k))}
    options = {"var_names": "x", "coords": {"x_dim_0": [3]}, "quantities": {"total": x.sum()}}
    group = group_of(model, draws, method=method, **options)
    exact = np.array([exact_models.conflict(value)[1] for value in y[:8]])
    rows = group.sel(prior=[f"x[{j}]" for j in range(8)])
    assert_within_error(rows.sel(quantity="x[3]"), exact * (np.arange(8) == 3))
    assert_within_error(rows.sel(quantity="total"), exact)
    # The pooled row has the noise of every element.
    assert_within_error(group.sel(prior="x", quantity="x[3]"), exact[3], cap=0.25)
    assert (group.estimator == ("series" if method == "auto" else method)).all()


@pytest.mark.parametrize("kind", ["wall", "jump"])
def test_control_variates_are_not_used_where_the_density_is_not_smooth(kind):
    drop = np.inf if kind == "wall" else 0.3
    with pm.Model() as model:
        x = pm.Normal("x")
        y = pm.Normal.dist(0, 1)
        pm.CustomDist(
            "y", x, logp=lambda v, x: pm.logp(y, v) - pm.math.switch(x > 1, drop, 0), observed=0.0
        )
    exact = GridPosterior(
        {"x": stats.norm()},
        {"x": (-7, 7)},
        lambda x: np.where(x > 1, -drop, 0),
        lambda x: {"x": x},
        2800,
    )
    row = group_of(model, exact.draw(4000, 0)).sel(prior="x")
    assert row.estimator == "series"
    assert_within_error(row, exact.norm("x"))


@pytest.mark.parametrize("method", METHODS)
def test_a_very_vague_prior(method):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 1e6), 1e-3, observed=2.0)
    # The integral of (x - mean)² posterior² is sd / (4 √π), and the prior is flat.
    exact = np.sqrt(1e-3 / (4 * np.sqrt(np.pi)) / stats.norm.pdf(0, 0, 1e6))
    group = group_of(model, normal_draws(2, 1e-6), method=method)
    assert group.reliable.item()
    assert group.norm.item() == pytest.approx(exact, rel=0.04)


def test_conflict_is_resolved_in_a_model_too_large_to_copy():
    rng = np.random.default_rng(0)
    model, exact = exact_models.conflict(12)
    with model:
        pm.Normal("others", shape=600)
    draws = normal_draws(6, 0.5) | {"others": rng.normal(size=(4000, 600))}
    group = group_of(model, draws, prior_var_names="x")
    assert group.reliable.item()
    assert group.norm.item() == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize(
    ("groups", "ranges"),
    [(8, {"mu": (-2.5, 2.5), "tau": (0, 3.5)}), (300, {"mu": (-0.5, 0.5), "tau": (0.7, 1.4)})],
)
def test_random_effects_and_their_pooled_row_match_quadrature(groups, ranges):
    exact = NormalGroups(np.random.default_rng(groups).normal(0, 1.12, groups), 0.5, ranges, 60)
    each, _, held = exact.norms()
    group = group_of(exact.model, exact.draw(4000, 0), var_names=["mu", "tau"])
    assert group.reliable.all()
    assert_within_error(group.sel(prior="z"), held, cap=0.2)
    effects = group.isel(prior=slice(3, None))
    assert np.mean(np.abs(effects.norm - each) < 2 * effects.norm_mcse) > 0.85
