"""The rule of last resort: any univariate prior, from the density that PyMC gives it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_sensitivity.graph.evaluate import compile_over_draws
from pymc_sensitivity.graph.rules.continuous import IMPROPER
from pymc_sensitivity.graph.rules.law import Declined, Law, Opaque
from pymc_sensitivity.graph.rules.standardise import Subject
from pymc_sensitivity.graph.walk import as_plain, placeholder, rebuild, sources
from pymc_sensitivity.numerics.arrays import Floats
from pymc_sensitivity.numerics.marginal import Marginal
from pymc_sensitivity.numerics.marginals.discrete import Tabulated
from pymc_sensitivity.numerics.marginals.integrated import Integrated

_NOT_ELEMENTWISE = "its density does not split into one term for each element"
#: A discrete density is summed over -limit to limit, for the first limit that holds its mass.
_INTEGER_LIMITS = (32, 1024, 32768)
_LARGEST_TABLE = 50_000_000


def law_from_density(subject: Subject, bounds: tuple[Floats, Floats]) -> Law:
    """The law that `logp` defines between the bounds."""
    density, parents = _compile(subject)
    at_typical = _Density(density, subject.shape, tuple(map(subject.scope.typical, parents)))
    discrete = not subject.dist.dtype.startswith("float")
    shared = at_typical.check(discrete, bounds)

    def build(*draws: Floats) -> Marginal:
        at_draws = replace(at_typical, parents=draws)
        rows = np.arange(len(draws[0]))[:, None] if draws else np.array(0)
        indices: Any = (rows,) if shared else (rows, np.arange(subject.size))
        if discrete:
            return _tabulate(at_draws, indices)
        return Integrated(at_draws, indices, *bounds)

    probe = build(*at_typical.parents).take(slice(32))
    if not discrete and np.isnan(probe.score(probe.value(np.zeros((1, 1))))).any():
        raise Declined(f"its density does not integrate: {IMPROPER}")
    if parents:
        return Opaque(tuple(as_plain(parent) for parent in parents), build)
    return _with_edges(fixed) if isinstance(fixed := build(), Integrated) else fixed


def _compile(subject: Subject) -> tuple[Callable[..., list[Floats]], list[Variable]]:
    """The elementwise log-density, as a function of the value and the parents."""
    variables = subject.scope.variables
    stand_ins = {variable: placeholder(variable) for variable in variables}
    node = subject.dist.owner
    inputs = rebuild(node.inputs, {old: new for old, (_, new) in stand_ins.items()})
    dist = node.clone_with_new_inputs(inputs, strict=False).outputs[subject.dist.index]
    value = pt.tensor(shape=subject.shape, dtype=subject.dist.dtype)
    try:
        term = pm.logp(dist, value, warn_rvs=False)
    except (NotImplementedError, RuntimeError) as error:
        raise Declined("PyMC has no density for it") from error
    if term.ndim != value.ndim:
        raise Declined(_NOT_ELEMENTWISE)
    # The user's function may also reach the model's variables through its closure.
    (term,) = rebuild([term], {plain: as_plain(old) for old, (plain, _) in stand_ins.items()})
    parents = [source for source in sources([term], stop=variables) if source in variables]
    return compile_over_draws([value, *parents], [term]), parents


@dataclass(frozen=True, eq=False)
class _Density:
    """A density of the whole variable, called for single elements at single draws."""

    function: Callable[..., list[Floats]]
    shape: tuple[int, ...]
    parents: tuple[Floats, ...]

    def whole(self, values: Floats, draws: Any) -> Floats:
        """The density of rows of flattened values, each with the parents of one draw."""
        parents = (parent[draws] if len(parent) > 1 else parent for parent in self.parents)
        (terms,) = self.function(values.reshape(-1, *self.shape), *parents)
        if terms.size != values.size:
            raise Declined(_NOT_ELEMENTWISE)
        return terms.reshape(values.shape)

    def __call__(self, z: Floats, draw: Any, element: Any = None) -> Floats:
        size, (n_rows, n_points) = math.prod(self.shape), z.shape
        if element is None:  # All elements are alike, so each can take another point.
            padded = np.pad(z, ((0, 0), (0, -n_points % size)), mode="edge")
            draws = np.repeat(draw[:, 0], padded.shape[1] // size)
            return self.whole(padded.reshape(-1, size), draws).reshape(n_rows, -1)[:, :n_points]
        draws, slot = np.unique(draw[:, 0], return_inverse=True)
        values = np.broadcast_to(z[0][:, None], (len(draws), n_points, size)).copy()
        values[slot, :, element[:, 0]] = z
        terms = self.whole(values.reshape(-1, size), np.repeat(draws, n_points))
        return terms.reshape(values.shape)[slot, :, element[:, 0]]

    def check(self, discrete: bool, bounds: tuple[Floats, Floats]) -> bool:
        """Decline if the elements' terms are coupled; return whether they are all alike."""
        rng, size = np.random.default_rng(0), math.prod(self.shape)
        if size == 1:
            return True
        spread = np.geomspace(1e-2, 1e4, 24)
        points = np.r_[spread, -spread, 0.25, 0.5, 0.75]
        if np.isfinite(bounds).all():
            points = np.linspace(*bounds, 25)[1:-1]
        points = np.round(points) if discrete else points
        level = self.whole(np.repeat(points[:, None], size, axis=1), 0)
        usable = np.flatnonzero(np.isfinite(level).all(axis=1))
        choice = rng.choice(usable if len(usable) > 1 else len(points), (16, size))
        expected = np.take_along_axis(level, choice, axis=0)
        if not np.allclose(self.whole(points[choice], 0), expected, rtol=1e-9, equal_nan=True):
            raise Declined(_NOT_ELEMENTWISE)
        scalar_parents = all(parent.size == 1 for parent in self.parents)
        moved = replace(self, parents=tuple(parent * 1.01 + 0.01 for parent in self.parents))
        levels = (level, moved.whole(np.repeat(points[:, None], size, axis=1), 0))
        alike = all(np.allclose(a, a[:, :1], rtol=1e-12, atol=0, equal_nan=True) for a in levels)
        return scalar_parents and alike


def _tabulate(density: _Density, indices: tuple[Any, ...]) -> Marginal:
    columns = np.broadcast_arrays(*indices)
    for limit in _INTEGER_LIMITS:
        if (2 * limit + 1) * columns[0].size > _LARGEST_TABLE:
            break
        values = np.broadcast_to(np.arange(-limit, limit + 1.0), (columns[0].size, 2 * limit + 1))
        mass = density(values, *(column.reshape(-1, 1) for column in columns))
        mass = np.where(np.isnan(mass), -np.inf, mass)
        if (mass[:, [0, -1]].max(axis=1) < mass.max(axis=1) - 25).all():
            return Tabulated(mass.T.reshape(len(mass.T), *(columns[0].shape or (1,))), -limit)
    raise Declined("its mass is spread over too many integers to be summed")


def _with_edges(marginal: Integrated) -> Integrated:
    """Narrow the support to where the density is positive.

    Only an edge near the mass counts, because far out a density is zero by underflow.
    """
    low, median, high = marginal.value(np.array([[-6.0], [0.0], [6.0]]))
    edges = []
    for end, bound in ((low, marginal.lower), (high, marginal.upper)):
        inside, outside = end, np.clip(median + 3 * (end - median), *marginal.support)
        vanishes = (marginal.logpdf(outside[None])[0] == -np.inf) & (outside != bound)
        for _ in range(60 * vanishes.any()):
            middle = (inside + outside) / 2
            empty = marginal.logpdf(middle[None])[0] == -np.inf
            inside, outside = np.where(empty, inside, middle), np.where(empty, middle, outside)
        edge = np.where(np.abs(outside) < 1e-12 * np.abs(median - end), 0.0, outside)
        edge = np.where(vanishes, edge, bound)
        edges.append(edge if edge.size > 1 else edge.reshape(()))
    return replace(marginal, lower=edges[0], upper=edges[1])
