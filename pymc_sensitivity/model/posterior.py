"""The posterior's density: at a Fit's draws, and in coordinates that have no bounds."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.align import model_shape
from pymc_sensitivity.model.fit.draws import ALL, Selection, positions
from pymc_sensitivity.model.graph import detach, placeholder, rebuild, untraced
from pymc_sensitivity.model.hierarchy import informed_by_data
from pymc_sensitivity.model.log_density import observed_values
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.batch_moments import FARTHEST_SCORE
from pymc_sensitivity.stats.marginals.base import Marginal, normal_logpdf

#: From points and their rows to a function's value and its (point, coordinate) gradient.
WithGradient = Callable[[Floats, Ints], tuple[Floats, Floats]]
#: The numbers that are computed for an ordinary term of a density.
TERM_WORK = 20
# With this many variables that a line leaves alone, it pays to compile the rest by themselves.
_MANY_VARIABLES = 8


def density_size(fit: Fit) -> tuple[int, int]:
    """How many numbers the free variables hold, and about how many one log-density reads."""
    free = sum(prod(fit.shape(rv.name)) for rv in fit.model.free_RVs)
    observed = sum(prod(model_shape(fit.model, rv)) for rv in fit.model.observed_RVs)
    return free, free + observed


def density_cost(fit: Fit) -> int:
    """The time of one log-density, in ordinary terms. One that holds a matrix counts for many."""
    # The very graph that `bind` has evaluated, so that nothing is built for this.
    terms = terms_of(fit, term_names(fit), jacobian=True)
    return max(density_size(fit)[1], fit.work(terms) // TERM_WORK)


def term_names(fit: Fit) -> list[str]:
    """The terms of the posterior: all but variables without draws that no data depend on."""
    model = fit.model
    informed = informed_by_data(model) if fit.missing else set()
    terms = (*model.basic_RVs, *model.potentials)
    return [v.name for v in terms if v.name not in fit.missing or v in informed]


def log_density_at(
    fit: Fit, names: Collection[str] | None = None, rows: Selection = ALL, jacobian: bool = False
) -> Floats:
    """The sum of some terms of the log-density at each draw; with `jacobian`, as a sampler's."""
    density = summed(terms_of(fit, term_names(fit) if names is None else names, jacobian))
    return np.broadcast_to(fit.evaluate([density], rows)[0], len(positions(rows, fit.n_rows)))


def terms_of(fit: Fit, names: Collection[str], jacobian: bool) -> list[Variable]:
    """Some terms of the log-density, and with `jacobian` those of their transforms."""
    jacobians = fit.log_jacobians() if jacobian else {}
    own = [term for name, term in jacobians.items() if name in names]
    return [*fit.log_terms(names).values(), *own]


def summed(terms: Iterable[Variable]) -> Variable:
    return pt.add(pt.constant(0.0, dtype="float64"), *map(pt.sum, terms))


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


class Posterior:
    """The log-posterior and its gradient, as functions of (point, coordinate) arrays.

    Continuous variables take PyMC's own transform. But where one of `blocks` makes a variable a
    location plus a scale times independent noise, its coordinates are the normal scores of that
    noise, so that centred, non-centred and rescaled forms of a model share one density.
    Without `scores` they are the noise itself. With `only` some variables, it gives their
    coordinates and no density.

    Variables with point masses do not move. Each point takes them from a row of the trace.
    """

    @untraced
    def __init__(
        self,
        fit: Fit,
        blocks: Sequence[PriorBlock] = (),
        scores: bool = True,
        only: Sequence[str] | None = None,
    ) -> None:
        self.fit, self._scores = fit, scores
        self._names = term_names(fit) if only is None else only
        self._inputs: list[_Input] = []
        self._values: dict[Variable, Variable] = {}
        self._jacobians: list[Variable] = []
        columns: list[Floats] = [np.empty((fit.n_rows, 0))]
        for rv in fit.model.free_RVs:
            if rv.name in self._names:
                own = [block for block in blocks if block.variable == rv.name]
                columns.append(self._add(rv, own, sum(c.shape[1] for c in columns)))
        #: (draw, coordinate)
        self.draws = np.hstack(columns)
        #: The coordinates of each variable that moves, and of those whose scores they are.
        self.slots = {i.name: i.slot for i in self._inputs if _moves(i)}
        self.scored = {i.name: i.slot for i in self._inputs if i.marginal is not None}
        #: The variables that do not move.
        self.held = [i.name for i in self._inputs if not _moves(i) and i.draws[0].size]

    def _add(self, rv: Variable, blocks: list[PriorBlock], start: int) -> Floats:
        fit, name, marginal = self.fit, str(rv.name), None
        variable, value = placeholder(rv)
        draws, flat = fit.read(rv), fit.values(name)
        transform = fit.model.rvs_to_transforms.get(rv)
        stays = "int" in rv.type.dtype or any(b.elements.marginal.has_atoms for b in blocks)
        if stays or name in fit.without_density or _has_atom_at_an_end(flat):
            flat = flat[:, :0]
        elif len(blocks) == 1 and blocks[0].affine and blocks[0].perturbed != "declared density":
            z = blocks[0].elements.draws(fit, slice(None))
            draws, flat = z.reshape(draws.shape), z
            location, scale = rebuild([pt.as_tensor(x) for x in blocks[0].affine], self._values)
            [value] = rebuild([value], {variable: location + scale * variable})
            if self._scores:
                marginal = blocks[0].elements.marginal
                flat = marginal.score(z)
            else:
                self._jacobians.append(pt.log(pt.abs(scale)) + pt.zeros_like(variable))
        elif transform is not None:
            forward = transform.forward(rv, *rv.owner.inputs)
            [draws] = fit.evaluate([forward])
            flat = draws.reshape(len(draws), -1)
            variable, unconstrained = placeholder(forward)
            parents = rebuild(rv.owner.inputs, self._values)
            value = transform.backward(unconstrained, *parents)
            self._jacobians.append(transform.log_jac_det(unconstrained, *parents))
        self._values[rv] = value
        slot = slice(start, start + flat.shape[1])
        self._inputs.append(_Input(name, variable, draws, slot, marginal))
        return flat

    def _detached(self, outputs: Sequence[Variable]) -> tuple[list[Variable], list[Variable]]:
        return detach([entry.variable for entry in self._inputs], outputs)

    @cached_property
    def _terms(self) -> list[Variable]:
        """All but the scores' own priors."""
        names = [name for name in self._names if name not in self.scored]
        terms = rebuild(list(self.fit.log_terms(names).values()), self._values)
        return [*terms, *self._jacobians]

    @cached_property
    def _graph(self) -> tuple[list[Variable], list[Variable]]:
        return self._detached([*self._values.values(), *self._terms])

    @cached_property
    def _evaluate(self) -> Any:
        return compile_over_draws(*self._graph)

    @cached_property
    def _constrain(self) -> Any:
        return compile_over_draws(*self._detached(list(self._values.values())))

    @untraced
    def _differentiated(self, terms: Sequence[Variable]) -> tuple[list[_Input], Any]:
        """The inputs that a sum reads, and a function of them for the sum and its slopes."""
        inputs, plain = self._detached(terms)
        total = summed(plain)
        read = set(ancestors([total]))
        used = {v: entry for v, entry in zip(inputs, self._inputs, strict=True) if v in read}
        moving = [v for v, entry in used.items() if _moves(entry)]
        slopes: Any = pt.grad(total, moving, disconnected_inputs="ignore")
        return list(used.values()), compile_over_draws(list(used), [total, *slopes])

    @cached_property
    def _own_gradient(self) -> tuple[list[_Input], Any]:
        return self._differentiated(self._terms)

    @cached_property
    def gradient_work(self) -> int:
        """How many numbers are computed for the gradient at one point."""
        used, function = self._own_gradient
        return int(function.work(*self._arguments(used, self.draws[:1], np.zeros(1, int))))

    def with_gradient(self, term: Variable | None = None) -> WithGradient:
        """`gradient`, compiled; or the like for another term in the model's own variables."""
        if term is None:
            _ = self._own_gradient  # So that a missing gradient is raised here.
            return self.gradient
        [term] = rebuild([term], {**observed_values(self.fit.model), **self._values})
        return partial(self._gradient_of, *self._differentiated([term]))

    def draws_at(self, points: Floats, rows: Ints) -> Fit:
        return self._moved(self._constrain(*self._arguments(self._inputs, points, rows)), rows)

    def _moved(self, values: list[Floats], rows: Ints) -> Fit:
        named = zip(self._inputs, values, strict=True)
        return self.fit.with_values({i.name: value for i, value in named if _moves(i)}, rows)

    def visit(self, points: Floats, rows: Ints) -> tuple[Fit, Floats]:
        """The draws at the points, and (point, term) log-densities less the scores' priors."""
        outputs, n = self._evaluate(*self._arguments(self._inputs, points, rows)), len(self._inputs)
        terms = [np.empty((len(points), 0)), *(t.reshape(len(points), -1) for t in outputs[n:])]
        return self._moved(outputs[:n], rows), np.hstack(terms)

    def along(self, direction: Floats) -> Callable[[Floats, Ints], tuple[Fit, Floats]]:
        """`visit` for points on lines through their rows, with the whole log-density summed.

        It leaves out the terms that are the same all along a line, if there are many.
        """
        moving = [entry for entry in self._inputs if direction[entry.slot].any()]
        if len(self._inputs) - len(moving) < _MANY_VARIABLES:

            def whole(points: Floats, rows: Ints) -> tuple[Fit, Floats]:
                moved, terms = self.visit(points, rows)
                return moved, terms.sum(axis=1) + self.log_prior_of_scores(points)

            return whole
        (inputs, outputs), n = self._graph, len(self._inputs)
        entries = dict(zip(inputs, self._inputs, strict=True))
        sources = {v for v, entry in entries.items() if direction[entry.slot].any()}
        changed = [at for at, output in enumerate(outputs) if sources & set(ancestors([output]))]
        names = [self._inputs[at].name for at in changed if at < n and _moves(self._inputs[at])]
        kept = [outputs[at] for at in changed if at < n and _moves(self._inputs[at])]
        kept.append(summed(outputs[at] for at in changed if at >= n))
        used = [v for v in ancestors(kept) if v in entries]
        function = compile_over_draws(used, kept)

        def part(points: Floats, rows: Ints) -> tuple[Fit, Floats]:
            *values, total = function(*self._arguments([entries[v] for v in used], points, rows))
            scores = (points[:, entry.slot] for entry in moving if entry.marginal is not None)
            total = total + sum(normal_logpdf(own).sum(axis=1) for own in scores)
            return self.fit.with_values(dict(zip(names, values, strict=True)), rows), total

        return part

    def log_prior_of_scores(self, points: Floats) -> Floats:
        """What `visit` leaves out."""
        logs = (normal_logpdf(points[:, slot]).sum(axis=1) for slot in self.scored.values())
        return sum(logs, np.zeros(len(points)))

    def gradient(self, points: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The log-density and its (point, coordinate) gradient."""
        total, gradient = self._gradient_of(*self._own_gradient, points, rows)
        if self.scored:
            total += self.log_prior_of_scores(points)
        return total, self._with_scores_priors(gradient, points)

    def slopes(self, points: Floats, rows: Ints) -> Floats:
        """The gradient alone. It is linked apart, which pays only for a large piece of work."""
        return self._with_scores_priors(self._gradient_of(*self._slopes, points, rows)[1], points)

    @cached_property
    def _slopes(self) -> tuple[list[_Input], Any]:
        used, both = self._own_gradient
        return used, compile_over_draws(both.inputs, [pt.constant(0.0), *both.outputs[1:]])

    def _with_scores_priors(self, gradient: Floats, points: Floats) -> Floats:
        for slot in self.scored.values():
            gradient[:, slot] -= points[:, slot]
        return gradient

    def _gradient_of(
        self, used: list[_Input], function: Any, points: Floats, rows: Ints
    ) -> tuple[Floats, Floats]:
        arguments = self._arguments(used, points, rows)
        total, *slopes = function(*arguments)
        gradient = np.zeros(points.shape)
        moving = [pair for pair in zip(used, arguments, strict=True) if _moves(pair[0])]
        for (entry, argument), slope in zip(moving, slopes, strict=True):
            slope = slope.reshape(len(points), -1)
            if entry.marginal is not None:
                scores, z = points[:, entry.slot], argument.reshape(len(points), -1)
                slope = slope * np.exp(normal_logpdf(scores) - entry.marginal.logpdf(z))
            gradient[:, entry.slot] = slope
        return np.full(len(points), total), gradient

    def _arguments(self, inputs: list[_Input], points: Floats, rows: Ints) -> list[Any]:
        arguments = []
        for entry in inputs:
            flat = points[:, entry.slot]
            if entry.marginal is None and _moves(entry):
                arguments.append(flat.reshape(len(points), *entry.draws.shape[1:]))
            elif entry.marginal is None or np.array_equal(flat, self.draws[rows, entry.slot]):
                arguments.append(entry.draws[rows])
            else:
                # Further out the prior has next to no mass, and quantiles are slow to find.
                z = entry.marginal.value(np.clip(flat, -FARTHEST_SCORE, FARTHEST_SCORE))
                arguments.append(z.reshape(len(points), *entry.draws.shape[1:]))
        return arguments


def _moves(entry: _Input) -> bool:
    return bool(entry.slot.stop > entry.slot.start)


def _has_atom_at_an_end(values: Floats) -> bool:
    """Whether an extreme value recurs in both halves of the draws, as a censored one does."""
    first, second = np.array_split(values, 2)
    return any(np.any(end(first, axis=0) == end(second, axis=0)) for end in (np.min, np.max))
