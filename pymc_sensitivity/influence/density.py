"""The model's own density, and the control variates that its gradient gives."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from pytensor.gradient import NullTypeGradError

from pymc_sensitivity.influence.estimators.control_variates import (
    DRAWS_PER_TERM,
    ControlVariates,
    SteinTerms,
    is_smooth,
)
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.model.posterior import Posterior, density_cost, density_size
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.catalogue import prior_blocks
from pymc_sensitivity.stats.arrays import Ints
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.thresholds import AGREEMENT_ERRORS, MISMATCH_ERRORS, MISMATCH_SDS

#: Control variates are used up to these numbers of parameters, of parameters and observations
#: together, and of pairs of prior and quantity. Past them they cost more than they gain.
CONTROLLED_PARAMETERS, CONTROLLED_TERMS, CONTROLLED_PAIRS = 48, 1000, 1500
MISMATCH = (
    "the draws do not follow the model's density (another model, an approximation or a biased "
    "sampler)"
)


class GradientFindings(NamedTuple):
    """What the gradient at the draws gives: control variates, a doubt, or neither."""

    controls: ControlVariates | None = None
    doubts: tuple[Doubt, ...] = ()


class Density:
    """The posterior density of one call, built only if some row needs it."""

    def __init__(self, setting: Setting, plans: list[Plan]) -> None:
        self.setting, self.plans = setting, plans

    @cached_property
    def size(self) -> tuple[int, int]:
        return density_size(self.setting.fit)

    @cached_property
    def cost(self) -> int:
        """In terms. Every budget of evaluations counts this."""
        return density_cost(self.setting.fit)

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.setting.fit, self._blocks)

    def thinned(self, rows: Ints) -> Posterior:
        """The density at only some draws, which is all of a large trace that needs to be copied."""
        return Posterior(self.setting.fit.with_values({}, rows), self._blocks)

    @cached_property
    def _blocks(self) -> list[PriorBlock]:
        model = self.setting.fit.model
        blocks = [p.block for p in self.plans if p.block.perturbed != "implied marginal"]
        planned = {block.variable for block in blocks}
        if rest := [rv.name for rv in model.free_RVs if rv.name not in planned]:
            blocks += [b for b in prior_blocks(model, rest) if isinstance(b, PriorBlock)]
        return blocks

    def control_variates(self) -> GradientFindings:
        """Control variates where they are cheap and Stein's identity holds."""
        setting, fit = self.setting, self.setting.fit
        pairs = sum(len(plan.labels) for plan in self.plans) * (setting.columns.shape[1] - 1)
        parameters, terms = self.size
        most = min(CONTROLLED_PARAMETERS, fit.n_rows // (2 * DRAWS_PER_TERM))
        if parameters > most or terms > CONTROLLED_TERMS or pairs > CONTROLLED_PAIRS:
            return GradientFindings()
        if self.cost > 4 * CONTROLLED_TERMS:
            return GradientFindings()
        try:
            stein = self._stein_terms()
        except (NullTypeGradError, NotImplementedError):
            return GradientFindings()  # The model has no gradient.
        if stein is None:
            return GradientFindings()
        errors, sds = stein.discrepancy(setting.batches)
        if errors > MISMATCH_ERRORS and sds > MISMATCH_SDS:
            return GradientFindings(doubts=(Doubt(Cause.MISMATCH, MISMATCH),))
        if errors < AGREEMENT_ERRORS:
            return GradientFindings(ControlVariates(stein, setting.columns, setting.batches))
        return GradientFindings()

    def _stein_terms(self) -> SteinTerms | None:
        draws = self.posterior.draws
        if not draws.size or not np.all(draws.std(axis=0) > 0):
            return None
        # Walk between draws and a little past them, where any wall or jump in the density would be.
        ends = np.linspace(0, len(draws) - 1, 25).astype(int)
        along = np.linspace(-0.25, 1.25, 48)[:, None]
        paths = draws[ends[:-1], None] + along * np.diff(draws[ends], axis=0)[:, None]
        points, rows = paths.reshape(-1, draws.shape[1]), np.repeat(ends[:-1], len(along))
        log_density, gradient = self.posterior.gradient(points, rows)
        slope = (gradient.reshape(paths.shape) * (paths[:, 1:2] - paths[:, :1])).sum(axis=2)
        if not is_smooth(log_density.reshape(slope.shape), slope):
            return None
        _, gradient = self.posterior.gradient(draws, np.arange(len(draws)))
        return SteinTerms.of(draws, gradient) if np.isfinite(gradient).all() else None
