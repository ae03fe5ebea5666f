"""Draws of several overlapping densities, used as one sample of their mixture.

This is multiple importance sampling with estimated constants (Vardi, 1985; Geyer, 1994).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.monte_carlo import Batches


@dataclass(frozen=True)
class PooledBatches(Batches):
    """Each batch has a part of every set of draws, and answers for its effect on the constants."""

    #: For each set, the edges of its parts among the pooled draws.
    parts: Ints
    #: (set, draw): the probability that the draw is from that set.
    membership: Floats
    #: (batch, set): how far the log constants would move, if that batch were all the draws.
    constant_deviations: Floats

    def product_sums(self, left: Floats, right: Floats) -> Floats:
        sums = sum(Batches(edges).product_sums(left, right) for edges in self.parts)
        slopes = (self.membership[:, None] * left) @ right / len(right)
        return np.asarray(
            sums + np.tensordot(self.sizes[:, None] * self.constant_deviations, slopes, 1)
        )


@dataclass(frozen=True)
class Mixture:
    """The density from which the pooled draws come, on the scale of the first set's density."""

    log_density: Floats
    batches: PooledBatches

    @classmethod
    def of(cls, log_densities: Floats, batches: Sequence[Batches], guess: Floats) -> Self:
        """From each set's unnormalised density at every draw, and a guess at its log constant."""
        counts = np.array([own.edges[-1] for own in batches])
        n, log_shares = counts.sum(), np.log(counts / counts.sum())

        def terms(free: Floats) -> Floats:
            return np.asarray(log_densities + (log_shares - np.r_[0, free])[:, None])

        def loss(free: Floats) -> tuple[float, Floats]:
            own = terms(free)
            value = logsumexp(own, axis=0).sum() + counts[1:] @ free
            return value / n, (counts - softmax(own, axis=0).sum(axis=1))[1:] / n

        def curvature(free: Floats) -> Floats:
            shares = softmax(terms(free), axis=0)[1:]
            return np.asarray(np.diag(shares.sum(axis=1)) - shares @ shares.T) / n

        start = guess[1:] - guess[0]
        free = minimize(loss, start, jac=True, hess=curvature, method="trust-exact", tol=1e-7).x
        membership = softmax(terms(free), axis=0)
        starts = np.cumsum(counts) - counts
        parts = np.array([own.edges + at for own, at in zip(batches, starts, strict=True)])
        sizes = np.diff(parts)
        found = sum(Batches(edges).sums(membership.T) for edges in parts)
        surplus = ((found - sizes.T) / sizes.sum(axis=0)[:, None])[:, 1:]
        deviations = np.pad(np.linalg.solve(curvature(free), surplus.T).T, ((0, 0), (1, 0)))
        edges = np.r_[0, sizes.sum(axis=0).cumsum()]
        return cls(
            logsumexp(terms(free), axis=0), PooledBatches(edges, parts, membership, deviations)
        )


def equal_batches(n_draws: int, count: int) -> Batches:
    """For many short chains, laid end to end."""
    return Batches(np.linspace(0, n_draws, count + 1).round().astype(int))
