"""Labels of a variable's elements, and ArviZ-style selection of a group's rows."""

import datetime
import difflib
import itertools
import json
import re
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base.utils import _subset_list

from pymc_sensitivity.errors import SensitivityError

Names = str | Sequence[str] | None
FilterVars = Literal["like", "regex"] | None
Coords = Mapping[str, Any] | None


class Element(NamedTuple):
    """One number of a variable."""

    variable: str
    #: As ArviZ writes it: "tau", "mu[active]", "beta[a, b]".
    label: str
    #: From each dimension to the element's coordinate, as text.
    index: dict[str, str]  # type: ignore[assignment]  # It hides tuple.index.


def coordinate_text(value: Any) -> str:
    """Write a coordinate so that it reads the same before and after a trip through a file."""
    if isinstance(value, datetime.date | np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def elements_of(name: str, dims: Sequence[Hashable], coords: Mapping[Any, Any]) -> list[Element]:
    """List a variable's elements in C order of `dims`, whose values `coords` holds."""
    if not dims:
        return [Element(name, name, {})]
    keys = [str(dim) for dim in dims]
    axes = [
        [coordinate_text(value) for value in getattr(coords[dim], "values", coords[dim])]
        for dim in dims
    ]
    labels = itertools.product(*map(_made_unique, axes))
    return [
        Element(name, f"{name}[{', '.join(label)}]", dict(zip(keys, index, strict=True)))
        for label, index in zip(labels, itertools.product(*axes), strict=True)
    ]


def label_coords(dim: str, elements: Sequence[Element]) -> dict[str, tuple[str, np.ndarray]]:
    """The coordinates by which `select` finds the rows along a dimension."""
    texts = {
        dim: [element.label for element in elements],
        f"{dim}_variable": [element.variable for element in elements],
        f"{dim}_index": [json.dumps(element.index) for element in elements],
    }
    return {name: (dim, np.array(own, object)) for name, own in texts.items()}


def _made_unique(texts: list[str]) -> list[str]:
    counts = Counter(texts)
    return [text if counts[text] == 1 else f"{text} #{at}" for at, text in enumerate(texts)]


def match_names(
    names: Names,
    available: Sequence[str],
    filter_vars: FilterVars = None,
    *,
    argument: str = "var_names",
) -> list[str]:
    """Choose among names by ArviZ's rules ("~name", "like", "regex"), or say what is wrong."""
    if filter_vars not in (None, "like", "regex"):
        raise SensitivityError(f'filter_vars must be None, "like" or "regex", not {filter_vars!r}.')
    if names is None:
        return list(available)
    asked = as_list(names)
    if not all(isinstance(name, str) for name in asked):
        raise SensitivityError(f"{argument} takes variables' names as strings, not {names!r}.")
    if filter_vars is None:
        known = set(available)
        for name in asked:
            if name not in known and name.removeprefix("~") not in known:
                raise SensitivityError(f"{argument}: {_not_among(name, available)}")
    try:
        with warnings.catch_warnings(action="ignore"):
            chosen = _subset_list(asked, list(available), filter_vars, check_if_present=False)
    except re.error as error:
        raise SensitivityError(f"{argument}: invalid regular expression ({error}).") from error
    if not chosen:
        raise SensitivityError(f"{argument}={names!r} selects none of {_listed(available)}.")
    return list(dict.fromkeys(map(str, chosen)))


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
        kept = {name: reason for name, reason in skipped.items() if name in chosen}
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

    asked = as_list(names)
    row_of = {label: row for row, label in enumerate(labels) if label not in rows_of}
    named_rows = {str(name).removeprefix("~") for name in asked} & row_of.keys()
    if filter_vars is not None:
        named_rows = set()
    chosen = match_names(names, [*rows_of, *named_rows], filter_vars, argument=f"{prefix}var_names")
    negated = {row_of[label] for label in named_rows.difference(chosen)}
    found = (rows_of[name] if name in rows_of else [row_of[name]] for name in chosen)
    rows = [row for row in dict.fromkeys(itertools.chain(*found)) if row not in negated]

    if coords:
        if not isinstance(coords, Mapping):
            raise SensitivityError(
                f'{prefix}coords maps dimensions to labels, as in {{"arm": ["active"]}}.'
            )
        stored: Any = group[f"{dim}_index"].values if f"{dim}_index" in group.coords else []
        indexes = [json.loads(text) for text in stored]
        for name, wanted in coords.items():
            values = list(dict.fromkeys(index[name] for index in indexes if name in index))
            if not values:
                dims = list(dict.fromkeys(itertools.chain(*indexes)))
                raise SensitivityError(f"{prefix}coords: {_not_among(name, dims)}")
            kept = _match_coordinates(wanted, values, f"{prefix}coords[{name!r}]")
            rows = [row for row in rows if name not in indexes[row] or indexes[row][name] in kept]
        if not rows:
            raise SensitivityError(f"{prefix}coords={coords!r} leaves no {dim}.")
    return rows, chosen


def _match_coordinates(wanted: Any, texts: list[str], argument: str) -> set[str]:
    numbers = pd.to_numeric(pd.Index(texts), errors="coerce")
    numeric = not numbers.hasnans and numbers.is_unique
    index = numbers if numeric else pd.Index(texts)

    def key(value: Any) -> Any:
        text = coordinate_text(value)
        return pd.to_numeric(text, errors="coerce") if numeric else text

    if isinstance(wanted, slice):
        start, stop = (None if end is None else key(end) for end in (wanted.start, wanted.stop))
        try:
            return set(texts[index.slice_indexer(start, stop, wanted.step)])
        except KeyError as error:
            raise SensitivityError(f"{argument}: {_not_among(error.args[0], texts)}") from error
    values = [None] if wanted is None else as_list(wanted)
    positions = index.get_indexer([key(value) for value in values])
    for value, position in zip(values, positions, strict=True):
        if position < 0:
            raise SensitivityError(f"{argument}: {_not_among(coordinate_text(value), texts)}")
    return {texts[position] for position in positions}


def as_list(values: Any) -> list[Any]:
    """Read an argument that may be one item, several, or None for none."""
    if values is None:
        return []
    if isinstance(values, xr.DataArray | np.ndarray):
        return list(np.atleast_1d(np.asarray(values)))
    # A PyTensor variable, given in place of its name, claims to be iterable too.
    single = isinstance(values, str | bytes) or hasattr(values, "owner")
    return list(values) if isinstance(values, Iterable) and not single else [values]


def _not_among(name: Any, available: Sequence[str]) -> str:
    close = difflib.get_close_matches(str(name), available, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"{name!r} is not among {_listed(available)}.{hint}"


def _listed(names: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return f"{list(names[:most])}{rest}"
