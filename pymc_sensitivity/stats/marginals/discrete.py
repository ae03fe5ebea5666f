"""Discrete marginals that SciPy lacks, or has no fast CDF for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.named import Named, shared_if_equal
from pymc_sensitivity.stats.marginals.tails import FromTails, Tails, log_between


@dataclass(frozen=True, eq=False)
class PointMass(FromTails):
    """All mass at one value."""

    point: Floats
    discrete: bool = True

    @property
    def has_atoms(self) -> bool:
        return True

    @property
    def support(self) -> tuple[Floats, Floats]:
        return self.point, self.point

    def logpdf(self, z: Floats) -> Floats:
        return np.where(z == self.point, 0.0, -np.inf)

    def log_tails(self, z: Floats) -> Tails:
        reached = z >= self.point
        return np.where(reached, 0.0, -np.inf), np.where(reached, -np.inf, 0.0)


@dataclass(frozen=True, eq=False)
class Floored(FromTails):
    """The integer part of a continuous variable."""

    base: Marginal
    discrete = True

    @property
    def support(self) -> tuple[Floats, Floats]:
        lower, upper = self.base.support
        return np.floor(lower), np.ceil(upper) - 1

    def logpdf(self, z: Floats) -> Floats:
        mass = log_between(self.log_tails(z - 1), self.log_tails(z))
        return np.where(z == np.floor(z), mass, -np.inf)

    def log_tails(self, z: Floats) -> Tails:
        return self.base.log_tails(np.floor(z) + 1)


@dataclass(frozen=True, eq=False)
class Tabulated(FromTails):
    """Masses on consecutive integers."""

    #: Unnormalised, shaped (value, element) or (value, draw, element).
    log_mass: Floats
    first: int = 0
    discrete = True

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Floats]:
        """The mass and both tails, with an empty value added at each end."""
        empty = np.full_like(self.log_mass[:1], -np.inf)
        mass = np.concatenate([empty, self.log_mass, empty])
        with np.errstate(invalid="ignore"):
            below = np.logaddexp.accumulate(mass)
            above = np.concatenate([np.logaddexp.accumulate(mass[:0:-1])[::-1], empty])
            return mass - below[-1], below - below[-1], above - below[-1]

    @property
    def support(self) -> tuple[Floats, Floats]:
        possible = self.log_mass > -np.inf
        last = len(possible) - 1 - possible[::-1].argmax(0)
        return shared_if_equal(self.first + possible.argmax(0)), shared_if_equal(self.first + last)

    def logpdf(self, z: Floats) -> Floats:
        return np.where(z == np.floor(z), self._look_up(self._tables[0], z), -np.inf)

    def log_tails(self, z: Floats) -> Tails:
        return self._look_up(self._tables[1], z), self._look_up(self._tables[2], z)

    def _look_up(self, table: Floats, z: Floats) -> Floats:
        row = np.clip(np.nan_to_num(np.floor(z) - self.first + 1), 0, len(table) - 1).astype(int)
        if table[0].size == 1:
            return table.ravel()[row]
        return table[(row, *np.indices(table.shape[1:], sparse=True))]


class Summed(Named):
    """A SciPy distribution on 0 to n whose own CDF is summed afresh for every point."""

    @cached_property
    def _table(self) -> Tabulated:
        ndim = max(1, *map(np.ndim, self.shapes))
        values = np.arange(self.support[1].max() + 1).reshape(-1, *(1,) * ndim)
        return Tabulated(self.logpdf(values))

    def log_tails(self, z: Floats) -> Tails:
        return self._table.log_tails(z)
