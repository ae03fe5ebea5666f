"""From estimated rows to the `sensitivity` group."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.influence.edits import EDITS
from pymc_sensitivity.influence.estimators.expansion import CURVE_POINTS
from pymc_sensitivity.influence.estimators.functionals import Functionals, statistic_name
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.rows import PriorRows
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.results.schema import (
    COORDINATES,
    PROBABILITY_VARIABLES,
    STATISTICS,
    VARIABLES,
)
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.doubts import Cause, Doubt, caused_by, end_to_end, is_doubted
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.monte_carlo import Estimate, batch_means_error
from pymc_sensitivity.stats.reweight import PROBABILITY, PROBIT
from pymc_sensitivity.stats.usable import moment_doubts

ON_ATOM = "the statistic does not move smoothly: it sits on an atom of the posterior"
IN_TAIL = "the norm is dominated by a tail that the draws do not reach"
UNRESOLVED = "the basis has not converged: the posterior or the quantity is too jagged"
OVERFLOW = "the posterior lies too far into the prior's tail for the norm to be computed"

#: Where the figures of `EditShifts` are stored.
_FIGURES: dict[str, slice | int] = {
    "edit_shift": slice(len(STATISTICS)),
    "edit_probability": PROBABILITY,
    "edit_probit_shift": PROBIT,
}


def assemble(
    setting: Setting, plans: list[Plan], rows: PriorRows, conflict: xr.Dataset, **attrs: Any
) -> xr.Dataset:
    """Put the rows in the quantities' units, and say which can be trusted."""
    functionals, targets = setting.functionals, setting.targets
    estimates, units = rows.estimates, functionals.units
    repeats = len(functionals.statistics)
    norm = estimates.norm[:, 1:] * units
    # In place, since the curves are most of the result.
    influence, influence_mcse = estimates.curve[:, 1:], estimates.curve_mcse[:, 1:]
    influence *= units[:, None]
    influence_mcse *= units[:, None]
    peak = np.empty((*norm.shape, 1), int)
    for run in chunks(len(norm), norm.shape[1] * CURVE_POINTS):
        if functionals.units_error.any():
            of_units = influence[run] * functionals.units_error[:, None]
            np.hypot(influence_mcse[run], of_units, out=influence_mcse[run])
        peak[run, :, 0] = np.fmax(np.abs(influence[run]), 0).argmax(axis=2)
    points = map(_curve_points, plans, rows.by_plan(plans))
    z, prior_density = np.hstack([np.empty((2, 0, CURVE_POINTS)), *points])
    texts: dict[str, list[str]] = {name: [] for name in ("prior", *COORDINATES)}
    texts |= _quantity_descriptions(setting)
    for plan in plans:
        for name, own in plan.descriptions(setting.fit).items():
            texts[name] += own
    continuous = np.array(texts["measure"], object) == "continuous"
    gross_error = np.abs(np.take_along_axis(influence, peak, axis=2))[..., 0]
    of_draws, of_norms = (
        _draws_doubts(setting, *rows.doubts),
        _norm_doubts(setting, rows, gross_error),
    )
    norm_mcse = np.hypot(estimates.norm_mcse[:, 1:] * units, norm * functionals.units_error)
    of_edits = _sparing_events(setting, of_draws)
    layout = VARIABLES | (PROBABILITY_VARIABLES if targets.events.size else {})
    shifts, errors = (_repeated(own, repeats) for own in (rows.edits.shift, rows.edits.mcse))
    values = {
        "norm": Estimate(norm, norm_mcse, (*of_draws, *of_norms)),
        "gross_error": Estimate(
            gross_error, np.take_along_axis(influence_mcse, peak, axis=2)[..., 0]
        ),
        "gross_error_is_lower_bound": (peak[..., 0] % (CURVE_POINTS - 1) == 0)
        & continuous[:, None],
        "draws_reliable": ~is_doubted(of_edits, norm.shape),
        "judged_without_norm": np.tile(targets.is_event | ~targets.moments[:, 1], repeats)
        & ~is_doubted((*of_edits, *rows.doubts), norm.shape),
        "influence": Estimate(influence, influence_mcse),
        **{
            name: Estimate(shifts[..., figures], errors[..., figures])
            for name, figures in _FIGURES.items()
            if name in layout
        },
        "edit_status": rows.edits.status,
        "edit_description": rows.edits.description,
        "unsettled": np.full(rows.edits.status.shape, "", object),
        "shift_unit": np.tile(targets.unit, repeats),
        "z": z,
        "prior_density": prior_density,
        "posterior_density": np.maximum(estimates.curve[:, 0], 0) * prior_density,
        **{f"posterior_{name}": np.tile(getattr(targets, name), repeats) for name in STATISTICS},
        "posterior_mean_mcse": np.tile(_mean_errors(setting), repeats),
    }
    texts |= {"constraint": list(rows.constraint), "estimator": list(rows.estimator)}
    texts |= {"edit": list(EDITS), "statistic": list(STATISTICS)}
    group = build_result(
        Kind.SENSITIVITY,
        {name: (layout[name], value) for name, value in values.items()}
        | {
            str(name): (tuple(map(str, own.dims)), own.values)
            for name, own in conflict.variables.items()
        },
        {name: (COORDINATES.get(name, name), np.array(t, object)) for name, t in texts.items()}
        | {"decision_probability": ("quantity", np.tile(setting.quantities.required, repeats))},
        main="norm",
        posterior=setting.fit.posterior,
        **attrs,
    )
    # In the stored order.
    return group[list(dict.fromkeys([*layout, *group.coords, *conflict.variables]))]


def _mean_errors(setting: Setting) -> Floats:
    batches, values = setting.batches, setting.quantities.values
    errors = batch_means_error(batches.sums(values) / batches.sizes[:, None])
    # An event may hold in one more draw, or in one fewer.
    return np.hypot(errors, setting.targets.is_event / len(values))


def stored_figures(group: xr.Dataset) -> list[tuple[str, slice | int]]:
    """The variables that hold the edits' figures, each with the figures that it holds."""
    return [(name, figures) for name, figures in _FIGURES.items() if name in group]


def edit_doubts(setting: Setting) -> tuple[Doubt, ...]:
    """What spoils the edits of every prior."""
    return _sparing_events(setting, _draws_doubts(setting))


def _sparing_events(setting: Setting, doubts: tuple[Doubt, ...]) -> tuple[Doubt, ...]:
    """An event that held in every draw has no norm, but edits can still be judged by it."""
    events = np.tile(setting.targets.is_event, len(setting.functionals.statistics))
    return tuple(
        replace(doubt, text=np.where(events, "", doubt.text))
        if doubt.cause is Cause.CONSTANT
        else doubt
        for doubt in doubts
    )


def _repeated(shifts: Floats, repeats: int) -> Floats:
    return shifts if repeats == 1 else np.concatenate([shifts] * repeats, axis=1)


def _quantity_descriptions(setting: Setting) -> dict[str, list[str]]:
    names = [statistic_name(statistic) for statistic in setting.functionals.statistics]
    elements = setting.quantities.elements
    return {
        "quantity": [
            e.label if n == "mean" else f"{n}({e.label})" for n in names for e in elements
        ],
        "quantity_variable": [e.variable for e in elements] * len(names),
        "quantity_index": [json.dumps(e.index) for e in elements] * len(names),
        "quantity_kind": setting.quantities.kinds * len(names),
        "quantity_role": setting.quantities.roles * len(names),
        "quantity_statistic": [name for name in names for _ in elements],
    }


def _curve_points(plan: Plan, rows: PriorRows) -> Floats:
    """(2, row, point): where the curves stand in each prior's own units, and its density there."""

    def in_units(marginal: Marginal, scores: Floats) -> Floats:
        known = np.nan_to_num(scores.T)
        z = known if marginal.discrete else marginal.value(known)
        return np.where(np.isnan(scores), np.nan, [z.T, np.exp(marginal.logpdf(z)).T])

    scores, block, parts = rows.estimates.score, plan.block, []
    if plan.pooled_label is not None and block.pool is not None:
        parts.append(in_units(block.pool.noise.marginal, scores[:1]))
    if len(plan.elements):
        parts.append(in_units(block.elements.marginal.take(plan.elements), scores[len(parts) :]))
    return np.hstack(parts)


def _draws_doubts(setting: Setting, *of_rows: Doubt) -> tuple[Doubt, ...]:
    """What is wrong with the draws themselves, which spoils the edits as well as the norms."""
    own = caused_by(setting.quantities.doubts, Cause.NOT_FINITE, Cause.CONSTANT, Cause.MIXING)
    quantity = np.arange(len(setting.functionals.units)) % len(setting.quantities.elements)
    return (
        *setting.fit.doubts,
        *caused_by(of_rows, Cause.MIXING),
        *(doubt.at(quantity) for doubt in own),
    )


def _norm_doubts(setting: Setting, rows: PriorRows, gross_error: Floats) -> tuple[Doubt, ...]:
    """What is wrong with the norms and curves alone."""
    estimates, functionals = rows.estimates, setting.functionals
    smooth, usable = functionals.units > 0, np.isfinite(functionals.units)
    on_atom = np.tile(functionals.usable, len(functionals.statistics)) & ~smooth
    # A curve overflows before its norm does.
    overflow = ~np.isfinite(estimates.norm[:, 1:] + estimates.norm_mcse[:, 1:] + gross_error)
    overflow &= usable & (rows.spread.sd > 0)[:, None]
    computed = usable & ~overflow
    return (
        *caused_by(rows.doubts, Cause.SUPPORT, Cause.UNREACHED),
        Doubt.where(on_atom, Cause.NOT_COMPUTED, ON_ATOM),
        *_moment_doubts(setting),
        Doubt.where(estimates.in_tail[:, 1:] & computed, Cause.UNREACHED, IN_TAIL),
        Doubt.where(estimates.unresolved[:, 1:] & computed, Cause.RESOLUTION, UNRESOLVED),
        Doubt.where(overflow, Cause.NOT_COMPUTED, OVERFLOW),
    )


def _moment_doubts(setting: Setting) -> tuple[Doubt, ...]:
    repeats, count = len(setting.functionals.statistics), len(setting.quantities.elements)
    runs = setting.quantities.runs(setting.fit.n_rows * repeats)
    places = np.arange(repeats * count).reshape(repeats, count)
    parts = []
    for run in runs:
        values, usable = setting.quantities.values[:, run], setting.targets.usable[run]
        own = setting.functionals
        if len(runs) > 1:
            own = Functionals.of(values, usable, own.statistics, setting.batches)
        parts.append(moment_doubts(np.where(own.units > 0, own.columns(values)[:, 1:], 0)))
    found = end_to_end(parts, [slice(run.start * repeats, run.stop * repeats) for run in runs])
    order = np.argsort(np.concatenate([places[:, run].ravel() for run in runs]))
    return tuple(doubt.at(order) for doubt in found)
