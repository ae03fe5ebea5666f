"""Estimates, and their Monte Carlo error from batches of consecutive draws.

Arrays of *replicates* lead with an axis that holds the estimate from all draws, and then the
estimate with each batch left out in turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.doubts import Cause, Doubt, Texts, end_to_end, is_doubted
from pymc_sensitivity.stats.thresholds import FEWEST_DRAWS

MOST_BATCHES = 32
FEWEST_BATCHES = 8
# Batches must be long beside the autocorrelation time, or their means understate the error.
EFFECTIVE_DRAWS_PER_BATCH = 16


@dataclass(frozen=True)
class Estimate:
    """A number or an array, with its Monte Carlo standard error and any doubts about it."""

    value: Any
    mcse: Any
    doubts: tuple[Doubt, ...] = ()

    @property
    def reliable(self) -> Bools:
        return ~is_doubted(self.doubts, np.shape(self.value))

    def doubted(self, *doubts: Doubt) -> Self:
        """The same figures, with more doubts."""
        return replace(self, doubts=(*self.doubts, *doubts))


def stacked(estimates: Sequence[Estimate]) -> Estimate:
    """Estimates of one shape along a new first axis, each with its own doubts."""
    texts: dict[tuple[Cause, int, tuple[int, ...]], Texts] = {}
    for at, estimate in enumerate(estimates):
        held = (doubt for doubt in estimate.doubts if doubt.holds.any())
        for place, doubt in enumerate(held):
            each = (np.size(doubt.text),) if np.ndim(estimate.value) else ()
            if (key := (doubt.cause, place, each)) not in texts:
                texts[key] = np.full((len(estimates), *each), "", object)
            texts[key][at] = doubt.text
    doubts = [Doubt(key[0], texts[key]) for key in sorted(texts, key=lambda key: key[1])]
    values, errors = zip(*((estimate.value, estimate.mcse) for estimate in estimates), strict=True)
    return Estimate(np.array(values), np.array(errors), tuple(doubts))


def concatenated(estimates: Sequence[Estimate], runs: Sequence[slice]) -> Estimate:
    """Estimates for runs of the first axis, which their doubts are about, as one."""
    values, errors, doubts = zip(*((e.value, e.mcse, e.doubts) for e in estimates), strict=True)
    return Estimate(np.concatenate(values), np.concatenate(errors), end_to_end(doubts, runs))


@dataclass(frozen=True)
class Batches:
    """Runs of consecutive draws, none of which holds part of one chain and part of another."""

    edges: Ints

    @classmethod
    def of(cls, n_chains: int, n_draws: int, ess: float = np.inf) -> Self:
        """Split the draws, into fewer and longer batches when the effective sample is small."""
        wanted = int(np.clip(ess / EFFECTIVE_DRAWS_PER_BATCH, FEWEST_BATCHES, MOST_BATCHES))
        if n_chains >= wanted:
            return cls(np.linspace(0, n_chains, wanted + 1).astype(int) * n_draws)
        per_chain = min(-(-wanted // n_chains), n_draws)
        starts = np.linspace(0, n_draws, per_chain + 1).astype(int)[:-1]
        edges = np.add.outer(np.arange(n_chains) * n_draws, starts).ravel()
        return cls(np.append(edges, n_chains * n_draws))

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def sizes(self) -> Ints:
        return np.diff(self.edges)

    @property
    def slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.edges)]

    def thinned(self, each: int) -> list[Ints]:
        """At most `each` evenly spaced draws of every batch."""
        spaced = (np.linspace(rows.start, rows.stop - 1, each) for rows in self.slices)
        return [np.unique(rows.round().astype(int)) for rows in spaced]

    def sums(self, values: Floats) -> Floats:
        """Sum (draw, ...) within each batch, giving (batch, ...)."""
        return np.stack([values[rows].sum(axis=0, dtype=float) for rows in self.slices])

    def product_sums(self, left: Floats, right: Floats) -> Floats:
        """Multiply (m, draw) by (draw, n) within each batch, giving (batch, m, n)."""
        out = np.empty((len(self), len(left), right.shape[1]), np.result_type(left, right))
        for batch, rows in enumerate(self.slices):
            np.matmul(left[:, rows], right[rows], out=out[batch])
        return out


def refuse_few_draws(count: int) -> None:
    """Raise if there are too few draws to split into batches."""
    if count < FEWEST_DRAWS:
        raise SensitivityError(
            f"The trace has {count} draws, and no error can be measured with fewer than "
            f"{FEWEST_DRAWS}. Sample more."
        )


def leave_one_out(sums: Floats) -> Floats:
    """Turn (batch, ...) sums into the totals with each batch left out in turn."""
    return np.asarray(sums.sum(axis=0) - sums)


def jackknife_error(replicates: Floats) -> Floats:
    """Standard error of an estimate from its (batch, ...) leave-one-out replicates."""
    return np.asarray(np.sqrt((len(replicates) - 1) * replicates.var(axis=0)))


def replicated(sums: Floats) -> Floats:
    """Turn (batch, ...) sums into replicates of their total."""
    return np.concatenate([sums.sum(axis=0, keepdims=True), leave_one_out(sums)])


def batch_numbers(batches: Batches, count: int | None = None) -> Ints:
    """The batch of each draw, with neighbours merged so as to leave `count` batches."""
    return np.repeat(
        np.arange(len(batches)) * (count or len(batches)) // len(batches), batches.sizes
    )


def jackknife_covariance(left: Floats, right: Floats) -> Floats:
    """The jackknife's covariance of two estimates from their replicates, element by element."""
    count = len(left) - 1
    products = np.einsum(
        "r...,r...->...", left[1:] - left[1:].mean(axis=0), right[1:] - right[1:].mean(axis=0)
    )
    return np.asarray(products * (count - 1) / count)


def batch_means_error(means: Floats) -> Floats:
    """Standard error of the average of (batch, ...) means, or of other independent estimates."""
    return np.asarray(means.std(axis=0, ddof=1) / np.sqrt(len(means)))
