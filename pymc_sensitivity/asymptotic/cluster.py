"""The two halves of a random-effects model, each turned into a quadrature rule."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from scipy.special import logsumexp

from pymc_sensitivity.asymptotic.curves import Mixing
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import compile_over_draws, constant_value
from pymc_sensitivity.model.graph import is_random
from pymc_sensitivity.model.pointwise import Pointwise
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.quadrature import Axis, Rule

# The norm weighs the tails by the fourth power of the effect, so they are followed far out.
MIXING_TAIL = 1e-14
OUTCOME_TAIL = 1e-10
PILOT_DRAWS = 256
PILOT_COMPONENTS = 32
SIMULATED_CLUSTERS = 16_000
REPLICATES = 8
MOST_CLUSTER_VALUES = 200
BLOCK_ELEMENTS = 2**18


class MixingFamily:
    """One member of a mixing family."""

    def __init__(self, mixing: Callable[..., Any], mean: float, variance: float):
        rv = _distribution(mixing(np.float64(mean), np.float64(variance)), "mixing")
        if rv.ndim:
            raise SensitivityError("mixing must return a scalar distribution, with no shape.")
        self.pointwise = Pointwise(rv, [], 0)
        values = [constant_value(parameter) for parameter in self.pointwise.parameters]
        if any(value is None for value in values):
            raise SensitivityError("The parameters of mixing must not be random.")
        self.parameters = [np.asarray(value)[None, None] for value in values]

        # Chebyshev's inequality puts mass in this range, so no random draws are needed.
        z = mean + np.sqrt(variance) * np.sinh(np.linspace(-3, 3, 2001))
        z = np.unique(np.rint(z)) if self.pointwise.discrete else z
        with np.errstate(all="ignore"):
            density = np.nan_to_num(np.exp(self.logpdf(z)), posinf=0)
        mass = density if self.pointwise.discrete else density * np.gradient(z)
        if not mass.sum() > 0:
            raise SensitivityError(
                f"mixing({mean:g}, {variance:g}) has no density near its mean. Check that this "
                "mean and variance are possible for the family."
            )
        shares = (np.arange(PILOT_DRAWS) + 0.5) / PILOT_DRAWS
        self.axis = Axis.locate(
            lambda z: self.logpdf(z[:, 0])[None, :, None],
            z[np.searchsorted(mass.cumsum() / mass.sum(), shares), None],
            discrete=self.pointwise.discrete,
            tail=MIXING_TAIL,
        )

    def logpdf(self, z: Floats) -> Floats:
        return self.pointwise.log_density(self.parameters, z[None])[0, :, 0]

    def on_nodes_of(self, other: "MixingFamily", count: int) -> Mixing:
        """This distribution on the nodes of `other`, which move only if the support does."""
        axis = replace(other.axis, lower=self.axis.lower, upper=self.axis.upper)
        z, weight = (column[:, 0] for column in axis.rule(count))
        z, weight = z[weight > 0], weight[weight > 0]
        density = np.nan_to_num(np.exp(self.logpdf(z)))
        mass = density * weight
        # Mass closer to an edge than a float can tell apart follows the density's power law.
        for end, (gap, power) in self._edge_laws(z).items():
            mass[end] += density[end] * gap / (power + 1)
        return Mixing(z, mass / mass.sum(), density)

    def vanishes_at_edges(self, mixing: Mixing) -> bool:
        """Whether equation 12 holds: only then does rescaling leave no boundary term."""
        return not self.axis.discrete and all(
            power > 0.01 or mixing.density[end] < 1e-8 * mixing.density.max()
            for end, (_, power) in self._edge_laws(mixing.effect).items()
        )

    def _edge_laws(self, z: Floats) -> dict[int, tuple[float, float]]:
        """For each finite edge, the last node's distance from it and the density's power there."""
        laws = {}
        for end, edge in ((0, self.axis.lower[0]), (-1, self.axis.upper[0])):
            if np.isfinite(edge) and not self.axis.discrete and z[end] != edge:
                pair = np.array([edge + 1.5 * (z[end] - edge), z[end]])
                (near, nearer), gaps = self.logpdf(pair), np.abs(pair - edge)
                rise = near - nearer if np.isfinite(nearer) else np.inf
                laws[end] = (gaps[1], max(rise / np.log(gaps[0] / gaps[1]), -0.999))
        return laws


class Cluster:
    """The distribution of one cluster's data given its effect."""

    def __init__(self, observation: Callable[..., Any], typical_effect: float, discrete: bool):
        effect = pt.scalar("effect", dtype="int64" if discrete else "float64")
        rv = _distribution(observation(effect), "observation")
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
        step = max(BLOCK_ELEMENTS // (len(effects) * self.size), 1)
        for start in range(0, len(outcomes), step):
            rows = slice(start, start + step)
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

    def simulated_rule(self, effects: Floats, rng: np.random.Generator) -> Rule:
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
            return Rule(outcomes, (kept > 0) / -np.expm1(-np.exp(log_expected)))
        return Rule(outcomes, kept * np.exp(np.median(log_expected) - log_expected))


def _spread(values: Floats, count: int) -> Floats:
    return values[np.rint(np.linspace(0, len(values) - 1, count)).astype(int)]


def _distribution(rv: Any, argument: str) -> TensorVariable:
    if not isinstance(rv, TensorVariable) or not any(map(is_random, ancestors([rv]))):
        raise SensitivityError(
            f"{argument} must return a PyMC distribution such as pm.Normal.dist(...), not {rv!r}."
        )
    return rv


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
