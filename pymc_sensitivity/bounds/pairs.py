"""The priors and quantities of one call."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

import numpy as np

from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.value_change import find_constant
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.compute import Method, evaluates_density
from pymc_sensitivity.influence.density import Density
from pymc_sensitivity.influence.plan import Plan, plan_rows
from pymc_sensitivity.influence.setting import Setting, finite_scores
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.hard_bounds import binding_bounds
from pymc_sensitivity.model.quantities import DEFAULT_ROOM, Quantities, select_quantities
from pymc_sensitivity.results.selection import Coords, Names, as_list
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.convergence import mixing_doubt
from pymc_sensitivity.stats.doubts import Cause, Doubt
from pymc_sensitivity.stats.marginals.base import Marginal

MOST_PRIORS, MOST_PAIRS = 500, 10_000
#: One prior's cells are held for every quantity at once, and so are the quantities' draws.
MOST_QUANTITIES, MOST_VALUES = 400, 10_000_000
#: With no quantities named, large variables are left out to stay near this many pairs.
DEFAULT_PAIRS = 400
POOLED = (
    "its elements changed all together have no exact bound; use what_if for a named family, or "
    "name elements in prior_var_names"
)


@dataclass(frozen=True)
class PriorDraws:
    """The prior of one element, and that element's posterior draws."""

    block: PriorBlock
    element: int
    marginal: Marginal
    #: In the prior's own units, and as its normal scores.
    z: Floats
    scores: Floats
    doubts: tuple[Doubt, ...]

    @classmethod
    def of(cls, fit: Fit, block: PriorBlock, element: int) -> Self:
        chosen = np.array([element])
        marginal, z = block.elements.marginal.take(chosen), block.elements.draws(fit, chosen)
        scores = finite_scores(marginal, z)
        [piled_up] = binding_bounds(fit, block, chosen, z)
        doubts = (
            mixing_doubt(scores, fit.n_chains).at(0).worded(after=" for the prior's variable"),
            Doubt(Cause.SUPPORT, piled_up),
        )
        return cls(block, element, marginal, z[:, 0], scores[:, 0], doubts)


def refuse_constant(fit: Fit, name: str) -> None:
    if find_constant(Nominal(fit), name) is not None:
        raise SensitivityError(
            f"{name!r} is a number in the model, and this call changes the shape of a prior. To "
            f"find the value at which a decision flips, use sweep(idata, {name!r}, decisions=...)."
        )


@dataclass(frozen=True)
class Pairs:
    """Each prior that can be changed alone, with each quantity."""

    fit: Fit
    method: Method
    plans: list[Plan]
    not_assessed: dict[str, str]
    quantities: Quantities
    setting: Setting
    density: Density

    @classmethod
    def choose(
        cls,
        idata: Any,
        model: Any,
        prior_var_names: Names,
        prior_coords: Coords,
        method: Method,
        only: list[str] | None = None,
        **selection: Any,
    ) -> Self:
        """`selection` chooses quantities, which `only` narrows to some variables or labels."""
        if method not in get_args(Method):
            raise SensitivityError(f"method must be one of {get_args(Method)}, not {method!r}.")
        fit = bind(idata, model)
        for name in as_list(prior_var_names):
            if name not in fit.model.named_vars or fit.model[name] in fit.model.data_vars:
                refuse_constant(fit, name)
        method = method if evaluates_density(fit, method) else "series"
        every_plan, not_assessed = plan_rows(fit, prior_var_names, prior_coords, None, 0)
        plans, refused = _changeable(every_plan, named=prior_var_names is not None)
        not_assessed |= refused
        n_priors = sum(len(plan.elements) for plan in plans)
        if not n_priors:
            reasons = "; ".join(f"{name}: {why}" for name, why in not_assessed.items())
            raise SensitivityError(f"None of the chosen priors can be changed ({reasons}).")
        most = min(MOST_QUANTITIES, max(MOST_VALUES // fit.n_rows, 1))
        room = min(max(DEFAULT_PAIRS // n_priors, 4), most)
        quantities = select_quantities(fit, n_priors=DEFAULT_ROOM // room, **selection)
        if only is not None:
            quantities = quantities.take(quantities.named(only))
        n_quantities = len(quantities.elements)
        if n_priors > MOST_PRIORS or n_priors * n_quantities > MOST_PAIRS:
            raise SensitivityError(
                f"{n_priors:,} priors by {n_quantities:,} quantities is past the limit of "
                f"{MOST_PRIORS} priors and {MOST_PAIRS:,} pairs. Choose those that summary ranks "
                "first, with prior_var_names, prior_coords, var_names and coords."
            )
        if n_quantities > most:
            raise SensitivityError(
                f"{n_quantities:,} quantities are too many for bounds; {most:,} fit with these "
                "draws. Choose those that summary ranks first, with var_names and coords."
            )
        with np.errstate(all="ignore"):
            setting = Setting.of(fit, quantities)
        density = Density(setting, every_plan)
        return cls(fit, method, plans, not_assessed, quantities, setting, density)

    @property
    def n_priors(self) -> int:
        return sum(len(plan.elements) for plan in self.plans)

    def priors(self) -> Iterator[PriorDraws]:
        for plan in self.plans:
            for element in plan.elements:
                yield PriorDraws.of(self.fit, plan.block, int(element))


def _changeable(plans: list[Plan], named: bool) -> tuple[list[Plan], dict[str, str]]:
    """The plans whose elements can be changed one at a time, and why the rest cannot."""
    kept, refused = [], {}
    for plan in plans:
        block, name = plan.block, plan.block.variable
        if block.replicates:
            refused[name] = "an implied prior is simulated, so its far tails are unknown"
        elif block.elements.marginal.has_atoms and not block.elements.marginal.discrete:
            refused[name] = "its prior mixes atoms with a density; use what_if"
        else:
            if plan.pooled_label is not None and (block.random_effect or not len(plan.elements)):
                refused[name] = POOLED
            if named or not plan.single_random_effects:
                kept.append(replace(plan, pooled_label=None))
    return kept, refused
