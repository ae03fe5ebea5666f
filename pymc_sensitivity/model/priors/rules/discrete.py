"""The laws of PyMC's discrete univariate distributions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_sensitivity.model.priors.rules.continuous import named
from pymc_sensitivity.model.priors.rules.law import Law, Table, real, scaled
from pymc_sensitivity.stats.marginals.discrete import Floored, PointMass, Summed, Tabulated


def beta_binomial(n: Any, alpha: Any, beta: Any) -> Law:
    return Summed("betabinom", (n, alpha, beta))


def _categorical(p: Any) -> Law:
    return Tabulated(Table(pt.log(real(p))))  # type: ignore[arg-type]


def _discrete_weibull(q: Any, beta: Any) -> Law:
    scale = (-pt.log(real(q))) ** (-1 / real(beta))
    return Floored(scaled(named("weibull_min", beta), 0, scale))


LAWS: dict[Any, Callable[..., Law]] = {
    pm.Bernoulli: lambda p: _categorical(pt.stack([1 - real(p), real(p)], axis=-1)),
    pm.BetaBinomial: beta_binomial,
    pm.Binomial: lambda n, p: named("binom", n, p),
    pm.Categorical: _categorical,
    pm.DiracDelta: lambda point: PointMass(point, discrete=np.dtype(point.dtype).kind != "f"),
    pm.DiscreteUniform: lambda lower, upper: named("randint", lower, real(upper) + 1),
    pm.DiscreteWeibull: _discrete_weibull,
    pm.Geometric: lambda p: named("geom", p),
    pm.HyperGeometric: lambda good, bad, n: named("hypergeom", real(good) + bad, good, n),
    pm.NegativeBinomial: lambda n, p: named("nbinom", n, p),
    pm.Poisson: lambda mu: named("poisson", mu),
}
