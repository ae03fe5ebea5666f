"""Quantities from a trace's predictive groups, and how to simulate them again."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import is_random, rebuild, sources
from pymc_sensitivity.model.new_data import BAD_SHAPE_OR_INDEX, data_replacements
from pymc_sensitivity.model.quantity_sources import Source, array_source, expression_at, unknown
from pymc_sensitivity.model.simulation import Simulation, batch_axes
from pymc_sensitivity.results.schema import NEW_DATA_GROUP, PREDICTED_GROUPS
from pymc_sensitivity.results.trace import SAMPLE_DIMS

_CANNOT_SIMULATE = (NotImplementedError, *BAD_SHAPE_OR_INDEX)


def predicted_names(fit: Fit) -> dict[str, tuple[str, str]]:
    """The group and the variable behind each name. A name already taken gets its group's first."""
    names: dict[str, tuple[str, str]] = {}
    for group in PREDICTED_GROUPS:
        for name, variable in fit.predicted.get(group, xr.Dataset()).data_vars.variables.items():
            if {*SAMPLE_DIMS} <= {*variable.dims} and variable.dtype.kind in "biuf":
                taken = name in names or name in fit.posterior.data_vars
                names[f"{group}.{name}" if taken else str(name)] = group, str(name)
    return names


def predicted_source(fit: Fit, label: str, group: str, name: str) -> Source:
    """The stored draws, which follow moved ones where the model is shown to have made them."""
    array = fit.predicted[group][name]
    if any(array.sizes[dim] != fit.posterior.sizes[dim] for dim in SAMPLE_DIMS):
        raise SensitivityError(
            f"{name!r} in {group} does not have one value for each draw of the posterior. "
            "Predict again from the whole posterior, or thin both alike."
        )
    source = array_source(fit, label, array)
    if (variable := fit.model.named_vars.get(name)) is None:
        return source
    source = replace(source, discrete=not variable.type.dtype.startswith("float"))
    shape = tuple(len(labels) for _, labels in source.axes)
    # PyMC draws anew the free variables that it stores here, and takes the others as sampled.
    sampled = {v for v in fit.model.free_RVs if v.name not in fit.predicted[group]}
    drawn = {*fit.model.basic_RVs}.intersection(ancestors([variable], blockers=sampled))
    source = replace(source, drawn=frozenset(v.name for v in drawn - sampled))
    try:
        new_data = _new_data(fit, variable) if group == "predictions" else {}
        if variable in fit.model.basic_RVs and (n_axes := batch_axes(variable)):
            variable = change_dist_size(variable, shape[:n_axes])
        read = sources([variable], stop=sampled)
        if not any(is_random(v) and (v not in sampled or v.name in fit.missing) for v in read):
            [expr] = rebuild([variable], {v: v for v in sampled} | new_data)
            if fit.evaluate([expr], slice(1))[0].shape[1:] != shape:
                return source
            return replace(source, at=partial(expression_at, expr), expr=expr)
        simulation = Simulation(fit, variable, new_data, {*fit.model.free_RVs} - sampled)
        if simulation.at(fit, None, np.zeros(1, int)).shape[1:] != shape:
            return source
    except _CANNOT_SIMULATE:  # The stored draws can still be reweighted.
        return source
    return replace(source, at=unknown, simulation=simulation, stored_noise=True)


def _new_data(fit: Fit, variable: Variable) -> dict[Variable, Variable]:
    """Only data that differ from the model's are replaced, so the others can still be varied."""
    recorded, read = fit.predicted.get(NEW_DATA_GROUP, xr.Dataset()), set(ancestors([variable]))
    data = {}
    for own in fit.model.data_vars:
        if own in read and own.name in recorded:
            value = recorded[own.name].values
            value = value.reshape(()) if own.type.ndim == 0 else value
            if not np.array_equal(value, own.get_value()):
                data[own.name] = value
    return data_replacements(fit.model, data) if data else {}
