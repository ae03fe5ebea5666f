"""A distribution whose parameters vary from draw to draw: its density on a grid, and its draws."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.discrete import Categorical
from pymc.pytensorf import compile as compile_random
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import random_generator_type
from pytensor.tensor.shape import Shape

from pymc_sensitivity.model.batching.function import BatchedFunction
from pymc_sensitivity.model.compat import draw_shape
from pymc_sensitivity.model.graph import is_random, rebuild
from pymc_sensitivity.stats.arrays import Floats

_ALL = slice(None)


class Sampler:
    """Draws of a random expression, given the variables in `known`."""

    def __init__(self, rv: TensorVariable, known: Collection[Variable]):
        self.sampling_parameters, self._inputs, self._rv = _cut_at_parameters(rv, known)
        self._sampler: Any = None

    def draw(self, parameters: Sequence[Any], count: int, rng: np.random.Generator) -> Any:
        """One value for each of `count` draws of the `sampling_parameters` (count or 1, ...)."""
        if self._sampler is None:
            self._sampler = compile_random(
                self._inputs,
                self._rv,
                random_seed=int(rng.integers(2**32)),
                mode=Mode("py", "fast_run").excluding("fusion", "BlasOpt"),
                on_unused_input="ignore",
            )
            self._sampler.trust_input = True
        columns = [
            np.broadcast_to(np.asarray(array, place.dtype), (count, *array.shape[1:]))
            for array, place in zip(parameters, self._inputs, strict=True)
        ]
        with np.errstate(all="ignore"):
            return np.array(
                [self._sampler(*(column[i, ...] for column in columns)) for i in range(count)]
            )


class Pointwise(Sampler):
    """The random variable `rv`, given the variables in `known`.

    Its first `n_axes` axes index separate observations; any others belong to one observation.
    The caller evaluates `parameters` and `sampling_parameters`, which are expressions of `known`.
    """

    def __init__(self, rv: TensorVariable, known: Collection[Variable], n_axes: int):
        self.n_axes = n_axes
        self.discrete = not rv.dtype.startswith("float")
        super().__init__(rv, known)

        shape = tuple(1 if size == 1 and axis >= n_axes else None for axis, size in _lengths(rv))
        self.value = pt.tensor(dtype="int64" if self.discrete else "float64", shape=shape)
        restore: dict[Variable, Variable] = dict(
            zip(self._inputs, self.sampling_parameters, strict=True)
        )
        [logp] = rebuild([_logp(self._rv, self.value)], restore, self._simplified)
        #: The log-density of each observation at `value`, as an expression of `known`.
        self.logp = logp.sum(axis=tuple(range(n_axes, logp.ndim))) if logp.ndim > n_axes else logp
        #: The largest parts of `logp` that do not read the value, so are computed once for a grid.
        self.parameters: list[Any] = [
            part
            for part in _frontier([self.logp], {self.value}, known)
            if not _is_plain_number(part)
        ]
        self._function = self._on_a_grid()

    def log_density(self, parameters: Sequence[Any], z: Floats) -> Floats:
        """The log-density (observation, point, draw) at `z` (observation, point, ...).

        Each parameter is shaped (observation or 1, draw or 1, ...), without the observation axes
        that it has in the graph.
        """
        args = [
            array[(_ALL, None, _ALL) + (None,) * self.axes_of(parameter)]
            for parameter, array in zip(self.parameters, parameters, strict=True)
        ]
        value = z[(_ALL, _ALL) + (None,) * (1 + self.n_axes)].astype(self.value.dtype)
        with np.errstate(all="ignore"):
            [logp] = self._function(*args, value)
        n_draws = max((array.shape[1] for array in parameters), default=1)
        return np.broadcast_to(logp.reshape(logp.shape[:3]), (*z.shape[:2], n_draws))

    def axes_of(self, parameter: Variable) -> int:
        """How many of a parameter's leading axes run over observations."""
        return self.n_axes if parameter.type.ndim >= self.n_axes else 0

    def _simplified(self, node: Apply) -> list[Variable] | None:
        """Take out what ties one observation to the others."""
        # A check covers all observations at once. Without it, a bad parameter spoils only its own.
        if isinstance(node.op, CheckAndRaise):
            return [node.inputs[0]]
        if isinstance(node.op, Alloc) and self.value in ancestors(node.inputs[:1]):
            return [pt.atleast_Nd(pt.as_tensor(node.inputs[0]), n=node.outputs[0].type.ndim)]
        return None

    def _on_a_grid(self) -> BatchedFunction:
        """The function's axis of draws runs over observations; points and draws come next."""

        def widened(variable: Variable, leading: tuple[int | None, ...]) -> TensorVariable:
            shape = [
                length if length == 1 or axis >= self.axes_of(variable) else None
                for axis, length in _lengths(variable)
            ]
            return pt.tensor(dtype=variable.type.dtype, shape=(*leading, *shape))

        wide = {parameter: widened(parameter, (1, None)) for parameter in self.parameters}
        wide[self.value] = widened(self.value, (None, 1))
        return BatchedFunction(list(wide.values()), [vectorize_graph(self.logp, wide)])


def _lengths(variable: Variable) -> list[tuple[int, int | None]]:
    return list(enumerate(variable.type.shape))


def _is_plain_number(variable: Variable) -> bool:
    if not isinstance(variable, TensorVariable):
        return True
    roots = [v for v in ancestors([variable]) if v.owner is None]
    return all(variable.type.broadcastable) and all(isinstance(v, Constant) for v in roots)


def _dependents(
    outputs: Sequence[Variable], roots: Collection[Variable], stop: Collection[Variable]
) -> dict[Variable, None]:
    """The roots and all that is computed from them, in order, without going behind `stop`."""
    found = dict.fromkeys(roots)
    for node in toposort(outputs, blockers=stop):
        if any(variable in found for variable in node.inputs):
            found.update(dict.fromkeys(node.outputs))
    return found


def _frontier(
    outputs: Sequence[Variable], roots: Collection[Variable], stop: Collection[Variable]
) -> list[Variable]:
    """The variables that do not depend on `roots` but feed an operation that does."""
    inner = _dependents(outputs, roots, stop)
    feeds = [*(i for v in inner if v.owner for i in v.owner.inputs), *outputs]
    return [variable for variable in dict.fromkeys(feeds) if variable not in inner]


def _cut_at_parameters(
    rv: TensorVariable, known: Collection[Variable]
) -> tuple[list[Variable], list[TensorVariable], TensorVariable]:
    """A copy of `rv` with its own random state, and inputs for what it reads of `known`."""
    # The state of a variable from `pymc.dims` is of another type, and is converted on its way in.
    states = [
        variable
        for variable in ancestors([rv], blockers=known)
        if variable.type == random_generator_type
        and (variable.owner is None or len(variable.owner.inputs) == 1)
    ]
    varying = _dependents([rv], known, known)
    # A DiracDelta, such as the known start of a time series, is drawn without any state.
    drawn = [v for v in ancestors([rv], blockers=known) if is_random(v) and v not in known]
    parameters = [part for part in _frontier([rv], states + drawn, known) if part in varying]
    inputs = [parameter.type() for parameter in parameters]
    fresh = {state: pytensor.shared(np.random.default_rng()) for state in states}
    [copy] = rebuild([rv], dict(zip(parameters, inputs, strict=True)) | fresh, _inferred_shape)
    return parameters, inputs, copy


def _inferred_shape(node: Apply) -> list[Variable] | None:
    """Resizing can leave the old variable behind to lend its shape, and it must not be drawn."""
    source = node.inputs[0].owner if isinstance(node.op, Shape) else None
    if source is None or not isinstance(source.op, RandomVariable):
        return None
    return [pt.as_tensor(draw_shape(source), dtype="int64", ndim=1)]


def _logp(rv: TensorVariable, value: TensorVariable) -> TensorVariable:
    if isinstance(rv.owner.op, Categorical):
        # PyMC's form indexes by each observation's position, which a selection would upset.
        [p] = rv.owner.op.dist_params(rv.owner)
        chosen = pt.eq(value[..., None], pt.arange(p.shape[-1]))
        return pt.log(pt.sum(p * chosen, axis=-1))
    with warnings.catch_warnings(action="ignore"):  # Of variables that only lend their shape.
        return pm.logp(rv, value, warn_rvs=False)
