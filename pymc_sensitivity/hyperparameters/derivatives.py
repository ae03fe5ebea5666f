"""The derivative of a model's log-density in each of its hyperparameters, draw by draw."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.graph.utils import MethodNotDefined

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.graph import (
    is_random,
    lower_dims,
    placeholder,
    rebuild,
    sources,
)
from pymc_sensitivity.model.log_density import log_terms
from pymc_sensitivity.model.priors.hyperparameters import support_edges
from pymc_sensitivity.model.priors.named_constants import Hyperparameter, Hyperparameters
from pymc_sensitivity.model.stabilize import stabilize
from pymc_sensitivity.results.selection import Element
from pymc_sensitivity.stats.arrays import Floats, Ints

#: A hyperparameter with more elements is passed over, unless it is asked for by name.
MOST_ELEMENTS = 200

# A density may have a branch for one exact value, as Beta has for 1, whose slope is zero.
_BESIDE = 1 - 1e-14
_NO_GRADIENT = (NullTypeGradError, NotImplementedError, MethodNotDefined, TypeError)


@dataclass
class Scores:
    """What the derivatives in one hyperparameter's elements are estimated from."""

    elements: list[Element]
    #: Their flat positions in the hyperparameter.
    positions: Ints
    #: A change of ordinary size in each element.
    step: Floats
    #: Shaped (draw, element): the gradient of the log-density, or NaN where it has none.
    gradient: Floats
    #: How the log-density of each draw changes when the hyperparameter takes another value.
    log_ratio: Callable[[Floats], Floats]
    #: Whether it is known to set an edge of a prior's support.
    moves_edge: bool

    def changed(self, hyper: Hyperparameter, amounts: Floats) -> Floats:
        """The hyperparameter's value with an amount added to each of these elements."""
        change = np.zeros(hyper.value.shape)
        change.flat[self.positions] = amounts
        if _is_symmetric(hyper):
            change += np.tril(change, -1).mT
        value = np.asarray(hyper.value + change)
        return value / value.sum(axis=-1, keepdims=True) if _is_simplex(hyper) else value

    def log_ratio_along(self, hyper: Hyperparameter, direction: Floats, size: float) -> Floats:
        return self.log_ratio(self.changed(hyper, size * direction))


class Differentiator(Hyperparameters):
    """Differentiates a fit's log-density in its hyperparameters."""

    def scores(self, hyper: Hyperparameter) -> Scores:
        """Raises `SensitivityError` if the hyperparameter cannot be varied."""
        constant = hyper.site.constant
        plain, stand_in = placeholder(constant)
        # The constant may be an int8, which has no gradient.
        h = pt.tensor(dtype="float64", shape=plain.type.shape)
        try:
            terms, dists = self._with_input(hyper, {constant: stand_in}, plain)
        except _NO_GRADIENT as error:
            raise SensitivityError("PyMC's log-density needs it to be fixed") from error
        bounded = [
            self.values[name]
            for name, dist in dists.items()
            for edge, _ in (support_edges(dist) if is_random(dist) else [])
            if plain in sources([edge])
        ]
        if not all(value.type.dtype.startswith("float") for value in bounded):
            raise SensitivityError("it is a bound on whole numbers")
        parts = rebuild(list(terms.values()), {plain: h})
        density = sum((part.sum() for part in parts), pt.zeros((), "float64"))
        log_density = self._over_draws(density, h)
        nominal = log_density(hyper.value)
        try:
            slope: Any = pt.grad(density, h, disconnected_inputs="ignore")
            gradient = self._over_draws(slope, h)(hyper.value * _BESIDE)
        except _NO_GRADIENT:
            gradient = np.full((self.fit.n_rows, *hyper.value.shape), np.nan)
        positions, gradient = _free_elements(hyper, gradient)
        step = self.step(hyper)
        if bounded:
            step = np.full(step.shape, _spread(self._draws(bounded[:1])[0]).mean())
        elements = self.elements(hyper)
        return Scores(
            [elements[at] for at in positions],
            positions,
            step.ravel()[positions],
            gradient,
            lambda value: log_density(value) - nominal,
            bool(bounded),
        )

    def _draws(self, inputs: list[Variable]) -> list[Floats]:
        return self.fit.evaluate([self.restore[plain] for plain in inputs]) if inputs else []

    def _over_draws(self, expr: Variable, h: Variable) -> Callable[[Floats], Floats]:
        """An expression at every draw, as a function of the hyperparameter."""
        inputs = [variable for variable in ancestors([expr]) if variable in self.restore]
        function, draws = compile_over_draws([h, *inputs], [expr]), self._draws(inputs)

        def at(value: Floats) -> Floats:
            [result] = function(value[None], *draws)
            return np.broadcast_to(result, (self.fit.n_rows, *result.shape[1:]))

        return at

    def _with_input(
        self, hyper: Hyperparameter, replace: dict[Variable, Variable], plain: Variable
    ) -> tuple[dict[str, Variable], dict[str, Variable]]:
        """The log-densities and the priors that a hyperparameter enters, with it as an input."""
        if not hyper.site.is_data:
            [dist] = rebuild([self.dists[hyper.owner]], replace)
            term = pm.logp(dist, self.values[hyper.owner], warn_rvs=False)
            return {hyper.owner: stabilize([term])[0]}, {hyper.owner: dist}
        terms = log_terms(self.model)
        cut = lower_dims(rebuild(list(terms.values()), self.cut | replace))
        dists = lower_dims(rebuild(list(self.dists.values()), replace))
        return (
            {name: term for name, term in zip(terms, cut, strict=True) if plain in sources([term])},
            dict(zip(self.dists, dists, strict=True)),
        )


def _is_symmetric(hyper: Hyperparameter) -> bool:
    """Whether an element and its mirror image move together."""
    return hyper.site.is_matrix and hyper.site.path[-1] != "chol"


def _is_simplex(hyper: Hyperparameter) -> bool:
    """Whether it holds probabilities that must go on summing to one."""
    named = hyper.site.path[-1:] in (("w",), ("p",))
    return named and hyper.value.ndim > 0 and np.allclose(hyper.value.sum(axis=-1), 1)


def _spread(draws: Floats) -> Floats:
    """A robust posterior sd of each element."""
    low, high = np.quantile(draws, [0.25, 0.75], axis=0)
    return np.asarray(np.maximum((high - low) / 1.35, np.finfo(float).tiny))


def _free_elements(hyper: Hyperparameter, gradient: Floats) -> tuple[Ints, Floats]:
    """Drop infinite bounds, and the upper triangle of a matrix that its lower one determines."""
    kept = np.isfinite(hyper.value)
    if hyper.site.is_matrix:
        kept = kept & np.tri(hyper.value.shape[-1], dtype=bool)
    if _is_symmetric(hyper):
        gradient = gradient + np.triu(gradient, 1).mT
    positions = np.flatnonzero(kept)
    return positions, gradient.reshape(len(gradient), -1)[:, positions]
