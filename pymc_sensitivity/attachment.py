"""Adding results to a trace that is already on disk."""

import os
import warnings
from inspect import signature
from pathlib import Path
from typing import Any

import xarray as xr

from pymc_sensitivity.errors import SensitivityError, SensitivityWarning, StaleResultError
from pymc_sensitivity.results.files import PathLike, check_writable
from pymc_sensitivity.results.names import match_names
from pymc_sensitivity.results.netcdf import (
    open_groups,
    release,
    replace_groups,
    shared_handles,
    version_of,
)
from pymc_sensitivity.results.schema import GROUP, NEW_DATA_GROUP, PREDICTED_GROUPS
from pymc_sensitivity.results.trace import MADE_BY, find_result, same_draws

_INPUT_GROUPS = (
    "posterior",
    "sample_stats",
    "observed_data",
    "constant_data",
    *PREDICTED_GROUPS,
    NEW_DATA_GROUP,
)


def attach(path: PathLike, idata: Any = None, *, model: Any = None, **kwargs: Any) -> None:
    """Add this package's groups to a saved netCDF trace, replacing any earlier ones.

    Everything else in the file stays as it was. The change is atomic: a failure or a kill leaves
    the old file whole. The file may be open lazily meanwhile.

    Parameters
    ----------
    path : str or path
        A trace saved with `to_netcdf`.
    idata : InferenceData, DataTree or Dataset, optional
        Holds the `sensitivity` or `predictive_sensitivity` group, or is one of them. Results from
        other draws than the file's are refused.
    model : pymc.Model or bambi.Model, optional
        Without `idata`, the `sensitivity` group is computed from the file with this model, which
        defaults to the one in context.
    **kwargs
        Passed to `compute_sensitivity`.

    Examples
    --------
    >>> idata.to_netcdf("trace.nc")
    >>> pms.attach("trace.nc", idata)
    >>> pms.attach("trace.nc", model=model, var_names=["g1", "g2"], progressbar=False)
    """
    if not isinstance(path, str | os.PathLike):
        raise SensitivityError("attach takes the file's path first: attach(path, idata).")
    results = {} if idata is None else _results_in(idata, kwargs)
    with open_groups(path, ["posterior"] if results else _INPUT_GROUPS) as stored:
        version = version_of(path)
        check_writable(path)
        if "posterior" not in stored:
            raise SensitivityError(f"{path} has no posterior group, so it is not a saved trace.")
        if not results:
            # Imported here so that attaching finished results does not need PyMC.
            from pymc_sensitivity.influence.compute import compute_sensitivity

            options = set(signature(compute_sensitivity).parameters)
            options -= {"idata", "model", "extend_inferencedata"}
            match_names(list(kwargs) or None, sorted(options), argument="attach")
            trace = xr.DataTree.from_dict(stored)
            group = compute_sensitivity(trace, model=model, extend_inferencedata=False, **kwargs)
            results = {GROUP: group}
        for name, group in results.items():
            if not same_draws(group.attrs["posterior_fingerprint"], stored["posterior"]):
                raise StaleResultError(
                    f"The {name!r} group was computed from other draws than those in {path}. "
                    "Attach it to its own trace, or call attach(path, model=model)."
                )
    replaced = replace_groups(path, results, version)
    # Recent xarray reuses an open handle, which would go on showing the file as it was. But an open
    # trace that still points into a replaced group would read new numbers under its old labels.
    if not replaced or _opened_from(path, idata):
        release(shared_handles(path))
    elif shared_handles(path):
        warnings.warn(
            f"{path} is updated, but xarray will show its old content in this process until the "
            "trace opened from it is closed. Call that trace's close() before opening it again.",
            SensitivityWarning,
            stacklevel=2,
        )


def _opened_from(path: PathLike, idata: Any) -> bool:
    if not (isinstance(idata, xr.DataTree) and "posterior" in idata.children):
        return False
    sources = {
        variable.encoding.get("source") for variable in idata["posterior"].variables.values()
    }
    return Path(path).expanduser().resolve() in {Path(name).resolve() for name in sources if name}


def _results_in(idata: Any, kwargs: dict[str, Any]) -> dict[str, xr.Dataset]:
    if kwargs:
        raise SensitivityError(
            f"{', '.join(kwargs)} would have no effect on finished results. Leave out idata to "
            "compute them from the file."
        )
    found = {name: find_result(idata, name) for name in MADE_BY}
    results = {name: group for name, group in found.items() if group is not None}
    if not results:
        raise SensitivityError(
            "idata holds no results to attach. Run compute_sensitivity first, or call "
            "attach(path, model=model)."
        )
    return results
