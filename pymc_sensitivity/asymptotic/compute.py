"""What a wrong random-effects distribution does to its estimated mean and variance."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_sensitivity.asymptotic.cluster import Cluster, MixingFamily
from pymc_sensitivity.asymptotic.curves import (
    Holding,
    Influence,
    Mixing,
    asymptotic_curves,
    conditional_table,
)
from pymc_sensitivity.errors import SensitivityError, SensitivityWarning
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import joined
from pymc_sensitivity.stats.monte_carlo import jackknife_error
from pymc_sensitivity.stats.quadrature import Rule
from pymc_sensitivity.stats.thresholds import LARGEST_LIMIT_ERROR, LARGEST_LIMIT_TAIL_SHARE

PARAMETERS = ("mean", "variance")
NODE_COUNTS = (129, 257, 513, 1025, 2049)
SIMULATED_NODES = 257
CURVE_POINTS = 601
MOST_POINTS = 10_000
CURVE_TAIL = 1e-5
# Central differences of this relative size are exact to about its square.
STEP = 1e-4
# The error at which refining stops, as a share of the unconstrained norm.
WANTED_ERROR = 1e-5
MOMENT_TOLERANCE = 0.01


def asymptotic_influence(
    mixing: Callable[..., Any],
    observation: Callable[..., Any],
    *,
    mean: float,
    variance: float,
    constraints: Literal["moments", "projection"] | None = "moments",
    z: ArrayLike | None = None,
    random_seed: int | None = 0,
) -> xr.Dataset:
    """Compute the large-sample influence of a misspecified random-effects distribution.

    If a share ε of the effects is really at `z`, then with very many clusters the estimates of
    their mean and variance are off by ε times the influence (Gustafson 1996, Result 3).

    Parameters
    ----------
    mixing : callable
        From a mean and a variance, both floats, to the ``.dist`` of one random effect.
    observation : callable
        From an effect, a PyTensor scalar, to the ``.dist`` of one cluster's data or of its
        sufficient statistic.
    mean, variance : float
        The true moments of the effects.
    constraints : {"moments", "projection", None}
        "moments" keeps the true mean and variance as they are, so that the influence is a bias:
        by rescaling (equation 12), or by projection where rescaling is not valid. "projection"
        always projects. With None, the contamination moves the true moments too.
    z : array_like, optional
        Where to evaluate the curves. The default covers all but 0.002% of the effects.
    random_seed : int, optional
        Matters only where a cluster's data are simulated.

    Returns
    -------
    xarray.Dataset
        ``influence(parameter, point)`` at ``z(point)``, ``norm(parameter)``, the numerical error
        of each, ``reliable`` with its ``reason``, ``mixing_density`` and ``information``.

    Examples
    --------
    >>> result = pms.asymptotic_influence(
    ...     lambda mean, variance: pm.Gamma.dist(mu=mean, sigma=variance**0.5),
    ...     lambda hazard: pm.Exponential.dist(hazard, shape=5),
    ...     mean=10,
    ...     variance=5,
    ... )
    >>> result["norm"].values.round(2).tolist()
    [0.21, 4.99]
    """
    mean, variance = _checked_moments(mean, variance)
    if not (callable(mixing) and callable(observation)):
        raise SensitivityError("mixing and observation must be functions that return a .dist.")
    if constraints not in ("moments", "projection", None):
        raise SensitivityError(
            f'constraints must be "moments", "projection" or None, not {constraints!r}.'
        )
    family = MixingFamily(mixing, mean, variance)
    fine = family.on_nodes_of(family, NODE_COUNTS[-1])
    _check_parametrisation(fine, mean, variance)
    holding: Holding = None
    if constraints is not None:
        rescale = constraints == "moments" and family.vanishes_at_edges(fine)
        holding = "rescaling" if rescale else "projection"

    points = _default_points(family, fine) if z is None else _checked_points(z, family)
    steps = STEP * np.diag([np.sqrt(variance), variance])
    neighbours = [
        [MixingFamily(mixing, *((mean, variance) + side * step)) for side in (1, -1)]
        for step in steps
    ]
    cluster = Cluster(observation, mean, family.axis.discrete)
    problem = _Problem(family, neighbours, steps.diagonal(), cluster, holding)
    covered = np.sort(np.append(_central(fine, 1e-8), [points.min(), points.max()]))
    solve = _by_simulation if cluster.simulated else _by_quadrature
    result, curve_error, norm_error = solve(
        problem, covered, points, np.random.default_rng(random_seed)
    )

    reasons = _reasons(result, norm_error, cluster.simulated)
    if doubts := joined(*reasons):
        warnings.warn(f"The result is unreliable: {doubts}.", SensitivityWarning, stacklevel=2)
    curve = ("parameter", "point")
    return xr.Dataset(
        {
            "influence": (curve, result.curve),
            "influence_error": (curve, curve_error),
            "z": ("point", points),
            "mixing_density": ("point", np.exp(family.logpdf(points))),
            "norm": ("parameter", result.norm),
            "norm_error": ("parameter", norm_error),
            "reliable": ("parameter", [not reason for reason in reasons]),
            "reason": ("parameter", reasons),
            "information": (("parameter", "other_parameter"), result.information),
            "true_value": ("parameter", [mean, variance]),
        },
        coords={"parameter": list(PARAMETERS), "other_parameter": list(PARAMETERS)},
        attrs={
            "constraint": f"moments by {holding}" if holding else "none",
            "integration": "simulation" if cluster.simulated else "quadrature",
            "measure": "discrete" if family.axis.discrete else "continuous",
        },
    )


@dataclass
class _Problem:
    family: MixingFamily
    #: For the mean and then the variance: the family one step up and one step down.
    neighbours: list[list[MixingFamily]]
    steps: Floats
    cluster: Cluster
    holding: Holding

    def solve(self, count: int, outcomes: Rule, z: Floats) -> list[Influence]:
        """The influence with `count` effects, once for each row of the outcomes' weights."""
        mixing = self.family.on_nodes_of(self.family, count)
        moved = [[one.on_nodes_of(self.family, count) for one in pair] for pair in self.neighbours]
        log_density = self.cluster.log_density(mixing.effect, outcomes.z)
        log_density_at_z = self.cluster.log_density(z, outcomes.z)

        results = []
        for weight in outcomes.weight:
            table = conditional_table(log_density, weight)
            rule = Rule(outcomes.z, weight)
            marginals = np.array(
                [[self._marginal(one, mixing, table, rule) for one in pair] for pair in moved]
            )
            slopes = (marginals[:, 0] - marginals[:, 1]).T / (2 * self.steps)
            at_z = conditional_table(log_density_at_z, weight)
            results.append(asymptotic_curves(mixing, table, slopes, z, at_z, self.holding))
        return results

    def _marginal(self, moved: Mixing, mixing: Mixing, table: Floats, outcomes: Rule) -> Floats:
        if not np.array_equal(moved.effect, mixing.effect):
            log_density = self.cluster.log_density(moved.effect, outcomes.z)
            table = conditional_table(log_density, outcomes.weight)
        return np.asarray(moved.mass @ table)


def _by_quadrature(
    problem: _Problem, covered: Floats, z: Floats, rng: np.random.Generator
) -> tuple[Influence, Floats, Floats]:
    """Double both rules until the answer stands still. The last change is the error."""
    axis = problem.cluster.axis(covered, rng)
    previous = None
    for count in NODE_COUNTS:
        outcomes, weight = (column[:, 0] for column in axis.rule(count))
        [result] = problem.solve(count, Rule(outcomes[weight > 0], weight[None, weight > 0]), z)
        if previous is not None:
            curve_error = np.abs(result.curve - previous.curve)
            norm_error = np.abs(result.norm - previous.norm)
            worst = np.maximum(np.median(curve_error, axis=1), norm_error)
            if (worst < WANTED_ERROR * result.free_norm).all():
                break
        previous = result
    return result, curve_error, norm_error


def _by_simulation(
    problem: _Problem, covered: Floats, z: Floats, rng: np.random.Generator
) -> tuple[Influence, Floats, Floats]:
    outcomes = problem.cluster.simulated_rule(covered, rng)
    result, *replicates = problem.solve(SIMULATED_NODES, outcomes, z)
    [coarse] = problem.solve(NODE_COUNTS[0], Rule(outcomes.z, outcomes.weight[:1]), z)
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


def _reasons(result: Influence, norm_error: Floats, simulated: bool) -> list[str]:
    reasons = []
    for share, error, scale in zip(result.tail_share, norm_error, result.free_norm, strict=True):
        found = []
        if share > LARGEST_LIMIT_TAIL_SHARE:
            found.append("the norm is ruled by the mixing distribution's far tail, or is infinite")
        if not error <= LARGEST_LIMIT_ERROR * scale * (4 if simulated else 1):
            found.append(
                "the integral over a cluster's data is imprecise; give a sufficient statistic"
                if simulated
                else "the quadrature has not converged"
            )
        reasons.append("; ".join(found))
    return reasons


def _checked_moments(mean: Any, variance: Any) -> tuple[float, float]:
    given = np.asarray([mean, variance], dtype=object)
    numbers = all(np.ndim(x) == 0 and np.asarray(x).dtype.kind in "iuf" for x in given)
    if not (numbers and np.isfinite(mean) and 0 < variance < np.inf):
        raise SensitivityError(
            f"mean must be a finite number and variance a positive one, not {mean!r}, {variance!r}."
        )
    return float(mean), float(variance)


def _check_parametrisation(mixing: Mixing, mean: float, variance: float) -> None:
    found_mean = mixing.mass @ mixing.effect
    found_variance = mixing.mass @ (mixing.effect - found_mean) ** 2
    gaps = (found_mean - mean) / np.sqrt(variance), found_variance / variance - 1
    if not np.abs(gaps).max() < MOMENT_TOLERANCE:
        raise SensitivityError(
            f"mixing({mean:g}, {variance:g}) has mean {found_mean:.4g} and variance "
            f"{found_variance:.4g}. Write it so that its arguments are its mean and variance, "
            "and check that these are possible for the family."
        )


def _central(mixing: Mixing, tail: float) -> Floats:
    kept = (mixing.mass.cumsum() >= tail) & (mixing.mass[::-1].cumsum()[::-1] >= tail)
    return mixing.effect[kept]


def _default_points(family: MixingFamily, mixing: Mixing) -> Floats:
    effects = _central(mixing, CURVE_TAIL)
    z = np.interp(np.linspace(0, len(effects) - 1, CURVE_POINTS), np.arange(len(effects)), effects)
    return np.unique(np.rint(z) if family.axis.discrete else z)


def _checked_points(z: ArrayLike, family: MixingFamily) -> Floats:
    points = np.atleast_1d(np.asarray(z))
    if points.ndim != 1 or points.dtype.kind not in "iuf" or not 0 < points.size <= MOST_POINTS:
        raise SensitivityError(f"z must be a list of 1 to {MOST_POINTS:,} numbers.")
    points = points.astype(float)
    possible = family.logpdf(points) > -np.inf
    if family.axis.discrete:
        possible &= points == np.rint(points)
    if not possible.all():
        raise SensitivityError(f"z = {points[~possible][0]:g} is outside the support of mixing.")
    return points
