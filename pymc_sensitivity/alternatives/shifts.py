"""What an alternative does to the mean, the sd and the quantiles of each quantity."""

from functools import cached_property

import numpy as np

from pymc_sensitivity.alternatives.engine import Answer, Engine, Method
from pymc_sensitivity.alternatives.support import is_flat
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.convergence import batches_for
from pymc_sensitivity.stats.monte_carlo import (
    Estimate,
    jackknife_error,
    leave_one_out,
    statistic_errors,
)
from pymc_sensitivity.stats.reweight import Targets, shifts_under

STATISTICS = ("mean", "sd", "lower", "median", "upper")


class Shifts:
    """Arrays are (quantity, statistic), and doubts are about each quantity."""

    def __init__(self, engine: Engine, quantities: Quantities, prob: float) -> None:
        self.engine, self.quantities = engine, quantities
        self.levels = ((1 - prob) / 2, 0.5, (1 + prob) / 2)
        with np.errstate(all="ignore"):
            batches = batches_for(quantities.values, engine.fit.n_chains)
        self.targets = Targets.of(quantities.values, batches, self.levels)
        self.nominal = self._statistics(quantities.values)

    def of(self, answer: Answer) -> Estimate:
        with np.errstate(all="ignore"):
            reweighted = answer.method is Method.REWEIGHTED
            shift = self._reweighted(answer) if reweighted else self._redrawn(answer)
        # What is wrong with the nominal draws, no draws of the alternative can mend.
        return shift.doubted(*self.quantities.doubts, *self.engine.fit.doubts)

    def linear(self, answer: Answer) -> Estimate:
        """The slope of each mean as the alternative is mixed into the prior."""
        targets, changes = self.targets, answer.alternative.changes
        flat = any(is_flat(change.old) or is_flat(change.new) for change in changes)
        if answer.reweighting is None or flat or not answer.weights_hold:
            return Estimate(np.nan * targets.sd, np.nan * targets.sd)
        unit, batches = np.where(targets.usable, targets.sd, np.nan), targets.batches
        centred = answer.reweighting.direction - answer.reweighting.direction.mean()
        sums = batches.product_sums(centred[None], targets.standard)[:, 0]
        replicates = leave_one_out(sums) / leave_one_out(batches.sizes * 1.0)[:, None]
        return Estimate(unit * sums.sum(axis=0) / len(centred), unit * jackknife_error(replicates))

    def _reweighted(self, answer: Answer) -> Estimate:
        assert answer.weights is not None
        [shift], [mcse] = shifts_under(answer.weights.values, self.targets)
        tails = answer.weights.tail_doubt(self.quantities.values)
        return Estimate(shift, mcse, (*answer.doubts, tails))

    def _redrawn(self, answer: Answer) -> Estimate:
        values, doubts = self.engine.draws_of(answer, self.quantities)
        errors = statistic_errors(values, answer.n_chains, self.levels)
        shift = self._statistics(values) - self.nominal
        return Estimate(shift, np.hypot(errors, self._nominal_errors), doubts)

    @cached_property
    def _nominal_errors(self) -> Floats:
        return statistic_errors(self.quantities.values, self.engine.fit.n_chains, self.levels)

    def _statistics(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            quantiles = np.quantile(values, self.levels, axis=0)
            return np.column_stack([values.mean(axis=0), values.std(axis=0), *quantiles])
