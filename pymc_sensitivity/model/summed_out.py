"""The variables that pymc-extras' `marginalize` has summed or integrated out of a model."""

from collections.abc import Iterable
from typing import Any

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import inner_graph, is_marginalised


def summed_out(variables: Iterable[Variable]) -> dict[str, Any]:
    """By name, the distribution of each variable that was summed out of some others."""
    found = {}
    for op in (v.owner.op for v in variables if v.owner and is_marginalised(v.owner.op)):
        outputs = inner_graph(op).outputs
        found[str(getattr(op, "marginalized_name", outputs[0].name))] = outputs[0]
        found |= summed_out(ancestors(outputs))
    return found


def sharing_a_density(model: pm.Model, variable: Variable) -> list[str]:
    """The variables, this among them, that summing out left with only a joint density."""
    if variable.owner is None or not is_marginalised(variable.owner.op):
        return []
    names = [str(output.name) for output in variable.owner.outputs if output in model.rvs_to_values]
    return names if len(names) > 1 else []


def refuse_joint(model: pm.Model, name: str) -> None:
    """Raises if a variable has no term of its own in the log-density."""
    if joint := sharing_a_density(model, model[name]):
        raise SensitivityError(
            f"Summing out left {' and '.join(joint)} with only a joint density, so the term of "
            f"{name!r} cannot be changed. Fit the alternative, and pass it as (trace, model)."
        )
