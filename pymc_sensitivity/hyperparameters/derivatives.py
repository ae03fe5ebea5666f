"""The derivative of a model's log-density in each of its hyperparameters, draw by draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.gradient import NullTypeGradError, disconnected_grad
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.graph.utils import MethodNotDefined

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.graph import (
    is_random,
    lower_dims,
    placeholder,
    rebuild,
    scalar_constant,
    sources,
)
from pymc_sensitivity.model.log_density import log_terms
from pymc_sensitivity.model.operations import COMPARISONS, SUMS, made_by
from pymc_sensitivity.model.priors.hyperparameters import support_edges
from pymc_sensitivity.model.priors.named_constants import Hyperparameter, Hyperparameters
from pymc_sensitivity.model.stabilize import stabilize
from pymc_sensitivity.results.selection import Element
from pymc_sensitivity.stats.arrays import Floats, Ints

#: Widths of the window at an edge of the support, in robust posterior sds.
EDGE_WIDTHS = (1.0, 0.5, 0.25, 0.125)
#: A hyperparameter with more elements is passed over, unless it is asked for by name.
MOST_ELEMENTS = 200

_NO_GRADIENT = (NullTypeGradError, NotImplementedError, MethodNotDefined, TypeError)
_MOVES_EDGE = "it moves an edge of the support in a way that cannot be followed"


@dataclass
class Scores:
    """What the derivatives in one hyperparameter's elements are estimated from."""

    elements: list[Element]
    #: Their flat positions in the hyperparameter.
    positions: Ints
    #: A change of ordinary size in each element.
    step: Floats
    #: Shaped (draw, element): the derivative of the log-density.
    inside: Floats
    #: For each of `EDGE_WIDTHS`, the same for the mass that moving edges let in; or empty.
    at_edges: list[Floats] = field(default_factory=list)


class Differentiator(Hyperparameters):
    """Differentiates a fit's log-density in its hyperparameters."""

    def scores(self, hyper: Hyperparameter) -> Scores | None:
        """The scores of a hyperparameter, or None, with the reason in `not_assessed`."""
        try:
            return self._scores(hyper)
        except SensitivityError as error:
            self.not_assessed[hyper.name] = str(error)
        except _NO_GRADIENT:
            self.not_assessed[hyper.name] = "PyMC's log-density has no derivative in it"
        return None

    def _scores(self, hyper: Hyperparameter) -> Scores:
        constant = hyper.site.constant
        plain, stand_in = placeholder(constant)
        terms, dists = self._with_input(hyper, {constant: stand_in}, plain)
        # The constant may be an int8, which has no gradient.
        h = pt.tensor(dtype="float64", shape=plain.type.shape)
        edges = [
            (self.values[name], rebuild([edge], {plain: h})[0], side)
            for name, dist in dists.items()
            for edge, side in (support_edges(dist) if is_random(dist) else [])
            if plain in sources([edge])
        ]
        moved = {value for value, _, _ in edges}
        for name, term in terms.items():
            if self.values.get(name) not in moved and self._cuts_off(
                term, plain, only_infinite=True
            ):
                raise SensitivityError(_MOVES_EDGE)
        density = sum(term.sum() for term in rebuild(list(terms.values()), {plain: h}))

        def evaluate(exprs: Sequence[Variable]) -> list[Floats]:
            fixed = self.restore | {h: pt.as_tensor(hyper.value)}
            parts = self.fit.evaluate(rebuild(exprs, fixed))
            return [np.broadcast_to(p, (self.fit.n_rows, *p.shape[1:])) for p in parts]

        spreads = [_spread(evaluate([value])[0]) for value, _, _ in edges]
        totals: list[Any] = [density] + [
            _edge_mass(edges, spreads, w) for w in EDGE_WIDTHS if edges
        ]
        gradients: list[Any] = [pt.grad(t, h, disconnected_inputs="ignore") for t in totals]
        slopes = evaluate(gradients)
        positions, slopes = _free_elements(hyper, slopes)
        step = np.full(hyper.value.shape, np.mean(spreads[0])) if edges else self._step(hyper)
        elements = self.elements(hyper)
        chosen = [elements[at] for at in positions]
        return Scores(chosen, positions, step.ravel()[positions], slopes[0], slopes[1:])

    def _with_input(
        self, hyper: Hyperparameter, replace: dict[Variable, Variable], plain: Variable
    ) -> tuple[dict[str, Variable], dict[str, Variable]]:
        """The log-densities and the priors that a hyperparameter enters, with it as an input."""
        if not hyper.site.is_data:
            [dist] = rebuild([self.dists[hyper.owner]], replace)
            term = pm.logp(dist, self.values[hyper.owner], warn_rvs=False)
            return {hyper.owner: stabilize([term])[0]}, {hyper.owner: dist}
        model = self.model
        written = [i for rv in model.basic_RVs for i in rv.owner.inputs] + model.potentials
        if any(self._cuts_off(x, plain) for x in rebuild(written, self.cut | replace)):
            raise SensitivityError("the model jumps where it is crossed, as in a comparison")
        terms = log_terms(model)
        cut = lower_dims(rebuild(list(terms.values()), self.cut | replace))
        dists = lower_dims(rebuild(list(self.dists.values()), replace))
        return (
            {name: term for name, term in zip(terms, cut, strict=True) if plain in sources([term])},
            dict(zip(self.dists, dists, strict=True)),
        )

    def _cuts_off(self, expr: Variable, h: Variable, only_infinite: bool = False) -> bool:
        """Whether `h` is compared with something random; optionally, only to rule values out."""
        if only_infinite:
            conditions = [c for rule in _support_conditions(expr) for c in _comparisons(rule)]
        else:
            conditions = [v for v in ancestors([expr]) if made_by(v, *COMPARISONS)]
        for comparison in conditions:
            found = sources([comparison])
            if h in found and not self.restore.keys().isdisjoint(found):
                # A check that a product of positive things is positive rules nothing out.
                sides = [h in sources([side]) for side in comparison.owner.inputs]
                against_zero = 0 in map(scalar_constant, comparison.owner.inputs)
                scaled = not made_by(comparison.owner.inputs[sides.index(True)], *SUMS)
                if not (against_zero and scaled):
                    return True
        return False

    def _step(self, hyper: Hyperparameter) -> Floats:
        if hyper.site.scale is None:
            return np.where(hyper.value == 0, 1, np.abs(hyper.value))
        scale = self.fit.evaluate(rebuild([hyper.site.scale], self.restore))[0].mean(axis=0)
        if scale.size == hyper.value.size:
            return np.asarray(scale).reshape(hyper.value.shape)
        return np.full(hyper.value.shape, scale.mean())


def _support_conditions(term: Variable) -> Iterator[Variable]:
    """The conditions that can make a log-density minus infinity."""
    for variable in ancestors([term]):
        if made_by(variable, CheckParameterValue):
            yield from variable.owner.inputs[1:]
        elif made_by(variable, ps.Switch):
            condition, *branches = variable.owner.inputs
            if -np.inf in map(scalar_constant, branches):
                yield condition


def _comparisons(condition: Variable) -> Iterator[Variable]:
    """The comparisons that a logical expression joins."""
    if made_by(condition, *COMPARISONS):
        yield condition
    elif condition.owner is not None and condition.type.dtype == "bool":
        parts = condition.owner.inputs
        if made_by(condition, ps.AND) and any(made_by(part, ps.EQ, ps.IsInf) for part in parts):
            return  # A guard for a single point, such as 0 ** 0.
        for part in parts:
            yield from _comparisons(part)


def _spread(draws: Floats) -> Floats:
    """A robust posterior sd of each element."""
    low, high = np.quantile(draws, [0.25, 0.75], axis=0)
    return np.asarray(np.maximum((high - low) / 1.35, np.finfo(float).tiny))


def _edge_mass(edges: list[tuple[Any, Any, int]], spreads: list[Floats], width: float) -> Any:
    """A sum whose slope is the posterior density at each edge, times the speed of that edge.

    The weights are the kernel that fits a parabola to the density beside a boundary.
    """
    total: Any = 0
    for (value, edge, side), spread in zip(edges, spreads, strict=True):
        if not value.type.dtype.startswith("float"):
            raise SensitivityError("it is a bound on whole numbers")
        u = side * (edge - value) / (width * spread)
        weight = pt.switch(u < 1, (9 - 36 * u + 30 * u**2) / (width * spread), 0)
        total = total + side * (disconnected_grad(weight) * edge).sum()
    return total


def _free_elements(hyper: Hyperparameter, slopes: list[Floats]) -> tuple[Ints, list[Floats]]:
    """Drop infinite bounds, and the upper triangle of a matrix that its lower one determines."""
    kept = np.isfinite(hyper.value)
    if hyper.site.is_matrix:
        kept = kept & np.tri(hyper.value.shape[-1], dtype=bool)
        if hyper.site.path[-1] != "chol":  # An element and its mirror image move together.
            slopes = [slope + np.triu(slope, 1).mT for slope in slopes]
    positions = np.flatnonzero(kept)
    return positions, [slope.reshape(len(slope), -1)[:, positions] for slope in slopes]
