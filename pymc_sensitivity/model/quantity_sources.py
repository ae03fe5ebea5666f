"""The sources of quantities: a named variable, an expression, or a function of the posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from xarray.core import indexing

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.exact_relation import ExactRelation
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.draws import ALL, Draws, TraceDraws
from pymc_sensitivity.model.graph import has_dims, is_random, sources
from pymc_sensitivity.model.simulation import Simulation, added_after_sampling
from pymc_sensitivity.results.elements import Axes, Grid
from pymc_sensitivity.results.trace import SAMPLE_DIMS
from pymc_sensitivity.stats.arrays import Ints

Function = Callable[[xr.Dataset], Any]
# How a function that worked on the trace fails on moved draws, which are one chain of other length.
_LAYOUT_ERRORS = (SensitivityError, AssertionError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Source:
    """An array of quantities."""

    name: str
    axes: Axes
    #: The draws of some flat elements, shaped (draw, element).
    read: Callable[[Ints], NDArray[Any]]
    #: The same on a Fit with some free variables replaced, or NaN if that cannot be known.
    at: Callable[[Fit, Ints], NDArray[Any]]
    #: Whether the model says that it takes whole numbers.
    discrete: bool = False
    #: Its expression in the model, if it has one.
    expr: Variable | None = None
    #: For a quantity with noise of its own, which `at` cannot follow: how to draw it anew.
    simulation: Simulation | None = None
    #: Whether the noise came with the trace, so that `simulation` may not be what made it.
    stored_noise: bool = False
    #: For a stored prediction, the model's variables that were drawn anew to make it.
    drawn: frozenset[str] = frozenset()

    @property
    def grid(self) -> Grid:
        return Grid(self.name, self.axes)


def named_source(fit: Fit, name: str) -> Source:
    """A variable as the trace has it, or else as the model computes it."""
    variable, held = fit.model.named_vars.get(name), name in fit.posterior.data_vars
    if held and name not in fit.reported and variable not in (*fit.stored, *fit.rebuilt):
        return array_source(fit, name, fit.posterior[name])
    expr = fit.reported.get(name, variable)
    if name in fit.reported:
        read = partial(TraceDraws(fit.aligner.align(name)).read, ALL)
    elif variable in fit.stored:
        read = partial(fit.stored[variable].read, ALL)
    elif _has_noise(fit, expr):
        return _simulated_source(fit, name, expr)
    else:
        _refuse_lacking(fit, name, fit.lacking(expr))
        read = partial(fit.columns, expr)
    discrete = not variable.type.dtype.startswith("float")
    return Source(name, fit.axes(name), read, partial(expression_at, expr), discrete, expr)


def derived_source(fit: Fit, name: str, value: Any) -> Source:
    """An entry of the `quantities` argument."""
    if isinstance(value, Variable):
        return _expression_source(fit, name, fit.own(value))
    if isinstance(value, xr.DataArray):
        return array_source(fit, name, value)
    if not callable(value):
        hint = " To compare with ==, use pytensor.tensor.eq." if isinstance(value, bool) else ""
        raise SensitivityError(
            f"quantities[{name!r}] must be a PyTensor expression of the model's variables, a "
            f"function of the posterior or a DataArray, not a {type(value).__name__}.{hint}"
        )
    axes, draws = _labelled(_call(name, value, fit.posterior))
    return Source(name, axes, partial(draws.read, ALL), partial(_function_at, name, value))


def array_source(fit: Fit, name: str, array: xr.DataArray) -> Source:
    """Draws that came with no formula."""
    axes, draws = _labelled(_checked(name, array, fit.posterior))
    return Source(name, axes, partial(draws.read, ALL), ExactRelation(fit, draws).at)


def _has_noise(fit: Fit, expr: Variable) -> bool:
    """Whether an expression reads an unnamed distribution, or a variable added after sampling."""
    model, added = fit.model, added_after_sampling(fit)
    kept = {*model.basic_RVs, *fit.stored}
    return any(v in added or (v not in kept and is_random(v)) for v in sources([expr], stop=kept))


def _simulated_source(fit: Fit, name: str, expr: Variable) -> Source:
    simulation = Simulation(fit, expr)
    _refuse_lacking(fit, name, sorted(fit.missing.keys() & {v.name for v in simulation.inputs}))

    def draws(flat: Ints | None, rows: Ints | None = None) -> Any:
        try:
            return simulation.at(fit, flat, rows)
        except (NotImplementedError, ValueError) as error:
            raise SensitivityError(
                f"{name!r} cannot be simulated at every draw ({error}). Check that its "
                "distribution has a sampler, and valid parameters."
            ) from error

    in_model = fit.model.named_vars.get(name) is expr
    shape = draws(None, np.zeros(1, int)).shape[1:]
    axes = fit.axes(name) if in_model else _expression_axes(fit, name, expr, shape)
    discrete = not expr.type.dtype.startswith("float")
    return Source(name, axes, draws, unknown, discrete, simulation=simulation)


def _expression_source(fit: Fit, name: str, expr: Variable) -> Source:
    model = fit.model
    named = {*model.basic_RVs, *model.deterministics}
    found = sources([expr], stop=named)
    for variable in found:
        if variable not in named and is_random(variable) and variable.name is None:
            parameters = [i for i in variable.owner.inputs if not isinstance(i.type, RandomType)]
            found += [v for v in sources(parameters, stop=named) if v not in found]
            continue
        if variable in model.observed_RVs:
            raise SensitivityError(
                f"quantities[{name!r}] depends on the observed variable {variable.name!r}, which "
                "has no posterior draws. Use its data or the parameters of its distribution, "
                "or name it in var_names once the trace has a posterior_predictive group."
            )
        if variable not in named and not isinstance(variable, Constant | SharedVariable):
            raise SensitivityError(
                f"quantities[{name!r}] depends on {variable}, which is not a variable of this "
                "model. If the model was built again, take its variables anew: model[name]."
            )
    if _has_noise(fit, expr):
        return _simulated_source(fit, name, expr)
    _refuse_lacking(fit, name, fit.lacking(expr))
    shape = fit.evaluate([expr], slice(1))[0].shape[1:]
    axes = _expression_axes(fit, name, expr, shape)
    return Source(name, axes, partial(fit.columns, expr), partial(expression_at, expr), expr=expr)


def _expression_axes(fit: Fit, name: str, expr: Variable, shape: tuple[int, ...]) -> Axes:
    if has_dims(expr):
        return [(d, fit.aligner.labels(d, n)) for d, n in zip(expr.type.dims, shape, strict=True)]
    # An elementwise function of variables that share their labels has those labels too.
    found, stack, seen = [], list[Any]([expr]), set()
    while stack:
        variable = stack.pop()
        if variable in seen or all(variable.type.broadcastable):
            continue
        seen.add(variable)
        if variable in (*fit.model.free_RVs, *fit.model.deterministics):
            found.append(variable.name if fit.shape(variable.name) == shape else None)
        elif variable.owner is not None and isinstance(variable.owner.op, Elemwise):
            stack.extend(variable.owner.inputs)
        elif variable.owner is not None:
            found.append(None)
    dims = {fit.model.named_vars_to_dims.get(own) for own in found}
    if len(dims) == 1 and None not in dims and found[0]:
        return fit.axes(found[0])
    return [(f"{name}_dim_{i}", pd.RangeIndex(size)) for i, size in enumerate(shape)]


def _refuse_lacking(fit: Fit, name: str, lacking: list[str]) -> None:
    if lacking:
        needs = "" if lacking == [name] else f", which {name!r} needs"
        raise SensitivityError(
            f"The trace has no draws of {lacking[0]!r}{needs}. Sample again and keep them."
        )


def _call(name: str, function: Function, posterior: xr.Dataset) -> xr.DataArray:
    try:
        result = function(posterior.copy())
    except (KeyError, AttributeError) as error:
        raise SensitivityError(
            f"quantities[{name!r}] failed with {type(error).__name__}: {error}. It is given the "
            f"posterior Dataset, which holds {[str(key) for key in posterior.data_vars][:12]}."
        ) from error
    return _checked(name, result, posterior)


def _checked(name: str, result: Any, posterior: xr.Dataset) -> xr.DataArray:
    """A function's result, as an array with a value for each of the posterior's draws."""
    sizes = tuple(posterior.sizes[dim] for dim in SAMPLE_DIMS)
    if isinstance(result, np.ndarray) and result.shape[:2] == sizes:
        dims = [f"{name}_dim_{i}" for i in range(result.ndim - 2)]
        result = xr.DataArray(result, dims=[*SAMPLE_DIMS, *dims])
    if not isinstance(result, xr.DataArray) or tuple(map(result.sizes.get, SAMPLE_DIMS)) != sizes:
        got = (
            f"sizes {dict(result.sizes)}"
            if hasattr(result, "sizes")
            else f"shape {np.shape(result)}"
        )
        raise SensitivityError(
            f"quantities[{name!r}] must give an array with a value for each chain and draw, "
            f"{sizes}, not a {type(result).__name__} of {got}. Do not average over draws."
        )
    if result.dtype.kind not in "biuf":
        raise SensitivityError(f"quantities[{name!r}] must give real numbers, not {result.dtype}.")
    for dim in SAMPLE_DIMS:
        own, wanted = result.indexes.get(dim), posterior.indexes.get(dim)
        if own is not None and wanted is not None and not own.equals(wanted):
            if not wanted.isin(own).all():
                raise SensitivityError(f"quantities[{name!r}] has other {dim}s than the posterior.")
            result = result.sel({dim: wanted})
    return result


def _labelled(array: xr.DataArray) -> tuple[Axes, Draws]:
    variable = array.variable.transpose(*SAMPLE_DIMS, ...)
    axes = [(str(dim), array.get_index(dim)) for dim in variable.dims[2:]]
    return axes, TraceDraws(variable)


def unknown(moved: Fit, flat: Ints) -> NDArray[Any]:
    return np.full((moved.n_rows, len(flat)), np.nan)


def expression_at(expr: Variable, moved: Fit, flat: Ints) -> NDArray[Any]:
    if expr in moved.stored and expr in moved.model.free_RVs:
        return moved.stored[expr].read(ALL, flat)
    try:
        return moved.columns(expr, flat)
    except SensitivityError:  # It needs a variable that the trace lacks, or it has its own noise.
        return unknown(moved, flat)


def _function_at(name: str, function: Function, moved: Fit, flat: Ints) -> NDArray[Any]:
    try:
        with np.errstate(all="ignore"):
            return _labelled(_call(name, function, _posterior_of(moved)))[1].read(ALL, flat)
    except _LAYOUT_ERRORS:
        return unknown(moved, flat)


def _posterior_of(moved: Fit) -> xr.Dataset:
    """The posterior of a moved Fit, laid out as the user's. Computes only what is read."""
    original, variables = moved.posterior, {}
    for name, own in original.data_vars.variables.items():
        variable = moved.model.named_vars.get(name)
        if not {*SAMPLE_DIMS} & {*own.dims}:
            variables[name] = own
        elif variable is not None and moved.can_evaluate(variable):
            dims = moved.aligner.align(variable.name).dims
            shape = (1, moved.n_rows, *moved.shape(variable.name))
            array = _OnDemand(moved, moved.reported.get(variable.name, variable), shape)
            orders = {
                d: np.argsort(o) for d in dims[2:] if (o := moved.aligner.order(d)) is not None
            }
            lazy = xr.Variable(dims, indexing.LazilyIndexedArray(array))
            variables[name] = lazy.isel(orders).transpose(*own.dims)
    coords = {k: c for k, c in original.coords.items() if not {*SAMPLE_DIMS} & {*c.dims}}
    return xr.Dataset(variables, coords | {"chain": [0], "draw": np.arange(moved.n_rows)})


class _OnDemand(xr.backends.BackendArray):
    def __init__(self, fit: Fit, expr: Variable, shape: tuple[int, ...]):
        self.fit, self.expr, self.shape = fit, expr, shape
        self.dtype = np.dtype(float if expr.type.dtype.startswith("float") else expr.type.dtype)

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: Any) -> NDArray[Any]:
        return self.fit.columns(self.expr).reshape(self.shape)[key]
