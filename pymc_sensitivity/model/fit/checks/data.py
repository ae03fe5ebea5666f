"""Whether the model's data are those that the trace recorded."""

from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit.align import Aligner
from pymc_sensitivity.results.trace import get_group


def data_change(idata: Any, model: pm.Model) -> str | None:
    """Say so if data that the density reads are not what the trace recorded."""
    used = set(ancestors([*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()]))
    current = {
        "constant_data": {v.name: v for v in model.data_vars if v in used},
        "observed_data": {v.name: model.rvs_to_values[v] for v in model.observed_RVs},
    }
    for group_name, variables in current.items():
        if (group := get_group(idata, group_name)) is None:
            continue
        aligner = Aligner(group, model)
        for name in [name for name in variables if name in group.variables]:
            now = constant_value(variables[name])
            if now is not None and (how := _difference(aligner, name, now)):
                return (
                    f"The data {name!r} have changed since sampling: {how}. Pass the model with "
                    f"the data that were fitted, which the trace keeps in its {group_name} group."
                )
    return None


def terms_left_out(idata: Any, model: pm.Model) -> str:
    """Name the observed variables that the trace has and the model lacks, if there are any."""
    group = get_group(idata, "observed_data")
    names = (
        [] if group is None else [name for name in group.data_vars if name not in model.named_vars]
    )
    if not names:
        return ""
    return f"the trace has the observed {', '.join(map(repr, names[:4]))}, which the model lacks"


def _difference(aligner: Aligner, name: str, now: NDArray[Any]) -> str:
    """How some data differ from a group's record of them. Empty if they do not."""
    held = aligner.group.variables[name]
    if held.size != now.size:
        return f"the trace has shape {held.shape} and the model {now.shape}"
    if held.dtype.kind not in "biuf":
        return ""
    try:
        then = (aligner.align(name) if held.ndim == now.ndim else held).values.ravel()
    except ModelMismatchError:
        return "they have other coordinates"
    now = now.ravel()
    if np.array_equal(then, now):
        return ""
    changed = ~np.isclose(then, now, rtol=1e-6, atol=1e-30, equal_nan=True)
    # A discrete likelihood rounds its data, and the trace may record them as given.
    if now.dtype.kind in "iu" and then.dtype.kind == "f":
        changed &= np.trunc(then) != now
    return f"{changed.sum():,} of {now.size:,} values differ" if changed.any() else ""
