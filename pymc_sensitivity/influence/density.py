"""The model's own density, and the control variates that its gradient gives."""

from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np
from pytensor.gradient import NullTypeGradError

from pymc_sensitivity.influence.estimators.control_variates import (
    DRAWS_PER_TERM,
    ControlVariates,
    SteinTerms,
    is_smooth,
)
from pymc_sensitivity.influence.estimators.marginal_slope import Subsample, marginal_slope
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.model.posterior import Posterior, density_cost, density_size
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.catalogue import prior_blocks
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.thresholds import AGREEMENT_ERRORS

#: Control variates serve every row up to these numbers of parameters, of parameters and
#: observations together, and of pairs of prior and quantity.
CONTROLLED_PARAMETERS, CONTROLLED_TERMS, CONTROLLED_PAIRS = 48, 1000, 1500
#: Past them they serve a top level of so many parameters, in a model of up to so many parameters
#: whose density costs up to so many terms.
TOP_LEVEL_PARAMETERS, MOST_PARAMETERS, MOST_COST = 16, 2500, 50_000
#: The gradient is then taken at as many draws as this many terms allow, within these limits.
SUBSAMPLE_TERMS, FEWEST_SUBSAMPLED, MOST_SUBSAMPLED = 1_000_000, 256, 2048
# Each variable below the top level costs regressors and probes, so only the largest are followed.
_MOST_FOLLOWED = 6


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

    def with_control_variates(self) -> Setting:
        """The setting, with control variates where they are cheap and Stein's identity holds."""
        parameters, terms = self.size
        most = min(CONTROLLED_PARAMETERS, self.setting.fit.n_rows // (2 * DRAWS_PER_TERM))
        small = parameters <= most and terms <= CONTROLLED_TERMS
        small = small and self._pairs(self.plans) <= CONTROLLED_PAIRS
        try:
            if small and self.cost <= 4 * CONTROLLED_TERMS:
                return self._controlled(self.posterior, self._joint_slope())
            affordable = parameters <= MOST_PARAMETERS and self.cost <= MOST_COST
            return self._top_level_controlled() if affordable else self.setting
        except (NullTypeGradError, NotImplementedError):
            return self.setting  # The model has no gradient.

    def _pairs(self, plans: list[Plan]) -> int:
        return sum(len(plan.labels) for plan in plans) * (self.setting.n_columns - 1)

    def _controlled(
        self, served: Posterior, slope: Floats | None, top_level: frozenset[str] | None = None
    ) -> Setting:
        setting = self.setting
        if slope is None or not np.isfinite(slope).all():
            return setting
        stein = SteinTerms.of(served.draws, slope)
        if not stein.discrepancy(setting.batches) < AGREEMENT_ERRORS:
            return setting
        controls = ControlVariates(stein, setting.columns, setting.batches)
        return replace(setting, controls=controls, scored=served.scored, top_level=top_level)

    def _joint_slope(self) -> Floats | None:
        draws = self.posterior.draws
        if not _all_move(draws):
            return None
        rows = np.linspace(0, len(draws) - 1, 25).astype(int)
        ends = np.stack([draws[rows[:-1]], draws[rows[1:]]])
        if not _is_smooth_along(self.posterior, ends, rows[:-1], steps=48):
            return None
        return self.posterior.gradient(draws, np.arange(len(draws)))[1]

    def _top_level(self) -> list[str]:
        """The smallest variables, as many as there is room for."""
        fit = self.setting.fit
        sizes = {rv.name: prod(fit.shape(rv.name)) for rv in fit.model.free_RVs}
        effects = {block.variable for block in self._blocks if block.random_effect}
        names = sorted(sizes, key=lambda name: (name in effects, sizes[name]))
        room, chosen = TOP_LEVEL_PARAMETERS, []
        for name in names:
            if sizes[name] <= room:
                room -= sizes[name]
                chosen.append(name)
        return chosen

    def _top_level_controlled(self) -> Setting:
        setting, names = self.setting, self._top_level()
        pairs = self._pairs([plan for plan in self.plans if plan.block.variable in names])
        if not 0 < pairs <= CONTROLLED_PAIRS or setting.fit.n_rows < 2 * FEWEST_SUBSAMPLED:
            return setting
        # A parameter costs about as much as three observations.
        count = SUBSAMPLE_TERMS // (self.cost + 2 * self.size[0])
        count = min(max(count, FEWEST_SUBSAMPLED), MOST_SUBSAMPLED)
        rows = setting.batches.thinned(count // len(setting.batches))
        top = Posterior(setting.fit, self._blocks, only=names)
        few = self.thinned(np.concatenate(rows))
        if not (_all_move(top.draws) and _all_move(few.draws)):
            return setting
        if not top.slots.keys() <= few.slots.keys():
            return setting
        axes = np.r_[tuple(few.slots[name] for name in top.slots)]
        if not _is_smooth_across(few, axes):
            return setting
        below = [slot for name, slot in few.slots.items() if name not in top.slots]
        below.sort(key=lambda slot: slot.start - slot.stop)
        subsample = Subsample(rows, few.draws, few.slopes, axes, below[:_MOST_FOLLOWED])
        slope = marginal_slope(top.draws, setting.batches, subsample)
        return self._controlled(top, slope, frozenset(top.slots))


def _all_move(draws: Floats) -> bool:
    return bool(draws.size and np.all(draws.std(axis=0) > 0))


def _is_smooth_along(posterior: Posterior, ends: Floats, rows: Ints, steps: int) -> bool:
    """Walk between (2, line, coordinate) ends and a little past, where a wall or jump would be."""
    along = np.linspace(-0.25, 1.25, steps)[:, None]
    paths = ends[0, :, None] + along * (ends[1] - ends[0])[:, None]
    log_density, gradient = posterior.gradient(np.concatenate(paths), np.repeat(rows, steps))
    slope = (gradient.reshape(paths.shape) * (paths[:, 1:2] - paths[:, :1])).sum(axis=2)
    return is_smooth(log_density.reshape(slope.shape), slope)


def _is_smooth_across(posterior: Posterior, top: Ints) -> bool:
    """Finely through the whole range of the top level, and coarsely through that of the rest."""
    draws, first = posterior.draws, np.zeros(1, int)
    corners = np.stack([draws.min(axis=0), draws.max(axis=0)])[:, None]
    is_top = np.isin(np.arange(draws.shape[1]), top)
    return all(
        _is_smooth_along(posterior, np.where(moving, corners, draws[0]), first, steps)
        for moving, steps in ((is_top, 48), (~is_top, 4))
    )
