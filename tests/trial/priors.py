"""A prior as a family and its constants, so that it can be changed and refitted."""

import pymc as pm

# The constant that sets each family's scale. A LogNormal is changed on the log scale.
SCALES = {pm.Exponential: "scale", pm.HalfCauchy: "beta", pm.Uniform: "upper"}


class Prior:
    def __init__(self, family, **constants):
        self.family, self.constants = family, constants

    def __str__(self):
        values = ", ".join(f"{value:g}" for value in self.constants.values())
        return f"{self.family.__name__}({values})"

    def with_constants(self, **constants):
        return type(self)(self.family, **(self.constants | constants))

    def scaled(self, factor):
        scale = SCALES.get(self.family, "sigma")
        return self.with_constants(**{scale: self.constants[scale] * factor})

    def moved(self, sds):
        return self.with_constants(mu=self.constants["mu"] + sds * self.constants["sigma"])

    def dist(self):
        return self.family.dist(**self.constants)

    def variable(self, name, **kwargs):
        return self.family(name, **self.constants, **kwargs)


class CovariancePrior(Prior):
    """The prior of the two sds of a covariance matrix whose correlation is LKJ(2)."""

    def dist(self):
        return pm.LKJCholeskyCov.dist(n=2, eta=2, sd_dist=super().dist(), compute_corr=False)

    def variable(self, name):
        return pm.LKJCholeskyCov(name, n=2, eta=2, sd_dist=super().dist())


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
