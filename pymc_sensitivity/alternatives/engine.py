"""From an alternative to draws that stand for its posterior."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

import numpy as np

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.alternatives.laplace import laplace
from pymc_sensitivity.alternatives.log_weights import Reweighting, Weigher
from pymc_sensitivity.alternatives.refit import refitted
from pymc_sensitivity.alternatives.second_fit import log_ratio_of_models, pooled_log_ratio
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt, is_doubted, joined
from pymc_sensitivity.stats.importance import Weights, smooth
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.usable import quantity_doubts

Refit = bool | Literal["always"]


class Method(StrEnum):
    REWEIGHTED = "reweighted"
    REFIT = "refit"
    SECOND_FIT = "second fit"
    LAPLACE = "laplace"


@dataclass(frozen=True)
class Answer:
    """The posterior under an alternative: weights on the nominal draws, or draws of its own."""

    alternative: Alternative
    method: Method
    doubts: tuple[Doubt, ...] = ()
    #: For changes to the model, whichever method then answered.
    reweighting: Reweighting | None = None
    weights: Weights | None = None
    #: Whether figures that rest on the weights can be given.
    weights_hold: bool = False
    #: Its own draws. A second trace that came without its model has none.
    fit: Fit | None = None
    n_chains: int = 1
    #: Log of its density over the nominal one, at the nominal draws and then at its own.
    log_ratio: Floats | None = None
    note: str = ""

    @property
    def pareto_k(self) -> float:
        return np.nan if self.weights is None else float(self.weights.pareto_k[0])


@dataclass(frozen=True)
class Engine:
    """Answers alternatives to one fit, each by the cheapest way that is enough."""

    fit: Fit
    refit: Refit = False
    sample_kwargs: Mapping[str, Any] = field(default_factory=dict)
    rng: np.random.Generator = field(default_factory=np.random.default_rng)

    def __post_init__(self) -> None:
        if self.refit not in (False, True, "always"):
            raise SensitivityError(f'refit must be True, False or "always", not {self.refit!r}.')

    def answer(self, alternative: Alternative, quantities: Quantities | None = None) -> Answer:
        if alternative.second_fit is not None:
            return self._second_fit(alternative)
        if not alternative.changes:
            other, log_ratio = laplace(self.fit, self.rng)
            return Answer(alternative, Method.LAPLACE, fit=other, log_ratio=log_ratio)
        reweighting = Weigher(self.fit).reweighting(alternative.changes)
        batches = Batches.of(self.fit.n_chains, self.fit.n_draws)
        weights = smooth(reweighting.log_weights[None], batches, always_fit=True)
        doubts = (*reweighting.doubts, *weights.doubts(self.fit.n_chains))
        hold = not is_doubted(doubts).any()
        answer = Answer(alternative, Method.REWEIGHTED, doubts, reweighting, weights, hold)
        if quantities is not None:
            doubts += (weights.tail_doubt(quantities.values),)
        if self.refit == "always" or (self.refit and is_doubted(doubts).any()):
            return self._refitted(answer, reweighting)
        return answer

    def draws_of(self, answer: Answer, quantities: Quantities) -> tuple[Floats, tuple[Doubt, ...]]:
        """The (draw, quantity) values at an answer's own draws, and all that is wrong with them."""
        if (second := answer.alternative.second_fit) is not None:
            values, known = second.draws_of(self.fit, quantities)
            lack, where = "not in the other trace", " in the other trace"
        else:
            assert answer.fit is not None
            values, known = quantities.at(answer.fit), quantities.recomputable
            lack, where = (
                "the quantity cannot be recomputed from new draws",
                " under the alternative",
            )
        own = [d.worded(after=where) for d in quantity_doubts(values, answer.n_chains)]
        own = [replace(doubt, text=np.where(known, doubt.text, "")) for doubt in own]
        return values, (*answer.doubts, Doubt.where(~known, Cause.NOT_COMPUTED, lack), *own)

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

    def _refitted(self, answer: Answer, reweighting: Reweighting) -> Answer:
        try:
            other, n_chains = refitted(self.fit, reweighting, self.sample_kwargs)
        except SensitivityError as error:
            failure = f"it could not be refitted: {error}"
            doubt = Doubt.where(is_doubted(answer.doubts), Cause.NOT_COMPUTED, failure)
            return replace(
                answer, doubts=(*answer.doubts, doubt), note=joined(answer.note, failure)
            )
        at_other = Weigher(other).reweighting(answer.alternative.changes).log_weights
        return replace(
            answer,
            method=Method.REFIT,
            doubts=tuple(doubt.worded("in the refit, ") for doubt in other.doubts),
            fit=other,
            n_chains=n_chains,
            log_ratio=pooled_log_ratio(reweighting.log_weights, at_other),
        )
