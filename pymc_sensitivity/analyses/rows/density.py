"""What the model's own density adds to the draws: control variates, and conditional rows."""

from functools import cached_property

import numpy as np
from pytensor.gradient import NullTypeGradError

from pymc_sensitivity.analyses.rows.plan import Plan
from pymc_sensitivity.analyses.rows.setting import Rows, Setting, correction_for
from pymc_sensitivity.analyses.rows.work import Runner
from pymc_sensitivity.graph.blocks import PriorBlock
from pymc_sensitivity.graph.coordinates import Coordinates, density_size
from pymc_sensitivity.graph.lines import element_line, family_lines
from pymc_sensitivity.graph.priors import prior_blocks
from pymc_sensitivity.numerics.arrays import Bools, Floats, Ints
from pymc_sensitivity.numerics.cells import FARTHEST_SCORE, Cells
from pymc_sensitivity.numerics.control_variates import (
    DRAWS_PER_TERM,
    ControlVariates,
    SteinTerms,
    is_smooth,
)
from pymc_sensitivity.numerics.lattice import (
    LATTICE_POINTS,
    Lines,
    find_window,
    lattice_estimates,
    lattice_means,
    overall,
)

#: Control variates are used up to these numbers of parameters, of parameters and observations
#: together, and of pairs of prior and quantity. Past them they cost more than they gain.
CONTROLLED_PARAMETERS, CONTROLLED_TERMS, CONTROLLED_PAIRS = 48, 1000, 1500
#: The terms of the density that "auto" may evaluate for one line, and for all lines together.
LINE_BUDGET, AUTO_BUDGET = 10**7, 10**8
#: What a conditional row counts for in a progress bar, beside a series row.
CONDITIONAL_COST = 20
_FEWEST_DRAWS_A_BATCH = 8
# Elements that can move together still get a line each, which reaches further, up to this many.
_FEW_ELEMENTS = 16
MISMATCH = (
    "the draws do not follow the model's density (another model, an approximation or a biased "
    "sampler)"
)


class Density:
    """The posterior density of one call, built only if some row needs it."""

    def __init__(self, setting: Setting, plans: list[Plan]) -> None:
        self.setting, self.plans, self.budget = setting, plans, AUTO_BUDGET

    @cached_property
    def size(self) -> tuple[int, int]:
        return density_size(self.setting.fit)

    @cached_property
    def coordinates(self) -> Coordinates:
        fit = self.setting.fit
        blocks = [p.block for p in self.plans if p.block.perturbed != "implied marginal"]
        planned = {block.variable for block in blocks}
        if rest := [rv.name for rv in fit.model.free_RVs if rv.name not in planned]:
            blocks += [b for b in prior_blocks(fit.model, rest) if isinstance(b, PriorBlock)]
        return Coordinates(fit, blocks)

    def add_control_variates(self) -> None:
        """Give the setting control variates where they are cheap and Stein's identity holds."""
        setting, fit = self.setting, self.setting.fit
        pairs = sum(len(plan.labels) for plan in self.plans) * (setting.columns.shape[1] - 1)
        parameters, terms = self.size
        most = min(CONTROLLED_PARAMETERS, fit.n_rows // (2 * DRAWS_PER_TERM))
        if parameters > most or terms > CONTROLLED_TERMS or pairs > CONTROLLED_PAIRS:
            return
        try:
            stein = self._stein_terms()
        except (NullTypeGradError, NotImplementedError):
            return  # The model has no gradient.
        if stein is None:
            return
        errors, sds = stein.discrepancy(setting.batches)
        if errors > 8 and sds > 0.15:
            fit.doubts.append(MISMATCH)
        elif errors < 5.5:
            setting.controls = ControlVariates(stein, setting.columns, setting.batches)
            setting.scored = self.coordinates.scored

    def _stein_terms(self) -> SteinTerms | None:
        draws = self.coordinates.draws
        if not draws.size or not np.all(draws.std(axis=0) > 0):
            return None
        # Walk between draws and a little past them, where any wall or jump in the density would be.
        ends = np.linspace(0, len(draws) - 1, 25).astype(int)
        along = np.linspace(-0.25, 1.25, 48)[:, None]
        paths = draws[ends[:-1], None] + along * np.diff(draws[ends], axis=0)[:, None]
        points, rows = paths.reshape(-1, draws.shape[1]), np.repeat(ends[:-1], len(along))
        log_density, gradient = self.coordinates.gradient(points, rows)
        slope = (gradient.reshape(paths.shape) * (paths[:, 1:2] - paths[:, :1])).sum(axis=2)
        if not is_smooth(log_density.reshape(slope.shape), slope):
            return None
        _, gradient = self.coordinates.gradient(draws, np.arange(len(draws)))
        return SteinTerms.of(draws, gradient) if np.isfinite(gradient).all() else None

    def condition(self, plan: Plan, rows: Rows, run: Runner, *, everywhere: bool) -> None:
        """Estimate rows again by the conditional estimator: all, or those that rest on a tail."""
        block, first = plan.block, int(plan.pooled_label is not None)
        within = np.abs([rows.spread.least, rows.spread.most]).max(axis=(0, 1)) < FARTHEST_SCORE
        wanted = (rows.estimates.in_tail.any(axis=1) | everywhere) & within & (rows.spread.sd > 0)
        if not everywhere:
            wanted &= ~np.array(rows.draws_doubt, bool)
        if not wanted.any() or block.elements.marginal.has_atoms:
            return
        whole_pool = block.pool is not None and len(plan.elements) == block.pool.noise.size
        pooled = bool(
            first and wanted[0] and whole_pool and block.pool and block.pool.shares_scores
        )
        wanted, done = wanted[first:], np.zeros(len(plan.elements), bool)
        few = wanted.sum() <= _FEW_ELEMENTS

        if pooled or not few:
            together = np.arange(len(wanted)) if pooled else np.flatnonzero(wanted)
            if self._together(plan, rows, together, wanted & (not few), pooled, everywhere):
                done[:] = not few
        for at in np.flatnonzero(wanted & ~done):
            run.advance(CONDITIONAL_COST * everywhere)
            batch_rows = self._affordable_rows(everywhere, plan.single_random_effects)
            if batch_rows is None:
                return
            arguments = (int(plan.elements[at]), self.setting.columns, self.setting.columns_at)
            if lines := element_line(self.coordinates, block, *arguments):
                self._fill(plan, rows, lines, np.array([at]), wanted, batch_rows, False, everywhere)

    def _together(
        self, plan: Plan, rows: Rows, at: Ints, wanted: Bools, pooled: bool, everywhere: bool
    ) -> bool:
        batch_rows = self._affordable_rows(everywhere, minor=not pooled)
        if batch_rows is None:
            return False
        arguments = (plan.elements[at], self.setting.columns, self.setting.columns_at)
        if lines := family_lines(self.coordinates, plan.block, *arguments):
            self._fill(plan, rows, lines, at, wanted, batch_rows, pooled, everywhere)
        return lines is not None

    def _affordable_rows(self, everywhere: bool, minor: bool) -> list[Ints] | None:
        """The draws to move in each batch. "auto" thins them, and gives up past its budget."""
        batches = self.setting.batches
        each = int(batches.sizes.max())
        if not everywhere:
            cost = len(batches) * LATTICE_POINTS * (self.size[1] + 20)
            each = min(each, max(LINE_BUDGET // cost, _FEWEST_DRAWS_A_BATCH))
            # A single random effect has no verdict, and is not worth more than one line's budget.
            if each * cost > (
                min(LINE_BUDGET, self.budget - AUTO_BUDGET + 2 * LINE_BUDGET)
                if minor
                else self.budget
            ):
                return None
            self.budget -= each * cost
        return [
            np.unique(np.linspace(rows.start, rows.stop - 1, each).round().astype(int))
            for rows in batches.slices
        ]

    def _fill(
        self,
        plan: Plan,
        rows: Rows,
        lines: Lines,
        at: Ints,
        wanted: Bools,
        batch_rows: list[Ints],
        pooled: bool,
        everywhere: bool,
    ) -> None:
        block, first = plan.block, int(plan.pooled_label is not None)
        window = find_window(lines, rows.spread.take(first + at))
        means, together = lattice_means(lines, window, batch_rows, pooled)

        def replace(row: int, means: Floats, window: Floats) -> None:
            label, is_pool = plan.labels[row], row < first
            noise = block.pool.noise if is_pool and block.pool else block.elements
            marginal = (
                noise.marginal if is_pool else noise.marginal.take(plan.elements[[row - first]])
            )
            constraint = plan.pooled_constraint() if is_pool else plan.constraints.get(label)
            cells = Cells.between(*window, count=means.shape[1])
            correction = correction_for(
                label, constraint, marginal, cells, label in plan.constraints
            )
            new = lattice_estimates(means, cells, rows.spread.take([row]), correction)
            new.curve[:, 0] /= noise.size if is_pool else 1
            if not everywhere:
                old = rows.estimates
                if not (old.in_tail[row] & ~new.in_tail[0] & ~new.unresolved[0]).any():
                    return
                keep = ~old.in_tail[row] & (old.norm_mcse[row] < new.norm_mcse[0])
                for field in ("norm", "norm_mcse", "in_tail", "unresolved"):
                    getattr(new, field)[0, keep] = getattr(old, field)[row, keep]
            if block.replicates:
                # The simulated prior's error is the larger part of what the series measured.
                relative = np.nan_to_num(rows.estimates.norm_mcse[row] / rows.estimates.norm[row])
                new.norm_mcse = np.hypot(new.norm_mcse, new.norm * np.minimum(relative, 1))
            rows.estimates.put([row], new)
            rows.estimator[row] = "conditional"

        for position in np.flatnonzero(wanted[at]):
            replace(first + at[position], means[:, position], window[:, position])
        if together is not None:
            replace(0, together, overall(window)[:, 0])
