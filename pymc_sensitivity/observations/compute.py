"""What each observation, or each group of them, does to the results."""

from collections.abc import Mapping
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.alternatives.engine import Refit
from pymc_sensitivity.alternatives.move import Effort
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.shifts import STATISTICS, Shifts
from pymc_sensitivity.arguments import checked
from pymc_sensitivity.decision import Decision
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.fit.bambi import is_bambi_model
from pymc_sensitivity.model.fit.libraries import unwrap
from pymc_sensitivity.model.quantities import select_quantities
from pymc_sensitivity.observations.each_unit import EachUnit, leave_out_each
from pymc_sensitivity.observations.left_out import LeavingEngine
from pymc_sensitivity.observations.overturn import Removal, Search, margins
from pymc_sensitivity.observations.units import read_units
from pymc_sensitivity.progress import progress
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.stats.doubts import Cause, Doubt, reasons
from pymc_sensitivity.stats.monte_carlo import Estimate

#: The most pairs of a unit and a quantity: about 300 MB of results.
MOST_PAIRS = 2_500_000
#: The effective draws of each unit that is moved: as many as a usual refit has.
EFFORT = Effort(effective_draws=1000)
# The default quantities make room for this many times as many units as they would for priors.
_UNITS_A_PRIOR = 20
_PAIR = ("unit", "quantity")


@checked
def data_influence(
    idata: Any,
    *,
    by: Any = None,
    observed: Names = None,
    model: Any = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    quantities: Mapping[str, Any] | None = None,
    decisions: Mapping[str, Decision] | None = None,
    prob: float = 0.95,
    max_moved: int | None = 200,
    refit: Refit = False,
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: int | None = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """Find what leaving out each observation, or each group, does to the results.

    Parameters
    ----------
    idata : InferenceData or DataTree
    by : str, array, Series or dict, optional
        What is left out together: a dimension, a coordinate, a ``pm.Data``, a column of a Bambi
        model's data, or a label for each observation. A dict gives one for each observed variable.
        By default each observation is left out alone.
    observed : str or list of str, optional
        The observed variables or Potentials whose terms are left out. By default, every observed
        variable.
    model : pymc.Model or bambi.Model, optional
        Defaults to the model in context.
    var_names, filter_vars, coords, quantities, decisions : optional
        The quantities of interest, as in `compute_sensitivity`.
    prob : float, default 0.95
        The mass of the central interval from `lower` to `upper`.
    max_moved : int or None, default 200
        The most units for which the draws are moved, the most influential first. Any others that
        need it are marked unreliable.
    refit, sample_kwargs, random_seed, progressbar : optional
        As in `what_if`.

    Returns
    -------
    Dataset
        Over `(unit, quantity)`: the mean's `shift`, and `lower_shift`, `upper_shift` and the like,
        each with an `_mcse`; `mean`, `lower` and `upper` without the unit; `reliable` and `reason`.
        Over `unit`: the `method`. With decisions: `holds`, and for each the `fewest` units found
        to overturn it, which `removed` marks, with the `removed_probability` without them.

    Examples
    --------
    >>> result = pms.data_influence(idata, var_names="mu", model=model)
    >>> pms.summary(result)
    """
    is_count = isinstance(max_moved, Integral) and not isinstance(max_moved, bool)
    if max_moved is not None and not (is_count and max_moved >= 0):
        raise SensitivityError(f"max_moved must be a number of units or None, not {max_moved!r}.")
    fit, given = bind(idata, model), unwrap(model)
    engine = LeavingEngine(fit, random_seed, refit, sample_kwargs or {}, EFFORT)
    units = read_units(Nominal(fit), by, observed, given.data if is_bambi_model(given) else None)
    helpers = margins(decisions) if isinstance(quantities or {}, Mapping) else {}
    chosen = select_quantities(
        fit,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        quantities={**(quantities or {}), **helpers} if helpers else quantities,
        decisions=decisions,
        n_priors=len(units) // _UNITS_A_PRIOR,
    )
    if len(units) * len(chosen.elements) > MOST_PAIRS:
        raise SensitivityError(
            f"{len(units):,} units and {len(chosen.elements):,} quantities make more than "
            f"{MOST_PAIRS:,} pairs. Choose fewer quantities, or group the observations with by."
        )
    shifts = Shifts(fit, chosen, prob)
    each = leave_out_each(units, shifts, engine, max_moved, progressbar)
    removals = [Removal(np.zeros(0, int))] * len(chosen.elements)
    decided = np.flatnonzero(np.isfinite(chosen.required))
    with progress("Decisions", len(decided), progressbar) as advance:
        search = Search(units, shifts, engine, each, lambda: advance(0))
        for at in decided.tolist():
            removals[at] = search.fewest(at)
            advance(1)
    if helpers:
        kept = np.array([element.variable not in helpers for element in chosen.elements])
        each, shifts = each.narrowed(kept), shifts.of_some(kept)
        chosen, removals = shifts.quantities, list(compress(removals, kept))
    variables = _variables(shifts, each)
    if len(decided):
        variables |= _decisions(shifts, variables["mean"][1], removals)
    labels = {
        "unit": np.array(units.labels, object),
        "unit_size": ("unit", units.sizes),
    }
    noun = "observation" if by is None else "group"
    return build_result(
        Kind.DATA_INFLUENCE,
        variables,
        labels | chosen.coords(),
        main="shift",
        posterior=fit.posterior,
        settings={"prob": prob, "unit": noun, "refit": refit, "random_seed": random_seed},
        quantities_left_out=chosen.left_out,
        predictions=chosen.predictions(),
        not_assessed=units.not_assessed,
    )


def _variables(shifts: Shifts, each: EachUnit) -> dict[str, Any]:
    nominal, variables = shifts.nominal_estimate(), dict[str, Any]()
    # The reasons have been joined unit by unit, so only their text is left.
    doubts = (Doubt(Cause.NOT_COMPUTED, each.reason),)
    for at, name in enumerate(STATISTICS):
        before = Estimate(nominal.value[:, at], nominal.mcse[:, at])
        shift = Estimate(each.shift[..., at], each.shift_mcse[..., at], doubts)
        variables["shift" if name == "mean" else f"{name}_shift"] = _PAIR, shift
        variables[f"posterior_{name}"] = "quantity", before
        if name in ("mean", "lower", "upper"):
            variables[name] = _PAIR, before.value + shift.value
    return variables | {
        "mean_mcse": (_PAIR, each.mean_mcse),
        "posterior_reason": ("quantity", reasons(nominal.doubts, shifts.events.shape)),
        "method": ("unit", each.method),
    }


def _decisions(shifts: Shifts, mean: Any, removals: list[Removal]) -> dict[str, Any]:
    required, removed = shifts.quantities.required, np.zeros(mean.shape, bool)
    for at, removal in enumerate(removals):
        removed[removal.units, at] = True
    figures = np.array([(one.probability, one.mcse) for one in removals]).T
    return {
        "holds": (_PAIR, np.isnan(required) | (mean >= required)),
        "posterior_holds": ("quantity", np.isnan(required) | (shifts.nominal[:, 0] >= required)),
        "fewest": ("quantity", [len(one.units) if one.overturns else np.nan for one in removals]),
        "removed": (_PAIR, removed),
        "removed_count": ("quantity", removed.sum(axis=0)),
        "removed_probability": ("quantity", Estimate(*figures)),
        "removed_reason": ("quantity", np.array([one.reason for one in removals], object)),
    }
