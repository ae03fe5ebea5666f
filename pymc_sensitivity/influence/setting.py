"""What every row of one call shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pymc_sensitivity.influence.estimators.control_variates import ControlVariates
from pymc_sensitivity.influence.estimators.functionals import Functionals, Statistic
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.chunks import WORKSPACE, chunks
from pymc_sensitivity.stats.convergence import batches_for
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.monte_carlo import Batches
from pymc_sensitivity.stats.reweight import Targets


@dataclass(frozen=True, eq=False)
class Setting:
    """The draws of the quantities, in each form that an estimator takes."""

    fit: Fit
    quantities: Quantities
    batches: Batches
    targets: Targets
    functionals: Functionals
    controls: ControlVariates | None = None
    #: The control variates' coordinates for each variable whose scores they are.
    scored: dict[str, slice] = field(default_factory=dict)
    #: The variables that the control variates serve, where that is not all of them.
    top_level: frozenset[str] | None = None

    @classmethod
    def of(
        cls,
        fit: Fit,
        quantities: Quantities,
        statistics: Sequence[Statistic] = ("mean",),
        batches: Batches | None = None,
    ) -> Self:
        values = quantities.values
        batches = batches or batches_for(values, fit.n_chains)
        events = np.flatnonzero(np.array(quantities.kinds, object) == "probability")
        targets = Targets.of(values, batches, events=events)
        parts = [
            Functionals.of(values[:, run], targets.usable[run], list(statistics), batches)
            for run in quantities.runs(fit.n_rows * len(statistics))
        ]
        return cls(fit, quantities, batches, targets, Functionals.joined(parts))

    def of_some(self, run: slice) -> Self:
        """For a run of the quantities."""
        if (quantities := self.quantities.take(run)) is self.quantities:
            return self
        some = self.of(self.fit, quantities, self.functionals.statistics, self.batches)
        controls = self.controls and ControlVariates(
            self.controls.stein, some.columns, self.batches
        )
        return replace(
            self,
            quantities=quantities,
            targets=some.targets,
            functionals=some.functionals,
            controls=controls,
        )

    @property
    def n_columns(self) -> int:
        return 1 + len(self.functionals.units)

    @cached_property
    def columns(self) -> Floats:
        """(draw, 1 + statistic × quantity). Of many quantities, ask only a panel for them."""
        return self.functionals.columns(self.quantities.values)

    def for_block(self, block: PriorBlock) -> Self:
        """Without the control variates, if they do not serve this block."""
        served = self.top_level is None or block.variable in self.top_level
        return self if served else replace(self, controls=None)

    def columns_at(self, moved: Fit) -> Floats:
        return self.functionals.columns(self.quantities.at(moved))

    def axes(self, block: PriorBlock, elements: Ints) -> Ints | None:
        """The control variates' coordinates that are these elements' scores, if they are."""
        slot = self.scored.get(block.variable) if block.affine else None
        return None if slot is None else slot.start + elements

    def series_name(self, marginal: Marginal) -> str:
        controlled = self.controls is not None and not marginal.discrete
        return "series, control variates" if controlled else "series"

    def chunks(self, elements: Ints) -> list[Ints]:
        """Runs of elements that are worked on together."""
        each = max(self.fit.n_rows, 200 * self.n_columns)
        return [elements[run] for run in chunks(len(elements), each, WORKSPACE // 4, at_least=4)]


def as_selection(elements: Ints) -> slice | Ints:
    """A slice where the elements are consecutive, since that reads them with no copy."""
    consecutive = elements[-1] - elements[0] + 1 == len(elements)
    return slice(int(elements[0]), int(elements[-1]) + 1) if consecutive else elements


def finite_scores(marginal: Marginal, z: Floats) -> Floats:
    """Normal scores, where a draw that rounded on to a bound stands with the nearest other."""
    scores = marginal.score(z)
    if np.isfinite(scores.sum()):
        return scores
    finite = np.isfinite(scores)
    low = scores.min(axis=0, where=finite, initial=np.inf)
    high = scores.max(axis=0, where=finite, initial=-np.inf)
    return np.nan_to_num(np.clip(scores, low, high), posinf=0, neginf=0)
