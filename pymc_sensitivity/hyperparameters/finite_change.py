"""Small finite changes of a constant, on the same draws: they check a gradient, or replace it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.monte_carlo import jackknife_error
from pymc_sensitivity.stats.thresholds import CONTRADICTION, FEWEST_CROSSING, GRADIENT_TOLERANCE

#: The share of the posterior's mass that the widest change moves. Many draws then cross any jump.
MOST_MOVED = 0.4
#: Less than this share is rounding error.
NOTHING_MOVED = 1e-12
_FEWEST_CHANGES, _MOST_CHANGES = 4, 7
# How far the search for the widest change goes, in doublings and in halvings of the first guess.
_MOST_DOUBLINGS, _MOST_HALVINGS = 12, 30


@dataclass(frozen=True)
class FiniteChange:
    """What adding `size` to a constant, and taking it away, do to the density of each draw."""

    size: float
    #: Log ratios to the nominal density, less their median. None where the constant is invalid.
    up: Floats | None
    down: Floats | None

    @classmethod
    def of(cls, log_ratio: Callable[[float], Floats], size: float) -> "FiniteChange":
        return cls(size, _centred(log_ratio(size)), _centred(log_ratio(-size)))

    @property
    def kept(self) -> tuple[Floats, Floats]:
        """How much of each draw's mass stays where it is, on the way up and on the way down."""
        if self.up is None or self.down is None:
            raise SensitivityError("no small change of it in both directions is valid")
        return np.exp(np.minimum(self.up, 0)), np.exp(np.minimum(self.down, 0))

    @property
    def moved(self) -> float:
        """The share of the posterior's mass that the two directions move."""
        if self.up is None or self.down is None:
            return np.inf
        shares = softmax([self.up, self.down], axis=1)
        return float(np.abs(shares - 1 / len(self.up)).sum() / 2)

    @property
    def score(self) -> Floats:
        """Tends to the slope of the log-density, and holds at a jump or an edge too.

        The mass that a rise lets in may lie where no draw is, but it mirrors what a fall shuts out.
        """
        up, down = self.kept
        return (up - down) / self.size

    @property
    def carriers(self) -> float:
        """The effective number of draws that the change affects; 0 if it affects none."""
        sizes = np.abs(self.score)
        return float(sizes.sum() ** 2 / (sizes @ sizes)) if sizes.any() else 0.0

    def follows(self, slope: Floats) -> bool:
        """Whether a gradient predicts this change in every draw."""
        if self.up is None or self.down is None:
            return False
        change = (self.up - self.down) / 2
        missed = np.std(change - self.size * slope)
        return bool(missed <= GRADIENT_TOLERANCE * np.std(change) + 1e-9)


def _centred(log_ratio: Floats) -> Floats | None:
    finite = np.isfinite(log_ratio)
    if not finite.any():
        return None
    return np.where(finite, log_ratio - np.median(log_ratio[finite]), -np.inf)


def small_change(log_ratio: Callable[[float], Floats], size: float) -> FiniteChange:
    """A change of this size, or the largest below it that is valid and leaves most mass alone."""
    for halvings in range(_MOST_HALVINGS):
        change = FiniteChange.of(log_ratio, size / 2**halvings)
        if change.moved <= MOST_MOVED:
            return change
    raise SensitivityError("the smallest change of it is invalid, or makes the density jump")


def narrowing_changes(log_ratio: Callable[[float], Floats], size: float) -> list[FiniteChange]:
    """Changes that halve in turn, from the widest that is still small for this posterior."""
    first = widest = small_change(log_ratio, size)
    for _ in range(_MOST_DOUBLINGS):
        if (wider := FiniteChange.of(log_ratio, 2 * widest.size)).moved > MOST_MOVED:
            break
        widest = wider
    # Where no size moves any mass, the posterior gives no scale to go by.
    widest = widest if widest.moved > NOTHING_MOVED else first
    changes = [widest]
    while len(changes) < _MOST_CHANGES:
        narrower = FiniteChange.of(log_ratio, changes[-1].size / 2)
        if len(changes) >= _FEWEST_CHANGES and 0 < narrower.carriers < FEWEST_CROSSING:
            break
        changes.append(narrower)
    return changes


def limit(slopes: list[Floats]) -> Floats:
    """The derivative, its noise and its bias, from replicates of slopes over changes that halve.

    Each two are extrapolated to no change. The widest pair that no narrower one contradicts has
    the least noise, and the pair before it, with four times the bias, shows what bias is left.
    """
    pairs = [2 * narrow - wide for wide, narrow in pairwise(slopes)]
    found = np.full((3, *pairs[0].shape[1:]), np.nan)
    for at in reversed(range(1, len(pairs))):
        gaps = [pairs[at] - narrower for narrower in pairs[at + 1 :]]
        agrees = [np.abs(gap[0]) <= CONTRADICTION * jackknife_error(gap[1:]) for gap in gaps]
        stands = np.all(agrees, axis=0)
        drift = pairs[at - 1] - pairs[at]
        # Where the slope plainly still drifts, its bias may shrink as slowly as the change.
        bias = drift[0] / np.where(np.abs(drift[0]) > 2 * jackknife_error(drift[1:]), 1, 3)
        found = np.where(stands, [pairs[at][0], jackknife_error(pairs[at][1:]), abs(bias)], found)
    return found
