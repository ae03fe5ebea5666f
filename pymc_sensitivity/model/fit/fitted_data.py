"""A copy of a model with the data that its trace recorded, and not those swapped in later."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit.align import Aligner, model_dims
from pymc_sensitivity.model.graph import rebuild
from pymc_sensitivity.results.trace import get_group


def with_fitted_data(idata: Any, model: pm.Model) -> tuple[pm.Model, dict[Variable, Variable]]:
    """The copy, and its variable for each of the model's. The model itself is left as it is."""
    records = _records(idata, model)
    fitted = pm.Model(model=None, check_bounds=model.check_bounds)
    for dim, (labels, length) in _dimensions(model, records).items():
        fitted.add_coord(dim, labels, length=length)
    roots: dict[Variable, Variable] = {
        length: fitted.dim_lengths[dim]
        for dim, length in model.dim_lengths.items()
        if isinstance(length, SharedVariable)
    }
    roots |= {data: _twin(data) for data in records}
    copies = _fill(fitted, model, roots)
    for data, (group, name) in records.items():
        values = Aligner(group, fitted).align(name).values
        copies[data].set_value(values.astype(data.type.dtype))  # type: ignore[attr-defined]
    return fitted, copies


def _records(idata: Any, model: pm.Model) -> dict[Any, tuple[xr.Dataset, str]]:
    """Each `pm.Data` that the trace recorded, with the group and the name that it has there."""
    records = {}
    if (group := get_group(idata, "observed_data")) is not None:
        for rv in model.observed_RVs:
            held = [v for v in ancestors([model.rvs_to_values[rv]]) if v in model.data_vars]
            if len(held) == 1 and rv.name in group:
                records[held[0]] = group, rv.name
    if (group := get_group(idata, "constant_data")) is not None:
        records |= {v: (group, v.name) for v in model.data_vars if v.name in group}
    # PyMC stores a scalar as a vector of one.
    return {
        data: (group[[name]].squeeze() if data.type.ndim == 0 else group, name)
        for data, (group, name) in records.items()
        if isinstance(data, SharedVariable) and group[name].dtype.kind in "biuf"
    }


def _dimensions(
    model: pm.Model, records: dict[Any, tuple[xr.Dataset, str]]
) -> dict[str, tuple[Any, int]]:
    """The labels and length of each dimension, as they were when the trace was made."""
    found = {
        dim: (labels, int(np.asarray(constant_value(model.dim_lengths[dim]))))
        for dim, labels in model.coords.items()
    }
    for group, name in records.values():
        for dim in filter(None, model_dims(model, name)):
            if dim in found and dim in group.sizes and not _same(group, model, dim):
                labelled = found[dim][0] is not None and dim in group.indexes
                found[dim] = list(group.indexes[dim]) if labelled else None, group.sizes[dim]
    return found


def _same(group: xr.Dataset, model: pm.Model, dim: str) -> bool:
    try:
        Aligner(group, model).order(dim)
    except ModelMismatchError:
        return False
    return bool(constant_value(model.dim_lengths[dim]) == group.sizes[dim])


def _twin(data: Any) -> Variable:
    return type(data)(type=data.type, value=data.get_value(), strict=False, name=data.name)


def _fill(
    copy: pm.Model, model: pm.Model, roots: dict[Variable, Variable]
) -> dict[Variable, Variable]:
    """Give an empty model the variables of another, rebuilt on new roots."""
    old = [*model.named_vars.values(), *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
    copies = roots | dict(zip(old, rebuild(old, roots), strict=True))
    for kind in ("free_RVs", "observed_RVs", "deterministics", "potentials", "data_vars"):
        getattr(copy, kind).extend(copies[v] for v in getattr(model, kind))
    for name, variable in model.named_vars.items():
        copies[variable].name = name
        copy.named_vars[name] = copies[variable]
    copy.named_vars_to_dims.update(model.named_vars_to_dims)
    for rv, value in model.rvs_to_values.items():
        copy.rvs_to_values[copies[rv]] = copies.get(value, value)
        copy.values_to_rvs[copies.get(value, value)] = copies[rv]
    for table in ("rvs_to_transforms", "rvs_to_initial_values"):
        getattr(copy, table).update({copies[v]: x for v, x in getattr(model, table).items()})
    return copies
