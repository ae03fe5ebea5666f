"""The large-sample influence and its numerical error, by quadrature or by simulation."""

from dataclasses import dataclass

import numpy as np

from pymc_sensitivity.asymptotic.cluster import Cluster, Outcomes
from pymc_sensitivity.asymptotic.effects import EffectDistribution
from pymc_sensitivity.asymptotic.equations import (
    EffectNodes,
    Holding,
    Influence,
    asymptotic_curves,
    conditional_table,
)
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.chunks import chunks
from pymc_sensitivity.stats.monte_carlo import jackknife_error

NODE_COUNTS = (129, 257, 513, 1025, 2049)
SIMULATED_NODES = 257
# The error at which refining stops, as a share of the unconstrained norm.
WANTED_ERROR = 1e-5


@dataclass(frozen=True)
class LimitProblem:
    """A random-effects model, and what is held while its effects are contaminated."""

    family: EffectDistribution
    #: For the mean and then the variance: the family one step up and one step down.
    neighbours: list[list[EffectDistribution]]
    steps: Floats
    cluster: Cluster
    holding: Holding

    def solve(self, count: int, outcomes: Outcomes, z: Floats) -> list[Influence]:
        """The influence with `count` effects, once for each row of the outcomes' weights."""
        nodes = self.family.on_nodes_of(self.family, count)
        moved = [[one.on_nodes_of(self.family, count) for one in pair] for pair in self.neighbours]
        log_density = self.cluster.log_density(nodes.effect, outcomes.values)

        def marginal(other: EffectNodes, table: Floats, weight: Floats) -> Floats:
            if not np.array_equal(other.effect, nodes.effect):
                own = self.cluster.log_density(other.effect, outcomes.values)
                table = conditional_table(own, weight)
            return np.asarray(other.mass @ table)

        solved = []
        for weight in outcomes.weights:
            table = conditional_table(log_density, weight)
            marginals = np.array([[marginal(one, table, weight) for one in pair] for pair in moved])
            slopes = (marginals[:, 0] - marginals[:, 1]).T / (2 * self.steps)
            solved.append(asymptotic_curves(nodes, table, slopes, self.holding))
        results = [at_nodes._replace(curve=np.empty((2, len(z)))) for at_nodes, _ in solved]
        for run in chunks(len(z), len(outcomes.values)):
            at_z = self.cluster.log_density(z[run], outcomes.values)
            for result, (_, curves), weight in zip(results, solved, outcomes.weights, strict=True):
                result.curve[:, run] = curves(z[run], conditional_table(at_z, weight))
        return results


def by_quadrature(
    problem: LimitProblem, covered: Floats, z: Floats, rng: np.random.Generator
) -> tuple[Influence, Floats, Floats]:
    """Double both rules until the answer stands still. The last change is the error."""
    axis = problem.cluster.axis(covered, rng)
    previous = None
    for count in NODE_COUNTS:
        outcomes, weight = (column[:, 0] for column in axis.rule(count))
        [result] = problem.solve(count, Outcomes(outcomes[weight > 0], weight[None, weight > 0]), z)
        if previous is not None:
            curve_error = np.abs(result.curve - previous.curve)
            norm_error = np.abs(result.norm - previous.norm)
            worst = np.maximum(np.median(curve_error, axis=1), norm_error)
            if (worst < WANTED_ERROR * result.free_norm).all():
                break
        previous = result
    return result, curve_error, norm_error


def by_simulation(
    problem: LimitProblem, covered: Floats, z: Floats, rng: np.random.Generator
) -> tuple[Influence, Floats, Floats]:
    outcomes = problem.cluster.simulated_outcomes(covered, rng)
    result, *replicates = problem.solve(SIMULATED_NODES, outcomes, z)
    [coarse] = problem.solve(NODE_COUNTS[0], Outcomes(outcomes.values, outcomes.weights[:1]), z)
    curves = np.stack([replicate.curve for replicate in replicates])
    squares = np.stack([replicate.norm for replicate in replicates]) ** 2
    # Noise in the curve adds to its squared norm; the jackknife measures by how much.
    excess = (len(squares) - 1) * (squares.mean(axis=0) - result.norm**2)
    norm = np.sqrt(np.maximum(result.norm**2 - excess, 0))
    norm_error = np.sqrt(
        jackknife_error(np.sqrt(squares)) ** 2
        + (result.norm - norm) ** 2
        + (result.norm - coarse.norm) ** 2
    )
    curve_error = np.hypot(jackknife_error(curves), result.curve - coarse.curve)
    return result._replace(norm=norm), curve_error, norm_error
