"""What the trace says about how well it was drawn."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.results.trace import SAMPLE_DIMS, get_group, with_chain
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.thresholds import MOST_DIVERGENT

_APPROXIMATION_GROUPS = ("fit", "pathfinder", "optimizer_result")


def sample_stats(idata: Any) -> xr.Dataset | None:
    """The sampler's statistics, if the trace has them."""
    stats = get_group(idata, "sample_stats")
    return None if stats is None else with_chain(stats)


def sampler_findings(fit: Fit, idata: Any) -> tuple[int, list[Doubt]]:
    """The number of divergent transitions, and the doubts about the sampler."""
    stats, doubts = sample_stats(idata), []
    diverged = _divergences(fit, stats)
    count = int(diverged.sum())
    if count > MOST_DIVERGENT * diverged.size:
        doubts.append(Doubt(Cause.SAMPLER, f"{count:,} of {diverged.size:,} transitions diverged"))
    if _is_approximation(fit, idata, stats):
        text = "the draws come from an approximation to the posterior, not from MCMC"
        doubts.append(Doubt(Cause.SAMPLER, text))
    return count, doubts


def beside_posterior(fit: Fit, stat: xr.DataArray) -> xr.DataArray | None:
    """A sampler statistic at the posterior's chains and draws, if it can be found there."""
    if set(stat.dims) != set(SAMPLE_DIMS) or stat.dtype.kind not in "biuf":
        return None
    stat = stat.transpose(*SAMPLE_DIMS)
    for dim in SAMPLE_DIMS:
        own, wanted = stat.indexes.get(dim), fit.posterior.indexes.get(dim)
        if own is None or wanted is None or own.equals(wanted):
            if stat.sizes[dim] != fit.posterior.sizes[dim]:
                return None
        elif own.is_unique and wanted.isin(own).all():
            stat = stat.isel({dim: own.get_indexer(wanted)})
        else:
            return None
    return stat


def _divergences(fit: Fit, stats: xr.Dataset | None) -> NDArray[np.bool_]:
    if stats is None or "diverging" not in stats:
        return np.zeros(0, bool)
    # With several NUTS steps there is a flag for each.
    flags = stats["diverging"] == 1
    flags = flags.any([dim for dim in flags.dims if dim not in SAMPLE_DIMS])
    beside = beside_posterior(fit, flags)
    return (flags if beside is None else beside).values


def is_mcmc(fit: Fit, stats: xr.Dataset | None) -> bool:
    """Whether the trace plainly comes from a Markov chain or from SMC."""
    marked = stats is not None and {"diverging", "beta"} & {*stats}
    return bool(marked) or "sampling_time" in fit.posterior.attrs


def _is_approximation(fit: Fit, idata: Any, stats: xr.Dataset | None) -> bool:
    """Whether the trace bears the marks of pymc-extras' Laplace or Pathfinder, or of `pm.fit`."""
    attrs = fit.posterior.attrs
    if is_mcmc(fit, stats):
        return False
    if any(get_group(idata, name) is not None for name in _APPROXIMATION_GROUPS):
        return True
    # The draws of `pm.fit` are one chain, converted by PyMC, with nothing said about a sampler.
    converted = attrs.get("inference_library") == "pymc" and fit.n_chains == 1
    return converted and not stats and bool(get_group(idata, "observed_data"))
