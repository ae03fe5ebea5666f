"""Whether the chains have mixed well enough for anything to be estimated from them."""

import numpy as np

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.batch_moments import Spread
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.thresholds import FEWEST_EFFECTIVE_DRAWS, HIGHEST_RHAT

# ArviZ's diagnostics take milliseconds an element, so only those that look this slow get them.
SCREEN = 400


def mixing_doubt(values: Floats, n_chains: int, spread: Spread | None = None) -> Doubt:
    """What is wrong with the chains of each column of (draw, column), given any moments at hand."""
    if spread is None:
        return Doubt.each(Cause.MIXING, why_unmixed(values, n_chains))
    return Doubt.each(Cause.MIXING, mixing_doubts(values, spread, n_chains))


def why_unmixed(values: Floats, n_chains: int) -> list[str]:
    """For each column of (draw, column), what is wrong with its chains, or ""."""
    batches = Batches.of(n_chains, len(values) // n_chains)
    return mixing_doubts(values, Spread.of(values, batches), n_chains)


def rough_ess(spread: Spread, n: int) -> Floats:
    """Effective draws of each element from its batch means: cheap, and good to a quarter."""
    between = np.maximum(spread.mean.var(axis=0, ddof=1), np.finfo(float).tiny)
    return np.asarray(np.minimum(len(spread.mean) * spread.sd**2 / between, n))


def mixing_doubts(values: Floats, spread: Spread, n_chains: int) -> list[str]:
    """For each element of (draw, element), why its draws cannot be trusted, or ""."""
    n, k = values.shape
    # Chains can also agree in their means and differ in their spread.
    uneven = spread.variance.std(axis=0) > 0.6 * spread.variance.mean(axis=0)
    varies = spread.most.max(axis=0) > spread.least.min(axis=0)
    doubts = [""] * k
    for element in np.flatnonzero(((rough_ess(spread, n) < SCREEN) | uneven) & varies):
        doubts[element] = _doubt(values[:, element].reshape(n_chains, -1))
    return doubts


def batches_for(values: Floats, n_chains: int) -> Batches:
    """Batches that are long enough for the slowest of (draw, element)."""
    n_draws = len(values) // n_chains
    spread = Spread.of(values, Batches.of(n_chains, n_draws))
    ess = rough_ess(spread, len(values))[spread.sd > 0]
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
