"""How predictions change under another prior, another likelihood or an approximation."""

import json
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_sensitivity.alternatives.alternative import Alternative, read_alternatives
from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.alternatives.engine import Engine
from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.new_data import data_replacements
from pymc_sensitivity.model.quantities import known_dims
from pymc_sensitivity.predictive.densities import CURVES, DensityGrids, Table, joined
from pymc_sensitivity.predictive.influence import predictive_influence
from pymc_sensitivity.predictive.moved_draws import held_answers
from pymc_sensitivity.predictive.outcome import NotPredictable, Outcome
from pymc_sensitivity.predictive.result import predictive_group
from pymc_sensitivity.predictive.rivals import (
    as_rival,
    sampling_quality,
)
from pymc_sensitivity.progress import progress
from pymc_sensitivity.results.elements import Grid
from pymc_sensitivity.results.schema import PREDICTIVE_GROUP
from pymc_sensitivity.results.selection import (
    Coords,
    Element,
    FilterVars,
    Names,
    Selector,
    as_list,
    elements_of,
    match_names,
)
from pymc_sensitivity.results.trace import set_group
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.convergence import batches_for
from pymc_sensitivity.stats.doubts import Doubt
from pymc_sensitivity.stats.monte_carlo import Batches, batch_numbers

MOST_ALTERNATIVES = 50
#: Alternatives times draws, each of which has some twenty weights.
MOST_WEIGHTS = 500_000
MOST_OBSERVATIONS = 200_000
#: The most numbers that the stored curves may hold: 400 MB.
MOST_CURVE_VALUES = 50_000_000
MOST_PAIRS = 2_000_000
# Beyond this many observations the default grid is halved.
MANY_OBSERVATIONS = 2000
FEWEST_POINTS, MOST_POINTS = 17, 1025


@checked
def compute_predictive_sensitivity(
    idata: Any,
    alternative: Any,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    data: Mapping[str, ArrayLike] | None = None,
    locations: ArrayLike | None = None,
    prior_var_names: Names = None,
    points: int | None = None,
    curves: bool = True,
    random_seed: int | None = 0,
    model: Any = None,
    extend_inferencedata: bool = True,
    progressbar: bool = True,
) -> Any:
    """Compare the posterior predictive density of each observation with an alternative's.

    Gives the integral ``l1`` and the supremum ``sup`` of their absolute difference, a bound on
    each, and the Kullback-Leibler divergence ``kl`` (Kim, Berliner and Kim, equations 2 and 6).

    Parameters
    ----------
    idata : InferenceData or DataTree
        The nominal fit.
    alternative : mapping, tuple, "laplace", or a list or a named dict of these
        New priors as in `what_if`; a second fit as ``(trace, model)``; or the Gaussian
        approximation at the posterior's mode.
    var_names, filter_vars : optional
        The variables to predict: by default the observed ones. One that was added to the model
        after sampling, such as ``gp.conditional``, may be named too.
    coords : mapping, optional
        Selects observations. With `data`, it labels the new ones, as in ``pm.set_data``.
    data : mapping, optional
        New values of ``pm.Data`` predictors. The model is left as it is.
    locations : array_like, optional
        One or two coordinates of each observation, against which `plot_predictive` draws.
    prior_var_names : optional
        The priors whose influence function on the predictive density is wanted. By default, those
        that the alternatives change; ``[]`` for none.
    points : int, optional
        Nodes of each density's grid: 65, or 33 beyond 2,000 observations.
    curves : bool
        Whether to store the densities as well as the distances.
    random_seed : int, optional
        For moved and Laplace draws, for variables that must be simulated, and for the grids.
    model : pymc.Model or bambi.Model, optional
        Defaults to the model in context.
    extend_inferencedata : bool
        Whether to add the group ``predictive_sensitivity`` to `idata`, or to return it alone.
    progressbar : bool
        Whether to show progress on long work.

    Examples
    --------
    >>> result = pms.compute_predictive_sensitivity(
    ...     idata, {"tau": pm.HalfNormal.dist(1)}, model=model, extend_inferencedata=False
    ... )
    >>> bool((result["l1"] <= result["l1_bound"]).all())
    True
    """
    if data is not None and not (isinstance(data, Mapping) and data):
        raise SensitivityError('data maps names of pm.Data to new values, as in {"x": [0, 1]}.')
    if coords is not None and not isinstance(coords, Mapping):
        raise SensitivityError('coords maps dimensions to labels, as in {"site": ["a", "b"]}.')
    fit, rng, data = bind(idata, model), np.random.default_rng(random_seed), data or {}
    selector = _selector(fit, var_names, filter_vars, None if data else coords)
    outcomes, skipped = _outcomes(fit, selector.variables, data, rng)
    chosen = [_positions(outcome, selector, coords, bool(data)) for outcome in outcomes]
    total = sum(map(len, chosen))
    points = _checked_points(points, total)
    _refuse_size(total, 1, points * curves)
    elements = _elements(outcomes, chosen, coords, bool(data))
    places = _checked_locations(locations, total)

    alternatives = read_alternatives(fit, alternative, laplace=True)
    _refuse_alternatives(alternatives, fit.n_rows, [outcome.name for outcome in outcomes])
    _refuse_size(total, len(alternatives), points * curves)
    answers = held_answers(Engine(fit, random_seed), alternatives, progressbar)
    batches, own_batches, doubts = _batches(fit, answers)
    count = min(map(len, [batches, *own_batches]))

    def tables(advance: Callable[[int], None]) -> Iterator[Table]:
        for outcome, positions in zip(outcomes, chosen, strict=True):
            rivals = [
                as_rival(answer, outcome, (batches, own), count, data)
                for answer, own in zip(answers, own_batches, strict=True)
            ]
            grids = DensityGrids(outcome, batch_numbers(batches, count), rivals, points, curves)
            yield from grids.run(positions, advance)

    with progress("Predictive densities", total, progressbar) as advance:
        table = joined(tables(advance), total)
    group = predictive_group(
        _with_simulation_error(table, answers),
        elements,
        answers,
        doubts,
        places,
        posterior=fit.posterior,
        settings={"points": points, "new_data": list(data), "random_seed": random_seed},
        not_assessed=skipped,
    )
    changed = list(dict.fromkeys(name for a in alternatives for name in a.variables))
    priors = changed if prior_var_names is None else as_list(prior_var_names)
    priors_skipped: dict[str, str] = {}
    if len(priors):
        influence, priors_skipped = predictive_influence(fit, group, outcomes, chosen, priors)
        group = group.merge(influence)
    group.attrs["priors_not_assessed"] = json.dumps(priors_skipped)
    if not extend_inferencedata:
        return group
    set_group(idata, PREDICTIVE_GROUP, group)
    return idata


def _with_simulation_error(table: Table, answers: list[Answer]) -> Table:
    """Its bound on the integral is carried over to the other distances in proportion."""
    error = 2 * np.array([answer.simulation_distance() for answer in answers])
    with np.errstate(all="ignore"):
        share = np.nan_to_num(error / table["l1"], posinf=0)
        errors = {"l1": error, "l1_bound": error, "sup": share * table["sup"]}
        errors["kl"] = 2 * share * table["kl"]
    return table | {
        f"{name}_mcse": np.hypot(table[f"{name}_mcse"], np.nan_to_num(own, posinf=0))
        for name, own in errors.items()
    }


def _refuse_alternatives(
    alternatives: list[Alternative], n_draws: int, predicted: list[str]
) -> None:
    most = int(np.clip(MOST_WEIGHTS // n_draws, 1, MOST_ALTERNATIVES))
    if len(alternatives) > most:
        raise SensitivityError(f"Give from 1 to {most} alternatives with {n_draws:,} draws.")
    if any(one.second_fit and one.second_fit.model is None for one in alternatives):
        raise SensitivityError("A second trace needs its model: pass the pair (trace, model).")
    for change in (change for one in alternatives for change in one.changes):
        if names := [name for name in change.redefines if name in predicted]:
            raise SensitivityError(
                f"{change} gives {names[0]!r} another distribution, and its predictions can be "
                "compared only from a fit of that model: pass the pair (trace, model)."
            )


def _batches(
    fit: Fit, answers: list[Answer]
) -> tuple[Batches, list[Batches], list[tuple[Doubt, ...]]]:
    """Batches of the nominal draws and of each answer's, and each answer's doubts."""
    batches, unmixed = sampling_quality(fit, fit.n_chains)
    weights = [a.weights.values[0] for a in answers if a.weights is not None and a.fit is None]
    if weights:
        weighted = batches_for(np.nan_to_num(np.column_stack(weights)), fit.n_chains)
        batches = min(batches, weighted, key=len)
    own_batches, doubts = [], []
    for answer in answers:
        own, found = batches, (*fit.doubts, unmixed, *answer.doubts, *answer.extrapolation())
        if answer.fit is not None and answer.method is not Method.LAPLACE:
            own, doubt = sampling_quality(answer.fit, answer.n_chains)
            found += (doubt.worded(after=" under the alternative"),)
        own_batches.append(own)
        doubts.append(found)
    return batches, own_batches, doubts


def _selector(fit: Fit, var_names: Names, filter_vars: FilterVars, coords: Coords) -> Selector:
    model = fit.model
    observed = [v.name for v in model.observed_RVs]
    asked = as_list(var_names)
    by_default = all(str(name).startswith("~") for name in asked)
    available = observed if by_default else [*observed, *(v.name for v in model.free_RVs)]
    if not available:
        raise SensitivityError("The model has no observed variable. Name one with var_names.")
    return Selector(available, var_names, filter_vars, coords)


def _outcomes(
    fit: Fit, names: list[str], data: Mapping[str, Any], rng: np.random.Generator
) -> tuple[list[Outcome], dict[str, str]]:
    """The variables to predict, and why any others cannot be."""
    replacements = data_replacements(fit.model, data) if data else {}
    outcomes, skipped = [], {}
    for name in names:
        try:
            outcome = Outcome(fit, name, replacements, rng)
        except NotPredictable as error:
            skipped[name] = str(error)
            continue
        if data and not outcome.is_new:
            skipped[name] = f"the new data do not reach {name!r}"
        else:
            outcomes.append(outcome)
    if not outcomes:
        raise SensitivityError(f"Nothing can be predicted: {'; '.join(skipped.values())}.")
    return outcomes, skipped


def _positions(outcome: Outcome, selector: Selector, coords: Coords, new: bool) -> Ints:
    axes = outcome.fit.axes(outcome.name)
    if new:
        sizes = zip(axes, outcome.shape, strict=True)
        axes = [(dim, pd.Index(_new_labels(dim, size, coords))) for (dim, _), size in sizes]
    return selector.pick(outcome.name, Grid(outcome.name, axes))


def _elements(
    outcomes: list[Outcome], chosen: list[Ints], coords: Coords, new: bool
) -> list[Element]:
    elements: list[Element] = []
    dims: list[str] = []
    for outcome, positions in zip(outcomes, chosen, strict=True):
        axes: dict[str, Any] = dict(outcome.fit.axes(outcome.name))
        dims += axes
        if new:
            axes = dict(zip(axes, outcome.shape, strict=True))
            axes = {dim: _new_labels(dim, size, coords) for dim, size in axes.items()}
        labelled = elements_of(outcome.name, list(axes), axes)
        elements += [labelled[position] for position in positions]
    if coords:
        known = dims if new else [*dims, *known_dims(outcomes[0].fit, [])]
        match_names(list(coords), list(dict.fromkeys(known)), argument="coords")
    return elements


def _new_labels(dim: str, size: int, coords: Coords) -> Any:
    if coords and dim in coords:
        if np.shape(coords[dim]) != (size,):
            raise SensitivityError(f"coords[{dim!r}] must label the {size} new observations.")
        return coords[dim]
    return range(size)


def _checked_points(points: Any, n_observations: int) -> int:
    if points is None:
        return 33 if n_observations > MANY_OBSERVATIONS else 65
    if not (isinstance(points, Integral) and FEWEST_POINTS <= int(points) <= MOST_POINTS):
        raise SensitivityError(
            f"points must be an integer from {FEWEST_POINTS} to {MOST_POINTS}, not {points!r}."
        )
    return int(points) | 1  # Odd, so that every second node makes a rule too.


def _checked_locations(locations: ArrayLike | None, count: int) -> Floats | None:
    if locations is None:
        return None
    places = np.asarray(locations)
    if places.dtype.kind not in "iuf" or places.shape not in ((count,), (count, 1), (count, 2)):
        raise SensitivityError(
            f"locations must hold one or two numbers for each of the {count:,} observations, and "
            f"has shape {places.shape}."
        )
    return places.reshape(count, -1).astype(float)


def _refuse_size(n_observations: int, n_alternatives: int, points: int) -> None:
    most = min(MOST_OBSERVATIONS, MOST_PAIRS // n_alternatives)
    if not 0 < n_observations <= most:
        raise SensitivityError(
            f"There are {n_observations:,} observations, and from 1 to {most:,} can be compared. "
            "Select some with coords or var_names, or pass a few predictor values as data."
        )
    each = (n_alternatives + 1) * points * len(CURVES) // 2
    if n_observations * each > MOST_CURVE_VALUES:
        raise SensitivityError(
            f"The curves of {n_observations:,} observations are too large to store; "
            f"{MOST_CURVE_VALUES // each:,} would fit. Pass curves=False, or select with coords."
        )
