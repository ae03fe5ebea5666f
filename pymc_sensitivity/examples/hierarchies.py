"""The models of sections 2 and 5 of Gustafson (1996)."""

from collections.abc import Callable, Sequence
from typing import Any

import pymc as pm


def normal_chain(sds: Sequence[float] = (1.0, 1.0, 1.0, 1.0, 1.0, 1.0), y: float = 3.0) -> pm.Model:
    """Build the normal location chain, in which each stage is the next one plus noise.

    ``sds[0]`` is the noise of the observation `y` about ``theta1``, and ``sds[i]`` that of
    ``theta{i}`` about the next stage. The last stage is centred on zero.

    Examples
    --------
    >>> [rv.name for rv in pms.examples.normal_chain([1, 2, 3]).free_RVs]
    ['theta2', 'theta1']
    """
    with pm.Model() as model:
        above: Any = 0.0
        for stage in range(len(sds) - 1, 0, -1):
            above = pm.Normal(f"theta{stage}", above, sds[stage])
        pm.Normal("y", above, sds[0], observed=y)
    return model


def gamma_exponential(m: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return `mixing` and `observation` for gamma hazards, each seen through `m` lifetimes.

    Examples
    --------
    >>> result = pms.asymptotic_influence(*pms.examples.gamma_exponential(25), mean=10, variance=5)
    >>> round(float(result["norm"].sel(parameter="mean")), 3)
    0.101
    """

    def mixing(mean: float, variance: float) -> Any:
        return pm.Gamma.dist(mu=mean, sigma=variance**0.5)

    def observation(hazard: Any) -> Any:
        return pm.Exponential.dist(hazard, shape=m)

    return mixing, observation
