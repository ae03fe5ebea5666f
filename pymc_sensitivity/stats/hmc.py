"""Hamiltonian Monte Carlo on many chains at once, started from draws of a nearby density.

One batched gradient serves every chain. The chains run in phases, each of which lasts until they
have forgotten where it began. Draws are kept once a whole phase shows no drift.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import WORKSPACE, chunk_size, chunks
from pymc_sensitivity.stats.thresholds import (
    DRIFT_ERRORS,
    FEWEST_MOVED_DRAWS,
    FORGOTTEN,
    MOST_LASTING,
    MOST_STUCK,
)
from pymc_sensitivity.stats.trajectories import State, Target, Trajectories
from pymc_sensitivity.stats.whitening.preconditioner import Preconditioner, Structure

#: From (chain, draw, coordinate) points to how many times as many the caller would like.
Shortfall = Callable[[Floats], float]

#: Trajectories grow while one leaves more correlation than this.
SLOW_CORRELATION = 0.6
FEWEST_PHASES, SHORTEST_PHASE = 2, 3
#: Draws that are kept at the most, however many it takes; but each chain may keep this many.
MOST_DRAWS, MOST_KEPT = 65_536, 64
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


def run_chains(
    target: Target,
    start: Floats,
    rng: np.random.Generator,
    *,
    effective_draws: float,
    most_steps: int,
    structure: Structure | None = None,
    shortfall: Shortfall | None = None,
    refining_steps: float = 0,
) -> Chains:
    """Sample from `start`, where the target is finite, until there are enough effective draws.

    Any `shortfall` is then made up, within `refining_steps` in all.
    """
    with np.errstate(all="ignore"):
        run = _Run(target, start, rng, most_steps, structure or Structure())
        phase = run.warm_up()
        if phase is None:
            fault = "their chains did not settle"
            return Chains(run.chains.state.points[:, None], 0, run.steps, fault)
        return run.sample(phase, effective_draws, shortfall, refining_steps)


class _Run:
    def __init__(
        self,
        target: Target,
        start: Floats,
        rng: np.random.Generator,
        most_steps: int,
        structure: Structure,
    ) -> None:
        self.most_steps, self.structure = most_steps, structure
        self.n_chains, dimension = start.shape
        state = State(start, *target(start))
        self.chains = Trajectories(target, state, self._fitted([state]), rng)
        affordable = chunk_size(start.size, WORKSPACE, at_least=4)
        self.latest = deque[State](maxlen=max(min(_POINTS_TO_FIT // self.n_chains, affordable), 1))
        self.most_kept = max(min(MOST_DRAWS // self.n_chains, affordable), MOST_KEPT)
        # The largest of many correlations, or of many z-scores, is large by chance.
        self.by_chance = np.sqrt(2 * np.log(4 * dimension + 2))

    @property
    def steps(self) -> int:
        return self.chains.steps

    def _advance(self) -> Floats:
        chances = self.chains.advance()
        self.latest.append(self.chains.state)
        return chances

    def _fitted(self, states: list[State]) -> Preconditioner:
        points, _, gradients = map(np.concatenate, zip(*states, strict=True))
        return Preconditioner.fit(points, gradients, self.structure)

    def warm_up(self) -> int | None:
        """Run phases until one shows no drift, and give its length; None if the steps run out."""
        chains, settled, patience = self.chains, 0, _FIRST_PATIENCE
        forgotten = max(FORGOTTEN, (self.by_chance + 0.5) / np.sqrt(self.n_chains))
        while self.steps < self.most_steps / 2:
            first, seen, mixed = _features(chains.state.points), 0, False
            while not mixed and seen < patience and self.steps < self.most_steps / 2:
                before, acceptance = chains.state, self._advance().mean()
                seen += 1
                last = _features(chains.state.points)
                mixed = seen >= SHORTEST_PHASE and _correlation(first, last) < forgotten
            # The first phase runs on a preconditioner that was fitted to another density.
            slow = _correlation(before.points, chains.state.points) > SLOW_CORRELATION
            if slow and patience > _FIRST_PATIENCE:
                chains.lengthen(float(acceptance))
            settled += mixed
            if not mixed:
                patience += patience // 2
            drifts = _drift(first, last) > self._drift_limit
            if mixed and settled >= FEWEST_PHASES and not drifts:
                return seen
            chains.precondition(self._fitted(list(self.latest)[seen // 3 - seen :]), drifts)
        return None

    @property
    def _drift_limit(self) -> float:
        return float(max(DRIFT_ERRORS, self.by_chance + 1))

    def sample(
        self, phase: int, wanted: float, shortfall: Shortfall | None, refining_steps: float
    ) -> Chains:
        """Keep draws, and judge them by the spread between chains."""
        # A drift too small to see is still as large as the final error, so one more phase goes.
        self.chains.precondition(self._fitted(list(self.latest)[-phase:]), False)
        for _ in range(phase):
            self._advance()
        kept: list[Floats] = []
        # Thinning halves the draws that are kept, and those are not quite independent.
        most = 0.4 * self.n_chains * self.most_kept
        wanted = min(wanted, most)
        moves, done, every, began = np.zeros(self.n_chains), 0, max(phase // 3, 1), self.steps
        goal = max(int(np.ceil(wanted / self.n_chains * phase / 2)), 4 * every)
        while True:
            while done < goal and (self.steps < self.most_steps or len(kept) < 4):
                moves += self._advance()
                done += 1
                if done % every == 0:
                    kept.append(self.chains.state.points)
                if len(kept) >= self.most_kept:
                    kept, every = kept[1::2], 2 * every
            early, late, variances, between = _described(kept)
            found = self._effective_draws(variances / between, len(kept))
            fault = self._fault(early, late, variances, moves / done)
            lack = max(wanted / found, 2 if fault else 0)
            if lack <= 1 and shortfall is not None and found < most:
                affordable = 1 + (refining_steps - self.steps) / (self.steps - began)
                if affordable > 1.5:
                    lack = min(shortfall(np.stack(kept, axis=1)), affordable)
            if not lack > 1 or self.steps >= self.most_steps:
                break
            more = int(np.ceil(len(kept) * np.clip(1.1 * lack - 1, 0.25, 3)))
            # The longer the run, the more of its start goes, so that its bias falls faster than
            # its error. Its tails are fuller now, and worth a new preconditioner.
            dropped = min(more // 3, len(kept) - 1)
            kept, goal = kept[dropped:], done + every * (more + dropped)
            if dropped:
                self.chains.precondition(self._fitted(list(self.latest)), False)
        if found < FEWEST_MOVED_DRAWS:
            fault = fault or f"their chains gave only {found:.0f} effective draws"
        return Chains(np.stack(kept, axis=1), found, self.steps, fault)

    def _fault(self, early: Floats, late: Floats, variances: Floats, acceptance: Floats) -> str:
        if _drift(early, late) > self._drift_limit:
            return "their chains were still drifting"
        if (acceptance < _LEAST_ACCEPTANCE).mean() > MOST_STUCK:
            return "some of their chains were stuck"
        # Chains in separate modes keep their places, and so their first proportions.
        lasting = ((early - early.mean(axis=0)) * late).mean(axis=0) > MOST_LASTING * variances
        chance = max(FORGOTTEN, self._drift_limit / np.sqrt(self.n_chains))
        if lasting.any() and _correlation(early[:, lasting], late[:, lasting]) > chance:
            return "their chains stayed apart"
        return ""

    def _effective_draws(self, ratios: Floats, n_kept: int) -> float:
        # Undo the luck by which the least of many noisy variance ratios is low.
        luck = 1 + (self.by_chance - 1) * np.sqrt(2 / self.n_chains)
        return float(self.n_chains * min(np.fmin.reduce(ratios) * luck, n_kept))


def _described(kept: list[Floats]) -> list[Floats]:
    """Each feature's chain means early and late, its variance, and that of its chain means."""
    n_chains, dimension = kept[0].shape
    parts = []
    for run in chunks(dimension, 2 * len(kept) * n_chains):
        features = _features(np.stack([points[:, run] for points in kept]))
        early, _, late = (third.mean(axis=0) for third in np.array_split(features, 3))
        between = features.mean(axis=0).var(axis=0, ddof=1)
        parts.append((early, late, features.var(axis=(0, 1)), between))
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
