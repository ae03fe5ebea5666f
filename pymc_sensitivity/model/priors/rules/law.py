"""Laws: marginals whose parameters are still expressions of the model's variables.

A law is built from the classes in `stats.marginals`, with a tensor that broadcasts to the
variable's shape wherever an array would go. `bind` turns it into a working marginal.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import is_random, sources
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import joined
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.derived import Scaled
from pymc_sensitivity.stats.marginals.named import shared_if_equal
from pymc_sensitivity.stats.marginals.tails import map_parameters

Law = Any
Shape = tuple[int, ...]


class Declined(Exception):
    """A rule is not sure of a prior. The fields become those of `NotAssessed`."""

    def __init__(self, cause: str, remedy: str = "", can_be_drawn: bool = False) -> None:
        super().__init__(joined(cause, remedy))
        self.cause, self.remedy, self.can_be_drawn = cause, remedy, can_be_drawn


class NoRule(Declined):
    """No rule knows the distribution, though its density may still be integrated."""

    def __init__(self) -> None:
        super().__init__("no rule gives the marginal priors of this multivariate distribution")


class Degenerate(Declined):
    """The prior has all of its mass at one point."""

    def __init__(self) -> None:
        super().__init__("it is a constant", can_be_drawn=True)


class Improper(Declined):
    """The prior has infinite mass."""

    def __init__(self, why: str = "") -> None:
        cause = "the prior is improper, so it has no norm"
        remedy = "what_if can still compare it with another"
        super().__init__(f"{why}: {cause}" if why else cause, remedy)


@dataclass(frozen=True)
class Table:
    """A parameter with one more axis, its last, than the variable has."""

    tensor: TensorVariable


@dataclass(frozen=True)
class Opaque:
    """A law that only the variable as a whole has, built from the draws of some tensors."""

    tensors: tuple[TensorVariable, ...]
    build: Callable[..., Marginal]
    #: Whether the mass of the declared density changes with those tensors.
    unnormalised: bool = False


@dataclass(frozen=True)
class Scope:
    """What a rule may need to know beyond the distribution in hand."""

    #: The model's own random variables. Any other one is a part of the distribution.
    variables: Collection[Variable]
    law_of: Callable[[TensorVariable, "Scope"], Law]
    #: The blocks of a part of a variable, by the rule for that part's distribution.
    blocks: Callable[[Any], list[Any]]
    #: One plausible draw of one of those variables, with a leading axis.
    typical: Callable[[Variable], Floats]

    def law(self, dist: TensorVariable) -> Law:
        """The law of each element of a distribution."""
        return self.law_of(dist, self)

    def is_parameter(self, tensor: Variable) -> bool:
        """Whether a tensor is fixed once the model's variables are."""
        return not any(
            is_random(source) and source not in self.variables
            for source in sources([tensor], stop=self.variables)
        )


def parameters(dist: TensorVariable) -> list[Any]:
    """The parameters of a distribution, in the order in which its operation holds them."""
    return list(dist.owner.op.dist_params(dist.owner))


def real(tensor: Any) -> TensorVariable:
    """In double precision: PyMC 5 stores small constants as int8, which overflows."""
    return pt.as_tensor(tensor).astype("float64")


def scaled(base: Law, location: Any = 0.0, scale: Any = 1.0) -> Law:
    """The law of location + scale * base."""
    if isinstance(base, Scaled):
        location = real(location) + real(scale) * base.location
        scale, base = real(scale) * base.scale, base.base
    return Scaled(base, pt.as_tensor(location), pt.as_tensor(scale))  # type: ignore[arg-type]


def rearranged(law: Law, move: Callable[[Any, int], TensorVariable]) -> Law:
    """Apply `move(tensor, extra_axes)` to every parameter that has an element axis."""

    def leaf(field: Any) -> Any:
        if isinstance(field, Table):
            return Table(move(field.tensor, 1))
        return move(field, 0) if isinstance(field, Variable) else field

    return map_parameters(law, leaf)


def _leaves(law: Law) -> list[Any]:
    found: list[Any] = []
    map_parameters(law, lambda field: found.append(field) or field)  # type: ignore[func-returns-value]
    return found


def tensors_of(law: Law) -> list[TensorVariable]:
    """Every tensor that a law depends on."""
    found: list[Any] = []
    for field in _leaves(law):
        if isinstance(field, Opaque):
            found.extend(field.tensors)
        elif isinstance(field, Table | Variable):
            found.append(field.tensor if isinstance(field, Table) else field)
    return list(dict.fromkeys(found))


def is_elementwise(law: Law) -> bool:
    """Whether each of a law's tensors broadcasts to the variable's shape."""
    return not any(isinstance(field, Opaque | Table) for field in _leaves(law))


def needs_quadrature(law: Law) -> bool:
    """Whether a law is known only by a density."""
    return any(isinstance(field, Opaque) or callable(field) for field in _leaves(law))


def constants_of(law: Law) -> dict[TensorVariable, Floats]:
    """The values of a law's fixed tensors, as a single draw."""
    values = {tensor: constant_value(tensor) for tensor in tensors_of(law)}
    return {tensor: value[None] for tensor, value in values.items() if value is not None}


def bind(law: Law, shape: Shape, values: Mapping[TensorVariable, Floats]) -> Marginal:
    """The marginal of the flattened variable, given draws of each of the law's tensors."""

    def leaf(field: Any) -> Any:
        if isinstance(field, Opaque):
            return field.build(*(values[tensor] for tensor in field.tensors))
        if isinstance(field, Table):
            table = np.moveaxis(values[field.tensor], -1, 0)
            columns = by_element(table.reshape(-1, *table.shape[2:]), shape)
            if (columns == columns[:, :1]).all():
                columns = columns[:, :1]
            return columns if table.shape[1] == 1 else columns.reshape(*table.shape[:2], -1)
        if not isinstance(field, Variable):
            return field
        columns = by_element(values[field], shape)  # type: ignore[index]
        return shared_if_equal(columns[0]) if len(columns) == 1 else columns

    marginal: Marginal = map_parameters(law, leaf)
    if isinstance(marginal, Scaled) and _is(marginal.location, 0) and _is(marginal.scale, 1):
        return marginal.base
    return marginal


def by_element(draws: Floats, shape: Shape) -> Floats:
    """Draws of something that broadcasts to `shape`, as (draw, element) or (draw, 1)."""
    draws = np.asarray(draws, dtype=float)
    if math.prod(draws.shape[1:]) == 1:
        return draws.reshape(-1, 1)
    padded = draws.reshape(len(draws), *(1,) * (len(shape) + 1 - draws.ndim), *draws.shape[1:])
    return np.broadcast_to(padded, (len(draws), *shape)).reshape(len(draws), -1)


def _is(parameter: Floats, number: float) -> bool:
    return parameter.ndim == 0 and bool(parameter == number)


def is_fixed(law: Law) -> bool:
    """Whether a law has no random parents."""
    return len(constants_of(law)) == len(tensors_of(law))
