"""Small models, each written twice: for PyMC, and in NumPy for quadrature."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
from scipy import special, stats

_SCIPY = {
    "Normal": stats.norm,
    "Cauchy": stats.cauchy,
    "StudentT": stats.t,
    "HalfNormal": lambda scale: stats.halfnorm(scale=scale),
    "HalfCauchy": lambda scale: stats.halfcauchy(scale=scale),
    "Exponential": lambda rate: stats.expon(scale=1 / rate),
    "Gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "InverseGamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "Beta": stats.beta,
}


class Prior:
    """A PyMC family and its positional parameters, as the prior of a parameter to a `power`."""

    def __init__(self, family, *parameters, power=1):
        self.family, self.parameters, self.power = family, parameters, power

    def logpdf(self, x):
        density = _SCIPY[self.family](*self.parameters).logpdf
        return (
            density(x) if self.power == 1 else density(x**self.power) + (self.power - 1) * np.log(x)
        )

    def declare(self, name):
        if self.family == "StudentT":
            return pm.StudentT(
                name, **dict(zip(("nu", "mu", "sigma"), self.parameters, strict=True))
            )
        return getattr(pm, self.family)(name, *self.parameters)

    def __str__(self):
        scale = {1: "", 2: " on the square", 0.5: " on the root"}[self.power]
        return f"{self.family}({', '.join(f'{p:g}' for p in self.parameters)}){scale}"


@dataclass
class Parameter:
    #: Edges of the quadrature cells.
    edges: np.ndarray
    prior: Prior
    rivals: list[Prior]


@dataclass
class Likelihood:
    #: Both take the parameters in order. `log` has any random effects integrated out.
    log: Callable
    observe: Callable
    #: Exact draws of the standardised effects `z`, given a generator and draws of the parameters.
    effects: Callable | None = None
    #: The log-likelihood of each group's effect, as (group, value), for a change of family.
    group_log: Callable | None = None


@dataclass
class Model:
    name: str
    likelihood: Likelihood
    parameters: dict[str, Parameter]
    #: Rival distributions of the standardised effects, each with mean 0 and variance 1.
    families: dict = field(default_factory=dict)

    def build(self):
        with pm.Model() as model:
            self.likelihood.observe(*(p.prior.declare(name) for name, p in self.parameters.items()))
        return model


def line(centre, scale, reach=200, cells=500):
    """Cells that are fine near the centre and stretch to `reach` scales either side."""
    return centre + scale * np.sinh(np.linspace(-1, 1, cells + 1) * np.arcsinh(reach))


def positive(lower, upper, cells=600):
    return np.geomspace(lower, upper, cells + 1)


def unit_interval():
    return special.expit(np.linspace(-20, 20, 4001))


def _summed(term, *columns):
    rows, counts = np.unique(np.column_stack(columns), axis=0, return_counts=True)
    return lambda *p: sum(count * term(*row, *p) for row, count in zip(rows, counts, strict=True))


def normal(y, power=1):
    """Unknown mean and sd, or with `power=0.5` mean and variance."""

    def log(mu, spread):
        sd = spread**power
        return -len(y) * (np.log(sd) + (y.var() + (y.mean() - mu) ** 2) / (2 * sd**2))

    return Likelihood(log, lambda mu, spread: pm.Normal("y", mu, spread**power, observed=y))


def studies(y, se, power=1):
    """Normal estimates with known errors, of normal effects."""
    y = np.asarray(y, float)
    se = np.broadcast_to(se, y.shape).astype(float)

    def term(y, se, mu, spread):
        variance = se**2 + spread ** (2 * power)
        return -0.5 * (np.log(variance) + (y - mu) ** 2 / variance)

    def observe(mu, spread):
        pm.Normal("y", mu + spread**power * pm.Normal("z", shape=len(y)), se, observed=y)

    def effects(rng, mu, spread):
        tau = spread[:, None] ** power
        precision = 1 + (tau / se) ** 2
        mean = tau * (y - mu[:, None]) / se**2 / precision
        return mean + rng.normal(size=mean.shape) / np.sqrt(precision)

    def group_log(effect):
        return -0.5 * ((y[:, None] - effect) / se[:, None]) ** 2

    return Likelihood(_summed(term, y, se), observe, effects, group_log)


def binomial_groups(y, n):
    """Counts out of n, with normal effects on the log odds."""
    nodes = np.linspace(-6, 6, 121)

    def term(y, effect):
        return y * effect - n * np.logaddexp(0, effect)

    def joint(y, mu, tau):
        return term(y, mu[..., None] + tau[..., None] * nodes) - nodes**2 / 2

    def effects(rng, mu, tau):
        z = np.empty((len(mu), len(y)))
        for group, count in enumerate(y):
            cdf = special.softmax(joint(count, mu, tau), axis=1).cumsum(axis=1)
            z[:, group] = nodes[(cdf[:, :-1] < rng.random((len(mu), 1))).sum(axis=1)]
        return z + rng.uniform(-0.05, 0.05, z.shape)

    def observe(mu, tau):
        pm.Binomial("y", n, logit_p=mu + tau * pm.Normal("z", shape=len(y)), observed=y)

    log = _summed(lambda *row: special.logsumexp(joint(*row), axis=-1), y)
    return Likelihood(log, observe, effects, lambda effect: term(y[:, None], effect))


def logistic(x, y):
    x, y = np.asarray(x, float), np.asarray(y)
    return Likelihood(
        _summed(lambda x, y, a, b: -np.logaddexp(0, (1 - 2 * y) * (a + b * x)), x, y),
        lambda a, b: pm.Bernoulli("y", logit_p=a + b * x, observed=y),
    )


def binomial(y, n):
    return Likelihood(
        lambda p: stats.binom.logpmf(y, n, p), lambda p: pm.Binomial("y", n, p, observed=y)
    )


def poisson(y):
    return Likelihood(
        _summed(stats.poisson.logpmf, y), lambda rate: pm.Poisson("y", rate, observed=y)
    )


def negative_binomial(y):
    return Likelihood(
        _summed(lambda y, mu, alpha: stats.nbinom.logpmf(y, alpha, alpha / (alpha + mu)), y),
        lambda mu, alpha: pm.NegativeBinomial("y", mu=mu, alpha=alpha, observed=y),
    )


def weibull(y):
    return Likelihood(
        _summed(lambda y, k, scale: stats.weibull_min.logpdf(y, k, scale=scale), y),
        lambda k, scale: pm.Weibull("y", k, scale, observed=y),
    )


def student(y):
    return Likelihood(
        _summed(lambda y, nu, sigma: stats.t.logpdf(y, nu, scale=sigma), y),
        lambda nu, sigma: pm.StudentT("y", nu=nu, mu=0, sigma=sigma, observed=y),
    )
