"""What `by` means: the group of each observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit.align import model_dims
from pymc_sensitivity.model.operations import GATHERS, made_by
from pymc_sensitivity.results.elements import Axes
from pymc_sensitivity.results.names import not_among
from pymc_sensitivity.stats.arrays import Ints

#: For each term, a position among some labels.
Grouping = tuple[Ints, pd.Index]


class Groupings:
    """Reads `by` against a model, and against the `table` of a Bambi model's data."""

    def __init__(self, nominal: Nominal, table: pd.DataFrame | None) -> None:
        self.nominal, self.model = nominal, nominal.model
        self.table = pd.DataFrame() if table is None else table

    def of(self, axes: Mapping[str, Axes], by: Any) -> dict[str, Grouping]:
        """For each variable that `by` fits. Raises if it fits none, or not one that it names."""
        found, shapes = {}, {name: _shape(own) for name, own in axes.items()}
        for name, own in by.items() if isinstance(by, Mapping) else dict.fromkeys(axes, by).items():
            if (grouping := self._read(name, axes[name], own)) is not None:
                found[name] = grouping
            elif isinstance(by, Mapping):
                raise SensitivityError(_misfit(f"by[{name!r}]", own, {name: shapes[name]}))
        if not found:
            raise SensitivityError(_misfit("by", by, shapes))
        return found

    def _read(self, name: str, axes: Axes, by: Any) -> Grouping | None:
        if not isinstance(by, str):
            return _from_labels(axes, by)
        data, dims = {v.name: v for v in self.model.data_vars}, [dim for dim, _ in axes]
        if by in dims:
            codes, labels = pd.factorize(axes[dims.index(by)][1])
            return _along(axes, dims.index(by), codes), labels
        if by in self.table:
            return _from_labels(axes, self.table[by].array)
        if by in data:
            return _from_labels(axes, constant_value(data[by]), model_dims(self.model, by))
        if self.model.coords.get(by) is not None:
            labels = pd.Index(list(self.model.coords[by]), tupleize_cols=False)
            index = self._index_into(name, axes, by, len(labels))
            return _from_labels(axes, labels) if index is None else (index, labels)
        own = [dim for rv in self.model.observed_RVs for dim, _ in self.nominal.fit.axes(rv.name)]
        if by not in (known := [*own, *self.model.coords, *data, *map(str, self.table)]):
            raise SensitivityError(f"by: {not_among(by, list(dict.fromkeys(known)))}")
        return None

    def _index_into(self, name: str, axes: Axes, dim: str, size: int) -> Ints | None:
        """The `index` of `effect[index]` in a likelihood, where the effect runs along `dim`."""
        model, shape, found = self.model, _shape(axes), []
        effects = {model[v] for v, dims in model.named_vars_to_dims.items() if dim in dims}
        for variable in ancestors([self.nominal.term(name)], blockers=model.free_RVs):
            if not made_by(variable, *GATHERS) or len(variable.owner.inputs) < 2:
                continue
            indexed, index = variable.owner.inputs[0], constant_value(variable.owner.inputs[1])
            if index is None or index.dtype.kind not in "iu":
                continue
            if index.ndim == 1 and shape.count(len(index)) == 1:
                index = _along(axes, shape.index(len(index)), index)
            if index.shape != shape:
                continue
            if effects.intersection(ancestors([indexed], blockers=model.free_RVs)) and (
                self.nominal.fit.evaluate([indexed], slice(1))[0].shape[1] == size
            ):
                found.append(index % size)
        if any((index != found[0]).any() for index in found):
            raise SensitivityError(
                f"{name!r} is indexed in several ways that may run along {dim!r}. Pass as by= an "
                "array with the group of each observation."
            )
        return found[0] if found else None


def _from_labels(axes: Axes, given: Any, dims: tuple[str | None, ...] = ()) -> Grouping | None:
    """Labels for every term, or for those along one axis: the first, unless `dims` names it."""
    shape, names = _shape(axes), [dim for dim, _ in axes]
    dims = getattr(given, "dims", dims)
    if isinstance(given, pd.Series) and axes and _is_labelled_alike(given.index, axes[0][1]):
        given = given.loc[axes[0][1]]
    if sorted(map(str, dims)) == sorted(names) and len(set(names)) > 1:
        given = np.transpose(np.asarray(given), [dims.index(dim) for dim in names])
    found = np.asarray(given, object).shape
    axis = names.index(dims[0]) if len(dims) == 1 and dims[0] in names else 0
    if not axes or found not in (shape, (shape[axis],)):
        return None
    flat = given if len(found) == 1 else np.ravel(given)
    codes, labels = pd.factorize(pd.Series(flat), sort=True)
    if (codes < 0).any():
        raise SensitivityError("by has missing labels. Give every observation a group.")
    codes = codes.reshape(shape) if found == shape else _along(axes, axis, codes)
    return codes, pd.Index(list(labels), tupleize_cols=False)


def _is_labelled_alike(index: pd.Index, labels: pd.Index) -> bool:
    """Mere positions are no labels: a shuffled data frame keeps its old index."""
    counted = labels.equals(pd.RangeIndex(len(labels)))
    return not counted and index.is_unique and bool(labels.isin(index).all())


def _along(axes: Axes, axis: int, codes: Ints) -> Ints:
    others = tuple(at for at in range(len(axes)) if at != axis)
    return np.broadcast_to(np.expand_dims(codes, others), _shape(axes))


def _shape(axes: Axes) -> tuple[int, ...]:
    return tuple(len(labels) for _, labels in axes)


def _misfit(argument: str, by: Any, shapes: Mapping[str, tuple[int, ...]]) -> str:
    what = repr(by) if isinstance(by, str) else f"of shape {np.asarray(by, object).shape}"
    terms = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    return (
        f"{argument} {what} does not give a group to each observation, whose shapes are: {terms}. "
        "Pass an array with one label for each."
    )
