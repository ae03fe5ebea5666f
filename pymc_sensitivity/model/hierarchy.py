"""How far above the data each variable of a hierarchy stands."""

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.priors.declared import children_of
from pymc_sensitivity.model.priors.random_effects import non_centred_stages


def variable_levels(fit: Fit) -> dict[str, int]:
    """The level of each free variable and Deterministic: its longest path down to the data.

    A non-centred effect counts as the stage that it stands for, along with its noise. Any other
    Deterministic is at the lowest level that it is computed from.
    """
    model = fit.model
    noise_of = non_centred_stages(fit)
    stages = {*model.free_RVs, *noise_of}
    children = children_of(model, stages)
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
    children = children_of(model, set(model.free_RVs))
    informed = {*model.observed_RVs, *model.potentials}
    for variable in reversed(model.free_RVs):
        if not informed.isdisjoint(children[variable]):
            informed.add(variable)
    return informed
