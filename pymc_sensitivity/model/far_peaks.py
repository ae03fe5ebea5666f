"""Peaks of the likelihood that lie beyond the draws.

A learned noise scale can absorb a conflict between a prior and the data. The draws then look like
those of weak data, and a valley parts them from the likelihood's peak.
"""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from pytensor.gradient import NullTypeGradError

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.geometry import Geometry
from pymc_sensitivity.model.posterior import Posterior, summed, term_names, terms_of
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.stats.arrays import Bools, Floats, Ints
from pymc_sensitivity.stats.batch_moments import FARTHEST_SCORE
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.ridge import Landscape
from pymc_sensitivity.stats.thresholds import (
    CONVEX_VARIANCE,
    FAR_SDS,
    LEAST_PULL,
    LEAST_RISE,
    WEAK_VARIANCE,
)

if TYPE_CHECKING:
    from pymc_sensitivity.model.far_likelihood import FarLikelihood

# A peak is sought with the priors raised to each of these powers, which keep a plateau in bounds.
_POWERS = np.array([1, 1 / 4, 1 / 16, 1e-2, 1e-4, 1e-8])
_SCREENED_DRAWS, _MOST_JOINT = 2000, 64

MISSED_MODE = "the posterior has a second mode, which the chains did not find"


def may_rise(mean: ArrayLike, variance: ArrayLike) -> Bools:
    """From the moments of normal scores: whether the likelihood may peak beyond the draws.

    A posterior N(m, v) has its likelihood's peak at m / (1 - v).
    """
    far = np.abs(mean) * np.sqrt(variance) > FAR_SDS * np.subtract(1, variance)
    return np.asarray(far | np.greater(variance, WEAK_VARIANCE))


def may_absorb(mean: ArrayLike, variance: ArrayLike) -> Bools:
    """The narrower sign of a conflict that is absorbed: a pull, and a convex log-likelihood."""
    return np.asarray(np.greater(variance, CONVEX_VARIANCE) & (np.abs(mean) > LEAST_PULL))


@dataclass(frozen=True)
class FarPeak:
    """Summits of the posterior as some priors fade, from the nominal one to the likelihood's."""

    variables: tuple[str, ...]
    #: (step, coordinate)
    points: Floats


class FarPeaks:
    """Looks past the draws of one Fit. Get it from `far_peaks`, which keeps what it has found."""

    def __init__(self, fit: Fit, priors: Priors | None = None) -> None:
        self.fit, self._priors = fit, priors or Priors(fit.model)
        self._moments: dict[str, tuple[Floats, Floats]] = {}
        self._peaks: dict[tuple[str, ...], FarPeak | None] = {}
        #: What `far_likelihood` has found.
        self.followed: dict[Hashable, FarLikelihood | None] = {}

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.of(self.fit)

    @property
    def posterior(self) -> Posterior:
        return self.geometry.posterior

    @cached_property
    def obstacle(self) -> str:
        """Why the likelihood cannot be followed; empty if it can."""
        fit = self.fit
        if lacking := [name for name in term_names(fit) if name in fit.missing]:
            return f"the trace lacks {lacking[0]}"
        if not fit.has_density:
            return "the model's density cannot be evaluated"
        if fit.without_density:
            return f"{fit.without_density[0]} has no density"
        if self.posterior.held:
            return f"{self.posterior.held[0]} is discrete"
        try:
            self.posterior.with_gradient()
        except (NullTypeGradError, NotImplementedError):
            return "the model has no gradient"
        return ""

    @cached_property
    def landscape(self) -> Landscape:
        def target(points: Floats) -> tuple[Floats, Floats]:
            return self.posterior.gradient(points, np.zeros(len(points), int))

        return Landscape(target, centre_and_scale(self.posterior.draws)[1])

    def is_suspect(self, name: str) -> bool:
        """From the draws alone: whether a variable's likelihood may peak beyond them."""
        return bool(may_rise(*self._score_moments(name)).any())

    @cached_property
    def pulled(self) -> tuple[str, ...]:
        """The suspects whose far peak could hold weight even under their nominal prior."""
        moments = {name: self._score_moments(name) for name in self._priors.free}
        return tuple(
            name
            for name, (mean, variance) in moments.items()
            if (may_rise(mean, variance) & (np.abs(mean) > LEAST_PULL)).any()
        )

    def has_far_peak(self, name: str) -> bool:
        """Whether a variable's likelihood is higher beyond the draws, or may be for all we know."""
        return self.is_suspect(name) and bool(self.obstacle or self.peak([name]))

    def peak(self, names: Collection[str]) -> FarPeak | None:
        """Where the data alone put some variables, if that is beyond the draws and fits better."""
        key = tuple(name for name in self.posterior.slots if name in names)
        if key not in self._peaks:
            self._peaks[key] = self._climb(key)
        return self._peaks[key]

    def _climb(self, names: tuple[str, ...]) -> FarPeak | None:
        posterior = self.posterior
        prior = posterior.with_gradient(summed(terms_of(self.fit, names, jacobian=True)))

        # The power rides along as a last coordinate with no slope, so that one climb serves all.
        def target(points: Floats) -> tuple[Floats, Floats]:
            at, faded = points[:, :-1], 1 - points[:, -1]
            (whole, slopes), (own, own_slopes) = (
                part(at, np.zeros(len(at), int)) for part in (posterior.gradient, prior)
            )
            slopes = slopes - faded[:, None] * own_slopes
            return whole - faded * own, np.column_stack([slopes, np.zeros(len(at))])

        centre, scale = centre_and_scale(posterior.draws)
        start = np.column_stack([np.tile(centre, (len(_POWERS), 1)), _POWERS])
        landscape = Landscape(target, np.append(scale, 1))
        points = landscape.climb(start)[0][:, :-1]
        with np.errstate(all="ignore"):
            likelihood = target(np.column_stack([points, np.zeros(len(points))]))[0]
        far = np.abs((points - centre) / scale)[:, axes_of(posterior, names)].max(axis=1) > FAR_SDS
        rises = far & (likelihood > likelihood[0] + LEAST_RISE)
        return FarPeak(names, points) if rises.any() else None

    def _score_moments(self, name: str) -> tuple[Floats, Floats]:
        """Along each element and principal axis, random effects aside."""
        if name not in self._moments:
            blocks = [] if name in self.fit.missing else self._priors.blocks(name)
            parts: list[Floats] = [np.empty((2, 0))]
            for block in blocks:
                if isinstance(block, PriorBlock) and is_followed(block):
                    runs = chunks(block.elements.size, self.fit.n_rows, at_least=_MOST_JOINT)
                    parts += [self._moments_of(block, run) for run in runs]
            mean, variance = np.hstack(parts)
            self._moments[name] = mean, variance
        return self._moments[name]

    def _moments_of(self, block: PriorBlock, run: slice) -> Floats:
        z = block.elements.draws(self.fit, run)[:: max(self.fit.n_rows // _SCREENED_DRAWS, 1)]
        with np.errstate(all="ignore"):
            scores = np.nan_to_num(block.elements.marginal.take(run).score(z))
        scores = np.clip(scores, -FARTHEST_SCORE, FARTHEST_SCORE)
        if 1 < block.elements.size <= _MOST_JOINT:
            # Collinear coefficients can each be well determined, and their contrast not at all.
            scores = np.column_stack([scores, scores @ np.linalg.eigh(np.cov(scores.T))[1][:, -1]])
        return np.array([scores.mean(axis=0), scores.var(axis=0)])


def far_peaks(fit: Fit, priors: Priors | None = None) -> FarPeaks:
    """The one `FarPeaks` of a Fit, which lives as long as it does.

    The first call may give it the model's `priors`, so that they are not read twice.
    """
    if "far_peaks" not in vars(fit):
        vars(fit)["far_peaks"] = FarPeaks(fit, priors)
    found: FarPeaks = vars(fit)["far_peaks"]
    return found


def is_followed(block: PriorBlock) -> bool:
    return not (block.random_effect or block.elements.marginal.has_atoms)


def axes_of(posterior: Posterior, names: Collection[str]) -> Ints:
    """The coordinates of some variables."""
    every = np.arange(posterior.draws.shape[1])
    return np.concatenate([every[slot] for name, slot in posterior.slots.items() if name in names])


def centre_and_scale(draws: Floats) -> tuple[Floats, Floats]:
    """The median of each coordinate and a robust sd, from the draws at which it is finite."""
    some = draws[:: max(len(draws) // _SCREENED_DRAWS, 1)]
    some = np.where(np.isfinite(some), some, np.nan)
    some[:, np.isnan(some).all(axis=0)] = 0
    quantile = np.nanquantile if np.isnan(some).any() else np.quantile
    low, centre, high = quantile(some, [0.16, 0.5, 0.84], axis=0)
    return centre, np.where(high > low, (high - low) / 2, 1)
