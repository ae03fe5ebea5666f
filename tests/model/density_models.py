"""Small models that between them use the operations found in PyMC's log-densities."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 2))
GROUP = np.arange(12) % 3
Y = RNG.normal(size=12)


def logistic():
    effect = pm.Normal("effect", 0, pm.HalfNormal("sd", initval=2.0), shape=3)
    pm.Bernoulli("y", logit_p=X @ pm.Normal("b", shape=2) + effect[GROUP], observed=Y > 0)


def probit():
    pm.Binomial("y", 2, pm.math.invprobit(pm.StudentT("a", 4) + X[:, 0]), observed=GROUP)


def categorical():
    logits = pt.concatenate([pt.zeros((12, 1)), X @ pm.Laplace("b", 0, 1, shape=(2, 2))], axis=1)
    pm.Categorical("y", p=pm.math.softmax(logits, axis=-1), observed=GROUP)


def ordinal():
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", shape=2, transform=ordered, initval=[-1, 1])
    pm.OrderedLogistic("y", eta=X[:, 0] * pm.Normal("b"), cutpoints=cuts, observed=GROUP)


def mixture():
    weights = pm.Dirichlet("w", np.ones(2))
    pm.NormalMixture("y", weights, pm.Normal("mu", shape=2), pm.Gamma("s", 2, 1), observed=Y)


def labelled_mixture():
    label = pm.Categorical("label", pm.Dirichlet("w", np.ones(2)), shape=12)
    pm.Normal("y", pm.Normal("mu", shape=2)[label], 1, observed=Y)


def correlated():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    slopes = pm.MvNormal("slopes", mu=pm.Normal("mu", shape=2), chol=chol, shape=(3, 2))
    pm.Normal("y", (slopes[GROUP] * X).sum(axis=1), 1, observed=Y)


def gaussian_process():
    kernel = pm.HalfNormal("eta") * pm.gp.cov.Matern52(2, pm.InverseGamma("length", 3, 2))
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X, Y, sigma=pm.HalfNormal("s"))


def time_series():
    start = pm.Normal.dist(0, 1)
    walk = pm.GaussianRandomWalk("walk", sigma=pm.Exponential("s", 2), init_dist=start, steps=11)
    level = pm.AR("level", pm.Uniform("rho", -1, 1, shape=1), init_dist=start, steps=11)
    pm.StudentT("y", pm.Gamma("nu", 2, 0.1), mu=level, sigma=pt.exp(walk), observed=Y)


def recursion():
    def step(x, before_last, last, a):
        return a * last - 0.1 * before_last + x, last**2

    start = {"initial": pm.Normal("start", shape=2), "taps": [-2, -1]}
    (path, squares), _ = pytensor.scan(
        step, sequences=[X[:, 0]], outputs_info=[start, None], non_sequences=[pm.Beta("a", 2, 2)]
    )
    pm.Normal("y", path, 1 + squares, observed=Y)


def censored():
    rate = pm.Truncated("rate", pm.Gamma.dist(2, pm.HalfNormal("b")), upper=9)
    pm.Censored("y", pm.Weibull.dist(rate, 2), lower=None, upper=1, observed=np.minimum(abs(Y), 1))
    bound = pm.Uniform("bound", 3, 5)
    pm.TruncatedNormal("x", pm.Uniform("mu", 0, bound), 1, upper=bound, observed=Y)


def counts():
    mean = pt.exp(pm.ZeroSumNormal("effect", shape=3)[GROUP])
    psi, alpha = pm.Beta("psi", 2, 2), pm.LogNormal("alpha")
    pm.ZeroInflatedNegativeBinomial("y", psi=psi, mu=mean, alpha=alpha, observed=GROUP)
    pm.Potential("penalty", -pm.math.logsumexp(mean) - pm.math.logaddexp(psi, alpha))


def custom():
    mu = pm.Flat("mu")
    x = pm.CustomDist("x", mu, dist=lambda mu, size: pt.exp(pm.Normal.dist(mu, size=size)))
    pm.CustomDist("y", x, logp=lambda y, x: -pt.abs(y - x), observed=Y)


def imputed():
    x = pm.Normal("x", pm.Normal("mu"), observed=np.where(GROUP == 0, np.nan, X[:, 0]))
    first = pm.Normal("first", x, 1, observed=Y)
    with pm.Model("inner"):
        pm.Normal("second", first * pm.Cauchy("b", 0, 1), 1, observed=Y)


def named_axes():
    import pymc.dims as pmd

    pm.modelcontext(None).add_coords({"group": list("abc"), "row": range(12), "column": [0, 1]})
    effect = pmd.Normal("effect", 0, pmd.HalfNormal("sd"), dims="group")
    slope = pmd.Normal("slope", dims="column")
    group, x = pmd.Data("index", GROUP, dims="row"), pmd.Data("x", X, dims=("row", "column"))
    mean = pmd.Deterministic("mean", effect.isel(group=group) + x.dot(slope))
    pmd.Normal("y", mean, 1, observed=pmd.as_xtensor(Y, dims=("row",)))


BUILDERS = [
    logistic, probit, categorical, ordinal, mixture, labelled_mixture, correlated,
    gaussian_process, time_series, recursion, censored, counts, custom, imputed, named_axes,
]  # fmt: skip
