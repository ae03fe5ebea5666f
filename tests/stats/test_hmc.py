import numpy as np
import pytest
from scipy import special, stats

from pymc_sensitivity.stats.bridge import bridge, log_evidence
from pymc_sensitivity.stats.hmc import run_chains
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.summaries import SortedDraws, has_moments
from pymc_sensitivity.stats.unseen import unseen_share


def normal(mean, precision):
    def target(points):
        gradient = (mean - points) @ precision
        return ((points - mean) * gradient).sum(axis=1) / 2, gradient

    return target


@pytest.mark.parametrize("dimension", [1, 6, 200])
def test_chains_reach_a_far_and_narrow_normal(dimension):
    rng = np.random.default_rng(dimension)
    sd, mean = np.geomspace(0.01, 30, dimension), rng.normal(0, 15, dimension)
    correlation = 0.1 * np.eye(dimension) + 0.9
    target = normal(mean, np.linalg.inv(correlation * np.outer(sd, sd)))
    start = rng.normal(size=(128, dimension))
    chains = run_chains(target, start, rng, effective_draws=2000, most_steps=3000)
    assert not chains.fault
    white = (chains.points.reshape(-1, dimension) - mean) / sd
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=0.08)
    np.testing.assert_allclose(white.std(axis=0), 1, atol=0.08)


@pytest.mark.parametrize("strays", [10, 128])
def test_chains_in_separate_modes_are_a_fault(strays):
    def two_modes(points):
        gap = points - np.where(points[:, :1] > 0, [30, 0], [-30, 0])
        return -(gap**2).sum(axis=1) / 2, -gap

    rng = np.random.default_rng(0)
    start = rng.normal(size=(256, 2)) + np.array([30, 0])
    start[:strays, 0] -= 60
    assert run_chains(two_modes, start, rng, effective_draws=2000, most_steps=600).fault


def test_two_errors_of_moved_draws_cover_a_skewed_density():
    """The log of a Gamma(2) variable, from draws of another density."""
    exact = np.array([2, 2**0.5, *stats.gamma(2).ppf([0.025, 0.975])])
    covered = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        chains = run_chains(
            lambda x: ((2 * x - np.exp(x))[:, 0], 2 - np.exp(x)),
            rng.normal(-2, 0.2, (256, 1)),
            rng,
            effective_draws=2000,
            most_steps=1000,
        )
        values = np.exp(chains.points.reshape(-1, 1))
        found = SortedDraws(values, Batches.of(8, len(values) // 8)).summary((0.025, 0.975))
        covered.append(np.abs(found.value[0] - exact) < 2 * found.mcse[0])
    assert 0.9 < np.mean(covered) < 0.99


def test_chains_enter_a_tail_that_is_too_stiff_for_the_step_of_the_bulk():
    """The first coordinate is N(0, 1), and the second narrows 13 times in its upper tail."""

    def necked(points):
        first, second = points.T
        narrowing = special.expit(3 * (first - 1.5))
        white = second * (factor := np.exp(2.6 * narrowing))
        slope = 7.8 * narrowing * (1 - narrowing) * (1 - white**2) - first
        return 2.6 * narrowing - (first**2 + white**2) / 2, np.column_stack(
            [slope, -white * factor]
        )

    ends = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        start = rng.normal(0, 0.5, (1024, 2))
        chains = run_chains(necked, start, rng, effective_draws=8000, most_steps=4000)
        ends.append(np.quantile(chains.points[..., 0], 0.975))
    assert np.mean(ends) == pytest.approx(1.96, abs=0.05)


@pytest.mark.parametrize(("dimension", "most_steps"), [(1, 400), (5, 4000)])
def test_bounds_at_the_mode_shorten_the_trajectories_and_not_the_step(dimension, most_steps):
    def half_normal(points):
        return np.where(points > 0, -(points**2) / 2, -np.inf).sum(axis=1), -points

    rng = np.random.default_rng(0)
    start = np.abs(rng.normal(0, 0.5, (512, dimension)))
    chains = run_chains(half_normal, start, rng, effective_draws=4000, most_steps=4000)
    assert chains.points.mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.03)
    assert not chains.fault
    assert chains.steps < most_steps


@pytest.mark.parametrize(("stranded", "fault"), [(2, False), (60, True)])
def test_a_few_chains_that_start_deep_in_a_neck_are_restarted(stranded, fault):
    def necked(points):
        """N(0, 1) twice, but for a neck of no mass below -8."""
        factor = np.where(points[:, :1] < -8, [1, 1e5], 1)
        return -((points * factor) ** 2).sum(axis=1) / 2, -points * factor**2

    rng = np.random.default_rng(0)
    start = rng.normal(size=(512, 2))
    start[:stranded] = [-60, 0]
    chains = run_chains(necked, start, rng, effective_draws=2000, most_steps=1000)
    assert bool(chains.fault) == fault
    assert fault or abs(chains.points[..., 0].std() - 1) < 0.05


def test_a_shortfall_is_made_up_within_its_steps():
    def run(refining_steps):
        rng = np.random.default_rng(0)
        return run_chains(
            normal(np.zeros(2), np.eye(2)),
            rng.normal(size=(256, 2)),
            rng,
            effective_draws=500,
            most_steps=4000,
            shortfall=lambda points: 60 / points.shape[1],
            refining_steps=refining_steps,
        )

    assert run(1000).points.shape[1] >= 60 > run(0).points.shape[1]


def test_bridges_cover_a_known_ratio_and_refuse_a_gap():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        first, second = rng.normal(size=2000), rng.normal(3, 1, 1200)
        found = bridge(3 * first, 3 * second, (4, 4))
        covered.append(abs(found.value - 4.5) < 2 * found.mcse)
    assert 0.88 <= np.mean(covered) <= 0.99
    assert np.isnan(bridge(20 * first, 20 * (second + 17), (4, 4)).value)
    found = log_evidence(lambda x: -np.abs(x).sum(axis=1), rng.laplace(size=(4000, 3)), 4, rng)
    assert abs(found.value - 3 * np.log(2)) < 3 * found.mcse < 0.06


@pytest.mark.parametrize("likelihood_sd", [1.5, 100])
def test_the_unseen_share_is_about_the_true_one_or_above(likelihood_sd):
    old_sd, new_sd = ((sd**-2 + likelihood_sd**-2) ** -0.5 for sd in (1, 3))
    z = np.random.default_rng(0).normal(0, old_sd, (4000, 1))
    true = stats.norm.sf(z.max() / new_sd) + stats.norm.cdf(z.min() / new_sd)
    line = np.array(-np.inf), np.array(np.inf)
    assert unseen_share(z, line, stats.norm.logpdf, stats.norm(0, 3).logpdf) > true / 3
    assert unseen_share(z, line, stats.norm.logpdf, stats.norm(0, 0.5).logpdf) == 0


def test_moments_are_withheld_by_the_tails_alone():
    rng = np.random.default_rng(0)
    draws = [rng.normal(size=4000), rng.exponential(size=4000), rng.standard_cauchy(4000)]
    assert has_moments(np.column_stack(draws))[:, 0].tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("law", "least"), [(stats.norm(), 0.92), (stats.lognorm(1), 0.93), (stats.invgamma(3), 0.9)]
)
def test_the_error_of_an_sd_allows_for_the_tail_that_was_not_drawn(law, least):
    """By the spread of batches alone, the last two are covered 87% and 72% of the time."""
    draws = law.rvs((4000, 500), random_state=0)
    found = SortedDraws(draws, Batches.of(4, 1000)).summary(())
    assert least < np.mean(np.abs(found.value[:, 1] - law.std()) < 2 * found.mcse[:, 1]) < 0.98


def test_weighted_quantiles_stop_at_a_cut():
    values = np.random.default_rng(0).normal(size=(20_000, 1))
    weights = (values[:, 0] < 0.3) / (values < 0.3).mean()
    found = SortedDraws(values, Batches.of(4, 5000)).summary((0.5, 0.975), weights)
    cut = stats.truncnorm(-np.inf, 0.3)
    exact = [cut.mean(), cut.std(), *cut.ppf([0.5, 0.975])]
    assert (np.abs(found.value - exact) < 3 * found.mcse).all()
    assert found.mcse.max() < 0.01
