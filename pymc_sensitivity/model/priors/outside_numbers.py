"""The numbers of a prior that stand outside its declaration, where no edit of it reaches them."""

from collections.abc import Iterator

import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.model.compat import Cholesky
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.operations import made_by, unwrap
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.hyperparameters import (
    COVARIANCE_FAMILIES,
    Site,
    find_sites,
    inner_sites,
    named_parameters,
)
from pymc_sensitivity.model.priors.inner_numbers import has_correlations, is_fixed
from pymc_sensitivity.model.priors.random_effects import is_standard_normal
from pymc_sensitivity.model.priors.rules.dispatch import detached_distribution

_CORRELATIONS = "has fixed correlations, as from a fixed length scale, and no edit moves them"
_REMEDY = "other values in what_if or sweep"


def beside_noise(priors: Priors, name: str) -> dict[str, str]:
    """Those in what multiplies a non-centred variable, each with why it is not assessed."""
    size, sites = priors.subject(name).size, list[Site]()
    is_noise = is_standard_normal(priors.free[name]) or bool(priors.scales.of(name))
    for factor in (factors := priors.scales.factors(name)):
        if not is_fixed(factor):
            # An outermost number does what the variable's own scale does.
            sites += [
                site
                for site in inner_sites(("scale",), factor, factors)
                if site.correlated or (is_noise and _is_hidden(priors, site, name, size))
            ]
        elif _is_fixed_root(unwrap(factor), size):
            sites.append(Site(("scale",), unwrap(factor), correlated=True))
    roots = [v for v in ancestors(factors) if made_by(v, Cholesky)]
    return dict(_listed(name, sites, "the scale that multiplies it")) | fixed_period(name, roots)


def in_marginal_likelihood(priors: Priors, observed: Variable) -> dict[str, str]:
    """Those of a Gaussian process, or of random effects, that were integrated out."""
    if not isinstance(
        getattr(observed.owner.op, "core_op", observed.owner.op), COVARIANCE_FAMILIES
    ):
        return {}
    name, (dist, _) = str(observed.name), detached_distribution(observed, priors.variables)
    sites = [site for site in find_sites(dist) if site.of_covariance and _is_belief(site)]
    sites = [site for site in sites if not priors.absorbs(site, name)]
    return dict(_listed(name, sites, "its covariance")) | fixed_period(name, covariances_of(dist))


def covariances_of(dist: Variable) -> list[Variable]:
    """The matrices among the parameters of a distribution that has a covariance."""
    if not isinstance(dist.owner.op, COVARIANCE_FAMILIES):
        return []
    parameters = named_parameters(dist).items()
    return [v for name, v in parameters if name != "mu" and v.type.ndim > 1]


def fixed_period(name: str, covariances: list[Variable]) -> dict[str, str]:
    """A kernel applies its period to the inputs alone, so the result would pass for data."""
    learned = ancestors([matrix for matrix in covariances if not is_fixed(matrix)])
    if not any(made_by(v, ps.Sin, ps.Cos) and v.type.ndim > 1 and is_fixed(v) for v in learned):
        return {}
    remedy = f"put it in a pm.Data, which needs no new fit, and give it {_REMEDY}"
    return {f"{name}.period": f"its covariance has a fixed period, which no edit moves; {remedy}"}


def _is_hidden(priors: Priors, site: Site, name: str, size: int) -> bool:
    number = site.inner
    assert number is not None
    if number.single is None:  # A longer array is a covariate of the observations.
        return number.value.size <= size
    return not (number.outermost and number.scales) and not priors.absorbs(site, name)


def _is_fixed_root(factor: Variable, size: int) -> bool:
    """Whether it is the root of a covariance, or of a Gaussian process's spectrum."""
    if factor.type.ndim == 1:
        return size > 1 and _is_kernel(factor) and _uses(factor, ps.Sqrt)
    return factor.type.ndim > 1 and has_correlations(constant_value(factor))  # type: ignore[arg-type]


def _is_belief(site: Site) -> bool:
    """A known covariance of the errors, or their known variance, is a part of the data."""
    number = site.inner
    if number is not None and (number.scales or not number.outermost):
        return site.correlated or number.single is not None
    return site.correlated and _is_kernel(site.constant)


def _is_kernel(fixed: Variable) -> bool:
    return _uses(fixed, ps.Exp, ps.Pow, ps.Ive)


def _uses(fixed: Variable, *operations: type) -> bool:
    """Whether one of these was applied to an array on the way to it."""
    return any(
        made_by(v, *operations) and not all(v.type.broadcastable) for v in ancestors([fixed])
    )


def _listed(name: str, sites: list[Site], holder: str) -> Iterator[tuple[str, str]]:
    for site in sites:
        data = [v.name for v in site.data if v.type.ndim == 0 or v is site.constant]
        remedy = f"put the number in a pm.Data, which needs no new fit, and give it {_REMEDY}"
        remedy = f"give {data[0]!r} {_REMEDY}" if data else remedy
        if site.correlated or _is_kernel(site.constant):
            yield f"{name}.correlations", f"{holder} {_CORRELATIONS}; {remedy}"
        else:
            held = f"{holder} holds the number {site.text}, which no edit moves"
            yield f"{name}.{'.'.join(site.path)}", f"{held}; {remedy}"
