"""How a Deterministic depends on the free variables."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable

from pymc_sensitivity.alternatives.new_prior import is_discrete
from pymc_sensitivity.alternatives.nominal import Nominal, with_inputs
from pymc_sensitivity.alternatives.support import marginal_of
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import lower_dims, rebuild, sources, stand_ins
from pymc_sensitivity.model.log_density import observed_values
from pymc_sensitivity.model.priors.declared import lineage, parents_of
from pymc_sensitivity.model.priors.rules.dispatch import support_axes
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.piecewise import PiecewiseLinear
from pymc_sensitivity.stats.unseen import unseen_share

#: Parts of the prior that are independent of all others: a variable's element, or all (None) of it.
Footprint = set[tuple[str, int | None]]

_SCORES = np.linspace(-7, 7, 281)[:, None]


def footprints(nominal: Nominal, vector: Any, count: int) -> list[Footprint]:
    """What each element of an expression depends on, from its slopes in and around the draws."""
    priors = nominal.priors
    direct = [v for v in sources([vector], priors.variables) if v in priors.free.values()]
    parents = [parent for variable in direct for parent in parents_of(variable, priors.variables)]
    above = [v for v in lineage(parents, priors.variables) if v in priors.free.values()]
    apart = [
        v
        for v in direct
        if not (is_discrete(v) or v in above or v.name in priors.reshaped)
        and not support_axes(priors.subject(v.name).dist)
    ]
    chosen = pt.tensor(dtype="float64", shape=(count,))
    if (slopes := _slopes(nominal, (chosen * vector).sum(), apart)) is None:
        apart = slopes = []
    found: list[Footprint] = []
    for one in np.eye(count):
        own: Footprint = {(str(v.name), None) for v in (*direct, *above) if v not in apart}
        values = with_inputs(nominal.probes, {chosen: one}).evaluate(slopes) if apart else []
        for variable, slope in zip(apart, values, strict=True):
            read = np.flatnonzero((np.abs(slope) > 0).any(axis=0))
            own |= {(variable.name, int(at)) for at in read}
        found.append(own)
    for variable in apart:  # One with no slope at all may be read through a comparison.
        if not any(name == variable.name for own in found for name, _ in own):
            size = priors.subject(variable.name).size
            found = [own | {(variable.name, at) for at in range(size)} for own in found]
    return found


def _slopes(nominal: Nominal, total: Any, variables: list[Variable]) -> list[Any] | None:
    cut, restore = stand_ins(nominal.model.free_RVs)
    plain = dict(zip(cut, restore, strict=True))
    [total] = lower_dims(rebuild([total], cut | observed_values(nominal.model)))
    try:
        slopes: Any = pt.grad(total, [plain[v] for v in variables], disconnected_inputs="ignore")
    except (NullTypeGradError, NotImplementedError):
        return None
    return rebuild(slopes, restore)


@dataclass(frozen=True)
class Monotone:
    """Each element is a monotone function of one with a fixed prior, so its own prior is exact."""

    nominal: Nominal
    #: The free variable, the elements of it, and their prior.
    name: str
    positions: Ints
    prior: Marginal
    vector: Any
    slope: Any

    @classmethod
    def of(cls, nominal: Nominal, vector: Any, each: list[Footprint]) -> Self | None:
        parts = [part for own in each for part in own]
        if (
            {len(own) for own in each} != {1}
            or len({name for name, _ in parts}) > 1
            or parts[0][1] is None
        ):
            return None
        name, positions = parts[0][0], np.array([at for _, at in parts])
        fit, variable = nominal.fit, nominal.model[name]
        transform = nominal.model.rvs_to_transforms[variable]
        prior = marginal_of(fit, nominal.priors.subject(name), np.arange(1), transform)
        slopes = _slopes(nominal, vector.sum(), [variable])
        if prior is None or prior.has_atoms or slopes is None:
            return None
        found = cls(
            nominal, name, positions, prior.take(positions), vector, slopes[0].ravel()[positions]
        )
        grid = np.vstack([found._quantiles(), nominal.probes.values(name, positions)])
        values, slope = found.at(np.sort(grid, axis=0))
        rising, falling = (
            (sign * np.diff(values, axis=0) >= 0) & (sign * slope[1:] >= 0) for sign in (1, -1)
        )
        steady = (rising.all(axis=0) | falling.all(axis=0)).all()
        return found if steady and fit.columns(found.slope).all() else None

    @property
    def log_density(self) -> Any:
        """The implied prior of each element, as an expression of the free variable."""
        return self.nominal.term(self.name).ravel()[self.positions] - pt.log(pt.abs(self.slope))

    @property
    def support(self) -> tuple[Floats, Floats]:
        edges = np.array([np.broadcast_to(e, len(self.positions)) for e in self.prior.support])
        ends = self.at(edges)[0]
        ends = np.where(np.isnan(ends), self.at(self._quantiles()[[0, -1]])[0], ends)
        return ends.min(axis=0), ends.max(axis=0)

    def at(self, x: Floats) -> list[Floats]:
        """The values and the slopes at (point, element) values of the free variable."""
        fit, rows = self.nominal.fit, np.zeros(len(x), int)
        every = np.array(fit.read(self.nominal.model[self.name], rows), float).reshape(len(x), -1)
        every[:, self.positions] = x
        found = fit.with_values({self.name: every}, rows).evaluate([self.vector, self.slope])
        return [np.broadcast_to(part, x.shape) for part in found]

    def first_marginal(self) -> Marginal:
        """The implied prior of the first element, on a grid that is fine enough to draw."""
        scores = np.linspace(-5, 5, 1001)[:, None]
        x = self.prior.value(np.repeat(scores, len(self.positions), axis=1))
        values, slope = self.at(x)
        with np.errstate(all="ignore"):
            density = (np.exp(self.prior.logpdf(x)) / np.abs(slope))[:, 0]
        finite = np.isfinite(values[:, 0] + density)
        points, first = np.unique(values[finite, 0], return_index=True)
        return PiecewiseLinear(points[:, None], density[finite][first, None])

    def unseen_share(self, fit: Fit, new: Marginal) -> float:
        def pulled_back(x: Floats) -> Floats:
            values, slope = self.at(x)
            return new.logpdf(values) + np.log(np.abs(slope))

        x = fit.values(self.name, self.positions)
        return unseen_share(x, self.prior.support, self.prior.logpdf, pulled_back)

    def _quantiles(self) -> Floats:
        return self.prior.value(np.repeat(_SCORES, len(self.positions), axis=1))
