"""The priors within a chi-square distance that move a quantity most."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.bounds import result as rows
from pymc_sensitivity.bounds.extremes import (
    Extreme,
    derivative_norm,
    equivalent_shift,
    largest_within,
)
from pymc_sensitivity.bounds.response import Response
from pymc_sensitivity.bounds.responses import Finding, Survey
from pymc_sensitivity.influence.compute import Method
from pymc_sensitivity.results.builder import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.stats.doubts import joined
from pymc_sensitivity.stats.thresholds import LEAST_BAYES_FACTOR

_CUT_SHORT = (
    "at this distance the prior can be emptied wherever the data point, so the search stopped at a "
    f"Bayes factor of {LEAST_BAYES_FACTOR:g} (try a smaller distance)"
)
_LAYOUT: rows.Layout = {
    **rows.with_errors(("mean", "shift", "linear_shift", "log_bayes_factor"), ("side",)),
    "is_lower_bound": (("side",), False),
    "reason": (("side",), ""),
    "density_ratio": (("side", "point"), np.nan),
    "changed_density": (("side", "point"), np.nan),
}


def worst_case(
    idata: Any,
    distance: float = 0.25,
    *,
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
    """Find the priors within a distance that lower and raise each posterior mean most.

    One prior changes at a time, into any density at all, and nothing is refitted.

    Parameters
    ----------
    idata : InferenceData or DataTree
    distance : float, default 0.25
        The root of the chi-square divergence of the changed prior from the nominal one. Moving a
        normal prior by d of its sds goes a distance of ``sqrt(exp(d**2) - 1)``, or about d.
    model, var_names, filter_vars, coords, quantities, progressbar : optional
        As in `compute_sensitivity`.
    prior_var_names, prior_coords : optional
        The priors. By default, every scalar and every element that is not a random effect.
    method : {"auto", "series", "conditional"}
        "series" reads the draws alone. "conditional" also evaluates the model's density along a
        line through every draw, over the prior's whole range. "auto" does that for as many draws
        as is cheap, and in a large model only where the draws leave a tail open.

    Returns
    -------
    Dataset
        Over `(prior, quantity, side)`, where `side` is "lower" or "upper": the `mean`, its exact
        `shift`, the first-order `linear_shift` (distance times norm) and the `log_bayes_factor`,
        each with an `_mcse`; `is_lower_bound`, `reliable` and `reason`. Along `point` too, the
        prior itself: `changed_density` at `z`. Each pair has a `statement`.

    Examples
    --------
    >>> result = pms.worst_case(idata, 0.25, model=model, prior_var_names="tau", var_names="g3")
    >>> result["shift"].sel(prior="tau", quantity="g3").shape
    (2,)
    """
    distance = rows.between("distance", distance, 1e-6, 1e6)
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
    familiar = float(equivalent_shift(distance))

    def solve(response: Response, at: int) -> list[Extreme]:
        return [largest_within(response.mirrored(sign), distance) for sign in rows.SIDES.values()]

    def describe(finding: Finding, response: Response, at: int, prior: str) -> rows.Row:
        norm, norm_mcse = np.array(derivative_norm(response)) * distance * survey.unit[at]
        sides = rows.by_side(
            [
                rows.moved_mean(survey, at, sign, extreme)
                | rows.evidence(finding, extreme)
                | rows.changed_prior(response, extreme)
                | {
                    "linear_shift": sign * norm,
                    "linear_shift_mcse": norm_mcse,
                    "reason": joined(
                        *finding.doubts,
                        _CUT_SHORT if extreme.is_cut_short else rows.OPEN * extreme.is_open,
                    ),
                }
                for sign, extreme in zip(rows.SIDES.values(), finding.extremes, strict=True)
            ]
        )
        statement = (
            f"Over priors of {prior} within a distance of {distance:.3g} (like moving a normal "
            f"prior by {familiar:.2g} sd), {rows.span(survey, at, sides)}. "
            f"{rows.support_of_ends(sides)}"
        )
        return sides | {"statement": statement}

    findings = survey.findings(solve, "Worst cases", progressbar)
    found = rows.result(Kind.WORST_CASE, survey, findings, describe, _LAYOUT, distance=distance)
    return found.assign(distance=distance, equivalent_shift=familiar)
