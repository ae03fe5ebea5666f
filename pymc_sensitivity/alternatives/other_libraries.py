"""The prior objects of Bambi, pymc-extras, PreliZ and SciPy, known without importing them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from scipy.stats import rv_continuous, rv_discrete

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit.align import model_dims
from pymc_sensitivity.results.names import as_list

#: By SciPy's name: from its shapes and its scale, to the distribution at a location of zero.
_SCALED: dict[str, Callable[..., Any]] = {
    "beta": lambda a, b, scale: _stretched(pm.Beta.dist(a, b), scale),
    "chi2": lambda df, scale: pm.Gamma.dist(df / 2, 0.5 / scale),
    "expon": lambda scale: pm.Exponential.dist(1 / scale),
    "gamma": lambda a, scale: pm.Gamma.dist(a, 1 / scale),
    "halfcauchy": pm.HalfCauchy.dist,
    "halfnorm": pm.HalfNormal.dist,
    "invgamma": pm.InverseGamma.dist,
    "invgauss": lambda mu, scale: pm.Wald.dist(mu=mu * scale, lam=scale),
    "lognorm": lambda s, scale: pm.LogNormal.dist(np.log(scale), s),
    "pareto": pm.Pareto.dist,
    "weibull_min": pm.Weibull.dist,
    "bernoulli": pm.Bernoulli.dist,
    "betabinom": lambda n, a, b: pm.BetaBinomial.dist(n=n, alpha=a, beta=b),
    "binom": pm.Binomial.dist,
    "geom": pm.Geometric.dist,
    "nbinom": lambda n, p: pm.NegativeBinomial.dist(n=n, p=p),
    "poisson": pm.Poisson.dist,
    "randint": lambda low, high: pm.DiscreteUniform.dist(low, high - 1),
}
#: The like, for those that take the location too.
_LOCATED: dict[str, Callable[..., Any]] = {
    "cauchy": pm.Cauchy.dist,
    "gumbel_r": pm.Gumbel.dist,
    "laplace": pm.Laplace.dist,
    "logistic": pm.Logistic.dist,
    "norm": pm.Normal.dist,
    "skewnorm": lambda a, loc, scale: pm.SkewNormal.dist(alpha=a, mu=loc, sigma=scale),
    "t": lambda df, loc, scale: pm.StudentT.dist(df, mu=loc, sigma=scale),
    "triang": lambda c, loc, scale: pm.Triangular.dist(
        lower=loc, c=loc + c * scale, upper=loc + scale
    ),
    "truncnorm": lambda a, b, loc, scale: pm.TruncatedNormal.dist(
        loc, scale, lower=loc + a * scale, upper=loc + b * scale
    ),
    "uniform": lambda loc, scale: pm.Uniform.dist(loc, loc + scale),
}


def as_pymc(given: Any, model: pm.Model, name: str) -> Any:
    """Another library's prior for a variable, as a `.dist`. Anything else is returned as it is."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    try:
        if isinstance(getattr(given, "dist", None), rv_continuous | rv_discrete):
            return _from_scipy(given)
        if "bambi" in libraries and hasattr(given, "args"):
            return _from_bambi(given, name)
        if "preliz" in libraries and hasattr(given, "to_pymc"):
            return _declared(given.to_pymc, model, name)
        if hasattr(given, "create_variable") and not isinstance(given, type):
            _check_dims(given.dims, model, name)
            return _declared(given.create_variable, model, name)
    except SensitivityError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise SensitivityError(f"PyMC cannot build {given!r:.80} for {name!r}: {error}") from error
    return given


def _from_scipy(frozen: Any) -> Any:
    family = frozen.dist
    if family.name not in _SCALED | _LOCATED:
        raise SensitivityError(f"SciPy's {family.name} is not supported. Give a PyMC .dist.")
    names = [*(family.shapes or "").replace(",", " ").split(), "loc"]
    names += ["scale"] if isinstance(family, rv_continuous) else []
    given = {"loc": 0, "scale": 1} | dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    values = {name: np.asarray(given[name], float) for name in names}
    if family.name in _LOCATED:
        return _LOCATED[family.name](*values.values())
    location = values.pop("loc")
    dist = _SCALED[family.name](*values.values())
    return dist + location.astype(dist.dtype) if location.any() else dist


def _stretched(dist: Any, scale: Any) -> Any:
    return dist if (scale == 1).all() else dist * scale


def _from_bambi(prior: Any, name: str) -> Any:
    if any(isinstance(value, type(prior)) for value in prior.args.values()):
        raise SensitivityError(_nested(name))
    family = prior.dist or getattr(pm, prior.name)
    return family.dist(**prior.args)


def _declared(declare: Callable[[str], Any], model: pm.Model, name: str) -> Any:
    """Let the object make its variable in a model of its own, and take the distribution."""
    coords = {dim: labels for dim, labels in model.coords.items() if labels is not None}
    with pm.Model(model=None, coords=coords) as scratch:
        variable = declare("prior")
    if len(scratch.free_RVs) != 1:
        raise SensitivityError(_nested(name))
    for made in scratch.named_vars.values():
        made.name = None
    return variable


def _check_dims(dims: Any, model: pm.Model, name: str) -> None:
    own, wanted = as_list(dims), list(model_dims(model, name))
    if own != wanted[len(wanted) - len(own) :]:
        raise SensitivityError(f"Give the prior for {name!r} no dims, or {wanted} in that order.")


def _nested(name: str) -> str:
    return (
        f"The alternative for {name!r} holds other priors. Change each variable of the hierarchy "
        "under its own name, as find_priors lists them."
    )
