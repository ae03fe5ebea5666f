"""How much of a posterior under another prior may lie beyond the last draw.

Pareto k describes the weights that were seen. Here the likelihood is carried on past the last draw
at the slope that it had before it, and the two priors, which are known everywhere, do the rest.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.base import Marginal

#: From (n, element) values to log-densities, each up to a constant.
LogPrior = Callable[[Floats], Floats]

# The slope is read between two cells of the draws, which end at these probabilities.
_CELLS = np.array([0.8, 0.95, 0.995])
_REACH = np.append(_CELLS, 1)
# In posterior sds past the last draw.
_OFFSETS = np.append(0, np.geomspace(0.01, 40, 40))[:, None]
_LOG_WIDTHS = np.log(np.gradient(_OFFSETS, axis=0))


class Beyond:
    """The likelihood past both ends of some (draw, element) values, for any number of priors."""

    def __init__(self, z: Floats, support: tuple[Floats, Floats], old: LogPrior) -> None:
        line, self._n = Line(*support, asinh=False), len(z)
        sides = np.array([-1, 1])[:, None, None]
        with np.errstate(all="ignore"):
            places = line.forward(z)
            if not (finite := np.isfinite(places)).all():
                places = np.where(finite, places, np.median(places, axis=0))
            ordered = np.sort(places.T, axis=1)
            ranks, every = np.array([1 - _REACH, _REACH]) * (len(z) - 1), np.arange(len(z))
            # (side, point, element), increasing outwards.
            ends = sides * np.stack([np.interp(ranks, every, own) for own in ordered], axis=-1)
            beyond, widths = _OFFSETS * ordered.std(axis=1), np.diff(ends[:, :-1], axis=1)
            middles = ends[:, :-2] + widths / 2
            places = sides * np.hstack([middles, ends[:, -1:] + beyond])
            self._log_slopes = line.log_slope(places)
            #: (point, element): the draws, and then the further values at which priors are needed.
            self.points = np.vstack([z, *line.backward(places)])
            #: The old prior there.
            self.old = old(self.points)
            in_cells, past = self._on_line(self.old)
            heights = np.log(np.diff(_CELLS)[:, None] / widths) - in_cells
            slope = np.nan_to_num(np.diff(heights, axis=1) / np.diff(middles, axis=1))
            self._likelihood = slope * beyond + _LOG_WIDTHS
            self._before = np.logaddexp.reduce(self._likelihood + past, axis=1)

    def _on_line(self, prior: Floats) -> tuple[Floats, Floats]:
        """(side, point, element) log-densities in the cells' middles, and past the draws."""
        density = prior[self._n :].reshape(self._log_slopes.shape) + self._log_slopes
        density = np.where(np.isfinite(density), density, -np.inf)
        return density[:, : -len(_OFFSETS)], density[:, -len(_OFFSETS) :]

    def share(self, new: Floats) -> float:
        """What a prior with this log-density at the `points` adds, summed over elements."""
        with np.errstate(all="ignore"):
            log_ratio = (new[: self._n] - self.old[: self._n]).T.copy()
            log_ratio[~np.isfinite(log_ratio)] = -np.inf
            top = np.nan_to_num(log_ratio.max(axis=1), neginf=0)
            typical = top + np.log(np.exp(log_ratio - top[:, None]).mean(axis=1))
            after = np.logaddexp.reduce(self._likelihood + self._on_line(new)[1], axis=1)
            return _excess(after - self._before - typical, self._n)


def unseen_share(z: Floats, support: tuple[Floats, Floats], old: LogPrior, new: LogPrior) -> float:
    """From (draw, element) values: what the new prior adds beyond them, summed over elements."""
    beyond = Beyond(z, support, old)
    with np.errstate(all="ignore"):
        return beyond.share(new(beyond.points))


def unseen_discrete_share(z: Floats, old: Marginal, new: Marginal) -> float:
    """`unseen_share` for whole numbers, with a likelihood that is flat beyond the draws."""
    with np.errstate(all="ignore"):
        typical = logsumexp(new.logpdf(z) - old.logpdf(z), axis=0) - np.log(len(z))
        ends = (z.min(axis=0, keepdims=True) - 1, z.max(axis=0, keepdims=True))
        return sum(
            _excess(new.log_tails(end)[side] - old.log_tails(end)[side] - typical, len(z))
            for side, end in enumerate(ends)
        )


def _excess(log_weight: Floats, n: int) -> float:
    """About one part in n of the nominal posterior lies beyond the last of n draws."""
    return float(np.fmax(np.expm1(log_weight), 0).sum() / n)
