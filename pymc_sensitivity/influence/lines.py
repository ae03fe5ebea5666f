"""Lines through the draws along which the conditional estimator moves them."""

from collections.abc import Callable

import numpy as np

from pymc_sensitivity.influence.estimators.lattice import UNFOLLOWED, UNMOVED, Lines, Visit
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.posterior import Posterior
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.marginals.base import normal_logpdf

#: The columns of the estimators at moved draws; NaN for those that cannot be recomputed.
ColumnsAt = Callable[[Fit], Floats]
_PROBES = 24


def element_line(
    posterior: Posterior, block: PriorBlock, element: int, columns: Floats, at: ColumnsAt
) -> Lines | None:
    """Move one element, and the rest along their regression on it. None if nothing can move.

    Along its own axis a correlated parameter has a narrow conditional, which reaches no tail.
    """
    chosen, marginal = np.array([element]), block.elements.marginal.take(np.array([element]))
    draws = posterior.draws
    scores = marginal.score(block.elements.draws(posterior.fit, chosen))
    if not draws.shape[1] or marginal.has_atoms or not np.isfinite(scores).all():
        return None
    slopes = (scores - scores.mean())[:, 0] @ draws / (len(draws) * scores.var())
    correlation = np.abs(np.nan_to_num(slopes * scores.std() / draws.std(axis=0)))
    slot = posterior.scored.get(block.variable) if block.affine else None
    lead = int(correlation.argmax()) if slot is None else slot.start + element
    # Slopes that are only noise would narrow the conditional in a large model.
    threshold = min(6 / np.sqrt(len(draws)), 0.25)
    if correlation[lead] <= threshold:
        return None
    direction = np.where(correlation > threshold, slopes, 0)
    axes, along = np.flatnonzero(direction), posterior.along(direction)

    def visit(rows: Ints, distance: Floats) -> Visit:
        points = draws[rows]
        points[:, axes] += distance * direction[axes]
        moved, log_density = along(points, rows)
        at_points = (
            marginal.score(block.elements.draws(moved, chosen))
            if slot is None
            else points[:, [lead]]
        )
        return Visit(log_density[:, None], at_points, at(moved))

    followed = np.isfinite(at(posterior.fit.with_values({}, np.arange(2)))).all(axis=0)
    owners = np.where(followed, 0, UNFOLLOWED)
    owners[0] = UNMOVED
    return Lines(scores, draws[:, [lead]] / direction[lead], columns, owners, visit)


def family_lines(
    posterior: Posterior, block: PriorBlock, elements: Ints, columns: Floats, at: ColumnsAt
) -> Lines | None:
    """Move many elements at once along their axes. None unless no term of the density has two."""
    if not block.affine or block.variable not in posterior.scored:
        return None
    axes = posterior.scored[block.variable].start + elements
    draws = posterior.draws

    def move(rows: Ints, distance: Floats) -> tuple[Floats, Floats, Floats]:
        points = draws[rows]
        points[:, axes] += distance
        moved, terms = posterior.visit(points, rows)
        return terms, at(moved), points[:, axes]

    term_owners, column_owners = _owners(move, draws[:, axes])
    if (term_owners == UNFOLLOWED).any():
        return None
    order = np.flatnonzero(term_owners >= 0)
    order = order[np.argsort(term_owners[order], kind="stable")]
    having, starts = np.unique(term_owners[order], return_index=True)

    def visit(rows: Ints, distance: Floats) -> Visit:
        terms, moved_columns, scores = move(rows, distance)
        log_density = normal_logpdf(scores)
        if len(order):
            log_density[:, having] += np.add.reduceat(terms[:, order], starts, axis=1)
        return Visit(log_density, scores, moved_columns)

    return Lines(draws[:, axes], draws[:, axes], columns, column_owners, visit)


def _owners(
    move: Callable[[Ints, Floats], tuple[Floats, Floats, Floats]], scores: Floats
) -> list[Ints]:
    """The one element that changes each term, and each column.

    Elements are moved by the bits of their positions. What depends on just one changes with either
    the set or the clear half for every bit, and so spells that element's position.
    """
    n, k = scores.shape
    rows = np.linspace(0, n - 1, _PROBES).astype(int)
    # Both ways, near and far, so that an indicator is seen to change too.
    nudges = np.resize([1, -1, 6, -6], _PROBES)[:, None] * scores.std(axis=0)
    still = move(rows, 0 * nudges)[:2]

    def changes(moving: Bools) -> list[Bools]:
        after = move(rows, nudges * moving)[:2]
        return [~np.isclose(a, b, 1e-11, 0).all(axis=0) for a, b in zip(after, still, strict=True)]

    bits = (np.arange(k) >> np.arange(max(k - 1, 1).bit_length())[:, None]) & 1 == 1
    probes = [(changes(bit), changes(~bit)) for bit in bits]
    owners = []
    for kind in range(2):
        with_set, with_clear = (np.array([p[half][kind] for p in probes]) for half in range(2))
        position = (1 << np.arange(len(bits))) @ with_set
        single = (with_set != with_clear).all(axis=0) & (position < k)
        touched = (with_set | with_clear).any(axis=0)
        owners.append(np.select([~touched, single], [UNMOVED, position], UNFOLLOWED))
    return owners
