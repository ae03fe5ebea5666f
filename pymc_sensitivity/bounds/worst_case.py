"""The priors within a chi-square distance that move a quantity most."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_sensitivity.arguments import between, checked
from pymc_sensitivity.bounds.binned_posterior import BinnedPosterior
from pymc_sensitivity.bounds.extremes import (
    Extreme,
    derivative_norm,
    equivalent_shift,
    largest_within,
)
from pymc_sensitivity.bounds.integrands import Integrands
from pymc_sensitivity.bounds.mean_range import RANGE_LAYOUT, range_answer
from pymc_sensitivity.bounds.pairs import Pairs
from pymc_sensitivity.bounds.result import (
    NO_ESTIMATE,
    SIDES,
    Answer,
    Layout,
    Question,
    answer_pairs,
    changed_prior,
)
from pymc_sensitivity.bounds.search import Solution
from pymc_sensitivity.bounds.statements import yardstick
from pymc_sensitivity.decision import Decision
from pymc_sensitivity.influence.compute import Method
from pymc_sensitivity.results.builder import Kind
from pymc_sensitivity.results.selection import Coords, FilterVars, Names
from pymc_sensitivity.stats.monte_carlo import Estimate

_LAYOUT: Layout = {
    **RANGE_LAYOUT,
    "linear_shift": (("side",), NO_ESTIMATE),
    "density_ratio": (("side", "point"), np.nan),
    "changed_density": (("side", "point"), np.nan),
}


@checked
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
    decisions: Mapping[str, Decision] | None = None,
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
    model, var_names, filter_vars, coords, quantities, decisions, progressbar : optional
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
    distance = between("distance", distance, 1e-6, 1e6)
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
    question = _WorstCase(pairs, Integrands.of(pairs), distance)
    result = answer_pairs(Kind.WORST_CASE, question, _LAYOUT, progressbar, distance=distance)
    return result.assign(distance=distance, equivalent_shift=float(equivalent_shift(distance)))


@dataclass(frozen=True)
class _WorstCase(Question):
    distance: float

    @property
    def anywhere(self) -> bool:
        return False

    def solve(self, binned: BinnedPosterior, at: int) -> list[Extreme]:
        return [largest_within(binned.mirrored(sign), self.distance) for sign in SIDES.values()]

    def answer(self, solution: Solution, binned: BinnedPosterior, at: int, prior: str) -> Answer:
        norm, scale = derivative_norm(binned), self.distance * self.integrands.unit[at]
        linear = Estimate(np.array([*SIDES.values()]) * scale * norm.value, scale * norm.mcse)
        priors = changed_prior(binned, np.array([extreme.mass for extreme in solution.extremes]))
        scale_of = yardstick(float(equivalent_shift(self.distance)))
        opening = f"Over priors of {prior} within a distance of {self.distance:.3g} ({scale_of})"
        return range_answer(self, solution, at, opening, {"linear_shift": linear, **priors})
