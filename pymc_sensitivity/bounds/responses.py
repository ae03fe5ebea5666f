"""The response of each quantity to each prior, taken as far into the tails as a question needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from pymc_sensitivity.bounds.extremes import Extreme
from pymc_sensitivity.bounds.response import (
    ABSURD,
    Partition,
    Response,
    resolution_error,
    sampling_error,
)
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.assemble import DOMINATED
from pymc_sensitivity.influence.compute import Method, evaluates_density
from pymc_sensitivity.influence.density import MISMATCH, Density
from pymc_sensitivity.influence.estimators.expansion import with_constant
from pymc_sensitivity.influence.estimators.lattice import Lines, Visit
from pymc_sensitivity.influence.lines import element_line
from pymc_sensitivity.influence.plan import Plan, plan_rows
from pymc_sensitivity.influence.setting import Setting, finite_scores
from pymc_sensitivity.model.fit import Fit, bind
from pymc_sensitivity.model.priors.hard_bounds import binding_bounds
from pymc_sensitivity.model.quantities import MOST_PAIRS as DEFAULT_ROOM
from pymc_sensitivity.model.quantities import Quantities, select_quantities
from pymc_sensitivity.progress import progress
from pymc_sensitivity.results.selection import Coords, Names, match_names
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.convergence import why_unmixed
from pymc_sensitivity.stats.doubts import reasons
from pymc_sensitivity.stats.thresholds import FEWEST_EVENTS, LARGEST_DRAW_SHARE

MOST_PRIORS, MOST_PAIRS = 500, 10_000
#: With no quantities named, large variables are left out to stay near this many pairs.
DEFAULT_PAIRS = 400
#: The terms of the density that "auto" evaluates for one prior as a matter of course, and the most
#: that it spends on one prior, and on all, to follow a tail that the draws leave open.
CHEAP_LINE, DEAR_LINE, ALL_LINES = 1.5e7, 5e8, 1.5e9
_FEWEST_MOVED, _MOST_MOVED = 256, 2048
_TERMS_AT_ONCE = 4_000_000
# Cells to a posterior sd.
_DRAW_CELLS, _LINE_CELLS, _DEAR_CELLS = 4, 14, 7
_MOST_FOCI, _PARTS = 6, 8
_FARTHEST_DRAW = 33.0
POOLED = (
    "its elements changed all together have no exact bound; use what_if for a named family, or "
    "name elements in prior_var_names"
)

#: From a response, and the position of its quantity, to the changed priors that were sought.
Solve = Callable[[Response, int], Sequence[Extreme]]


@dataclass(frozen=True)
class Finding:
    """One prior and one quantity. Without a response, `doubts` says why."""

    response: Response | None
    extremes: Sequence[Extreme]
    doubts: list[str]
    #: False for a declared density, whose changes move the prior's normalising constant.
    normalised: bool = True


def named(quantities: Quantities, names: list[str]) -> Bools:
    """Which quantities the keys of a `threshold` name, by their variable or their label."""
    own = [(element.variable, element.label) for element in quantities.elements]
    match_names(
        names, [*dict.fromkeys(name for pair in own for name in pair)], argument="threshold"
    )
    return np.isin(own, names).any(axis=1)


class Survey:
    """The priors and quantities of one call."""

    #: Whether changes start from the draws' own mean, which the user has seen, even where the
    #: conditional estimator knows that mean better.
    from_draws = True

    def __init__(
        self,
        idata: Any,
        model: Any,
        prior_var_names: Names,
        prior_coords: Coords,
        method: Method,
        only: list[str] | None = None,
        **selection: Any,
    ) -> None:
        if method not in get_args(Method):
            raise SensitivityError(f"method must be one of {get_args(Method)}, not {method!r}.")
        self.fit = fit = bind(idata, model)
        self.method = method if evaluates_density(fit, method) else "series"
        plans, self.not_assessed = plan_rows(fit, prior_var_names, prior_coords, None, 0)
        self.plans = [plan for plan in plans if self._keeps(plan, prior_var_names is not None)]
        self.plans = [replace(plan, pooled_label=None) for plan in self.plans]
        n_priors = sum(len(plan.elements) for plan in self.plans)
        if not n_priors:
            reasons = "; ".join(f"{name}: {why}" for name, why in self.not_assessed.items())
            raise SensitivityError(f"None of the chosen priors can be changed ({reasons}).")
        self.quantities = select_quantities(
            fit, n_priors=n_priors * DEFAULT_ROOM // max(DEFAULT_PAIRS, 4 * n_priors), **selection
        )
        if only is not None:
            self.quantities = self.quantities.take(named(self.quantities, only))
        n_quantities = len(self.quantities.elements)
        if n_priors > MOST_PRIORS or n_priors * n_quantities > MOST_PAIRS:
            raise SensitivityError(
                f"{n_priors:,} priors by {n_quantities:,} quantities is past the limit of "
                f"{MOST_PRIORS} priors and {MOST_PAIRS:,} pairs. Choose those that summary ranks "
                "first, with prior_var_names, prior_coords, var_names and coords."
            )
        with np.errstate(all="ignore"):
            self.setting = Setting.of(fit, self.quantities)
        self.density, self.budget = Density(self.setting, plans), ALL_LINES
        self.track(lambda values: values, np.array(self.quantities.kinds) == "probability")

    def _keeps(self, plan: Plan, named: bool) -> bool:
        block, name = plan.block, plan.block.variable
        if block.replicates:
            self.not_assessed[name] = "an implied prior is simulated, so its far tails are unknown"
        elif block.elements.marginal.has_atoms and not block.elements.marginal.discrete:
            self.not_assessed[name] = "its prior mixes atoms with a density; use what_if"
        else:
            if plan.pooled_label is not None and (block.random_effect or not len(plan.elements)):
                self.not_assessed[name] = POOLED
            return named or not plan.single_random_effects
        return False

    def track(self, function: Callable[[Floats], Floats], binary: Any) -> None:
        """Follow the means of a function of the (draw, quantity) values."""
        self.function, self.values = function, function(self.quantities.values)
        self.binary = np.broadcast_to(binary, self.values.shape[1])
        with np.errstate(all="ignore"):
            self.finite = np.isfinite(self.values).all(axis=0)
            self.mean, sd = self.values.mean(axis=0), self.values.std(axis=0)
            self.varies = self.finite & (sd > 1e-14 * np.abs(self.mean))
        #: What takes a response to the quantity's units. An event that never varies still has one.
        self.unit = np.where(self.varies, sd, 1 / np.sqrt(self.fit.n_rows))

    def columns(self, values: Floats) -> Floats:
        """Tracked values in sds from their means, but for events, which stay 0 or 1."""
        standard = np.where(self.binary, values, (values - self.mean) / self.unit)
        return with_constant(np.clip(np.nan_to_num(standard, nan=ABSURD**2), -1e30, 1e30))

    def findings(self, solve: Solve, title: str, progressbar: bool) -> Iterator[list[Finding]]:
        """For each prior in turn, a finding for each quantity."""
        mixing = why_unmixed(np.where(self.finite, self.values, 0), self.fit.n_chains)
        of_quantities = [[f"{doubt} for the quantity"] if doubt else [] for doubt in mixing]
        with progress(
            title, sum(len(plan.elements) for plan in self.plans), progressbar
        ) as advance:
            for plan in self.plans:
                for element in plan.elements:
                    prior = _Prior(self, plan, int(element))
                    found = prior.findings(solve)
                    yield [
                        replace(
                            f,
                            doubts=[str(reasons(self.fit.doubts)), *prior.doubts, *own, *f.doubts],
                        )
                        for f, own in zip(found, of_quantities, strict=True)
                    ]
                    advance(1)


class _Prior:
    """One element's prior."""

    def __init__(self, survey: Survey, plan: Plan, element: int) -> None:
        self.survey, self.block, self.element = survey, plan.block, element
        fit, chosen = survey.fit, np.array([element])
        self.marginal = plan.block.elements.marginal.take(chosen)
        z = plan.block.elements.draws(fit, chosen)
        self.z, self.scores = z[:, 0], finite_scores(self.marginal, z)[:, 0]
        [mixing] = why_unmixed(self.scores[:, None], fit.n_chains)
        doubts = [mixing and f"{mixing} for the prior's variable"]
        self.doubts = [*filter(None, doubts + binding_bounds(fit, plan.block, chosen, z))]

    def findings(self, solve: Solve) -> list[Finding]:
        survey, everything = self.survey, range(len(self.survey.mean))
        if np.abs(self.scores).max() > _FARTHEST_DRAW or not np.ptp(self.scores) > 0:
            why = "the draws never move, or lie too far into the prior's tail"
            return [Finding(None, (), [why]) for _ in everything]
        partition = (
            Partition.of_values(self.z, self.marginal)
            if self.marginal.discrete
            else Partition.around(self.scores, self.marginal, self._draw_fineness())
        )
        columns, batches = survey.columns(survey.values), survey.setting.batches
        sums = partition.draw_sums(self.z, self.scores, columns, batches)
        responses = [self._response(partition, sums, at, at, "series") for at in everything]
        if survey.method == "series" or self.marginal.discrete:
            return [self._solved(responses[at], at, solve) for at in everything]

        found: list[Finding | None] = [None] * len(responses)
        partition = Partition.around(self.scores, self.marginal, _LINE_CELLS)
        budget = np.inf if survey.method == "conditional" else CHEAP_LINE
        if not self._moved(partition, budget):
            found = [self._solved(responses[at], at, solve) for at in everything]
            partition = Partition.around(self.scores, self.marginal, _DEAR_CELLS)
            budget = min(DEAR_LINE, survey.budget, 1.01 * _FEWEST_MOVED * self._cost(partition))
        wanted = [
            at
            for at, finding in enumerate(found)
            if survey.finite[at]
            and survey.quantities.recomputable[at]
            and (finding is None or any(e.is_open and not e.is_cut_short for e in finding.extremes))
        ]
        if wanted and self._moved(partition, budget):
            for at, finding in self._conditional(partition, budget, wanted, responses, solve):
                found[at] = finding
        return [found[at] or self._solved(responses[at], at, solve) for at in everything]

    def _draw_fineness(self) -> float:
        return float(np.clip(_DRAW_CELLS * (len(self.z) / 4000) ** 0.2, 2, _LINE_CELLS))

    def _conditional(
        self,
        partition: Partition,
        budget: float,
        wanted: list[int],
        from_draws: list[Response],
        solve: Solve,
    ) -> Iterator[tuple[int, Finding]]:
        """Findings by the conditional estimator, and again on finer cells if those would help."""
        if not (lines := self._lines(wanted)):
            return
        aligned = np.allclose(lines.places, lines.scores)
        rows = self._batch_rows(self._moved(partition, budget))
        if budget < np.inf and self._too_narrow(partition, lines, sum(map(len, rows))):
            return
        for refine in (True, False):
            self.survey.budget -= sum(map(len, rows)) * self._cost(partition)
            sums = partition.line_sums(lines, rows, 1 if aligned else 3)
            if refine and self._strays(partition, sums[..., 0], rows):
                self.doubts.append(MISMATCH)
            foci: list[tuple[float, int]] = []
            for column, at in enumerate(wanted):
                response = self._response(partition, sums, column, at, "conditional")
                # A conditional much narrower than the posterior is a poor histogram of few draws.
                covered = response.posterior[0] @ response.trusted
                if covered < from_draws[at].posterior[0] @ from_draws[at].trusted - 0.01:
                    continue
                finding = self._solved(response, at, solve)
                foci += [(gain, int(e.cell[0])) for e in finding.extremes if (gain := _blur(e))]
                yield at, finding
            if not (foci and aligned and (budget >= np.inf or self._moved(partition, CHEAP_LINE))):
                return
            cells = list(dict.fromkeys(cell for _, cell in sorted(foci, reverse=True)))
            partition = partition.refined(cells[:_MOST_FOCI], _PARTS)

    def _response(
        self, partition: Partition, sums: Floats, column: int, at: int, estimator: str
    ) -> Response:
        survey, binary = self.survey, bool(self.survey.binary[at])
        response = Response.of(partition, sums[..., 0], sums[..., 1 + column], estimator)
        mean, unit, values = survey.mean[at], survey.unit[at], survey.values[:, at]
        if estimator == "conditional":
            own = values if binary else (values - mean) / unit
            response = response.anchored(own, survey.setting.batches, binary, survey.from_draws)
        return response.in_sds(mean, unit) if binary else response

    def _solved(self, response: Response, at: int, solve: Solve) -> Finding:
        survey = self.survey
        if not survey.finite[at]:
            return Finding(None, (), ["the quantity is not finite"])
        if not response.trusted.any():
            return Finding(None, (), ["there are too few effective draws"])
        seen_to_vary = (
            survey.binary[at] and np.ptp(response.conditional[0, response.trusted]) > 1e-6
        )
        if not (survey.varies[at] or seen_to_vary):
            return Finding(None, (), ["the quantity is constant over the draws"])
        values, doubts = survey.values[:, at], []
        if not survey.binary[at]:
            largest = np.abs(values - survey.mean[at]).max() / survey.unit[at]
            doubts += [DOMINATED] * bool(largest**2 > LARGEST_DRAW_SHARE * len(values))
        elif response.estimator == "series":
            rarer = int(min(values.sum(), len(values) - values.sum()))
            doubts += [f"it rests on only {rarer} of the draws"] * (rarer < FEWEST_EVENTS)
        normalised = self.block.perturbed != "declared density"
        return Finding(response, solve(response, at), doubts, normalised)

    @cached_property
    def _terms(self) -> int:
        return self.survey.density.size[1] + 20

    def _cost(self, partition: Partition) -> int:
        """Terms of the density for one draw."""
        return len(partition) * self._terms * (1 if self.block.affine else 3)

    def _moved(self, partition: Partition, budget: float) -> int:
        """How many draws can be moved along the line: none, if too few."""
        n = self.survey.fit.n_rows
        most = n if budget == np.inf else min(n, _MOST_MOVED, int(budget / self._cost(partition)))
        return most if most >= min(n, _FEWEST_MOVED) else 0

    def _batch_rows(self, count: int) -> list[Ints]:
        batches = self.survey.setting.batches
        return batches.thinned(-(-count // len(batches)))

    def _lines(self, wanted: list[int]) -> Lines | None:
        survey, kept = self.survey, [0, *(1 + at for at in wanted)]

        def columns_at(moved: Fit) -> Floats:
            return survey.columns(survey.function(survey.quantities.at(moved)))[:, kept]

        columns = survey.columns(survey.values)[:, kept]
        whole = element_line(
            survey.density.coordinates, self.block, self.element, columns, columns_at
        )
        if whole is None:
            return None

        def visit(rows: Ints, distance: Floats) -> Visit:
            step = max(_TERMS_AT_ONCE // self._terms, 1)
            starts = range(0, len(rows), step)
            parts = [whole.visit(rows[at : at + step], distance[at : at + step]) for at in starts]
            return Visit(*map(np.concatenate, zip(*parts, strict=True)))

        return replace(whole, visit=visit)

    def _too_narrow(self, partition: Partition, lines: Lines, moved: int) -> bool:
        """Whether so few draws, each spread so little, would see less than all the draws do."""
        pilot = np.linspace(0, len(self.z) - 1, 8).astype(int)[:, None]
        weights = partition.line_sums(lines, list(pilot), 1)[..., 0]
        variance = (weights * (partition.scores - (weights @ partition.scores)[:, None]) ** 2).sum(
            1
        )
        return bool(4 * moved < len(self.z) and variance.mean() < self.scores.var() / 4)

    def _strays(self, partition: Partition, posterior: Floats, rows: list[Ints]) -> bool:
        """Whether the density puts the variable somewhere else than the draws do."""
        centre, sd = self.scores.mean(), self.scores.std()
        for power in (1, 2):
            drawn, spread = (
                np.clip((scores - centre) / sd, -3, 3) ** power / power
                for scores in (self.scores, partition.scores)
            )
            gaps = posterior @ spread - [drawn[own].mean() for own in rows]
            if abs(gaps.mean()) > max(0.15, 6 * gaps.std() / np.sqrt(len(gaps))):
                return True
        return False


def _blur(extreme: Extreme) -> float:
    """The share of a figure that coarse cells may cost, or 0 if that is slight."""
    figure = extreme.figure
    if not (np.isfinite(figure).all() and figure[0] > 0):
        return 0
    blur = resolution_error(figure)
    return blur / figure[0] if blur > max(0.002 * figure[0], sampling_error(figure) / 10) else 0
