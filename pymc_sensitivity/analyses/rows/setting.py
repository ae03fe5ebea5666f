"""What every row of one call shares, and what each piece of work on rows gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.graph.fit import Fit
from pymc_sensitivity.graph.quantities import Quantities
from pymc_sensitivity.numerics.arrays import Floats, Ints
from pymc_sensitivity.numerics.batches import Batches
from pymc_sensitivity.numerics.cells import Cells
from pymc_sensitivity.numerics.constraints import (
    Constraint,
    Correction,
    InfiniteMomentError,
    continuous_correction,
    heavy_tailed_correction,
)
from pymc_sensitivity.numerics.control_variates import ControlVariates
from pymc_sensitivity.numerics.edits import EditShifts
from pymc_sensitivity.numerics.expansion import Estimates
from pymc_sensitivity.numerics.functionals import Functionals, Statistic
from pymc_sensitivity.numerics.marginal import Marginal
from pymc_sensitivity.numerics.mixing import batches_for
from pymc_sensitivity.numerics.reweight import Targets
from pymc_sensitivity.numerics.spread import Spread

FEWEST_DRAWS = 40
# Elements are worked on in chunks of about this many draws or coefficients.
_CHUNK_VALUES = 2**19


@dataclass
class Setting:
    """The draws of the quantities, in each form that an estimator takes."""

    fit: Fit
    quantities: Quantities
    batches: Batches
    targets: Targets
    functionals: Functionals
    #: (draw, 1 + statistic × quantity)
    columns: Floats
    controls: ControlVariates | None = None
    #: The control variates' coordinates for each variable whose scores they are.
    scored: dict[str, slice] | None = None

    @classmethod
    def of(
        cls, fit: Fit, quantities: Quantities, statistics: Sequence[Statistic] = ("mean",)
    ) -> Self:
        if fit.n_rows < FEWEST_DRAWS:
            raise SensitivityError(
                f"The trace has {fit.n_rows} draws, and no error can be measured with fewer than "
                f"{FEWEST_DRAWS}. Sample more."
            )
        values = quantities.values
        batches = batches_for(values[:, np.isfinite(values).all(axis=0)], fit.n_chains)
        targets = Targets.of(values, batches)
        functionals = Functionals.of(values, targets.usable, list(statistics), batches)
        return cls(fit, quantities, batches, targets, functionals, functionals.columns(values))

    def columns_at(self, moved: Fit) -> Floats:
        return self.functionals.columns(self.quantities.at(moved))

    def chunks(self, elements: Ints) -> list[Ints]:
        """Runs of elements that are worked on together."""
        each = max(self.fit.n_rows, 200 * self.columns.shape[1])
        step = max(_CHUNK_VALUES // each, 16)
        return [elements[start : start + step] for start in range(0, len(elements), step)]


@dataclass
class Rows:
    """Some rows of the result. A discrete row's `estimates.score` holds its values."""

    estimates: Estimates
    edits: EditShifts
    spread: Spread
    estimator: list[str]
    constraint: list[str]
    #: Why a row's draws cannot be trusted, and why only its norms and curves cannot.
    draws_doubt: list[str]
    doubt: list[str]

    @classmethod
    def none(cls, setting: Setting) -> Self:
        estimates = Estimates.missing(setting.columns.shape[1], n_rows=0)
        spread = Spread(*np.empty((4, len(setting.batches), 0)))
        return cls(estimates, EditShifts.empty(0, setting.targets), spread, [], [], [], [])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        edits = (
            np.concatenate([getattr(p.edits, f.name) for p in parts]) for f in fields(EditShifts)
        )
        texts = ([text for p in parts for text in getattr(p, f.name)] for f in fields(cls)[3:])
        return cls(
            Estimates.join([p.estimates for p in parts]),
            EditShifts(*edits),
            Spread.join([p.spread for p in parts]),
            *texts,
        )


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


def correction_for(
    label: str, constraint: Constraint | None, marginal: Marginal, cells: Cells, asked: bool
) -> Correction | None:
    """A row's constraint on its cells. One that the user did not ask for never raises."""
    if constraint is None:
        return None
    try:
        return continuous_correction(constraint, marginal, cells)
    except SensitivityError as error:
        if isinstance(error, InfiniteMomentError) and not asked:
            return heavy_tailed_correction(constraint.moments, marginal, cells)
        raise constraint_error(label, error) from None


def constraint_error(label: str, error: SensitivityError) -> SensitivityError:
    return SensitivityError(f"The constraint on {label!r} cannot be met: {error}.")
