"""A known function of a prior's noise as a PyTensor graph, by way of a smooth table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.interpolate import CubicHermiteSpline

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.priors.blocks import Noise, PriorBlock
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.base import Marginal

# Knots are evenly spaced in asinh of the distance from the draws, out to 80,000 of their sds.
_REACH, _STEPS = 12, 128
# Past this a ratio has too few digits to be added to a log-density, so it is continued flat.
_LARGEST_RATIO = 1e9
_MOST_INTEGERS = 100_000


class NoClosedForm(SensitivityError):
    """A change of some noise cannot be written into a density, for moving or for a refit."""

    def __init__(self, variable: str) -> None:
        self.cause = f"the normal scores of {variable} have no closed form"
        self.remedy = (
            f"give what_if another distribution for {variable}, as a function of any parents"
        )
        super().__init__(f"{self.cause}; {self.remedy}")


def noise_expression(block: PriorBlock, noise: Noise) -> TensorVariable:
    """All of a block's noise as a vector, from the model's own variables."""
    censored = noise.marginal.has_atoms and not noise.marginal.discrete
    if censored or (expression := noise.expression()) is None:
        raise NoClosedForm(block.variable)
    return expression


@dataclass(frozen=True)
class Table:
    """A function of some continuous noise, as cubic pieces on the noise's unconstrained line."""

    #: (element,), in sds from the middle of the draws.
    places: TensorVariable
    size: int
    #: (4, piece), from the cubic term down.
    pieces: Floats

    @classmethod
    def of(
        cls,
        function: Callable[[Floats], Floats],
        noise: Any,
        size: int,
        marginal: Marginal,
        draws: Floats,
    ) -> Self:
        """From the noise as a vector, and the (draw, element) values of some of it."""
        lower, upper = (float(np.ravel(edge)[0]) for edge in marginal.support)
        line = Line(np.array(lower), np.array(upper), asinh=False)
        on_line = line.forward(draws[:: draws.shape[1]])
        low, centre, high = np.quantile(on_line[np.isfinite(on_line)], [0.16, 0.5, 0.84])
        sd, knots = (high - low) / 2 or 1.0, np.arange(-_REACH * _STEPS, _REACH * _STEPS + 1)
        with np.errstate(all="ignore"):
            z = line.backward(centre + sd * np.sinh(knots / _STEPS))
            values = function(z[:, None])[:, 0]
        known = (np.abs(values) < _LARGEST_RATIO) & (z > lower) & (z < upper)
        if not known.any():
            raise SensitivityError("the edited prior has no density near the draws")
        values = np.interp(knots, knots[known], values[known])
        slopes = np.gradient(values)
        slopes[2:-2] = (8 * (values[3:-1] - values[1:-3]) - (values[4:] - values[:-4])) / 12
        if np.isfinite([lower, upper]).any():
            above = pt.log(noise - lower) if np.isfinite(lower) else 0
            noise = above - pt.log(upper - noise) if np.isfinite(upper) else above
        pieces = CubicHermiteSpline(knots, values, slopes).c
        return cls((noise - centre) / sd, size, pieces)


def summed_tables(tables: Sequence[Table]) -> TensorVariable:
    """(table,) each function summed over its elements, in one look-up for all."""
    owner = np.repeat(np.arange(len(tables)), [table.size for table in tables])
    count = 2 * _REACH * _STEPS
    places = pt.concatenate([table.places for table in tables]) if tables[1:] else tables[0].places
    position = pt.clip(pt.arcsinh(places) * _STEPS + count / 2, 0, count - 1e-6)
    # A NaN must not become an index.
    piece = pt.clip(position.astype("int64"), 0, count - 1)
    part, index = position - piece, piece + owner * count
    cubic, *others = map(pt.as_tensor, np.hstack([table.pieces for table in tables]))
    values = cubic[index]
    for coefficient in others:
        values = values * part + coefficient[index]
    return values @ np.eye(len(tables))[owner]  # type: ignore[no-any-return]


def summed_over_integers(
    function: Callable[[Floats], Floats], noise: Any, marginal: Marginal, draws: Floats
) -> TensorVariable:
    """The like of a `Table` for whole numbers."""
    ends = marginal.value(np.array([[-16.0], [16.0]]))[:, 0]
    low, high = np.clip(ends, *(np.median(draws) + np.array([-0.5, 0.5]) * _MOST_INTEGERS))
    values = function(np.arange(int(low), int(high) + 1, dtype=float)[:, None])[:, 0]
    index = pt.clip(noise.astype("int64") - int(low), 0, len(values) - 1)
    return pt.as_tensor(values)[index].sum()  # type: ignore[no-any-return]
