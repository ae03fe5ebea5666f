"""The posterior under an alternative, by the cheapest way that is shown to be enough."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Literal, Self

import numpy as np
from scipy.special import logsumexp

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.alternatives.answer import Answer, Method
from pymc_sensitivity.alternatives.change import Change, Weighing
from pymc_sensitivity.alternatives.laplace import laplace
from pymc_sensitivity.alternatives.modes import Modes, Unweighed, find_modes, weigh_modes
from pymc_sensitivity.alternatives.move import SUPERCHAINS, Effort, Immovable, Mover
from pymc_sensitivity.alternatives.refit import refitted
from pymc_sensitivity.alternatives.second_fit import log_ratio_of_models, pooled_log_ratio
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.far_peaks import MISSED_MODE
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.progress import progress
from pymc_sensitivity.stats.bridge import bridge
from pymc_sensitivity.stats.doubts import Cause, Doubt, is_doubted, joined
from pymc_sensitivity.stats.importance import Weights, smooth
from pymc_sensitivity.stats.monte_carlo import Batches, Estimate, batch_means_error
from pymc_sensitivity.stats.thresholds import FINITE_VARIANCE_K, LEAST_EFFICIENCY, MOST_UNSEEN

Refit = bool | Literal["always"]
#: Whether safe weights are also precise enough for the caller's question.
Precise = Callable[[Weights], bool]

_FAR_PEAK = "the likelihood may peak far beyond the draws, where this change adds weight"


def is_efficient(weights: Weights) -> bool:
    return bool(weights.efficiency[0] >= LEAST_EFFICIENCY)


@dataclass(frozen=True)
class Engine:
    """Answers alternatives to one fit: by reweighting, by moving the draws, or by a refit."""

    fit: Fit
    #: Each alternative starts from it afresh, so that its answer does not depend on the others.
    random_seed: int | None = 0
    refit: Refit = False
    sample_kwargs: Mapping[str, Any] = field(default_factory=dict)
    effort: Effort = field(default_factory=Effort)
    _modes: dict[tuple[Change, ...], Modes | None] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.refit not in (False, True, "always"):
            raise SensitivityError(f'refit must be True, False or "always", not {self.refit!r}.')

    @cached_property
    def mover(self) -> Mover:
        return Mover(self.fit)

    def with_seed(self, random_seed: int) -> Self:
        """An engine with other random numbers, which shares what this one has compiled."""
        return self._varied(random_seed=random_seed)

    def _varied(self, **fields: Any) -> Self:
        """A copy that shares what depends on the Fit alone."""
        other = replace(self, **fields)
        vars(other).update(mover=self.mover, _missed_mode=self._missed_mode)
        return other

    def answers(
        self,
        alternatives: Sequence[Alternative],
        progressbar: bool,
        precise: Precise = is_efficient,
    ) -> Iterator[Answer]:
        """One at a time, so that a caller need not hold all their draws."""
        with progress("Alternatives", len(alternatives), progressbar) as advance:
            for alternative in alternatives:
                yield self.answer(alternative, precise, lambda: advance(0))
                advance(1)

    def answer(
        self,
        alternative: Alternative,
        precise: Precise = is_efficient,
        tick: Callable[[], None] = lambda: None,
    ) -> Answer:
        """`tick` is called now and then during long work."""
        if alternative.second_fit is not None:
            return self._second_fit(alternative)
        if not alternative.changes:
            other, log_ratio = laplace(self.fit, np.random.default_rng(self.random_seed))
            return Answer(alternative, Method.LAPLACE, fit=other, log_ratio=log_ratio)
        answer = self.reweighted(alternative)
        if self.refit == "always":
            return self._refitted(answer)
        if answer.is_enough(precise):
            return answer
        try:
            return self.moved(answer, self.effort, tick)
        except Unweighed as obstacle:
            doubt = Doubt(Cause.UNREACHED, f"{_FAR_PEAK}: {obstacle}")
            others = (own for own in answer.doubts if own.cause is not Cause.UNREACHED)
            return replace(answer, doubts=(*others, doubt))
        except Immovable as obstacle:
            if answer.weights_hold:
                return answer
            if self.refit:
                return self._refitted(answer)
            doubt = Doubt(
                Cause.NOT_COMPUTED, f"the draws cannot be moved, as {obstacle}; {obstacle.remedy}"
            )
            return replace(answer, doubts=(*answer.doubts, doubt))

    def reweighted(self, alternative: Alternative) -> Answer:
        """With doubts unless reweighting is safe."""
        fit, changes = self.fit, alternative.changes
        weighing = weigh(changes, fit)
        batches = Batches.of(fit.n_chains, fit.n_draws)
        weights = smooth(weighing.log_weights[None], batches, always_fit=True)
        doubts = (
            *(d for change in changes for d in change.doubts()),
            *weights.doubts(fit.n_chains),
            *self._missed_mode,
        )
        if not is_doubted(doubts).any():
            doubts = (_beyond_the_draws(weights, sum(c.unseen_share(fit) for c in changes)),)
        if not is_doubted(doubts).any():
            doubts = (Doubt.where(self.reaches_far_peak(changes), Cause.UNREACHED, _FAR_PEAK),)
        answer = Answer(alternative, Method.REWEIGHTED, doubts, weighing, weights)
        if is_doubted(doubts).any():
            return answer
        total = logsumexp(weighing.log_weights) - np.log(fit.n_rows)
        means = batches.sums(np.exp(weighing.log_weights - total)) / batches.sizes
        return replace(answer, weights_hold=True).with_factor(
            Estimate(total, batch_means_error(means))
        )

    def reaches_far_peak(self, changes: tuple[Change, ...]) -> bool:
        """Whether the changed posterior has, or may have, a mode that no draw leads to."""
        try:
            return self._far_modes(changes) is not None
        except Unweighed:
            return True

    @cached_property
    def _missed_mode(self) -> tuple[Doubt, ...]:
        """No shift from the nominal draws is right if they lack a mode of their own posterior."""
        with suppress(Unweighed):
            modes = self._far_modes(())
            if modes is not None and modes.is_missed_by(self.mover.nominal.posterior.draws):
                return (Doubt(Cause.SAMPLER, MISSED_MODE),)
        return ()

    def _far_modes(self, changes: tuple[Change, ...]) -> Modes | None:
        if changes not in self._modes:
            self._modes[changes] = find_modes(self.mover, changes)
        return self._modes[changes]

    def moved(
        self, answer: Answer, effort: Effort, tick: Callable[[], None] = lambda: None
    ) -> Answer:
        """Raises `Immovable` if the draws cannot be moved, or have not converged."""
        assert answer.weighing is not None
        rng, changes = np.random.default_rng(self.random_seed), answer.alternative.changes
        if (modes := self._far_modes(changes)) is not None:
            found = weigh_modes(self.mover, modes, rng, effort, tick)
            return replace(
                self._redrawn(answer, Method.MOVED, found.fit, SUPERCHAINS),
                effective_draws=found.effective_draws,
                steps=found.steps,
                odds_error=found.odds_error,
            ).with_factor(found.log_bayes_factor)
        moved = self.mover.move(changes, answer.weighing.log_weights, rng, effort, tick)
        answer = self._redrawn(answer, Method.MOVED, moved.fit, SUPERCHAINS)
        if np.isnan(answer.log_bayes_factor.value) and not answer.alternative.unnormalised:
            answer = answer.with_factor(self.mover.log_bayes_factor(moved, rng))
        return replace(
            answer, effective_draws=moved.chains.effective_draws, steps=moved.chains.steps
        )

    def _refitted(self, answer: Answer) -> Answer:
        assert answer.weighing is not None
        options = {"random_seed": self.random_seed, **self.sample_kwargs}
        try:
            other, n_chains = refitted(
                self.fit, answer.alternative, answer.weighing.log_weights, options
            )
        except SensitivityError as error:
            failure = f"it could not be refitted: {error}"
            doubt = Doubt.where(not answer.weights_hold, Cause.NOT_COMPUTED, failure)
            return replace(
                answer, doubts=(*answer.doubts, doubt), note=joined(answer.note, failure)
            )
        doubts = tuple(doubt.worded("in the refit, ") for doubt in other.doubts)
        answer = self._redrawn(answer, Method.REFIT, other, n_chains)
        return replace(answer, doubts=(*answer.doubts, *doubts))

    def _redrawn(self, answer: Answer, method: Method, other: Fit, n_chains: int) -> Answer:
        assert answer.weighing is not None
        at_other = weigh(answer.alternative.changes, other).log_weights
        log_ratio = pooled_log_ratio(answer.weighing.log_weights, at_other)
        n = self.fit.n_rows
        factor = bridge(log_ratio[:n], log_ratio[n:], (self.fit.n_chains, n_chains))
        return replace(
            answer,
            method=method,
            doubts=self._missed_mode,
            fit=other,
            n_chains=n_chains,
            log_ratio=log_ratio,
        ).with_factor(factor)

    def _second_fit(self, alternative: Alternative) -> Answer:
        second = alternative.second_fit
        assert second is not None
        other = None if second.model is None else bind(second.idata, second.model)
        doubts = (second.divergences(),) if other is None else other.doubts
        return Answer(
            alternative,
            Method.SECOND_FIT,
            tuple(doubt.worded(after=" in the other trace") for doubt in doubts),
            fit=other,
            n_chains=second.posterior.sizes["chain"],
            log_ratio=None if other is None else log_ratio_of_models(self.fit, other),
        )


def weigh(changes: Sequence[Change], fit: Fit) -> Weighing:
    return reduce(add, (change.weigh(fit) for change in changes))


def _beyond_the_draws(weights: Weights, unseen: float) -> Doubt:
    """Where the tails cannot be followed, only plainly tame weights are taken on trust."""
    heavy = weights.pareto_k[0] > FINITE_VARIANCE_K and not weights.nearly_equal[0]
    far = heavy or (not is_efficient(weights) if np.isnan(unseen) else unseen > MOST_UNSEEN)
    return Doubt.where(far, Cause.UNREACHED, "part of this posterior may lie beyond the last draw")
