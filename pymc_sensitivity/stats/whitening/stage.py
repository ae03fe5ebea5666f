"""What the changes of coordinates share."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from pymc_sensitivity.stats.arrays import Floats


class Mapped(NamedTuple):
    """(point, coordinate) values one stage nearer to the density's own coordinates."""

    points: Floats
    #: Up to a constant.
    log_jacobian: Floats | float
    #: From the gradients at `points` to those before the stage, with the Jacobian's own.
    pull_back: Callable[[Floats], Floats]


class Stage(Protocol):
    def forward(self, inner: Floats) -> Mapped: ...

    def inverse(self, outer: Floats) -> Floats: ...


def seen_through(stage: Stage, points: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """Points and their gradients in a stage's inner coordinates."""
    inner = stage.inverse(points)
    return inner, stage.forward(inner).pull_back(gradients)
