"""What a prior rule returns: the one-dimensional priors of a variable, ready to perturb."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pytensor.tensor import TensorVariable

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.doubts import joined
from pymc_sensitivity.stats.marginals.base import Marginal

Perturbed = Literal["marginal", "noise", "score", "declared density", "implied marginal"]
_NOT_LEARNED = (
    "the model could not be evaluated away from its draws to see whether it learns a location or "
    "a scale, so neither is held by default"
)


@dataclass(frozen=True)
class Noise:
    """Some functions of the parameters whose one-dimensional priors are fixed and known."""

    size: int
    marginal: Marginal
    #: Posterior draws of the chosen elements, shaped (draw, element), in the marginal's units.
    #: Reads no more of the trace than those elements need.
    draws: Callable[[Fit, slice | Ints], Floats]
    #: All the elements as a vector, from the model's own variables; None with no closed form.
    expression: Callable[[], TensorVariable | None] = lambda: None


class Learned(NamedTuple):
    """Whether the model learns a location that is added to a family, and the family's scale."""

    location: bool = False
    scale: bool = False


@dataclass(frozen=True)
class Form:
    """A family written as an expression of its parents and of standardised noise."""

    noise: TensorVariable
    expression: TensorVariable
    #: False where the expression is only a part of the variable, such as its innovations.
    is_variable: bool = True


@dataclass(frozen=True)
class Pool:
    """Independent, identically distributed noise, to be perturbed all together."""

    noise: Noise
    #: Whether its normal scores are those of the block's elements.
    shares_scores: bool
    #: The whitening convention, if any.
    convention: str = ""
    #: Builds the non-centred form, where the family has a location or a scale.
    form: Callable[[], Form] | None = None
    #: Put off until it is asked for, because it evaluates the model's linear predictors.
    #: It gives None if they cannot be evaluated.
    learn: Callable[[], Learned | None] = Learned

    def learned(self) -> Learned:
        return self.learn() or Learned()

    @property
    def note(self) -> str:
        return joined(self.convention, _NOT_LEARNED if self.learn() is None else "")

    @property
    def learns_location(self) -> bool:
        return self.learned().location

    @property
    def learns_scale(self) -> bool:
        return self.learned().scale


@dataclass(frozen=True)
class PriorBlock:
    """The prior of one variable, or of a part of it.

    A time series has a block for its start and one for its innovations; an LKJ factor has one for
    its standard deviations and one for its correlations.
    """

    variable: str
    #: As a user would write it, such as "Normal(0, 2)" or "Normal(mu, sigma)".
    family: str
    perturbed: Perturbed
    elements: Noise
    pool: Pool | None = None
    #: Whether the elements are random effects, so that the pooled row carries their verdict.
    random_effect: bool = False
    #: (location, scale) such that variable = location + scale * z element by element, with the
    #: z continuous and independent a priori. (0, 1) for a fixed univariate prior.
    affine: tuple[TensorVariable, TensorVariable] | None = None
    #: The flat position in the variable of each element, where that is not 0, 1, 2 and so on.
    positions: Ints | None = None
    #: Whole row labels, where the elements are not elements of the variable itself.
    labels: tuple[str, ...] | None = None
    #: The simulated marginal again, with each of several equal groups of prior draws left out.
    replicates: tuple[Marginal, ...] = ()
    #: Beyond this absolute score a simulated marginal is extrapolated, not estimated.
    simulated_reach: float | None = None
    #: Whether the declared density omits a constant that depends on the variable's parents.
    unnormalised: bool = False
    notes: tuple[str, ...] = ()

    @property
    def note(self) -> str:
        return joined(*self.notes)


@dataclass(frozen=True)
class NotAssessed:
    """A free variable whose prior cannot be perturbed."""

    variable: str
    family: str
    cause: str
    #: What the user can do about it, if anything.
    remedy: str = ""
    #: Whether forward draws still follow the prior, as those of a constant or of imputed data do.
    can_be_drawn: bool = False

    @property
    def reason(self) -> str:
        return joined(self.cause, self.remedy)
