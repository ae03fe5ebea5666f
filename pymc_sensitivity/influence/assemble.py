"""From estimated rows to the `sensitivity` group."""

import json
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.influence.edits import EDITS
from pymc_sensitivity.influence.estimators.expansion import CURVE_POINTS
from pymc_sensitivity.influence.estimators.functionals import statistic_name
from pymc_sensitivity.influence.plan import Plan
from pymc_sensitivity.influence.rows import Rows
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.results.reasons import joined_by_element
from pymc_sensitivity.results.schema import COORDINATES, STATISTICS, VARIABLES
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.batch_moments import Spread
from pymc_sensitivity.stats.convergence import mixing_doubts
from pymc_sensitivity.stats.doubts import reasons
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.thresholds import FEWEST_EVENTS, LARGEST_DRAW_SHARE

DOMINATED = "one draw dominates the quantity's variance, which may be infinite"
IN_TAIL = "the norm is dominated by a tail that the draws do not reach"
UNRESOLVED = "the basis has not converged: the posterior or the quantity is too jagged"
OVERFLOW = "the posterior lies too far into the prior's tail for the norm to be computed"


def assemble(setting: Setting, plans: list[Plan], rows: Rows) -> xr.Dataset:
    """Put the rows in the quantities' units, and say which can be trusted."""
    functionals, targets = setting.functionals, setting.targets
    estimates, units = rows.estimates, functionals.units
    repeats = len(functionals.statistics)
    norm = estimates.norm[:, 1:] * units
    # In place, since the curves are most of the result.
    influence, influence_mcse = estimates.curve[:, 1:], estimates.curve_mcse[:, 1:]
    influence *= units[:, None]
    influence_mcse *= units[:, None]
    if functionals.units_error.any():
        np.hypot(influence_mcse, influence * functionals.units_error[:, None], out=influence_mcse)
    heights = np.abs(influence)
    peak = np.fmax(heights, 0, out=heights).argmax(axis=2)[..., None]
    del heights
    points = map(_curve_points, plans, rows.by_plan(plans))
    z, prior_density = np.hstack([np.empty((2, 0, CURVE_POINTS)), *points])
    texts: dict[str, list[str]] = {name: [] for name in ("prior", *COORDINATES)}
    texts |= _quantity_descriptions(setting)
    for plan in plans:
        for name, own in plan.descriptions(setting.fit).items():
            texts[name] += own
    continuous = np.array(texts["measure"], object) == "continuous"
    gross_error = np.abs(np.take_along_axis(influence, peak, axis=2))[..., 0]
    values = {
        "norm": norm,
        "norm_mcse": np.hypot(estimates.norm_mcse[:, 1:] * units, norm * functionals.units_error),
        "gross_error": gross_error,
        "gross_error_mcse": np.take_along_axis(influence_mcse, peak, axis=2)[..., 0],
        "gross_error_is_lower_bound": (peak[..., 0] % (CURVE_POINTS - 1) == 0)
        & continuous[:, None],
        **_trust(setting, rows, gross_error),
        "influence": influence,
        "influence_mcse": influence_mcse,
        "edit_shift": _repeated(rows.edits.shift, repeats),
        "edit_shift_mcse": _repeated(rows.edits.mcse, repeats),
        "edit_status": rows.edits.status,
        "z": z,
        "prior_density": prior_density,
        "posterior_density": np.maximum(estimates.curve[:, 0], 0) * prior_density,
        **{f"posterior_{name}": np.tile(getattr(targets, name), repeats) for name in STATISTICS},
    }
    texts |= {"constraint": list(rows.constraint), "estimator": list(rows.estimator)}
    texts |= {"edit": list(EDITS), "statistic": list(STATISTICS)}
    return xr.Dataset(
        {name: (dims, values[name]) for name, dims in VARIABLES.items()},
        {name: (COORDINATES.get(name, name), np.array(t, object)) for name, t in texts.items()},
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
        "quantity_statistic": [name for name in names for _ in elements],
    }


def _curve_points(plan: Plan, rows: Rows) -> Floats:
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


def _trust(setting: Setting, rows: Rows, gross_error: Floats) -> dict[str, Any]:
    of_draws, of_norms = _quantity_doubts(setting)
    estimates, usable = rows.estimates, np.isfinite(setting.functionals.units)
    # A curve overflows before its norm does.
    overflow = ~np.isfinite(estimates.norm[:, 1:] + estimates.norm_mcse[:, 1:] + gross_error)
    overflow &= usable
    overflow &= (rows.spread.sd > 0)[:, None]
    about_draws = [
        reasons([*setting.fit.doubts, *setting.doubts]),
        rows.draws_doubt[:, None],
        np.array(of_draws, object),
    ]
    about_norms = [
        rows.doubt[:, None],
        np.array(of_norms, object),
        *(
            np.array(["", text], object)[failed.astype(int)]
            for failed, text in (
                (estimates.in_tail[:, 1:] & usable & ~overflow, IN_TAIL),
                (estimates.unresolved[:, 1:] & usable & ~overflow, UNRESOLVED),
                (overflow, OVERFLOW),
            )
        ),
    ]
    reason = joined_by_element(*about_draws, *about_norms)
    draws_reliable = joined_by_element(*about_draws) == ""
    return {"reliable": reason == "", "reason": reason, "draws_reliable": draws_reliable}


def _quantity_doubts(setting: Setting) -> tuple[list[str], list[str]]:
    """For each column, what is wrong with its draws, and what with its norms alone."""
    values, usable = setting.quantities.values, setting.targets.usable
    standard = setting.targets.standard
    mixing = mixing_doubts(standard, Spread.of(standard, setting.batches), setting.fit.n_chains)
    of_draws = [doubt and f"{doubt} for the quantity" for doubt in mixing]
    for at in np.flatnonzero(~usable).tolist():
        finite = np.isfinite(values[:, at]).all()
        of_draws[at] = f"the quantity is {'constant over the draws' if finite else 'not finite'}"

    columns, of_norms = setting.columns[:, 1:], []
    low, high = columns.min(axis=0), columns.max(axis=0)
    for at, units in enumerate(setting.functionals.units):
        doubt = ""
        at_low, at_high = (int((columns[:, at] == end[at]).sum()) for end in (low, high))
        if not usable[at % len(usable)]:
            pass
        elif not units > 0:
            doubt = "the statistic does not move smoothly: it sits on an atom of the posterior"
        elif at_low + at_high == len(columns) and min(at_low, at_high) < FEWEST_EVENTS:
            doubt = f"it rests on only {min(at_low, at_high)} of the draws"
        elif max(-low[at], high[at]) ** 2 > LARGEST_DRAW_SHARE * len(columns):
            doubt = DOMINATED
        of_norms.append(doubt)
    return of_draws * len(setting.functionals.statistics), of_norms
