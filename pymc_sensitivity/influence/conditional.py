"""Rows by the conditional estimator, in place of their series estimates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_sensitivity.influence.cell_row import correction_for
from pymc_sensitivity.influence.density import Density
from pymc_sensitivity.influence.estimators.cells import Cells
from pymc_sensitivity.influence.estimators.expansion import InfluenceEstimates
from pymc_sensitivity.influence.estimators.hermite import HermiteBasis
from pymc_sensitivity.influence.estimators.lattice import (
    LATTICE_POINTS,
    Lines,
    find_window,
    lattice_estimates,
    lattice_means,
    overall,
)
from pymc_sensitivity.influence.lines import ColumnsAt, element_line, family_lines
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.rows import PriorRows
from pymc_sensitivity.influence.runner import Runner
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.model.posterior import TERM_WORK, Posterior
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.batch_moments import BatchMoments

#: The terms of the density that "auto" aims to evaluate for one line, and the most it evaluates in
#: all: for rows with a verdict that rest on a tail, and for the rest.
LINE_BUDGET, MAIN_BUDGET, MINOR_BUDGET = 4_000_000, 100_000_000, 9_000_000
#: What a conditional row counts for in a progress bar, beside a series row.
CONDITIONAL_COST = 20
_FEWEST_DRAWS_A_BATCH = 8
_MOST_COPIED = 2_000_000
# Moving a draw costs about this many terms, whatever the model.
_OVERHEAD = 20
# Elements that can move together still get a line each, which reaches further, up to this many.
_FEW_ELEMENTS = 16
# An error above this, both in posterior sds and as a share of a large norm, is worth a line.
_IMPRECISE, _LARGE_NORM = 0.04, 0.3
# So is a norm whose weight is centred this many posterior sds from the draws.
_STRAINED = 0.9
# A quantity has a long tail when some draw is this many sds from its mean.
_LONG_TAIL = 8


@dataclass
class Conditioner:
    """Estimates rows again: all of them, or those that the series leaves in doubt."""

    setting: Setting
    density: Density
    run: Runner
    everywhere: bool
    main_budget: int = MAIN_BUDGET
    minor_budget: int = MINOR_BUDGET

    def improve(self, plan: Plan, rows: PriorRows) -> None:
        wanted = self._wanted(plan, rows)
        if not wanted.any():
            return
        pooled = bool(plan.first_element and wanted[0] and plan.elements_are_pool)
        singles = np.flatnonzero(wanted[plan.first_element :])
        few = len(singles) <= _FEW_ELEMENTS

        if (pooled or not few) and self._afford(minor=not pooled):
            at = np.arange(len(plan.elements)) if pooled else singles
            if lines := family_lines(
                self._posterior, plan.block, plan.elements[at], *self._columns
            ):
                self._fill(plan, rows, lines, at, singles[:0] if few else singles, pooled)
                singles = singles if few else singles[:0]
        for single in singles[:, None]:
            self.run.advance(CONDITIONAL_COST if self.everywhere else 0)
            urgent = rows.estimates.in_tail[plan.first_element + single].any()
            if self._afford(minor=plan.single_random_effects or not urgent):
                element = plan.elements[single].item()
                if lines := element_line(self._posterior, plan.block, element, *self._columns):
                    self._fill(plan, rows, lines, single, single, pooled=False)

    def _wanted(self, plan: Plan, rows: PriorRows) -> Bools:
        possible = rows.spread.fits_cells & (not plan.block.elements.marginal.has_atoms)
        if self.everywhere:
            return np.asarray(possible)
        wanted = rows.estimates.in_tail.any(axis=1)
        small = self.setting.controls is not None and self.setting.top_level is None
        if small and not plan.single_random_effects:
            singles = slice(plan.first_element, None)
            wanted[singles] |= self._imprecise(rows.estimates, rows.spread)[singles].any(axis=1)
        return np.asarray(wanted & possible & (rows.mixing == ""))

    def _imprecise(self, estimates: InfluenceEstimates, spread: BatchMoments) -> Bools:
        """Where control variates do poorly and a line does well."""
        norm, columns = estimates.norm, self.setting.columns
        error = np.where(norm > _LARGE_NORM, estimates.norm_mcse / np.maximum(norm, 1), 0)
        # Under conflict the norm's weight lies out in the posterior's tail.
        strain = np.abs(HermiteBasis.matching(spread).centre - spread.centre) / spread.sd
        jumps = self._indicators & ((error > _IMPRECISE) | estimates.rough)
        wanted = (strain[:, None] > _STRAINED) | jumps
        if self._cost * len(columns) <= LINE_BUDGET:
            # A line costs next to nothing here. A rough density ratio means an odd shape.
            long_tailed = (np.abs(columns).max(axis=0) > _LONG_TAIL) & (norm > _LARGE_NORM)
            wanted |= (error > _IMPRECISE / 2) | long_tailed | estimates.rough[:, :1]
        return np.asarray(wanted)

    @cached_property
    def _indicators(self) -> Bools:
        """The columns that take two values: those of events and of quantiles."""
        columns = self.setting.columns
        return np.asarray(((columns == columns.min(0)) ^ (columns == columns.max(0))).all(axis=0))

    @cached_property
    def _draws(self) -> list[Ints]:
        """The draws to move in each batch, which "auto" thins."""
        batches = self.setting.batches
        each = int(batches.sizes.max())
        if not self.everywhere:
            each = min(each, max(LINE_BUDGET // (len(batches) * self._cost), _FEWEST_DRAWS_A_BATCH))
        return batches.thinned(each)

    @property
    def _cost(self) -> int:
        """The terms evaluated to spread one draw."""
        quantities = self.setting.quantities.work // TERM_WORK
        return LATTICE_POINTS * (self.density.cost + quantities + _OVERHEAD)

    def _afford(self, minor: bool) -> bool:
        """Take the cost of one pass from a budget, if it is there."""
        cost = 0 if self.everywhere else self._cost * sum(map(len, self._draws))
        if cost > (self.minor_budget if minor else self.main_budget):
            return False
        if minor:
            self.minor_budget -= cost
        else:
            self.main_budget -= cost
        return True

    @cached_property
    def _thinned(self) -> bool:
        """Whether lines know only the draws that move. More draws give them better directions."""
        return not self.everywhere and self.density.size[0] * self.setting.fit.n_rows > _MOST_COPIED

    @cached_property
    def _posterior(self) -> Posterior:
        density = self.density
        return density.thinned(np.concatenate(self._draws)) if self._thinned else density.posterior

    @property
    def _columns(self) -> tuple[Floats, ColumnsAt]:
        setting = self.setting
        known = np.concatenate(self._draws) if self._thinned else slice(None)
        return setting.columns[known], setting.columns_at

    def _fill(
        self,
        plan: Plan,
        rows: PriorRows,
        lines: Lines,
        moved: Ints,
        wanted: Ints,
        pooled: bool,
    ) -> None:
        draws = self._draws
        if self._thinned:
            draws = np.split(np.arange(len(lines.scores)), np.cumsum([*map(len, draws)])[:-1])
        window = find_window(lines, rows.spread.take(plan.first_element + moved))
        means, together = lattice_means(lines, window, draws, pooled)
        for at in np.flatnonzero(np.isin(moved, wanted)):
            self._replace(plan, rows, plan.first_element + moved[at], means[:, at], window[:, at])
        if together is not None:
            self._replace(plan, rows, 0, together, overall(window)[:, 0])

    def _replace(
        self, plan: Plan, rows: PriorRows, row: int, means: Floats, window: Floats
    ) -> None:
        block, label, old = plan.block, plan.labels[row], rows.estimates.take([row])
        if row < plan.first_element and block.pool is not None:
            marginal, constraint = block.pool.noise.marginal, plan.pooled_constraint()
            size = block.pool.noise.size
        else:
            marginal = block.elements.marginal.take(plan.elements[[row - plan.first_element]])
            constraint, size = plan.constraints.get(label), 1
        spread = rows.spread.take([row])
        cells = Cells.between(window[0], window[1], means.shape[1])
        correction = correction_for(label, constraint, marginal, cells, label in plan.constraints)
        new = lattice_estimates(means, cells, spread, correction)
        new.curve[:, 0] /= size
        if new.unresolved.sum() > old.unresolved.sum():
            return  # Equal cells miss narrow modes that the series resolves.
        if not self.everywhere:
            better = (old.in_tail | (new.norm_mcse < old.norm_mcse)) & ~new.in_tail
            steadier = np.median(new.curve_mcse, axis=2) < np.median(old.curve_mcse, axis=2)
            if not (
                (better & old.in_tail) | ((better | steadier) & self._imprecise(old, spread))
            ).any():
                return
            kept = ~better & ~old.in_tail
            for field in ("norm", "norm_mcse", "in_tail", "unresolved"):
                getattr(new, field)[kept] = getattr(old, field)[kept]
        if block.replicates:
            # The series' error bounds that of the simulated prior, which no line reduces.
            relative = np.minimum(np.nan_to_num(old.norm_mcse / old.norm), 1)
            new.norm_mcse = np.hypot(new.norm_mcse, new.norm * relative)
        rows.estimates.put([row], new)
        rows.estimator[row] = "conditional"
