"""Perturbations that keep some summaries of the prior.

A perturbation that would move the summaries A is corrected along some directions t. That takes
`<IF, t> <A, t>⁻¹ A` off the influence function. With t the changes of location and scale this is
Gustafson's rescaling (equations 7 to 9); with t = A it is the orthogonal projection.
"""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

import numpy as np
from scipy.special import ndtri

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.influence.estimators.cells import Cells, prior_mass
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.marginals.base import Marginal

HIGHEST_MOMENT = 8
MOST_QUANTILES = 99
# A function whose square has more than this share of its integral past six prior sds is taken to
# have no finite norm.
_FAR_SHARE, _FAR_SCORE = 0.05, 6.5


@dataclass(frozen=True)
class Constraint:
    """Summaries of a prior that its perturbations must keep.

    Parameters
    ----------
    quantiles : sequence of float
        Probabilities whose quantiles are kept.
    moments : sequence of int
        Orders of the moments that are kept: 1 for the mean, and higher ones about the mean.
    method : {"auto", "rescaling", "projection"}
        Rescaling shifts and stretches the perturbed prior, as the paper does. It keeps one or two
        summaries, of a density that vanishes at its edges. Projection allows only perturbations
        that keep the summaries already, and always applies. "auto" rescales where it can.

    Examples
    --------
    >>> import pymc_sensitivity as pms
    >>> pms.Constraint(quantiles=[0.1, 0.5, 0.9], moments=[1]).name
    'quantiles 0.1, 0.5, 0.9 and mean'
    """

    quantiles: tuple[float, ...] = ()
    moments: tuple[int, ...] = ()
    method: Literal["auto", "rescaling", "projection"] = "auto"

    def __post_init__(self) -> None:
        for field in ("quantiles", "moments"):
            numbers = np.array(getattr(self, field), object).ravel().tolist()
            if not all(isinstance(number, Real) for number in numbers):
                raise SensitivityError(f"A Constraint's {field} must be numbers, not {numbers}.")
            object.__setattr__(self, field, tuple(np.unique(numbers).tolist()))
        if not (self.quantiles or self.moments):
            raise SensitivityError("A Constraint needs quantiles or moments; use None for neither.")
        if len(self.quantiles) > MOST_QUANTILES or not all(0 < p < 1 for p in self.quantiles):
            raise SensitivityError(
                f"Give at most {MOST_QUANTILES} quantiles, as probabilities strictly between 0 and "
                f"1, not {self.quantiles}."
            )
        if not all(isinstance(m, Integral) and 1 <= m <= HIGHEST_MOMENT for m in self.moments):
            raise SensitivityError(
                f"Give moments as whole orders from 1 to {HIGHEST_MOMENT}, not {self.moments}."
            )
        if self.method not in ("auto", "rescaling", "projection"):
            raise SensitivityError(
                f'The method of a Constraint is "auto", "rescaling" or "projection", not '
                f"{self.method!r}."
            )

    @property
    def name(self) -> str:
        for name, named in NAMED.items():
            if (self.quantiles, self.moments) == (named.quantiles, named.moments):
                return name
        parts = [{1: "mean", 2: "variance"}.get(m, f"moment {m}") for m in self.moments]
        if self.quantiles:
            parts.insert(0, f"quantiles {', '.join(f'{p:g}' for p in self.quantiles)}")
        return " and ".join(parts)


NAMED = {"quartiles": Constraint(quantiles=(0.25, 0.75)), "moments": Constraint(moments=(1, 2))}


class InfiniteMomentError(SensitivityError):
    """The prior's tails are too heavy for a moment to be held."""


@dataclass(frozen=True)
class Correction:
    """A constraint on cells. Functions are (cell, n), each times the root of the cell's mass."""

    summaries: Floats
    directions: Floats
    name: str

    def apply(self, coefficients: Floats) -> Floats:
        """Correct (..., cell, column) coefficients of influence functions."""
        return coefficients - self.summaries @ (self._dual.T @ coefficients)

    def transpose(self, basis: Floats) -> Floats:
        """The (cell, term) functions whose plain coefficients are the corrected ones of `basis`."""
        return basis - self._dual @ (self.summaries.T @ basis)

    @property
    def _dual(self) -> Floats:
        return self.directions @ np.linalg.pinv(self.summaries.T @ self.directions, rcond=1e-10)


def continuous_correction(constraint: Constraint, marginal: Marginal, cells: Cells) -> Correction:
    """Rescale where that is valid, and project otherwise."""
    below = [
        np.clip(prior_mass(cells.edges[:-1], ndtri(p)) / cells.mass, 0, 1)
        for p in constraint.quantiles
    ]
    z = marginal.value(cells.middles[:, None])[:, 0]
    summaries = _weighted(below + _powers(z, cells.mass, constraint.moments), cells.mass)
    if not _has_norm(summaries[:, len(below) :], cells):
        raise InfiniteMomentError(
            f"its tails are too heavy to hold its {constraint.name}; hold quantiles instead, as "
            '"quartiles" does'
        )
    if constraint.method != "projection":
        directions = _rescalings(
            marginal, cells, float(z @ cells.mass) if constraint.moments else None
        )
        if summaries.shape[1] == 1:
            directions = directions[:, [int(constraint.moments == (2,))]]
        if _can_rescale(summaries, directions, marginal, cells):
            return Correction(summaries, directions, f"{constraint.name} by rescaling")
        if constraint.method == "rescaling":
            raise SensitivityError(
                "rescaling keeps one or two summaries that a shift and a stretch can set, of a "
                'density that vanishes at its edges; use method="projection"'
            )
    return Correction(summaries, summaries, f"{constraint.name} by projection")


def heavy_tailed_correction(
    moments: tuple[int, ...], marginal: Marginal, cells: Cells
) -> Correction:
    """Stand in for moments that do not exist: remove the changes of location and scale."""
    directions = _rescalings(marginal, cells)[:, [m - 1 for m in moments]]
    name = " and ".join(("location", "scale")[m - 1] for m in moments)
    return Correction(directions, directions, f"{name} by projection")


def discrete_correction(constraint: Constraint, values: Floats, mass: Floats) -> Correction:
    """Project, on cells that are the `values` of a discrete prior."""
    if constraint.method == "rescaling":
        raise SensitivityError('a discrete prior cannot be rescaled; use method="projection"')
    before = np.cumsum(mass) - mass
    below = [(before < p).astype(float) for p in constraint.quantiles]
    summaries = _weighted(below + _powers(values, mass, constraint.moments), mass)
    return Correction(summaries, summaries, f"{constraint.name} by projection")


def _powers(z: Floats, mass: Floats, orders: tuple[int, ...]) -> list[Floats]:
    """The first-order effect of a point mass on each moment."""
    centred = z - z @ mass
    centred /= np.abs(centred) @ mass
    # A perturbation moves the mean too, about which the higher moments are taken.
    return [centred**m - (m > 1) * m * (centred ** (m - 1) @ mass) * centred for m in orders]


def _weighted(functions: list[Floats], mass: Floats) -> Floats:
    stacked = np.column_stack(functions)
    weighted = (stacked - mass @ stacked) * np.sqrt(mass)[:, None]
    return np.asarray(weighted / np.maximum(np.linalg.norm(weighted, axis=0), 1e-300))


def _rescalings(marginal: Marginal, cells: Cells, pivot: float | None = None) -> Floats:
    """The change in the log-density under a shift and a stretch, averaged over each cell."""
    z = marginal.value(cells.edges[:, None])
    density = np.exp(marginal.logpdf(z))[:, 0]
    density[[0, -1]] = 0
    lever = z[:, 0] - (marginal.value(np.zeros((1, 1))).item() if pivot is None else pivot)
    flows = [np.nan_to_num(flow, posinf=0, neginf=0) for flow in (density, lever * density)]
    return _weighted([-np.diff(flow) / cells.mass for flow in flows], cells.mass)


def _has_norm(functions: Floats, cells: Cells) -> bool:
    far = (functions[np.abs(cells.middles) > _FAR_SCORE] ** 2).sum(axis=0)
    return bool(np.all((far < _FAR_SHARE) & functions.any(axis=0)))


def _can_rescale(summaries: Floats, directions: Floats, marginal: Marginal, cells: Cells) -> bool:
    if summaries.shape != directions.shape or not _has_norm(directions, cells):
        return False
    # A shift of a density that ends in a jump has all its norm at the edge.
    if not _has_norm(_rescalings(marginal, cells), cells):
        return False
    return bool(np.linalg.svd(summaries.T @ directions, compute_uv=False).min() > 0.02)
