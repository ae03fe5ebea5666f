"""The error of an optimum, from solving the same problem on variants of the draws.

The first axis of every array here is the variant: the estimate itself, then two with the cells
merged in pairs, then the half samples. The jackknife does not suit, since a maximum is not smooth.
"""

from functools import cache
from typing import Any

import numpy as np

from pymc_sensitivity.bounds.partition import Partition
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.monte_carlo import Batches, Estimate

_HALF_SAMPLES = 64
_MERGED, _HALVES = slice(1, 3), slice(3, None)


def variants_of_cells(sums: Floats, partition: Partition) -> Floats:
    """From (batch, cell) to (variant, cell)."""
    mean, mass, cells = sums.mean(axis=0), partition.mass, np.arange(len(partition))
    merged = []
    for offset in (0, 1):
        pairs = np.where(partition.divisible, (cells + offset) // 2, len(cells) + cells)
        merged.append(mass / np.bincount(pairs, mass)[pairs] * np.bincount(pairs, mean)[pairs])
    return np.vstack([mean, *merged, _half_samples(len(sums)) @ sums])


def variants_of_mean(draws: Floats, batches: Batches) -> Floats:
    """A plain mean of the draws, which no merging of cells changes."""
    halves = _half_samples(len(batches)) @ (batches.sums(draws) / batches.sizes)
    return np.append(np.full(_HALVES.start, draws.mean()), halves)


def estimate(variants: Floats, *, optimised: bool = True) -> Estimate:
    """A figure and its error, from its value on each variant.

    An optimum over a noisy curve is too good. The half samples stand to the estimate as it stands
    to the truth, so their mean excess is taken off, and counted as error too.
    """
    excess = float(variants[_HALVES].mean() - variants[0]) if optimised else 0.0
    error = np.sqrt(sampling_error(variants) ** 2 + excess**2 + resolution_error(variants) ** 2)
    return Estimate(float(variants[0]) - excess, float(error))


def sampling_error(variants: Floats) -> Any:
    return variants[_HALVES].std(axis=0)


def resolution_error(variants: Floats) -> float:
    """What the width of the cells may cost."""
    return float(np.abs(variants[_MERGED] - variants[0]).max() / 2)


@cache
def _half_samples(n_batches: int) -> Floats:
    """(half sample, batch) weights. A half varies about the whole as that about the truth."""
    ranks = np.random.default_rng(0).random((_HALF_SAMPLES // 2, n_batches)).argsort(axis=1)
    chosen = np.vstack([ranks < n_batches // 2, ranks >= n_batches // 2])
    return np.asarray(chosen / chosen.sum(axis=1, keepdims=True))
