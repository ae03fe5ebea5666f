"""Choosing among names by ArviZ's rules, and saying what is wrong with a choice."""

import difflib
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.compat import subset_list

Names = str | Sequence[str] | None
FilterVars = Literal["like", "regex"] | None

#: A misspelt name is compared with at most this many others, since each comparison is slow.
MOST_COMPARED = 2000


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
                raise SensitivityError(f"{argument}: {not_among(name, available)}")
    try:
        with warnings.catch_warnings(action="ignore"):
            chosen = subset_list(asked, list(available), filter_vars, check_if_present=False)
    except re.error as error:
        raise SensitivityError(f"{argument}: invalid regular expression ({error}).") from error
    if not chosen:
        raise SensitivityError(f"{argument}={names!r} selects none of {_as_code(available)}.")
    return list(dict.fromkeys(map(str, chosen)))


def as_list(values: Any) -> list[Any]:
    """Read an argument that may be one item, several, or None for none."""
    if values is None:
        return []
    if isinstance(values, xr.DataArray | np.ndarray):
        return list(np.atleast_1d(np.asarray(values)))
    # A PyTensor variable, given in place of its name, claims to be iterable too.
    single = isinstance(values, str | bytes) or hasattr(values, "owner")
    return list(values) if isinstance(values, Iterable) and not single else [values]


def not_among(name: Any, available: Sequence[str], total: int | None = None) -> str:
    """Say that a name is unknown. `available` may be only the first of a `total`."""
    close = difflib.get_close_matches(str(name), available[:MOST_COMPARED], n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"{name!r} is not among {_as_code(available, total)}.{hint}"


def listed(names: Iterable[str], joint: str = "and", most: int = 6) -> str:
    """As in a sentence: "a, b and c"."""
    parts = [*names]
    if len(parts) > most:
        parts[most - 1 :] = [f"{len(parts) - most + 1:,} more"]
    return f" {joint} ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def all_of(names: Sequence[str]) -> str:
    return listed(names, most=len(names))


def quoted(name: str) -> str:
    return f"“{name}”"


def _as_code(names: Sequence[str], total: int | None = None, most: int = 12) -> str:
    total = total or len(names)
    rest = f" and {total - most} more" if total > most else ""
    return f"{list(names[:most])}{rest}"
