"""Filling one prior's cells from the model's density along a line through each draw."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_sensitivity.bounds.integrands import Integrands
from pymc_sensitivity.bounds.pairs import Pairs, PriorDraws
from pymc_sensitivity.bounds.partition import Partition
from pymc_sensitivity.influence.estimators.lattice import Lines, Visit
from pymc_sensitivity.influence.lines import element_line
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.posterior import TERM_WORK
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.thresholds import STRAY_ERRORS, STRAY_SDS

FEWEST_MOVED, _MOST_MOVED = 256, 2048


@dataclass(frozen=True)
class LineCost:
    """What lines cost, in terms of the density."""

    #: For one draw and one cell.
    terms: int
    n_draws: int

    def of_draw(self, partition: Partition) -> int:
        return len(partition) * self.terms

    def affordable(self, partition: Partition, budget: float) -> int:
        """How many draws can be moved along their lines: none, if too few."""
        if budget == np.inf:
            return self.n_draws
        most = min(self.n_draws, _MOST_MOVED, int(budget / self.of_draw(partition)))
        return most if most >= min(self.n_draws, FEWEST_MOVED) else 0


def line_cost(pairs: Pairs, prior: PriorDraws) -> LineCost:
    return LineCost(_terms(pairs) * (1 if prior.block.affine else 3), pairs.fit.n_rows)


def _terms(pairs: Pairs) -> int:
    return pairs.density.cost + pairs.quantities.work // TERM_WORK + 20


def lines_through(
    pairs: Pairs, prior: PriorDraws, integrands: Integrands, wanted: list[int]
) -> Lines | None:
    """Lines that carry the wanted integrands, if the element can be moved alone."""
    kept = [0, *(1 + at for at in wanted)]

    def columns_at(moved: Fit) -> Floats:
        return integrands.columns(pairs.quantities.at(moved))[:, kept]

    # Every column is finite and so is followed. Only the constant is read at the draws.
    columns = np.broadcast_to(1.0, (pairs.fit.n_rows, len(kept)))
    whole = element_line(pairs.density.posterior, prior.block, prior.element, columns, columns_at)
    if whole is None:
        return None

    def visit(rows: Ints, distance: Floats) -> Visit:
        runs = chunks(len(rows), _terms(pairs) + len(integrands.mean))
        parts = [whole.visit(rows[run], distance[run]) for run in runs]
        return Visit(*map(np.concatenate, zip(*parts, strict=True)))

    return replace(whole, visit=visit)


def too_narrow(lines: Lines, partition: Partition, scores: Floats, moved: int) -> bool:
    """Whether so few draws, each spread so little, would see less than all the draws do."""
    pilot = np.linspace(0, len(scores) - 1, 8).astype(int)[:, None]
    weights = partition.line_sums(lines, list(pilot), 1)[..., 0]
    deviations = partition.scores - (weights @ partition.scores)[:, None]
    variance = (weights * deviations**2).sum(axis=1)
    return bool(4 * moved < len(scores) and variance.mean() < scores.var() / 4)


def strays(posterior: Floats, partition: Partition, scores: Floats, rows: list[Ints]) -> bool:
    """Whether (batch, cell) masses from the density lie somewhere else than the draws do."""
    centre, sd = scores.mean(), scores.std()
    for power in (1, 2):
        drawn, spread = (
            np.clip((own - centre) / sd, -3, 3) ** power / power
            for own in (scores, partition.scores)
        )
        gaps = posterior @ spread - [drawn[own].mean() for own in rows]
        if abs(gaps.mean()) > max(STRAY_SDS, STRAY_ERRORS * gaps.std() / len(gaps) ** 0.5):
            return True
    return False
