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


def unseen_share(z: Floats, support: tuple[Floats, Floats], old: LogPrior, new: LogPrior) -> float:
    """From (draw, element) values: what the new prior adds beyond them, summed over elements."""
    line, n = Line(*support, asinh=False), len(z)
    total = 0.0
    with np.errstate(all="ignore"):
        log_ratio = np.nan_to_num(new(z) - old(z), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        top = np.nan_to_num(log_ratio.max(axis=0), neginf=0)
        typical = top + np.log(np.exp(log_ratio - top).mean(axis=0))
        places = line.forward(z)
        if not (finite := np.isfinite(places)).all():
            places = np.where(finite, places, np.median(places, axis=0))
        beyond = _OFFSETS * places.std(axis=0)
        ends = np.split(np.quantile(np.sort(places, axis=0), [*(1 - _REACH), *_REACH], axis=0), 2)
        for side, own in zip((-1, 1), ends, strict=True):

            def on_line(prior: LogPrior, t: Floats, side: int = side) -> Floats:
                density = prior(line.backward(side * t)) + line.log_slope(side * t)
                return np.where(np.isfinite(density), density, -np.inf)

            *edges, last = side * own
            widths = np.diff(edges, axis=0)
            middles = edges[:-1] + widths / 2
            heights = np.log(np.diff(_CELLS)[:, None] / widths) - on_line(old, middles)
            slope = np.nan_to_num(np.diff(heights, axis=0) / np.diff(middles, axis=0))
            likelihood = slope * beyond + _LOG_WIDTHS
            before, after = (
                np.logaddexp.reduce(likelihood + on_line(prior, last + beyond), axis=0)
                for prior in (old, new)
            )
            total += _excess(after - before - typical, n)
    return total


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
