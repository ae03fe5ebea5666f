"""Whether the chains have mixed well enough for anything to be estimated from them."""

import numpy as np

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.batch_moments import BatchMoments
from pymc_sensitivity.stats.chunks import by_columns
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.thresholds import FEWEST_EFFECTIVE_DRAWS, HIGHEST_RHAT

# ArviZ's diagnostics take milliseconds an element, so only those that look this slow get them.
SCREEN = 400


def mixing_doubt(values: Floats, n_chains: int, moments: BatchMoments | None = None) -> Doubt:
    """What is wrong with the chains of each column of (draw, column), given any moments at hand."""
    n, k = values.shape
    if moments is None:
        moments = BatchMoments.of(values, Batches.of(n_chains, n // n_chains))
    # Chains can also agree in their means and differ in their spread.
    uneven = moments.variance.std(axis=0) > 0.6 * moments.variance.mean(axis=0)
    varies = moments.most.max(axis=0) > moments.least.min(axis=0)
    texts = [""] * k
    for column in np.flatnonzero(((rough_ess(moments, n) < SCREEN) | uneven) & varies):
        texts[column] = _doubt(values[:, column].reshape(n_chains, -1))
    return Doubt.each(Cause.MIXING, texts)


def rough_ess(spread: BatchMoments, n: int) -> Floats:
    """Effective draws of each element from its batch means: cheap, and good to a quarter."""
    between = np.maximum(spread.mean.var(axis=0, ddof=1), np.finfo(float).tiny)
    return np.asarray(np.minimum(len(spread.mean) * spread.sd**2 / between, n))


def batches_for(values: Floats, n_chains: int) -> Batches:
    """Batches that are long enough for the slowest finite column of (draw, element)."""
    n_draws = len(values) // n_chains

    def of_varying(some: Floats) -> Floats:
        with np.errstate(all="ignore"):
            spread = BatchMoments.of(some, Batches.of(n_chains, n_draws))
            return np.asarray(rough_ess(spread, len(some))[spread.sd > 0])

    ess = by_columns(of_varying, values)
    # The least of many noisy figures would be too low.
    return Batches.of(n_chains, n_draws, float(np.quantile(ess, 0.1)) if len(ess) else np.inf)


def _doubt(chains: Floats) -> str:
    from arviz_stats.base import array_stats  # Slow to import, and good chains never need it.

    if len(chains) == 1:
        chains = chains[:, : chains.shape[1] // 2 * 2].reshape(2, -1)
    rhat, ess = float(array_stats.rhat(chains)), min(float(array_stats.ess(chains)), chains.size)
    faults = []
    if rhat > HIGHEST_RHAT:
        faults.append(f"R-hat {rhat:.2f}")
    if not ess >= FEWEST_EFFECTIVE_DRAWS:
        faults.append(f"only {np.nan_to_num(ess):.0f} effective draws")
    return " and ".join(faults)
