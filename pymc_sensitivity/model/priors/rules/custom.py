"""The rule of last resort: any univariate prior, from the density that PyMC gives it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_sensitivity.model.compat import dispatch_logcdf
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.graph import as_plain, rebuild, sources, stand_ins
from pymc_sensitivity.model.priors.rules.law import Declined, Improper, Law, Opaque
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.discrete import Tabulated
from pymc_sensitivity.stats.marginals.integrated import Integrated
from pymc_sensitivity.stats.marginals.tails import Parametrised, log_complement, score_of_tails

_NOT_ELEMENTWISE = "its density does not split into one term for each element"
_TOO_SPREAD = "its mass is spread over too many integers to be summed"
#: The most elements with random parents that each need an integral of their own at every draw.
MOST_INTEGRALS = 100
#: A discrete density is summed over -limit to limit, for the first limit that holds its mass.
_INTEGER_LIMITS = (32, 1024, 32768)
_LARGEST_TABLE, _VALUES_AT_ONCE = 50_000_000, 4_000_000


def law_from_density(subject: Subject, bounds: tuple[Floats, Floats]) -> Law:
    """The law that `logp` defines between the bounds."""
    term = _term(subject, pm.logp)
    if term is None:
        raise Declined("PyMC has no density for it")
    if term.graph.ndim != len(subject.shape):
        raise Declined(_NOT_ELEMENTWISE)
    variables = subject.scope.variables
    parents = [source for source in sources([term.graph], stop=variables) if source in variables]
    typical = tuple(map(subject.scope.typical, parents))
    at_typical = _Density(term.compile(parents), subject.shape, typical)
    discrete = not subject.dist.dtype.startswith("float")
    shared = at_typical.check(discrete, bounds)

    def integrate(*draws: Floats) -> Marginal:
        at_draws = replace(at_typical, parents=draws)
        rows = np.arange(max(map(len, draws)))[:, None] if draws else np.array(0)
        indices: Any = (rows,) if shared else (rows, np.arange(subject.size))
        return _tabulate(at_draws, indices) if discrete else Integrated(at_draws, indices, *bounds)

    marginal = integrate(*typical)
    if np.isnan(marginal.take(slice(32)).log_tails(np.full((1, 1), 0.5))).any():
        raise Declined(_TOO_SPREAD) if discrete else Improper("its density does not integrate")
    if not parents:
        return _with_edges(marginal) if isinstance(marginal, Integrated) else marginal
    tensors, moved = tuple(map(as_plain, parents)), at_typical.nudged()
    masses = [_log_mass(d, integrate(*d.parents)) for d in (at_typical, moved)]
    unnormalised = abs(masses[0] - masses[1]) > 1e-4
    if (cdf := _term(subject, _log_cdf)) is not None:
        function, elements = cdf.compile(parents), np.arange(subject.size)

        def from_cdf(*draws: Floats) -> Marginal:
            return _FromCdf(_Density(function, subject.shape, draws), elements, discrete)

        if _agree(from_cdf(*typical), marginal, min(subject.size, 4)):
            return Opaque(tensors, from_cdf, unnormalised)
    if not shared and subject.size > MOST_INTEGRALS:
        raise Declined(
            f"more than {MOST_INTEGRALS} densities would have to be integrated at every draw",
            "give it a logcdf",
        )
    return Opaque(tensors, integrate, unnormalised)


def _log_mass(density: "_Density", marginal: Marginal) -> float:
    """The log of the integral of the first element's density."""
    first = marginal.take(slice(1))
    median = first.value(np.zeros((1, 1)))
    declared = density.whole(np.repeat(median, math.prod(density.shape), axis=1), 0)
    return float(declared[0, 0] - first.logpdf(median)[0, 0])


def _agree(from_cdf: Marginal, integrated: Marginal, n_elements: int) -> bool:
    """Whether a CDF is that of the density, which is what a sampler follows."""
    from_cdf, integrated = from_cdf.take(slice(n_elements)), integrated.take(slice(n_elements))
    for score in (-1.3, 0.1, 1.7):
        z = integrated.value(np.full((1, n_elements), score))
        if not np.allclose(from_cdf.log_tails(z), integrated.log_tails(z), atol=1e-3):
            return False
    return True


class _Term(NamedTuple):
    """A function of a distribution's value, such as its log-density."""

    value: Variable
    graph: Any

    def compile(self, parents: list[Variable]) -> Callable[..., list[Floats]]:
        return compile_over_draws([self.value, *parents], [self.graph])


def _log_cdf(dist: TensorVariable, value: TensorVariable, warn_rvs: bool) -> Any:
    if isinstance(dist.owner.op, CustomDistRV):
        # In PyMC 5, pm.logcdf passes the user's function a keyword that it does not take.
        return dispatch_logcdf(dist.owner.op, value, *dist.owner.inputs)
    return pm.logcdf(dist, value, warn_rvs=warn_rvs)


def _term(subject: Subject, derive: Callable[..., Any]) -> _Term | None:
    """`pm.logp` or `pm.logcdf` at given parents, if PyMC can derive it."""
    cut, restore = stand_ins(subject.scope.variables)
    (dist,) = rebuild([subject.dist], cut)
    value = pt.tensor(shape=subject.shape, dtype=subject.dist.dtype)
    try:
        graph = derive(dist, value, warn_rvs=False)
    except (NotImplementedError, RuntimeError, TypeError):
        return None
    if isinstance(graph, tuple):  # A marginalised density has a term for each dependent variable.
        graph = graph[0]
    # The user's function may also reach the model's variables through its closure.
    (graph,) = rebuild([graph], restore)
    return _Term(value, graph)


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

    def __call__(self, z: Any, draw: Any, element: Any = None) -> Floats:
        size, (n_rows, n_points) = math.prod(self.shape), z.shape
        # Every evaluation is as wide as the variable, however few elements are wanted.
        cost = n_rows * (n_points + size) if element is None else np.ptp(draw) * n_points * size
        if cost > _VALUES_AT_ONCE and n_rows > 1:
            halves = (slice(n_rows // 2), slice(n_rows // 2, None))
            given: Any = (z, draw) if element is None else (z, draw, element)
            return np.concatenate([self(*(array[half] for array in given)) for half in halves])
        if element is None:  # All elements are alike, so each can take another point.
            padded = np.pad(z, ((0, 0), (0, -n_points % size)), mode="edge")
            draws = np.repeat(draw[:, 0], padded.shape[1] // size)
            return self.whole(padded.reshape(-1, size), draws).reshape(n_rows, -1)[:, :n_points]
        draws, slot = np.unique(draw[:, 0], return_inverse=True)
        values = np.broadcast_to(z[0][:, None], (len(draws), n_points, size)).copy()
        values[slot, :, element[:, 0]] = z
        terms = self.whole(values.reshape(-1, size), np.repeat(draws, n_points))
        return terms.reshape(values.shape)[slot, :, element[:, 0]]

    def nudged(self) -> "_Density":
        """The density at slightly different values of its continuous parents."""

        def nudge(parent: Floats) -> Floats:
            simplex = parent.size > 1 and np.allclose(parent.sum(axis=-1), 1)
            return parent if simplex or parent.dtype.kind != "f" else 0.9 * parent

        return replace(self, parents=tuple(map(nudge, self.parents)))

    def check(self, discrete: bool, bounds: tuple[Floats, Floats]) -> bool:
        """Decline if the elements' terms are coupled; return whether they are all alike."""
        rng, size = np.random.default_rng(0), math.prod(self.shape)
        if size == 1:
            return True
        spread = np.geomspace(1e-2, 1e4, 24)
        points: Any = np.r_[spread, -spread, 0.25, 0.5, 0.75]
        if np.isfinite(bounds).all():
            points = np.linspace(*bounds, 25)[1:-1]
        points = np.round(points) if discrete else points
        level = self.whole(np.repeat(points[:, None], size, axis=1), 0)
        usable = np.flatnonzero(np.isfinite(level).all(axis=1))
        choice = rng.choice(usable if len(usable) > 1 else len(points), (16, size))
        expected = np.take_along_axis(level, choice, axis=0)
        if not np.allclose(self.whole(points[choice], 0), expected, rtol=1e-9, equal_nan=True):
            raise Declined(_NOT_ELEMENTWISE)
        scalar_parents = all(
            parent.size == 1 and parent.dtype.kind == "f" for parent in self.parents
        )
        levels = (level, self.nudged().whole(np.repeat(points[:, None], size, axis=1), 0))
        alike = all(np.allclose(a, a[:, :1], rtol=1e-12, atol=0, equal_nan=True) for a in levels)
        return scalar_parents and alike and len(usable) > 1


@dataclass(frozen=True, eq=False)
class _FromCdf(Parametrised):
    """Conditional scores from a log-CDF of the whole variable. It gives nothing else."""

    log_cdf: _Density
    elements: Ints
    discrete: bool

    def log_tails(self, z: Floats) -> tuple[Floats, Floats]:
        values = np.repeat(z[:, :1], math.prod(self.log_cdf.shape), axis=1)
        values[:, self.elements] = z
        below = self.log_cdf.whole(values, slice(None))[:, self.elements]
        # The upper tail is known only down to the rounding error of the CDF.
        return below, log_complement(np.minimum(below, -1e-17))

    def score(self, z: Floats) -> Floats:
        return score_of_tails(*self.log_tails(z))

    support = value = logpdf = None  # type: ignore[assignment]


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
    return Tabulated(np.full((1, 1), np.nan))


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
