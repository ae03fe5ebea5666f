"""The distribution of one cluster's data given its effect, and sums over those data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from scipy.special import logsumexp

from pymc_sensitivity.asymptotic.effects import PILOT_DRAWS, checked_distribution
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.pointwise import Pointwise
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import CACHE, chunks
from pymc_sensitivity.stats.quadrature import Axis

OUTCOME_TAIL = 1e-10
PILOT_COMPONENTS = 32
SIMULATED_CLUSTERS = 16_000
REPLICATES = 8
MOST_CLUSTER_VALUES = 200


class Outcomes(NamedTuple):
    """Data sets of one cluster, and the weights that turn a sum over them into an integral."""

    values: Floats
    #: (replicate, outcome). The first row is the estimate's own.
    weights: Floats


class Cluster:
    """The distribution of one cluster's data given its effect."""

    def __init__(self, observation: Callable[..., Any], typical_effect: float, discrete: bool):
        effect = pt.scalar("effect", dtype="int64" if discrete else "float64")
        rv = checked_distribution(observation(effect), "observation")
        if effect not in ancestors([rv]):
            raise SensitivityError("observation(effect) does not depend on the effect.")
        [shape] = compile_over_draws([effect], [rv.shape])([typical_effect])
        self.size = int(np.prod(shape[0]))
        if rv.ndim and (total := _sufficient_total(rv, effect, self.size)) is not None:
            rv, self.size = total, 1
        if self.size > MOST_CLUSTER_VALUES:
            raise SensitivityError(
                f"observation describes {self.size} values, and the limit is "
                f"{MOST_CLUSTER_VALUES}. Give the distribution of a sufficient statistic instead."
            )
        #: Whether the data are several numbers, which are simulated rather than put on a grid.
        self.simulated = rv.ndim > 0
        self.pointwise = Pointwise(rv, [effect], 0)
        self._parameters = compile_over_draws([effect], self.pointwise.parameters)
        self._sampling = compile_over_draws([effect], self.pointwise.sampling_parameters)

    def log_density(self, effects: Floats, outcomes: Floats) -> Floats:
        """The table (effect, outcome)."""
        parameters = [array[None] for array in self._parameters(effects)]
        table = np.empty((len(outcomes), len(effects)))
        for rows in chunks(len(outcomes), len(effects) * self.size, CACHE):
            table[rows] = self.pointwise.log_density(parameters, outcomes[None, rows])[0]
        return table.T

    def draw(self, effects: Floats, rng: np.random.Generator) -> Floats:
        try:
            return np.asarray(
                self.pointwise.draw(self._sampling(effects), len(effects), rng), float
            )
        except ValueError as error:
            raise SensitivityError(
                f"observation is not defined for every effect from {effects.min():.3g} to "
                f"{effects.max():.3g}, which mixing can give. Add a link, such as pm.math.exp."
            ) from error

    def axis(self, effects: Floats, rng: np.random.Generator) -> Axis:
        """The axis of a scalar outcome, wide enough for each of the effects."""
        draws = self.draw(_spread(effects, PILOT_DRAWS), rng)
        components = _spread(effects, PILOT_COMPONENTS)
        return Axis.locate(
            lambda z: self.log_density(components, z[:, 0])[..., None],
            draws[:, None],
            discrete=self.pointwise.discrete,
            tail=OUTCOME_TAIL,
        )

    def simulated_outcomes(self, effects: Floats, rng: np.random.Generator) -> Outcomes:
        """Simulated data sets, with weights for all of them and then for each jackknife replicate.

        Weights are inverse probabilities of having been drawn, so that a discrete sum becomes
        exact once every likely outcome has come up.
        """
        components = _spread(effects, SIMULATED_CLUSTERS // REPLICATES // 16)
        draws = self.draw(np.resize(components, SIMULATED_CLUSTERS), rng)
        outcomes, which = np.unique(draws, axis=0, return_inverse=True)
        counts = np.stack(
            [np.bincount(part, minlength=len(outcomes)) for part in np.split(which, REPLICATES)]
        )
        kept = np.vstack([counts.sum(axis=0), counts.sum(axis=0) - counts])
        log_chance = logsumexp(self.log_density(components, outcomes), axis=0)
        log_expected = log_chance + np.log(kept.sum(axis=1, keepdims=True) / len(components))
        if self.pointwise.discrete:
            return Outcomes(outcomes, (kept > 0) / -np.expm1(-np.exp(log_expected)))
        return Outcomes(outcomes, kept * np.exp(np.median(log_expected) - log_expected))


def _spread(values: Floats, count: int) -> Floats:
    return values[np.rint(np.linspace(0, len(values) - 1, count)).astype(int)]


def _sufficient_total(rv: TensorVariable, effect: TensorVariable, m: int) -> TensorVariable | None:
    """The distribution of the sum of m like observations, where the sum is sufficient."""
    op = rv.owner.op
    if not isinstance(op, RandomVariable):
        return None
    parameters = op.dist_params(rv.owner)
    if not all(all(parameter.type.broadcastable) for parameter in parameters):
        return None
    first, second = (pt.squeeze(parameters[i]) for i in (0, -1))
    first_is_fixed, second_is_fixed = (effect not in ancestors([p]) for p in (first, second))
    if isinstance(op, pm.Bernoulli):
        return pm.Binomial.dist(m, first)
    if isinstance(op, pm.Poisson):
        return pm.Poisson.dist(m * first)
    if isinstance(op, pm.Exponential):
        return pm.Gamma.dist(m, 1 / first)
    if isinstance(op, pm.Binomial) and first_is_fixed:
        return pm.Binomial.dist(m * first.astype("int64"), second)
    if isinstance(op, pm.Gamma) and first_is_fixed:
        return pm.Gamma.dist(m * first.astype("float64"), 1 / second)
    if isinstance(op, pm.Normal) and second_is_fixed:
        return pm.Normal.dist(first, second / np.sqrt(m))
    return None
