"""Tests that a trace was drawn from a model, and drawn well."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.errors import ModelMismatchError, SensitivityError
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit.align import SAME_MODEL, Aligner
from pymc_sensitivity.model.fit.draws import positions
from pymc_sensitivity.model.fit.recover import step_inside
from pymc_sensitivity.model.graph import is_random, sources
from pymc_sensitivity.model.log_density import log_jacobians, log_terms
from pymc_sensitivity.results.trace import SAMPLE_DIMS, get_group, with_chain
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.thresholds import DENSITY_TOLERANCE, MOST_DIVERGENT

if TYPE_CHECKING:
    from pymc_sensitivity.model.fit.fit import Fit

#: How many draws the model's density is compared at.
PROBES = 8
# Statistics of PyMC's step methods that move some variables after NUTS has recorded its density.
_OTHER_STEPS = frozenset({"scaling", "p_jump", "nstep_in", "nstep_out", "lambda"})
_APPROXIMATION_GROUPS = ("fit", "pathfinder", "optimizer_result")


def data_change(idata: Any, model: pm.Model) -> str | None:
    """Say so if data that the density reads are not what the trace recorded."""
    used = set(ancestors([*model.basic_RVs, *model.potentials, *model.rvs_to_values.values()]))
    current = {
        "constant_data": {v.name: v for v in model.data_vars if v in used},
        "observed_data": {v.name: model.rvs_to_values[v] for v in model.observed_RVs},
    }
    for group_name, variables in current.items():
        if (group := get_group(idata, group_name)) is None:
            continue
        aligner = Aligner(group, model)
        for name in [name for name in variables if name in group.variables]:
            now = constant_value(variables[name])
            if now is not None and (how := _difference(aligner, name, now)):
                return (
                    f"The data {name!r} have changed since sampling: {how}. If you called "
                    "pm.set_data, set the data back; the trace keeps the old values in its "
                    f"{group_name} group."
                )
    return None


def _difference(aligner: Aligner, name: str, now: NDArray[Any]) -> str:
    held = aligner.group.variables[name]
    if held.size != now.size:
        return f"the trace has shape {held.shape} and the model {now.shape}"
    if held.dtype.kind not in "biuf":
        return ""
    try:
        then = (aligner.align(name) if held.ndim == now.ndim else held).values.ravel()
    except ModelMismatchError:
        return "they have other coordinates"
    now = now.ravel()
    if np.array_equal(then, now):
        return ""
    changed = ~np.isclose(then, now, rtol=1e-6, atol=1e-30, equal_nan=True)
    # A discrete likelihood rounds its data, and the trace may record them as given.
    if now.dtype.kind in "iu" and then.dtype.kind == "f":
        changed &= np.trunc(then) != now
    return f"{changed.sum():,} of {now.size:,} values differ" if changed.any() else ""


def refuse_non_finite(name: str, values: NDArray[Any]) -> None:
    """Raise if some draws of a free variable, shaped (draw, element), are NaN or infinite."""
    with np.errstate(all="ignore"):
        if (
            values.dtype.kind != "f"
            or np.isfinite(values @ np.ones(values.shape[1], values.dtype)).all()
        ):
            return
    if bad := np.count_nonzero(~np.isfinite(values).all(axis=1)):
        raise SensitivityError(
            f"{bad:,} of the {len(values):,} draws of {name!r} are NaN or infinite. Chains of "
            "unequal length are padded with NaN: keep the draws that all chains have, with "
            "idata.sel(draw=slice(...)), or sample again."
        )


def check_draws(fit: "Fit", idata: Any) -> bool:
    """Raise if the draws cannot be the model's, and record any doubts about the sampler.

    Returns whether the model's log-density was seen to be the one that the sampler recorded.
    """
    if not fit.lazy:
        for variable in fit.model.free_RVs:
            if variable in fit.stored:
                refuse_non_finite(variable.name, fit.stored[variable].read())
    stats = get_group(idata, "sample_stats")
    if stats is not None:
        stats = with_chain(stats)
    confirmed = _check_density(fit, stats)
    _count_divergences(fit, stats)
    if _is_approximation(fit, idata, stats):
        fit.doubts.append(
            Doubt(
                Cause.SAMPLER,
                "the draws come from an approximation to the posterior, not from MCMC",
            )
        )
    return confirmed


def fits_better(fit: "Fit", values: Mapping[str, Floats]) -> bool:
    """Whether the data are likelier with some variables' draws replaced."""
    rows = _probes(fit)
    moved = fit.with_values({name: draws[rows] for name, draws in values.items()}, rows)
    terms = list(log_terms(fit.model, [v.name for v in fit.model.observed_RVs]).values())
    return bool(np.median(_total(moved, terms)) >= np.median(_total(fit, terms, rows)))


def _probes(fit: "Fit") -> Ints:
    return np.unique(np.linspace(0, fit.n_rows - 1, PROBES).astype(int))


def _total(fit: "Fit", terms: Sequence[Variable], rows: Any = slice(None)) -> Floats:
    parts = fit.evaluate(terms, rows)
    with np.errstate(invalid="ignore"):
        sums = (part.sum(axis=tuple(range(1, part.ndim))) for part in parts)
        return sum(sums, np.zeros(len(positions(rows, fit.n_rows))))


def _check_density(fit: "Fit", stats: xr.Dataset | None) -> bool:
    try:
        terms, jacobians = log_terms(fit.model), log_jacobians(fit.model)
        terms = {name: term for name, term in terms.items() if fit.can_evaluate(term)}
        jacobians = {name: term for name, term in jacobians.items() if fit.can_evaluate(term)}
        everything = [*terms.values(), *jacobians.values()]
        ours = _total(fit, everything, _probes(fit))
    except (NotImplementedError, SensitivityError):
        fit.has_density = False
        return False
    except (ValueError, IndexError) as error:
        raise ModelMismatchError(
            f"The model's log-density cannot be evaluated at the draws ({error}), as happens when "
            f"only some of its data have been replaced. {SAME_MODEL}"
        ) from error
    priors = {v.name: terms[v.name] for v in fit.model.free_RVs if v.name in terms}
    _check_support(fit, priors, jacobians)
    if np.isneginf(ours).all():
        fit.doubts.append(
            Doubt(
                Cause.MISMATCH,
                "the model gives the draws no density, so it may not be the one sampled",
            )
        )
    recorded = _recorded_density(fit, stats)
    return recorded is not None and _compare_density(fit, everything, ours, recorded)


def _check_support(fit: "Fit", terms: dict[str, Any], jacobians: dict[str, Any]) -> None:
    """Look at each prior where the draws are most extreme, and at a few ordinary ones."""
    for name, term in terms.items():
        variable = fit.model.named_vars[name]
        if type(variable.owner.op).__name__ in ("NormalRV", "StudentTRV") and name not in jacobians:
            continue
        rows = _probes(fit)
        if variable in fit.stored and 0 not in fit.shape(name) and not fit.lazy:
            rows = np.union1d(rows, _extreme_rows(fit.stored[variable].read()))
        # A Jacobian is NaN where an ordering or an interval transform is broken.
        parts = [term, jacobians[name]] if name in jacobians else [term]
        outside = rows[~(_total(fit, parts, rows) > -np.inf)]
        if outside.size and variable.type.dtype.startswith("float"):
            outside = outside[~_rounded_onto_edge(fit, name, parts, outside)]
            if not outside.size:
                step_inside(fit, variable)
        if outside.size and not _parents_rounded(fit, variable, outside[0]):
            chain, draw = divmod(int(outside[0]), fit.n_draws)
            values = fit.read(variable, outside[:1])
            shown = f"{values.min():.4g}" + f" to {values.max():.4g}" * (values.size > 1)
            raise ModelMismatchError(
                f"Some draws of {name!r} lie outside the support of its prior ({shown} at chain "
                f"{chain}, draw {draw}). {SAME_MODEL}"
            )


def _extreme_rows(table: NDArray[Any]) -> Ints:
    if table.shape[1] <= 256:
        return np.concatenate([table.argmin(axis=0), table.argmax(axis=0)])
    return np.array([table.argmin(), table.argmax()]) // table.shape[1]


def _rounded_onto_edge(fit: "Fit", name: str, parts: Sequence[Variable], rows: Ints) -> Any:
    """Which draws come inside after a step of the size of a rounding error."""
    variable = fit.model.named_vars[name]
    values = fit.read(variable, rows).astype(float)
    inward = fit.read(variable, _probes(fit)).mean(axis=0, dtype=float) - values
    step = np.minimum(np.abs(inward), 1e-6 * (np.abs(inward) + np.abs(values))) * np.sign(inward)
    trials = [values + 1e-6 * inward, values + step]
    inside = [_total(fit.with_values({name: x}, rows), parts) > -np.inf for x in trials]
    return inside[0] | inside[1]


def _parents_rounded(fit: "Fit", variable: Variable, row: int) -> bool:
    """Whether a parameter has underflowed or saturated, so that the density is undefined."""
    free = fit.model.free_RVs
    # The parameters of a distribution nested in this one are reached through their own parents.
    random = [v for v in ancestors(variable.owner.inputs, blockers=free) if v in free]
    for parameter in variable.owner.inputs:
        drawn = [v for v in sources([parameter], free) if is_random(v)]
        if drawn and all(v in free for v in drawn):
            random.append(parameter)
    random = [v for v in random if v.type.dtype.startswith("float") and fit.can_evaluate(v)]
    values = fit.evaluate(random, np.array([row])) if random else []
    return any(((x == 0) | (x == 1) | ~np.isfinite(x)).any() for x in values)


def _recorded_density(fit: "Fit", stats: xr.Dataset | None) -> xr.DataArray | None:
    """The sampler's log-density, if it belongs to the draws that were stored."""
    if stats is None or fit.missing or not _OTHER_STEPS.isdisjoint(stats.data_vars):
        return None
    if not all(variable.type.dtype.startswith("float") for variable in fit.model.free_RVs):
        return None
    recorded = stats.get("lp", stats.get("logp"))
    return recorded


def _beside_posterior(fit: "Fit", stat: xr.DataArray) -> xr.DataArray | None:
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


def _compare_density(
    fit: "Fit", terms: Sequence[Variable], ours: Floats, recorded: xr.DataArray
) -> bool:
    """Raise if the densities differ. Returns False where they cannot be compared."""
    if (beside := _beside_posterior(fit, recorded)) is None:
        return False
    rows = _probes(fit)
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


def _stored_single(fit: "Fit") -> bool:
    return any(v.dtype == "float32" for v in fit.posterior.data_vars.variables.values())


def _rounding(
    fit: "Fit", terms: Sequence[Variable], values: dict[str, Floats], ours: Floats, precision: float
) -> float:
    """How far the density moves when the draws, and the sum itself, are rounded."""
    rng = np.random.default_rng(0)
    changes = [0.0]
    # One variable at a time, since a constraint such as a zero sum may not survive it.
    for name, x in values.items():
        shaken = x * (1 + precision * rng.choice([-1, 1], x.shape))
        with np.errstate(invalid="ignore"):
            change = np.abs(_total(fit.with_values({name: shaken}, _probes(fit)), terms) - ours)
        changes.append(change[np.isfinite(change)].max(initial=0))
    return float(np.linalg.norm(changes) + precision * np.abs(ours[np.isfinite(ours)]).max())


def _count_divergences(fit: "Fit", stats: xr.Dataset | None) -> None:
    if stats is None or "diverging" not in stats:
        return
    # With several NUTS steps there is a flag for each.
    flags = stats["diverging"] == 1
    flags = flags.any([dim for dim in flags.dims if dim not in SAMPLE_DIMS])
    beside = _beside_posterior(fit, flags)
    counted = (flags if beside is None else beside).values
    fit.n_divergent = int(counted.sum())
    if fit.n_divergent > MOST_DIVERGENT * counted.size:
        fit.doubts.append(
            Doubt(Cause.SAMPLER, f"{fit.n_divergent:,} of {counted.size:,} transitions diverged")
        )


def _is_approximation(fit: "Fit", idata: Any, stats: xr.Dataset | None) -> bool:
    """Whether the trace bears the marks of pymc-extras' Laplace or Pathfinder, or of `pm.fit`."""
    attrs = fit.posterior.attrs
    if "sampling_time" in attrs or (stats is not None and {"diverging", "beta"} & {*stats}):
        return False
    if any(get_group(idata, name) is not None for name in _APPROXIMATION_GROUPS):
        return True
    # The draws of `pm.fit` are one chain, converted by PyMC, with nothing said about a sampler.
    converted = attrs.get("inference_library") == "pymc" and fit.n_chains == 1
    return converted and not stats and bool(get_group(idata, "observed_data"))
