"""A prior from every distribution that PyMC ships, and exact draws from it."""

import warnings
from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from scipy import stats

COV = np.array([[1.0, 0.6, -0.3], [0.6, 2.0, 0.4], [-0.3, 0.4, 0.7]])
RING = np.roll(np.eye(5, dtype=int), 1, 0) + np.roll(np.eye(5, dtype=int), -1, 0)
RING[0, 2] = RING[2, 0] = 1
MEAN = np.array([1.0, -2.0, 0.5])


def normal(mu=0.0, sigma=1.0):
    return pm.Normal.dist(mu, sigma)


#: The arguments of each, as a function of a positive number that may be a random parent.
UNIVARIATE = {
    "AsymmetricLaplace": lambda a: dict(kappa=a, mu=1, b=2),
    "Bernoulli": lambda a: dict(p=a / (a + 3)),
    "Beta": lambda a: dict(alpha=a, beta=0.7),
    "BetaBinomial": lambda a: dict(n=9, alpha=a, beta=2),
    "Binomial": lambda a: dict(n=12, p=a / (a + 3)),
    "Categorical": lambda a: dict(p=pt.stack([a, 1.0, 2.0]) / (a + 3)),
    "Cauchy": lambda a: dict(alpha=1, beta=a),
    "Censored": lambda a: dict(dist=normal(a, 2), lower=0, upper=3),
    "ChiSquared": lambda a: dict(nu=2 * a),
    "DiscreteUniform": lambda a: dict(lower=-2, upper=pt.ceil(3 * a)),
    "DiscreteWeibull": lambda a: dict(q=0.8, beta=a),
    "ExGaussian": lambda a: dict(mu=1, sigma=0.8, nu=a),
    "Exponential": lambda a: dict(lam=a),
    "Gamma": lambda a: dict(alpha=a, beta=3),
    "Geometric": lambda a: dict(p=a / (a + 3)),
    "Gumbel": lambda a: dict(mu=-1, beta=a),
    "HalfCauchy": lambda a: dict(beta=a),
    "HalfNormal": lambda a: dict(sigma=a),
    "HalfStudentT": lambda a: dict(nu=2 * a, sigma=3),
    "HurdleGamma": lambda a: dict(psi=0.7, alpha=a, beta=2),
    "HurdleLogNormal": lambda a: dict(psi=a / (a + 1), mu=0.3, sigma=0.6),
    "HurdleNegativeBinomial": lambda a: dict(psi=0.7, mu=2 * a, alpha=3),
    "HurdlePoisson": lambda a: dict(psi=0.7, mu=2 * a),
    "HyperGeometric": lambda a: dict(N=30, k=pt.ceil(6 * a).astype(int), n=9),
    "Interpolated": lambda a: dict(
        x_points=np.array([-1.0, 0.0, 0.5, 3.0]), pdf_points=np.array([0.0, 2.0, 0.5, 1.0])
    ),
    "InverseGamma": lambda a: dict(alpha=3, beta=a),
    "Kumaraswamy": lambda a: dict(a=a, b=3),
    "Laplace": lambda a: dict(mu=a, b=2),
    "LogNormal": lambda a: dict(mu=0.5, sigma=a / 2),
    "Logistic": lambda a: dict(mu=1, s=a),
    "LogitNormal": lambda a: dict(mu=0.5, sigma=a),
    "Mixture": lambda a: dict(w=[0.3, 0.7], comp_dists=[normal(-a), pm.Gamma.dist(3, a)]),
    "Moyal": lambda a: dict(mu=1, sigma=a),
    "NegativeBinomial": lambda a: dict(mu=3 * a, alpha=2),
    "Normal": lambda a: dict(mu=a, sigma=2 * a),
    "NormalMixture": lambda a: dict(w=[0.4, 0.6], mu=pt.stack([-a, a]), sigma=[1.0, 0.6]),
    "OrderedLogistic": lambda a: dict(eta=a, cutpoints=[0.0, 1.0, 2.5]),
    "OrderedProbit": lambda a: dict(eta=a, cutpoints=[0.43, 1.07, 2.61]),
    "Pareto": lambda a: dict(alpha=2 * a, m=2),
    "Poisson": lambda a: dict(mu=3 * a),
    "Rice": lambda a: dict(nu=a, sigma=0.8),
    "SkewNormal": lambda a: dict(alpha=2 * a, mu=1, sigma=2),
    "SkewStudentT": lambda a: dict(a=2 * a, b=2, mu=1, sigma=2),
    "StudentT": lambda a: dict(nu=2 * a, mu=1, sigma=a),
    "Triangular": lambda a: dict(lower=-1, c=0, upper=a),
    "Truncated": lambda a: dict(dist=pm.Gamma.dist(2, a), lower=0.5, upper=4),
    "TruncatedNormal": lambda a: dict(mu=a, sigma=2, lower=-1, upper=3),
    "Uniform": lambda a: dict(lower=-1, upper=a),
    "VonMises": lambda a: dict(mu=1, kappa=a),
    "Wald": lambda a: dict(mu=a, lam=3),
    "Weibull": lambda a: dict(alpha=a, beta=2),
    "ZeroInflatedBinomial": lambda a: dict(psi=0.7, n=8, p=a / (a + 2)),
    "ZeroInflatedNegativeBinomial": lambda a: dict(psi=0.7, mu=2 * a, alpha=3),
    "ZeroInflatedPoisson": lambda a: dict(psi=0.7, mu=2 * a),
}
MULTIVARIATE = {
    "AR": lambda a: dict(
        rho=[0.3, 0.5, -0.2], sigma=a, constant=True, init_dist=normal(1, 2), steps=3
    ),
    "CAR": lambda a: dict(mu=np.arange(5.0), W=RING, alpha=0.8, tau=a),
    "Dirichlet": lambda a: dict(a=a * np.array([1.0, 2.0, 4.0])),
    "DirichletMultinomial": lambda a: dict(n=7, a=a * np.array([1.0, 2.0, 4.0])),
    "EulerMaruyama": lambda a: dict(
        dt=0.3, sde_fn=lambda x, s: (-x, s), sde_pars=(a,), init_dist=normal(), steps=3
    ),
    "GARCH11": lambda a: dict(omega=a, alpha_1=0.3, beta_1=0.4, initial_vol=1.2, steps=3),
    "GaussianRandomWalk": lambda a: dict(mu=0.3, sigma=a, init_dist=normal(1, 3), steps=3),
    "ICAR": lambda a: dict(W=RING, sigma=a),
    "KroneckerNormal": lambda a: dict(mu=np.arange(6.0), covs=[COV[:2, :2], COV], sigma=a),
    "LKJCholeskyCov": lambda a: dict(n=3, eta=2, sd_dist=pm.Exponential.dist(a)),
    "LKJCorr": lambda a: dict(n=3, eta=1.5),
    "MatrixNormal": lambda a: dict(mu=np.ones((2, 3)), rowcov=a * COV[:2, :2], colcov=COV),
    "Multinomial": lambda a: dict(n=7, p=pt.stack([a, 1.0, 2.0]) / (a + 3)),
    "MvGaussianRandomWalk": lambda a: dict(
        mu=MEAN, cov=a * COV, init_dist=pm.MvNormal.dist(MEAN, COV), steps=2
    ),
    "MvNormal": lambda a: dict(mu=a * MEAN, cov=a * COV, shape=(2, 3)),
    "MvStudentT": lambda a: dict(nu=3 * a, mu=MEAN, scale=COV),
    "MvStudentTRandomWalk": lambda a: dict(
        nu=4, mu=MEAN, scale=a * COV, init_dist=pm.MvNormal.dist(MEAN, COV), steps=2
    ),
    "OrderedMultinomial": lambda a: dict(eta=a, cutpoints=[0.5, 2.0], n=6),
    "RandomWalk": lambda a: dict(
        init_dist=normal(), innovation_dist=pm.Laplace.dist(0, a), steps=3, shape=(2, 4)
    ),
    "StickBreakingWeights": lambda a: dict(alpha=a, K=3),
    "Wishart": lambda a: dict(nu=5, V=a * COV),
    "ZeroSumNormal": lambda a: dict(sigma=a, n_zerosum_axes=2, shape=(2, 4)),
}
ARGUMENTS = UNIVARIATE | MULTIVARIATE
#: The rest of PyMC's list, and why each is not swept.
NOT_SWEPT = {
    **dict.fromkeys(
        ["Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"], "a base class"
    ),
    **dict.fromkeys(["Flat", "HalfFlat", "DiracDelta", "Simulator"], "not assessed"),
    **dict.fromkeys(["CustomDist", "DensityDist", "PolyaGamma"], "assessed from its density"),
    "Lognormal": "another name for LogNormal",
    "WishartBartlett": "a helper that declares Normal and ChiSquared variables",
}
PARENT_VALUES = (0.9, 2.2)


def model_of(name, random_parent=False):
    with pm.Model() as model, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        parent = pm.Uniform("a", 0.5, 2.5) if random_parent else pt.constant(1.5, dtype="float64")
        arguments = ARGUMENTS[name](parent)
        if name in UNIVARIATE and random_parent:
            arguments["shape"] = 2
        getattr(pm, name)("x", **arguments)
    return model


def exact_draws(name, a, n, seed, shape=None):
    """Draws by PyMC's own generator, which shares no code with the rules."""
    rng = np.random.default_rng(seed)
    if name == "ICAR":
        precision = (np.diag(RING.sum(0)) - RING) / a**2 + 1 / (0.001 * 5) ** 2
        return rng.multivariate_normal(np.zeros(5), np.linalg.inv(precision), n)
    if name == "CAR":  # PyMC's generator has the square of its density's precision.
        precision = a * (np.diag(RING.sum(0)) - 0.8 * RING)
        return rng.multivariate_normal(np.arange(5.0), np.linalg.inv(precision), n)
    if name.startswith("Hurdle") and name.endswith(("Poisson", "Binomial")):  # PyMC's is slow.
        counts = (
            stats.poisson(2 * a) if name == "HurdlePoisson" else stats.nbinom(3, 3 / (3 + 2 * a))
        )
        size = (n, *(shape or ()))
        return (counts.ppf(rng.uniform(counts.cdf(0), 1, size)) * (rng.random(size) < 0.7)).astype(
            int
        )
    if name == "GARCH11":  # PyMC's generator starts elsewhere than its density.
        values, variance = np.empty((n, 4)), np.full(n, 1.2**2)
        for step in range(4):
            values[:, step] = rng.normal(0, np.sqrt(variance))
            variance = a + 0.3 * values[:, step] ** 2 + 0.4 * variance
        return values
    with pm.Model() as model, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments = ARGUMENTS[name](pt.constant(a, dtype="float64"))
        getattr(pm, name)("x", **arguments, **({"shape": shape} if shape else {}))
        many = change_dist_size(model["x"], (n,), expand=True)
        with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
            return pm.draw(many, random_seed=rng)


@cache
def prior_draws(name, random_parent=False, n=2400, seed=0):
    if not random_parent:
        return {"x": exact_draws(name, 1.5, n, seed)}
    shape = (2,) if name in UNIVARIATE else None
    parts = [exact_draws(name, a, n // 2, seed + i, shape) for i, a in enumerate(PARENT_VALUES)]
    order = np.random.default_rng(seed).permutation(n)
    parents = np.repeat(PARENT_VALUES, n // 2)
    return {"a": parents[order], "x": np.concatenate(parts)[order]}
