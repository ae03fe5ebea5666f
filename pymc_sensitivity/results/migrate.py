"""The way in for every reader: a result of any release, as this release would have made it."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.schema import FORMAT_VERSION, Kind

# Format 1 has no attribute `kind`. Each of its results is known by variables that no other has.
_FORMAT_1_VARIABLES = {
    Kind.SENSITIVITY: ("edit_shift",),
    Kind.PREDICTIVE: ("l1", "kl"),
    Kind.WHAT_IF: ("median_shift", "reason"),
    Kind.LEVELS: ("total_variation", "reason"),
    Kind.TIPPING_POINT: ("outcome", "reason"),
    Kind.WORST_CASE: ("linear_shift", "reason"),
    Kind.CONTAMINATION: ("contaminated_mean", "reason"),
    Kind.HYPERPARAMETERS: ("derivative", "reason"),
    Kind.ASYMPTOTIC: ("true_value", "mixing_density"),
}


def migrated(result: Any) -> Any:
    """A result in the current format, without changing the one given. Anything else passes as is.

    `format_version` goes on saying in which format the result was made.
    """
    if not isinstance(result, xr.Dataset | pd.DataFrame):
        return result
    # `compare_levels` and `asymptotic_influence` recorded no version in format 1.
    version = result.attrs.get("format_version", 1)
    if version > FORMAT_VERSION:
        raise SensitivityError(
            f"The result has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade pymc-sensitivity."
        )
    if version == 1:
        for kind, variables in _FORMAT_1_VARIABLES.items():
            if all(name in result for name in variables):
                result = result.copy(deep=False)
                result.attrs = result.attrs | {"kind": kind.value}
                return _with_new_variables(result) if kind is Kind.SENSITIVITY else result
    return result


def _with_new_variables(group: Any) -> Any:
    """What format 2 added to the `sensitivity` group, such that the verdicts stay as they were."""
    if "shift_unit" in group or not {"edit_status", "reliable", "posterior_sd"} <= set(group):
        return group
    status, sd = group["edit_status"], group["posterior_sd"]
    blank = status.dims, np.full(status.shape, "", object)
    return group.assign(
        judged_without_norm=xr.zeros_like(group["reliable"], bool),
        edit_description=blank,
        unsettled=blank,
        shift_unit=sd,
        posterior_mean_mcse=sd * np.nan,
    ).assign_coords(
        decision_probability=(sd.dims, np.full(sd.shape, np.nan)),
        quantity_role=(sd.dims, _roles(group).reshape(sd.shape)),
    )


def _roles(group: xr.Dataset) -> np.ndarray:
    """A quantity that is indexed as some random effect is, is taken for one."""
    single = np.ravel(group["role"]) == "random effect"
    alike = np.isin(np.ravel(group["quantity_index"]), np.ravel(group["prior_index"])[single])
    return np.where(alike, "effect", "main").astype(object)


def kind_of(result: Any) -> Kind | None:
    """Which call made a result; None if it is not a result."""
    if not isinstance(result, xr.Dataset | pd.DataFrame):
        return None
    name = str(migrated(result).attrs.get("kind"))
    return Kind(name) if name in list(Kind) else None


def read_as(result: Any, kind: Kind, *variables: str) -> Any:
    """A result in the current format, if it is of this kind and still has these variables."""
    result = migrated(result)
    if kind_of(result) is not kind:
        raise SensitivityError(f"Pass the result that {kind} returns, with its attributes.")
    if lost := [name for name in variables if name not in result]:
        raise SensitivityError(f"The result of {kind} has lost {lost[0]!r}. Pass all of it.")
    return result
