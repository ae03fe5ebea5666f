"""Whether a model learns the location and the scale of a family.

It does if shifting, or stretching, all of the family's noise can be undone by its other parameters.
So every family is written in non-centred form, and the change in the linear predictors that the
noise feeds is regressed on their derivatives in those parameters, at an arbitrary point. An exact
fit is an identity of the model, however its graph was written.
"""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_sensitivity.graph.blocks import Form, Learned
from pymc_sensitivity.graph.density import observed_values
from pymc_sensitivity.graph.evaluate import compile_over_draws
from pymc_sensitivity.graph.flow import Flow, distribution_inputs
from pymc_sensitivity.graph.walk import (
    as_plain,
    has_dims,
    is_random,
    lower_dims,
    placeholder,
    rebuild,
    sources,
)
from pymc_sensitivity.numerics.arrays import Floats

#: The most parameters that are tried as a location or scale, from the smallest variable up.
MOST_PARAMETERS = 600
_STEP, _TOLERANCE = 1e-4, 1e-5
_VALUES_AT_ONCE = 2**22


class Learning:
    """Answers for all the families of one model."""

    def __init__(
        self,
        model: pm.Model,
        forms: Mapping[str, Form],
        shapes: Mapping[str, tuple[int, ...]],
        random_effects: Collection[str],
    ) -> None:
        self._forms = forms
        self._shapes: dict[Variable, tuple[int, ...]] = {}
        self._families: set[Variable] = set()
        self._noise: dict[str, Variable] = {}
        self._predictors: dict[tuple[Variable, ...], _Predictors] = {}
        stand_ins: dict[Variable, Variable] = dict(observed_values(model))
        variables, parameters = set(model.basic_RVs), list(model.potentials)
        self._expressions: dict[str, Variable] = {}
        for variable in model.free_RVs:
            name, form = variable.name, forms.get(variable.name)
            plain, stand_ins[variable] = placeholder(variable)
            self._shapes[plain], self._noise[name] = shapes[name], plain
            inputs = [plain]
            if form is not None:
                self._shapes[form.noise] = form.noise.type.shape
                self._noise[name] = form.noise
                inputs.append(form.noise)
                self._expressions[name] = rebuild([form.expression], stand_ins)[0]
            if form is not None and form.is_variable:
                whole = pt.cast(self._expressions[name], plain.dtype)
                stand_ins[variable] = (
                    rebuild([stand_ins[variable]], {plain: whole})[0]
                    if has_dims(variable)
                    else whole
                )
            else:
                parameters.extend(distribution_inputs(variable, variables))
            self._families.update(inputs if name in random_effects else ())
        for variable in model.observed_RVs:
            parameters.extend(distribution_inputs(variable, variables))
        spare = [*model.deterministics, *self._expressions.values()]
        plain_graph = lower_dims(rebuild([as_plain(v) for v in parameters + spare], stand_ins))
        self._likelihood = Flow(plain_graph[: len(parameters)])
        self._spare = plain_graph[len(parameters) :]

    @cached_property
    def _unused(self) -> Flow:
        return Flow(self._spare)

    def of(self, name: str) -> Learned:
        """What the model learns of a variable's family."""
        if name not in self._forms:
            return Learned()
        noise = self._noise[name]
        bent, outputs = self._likelihood.linear_ends(noise)
        if not bent and not outputs:  # No data depend on it, so its last uses stand for them.
            bent, outputs = self._unused.linear_ends(noise)
            outputs = [v for v in outputs if not self._unused.clients(v)]
        ends = tuple(dict.fromkeys(bent + outputs))
        if not ends or any(map(is_random, sources(ends))):
            return Learned()
        if ends not in self._predictors:
            self._predictors[ends] = _Predictors(ends, self._shapes, self._families)
        predictors = self._predictors[ends]
        return Learned(
            predictors.undoes_shift(noise),
            noise in self._families and predictors.undoes_stretch(noise),
        )


class _Predictors:
    """Derivatives of some linear predictors, at two points that differ in the families' noise."""

    def __init__(
        self,
        ends: tuple[Variable, ...],
        shapes: Mapping[Variable, tuple[int, ...]],
        families: Collection[Variable],
    ) -> None:
        self._inputs = [source for source in sources(ends) if source in shapes]
        self._function = compile_over_draws(self._inputs, ends)
        self._families = [v for v in self._inputs if v in families]
        rng = np.random.default_rng(0)
        first = {v: plausible_value(shapes[v], v.type.dtype, rng) for v in self._inputs}
        second = {v: plausible_value(shapes[v], v.type.dtype, rng) for v in self._families}
        self._points = (first, first | second)
        self._sizes = {v: math.prod(shapes[v]) for v in self._inputs}
        others = [v for v in self._inputs if v not in families and first[v].dtype.kind == "f"]
        others.sort(key=self._sizes.__getitem__)
        totals = np.cumsum([self._sizes[v] for v in others])
        self._parameters = others[: np.searchsorted(totals, MOST_PARAMETERS, side="right")]
        self._n_values = self._evaluate(first).shape[1]
        # Random signed sums of the rows keep every linear relation, and make no new one.
        n_sums = 2 * sum(self._sizes[v] for v in self._parameters) + len(self._families) + 50
        weights, rows = rng.normal(size=self._n_values), np.arange(self._n_values)
        self._sketch = sparse.csr_array((weights, (rows % n_sums, rows)))
        self._columns: dict[Variable, Floats] = {}

    def undoes_shift(self, noise: Variable) -> bool:
        shift = self._derivative(noise, lambda value: np.ones_like(value)[None])
        return _in_span(shift, [self._jacobian(v) for v in self._parameters if v is not noise])

    def undoes_stretch(self, noise: Variable) -> bool:
        # A scale for each element is no scale of the family. One shared between families is.
        scales = [v for v in self._parameters if self._sizes[v] != self._sizes[noise]]
        others = [self._stretch(v) for v in self._families if v is not noise]
        return _in_span(self._stretch(noise), [*map(self._jacobian, scales), *others])

    def _stretch(self, noise: Variable) -> Floats:
        return self._derivative(noise, lambda value: value[None])

    def _jacobian(self, variable: Variable) -> Floats:
        if variable not in self._columns:
            self._columns[variable] = self._derivative(
                variable, lambda value: np.eye(value.size).reshape(-1, *value.shape)
            )
        return self._columns[variable]

    def _derivative(self, variable: Variable, directions_at: Any) -> Floats:
        """Central differences, shaped (row, direction)."""
        halves = []
        for point in self._points:
            directions = directions_at(point[variable])
            n_parts = 1 + len(directions) * self._n_values // _VALUES_AT_ONCE
            columns = []
            for part in np.array_split(directions, min(n_parts, len(directions))):
                moved = point[variable] + _STEP * np.concatenate([part, -part])
                up, down = np.split(self._evaluate(point, {variable: moved}), 2)
                with np.errstate(invalid="ignore"):  # Infinite cutpoints and bounds do not move.
                    columns.append(self._sketch @ np.where(up == down, 0.0, up - down).T)
            halves.append(np.hstack(columns))
        return np.vstack(halves)

    def _evaluate(self, point: Mapping[Variable, Floats], moved: Any = ()) -> Floats:
        ends = self._function(*(moved[v] if v in moved else point[v][None] for v in self._inputs))
        return np.hstack([end.reshape(len(end), -1) for end in ends], dtype=float)


def plausible_value(shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> Floats:
    """A value that suits most supports: the line, the half-line, (0, 1) or covariance matrices."""
    if np.dtype(dtype).kind != "f":
        return np.ones(shape, dtype)
    value = np.asarray(rng.uniform(0.3, 0.7, shape))
    if len(shape) > 1 and shape[-1] == shape[-2]:
        return value / shape[-1] + 0.7 * np.eye(shape[-1])
    return value


def _in_span(target: Floats, columns: list[Floats]) -> bool:
    if not columns or not np.isfinite(target).all() or not target.any():
        return False
    basis = np.hstack(columns)
    lengths = np.linalg.norm(basis, axis=0)
    usable = np.isfinite(lengths) & (lengths > 0)
    basis = basis[:, usable] / lengths[usable]
    residual = target - basis @ np.linalg.lstsq(basis, target, rcond=1e-7)[0]
    return bool(np.linalg.norm(residual) < _TOLERANCE * np.linalg.norm(target))
