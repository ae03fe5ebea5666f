"""Whether the draws follow the model's density, by the evidence of those two alone."""

import pickle
from collections.abc import Iterator, Mapping
from hashlib import sha256
from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
from pymc.distributions.multivariate import LKJCorrRV
from pymc.distributions.transforms import ZeroSumTransform
from pymc.logprob.transforms import CircularTransform, SimplexTransform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_sensitivity.model.compat import default_transform
from pymc_sensitivity.model.fit.checks.probes import spread_rows
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.posterior import Posterior, summed, term_names
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.balance import Move, Moves, imbalance, lattice_flows
from pymc_sensitivity.stats.chunks import CACHE, chunk_size
from pymc_sensitivity.stats.thresholds import FALSE_ALARMS, FALSE_SUSPICIONS

#: The first look computes about so many numbers, in at least so many draws.
_FIRST_LOOK, _FEWEST_ROWS = 2**21, 64
#: A second look, which decides, takes so many times the draws. No look takes more than the most.
_SECOND_LOOK, _MOST_ROWS = 8, 4000
#: How many suspects get a second look; and how many moves are tried where no gradient picks them.
_MOST_SUSPECTS, _MOST_BLIND = 3, 8
_TIED: Any = (pm.Wishart, pm.Multinomial, pm.DirichletMultinomial, LKJCorrRV)
_ONTO_SURFACES = (SimplexTransform, ZeroSumTransform)

Terms = Mapping[str, Variable]


class Balance(NamedTuple):
    """What the draws show."""

    #: A variable whose draws do not follow the density, if one was found.
    astray: str | None = None
    #: What could not be tested, and why.
    untested: str = ""


#: For each model, what was last tested and the outcome. An analysis is seldom the only one.
_LAST: WeakKeyDictionary[pm.Model, tuple[Any, Balance]] = WeakKeyDictionary()


def balance(fit: Fit, terms: Terms, jacobians: Terms) -> Balance:
    """Test the draws against those terms of the density that the trace can evaluate."""
    if lost := [name for name in term_names(fit) if name not in terms]:
        return Balance(untested=f"the trace lacks draws that the density of {lost[0]} needs")
    free = [v for v in fit.model.free_RVs if v.name in terms and v.name not in fit.missing]
    size = sum(prod(fit.shape(v.name)) for v in free)
    rows = spread_rows(fit, int(np.clip(chunk_size(size, CACHE), 4 * _FEWEST_ROWS, _MOST_ROWS)))
    thinned = fit.with_values({}, rows.ravel())
    state = rows.shape, _state(thinned, free, terms)
    tested, outcome = _LAST.get(fit.model, (None, Balance()))
    if tested != state:
        with np.errstate(all="ignore"):
            outcome = _outcome(_Test(thinned, len(rows), terms, jacobians), free)
        _LAST[fit.model] = state, outcome
    return outcome


def _state(fit: Fit, free: list[Variable], terms: Terms) -> tuple[Any, ...]:
    """All that the outcome depends on and a user can change: the terms, the data and the draws."""
    shared = [v for v in ancestors(terms.values()) if isinstance(v, SharedVariable)]
    data = [v.get_value(borrow=True) for v in shared if not isinstance(v.type, RandomType)]
    digest = sha256(pickle.dumps([data, [fit.read(v) for v in free]])).digest()
    return [fit.model[name] for name in terms], [*fit.model.rvs_to_transforms.values()], digest


def _outcome(test: "_Test", free: list[Variable]) -> Balance:
    if not np.isfinite(test.posterior.draws).all():
        return Balance(untested="some lie on an edge of their support")
    fake = [v for v in free if v.name in test.fit.without_density]
    transforms = test.fit.model.rvs_to_transforms
    # An angle's draws are wrapped, and a move is not.
    angles = [v for v in free if isinstance(transforms.get(v), CircularTransform)]
    atoms = [v for v in free if v.name in test.posterior.held and not _is_discrete(v)]
    skipped = dict.fromkeys(atoms, "has a point mass") | dict.fromkeys(angles, "is an angle")
    # A stretch would count the volume of coordinates that are not free, and a shift would leave.
    tied = [v for v in free if transforms.get(v) is None and _lies_on_a_surface(v)]
    skipped |= dict.fromkeys(tied, "has tied elements and no transform")
    skipped |= dict.fromkeys(fake, "has no density of its own")
    astray = next(test.astray([v for v in free if v not in skipped]), None)
    untested = [f"{v.name} {why}" for v, why in skipped.items()]
    if astray is None and (rest := [v for v in free if v not in skipped and test.missed(v)]):
        others = f" and {len(rest) - 1:,} more" if rest[1:] else ""
        untested.append(f"the test's moves ran out before {rest[0].name}{others}")
    return Balance(astray, ", ".join(untested))


def _is_discrete(variable: Variable) -> bool:
    return not variable.type.dtype.startswith("float")


def _lies_on_a_surface(variable: Variable) -> bool:
    """Whether its elements are tied, by a fixed sum or by symmetry."""
    op = variable.owner.op
    if not getattr(op, "ndim_supp", 0):
        return False
    return isinstance(op, _TIED) or isinstance(default_transform(variable), _ONTO_SURFACES)


class _Test:
    """Some evenly spaced draws of each chain, and the terms of their density."""

    def __init__(self, fit: Fit, n_chains: int, terms: Terms, jacobians: Terms) -> None:
        self.fit, self.n_chains, self.posterior = fit, n_chains, Posterior(fit)
        free = set(fit.model.free_RVs)
        self._tried: set[str] = set()
        #: Each term, and the free variables that it reads.
        self.reads = {
            term: free.intersection(sources([term], stop=free))
            for term in (*terms.values(), *jacobians.values())
        }

    def astray(self, variables: list[Variable]) -> Iterator[str]:
        """The variables that fail, one at a time."""
        discrete = [v for v in variables if _is_discrete(v)]
        smooth = [v for v in variables if v not in discrete]
        everything = list(self.reads)
        if self._count(everything) < self.fit.n_rows and (light := self._light(smooth)):
            yield from self._continuous(light, self._around(light))
        if smooth:
            yield from self._continuous(smooth, everything)
        yield from (str(v.name) for v in discrete[:_MOST_BLIND] if self._discrete(v, len(discrete)))

    def missed(self, variable: Variable) -> bool:
        """Whether a variable whose draws vary was left out for lack of moves."""
        name = str(variable.name)
        return name not in self._tried and bool(np.ptp(self.fit.values(name), axis=0).any())

    def _light(self, variables: list[Variable]) -> list[Variable]:
        """The variables that no large term reads, which can be tested at more draws."""
        sizes = [values.size for values in self.fit.evaluate(list(self.reads), slice(1))]
        large = [t for t, size in zip(self.reads, sizes, strict=True) if 4 * size > max(sizes)]
        return [v for v in variables if not any(v in self.reads[term] for term in large)]

    def _continuous(self, variables: list[Variable], terms: list[Variable]) -> Iterator[str]:
        posterior, density, count = self.posterior, summed(terms), self._count(terms)
        slots = {v.name: posterior.slots[v.name] for v in variables if v.name in posterior.slots}
        moves = Moves.of(posterior.draws, slots)
        if not moves.moves:
            return

        def log_density(points: Floats, rows: Ints) -> Floats:
            return _at(posterior.draws_at(points, rows), density)

        def excess(move: Move, rows: Ints, start: Floats, chance: float) -> float:
            flows = moves.flows(move, log_density, rows, start)
            return imbalance(flows, self.n_chains, chance / moves.n_comparisons)

        rows = self._rows(count)
        if (gradient := self._gradient(density, rows)) is not None:
            tried, suspects = moves.moves, moves.suspects(gradient, rows, self.n_chains)
        else:
            rows = self._rows(count // 4)
            start, tried = log_density(posterior.draws[rows], rows), moves.moves[:_MOST_BLIND]
            suspects = [move for move in tried if excess(move, rows, start, FALSE_SUSPICIONS) > 1]
        self._tried.update(move.name for move in tried)
        if suspects:
            rows = self._rows(_SECOND_LOOK * count)
            start = log_density(posterior.draws[rows], rows)
            for move in suspects[:_MOST_SUSPECTS]:
                if excess(move, rows, start, FALSE_ALARMS) > 1:
                    yield move.name

    def _gradient(self, density: Variable, rows: Ints) -> Floats | None:
        try:
            _, gradient = self.posterior.with_gradient(density)(self.posterior.draws[rows], rows)
        except (NullTypeGradError, NotImplementedError):
            return None
        return gradient if np.isfinite(gradient).all() else None

    def _discrete(self, variable: Variable, n_tested: int) -> bool:
        name, terms = str(variable.name), self._around([variable])
        draws, rows = self.fit.values(name).astype(int), self._rows(self._count(terms))
        density = summed(terms)
        self._tried.add(name)
        if not draws.size:
            return False

        def log_density(points: Floats, rows: Ints) -> Floats:
            return _at(self.fit.with_values({name: points}, rows), density)

        flows = lattice_flows(draws, log_density, rows, log_density(draws[rows], rows))
        return imbalance(flows, self.n_chains, FALSE_ALARMS / n_tested / flows.shape[1]) > 1

    def _around(self, variables: list[Variable]) -> list[Variable]:
        """The terms that read some variables."""
        return [term for term, read in self.reads.items() if not read.isdisjoint(variables)]

    def _count(self, terms: list[Variable]) -> int:
        """At how many draws a first look can afford some terms."""
        return chunk_size(self.fit.work(terms), _FIRST_LOOK, _FEWEST_ROWS)

    def _rows(self, count: int) -> Ints:
        return spread_rows(self.fit, max(count, _FEWEST_ROWS), self.n_chains).ravel()


def _at(fit: Fit, density: Variable) -> Floats:
    return np.broadcast_to(fit.evaluate([density])[0], fit.n_rows)
