"""Diagnostics of plain (draw, column) arrays, for analyses that have no batches of their own."""

from collections.abc import Sequence

import numpy as np
from arviz_stats.base import array_stats

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.batch_moments import Spread
from pymc_sensitivity.stats.convergence import mixing_doubts
from pymc_sensitivity.stats.monte_carlo import Batches


def why_unmixed(values: Floats, n_chains: int) -> list[str]:
    """For each column of (draw, column), what is wrong with its chains, or ""."""
    batches = Batches.of(n_chains, len(values) // n_chains)
    return mixing_doubts(values, Spread.of(values, batches), n_chains)


def statistic_errors(values: Floats, n_chains: int, levels: Sequence[float]) -> Floats:
    """Monte Carlo errors of the mean, the sd and each quantile, as (quantity, statistic)."""
    chains = values.T.reshape(values.shape[1], n_chains, -1)
    errors = [array_stats.mcse(chains, method=method) for method in ("mean", "sd")]
    errors += [array_stats.mcse(chains, method="quantile", prob=level) for level in levels]
    return np.column_stack(errors)
