"""What differs between a Bambi model's trace and the PyMC model inside it.

Bambi puts an intercept's prior on the model with centred predictors, and then stores the intercept
of the uncentred model under the same name. Its back end after 0.21 samples `Intercept_centered`
and derives `Intercept`, so that nothing needs to be shifted.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Dot

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.errors import ModelMismatchError, SensitivityError
from pymc_sensitivity.model.compat import new_trace
from pymc_sensitivity.model.fit.checks.probes import probe_rows, total
from pymc_sensitivity.model.fit.draws import ArrayDraws, TraceDraws
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.model.log_density import log_terms
from pymc_sensitivity.model.operations import made_by
from pymc_sensitivity.stats.arrays import Floats

INTERCEPT_NOTE = "Bambi puts this prior on the intercept at the mean of the predictors"
_ROWS = "__obs__"


def is_bambi_model(model: Any) -> bool:
    """Whether an object is a `bambi.Model`. Never imports Bambi."""
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def is_bambi_trace(posterior: xr.Dataset) -> bool:
    """Whether a posterior says that Bambi made it."""
    return bool(posterior.attrs.get("modeling_interface") == "bambi")


def inner_model(model: Any) -> pm.Model:
    """The PyMC model of a Bambi model."""
    if not model.built:
        model.build()
    return model.backend.model


@checked
def bambi_prediction(
    model: Any, data: pd.DataFrame, *, include_group_specific: bool = True
) -> Callable[[xr.Dataset], xr.DataArray]:
    """Make a quantity of a Bambi model's prediction at some values of the predictors.

    Parameters
    ----------
    model : bambi.Model
    data : pandas.DataFrame
        The predictors, as for `model.predict`.
    include_group_specific : bool, default True
        False sets the group effects to zero.

    Returns
    -------
    function
        Of the posterior. It gives the likelihood's main parameter, such as `mu` or `p`, along the
        dimension `row`. Pass it in `quantities`, or combine several into a contrast.

    Examples
    --------
    >>> def effect(posterior):  # doctest: +SKIP
    ...     treated, control = (pms.bambi_prediction(glm, data.assign(arm=a)) for a in (1, 0))
    ...     return (treated(posterior) - control(posterior)).mean("row")
    """
    if not is_bambi_model(model):
        raise SensitivityError(f"model must be a bambi.Model, not a {type(model).__name__}.")
    if not isinstance(data, pd.DataFrame) or data.empty:
        raise SensitivityError("data must be a pandas DataFrame with a row for each prediction.")
    data, inner = data.copy(), inner_model(model)
    parent = model.family.likelihood.parent
    # Newer versions of Bambi have renamed them.
    parts = model.parameters if hasattr(model, "parameters") else model.components
    name = parts[parent].alias or parent
    per_observation = [v for v, dims in inner.named_vars_to_dims.items() if _ROWS in dims]

    def prediction(posterior: xr.Dataset) -> xr.DataArray:
        posterior = posterior.drop_vars(per_observation, errors="ignore").compute()
        trace = new_trace(posterior)
        model.predict(trace, data=data, include_group_specific=include_group_specific)
        # The back end after 0.21 gives them a group of their own.
        found: xr.DataArray = trace["predictions" if "predictions" in trace else "posterior"][name]
        return found.rename({_ROWS: "row"})

    return prediction


def centre_intercepts(fit: Fit, model: Any) -> Fit:
    """The Fit with Bambi's stored intercepts back on the scale of their priors."""
    shifts, centred = intercept_shifts(model), {}
    named = [v for v in fit.model.free_RVs if v.name.endswith("Intercept_centered")]
    fit = replace(fit, notes={str(v.name): INTERCEPT_NOTE for v in (*shifts, *named)})
    for intercept, shift in shifts.items():
        if not isinstance(fit.stored.get(intercept), TraceDraws):
            continue
        if fit.can_evaluate(shift):
            centred[intercept] = fit.read(intercept) + fit.evaluate([shift])[0]
        else:
            stored = {v: draws for v, draws in fit.stored.items() if v is not intercept}
            lost = {str(intercept.name): "the trace lacks a slope that its centring needs"}
            fit = replace(fit, stored=stored, missing={**fit.missing, **lost})
    if not centred:
        return fit
    # A trace that has lost its attributes may be Bambi's, or PyMC's of the inner model.
    if not (is_bambi_trace(fit.posterior) or fit.missing or _fits_better(fit, centred)):
        return fit
    fit = fit.storing({v: ArrayDraws(draws) for v, draws in centred.items()})
    return replace(fit, reported={str(v.name): v - shifts[v] for v in centred})


def _fits_better(fit: Fit, values: dict[Variable, Floats]) -> bool:
    """Whether the data are likelier with some variables' draws replaced."""
    rows = probe_rows(fit)
    moved = fit.with_values({str(v.name): draws[rows] for v, draws in values.items()}, rows)
    terms = list(log_terms(fit.model, [v.name for v in fit.model.observed_RVs]).values())
    return bool(np.median(total(moved, terms)) >= np.median(total(fit, terms, rows)))


def intercept_shifts(model: Any) -> dict[Any, Variable]:
    """For each centred intercept, what Bambi took off it before storing it."""
    inner, shifts = inner_model(model), {}
    for part in getattr(model.backend, "distributional_components", {}).values():
        design = part.design_matrix_without_intercept
        if design is None:
            continue
        intercept = inner[_name(part.component.intercept_term)]
        # A categorical response adds a last axis to the intercept and to every coefficient.
        slopes = [inner[_name(term)] for term in part.component.common_terms.values()]
        rows = [slope[None] if slope.ndim == intercept.ndim else slope for slope in slopes]
        shifts[intercept] = pt.dot(design.mean(axis=0), pt.concatenate(rows))
    return shifts


def _name(term: Any) -> str:
    return str(term.alias or term.name)


def refuse_hidden_centring(model: pm.Model, posterior: xr.Dataset) -> None:
    """Raise if Bambi's trace comes with a bare PyMC model, which has lost the predictors' means."""
    # A trace that PyMC drew from the inner model keeps the per-observation Deterministics.
    unmarked = _ROWS in model.coords and "inference_library" not in posterior.attrs
    unmarked = unmarked and any(v.name not in posterior for v in model.deterministics)
    if not (is_bambi_trace(posterior) or unmarked):
        return
    for variable in ancestors(model.observed_RVs):
        design = variable.owner.inputs[0] if made_by(variable, Dot) else None
        if isinstance(design, Constant) and _is_centred(np.asarray(design.data)):
            raise ModelMismatchError(
                "This trace comes from Bambi, which shifts the intercept after sampling in a way "
                "that its inner PyMC model does not record. Pass the bambi.Model itself as model=."
            )


def _is_centred(design: Any) -> bool:
    return bool((np.abs(design.mean(axis=0)) <= 1e-5 * np.abs(design).max(axis=0)).all())
