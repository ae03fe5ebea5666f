"""Rebuild what a trace has lost: free variables that were not kept, and what rounding broke."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np
from pytensor.graph.basic import Variable

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit.align import model_shape
from pymc_sensitivity.model.fit.draws import ArrayDraws, TraceDraws
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.model.fit.invert import invert
from pymc_sensitivity.model.graph import as_plain, has_dims, placeholder, sources
from pymc_sensitivity.results.trace import SAMPLE_DIMS

NOT_IN_TRACE = "not in the trace, and it cannot be rebuilt from what is"


def recover(fit: Fit) -> Fit:
    """The Fit with the free variables that can be rebuilt, and the rest listed as missing."""
    lost = [variable for variable in fit.model.free_RVs if variable not in fit.stored]
    fit = replace(fit, missing={variable.name: NOT_IN_TRACE for variable in lost})
    # One variable may be what another needs, so go round until nothing more is found.
    while True:
        for variable in lost:
            fit = _recovered(fit, variable)
        still_lost = [variable for variable in lost if variable.name in fit.missing]
        if len(still_lost) == len(lost):
            return _with_zero_sums(fit)
        lost = still_lost


def _recovered(fit: Fit, target: Variable) -> Fit:
    for source, expr in _expressions(fit, target):
        if expr is not None and (found := _adopt(source, target, expr)) is not None:
            missing = {name: why for name, why in fit.missing.items() if name != target.name}
            return replace(found, missing=missing)
    return fit


def _expressions(fit: Fit, target: Variable) -> Iterator[tuple[Fit, Variable | None]]:
    """Ways to compute a lost variable, each with a Fit that holds what it reads."""
    yield _from_unconstrained(fit, target)
    shape, known = model_shape(fit.model, target), {*fit.stored, *fit.rebuilt}
    for holder in fit.model.deterministics:
        if holder in fit.stored and prod(fit.stored[holder].shape) == prod(shape):
            yield fit, invert(holder, target, known, shape)


def _adopt(fit: Fit, target: Variable, expr: Variable) -> Fit | None:
    """Use an expression for a variable, unless rounding or a zero scale has lost its draws."""
    trial = replace(fit, rebuilt={**fit.rebuilt, target: expr})
    try:
        values = trial.read(target, slice(8) if fit.lazy else slice(None))
    except (SensitivityError, ValueError):
        return None
    fractional = values.dtype.kind == "f" and not target.type.dtype.startswith("float")
    if fractional or not np.isfinite(values).all():
        return None
    return trial if fit.lazy else fit.storing({target: ArrayDraws(values)})


def _from_unconstrained(fit: Fit, target: Variable) -> tuple[Fit, Variable | None]:
    value, transform = fit.model.rvs_to_values[target], fit.model.rvs_to_transforms.get(target)
    held = fit.posterior.variables.get(value.name)
    if transform is None or held is None or held.ndim != value.type.ndim + 2:
        return fit, None
    plain, stand_in = placeholder(value)
    fit = fit.storing({plain: TraceDraws(held.transpose(*SAMPLE_DIMS, ...))})
    expr = as_plain(transform.backward(stand_in, *target.owner.inputs))
    needed = sources([expr], stop={*fit.stored, *fit.rebuilt})
    lacking = any(v.name in fit.missing and v is not plain for v in needed)
    return fit, None if lacking else expr


def step_inside(fit: Fit, variable: Variable) -> Fit:
    """Move draws that rounding put on an edge of the support to the nearest number inside it.

    On the edge itself a draw would count as infinitely far into the prior's tail.
    """
    transform = fit.model.rvs_to_transforms.get(variable)
    if transform is None or fit.lazy:
        return fit
    [unconstrained] = fit.evaluate([transform.forward(variable, *variable.owner.inputs)])
    values = fit.read(variable)
    if unconstrained.shape != values.shape:
        return fit
    inward = np.nextafter(values, values.mean(axis=0))
    return fit.storing({variable: ArrayDraws(np.where(np.isfinite(unconstrained), values, inward))})


def _with_zero_sums(fit: Fit) -> Fit:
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
        renamed = {plain if v is variable else v: draws for v, draws in fit.stored.items()}
        fit = _adopt(replace(fit, stored=renamed), variable, expr) or fit
    return fit
