"""The range of a posterior mean over an ε-contamination class."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.bounds import result as rows
from pymc_sensitivity.bounds.extremes import Contaminants, Extreme
from pymc_sensitivity.bounds.response import Response
from pymc_sensitivity.bounds.responses import Finding, Survey
from pymc_sensitivity.influence.compute import Method
from pymc_sensitivity.results.builder import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.stats.doubts import joined

_LAYOUT: rows.Layout = {
    **rows.with_errors(("mean", "shift", "contaminant", "log_bayes_factor"), ("side",)),
    "is_lower_bound": (("side",), False),
    "reason": (("side",), ""),
    "mode": ((), np.nan),
    "contaminated_mean": (("point",), np.nan),
    "contaminated_at": (("point",), np.nan),
}


def contamination_bounds(
    idata: Any,
    epsilon: float = 0.1,
    *,
    unimodal: bool = False,
    model: Any = None,
    var_names: Names = None,
    filter_vars: FilterVars = None,
    coords: Coords = None,
    prior_var_names: Names = None,
    prior_coords: Coords = None,
    quantities: Mapping[str, Any] | None = None,
    method: Method = "auto",
    progressbar: bool = True,
) -> xr.Dataset:
    """Find the range of each posterior mean when a share of one prior may go anywhere.

    The prior P becomes ``(1 - epsilon) P + epsilon Q``, for any Q on its support. The range is
    global, not a first-order one, and nothing is refitted.

    Parameters
    ----------
    idata : InferenceData or DataTree
    epsilon : float, default 0.1
        The share of the prior that is in doubt.
    unimodal : bool, default False
        Allow only those Q that are unimodal about the prior's own mode. The extremes are then
        uniform from the mode to some point, where otherwise they are point masses.
    model, var_names, filter_vars, coords, prior_var_names, prior_coords, quantities : optional
        As in `worst_case`.
    method, progressbar : optional
        As in `worst_case`.

    Returns
    -------
    Dataset
        Over `(prior, quantity, side)`, where `side` is "lower" or "upper": the bound on the `mean`,
        its `shift`, where the `contaminant` lies or ends, and the contaminated prior's
        `log_bayes_factor`, each with an `_mcse`; `is_lower_bound`, `reliable` and `reason`. Each
        pair has a `statement`, and the curve `contaminated_mean` against `contaminated_at`.

    Examples
    --------
    >>> result = pms.contamination_bounds(idata, 0.1, model=model, var_names="g1")
    >>> result["mean"].sel(prior="tau", quantity="g1").shape
    (2,)
    """
    epsilon = rows.between("epsilon", epsilon, 0, 1)
    survey = Survey(
        idata,
        model,
        prior_var_names,
        prior_coords,
        method,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        quantities=quantities,
    )

    def solve(response: Response, at: int) -> list[Extreme]:
        return [
            Contaminants.of(response.mirrored(sign), unimodal).largest(epsilon)
            for sign in rows.SIDES.values()
        ]

    def describe(finding: Finding, response: Response, at: int, prior: str) -> rows.Row:
        contaminants = Contaminants.of(response, unimodal)
        sides = rows.by_side(
            [
                rows.moved_mean(survey, at, sign, extreme)
                | rows.evidence(finding, extreme)
                | rows.contaminant(contaminants, extreme)
                | {"reason": joined(*finding.doubts, rows.OPEN * extreme.is_open)}
                for sign, extreme in zip(rows.SIDES.values(), finding.extremes, strict=True)
            ]
        )
        curve = survey.mean[at] + survey.unit[at] * contaminants.shifts(epsilon)[0]
        other = "any unimodal prior with the same mode" if unimodal else "any other"
        statement = (
            f"If {100 * epsilon:.3g}% of the prior of {prior} is replaced by {other}, "
            f"{rows.span(survey, at, sides)}. {rows.support_of_ends(sides)}"
        )
        return sides | {
            "mode": contaminants.mode,
            "contaminated_mean": np.where(response.trusted, curve, np.nan),
            "contaminated_at": contaminants.z,
            "statement": statement,
        }

    findings = survey.findings(solve, "Contamination bounds", progressbar)
    settings = {"epsilon": epsilon, "unimodal": bool(unimodal)}
    return rows.result(Kind.CONTAMINATION, survey, findings, describe, _LAYOUT, **settings).assign(
        epsilon=epsilon
    )
