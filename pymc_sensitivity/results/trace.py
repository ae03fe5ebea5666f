"""Groups of a trace, whether an `InferenceData`, a `DataTree` or a file, and whose they are."""

import hashlib
import json
import os
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.errors import SensitivityError, StaleResultError
from pymc_sensitivity.results.compat import loaded
from pymc_sensitivity.results.migrate import kind_of, migrated, read_as
from pymc_sensitivity.results.schema import (
    GROUP,
    NEW_DATA_GROUP,
    PREDICTED_GROUPS,
    PREDICTIVE_GROUP,
    Kind,
)

#: The call that makes each of this package's groups.
MADE_BY = {GROUP: Kind.SENSITIVITY, PREDICTIVE_GROUP: Kind.PREDICTIVE}
# A selection of variables keeps the attributes, but without these it is no longer the group.
_ESSENTIAL = {GROUP: ("edit_shift",), PREDICTIVE_GROUP: ("l1", "kl")}

_DIMS = ("prior", "quantity", "edit", "statistic", "point")
SAMPLE_DIMS = ("chain", "draw")
# A fingerprint reads the smallest few variables, so that its cost does not grow with the model.
_MOST_VARIABLES = 16
_MOST_ELEMENTS = 1000


def get_group(idata: Any, name: str) -> xr.Dataset | None:
    """Return a group of either trace type, or None if it has no such group."""
    if isinstance(idata, xr.DataTree):
        return idata[name].to_dataset() if name in idata.children else None
    if not any(base.__name__ == "InferenceData" for base in type(idata).__mro__):
        raise SensitivityError(
            "Expected the trace that pm.sample returns (an InferenceData or a DataTree), "
            f"not a {type(idata).__name__}."
        )
    return idata[name] if name in idata.groups() else None


def predicted_groups(idata: Any) -> dict[str, xr.Dataset]:
    """Return those of PyMC's groups of predictions, and of their data, that a trace has."""
    found = {name: get_group(idata, name) for name in (*PREDICTED_GROUPS, NEW_DATA_GROUP)}
    return {name: with_chain(group) for name, group in found.items() if group is not None}


def set_group(idata: Any, name: str, ds: xr.Dataset) -> None:
    """Add a group to either trace type, replacing any of that name."""
    if isinstance(idata, xr.DataTree):
        idata[name] = xr.DataTree(ds)
        return
    if name in idata.groups():
        delattr(idata, name)
    idata[name] = ds


def fingerprint(posterior: xr.Dataset) -> str:
    """Describe a posterior's draws in a short JSON text, to be tested with `same_draws`."""
    posterior = with_chain(posterior)
    sizes = {name: _elements(posterior[name]) for name in _sampled_variables(posterior)}
    smallest = sorted(sizes, key=lambda name: (sizes[name], name))[:_MOST_VARIABLES]
    names = [name for name in smallest if sizes[name] <= _MOST_ELEMENTS] or smallest[:1]
    digests = _digests(posterior, names)
    variables = {name: [sizes[name], digests[name]] for name in names}
    return json.dumps({"shape": _sample_shape(posterior), "variables": variables})


def same_draws(stored: str, posterior: xr.Dataset) -> bool:
    """Tell whether a posterior holds the draws that a fingerprint was taken of.

    Variables may have been added, dropped or narrowed since, if one that was seen is left whole.
    """
    seen, posterior = json.loads(stored), with_chain(posterior)
    if seen["shape"] != _sample_shape(posterior):
        return False
    present = set(_sampled_variables(posterior))
    expected = {
        name: digest
        for name, (size, digest) in seen["variables"].items()
        if name in present and _elements(posterior[name]) == size
    }
    return bool(expected) and _digests(posterior, list(expected)) == expected


def agree(first: str, second: str) -> bool:
    """Tell whether two fingerprints are of the same draws, by the variables that both saw."""
    one, other = json.loads(first), json.loads(second)
    pairs = [(seen, other["variables"].get(name)) for name, seen in one["variables"].items()]
    comparable = [(ours, theirs) for ours, theirs in pairs if theirs and ours[0] == theirs[0]]
    if one["shape"] != other["shape"] or not comparable:
        return False
    return all(ours == theirs for ours, theirs in comparable)


def with_chain(group: xr.Dataset) -> xr.Dataset:
    """Restore the dimension that `sel(chain=0)` drops."""
    if "chain" in group.dims or "draw" not in group.dims:
        return group
    return group.expand_dims("chain")


def _sample_shape(posterior: xr.Dataset) -> list[int]:
    return [posterior.sizes.get(dim, 0) for dim in SAMPLE_DIMS]


def _sampled_variables(posterior: xr.Dataset) -> list[str]:
    return [
        str(name)
        for name, variable in posterior.data_vars.variables.items()
        if variable.size and variable.dtype.kind in "biuf" and {*SAMPLE_DIMS} <= {*variable.dims}
    ]


def _elements(variable: xr.DataArray) -> int:
    return variable.size // (variable.sizes["chain"] * variable.sizes["draw"])


def _digests(posterior: xr.Dataset, names: list[str]) -> dict[str, str]:
    """Hash every draw of a scalar, and each chain's last draw of an array."""
    variables = {name: posterior.variables[name] for name in names}
    read = xr.Dataset(
        {name: var if var.ndim == 2 else var.isel(draw=-1) for name, var in variables.items()}
    ).compute()
    digests = {}
    for name in names:
        variable = read.variables[name].transpose("chain", ...)
        # Single precision and sorting make the hash blind to storage type and element order.
        with np.errstate(over="ignore"):
            values = variable.values.astype("<f4").reshape(variable.shape[0], -1)
        values = np.nan_to_num(values if "draw" in variable.dims else np.sort(values)) + 0
        digests[name] = hashlib.blake2b(values.tobytes(), digest_size=8).hexdigest()
    return digests


def read_result(source: Any, name: str = GROUP) -> xr.Dataset:
    """Return one of this package's groups from a trace, a path or the bare group, in memory."""
    result = find_result(source, name)
    if result is None:
        holder = os.fspath(source) if isinstance(source, str | os.PathLike) else "The trace"
        raise SensitivityError(f"{holder} has no {name!r} group. Run {MADE_BY[name]} first.")
    return result


def find_result(source: Any, name: str = GROUP) -> xr.Dataset | None:
    """Do as `read_result`, but return None where the group is absent."""
    if isinstance(source, str | os.PathLike):
        # Imported here, to spare HDF5's start-up to those who never open a file.
        from pymc_sensitivity.results.netcdf import open_groups

        with open_groups(source, [name, "posterior"]) as groups:
            return _checked(groups.get(name), groups.get("posterior"), name)
    if isinstance(source, xr.DataTree) and source.name in MADE_BY:
        return find_result(source.to_dataset() if source.is_root else source.parent, name)
    if isinstance(source, xr.Dataset):
        if kind_of(source) is not MADE_BY[name]:
            return None
        return _checked(read_as(source, MADE_BY[name], *_ESSENTIAL[name]), None, name)
    return _checked(get_group(source, name), get_group(source, "posterior"), name)


def _checked(
    group: xr.Dataset | None, posterior: xr.Dataset | None, name: str
) -> xr.Dataset | None:
    if group is None:
        return None
    remedy = f"Run {MADE_BY[name]} again."
    if not {"format_version", "posterior_fingerprint"} <= group.attrs.keys():
        raise SensitivityError(f"The {name!r} group lacks this package's attributes. {remedy}")
    group = migrated(group)
    if posterior is not None and not same_draws(group.attrs["posterior_fingerprint"], posterior):
        raise StaleResultError(
            f"The {name!r} group is stale: the posterior has been sliced, thinned or replaced "
            f"since it was computed. {remedy}"
        )
    if name == GROUP:
        if dropped := [dim for dim in _DIMS if dim not in group.dims]:
            raise SensitivityError(
                f"The {name!r} group has lost its {dropped[0]!r} dimension. Select with a list, "
                f"as in sel({dropped[0]}=[...]), which keeps it."
            )
        group = group.transpose(*_DIMS, ...)
    return loaded(group)
