"""Move the draws for the edits that reweighting left open, the most pressing first."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from numbers import Real
from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.modes import Unweighed
from pymc_sensitivity.alternatives.move import (
    FEWEST_CHAINS,
    MOST_EFFECTIVE_DRAWS,
    Effort,
    Immovable,
)
from pymc_sensitivity.alternatives.ordinary_edits import OrdinaryEdit
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.assemble import stored_figures
from pymc_sensitivity.influence.moved_edits import EditMeter
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.model.posterior import density_size
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.progress import progress
from pymc_sensitivity.results.schema import EditStatus
from pymc_sensitivity.results.verdict import Reaches, in_parts
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.hmc import MOST_KEPT
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.thresholds import (
    FARTHEST_SCREENED,
    ROBUST_MARGIN,
    ROUGH_SHARE,
    TIE_ERROR,
    WEIGHTED_ERRORS,
)

#: The default budget, in batched gradients. They take up to a few times as long as sampling does.
BUDGET_STEPS = 2500
#: A costly density gets only the steps that this much `Mover.step_cost` pays for, about half a
#: minute's worth; and none if they are too few for a run to settle.
BUDGET_COST, FEWEST_STEPS = 60_000, 300
#: Shifts that can change no verdict are worked on only within this share of the budget.
REFINING_SHARE = 0.1
#: Each unit of budget lets the moved draws hold this many numbers.
MOST_NUMBERS = 30_000_000
#: The most edits in one run, and the most runs for one edit.
MOST_TOGETHER, MOST_RUNS = 10, 6
FIRST_DRAWS = 2000
#: A search for a far mode is charged as this many steps.
SEARCH_STEPS = 50

OUT_OF_BUDGET = "the budget ran out, and budget=None lifts it"
_NOT_RECOMPUTED = "the quantity cannot be computed at moved draws"


class Cell(NamedTuple):
    """Positions along `prior` and `edit`."""

    prior: int
    edit: int


#: From a row's position to its changes, by the name of the edit.
RowChanges = Callable[[int], Mapping[str, Change]]


def read_budget(budget: float | None) -> float:
    """As a multiple of the default."""
    if budget is None:
        return np.inf
    if isinstance(budget, bool) or not isinstance(budget, Real) or not budget >= 0:
        raise SensitivityError(
            f"budget is a multiple of the default, such as 5, or None for no limit, not {budget!r}."
        )
    return float(budget)


class Settler:
    """Rewrites the edits of a `sensitivity` group in place."""

    def __init__(
        self,
        group: xr.Dataset,
        setting: Setting,
        changes: RowChanges,
        random_seed: int | None,
        budget: float,
    ) -> None:
        """`budget` is a multiple of the default."""
        self.budget, self._priors = budget, Priors(setting.fit.model)
        self.group, self.setting, self._changes = group, setting, changes
        self.status, self.unsettled = group["edit_status"].values, group["unsettled"].values
        self.meter = EditMeter(setting, random_seed, self._tick)
        self.steps, self._advance = 0, lambda _: None
        self._runs, self._failed, self._alone = Counter[Cell](), set[Cell](), set[Cell]()
        self._log_weights: dict[Cell, Floats] = {}
        self._first: set[Cell] = set()
        self._exact: dict[Cell, Change] = {}

    def change(self, cell: Cell) -> Change:
        return self._changes(cell.prior)[self.group["edit"].values[cell.edit]]

    def exact_change(self, cell: Cell) -> Change:
        """As a named distribution where it is one, which is right however far a mode lies."""
        if cell not in self._exact:
            change = self.change(cell)
            named = isinstance(change, OrdinaryEdit)
            self._exact[cell] = change.as_named(self._priors) if named else change  # type: ignore[attr-defined]
        return self._exact[cell]

    def look_for_far_peak(self, cell: Cell) -> bool:
        """Whether an edit may reach a mode that no draw leads to. If so, it is moved alone."""
        affordable = self.steps < self._allowed
        self.steps += SEARCH_STEPS
        if affordable and not self.meter.engine.reaches_far_peak((self.exact_change(cell),)):
            return False
        self.distrust(cell)
        self._alone.add(cell)
        return True

    def distrust(self, cell: Cell) -> None:
        """Discard what the nominal draws say of an edit, and put it before all others."""
        self.status[cell] = EditStatus.UNTRUSTED
        for name, _ in stored_figures(self.group):
            for own in (name, f"{name}_mcse"):
                self.group[own].values[cell.prior, :, cell.edit] = np.nan
        self._first.add(cell)

    def settle(self, progressbar: bool) -> None:
        """Spend up to the budget, and say why any edit was left open."""
        with progress("Moving draws", min(self.budget, 20) * BUDGET_STEPS, progressbar) as advance:
            self._advance = advance
            while True:
                pressing, refining = self._queue()
                if not (pressing or refining) or not self.budget or not self._fits():
                    break
                if self.steps >= self._allowed * (1 if pressing else REFINING_SHARE):
                    break
                self._run([*pressing, *refining], self._allowed - self.steps)
        self.give_up(OUT_OF_BUDGET)

    def give_up(self, reason: str) -> None:
        for cell in (cell for queue in self._queue() for cell in queue):
            self.unsettled[cell] = reason

    @cached_property
    def _allowed(self) -> float:
        """The budget, in steps."""
        paid_for = self.budget * BUDGET_COST / self.meter.engine.mover.step_cost
        return min(self.budget * BUDGET_STEPS, paid_for) if paid_for >= FEWEST_STEPS else 0

    def _fits(self) -> bool:
        """Whether the fewest chains' draws stay within the budget's memory."""
        numbers = density_size(self.setting.fit)[0] * FEWEST_CHAINS * MOST_KEPT
        return numbers <= max(self.budget, 1) * MOST_NUMBERS

    def _tick(self) -> None:
        self.steps += 1
        self._advance(1)

    def _queue(self) -> tuple[list[Cell], list[Cell]]:
        """The edits that can change a verdict or a decision, and those that can change a figure."""
        needs = reduce(np.maximum, map(_needs, in_parts(self.group)))
        needs[1, 0][needs[0, 0] >= 0] = -1  # No edit is in both queues.
        queues = []
        for largest, deciding in needs:
            ranks = {}
            for edit, prior in np.argwhere(largest >= 0).tolist():
                cell = Cell(prior, edit)
                if cell not in self._failed and self._runs[cell] < MOST_RUNS:
                    first, at = cell in self._first, (edit, prior)
                    ranks[cell] = (self._runs[cell], not first, not deciding[at], -largest[at])
            queues.append(sorted(ranks, key=ranks.__getitem__))
        pressing, refining = queues
        # A far mode changes what is reported, whatever the verdicts already are.
        far = [cell for cell in refining if cell in self._first & self._alone]
        return [*far, *pressing], [cell for cell in refining if cell not in far]

    def _is_near(self, cell: Cell) -> bool:
        """Whether an edited posterior overlaps the nominal one enough to share a run with it."""
        if cell not in self._log_weights:
            self._log_weights[cell] = self.change(cell).weigh(self.setting.fit).log_weights
        log_weights = self._log_weights[cell]
        # Draws that an edit all but excludes do no harm.
        upper = np.maximum(log_weights, np.median(log_weights)).std()
        near = upper < FARTHEST_SCREENED * 0.6 and self.change(cell).keeps_support
        return bool(near) and cell not in self._alone

    def _run(self, queue: list[Cell], steps_left: float) -> None:
        head, mover = queue[0], self.meter.engine.mover
        cells, runs = [head], self._runs[head]
        most_steps = int(
            min(Effort.most_steps, max(steps_left, min(BUDGET_STEPS, self._allowed) / 2))
        )
        began = self.steps
        try:
            mover.changed(())
        except Immovable as obstacle:
            self._fail(queue, obstacle)
            return
        effort = Effort(min(FIRST_DRAWS * 3**runs, MOST_EFFECTIVE_DRAWS / 3), most_steps)
        try:
            if self._is_near(head):
                cells += [c for c in queue[1 : 3 * MOST_TOGETHER] if self._can_join(c)]
                cells = cells[:MOST_TOGETHER]
                log_weights = np.array([self._log_weights[cell] for cell in cells])
                found = self.meter.together(list(map(self.change, cells)), log_weights, effort)
            else:
                found = [self.meter.alone(self.exact_change(head), effort, sharpen=runs > 0)]
        except Immovable as obstacle:
            if most_steps < Effort.most_steps and self.steps - began >= most_steps / 2:
                self.steps = max(self.steps, began + int(steps_left) + 1)
            elif len(cells) > 1:
                self._alone.update(cells)
            else:
                self._fail(cells, obstacle)
            return
        for cell, estimate in zip(cells, found, strict=True):
            if estimate is None:
                self._alone.add(cell)
            else:
                self._store(cell, estimate)

    def _can_join(self, cell: Cell) -> bool:
        try:
            return self._is_near(cell) and self.change(cell).log_ratio() is not None
        except SensitivityError:
            return False

    def _fail(self, cells: list[Cell], obstacle: Immovable) -> None:
        self._failed.update(cells)
        reason = f"the draws cannot be moved, as {obstacle}; {obstacle.remedy}"
        if isinstance(obstacle, Unweighed):
            reason = f"the likelihood may peak far beyond the draws, and {obstacle}"
        for cell in cells:
            self.unsettled[cell] = reason

    def _store(self, cell: Cell, found: Estimate) -> None:
        """Pool with earlier runs. Reweighted figures were chosen for being close, so they go."""
        repeats = len(self.setting.functionals.statistics)
        if np.isinf(found.mcse).any():
            self.unsettled[cell] = _NOT_RECOMPUTED
            self._failed.add(cell)
        for name, figures in stored_figures(self.group):
            old, old_error = (
                self.group[own].values[cell.prior, :, cell.edit] for own in (name, f"{name}_mcse")
            )
            new, error = (
                np.concatenate([own[:, figures]] * repeats) for own in (found.value, found.mcse)
            )
            if self.status[cell] == EditStatus.MOVED:
                share = np.nan_to_num(error**2 / (old_error**2 + error**2))
                new = np.where(share > 0, share * old + (1 - share) * new, new)
                error = error * np.sqrt(1 - share)
            # Without moved draws of a quantity, only what was safely reweighted stands.
            kept = np.isinf(error) & (self.status[cell] == EditStatus.REWEIGHTED)
            old[:], old_error[:] = np.where(kept, old, new), np.where(kept, old_error, error)
        self.status[cell] = EditStatus.MOVED
        self._runs[cell] += 1
        self._first.discard(cell)


def _needs(group: xr.Dataset) -> Floats:
    """(queue, 2, edit, prior): the largest shift that wants more draws, or else -1; and 1 where a
    decision is at stake."""
    found = Reaches.of(group)
    usable = group["draws_reliable"].values[found.rows].astype(bool)
    sensitive = found.beyond.any(axis=(0, 1))
    size = np.where(found.untrusted, np.inf, np.nan_to_num(found.size))
    quoted = np.where(found.beyond, size, 0).max(axis=(0, 1), initial=0)
    near = found.open_ | found.reweighted & (size + WEIGHTED_ERRORS * found.error > ROBUST_MARGIN)
    open_ = (near & ((found.error > TIE_ERROR) | found.rough) | found.untrusted) & ~sensitive
    open_ = (open_ | found.at_stake) & usable
    imprecise = found.beyond & (size == quoted) & (found.error > ROUGH_SHARE * size)
    larger = (imprecise | found.rough & (size > quoted)) & sensitive & usable
    needs = np.full((2, 2, group.sizes["edit"], group.sizes["prior"]), -1.0)
    cells = np.ix_(found.edits, found.rows)
    for (largest, deciding), wanted in zip(needs, (open_, larger), strict=True):
        largest[cells] = np.where(wanted, size, -1).max(axis=(1, 3), initial=-1)
        deciding[cells] = (wanted & found.at_stake).any(axis=(1, 3))
    return needs
