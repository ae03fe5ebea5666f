"""The ordinary edits of a prior, as log ratios of the edited density to the nominal one."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import ndtri

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.base import Marginal, normal_logpdf

EDITS = (
    "scale halved",
    "scale doubled",
    "moved down",
    "moved up",
    "heavier tails",
    "more mass near lower bound",
    "less mass near lower bound",
    "more mass near upper bound",
    "less mass near upper bound",
    "skewed left",
    "skewed right",
)

Ratios = dict[str, Floats]

_QUARTILE = float(ndtri(0.75))
# A bounded prior whose quartiles are closer than this on the log or logit scale keeps clear of
# its bounds. Doubling its variable would move it by many sds, so it is edited on that scale.
_CONCENTRATED = 1.0
# Degrees of freedom and scale of a Student-t: with the quartiles of N(0, 1), and nearest to it.
_FIXED_TAILS = (3.0, 0.8818)
_FAMILY_TAILS = (8.0, 0.9009)
# A family's edits are mild: chance alone moves a correct family's results by a share of an sd
# however many groups it has, while the shift of a wrong one grows with their number.
_FAMILY_SKEW = 0.07
_TABLE_REACH, _TABLE_STEPS = 16, 512


def element_ratios(z: Floats, marginal: Marginal) -> Iterator[tuple[Ints, Ratios]]:
    """For each set of like elements, their positions and each edit's (draw, element) log ratio."""
    size = z.shape[1]
    if marginal.has_atoms:
        yield np.arange(size), _on_scores(z, marginal)
        return
    with np.errstate(all="ignore"):
        prior = _Prior(marginal, size)
        spread = np.diff(prior.line.forward(prior.quartiles[::2]), axis=0)[0]
    kinds = np.isfinite(prior.lower) + 2 * np.isfinite(prior.upper) + 4 * (spread < _CONCENTRATED)
    kinds[kinds == 0] = 4
    for kind in np.unique(kinds):
        chosen = np.flatnonzero(kinds == kind)
        whole = len(chosen) == size
        edit = _about_median if kind >= 4 else _interval if kind == 3 else _half_line
        with np.errstate(all="ignore"):
            part = prior if whole else _Prior(marginal.take(chosen), len(chosen))
            ratios = edit(part.inside(z if whole else z[:, chosen]), part)
        yield chosen, ratios


class _Prior:
    """Some elements' marginal, and the map of their support on to the whole line."""

    def __init__(self, marginal: Marginal, size: int) -> None:
        self.marginal = marginal
        self.lower, self.upper = (np.broadcast_to(edge, size) for edge in marginal.support)
        self.line = Line(self.lower, self.upper, asinh=False)
        scores = np.repeat([[-_QUARTILE], [0], [_QUARTILE]], size, axis=1)
        self.quartiles = marginal.value(scores)
        self.bounded = bool(np.isfinite([self.lower, self.upper]).any())

    def inside(self, z: Floats) -> Floats:
        """Move draws that were rounded onto a bound to the nearest draw that was not."""
        if not self.bounded:
            return z
        within = (z > self.lower) & (z < self.upper)
        if within.all():
            return z
        least = z.min(axis=0, where=within, initial=np.inf)
        return np.clip(z, least, z.max(axis=0, where=within, initial=-np.inf))

    def logpdf(self, x: Floats) -> Floats:
        """The log-density on the line."""
        if not self.bounded:
            return self.marginal.logpdf(x)
        return self.marginal.logpdf(self.line.backward(x)) + self.line.log_slope(x)


def _student_ratio(score: Floats, freedom: float, scale: float) -> Floats:
    squares = score * score
    return np.asarray(squares / 2 - (freedom + 1) / 2 * np.log1p(squares / (freedom * scale**2)))


def _about_median(z: Floats, prior: _Prior) -> Ratios:
    x = prior.line.forward(z)
    low, median, high = prior.line.forward(prior.quartiles)
    step, nominal = (high - low) / 2, prior.logpdf(x)
    return {
        "scale halved": prior.logpdf(2 * x - median) - nominal,
        "scale doubled": prior.logpdf((x + median) / 2) - nominal,
        "moved down": prior.logpdf(x + step) - nominal,
        "moved up": prior.logpdf(x - step) - nominal,
        "heavier tails": _student_ratio(prior.marginal.score(z), *_FIXED_TAILS),
    }


def _near_bound(side: str, log_gap: Floats, push: Floats | float = 0.5) -> Ratios:
    return {
        f"more mass near {side} bound": -log_gap / 2,
        f"less mass near {side} bound": push * log_gap,
    }


def _half_line(z: Floats, prior: _Prior) -> Ratios:
    side, edge = ("lower", prior.lower) if np.isfinite(prior.lower[0]) else ("upper", prior.upper)
    logpdf, gap = prior.marginal.logpdf, z - edge
    nominal = logpdf(z)
    # The usual rival of such a prior vanishes at the bound, as Gamma(2) does beside Exponential.
    near = logpdf(edge + np.array([[1e-3], [1e-4]]) * (prior.quartiles[1] - edge))
    flat_at_bound = np.abs(near[0] - near[1]) < 0.1
    return {
        "scale halved": logpdf(edge + 2 * gap) - nominal,
        "scale doubled": logpdf(edge + gap / 2) - nominal,
        **_near_bound(side, np.log(np.abs(gap)), np.where(flat_at_bound, 1, 0.5)),
    }


def _interval(z: Floats, prior: _Prior) -> Ratios:
    above, below = np.log(z - prior.lower), np.log(prior.upper - z)
    wider = prior.marginal.logpdf((z + prior.quartiles[1]) / 2) - prior.marginal.logpdf(z)
    return {
        # A true halving would empty the ends of the interval. This one thins the tails that
        # doubling fills, and so leaves a uniform prior alone.
        "scale halved": -2 * np.maximum(wider, 0),
        "scale doubled": wider,
        **_near_bound("lower", above),
        **_near_bound("upper", below),
    }


def _on_scores(z: Floats, marginal: Marginal) -> Ratios:
    """The edits of a normal prior, applied to each value's normal score so that atoms stay put."""
    score = marginal.score(z)
    moves = {"moved down": -_QUARTILE * score, "moved up": _QUARTILE * score}
    lower, upper = marginal.support
    if marginal.discrete and np.all(upper - lower == 1):
        return moves
    return {"scale halved": -1.5 * score * score, "scale doubled": 0.375 * score * score, **moves}


def family_ratios(
    chunks: Iterable[Floats],
    marginal: Marginal,
    *,
    hold_mean: bool,
    hold_variance: bool,
    hold_quartiles: bool,
) -> Ratios:
    """The (draw,) log ratios of changes to the shape of a whole family."""
    score = np.arange(-_TABLE_REACH * _TABLE_STEPS, _TABLE_REACH * _TABLE_STEPS + 1) / _TABLE_STEPS
    shapes = family_shapes(score, marginal, hold_mean, hold_variance, hold_quartiles)
    # One look-up fetches both shapes.
    table = (shapes[0] + 1j * shapes[1]).astype(np.complex64)
    total: Floats = np.zeros(1, complex)
    for z in chunks:
        position = np.multiply(marginal.score(z), _TABLE_STEPS, dtype=np.float32)
        position += _TABLE_REACH * _TABLE_STEPS + 0.5
        spoilt = np.isnan(position.sum(axis=1))
        np.fmin(np.fmax(position, 0, out=position), len(table) - 1, out=position)
        total = total + np.where(spoilt, np.nan, table.take(position.astype(np.intp)).sum(axis=1))
    return {"heavier tails": total.real, "skewed left": -total.imag, "skewed right": total.imag}


def family_shapes(
    score: Floats, marginal: Marginal, hold_mean: bool, hold_variance: bool, hold_quartiles: bool
) -> Floats:
    """Log ratios for heavier tails and for right skew, on an even grid of normal scores.

    Holding the location or scale removes whatever the model's own location or scale would absorb,
    so that an edit does not merely rename them. For a normal family that holds the mean or the
    variance to first order.
    """
    mass = np.exp(normal_logpdf(score))
    mass /= mass.sum()

    def without(shapes: Floats, moves: Floats, held: Floats) -> Floats:
        held = (held - (held @ mass)[:, None]) * mass
        amounts = np.linalg.lstsq(held @ moves.T, held @ shapes.T, rcond=None)[0]
        return np.asarray(shapes - amounts.T @ moves)

    skew = _FAMILY_SKEW * score**3 / (1 + (score / 4) ** 2)
    powers = np.stack([score, score * score])
    shapes = without(np.stack([_student_ratio(score, *_FAMILY_TAILS), skew]), powers, powers)
    if not (hold_mean or hold_variance or hold_quartiles):
        return shapes
    moves = _location_and_scale(score, marginal)
    if hold_quartiles:
        return without(shapes, moves, np.stack([score < -_QUARTILE, score < _QUARTILE]) * 1.0)
    moves = moves[[hold_mean, hold_variance]]
    return without(shapes, moves, moves)


def _location_and_scale(score: Floats, marginal: Marginal) -> Floats:
    """How the log-density changes under a small shift and a small stretch, at each score."""
    lower, upper = (bool(np.isfinite(edge).any()) for edge in marginal.support)
    if lower and upper:
        return np.stack([score, score * score])
    knots = np.linspace(-7, 7, 281)
    with np.errstate(all="ignore"):
        z = marginal.value(knots[:, None])[:, :1]
        slope = np.gradient(marginal.logpdf(z)[:, 0], z[:, 0])
        moves = np.stack([knots if lower or upper else slope, z[:, 0] * slope])
    known = np.isfinite(moves).all(axis=0)
    moves = moves[:, known] / np.abs(moves[:, known & (np.abs(knots) < 2)]).max(axis=1)[:, None]
    return np.stack([np.interp(score, knots[known], move) for move in moves])
