"""Well-known models, written as their users write them.

Data are simulated, except the eight schools of Rubin (1981).
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit


def radon():
    rng = np.random.default_rng(1)
    county, floor = rng.integers(0, 40, 400), rng.integers(0, 2, 400)
    uranium = rng.normal(0, 0.4, 40)
    level = rng.normal(1.5 + 0.7 * uranium, 0.3)
    with pm.Model(coords={"county": [f"county {i}" for i in range(40)]}) as model:
        county_idx = pm.Data("county_idx", county, dims="obs_id")
        floor_idx = pm.Data("floor_idx", floor, dims="obs_id")
        g = pm.Normal("g", mu=0, sigma=10, shape=2)
        sigma_a = pm.HalfCauchy("sigma_a", 5)
        a = pm.Normal("a", mu=g[0] + g[1] * uranium, sigma=sigma_a, dims="county")
        b = pm.Normal("b", mu=0, sigma=10)
        sigma_y = pm.Uniform("sigma_y", lower=0, upper=100)
        y_hat = pm.Deterministic("y_hat", a[county_idx] + b * floor_idx, dims="obs_id")
        log_radon = rng.normal(level[county] - 0.6 * floor, 0.7)
        pm.Normal("y", mu=y_hat, sigma=sigma_y, observed=log_radon, dims="obs_id")
    return model


def eight_schools():
    y, sigma = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    with pm.Model() as model:
        eta = pm.Normal("eta", 0, 1, shape=8)
        mu = pm.Normal("mu", 0, sigma=10)
        tau = pm.HalfNormal("tau", 10)
        pm.Normal("obs", pm.Deterministic("theta", mu + tau * eta), sigma=sigma, observed=y)
    return model


def rat_tumours():
    rng = np.random.default_rng(2)
    n = rng.integers(14, 50, 71)
    with pm.Model() as model:
        ab = pm.HalfNormal("ab", sigma=10, shape=2)
        pm.Potential("p(a, b)", pt.log(pt.pow(pt.sum(ab), -5 / 2)))
        pm.Deterministic("X", pt.log(ab[0] / ab[1]))
        pm.Deterministic("Z", pt.log(pt.sum(ab)))
        theta = pm.Beta("theta", alpha=ab[0], beta=ab[1], shape=71)
        pm.Binomial("y", p=theta, n=n, observed=rng.binomial(n, rng.beta(2.4, 14.3, 71)))
    return model


def horseshoe():
    rng = np.random.default_rng(3)
    n, d, expected = 100, 20, 3
    x = rng.normal(size=(n, d))
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", 2.5)
        tau = pm.HalfStudentT("tau", 2, expected / (d - expected) * sigma / np.sqrt(n))
        lam = pm.HalfStudentT("lam", 5, shape=d)
        c2 = pm.InverseGamma("c2", 1, 1)
        z = pm.Normal("z", 0, 1, shape=d)
        beta = pm.Deterministic("beta", z * tau * lam * pt.sqrt(c2 / (c2 + tau**2 * lam**2)))
        beta0 = pm.Normal("beta0", 0, 10)
        pm.Normal("y", beta0 + pt.dot(x, beta), sigma, observed=rng.normal(x[:, :3] @ [2, -1, 0.5]))
    return model


def mixture():
    rng = np.random.default_rng(4)
    data = rng.normal(np.array([-5.0, 0, 5])[rng.integers(0, 3, 300)])
    with pm.Model(coords={"cluster": range(3)}) as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("μ", 0, 5, transform=ordered, initval=[-4, 0, 4], dims="cluster")
        sigma = pm.HalfNormal("σ", sigma=1, dims="cluster")
        weights = pm.Dirichlet("w", np.ones(3), dims="cluster")
        pm.NormalMixture("x", w=weights, mu=mu, sigma=sigma, observed=data)
    return model


def stochastic_volatility():
    rng = np.random.default_rng(5)
    returns = 0.01 * np.exp(np.cumsum(rng.normal(0, 0.2, 200))) * rng.standard_t(8, 200)
    with pm.Model(coords={"time": pd.date_range("2008-05-02", periods=200)}) as model:
        step_size = pm.Exponential("step_size", 10)
        volatility = pm.GaussianRandomWalk(
            "volatility", sigma=step_size, init_dist=pm.Normal.dist(0, 100), dims="time"
        )
        nu = pm.Exponential("nu", 0.1)
        pm.StudentT("returns", nu=nu, lam=np.exp(-2 * volatility), observed=returns, dims="time")
    return model


def hsgp():
    rng = np.random.default_rng(6)
    x = np.linspace(0, 10, 120)
    with pm.Model() as model:
        ell = pm.InverseGamma("ell", mu=1.5, sigma=0.7)
        eta = pm.Exponential("eta", scale=1.0)
        gp = pm.gp.HSGP(m=[25], c=1.5, cov_func=eta**2 * pm.gp.cov.Matern52(1, ls=ell))
        f = gp.prior("f", X=x[:, None])
        sigma = pm.HalfNormal("sigma", 1)
        pm.Normal("y", mu=f, sigma=sigma, observed=rng.normal(np.sin(1.3 * x), 0.5))
    return model


def correlated_slopes():
    rng = np.random.default_rng(7)
    cafe, afternoon = np.repeat(np.arange(20), 10), np.tile([0, 1], 100)
    truth = rng.multivariate_normal([3.5, -1], [[1, -0.35], [-0.35, 0.25]], 20)
    with pm.Model(coords={"cafe": range(20), "effect": ["intercept", "slope"]}) as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        mean = pm.Normal("mean", [5, -1], [2, 0.5], dims="effect")
        z = pm.Normal("z", dims=("effect", "cafe"))
        ab = pm.Deterministic("ab", mean + pt.dot(chol, z).T, dims=("cafe", "effect"))
        wait = rng.normal(truth[cafe, 0] + truth[cafe, 1] * afternoon, 0.5)
        sigma = pm.Exponential("sigma", 1)
        pm.Normal("wait", ab[cafe, 0] + ab[cafe, 1] * afternoon, sigma, observed=wait)
    return model


def ordinal_regression():
    rng = np.random.default_rng(8)
    x, education = rng.normal(size=250), rng.integers(0, 4, 250)
    rating = np.digitize(0.8 * x + 0.3 * education + rng.logistic(size=250), [-1, 0.5, 2])
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cutpoints = pm.Normal("cutpoints", [-1, 0, 1], 1.5, transform=ordered)
        beta = pm.Normal("beta", 0, 1, shape=2)
        steps = pt.concatenate([[0], pt.cumsum(pm.Dirichlet("delta", np.full(3, 2.0)))])
        eta = beta[0] * x + beta[1] * steps[education]
        pm.OrderedLogistic("y", eta=eta, cutpoints=cutpoints, observed=rating, compute_p=False)
    return model


def survival():
    rng = np.random.default_rng(9)
    treated = rng.integers(0, 2, 120)
    time = np.exp(1 + 0.5 * treated) * rng.weibull(1.4, 120)
    censored = time > 5
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=2)
        alpha = pm.Gamma("alpha", 0.001, 0.001)
        scale = pt.exp(beta[0] + beta[1] * treated)
        pm.Weibull("y", alpha=alpha, beta=scale[~censored], observed=time[~censored])
        pm.Potential("y_cens", -((np.minimum(time, 5)[censored] / scale[censored]) ** alpha))
    return model


def meta_analysis():
    rng = np.random.default_rng(10)
    n, base = rng.integers(40, 400, 10), rng.normal(-2, 0.5, 10)
    with pm.Model(coords={"trial": list("ABCDEFGHIJ")}) as model:
        mu = pm.Normal("mu", 0, 100, dims="trial")
        d = pm.Normal("d", 0, 1000)
        tau = pm.HalfCauchy("tau", 0.5)
        delta = d + tau * pm.StudentT("delta_raw", nu=4, dims="trial")
        pm.Deterministic("odds_ratio", pt.exp(d))
        pm.Binomial("control", n, logit_p=mu, observed=rng.binomial(n, expit(base)))
        events = rng.binomial(n, expit(base + rng.normal(-0.3, 0.3, 10)))
        pm.Binomial("treated", n, logit_p=mu + delta, observed=events)
    return model


def bambi_glmm():
    import bambi

    rng = np.random.default_rng(11)
    herd, age = rng.integers(0, 15, 400), rng.normal(4, 1.5, 400)
    chance = expit(-2 + 0.4 * age + rng.normal(0, 0.8, 15)[herd])
    data = pd.DataFrame({"ill": rng.binomial(1, chance), "age": age, "herd": herd.astype(str)})
    model = bambi.Model("ill ~ age + (1 | herd)", data, family="bernoulli")
    model.build()
    return model


MODELS = {
    build.__name__: build
    for build in (
        radon,
        eight_schools,
        rat_tumours,
        horseshoe,
        mixture,
        stochastic_volatility,
        hsgp,
        correlated_slopes,
        ordinal_regression,
        survival,
        meta_analysis,
        bambi_glmm,
    )
}
