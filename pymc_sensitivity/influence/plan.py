"""Which priors get a row, under which label and constraint."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.estimators.constraints import NAMED, Constraint
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.blocks import Noise, NotAssessed, PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.implied import implied_block
from pymc_sensitivity.model.quantities import known_dims, select_elements
from pymc_sensitivity.results.elements import Grid, Listed
from pymc_sensitivity.results.selection import (
    Coords,
    Element,
    Names,
    Selector,
    as_list,
    match_names,
    owner_of,
)
from pymc_sensitivity.stats.arrays import Ints
from pymc_sensitivity.stats.doubts import joined

Constraints = Mapping[str, str | Constraint | None] | None

_NO_CURVE = "a Potential has no one-dimensional prior to perturb; what_if can change its strength"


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
        block = self.block
        notes = [block.note, fit.notes.get(block.variable, "")]
        role = "element" if self.labelled and self.labelled[0].index else "scalar"
        shared = {
            "prior_variable": block.variable,
            "family": block.family,
            "perturbed": str(block.perturbed),
            "role": "random effect" if self.single_random_effects else role,
            "measure": _measure(block.elements),
            "note": joined(*notes),
        }
        count = len(self.labels)
        rows = {
            "prior": self.labels,
            "prior_index": [json.dumps(element.index) for element in self.labelled],
            **{name: [text] * count for name, text in shared.items()},
        }
        if self.pooled_label is not None and (pool := block.pool) is not None:
            rows["prior_index"].insert(0, "{}")
            rows["role"][0] = "pooled random effect" if block.random_effect else "pooled"
            rows["note"][0] = joined(*notes, pool.note)
            rows["measure"][0] = _measure(pool.noise)
            if block.perturbed == "marginal" and pool.noise.marginal is not block.elements.marginal:
                rows["perturbed"][0] = "noise"
        return rows


def _measure(noise: Noise) -> str:
    return "discrete" if noise.marginal.discrete else "continuous"


def plan_rows(
    fit: Fit,
    prior_var_names: Names,
    prior_coords: Coords,
    constraints: Constraints,
    seed: int,
    priors: Priors | None = None,
) -> tuple[list[Plan], dict[str, str]]:
    """The plans, and the chosen variables that cannot be assessed, with their reasons."""
    priors = priors or Priors(fit.model)
    selector = prior_selector(priors, prior_var_names, prior_coords)
    unplanned = {name: part.reason for name, part in priors.summed_out.items()}
    for name, potential in priors.potentials.items():
        unplanned[name] = _NO_CURVE if potential.role == "prior" else potential.omission
    names = [name for name in selector.variables if name not in unplanned]
    if prior_coords:
        axes = [fit.axes(name) for name in names if name not in fit.missing]
        selector.refuse_unknown_dims(known_dims(fit, axes))
    free = priors.free.keys() & set(names)
    implied = [
        implied_block(
            fit.model,
            name,
            seed,
            select_elements(fit, name, prior_coords, "prior_coords"),
            priors.roles,
        )
        for name in names
        if name not in free
    ]
    usable: dict[str, list[PriorBlock]] = {}
    not_assessed: dict[str, str] = {}
    declared = [block for name in priors.free if name in free for block in priors.blocks(name)]
    for block in [*declared, *implied]:
        if reason := block.reason if isinstance(block, NotAssessed) else _lack(fit, block):
            not_assessed[block.variable] = reason
        elif isinstance(block, PriorBlock):
            usable.setdefault(block.variable, []).append(block)
    plans = [plan for blocks in usable.values() for plan in _plans(fit, blocks, selector)]
    if prior_coords and usable and not plans:
        raise SensitivityError(f"prior_coords={prior_coords!r} leaves no prior.")
    not_assessed |= {name: unplanned[name] for name in selector.variables if name in unplanned}
    _constrain(plans, constraints, not_assessed)
    return plans, not_assessed


def prior_selector(priors: Priors, names: Names, coords: Coords) -> Selector:
    """Choose among the priors. A Deterministic has an implied prior only when named."""
    model = priors.model
    asked = {
        name if name in model.named_vars else owner_of(name, model.named_vars)
        for name in as_list(names)
        if isinstance(name, str)
    }
    derived = [v for v in model.deterministics if v.name in asked]
    potentials = [p.name for p in priors.potentials.values() if p.role == "prior" or p.omission]
    available = [*priors.free, *(v.name for v in derived), *priors.summed_out, *potentials]
    return Selector(available, names, coords=coords, prefix="prior_")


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


def _plans(fit: Fit, blocks: list[PriorBlock], selector: Selector) -> Iterator[Plan]:
    """The plans for the blocks of one variable, but for those of which nothing was chosen."""
    name = blocks[0].variable
    parts = [_elements(fit, block) for block in blocks]
    for block, part, picked in zip(blocks, parts, selector.pick_parts(name, parts), strict=True):
        elements = np.sort(picked)
        if isinstance(part, Grid):
            labelled = part.elements(elements)
        else:
            labels = part.labels(part.size)
            labelled = [Element(name, labels[at], {}) for at in elements]
        pooled = selector.is_whole(name) and block.pool is not None and block.pool.noise.size > 1
        if pooled or labelled:
            yield Plan(block, elements, labelled, name if pooled else None)


def _elements(fit: Fit, block: PriorBlock) -> Grid | Listed:
    if block.labels is not None:
        return Listed(block.labels)
    positions = np.arange(block.elements.size) if block.positions is None else block.positions
    return Grid(block.variable, fit.axes(block.variable), positions)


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
