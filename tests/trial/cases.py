"""The priors of the sixteen models for tuning, and the two parts of the trial."""

import pymc as pm

from tests.trial import models
from tests.trial.held_out import HELD_OUT
from tests.trial.priors import (
    CovariancePrior,
    exponential,
    gamma,
    half_cauchy,
    half_normal,
    half_student,
    inverse_gamma,
    laplace,
    log_normal,
    normal,
    student,
    uniform,
)
from tests.trial.study import Study, Varied

# The held-out models are not among these, so that a loop over them cannot spend one.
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

HALVES = {"tuning": STUDIES, "held-out": HELD_OUT}
