"""The posterior in coordinates that have no bounds.

Wherever a variable is a location plus a scale times independent noise, its coordinates are the
normal scores of that noise. Centred, non-centred and rescaled forms of a model then share one
density. Other continuous variables take PyMC's own transform, and discrete ones stay as drawn.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.fit.align import model_shape
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.model.graph import detach, has_dims, placeholder, rebuild
from pymc_sensitivity.model.log_density import log_terms
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.batch_moments import FARTHEST_SCORE
from pymc_sensitivity.stats.marginals.base import Marginal, normal_logpdf


def density_size(fit: Fit) -> tuple[int, int]:
    """How many numbers the free variables hold, and about how many one log-density reads."""
    free = sum(prod(fit.shape(rv.name)) for rv in fit.model.free_RVs)
    observed = sum(prod(model_shape(fit.model, rv)) for rv in fit.model.observed_RVs)
    return free, free + observed


@dataclass(frozen=True)
class _Input:
    """What the density takes in place of one free variable."""

    name: str
    variable: Variable
    draws: Any
    #: Its place among the coordinates; empty for a variable that stays where it was drawn.
    slot: slice
    #: The prior of the noise, where the coordinates are its scores.
    marginal: Marginal | None


class Coordinates:
    """The log-posterior and its gradient, as functions of (point, coordinate) arrays.

    Each point starts from a row of the trace, which supplies the variables that do not move.
    """

    def __init__(self, fit: Fit, blocks: Sequence[PriorBlock]) -> None:
        self.fit = fit
        self._inputs: list[_Input] = []
        self._values: dict[Variable, Variable] = {}
        self._jacobians: list[Variable] = []
        columns: list[Floats] = [np.empty((fit.n_rows, 0))]
        for rv in fit.model.free_RVs:
            own = [block for block in blocks if block.variable == rv.name]
            columns.append(self._add(rv, own, sum(c.shape[1] for c in columns)))
        #: (draw, coordinate)
        self.draws = np.hstack(columns)
        #: The coordinates of each variable whose elements' scores they are.
        self.scored = {i.name: i.slot for i in self._inputs if i.marginal is not None}

    def _add(self, rv: Variable, blocks: list[PriorBlock], start: int) -> Floats:
        fit, name, marginal = self.fit, str(rv.name), None
        variable, value = placeholder(rv)
        draws, flat = fit.read(rv), fit.values(name)
        transform = fit.model.rvs_to_transforms.get(rv)
        stays = "int" in rv.type.dtype or any(b.elements.marginal.has_atoms for b in blocks)
        if stays or _has_atom_at_an_end(flat):
            flat = flat[:, :0]
        elif len(blocks) == 1 and blocks[0].affine and blocks[0].perturbed != "declared density":
            noise, marginal = blocks[0].elements, blocks[0].elements.marginal
            z = noise.draws(fit, slice(None))
            draws, flat = z.reshape(draws.shape), marginal.score(z)
            location, scale = rebuild([pt.as_tensor(x) for x in blocks[0].affine], self._values)
            [value] = rebuild([value], {variable: location + scale * variable})
        elif transform is not None and has_dims(rv):
            flat = flat[:, :0]
        elif transform is not None:
            [draws] = fit.evaluate([transform.forward(rv, *rv.owner.inputs)])
            flat = draws.reshape(len(draws), -1)
            variable = pt.tensor(dtype=rv.type.dtype, shape=draws.shape[1:])
            parents = rebuild(rv.owner.inputs, self._values)
            value = transform.backward(variable, *parents)
            self._jacobians.append(transform.log_jac_det(variable, *parents))
        self._values[rv] = value
        slot = slice(start, start + flat.shape[1])
        self._inputs.append(_Input(name, variable, draws, slot, marginal))
        return flat

    @cached_property
    def _graph(self) -> tuple[list[Variable], list[Variable], list[Variable]]:
        """Inputs, the free variables' values, and the terms other than the scores' own priors."""
        model = self.fit.model
        names = [v.name for v in (*model.basic_RVs, *model.potentials) if v.name not in self.scored]
        terms = rebuild(list(log_terms(model, names).values()), self._values)
        values = list(self._values.values())
        inputs, outputs = detach(
            [i.variable for i in self._inputs], [*values, *terms, *self._jacobians]
        )
        return inputs, outputs[: len(values)], outputs[len(values) :]

    @cached_property
    def _evaluate(self) -> Any:
        inputs, values, terms = self._graph
        return compile_over_draws(inputs, [*values, *terms])

    @cached_property
    def _differentiate(self) -> Any:
        inputs, _, terms = self._graph
        total = pt.add(pt.constant(0.0), *(pt.sum(term) for term in terms))
        moving = [v for v, i in zip(inputs, self._inputs, strict=True) if _moves(i)]
        slopes: Any = pt.grad(total, moving, disconnected_inputs="ignore")
        return compile_over_draws(inputs, [total, *slopes])

    def visit(self, points: Floats, rows: Ints) -> tuple[Fit, Floats]:
        """The draws at the points, and (point, term) log-densities less the scores' priors."""
        outputs = self._evaluate(*self._arguments(points, rows))
        n = len(self._inputs)
        values = {i.name: v for i, v in zip(self._inputs, outputs[:n], strict=True) if _moves(i)}
        terms = [np.empty((len(points), 0)), *(t.reshape(len(points), -1) for t in outputs[n:])]
        return self.fit.with_values(values, rows), np.hstack(terms)

    def log_prior_of_scores(self, points: Floats) -> Floats:
        """What `visit` leaves out."""
        logs = (normal_logpdf(points[:, slot]).sum(axis=1) for slot in self.scored.values())
        return sum(logs, np.zeros(len(points)))

    def gradient(self, points: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The log-density and its (point, coordinate) gradient."""
        arguments = self._arguments(points, rows)
        total, *slopes = self._differentiate(*arguments)
        gradient = np.empty(points.shape)
        moving = [pair for pair in zip(self._inputs, arguments, strict=True) if _moves(pair[0])]
        for (entry, argument), slope in zip(moving, slopes, strict=True):
            slope = slope.reshape(len(points), -1)
            if entry.marginal is not None:
                scores, z = points[:, entry.slot], argument.reshape(len(points), -1)
                slope = slope * np.exp(normal_logpdf(scores) - entry.marginal.logpdf(z)) - scores
            gradient[:, entry.slot] = slope
        return total + self.log_prior_of_scores(points), gradient

    def _arguments(self, points: Floats, rows: Ints) -> list[Any]:
        arguments = []
        for entry in self._inputs:
            drawn, flat = entry.draws[rows], points[:, entry.slot]
            if np.array_equal(flat, self.draws[rows, entry.slot]):
                arguments.append(drawn)
            else:
                # Further out the prior has next to no mass, and quantiles are slow to find.
                near = np.clip(flat, -FARTHEST_SCORE, FARTHEST_SCORE)
                moved = flat if entry.marginal is None else entry.marginal.value(near)
                arguments.append(moved.reshape(drawn.shape))
        return arguments


def _moves(entry: _Input) -> bool:
    return bool(entry.slot.stop > entry.slot.start)


def _has_atom_at_an_end(values: Floats) -> bool:
    """Whether an extreme value recurs in both halves of the draws, as a censored one does."""
    first, second = np.array_split(values, 2)
    return any(np.any(end(first, axis=0) == end(second, axis=0)) for end in (np.min, np.max))
