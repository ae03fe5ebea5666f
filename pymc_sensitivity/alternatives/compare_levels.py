"""How far a change of prior reaches through the levels of a hierarchy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_sensitivity.alternatives.log_weights import reweightings
from pymc_sensitivity.alternatives.rivals import as_second_fit, prior_weights
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.hierarchy import informed_by_data, non_centred_stages, variable_levels
from pymc_sensitivity.model.quantities import Quantities, select_quantities
from pymc_sensitivity.results.builder import Kind, stamp
from pymc_sensitivity.results.selection import Coords, FilterVars, Names, elements_of
from pymc_sensitivity.results.table import WordyTable
from pymc_sensitivity.results.trace import get_group
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.batch_moments import Spread
from pymc_sensitivity.stats.convergence import batches_for, mixing_doubts
from pymc_sensitivity.stats.distances import total_variation
from pymc_sensitivity.stats.doubts import joined, reasons
from pymc_sensitivity.stats.monte_carlo import Batches, Estimate, batch_numbers, refuse_few_draws
from pymc_sensitivity.stats.thresholds import MOST_DIVERGENT


class _Comparison(NamedTuple):
    distance: Estimate
    #: For each quantity.
    doubts: list[list[str]]
    perturbed: tuple[str, ...]
    attrs: dict[str, Any]


def compare_levels(
    idata: Any,
    alternative: Any,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    model: Any = None,
) -> pd.DataFrame:
    """Measure how much each level of a hierarchy changes under another prior.

    The measure is the total variation distance between the two posterior marginals: the most
    that the probability of any statement about the variable changes (Gustafson 1996, section 2).

    Parameters
    ----------
    idata : InferenceData or DataTree
        The nominal fit.
    alternative : mapping or trace
        New priors as in `what_if`, which need no refit, or a second fitted trace.
    var_names, filter_vars, coords : optional
        Select variables, as in ArviZ.
    model : pymc.Model or bambi.Model, optional
        The nominal model. Defaults to the one in context.

    Returns
    -------
    pandas.DataFrame
        A row for each element, from the data upwards: its ``variable``, ``level`` (the data are
        level 0), ``total_variation``, ``total_variation_mcse``, whether its prior was
        ``perturbed``, and ``reliable`` with its ``reason``.

    Examples
    --------
    >>> table = pms.compare_levels(idata, {"tau": pm.HalfNormal.dist(1)}, model=model)
    >>> bool(table.loc["tau", "perturbed"])
    True
    """
    second = as_second_fit(alternative)
    if second is None and not isinstance(alternative, Mapping):
        raise SensitivityError(
            'alternative must be new priors, such as {"tau": pm.HalfNormal.dist(1)}, or a second '
            f"trace, not a {type(alternative).__name__}."
        )
    fit = bind(idata, model)
    chosen = _select(fit, var_names, filter_vars, coords)
    found = (
        _reweighted(fit, chosen, alternative)
        if second is None
        else _refitted(fit, chosen, second.idata)
    )

    levels = variable_levels(fit)
    variables = [element.variable for element in chosen.elements]
    texts = [joined(str(reasons(fit.doubts)), *doubts) for doubts in found.doubts]
    table = WordyTable(
        {
            "variable": variables,
            "level": pd.array([levels.get(name) for name in variables], dtype="Int64"),
            "total_variation": found.distance.value,
            "total_variation_mcse": found.distance.mcse,
            "perturbed": np.isin(variables, found.perturbed),
            "reliable": [not reason for reason in texts],
            "reason": texts,
        },
        index=pd.Index([element.label for element in chosen.elements], name="quantity"),
    ).sort_values("level", kind="stable")
    stamped = stamp(xr.Dataset(), Kind.LEVELS, fit.posterior).attrs
    table.attrs = stamped | found.attrs | {"left_out": chosen.left_out}
    return table


def _select(fit: Fit, var_names: Names, filter_vars: FilterVars, coords: Coords) -> Quantities:
    """Choose as elsewhere, except that no stage of the hierarchy is left out for its size."""
    chosen = select_quantities(fit, var_names=var_names, filter_vars=filter_vars, coords=coords)
    stages = informed_by_data(fit.model).intersection(fit.model.free_RVs)
    large = {str(v.name) for v in stages.union(non_centred_stages(fit))}.intersection(
        chosen.left_out
    )
    if not large:
        return chosen
    wanted = large.union(element.variable for element in chosen.elements)
    names = [name for name in dict.fromkeys([*fit.model.named_vars, *wanted]) if name in wanted]
    whole = select_quantities(fit, var_names=names, coords=coords)
    left_out = {name: why for name, why in chosen.left_out.items() if name not in large}
    return replace(whole, left_out=left_out)


def _reweighted(fit: Fit, chosen: Quantities, priors: Any) -> _Comparison:
    reweighting, *others = reweightings(fit, priors)
    if others:
        raise SensitivityError("compare_levels takes one alternative at a time.")
    weights = prior_weights(reweighting)
    values, batches, doubts = _prepared(chosen.values, fit.n_chains, weights.values)
    distance = total_variation(values, np.ones(fit.n_rows), weights.values, batch_numbers(batches))
    return _Comparison(
        _blanked(distance, chosen.values),
        [[*weights.doubts, doubt] for doubt in doubts],
        reweighting.variables,
        {
            "alternative": reweighting.description,
            "pareto_k": weights.pareto_k,
            "joint_total_variation": float(np.abs(weights.values - 1).mean() / 2),
        },
    )


def _refitted(fit: Fit, chosen: Quantities, idata: Any) -> _Comparison:
    other, n_chains, held = _matching_draws(idata, chosen)
    refuse_few_draws(len(other))
    values, batches, doubts = _prepared(chosen.values, fit.n_chains)
    other_values, other_batches, other_doubts = _prepared(other, n_chains)
    count = min(len(batches), len(other_batches))
    batch = np.concatenate([batch_numbers(part, count) for part in (batches, other_batches)])
    first = (np.arange(len(batch)) < len(values)).astype(float)
    distance = total_variation(np.vstack([values, other_values]), first, 1 - first, batch)

    stats = get_group(idata, "sample_stats")
    diverged = (
        stats is not None and float(stats.get("diverging", np.zeros(1)).mean()) > MOST_DIVERGENT
    )
    other_doubts = [doubt or "divergent transitions" * diverged for doubt in other_doubts]
    phrases = [
        [own, theirs and f"{theirs} in the other trace"] if present else ["not in the other trace"]
        for own, theirs, present in zip(doubts, other_doubts, held, strict=True)
    ]
    distance = _blanked(_blanked(distance, chosen.values), other)
    return _Comparison(distance, phrases, (), {"alternative": "a second trace"})


def _matching_draws(idata: Any, chosen: Quantities) -> tuple[Floats, int, Ints]:
    """The other trace's draws of the same elements, found by label; NaN where it has none."""
    posterior = get_group(idata, "posterior")
    if posterior is None or not {"chain", "draw"} <= posterior.sizes.keys():
        raise SensitivityError("The other trace needs a posterior group with chains and draws.")
    n_chains = posterior.sizes["chain"]
    values = np.full((n_chains * posterior.sizes["draw"], len(chosen.elements)), np.nan)
    labels = pd.Index([element.label for element in chosen.elements])
    held = np.zeros(len(labels), bool)
    for name, dims in {element.variable: element.index for element in chosen.elements}.items():
        if name in posterior:
            shared = [dim for dim in dims if dim in posterior[name].dims]
            order = shared if len(shared) == len(dims) else []
            draws = posterior[name].transpose("chain", "draw", *order, ...)
            theirs = elements_of(name, draws.dims[2:], {dim: draws[dim] for dim in draws.dims})
            columns = labels.get_indexer([element.label for element in theirs])
            found = columns >= 0
            values[:, columns[found]] = draws.values.reshape(len(values), -1)[:, found]
            held[columns[found]] = True
    if not held.any():
        raise SensitivityError(
            f"The other trace has none of {list(labels[:6])}. Variables are matched by their names "
            "and coordinates."
        )
    return values, n_chains, held


def _prepared(
    values: Floats, n_chains: int, weights: Floats | None = None
) -> tuple[Floats, Batches, list[str]]:
    """Finite draws, their batches, and any doubt about each column."""
    finite = np.isfinite(values).all(axis=0)
    values = values if finite.all() else np.where(finite, values, 0.0)
    batches = batches_for(values, n_chains)
    if weights is not None:
        batches = min(batches, batches_for(np.nan_to_num(weights)[:, None], n_chains), key=len)
    doubts = mixing_doubts(values, Spread.of(values, batches), n_chains)
    return values, batches, np.where(finite, doubts, "draws that are not finite").tolist()


def _blanked(distance: Estimate, values: Floats) -> Estimate:
    finite = np.isfinite(values).all(axis=0)
    return Estimate(*np.where(finite, [distance.value, distance.mcse], np.nan))
