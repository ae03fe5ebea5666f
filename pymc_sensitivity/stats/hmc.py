"""Hamiltonian Monte Carlo on many chains at once, started from draws of a nearby density.

One batched gradient serves every chain. The chains run in phases, each of which lasts until they
have forgotten where it began. Draws are kept once a whole phase shows no drift.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import WORKSPACE, chunk_size, chunks
from pymc_sensitivity.stats.preconditioner import Preconditioner, ScaledNoise
from pymc_sensitivity.stats.thresholds import (
    DRIFT_ERRORS,
    FEWEST_MOVED_DRAWS,
    FORGOTTEN,
    MOST_STUCK,
)

#: From (point, coordinate) to the log-density and its gradient.
Target = Callable[[Floats], tuple[Floats, Floats]]

ACCEPTANCE = 0.85
#: Each chain's step is shortened by a random factor of up to this. In a share of the trajectories
#: it is much shorter still, so that a chain can enter and leave a stiff region.
JITTER, CAREFUL_SHARE, CAREFUL_FACTOR = 2.0, 0.15, 0.25
#: About a third of a standard normal's period, so that the shortened ones still reach a quarter.
FIRST_LENGTH, LONGEST_TRAJECTORY = 2.0, 64
#: Trajectories grow while one leaves more correlation than this.
SLOW_CORRELATION = 0.6
FEWEST_PHASES = 2
#: Draws of each chain that are kept at the most, however many it takes.
MOST_KEPT = 64
_LEAST_ACCEPTANCE = 0.1
_FIRST_PATIENCE = 4
_POINTS_TO_FIT = 2048


@dataclass(frozen=True)
class Chains:
    """What a run gave. Use the points only if there is no `fault`."""

    #: (chain, draw, coordinate)
    points: Floats
    #: Those of the slowest coordinate.
    effective_draws: float
    #: Batched gradients.
    steps: int
    fault: str


class _State(NamedTuple):
    points: Floats
    log_density: Floats
    gradients: Floats


def run_chains(
    target: Target,
    start: Floats,
    rng: np.random.Generator,
    *,
    effective_draws: float,
    most_steps: int,
    scaled: Sequence[ScaledNoise] = (),
) -> Chains:
    """Sample from `start`, where the target is finite, until there are enough effective draws."""
    with np.errstate(all="ignore"):
        sampler = _Sampler(target, _State(start, *target(start)), rng, most_steps, scaled)
        phase = sampler.warm_up()
        if phase is None:
            fault = "their chains did not settle"
            return Chains(sampler.state.points[:, None], 0, sampler.steps, fault)
        return sampler.sample(phase, effective_draws)


class _Sampler:
    def __init__(
        self,
        target: Target,
        state: _State,
        rng: np.random.Generator,
        most_steps: int,
        scaled: Sequence[ScaledNoise],
    ) -> None:
        self.target, self.state, self.rng, self.scaled = target, state, rng, scaled
        self.steps, self.most_steps = 1, most_steps
        self.n_chains, dimension = state.points.shape
        self.step_size, self.length = 1.4 * dimension**-0.25, FIRST_LENGTH
        self.preconditioner = Preconditioner.fit(state.points, state.gradients, scaled)
        # The largest of many correlations, or of many z-scores, is large by chance.
        self.by_chance = np.sqrt(2 * np.log(4 * dimension + 2))

    def warm_up(self) -> int | None:
        """Run phases until one shows no drift, and give its length; None if the steps run out."""
        settled, patience = 0, _FIRST_PATIENCE
        forgotten = max(FORGOTTEN, (self.by_chance + 0.5) / np.sqrt(self.n_chains))
        while self.steps < self.most_steps / 2:
            first, seen, mixed = self.state, 0, False
            latest = deque[_State](maxlen=self._states_to_fit)
            while not mixed and seen < patience and self.steps < self.most_steps / 2:
                before = self.state
                acceptance = self.transition().mean()
                self.step_size *= np.exp(1.5 * (acceptance - ACCEPTANCE))
                latest.append(self.state)
                seen += 1
                mixed = (
                    seen > 1
                    and _correlation(_features(first.points), _features(self.state.points))
                    < forgotten
                )
            # The first phase runs on a preconditioner that was fitted to another density.
            slow = bool(seen) and _correlation(before.points, self.state.points) > SLOW_CORRELATION
            if slow and patience > _FIRST_PATIENCE and acceptance > ACCEPTANCE - 0.15:
                self.length = min(2 * self.length, LONGEST_TRAJECTORY * self.step_size)
            settled += mixed
            if not mixed:
                patience += patience // 2
            drifts = (
                _drift(_features(first.points), _features(self.state.points)) > self._drift_limit
            )
            if mixed and settled >= FEWEST_PHASES and not drifts:
                return seen
            self._refit(list(latest)[seen // 3 - seen :])
        return None

    @property
    def _drift_limit(self) -> float:
        return float(max(DRIFT_ERRORS, self.by_chance + 1))

    @property
    def _states_to_fit(self) -> int:
        affordable = chunk_size(self.state.points.size, WORKSPACE, at_least=4)
        return max(min(_POINTS_TO_FIT // self.n_chains, affordable), 1)

    def _refit(self, latest: list[_State]) -> None:
        points, _, gradients = map(np.concatenate, zip(*latest, strict=True))
        self.preconditioner = Preconditioner.fit(points, gradients, self.scaled)

    def sample(self, phase: int, wanted: float) -> Chains:
        """Keep draws with the tuning fixed, and judge them by the spread between chains."""
        # A drift too small to see is still as large as the final error, so one more phase goes.
        for _ in range(phase):
            self.transition()
        kept: list[Floats] = []
        moves, done, every = np.zeros(self.n_chains), 0, max(phase // 3, 1)
        goal = max(int(np.ceil(wanted / self.n_chains * phase / 2)), 4 * every)
        while True:
            while done < goal and (self.steps < self.most_steps or len(kept) < 4):
                moves += self.transition()
                done += 1
                if done % every == 0:
                    kept.append(self.state.points)
                if len(kept) >= MOST_KEPT:
                    kept, every = kept[1::2], 2 * every
            early, late, ratios = _described(kept)
            found = self._effective_draws(ratios, len(kept))
            fault = self._fault(early, late, moves / done)
            if (found >= wanted and not fault) or self.steps >= self.most_steps:
                break
            goal = int(np.ceil(done * np.clip(1.1 * wanted / found, 2 if fault else 1.25, 4)))
        if found < FEWEST_MOVED_DRAWS:
            fault = fault or f"their chains gave only {found:.0f} effective draws"
        points = np.stack(kept, axis=1)
        return Chains(points, found, self.steps, fault)

    def _fault(self, early: Floats, late: Floats, acceptance: Floats) -> str:
        if _drift(early, late) > self._drift_limit:
            return "their chains were still drifting"
        if (acceptance < _LEAST_ACCEPTANCE).mean() > MOST_STUCK:
            return "some of their chains were stuck"
        # Chains in separate modes keep their places, and so their first proportions.
        if _correlation(early, late) > max(FORGOTTEN, self._drift_limit / np.sqrt(self.n_chains)):
            return "their chains stayed apart"
        return ""

    def _effective_draws(self, ratios: Floats, n_kept: int) -> float:
        # Undo the luck by which the least of many noisy variance ratios is low.
        luck = 1 + (self.by_chance - 1) * np.sqrt(2 / self.n_chains)
        return float(self.n_chains * min(np.nanmin(ratios) * luck, n_kept))

    def transition(self) -> Floats:
        """One trajectory of every chain. Returns the probabilities of acceptance."""
        state, metric, rng = self.state, self.preconditioner, self.rng
        mean_step = self.step_size * (1 - 1 / JITTER) / np.log(JITTER)
        n_steps = int(np.clip(np.rint(self.length / mean_step), 2, LONGEST_TRAJECTORY))
        step = self.step_size * JITTER ** -rng.random((self.n_chains, 1))
        step[rng.random(self.n_chains) < CAREFUL_SHARE] *= CAREFUL_FACTOR
        white, momentum = metric.whiten(state.points), rng.standard_normal(state.points.shape)
        log_jacobian, force = metric.pull_back(state.points, state.gradients)
        before = state.log_density + log_jacobian - (momentum**2).sum(axis=1) / 2
        momentum += step / 2 * force
        for _ in range(n_steps):
            white += step * momentum
            points = metric.colour(white)
            # A chain that has diverged is rejected in the end, and must not upset the rest.
            lost = ~np.isfinite(points.sum(axis=1))
            points[lost] = state.points[lost]
            log_density, gradients = self.target(points)
            log_jacobian, force = metric.pull_back(points, gradients)
            momentum += step * force
        momentum -= step / 2 * force
        after = log_density + log_jacobian - (momentum**2).sum(axis=1) / 2
        chance = np.where(lost | ~np.isfinite(after), 0, np.exp(np.minimum(after - before, 0)))
        accepted = rng.random(self.n_chains) < chance
        self.steps += n_steps
        self.state = _State(
            np.where(accepted[:, None], points, state.points),
            np.where(accepted, log_density, state.log_density),
            np.where(accepted[:, None], gradients, state.gradients),
        )
        return chance


def _described(kept: list[Floats]) -> list[Floats]:
    """Each feature's chain means early and late, and its variance over that between chains."""
    n_chains, dimension = kept[0].shape
    parts = []
    for run in chunks(dimension, 2 * len(kept) * n_chains):
        features = _features(np.stack([points[:, run] for points in kept]))
        early, _, late = (third.mean(axis=0) for third in np.array_split(features, 3))
        between = features.mean(axis=0).var(axis=0, ddof=1)
        parts.append((early, late, features.var(axis=(0, 1)) / between))
    return [np.hstack(own) for own in zip(*parts, strict=True)]


def _features(points: Floats) -> Floats:
    """The coordinates, and their distances from the centre up to three sds."""
    pooled = points.reshape(-1, points.shape[-1])
    distances = np.minimum(np.abs(points - pooled.mean(axis=0)), 3 * pooled.std(axis=0))
    return np.concatenate([points, distances], axis=-1)


def _correlation(first: Floats, second: Floats) -> float:
    """The highest, over the columns, of the correlation across chains between two states."""
    one, other = (values - values.mean(axis=0) for values in (first, second))
    products = (one * other).sum(axis=0)
    return float(np.fmax.reduce(products / np.sqrt((one**2).sum(axis=0) * (other**2).sum(axis=0))))


def _drift(early: Floats, late: Floats) -> float:
    """The largest change in the mean of a (chain, feature) column, in standard errors."""
    change = late - early
    errors = np.abs(change.mean(axis=0)) / change.std(axis=0) * np.sqrt(len(change))
    return float(np.nanmax(errors, initial=0))
