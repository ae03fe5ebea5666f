import numpy as np
import pytest

from pymc_sensitivity.model.far_likelihood import far_likelihood
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.stats.ridge import Landscape
from tests.oracles.unscaled import Unscaled


@pytest.mark.parametrize("centre", [0.5, 15, 400])
def test_the_ratio_is_that_of_quadrature_all_the_way_to_its_peak(centre):
    data = Unscaled(centre, spread=0.5)
    fit, [block] = bind(data.trace(), data.model), Priors(data.model).blocks("mu")
    far = far_likelihood(fit, block, 0)
    exact = data.log_likelihood - data.log_evidence() - np.log(data.mu[1] - data.mu[0])
    known = (data.mu[0] < far.z) & (far.z < data.mu[-1])
    assert far.log_ratio[known] == pytest.approx(np.interp(far.z[known], data.mu, exact), abs=0.05)
    assert far.z[far.peak] == pytest.approx(centre, abs=0.1)
    assert far.has_far_peak == (centre > 1) and not far.open_ends.any()
    assert far_likelihood(fit, block, 0) is far


@pytest.mark.parametrize("held", [False, True])
def test_the_summit_and_volume_of_a_normal_density(held):
    rng = np.random.default_rng(0)
    root, mean = rng.normal(size=(5, 5)) * np.geomspace(0.3, 30, 5), rng.normal(size=5)
    precision = root @ root.T

    def target(points):
        slopes = (mean - points) @ precision
        return (slopes * (points - mean)).sum(axis=1) / 2, slopes

    landscape = Landscape(target, np.ones(5), np.eye(5)[0] if held else None)
    start = rng.normal(size=(4, 5))
    points, heights, reached = landscape.climb(start)
    lost = held * (start[:, 0] - mean[0]) ** 2 / np.linalg.inv(precision)[0, 0] / 2
    assert reached.all() and heights == pytest.approx(-lost, abs=1e-2)
    free = precision[int(held) :, int(held) :]
    assert landscape.log_volume(points) == pytest.approx(-np.linalg.slogdet(free)[1] / 2, abs=1e-3)
