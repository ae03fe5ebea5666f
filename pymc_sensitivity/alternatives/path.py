"""The posteriors along one constant. Draws that were moved to a few values serve all between."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.alternatives.answer import Answer, Method, Pooled
from pymc_sensitivity.alternatives.engine import Engine, weigh
from pymc_sensitivity.alternatives.move import Effort, Immovable
from pymc_sensitivity.alternatives.shifts import Effect, Shifts
from pymc_sensitivity.alternatives.value_change import Constant
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.posterior import density_size
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.bridge import bridge
from pymc_sensitivity.stats.chunks import WORKSPACE, chunks
from pymc_sensitivity.stats.importance import smooth
from pymc_sensitivity.stats.monte_carlo import Batches, Estimate, batch_means_error
from pymc_sensitivity.stats.pooling import Mixture, equal_batches
from pymc_sensitivity.stats.thresholds import FEWEST_POOLED_DRAWS, FINITE_VARIANCE_K

#: The numbers that the pooled draws may hold: 120 MB. Two moved sets stay, whatever their size.
MOST_POOLED = 15_000_000
# A mixture holds about so many numbers for each of its sets and each draw.
_NUMBERS_A_SET = 4


class PathShifts(Shifts):
    """Remembers the effects of answers whose draws have been let go."""

    def __init__(self, fit: Fit, quantities: Quantities, prob: float) -> None:
        super().__init__(fit, quantities, prob)
        self._known: dict[Alternative, Effect] = {}

    def without_draws(self, answers: list[Answer]) -> list[Answer]:
        for answer, effect in zip(answers, super().of_each(answers), strict=True):
            self._known[answer.alternative] = replace(effect, draws=None)
        self._pool = None
        return [replace(answer, fit=None, pooled=None, log_ratio=None) for answer in answers]

    def known(self, answer: Answer) -> Effect | None:
        return self._known.get(answer.alternative) if answer.pooled is None else None

    def of_each(self, answers: Sequence[Answer]) -> list[Effect]:
        unknown = [answer for answer in answers if self.known(answer) is None]
        found = iter(super().of_each(unknown) if unknown else ())
        return [self.known(answer) or next(found) for answer in answers]


@dataclass(eq=False)
class _Anchor:
    """Draws of the posterior at one value."""

    value: float
    fit: Fit
    n_chains: int
    log_bayes_factor: Estimate
    #: By value, the log ratio to the nominal density at these draws.
    log_ratios: dict[float, Floats] = field(default_factory=dict)


class Path:
    """Answers any values of one constant, and keeps as many moved draws as there is room for."""

    def __init__(
        self, engine: Engine, shifts: PathShifts, constant: Constant, tick: Callable[[], None]
    ) -> None:
        self.engine, self.shifts, self.constant, self.tick = engine, shifts, constant, tick
        self.origin, fit = float(constant.value.flat[0]), engine.fit
        self._nominal = _Anchor(self.origin, fit, fit.n_chains, Estimate(0.0, 0.0))
        self._anchors = [self._nominal]
        self._seeds = np.random.default_rng(engine.random_seed)
        self._alternatives: dict[float, Alternative] = {}
        #: Each value's answer without the pool. None has draws of its own.
        self._alone: dict[float, Answer] = {}
        #: The values whose answer from `_alone` the engine would give too.
        self._settled: set[float] = set()
        self._bridges: dict[tuple[_Anchor, _Anchor], float] = {}
        self._mixtures: dict[tuple[_Anchor, ...], Mixture] = {}

    def answers(self, values: Sequence[float]) -> Iterator[list[Answer]]:
        """A few at a time, since each has a weight for every pooled draw."""
        self.cover(values)
        for run in chunks(len(values), self._n_rows):
            yield [self._pooled(value) or self._alone[value] for value in values[run]]

    @property
    def _n_rows(self) -> int:
        return sum(anchor.fit.n_rows for anchor in self._anchors)

    def add_draws(self, value: float, effective_draws: float) -> bool:
        """Sample more at one value. False if that cannot be done."""
        alone, effort = self._reweighted(value), Effort(effective_draws)
        try:
            self._keep(value, self._reseeded().moved(alone, effort, self.tick))
        except Immovable:
            return False
        return True

    def cover(self, values: Sequence[float]) -> None:
        """Move draws to the ends first, and then to the middle of what is still out of reach."""
        values = sorted(values, key=lambda value: abs(value - self.origin), reverse=True)
        while left := [value for value in values if not self._is_answered(value)]:
            places = [anchor.value for anchor in self._anchors]
            outside = [value for value in left if not min(places) <= value <= max(places)]
            side = sorted(
                value for value in left if (value > self.origin) == (left[0] > self.origin)
            )
            value = outside[0] if outside else side[len(side) // 2]
            alternative = self._alternative(value)
            self._keep(value, self._reseeded().answer(alternative, self.shifts.precise, self.tick))
            values = left

    def _is_answered(self, value: float) -> bool:
        self.tick()
        self._reweighted(value)
        return value in self._settled or self._pooled(value) is not None

    def _reseeded(self) -> Engine:
        """Runs that shared random numbers would not be independent."""
        return self.engine.with_seed(int(self._seeds.integers(2**31)))

    def _keep(self, value: float, answer: Answer) -> None:
        self._settled.add(value)
        if answer.fit is None:
            self._alone[value] = answer
            return
        [self._alone[value]] = self.shifts.without_draws([answer])
        if not answer.doubts and self._can_pool(value):
            anchor = _Anchor(value, answer.fit, answer.n_chains, answer.log_bayes_factor)
            self._make_room(anchor)
            self._anchors = sorted([*self._anchors, anchor], key=lambda anchor: anchor.value)

    def _make_room(self, new: _Anchor) -> None:
        """Let go of the draws that are farthest from some new ones, once they have served."""
        moved = [anchor for anchor in self._anchors if anchor is not self._nominal]
        moved.sort(key=lambda anchor: abs(anchor.value - new.value))
        width = density_size(new.fit)[0] + _NUMBERS_A_SET * (len(moved) + 2)
        sizes = width * np.cumsum([anchor.fit.n_rows for anchor in (new, *moved)])
        kept = max(int((sizes[1:] <= MOST_POOLED).sum()), 1)
        if kept >= len(moved):
            return
        values = [value for value in self._alone if value != new.value]
        for run in chunks(len(values), self._n_rows):
            pooled = {value: own for value in values[run] if (own := self._pooled(value))}
            if pooled:
                settled = self.shifts.without_draws(list(pooled.values()))
                self._alone.update(zip(pooled, settled, strict=True))
                self._settled.update(pooled)
        self._anchors = [anchor for anchor in self._anchors if anchor not in moved[kept:]]
        self._bridges.clear()
        self._mixtures.clear()

    def _alternative(self, value: float) -> Alternative:
        if value not in self._alternatives:
            self._alternatives[value] = Alternative.of([self.constant.change(value)])
        return self._alternatives[value]

    def _reweighted(self, value: float) -> Answer:
        """The value's own answer, which at first is from the nominal draws alone."""
        if value not in self._alone:
            self._alone[value] = answer = self.engine.reweighted(self._alternative(value))
            assert answer.weighing is not None
            self._nominal.log_ratios[value] = answer.weighing.log_weights
            if answer.is_enough(self.shifts.precise) and self.engine.refit != "always":
                self._settled.add(value)
        return self._alone[value]

    def _can_pool(self, value: float) -> bool:
        changes = self._alternative(value).changes
        same_support = all(change.keeps_support for change in changes)
        return same_support and not self.engine.reaches_far_peak(changes)

    def _log_ratio(self, value: float, anchors: Sequence[_Anchor]) -> Floats:
        parts = []
        for anchor in anchors:
            if (own := anchor.log_ratios.get(value)) is None:
                own = weigh(self._alternative(value).changes, anchor.fit).log_weights
                if len(anchor.log_ratios) * self._n_rows < 2 * WORKSPACE:
                    anchor.log_ratios[value] = own
            parts.append(own)
        return np.concatenate(parts)

    def _bridge(self, first: _Anchor, second: _Anchor) -> float:
        """The log ratio of their normalising constants; NaN if their draws hardly overlap."""
        if (pair := (first, second)) not in self._bridges:
            ratio = self._log_ratio(second.value, pair) - self._log_ratio(first.value, pair)
            at_first, at_second = np.split(ratio, [first.fit.n_rows])
            n_chains = first.n_chains, second.n_chains
            self._bridges[pair] = bridge(at_first, at_second, n_chains).value
        return self._bridges[pair]

    def _around(self, value: float) -> tuple[_Anchor, ...]:
        """The run of overlapping anchors that spans a value, or whose nominal draws reach it."""
        runs = [[self._anchors[0]]]
        for first, second in pairwise(self._anchors):
            if np.isnan(self._bridge(first, second)):
                runs.append([])
            runs[-1].append(second)
        reached = self._alone[value].weights_hold
        for run in runs:
            if run[0].value <= value <= run[-1].value or (reached and self._nominal in run):
                return tuple(run)
        return ()

    def _mixture(self, anchors: tuple[_Anchor, ...]) -> Mixture:
        if anchors not in self._mixtures:
            own = self.shifts.batches
            # One that shares draws with this is out of date.
            self._mixtures = {k: m for k, m in self._mixtures.items() if set(k).isdisjoint(anchors)}
            self._mixtures[anchors] = Mixture.of(
                np.stack([self._log_ratio(anchor.value, anchors) for anchor in anchors]),
                [
                    own if a is self._nominal else equal_batches(a.fit.n_rows, len(own))
                    for a in anchors
                ],
                np.cumsum([0, *(self._bridge(*pair) for pair in pairwise(anchors))]),
            )
        return self._mixtures[anchors]

    def _pooled(self, value: float) -> Answer | None:
        alone = self._alone[value]
        if self.engine.refit == "always" or len(anchors := self._around(value)) < 2:
            return None
        only_nominal = alone.weights_hold and not self.shifts.quantities.redrawable.all()
        if only_nominal or not self._can_pool(value):
            return None
        mixture = self._mixture(anchors)
        log_weights = self._log_ratio(value, anchors) - mixture.log_density
        n = len(log_weights)
        weights = smooth(log_weights[None], Batches.of(1, n))
        kept = weights.efficiency[0] * n
        if not kept >= FEWEST_POOLED_DRAWS or weights.pareto_k[0] > FINITE_VARIANCE_K:
            return None
        fits = tuple(anchor.fit for anchor in anchors)
        pooled = Pooled(fits, weights.values[0], mixture.batches)
        answer = replace(alone, method=Method.MOVED, doubts=(), pooled=pooled, effective_draws=kept)
        return answer.with_factor(self._log_bayes_factor(anchors, log_weights, pooled))

    def _log_bayes_factor(
        self, anchors: tuple[_Anchor, ...], log_weights: Floats, pooled: Pooled
    ) -> Estimate:
        """Through the nominal draws if they are in the pool, or else through the nearest others."""
        base = min(anchors, key=lambda a: (a is not self._nominal, abs(a.value - self.origin)))
        at_base = self._log_ratio(base.value, anchors) - self._mixture(anchors).log_density
        total, n = logsumexp(at_base), len(at_base)
        gap = pooled.weights - n * np.exp(at_base - total)
        sums = pooled.batches.product_sums(gap[None], np.ones((n, 1)))[:, 0, 0]
        error = batch_means_error(sums / pooled.batches.sizes)
        known = base.log_bayes_factor
        return Estimate(known.value + logsumexp(log_weights) - total, np.hypot(known.mcse, error))
