"""The adaptive series estimator: ever finer bases on the cells of one row.

It serves pooled and constrained rows, and any row for which Hermite functions are too coarse. A
function of the score is a vector over cells, times the root of their prior mass, so that the
prior's inner product is the ordinary one.
"""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate, pairwise
from operator import add

import numpy as np
from scipy.interpolate import BSpline

from pymc_sensitivity.influence.estimators.cells import INNER_CELLS, Cells
from pymc_sensitivity.influence.estimators.constraints import Correction
from pymc_sensitivity.influence.estimators.expansion import (
    CURVE_POINTS,
    Coefficients,
    InfluenceEstimates,
    SumOfSquares,
    curves,
    rests_on_tail,
    too_coarse,
)
from pymc_sensitivity.influence.estimators.hermite import PAIRS, HermiteBasis
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.batch_moments import BatchMoments

#: Intervals of the cubic splines on the rungs between Hermite functions and single cells.
SPLINE_INTERVALS = (24, 96)
#: A rung is climbed when it adds this share of the squared norm, beyond Monte Carlo error.
WORTHWHILE = 0.003
_SLOW = 0.02
# The fourth powers of coefficients up to this size, and their sums, fit in single precision.
_LARGEST_SINGLE = 1e6

#: From (cell, term) functions of the score to better (batch, term, column) coefficients of them.
Sharpen = Callable[[Floats], Coefficients]


def cell_coefficients(means: Floats, cells: Cells, correction: Correction | None) -> Floats:
    """Turn (batch, cell, column) covariances with the cells' indicators into coefficients."""
    # The cells run along memory, since NumPy is slow over a short last axis.
    coefficients = np.multiply(means.mT, cells.mass**-0.5, order="C").mT
    if correction is not None:
        coefficients[..., 1:] = correction.apply(coefficients[..., 1:])
    return np.asarray(coefficients)


def needs_splines(fine: Floats, cells: Cells, spread: BatchMoments) -> bool:
    """Whether the cells hold energy that Hermite functions miss, as they would a comb."""
    smooth, rest = map(SumOfSquares.of, _split(fine, _hermite_functions(cells, spread)))
    return bool(rest.exceeds(WORTHWHILE * smooth.value).any())


def _split(fine: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """The coefficients of (cell, term) functions, and what those leave in each cell."""
    flat, n = fine.mT.reshape(-1, len(basis)), len(fine)
    if max(flat.max(), -flat.min()) < _LARGEST_SINGLE:
        flat, basis = flat.astype(np.float32), basis.astype(np.float32)
    projected = flat @ basis
    rest = projected @ basis.T
    np.subtract(flat, rest, out=rest)
    projected = projected.astype(float, copy=False)
    return projected.reshape(n, -1, basis.shape[1]).mT, rest.reshape(n, -1, len(basis)).mT


def adaptive_estimates(
    fine: Floats,
    cells: Cells,
    spread: BatchMoments,
    correction: Correction | None = None,
    sharpen: Sharpen | None = None,
) -> InfluenceEstimates:
    """Climb, for each column of the (batch, cell, column) coefficients, as far as it gains."""
    root_mass = np.sqrt(cells.mass)[:, None]
    base, rungs = _nested_bases(cells, spread, correction)
    basis = np.hstack([*base, *rungs])
    projected, rest = _split(fine, basis)
    frame = Coefficients(projected)
    if sharpen is not None:
        frame = _sharpened(projected, np.hstack(base), rungs[0], root_mass, correction, sharpen)

    sizes = [block.shape[1] for block in (*base, *rungs)]
    blocks = [
        SumOfSquares.of(*frame.terms(slice(*ends)))
        for ends in pairwise(accumulate(sizes, initial=0))
    ]
    blocks.append(SumOfSquares.of(rest))
    used = _climb(blocks, len(base))
    energy = reduce(add, (block.where(keep) for block, keep in zip(blocks, used, strict=True)))
    halves = SumOfSquares.of(cells.contrasts(fine))
    norm, norm_mcse = energy.root(_left_over([*blocks, halves], used.sum(axis=0) - 1, len(base)))

    shrinkage = np.where(used, [block.shrinkage for block in blocks], np.nan)
    # The rungs that no column has climbed add nothing to any curve.
    drawn = slice(int(used[:-1].any(axis=1) @ sizes))
    weights = np.repeat(shrinkage[:-1], sizes, axis=0)[drawn]
    basis, frame = basis[:, drawn], frame.terms(drawn)
    low, high = spread.curve_range[:, 0]
    points = cells.points(low, high, CURVE_POINTS)
    at_points = basis.T @ _interpolation(cells, points)
    shrunk = basis @ (frame.by_batch.mean(axis=0) * np.nan_to_num(weights))
    if used[-1].any():
        shrunk += rest.mean(axis=0) * np.nan_to_num(shrinkage[-1])
        frame = frame.followed_by(rest)
        weights = np.vstack([weights, np.tile(shrinkage[-1], (len(cells), 1))])
        # Single cells are too noisy to draw, so a curve takes their averages around each point.
        at_points = np.vstack([at_points, _box_averages(cells, points) * root_mass])
    curve, curve_mcse = curves(Coefficients.stacked([frame]), weights[..., None], at_points[None])

    squares = shrunk**2
    beyond = (cells.middles < spread.reach[0]) | (cells.middles > spread.reach[1])
    in_tail = rests_on_tail(squares[beyond].sum(axis=0), squares.sum(axis=0), energy)
    unresolved = too_coarse(halves, energy)
    flags = (in_tail, unresolved, used[len(base)] & blocks[len(base)].exceeds(_SLOW * energy.value))
    return InfluenceEstimates.one_row(norm, norm_mcse, *flags, points, curve[0], curve_mcse[0])


def _sharpened(
    coefficients: Floats,
    base: Floats,
    rung: Floats,
    root_mass: Floats,
    correction: Correction | None,
    sharpen: Sharpen,
) -> Coefficients:
    """Improve the base's coefficients, and the first rung's where it plainly holds signal.

    Control variates have a little bias on rough functions, which must not pass for signal.
    """
    n_base, n_both = base.shape[1], base.shape[1] + rung.shape[1]
    total = SumOfSquares.of(coefficients[:, :n_base]).value
    signal = SumOfSquares.of(coefficients[:, n_base:n_both]).exceeds(WORTHWHILE * total)
    functions = np.hstack([base, rung]) if signal.any() else base
    wanted = (np.arange(functions.shape[1]) < n_base)[:, None] | signal
    if correction is not None:
        functions = correction.transpose(functions)
        wanted[:, 0] = False  # The density ratio takes no constraint.
    sharp = sharpen(functions / root_mass)
    assert sharp.bias is not None
    improved, bias = coefficients.copy(), np.zeros((len(sharp.bias), *coefficients.shape[1:]))
    np.copyto(improved[:, : len(wanted)], sharp.by_batch, where=wanted)
    np.copyto(bias[:, : len(wanted)], sharp.bias, where=wanted)
    return Coefficients(improved, bias)


def _climb(blocks: list[SumOfSquares], n_base: int) -> Bools:
    """(block, column): the base, and every rung up to the highest that gains."""
    so_far = np.cumsum([block.value for block in blocks], axis=0)
    gains = [np.ones(so_far.shape[1], bool)] * n_base
    for position in range(n_base, len(blocks)):
        # Where the terms below fall off slowly, as for a jump, less evidence is enough.
        slow = blocks[position - 1].exceeds(_SLOW * so_far[position - 1], errors=1)
        errors = np.where(slow & gains[-1], 1, 3) if position < len(blocks) - 1 else 4.5
        gains.append(blocks[position].exceeds(WORTHWHILE * so_far[position], errors))
    return np.logical_or.accumulate(gains[::-1])[::-1]


def _left_over(blocks: list[SumOfSquares], top: Ints, n_base: int) -> Floats:
    """The energy above each column's `top` block: what the next shows, and its own decay allows."""
    own = np.choose(top, [np.maximum(block.value, 0) for block in blocks[:-1]])
    above = np.choose(top, [np.maximum(block.value, 0) + block.error for block in blocks[1:]])
    # The energy of a jump falls fourfold from rung to rung; that of anything smoother, faster.
    return np.asarray(np.minimum(np.where(top < n_base, own, own / 3), above))


def _hermite_functions(cells: Cells, spread: BatchMoments) -> Floats:
    values = HermiteBasis.matching(spread)(cells.middles[:, None])[..., 0].T
    return np.linalg.qr(np.nan_to_num(values * np.sqrt(cells.mass)[:, None], posinf=0, neginf=0))[0]


def _nested_bases(
    cells: Cells, spread: BatchMoments, correction: Correction | None
) -> tuple[list[Floats], list[Floats]]:
    """Blocks B whose B Bᵀ project on orthogonal subspaces: those always used, and the rungs."""
    root_mass = np.sqrt(cells.mass)[:, None]
    hermite = _hermite_functions(cells, spread)
    # A constraint's own functions have jumps and long tails, which no smooth basis would span.
    # They come after the Hermite functions: before them, each pair would be nearly dependent.
    own = [] if correction is None else [correction.directions, correction.summaries]
    extra = np.hstack([root_mass, *own])
    inner = cells.inner_edges
    clamped = np.clip(cells.middles, inner[0], inner[-1])
    rungs = [
        BSpline.design_matrix(
            clamped, np.pad(inner[:: INNER_CELLS // intervals], 3, "edge"), 3
        ).toarray()
        * root_mass
        for intervals in SPLINE_INTERVALS
    ]
    blocks: list[Floats] = []
    for functions in (extra, *rungs):
        done = np.hstack([hermite, *blocks])
        new = functions / np.maximum(np.linalg.norm(functions, axis=0), 1e-300)
        new -= done @ (done.T @ new)
        sizes, axes = np.linalg.eigh(new.T @ new)
        kept = sizes > 1e-6
        # Turning back to the functions' own axes keeps rounding error from choosing among them.
        new = new @ (axes[:, kept] / np.sqrt(sizes[kept]) @ axes[:, kept].T)
        # Scaling up a small remainder scales up its rounding error, block after block.
        blocks.append(new - done @ (done.T @ new))
    pairs = [hermite[:, terms] for terms in PAIRS]
    # The last pair stays last, since it tells whether to climb.
    return [*pairs[:-1], blocks[0], pairs[-1]], blocks[1:]


def _interpolation(cells: Cells, points: Floats) -> Floats:
    """(cell, point) weights that read a function off at the points."""
    position = np.interp(points, cells.middles, np.arange(len(cells)))
    hats = np.maximum(1 - np.abs(np.arange(len(cells))[:, None] - position), 0)
    return np.asarray(hats / np.sqrt(cells.mass)[:, None])


def _box_averages(cells: Cells, points: Floats) -> Floats:
    nearest = np.searchsorted((points[1:] + points[:-1]) / 2, cells.middles)
    member = nearest[:, None] == np.arange(len(points))
    member[(cells.middles < points[0]) | (cells.middles > points[-1])] = False
    return np.asarray(member / np.maximum(cells.mass @ member, np.finfo(float).tiny))
