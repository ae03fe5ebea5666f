"""One row by the adaptive series: an element, or all the elements of a pool."""

import numpy as np

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.estimators.cells import Cells, cell_sums
from pymc_sensitivity.influence.estimators.constraints import (
    Constraint,
    Correction,
    InfiniteMomentError,
    continuous_correction,
    heavy_tailed_correction,
)
from pymc_sensitivity.influence.estimators.discrete import discrete_estimates
from pymc_sensitivity.influence.estimators.expansion import (
    Coefficients,
    InfluenceEstimates,
    centred_means,
)
from pymc_sensitivity.influence.estimators.splines import adaptive_estimates, cell_coefficients
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.marginals.base import Marginal


class CellRow:
    """`scores` is None for a pool too large to hold, and `axes` are their coordinates, if any."""

    def __init__(
        self, setting: Setting, spread: BatchMoments, scores: Floats | None, axes: Ints | None
    ) -> None:
        self.setting, self.spread, self.scores, self.axes = setting, spread, scores, axes
        self.cells = Cells.covering(spread, scores)

    def means(self, scores: Floats) -> Floats:
        """(batch, cell, column) covariances, which add over the elements of a pool."""
        columns, batches = self.setting.columns, self.setting.batches
        sums = cell_sums(scores, len(self.cells), columns, batches, self.cells.locate)
        # The cells stand as rows, on the last axis, where NumPy is quickest.
        return centred_means(np.ascontiguousarray(sums.mT)[:, None], columns, batches)[:, 0].mT

    def estimates(self, means: Floats, correction: Correction | None) -> InfluenceEstimates:
        fine = cell_coefficients(means, self.cells, correction)
        controlled = self.setting.controls is not None and self.scores is not None
        sharpen = self._sharpen if controlled else None
        return adaptive_estimates(fine, self.cells, self.spread, correction, sharpen)

    def _sharpen(self, functions: Floats) -> Coefficients:
        assert self.scores is not None and self.setting.controls is not None
        located = self.cells.locate(self.scores).T
        features = sum(functions.T.take(cells, axis=1) for cells in located)
        gradient = np.gradient(functions, self.cells.middles, axis=0).T
        along = () if self.axes is None else zip(self.axes, located, strict=True)
        slopes = {axis: gradient.take(cells, axis=1) for axis, cells in along}
        return self.setting.controls.coefficients(np.asarray(features), slopes)


def discrete_row(
    setting: Setting, z: Floats, marginal: Marginal, label: str, constraint: Constraint | None
) -> tuple[InfluenceEstimates, str]:
    """A row whose cells are the values of a discrete prior, and the name of its constraint."""
    try:
        return discrete_estimates(z, marginal, setting.columns, setting.batches, constraint)
    except SensitivityError as error:
        raise _cannot_be_met(label, error) from None


def correction_for(
    label: str, constraint: Constraint | None, marginal: Marginal, cells: Cells, asked: bool
) -> Correction | None:
    """A row's constraint on its cells. One that the user did not ask for never raises."""
    if constraint is None:
        return None
    try:
        return continuous_correction(constraint, marginal, cells)
    except SensitivityError as error:
        if isinstance(error, InfiniteMomentError) and not asked:
            return heavy_tailed_correction(constraint.moments, marginal, cells)
        raise _cannot_be_met(label, error) from None


def _cannot_be_met(label: str, error: SensitivityError) -> SensitivityError:
    return SensitivityError(f"The constraint on {label!r} cannot be met: {error}.")
