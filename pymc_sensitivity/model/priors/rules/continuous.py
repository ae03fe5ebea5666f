"""The laws of PyMC's continuous univariate distributions.

Each function takes the parameters as the random operation holds them, which is not always as the
user gave them: Gamma and Exponential hold a scale.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import log_ndtr

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.priors.rules.law import (
    Improper,
    Law,
    real,
    scaled,
)
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.marginals.base import StandardNormal, normal_logpdf
from pymc_sensitivity.stats.marginals.derived import EXP, POWER, Folded, Linked, Truncated
from pymc_sensitivity.stats.marginals.integrated import Integrated
from pymc_sensitivity.stats.marginals.named import Named
from pymc_sensitivity.stats.marginals.piecewise import PiecewiseLinear

NORMAL = StandardNormal()
_INFINITY, _PI = np.array(np.inf), np.array(np.pi)


def named(name: str, *shapes: Any) -> Law:
    """The law of a SciPy distribution in its standard form."""
    return Named(name, tuple(pt.as_tensor(shape) for shape in shapes))  # type: ignore[misc]


def _improper() -> Law:
    raise Improper


def truncated(base: Law, lower: Any, upper: Any) -> Law:
    """A law cut at its location is still a scale family; any other cut is kept as it is."""
    location = constant_value(base.location) if hasattr(base, "location") else None
    low, high = constant_value(lower), constant_value(upper)
    known = location is not None and low is not None and high is not None
    if known and np.all(low == location) and np.all(high == np.inf):
        return scaled(Truncated(base.base, np.array(0.0), _INFINITY), base.location, base.scale)
    return Truncated(base, lower, upper)


def _skew_normal_density(z: Floats, alpha: Floats) -> Floats:
    return np.asarray(normal_logpdf(z) + log_ndtr(alpha * z))


def _von_mises_density(z: Floats, mu: Floats, kappa: Floats) -> Floats:
    return np.asarray(-2 * kappa * np.sin((z - mu) / 2) ** 2)


def _ex_gaussian(mu: Any, sigma: Any, nu: Any) -> Law:
    # PyMC's density is the plain normal one where nu is this small, and that is what is sampled.
    ratio = real(nu) / sigma
    return scaled(named("exponnorm", pt.switch(ratio > 0.05, ratio, 1e-4)), mu, sigma)


def _interpolated(points: Any, density: Any, _cdf: Any) -> Law:
    return PiecewiseLinear(*(np.reshape(constant_value(a), (-1, 1)) for a in (points, density)))  # type: ignore[arg-type]


def _triangular(lower: Any, peak: Any, upper: Any) -> Law:
    width = real(upper) - lower
    return scaled(named("triang", (real(peak) - lower) / width), lower, width)


LAWS: dict[Any, Callable[..., Law]] = {
    pm.AsymmetricLaplace: lambda b, kappa, mu: scaled(
        named("laplace_asymmetric", kappa), mu, 1 / real(b)
    ),
    pm.Beta: lambda a, b: named("beta", a, b),
    pm.Cauchy: lambda alpha, beta: scaled(named("cauchy"), alpha, beta),
    pm.ExGaussian: _ex_gaussian,
    pm.Exponential: lambda scale: scaled(named("expon"), 0, scale),
    pm.Flat: _improper,
    pm.Gamma: lambda alpha, scale: scaled(named("gamma", alpha), 0, scale),
    pm.Gumbel: lambda mu, beta: scaled(named("gumbel_r"), mu, beta),
    pm.HalfCauchy: lambda beta: scaled(Folded(named("cauchy")), 0, beta),
    pm.HalfFlat: _improper,
    pm.HalfNormal: lambda location, sigma: scaled(Folded(NORMAL), location, sigma),
    pm.HalfStudentT: lambda nu, sigma: scaled(Folded(named("t", nu)), 0, sigma),
    pm.Interpolated: _interpolated,
    pm.InverseGamma: lambda alpha, beta: scaled(named("invgamma", alpha), 0, beta),
    pm.Kumaraswamy: lambda a, b: Linked(named("beta", 1, b), POWER, 1 / real(a)),
    pm.Laplace: lambda mu, b: scaled(named("laplace"), mu, b),
    pm.LogNormal: lambda mu, sigma: Linked(scaled(NORMAL, mu, sigma), EXP, np.array(1.0)),
    pm.Logistic: lambda mu, s: scaled(named("logistic"), mu, s),
    pm.Moyal: lambda mu, sigma: scaled(named("moyal"), mu, sigma),
    pm.Normal: lambda mu, sigma: scaled(NORMAL, mu, sigma),
    pm.Pareto: lambda alpha, m: scaled(named("pareto", alpha), 0, m),
    pm.Rice: lambda b, sigma: scaled(
        Linked(named("ncx2", 2, real(b) ** 2), POWER, np.array(0.5)), 0, sigma
    ),
    pm.SkewNormal: lambda mu, sigma, alpha: scaled(
        Integrated(_skew_normal_density, (alpha,), np.array(-np.inf), _INFINITY), mu, sigma
    ),
    pm.SkewStudentT: lambda a, b, mu, sigma: scaled(named("jf_skew_t", a, b), mu, sigma),
    pm.StudentT: lambda nu, mu, sigma: scaled(named("t", nu), mu, sigma),
    pm.Triangular: _triangular,
    pm.TruncatedNormal: lambda mu, sigma, lower, upper: truncated(
        scaled(NORMAL, mu, sigma), lower, upper
    ),
    pm.Uniform: lambda lower, upper: scaled(named("uniform"), lower, real(upper) - lower),
    pm.VonMises: lambda mu, kappa: Integrated(
        _von_mises_density, (mu, kappa), np.array(-np.pi), _PI
    ),
    pm.Wald: lambda mu, lam, alpha: scaled(named("invgauss", real(mu) / lam), alpha, lam),
    pm.Weibull: lambda alpha, beta: scaled(named("weibull_min", alpha), 0, beta),
}
