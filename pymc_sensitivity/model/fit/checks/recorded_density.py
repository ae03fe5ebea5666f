"""Whether the model's log-density is the one that the sampler recorded."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.fit.align import SAME_MODEL
from pymc_sensitivity.model.fit.checks.probes import PROBES, probe_rows, spread_rows, total
from pymc_sensitivity.model.fit.checks.sampler import beside_posterior
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.balance import explained_share
from pymc_sensitivity.stats.thresholds import (
    DENSITY_TOLERANCE,
    EXPLAINED_GAP,
    FEWEST_DRAWS,
    WIDEST_AGREEMENT,
)

_GAP_ROWS, _GAP_ELEMENTS = 256, 12
# NumPyro records the negative of the density.
_SIGNS = (1, -1)


def matches_recorded(
    fit: Fit, terms: Sequence[Variable], ours: Floats, stats: xr.Dataset | None, hint: str
) -> bool:
    """Whether the density at the probes is the sampler's. Raises if it is not, nor stale."""
    recorded = None if stats is None or fit.missing else stats.get("lp", stats.get("logp"))
    if recorded is None or (beside := beside_posterior(fit, recorded)) is None:
        return False
    rows, everywhere = probe_rows(fit), beside.values.ravel().astype(float)
    theirs = everywhere[rows]
    # Perhaps only our evaluation overflows, so a density that is not finite proves nothing.
    if not np.isfinite(theirs).all() or np.isfinite(ours).sum() <= PROBES // 2:
        return False
    if not np.ptp(everywhere):  # A placeholder, which is what BART's step leaves.
        return False
    gap = min(_gap(sign * theirs, ours) for sign in _SIGNS)
    if gap <= DENSITY_TOLERANCE:
        return True
    values = {v.name: fit.read(v, rows).astype(float) for v in fit.model.free_RVs}
    single = any(map(_is_single, (*values.values(), theirs))) or _stored_single(fit)
    floats = {v.name: values[v.name] for v in fit.model.free_RVs if v.dtype.startswith("float")}
    rounding = _rounding(fit, terms, floats, ours, 1e-7 if single else 1e-15)
    if gap <= DENSITY_TOLERANCE + 10 * rounding:
        return gap <= WIDEST_AGREEMENT
    if not _follows_the_draw(fit, terms, everywhere):
        return False
    cause = hint or "a prior, the likelihood, the data or the draws have changed since sampling"
    raise ModelMismatchError(
        f"The model's log-density is not the one that the sampler recorded (they differ by "
        f"{gap:.2g} from draw to draw): {cause}. {SAME_MODEL} If you changed the draws or a "
        f"transform on purpose, drop {recorded.name!r} from the sample_stats group."
    )


def _follows_the_draw(fit: Fit, terms: Sequence[Variable], theirs: Floats) -> bool:
    """Whether the gap is a function of the stored draw, which that of a stale density is not."""
    rows = spread_rows(fit, _GAP_ROWS).ravel()
    parts = np.column_stack([total(fit, [term], rows) for term in terms])
    finite = np.isfinite(parts).all(axis=1) & np.isfinite(theirs[rows])
    rows, parts = rows[finite], parts[finite]
    if len(rows) < FEWEST_DRAWS:
        return False
    gaps = min((sign * theirs[rows] - parts.sum(axis=1) for sign in _SIGNS), key=np.var)
    # A new scale multiplies a term. Any other new prior is a smooth function of its variable.
    candidates = [[parts]]
    for variable in fit.model.free_RVs:
        x = fit.read(variable, rows).reshape(len(rows), -1).astype(float)
        with np.errstate(all="ignore"):
            powers = [x, x**2, x**3, np.log(x), np.log1p(-x)]
        if x.shape[1] > _GAP_ELEMENTS:
            powers = [power.sum(axis=1) for power in powers]
        candidates.append([parts, *powers])
    candidates.append([parts, *(first for _, first, *_ in candidates[1:])])
    return any(
        explained_share(gaps, columns) > EXPLAINED_GAP
        for columns in candidates
        if np.column_stack(columns).shape[1] <= len(rows) // 3
    )


def _gap(theirs: Floats, ours: Floats) -> float:
    """The typical difference beyond a constant."""
    residuals = (theirs - ours)[np.isfinite(ours)]
    return float(np.quantile(np.abs(residuals - np.median(residuals)), 0.7))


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
