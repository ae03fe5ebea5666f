"""The priors of each model, the changes made to them, and the two halves of the trial."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import pymc as pm

from tests.trial import models
from tests.trial.priors import CovariancePrior, Prior

FACTORS = (0.2, 0.5, 2, 5)


class Varied(NamedTuple):
    """A nominal prior, the other family that it is swapped for, and its move in prior sds."""

    nominal: Prior
    swap: Prior
    move: float = 0


class Case(NamedTuple):
    variable: str
    change: str
    prior: Prior

    @property
    def name(self):
        return f"{self.variable} {self.change}"

    @property
    def widened(self):
        return self.change in ("x2", "x5")

    def alternative(self):
        return {self.variable: self.prior.dist()}


@dataclass(frozen=True)
class Study:
    write: Callable
    priors: dict[str, Varied]
    other_quantities: tuple[str, ...] = ()
    reference_draws: int = 40_000

    @property
    def name(self):
        return self.write.__name__

    @property
    def var_names(self):
        # A packed Cholesky factor is reported through its sds and correlation.
        plain = [n for n, p in self.priors.items() if not isinstance(p.nominal, CovariancePrior)]
        return [*plain, *self.other_quantities]

    def cases(self):
        for variable, (nominal, swap, move) in self.priors.items():
            for factor in FACTORS:
                yield Case(variable, f"x{factor:g}", nominal.scaled(factor))
            if move:
                yield Case(variable, f"moved {move:+g}", nominal.moved(move))
            yield Case(variable, f"to {swap.family.__name__}", swap)

    def priors_under(self, case=None):
        nominal = {variable: varied.nominal for variable, varied in self.priors.items()}
        return nominal | ({case.variable: case.prior} if case else {})

    def build(self, case=None):
        priors = self.priors_under(case)
        with pm.Model() as model:
            self.write(lambda name, **kwargs: priors[name].variable(name, **kwargs))
        return model


def normal(mu, sigma):
    return Prior(pm.Normal, mu=mu, sigma=sigma)


def student(nu, mu, sigma):
    return Prior(pm.StudentT, nu=nu, mu=mu, sigma=sigma)


def laplace(mu, b):
    return Prior(pm.Laplace, mu=mu, b=b)


def half_normal(sigma):
    return Prior(pm.HalfNormal, sigma=sigma)


def half_student(nu, sigma):
    return Prior(pm.HalfStudentT, nu=nu, sigma=sigma)


def half_cauchy(beta):
    return Prior(pm.HalfCauchy, beta=beta)


def exponential(scale):
    return Prior(pm.Exponential, scale=scale)


def log_normal(mu, sigma):
    return Prior(pm.LogNormal, mu=mu, sigma=sigma)


def uniform(upper):
    return Prior(pm.Uniform, lower=0, upper=upper)


def gamma(alpha, beta):
    return Prior(pm.Gamma, alpha=alpha, beta=beta)


def inverse_gamma(alpha, beta):
    return Prior(pm.InverseGamma, alpha=alpha, beta=beta)


STUDIES = (
    # Well-measured non-centred groups
    Study(
        models.rails,
        {
            "mu": Varied(normal(50, 25), student(3, 50, 25), -2),
            "tau": Varied(half_normal(20), half_cauchy(20)),
            "sigma": Varied(uniform(10), half_normal(10)),
        },
    ),
    Study(
        models.sleepstudy,
        {
            "intercept": Varied(normal(250, 25), student(3, 250, 25), 2),
            "slope": Varied(normal(0, 10), laplace(0, 5), -1),
            "chol": Varied(
                CovariancePrior(pm.HalfNormal, sigma=15), CovariancePrior(pm.Exponential, scale=25)
            ),
        },
        ("tau", "rho", "sigma"),
        reference_draws=20_000,
    ),
    # Latent Gaussian processes
    Study(
        models.coal,
        {
            "amplitude": Varied(half_normal(1), exponential(1)),
            "length": Varied(log_normal(1, 0.5), inverse_gamma(3, 6), 1),
        },
        ("level",),
        reference_draws=20_000,
    ),
    Study(
        models.discoveries,
        {
            "amplitude": Varied(half_normal(0.5), half_student(4, 0.5)),
            "length": Varied(log_normal(0.7, 0.5), gamma(2, 0.5), -1),
        },
        ("level",),
        reference_draws=20_000,
    ),
    # Separation
    Study(
        models.iris,
        {
            "intercept": Varied(normal(0, 1.5), student(3, 0, 1.5), 1),
            "beta": Varied(normal(0, 2.5), student(7, 0, 2.5), 1),
        },
    ),
    Study(
        models.mtcars,
        {
            "intercept": Varied(normal(0, 2.5), laplace(0, 2.5), 2),
            "beta": Varied(student(7, 0, 2.5), normal(0, 2.5), -1),
        },
    ),
    # Horseshoes
    Study(
        models.nuclear,
        {
            "tau": Varied(half_student(3, 0.1), half_normal(0.1)),
            "slab": Varied(log_normal(0, 0.5), inverse_gamma(4, 4), -2),
            "sigma": Varied(uniform(1), exponential(1)),
        },
        ("intercept",),
        reference_draws=20_000,
    ),
    Study(
        models.uscrime,
        {
            "tau": Varied(half_normal(0.1), half_cauchy(0.1)),
            "slab": Varied(log_normal(0, 0.5), gamma(4, 4), 1),
            "sigma": Varied(uniform(1), half_normal(1)),
        },
        ("intercept",),
        reference_draws=20_000,
    ),
    # Meta-analyses
    Study(
        models.bcg,
        {
            "mu": Varied(normal(0, 0.5), student(3, 0, 0.5), 2),
            "tau": Varied(uniform(1), half_cauchy(1)),
        },
    ),
    Study(
        models.toothpaste,
        {
            "mu": Varied(half_normal(0.5), normal(0, 0.5)),
            "tau": Varied(uniform(0.5), half_normal(0.5)),
        },
    ),
    # GLMMs
    Study(
        models.cbpp,
        {
            "intercept": Varied(normal(0, 1.5), student(3, 0, 1.5), 2),
            "beta": Varied(normal(0, 1), laplace(0, 1), 1),
            "tau": Varied(uniform(1), half_normal(1)),
        },
    ),
    Study(
        models.ships,
        {
            "intercept": Varied(normal(0, 1), student(3, 0, 1), 2),
            "beta": Varied(half_normal(0.25), normal(0, 0.25)),
            "tau": Varied(exponential(0.5), log_normal(-1, 1)),
        },
    ),
    # Nonlinear models
    Study(
        models.gehan,
        {
            "intercept": Varied(normal(2, 1), student(3, 2, 1), 2),
            "effect": Varied(half_normal(0.5), normal(0, 0.5)),
            "shape": Varied(log_normal(0, 0.25), exponential(1), -2),
        },
    ),
    Study(
        models.orange,
        {
            "asymptote": Varied(normal(150, 50), student(3, 150, 50), -1),
            "tau": Varied(uniform(60), half_normal(60)),
            "midpoint": Varied(normal(1.5, 0.5), log_normal(0.4, 0.5), 2),
        },
        ("duration", "sigma"),
    ),
    # Small regressions
    Study(
        models.huron,
        {
            "level": Varied(normal(0, 1), student(3, 0, 1), 2),
            "trend": Varied(normal(0, 1), laplace(0, 1), 1),
            "rho": Varied(normal(0, 0.5), laplace(0, 0.25), -1),
        },
        ("sigma",),
    ),
    Study(
        models.stackloss,
        {
            "intercept": Varied(normal(15, 3), student(3, 15, 3), -2),
            "beta": Varied(normal(0, 2.5), student(3, 0, 2.5), 1),
            "sigma": Varied(uniform(4), half_normal(4)),
        },
    ),
)

# The studies stand in pairs of a kind. The first of a pair in the alphabet is for tuning.
HALVES = {"tuning": STUDIES[0::2], "held-out": STUDIES[1::2]}
