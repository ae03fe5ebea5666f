"""The calibration cases, their rival priors and their split, fixed before any was run.

A case is a model, one of its priors and one of its parameters. It is truly sensitive if any rival
of that prior moves the parameter's mean or sd by 0.3 posterior sds, or an end of its 95% interval
by 0.5. The edits and the verdict rule may be changed in the light of TUNING alone.

The rivals are model-chosen, after the defaults of textbooks and software. The data are simulated,
but for the eight schools (Rubin 1981).
"""

import numpy as np
from scipy import special, stats

from tests.calibration import models as m
from tests.calibration.models import Model, Parameter, line, positive, unit_interval
from tests.calibration.models import Prior as P


def rng(seed):
    return np.random.default_rng(seed)


def standardised(family, *shape):
    mean, sd = family.mean(*shape), family.std(*shape)
    return family(*shape, loc=-mean / sd, scale=1 / sd)


FAMILIES = {
    "StudentT(4)": standardised(stats.t, 4),
    "SkewNormal(4)": standardised(stats.skewnorm, 4),
    "SkewNormal(-4)": standardised(stats.skewnorm, -4),
}
WIDE_LOCATIONS = [P("Normal", 0, 10), P("Normal", 0, 100), P("StudentT", 3, 0, 10)]
LOG_ODDS = [P("Normal", 0, 2.5), P("Normal", 0, 10), P("Cauchy", 0, 2.5), P("StudentT", 7, 0, 2.5)]
WIDE_SCALES = [
    P("HalfCauchy", 2.5),
    P("HalfNormal", 10),
    P("Uniform", 0, 100),
    P("InverseGamma", 0.001, 0.001, power=2),
]
WIDE_VARIANCES = [
    P("HalfCauchy", 5, power=0.5),
    P("Uniform", 0, 100, power=0.5),
    P("InverseGamma", 0.01, 0.01),
]
UNIT_SCALES = [P("HalfNormal", 1), P("HalfNormal", 2.5), P("HalfCauchy", 1), P("Exponential", 1)]
HETEROGENEITY = [P("HalfNormal", 0.5), P("HalfNormal", 1), P("HalfCauchy", 0.5), P("Uniform", 0, 2)]
PROPORTIONS = [P("Beta", 1, 1), P("Beta", 0.5, 0.5), P("Beta", 2, 2)]
RATES = [P("Gamma", 0.001, 0.001), P("Exponential", 0.1), P("LogNormal", 0, 2), P("HalfNormal", 10)]


def many_groups(name, likelihood, centre):
    mu = Parameter(line(centre, 0.3, 6, 120), P("Normal", 0, 5), WIDE_LOCATIONS)
    tau = Parameter(positive(0.15, 5, 200), P("HalfNormal", 2), UNIT_SCALES)
    return Model(name, likelihood, {"mu": mu, "tau": tau}, FAMILIES)


def noisy(effects, se, seed):
    return m.studies(effects + se * rng(seed).normal(size=len(effects)), se)


def dose_response(seed, n):
    x = rng(seed).integers(-4, 5, n) / 2
    return m.logistic(x, (rng(seed + 1).random(n) < special.expit(-0.3 + 0.8 * x)) * 1)


# fmt: off
TUNING = [
    Model("vague normal sample", m.normal(rng(1).normal(3, 2, 60)), {
        "mu": Parameter(line(3, 0.5), P("Normal", 0, 1000), WIDE_LOCATIONS),
        "sigma": Parameter(positive(0.5, 20), P("HalfNormal", 100), WIDE_SCALES)}),
    Model("eight schools",
          m.studies([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]), {
        "mu": Parameter(line(5, 5), P("Normal", 0, 5), WIDE_LOCATIONS),
        "tau": Parameter(positive(1e-4, 1e3), P("HalfCauchy", 5), [
            P("HalfCauchy", 25), P("HalfNormal", 10), P("Uniform", 0, 100)])}),
    Model("three studies", m.studies([-0.7, -0.25, -0.5], [0.2, 0.18, 0.3]), {
        "mu": Parameter(line(-0.4, 0.2), P("Normal", 0, 4), WIDE_LOCATIONS),
        "tau": Parameter(positive(1e-5, 100), P("HalfNormal", 0.5), HETEROGENEITY)}),
    Model("inverse gamma, six groups", m.studies(rng(2).normal(1, 1.1, 6), 1, power=0.5), {
        "mu": Parameter(line(1, 0.5), P("Normal", 0, 100), WIDE_LOCATIONS),
        "tau2": Parameter(positive(1e-8, 1e4), P("InverseGamma", 0.001, 0.001), WIDE_VARIANCES)}),
    Model("inverse gamma, residuals", m.normal(rng(3).normal(0, 3, 100), power=0.5), {
        "mu": Parameter(line(0, 0.5), P("Normal", 0, 10), WIDE_LOCATIONS),
        "sigma2": Parameter(positive(1, 100), P("InverseGamma", 1, 1), WIDE_VARIANCES)}),
    many_groups("200 normal groups", noisy(rng(4).normal(1, 1, 200), 1, 5), 1),
    many_groups("100 heavy-tailed groups", noisy(0.6 * rng(6).standard_t(2, 100), 0.5, 7), 0),
    many_groups("300 skewed groups", noisy(rng(8).exponential(1, 300), 0.7, 9), 1),
    Model("complete separation", m.logistic(np.linspace(-1, 1, 12), [0] * 6 + [1] * 6), {
        "a": Parameter(line(0, 1), P("Normal", 0, 2.5), LOG_ODDS),
        "b": Parameter(line(5, 3), P("Normal", 0, 10), LOG_ODDS)}),
    Model("conflict in a mean", m.normal(rng(10).normal(6, 2, 15)), {
        "mu": Parameter(line(4, 1), P("Normal", 0, 1), [
            P("StudentT", 3, 0, 1), P("Cauchy", 0, 1), P("Normal", 0, 2.5)]),
        "sigma": Parameter(positive(0.3, 100), P("HalfNormal", 5), WIDE_SCALES)}),
    Model("binding bound on an sd", m.normal(rng(11).normal(0, 3, 25)), {
        "mu": Parameter(line(0, 0.5), P("Normal", 0, 10), WIDE_LOCATIONS),
        "sigma": Parameter(2 * positive(0.25, 16, 1200), P("Uniform", 0, 2), WIDE_SCALES)}),
    Model("no events in 20", m.binomial(0, 20), {
        "p": Parameter(unit_interval(), P("Beta", 1, 1), PROPORTIONS)}),
    Model("plentiful counts", m.poisson(rng(12).poisson(4, 80)), {
        "rate": Parameter(positive(1, 20), P("Gamma", 2, 0.5), RATES)}),
    Model("overdispersed counts", m.negative_binomial(rng(13).negative_binomial(5, 0.5, 40)), {
        "mu": Parameter(positive(1, 30, 300), P("Exponential", 0.1), RATES),
        "alpha": Parameter(positive(0.1, 1e4), P("Exponential", 0.1), [
            P("Gamma", 0.01, 0.01), P("HalfCauchy", 5), P("Gamma", 2, 0.1)])}),
]

HELD_OUT = [
    Model("vague logistic regression", dose_response(20, 300), {
        "a": Parameter(line(0, 0.3), P("Normal", 0, 100), LOG_ODDS),
        "b": Parameter(line(1, 0.3), P("Normal", 0, 100), LOG_ODDS)}),
    Model("weakly informed logistic regression", dose_response(22, 80), {
        "a": Parameter(line(0, 0.3), P("Normal", 0, 1.5), LOG_ODDS),
        "b": Parameter(line(1, 0.3), P("StudentT", 3, 0, 2.5), LOG_ODDS)}),
    Model("three discordant studies", m.studies([0.1, 0.9, 0.45], [0.15, 0.25, 0.2]), {
        "mu": Parameter(line(0.4, 0.2), P("Normal", 0, 10), WIDE_LOCATIONS),
        "tau": Parameter(positive(1e-5, 100), P("HalfNormal", 1), HETEROGENEITY)}),
    Model("forty studies, loose bound", noisy(rng(24).normal(0.3, 0.6, 40), 0.25, 25), {
        "mu": Parameter(line(0.3, 0.2), P("Uniform", -50, 50), WIDE_LOCATIONS),
        "tau": Parameter(positive(0.01, 10), P("Uniform", 0, 100), UNIT_SCALES)}),
    Model("inverse gamma, twelve groups", m.studies(rng(26).normal(0, 0.35, 12), 0.25, 0.5), {
        "mu": Parameter(line(0, 0.2), P("Normal", 0, 10), WIDE_LOCATIONS),
        "tau2": Parameter(positive(1e-9, 100), P("InverseGamma", 1, 1), WIDE_VARIANCES)}),
    Model("vague inverse gamma, residuals", m.normal(rng(27).normal(2, 1.5, 120), power=0.5), {
        "mu": Parameter(line(2, 0.3), P("Normal", 0, 1000), WIDE_LOCATIONS),
        "sigma2": Parameter(positive(0.3, 30), P("InverseGamma", 0.001, 0.001), WIDE_VARIANCES)}),
    many_groups("500 normal groups", noisy(rng(28).normal(-1, 1, 500), 1.2, 29), -1),
    many_groups("80 normal binomial groups", m.binomial_groups(
        rng(30).binomial(12, special.expit(rng(31).normal(-0.5, 0.9, 80))), 12), -0.5),
    many_groups("120 groups with outliers", noisy(
        np.append(rng(32).normal(0, 0.6, 115), [4, 5, 4.5, -4, 6]), 0.5, 33), 0),
    Model("no events in one arm", m.logistic([0] * 20 + [1] * 20, [1] * 7 + [0] * 33), {
        "a": Parameter(line(-0.5, 0.5), P("Normal", 0, 5), LOG_ODDS),
        "b": Parameter(line(-4, 2), P("Normal", 0, 5), LOG_ODDS)}),
    Model("conflict in a proportion", m.binomial(44, 50), {
        "p": Parameter(unit_interval(), P("Beta", 20, 20), [P("Beta", 10, 10), *PROPORTIONS])}),
    Model("conflict in a rate", m.poisson(rng(34).poisson(9, 6)), {
        "rate": Parameter(positive(0.5, 50), P("LogNormal", 1, 0.25), RATES)}),
    Model("binding bound on a mean", m.normal(rng(35).normal(1.4, 1, 20)), {
        "mu": Parameter(np.linspace(-2, 4, 1201), P("Uniform", -1, 1), WIDE_LOCATIONS),
        "sigma": Parameter(positive(0.2, 20), P("HalfCauchy", 5), WIDE_SCALES)}),
    Model("survival times", m.weibull(5 * rng(36).weibull(1.5, 50)), {
        "k": Parameter(positive(0.3, 6, 300), P("Gamma", 1, 1), RATES),
        "scale": Parameter(positive(1, 30, 300), P("LogNormal", 0, 2), RATES)}),
    Model("degrees of freedom", m.student(rng(37).standard_t(8, 100)), {
        "nu": Parameter(positive(0.5, 2000, 300), P("Gamma", 2, 0.1), [
            P("Exponential", 1 / 30), P("Exponential", 0.1), P("Uniform", 1, 100)]),
        "sigma": Parameter(positive(0.3, 3, 300), P("HalfNormal", 5), WIDE_SCALES)}),
]
# fmt: on
