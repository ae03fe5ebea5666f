"""What every row of one call shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
from pymc_sensitivity.stats.doubts import Doubt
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
    #: (draw, 1 + statistic × quantity)
    columns: Floats
    #: What the analysis itself finds wrong with the draws.
    doubts: tuple[Doubt, ...] = ()
    controls: ControlVariates | None = None
    #: The control variates' coordinates for each variable whose scores they are.
    scored: dict[str, slice] = field(default_factory=dict)

    @classmethod
    def of(
        cls, fit: Fit, quantities: Quantities, statistics: Sequence[Statistic] = ("mean",)
    ) -> Self:
        values = quantities.values
        batches = batches_for(values[:, np.isfinite(values).all(axis=0)], fit.n_chains)
        events = np.flatnonzero(np.array(quantities.kinds, object) == "probability")
        targets = Targets.of(values, batches, events=events)
        functionals = Functionals.of(values, targets.usable, list(statistics), batches)
        return cls(fit, quantities, batches, targets, functionals, functionals.columns(values))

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
        each = max(self.fit.n_rows, 200 * self.columns.shape[1])
        return [elements[run] for run in chunks(len(elements), each, WORKSPACE // 4, at_least=16)]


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
