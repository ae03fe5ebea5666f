"""Match the axes and coordinates of a trace's variables to the model's."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.pytensorf import constant_fold
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import as_plain, is_random
from pymc_sensitivity.results.axis import coordinate_text
from pymc_sensitivity.results.trace import SAMPLE_DIMS

SAME_MODEL = "Pass the model that this trace was sampled from, as it was then."


def model_dims(model: pm.Model, name: str) -> tuple[str | None, ...]:
    """The name of each of a variable's axes, or None where it has none."""
    dims = tuple(model.named_vars_to_dims.get(name) or ())
    return dims + (None,) * (model.named_vars[name].type.ndim - len(dims))


def model_shape(model: pm.Model, variable: Variable) -> tuple[int, ...]:
    """The shape that one of the model's variables has now."""
    static = variable.type.shape
    if None not in static:
        return tuple(static)
    dims = model_dims(model, str(variable.name))
    if variable in model.free_RVs and all(dim in model.dim_lengths for dim in dims):
        return tuple(int(constant_value(model.dim_lengths[dim])) for dim in dims)  # type: ignore[arg-type]
    shape = as_plain(variable).shape
    if all(isinstance(v.owner.op, RandomVariable) for v in ancestors([shape]) if is_random(v)):
        lengths = list(shape)
    else:  # PyMC infers the shape of a compound variable without drawing from it.
        lengths = constant_fold(list(shape), raise_not_constant=False)
    return tuple(int(constant_value(length)) for length in lengths)  # type: ignore[arg-type]


class Aligner:
    """Puts the variables of one group of a trace in the order of the model's own elements."""

    def __init__(self, group: xr.Dataset, model: pm.Model):
        self.group, self.model = group, model
        self._orders: dict[Hashable, Any] = {}

    def align(self, name: str, shape: tuple[int, ...] | None = None) -> xr.Variable:
        """The variable with its axes and coordinates as in the model. Loads nothing."""
        variable = self.group.variables[name]
        leading = [dim for dim in SAMPLE_DIMS if dim in variable.dims]
        own = [dim for dim in variable.dims if dim not in SAMPLE_DIMS]
        named = model_dims(self.model, name)
        if len(own) == len(named):
            unnamed = iter(_numbered_in_order([dim for dim in own if dim not in named]))
            own = [dim if dim in own else next(unnamed) for dim in named]
        found = tuple(variable.sizes[dim] for dim in own)
        if len(own) != len(named) or shape not in (None, found):
            raise ModelMismatchError(
                f"{name!r} has shape {found} in the trace and "
                f"{shape or self.model.named_vars[name].type.shape} in the model. {SAME_MODEL} "
                "To look at some elements only, keep the trace whole and pass coords."
            )
        if variable.dims != (*leading, *own):
            variable = variable.transpose(*leading, *own)
        orders = {dim: order for dim in own if (order := self.order(dim)) is not None}
        return variable.isel(orders) if orders else variable

    def labels(self, dim: Hashable, size: int) -> pd.Index:
        """The coordinates along an axis, in the model's order."""
        expected = self._expected(dim)
        if expected is not None and len(expected) == size:
            return expected
        if dim not in self.group.indexes or self.group.sizes[dim] != size:
            return pd.RangeIndex(size)
        order = self.order(dim) if expected is None else None
        return self.group.indexes[dim][slice(None) if order is None else order]

    def order(self, dim: Hashable) -> Any:
        """Where each of the model's coordinates is in the trace, or None if they are in place."""
        if dim not in self._orders:
            self._orders[dim] = self._find_order(dim) if dim in self.group.indexes else None
        return self._orders[dim]

    def _expected(self, dim: Hashable) -> pd.Index | None:
        values = self.model.coords.get(dim)
        return None if values is None else pd.Index(list(values), tupleize_cols=False)

    def _find_order(self, dim: Hashable) -> Any:
        found, expected = self.group.indexes[dim], self._expected(dim)
        counting = pd.RangeIndex(len(found))
        if expected is None:
            shuffled = not found.equals(counting) and found.dtype.kind == "i"
            return np.argsort(found) if shuffled and found.sort_values().equals(counting) else None
        if found.equals(expected):
            return None
        # Samplers and files change the types of coordinates, so compare them as text.
        found_text, expected_text = _as_text(found), _as_text(expected)
        if found_text.equals(expected_text):
            return None
        if found_text.is_unique and expected_text.is_unique and len(found) == len(expected):
            order = found_text.get_indexer(expected_text)
            if (order >= 0).all():
                return order
        if found.equals(counting) and len(found) == len(expected):  # A trace without labels.
            return None
        raise ModelMismatchError(
            f"The coordinates of {dim!r} are {_glimpse(found_text, expected_text)} in the trace "
            f"and {_glimpse(expected_text, found_text)} in the model. {SAME_MODEL}"
        )


def _numbered_in_order(dims: list[Hashable]) -> list[Hashable]:
    """Undo a transposition of axes with default names, such as x_dim_0 and x_dim_1."""
    numbers = [re.search(r"_dim_(\d+)$", str(dim)) for dim in dims]
    if not all(numbers):
        return dims
    return [
        dim for _, dim in sorted((int(n[1]), d) for n, d in zip(numbers, dims, strict=True) if n)
    ]


def _as_text(index: pd.Index) -> pd.Index:
    return pd.Index([coordinate_text(value) for value in index])


def _glimpse(labels: pd.Index, others: Sequence[str]) -> str:
    """A few labels, starting with those that the other side lacks."""
    shown = labels[np.argsort(labels.isin(others), kind="stable")][:4].tolist()
    return f"{shown}{f' and {len(labels) - 4} more' if len(labels) > 4 else ''}"
