"""Another expression for a Potential."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Variable

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.new_prior import call_by_name
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.term_change import TermChange
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.graph import (
    as_plain,
    is_random,
    lower_dims,
    rebuild,
    sources,
    stand_ins,
)
from pymc_sensitivity.model.log_density import observed_values
from pymc_sensitivity.model.stabilize import stabilize


class NewPotential(TermChange):
    replaced = "potential"

    def __init__(self, nominal: Nominal, name: str, given: Any, earlier: Sequence[Change]) -> None:
        super().__init__(nominal, name, earlier)
        model, variables = nominal.model, nominal.priors.variables
        expression = given
        if not isinstance(given, Variable):
            expression = call_by_name(given, name, model.named_vars, model)[0]
        expression = nominal.fit.own(expression)
        read = sources([expression], stop=variables) if isinstance(expression, Variable) else None
        if read is None or any(is_random(v) and v not in variables for v in read):
            raise SensitivityError(
                f"The Potential {name!r} takes an expression of this model's variables, such as "
                "pm.logp(pm.Normal.dist(), x); a number, which multiplies it; or None."
            )
        self._reads = sorted(str(v.name) for v in read if v in variables)
        cut, restore = stand_ins(model.free_RVs)
        detached = rebuild([as_plain(expression)], cut | observed_values(model))
        [self.after] = rebuild(stabilize(lower_dims(detached)), restore)
        self.ratio = self.after.sum() - self.before.sum()
        self.unnormalised = f"the Potential {name} is not known to be normalised"

    def __str__(self) -> str:
        return f"{self.key} = another function of {', '.join(self._reads) or 'no variable'}"
