"""The linear map that minimises the Fisher divergence from N(0, I)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.whitening.stage import Mapped

#: Up to this dimension the map is a full matrix. Past it, it mixes this many directions.
DENSE_DIMENSION, LOW_RANK = 150, 48


@dataclass(frozen=True)
class Linear:
    mean: Floats
    sd: Floats
    #: Orthonormal (coordinate, direction) columns, and the factor along each.
    directions: Floats
    factors: Floats

    @classmethod
    def fit(cls, points: Floats, gradients: Floats) -> Self:
        mean = points.mean(axis=0)
        points, gradients = points - mean, gradients - gradients.mean(axis=0)
        # Where the density is flat, or all points coincide, one of the two says nothing.
        spread, steepness = (
            np.sqrt(np.einsum("nd,nd->d", x, x) / len(x)) for x in (points, gradients)
        )
        spread = np.where(spread > 0, spread, 1)
        sd = np.sqrt(spread / np.maximum(steepness, 0.1 / spread))
        return cls(mean, sd, *_principal_axes(points / sd, gradients * sd))

    def mixed(self, values: Floats, power: int) -> Floats:
        return values + values @ self.directions @ (self.directions * (self.factors**power - 1)).T

    def forward(self, inner: Floats) -> Mapped:
        outer = self.mean + self.sd * self.mixed(inner, 1)
        return Mapped(outer, 0.0, lambda gradients: self.mixed(gradients * self.sd, 1))

    def inverse(self, outer: Floats) -> Floats:
        return self.mixed((outer - self.mean) / self.sd, -1)


def _principal_axes(points: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """Those of the geometric mean of the points' covariance and the inverse of the gradients'."""
    basis: Floats
    if points.shape[1] <= DENSE_DIMENSION:
        basis = np.eye(points.shape[1])
    else:
        leading = [_leading_directions(values) for values in (points, gradients)]
        basis = np.linalg.qr(np.hstack(leading))[0]
    # The ridge leaves a direction alone where there are too few distinct points to judge it.
    ridge = 1e-3 * np.eye(basis.shape[1])
    spread, steepness = (p.T @ p / len(p) + ridge for p in (points @ basis, gradients @ basis))
    root, inverse_root = _power(steepness, 0.5), _power(steepness, -0.5)
    variances, axes = np.linalg.eigh(
        inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root
    )
    return basis @ axes, np.sqrt(np.maximum(variances, 1e-12))


def _leading_directions(values: Floats) -> Floats:
    some = values[:: max(len(values) // (8 * LOW_RANK), 1)]
    return np.asarray(some.T @ np.linalg.eigh(some @ some.T)[1][:, -LOW_RANK // 2 :])


def _power(matrix: Floats, power: float) -> Floats:
    values, axes = np.linalg.eigh(matrix)
    return np.asarray(axes * np.maximum(values, 1e-12) ** power @ axes.T)
