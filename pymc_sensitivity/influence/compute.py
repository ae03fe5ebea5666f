"""Influence functions, derivative norms and ordinary edits, for every prior and quantity."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.arguments import checked
from pymc_sensitivity.decision import Decision
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.assemble import assemble
from pymc_sensitivity.influence.conditional import CONDITIONAL_COST, Conditioner
from pymc_sensitivity.influence.conflict import conflict_variables
from pymc_sensitivity.influence.density import Density
from pymc_sensitivity.influence.estimators.functionals import Statistic, read_statistics
from pymc_sensitivity.influence.far_norms import mend_far_norms
from pymc_sensitivity.influence.open_edits import settle_edits
from pymc_sensitivity.influence.panels import panels, rows_by_panel
from pymc_sensitivity.influence.plan import Constraints, Plan, plan_rows, prior_selector
from pymc_sensitivity.influence.rows import PriorRows
from pymc_sensitivity.influence.runner import Runner
from pymc_sensitivity.influence.series import fill_series_rows
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.influence.settle import read_budget
from pymc_sensitivity.influence.whole_rows import plan_whole_rows, with_whole_rows
from pymc_sensitivity.model.far_peaks import far_peaks
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.potentials import Roles
from pymc_sensitivity.model.quantities import select_quantities
from pymc_sensitivity.progress import progress
from pymc_sensitivity.results.schema import GROUP
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.results.trace import set_group
from pymc_sensitivity.stats.chunks import WORKSPACE

Method = Literal["auto", "series", "conditional"]

#: The most pairs of prior and quantity in one result, which takes about 2 kB for each.
MOST_PAIRS = 1_000_000

_log = logging.getLogger("pymc.sensitivity")  # Shown wherever PyMC's own messages are.


@checked
def compute_sensitivity(
    idata: Any,
    *,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    prior_coords: Coords = None,
    quantities: Mapping[str, Any] | None = None,
    decisions: Mapping[str, Decision] | None = None,
    constraints: Constraints = None,
    potentials: Roles = None,
    statistics: Statistic | Sequence[Statistic] = "mean",
    method: Method = "auto",
    budget: float | None = 1,
    model: Any = None,
    extend_inferencedata: bool = True,
    progressbar: bool = True,
    random_seed: int = 0,
) -> Any:
    """Measure how each prior moves each posterior quantity, from the draws that you have.

    Parameters
    ----------
    idata : InferenceData or DataTree
        The trace. Its posterior may be backed by Dask.
    var_names, filter_vars, coords : optional
        The quantities, chosen as in ArviZ. By default, every variable that is not very large.
    prior_var_names, prior_coords : optional
        The priors. By default, every one. Naming a Deterministic perturbs its implied
        prior, and a label such as ``"beta[age]"`` chooses one element.
    quantities : dict, optional
        Further quantities by name: expressions of the model's variables, or functions of the
        posterior Dataset. Booleans give probabilities. Without `var_names`, only these are used.
    decisions : dict, optional
        Conclusions by name, each a `Decision`. They join `quantities`, as probabilities.
    constraints : dict, optional
        What a variable's perturbations keep: "quartiles", "moments", None or a `Constraint`. By
        default a pooled row keeps the mean and variance that the model learns.
    potentials : dict, optional
        By name, whether a Potential is a "prior", a "likelihood" or a "constraint".
        `find_priors` shows what each is taken for by default.
    statistics : str, float or list of them, default "mean"
        What the curves and norms are of: "mean", "sd", "median", "lower" and "upper" (the ends of
        the 95% interval), or the probability of any quantile.
    method : {"auto", "series", "conditional"}
        "series" reads the draws alone, and never moves them.
        "conditional" evaluates the model's density along a line
        through each draw, which is slower and reaches into tails. "auto" is the series with
        control variates where they are cheap, and conditional for rows that rest on a tail.
    budget : float or None, default 1
        How much work may go into moving the draws, for edits that reweighting cannot settle. The
        default allows up to a few times what sampling took, and at most about half a minute's
        work. A number multiplies that, and None has no limit.
        A verdict that the budget left open says so.
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.
    extend_inferencedata : bool, default True
        Whether to add the group ``sensitivity`` to `idata`, or to return it alone.
    progressbar : bool, default True
        Whether to show progress on work that takes over two seconds.
    random_seed : int, default 0
        Seeds the moved draws and the simulation of implied priors.

    Returns
    -------
    InferenceData, DataTree or Dataset
        `idata` with the group added, or the group.

    References
    ----------
    Gustafson, P. (1996). Aspects of Bayesian robustness in hierarchical models.

    Examples
    --------
    >>> import pymc_sensitivity as pms
    >>> model = pms.examples.eight_schools()
    >>> idata = pms.examples.fit(model)
    >>> idata = pms.compute_sensitivity(idata, model=model, var_names=["mu", "tau"])
    >>> idata["sensitivity"]["norm"].sel(prior="tau").shape
    (2,)
    """
    if method not in get_args(Method):
        raise SensitivityError(f"method must be one of {get_args(Method)}, not {method!r}.")
    wanted, allowed = read_statistics(statistics), read_budget(budget)
    _reuse_freed_memory()
    fit = bind(idata, model)
    priors = Priors(fit.model, potentials)
    far_peaks(fit, priors)
    plans, not_assessed = plan_rows(
        fit, prior_var_names, prior_coords, constraints, random_seed, priors
    )
    selector = prior_selector(priors, prior_var_names, prior_coords)
    whole = plan_whole_rows(Nominal(fit, priors), selector, plans, not_assessed)
    n_priors = sum(len(plan.labels) for plan in plans)
    chosen = select_quantities(
        fit,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        quantities=quantities,
        decisions=decisions,
        n_priors=n_priors * len(wanted),
    )
    _refuse_size(plans, n_priors, len(chosen.elements) * len(wanted))
    if chosen.left_out:
        listed = ", ".join(f"{name} ({why})" for name, why in chosen.left_out.items())
        _log.info("Left out of the quantities: %s. Name them in var_names to add them.", listed)

    settings = {
        "method": method,
        "budget": budget,
        "statistics": wanted,
        "var_names": var_names,
        "filter_vars": filter_vars,
        "coords": _with_text_keys(coords),
        "prior_var_names": prior_var_names,
        "prior_coords": _with_text_keys(prior_coords),
        "quantities": list(quantities or ()),
        "decisions": list(decisions or ()),
        "constraints": constraints,
        "potentials": potentials,
        "random_seed": random_seed,
        "chains": fit.n_chains,
        "draws": fit.n_draws,
        "draws_untested": fit.untested,
    }
    with np.errstate(all="ignore"):
        setting = Setting.of(fit, chosen, wanted)
        group = estimate(
            setting,
            plans,
            method,
            progressbar,
            settings=settings,
            not_assessed=not_assessed,
            quantities_left_out=chosen.left_out,
        )
        group = with_whole_rows(group, setting, whole)
        settle_edits(
            group, setting, plans, whole, method != "series", allowed, random_seed, progressbar
        )
    if not extend_inferencedata:
        return group
    set_group(idata, GROUP, group)
    return idata


def estimate(
    setting: Setting, plans: list[Plan], method: Method, progressbar: bool, **attrs: Any
) -> xr.Dataset:
    """The group, with these further attributes."""
    fit, density = setting.fit, Density(setting, plans)
    may_evaluate = evaluates_density(fit, method) and bool(plans)
    # Control variates hold several arrays of every column at every draw.
    if method == "auto" and may_evaluate and fit.n_rows * setting.n_columns <= 2 * WORKSPACE:
        setting = density.with_control_variates()
    n_rows = sum(len(plan.labels) for plan in plans)
    n_elements = sum(len(plan.elements) for plan in plans) * len(panels(setting))
    cost = 1 + CONDITIONAL_COST if method == "conditional" else 1
    with progress("Prior sensitivity", n_elements * cost + 1, progressbar) as advance:
        run = Runner(fit.lazy, advance)
        conditioner = Conditioner(setting, density, run, everywhere=method == "conditional")

        def rows_of(panel: Setting) -> PriorRows:
            nonlocal conditioner
            conditioner = replace(conditioner, setting=panel)  # With what is left of its budgets.
            rows = PriorRows.blank(panel, n_rows)
            for plan, own in zip(plans, rows.by_plan(plans), strict=True):
                fill_series_rows(panel, plan, own, run)
                if may_evaluate:
                    conditioner.improve(plan, own)
                mend_far_norms(panel, plan, own, may_evaluate)
            return rows

        rows = rows_by_panel(setting, n_rows, rows_of)
    conflict = conflict_variables(setting, plans, rows, may_evaluate)
    return assemble(setting, plans, rows, conflict, **attrs)


def evaluates_density(fit: Fit, method: Method) -> bool:
    """Whether a method uses the model's density here. Raises if it must and cannot."""
    lack = f"the trace lacks {', '.join(fit.missing)}" if fit.missing else ""
    if method != "series" and not lack and not fit.has_density:
        lack = "this model's cannot be evaluated"
    if method == "conditional" and lack:
        raise SensitivityError(
            f'method="conditional" needs the log-density at each draw, and {lack}. Use "auto".'
        )
    return method != "series" and not lack


@cache
def _reuse_freed_memory() -> None:
    """Spare page faults, which can be a tenth of a call.

    glibc hands freed memory back to the system until it has once freed a larger block: see
    M_MMAP_THRESHOLD in mallopt(3). This one is never written to, and so costs nothing.
    """
    np.empty(WORKSPACE)


def _with_text_keys(coords: Coords) -> dict[str, Any] | None:
    return None if coords is None else {str(dim): value for dim, value in coords.items()}


def _refuse_size(plans: list[Plan], n_priors: int, n_quantities: int) -> None:
    if n_priors * n_quantities <= MOST_PAIRS:
        return
    largest = max(plans, key=lambda plan: len(plan.labels))
    raise SensitivityError(
        f"{n_priors:,} priors by {n_quantities:,} quantities is past the limit of {MOST_PAIRS:,} "
        f"pairs. Choose at most {MOST_PAIRS // n_priors:,} quantities with var_names and coords, "
        f"or at most {MOST_PAIRS // n_quantities:,} priors with prior_var_names and prior_coords "
        f"({largest.block.variable!r} has {len(largest.labels):,}; its pooled row stays whichever "
        "elements prior_coords picks)."
    )
