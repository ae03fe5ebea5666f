"""What a wrong random-effects distribution does to its estimated mean and variance."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_sensitivity.arguments import checked
from pymc_sensitivity.asymptotic.cluster import Cluster
from pymc_sensitivity.asymptotic.effects import EffectDistribution
from pymc_sensitivity.asymptotic.equations import (
    EffectNodes,
    Holding,
    Influence,
)
from pymc_sensitivity.asymptotic.integration import (
    NODE_COUNTS,
    LimitProblem,
    by_quadrature,
    by_simulation,
)
from pymc_sensitivity.errors import SensitivityError, SensitivityWarning
from pymc_sensitivity.results.builder import Kind, build_result
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt, joined
from pymc_sensitivity.stats.monte_carlo import Estimate
from pymc_sensitivity.stats.thresholds import LARGEST_LIMIT_ERROR, LARGEST_LIMIT_TAIL_SHARE

PARAMETERS = ("mean", "variance")
CURVE_POINTS = 601
MOST_POINTS = 10_000
CURVE_TAIL = 1e-5
# Central differences of this relative size are exact to about its square.
STEP = 1e-4
#: How far the moments of `mixing` may be from its arguments: the mean in sds, the variance as a
#: share. Convention.
MOMENT_TOLERANCE = 0.01
#: Simulated data may leave this multiple of the error that quadrature may. Convention.
SIMULATION_ALLOWANCE = 4


@checked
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
    family = EffectDistribution(mixing, mean, variance)
    fine = family.on_nodes_of(family, NODE_COUNTS[-1])
    _check_parametrisation(fine, mean, variance)
    holding: Holding = None
    if constraints is not None:
        rescale = constraints == "moments" and family.vanishes_at_edges(fine)
        holding = "rescaling" if rescale else "projection"

    points = _default_points(family, fine) if z is None else _checked_points(z, family)
    steps = STEP * np.diag([np.sqrt(variance), variance])
    neighbours = [
        [EffectDistribution(mixing, *((mean, variance) + side * step)) for side in (1, -1)]
        for step in steps
    ]
    cluster = Cluster(observation, mean, family.axis.discrete)
    problem = LimitProblem(family, neighbours, steps.diagonal(), cluster, holding)
    covered = np.sort(np.append(fine.effect[fine.central(1e-8)], [points.min(), points.max()]))
    solve = by_simulation if cluster.simulated else by_quadrature
    result, curve_error, norm_error = solve(
        problem, covered, points, np.random.default_rng(random_seed)
    )

    doubts = _doubts(result, norm_error, cluster.simulated)
    dataset = build_result(
        Kind.ASYMPTOTIC,
        {
            "influence": (("parameter", "point"), Estimate(result.curve, curve_error)),
            "z": ("point", points),
            "mixing_density": ("point", np.exp(family.logpdf(points))),
            "norm": ("parameter", Estimate(result.norm, norm_error, doubts)),
            "information": (("parameter", "other_parameter"), result.information),
            "true_value": ("parameter", [mean, variance]),
        },
        {"parameter": list(PARAMETERS), "other_parameter": list(PARAMETERS)},
        main="norm",
        posterior=None,
    )
    if reason := joined(*dataset["reason"].values):
        warnings.warn(f"The result is unreliable: {reason}.", SensitivityWarning, stacklevel=3)
    # The errors are numerical ones, and mostly owe nothing to Monte Carlo.
    return dataset.rename(influence_mcse="influence_error", norm_mcse="norm_error").assign_attrs(
        constraint=f"moments by {holding}" if holding else "none",
        integration="simulation" if cluster.simulated else "quadrature",
        measure="discrete" if family.axis.discrete else "continuous",
    )


def _doubts(result: Influence, norm_error: Floats, simulated: bool) -> tuple[Doubt, Doubt]:
    allowed, imprecise = LARGEST_LIMIT_ERROR * result.free_norm, "the quadrature has not converged"
    if simulated:
        allowed *= SIMULATION_ALLOWANCE
        imprecise = "the integral over a cluster's data is imprecise; give a sufficient statistic"
    in_tail = "the norm is ruled by the mixing distribution's far tail, or is infinite"
    return (
        Doubt.where(result.tail_share > LARGEST_LIMIT_TAIL_SHARE, Cause.UNREACHED, in_tail),
        Doubt.where(~(norm_error <= allowed), Cause.RESOLUTION, imprecise),
    )


def _checked_moments(mean: Any, variance: Any) -> tuple[float, float]:
    given = np.asarray([mean, variance], dtype=object)
    numbers = all(np.ndim(x) == 0 and np.asarray(x).dtype.kind in "iuf" for x in given)
    if not (numbers and np.isfinite(mean) and 0 < variance < np.inf):
        raise SensitivityError(
            f"mean must be a finite number and variance a positive one, not {mean!r}, {variance!r}."
        )
    return float(mean), float(variance)


def _check_parametrisation(nodes: EffectNodes, mean: float, variance: float) -> None:
    found_mean, found_variance = nodes.moments
    gaps = (found_mean - mean) / np.sqrt(variance), found_variance / variance - 1
    if not np.abs(gaps).max() < MOMENT_TOLERANCE:
        raise SensitivityError(
            f"mixing({mean:g}, {variance:g}) has mean {found_mean:.4g} and variance "
            f"{found_variance:.4g}. Write it so that its arguments are its mean and variance, "
            "and check that these are possible for the family."
        )


def _default_points(family: EffectDistribution, nodes: EffectNodes) -> Floats:
    effects = nodes.effect[nodes.central(CURVE_TAIL)]
    z = np.interp(np.linspace(0, len(effects) - 1, CURVE_POINTS), np.arange(len(effects)), effects)
    return np.unique(np.rint(z) if family.axis.discrete else z)


def _checked_points(z: ArrayLike, family: EffectDistribution) -> Floats:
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
