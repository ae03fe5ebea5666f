"""Solving a question for each pair, going as far into the prior's tails as it needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_sensitivity.bounds.binned_posterior import BinnedPosterior
from pymc_sensitivity.bounds.conditional import (
    FEWEST_MOVED,
    line_cost,
    lines_through,
    strays,
    too_narrow,
)
from pymc_sensitivity.bounds.extremes import Extreme
from pymc_sensitivity.bounds.far_cells import (
    Sides,
    along_ridge,
    cells_for,
    is_worth_following,
    lasting_nodes,
    missed_sides,
    ridge_sums,
    runs_away,
)
from pymc_sensitivity.bounds.half_samples import resolution_error, sampling_error
from pymc_sensitivity.bounds.integrands import Integrands
from pymc_sensitivity.bounds.pairs import Pairs, PriorDraws
from pymc_sensitivity.bounds.partition import Partition
from pymc_sensitivity.model.far_likelihood import FarLikelihood, far_likelihood
from pymc_sensitivity.model.far_peaks import may_absorb
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt, caused_by, is_doubted

#: The terms of the density that "auto" evaluates for one prior as a matter of course, and the most
#: that it spends on one prior, and on all, to follow a tail that the draws leave open.
CHEAP_LINE, DEAR_LINE, ALL_LINES = 1.5e7, 5e8, 1.5e9
#: More priors than this share what so many would get as a matter of course.
CHEAP_PRIORS = 25
# Cells to a posterior sd.
_DRAW_CELLS, _LINE_CELLS, _DEAR_CELLS = 4, 14, 7
# So many cells are refined, each into so many parts.
_MOST_REFINED, _PARTS = 6, 8
#: Draws past this normal score leave no room for cells beyond them, which end at 36.
_FARTHEST_DRAW = 33.0
#: Lines are set aside if their trusted cells hold this much less of the posterior than those of the
#: draws do. Convention.
_LOST_COVER = 0.01
#: An event's probability varies along the lines if by more than this, which rounding cannot give.
_LEAST_VARIATION = 1e-6
_ASTRAY = (
    "the draws do not follow the model's density (another model, an approximation or a biased "
    "sampler)"
)

#: From a binned posterior, and the position of its quantity, to the changed priors that are sought.
Solve = Callable[[BinnedPosterior, int], Sequence[Extreme]]


@dataclass(frozen=True)
class Solution:
    """The extreme priors of one pair. Without `binned` there are none, and `doubts` says why."""

    doubts: tuple[Doubt, ...]
    binned: BinnedPosterior | None = None
    extremes: Sequence[Extreme] = ()
    #: False for a declared density, whose changes move the prior's normalising constant.
    normalised: bool = True
    #: Whether the likelihood lasts, or may, beyond where the cells follow it.
    missed: Sides = (False, False)
    #: Whether a contaminant far enough out lowers the mean without limit, or raises it.
    unbounded: Sides = (False, False)

    @property
    def leaves_tail_open(self) -> bool:
        return any(extreme.is_open and not extreme.is_cut_short for extreme in self.extremes)


def solve_pairs(
    pairs: Pairs, integrands: Integrands, solve: Solve, anywhere: bool
) -> Iterator[list[Solution]]:
    """For each prior in turn, a solution for each quantity.

    `anywhere` if a change is no larger for going where the prior has next to no mass.
    """
    budget = ALL_LINES
    for prior in pairs.priors():
        search = _PriorSearch(pairs, integrands, prior, solve)
        found = search.run(budget)
        unreached = any(np.isinf(e.figure[0]) for s in found.solutions.values() for e in s.extremes)
        found.solutions.update(search.further(found.solutions, anywhere or unreached))
        budget -= found.cost
        shared = (*pairs.fit.doubts, *prior.doubts, *found.doubts)
        solutions = (found.solutions[at] for at in sorted(found.solutions))
        yield [replace(own, doubts=(*shared, *own.doubts)) for own in solutions]


@dataclass(frozen=True)
class _Solutions:
    """Solutions by their quantity's position, what lines cost, and any doubt that they raised."""

    solutions: dict[int, Solution]
    cost: float = 0
    doubts: tuple[Doubt, ...] = ()


@dataclass(frozen=True)
class _PriorSearch:
    pairs: Pairs
    integrands: Integrands
    prior: PriorDraws
    solve: Solve

    @property
    def _cheap(self) -> float:
        return CHEAP_LINE * min(CHEAP_PRIORS / self.pairs.n_priors, 1)

    def run(self, budget_left: float) -> _Solutions:
        """By lines where they are cheap or needed, and otherwise by the draws alone."""
        prior, everything = self.prior, range(len(self.integrands.mean))
        if np.abs(prior.scores).max() > _FARTHEST_DRAW or not np.ptp(prior.scores) > 0:
            why = "the draws never move, or lie too far into the prior's tail"
            return _Solutions({at: self._not_computed(at, why) for at in everything})
        drawn = self._binned_draws()
        if self.pairs.method == "series" or prior.marginal.discrete:
            return _Solutions({at: self._solution(drawn[at], at) for at in everything})

        finite = np.isfinite(self.integrands.values).all(axis=0)
        wanted = np.flatnonzero(finite & self.pairs.quantities.recomputable).tolist()
        cost, solutions = line_cost(self.pairs, prior), {}
        partition = Partition.around(prior.scores, prior.marginal, _LINE_CELLS)
        budget = np.inf if self.pairs.method == "conditional" else self._cheap
        if not cost.affordable(partition, budget):
            solutions = {at: self._solution(drawn[at], at) for at in everything}
            wanted = [at for at in wanted if solutions[at].leaves_tail_open]
            partition = Partition.around(prior.scores, prior.marginal, _DEAR_CELLS)
            budget = min(DEAR_LINE, budget_left, 1.01 * FEWEST_MOVED * cost.of_draw(partition))
        by_lines = self._by_lines(partition, budget, wanted, drawn)
        solutions |= by_lines.solutions
        solutions |= {at: self._solution(drawn[at], at) for at in everything if at not in solutions}
        return replace(by_lines, solutions=solutions)

    def further(self, solutions: dict[int, Solution], anywhere: bool) -> dict[int, Solution]:
        """Solutions in place of those that miss a far peak or a plateau of the likelihood."""
        pairs, prior = self.pairs, self.prior
        cells = {at: own.binned for at, own in solutions.items() if own.binned is not None}
        if not (cells and is_worth_following(pairs, prior, anywhere)):
            return {}
        series = pairs.method == "series"
        far = None if series else far_likelihood(pairs.fit, prior.block, prior.element)
        if far is None:
            absorbs = may_absorb(prior.scores.mean(), prior.scores.var())
            return {at: replace(solutions[at], missed=(True, True)) for at in cells if absorbs}
        nodes, values = (
            lasting_nodes(far, prior, anywhere),
            along_ridge(pairs, self.integrands, far),
        )

        def judged(solution: Solution, at: int) -> Solution:
            if solution.binned is None:
                return solution
            missed = missed_sides(solution.binned, far, nodes, values[:, at])
            unbounded = runs_away(far, values[:, at]) if anywhere else solution.unbounded
            return replace(solution, missed=missed, unbounded=unbounded)

        found = {at: judged(solutions[at], at) for at in cells}
        wanted = [at for at in cells if any(found[at].missed) and pairs.quantities.recomputable[at]]
        for at, binned in self._by_ridge(far, wanted).items():
            if binned.trusted_share >= cells[at].trusted_share - _LOST_COVER:
                again = judged(self._solution(binned, at), at)
                found[at] = found[at] if any(again.missed) else again
        return found

    def _by_ridge(self, far: FarLikelihood, wanted: list[int]) -> dict[int, BinnedPosterior]:
        """From draws around the likelihood's ridge, if they agree with the posterior's own."""
        pairs, prior = self.pairs, self.prior
        if not (wanted and far.can_sample):
            return {}
        partition = cells_for(Partition.around(prior.scores, prior.marginal, _LINE_CELLS), far)
        sums = ridge_sums(pairs, self.integrands, far, partition)
        rows = pairs.setting.batches.thinned(pairs.fit.n_rows)
        if strays(sums[..., 0], partition, prior.scores, rows):
            return {}
        return {at: self._binned(partition, sums, at, at, "conditional") for at in wanted}

    def _binned_draws(self) -> list[BinnedPosterior]:
        prior = self.prior
        if prior.marginal.discrete:
            partition = Partition.of_values(prior.z, prior.marginal)
        else:
            fineness = np.clip(_DRAW_CELLS * (len(prior.z) / 4000) ** 0.2, 2, _LINE_CELLS)
            partition = Partition.around(prior.scores, prior.marginal, fineness)
        columns = self.integrands.columns(self.pairs.quantities.values)
        sums = partition.draw_sums(prior.z, prior.scores, columns, self.pairs.setting.batches)
        return [self._binned(partition, sums, at, at, "series") for at in range(sums.shape[2] - 1)]

    def _by_lines(
        self, partition: Partition, budget: float, wanted: list[int], drawn: list[BinnedPosterior]
    ) -> _Solutions:
        """By the conditional estimator, and again on finer cells if those would help."""
        pairs, prior, cost = self.pairs, self.prior, line_cost(self.pairs, self.prior)
        count = cost.affordable(partition, budget)
        lines = lines_through(pairs, prior, self.integrands, wanted) if wanted and count else None
        if lines is None:
            return _Solutions({})
        rows = pairs.setting.batches.thinned(-(-count // len(pairs.setting.batches)))
        moved, aligned = sum(map(len, rows)), np.allclose(lines.places, lines.scores)
        if budget < np.inf and too_narrow(lines, partition, prior.scores, moved):
            return _Solutions({})

        sums = partition.line_sums(lines, rows, 1 if aligned else 3)
        astray = strays(sums[..., 0], partition, prior.scores, rows)
        solutions = dict(self._line_solutions(partition, sums, wanted, drawn))
        spent, coarse = moved * cost.of_draw(partition), _coarse_cells(solutions)
        if coarse and aligned and (budget == np.inf or cost.affordable(partition, self._cheap)):
            finer = partition.refined(coarse, _PARTS)
            sums = finer.line_sums(lines, rows, 1)
            solutions.update(self._line_solutions(finer, sums, wanted, drawn))
            spent += moved * cost.of_draw(finer)
        return _Solutions(solutions, spent, (Doubt.where(astray, Cause.MISMATCH, _ASTRAY),))

    def _line_solutions(
        self, partition: Partition, sums: Floats, wanted: list[int], drawn: list[BinnedPosterior]
    ) -> Iterator[tuple[int, Solution]]:
        for column, at in enumerate(wanted):
            binned = self._binned(partition, sums, column, at, "conditional")
            # A conditional much narrower than the posterior is a poor histogram of few draws.
            if not binned.trusted_share < drawn[at].trusted_share - _LOST_COVER:
                yield at, self._solution(binned, at)

    def _binned(
        self, partition: Partition, sums: Floats, column: int, at: int, estimator: str
    ) -> BinnedPosterior:
        integrands, binary = self.integrands, bool(self.integrands.binary[at])
        binned = BinnedPosterior.of(partition, sums[..., 0], sums[..., 1 + column], estimator)
        mean, unit, values = integrands.mean[at], integrands.unit[at], integrands.values[:, at]
        if estimator == "conditional":
            own = values if binary else (values - mean) / unit
            binned = binned.anchored(own, self.pairs.setting.batches, binary, integrands.from_draws)
        return binned.in_sds(mean, unit) if binary else binned

    def _solution(self, binned: BinnedPosterior, at: int) -> Solution:
        doubts = tuple(doubt.at(at) for doubt in self.integrands.doubts)
        if is_doubted(caused_by(doubts, Cause.NOT_FINITE, Cause.NOT_COMPUTED)):
            return Solution(doubts)
        if not binned.trusted.any():
            return self._not_computed(at, "there are too few effective draws")
        # Lines see an event where few draws do, or none.
        by_lines = self.integrands.binary[at] and binned.estimator == "conditional"
        if by_lines and np.ptp(binned.conditional[0, binned.trusted]) > _LEAST_VARIATION:
            doubts = caused_by(doubts, Cause.MIXING)
        elif by_lines:
            doubts = caused_by(doubts, Cause.MIXING, Cause.CONSTANT)
        if is_doubted(caused_by(doubts, Cause.CONSTANT)):
            return Solution(doubts)
        normalised = self.prior.block.perturbed != "declared density"
        return Solution(doubts, binned, self.solve(binned, at), normalised)

    def _not_computed(self, at: int, why: str) -> Solution:
        mixing = (doubt.at(at) for doubt in caused_by(self.integrands.doubts, Cause.MIXING))
        return Solution((*mixing, Doubt(Cause.NOT_COMPUTED, why)))


def _coarse_cells(solutions: dict[int, Solution]) -> list[int]:
    """The cells whose width costs the extremes most."""
    extremes = (extreme for solution in solutions.values() for extreme in solution.extremes)
    blurred = sorted(((_blur(own), int(own.cell[0])) for own in extremes), reverse=True)
    return list(dict.fromkeys(cell for blur, cell in blurred if blur))[:_MOST_REFINED]


def _blur(extreme: Extreme) -> float:
    """The share of a figure that coarse cells may cost, or 0 if that is slight."""
    figure = extreme.figure
    if not (np.isfinite(figure).all() and figure[0] > 0):
        return 0
    blur = resolution_error(figure)
    return blur / figure[0] if blur > max(0.002 * figure[0], sampling_error(figure) / 10) else 0
