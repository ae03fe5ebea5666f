"""A fixed one-dimensional prior, as the estimators see it."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from pymc_sensitivity.stats.arrays import Floats, Ints


class Marginal(ABC):
    """The prior of each element of a variable, in the units in which its curves are drawn.

    Methods take and return arrays shaped (n, element). Where all elements share one prior, the
    last axis may have any length.
    """

    #: Whether all mass lies on integers. `logpdf` is then the log of the mass, and `score` is
    #: taken at the middle of each step of the CDF.
    discrete: bool = False

    @property
    @abstractmethod
    def support(self) -> tuple[Floats, Floats]:
        """Lower and upper edge, each broadcastable to (element,)."""

    @abstractmethod
    def score(self, z: Floats) -> Floats:
        """The normal score, Φ⁻¹(F(z)), accurate far into both tails."""

    @abstractmethod
    def value(self, score: Floats) -> Floats:
        """The inverse of `score`."""

    @abstractmethod
    def logpdf(self, z: Floats) -> Floats:
        """The normalised log-density: -inf outside the support."""

    @property
    def has_atoms(self) -> bool:
        """Whether any single value has positive probability."""
        return self.discrete

    def log_tails(self, z: Floats) -> tuple[Floats, Floats]:
        """log P(Z ≤ z) and log P(Z > z). Override this where there are atoms."""
        score = self.score(z)
        return log_ndtr(score), log_ndtr(-score)

    def take(self, elements: slice | Ints) -> Self:
        """The prior of some of the elements. Override this where elements differ."""
        return self


class StandardNormal(Marginal):
    """N(0, 1): the prior of normal noise, and of any normal score."""

    @property
    def support(self) -> tuple[Floats, Floats]:
        return np.array(-np.inf), np.array(np.inf)

    def score(self, z: Floats) -> Floats:
        return z

    def value(self, score: Floats) -> Floats:
        return score

    def logpdf(self, z: Floats) -> Floats:
        return normal_logpdf(z)


def normal_logpdf(score: Floats) -> Floats:
    """Log-density of N(0, 1)."""
    return np.asarray(-0.5 * (score * score + float(np.log(2 * np.pi))))
