"""One change to a model. An alternative is any number of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.doubts import Doubt

if TYPE_CHECKING:
    from pymc_sensitivity.alternatives.edited_model import ModelEditor


@dataclass(frozen=True)
class Weighing:
    """What a change makes of each draw."""

    #: (draw,) log of the changed density over the nominal one.
    log_weights: Floats
    #: (draw,) the sum of each independent factor's ratio, less one. Its covariance with a quantity
    #: is the slope of that quantity's mean as the change is mixed in. NaN if that means nothing.
    direction: Floats | float = np.nan

    def __add__(self, other: "Weighing") -> "Weighing":
        with np.errstate(invalid="ignore"):
            return Weighing(self.log_weights + other.log_weights, self.direction + other.direction)


@dataclass(frozen=True)
class Simulated:
    """What is uncertain about a change whose ratio was estimated from prior draws."""

    key: str
    #: (replicate, draw): a factor on each draw's weight, with one group of those left out.
    factors: Floats
    #: (draw,) whether the ratio is extrapolated there.
    beyond: Bools


class Change(ABC):
    """A kind of change needs only `log_ratio`, and then can be reweighted, moved and refitted."""

    #: What is changed, as the user would name it.
    key: str
    #: What kind of thing that is, for the result's `replaced`.
    replaced: str
    #: The free variables whose prior is changed.
    variables: tuple[str, ...] = ()
    #: Why the ratio of the two normalising constants is no Bayes factor; empty if it is one.
    unnormalised: str = ""
    #: Whether both densities are positive in the same places. If not, override `edit`.
    keeps_support: bool = True
    #: The new value of any `pm.Data`.
    data: Mapping[Variable, Floats] = {}
    #: The observed variables and Potentials that become other functions of the free variables.
    redefines: tuple[str, ...] = ()
    #: The free variables whose priors it takes as given.
    rests_on: frozenset[str] = frozenset()

    @abstractmethod
    def __str__(self) -> str:
        """Such as "tau ~ HalfNormal(1)"."""

    def originals(self) -> list[str]:
        """What the nominal model has in its place, such as "tau ~ HalfCauchy(5)", if it can say."""
        return []

    @abstractmethod
    def log_ratio(self) -> TensorVariable:
        """Log of the changed density over the nominal one, from the model's own variables."""

    def weigh(self, fit: Fit) -> Weighing:
        """At any draws of the nominal model."""
        return Weighing(np.broadcast_to(fit.evaluate([self.log_ratio().sum()])[0], fit.n_rows))

    def completed(self, fit: Fit) -> Fit:
        """The Fit, with draws of any parameters that the change adds to the model."""
        return fit

    def doubts(self) -> tuple[Doubt, ...]:
        """Why the nominal draws cannot speak for the change, whatever their weights."""
        return ()

    def unseen_share(self, fit: Fit) -> float:
        """How much of the changed posterior may lie beyond the draws; NaN if that is not known."""
        return np.nan

    def simulated(self, fit: Fit | None) -> Simulated | None:
        """At some draws, or else at the nominal ones. None if the ratio is exact."""
        return None

    def edit(self, editor: "ModelEditor") -> None:
        """Make the change in a copy of the model."""
        editor.add_term(self.log_ratio())

    def curves(self) -> dict[str, Any]:
        """By title, the densities that `plot_what_if` draws."""
        return {}
