"""The one way from estimates to a result, stamped with its kind and the draws that it describes."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity import __version__
from pymc_sensitivity.results.schema import FORMAT_VERSION, Kind
from pymc_sensitivity.results.trace import fingerprint
from pymc_sensitivity.stats.doubts import reasons
from pymc_sensitivity.stats.monte_carlo import Estimate

__all__ = ["Dims", "Kind", "build_result", "stamp"]

Dims = str | tuple[str, ...]


def build_result(
    kind: Kind,
    variables: Mapping[str, tuple[Dims, Any]],
    coords: Mapping[str, Any],
    *,
    main: str,
    posterior: xr.Dataset | None,
    **attrs: Any,
) -> xr.Dataset:
    """Label arrays and estimates. Further attributes are stored as JSON text.

    An `Estimate` becomes two variables, the second ending in `_mcse`. The doubts of the one named
    `main` become `reliable` and `reason`.
    """
    laid_out: dict[str, tuple[Dims, Any]] = {}
    for name, (dims, values) in variables.items():
        if isinstance(values, Estimate):
            laid_out |= {name: (dims, values.value), f"{name}_mcse": (dims, values.mcse)}
        else:
            laid_out[name] = dims, values
    dims, estimate = variables[main]
    reason = reasons(estimate.doubts, np.shape(estimate.value))
    laid_out |= {"reliable": (dims, reason == ""), "reason": (dims, reason)}
    return stamp(xr.Dataset(laid_out, coords), kind, posterior, **attrs)


def stamp(ds: xr.Dataset, kind: Kind, posterior: xr.Dataset | None, **attrs: Any) -> xr.Dataset:
    draws = {} if posterior is None else {"posterior_fingerprint": fingerprint(posterior)}
    return ds.assign_attrs(
        kind=kind.value,
        format_version=FORMAT_VERSION,
        package_version=__version__,
        **draws,
        **{name: json.dumps(value, default=_plain) for name, value in attrs.items()},
    )


def _plain(value: Any) -> Any:
    numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    return value.tolist() if numeric else str(value)
