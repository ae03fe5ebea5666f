"""Another marginal prior for a Deterministic, or for one element of a multivariate prior.

All else is as it was given that quantity, so the ratio is the new marginal over the old.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_sensitivity.alternatives.change import Change, Simulated, Weighing
from pymc_sensitivity.alternatives.dependence import Footprint, Monotone, footprints
from pymc_sensitivity.alternatives.new_prior import (
    check_shape,
    is_discrete,
    log_density,
    read_distribution,
)
from pymc_sensitivity.alternatives.nominal import Nominal, position_of
from pymc_sensitivity.alternatives.support import (
    is_flat,
    marginal_of,
    prior_curves,
    unknown_constant,
)
from pymc_sensitivity.alternatives.tabulated import Table, noise_expression, summed_tables
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import as_plain
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.declared import parents_of
from pymc_sensitivity.model.priors.implied import MOST_ELEMENTS, implied_block
from pymc_sensitivity.model.priors.rules.describe import describe
from pymc_sensitivity.model.priors.rules.dispatch import support_axes
from pymc_sensitivity.model.priors.rules.standardise import Subject
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.derived import Truncated
from pymc_sensitivity.stats.unseen import unseen_share

#: A new prior is cut to the values that the model allows. Its name says so if it loses more than
#: the first share of its mass, and it is refused if it loses more than the second.
_NOTED_LOSS, _MOST_LOSS = 1e-3, 0.5 + 1e-6


class MarginalChange(Change):
    replaced = "marginal"

    def __init__(self, nominal: Nominal, name: str, key: str, given: Any) -> None:
        fit, priors = nominal.fit, nominal.priors
        self.nominal, self.name, self.key = nominal, name, key
        variable, shape = nominal.model[name], fit.shape(name)
        if lacking := fit.lacking(variable):
            raise SensitivityError(
                f"The trace has no draws of {lacking[0]!r}, which {key!r} needs."
            )
        dist = read_distribution(priors, variable, key, fit.own(given))
        if parents_of(dist, priors.variables) or support_axes(dist):
            raise SensitivityError(f"The prior for {key!r} must be univariate, with fixed numbers.")
        if is_discrete(dist) or is_discrete(variable):
            raise SensitivityError(f"{key!r} and the prior for it must both be continuous.")
        check_shape(fit, dist, shape, key)
        scope, value = priors.subject(next(iter(priors.free))).scope, as_plain(variable)
        self.new = Subject(name, describe(dist, scope), dist, value, shape, scope)
        self.positions: Ints = np.arange(self.new.size)
        if key != name:
            self.positions = np.array([position_of(key, name, fit.axes(name))])
        self.expression = value.ravel()[self.positions]
        self.block: PriorBlock | None = None
        self.exact: Monotone | None = None
        self.footprint = self._of_element() if name in priors.free else self._of_deterministic()
        self.rests_on = frozenset(owner for owner, _ in self.footprint)
        if (marginal := marginal_of(fit, self.new, np.arange(1))) is None:
            raise SensitivityError(f"The support of {self.new.family}, for {key!r}, is not known.")
        self.marginal = marginal.take(self.positions)
        self.edges = [
            np.broadcast_to(e, len(self.positions)) for e in (self.exact or self.old).support
        ]
        self.kept = self._share_kept()
        subjects = [self.new, *(priors.subject(owner) for owner in sorted(self.rests_on))]
        self.unnormalised = next(filter(None, map(unknown_constant, subjects)), "")

    def __str__(self) -> str:
        what = f"{self.key} noise" if self.replaced == "noise" else self.key
        if self.kept.min() > 1 - _NOTED_LOSS:
            return f"{what} ~ {self.new.family}"
        return f"{what} ~ {self.new.family} within {self._range}"

    @property
    def old(self) -> Marginal:
        assert self.block is not None
        return self.block.elements.marginal.take(self._in_block)

    def log_ratio(self) -> Any:
        return self._ratio

    def weigh(self, fit: Fit) -> Weighing:
        log_weights = super().weigh(fit).log_weights
        with np.errstate(over="ignore"):
            scalar = len(self.positions) == 1 and not self.unnormalised
            return Weighing(log_weights, np.expm1(log_weights) if scalar else np.nan)

    def unseen_share(self, fit: Fit) -> float:
        if self.unnormalised or self.replaced == "noise":
            return np.nan
        if self.exact is not None:
            return self.exact.unseen_share(fit, self.marginal)
        return unseen_share(
            self._draws(fit), self.old.support, self.old.logpdf, self.marginal.logpdf
        )

    def simulated(self, fit: Fit | None) -> Simulated | None:
        if self.block is None or not self.block.replicates:
            return None
        z = self._draws(fit or self.nominal.fit)
        with np.errstate(all="ignore"):
            gaps = [(self.old.logpdf(z) - m.logpdf(z)).sum(axis=1) for m in self.block.replicates]
            beyond = ~(np.abs(self.old.score(z)) <= self.block.simulated_reach).all(axis=1)
        return Simulated(self.key, np.exp(np.nan_to_num(gaps).clip(-30, 30)), beyond)

    def curves(self) -> dict[str, Any]:
        z = self._draws(self.nominal.fit)
        old = self.old if self.exact is None else self.exact.first_marginal()
        new = None if is_flat(self.new) else self.marginal
        if new is not None and self.kept.min() < 1:
            new = Truncated(new, *self.edges)
        title = f"{self.key} (noise)" if self.replaced == "noise" else self.key
        return {title: prior_curves(old, new, np.array([z.min(axis=0), z.max(axis=0)]))}

    @cached_property
    def _ratio(self) -> Any:
        # The new density may have a parameter for each element, so it is taken of them all.
        places = np.zeros(self.new.size, int)
        places[self.positions] = np.arange(len(self.positions))
        every = self.expression[places].reshape(self.new.shape)
        new = log_density(self.new, every).ravel()[self.positions].sum() - np.log(self.kept).sum()
        if self.exact is not None:
            return new - self.exact.log_density.sum()
        z, tables = self._draws(self.nominal.fit), []
        for at in (slice(i, i + 1) for i in range(len(self.positions))):
            old = self.old.take(at)
            tables.append(Table.of(old.logpdf, self.expression[at], 1, old, z[:, at]))
        return new - pt.sum(summed_tables(tables))

    def _draws(self, fit: Fit) -> Floats:
        return np.asarray(fit.columns(self.expression), float)

    def _of_element(self) -> Footprint:
        block, *others = self.nominal.priors.blocks(self.name)
        if (
            others
            or not isinstance(block, PriorBlock)
            or block.positions is not None
            or block.elements.size != self.new.size
            or block.perturbed == "declared density"
        ):
            raise SensitivityError(
                f"The marginal prior of {self.key!r} is not known. Give an alternative for the "
                f"whole of {self.name!r}, or put that element in a Deterministic."
            )
        self.block, self._in_block, self.variables = block, self.positions, (self.name,)
        if block.perturbed != "marginal":
            self.replaced = "noise"
            noise = noise_expression(block, block.elements)
            self.expression = noise[self.positions]
        return {(self.name, None)}

    def _of_deterministic(self) -> Footprint:
        nominal, count = self.nominal, len(self.positions)
        if count > MOST_ELEMENTS:
            raise SensitivityError(
                f"{self.name!r} has {count:,} elements. At most {MOST_ELEMENTS} can take a prior."
            )
        each = footprints(nominal, self.expression, count)
        if shared := _shared(each):
            raise SensitivityError(
                f"The elements of {self.name!r} all depend on {shared!r}, so they cannot each take "
                f"a prior. Name one, such as {nominal.fit.elements(self.name)[0].label!r}."
            )
        self.exact = Monotone.of(nominal, self.expression, each)
        if self.exact is None:
            if (key := (self.name, self.key)) not in nominal.graphs:
                nominal.graphs[key] = implied_block(nominal.model, self.name, 0, self.positions)
            self.block, self._in_block = nominal.graphs[key], np.arange(count)
            if self.block is None or self.block.elements.size < count:
                raise SensitivityError(
                    f"Some elements of {self.name!r} are constant. Name another."
                )
        return set().union(*each)

    @property
    def _range(self) -> str:
        return f"({self.edges[0].min():.4g}, {self.edges[1].max():.4g})"

    def _share_kept(self) -> Floats:
        if is_flat(self.new):
            return np.ones(1)
        lost = np.zeros(len(self.positions))
        for side, edge in enumerate(self.edges):
            inside = np.isfinite(edge) & (
                (2 * side - 1) * edge < (2 * side - 1) * self.marginal.support[side]
            )
            with np.errstate(all="ignore"):
                tail = self.marginal.log_tails(np.where(inside, edge, 0)[None])[side][0]
            lost += np.where(inside, np.exp(tail), 0)
        if not lost.max() <= _MOST_LOSS:
            raise SensitivityError(
                f"Most of {self.new.family} lies outside {self._range}, where the model keeps "
                f"{self.key!r}. Stay within it, or change the priors of {sorted(self.rests_on)}."
            )
        return 1 - lost


def refuse_shared_priors(changes: Sequence[Change]) -> None:
    """A marginal is replaced given the priors that imply it, so those must stay as they are."""
    for change in (c for c in changes if isinstance(c, MarginalChange)):
        for other in (c for c in changes if c is not change):
            if isinstance(other, MarginalChange):
                shared = _shared([change.footprint, other.footprint])
            else:
                shared = min(change.rests_on.intersection(other.variables), default="")
            if shared:
                raise SensitivityError(
                    f"The priors of {change.key!r} and {other.key!r} both rest on that of "
                    f"{shared!r}, so one would undo the other. Make them two alternatives."
                )


def _shared(each: Sequence[Footprint]) -> str:
    """A variable through which two of the quantities depend on each other a priori, if any."""
    seen: Footprint = set()
    for own in each:
        if both := seen & own:
            return min(name for name, _ in both)
        seen |= own
    return ""
