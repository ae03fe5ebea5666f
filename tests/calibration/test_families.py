"""A family's screened figures, against quadrature under the whole of each edit."""

from types import SimpleNamespace

import numpy as np
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.alternatives.edit_weights import EditablePrior, Held
from pymc_sensitivity.stats.marginals.base import StandardNormal
from tests.calibration.cases import TUNING
from tests.calibration.run import trace
from tests.calibration.truth import Grid


def errors_from_the_truth(model, edits):
    grid, names = Grid(model), list(model.parameters)
    draws = grid.draws(np.random.default_rng(0), 4000)
    idata = pms.compute_sensitivity(trace(model, draws), model=model.build(), var_names=names)
    prior = EditablePrior(StandardNormal(), Held(True, True), draws["z"].shape[1])
    for edit in edits:

        def pdf(z, edit=edit):
            return np.exp(stats.norm.logpdf(z) + prior.ratios(z[:, None])[edit][:, 0])

        after = grid.statistics(grid.mass_with_family(SimpleNamespace(pdf=pdf)))
        row = idata["sensitivity"].sel(prior="z", quantity=names, edit=edit)
        truth = after - grid.statistics(grid.mass())
        yield (row["edit_shift"].values - truth) / row["edit_shift_mcse"].values


def test_a_large_familys_errors_cover_the_finite_edit():
    model = next(model for model in TUNING if model.name == "200 normal groups")
    for errors in errors_from_the_truth(model, ["heavier tails", "skewed left"]):
        assert np.abs(errors).max() < 3
