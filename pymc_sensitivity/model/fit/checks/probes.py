"""The few draws at which the checks look at the model's density."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable

from pymc_sensitivity.model.fit.draws import (
    ALL,
    Selection,
    positions,
)
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.stats.arrays import Floats, Ints

#: How many draws the model's density is compared at.
PROBES = 8


def probe_rows(fit: Fit) -> Ints:
    """Rows spread evenly over the chains."""
    return np.unique(np.linspace(0, fit.n_rows - 1, PROBES).astype(int))


def spread_rows(fit: Fit, count: int, n_chains: int | None = None) -> Ints:
    """About so many rows, evenly spaced within each chain: (chain, row)."""
    chains = np.arange(fit.n_rows).reshape(n_chains or fit.n_chains, -1)
    each = min(-(-count // len(chains)), chains.shape[1])
    return chains[:, np.arange(each) * chains.shape[1] // each]


def total(fit: Fit, terms: Sequence[Variable], rows: Selection = ALL) -> Floats:
    """The sum of some terms of the log-density at each of some draws."""
    parts = fit.evaluate(terms, rows)
    with np.errstate(invalid="ignore"):
        sums = (part.sum(axis=tuple(range(1, part.ndim))) for part in parts)
        return sum(sums, np.zeros(len(positions(rows, fit.n_rows))))
