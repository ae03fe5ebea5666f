"""Rebuild what a trace has lost: free variables that were not kept, and what rounding broke."""

from math import prod
from typing import TYPE_CHECKING

import numpy as np
from pytensor.graph.basic import Variable

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit.align import model_shape
from pymc_sensitivity.model.fit.draws import ArrayDraws, TraceDraws
from pymc_sensitivity.model.fit.invert import invert
from pymc_sensitivity.model.graph import as_plain, has_dims, placeholder, sources
from pymc_sensitivity.results.trace import SAMPLE_DIMS

if TYPE_CHECKING:
    from pymc_sensitivity.model.fit.fit import Fit

NOT_IN_TRACE = "not in the trace, and it cannot be rebuilt from what is"


def recover(fit: "Fit") -> None:
    """Fill in `fit.rebuilt`, and list the rest in `fit.missing`."""
    lost = [v for v in fit.model.free_RVs if v not in fit.stored and v.name not in fit.missing]
    fit.missing |= {variable.name: NOT_IN_TRACE for variable in lost}
    # One variable may be what another needs, so go round until nothing more is found.
    while found := [v for v in lost if v.name in fit.missing and _recover(fit, v)]:
        lost = [variable for variable in lost if variable not in found]
    _restore_zero_sums(fit)


def _recover(fit: "Fit", target: Variable) -> bool:
    shape = model_shape(fit.model, target)
    known = {*fit.stored, *fit.rebuilt}
    holders = [v for v in fit.model.deterministics if v in fit.stored]
    holders = [v for v in holders if prod(fit.stored[v].shape) == prod(shape)]
    candidates = (invert(holder, target, known, shape) for holder in holders)
    for expr in (_from_unconstrained(fit, target), *candidates):
        if expr is not None and _adopt(fit, target, expr):
            del fit.missing[str(target.name)]
            return True
    return False


def _adopt(fit: "Fit", target: Variable, expr: Variable) -> bool:
    """Use an expression for a variable, unless rounding or a zero scale has lost its draws."""
    fit.rebuilt[target] = expr
    try:
        values = fit.read(target, slice(8) if fit.lazy else slice(None))
        usable = values.dtype.kind != "f" or target.type.dtype.startswith("float")
        usable = usable and bool(np.isfinite(values).all())
    except (SensitivityError, ValueError):
        usable = False
    if usable and not fit.lazy:
        fit.stored[target] = ArrayDraws(values)
    if not usable or not fit.lazy:
        del fit.rebuilt[target]
    return usable


def _from_unconstrained(fit: "Fit", target: Variable) -> Variable | None:
    value, transform = fit.model.rvs_to_values[target], fit.model.rvs_to_transforms.get(target)
    held = fit.posterior.variables.get(value.name)
    if transform is None or held is None or held.ndim != value.type.ndim + 2:
        return None
    plain, stand_in = placeholder(value)
    fit.stored[plain] = TraceDraws(held.transpose(*SAMPLE_DIMS, ...))
    expr = as_plain(transform.backward(stand_in, *target.owner.inputs))
    needed = sources([expr], stop={*fit.stored, *fit.rebuilt})
    return None if any(v.name in fit.missing and v is not plain for v in needed) else expr


def step_inside(fit: "Fit", variable: Variable) -> None:
    """Move draws that rounding put on an edge of the support to the nearest number inside it.

    On the edge itself a draw would count as infinitely far into the prior's tail.
    """
    transform = fit.model.rvs_to_transforms.get(variable)
    if transform is None or fit.lazy:
        return
    [unconstrained] = fit.evaluate([transform.forward(variable, *variable.owner.inputs)])
    values = fit.read(variable)
    if unconstrained.shape == values.shape:
        inward = np.nextafter(values, values.mean(axis=0))
        fit.stored[variable] = ArrayDraws(np.where(np.isfinite(unconstrained), values, inward))


def _restore_zero_sums(fit: "Fit") -> None:
    """Single precision breaks a zero sum by more than PyMC's density allows."""
    for variable in fit.model.free_RVs:
        axes = getattr(fit.model.rvs_to_transforms.get(variable), "zerosum_axes", None)
        if axes is None or variable not in fit.stored or has_dims(variable):
            continue
        some = fit.read(variable, slice(8))
        error = max(np.abs(some.mean(axis, dtype=float)).max() for axis in axes)
        if not 1e-11 < error < 1e-5 * np.abs(some).max():
            continue
        expr = plain = placeholder(variable)[0]
        for axis in axes:
            expr = expr - expr.mean(axis, keepdims=True)
        fit.stored[plain] = fit.stored.pop(variable)
        if not _adopt(fit, variable, expr):
            fit.stored[variable] = fit.stored[plain]
