"""What leaving out each unit does: the screen's figures, and the engine's wherever they matter."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.alternatives.shifts import Effect, Shifts
from pymc_sensitivity.observations.left_out import LeavingEngine, LeftOut
from pymc_sensitivity.observations.own_effects import OwnEffects
from pymc_sensitivity.observations.screen import screen
from pymc_sensitivity.observations.units import Units
from pymc_sensitivity.progress import progress
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import by_columns, chunks
from pymc_sensitivity.stats.doubts import Cause, Doubt, Texts, reasons
from pymc_sensitivity.stats.thresholds import EVEN_ENOUGH, LEADING_UNITS

SCREENED = "screened"


@dataclass(frozen=True)
class EachUnit:
    """Arrays are (unit, quantity, statistic), or have the first of those axes."""

    shift: Floats
    shift_mcse: Floats
    #: (unit, quantity)
    mean_mcse: Floats
    reason: Texts
    method: Texts
    bounding: Bools

    def record(self, unit: int, effect: Effect, kept: Bools | slice = slice(None)) -> None:
        """The engine's figures for one unit, and for some or all of the quantities."""
        self.shift[unit, kept] = effect.shift.value[kept]
        self.shift_mcse[unit, kept] = effect.shift.mcse[kept]
        self.mean_mcse[unit, kept] = effect.mean_mcse[kept]
        self.reason[unit, kept] = reasons(effect.shift.doubts, effect.mean_mcse.shape)[kept]

    def narrowed(self, kept: Bools) -> Self:
        """For some of the quantities. It overwrites these arrays, which are too large to copy."""

        def packed(array: Any) -> Any:
            for run in chunks(len(array), array[0].size):
                array[run, : kept.sum()] = array[run][:, kept]
            return array[:, : kept.sum()]

        names = ("shift", "shift_mcse", "mean_mcse", "reason")
        return replace(self, **{name: packed(getattr(self, name)) for name in names})


def leave_out_each(
    units: Units, shifts: Shifts, engine: LeavingEngine, max_moved: int | None, progressbar: bool
) -> EachUnit:
    rough, nominal = screen(units, shifts), shifts.nominal_estimate()
    shape = rough.shift.shape[:2]
    found = EachUnit(
        rough.shift,
        rough.mcse,
        np.hypot(rough.mcse[..., 0], nominal.mcse[:, 0]),
        np.tile(reasons(nominal.doubts, shape[1:]), (len(units), 1)),
        np.full(len(units), SCREENED, object),
        rough.bounding,
    )
    order = np.argsort(-_sizes(rough.shift, shifts), kind="stable")
    wanted = ~rough.stands[order] | (np.arange(len(units)) < LEADING_UNITS)
    wanted |= engine.refit == "always"
    redrawable = shifts.quantities.redrawable
    moves, far, own = 0, False, OwnEffects(units)
    with progress("Units", int(wanted.sum()), progressbar) as advance:
        for turn in (order[wanted], order[~wanted]):
            for unit, change in _changes(units, turn, rough.bounding):
                # Each has random numbers of its own, so that their errors are independent.
                seeded, alternative = engine.reseeded(unit), Alternative.of([change])
                plain = rough.stands[unit] and seeded.reweighted(alternative).weights_hold
                answer = None if plain else _integrated(own, change, seeded, shifts)
                if answer is None and (max_moved is None or moves < max_moved):
                    answer = seeded.answer(alternative, shifts.precise, lambda: advance(0))
                    moves += answer.method is not Method.REWEIGHTED or not answer.weights_hold
                elif answer is None:
                    answer = _unmoved(seeded.reweighted(alternative), max_moved)
                found.method[unit] = answer.method.value
                found.record(unit, shifts.of(answer))
                if answer.fit is not None and answer.weights_hold and not redrawable.all():
                    # What cannot follow new draws keeps the weights' figures, which are safe.
                    found.record(unit, shifts.of(seeded.reweighted(alternative)), ~redrawable)
                far = far or seeded.reaches_far_peak(answer.alternative.changes)
                advance(1)
            # Where a far mode has weight, even weights prove nothing, so all units have a turn.
            if not far:
                break
    # A probability has no interval.
    found.shift[:, shifts.events, 1:] = found.shift_mcse[:, shifts.events, 1:] = np.nan
    found.shift[:, shifts.events, 0] = found.shift[:, shifts.events, 0].round(12)  # Mere rounding.
    return found


def _integrated(
    own: OwnEffects, change: LeftOut, engine: LeavingEngine, shifts: Shifts
) -> Answer | None:
    """By reweighting with the unit's own effects integrated out, if it has any and that serves."""
    if shifts.quantities.redrawable.all() and engine.refit != "always":
        for alternative in own.alternatives(change, np.random.default_rng(engine.random_seed)):
            answer = engine.reweighted(alternative)
            assert answer.weights is not None
            if answer.is_enough(shifts.precise):
                return answer
            if answer.weights.efficiency[0] > EVEN_ENOUGH:
                break  # A finer lattice has little left to mend.
    return None


def _changes(units: Units, chosen: Ints, bounding: Bools) -> Iterator[tuple[int, LeftOut]]:
    fit = units.nominal.fit
    for run in chunks(len(chosen), fit.n_rows):
        terms = units.reader(chosen[run])(fit, np.arange(fit.n_rows))
        for unit, own in zip(chosen[run].tolist(), terms.T, strict=True):
            yield unit, LeftOut(units, np.array([unit]), own.copy(), bounding[unit])


def _sizes(shift: Floats, shifts: Shifts) -> Floats:
    """Each unit's largest shift of a centre, in sds; infinite if its weights overflowed."""
    has_mean = ~np.isnan(shifts.nominal[:, 0])
    centre = np.abs(np.where(has_mean, shift[..., 0], shift[..., 3]))
    with np.errstate(all="ignore"):
        sd = by_columns(lambda some: some.std(axis=0), shifts.quantities.values)
        return np.asarray(
            np.nan_to_num(centre[:, sd > 0] / sd[sd > 0], nan=np.inf).max(1, initial=0)
        )


def _unmoved(answer: Answer, max_moved: int | None) -> Answer:
    text = f"its draws were not moved, as max_moved is {max_moved}"
    doubt = Doubt.where(not answer.weights_hold, Cause.NOT_COMPUTED, text)
    return replace(answer, doubts=(*answer.doubts, doubt))
