"""The derivative of each posterior mean in each constant of the priors."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.decision import Decision
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.hyperparameters.derivatives import (
    MOST_ELEMENTS,
    Differentiator,
    Scores,
)
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.priors.named_constants import Hyperparameter
from pymc_sensitivity.model.quantities import Quantities, select_quantities
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.results.elements import Grid, Listed
from pymc_sensitivity.results.selection import (
    Coords,
    FilterVars,
    Names,
    Selector,
    as_list,
    label_coords,
)
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.convergence import batches_for, mixing_doubt
from pymc_sensitivity.stats.doubts import Cause, Doubt, caused_by, is_doubted
from pymc_sensitivity.stats.monte_carlo import (
    Estimate,
    jackknife_error,
    leave_one_out,
)

#: The most pairs of a hyperparameter's element and a quantity in one result.
MOST_DERIVATIVES = 5_000_000
_PAIR = ("hyperparameter", "quantity")
_log = logging.getLogger("pymc.sensitivity")


def hyperparameter_sensitivity(
    idata: Any,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    quantities: Mapping[str, Any] | None = None,
    decisions: Mapping[str, Decision] | None = None,
    model: Any = None,
) -> xr.Dataset:
    """Differentiate each posterior mean in each constant of the priors, with no refit.

    Parameters
    ----------
    idata : InferenceData or DataTree
        The trace. It is not changed.
    var_names, filter_vars, coords, quantities, decisions : optional
        Choose quantities, as in `compute_sensitivity`.
    prior_var_names : str or list of str, optional
        Free variables ("tau"), single hyperparameters ("tau.sigma") or the names of `pm.Data`.
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.

    Returns
    -------
    xarray.Dataset
        Over (hyperparameter, quantity): `derivative`, `derivative_mcse`, `reliable`, `reason`, and
        `shift_sds`, the first-order move of the mean in posterior sds when the hyperparameter
        rises from its `value` by one `step`. The attribute `not_assessed` gives the reason for
        each hyperparameter that has no row.

    Examples
    --------
    >>> result = pms.hyperparameter_sensitivity(idata, model=model, var_names="g1")
    >>> result["derivative"].sel(hyperparameter="mu.sigma", quantity="g1")
    """
    fit = bind(idata, model)
    differentiator = Differentiator(fit)
    known = [*differentiator.dists, *(hyper.name for hyper in differentiator.hyperparameters)]
    selector = Selector(list(dict.fromkeys(known)), prior_var_names, prefix="prior_")
    asked = as_list(prior_var_names)
    chosen = _choose(differentiator, selector.variables, asked)
    n_rows = sum(hyper.value.size for hyper in chosen)
    selected = select_quantities(
        fit,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        quantities=quantities,
        decisions=decisions,
        n_priors=n_rows,
    )
    if n_rows * len(selected.elements) > MOST_DERIVATIVES:
        raise SensitivityError(
            f"{n_rows:,} hyperparameters by {len(selected.elements):,} quantities is more than "
            f"{MOST_DERIVATIVES:,} pairs. Choose at most {MOST_DERIVATIVES // n_rows:,} quantities."
        )
    with np.errstate(all="ignore"):  # A quantity that is not finite is reported, not warned of.
        estimator, rows = _Estimator(fit, selected), []
        for hyper in chosen:
            if (scores := differentiator.scores(hyper)) is not None:
                names = (
                    [hyper.name]
                    if hyper.name in asked
                    else [hyper.name, *differentiator.users(hyper)]
                )
                scores = _narrowed(fit, scores, selector, names)
                rows.append(_Rows(hyper, scores, estimator.derivative(hyper, scores)))
        if not rows:
            reasons = "".join(f" {k}: {why}." for k, why in differentiator.not_assessed.items())
            raise SensitivityError(f"No constant of the chosen priors can be varied.{reasons}")
        skipped = {"Not assessed": differentiator.not_assessed, "Left out": selected.left_out}
        for heading, why in skipped.items():
            if why:
                _log.info("%s: %s.", heading, ", ".join(f"{k} ({v})" for k, v in why.items()))
        return _result(fit, rows, selected, differentiator.not_assessed)


def _choose(
    differentiator: Differentiator, kept: list[str], asked: list[str]
) -> list[Hyperparameter]:
    chosen = []
    for name in differentiator.not_assessed.keys() - kept:
        del differentiator.not_assessed[name]
    for hyper in differentiator.hyperparameters:
        keys = {hyper.name, *differentiator.users(hyper)}
        if keys.isdisjoint(kept) or f"~{hyper.name}" in asked or f"~{hyper.owner}" in asked:
            continue
        if hyper.value.size > MOST_ELEMENTS and keys.isdisjoint(asked):
            differentiator.not_assessed[hyper.name] = (
                f"{hyper.value.size:,} elements; name it in prior_var_names to include it"
            )
        else:
            chosen.append(hyper)
    return chosen


def _narrowed(fit: Fit, scores: Scores, selector: Selector, names: list[str]) -> Scores:
    """Where elements were chosen by label, the constants that enter those elements' priors."""
    names = [name for name in names if selector.labels(name)]
    if not names:
        return scores
    kept = np.zeros(len(scores.elements), bool)
    for name in names:
        if name not in fit.model.named_vars:
            kept[selector.pick(name, Listed([row.label for row in scores.elements]))] = True
            continue
        grid = Grid(name, fit.axes(name))
        shared = [dim for dim, _ in grid.axes if dim in scores.elements[0].index]
        wanted = {tuple(map(e.index.get, shared)) for e in grid.elements(selector.pick(name, grid))}
        kept |= [tuple(map(row.index.get, shared)) in wanted for row in scores.elements]
    return Scores(
        list(compress(scores.elements, kept)),
        scores.positions[kept],
        scores.step[kept],
        scores.inside[:, kept],
        [edge[:, kept] for edge in scores.at_edges],
    )


@dataclass(frozen=True)
class _Rows:
    hyper: Hyperparameter
    scores: Scores
    #: Shaped (element, quantity).
    derivative: Estimate


class _Estimator:
    """d E[g] / dh = Cov(g, ∂ log p / ∂h) + E[∂g / ∂h], with a term for any edge that moves."""

    def __init__(self, fit: Fit, selected: Quantities):
        self.fit, self.selected = fit, selected
        self.finite = ~is_doubted(caused_by(selected.doubts, Cause.NOT_FINITE))
        values = np.where(self.finite, selected.values, 0)
        self.centred = values - values.mean(axis=0)
        self.batches = batches_for(values, fit.n_chains)

    def derivative(self, hyper: Hyperparameter, scores: Scores) -> Estimate:
        finite = np.isfinite(scores.inside).all(axis=0)
        inside = np.where(finite, scores.inside, 0)
        estimate, replicates = self._covariance(inside)
        if scores.at_edges:
            edge, edge_replicates = self._edge_term(scores.at_edges)
            estimate, replicates = estimate + edge, replicates + edge_replicates
        if hyper.site.is_data:
            sums = self._direct_effect(hyper, scores)
            estimate = estimate + sums.sum(axis=0) / self.fit.n_rows
            replicates = replicates + leave_one_out(sums) / self._counts()
        unknown = "the quantity depends on this hyperparameter in a way that has no derivative here"
        unbounded = "the derivative of the log-density is not finite"
        dominated = "a single draw dominates the estimate"
        doubts = (
            mixing_doubt(inside, self.fit.n_chains).at(np.s_[:, None]),
            Doubt.where(~finite[:, None], Cause.NOT_FINITE, unbounded),
            Doubt.where(self._rests_on_one_draw(inside), Cause.HEAVY_TAIL, dominated),
            Doubt.where(np.isnan(estimate) & self.finite, Cause.NOT_COMPUTED, unknown),
        )
        usable = finite[:, None] & self.finite
        error = jackknife_error(replicates)
        return Estimate(np.where(usable, estimate, np.nan), np.where(usable, error, np.nan), doubts)

    def _counts(self) -> Floats:
        return leave_one_out(self.batches.sizes.astype(float))[:, None, None]

    def _covariance(self, scores: Floats) -> tuple[Floats, Floats]:
        """Shaped (element, quantity), and the same with each batch left out."""
        scores = scores - scores.mean(axis=0)
        products = self.batches.product_sums(scores.T, self.centred)
        left, right = (leave_one_out(self.batches.sums(x)) for x in (scores, self.centred))
        n = self._counts()
        replicates = leave_one_out(products) / n - left[:, :, None] * right[:, None] / n**2
        return products.sum(axis=0) / len(scores), replicates

    def _edge_term(self, at_edges: list[Floats]) -> tuple[Floats, Floats]:
        """The estimate from the widest window that no narrower one contradicts."""
        windows = [self._covariance(scores) for scores in at_edges]
        estimate, replicates = windows[-1]
        for at in reversed(range(len(windows) - 1)):
            wide, wide_replicates = windows[at]
            agrees = np.all(
                [
                    np.abs(wide - narrow) <= 3 * jackknife_error(wide_replicates - others)
                    for narrow, others in windows[at + 1 :]
                ],
                axis=0,
            )
            estimate = np.where(agrees, wide, estimate)
            replicates = np.where(agrees, wide_replicates, replicates)
        return estimate, replicates

    def _direct_effect(self, hyper: Hyperparameter, scores: Scores) -> Floats:
        """Batch sums of ∂g / ∂h, for quantities that are themselves computed from a `pm.Data`."""
        data, selected = hyper.site.constant, self.selected
        sums = np.zeros((len(self.batches), len(scores.positions), len(selected.elements)))
        reads = selected.reads(data)
        if not reads.any():
            return sums
        smooth = np.array(selected.kinds) == "continuous"
        is_real = data.type.dtype.startswith("float")

        def at(position: int, change: float) -> Floats:
            value = hyper.value.copy()
            value.flat[position] += change
            draws = np.broadcast_to(value, (self.fit.n_rows, *value.shape))
            return selected.at(self.fit.with_values({hyper.name: draws}, slice(None)))

        for row, (position, step) in enumerate(zip(scores.positions, scores.step, strict=True)):
            change = 1e-4 * step if is_real else 1
            slope = (at(position, change) - at(position, -change)) / (2 * change)
            # An event moves in jumps that a small change would miss, so try a large one.
            moves = (at(position, max(step / 2, change)) != at(position, 0)).any(axis=0)
            sums[:, row] = np.where(
                reads & moves & ~(smooth & is_real), np.nan, self.batches.sums(slope)
            )
        return np.where(reads, sums, 0)

    def _rests_on_one_draw(self, scores: Floats) -> Any:
        """Whether one draw holds nearly all the variance of a product, which hides its error."""
        left, right = (_unit(x) ** 2 for x in (scores - scores.mean(axis=0), self.centred))
        return (left.T**2 @ right**2) > 0.8 * (left.T @ right) ** 2


def _unit(values: Floats) -> Floats:
    return np.asarray(values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny))


def _stacked(parts: list[Estimate]) -> Estimate:
    """The rows of several estimates, whose doubts have the same causes in the same order."""
    doubts = []
    for alike in zip(*(part.doubts for part in parts), strict=True):
        texts = [np.broadcast_to(d.text, p.value.shape) for d, p in zip(alike, parts, strict=True)]
        doubts.append(Doubt(alike[0].cause, np.concatenate(texts)))
    values, errors = [part.value for part in parts], [part.mcse for part in parts]
    return Estimate(np.concatenate(values), np.concatenate(errors), tuple(doubts))


def _result(
    fit: Fit, rows: list[_Rows], selected: Quantities, not_assessed: dict[str, str]
) -> xr.Dataset:
    derivative = _stacked([row.derivative for row in rows])
    unusable = caused_by(selected.doubts, Cause.NOT_FINITE, Cause.CONSTANT, Cause.MIXING)
    derivative = replace(derivative, doubts=(*fit.doubts, *unusable, *derivative.doubts))
    step = np.concatenate([row.scores.step for row in rows])
    value = np.concatenate([row.hyper.value.ravel()[row.scores.positions] for row in rows])
    sd = selected.values.std(axis=0)
    per_sd = step[:, None] / np.where(sd > 0, sd, np.nan)
    coords = label_coords("hyperparameter", [e for row in rows for e in row.scores.elements])
    coords |= selected.coords()
    variables: dict[str, Any] = {
        "derivative": (_PAIR, derivative),
        "shift_sds": (_PAIR, Estimate(derivative.value * per_sd, derivative.mcse * per_sd)),
        "value": ("hyperparameter", value),
        "step": ("hyperparameter", step),
        "posterior_mean": ("quantity", selected.values.mean(axis=0)),
        "posterior_sd": ("quantity", sd),
    }
    return build_result(
        Kind.HYPERPARAMETERS,
        variables,
        coords,
        main="derivative",
        posterior=fit.posterior,
        not_assessed=not_assessed,
        quantities_left_out=selected.left_out,
    )
