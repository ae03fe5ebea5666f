"""Predictive densities and their distances, a few observations at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from pymc_sensitivity.predictive.contrast import Contrast
from pymc_sensitivity.predictive.distances import (
    UNDERFLOW,
    kullback_leibler,
    l1_and_sup,
    rises_to_an_edge,
    supremum,
)
from pymc_sensitivity.predictive.outcome import Outcome
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import CACHE, WORKSPACE, chunk_size, chunks
from pymc_sensitivity.stats.monte_carlo import Estimate, jackknife_error, replicated, stacked
from pymc_sensitivity.stats.quadrature import Axis, QuadratureRule

TAIL = 1e-6
PILOT_COMPONENTS = 16
# Placing one observation's grid takes about so many numbers for each of those components.
_LOCATING_NUMBERS = 32
# A grid whose densities miss a total of one by more is made four times finer, at most twice.
MASS_TOLERANCE = 2e-3
REFINEMENTS = 2

CURVES = (
    "z",
    "nominal_density",
    "nominal_density_mcse",
    "alternative_density",
    "difference",
    "difference_mcse",
)

#: Arrays whose first axis is the observation, and whose second is the alternative if they vary.
Table = dict[str, Any]


class Rival(NamedTuple):
    """An alternative, as weights on the nominal draws followed by those of `outcome`, if any."""

    distances: Contrast
    #: None where the likelihood differs, so that equation 6 does not hold.
    bounds: Contrast | None
    outcome: Outcome | None
    #: The batch of each of its draws.
    batch: Ints


@dataclass
class _Source:
    """One set of draws, with its parameters for some observations and every weight on it."""

    outcome: Outcome
    batch: Ints
    #: (draw, column)
    weights: Floats
    #: The rivals' columns that these weights add to.
    columns: slice
    parameters: list[Any]

    def take(self, observations: Any) -> Self:
        return replace(self, parameters=[_part(p, observations) for p in self.parameters])

    def log_density(self, z: Floats, observations: Any, draws: Any) -> Floats:
        parameters = [_part(p, observations) for p in self.parameters]
        parameters = [p[:, draws] if p.shape[1] > 1 else p for p in parameters]
        return self.outcome.pointwise.log_density(parameters, z[observations])

    def tiles(self, z: Floats) -> Iterator[tuple[int, slice, slice, Floats]]:
        """The log-density in pieces that fit the cache, none of which spans two batches."""
        edges = np.searchsorted(self.batch, np.arange(self.batch[-1] + 2))
        n_draws = min(np.diff(edges).max(), chunk_size(z.shape[1], CACHE, 64))
        for observations in chunks(len(z), z.shape[1] * n_draws, CACHE):
            for batch, stop in enumerate(edges[1:]):
                for start in range(edges[batch], stop, n_draws):
                    draws = slice(start, min(start + n_draws, stop))
                    logp = self.log_density(z, observations, draws)
                    shape = (*logp.shape[:2], draws.stop - start)
                    yield batch, observations, draws, np.broadcast_to(logp, shape)

    def sums(self, z: Floats) -> Floats:
        """Weighted sums of the density, shaped (batch, column, observation, point)."""
        sums = np.zeros((self.batch[-1] + 1, *z.shape, self.weights.shape[1]))
        for batch, observations, draws, logp in self.tiles(z):
            density = np.exp(logp).reshape(-1, logp.shape[-1])
            sums[batch, observations] += (density @ self.weights[draws]).reshape(
                *logp.shape[:2], -1
            )
        return np.moveaxis(sums, -1, 1)

    def log_mean(self, z: Floats) -> Floats:
        total = np.full(z.shape, -np.inf)
        for _, observations, _, logp in self.tiles(z):
            total[observations] = np.logaddexp(total[observations], logsumexp(logp, axis=-1))
        return np.asarray(total - np.log(len(self.batch)))


class DensityGrids:
    """Compares one variable's predictive densities with those of each rival."""

    def __init__(
        self, outcome: Outcome, batch: Ints, rivals: list[Rival], points: int, curves: bool
    ):
        self.rivals, self.points, self.curves = rivals, points, curves
        self.discrete = outcome.discrete
        n = len(batch)
        #: Column 0 is the plain nominal mean. Each rival has six more: two contrasts of three.
        stacks = [
            np.vstack([r.distances.weights, (r.bounds or r.distances).absolute().weights])
            for r in rivals
        ]
        nominal = np.vstack([np.ones(n), *(stack[:, :n] for stack in stacks)])
        self.sources = [_Source(outcome, batch, nominal.T.copy(), slice(None), [])]
        self.own_source: dict[int, int] = {}
        for at, (rival, stack) in enumerate(zip(rivals, stacks, strict=True)):
            if rival.outcome is not None:
                self.own_source[at] = len(self.sources)
                columns = slice(1 + 6 * at, 7 + 6 * at)
                weights = stack[:, n:].T.copy()
                self.sources.append(_Source(rival.outcome, rival.batch[n:], weights, columns, []))
        self.counts = replicated(np.bincount(batch).astype(float))

    def run(self, positions: Ints, advance: Callable[[int], None]) -> Iterator[Table]:
        """The results for some flat elements of the variable, a few at a time."""
        count = min(chunk_size(len(positions) * len(self.sources), at_least=64), 512)
        width = sum(source.outcome.width * len(source.batch) for source in self.sources)
        width += _LOCATING_NUMBERS * PILOT_COMPONENTS * len(self.sources)
        unknown = Estimate(np.nan, np.nan)
        bounds = stacked(
            [r.bounds.posterior_distance(r.batch) if r.bounds else unknown for r in self.rivals]
        )
        for run in chunks(len(positions), count * len(self.sources), 2 * WORKSPACE):
            some = positions[run]
            pilot = np.vstack(
                [s.outcome.draws(_typical_rows(s, count), some) for s in self.sources]
            )
            for chunk in chunks(len(some), width):
                yield self._with_bounds(self._chunk(some[chunk], pilot[:, chunk]), bounds)
                advance(len(some[chunk]))

    def _with_bounds(self, table: Table, bounds: Estimate) -> Table:
        # On shared weights equation 6 is exact, so only the grid's error could break it.
        shared, count = [rival.bounds is rival.distances for rival in self.rivals], len(table["l1"])
        return table | {
            "l1": np.minimum(table["l1"], np.where(shared, bounds.value, np.inf)),
            "l1_bound": np.tile(bounds.value, (count, 1)),
            "l1_bound_mcse": np.tile(bounds.mcse, (count, 1)),
            "discrete": np.full(count, self.discrete),
        }

    def _chunk(self, positions: Ints, pilot: Floats) -> Table:
        sources = [replace(s, parameters=s.outcome.parameters(positions)) for s in self.sources]
        distinct, inverse = _distinct([p for s in sources for p in s.parameters], len(positions))
        sources = [source.take(distinct) for source in sources]
        components = [_typical_rows(source, PILOT_COMPONENTS) for source in sources]

        def pilot_density(z: Floats) -> Floats:
            parts = [
                np.broadcast_to(s.log_density(z.T, slice(None), rows), (*z.T.shape, len(rows)))
                for s, rows in zip(sources, components, strict=True)
            ]
            return np.concatenate(parts, axis=-1).T

        with np.errstate(all="ignore"):
            draws = np.nan_to_num(pilot[:, distinct], posinf=1e100, neginf=-1e100)
            axis = Axis.locate(pilot_density, draws, discrete=self.discrete, tail=TAIL)
            # Counts get every value wherever a finer grid would reach them all.
            first = 4 * self.points - 3 if self.discrete else self.points
            table = self._refined(sources, axis, first, REFINEMENTS)
        return {name: values[inverse] for name, values in table.items()}

    def _refined(self, sources: list[_Source], axis: Axis, count: int, left: int) -> Table:
        used = (axis.rule(count).weight > 0).sum(axis=0).max()
        # Each of the replicated sums is copied a few times over.
        each = 4 * used * len(self.counts) * self.sources[0].weights.shape[1]
        blocks = [np.arange(run.start, run.stop) for run in chunks(len(axis.centre), each)]
        parts = (self._block([s.take(at) for s in sources], axis.take(at), count) for at in blocks)
        table = joined(parts, len(axis.centre))
        rough = np.flatnonzero((table["grid_error"] > MASS_TOLERANCE).any(axis=1))
        if left and rough.size:
            again = [source.take(rough) for source in sources]
            for name, values in self._refined(
                again, axis.take(rough), 4 * count - 3, left - 1
            ).items():
                table[name][rough] = values
        return table

    def _block(self, sources: list[_Source], axis: Axis, count: int) -> Table:
        z, weight = (np.ascontiguousarray(nodes.T) for nodes in axis.rule(count))
        coarse = None if self.discrete else axis.rule((count + 1) // 2).weight.T
        used = (weight > 0).sum(axis=1)
        if self.discrete:
            z, weight = z[:, : used.max()], weight[:, : used.max()]
        sums = sources[0].sums(z)
        for source in sources[1:]:
            sums[:, source.columns] += source.sums(z)
        sums = replicated(sums)
        density = sums[:, 0] / self.counts[:, None, None]
        open_ends = np.stack([~axis.lower_atom, ~axis.upper_atom]) & (not self.discrete)

        rows = []
        for at, rival in enumerate(self.rivals):
            own = sources[self.own_source[at]] if at in self.own_source else None
            own_sums = sums[:, 1 + 6 * at : 7 + 6 * at]
            rows.append(
                _compare(
                    rival, own, own_sums, density[0], QuadratureRule(z, weight), coarse, open_ends
                )
            )
        table = {name: np.stack([row[name] for row in rows], axis=1) for name in rows[0]}
        table |= {
            "z": z,
            "nominal_density": density[0],
            "nominal_density_mcse": jackknife_error(density[1:]),
        }
        return {
            name: _thinned(values, used, self.points) if name in CURVES else values
            for name, values in table.items()
            if self.curves or name not in CURVES
        }


def _compare(
    rival: Rival,
    own: _Source | None,
    sums: Floats,
    density: Floats,
    rule: QuadratureRule,
    coarse: Floats | None,
    open_ends: Bools,
) -> Table:
    nominal, alternative = rival.distances.means(sums[:, :3])
    difference = alternative - nominal
    l1, sup = l1_and_sup(difference, rule.weight, coarse)
    underflows = own is not None and (alternative[0] < UNDERFLOW).any()
    log_alternative = own.log_mean(rule.z) if own is not None and underflows else None
    kl, cut_short = kullback_leibler(nominal, alternative, rule.weight, log_alternative)

    lower, upper = (rival.bounds or rival.distances).means(sums[:, 3:])
    bound = supremum(upper - lower if rival.bounds else np.nan * upper)
    unbounded = rises_to_an_edge(np.abs(difference[0]), open_ends)
    bound_unbounded = rises_to_an_edge((upper - lower)[0], open_ends) | unbounded

    both = np.stack([nominal[0], alternative[0]])
    mass_error = grid_error = np.abs((both * rule.weight).sum(axis=-1) - 1).max(axis=0)
    if coarse is not None:
        coarse_error = np.abs((both[..., ::2] * coarse).sum(axis=-1) - 1).max(axis=0)
        grid_error = np.maximum(mass_error, coarse_error / 10)
    # Pooled draws estimate the ratio better than either density, so the ratio is what is kept.
    pooled = own is not None and rival.bounds is rival.distances
    shown = alternative[0] * (np.where(nominal[0] > 0, density / nominal[0], 1) if pooled else 1)
    return {
        "l1": l1.value,
        "l1_mcse": np.hypot(l1.mcse, mass_error * l1.value),
        "sup": np.where(unbounded, np.inf, sup.value),
        "sup_mcse": np.where(unbounded, np.nan, sup.mcse),
        # Pinsker's inequality, which separate corrections for noise could otherwise break.
        "kl": np.maximum(kl.value, l1.value**2 / 2),
        "kl_mcse": kl.mcse,
        "sup_bound": np.where(bound_unbounded, bound.value + np.inf, bound.value),
        "sup_bound_mcse": np.where(bound_unbounded, np.nan, bound.mcse),
        "alternative_density": shown,
        "difference": np.abs(shown - density),
        "difference_mcse": jackknife_error(difference[1:]),
        "mass_error": mass_error,
        "grid_error": grid_error,
        "kl_cut_short": cut_short,
    }


def joined(tables: Iterable[Table], count: int) -> Table:
    """Stack tables that hold `count` observations in all, without holding them twice."""
    whole: Table = {}
    start = 0
    for table in tables:
        whole = whole or {k: np.empty((count, *v.shape[1:]), v.dtype) for k, v in table.items()}
        for name, values in table.items():
            whole[name][start : start + len(values)] = values
        start += len(table["l1"])
    return whole


def _thinned(curves: Floats, used: Ints, points: int) -> Floats:
    """Keep `points` evenly chosen nodes of each observation's `used`; pad with NaN."""
    place = np.arange(points)
    index = np.rint(place * np.maximum((used[:, None] - 1) / (points - 1), 1)).astype(int)
    shape = (len(curves),) + (1,) * (curves.ndim - 2) + (points,)
    kept = np.take_along_axis(curves, np.minimum(index, used[:, None] - 1).reshape(shape), axis=-1)
    return np.where((place < used[:, None]).reshape(shape), kept, np.nan)


def _typical_rows(source: _Source, count: int) -> Ints:
    """Draws that stand for all the posteriors that weigh on this source."""
    weights = np.abs(np.nan_to_num(source.weights))
    shares = (weights / np.maximum(weights.sum(axis=0), 1e-300)).max(axis=1).cumsum()
    return np.searchsorted(shares, shares[-1] * (np.arange(count) + 0.5) / count)


def _part(parameter: Any, observations: Any) -> Any:
    return parameter[observations] if len(parameter) > 1 else parameter


def _distinct(parameters: list[Any], count: int) -> tuple[Ints, Ints]:
    """One observation of each set whose parameters agree at every draw, by a 64-bit hash."""
    hashes = np.zeros(count, np.uint64)
    rng = np.random.default_rng(0)
    for parameter in parameters:
        if len(parameter) > 1:
            bits = np.asarray(parameter, float).reshape(count, -1).view(np.uint64)
            factors = rng.integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
            hashes += (bits ^ (bits >> 32)) @ factors
    _, distinct, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return distinct, inverse
