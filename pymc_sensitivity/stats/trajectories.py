"""Hamiltonian trajectories of many chains at once, whose step follows their acceptance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.thresholds import MOST_DIVERGING, MOST_STUCK
from pymc_sensitivity.stats.whitening.preconditioner import Preconditioner

#: From (point, coordinate) to the log-density and its gradient.
Target = Callable[[Floats], tuple[Floats, Floats]]

ACCEPTANCE = 0.85
#: Each chain's step is shortened by a random factor of up to this. While trajectories diverge, a
#: share of them are much shorter still, so that a chain can leave a stiff region.
JITTER, CAREFUL_SHARE, CAREFUL_FACTOR = 1.5, 0.15, 0.25
#: On average a quarter of a standard normal's period, after which a point and its square are new.
FIRST_LENGTH, LONGEST_TRAJECTORY = 1.6, 64
#: A trajectory diverges when its energy rises by this much, which no normal density's does.
DIVERGENCE = 3.0
#: Divergences shorten the step to this share of a normal density's at the least, since those at a
#: jump in the density never end.
LEAST_STEP = 0.25
#: A chain is stranded after this many divergences in a row.
STRANDED = 10
#: The share of trajectories that may end outside the support.
MOST_AT_BOUND = 0.3
# A chain that has left the support with less kinetic energy than this more has only met a bound.
_THROWN = 50.0


class State(NamedTuple):
    points: Floats
    log_density: Floats
    gradients: Floats


class Trajectories:
    """The step is tuned throughout. It answers to all chains, so to none enough to bias it."""

    def __init__(
        self, target: Target, state: State, metric: Preconditioner, rng: np.random.Generator
    ) -> None:
        self.target, self.state, self.rng = target, state, rng
        #: Batched gradients so far.
        self.steps = 1
        self._normal_step = 1.4 * state.points.shape[1] ** -0.25
        self.step_size, self.length = self._normal_step, FIRST_LENGTH
        self._diverging, self._in_a_row = 0.0, np.zeros(len(state.points), int)
        self.precondition(metric, False)

    def precondition(self, metric: Preconditioner, afresh: bool) -> None:
        """`afresh` if the chains have moved on from where the step was tuned."""
        self._metric, self._white = metric, metric.inverse(self.state.points)
        _, log_jacobian, pull_back = metric.forward(self._white)
        self._height = self.state.log_density + log_jacobian
        self._force = pull_back(self.state.gradients)
        if afresh:
            self.step_size = np.sqrt(self.step_size * self._normal_step)

    def lengthen(self, acceptance: float) -> None:
        if acceptance > ACCEPTANCE - 0.15:
            self.length = min(2 * self.length, LONGEST_TRAJECTORY * self.step_size)

    def advance(self) -> Floats:
        """One trajectory of every chain. Returns the probabilities of acceptance."""
        state, rng, n_chains = self.state, self.rng, len(self._white)
        mean_step = self.step_size * (1 - 1 / JITTER) / np.log(JITTER)
        n_steps = int(np.clip(np.rint(self.length / mean_step), 2, LONGEST_TRAJECTORY))
        step = self.step_size * JITTER ** -rng.random((n_chains, 1))
        if self._diverging > MOST_DIVERGING:
            step[rng.random(n_chains) < CAREFUL_SHARE] *= CAREFUL_FACTOR
        step = np.broadcast_to(step, state.points.shape).copy()
        white, momentum = self._white, rng.standard_normal(state.points.shape)
        kinetic, lost = _kinetic_energy(momentum), np.zeros(n_chains, bool)
        momentum += step / 2 * self._force
        for _ in range(n_steps):
            white = white + step * momentum
            points, log_jacobian, pull_back = self._metric.forward(white)
            if not np.isfinite(points.sum()):
                # A chain that has diverged is rejected in the end, and must not upset the rest.
                lost |= ~np.isfinite(points.sum(axis=1))
                points[lost] = state.points[lost]
            log_density, gradients = self.target(points)
            force = pull_back(gradients)
            momentum += step * force
        self.steps += n_steps
        thrown = _kinetic_energy(momentum - step / 2 * force) - kinetic
        rise = thrown + self._height - (height := log_density + log_jacobian)
        chances = np.where(lost | ~np.isfinite(rise), 0, np.exp(-np.maximum(rise, 0)))
        accepted = rng.random(n_chains) < chances
        new = (points, log_density, gradients, white, height, force)
        old = (*state, self._white, self._height, self._force)
        at_bound = np.isneginf(log_density) & ~(thrown > _THROWN) & ~lost
        kept = [_where(accepted, *pair) for pair in zip(new, old, strict=True)]
        self._restart_stranded(kept, (chances < np.exp(-DIVERGENCE)) & ~at_bound)
        *own, self._white, self._height, self._force = kept
        self.state = State(*own)
        self._tune(chances[~at_bound], at_bound.mean())
        return chances

    def _restart_stranded(self, arrays: list[Floats], diverged: Bools) -> None:
        """Move a few chains that no step can free to where others are. More of them are a fault."""
        self._in_a_row = np.where(diverged, self._in_a_row + 1, 0)
        stranded = np.flatnonzero(self._in_a_row >= STRANDED)
        if 0 < len(stranded) <= MOST_STUCK * len(diverged) / 2 and not diverged.all():
            others = self.rng.choice(np.flatnonzero(~diverged), len(stranded))
            for values in (*arrays, self._in_a_row):
                values[stranded] = values[others]

    def _tune(self, chances: Floats, at_bound: float) -> None:
        """Acceptance speaks for the bulk. Divergences show a tail that the step is too long for."""
        if len(chances):
            self._diverging = float((chances < np.exp(-DIVERGENCE)).mean())
            for_tails = max(0.07 * (1 - self._diverging / MOST_DIVERGING), -0.25)
            room = min(np.log(LEAST_STEP * self._normal_step / self.step_size), 0)
            self.step_size *= np.exp(min(1.5 * (chances.mean() - ACCEPTANCE), max(for_tails, room)))
        # Only a shorter trajectory meets fewer bounds.
        if at_bound > MOST_AT_BOUND:
            self.length *= 0.8
        self.step_size = min(self.step_size, self.length)


def _kinetic_energy(momentum: Floats) -> Floats:
    return np.asarray(np.einsum("nd,nd->n", momentum, momentum) / 2)


def _where(accepted: Bools, new: Floats, old: Floats) -> Floats:
    return np.where(accepted if new.ndim == 1 else accepted[:, None], new, old)
