"""The functions of the draws whose posterior means are bounded, one for each quantity."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_sensitivity.bounds.binned_posterior import ABSURD
from pymc_sensitivity.bounds.pairs import Pairs
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.chunks import CACHE, by_columns, chunks
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.summaries import has_moments
from pymc_sensitivity.stats.usable import quantity_doubts, varies

_NO_MEAN = (
    "the quantity's tails are too heavy for it to have a mean (ask about an event or a quantile)"
)


@dataclass(frozen=True)
class Integrands:
    """The quantities themselves or, given thresholds, the events that they exceed them."""

    thresholds: Floats | None
    #: (draw, quantity)
    values: Floats
    binary: Bools
    mean: Floats
    #: The sd, in which shifts are worked out. An event that never varies still has a unit.
    unit: Floats
    doubts: tuple[Doubt, ...]
    #: Whether changes start from the draws' own mean, which the user has seen, even where the
    #: conditional estimator knows that mean better.
    from_draws: bool

    @classmethod
    def of(cls, pairs: Pairs, thresholds: Floats | None = None, from_draws: bool = True) -> Self:
        quantities, n_chains = pairs.quantities, pairs.fit.n_chains
        values = _integrands(quantities.values, thresholds)
        binary = (np.array(quantities.kinds) == "probability") | (thresholds is not None)
        with np.errstate(all="ignore"):
            doubts = quantities.doubts if thresholds is None else quantity_doubts(values, n_chains)
            no_mean = ~has_moments(values)[:, 0] & ~binary
            doubts = (*doubts, Doubt.where(no_mean, Cause.NOT_COMPUTED, _NO_MEAN))
            sd = by_columns(lambda some: some.std(axis=0), values)
            unit = np.where(varies(values), sd, 1 / np.sqrt(len(values)))
            return cls(thresholds, values, binary, values.mean(axis=0), unit, doubts, from_draws)

    def columns(self, quantity_values: Floats) -> Floats:
        """A constant, then each integrand in sds from its mean. Events stay 0 or 1."""
        columns = np.ones((len(quantity_values), 1 + len(self.mean)))
        for run in chunks(*columns.shape, CACHE):
            values = _integrands(quantity_values[run], self.thresholds)
            standard = np.where(self.binary, values, (values - self.mean) / self.unit)
            columns[run, 1:] = np.clip(np.nan_to_num(standard, nan=ABSURD**2), -1e30, 1e30)
        return columns


def _integrands(values: Floats, thresholds: Floats | None) -> Floats:
    return values if thresholds is None else np.where(np.isnan(values), np.nan, values > thresholds)
