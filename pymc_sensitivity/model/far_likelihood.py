"""The likelihood of one prior's variable, over the whole of its range."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_sensitivity.model.far_peaks import centre_and_scale, far_peaks, is_followed
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.posterior import Posterior, density_size
from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.stats.arrays import Bools, Floats
from pymc_sensitivity.stats.line import Line
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.profile import DIED_AWAY, Profile, Ridge
from pymc_sensitivity.stats.thresholds import LEAST_RISE

#: A variable with a bound is followed for this many units of its log or logit beyond the draws.
_LOG_REACH = 16.0
#: Sampling around the ridge fails past this many parameters, and is slow past this many terms.
MOST_SAMPLED, MOST_SAMPLED_TERMS = 24, 2000
#: A likelihood is level if its logarithm falls by less than this between the last two nodes.
_LEVEL = 0.1
_FEWEST_NODES = 8


@dataclass(frozen=True)
class _Axis:
    """One element's prior, along a coordinate that is linear in its `Line`."""

    marginal: Marginal
    line: Line
    slope: float
    offset: float
    #: The least and the greatest coordinate to which it is followed.
    limits: tuple[float, float]

    def z(self, places: Floats) -> Floats:
        return self.line.backward((places[:, None] - self.offset) / self.slope)[:, 0]

    def place(self, z: Floats) -> Floats:
        return self.offset + self.slope * self.line.forward(z[:, None])[:, 0]

    def log_prior(self, places: Floats) -> Floats:
        on_line = (places[:, None] - self.offset) / self.slope
        logs = self.marginal.logpdf(self.line.backward(on_line)) + self.line.log_slope(on_line)
        allowed = (self.limits[0] <= places) & (places <= self.limits[1])
        return np.where(allowed, logs[:, 0] - np.log(abs(self.slope)), np.nan)


@dataclass(frozen=True)
class FarLikelihood:
    """The marginal likelihood at some nodes, which are closest among the draws and at its peak.

    It is by Laplace's method, and `sample` removes that method's error.
    """

    posterior: Posterior
    ridge: Ridge
    profile: Profile
    _axis: _Axis

    @property
    def places(self) -> Floats:
        """The nodes on the variable's unbounded scale, in increasing order."""
        return self.profile.points[:, self.ridge.axis]

    @cached_property
    def z(self) -> Floats:
        """The nodes in the prior's own units."""
        return self._axis.z(self.places)

    @cached_property
    def scores(self) -> Floats:
        return self._axis.marginal.score(self.z[:, None])[:, 0]

    @cached_property
    def log_prior_mass(self) -> Floats:
        """That of the stretch around each node, for sums over the nodes."""
        return np.asarray(self._axis.log_prior(self.places) + np.log(np.gradient(self.places)))

    @cached_property
    def log_ratio(self) -> Floats:
        """Of posterior to prior density: the log Bayes factor of a prior that lies at one node."""
        logs = self.profile.log_likelihood
        return np.asarray(logs - logsumexp((logs + self.log_prior_mass)[~self.beyond]))

    @cached_property
    def sds(self) -> Floats:
        """How many posterior sds each node is from the draws' mean."""
        drawn = self.posterior.draws[:, self.ridge.axis]
        drawn = drawn[np.isfinite(drawn)]
        return np.asarray((self.places - drawn.mean()) / drawn.std())

    @cached_property
    def beyond(self) -> Bools:
        """Which nodes lie outside the range of the draws."""
        drawn = self.posterior.draws[:, self.ridge.axis]
        return np.asarray((self.places < drawn.min()) | (self.places > drawn.max()))

    @property
    def peak(self) -> int:
        """The node where the data alone would put the variable."""
        return int(self.log_ratio.argmax())

    @property
    def has_far_peak(self) -> bool:
        return bool(self.log_ratio.max() > self.log_ratio[~self.beyond].max() + LEAST_RISE)

    @property
    def open_ends(self) -> Bools:
        """Whether the likelihood is level or rising at the first node, and at the last."""
        ends, inner = self.log_ratio[[0, -1]], self.log_ratio[[1, -2]]
        return np.asarray((ends > self.log_ratio.max() - DIED_AWAY) & (ends > inner - _LEVEL))

    @property
    def can_sample(self) -> bool:
        parameters, terms = density_size(self.posterior.fit)
        return parameters <= MOST_SAMPLED and terms <= MOST_SAMPLED_TERMS

    def sample(
        self,
        scores: Floats,
        log_mass: Floats,
        columns_at: Callable[[Fit], Floats],
        rng: np.random.Generator,
    ) -> Floats:
        """(batch, cell, column) posterior means of some columns times each cell's indicator.

        They come from a draw around the ridge at each of the (batch, cell, draw) normal scores.
        `log_mass` is the prior's, on each cell.
        """
        places = self._axis.place(self._axis.marginal.value(scores.reshape(-1, 1))[:, 0])
        points, logs = self.ridge.sample(self.profile, np.nan_to_num(places), rng)
        logs = np.where(np.isnan(logs), -np.inf, logs).reshape(scores.shape) + log_mass[:, None]
        weights, sums = len(logs) * softmax(logs)[..., None], []
        for own, batch in zip(weights, np.split(points, len(logs)), strict=True):
            columns = columns_at(self.draws_at(batch)).reshape(*own.shape[:2], -1)
            sums.append(np.where(own > 0, own * columns, 0).sum(axis=1))
        return np.array(sums)

    def draws_at(self, points: Floats) -> Fit:
        return self.posterior.draws_at(points, np.zeros(len(points), int))


def far_likelihood(fit: Fit, block: PriorBlock, element: int) -> FarLikelihood | None:
    """Follow one element of a prior, once for each Fit. `may_rise` says whether it is worth it.

    None if the model has an obstacle, or the element is not a parameter that can move alone.
    """
    peaks, key = far_peaks(fit), (block.variable, block.perturbed, block.labels, element)
    if key not in peaks.followed:
        with np.errstate(all="ignore"):
            possible = is_followed(block) and not peaks.obstacle
            peaks.followed[key] = _follow(fit, block, element) if possible else None
    return peaks.followed[key]


def _follow(fit: Fit, block: PriorBlock, element: int) -> FarLikelihood | None:
    peaks, chosen = far_peaks(fit), np.array([element])
    posterior, marginal = peaks.posterior, block.elements.marginal.take(chosen)
    slot = posterior.slots.get(block.variable, slice(0, 0))
    index = slot.start + (element if block.positions is None else block.positions[element])
    if index >= slot.stop:
        return None
    line = Line(*marginal.support, asinh=False)
    on_line, drawn = (
        line.forward(block.elements.draws(fit, chosen))[:, 0],
        posterior.draws[:, index],
    )
    finite = np.isfinite(on_line + drawn)
    on_line, drawn = on_line[finite], drawn[finite]
    if not (finite.any() and np.corrcoef(on_line, drawn)[0, 1] ** 2 > 1 - 1e-9):
        return None
    slope, offset = np.polyfit(on_line, drawn, 1)
    bounded = np.isfinite(np.broadcast_arrays(*marginal.support)).any()
    reach = _LOG_REACH * abs(slope) if bounded else np.inf
    limits = float(drawn.min() - reach), float(drawn.max() + reach)
    axis = _Axis(marginal, line, slope, offset, limits)
    ridge = Ridge.of(peaks.landscape, index, axis.log_prior)
    found = FarLikelihood(
        posterior, ridge, ridge.follow(centre_and_scale(posterior.draws)[0]), axis
    )
    return found if len(found.places) >= _FEWEST_NODES and not found.beyond.all() else None
