"""The series estimator for a discrete prior, whose basis is the indicators of its values."""

import numpy as np

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.estimators.cells import cell_sums
from pymc_sensitivity.influence.estimators.constraints import Constraint, discrete_correction
from pymc_sensitivity.influence.estimators.expansion import (
    CURVE_POINTS,
    InfluenceEstimates,
    SumOfSquares,
    centred_means,
    rests_on_tail,
)
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.monte_carlo import Batches, batch_means_error

MOST_CONSTRAINED_VALUES = 20_000


def discrete_estimates(
    z: Floats, marginal: Marginal, columns: Floats, batches: Batches, constraint: Constraint | None
) -> tuple[InfluenceEstimates, str]:
    """One row from (draw, element) values, and its constraint's name. `score` holds the values."""
    values = _values(z, marginal, whole_prior=constraint is not None)
    mass = np.exp(marginal.logpdf(values[:, None]))[:, 0]
    values, mass = values[mass > 0], mass[mass > 0]
    sums = cell_sums(
        np.searchsorted(values, z).clip(max=len(values) - 1), len(values), columns, batches
    )
    root_mass = np.sqrt(mass)[:, None]
    coefficients = centred_means(sums[..., None], columns, batches)[..., 0] / root_mass
    name = "none"
    if constraint is not None:
        correction = discrete_correction(constraint, values, mass)
        coefficients[..., 1:], name = correction.apply(coefficients[..., 1:]), correction.name

    energy = SumOfSquares.of(coefficients)
    mean = coefficients.mean(axis=0)
    visited = sums[..., 0] > 0
    first, last = visited.argmax(axis=1), len(values) - 1 - visited[:, ::-1].argmax(axis=1)
    position = np.arange(len(values))
    beyond = (position < np.median(first)) | (position > np.median(last))
    in_tail = rests_on_tail((mean[beyond] ** 2).sum(axis=0), (mean**2).sum(axis=0), energy)

    shown = np.sort(np.lexsort((-mass, -sums[..., 0].sum(axis=0)))[:CURVE_POINTS])
    error = batch_means_error(coefficients)
    padding = [(0, 0), (0, CURVE_POINTS - len(shown))]
    score, curve, curve_mcse = (
        np.pad(field[shown].T, padding, constant_values=np.nan)
        for field in (values[:, None], mean / root_mass, error / root_mass)
    )
    norm, norm_mcse = energy.root()
    no = np.zeros_like(in_tail)
    drawn = (score[0], curve, curve_mcse)
    return InfluenceEstimates.one_row(norm, norm_mcse, in_tail, no, no, *drawn), name


def _values(z: Floats, marginal: Marginal, whole_prior: bool) -> Floats:
    """The values drawn, and the prior's others where they are few or a constraint needs them."""
    far = 7.0 if whole_prior else 2.5
    low, high = marginal.value(np.array([[-far], [far]]))[:, 0]
    drawn = np.unique(z)
    if high - low < (MOST_CONSTRAINED_VALUES if whole_prior else CURVE_POINTS):
        return np.union1d(drawn, np.arange(low, high + 1))
    if whole_prior:
        raise SensitivityError(
            f"it has over {MOST_CONSTRAINED_VALUES:,} values, which is the limit for a constraint "
            "on a discrete prior; leave it unconstrained"
        )
    return drawn
