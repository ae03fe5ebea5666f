"""A variable to predict: the density of each of its elements given a posterior draw."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.draws import ALL, ArrayDraws, Selection
from pymc_sensitivity.model.graph import as_plain, detach, rebuild, sources
from pymc_sensitivity.model.log_density import observed_values
from pymc_sensitivity.model.new_data import (
    BAD_SHAPE_OR_INDEX,
    explaining_misfit,
    refuse_moved_sites,
)
from pymc_sensitivity.model.pointwise import Pointwise, Sampler
from pymc_sensitivity.model.pushdown import diagonal, take_rows, unbroadcast
from pymc_sensitivity.model.simulation import added_after_sampling, batch_axes, simulate
from pymc_sensitivity.stats.arrays import Floats, Ints

Replacements = Mapping[Variable, Variable]


class NotPredictable(SensitivityError):
    """A variable whose elements have no density of their own that can be evaluated."""


class Outcome:
    """One variable of a Fit's model, at the model's data or at replacements for some of it."""

    def __init__(self, fit: Fit, name: str, replacements: Replacements, rng: np.random.Generator):
        self.name, self.rng = name, rng
        self.variable = variable = fit.model.named_vars[name]
        self._known = set(fit.model.free_RVs) - {variable}
        #: Whether the new data reach the variable.
        self.is_new = _reads(fit, variable, replacements)
        self.shape = fit.shape(name)
        replacements = replacements if self.is_new else {}
        # The size is freed before the data are replaced, since resizing a CustomDist afterwards
        # brings back the parameters that it was first given.
        size = [pytensor.shared(np.int64(1)) for _ in range(batch_axes(variable) * self.is_new)]
        with explaining_misfit(name, replacements):
            self.fit, rv = _given_a_draw(fit, variable, replacements, rng, size)
            self._rv = _marginals(rv, name)
            self.pointwise = self._elementwise(self._rv)
            if self.is_new:
                self.shape = self._new_shape()
            for length, value in zip(size, self.shape, strict=False):
                length.set_value(value)
            if self._rv is not rv:
                self._resize(self.shape)
            if not prod(self.shape):
                raise NotPredictable(f"{name!r} has no elements")
            self._refuse_unless_separable()
        self.discrete = self.pointwise.discrete

    @property
    def width(self) -> int:
        """How many numbers the parameters of one element take at one draw."""
        return sum(p[0].size for p in self.parameters(np.zeros(1, int), slice(1))) or 1

    def at(self, fit: Fit) -> "Outcome":
        """The same variable at other draws of the same model."""
        moved = copy(self)
        moved.fit = fit
        return moved

    def repeat_to(self, shape: tuple[int, ...]) -> bool:
        """Take another shape, if all elements have one density. Returns whether they do."""
        n_axes = self.pointwise.n_axes
        parameters = self.pointwise.parameters
        alike = all(all(p.type.broadcastable[: self.pointwise.axes_of(p)]) for p in parameters)
        if repeatable := alike and len(shape) == n_axes:
            self._resize(shape)
        return repeatable

    def _resize(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        if shape:
            self.pointwise = self._elementwise(change_dist_size(self._rv, shape))

    def parameters(self, positions: Ints, rows: Selection = ALL) -> list[Any]:
        """The parameters of some flat elements, each shaped (element or 1, draw or 1, ...)."""
        index = np.unravel_index(positions, self.shape) if self.shape else ()
        exprs = self.pointwise.parameters
        if len(index) == 1:
            rowed = [expr for expr in exprs if expr.ndim]
            taken = dict(zip(rowed, take_rows(rowed, index[0]), strict=True))
            exprs = [taken.get(expr, expr[None]) for expr in exprs]
        else:
            exprs = [_gather(expr, index[: self.pointwise.axes_of(expr)]) for expr in exprs]
        values = self.fit.evaluate(exprs, rows) if exprs else []
        return [np.ascontiguousarray(np.swapaxes(array, 0, 1)) for array in values]

    def draws(self, rows: Ints, positions: Ints) -> Floats:
        """One value of some flat elements for each of `rows`."""
        try:
            drawn = simulate(self.fit, self.pointwise, rows, self.rng, positions)
        except NotImplementedError:  # A density with no sampler: its data show where it lies.
            data = constant_value(observed_values(self.fit.model).get(self.variable, self.variable))
            if data is None:
                raise NotPredictable(f"{self.name!r} cannot be simulated") from None
            return self.rng.choice(data.ravel(), (len(rows), len(positions))).astype(float)
        except ValueError as error:
            raise SensitivityError(
                f"{self.name!r} has invalid parameters at some draws ({error}). If you passed new "
                "data, check that the model holds there."
            ) from error
        return np.asarray(drawn, float)

    def _refuse_unless_separable(self) -> None:
        """Check that an element's density is the same alone as among the others."""
        size = prod(self.shape)
        [z] = self.draws(np.zeros(1, int), np.arange(size))
        value = pt.constant(z.reshape(self.shape), dtype=self.pointwise.value.dtype)
        [logp] = rebuild([self.pointwise.logp], {self.pointwise.value: value})
        some = np.unique(np.linspace(0, size - 1, 5).astype(int))
        try:
            among = self.fit.evaluate([logp], slice(1))[0].ravel()[some]
            alone = self.pointwise.log_density(self.parameters(some, slice(1)), z[some, None])
            same = np.allclose(alone.ravel(), among, equal_nan=True)
        except BAD_SHAPE_OR_INDEX:
            if self.is_new:
                raise
            same = False
        if not same:
            raise NotPredictable(f"the density of {self.name!r} ties its elements together")

    def _elementwise(self, rv: TensorVariable) -> Pointwise:
        with suppress(NotImplementedError):
            pointwise = Pointwise(rv, self._known, rv.ndim)
            if pointwise.logp.ndim == rv.ndim:
                return pointwise
        raise NotPredictable(f"{self.name!r} has no density for a single element")

    def _new_shape(self) -> tuple[int, ...]:
        n_axes = self.pointwise.n_axes
        values = self.fit.evaluate(self.pointwise.parameters, slice(1))
        shapes = [array.shape[1 : n_axes + 1] for array in values if array.ndim > n_axes]
        return np.broadcast_shapes((1,) * n_axes, *shapes)


def _reads(fit: Fit, variable: Variable, replacements: Replacements) -> bool:
    """Whether the values of the new data reach a variable, through no sampled one."""
    sampled = {v for v in fit.model.free_RVs if v.name not in fit.missing}
    observed = observed_values(fit.model)
    stack = list(variable.owner.inputs)
    seen: set[Variable] = set()
    while stack:
        found = set(sources(stack, sampled)) - seen - sampled
        seen |= found
        stack = [observed[v] for v in found if v in observed]
        stack += [i for v in found if v.owner and v not in observed for i in v.owner.inputs]
    return any(v in seen and v in replacements for v in fit.model.data_vars)


def _given_a_draw(
    fit: Fit,
    variable: Variable,
    replacements: Replacements,
    rng: np.random.Generator,
    size: Sequence[Variable] = (),
) -> tuple[Fit, TensorVariable]:
    """A variable as a plain distribution given the free ones, and a Fit with draws of them all.

    A parent that was added after sampling, such as a new group's effect, is simulated. A `size`
    replaces the one that the variable's data gave it.
    """
    model = fit.model
    others = [v for v in model.free_RVs if v is not variable]
    refuse_moved_sites(variable, replacements, set(others), variable in model.observed_RVs)
    data = {
        rv: rebuild([value], replacements)[0]
        for rv, value in observed_values(model).items()
        if rv is not variable
    }
    resized = change_dist_size(variable, size) if size else variable
    [moved] = rebuild([resized], {v: v for v in others} | data | dict(replacements))
    inputs, [plain] = detach(others, [moved])
    [rv] = rebuild([plain], dict(zip(inputs, map(as_plain, others), strict=True)))

    added = added_after_sampling(fit)
    read = set(ancestors([rv], blockers=others))
    for parent in others:
        if parent in read and parent.name in fit.missing and parent in added:
            fit, parent_rv = _given_a_draw(fit, parent, replacements, rng)
            known = set(model.free_RVs) - {parent}
            draws = simulate(fit, Sampler(parent_rv, known), np.arange(fit.n_rows), rng)
            missing = {name: why for name, why in fit.missing.items() if name != parent.name}
            fit = replace(fit, stored={**fit.stored, parent: ArrayDraws(draws)}, missing=missing)
    return fit, rv


def _gather(expr: TensorVariable, index: tuple[Ints, ...]) -> TensorVariable:
    single = expr.type.broadcastable[: len(index)]
    if all(single):
        return expr[(0,) * len(index)][None]
    return expr[tuple(0 * at if one else at for at, one in zip(index, single, strict=True))]


def _marginals(rv: TensorVariable, name: str) -> TensorVariable:
    """The marginals of the elements of `rv`, in a shape that broadcasts to its own."""
    op = rv.owner.op
    if not getattr(op, "ndim_supp", 0):
        return rv
    if isinstance(op, pm.MvNormal):
        mean, covariance = op.dist_params(rv.owner)
        return pm.Normal.dist(unbroadcast(mean), pt.sqrt(diagonal(covariance)))
    if isinstance(op, pm.MvStudentT):
        nu, mean, scale = op.dist_params(rv.owner)
        sigma = pt.sqrt(diagonal(scale))
        return pm.StudentT.dist(nu[..., None], mu=unbroadcast(mean), sigma=sigma)
    if isinstance(op, pm.Multinomial):
        n, p = op.dist_params(rv.owner)
        return pm.Binomial.dist(n[..., None], p)
    if isinstance(op, pm.Dirichlet):
        [a] = op.dist_params(rv.owner)
        return pm.Beta.dist(a, a.sum(-1, keepdims=True) - a)
    if isinstance(op, pm.DirichletMultinomial):
        n, a = op.dist_params(rv.owner)
        rest = a.sum(-1, keepdims=True) - a
        return pm.BetaBinomial.dist(n=n[..., None], alpha=a, beta=rest)
    raise NotPredictable(f"the marginals of {name!r} ({type(op).__name__}) are not known")
