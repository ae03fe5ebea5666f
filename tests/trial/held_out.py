"""Eight models that tune nothing, one of each kind. Run the package on them only to score it."""

import numpy as np
import pandas as pd
import pymc as pm

from tests.trial.models import design, horseshoe, levels, logistic, read
from tests.trial.priors import (
    exponential,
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


def machines(prior):
    """Well-measured non-centred workers, and machines within workers."""
    data = read("machines")
    worker, machine = levels("worker", data["Worker"]), levels("machine", data["Machine"])
    mu = prior("mu", dims="machine")
    skill = prior("tau_worker") * pm.Normal("z_worker", dims="worker")
    match = prior("tau_pair") * pm.Normal("z_pair", dims=("worker", "machine"))
    mean = mu[machine] + skill[worker] + match[worker, machine]
    pm.Normal("score", mean, pm.HalfNormal("sigma", 5), observed=data["score"])


def titanic(prior):
    """A latent Gaussian process for the log odds of survival by age."""
    data = read("titanic")
    decades = (data["first_age"].to_numpy() + 2) / 10
    covariance = prior("amplitude") ** 2 * pm.gp.cov.Matern52(1, ls=prior("length"))
    f = pm.gp.Latent(cov_func=covariance).prior("f", X=decades[:, None])
    logit = pm.Normal("level", 0, 1.5) + f
    aboard = data["passengers"].to_numpy()
    pm.Binomial("survivors", n=aboard, logit_p=logit, observed=data["survivors"])


def crabs(prior):
    """Logistic regression in which three correlated sizes separate two colour forms completely."""
    data = read("crabs")
    logistic(prior, data.drop(columns="sp"), (data["sp"] == "O").astype(int))


def highway(prior):
    """A regularised horseshoe on ten predictors of the accident rate."""
    data = read("highway")
    logged = {name: np.log(data[name]) for name in ("len", "adt", "trks", "sigs1")}
    horseshoe(prior, data.drop(columns="rate").assign(**logged), np.log(data["rate"]))


def smoking(prior):
    """A meta-analysis of both arms' counts, with non-centred log odds ratios."""
    data = read("smoking")
    baseline = pm.Normal("baseline", -1, 1.5, shape=len(data))
    effect = prior("mu") + prior("tau") * pm.Normal("z", shape=len(data))
    pm.Binomial("control", n=data["tc"].to_numpy(), logit_p=baseline, observed=data["qc"])
    pm.Binomial("gum", n=data["tt"].to_numpy(), logit_p=baseline + effect, observed=data["qt"])


def bacteria(prior):
    """A Bernoulli GLMM with fifty weakly measured non-centred children."""
    data = read("bacteria")
    child = levels("child", data["ID"])
    x = pd.DataFrame(
        {
            "drug": data["trt"] != "placebo",
            "encouraged": data["trt"] == "drug+",
            "late": data["week"] > 2,
        }
    )
    pm.modelcontext(None).add_coord("predictor", list(x.columns))
    fixed = prior("intercept") + x.to_numpy(float) @ prior("beta", dims="predictor")
    logit = fixed + prior("tau") * pm.Normal("z", dims="child")[child]
    pm.Bernoulli("present", logit_p=logit, observed=(data["y"] == "y").astype(int))


def puromycin(prior):
    """Michaelis-Menten curves for a treated and an untreated enzyme."""
    data = read("puromycin")
    state, substrate = levels("state", data["state"]), data["conc"].to_numpy()
    vmax, km = prior("vmax", dims="state"), prior("km", dims="state")
    mean = vmax[state] * substrate / (km[state] + substrate)
    pm.Normal("rate", mean, prior("sigma"), observed=data["rate"])


def cement(prior):
    """A linear regression of thirteen rows on four almost collinear ingredients."""
    data = read("cement")
    mean = prior("intercept") + design(data.drop(columns="y")) @ prior("beta", dims="predictor")
    pm.Normal("heat", mean, prior("sigma"), observed=data["y"])


HELD_OUT = (
    Study(
        machines,
        {
            "mu": Varied(normal(50, 15), student(3, 50, 15), 2),
            "tau_worker": Varied(half_normal(10), half_cauchy(5)),
            "tau_pair": Varied(half_normal(5), exponential(5)),
        },
        ("sigma",),
        reference_draws=20_000,
    ),
    Study(
        titanic,
        {
            "amplitude": Varied(exponential(1), half_normal(1)),
            "length": Varied(log_normal(0.5, 0.5), inverse_gamma(5, 8), 1),
        },
        ("level",),
        reference_draws=20_000,
    ),
    Study(
        crabs,
        {
            "intercept": Varied(student(3, 0, 2.5), normal(0, 2.5), -1),
            "beta": Varied(normal(0, 2.5), student(4, 0, 2.5), 1),
        },
    ),
    Study(
        highway,
        {
            "tau": Varied(half_student(4, 0.07), exponential(0.07)),
            "slab": Varied(log_normal(0, 0.5), half_normal(1), -1),
            "sigma": Varied(exponential(1), half_normal(1)),
        },
        ("intercept",),
        reference_draws=20_000,
    ),
    Study(
        smoking,
        {
            "mu": Varied(normal(0, 0.5), laplace(0, 0.5), -2),
            "tau": Varied(half_normal(0.5), log_normal(-1, 0.75)),
        },
    ),
    Study(
        bacteria,
        {
            "intercept": Varied(normal(0, 2), student(3, 0, 2), 1),
            "beta": Varied(normal(0, 1), student(3, 0, 1), -1),
            "tau": Varied(uniform(3), exponential(1)),
        },
    ),
    Study(
        puromycin,
        {
            "vmax": Varied(normal(150, 50), log_normal(5, 0.5), -1),
            "km": Varied(log_normal(-2, 1), exponential(0.2), 2),
            "sigma": Varied(uniform(50), half_normal(20)),
        },
    ),
    Study(
        cement,
        {
            "intercept": Varied(normal(100, 10), student(3, 100, 10), 2),
            "beta": Varied(normal(0, 5), laplace(0, 5), 1),
            "sigma": Varied(half_normal(5), half_cauchy(5)),
        },
    ),
)
