"""The gradient of the top level's marginal log-posterior, from the joint one at a few draws.

Given the top level, the joint gradient along it averages to the marginal one, but is far noisier.
The Stein terms of fields that move only the effects average zero, so a regression on them takes
that noise off and adds no bias. A polynomial in the top level carries the result to the other
draws, and what it misses is put back at the few, weighted up.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_sensitivity.influence.estimators.control_variates import ridged
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.monte_carlo import Batches, batch_numbers, leave_one_out


@dataclass(frozen=True)
class Subsample:
    """Some draws of each batch, in the coordinates of the whole model."""

    #: For each batch, the draws' rows in the trace.
    rows: list[Ints]
    points: Floats
    #: From points and their rows to the log-density's (point, coordinate) gradient.
    gradient: Callable[[Floats, Ints], Floats]
    #: The coordinates of the top level, and of each variable below it.
    top: Ints
    effects: Sequence[slice]


def marginal_slope(position: Floats, batches: Batches, few: Subsample) -> Floats:
    """(draw, coordinate) values whose mean, given the top level's `position`, is its gradient."""
    rows, own = np.concatenate(few.rows), Batches(np.cumsum([0, *map(len, few.rows)]))
    x = (position - position.mean(axis=0)) / position.std(axis=0)
    joint = few.gradient(few.points, np.arange(len(rows)))
    shared, following = _stein_terms(few, joint, own.edges[len(own) // 2])
    batch = batch_numbers(batches)
    weight = (batches.sizes / own.sizes)[batch[rows]]
    # Draws last, so that each term of the trend runs along memory.
    along, slope = x.T.copy(), np.empty_like(x)
    powers = np.vstack([np.ones(len(x)), along, along**2])
    for at, target in enumerate(joint[:, few.top].T):
        trend = np.vstack([powers, np.delete(along, at, axis=0) * along[at]])
        # How far the effects follow depends on the top level too, above all on their scale.
        varying = following[:, at].sum(axis=1, keepdims=True) * x[rows]
        design = np.hstack([trend[:, rows].T, shared, following[:, at], varying])
        fitted = _fit_without_each(design, target, own)
        slope[:, at] = (fitted[:, : len(trend)] @ trend)[batch, np.arange(len(x))]
        slope[rows, at] += weight * (target - np.einsum("nt,nt->n", design, fitted[batch[rows]]))
    return slope


def _fit_without_each(design: Floats, target: Floats, batches: Batches) -> Floats:
    """(batch, term) least squares on the other batches, so that residuals show its error."""
    size = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    both = np.column_stack([design / size, target])
    sums = leave_one_out(batches.product_sums(both.T[:-1], both))
    return np.asarray(np.linalg.solve(ridged(sums[..., :-1]), sums[..., -1:])[..., 0] / size)


def _stein_terms(few: Subsample, joint: Floats, half: int) -> tuple[Floats, Floats]:
    """(draw, term) for a shift and a stretch of each variable; (draw, top, term) for following."""
    shared = np.empty((len(joint), len(few.effects), 2))
    following = np.empty((len(joint), len(few.top), len(few.effects), 2))
    # A field that was fitted to a draw has no Stein term of mean zero there.
    halves = slice(half), slice(half, None)
    for here, other in (halves, halves[::-1]):
        for at, (mean, shift, stretch) in enumerate(_responses(few, few.points[other])):
            z, slope = few.points[here, few.effects[at]], joint[here, few.effects[at]]
            shared[here, at, 0], shared[here, at, 1] = slope.sum(1), (1 + z * slope).sum(1)
            following[here, :, at, 0] = slope @ shift.T
            following[here, :, at, 1] = (1 + (z - mean) * slope) @ stretch.T
    return shared.reshape(len(joint), -1), following.reshape(len(joint), len(few.top), -1)


def _responses(few: Subsample, pilot: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Each variable's mean, and the (top, element) changes in its conditional mean and log sd."""
    centre, sd = pilot.mean(axis=0), pilot.std(axis=0)
    places = np.tile(centre, (1 + len(few.top), 1))
    places[1:, few.top] += np.diag(sd[few.top] / 16)
    for slot in few.effects:
        mean, width = places[:, slot], np.tile(sd[slot], (len(places), 1))
        # Newton's method, with each curvature from the gradient at one sd on either side.
        for _ in range(2):
            probes = np.tile(places, (2, 1))
            probes[:, slot] = np.concatenate([mean - width, mean + width])
            below, above = np.split(few.gradient(probes, np.zeros(len(probes), int))[:, slot], 2)
            variance = 2 * width / (below - above)
            peaked = ((variance > 0) & (variance < 16 * sd[slot] ** 2)).all(axis=0)
            mean = np.where(peaked, mean + variance * (below + above) / 2, mean)
            width = np.sqrt(np.where(peaked, variance, width**2))
        yield mean[0], mean[1:] - mean[0], np.log(width[1:] / width[0])
