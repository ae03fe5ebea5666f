"""Whether the model's log-density is the one that the sampler recorded."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.fit.align import SAME_MODEL
from pymc_sensitivity.model.fit.checks.probes import PROBES, probe_rows, total
from pymc_sensitivity.model.fit.checks.sampler import beside_posterior
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.thresholds import DENSITY_TOLERANCE

# Statistics of PyMC's step methods that move some variables after NUTS has recorded its density.
_OTHER_STEPS = frozenset({"scaling", "p_jump", "nstep_in", "nstep_out", "lambda"})


def _recorded_density(fit: Fit, stats: xr.Dataset | None) -> xr.DataArray | None:
    """The sampler's log-density, if it belongs to the draws that were stored."""
    if stats is None or fit.missing or not _OTHER_STEPS.isdisjoint(stats.data_vars):
        return None
    if not all(variable.type.dtype.startswith("float") for variable in fit.model.free_RVs):
        return None
    return stats.get("lp", stats.get("logp"))


def matches_recorded(
    fit: Fit, terms: Sequence[Variable], ours: Floats, stats: xr.Dataset | None
) -> bool:
    """Raise if the density at the probes is not the sampler's. False if it cannot be compared."""
    recorded = _recorded_density(fit, stats)
    if recorded is None or (beside := beside_posterior(fit, recorded)) is None:
        return False
    rows = probe_rows(fit)
    theirs = beside.values.ravel()[rows].astype(float)
    # Perhaps only our evaluation overflows, so a density that is not finite proves nothing.
    if not np.isfinite(theirs).all() or np.isfinite(ours).sum() <= PROBES // 2:
        return False
    gap = _gap(theirs, ours)
    if gap <= DENSITY_TOLERANCE:
        return True
    values = {v.name: fit.read(v, rows).astype(float) for v in fit.model.free_RVs}
    single = any(map(_is_single, (*values.values(), theirs))) or _stored_single(fit)
    rounding = _rounding(fit, terms, values, ours, 1e-7 if single else 1e-15)
    if gap <= DENSITY_TOLERANCE + 10 * rounding:
        return True
    # Draws that were thinned or shuffled, and then numbered afresh, have their density elsewhere.
    everywhere = np.abs(recorded.values.ravel())
    nearest = np.abs(everywhere - np.abs(ours)[:, None]).min(axis=1)
    if np.nanmedian(nearest) <= 10 * rounding + 1e-7 * np.abs(theirs).mean():
        return False
    raise ModelMismatchError(
        f"The model's log-density is not the one that the sampler recorded (they differ by "
        f"{gap:.2g} from draw to draw), so a prior, the likelihood, the data or the draws have "
        f"changed since sampling. {SAME_MODEL} If the change was to the draws or to a transform, "
        f"and you meant it, drop {recorded.name!r} from the sample_stats group."
    )


def _gap(theirs: Floats, ours: Floats) -> float:
    """The typical difference beyond a constant. NumPyro records the negative of the density."""
    finite = np.isfinite(ours)
    residuals = [(sign * theirs - ours)[finite] for sign in (1, -1)]
    return min(float(np.quantile(np.abs(r - np.median(r)), 0.7)) for r in residuals)


def _is_single(values: Floats) -> bool:
    with np.errstate(over="ignore"):
        return bool((values.astype("float32") == values).all())


def _stored_single(fit: Fit) -> bool:
    return any(v.dtype == "float32" for v in fit.posterior.data_vars.variables.values())


def _rounding(
    fit: Fit, terms: Sequence[Variable], values: dict[str, Floats], ours: Floats, precision: float
) -> float:
    """How far the density moves when the draws, and the sum itself, are rounded."""
    rng = np.random.default_rng(0)
    changes = [0.0]
    # One variable at a time, since a constraint such as a zero sum may not survive it.
    for name, x in values.items():
        shaken = x * (1 + precision * rng.choice([-1, 1], x.shape))
        with np.errstate(invalid="ignore"):
            change = np.abs(total(fit.with_values({name: shaken}, probe_rows(fit)), terms) - ours)
        changes.append(change[np.isfinite(change)].max(initial=0))
    return float(np.linalg.norm(changes) + precision * np.abs(ours[np.isfinite(ours)]).max())
