"""The posterior along one constant of the model, and the value at which a decision flips."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_sensitivity.alternatives.engine import Engine, Refit
from pymc_sensitivity.alternatives.limits import refuse_many
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.path import Path, PathShifts
from pymc_sensitivity.alternatives.tipping_value import TippingSearch
from pymc_sensitivity.alternatives.value_change import Constant, as_numbers, find_constant
from pymc_sensitivity.alternatives.what_if import compared
from pymc_sensitivity.arguments import checked
from pymc_sensitivity.decision import Decision
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.quantities import select_quantities
from pymc_sensitivity.progress import progress
from pymc_sensitivity.results.builder import Kind, stamp
from pymc_sensitivity.results.names import not_among
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import reasons
from pymc_sensitivity.stats.monte_carlo import Estimate, stacked

DEFAULT_VALUES, MOST_VALUES = 21, 500
#: By default a positive number is divided and multiplied by this. Others move so many steps.
FACTOR, STEPS = 10.0, 3.0


@checked
def sweep(
    idata: Any,
    along: str,
    values: ArrayLike | None = None,
    *,
    model: Any = None,
    decisions: Mapping[str, Decision] | None = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    quantities: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    refit: Refit = False,
    sample_kwargs: Mapping[str, Any] | None = None,
    random_seed: int | None = 0,
    progressbar: bool = True,
) -> xr.Dataset:
    """Follow the posterior along one number, and find the value at which each decision flips.

    Parameters
    ----------
    idata : InferenceData or DataTree
    along : str
        A hyperparameter such as ``"tau.sigma"``, a ``pm.Data``, or one element of either.
    values : array_like, optional
        From 2 to 500 values. By default there are 21: from 0 to 1 for a weight, from a tenth to
        ten times a positive number, and three of the prior's scales to each side of a location.
    model, decisions, var_names, filter_vars, coords, quantities : optional
        As in `what_if`.
    prob, refit, sample_kwargs, random_seed, progressbar : optional
        As in `what_if`.

    Returns
    -------
    Dataset
        The variables of `what_if`, over `value` in place of `alternative`. Over `quantity`,
        `tipping_value` is where a decision flips, nearest the nominal value, and NaN where none
        does. Draws are added until `tipping_value_mcse` is under 2% of the range.
        `tipping_reason` is empty unless that finding is in doubt.

    Examples
    --------
    >>> better = {"better": pms.Decision(model["g1"] > model["g2"], probability=0.9)}
    >>> result = pms.sweep(idata, "mu.sigma", decisions=better, model=model)
    >>> pms.summary(result)
    """
    fit = bind(idata, model)
    engine = Engine(fit, random_seed, refit, sample_kwargs or {})
    constant = _constant(Nominal(fit), along)
    grid = _default_values(constant) if values is None else _given_values(values)
    log = _is_geometric(grid)
    chosen = select_quantities(
        fit,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        quantities=quantities,
        decisions=decisions,
        n_priors=len(grid),
    )
    count = len(chosen.elements)
    refuse_many(len(grid), count, fit.n_rows, "values")
    shifts = PathShifts(fit, chosen, prob)
    with progress("Sweep", 2, progressbar) as advance:
        path = Path(engine, shifts, constant, lambda: advance(0))
        path.cover(grid.tolist())
        advance(1)
        searches = {
            at: TippingSearch(path, at, grid.tolist(), log)
            for at in np.flatnonzero(np.isfinite(chosen.required)).tolist()
        }
        for search in searches.values():
            search.settle()
        none = Estimate(np.nan, np.nan)
        tipping = stacked(
            [searches[at].estimate() if at in searches else none for at in range(count)]
        )
    settings: dict[str, Any] = {"prob": prob, "refit": refit, "random_seed": random_seed}
    settings |= {"along": along, "nominal_value": path.origin, "log": log}
    result = compared(shifts, path.answers(grid.tolist()), settings, drawn=())
    result = result.rename(alternative="value").assign_coords(value=grid)
    result = result.assign(
        tipping_value=("quantity", tipping.value),
        tipping_value_mcse=("quantity", tipping.mcse),
        tipping_reason=("quantity", reasons(tipping.doubts, (count,))),
    )
    return stamp(result, Kind.SWEEP, None)


def _is_geometric(grid: Floats) -> bool:
    """Whether the logarithms are more evenly spaced than the values."""
    if grid[0] <= 0:
        return False
    plain, logs = (np.std(np.diff(x) / np.ptp(x)) for x in (grid, np.log(grid)))
    return bool(logs < plain)


def _constant(nominal: Nominal, along: Any) -> Constant:
    constant = find_constant(nominal, along) if isinstance(along, str) else None
    if constant is None:
        names = [hyper.name for hyper in nominal.constants.hyperparameters]
        raise SensitivityError(
            f"along names a hyperparameter or a pm.Data: {not_among(str(along), names)}"
        )
    if np.ptp(constant.value) > 0:
        example = nominal.constants.elements(constant.whole)[0].label
        raise SensitivityError(
            f"{along!r} holds several different numbers. Name one of them, such as {example!r}."
        )
    return constant


def _given_values(values: ArrayLike) -> Floats:
    numbers = as_numbers(values)
    if numbers is None or numbers.ndim != 1 or not np.isfinite(numbers).all():
        raise SensitivityError(f"values must be a list of finite numbers, not {values!r:.60}.")
    if not 2 <= len(grid := np.unique(numbers)) <= MOST_VALUES:
        raise SensitivityError(
            f"values must hold from 2 to {MOST_VALUES} different numbers, and holds {len(grid):,}. "
            "The tipping value is found between them, so twenty are enough."
        )
    return grid


def _default_values(constant: Constant) -> Floats:
    """A range that suits the constant's support, less any values that the model refuses."""
    (low, high), value = constant.limits, float(constant.value.flat[0])
    if high == 1 or (low == 0 and value == 0):
        grid = np.linspace(0, 1, DEFAULT_VALUES)
    elif low == 0:
        grid = value * FACTOR ** np.linspace(-1, 1, DEFAULT_VALUES)
    else:
        grid = value + constant.step * np.linspace(-STEPS, STEPS, DEFAULT_VALUES)
    # Round values read well in a table, and the nominal one must stay as it is.
    places = 2 - np.floor(np.log10(np.gradient(grid))).astype(int)
    grid = np.array([x if x == value else round(x, n) for x, n in zip(grid, places, strict=True)])
    return _given_values([x for x in grid if constant.allows(x)])
