"""The influence function of a prior on a predictive density, which joins the two papers.

The predictive density at z is the posterior mean of p(z | θ), so it is a quantity like any other.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import ndtr

from pymc_sensitivity.influence.compute import estimate
from pymc_sensitivity.influence.plan import Plan, plan_rows
from pymc_sensitivity.influence.setting import Setting
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.predictive.outcome import Outcome
from pymc_sensitivity.results.predictive import ranked_observations
from pymc_sensitivity.results.selection import Element, Names
from pymc_sensitivity.stats.arrays import Floats, Ints

WATCHED_OBSERVATIONS = 3
MOST_ELEMENT_ROWS = 10
# The outcomes at which the density is followed, as quantiles of the nominal predictive.
LEVELS = ndtr(np.linspace(-2.2, 2.2, 15))
QUANTILE_DRAWS = 400

_RENAMED = {
    "influence": "influence",
    "influence_mcse": "influence_mcse",
    "norm": "influence_norm",
    "norm_mcse": "influence_norm_mcse",
    "reliable": "influence_reliable",
    "reason": "influence_reason",
}


def predictive_influence(
    fit: Fit, group: xr.Dataset, outcomes: Sequence[Outcome], chosen: Sequence[Ints], priors: Names
) -> tuple[xr.Dataset, dict[str, str]]:
    """Influence functions for the predictions that change most, and any priors left without."""
    plans, not_assessed = plan_rows(fit, priors, None, None, 0)
    for plan in plans:
        if plan.pooled_label is None and len(plan.elements) > MOST_ELEMENT_ROWS:
            not_assessed[plan.block.variable] = f"all but its first {MOST_ELEMENT_ROWS} elements"
    if not plans:
        return xr.Dataset(), not_assessed

    watched = ranked_observations(group, "l1")[:WATCHED_OBSERVATIONS]
    owners, positions = np.repeat(range(len(chosen)), list(map(len, chosen))), np.hstack(chosen)
    z, densities = zip(
        *(_densities(outcomes[owners[at]], positions[at : at + 1]) for at in watched), strict=True
    )
    values = np.hstack(densities)
    elements = [Element("density", f"density[{i}]", {}) for i in range(values.shape[1])]
    quantities = Quantities(elements, values, ["continuous"] * len(elements), {}, fit, [])
    with np.errstate(all="ignore"):
        rows = estimate(Setting.of(fit, quantities), list(map(_few_rows, plans)), "series", False)

    # A discrete outcome has fewer distinct quantiles, so the rest of its places are padded.
    counts = np.array([len(own) for own in z])[:, None]
    place = np.arange(counts.max())
    index = counts.cumsum()[:, None] - counts + np.minimum(place, counts - 1)
    used = xr.DataArray(place < counts, dims=("watched", "outcome_point"))
    picked = rows.reset_coords(drop=True).drop_vars("quantity").isel(quantity=used.copy(data=index))
    blanks = {"reliable": False, "reason": ""}
    variables = {
        new: picked[old].where(used, blanks.get(old, np.nan)) for old, new in _RENAMED.items()
    }
    variables |= {
        "prior_z": picked["z"],
        "prior_density": picked["prior_density"],
        "posterior_density": picked["posterior_density"],
        "outcome_z": used.copy(data=np.hstack(z)[index]).where(used),
    }
    described = {name: rows[name].variable for name in ("perturbed", "constraint")}
    coords = {"watched": group["observation"].values[watched], **described}
    return xr.Dataset(variables).assign_coords(coords).rename(point="prior_point"), not_assessed


def _few_rows(plan: Plan) -> Plan:
    """A long vector keeps its pooled row alone, or else its first elements."""
    if len(plan.elements) <= MOST_ELEMENT_ROWS:
        return plan
    kept = MOST_ELEMENT_ROWS if plan.pooled_label is None else 0
    return replace(plan, elements=plan.elements[:kept], labelled=plan.labelled[:kept])


def _densities(outcome: Outcome, position: Ints) -> tuple[Floats, Floats]:
    """Some typical values of one element, and their density (draw, value) at each draw."""
    n = outcome.fit.n_rows
    draws = outcome.draws(np.linspace(0, n - 1, QUANTILE_DRAWS).astype(int), position)
    z = np.unique(np.quantile(draws, LEVELS, method="nearest"))
    [log_density] = outcome.pointwise.log_density(outcome.parameters(position), z[None])
    return z, np.broadcast_to(np.exp(log_density.T), (n, len(z)))
