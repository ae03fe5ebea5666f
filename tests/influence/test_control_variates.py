"""The allowance for the bias of control variates, and the errors that it goes into."""

import numpy as np
import pytest

from pymc_sensitivity.influence.estimators.control_variates import (
    ControlVariates,
    SteinTerms,
    bias_allowance,
)
from pymc_sensitivity.influence.estimators.expansion import Coefficients, SumOfSquares, curves
from pymc_sensitivity.stats.monte_carlo import Batches
from tests.influence.helpers import assert_within_error, group_of
from tests.oracles import exact_models


def test_the_allowance_is_the_documented_one():
    plain = np.random.default_rng(0).normal(size=(16, 3, 2))
    controlled = np.arange(6.0).reshape(3, 2)
    size = np.linalg.norm(bias_allowance(plain, controlled, ess=400), axis=0)
    plain_error = plain.std(axis=0, ddof=1) / 4
    np.testing.assert_allclose(size, np.hypot(2 / 20 * plain_error, 2 / 400 * controlled))


@pytest.mark.parametrize("coordinates", [1, 4])
@pytest.mark.parametrize(("size", "sd"), [(1, 1), (1e60, 1e-50), (1e-60, 1e50)])
def test_covariances_are_exact_at_scales_past_single_precision(coordinates, size, sd):
    x = np.random.default_rng(0).normal(size=(4000, coordinates))
    columns = np.column_stack([np.ones(len(x)), x[:, 0]])
    controls = ControlVariates(SteinTerms.of(sd * x, -x / sd), columns, Batches.of(4, 1000))
    slopes = {at: size / sd * np.cos(own)[None] for at, own in enumerate(x.T)}
    found = controls.coefficients(size * np.sin(x).sum(axis=1)[None], slopes)
    assert found.bias[..., 1].any()  # The plain estimate has none.
    assert found.by_batch[:, 0, 1].mean() / size == pytest.approx(np.exp(-0.5), rel=0.02)


def test_a_bias_of_one_per_cent_is_an_error_of_one_per_cent_in_norms_and_curves():
    exact = np.array([3.0, 4.0])[:, None, None]
    coefficients = Coefficients(np.stack([exact] * 8), 0.01 * exact[None])
    norm, mcse = SumOfSquares.of(*coefficients).root()
    assert norm.item() == pytest.approx(5, rel=1e-4)
    assert mcse.item() == pytest.approx(0.05, rel=0.02)
    curve, mcse = curves(coefficients, np.ones_like(exact), np.array([[[1.0, 2.0], [1.0, -1.0]]]))
    np.testing.assert_allclose([curve.ravel(), mcse.ravel()], [[7, 2], [0.07, 0.02]])


@pytest.mark.parametrize(
    ("name", "chains", "sets"),
    [
        ("three_studies", "independent", 12),
        ("skewed", "independent", 12),
        pytest.param("three_studies", "independent", 100, marks=pytest.mark.slow),
        pytest.param("three_studies", "Metropolis", 12, marks=pytest.mark.slow),
        pytest.param("skewed", "Metropolis", 12, marks=pytest.mark.slow),
    ],
)
def test_two_errors_cover_exact_norms(name, chains, sets):
    model, exact = getattr(exact_models, name)()
    truth, misses = [exact.norm(prior) for prior in exact.priors], []
    for seed in range(sets):
        independent = chains == "independent"
        draws = exact.draw(4000, seed) if independent else exact.metropolis(4, 2000, seed)
        group = group_of(model, draws | exact.quantities(**draws))
        group = group.sel(prior=list(exact.priors), quantity=list(exact.sd))
        misses.append(np.abs(group.norm.values - truth) / group.norm_mcse.values)
    # Each pair's coverage is within three binomial errors of 95%.
    covered = np.mean(np.less_equal(misses, 2), axis=0)
    assert covered.min() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / sets)
    assert covered.mean() > 0.9
    # Errors that are twice too large would fail here.
    assert np.sqrt(np.mean(np.square(misses))) > 0.55


def test_an_inflated_error_does_not_pass_for_accuracy():
    model, exact = exact_models.conflict(0)
    group = group_of(model, {"x": np.random.default_rng(0).normal(0, 0.5**0.5, 4000)})
    assert_within_error(group, exact)
    with pytest.raises(AssertionError):
        assert_within_error(group.assign(norm_mcse=group.norm / 5), exact)
