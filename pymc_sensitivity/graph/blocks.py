"""What a prior rule returns: the one-dimensional priors of a variable, ready to perturb."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pytensor.tensor import TensorVariable

from pymc_sensitivity.graph.fit import Fit
from pymc_sensitivity.numerics.arrays import Floats, Ints
from pymc_sensitivity.numerics.marginal import Marginal

Perturbed = Literal["marginal", "noise", "score", "declared density", "implied marginal"]


@dataclass(frozen=True)
class Noise:
    """Some functions of the parameters whose one-dimensional priors are fixed and known."""

    size: int
    marginal: Marginal
    #: Posterior draws of the chosen elements, shaped (draw, element), in the marginal's units.
    #: Reads no more of the trace than those elements need.
    draws: Callable[[Fit, slice | Ints], Floats]


@dataclass(frozen=True)
class Pool:
    """Independent, identically distributed noise, to be perturbed all together."""

    noise: Noise
    #: Whether its normal scores are those of the block's elements.
    shares_scores: bool
    #: Whether the model learns a location that is added to the family, and the family's scale.
    learns_location: bool = False
    learns_scale: bool = False
    #: The whitening convention, if any.
    note: str = ""


@dataclass(frozen=True)
class PriorBlock:
    """The prior of one variable."""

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
    #: Labels of the elements, where they are not elements of the variable itself.
    labels: tuple[str, ...] | None = None
    #: How many prior draws the marginal was estimated from, where it is not exact.
    simulated_draws: int | None = None
    note: str = ""


@dataclass(frozen=True)
class NotAssessed:
    """A free variable whose prior cannot be perturbed."""

    variable: str
    family: str
    reason: str
