import numpy as np
import pytest
from scipy import stats

from tests.calibration.cases import TUNING
from tests.calibration.run import run, tally
from tests.calibration.truth import Grid

MODELS = {model.name: model for model in TUNING}


def test_quadrature_matches_a_conjugate_posterior():
    grid, exact = Grid(MODELS["no events in 20"]), stats.beta(1, 21)
    expected = [exact.mean(), exact.std(), *exact.interval(0.95)]
    np.testing.assert_allclose(grid.statistics(grid.mass())[0], expected, rtol=1e-3)


@pytest.mark.parametrize("name", ["three studies", "vague normal sample", "300 skewed groups"])
def test_verdicts_match_the_truth(name):
    counts = tally(run(MODELS[name]))["ours"]
    assert counts["right"] == counts["cases"]
