"""Let the centre and the spread of all other coordinates follow a few hyperparameters.

That straightens the curved ridges of latent processes and correlated effects, and the funnel
between the mean and the sd of a few groups.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.whitening.linear import Linear
from pymc_sensitivity.stats.whitening.stage import Mapped

# Terms grow only logarithmically past this many sds, where no draw has shown what they should be.
_REACH = 2.0
_ROUNDS = 5
_POINTS_PER_TERM = 8


@dataclass(frozen=True)
class Terms:
    """One, each standardised hyperparameter, and their products in pairs."""

    axes: Ints
    mean: Floats
    sd: Floats

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        first, second = np.triu_indices(len(self.axes) + 1)
        return first, second

    @cached_property
    def factors(self) -> tuple[Floats, Floats]:
        """(term, hyperparameter): which is each term's first factor, and which its second."""
        first, second = (np.eye(len(self.axes) + 1)[own, 1:] for own in self.pairs)
        return first, second

    def at(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Each (point, term)'s two factors, and the slopes of the hyperparameters' own terms."""
        far = (points[:, self.axes] - self.mean) / (_REACH * self.sd)
        root = np.sqrt(1 + far * far)
        own = np.ones((len(points), len(self.axes) + 1))
        own[:, 1:] = _REACH * np.arcsinh(far)
        return own[:, self.pairs[0]], own[:, self.pairs[1]], 1 / (root * self.sd)


@dataclass(frozen=True)
class Bend:
    """outer = terms × centres + (inner × exp(terms × spreads)) × mixing"""

    terms: Terms
    #: (term, coordinate)
    centres: Floats
    spreads: Floats
    mixing: Floats

    @classmethod
    def fit(cls, points: Floats, gradients: Floats, axes: Ints) -> Self | None:
        (n, dimension), own = points.shape, points[:, axes]
        rest = np.setdiff1d(np.arange(dimension), axes)
        terms = Terms(axes, own.mean(axis=0), own.std(axis=0))
        few = n < _POINTS_PER_TERM * len(terms.pairs[0])
        if few or not (len(rest) and len(axes) and terms.sd.all()):
            return None
        first, second, _ = terms.at(points)
        centres, spreads = np.zeros((2, first.shape[1], dimension))
        mixing, linear = np.eye(dimension), len(axes) + 1
        centres[:, rest], spreads[:, rest], mixing[np.ix_(rest, rest)] = _conditional_normal(
            first * second, linear, points[:, rest], gradients[:, rest]
        )
        return cls(terms, centres, spreads, mixing)

    def forward(self, inner: Floats) -> Mapped:
        first, second, slopes = self.terms.at(inner)
        values = first * second
        factors = np.exp(values @ self.spreads)
        stretched = inner * factors

        def pull_back(gradients: Floats) -> Floats:
            unmixed = gradients @ self.mixing.T
            by_term = gradients @ self.centres.T + (unmixed * stretched + 1) @ self.spreads.T
            pulled, (one, other) = unmixed * factors, self.terms.factors
            pulled[:, self.terms.axes] += slopes * (
                by_term * second @ one + by_term * first @ other
            )
            return pulled

        outer = values @ self.centres + stretched @ self.mixing
        return Mapped(outer, values @ self.spreads.sum(axis=1), pull_back)

    def inverse(self, outer: Floats) -> Floats:
        first, second, _ = self.terms.at(outer)
        values = first * second
        stretched = (outer - values @ self.centres) @ np.linalg.inv(self.mixing)
        return np.asarray(stretched * np.exp(-values @ self.spreads))


def _conditional_normal(
    terms: Floats, linear: int, points: Floats, gradients: Floats
) -> tuple[Floats, Floats, Floats]:
    """Its centres, its log spreads in the first `linear` terms, and the axes of those spreads.

    A point plus its covariance times its gradient is the centre exactly, if it is from a normal.
    So the gradients take nearly all the noise out of these regressions.
    """
    project, project_linear = (_least_squares(own) for own in (terms, terms[:, :linear]))
    centres = project @ points
    residuals = points - terms @ centres
    whitening = Linear.fit(residuals, gradients)
    mixing = whitening.mixed(np.eye(points.shape[1]), 1) * whitening.sd
    white, force = residuals @ np.linalg.inv(mixing), gradients @ mixing.T
    # The rate at which each hyperparameter changes the covariance.
    rates = [(white.T * own) @ white - (force.T * own) @ force for own in terms[:, 1:linear].T]
    axes = np.linalg.eigh(np.sum([rate @ rate for rate in rates], axis=0))[1]
    mixing, white, force = axes.T @ mixing, white @ axes, force @ axes
    moves, spreads = np.zeros((2, *centres.shape))
    standard, slopes, damping = white, force, np.ones(points.shape[1])
    divergence, factors = ((white + force) ** 2).mean(axis=0), np.ones(points.shape)
    for _ in range(_ROUNDS):
        # Newton's steps with the average curvature. One that overshoots is halved next time.
        wide, steep = standard**2, slopes**2
        spread, move = spreads.copy(), project @ ((standard + slopes) / factors)
        spread[:linear] += damping * (project_linear @ (wide - steep)) / 2 / (wide + steep).mean(0)
        move = moves + damping * move / (factors**-2).mean(axis=0)
        tried = np.exp(terms @ spread)
        found = ((white - terms @ move) / tried + force * tried) ** 2
        gains = found.mean(axis=0) < divergence
        moves, spreads = np.where(gains, [move, spread], [moves, spreads])
        factors, damping = np.where(gains, tried, factors), np.where(gains, damping, damping / 2)
        standard, slopes = (white - terms @ moves) / factors, force * factors
        divergence = np.where(gains, found.mean(axis=0), divergence)
    return centres + moves @ mixing, spreads, mixing


def _least_squares(terms: Floats) -> Floats:
    """(term, point): what takes values to their coefficients."""
    gram = terms.T @ terms
    return np.asarray(np.linalg.solve(gram + 1e-4 * np.diag(gram.diagonal()), terms.T))
