"""Invariants of the bases and of the error estimate, on seeded random inputs."""

import numpy as np
import pytest
from scipy import stats

from pymc_sensitivity.influence.estimators.cells import Cells, cell_sums
from pymc_sensitivity.influence.estimators.expansion import SumOfSquares
from pymc_sensitivity.influence.estimators.hermite import TERMS, HermiteBasis
from pymc_sensitivity.influence.estimators.splines import _nested_bases
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.monte_carlo import Batches

POSTERIORS = [(0, 1), (0.01, 0.999), (0.3, 1e-4), (4, 0.7), (-2, 0.2), (0, 1.3)]


def spread_of(mean, sd, seed=0):
    scores = np.random.default_rng(seed).normal(mean, sd, (4000, 1))
    return scores, BatchMoments.of(scores, Batches.of(4, 1000))


@pytest.mark.parametrize(("mean", "sd"), POSTERIORS)
def test_hermite_functions_are_orthonormal_under_the_prior(mean, sd):
    basis = HermiteBasis.matching(spread_of(mean, sd)[1])
    scores = basis.centre + basis.width * np.linspace(-10, 10, 4001)[:, None]
    values = basis(scores)
    weighted = (
        values[..., 0] * basis.scale * np.sqrt(stats.norm.pdf(scores.T) * np.ptp(scores) / 4000)
    )
    np.testing.assert_allclose(weighted @ weighted.T, np.eye(TERMS), atol=1e-6)
    step = 1e-6 * basis.width
    slopes = (basis(scores + step) - basis(scores - step)) / (2 * step)
    np.testing.assert_allclose(
        basis.slopes(scores, values), slopes, rtol=1e-3, atol=1e-4 * sd**-1.5
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("mean", "sd"), POSTERIORS)
def test_the_nested_bases_are_an_orthogonal_projection(mean, sd, seed):
    scores, spread = spread_of(mean, sd, seed)
    cells = Cells.covering(spread, scores if seed % 2 else None)
    assert cells.mass.sum() == pytest.approx(1, abs=1e-9)
    base, rungs = _nested_bases(cells, spread, None)
    basis = np.hstack(base + rungs)
    np.testing.assert_allclose(basis @ (basis.T @ basis), basis, atol=1e-7)
    assert (basis**2).sum() > 100


@pytest.mark.parametrize("elements", [1, 5, 200])
def test_batch_moments_are_those_of_each_batch(elements):
    scores, batches = np.random.default_rng(0).normal(size=(402, elements)), Batches.of(2, 201)
    spread = BatchMoments.of(scores, batches)
    pairs = {"mean": np.mean, "variance": np.var, "least": np.min, "most": np.max}
    for name, statistic in pairs.items():
        expected = [statistic(scores[rows], axis=0) for rows in batches.slices]
        np.testing.assert_allclose(getattr(spread, name), expected, atol=1e-12)
    np.testing.assert_allclose(spread.reach, np.median([spread.least, spread.most], axis=1))


@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("elements", [1, 5, 200])
def test_cell_sums_are_histograms(elements, even):
    rng = np.random.default_rng(0)
    scores, columns = rng.normal(size=(400, elements)), rng.normal(size=(400, 2))
    batches = Batches.of(4, 100)
    cells = Cells.covering(BatchMoments.of(scores, batches).pooled(), None if even else scores)
    sums = cell_sums(scores, len(cells), columns, batches, cells.locate).sum(axis=0)
    weights = np.broadcast_to(columns[:, 1:], scores.shape)
    np.testing.assert_allclose(
        sums[:, 1], np.histogram(scores, cells.edges, weights=weights)[0], atol=1e-9
    )


@pytest.mark.parametrize("truth", [0, 0.05, 1])
def test_energy_is_unbiased_and_its_error_is_its_sd(truth):
    coefficients = np.random.default_rng(0).normal(truth, 0.3, (32, 12, 4000))
    energy = SumOfSquares.of(coefficients)
    sd = energy.value.std()
    assert energy.value.mean() == pytest.approx(12 * truth**2, abs=4 * sd / np.sqrt(4000))
    assert np.sqrt(np.mean(energy.error**2)) == pytest.approx(sd, rel=0.1)
    norm, error = energy.root()
    assert np.mean(np.abs(norm - np.sqrt(12) * truth) <= 2 * error) > 0.90


@pytest.mark.parametrize(("chains", "draws"), [(1, 41), (3, 1000), (4, 10), (50, 7)])
def test_batches_cover_the_draws_and_respect_chains(chains, draws):
    batches = Batches.of(chains, draws)
    assert batches.sizes.sum() == chains * draws and batches.sizes.min() > 0
    for rows in batches.slices:
        within = rows.start // draws == (rows.stop - 1) // draws
        assert within or rows.start % draws == rows.stop % draws == 0
