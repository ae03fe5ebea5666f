"""Which priors get a row, under which label and constraint."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.estimators.constraints import NAMED, Constraint
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.blocks import NotAssessed, PriorBlock
from pymc_sensitivity.model.priors.catalogue import prior_blocks
from pymc_sensitivity.model.priors.implied import implied_block
from pymc_sensitivity.model.quantities import select_elements
from pymc_sensitivity.results.selection import Coords, Element, Names, as_list, match_names
from pymc_sensitivity.stats.arrays import Ints

Constraints = Mapping[str, str | Constraint | None] | None


@dataclass
class Plan:
    """The rows of one block: its pooled row, if it has one, and then the chosen elements."""

    block: PriorBlock
    #: Positions among the block's elements, and their labels.
    elements: Ints
    labelled: list[Element]
    pooled_label: str | None
    #: By label. A pooled row that the user did not name holds what the model learns.
    constraints: dict[str, Constraint | None] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        pooled = [] if self.pooled_label is None else [self.pooled_label]
        return pooled + [element.label for element in self.labelled]

    @property
    def first_element(self) -> int:
        """The row of the first element."""
        return int(self.pooled_label is not None)

    @property
    def elements_are_pool(self) -> bool:
        """Whether the chosen elements' scores are exactly those of the pool."""
        pool = self.block.pool
        return pool is not None and pool.shares_scores and len(self.elements) == pool.noise.size

    @property
    def single_random_effects(self) -> bool:
        """Whether the pooled row carries the elements' verdict."""
        return self.block.random_effect and self.pooled_label is not None

    def pooled_constraint(self) -> Constraint | None:
        if self.pooled_label in self.constraints:
            return self.constraints[self.pooled_label]
        assert self.block.pool is not None
        moments = tuple(m for m, held in enumerate(self.block.pool.learned(), 1) if held)
        return Constraint(moments=moments) if moments else None

    def descriptions(self, fit: Fit) -> dict[str, list[str]]:
        """The text coordinates that the model alone decides."""
        block, k, pooled = self.block, len(self.elements), self.pooled_label is not None
        notes = [block.note, fit.notes.get(block.variable, "")]
        role = "element" if self.labelled and self.labelled[0].index else "scalar"
        rows = {
            "prior": self.labels,
            "prior_variable": [block.variable] * (pooled + k),
            "prior_index": ["{}"] * pooled + [json.dumps(e.index) for e in self.labelled],
            "family": [block.family] * (pooled + k),
            "perturbed": [str(block.perturbed)] * (pooled + k),
            "role": ["pooled random effect" if block.random_effect else "pooled"] * pooled
            + ["random effect" if self.single_random_effects else role] * k,
            "measure": ["discrete" if block.elements.marginal.discrete else "continuous"]
            * (pooled + k),
            "note": ["; ".join(filter(None, notes))] * (pooled + k),
        }
        if pooled and (pool := block.pool) is not None:
            rows["note"][0] = "; ".join(filter(None, [*notes, pool.note]))
            rows["measure"][0] = "discrete" if pool.noise.marginal.discrete else "continuous"
            if block.perturbed == "marginal" and pool.noise.marginal is not block.elements.marginal:
                rows["perturbed"][0] = "noise"
        return rows


def plan_rows(
    fit: Fit, prior_var_names: Names, prior_coords: Coords, constraints: Constraints, seed: int
) -> tuple[list[Plan], dict[str, str]]:
    """The plans, and the chosen variables that cannot be assessed, with their reasons."""
    plans: list[Plan] = []
    not_assessed: dict[str, str] = {}
    names, single = _chosen(fit, prior_var_names)
    _refuse_unknown_dims(fit, names, prior_coords)
    free = [name for name in names if fit.model[name] in fit.model.free_RVs]
    implied = [
        implied_block(fit.model, name, seed, select_elements(fit, name, prior_coords))
        for name in names
        if name not in free
    ]
    for block in [*(prior_blocks(fit.model, free) if free else []), *implied]:
        if reason := block.reason if isinstance(block, NotAssessed) else _lack(fit, block):
            not_assessed[block.variable] = reason
        elif isinstance(block, PriorBlock):
            plans.append(_plan(fit, block, prior_coords, single.get(block.variable)))
    plans = [plan for plan in plans if plan.labels]
    match_names(
        [label for labels in single.values() for label in labels] or None,
        [label for plan in plans for label in plan.labels],
        argument="prior_var_names",
    )
    _constrain(plans, constraints, not_assessed)
    return plans, not_assessed


def _chosen(fit: Fit, asked: Names) -> tuple[list[str], dict[str, list[str]]]:
    """The variables, and the labels of those that were asked for by element only."""
    free = [rv.name for rv in fit.model.free_RVs]
    if asked is None:
        return free, {}
    listed = as_list(asked)
    whole = {name for name in listed if isinstance(name, str)}
    single: dict[str, list[str]] = {}
    for position, name in enumerate(listed):
        variable = str(name).partition("[")[0]
        if name in whole and name not in fit.model.named_vars and variable in fit.model.named_vars:
            single.setdefault(variable, []).append(name)
            listed[position] = variable
    # A Deterministic has an implied prior only when it is named.
    derived = [v.name for v in fit.model.deterministics if v.name in whole or v.name in single]
    names = match_names(listed, free + derived, argument="prior_var_names")
    return names, {name: labels for name, labels in single.items() if name not in whole}


def _refuse_unknown_dims(fit: Fit, names: list[str], coords: Coords) -> None:
    if coords:
        known = [dim for name in names if name not in fit.missing for dim, _ in fit.axes(name)]
        match_names(list(coords), [*dict.fromkeys(known)], argument="prior_coords")


def _lack(fit: Fit, block: PriorBlock) -> str:
    """Why the trace cannot give a block's draws, or ""."""
    if block.variable in fit.missing:
        return fit.missing[block.variable]
    if fit.missing:
        try:
            block.elements.draws(fit, slice(1))
        except SensitivityError:
            return f"its prior depends on a variable that the trace lacks: {', '.join(fit.missing)}"
    return ""


def _plan(fit: Fit, block: PriorBlock, coords: Coords, only: list[str] | None) -> Plan:
    name, size = block.variable, block.elements.size
    if block.labels is None:
        positions = np.arange(size) if block.positions is None else block.positions
        every = fit.elements(name)
        labelled = [every[position] for position in positions]
        wanted = np.isin(positions, select_elements(fit, name, coords))
    else:
        labelled = [Element(name, label, {}) for label in block.labels]
        wanted = np.ones(size, bool)
    pooled_label = None
    if only is not None:
        wanted &= np.isin([element.label for element in labelled], only)
    elif block.pool is not None and block.pool.noise.size > 1:
        pooled_label = name
    elements = np.flatnonzero(wanted)
    return Plan(block, elements, [labelled[e] for e in elements], pooled_label)


def _constrain(plans: list[Plan], constraints: Constraints, not_assessed: dict[str, str]) -> None:
    if constraints is None:
        return
    if not isinstance(constraints, Mapping):
        raise SensitivityError('constraints maps variables to what they keep: {"a": "quartiles"}.')
    owners = {label: (plan, label) for plan in plans for label in plan.labels}
    for plan in plans:
        if plan.block.elements.size == 1:
            owners.setdefault(plan.block.variable, (plan, plan.labels[0]))
    for name, wanted in constraints.items():
        if name in not_assessed:
            raise SensitivityError(f"constraints: {name!r} is not assessed: {not_assessed[name]}.")
        if name not in owners and (own := [p for p in plans if p.block.variable == name]):
            raise SensitivityError(
                f"constraints: {name!r} has no pooled row. Name one of its elements, such as "
                f"{own[0].labels[0]!r}."
            )
        match_names([name], list(owners), argument="constraints")
        plan, label = owners[name]
        plan.constraints[label] = _constraint(name, wanted)


def _constraint(name: str, wanted: Any) -> Constraint | None:
    if wanted is None or isinstance(wanted, Constraint):
        return wanted
    if isinstance(wanted, str) and wanted in NAMED:
        return NAMED[wanted]
    raise SensitivityError(
        f'constraints[{name!r}] is {wanted!r}. Use "quartiles", "moments", None or a Constraint.'
    )
