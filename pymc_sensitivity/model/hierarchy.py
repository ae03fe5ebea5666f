"""How far above the data each variable of a hierarchy stands."""

from collections import defaultdict

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import sources


def variable_levels(fit: Fit) -> dict[str, int]:
    """The level of each free variable and Deterministic: its longest path down to the data.

    A non-centred effect counts as the stage that it stands for, along with its noise. Any other
    Deterministic is at the lowest level that it is computed from.
    """
    model = fit.model
    noise_of = non_centred_stages(fit)
    stages = {*model.free_RVs, *noise_of}
    children = _children(model, stages)
    informed = informed_by_data(model)
    informed |= {stage for stage, noise in noise_of.items() if noise in informed}

    levels: dict[Variable, int] = dict.fromkeys([*model.observed_RVs, *model.potentials], 0)
    for variable in reversed(model.named_vars.values()):
        if variable in stages:
            # A prediction hangs below its parents without being a stage between them and the data.
            below = [c for c in children[variable] if c in informed or variable not in informed]
            levels[variable] = 1 + max((levels[child] for child in below), default=-1)
            if variable in noise_of.values():
                levels[variable] -= 1
    for variable in model.deterministics:
        inputs = [levels[v] for v in sources([variable], stop=stages) if v in stages]
        levels.setdefault(variable, min(inputs, default=0))
    return {v.name: levels[v] for v in (*model.free_RVs, *model.deterministics)}


def informed_by_data(model: pm.Model) -> set[Variable]:
    """The observed variables, the Potentials, and every free variable above one of them."""
    children = _children(model, set(model.free_RVs))
    informed = {*model.observed_RVs, *model.potentials}
    for variable in reversed(model.free_RVs):
        if not informed.isdisjoint(children[variable]):
            informed.add(variable)
    return informed


def non_centred_stages(fit: Fit) -> dict[Variable, Variable]:
    """Deterministics such as `mu + tau * z`, each with the standard noise that feeds it alone."""
    model = fit.model
    named = {*model.free_RVs, *model.deterministics}
    children = _children(model, named)
    stages: dict[Variable, Variable] = {}
    for noise in reversed(model.free_RVs):
        if len(children[noise]) != 1 or not _is_standard_normal(noise):
            continue
        [stage] = children[noise]
        if stage in model.deterministics and stage not in stages and children[stage]:
            has_parents = len(set(model.free_RVs).intersection(sources([stage]))) > 1
            if has_parents and fit.shape(str(stage.name)) == fit.shape(noise.name):
                stages[stage] = noise
    return stages


def _children(model: pm.Model, nodes: set[Variable]) -> dict[Variable, list[Variable]]:
    children = defaultdict(list)
    for child in (*nodes, *model.observed_RVs, *model.potentials):
        for parent in nodes.intersection(sources(child.owner.inputs if child.owner else [], nodes)):
            children[parent].append(child)
    return children


def _is_standard_normal(variable: Variable) -> bool:
    op = variable.owner.op
    if not isinstance(getattr(op, "core_op", op), pm.Normal):
        return False
    mu, sigma = (constant_value(parameter) for parameter in variable.owner.inputs[-2:])
    return bool(np.all(mu == 0) and np.all(sigma == 1))
