"""A second mode of a changed posterior, under a far peak of the likelihood.

No chain crosses the valley to it. So a plane through the valley cuts the space in two, each side
gets chains of its own, and the two are weighed by their evidences.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logsumexp, softmax

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.edited_model import edited_fit
from pymc_sensitivity.alternatives.move import (
    SUPERCHAINS,
    ChangedPosterior,
    Effort,
    Immovable,
    Mover,
)
from pymc_sensitivity.model.far_peaks import axes_of, centre_and_scale, far_peaks
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.geometry import Geometry
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.bridge import log_evidence
from pymc_sensitivity.stats.hmc import Chains
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.ridge import MOST_CURVED, Landscape
from pymc_sensitivity.stats.thresholds import (
    CLEAR_RISE,
    ERROR_A_COORDINATE,
    FAR_SDS,
    FELT_VARIANCE,
    LARGEST_ODDS_ERROR,
    LEAST_DIP,
    LEAST_GAP,
    MISSED_MASS,
    NEGLIGIBLE_MODE,
)
from pymc_sensitivity.stats.trajectories import Target

_VALLEY_POINTS = 24


class Unweighed(Immovable):
    """There may be a far mode, and its weight is unknown. A refit would not find it either."""


@dataclass(frozen=True)
class Modes:
    """The summits of a changed posterior that may have weight: two, or one that is far."""

    changed: ChangedPosterior
    landscape: Landscape
    #: (mode, coordinate), with the far one last.
    summits: Floats
    #: A point is on the far side when its product with `normal` is above `valley`.
    normal: Floats
    valley: float

    def is_missed_by(self, draws: Floats) -> bool:
        """Whether a second mode holds much more, by Laplace's method, than it has of the draws."""
        with np.errstate(all="ignore"):
            masses = self.changed.log_density(self.summits) + self.landscape.log_volume(
                self.summits
            )
        drawn = np.mean(draws @ self.normal > self.valley) if len(masses) > 1 else 0
        return bool(softmax(masses)[-1] - drawn > MISSED_MASS)

    def side(self, far: bool, tick: Callable[[], None]) -> Target:
        def target(points: Floats) -> tuple[Floats, Floats]:
            tick()
            height, gradient = self.changed.target(points)
            return np.where((points @ self.normal > self.valley) == far, height, -np.inf), gradient

        return target


@dataclass(frozen=True)
class WeighedModes:
    """Equally weighted draws of all the modes, in `SUPERCHAINS` chains."""

    fit: Fit
    log_bayes_factor: Estimate
    #: Weights on the draws that move the modes' odds by one standard error.
    odds_error: Floats
    effective_draws: float
    steps: int


def find_modes(mover: Mover, changes: Sequence[Change]) -> Modes | None:
    """None if the changes give no far region any weight. Raises `Unweighed` if that is unknown."""
    peaks = far_peaks(mover.fit)
    suspects = [name for change in changes for name in change.variables if peaks.is_suspect(name)]
    if not (suspects or peaks.pulled):
        return None
    try:
        if peaks.obstacle:
            raise Immovable(peaks.obstacle)
        if (peak := peaks.peak({*suspects, *peaks.pulled})) is None:
            return None
        changed = mover.changed(changes)
    except Immovable as obstacle:
        if any(_favours_far_values(mover.fit, changes, name) for name in suspects):
            raise Unweighed(f"it cannot be followed there, as {obstacle}") from obstacle
        return None
    posterior = changed.geometry.posterior
    centre, scale = centre_and_scale(posterior.draws)
    starts = peak.points
    if posterior.fit.model is not mover.fit.model:
        starts = _in_edited_model(mover.fit, changes, starts)
    landscape, axes = Landscape(changed.target, scale), axes_of(posterior, peak.variables)
    with np.errstate(all="ignore"):
        summits = _weighty_summits(landscape, np.vstack([centre, starts]), axes)
        if len(summits) > 2:
            raise Unweighed("it has more than two modes")
        if len(summits) == 2:
            normal, path, masses = _path(landscape, summits, axes)
            return Modes(changed, landscape, summits, normal, path[1 + masses[1:-1].argmin()])
        if not len(summits) or np.abs((summits - centre) / scale)[0, axes].max() < 2 * FAR_SDS:
            return None
        # The summit of a hierarchy can lie far from its mass, which then is still at the draws.
        normal, _, masses = _path(landscape, np.vstack([centre, summits]), axes)
    leaves = masses[-1] > masses[0] + CLEAR_RISE and len(scale) <= MOST_CURVED
    return Modes(changed, landscape, summits, normal, -np.inf) if leaves else None


def _weighty_summits(landscape: Landscape, starts: Floats, axes: Ints) -> Floats:
    """The distinct summits that the starts lead to, with the first start's first if it counts."""
    summits, heights, _ = landscape.climb(starts)
    scale, kept = landscape.scale, list[int]()
    for at in (0, *np.argsort(-heights)):
        gaps = np.abs((summits[kept] - summits[at]) / scale)[:, axes].max(axis=1)
        between = landscape.target((summits[[*kept, at]] + summits[at]) / 2)[0][:-1]
        dips = between < np.minimum(heights[kept], heights[at]) - LEAST_DIP
        if np.isfinite(heights[at]) and np.all((gaps > FAR_SDS) | (dips & (gaps > LEAST_GAP))):
            kept.append(int(at))
    summits, heights = summits[kept], heights[kept]
    if len(kept) < 2:
        return summits
    volumes = landscape.log_volume(summits)
    best = np.argmax(heights + volumes)
    # Seen from a narrow mode, another is the more distant.
    distances = np.log1p(np.abs((summits - summits[best]) / scale).max(axis=1))
    distances += np.maximum(volumes - volumes[best], 0) / len(scale)
    shares = heights + volumes - (heights + volumes)[best] + 2 * distances
    return np.asarray(summits[~(shares < NEGLIGIBLE_MODE - ERROR_A_COORDINATE * len(scale))])


def _path(landscape: Landscape, ends: Floats, axes: Ints) -> tuple[Floats, Floats, Floats]:
    """Planes between two points: their normal, and the place and the log mass of each."""
    across = np.zeros(len(landscape.scale))
    across[axes] = ((ends[1] - ends[0]) / landscape.scale)[axes]
    across /= np.linalg.norm(across)
    planes, normal = replace(landscape, across=across), across / landscape.scale
    points, heights, _ = planes.climb(np.linspace(ends[0], ends[1], _VALLEY_POINTS))
    return normal, points @ normal, np.nan_to_num(heights + planes.log_volume(points), nan=-np.inf)


def weigh_modes(
    mover: Mover, modes: Modes, rng: np.random.Generator, effort: Effort, tick: Callable[[], None]
) -> WeighedModes:
    """Raises `Unweighed` if some mode's chains fail, or its evidence is too rough."""
    both = len(modes.summits) > 1
    runs, evidences = [], []
    for summit in modes.summits:
        target = modes.side(bool(summit @ modes.normal > modes.valley), tick)
        with np.errstate(all="ignore"):
            runs.append(_explore(mover, modes, target, summit, rng, effort))
            points = runs[-1].points.reshape(-1, len(summit))
            evidences.append(_evidence(target, points, SUPERCHAINS, rng))
    logs, errors = np.array([(found.value, found.mcse) for found in evidences]).T
    error = float(np.linalg.norm(errors)) if both else 0.0
    if not error < LARGEST_ODDS_ERROR:
        raise Unweighed("the weight of the mode there could not be measured")
    share = float(expit(logs[-1] - logs[0])) if both else 1.0
    points, is_far = _interleaved(runs[0].points, runs[-1].points, share)
    tilt = np.exp(error * is_far)
    with np.errstate(all="ignore"):
        nominal = mover.changed(()).target
        before = _evidence(nominal, mover.nominal.posterior.draws, mover.fit.n_chains, rng)
    after = np.hypot((1 - share) * errors[0], share * errors[-1])
    return WeighedModes(
        mover.draws_at(modes.changed, points),
        Estimate(logsumexp(logs) - before.value, np.hypot(after, before.mcse)),
        tilt / tilt.mean(),
        min(run.effective_draws for run in runs),
        sum(run.steps for run in runs),
    )


def _explore(
    mover: Mover,
    modes: Modes,
    target: Target,
    summit: Floats,
    rng: np.random.Generator,
    effort: Effort,
) -> Chains:
    start = modes.landscape.around(summit, mover.n_chains, rng)
    height, gradient = target(start)
    start[~np.isfinite(height + gradient.sum(axis=1))] = summit
    chains = mover.run(modes.changed, target, start, rng, effort)
    if chains.fault:
        raise Unweighed(f"draws were moved there, but {chains.fault}")
    return chains


def _evidence(target: Target, points: Floats, n_chains: int, rng: np.random.Generator) -> Estimate:
    return log_evidence(lambda at: target(at)[0], points, n_chains, rng)


def _interleaved(near: Floats, far: Floats, share: float) -> tuple[Floats, Bools]:
    """From (chain, draw, coordinate): rows of which every stretch has that share of far ones.

    Each side keeps its order, so that a batch of the rows still holds whole chains.
    """
    near, far = (points.reshape(-1, points.shape[2]) for points in (near, far))
    count = int(1 / max((1 - share) / len(near), share / len(far))) // SUPERCHAINS * SUPERCHAINS
    main = far if share > 0.5 else near
    distance = np.abs((far.mean(axis=0) - near.mean(axis=0)) / main.std(axis=0)).max()
    if share * (1 - share) * distance**2 > FELT_VARIANCE:
        share = float(np.clip(share, 1 / count, 1 - 1 / count))
    is_far = np.diff(np.rint(np.arange(count + 1) * share)) > 0
    rows = np.empty((count, near.shape[1]))
    for points, own in ((near, ~is_far), (far, is_far)):
        rows[own] = points[np.linspace(0, len(points) - 1, own.sum()).astype(int)]
    return rows, is_far


def _in_edited_model(fit: Fit, changes: Sequence[Change], points: Floats) -> Floats:
    """Points of the nominal model in the coordinates of one with another support."""
    nominal = far_peaks(fit).posterior
    # The draws come along, since they tell a Posterior which variables can move.
    every = np.vstack([nominal.draws, points])
    with np.errstate(all="ignore"):
        moved = nominal.draws_at(every, np.zeros(len(every), int))
        edited = Geometry.of(edited_fit(moved, changes)).posterior.draws[-len(points) :]
    # A point outside the new support starts near the end that it is beyond.
    outwards = np.sign(points - points[0]) if edited.shape == points.shape else 0
    return np.where(np.isfinite(edited), edited, 4 * outwards)


def _favours_far_values(fit: Fit, changes: Sequence[Change], name: str) -> bool:
    """Whether the changes give more weight to values far beyond the draws than to any draw."""
    rows = np.linspace(0, fit.n_rows - 1, 200).astype(int)
    values = fit.values(name)[rows]
    centre = np.median(values, axis=0)
    stretched = np.vstack([centre + factor * (values - centre) for factor in (1, 4, 16)])
    far = fit.with_values({name: stretched}, np.tile(rows, 3))
    with np.errstate(all="ignore"):
        log_weights = np.sum([change.weigh(far).log_weights for change in changes], axis=0)
    drawn, beyond = np.split(np.where(np.isfinite(log_weights), log_weights, -np.inf), [len(rows)])
    return bool(beyond.max() > drawn.max() + 1)
