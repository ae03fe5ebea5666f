"""The posterior under one alternative."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.alternatives.change import Simulated, Weighing
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.importance import Weights
from pymc_sensitivity.stats.monte_carlo import Batches, Estimate, jackknife_error
from pymc_sensitivity.stats.thresholds import MOST_EXTRAPOLATED
from pymc_sensitivity.stats.usable import quantity_doubts

NOT_RECOMPUTABLE = (
    "the quantity cannot be computed from the free variables, so it cannot follow "
    "moved draws: give it as an expression, or as a function of the posterior"
)


class Method(StrEnum):
    REWEIGHTED = "reweighted"
    MOVED = "moved"
    REFIT = "refit"
    SECOND_FIT = "second fit"
    LAPLACE = "laplace"


@dataclass(frozen=True)
class Pooled:
    """Weights on the draws of several nearby posteriors, laid end to end."""

    fits: tuple[Fit, ...]
    weights: Floats
    batches: Batches


@dataclass(frozen=True)
class Answer:
    """Weights on the nominal draws, or draws of its own, or weights on a pool of both."""

    alternative: Alternative
    method: Method
    doubts: tuple[Doubt, ...] = ()
    #: For changes to the model, whichever method then answered.
    weighing: Weighing | None = None
    weights: Weights | None = None
    #: Whether figures that rest on the weights can be given.
    weights_hold: bool = False
    #: Its own draws. A second trace that came without its model has none.
    fit: Fit | None = None
    n_chains: int = 1
    #: Log of its density over the nominal one, at the nominal draws and then at its own.
    log_ratio: Floats | None = None
    log_bayes_factor: Estimate = field(default=Estimate(np.nan, np.nan))
    #: Of moved draws, and the batched gradients that they took.
    effective_draws: float = np.nan
    steps: int = 0
    #: If its draws are of two modes: weights on them that move the odds by one standard error.
    odds_error: Floats | None = None
    pooled: Pooled | None = None
    note: str = ""

    @property
    def n_rows(self) -> int:
        """How many draws it has of its own, or in its pool."""
        if self.pooled is not None:
            return len(self.pooled.weights)
        if (second := self.alternative.second_fit) is not None:
            return int(self.n_chains * second.posterior.sizes["draw"])
        return 0 if self.fit is None else self.fit.n_rows

    @property
    def pareto_k(self) -> float:
        return np.nan if self.weights is None else float(self.weights.pareto_k[0])

    def is_enough(self, precise: Callable[[Weights], bool]) -> bool:
        """Whether its weights are safe, and precise enough to need no moved draws."""
        return self.weights_hold and self.weights is not None and precise(self.weights)

    def with_factor(self, log_ratio: Estimate) -> Self:
        """Take a ratio of normalising constants as the Bayes factor, if it is one."""
        if self.alternative.unnormalised:
            return self
        for weights in self.replicated_weights():
            error = jackknife_error(np.log(weights.mean(axis=1)))
            log_ratio = replace(log_ratio, mcse=np.hypot(log_ratio.mcse, error))
        return replace(self, log_bayes_factor=log_ratio)

    @cached_property
    def simulated(self) -> list[Simulated]:
        """For each change whose ratio was estimated from prior draws."""
        found = (change.simulated(self.fit) for change in self.alternative.changes)
        return [one for one in found if one is not None]

    def replicated_weights(self) -> list[Floats]:
        """For each of those, (replicate, draw) weights whose spread is the simulation's error."""
        return [self._own_weights * one.factors for one in self.simulated]

    def simulation_distance(self) -> float:
        """That error as a total variation distance, which bounds its effect on any other."""
        errors = (
            jackknife_error(weights / weights.mean(axis=1, keepdims=True)).mean() / 2
            for weights in self.replicated_weights()
        )
        return math.hypot(*errors)

    def extrapolation(self) -> tuple[Doubt, ...]:
        return tuple(
            Doubt.where(
                np.mean(self._own_weights * one.beyond) > MOST_EXTRAPOLATED,
                Cause.UNREACHED,
                f"{one.key} lies too far out in its implied prior for that to be simulated",
            )
            for one in self.simulated
        )

    @property
    def _own_weights(self) -> Floats | float:
        return self.weights.values[0] if self.fit is None and self.weights is not None else 1.0

    def weighed(self, nominal: Fit, quantities: Quantities) -> tuple[Floats, tuple[Doubt, ...]]:
        """The (draw, quantity) values that its weights are for, and all that is wrong with them."""
        values = self.alternative.quantities_at(quantities, nominal, nominal=True)
        if values is quantities.values:
            return values, self.doubts
        lost = ~np.isfinite(values).all(axis=0)
        lack = "the quantity cannot be computed at the new value of the data"
        return values, (*self.doubts, Doubt.where(lost, Cause.NOT_COMPUTED, lack))

    def draws_of(self, nominal: Fit, quantities: Quantities) -> tuple[Floats, tuple[Doubt, ...]]:
        """The (draw, quantity) values at its own draws, and all that is wrong with them."""
        if (second := self.alternative.second_fit) is not None:
            values, known = second.draws_of(nominal, quantities)
            lack, where = "not in the other trace", " in the other trace"
        else:
            assert self.fit is not None
            values = self.alternative.quantities_at(quantities, self.fit)
            known = quantities.redrawable & ~np.isnan(values).all(axis=0)
            lack = NOT_RECOMPUTABLE
            where = " under the alternative"
        own = [doubt.worded(after=where) for doubt in quantity_doubts(values, self.n_chains)]
        own = [replace(doubt, text=np.where(known, doubt.text, "")) for doubt in own]
        return values, (*self.doubts, Doubt.where(~known, Cause.NOT_COMPUTED, lack), *own)
