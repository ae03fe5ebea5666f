"""Carry the nominal draws to the posterior under an alternative, as the starts of many chains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pytensor.gradient import NullTypeGradError

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.edited_model import edited_fit, nominal_at
from pymc_sensitivity.alternatives.refit import SECOND_FIT
from pymc_sensitivity.alternatives.tabulated import NoClosedForm
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.far_peaks import far_peaks
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.geometry import Geometry
from pymc_sensitivity.model.posterior import Posterior, density_size, term_names
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.bridge import log_evidence
from pymc_sensitivity.stats.hmc import Chains, run_chains
from pymc_sensitivity.stats.importance import tempered
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.trajectories import Target

#: The chains are reported in this many groups, whose R-hat is the nested one of many short chains.
SUPERCHAINS = 8
#: Many chains share Python's overhead, but each must warm up. So a costly density gets fewer.
MOST_CHAINS, FEWEST_CHAINS = 512, 64
#: The most that one run is asked for, which is about what the most chains can keep.
MOST_EFFECTIVE_DRAWS = 25_000
#: Typically, the gradients that sampling takes in all, for each that one chain takes to warm up.
SAMPLING_RATIO = 1000
#: A step's overhead takes about as long as computing this many numbers.
STEP_OVERHEAD = 400_000
#: A run goes on for precision alone until it has cost this much `Mover.step_cost`, and has taken
#: this many gradients in all. A fit spends as much on compiling, or twice as many on sampling.
REFINING_COST, REFINING_GRADIENTS = 4000, 150_000


class Immovable(SensitivityError):
    """The draws cannot be moved. The message says why."""

    def __init__(self, reason: str, remedy: str = "what_if(..., refit=True) will answer") -> None:
        super().__init__(reason)
        self.remedy = remedy


@dataclass(frozen=True)
class Effort:
    """How far a run goes."""

    #: Of the slowest coordinate. These give a 95% interval's ends to 0.06 sd of a normal posterior.
    effective_draws: float = 2000
    #: Batched gradients, each of which serves all the chains.
    most_steps: int = 4000
    #: From moved draws to how many times as many the question needs, which it gets if cheap.
    shortfall: Callable[[Fit], float] | None = None


@dataclass(frozen=True)
class ChangedPosterior:
    """The density under some changes, in the coordinates of the nominal model or an edited one."""

    geometry: Geometry
    target: Target

    def log_density(self, points: Floats) -> Floats:
        return self.target(points)[0]


@dataclass(frozen=True)
class MovedDraws:
    """Draws of the nominal model's variables under an alternative, in `SUPERCHAINS` chains."""

    fit: Fit
    changed: ChangedPosterior
    chains: Chains


class Mover:
    """Moves the draws of one Fit. Its density is compiled once, for any number of alternatives."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit

    @cached_property
    def n_chains(self) -> int:
        quickest = np.sqrt(SAMPLING_RATIO * STEP_OVERHEAD / self._work)
        return int(np.clip(quickest // 32 * 32, FEWEST_CHAINS, MOST_CHAINS))

    @property
    def step_cost(self) -> float:
        """The time of one batched gradient, in units of its overhead: about half a millisecond."""
        return 1 + self.n_chains * self._work / STEP_OVERHEAD

    @cached_property
    def _work(self) -> int:
        try:
            return self.changed(()).geometry.posterior.gradient_work
        except Immovable:
            return density_size(self.fit)[1]

    @cached_property
    def nominal(self) -> Geometry:
        fit = self.fit
        if lacking := [name for name in term_names(fit) if name in fit.missing]:
            raise Immovable(f"the trace lacks {lacking[0]}")
        if not fit.has_density:
            raise Immovable("the model's density cannot be evaluated")
        if fit.without_density:
            raise Immovable(f"{fit.without_density[0]} has no density", SECOND_FIT)
        return _movable(fit)

    def changed(self, changes: Sequence[Change]) -> ChangedPosterior:
        """Raises `Immovable` if the changed density has no gradient."""
        geometry, ratios = self.nominal, []
        try:
            if all(change.keeps_support for change in changes):
                ratios = [change.log_ratio() for change in changes]
            else:
                geometry = _movable(edited_fit(self.fit, changes))
            parts = [
                geometry.posterior.with_gradient(),
                *map(geometry.posterior.with_gradient, ratios),
            ]
        except (NullTypeGradError, NotImplementedError):
            raise Immovable("the model has no gradient") from None
        except NoClosedForm as error:  # A refit needs the same expression.
            raise Immovable(error.cause, error.remedy) from error
        except SensitivityError as error:
            raise Immovable(str(error)) from error

        def target(points: Floats) -> tuple[Floats, Floats]:
            rows = np.zeros(len(points), int)
            values, gradients = zip(*(part(points, rows) for part in parts), strict=True)
            return np.sum(values, axis=0), np.sum(gradients, axis=0)

        return ChangedPosterior(geometry, target)

    def move(
        self,
        changes: Sequence[Change],
        log_weights: Floats,
        rng: np.random.Generator,
        effort: Effort,
        tick: Callable[[], None],
    ) -> MovedDraws:
        """`log_weights` are those of the changes at the nominal draws."""
        changed = self.changed(changes)
        start = _finite_start(changed, _resampled(log_weights, self.n_chains, rng), rng)

        def target(points: Floats) -> tuple[Floats, Floats]:
            tick()
            return changed.target(points)

        chains = self.run(changed, target, start, rng, effort)
        if chains.fault:
            raise Immovable(chains.fault)
        points = chains.points.reshape(-1, start.shape[1])
        return MovedDraws(self.draws_at(changed, points), changed, chains)

    def run(
        self,
        changed: ChangedPosterior,
        target: Target,
        start: Floats,
        rng: np.random.Generator,
        effort: Effort,
    ) -> Chains:
        """Chains on a changed posterior, or on the part of it that `target` keeps."""

        def shortfall(points: Floats) -> float:
            assert effort.shortfall is not None
            return effort.shortfall(self.draws_at(changed, points.reshape(-1, start.shape[1])))

        return run_chains(
            target,
            start,
            rng,
            effective_draws=effort.effective_draws,
            most_steps=effort.most_steps,
            structure=changed.geometry.structure,
            shortfall=shortfall if effort.shortfall else None,
            refining_steps=max(REFINING_COST / self.step_cost, REFINING_GRADIENTS / len(start)),
        )

    def draws_at(self, changed: ChangedPosterior, points: Floats) -> Fit:
        """The nominal model at some points of a changed posterior."""
        rows = np.zeros(len(points), int)
        moved = changed.geometry.posterior.draws_at(points, rows)
        if moved.model is self.fit.model:
            return moved
        return nominal_at(self.fit, moved)

    def log_bayes_factor(self, moved: MovedDraws, rng: np.random.Generator) -> Estimate:
        """From each posterior's own evidence, for draws that overlap too little to be bridged."""
        points = moved.chains.points.reshape(-1, moved.chains.points.shape[2])
        nominal, draws = self.changed(()), self.nominal.posterior.draws
        with np.errstate(all="ignore"):
            after = log_evidence(moved.changed.log_density, points, SUPERCHAINS, rng)
            before = log_evidence(nominal.log_density, draws, self.fit.n_chains, rng)
        return Estimate(after.value - before.value, np.hypot(after.mcse, before.mcse))


def _movable(fit: Fit) -> Geometry:
    geometry = far_peaks(fit).geometry
    if held := geometry.posterior.held:
        raise Immovable(f"{held[0]} is discrete")
    return geometry


def _resampled(log_weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Rows by systematic resampling, with the weights tempered until that many are effective."""
    shares = np.cumsum(tempered(log_weights, count))
    rows = np.searchsorted(shares, (rng.random() + np.arange(count)) / count * shares[-1])
    return rng.permutation(rows)


def _finite_start(changed: ChangedPosterior, rows: Ints, rng: np.random.Generator) -> Floats:
    posterior: Posterior = changed.geometry.posterior
    start = posterior.draws[rows]
    # A draw outside the new support starts anywhere inside it, as a sampler's first point does.
    start = np.where(np.isfinite(start), start, rng.uniform(-1, 1, start.shape))
    with np.errstate(all="ignore"):
        log_density, gradient = changed.target(start)
    usable = np.isfinite(log_density + gradient.sum(axis=1))
    if not usable.any():
        raise Immovable("the changed density is zero or undefined at every start")
    start[~usable] = rng.choice(start[usable], np.count_nonzero(~usable))
    return start
