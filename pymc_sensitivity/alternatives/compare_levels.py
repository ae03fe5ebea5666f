"""How far a change of prior reaches through the levels of a hierarchy."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_sensitivity.alternatives.alternative import read_alternatives
from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.alternatives.engine import Engine
from pymc_sensitivity.alternatives.limits import refuse_many
from pymc_sensitivity.arguments import checked
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.hierarchy import informed_by_data, non_centred_stages, variable_levels
from pymc_sensitivity.model.quantities import Quantities, select_quantities
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.results.table import WordyTable
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.bridge import total_variation_between
from pymc_sensitivity.stats.convergence import batches_for
from pymc_sensitivity.stats.distances import total_variation
from pymc_sensitivity.stats.doubts import Cause
from pymc_sensitivity.stats.monte_carlo import (
    Estimate,
    batch_numbers,
    concatenated,
    stacked,
)

_PAIR = ("alternative", "quantity")
_HARMLESS = (Cause.CONSTANT, Cause.HEAVY_TAIL, Cause.RARE_EVENT)


@checked
def compare_levels(
    idata: Any,
    alternative: Any,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    model: Any = None,
    random_seed: int | None = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Measure how much each level of a hierarchy changes under another prior.

    The measure is the total variation distance between the two posterior marginals: the most
    that the probability of any statement about the variable changes (Gustafson 1996, section 2).

    Parameters
    ----------
    idata : InferenceData or DataTree
        The nominal fit.
    alternative : mapping or trace, or a list or a named dict of these
        New priors or a second fit, as in `what_if`.
    var_names, filter_vars, coords : optional
        Select variables, as in ArviZ.
    model : pymc.Model or bambi.Model, optional
        The nominal model. Defaults to the one in context.
    random_seed, progressbar : optional
        As in `what_if`.

    Returns
    -------
    pandas.DataFrame
        A row for each element, from the data upwards: its ``variable``, ``level`` (the data are
        level 0), ``total_variation``, ``total_variation_mcse``, whether its prior was
        ``perturbed``, and ``reliable`` with its ``reason``. With several alternatives, the index
        starts with the alternative's name.

    Examples
    --------
    >>> table = pms.compare_levels(idata, {"tau": pm.HalfNormal.dist(1)}, model=model)
    >>> bool(table.loc["tau", "perturbed"])
    True
    """
    fit = bind(idata, model)
    read = read_alternatives(fit, alternative)
    stages = informed_by_data(fit.model).intersection(fit.model.free_RVs)
    spared = {str(stage.name) for stage in stages.union(non_centred_stages(fit))}
    chosen = select_quantities(
        fit, var_names=var_names, filter_vars=filter_vars, coords=coords, spared=spared
    )
    refuse_many(len(read), len(chosen.elements), fit.n_rows)
    distances, about = [], []
    for answer in Engine(fit, random_seed).answers(read, progressbar):
        runs = chosen.runs(fit.n_rows + answer.n_rows)
        parts = [_distance(fit, answer, chosen.take(run)) for run in runs]
        distances.append(concatenated(parts, runs))
        about.append(_about(answer))
    levels = variable_levels(fit)
    variables = [element.variable for element in chosen.elements]
    result = build_result(
        Kind.LEVELS,
        {
            "variable": ("quantity", variables),
            "level": ("quantity", [levels.get(name, np.nan) for name in variables]),
            "total_variation": (_PAIR, stacked(distances)),
            "perturbed": (_PAIR, [np.isin(variables, one.variables) for one in read]),
        },
        {"alternative": [one.name for one in read], "quantity": [e.label for e in chosen.elements]},
        main="total_variation",
        posterior=fit.posterior,
        elements={element.label: element.index for element in chosen.elements},
    ).sortby("level")
    table = WordyTable(result.to_dataframe(_PAIR)).astype({"level": "Int64"})
    if len(read) == 1:
        table = table.droplevel("alternative")
    table.attrs = result.attrs | {"left_out": chosen.left_out}
    for name in about[0]:
        table.attrs[name] = about[0][name] if len(about) == 1 else [own[name] for own in about]
    return table


def _about(answer: Answer) -> dict[str, Any]:
    joint = np.nan
    if answer.method is Method.REWEIGHTED and answer.weights is not None:
        joint = np.abs(answer.weights.values - 1).mean() / 2
    elif answer.log_ratio is not None and answer.fit is not None:
        joint = total_variation_between(answer.log_ratio, answer.fit.n_rows)
    return {
        "alternative": answer.alternative.description,
        "method": answer.method.value,
        "pareto_k": answer.pareto_k,
        "joint_total_variation": float(joint),
    }


def _distance(fit: Fit, answer: Answer, chosen: Quantities) -> Estimate:
    values = _finite(chosen.values)
    batches, known = batches_for(values, fit.n_chains), np.isfinite(chosen.values).all(axis=0)
    if answer.method is Method.REWEIGHTED:
        assert answer.weights is not None
        [weights], (other, doubts) = answer.weights.values, answer.weighed(fit, chosen)
        batches = min(batches, batches_for(np.nan_to_num(weights)[:, None], fit.n_chains), key=len)
        first, batch = np.ones(fit.n_rows), batch_numbers(batches)
        if other is not chosen.values:  # They read data that were changed.
            values, batch = np.vstack([values, _finite(other)]), np.tile(batch, 2)
            first, weights = np.append(first, 0 * first), np.append(0 * first, weights)
        distance = total_variation(values, first, weights, batch)
    else:
        other, doubts = answer.draws_of(fit, chosen)
        known &= np.isfinite(other).all(axis=0)
        both = (batches, batches_for(_finite(other), answer.n_chains))
        batch = np.concatenate([batch_numbers(own, min(map(len, both))) for own in both])
        first = (np.arange(len(batch)) < len(values)).astype(float)
        distance = total_variation(np.vstack([values, _finite(other)]), first, 1 - first, batch)
    value, mcse = np.where(known, [distance.value, distance.mcse], np.nan)
    mcse = np.hypot(mcse, answer.simulation_distance())
    # The distance rests on ranks, so it needs no moments, and no variation either.
    doubts = (*fit.doubts, *doubts, *answer.extrapolation(), *chosen.doubts)
    return Estimate(value, mcse, tuple(d for d in doubts if d.cause not in _HARMLESS))


def _finite(values: Floats) -> Floats:
    finite = np.isfinite(values).all(axis=0)
    return values if finite.all() else np.where(finite, values, 0.0)
