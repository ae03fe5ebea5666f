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
