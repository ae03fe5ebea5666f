import numpy as np
import pytest
from scipy import special, stats

from pymc_sensitivity.alternatives.edit_weights import EditablePrior, FamilyShapes, Held
from pymc_sensitivity.influence.edits import EDITS, element_edits, pooled_edits
from pymc_sensitivity.results.schema import EditStatus
from pymc_sensitivity.stats.marginals.base import Marginal, StandardNormal
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.reweight import Targets

pytestmark = pytest.mark.filterwarnings("error")
N = 4000
LIMITS = np.array([0.3, 0.3, 0.5, 0.5])


class Frozen(Marginal):
    def __init__(self, family):
        self.family = family
        self.discrete = hasattr(family, "pmf")

    @property
    def support(self):
        return tuple(np.asarray(edge, float) for edge in self.family.support())

    def score(self, z):
        half = self.family.pmf(z) / 2 if self.discrete else 0
        below, above = self.family.cdf(z) - half, self.family.sf(z) + half
        return np.where(below < 0.5, special.ndtri(below), -special.ndtri(above))

    def value(self, score):
        tail = special.ndtr(-np.abs(score))
        return np.where(score < 0, self.family.ppf(tail), self.family.isf(tail))

    def logpdf(self, z):
        return self.family.logpmf(z) if self.discrete else self.family.logpdf(z)


def targets(*columns):
    return Targets.of(np.column_stack(columns), Batches.of(4, len(columns[0]) // 4))


def reach(edits, prepared):
    """The largest shift of each quantity, as a multiple of its limit."""
    return np.nanmax(np.abs(edits.shift[0]) / prepared.sd[:, None, None] / LIMITS, axis=(1, 2))


def describe(x, mass):
    mass = mass / mass.sum()
    ends = np.interp([0.025, 0.975], mass.cumsum() - mass / 2, x)
    return np.array([mass @ x, np.sqrt(mass @ (x - mass @ x) ** 2), *ends])


@pytest.mark.parametrize(
    ("prior", "edit", "edited", "centre", "se"),
    [
        (stats.norm(1, 2), "scale halved", stats.norm(1, 1), 2, 1),
        (stats.norm(1, 2), "scale doubled", stats.norm(1, 4), 2, 1),
        (stats.norm(1, 2), "moved up", stats.norm(2.349, 2), 2, 1),
        (stats.cauchy(0, 2), "moved down", stats.cauchy(-2, 2), 2, 1),
        (stats.norm(1, 2), "heavier tails", stats.t(3, 1, 1.7636), 4, 1),
        (stats.halfnorm(0, 2), "scale halved", stats.halfnorm(0, 1), 1, 0.7),
        (stats.expon(0, 2), "less mass near lower bound", stats.gamma(2, 0, 2), 1, 1),
        (stats.gamma(2), "more mass near lower bound", stats.gamma(1.5), 1, 1),
        (stats.weibull_max(1), "scale doubled", stats.weibull_max(1, 0, 2), -1, 1),
        (stats.lognorm(0.2), "log spread doubled", stats.lognorm(0.4), 1.2, 0.1),
        (stats.beta(1, 1), "less mass near upper bound", stats.beta(1, 1.5), 0.9, 0.1),
        (stats.beta(2, 2), "more mass near lower bound", stats.beta(1.5, 2), 0.1, 0.1),
    ],
)
def test_an_edit_is_the_prior_it_claims_to_be(prior, edit, edited, centre, se):
    x = np.linspace(centre - 9 * se, centre + 9 * se, 40_000)
    likelihood = stats.norm.pdf(x, centre, se)
    mass = prior.pdf(x) * likelihood
    draws = np.random.default_rng(0).choice(x, 10 * N, p=mass / mass.sum())
    found = element_edits(draws[:, None], Frozen(prior), targets(draws))
    cell = 0, 0, EDITS.index(edit)
    truth = describe(x, edited.pdf(x) * likelihood) - describe(x, mass)
    assert found.status[cell[1:]] == 1
    assert (np.abs(found.shift[cell] - truth) < 4 * found.mcse[cell]).all()
    assert found.mcse[cell].max() < 0.06 * draws.std()


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(
    "family",
    [
        lambda unit: stats.t(4, unit, unit),
        lambda unit: stats.halfcauchy(0, unit),
        lambda unit: stats.gamma(30, 0, unit / 60),
        lambda unit: stats.beta(2, 3, 0, unit),
        lambda unit: stats.beta(30, 30, 0, unit),
    ],
)
def test_units_do_not_matter(family, unit):
    z = np.random.default_rng(1).beta(20, 20, N)
    plain = element_edits(z[:, None], Frozen(family(1)), targets(z))
    scaled = element_edits(unit * z[:, None], Frozen(family(unit)), targets(unit * z))
    np.testing.assert_array_equal(scaled.status, plain.status)
    np.testing.assert_allclose(scaled.shift / unit, plain.shift, atol=1e-5)


def test_a_prior_without_data_leaves_other_quantities_alone():
    z, other = np.random.default_rng(2).normal(size=(2, N))
    prepared = targets(z, other)
    found = element_edits(z[:, None], StandardNormal(), prepared)
    own, unrelated = reach(found, prepared)
    assert own > 1.5
    assert unrelated < 0.3
    assert 3 not in found.status


def test_nothing_is_extrapolated_under_far_conflict():
    # Prior N(0, 1) and y = 12: halving the scale takes the mean from 6 to 2.4.
    z = np.random.default_rng(3).normal(6, 0.5**0.5, 10 * N)
    found = element_edits(z[:, None], StandardNormal(), targets(z))
    assert found.status[0, 0] == EditStatus.UNTRUSTED
    assert np.isnan(found.shift[0, 0, 0]).all()


def test_discrete_prior_and_quantities():
    rng = np.random.default_rng(4)
    k = rng.binomial(1, 0.025, N).astype(float)
    prepared = targets(k, rng.poisson(2, N), np.ones(N), np.append(k[1:], np.inf))
    found = element_edits(k[:, None], Frozen(stats.bernoulli(0.5)), prepared)
    odds = k.mean() / (1 - k.mean()) * np.exp(2 * special.ndtri(0.75) ** 2)
    up = found.shift[0, :, EDITS.index("moved up")]
    assert up[0, 0] == pytest.approx(odds / (1 + odds) - k.mean(), rel=1e-4)
    assert np.isnan(up).tolist() == [[0, 1, 1, 1], [0, 0, 1, 1], [1] * 4, [1] * 4]


def test_draws_rounded_onto_a_bound():
    z = np.random.default_rng(5).beta(3, 2, N)
    z[:3] = 1
    assert 3 not in element_edits(z[:, None], Frozen(stats.beta(2, 2)), targets(z)).status


def test_elements_do_not_depend_on_their_neighbours():
    z = np.random.default_rng(6).normal(0.5, 0.4, (N, 230))
    prepared = targets(*z.T[-60:])
    together = element_edits(z, StandardNormal(), prepared)
    alone = element_edits(z[:, -1:], StandardNormal(), targets(z[:, -1]))
    np.testing.assert_allclose(together.shift[-1, -1], alone.shift[0, 0], atol=1e-5)


def outermost(z):
    return z[:, [z.min(axis=0).argmin(), z.max(axis=0).argmax()]]


def test_a_pooled_vector_of_fixed_priors_takes_every_edit_at_once():
    z = np.random.default_rng(7).normal(1, 0.2, (10 * N, 5))
    chunks, prior = [z[:, :2], z[:, 2:]], EditablePrior(StandardNormal(), size=5)
    found = pooled_edits(chunks, outermost(z), prior, targets(z.sum(axis=1)))
    # The precision of each element goes from 25 to 28.
    assert found.shift[0, 0, 0, 0] == pytest.approx(5 * (25 / 28 - 1), rel=0.03)


def family_reach(y, se):
    """Exact draws of a normal hierarchical model with flat priors."""
    rng = np.random.default_rng(8)
    variance = ((y - y.mean()) ** 2).sum() / rng.chisquare(len(y) - 3, N)
    tau, mu = np.sqrt(variance - se**2), rng.normal(y.mean(), np.sqrt(variance / len(y)))
    z = rng.normal((y[:, None] - mu) * tau / variance, se / np.sqrt(variance)).T
    prepared = targets(mu, tau)
    found = pooled_edits(
        [z], outermost(z), EditablePrior(StandardNormal(), Held(True, True), len(y)), prepared
    )
    return reach(found, prepared).max()


def test_only_a_misspecified_family_matters():
    levels = (np.arange(600) + 0.5) / 600
    assert family_reach(special.ndtri(levels), 0.4) < 1
    assert family_reach(stats.t.ppf(levels, 3), 0.4) > 2
    assert family_reach(stats.gamma.ppf(levels, 2), 0.4) > 2


@pytest.mark.parametrize("family", [stats.halfnorm(), stats.expon(), stats.t(4), stats.laplace()])
def test_a_held_scale_is_not_renamed_on_any_support(family):
    # The effects are known and follow the family, so a change of shape should leave the scale.
    effects = family.ppf((np.arange(500) + 0.5) / 500)
    grid = np.linspace(0.7, 1.4, 2000)
    mass = special.softmax(family.logpdf(effects / grid[:, None]).sum(1) - 500 * np.log(grid))
    scale = np.random.default_rng(9).choice(grid, 400, p=mass)
    prepared, z = targets(scale), effects / scale[:, None]
    found = pooled_edits(
        [z],
        outermost(z),
        EditablePrior(Frozen(family), Held(variance=True), 500),
        prepared,
    )
    assert np.nanmax(np.abs(found.shift[..., 0])) < 0.1 * scale.std()


def test_held_quartiles_stay_where_they_were():
    score = np.linspace(-8, 8, 8001)
    shapes = FamilyShapes(StandardNormal(), Held(quartiles=True)).at(score)
    up, down = (stats.norm.pdf(score) * np.exp(step * shapes) for step in (0.01, -0.01))
    slope = (up / up.sum(1, keepdims=True) - down / down.sum(1, keepdims=True)).cumsum(1) / 0.02
    at_quartiles = slope[:, np.searchsorted(score, stats.norm.ppf([0.25, 0.75]))]
    assert np.abs(at_quartiles).max() < 0.02 * np.abs(slope).max()
