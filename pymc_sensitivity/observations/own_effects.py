"""Reweighting for a unit that has effects of its own, which nothing else informs.

Such an effect returns to its prior, which no draw reaches. But take each draw's effect round a
lattice of its prior's quantiles: the unit's mean likelihood there has the effect integrated out,
and a point picked at random is a draw from the prior. Stepping round the lattice leaves the prior
as it is, so the weights are exact for any number of points. More points make them more even.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from scipy.special import ndtr, ndtri

from pymc_sensitivity.alternatives.alternative import Alternative
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.draws import ALL
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.declared import children_of
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.observations.left_out import LeftOut
from pymc_sensitivity.observations.screen import MOST_TERMS_READ
from pymc_sensitivity.observations.units import Reader, Units
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.thresholds import SAME_LOG_LIKELIHOOD

#: Lattices, as a prime number of points and the multiplier that spreads them in further dimensions.
_LATTICES = ((13, 5), (61, 17))
#: Moving the draws costs about as much as reading every term at each draw this many times.
_COST_OF_A_MOVE = 8
# Draws at which each effect is tried alone, and those at which each unit's are then tried again.
_FIRST_TRIES, _SECOND_TRIES = 2, 32
_TINY = 1e-16


class _Integrated(LeftOut):
    """Its log-likelihood has the unit's own effects integrated out, and their tail with them."""

    def unseen_share(self, fit: Fit) -> float:
        return np.nan


@dataclass(frozen=True)
class _Redrawn(Alternative):
    """Its weights are for the nominal draws with some effects drawn again."""

    fit: Fit = field(kw_only=True)

    def quantities_at(self, quantities: Quantities, fit: Fit, nominal: bool = False) -> Floats:
        return quantities.redrawn(self.fit)


@dataclass(frozen=True)
class _Effects:
    """A variable whose elements are independent given its parents. Arrays are (draw, element)."""

    block: PriorBlock
    values: Floats
    location: Floats
    scale: Floats
    #: The unit that alone reads each element, or -1.
    owners: Ints

    def stepped(self, fit: Fit, own: Ints, steps: Sequence[Floats]) -> Iterator[Floats]:
        """With some elements' prior probabilities raised by each step, modulo one."""
        marginal, values = self.block.elements.marginal.take(own), self.values.copy()
        start = ndtr(marginal.score(self.block.elements.draws(fit, own)))
        for step in steps:
            noise = marginal.value(ndtri(np.clip((start + step) % 1, _TINY, 1 - _TINY)))
            values[:, own] = self.location[:, own] + self.scale[:, own] * noise
            yield values


class OwnEffects:
    """Finds each unit's own effects, and integrates them out."""

    def __init__(self, units: Units) -> None:
        self.units, self.fit = units, units.nominal.fit

    def alternatives(self, change: LeftOut, rng: np.random.Generator) -> Iterator[Alternative]:
        """The same change with ever more even weights, while that is cheaper than a move."""
        [unit], fit, sizes = change.chosen, self.fit, self.units.sizes
        owned = {
            name: own
            for name, effects in self._effects.items()
            if len(own := np.flatnonzero(effects.owners == unit))
        }
        if not owned:
            return
        read, rows = self.units.reader(change.chosen), np.arange(fit.n_rows)
        for points, multiplier in _LATTICES:
            if points * sizes[unit] > _COST_OF_A_MOVE * sizes.sum():
                return
            picked = rng.integers(points, size=(fit.n_rows, 1))
            [redrawn] = self._stepped(owned, [picked], points, multiplier)
            if not self._leaves_the_rest(redrawn, unit):
                return
            total = change.log_likelihood
            for moved in self._stepped(owned, range(1, points), points, multiplier):
                total = np.logaddexp(total, read(moved, rows)[:, 0])
            integrated = _Integrated(self.units, change.chosen, total, change.bounding)
            yield _Redrawn(str(change), str(change), (integrated,), fit=redrawn)

    def _stepped(
        self, owned: Mapping[str, Ints], turns: Sequence[Ints | int], points: int, multiplier: int
    ) -> Iterator[Fit]:
        """Each Fit is good only until the next is made."""
        first, walks = 0, []
        for name, own in owned.items():
            strides = np.array([pow(multiplier, first + at, points) for at in range(len(own))])
            steps = [turn * strides / points for turn in turns]
            walks.append(self._effects[name].stepped(self.fit, own, steps))
            first += len(own)
        for values in zip(*walks, strict=True):
            yield self.fit.with_values(dict(zip(owned, values, strict=True)), ALL)

    def _leaves_the_rest(self, redrawn: Fit, unit: int) -> bool:
        rows, before = self._tried
        differs = _differs(self._read(redrawn, rows), before).any(axis=0)
        return not np.delete(differs, unit).any()

    @cached_property
    def _read(self) -> Reader:
        return self.units.reader(np.arange(len(self.units)))

    @cached_property
    def _tried(self) -> tuple[Ints, Floats]:
        rows = np.linspace(0, self.fit.n_rows - 1, _SECOND_TRIES).astype(int)
        return rows, self._read(self.fit, rows)

    @cached_property
    def _effects(self) -> dict[str, _Effects]:
        fit, model, found = self.fit, self.fit.model, dict[str, _Effects]()
        # A discrete variable may switch an effect on in few draws, where no trial would see it.
        if fit.missing or any("float" not in rv.type.dtype for rv in model.free_RVs):
            return found
        children = children_of(model, set(model.free_RVs))
        likelihoods = {model[terms.name] for terms in self.units.terms}
        for rv in model.free_RVs:
            if model.rvs_to_transforms[rv] is not None or not likelihoods.issuperset(children[rv]):
                continue
            block, *others = self.units.nominal.priors.blocks(rv.name)
            if others or not isinstance(block, PriorBlock) or block.affine is None:
                continue
            tries = _FIRST_TRIES * block.elements.size * self.units.sizes.sum()
            if block.perturbed == "declared density" or tries > MOST_TERMS_READ:
                continue
            if (owners := self._owners(rv.name)).max(initial=-1) >= 0:
                shape = (fit.n_rows, *fit.shape(rv.name))
                parts = [pt.atleast_Nd(pt.as_tensor(x), n=len(shape) - 1) for x in block.affine]
                location, scale = (
                    np.broadcast_to(x, shape).reshape(fit.n_rows, -1) for x in fit.evaluate(parts)
                )
                found[rv.name] = _Effects(block, fit.values(rv.name), location, scale, owners)
        return found

    def _owners(self, name: str) -> Ints:
        """Give each element in turn its value in another draw, and see which units notice."""
        values, (rows, before) = self.fit.values(name), self._tried
        owners = np.full(values.shape[1], -1)
        for run in chunks(len(owners), max(len(self.units), len(owners))):
            own = np.arange(len(owners))[run]
            noticed = np.zeros((len(own), len(self.units)), bool)
            for at in range(_FIRST_TRIES):
                tried = np.tile(values[rows[at]], (len(own), 1))
                tried[np.arange(len(own)), own] = values[rows[-1 - at], own]
                moved = self.fit.with_values({name: tried}, np.full(len(own), rows[at]))
                noticed |= _differs(self._read(moved, np.arange(len(own))), before[at])
            owners[run] = np.where(noticed.sum(axis=1) == 1, noticed.argmax(axis=1), -1)
        return owners


def _differs(after: Floats, before: Floats) -> Bools:
    return ~np.isclose(after, before, rtol=SAME_LOG_LIKELIHOOD, atol=SAME_LOG_LIKELIHOOD)
