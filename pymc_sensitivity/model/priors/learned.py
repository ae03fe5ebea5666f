"""Whether a model learns the location and the scale of a family.

It does if shifting, or stretching, all of the family's noise can be undone by its other parameters.
So every family is written in non-centred form, and the change in the linear predictors that the
noise feeds is regressed on their derivatives in those parameters, at an arbitrary point. An exact
fit is an identity of the model, however its graph was written.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import AllocEmpty
from scipy import sparse

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.graph import (
    as_plain,
    has_dims,
    is_random,
    lower_dims,
    placeholder,
    rebuild,
    sources,
)
from pymc_sensitivity.model.log_density import observed_values
from pymc_sensitivity.model.operations import POWERS, Types, is_custom_op, operation
from pymc_sensitivity.model.priors.blocks import Form, Learned
from pymc_sensitivity.model.priors.linearity import Flow, distribution_inputs
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import chunks

#: The most parameters that are tried as a location or scale, from the smallest variable up.
MOST_PARAMETERS = 600
_ALGEBRAIC = (ps.Mul, ps.TrueDiv, *POWERS)
_STEP = 1e-4
#: A stretch may miss by more, since a Gaussian process's jitter does not grow with its scale.
_SHIFT_TOLERANCE, _STRETCH_TOLERANCE = 1e-5, 1e-2
_LINE = (-np.inf, np.inf)
#: How a user's own operation refuses a point outside its domain.
_REFUSALS = (ArithmeticError, AssertionError, LookupError, RuntimeError, ValueError)


class _Undefined(Exception):
    """The predictors have no value at the arbitrary point."""


class Learning:
    """Answers for all the families of one model."""

    def __init__(
        self,
        model: pm.Model,
        forms: Mapping[str, Form],
        shapes: Mapping[str, tuple[int, ...]],
        supports: Mapping[str, Any],
        random_effects: Collection[str],
    ) -> None:
        self._forms = forms
        rng, first = np.random.default_rng(0), {}
        self._families: set[Variable] = set()
        self._noise: dict[str, Variable] = {}
        self._predictors: dict[tuple[Variable, ...], _Predictors] = {}
        stand_ins: dict[Variable, Variable] = dict(observed_values(model))
        variables, parameters = set(model.basic_RVs), list(model.potentials)
        self._expressions: dict[str, Variable] = {}
        for variable in model.free_RVs:
            name, form = variable.name, forms.get(variable.name)
            plain, stand_ins[variable] = placeholder(variable)
            self._noise[name] = plain
            first[plain] = _plausible(
                shapes[name], plain.type.dtype, supports.get(name, _LINE), rng
            )
            inputs = [plain]
            if form is not None:
                first[form.noise] = _plausible(form.noise.type.shape, "float64", _LINE, rng)
                self._noise[name] = form.noise
                inputs.append(form.noise)
                self._expressions[name] = rebuild([form.expression], stand_ins)[0]
            if form is not None and form.is_variable:
                whole = pt.cast(self._expressions[name], plain.type.dtype)
                stand_ins[variable] = (
                    rebuild([stand_ins[variable]], {plain: whole})[0]
                    if has_dims(variable)
                    else whole
                )
            else:
                parameters.extend(distribution_inputs(variable, variables))
            self._families.update(inputs if name in random_effects else ())
        second = {
            v: value * rng.uniform(0.3, 0.5, value.shape)
            for v, value in first.items()
            if v in self._families and value.dtype.kind == "f"
        }
        self._points = (first, first | second)
        for variable in model.observed_RVs:
            parameters.extend(distribution_inputs(variable, variables))
        spare = [*model.deterministics, *self._expressions.values()]
        outputs = [as_plain(v) for v in parameters + spare]
        plain_graph = lower_dims(rebuild(outputs, stand_ins, _zeros_for_empty))
        self._likelihood = Flow(plain_graph[: len(parameters)])
        self._spare = plain_graph[len(parameters) :]

    @cached_property
    def _unused(self) -> Flow:
        return Flow(self._spare)

    def of(self, name: str) -> Learned | None:
        """What the model learns of a variable's family; None if that cannot be found out."""
        if name not in self._forms:
            return Learned()
        try:
            return self._of(self._noise[name])
        except _Undefined:
            return None

    def _of(self, noise: Variable) -> Learned:
        linear = self._predictors_of(noise)
        if linear is not None and not linear.is_defined:
            raise _Undefined
        location = linear is not None and linear.undoes_shift(noise)
        # The scale of a regularised horseshoe's local scales shows only beyond their squares.
        attempts = (self._predictors_of(noise, through) for through in ((), _ALGEBRAIC))
        scale = noise in self._families and any(p and p.undoes_stretch(noise) for p in attempts)
        return Learned(location, scale)

    def _predictors_of(self, noise: Variable, through: Types = ()) -> "_Predictors | None":
        bent, outputs = self._likelihood.linear_ends(noise, through)
        if not bent and not outputs:  # No data depend on it, so its last uses stand for them.
            bent, outputs = self._unused.linear_ends(noise, through)
            outputs = [v for v in outputs if not self._unused.clients(v)]
        ends = tuple(dict.fromkeys(bent + outputs))
        if not ends or any(map(is_random, sources(ends))):
            return None
        if ends not in self._predictors:
            self._predictors[ends] = _Predictors(ends, self._points, self._families)
        return self._predictors[ends]


class _Predictors:
    """Derivatives of some linear predictors, at two points that differ in the families' noise."""

    def __init__(
        self,
        ends: tuple[Variable, ...],
        points: tuple[Mapping[Variable, Floats], Mapping[Variable, Floats]],
        families: Collection[Variable],
    ) -> None:
        first = points[0]
        self._points, self._inputs = points, [v for v in sources(ends) if v in first]
        self._function = compile_over_draws(self._inputs, ends)
        self._refusals = _REFUSALS if _runs_custom_code(ends) else (SensitivityError,)
        self._families = [v for v in self._inputs if v in families]
        others = [v for v in self._inputs if v not in families and first[v].dtype.kind == "f"]
        others.sort(key=lambda v: first[v].size)
        totals = np.cumsum([first[v].size for v in others])
        self._parameters = others[: np.searchsorted(totals, MOST_PARAMETERS, side="right")]
        self._sizes = np.array([first[v].size for v in self._parameters], int)
        values = self._evaluate(first, {})
        self._n_values, self.is_defined = values.shape[1], not np.isnan(values).any()
        # Random signed sums of the rows keep every linear relation, and make no new one.
        n_sums, rows = 2 * self._sizes.sum() + len(self._families) + 50, np.arange(self._n_values)
        weights = np.random.default_rng(0).normal(size=self._n_values)
        self._sketch = sparse.csr_array((weights, (rows % n_sums, rows)))
        self._stretches = {v: self._along([v], lambda value: value[None]) for v in self._families}

    def undoes_shift(self, noise: Variable) -> bool:
        shift = self._along([noise], lambda value: np.ones_like(value)[None])
        others = self._jacobian_of([v is not noise for v in self._parameters])
        return _in_span(shift, others, _SHIFT_TOLERANCE)

    def undoes_stretch(self, noise: Variable) -> bool:
        # A scale for each element is no scale of the family. One shared between families is.
        scales = self._jacobian_of(self._sizes != self._points[0][noise].size)
        others = [column for v, column in self._stretches.items() if v is not noise]
        return _in_span(self._stretches[noise], np.hstack([scales, *others]), _STRETCH_TOLERANCE)

    def _jacobian_of(self, chosen: Any) -> Floats:
        return self._jacobian[:, np.repeat(np.asarray(chosen, bool), self._sizes)]

    @cached_property
    def _jacobian(self) -> Floats:
        if not self._parameters:
            return np.empty((2 * self._sketch.shape[0], 0))
        return self._along(self._parameters, lambda value: np.eye(value.size))

    def _along(self, variables: list[Variable], directions_at: Any) -> Floats:
        """Central differences, shaped (row, direction), in some variables laid end to end."""
        halves = []
        for point in self._points:
            start = np.concatenate([point[v].ravel() for v in variables])
            cuts = np.cumsum([point[v].size for v in variables])[:-1]
            directions = directions_at(start)
            columns = []
            for rows in chunks(len(directions), self._n_values):
                part = directions[rows]
                flat = np.split(start + _STEP * np.concatenate([part, -part]), cuts, axis=1)
                moved = {
                    v: x.reshape(-1, *point[v].shape) for v, x in zip(variables, flat, strict=True)
                }
                up, down = np.split(self._evaluate(point, moved), 2)
                with np.errstate(invalid="ignore"):  # Infinite cutpoints and bounds do not move.
                    columns.append(self._sketch @ np.where(up == down, 0.0, up - down).T)
            halves.append(np.hstack(columns))
        return np.vstack(halves)

    def _evaluate(
        self, point: Mapping[Variable, Floats], moved: Mapping[Variable, Floats]
    ) -> Floats:
        values = [moved.get(v, point[v][None]) for v in self._inputs]
        try:
            ends = self._function(*values)
        except self._refusals as refusal:
            raise _Undefined from refusal
        return np.hstack([end.reshape(len(end), -1) for end in ends], dtype=float)


def _zeros_for_empty(node: Apply) -> list[Variable] | None:
    """A loop's start is written into an unfilled buffer, which then counts as a predictor."""
    return [pt.zeros(node.inputs, node.op.dtype)] if isinstance(node.op, AllocEmpty) else None


def _runs_custom_code(outputs: Sequence[Variable]) -> bool:
    ops = [operation(variable) for variable in ancestors(outputs) if variable.owner]
    inner = [op.inner_outputs for op in ops if isinstance(op, HasInnerGraph)]
    return any(map(is_custom_op, ops)) or any(map(_runs_custom_code, inner))


def _plausible(
    shape: tuple[int, ...], dtype: str, support: Any, rng: np.random.Generator
) -> Floats:
    """A value in a known support, or else one that suits most: (0, 1), or covariance matrices."""
    lower, upper = (np.broadcast_to(edge, math.prod(shape)).reshape(shape) for edge in support)
    if np.dtype(dtype).kind != "f":
        return np.asarray(np.clip(1, lower, upper), dtype)
    value = rng.uniform(0.3, 0.7, shape)
    if len(shape) > 1 and shape[-1] == shape[-2]:
        value = value / shape[-1] + 0.7 * np.eye(shape[-1])
    with np.errstate(invalid="ignore"):
        step = value * np.minimum(upper - lower, 1) / 1.5
        inside = np.where(np.isfinite(lower), lower + step, upper - step)
    return np.where((lower < value) & (value < upper), value, inside)


def _in_span(target: Floats, basis: Floats, tolerance: float) -> bool:
    if not np.isfinite(target).all() or not target.any():
        return False
    lengths = np.linalg.norm(basis, axis=0)
    usable = np.isfinite(lengths) & (lengths > 0)
    basis = basis[:, usable] / lengths[usable]
    residual = target - basis @ np.linalg.lstsq(basis, target, rcond=1e-7)[0]
    return bool(np.linalg.norm(residual) < tolerance * np.linalg.norm(target))
