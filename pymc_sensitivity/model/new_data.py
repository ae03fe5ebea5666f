"""A model's graph at new predictor values, built without touching the model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import Cholesky
from pymc_sensitivity.model.fit.align import model_dims
from pymc_sensitivity.model.graph import placeholder, rebuild, sources
from pymc_sensitivity.model.operations import made_by
from pymc_sensitivity.results.selection import match_names

BAD_SHAPE_OR_INDEX = (ValueError, IndexError, AssertionError, TypeError)


def data_replacements(model: pm.Model, data: Mapping[str, Any]) -> dict[Variable, Variable]:
    """New values to stand in for some `pm.Data`, and for the lengths of their dimensions."""
    available = [variable.name for variable in model.data_vars]
    if not available:
        raise SensitivityError("data: the model has no pm.Data. Wrap its predictors in pm.Data.")
    replacements: dict[Variable, Variable] = {}
    for name in match_names(list(data), available, argument="data"):
        variable = model.named_vars[name]
        plain, stand_in = placeholder(variable)
        value = _checked(name, data[name], plain)
        # Of the same type as the old data, so that no operation downstream has to be rebuilt.
        shape = [1 if single else None for single in plain.type.broadcastable]
        new = pytensor.shared(value, shape=tuple(shape))
        [replacements[variable]] = rebuild([stand_in], {plain: new})
        for dim, length in zip(model_dims(model, name), value.shape, strict=True):
            if (shared := model.dim_lengths.get(dim)) is not None and shared.owner is None:
                replacements[shared] = pytensor.shared(np.asarray(length, shared.dtype))
    return replacements


@contextmanager
def explaining_misfit(name: str, replacements: Mapping[Variable, Variable]) -> Iterator[None]:
    """Turn the errors that new data of the wrong shape or range cause into advice."""
    try:
        yield
    except BAD_SHAPE_OR_INDEX as error:
        if not replacements or isinstance(error, SensitivityError):
            raise
        raise SensitivityError(
            f"The new data do not fit the model of {name!r} ({error}). Give every predictor at one "
            "length, with indices of groups that were fitted. For a new group, add its effect to "
            "the model after sampling."
        ) from error


def refuse_moved_sites(
    rv: Variable, replacements: Mapping[Variable, Variable], known: set[Variable], observed: bool
) -> None:
    """A Gaussian process at new inputs must be conditioned on the old ones, not rebuilt."""
    graph = ancestors(rv.owner.inputs, blockers=known)
    factors = [v for v in graph if v not in known and made_by(v, Cholesky)]
    covariances = [v.owner.inputs[0] for v in factors]
    if observed and isinstance(rv.owner.op, pm.MvNormal | pm.MvStudentT):
        covariances.append(rv.owner.inputs[-1])
    if moved := [v.name for v in sources(covariances, known) if v in replacements and v.name]:
        raise SensitivityError(
            f"data: {moved[0]!r} sets the covariance behind {rv.name!r}, so new values would "
            'ignore what was observed. To krige, add gp.conditional("name", new_sites) to the '
            'model and pass var_names="name".'
        )


def _checked(name: str, given: Any, variable: Variable) -> np.ndarray:
    value = np.asarray(given)
    if value.dtype.kind not in "biuf" or not value.size or not np.isfinite(value).all():
        raise SensitivityError(f"data[{name!r}] must hold finite numbers, and at least one.")
    if value.ndim != variable.type.ndim:
        raise SensitivityError(
            f"data[{name!r}] has {value.ndim} axes, and the model's has {variable.type.ndim}."
        )
    cast = value.astype(variable.type.dtype)
    if cast.dtype.kind != "f" and (cast != value).any():
        raise SensitivityError(f"data[{name!r}] must hold integers, as the model's does.")
    return cast
