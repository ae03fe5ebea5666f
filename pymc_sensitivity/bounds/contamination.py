"""The range of a posterior mean over an ε-contamination class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.arguments import between, checked
from pymc_sensitivity.bounds.binned_posterior import BinnedPosterior
from pymc_sensitivity.bounds.extremes import Contaminants, Extreme
from pymc_sensitivity.bounds.integrands import Integrands
from pymc_sensitivity.bounds.mean_range import RANGE_LAYOUT, by_side, range_answer
from pymc_sensitivity.bounds.pairs import Pairs
from pymc_sensitivity.bounds.result import (
    NO_ESTIMATE,
    SIDES,
    Answer,
    Layout,
    Question,
    answer_pairs,
)
from pymc_sensitivity.bounds.search import Solution
from pymc_sensitivity.decision import Decision
from pymc_sensitivity.influence.compute import Method
from pymc_sensitivity.results.builder import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names

_LAYOUT: Layout = {
    **RANGE_LAYOUT,
    "contaminant": (("side",), NO_ESTIMATE),
    "mode": ((), np.nan),
    "contaminated_mean": (("point",), np.nan),
    "contaminated_at": (("point",), np.nan),
}


@checked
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
    decisions: Mapping[str, Decision] | None = None,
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
    decisions, method, progressbar : optional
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
    epsilon = between("epsilon", epsilon, 0, 1)
    pairs = Pairs.choose(
        idata,
        model,
        prior_var_names,
        prior_coords,
        method,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        quantities=quantities,
        decisions=decisions,
    )
    question = _Contamination(pairs, Integrands.of(pairs), epsilon, unimodal)
    settings = {"epsilon": epsilon, "unimodal": unimodal}
    result = answer_pairs(Kind.CONTAMINATION, question, _LAYOUT, progressbar, **settings)
    return result.assign(epsilon=epsilon)


@dataclass(frozen=True)
class _Contamination(Question):
    epsilon: float
    unimodal: bool

    def solve(self, binned: BinnedPosterior, at: int) -> list[Extreme]:
        sides = (Contaminants.of(binned.mirrored(sign), self.unimodal) for sign in SIDES.values())
        return [contaminants.largest(self.epsilon) for contaminants in sides]

    def answer(self, solution: Solution, binned: BinnedPosterior, at: int, prior: str) -> Answer:
        contaminants = Contaminants.of(binned, self.unimodal)
        shifts = self.integrands.unit[at] * contaminants.shifts(self.epsilon)[0]
        variables = {
            "contaminant": by_side(map(contaminants.place, solution.extremes)),
            "mode": contaminants.mode,
            "contaminated_mean": np.where(
                binned.trusted, self.integrands.mean[at] + shifts, np.nan
            ),
            "contaminated_at": contaminants.z,
        }
        other = "any unimodal prior with the same mode" if self.unimodal else "any other"
        opening = f"If {100 * self.epsilon:.3g}% of the prior of {prior} is replaced by {other}"
        return range_answer(self, solution, at, opening, variables)
