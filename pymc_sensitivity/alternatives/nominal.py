"""What the changes to one fit need to know of its model. Each thing is found once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.draws import ALL, Selection
from pymc_sensitivity.model.posterior import Posterior, log_density_at
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.named_constants import Hyperparameters
from pymc_sensitivity.model.summed_out import refuse_joint
from pymc_sensitivity.results.elements import Axes, Grid
from pymc_sensitivity.results.names import not_among

_PROBES, _FARTHEST_PROBE = 256, 6.0
_LISTED_LABELS = 200


class Nominal:
    """Share one among many changes, and they share their compiled graphs too."""

    def __init__(self, fit: Fit, priors: Priors | None = None) -> None:
        self.fit, self.model, self.priors = fit, fit.model, priors or Priors(fit.model)
        #: Log ratios that take a change's numbers as inputs, under keys of that kind's choosing.
        self.graphs: dict[Any, Any] = {}

    def term(self, name: str) -> TensorVariable:
        """The elementwise log-density of a variable or a Potential."""
        if not self.fit.has_density:
            raise SensitivityError(
                f"The term of {name!r} cannot be changed, as the model's density cannot be "
                "evaluated. Fit the alternative, and pass it as (trace, model)."
            )
        refuse_joint(self.model, name)
        return self.fit.log_terms([name])[name]

    @cached_property
    def constants(self) -> Hyperparameters:
        return Hyperparameters(self.fit)

    @cached_property
    def probes(self) -> Fit:
        """Points in and far around the posterior, at which to look for a term's hard bounds."""
        fit, rng = self.fit, np.random.default_rng(0)
        posterior, rows = Posterior(fit), rng.integers(fit.n_rows, size=_PROBES)
        centre = posterior.draws.mean(axis=0)
        stretch = rng.uniform(1, _FARTHEST_PROBE, (_PROBES, 1)) * rng.choice([-1, 1], (_PROBES, 1))
        probes = posterior.draws_at(centre + stretch * (posterior.draws[rows] - centre), rows)
        for name in posterior.held:
            if "int" in self.model[name].type.dtype:
                drawn = probes.read(self.model[name])
                # Each element takes another's value, or one a little beyond it.
                steps = rng.permuted(drawn, axis=0) + rng.integers(-2, 3, drawn.shape)
                allowed = log_density_at(probes.with_values({name: steps}, ALL), [name]) > -np.inf
                steps[~allowed] = drawn[~allowed]
                probes = probes.with_values({name: steps}, ALL)
        return probes


@dataclass(frozen=True)
class _SameInEveryDraw:
    value: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def read(self, rows: Selection = ALL, elements: Selection = ALL) -> NDArray[Any]:
        return self.value.reshape(1, -1)[:, elements]


def with_inputs(fit: Fit, values: Mapping[Variable, NDArray[Any]]) -> Fit:
    """A Fit that can evaluate graphs with these further inputs, and compiles each graph once."""
    return fit.storing({variable: _SameInEveryDraw(x) for variable, x in values.items()})


def position_of(key: str, name: str, axes: Axes) -> int:
    """The flat position of an element such as "y[7]"."""
    grid = Grid(name, axes)
    if not len(found := grid.find(key)):
        raise SensitivityError(f"alternatives: {not_among(key, grid.labels(_LISTED_LABELS))}")
    return int(found[0])
