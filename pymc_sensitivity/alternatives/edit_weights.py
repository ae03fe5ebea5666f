"""The ordinary edits of a prior, as log ratios of the edited density to the nominal one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.base import Marginal, normal_logpdf
from pymc_sensitivity.stats.unseen import Beyond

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
    "log spread halved",
    "log spread doubled",
    "narrowed",
    "widened",
)
#: The edits that add weight far from the prior's centre.
WIDENING = ("scale doubled", "log spread doubled", "widened", "heavier tails")

Ratios = dict[str, Floats]

_QUARTILE = float(ndtri(0.75))
# A bounded prior whose quartiles are closer than this on the log or logit scale keeps clear of
# its bounds. Doubling its variable would move it by many sds, so it is edited on that scale.
_CONCENTRATED = 1.0
# Degrees of freedom and scale of a Student-t: with the quartiles of N(0, 1), and nearest to it.
FIXED_TAILS = (3.0, 0.8818)
FAMILY_TAILS = (8.0, 0.9009)
# Thickened tails stay within this, in logs, of the prior's own or a Student-t's, whichever is the
# heavier. A family that is not normal is thickened only up to this score.
_MOST_THICKENING, _THICKENED_SCORES = 0.5, 4.0
# A power of the distance from a bound fades beyond the prior's first or last decile where it would
# leave less than this exponent to a tail, and so a prior that is improper or nearly so.
_LEAST_EXPONENT, _DECILE = 0.25, float(ndtri(0.9))
# A family's edits are mild: chance alone moves a correct family's results by a share of an sd
# however many groups it has, while the shift of a wrong one grows with their number.
_FAMILY_SKEW = 0.07
#: At second order an edit does rename the family's scale, by a shift that grows as the root of the
#: number of effects. Past this many the edits are milder, so that it grows no further. Convention.
LARGE_FAMILY = 50
_TABLE_REACH, _TABLE_STEPS = 16, 512
_HELD_SCORES = 7


class Held(NamedTuple):
    """What the edits of a family's shape leave as it is."""

    mean: bool = False
    variance: bool = False
    quartiles: bool = False


@dataclass(frozen=True)
class EditablePrior:
    """The prior of one element, or the one that many share."""

    marginal: Marginal
    #: Given for a family, whose edits are of its shape.
    held: Held | None = None
    #: How many elements share it.
    size: int = 1

    def ratios(self, z: Floats) -> Ratios:
        """Each edit's log ratio at (n, element) values."""
        if self.held is None:
            return next(element_ratios(z, self.marginal))[1]
        with np.errstate(all="ignore"):
            return _named_shapes(*self._shapes.at(self.marginal.score(z)))

    def summed_ratios(self, chunks: Iterable[Floats]) -> Ratios:
        """Each edit's (draw,) log ratio, from (draw, element) chunks that are read once."""
        if self.held is not None:
            return _named_shapes(*self._shapes.summed(map(self.marginal.score, chunks)))
        totals: Ratios = {}
        for z in chunks:
            for edit, ratio in self.ratios(z).items():
                with np.errstate(invalid="ignore"):
                    totals[edit] = totals.get(edit, 0) + ratio.sum(axis=1)
        return totals

    def unseen_shares(self, z: Floats) -> Callable[[str], float]:
        """From an edit to what it adds beyond the draws of some of the elements.

        A family's is that of one element: each is a small part of what the rest learn from it.
        """
        old, factor = self.marginal, (self.size if self.held is None else 1) / z.shape[1]
        if old.has_atoms:
            return lambda edit: factor * self._unseen_atoms(z, edit)
        beyond = Beyond(z, old.support, old.logpdf)
        ratios = self.ratios(beyond.points)

        def share(edit: str) -> float:
            with np.errstate(invalid="ignore"):
                return factor * beyond.share(beyond.old + ratios[edit])

        return share

    def unseen_share(self, z: Floats, edit: str) -> float:
        return self.unseen_shares(z)(edit)

    def _unseen_atoms(self, z: Floats, edit: str) -> float:
        """With a likelihood that is flat beyond the draws, on a grid of the prior's scores."""
        scores = np.linspace(-_HELD_SCORES, _HELD_SCORES, 141)[:, None]
        grid = self.marginal.value(scores)
        typical = np.exp(self.ratios(z)[edit]).mean(axis=0)
        weights, mass = np.exp(self.ratios(grid)[edit]) / typical, np.exp(normal_logpdf(scores))
        with np.errstate(invalid="ignore"):
            beyond = np.array([grid < z.min(axis=0), grid > z.max(axis=0)]) * mass
            excess = (beyond * weights).sum(axis=1) / beyond.sum(axis=1) - 1
        return float(np.fmax(excess, 0).sum() / len(z))

    @cached_property
    def _shapes(self) -> "FamilyShapes":
        assert self.held is not None
        return FamilyShapes(self.marginal, self.held, self.size)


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
    kinds[kinds == 0] = 4  # The whole line. Bounded and concentrated priors come after it.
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


def _student(x: Floats, freedom: float, scale: float) -> Floats:
    """The log-density less its peak."""
    return np.asarray(-(freedom + 1) / 2 * np.log1p(x * x / (freedom * scale**2)))


def _student_ratio(score: Floats, freedom: float, scale: float) -> Floats:
    return score * score / 2 + _student(score, freedom, scale)


def _about_median(z: Floats, prior: _Prior) -> Ratios:
    x = prior.line.forward(z)
    low, median, high = prior.line.forward(prior.quartiles)
    step, nominal = (high - low) / 2, prior.logpdf(x)
    sd = step / _QUARTILE
    student = _student((x - median) / sd, *FIXED_TAILS) - np.log(sd * np.sqrt(2 * np.pi))
    heaviest = np.maximum(student - nominal, 0) + _MOST_THICKENING
    spread = "log spread" if prior.bounded else "scale"
    return {
        f"{spread} halved": prior.logpdf(2 * x - median) - nominal,
        f"{spread} doubled": prior.logpdf((x + median) / 2) - nominal,
        "moved down": prior.logpdf(x + step) - nominal,
        "moved up": prior.logpdf(x - step) - nominal,
        "heavier tails": np.fmin(_student_ratio(prior.marginal.score(z), *FIXED_TAILS), heaviest),
    }


def _near_bound(z: Floats, prior: _Prior, side: str, alone: bool) -> Ratios:
    edge, inwards = (prior.lower, 1) if side == "lower" else (prior.upper, -1)
    gap, marginal = inwards * (z - edge), prior.marginal
    probes = edge + np.array([[1e-4], [1e-3], [1e3], [1e4]]) * (prior.quartiles[1] - edge)
    near, _, far = np.diff(marginal.logpdf(probes), axis=0) / np.log(10)

    def decile(score: float) -> Floats:
        return np.abs(marginal.value(np.full((1, len(edge)), inwards * score)) - edge)

    # The usual rival of a prior that is flat at its one bound vanishes there, as Gamma(2) does.
    push = np.where(alone & (np.abs(near) < 0.04), 1, 0.5)
    more, less = -np.log(gap) / 2, push * np.log(gap)
    if (steep := near + 0.5 < _LEAST_EXPONENT).any():
        more = np.where(steep, -np.log(gap + decile(-_DECILE)) / 2, more)
    if (heavy := alone & (-far - 1 - push < _LEAST_EXPONENT)).any():
        less = np.where(heavy, less - push * np.log1p(gap / decile(_DECILE)), less)
    return {f"more mass near {side} bound": more, f"less mass near {side} bound": less}


def _half_line(z: Floats, prior: _Prior) -> Ratios:
    side, edge = ("lower", prior.lower) if np.isfinite(prior.lower[0]) else ("upper", prior.upper)
    logpdf, gap = prior.marginal.logpdf, z - edge
    nominal = logpdf(z)
    return {
        "scale halved": logpdf(edge + 2 * gap) - nominal,
        "scale doubled": logpdf(edge + gap / 2) - nominal,
        **_near_bound(z, prior, side, alone=True),
    }


def _interval(z: Floats, prior: _Prior) -> Ratios:
    wider = prior.marginal.logpdf((z + prior.quartiles[1]) / 2) - prior.marginal.logpdf(z)
    return {
        # A true halving would empty the ends of the interval. This one thins the tails that
        # doubling fills, and so leaves a uniform prior alone.
        "narrowed": -2 * np.maximum(wider, 0),
        "scale doubled": wider,
        **_near_bound(z, prior, "lower", alone=False),
        **_near_bound(z, prior, "upper", alone=False),
    }


def _on_scores(z: Floats, marginal: Marginal) -> Ratios:
    """The edits of a normal prior, applied to each value's normal score so that atoms stay put."""
    score = marginal.score(z)
    moves = {"moved down": -_QUARTILE * score, "moved up": _QUARTILE * score}
    lower, upper = marginal.support
    if marginal.discrete and np.all(upper - lower == 1):
        return moves
    return {"narrowed": -1.5 * score * score, "widened": 0.375 * score * score, **moves}


def _named_shapes(tails: Floats, skew: Floats) -> Ratios:
    return {"heavier tails": tails, "skewed left": -skew, "skewed right": skew}


class FamilyShapes:
    """Log ratios for heavier tails and for right skew, as functions of the normal score.

    Holding the location or scale removes whatever the model's own location or scale would absorb,
    so that an edit does not merely rename them. For a normal family that holds the mean or the
    variance to first order.
    """

    def __init__(self, marginal: Marginal, held: Held, size: int = 1) -> None:
        self._strength = min(LARGE_FAMILY / size, 1) ** 0.25
        probes = np.array([[0.0], [1.0], [3.0]])
        steps = np.diff(marginal.value(probes)[:, 0])
        self._reach = np.inf if np.isclose(steps[1] / steps[0], 2) else _THICKENED_SCORES
        self._knots = score = np.linspace(-_HELD_SCORES, _HELD_SCORES, 2801)
        mass = np.exp(normal_logpdf(score))
        mass /= mass.sum()

        def without(shapes: Floats, moves: Floats, held: Floats) -> Floats:
            held = (held - (held @ mass)[:, None]) * mass
            amounts = np.linalg.lstsq(held @ moves.T, held @ shapes.T, rcond=None)[0]
            return np.asarray(shapes - amounts.T @ moves)

        powers = np.stack([score, score * score])
        shapes = without(self._raw(score), powers, powers)
        if held.quartiles:
            below = np.stack([score < -_QUARTILE, score < _QUARTILE]) * 1.0
            shapes = without(shapes, _location_and_scale(score, marginal), below)
        elif any(held):
            moves = _location_and_scale(score, marginal)[[held.mean, held.variance]]
            shapes = without(shapes, moves, moves)
        self._removed = self._raw(score) - shapes

    def _raw(self, score: Floats) -> Floats:
        tails = _student_ratio(np.clip(score, -self._reach, self._reach), *FAMILY_TAILS)
        squares = score * score
        return self._strength * np.stack(
            [tails, _FAMILY_SKEW * score * squares / (1 + squares / 16)]
        )

    def at(self, score: Floats) -> Floats:
        """The two shapes along a new first axis."""
        # The knots are evenly spaced, which spares a search for each score.
        last = len(self._knots) - 1
        position = np.clip((score / _HELD_SCORES + 1) * (last / 2), 0, last)
        below = np.fmin(position, last - 1).astype(np.intp)
        low, high = (self._removed.take(below + step, axis=1) for step in (0, 1))
        return np.asarray(self._raw(score) - (low + (position - below) * (high - low)))

    def summed(self, scores: Iterable[Floats]) -> tuple[Floats, Floats]:
        """Their sums over the elements of (draw, element) chunks, from a table."""
        middle = _TABLE_REACH * _TABLE_STEPS
        tails, skew = self.at(np.arange(-middle, middle + 1) / _TABLE_STEPS)
        # One look-up fetches both shapes.
        table = (tails + 1j * skew).astype(np.complex64)
        total: Floats = np.zeros(1, complex)
        for score in scores:
            position = np.multiply(score, _TABLE_STEPS, dtype=np.float32)
            position += middle + 0.5
            spoilt = np.isnan(position.sum(axis=1))
            np.fmin(np.fmax(position, 0, out=position), len(table) - 1, out=position)
            sums = table.take(position.astype(np.intp)).sum(axis=1)
            total = total + np.where(spoilt, np.nan, sums)
        return total.real, total.imag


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
