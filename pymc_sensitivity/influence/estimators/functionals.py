"""Posterior sds and quantiles as means, to first order, so that one estimator serves them all."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.estimators.expansion import with_constant
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.marginals.base import normal_logpdf
from pymc_sensitivity.stats.monte_carlo import Batches, jackknife_error, leave_one_out

Statistic = str | float
_LEVELS = {"median": 0.5, "lower": 0.025, "upper": 0.975}


def read_statistics(statistics: Statistic | Sequence[Statistic]) -> list[Statistic]:
    """ "mean", "sd" or a probability for each statistic that a user named."""
    several = isinstance(statistics, Sequence | Set) or np.ndim(statistics) == 1
    given: Any = statistics
    named = list(given) if several and not isinstance(given, str | bytes) else [given]
    read = [_LEVELS.get(s, s) if isinstance(s, str) else s for s in named]
    valid = (
        s in ("mean", "sd") if isinstance(s, str) else isinstance(s, Real) and 0 < float(s) < 1
        for s in read
    )
    if not read or not all(valid):
        raise SensitivityError(
            'statistics takes "mean", "sd", "median", "lower", "upper" and probabilities strictly '
            f"between 0 and 1, not {statistics!r}."
        )
    return list(dict.fromkeys(read))


def statistic_name(statistic: Statistic) -> str:
    return statistic if isinstance(statistic, str) else f"q{100 * statistic:g}"


@dataclass(frozen=True)
class Functionals:
    """Each statistic of each quantity, statistic by statistic, as a standardised column."""

    statistics: list[Statistic]
    usable: Bools
    mean: Floats
    sd: Floats
    #: (statistic, quantity): the quantile, where the statistic is one.
    thresholds: Floats
    offset: Floats
    spread: Floats
    #: What takes an influence on a column to the statistic's units, and its relative error.
    units: Floats
    units_error: Floats

    @classmethod
    def of(
        cls, values: Floats, usable: Bools, statistics: list[Statistic], batches: Batches
    ) -> Self:
        """Fit to (draw, quantity) values, of which only the `usable` vary and are finite."""
        values = np.where(usable, values, 0)
        mean, sd = values.mean(axis=0), np.where(usable, values.std(axis=0), 1)
        standard = (values - mean) / sd
        fitted = [_linearise(statistic, standard, batches) for statistic in statistics]
        thresholds, slopes, errors = np.stack(fitted, axis=1)
        raw = _raw(statistics, thresholds, standard)
        spread = raw.std(axis=0)
        units = np.where(spread > 1e-9, spread * (slopes * sd).ravel(), np.nan)
        spread[np.isnan(units)] = np.inf
        offset = raw.mean(axis=0)
        return cls(statistics, usable, mean, sd, thresholds, offset, spread, units, errors.ravel())

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of the parts' quantities, in order."""

        def join(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            whole = np.hstack(
                [a.reshape(-1, len(p.sd)) for a, p in zip(arrays, parts, strict=True)]
            )
            return whole.ravel() if arrays[0].ndim == 1 else whole

        return cls(parts[0].statistics, *(join(field.name) for field in fields(cls)[1:]))

    def columns(self, values: Floats) -> Floats:
        """(draw, 1 + statistic × quantity), for these draws or any others."""
        standard = np.where(self.usable, (values - self.mean) / self.sd, 0)
        raw = _raw(self.statistics, self.thresholds, standard)
        return with_constant((raw - self.offset) / self.spread)


def _raw(statistics: list[Statistic], thresholds: Floats, standard: Floats) -> Floats:
    powers = {"mean": 1, "sd": 2}
    return np.hstack(
        [
            standard ** powers[statistic]
            if isinstance(statistic, str)
            else np.where(np.isnan(standard), np.nan, standard > threshold)
            for statistic, threshold in zip(statistics, thresholds, strict=True)
        ]
    )


def _linearise(statistic: Statistic, standard: Floats, batches: Batches) -> Floats:
    """A threshold, the statistic's slope in the mean of its raw column, and that slope's error."""
    zeros = np.zeros(standard.shape[1])
    if statistic == "mean":
        return np.stack([zeros, zeros + 1, zeros])
    sizes = leave_one_out(batches.sizes.astype(float))[:, None]
    if isinstance(statistic, str):
        error = jackknife_error(leave_one_out(batches.sums(standard**2)) / sizes) / 2
        return np.stack([zeros, zeros + 0.5, error])
    # The slope is one over the density. Quantiles are nearly linear in the normal score, so a
    # wide difference there has little bias.
    score = ndtri(statistic)
    reach = 0.3 * (len(standard) / 4000) ** -0.2
    low, at, high = np.quantile(standard, ndtr(score + np.array([-reach, 0, reach])), axis=0)
    slope = (high - low) / (2 * reach) / np.exp(normal_logpdf(score))
    below = [leave_one_out(batches.sums(standard <= end)) / sizes for end in (low, high)]
    error = jackknife_error(np.nan_to_num(ndtri(below[1]) - ndtri(below[0]), posinf=0)) / (
        2 * reach
    )
    return np.stack([at, slope, error])
