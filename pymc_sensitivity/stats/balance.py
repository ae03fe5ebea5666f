"""Whether draws follow a density that is known up to a constant.

If they do, a Markov step that keeps the density carries as much of them one way as the other:
for a move T, E[a(x, Tx) h(x, Tx)] = E[a(x, T⁻¹x) h(x, T⁻¹x)], where a is Barker's acceptance
probability and h is any symmetric weight. For a small move this is Stein's identity,
E[h ∂log p + ∂h] = 0. A gradient gives Stein's for all moves at once, but it fails at a wall or a
jump, so it only picks suspects. The finite move holds for every density, and has the last word.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.monte_carlo import EFFECTIVE_DRAWS_PER_BATCH, Batches, batch_means_error
from pymc_sensitivity.stats.thresholds import FALSE_SUSPICIONS, LEAST_IMBALANCE

_MOST_DIRECTIONS, _LARGEST_UNPOOLED, _BATCHES = 24, 8, 16

#: From (point, coordinate) and the draws that the points started from, to the log-density.
LogDensity = Callable[[Any, Ints], Floats]


@dataclass(frozen=True)
class Move:
    """A shift along a direction, or a stretch of some coordinates about their means."""

    name: str
    direction: Floats
    stretches: bool = False
    step: float = 0.5

    @property
    def divergence(self) -> float:
        """The logarithm of the Jacobian of a unit step."""
        return float(self.direction.sum()) if self.stretches else 0.0


@dataclass(frozen=True)
class Moves:
    """The moves to try on some draws, and the summaries of a draw that weight them."""

    #: (draw, coordinate)
    draws: Floats
    centre: Floats
    #: (coordinate, summary): gives uncorrelated summaries of unit variance.
    projection: Floats
    moves: list[Move]

    @classmethod
    def of(cls, draws: Floats, slots: Mapping[str, slice]) -> Self:
        """A shift for each element of a small variable; a pooled shift and stretch for a large."""
        centre, sd = draws.mean(axis=0), draws.std(axis=0)
        sets: list[tuple[str, Ints]] = []
        for name, slot in slots.items():
            own = np.arange(slot.start, slot.stop)[sd[slot] > 0]
            single = len(own) <= _LARGEST_UNPOOLED
            sets += [(name, part) for part in (own[:, None] if single else [own])]
        # The smallest variables first, since they stand at the top of a hierarchy.
        sets.sort(key=lambda entry: slots[entry[0]].stop - slots[entry[0]].start)
        families = [entry for entry in sets if len(entry[1]) > 1][: _MOST_DIRECTIONS // 2]
        singles = [entry for entry in sets if len(entry[1]) == 1]
        sets = singles[: _MOST_DIRECTIONS - len(families)] + families
        member = np.zeros((len(sd), len(sets)))
        for column, (_, own) in enumerate(sets):
            member[own, column] = len(own) ** -0.5
        projection = member / np.where(sd > 0, sd, 1)[:, None]
        summaries = (draws - centre) @ projection
        # Along a ridge of the posterior a wrong density shows least in any one coordinate.
        values, vectors = np.linalg.eigh(summaries.T @ summaries / len(draws))
        roots = np.sqrt(np.maximum(values, 1e-10))
        directions = (member * sd[:, None]) @ (vectors * roots) @ vectors.T
        moves = [Move(name, d) for (name, _), d in zip(sets, directions.T, strict=True)]
        for name, own in families:
            mask = np.isin(np.arange(len(sd)), own).astype(float)
            moves.append(Move(name, mask, stretches=True, step=0.5 / len(own) ** 0.5))
        return cls(draws, centre, projection @ (vectors / roots) @ vectors.T, moves)

    @property
    def n_comparisons(self) -> int:
        return len(self.moves) * (1 + 2 * self.projection.shape[1])

    def suspects(self, gradient: Floats, rows: Ints, n_chains: int) -> list[Move]:
        """The moves for which Stein's identity seems to fail at some draws, the worst first."""
        offsets = self.draws[rows] - self.centre
        summaries = offsets @ self.projection
        weights, slopes = _weights(summaries), _weight_slopes(summaries)
        found = []
        for move in self.moves:
            field = offsets * move.direction if move.stretches else move.direction[None]
            score = (field * gradient).sum(axis=1) + move.divergence
            drift = np.tile(field @ self.projection, 2)
            terms = weights * score[:, None]
            terms[:, 1:] += slopes * drift
            excess = imbalance(terms, n_chains, FALSE_SUSPICIONS / self.n_comparisons)
            if excess > 1:
                steep = float(np.quantile(np.abs(score), 0.68))
                step = move.step / max(1, 2 * move.step * steep)
                found.append((excess, replace(move, step=step)))
        return [move for _, move in sorted(found, key=lambda pair: -pair[0])]

    def flows(self, move: Move, log_density: LogDensity, rows: Ints, start: Floats) -> Floats:
        """(draw, weight): what a move carries forwards less what it carries back."""
        offsets = self.draws[rows] - self.centre
        flows = []
        for step in (move.step, -move.step):
            if move.stretches:
                moved = offsets * np.exp(step * move.direction)
            else:
                moved = offsets + step * move.direction
            ratio = log_density(self.centre + moved, rows) - start + step * move.divergence
            flows.append(_carried(ratio, (offsets + moved) @ self.projection / 2))
        return flows[0] - flows[1]


def lattice_flows(draws: Ints, log_density: LogDensity, rows: Ints, start: Floats) -> Floats:
    """The same for (draw, element) integers, of which one element moves in each draw."""
    chosen = np.random.default_rng(0).integers(draws.shape[1], size=len(rows))
    at = np.arange(len(rows)), chosen
    mean, sd = draws.mean(axis=0)[chosen], draws.std(axis=0)[chosen]
    flows = []
    for sign in (1, -1):
        moved = draws[rows]
        old = moved[at]
        new = old + sign * np.maximum(sd // 2, 1).astype(int)
        # A value that was never drawn may be no valid index.
        inside = (new >= draws.min(axis=0)[chosen]) & (new <= draws.max(axis=0)[chosen])
        moved[at] = np.where(inside, new, old)
        ratio = np.where(inside, log_density(moved, rows) - start, -np.inf)
        flows.append(_carried(ratio, (((old + new) / 2 - mean) / np.maximum(sd, 0.5))[:, None]))
    return flows[0] - flows[1]


def imbalance(terms: Floats, n_chains: int, chance: float) -> float:
    """How far the worst mean of (draw, term) is from zero. Above 1 is beyond `chance`."""
    n, sd = len(terms), terms.std(axis=0)
    if not (varies := sd > 0).any():
        return 0.0
    terms = terms[:, varies] / sd[varies]
    batches = _batches(n_chains, n // n_chains)
    inflation = n * batch_means_error(batches.sums(terms) / batches.sizes[:, None]) ** 2
    # One term's batches may agree by luck, so no error is below the common one.
    errors = np.sqrt(np.maximum(inflation, max(1.0, float(inflation.mean()))) / n)
    critical = -special.stdtrit(2 * len(batches), chance / 2)
    return float(
        (np.abs(terms.mean(axis=0)) / np.maximum(critical * errors, LEAST_IMBALANCE)).max()
    )


def explained_share(values: Floats, predictors: Sequence[Floats]) -> float:
    """How much of the variance of some values a linear fit predicts, leaving each one out."""
    design = np.column_stack(predictors)
    design = design[:, np.isfinite(design).all(axis=0)]
    design = design - design.mean(axis=0)
    design = design[:, design.any(axis=0)]
    basis, sizes, _ = np.linalg.svd(design / np.abs(design).max(axis=0), full_matrices=False)
    basis, centred = basis[:, sizes > 1e-9], values - values.mean()
    leverage = (basis**2).sum(axis=1) + 1 / len(values)
    left = (centred - basis @ (basis.T @ centred)) / np.maximum(1 - leverage, 1e-9)
    # The bulk must be predicted too, so that a few far draws cannot make the fit.
    bulk = [np.quantile(np.abs(x - np.median(x)), 0.7) ** 2 for x in (left, centred)]
    return float(1 - max(left.var() / centred.var(), bulk[0] / bulk[1])) if bulk[1] > 0 else 0.0


def _batches(n_chains: int, n_draws: int) -> Batches:
    return Batches.of(n_chains, n_draws, _BATCHES * EFFECTIVE_DRAWS_PER_BATCH)


def _carried(log_ratio: Floats, summaries: Floats) -> Floats:
    return np.nan_to_num(special.expit(log_ratio))[:, None] * _weights(summaries)


def _weights(summaries: Floats) -> Floats:
    """A constant, an odd and an even function of each summary. Bounded, for heavy tails.

    Mean-field draws fail with the odd function of another coordinate, and Gaussian draws of a
    skewed posterior or a funnel with the even one.
    """
    odd = np.tanh(summaries / 2)
    # The constant is about the mean square for a normal summary.
    return np.column_stack([np.ones(len(odd)), odd, odd**2 - 0.17])


def _weight_slopes(summaries: Floats) -> Floats:
    odd = np.tanh(summaries / 2)
    return np.column_stack([(1 - odd**2) / 2, odd * (1 - odd**2)])
