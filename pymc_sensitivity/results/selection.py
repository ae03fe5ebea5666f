"""The one reading of `var_names`, `filter_vars` and `coords`, and of their twins for priors."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.axis import Axis, coordinate_text
from pymc_sensitivity.results.elements import (
    Coords,
    Element,
    Grid,
    Listed,
    elements_of,
    label_coords,
)
from pymc_sensitivity.results.names import (
    MOST_COMPARED,
    FilterVars,
    Names,
    as_list,
    match_names,
    not_among,
)
from pymc_sensitivity.results.trace import SAMPLE_DIMS
from pymc_sensitivity.stats.arrays import Ints

__all__ = [
    "Coords",
    "Element",
    "FilterVars",
    "Names",
    "Selector",
    "as_list",
    "coordinate_text",
    "elements_of",
    "label_coords",
    "match_names",
    "owner_of",
    "select",
]


class Selector:
    """Which variables a call is about, and which of their elements.

    A name is a variable's or an element's label, and "~" before it leaves it out. Patterns match
    variables only. `coords` narrows whatever has the dimension.
    """

    def __init__(
        self,
        available: Sequence[str],
        names: Names,
        filter_vars: FilterVars = None,
        coords: Coords = None,
        *,
        prefix: str = "",
        owners: Mapping[str, str] | None = None,
    ):
        """`prefix` is "prior_" or nothing. `owners` gives the variables of any known labels."""
        self._names_argument, self._coords_argument = f"{prefix}var_names", f"{prefix}coords"
        if coords is not None and not isinstance(coords, Mapping):
            raise SensitivityError(
                f'{prefix}coords maps dimensions to labels, as in {{"arm": ["active"]}}.'
            )
        self.coords, asked, known = coords or {}, as_list(names), set(available)
        labels: dict[str, str] = {}
        for name in asked if filter_vars is None else ():
            label = name.removeprefix("~") if isinstance(name, str) else ""
            owner = (owners or {}).get(label) or owner_of(label, available)
            if owner and known.isdisjoint((name, label)):
                labels[label] = owner
        chosen = match_names(
            None if names is None else asked,
            [*available, *labels],
            filter_vars,
            argument=self._names_argument,
        )
        negations = [name for name in asked if name.startswith("~") and name not in known]
        #: Whether the variables are merely all that were not left out.
        self.by_default = len(negations) == len(asked)
        if negations:
            chosen = [name for name in chosen if name in known]
        self._whole = known.intersection(chosen)
        self._only, self._without = (
            defaultdict[str, list[str]](list),
            defaultdict[str, list[str]](list),
        )
        for label, owner in labels.items():
            (self._without if f"~{label}" in negations else self._only)[owner].append(label)
        #: The chosen variables, in the order in which they were asked for.
        self.variables = list(dict.fromkeys(labels.get(name, name) for name in chosen))

    def is_whole(self, variable: str) -> bool:
        """Whether a variable was chosen itself, and not just by some of its elements."""
        return variable in self._whole

    def labels(self, variable: str) -> list[str]:
        """The labels that were given for a variable, to keep or to leave out."""
        return [*self._only[variable], *self._without[variable]]

    def pick(self, variable: str, elements: Grid | Listed) -> Ints:
        """The positions of a variable's chosen elements."""
        return self.pick_parts(variable, [elements])[0]

    def pick_parts(self, variable: str, parts: Sequence[Grid | Listed]) -> list[Ints]:
        """The same for a variable that comes in parts, each with some of its elements."""
        for label in self.labels(variable):
            if not any(len(part.find(label)) for part in parts):
                known = [own for part in parts for own in part.labels(MOST_COMPARED)]
                fault = not_among(label, known, sum(part.size for part in parts))
                raise SensitivityError(f"{self._names_argument}: {fault}")
        return [self._positions(variable, part) for part in parts]

    def refuse_unknown_dims(self, dims: Iterable[str]) -> None:
        """Raise unless each key of `coords` is one of these dimensions."""
        known = [dim for dim in dict.fromkeys(dims) if dim not in SAMPLE_DIMS]
        for dim in self.coords:
            if dim in SAMPLE_DIMS:
                raise SensitivityError(
                    f"{self._coords_argument} cannot select along {dim!r}, since the result "
                    "describes the whole trace. Select from the trace first, with idata.sel(...)."
                )
            if dim not in known:
                raise SensitivityError(f"{self._coords_argument}: {not_among(dim, known)}")

    def _positions(self, variable: str, part: Grid | Listed) -> Ints:
        def found(labels: list[str]) -> Ints:
            return np.array([at for label in labels for at in part.find(label)], int)

        positions = part.within(self.coords, self._coords_argument)
        if self._only[variable] and not self.is_whole(variable):
            named = found(self._only[variable])
            return np.asarray(pd.unique(named[np.isin(named, positions)]))
        return positions[~np.isin(positions, found(self._without[variable]))]


def owner_of(label: str, variables: Iterable[str]) -> str | None:
    """The variable that a label would be an element of, going by how it starts."""
    starts = [name for name in variables if label.startswith(name) and label.endswith("]")]
    return max(starts, key=len, default=None)


def select(
    group: xr.Dataset,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    prior_coords: Coords = None,
) -> xr.Dataset:
    """Keep the chosen quantities and priors of a stored result.

    A name is a variable's, or the label of one row. The `not_assessed` attribute is narrowed to
    the chosen priors.
    """
    if var_names is not None or coords:
        rows, _ = _rows(group, "quantity", var_names, filter_vars, coords, ())
        group = group.isel(quantity=rows)
    if prior_var_names is not None or prior_coords:
        skipped = json.loads(group.attrs.get("not_assessed", "{}"))
        rows, chosen = _rows(group, "prior", prior_var_names, None, prior_coords, skipped)
        constants = tuple(f"{name}." for name in chosen)
        kept = {k: why for k, why in skipped.items() if k in chosen or k.startswith(constants)}
        group = group.isel(prior=rows).assign_attrs(not_assessed=json.dumps(kept))
    return group


def _rows(
    group: xr.Dataset,
    dim: str,
    names: Names,
    filter_vars: FilterVars,
    coords: Coords,
    rowless: Iterable[str],
) -> tuple[list[int], list[str]]:
    prefix = "prior_" if dim == "prior" else ""
    labels = group[dim].values.tolist()
    variables = group.get(f"{dim}_variable", group[dim]).values.tolist()
    rows_of: dict[str, list[int]] = {name: [] for name in [*variables, *rowless]}
    for row, variable in enumerate(variables):
        rows_of[variable].append(row)
    owners = dict(zip(labels, variables, strict=True))
    selector = Selector(list(rows_of), names, filter_vars, coords, prefix=prefix, owners=owners)

    indexes: list[Any] = [{}] * len(labels)
    if coords and f"{dim}_index" in group.coords:
        indexes = [json.loads(text) for text in group[f"{dim}_index"].values]
    axes = _stored_axes(indexes)
    selector.refuse_unknown_dims(axes)
    rows = []
    for variable in selector.variables:
        if own := rows_of[variable]:
            listed = Listed([labels[row] for row in own], [indexes[row] for row in own], axes)
            rows += [own[at] for at in selector.pick(variable, listed)]
    if coords and not rows:
        raise SensitivityError(f"{prefix}coords={coords!r} leaves no {dim}.")
    return rows, selector.variables


def _stored_axes(indexes: Sequence[Mapping[str, str]]) -> dict[str, Axis]:
    texts = defaultdict[str, list[str]](list)
    for index in indexes:
        for dim, text in index.items():
            texts[dim].append(text)
    return {dim: Axis(pd.Index(own).unique()) for dim, own in texts.items()}


def taken(group: xr.Dataset, **chosen: Any) -> xr.Dataset:
    """`isel` by masks or positions, with no copy where they are consecutive."""
    for dim, own in chosen.items():
        at = np.arange(group.sizes[dim])[own]
        consecutive = len(at) and (np.diff(at) == 1).all()
        group = group.isel({dim: slice(at[0], at[-1] + 1) if consecutive else at})
    return group
