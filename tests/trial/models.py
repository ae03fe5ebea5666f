"""The sixteen models for tuning. `prior(name)` makes a variable whose prior cases.py gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt


def read(name):
    return pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv")


def standardised(x):
    return ((x - x.mean()) / x.std()).to_numpy()


def levels(name, column):
    """Add a dimension for the column's levels, and give each row's position in it."""
    index, labels = pd.factorize(column, sort=True)
    pm.modelcontext(None).add_coord(name, list(labels))
    return index


def design(predictors):
    pm.modelcontext(None).add_coord("predictor", list(predictors.columns))
    return standardised(predictors)


def rails(prior):
    """Non-centred groups that the data measure very well."""
    data = read("rails")
    rail = levels("rail", data["Rail"])
    mu, tau, sigma = prior("mu"), prior("tau"), prior("sigma")
    z = pm.Normal("z", dims="rail")
    pm.Normal("travel", mu + tau * z[rail], sigma, observed=data["travel"])


def sleepstudy(prior):
    """Well-measured non-centred intercepts and slopes, correlated through an LKJ prior."""
    data = read("sleepstudy")
    subject, days = levels("subject", data["Subject"]), data["Days"].to_numpy()
    pm.modelcontext(None).add_coord("effect", ["intercept", "slope"])
    intercept, slope = prior("intercept"), prior("slope")
    chol, corr, sds = prior("chol")
    pm.Deterministic("tau", sds, dims="effect")
    pm.Deterministic("rho", corr[0, 1])
    effects = chol @ pm.Normal("z", dims=("effect", "subject"))
    mean = intercept + effects[0][subject] + (slope + effects[1][subject]) * days
    pm.Normal("reaction", mean, pm.HalfNormal("sigma", 50), observed=data["Reaction"])


def counts_over_time(prior, years, counts, kernel):
    decades = ((years - years.mean()) / 10).to_numpy()
    amplitude, length = prior("amplitude"), prior("length")
    f = pm.gp.Latent(cov_func=amplitude**2 * kernel(1, ls=length)).prior("f", X=decades[:, None])
    pm.Poisson("counts", pm.math.exp(pm.Normal("level", 2, 1) + f), observed=counts)


def coal(prior):
    """A latent Gaussian process with a strong trend."""
    data = read("coal")
    counts_over_time(prior, data["first_year"], data["explosions"], pm.gp.cov.Matern32)


def discoveries(prior):
    """A latent Gaussian process with a weak trend."""
    data = read("discoveries")
    counts_over_time(prior, data["first_year"], data["discoveries"], pm.gp.cov.Matern52)


def logistic(prior, predictors, outcome):
    x = design(predictors)
    logit = prior("intercept") + x @ prior("beta", dims="predictor")
    pm.Bernoulli("outcome", logit_p=logit, observed=outcome)


def iris(prior):
    """Logistic regression in which the sepals separate two species completely."""
    data = read("iris")
    logistic(prior, data.drop(columns="Species"), (data["Species"] == "setosa").astype(int))


def mtcars(prior):
    """Logistic regression in which three predictors separate the engine shapes completely."""
    data = read("mtcars")
    logistic(prior, data.drop(columns="vs"), data["vs"])


def horseshoe(prior, predictors, response):
    x = design(predictors)
    tau, slab, sigma = prior("tau"), prior("slab"), prior("sigma")
    local = pm.HalfCauchy("local", 1, dims="predictor")
    shrunk = slab * local / pt.sqrt(slab**2 + (tau * local) ** 2)
    z = pm.Normal("z", dims="predictor")
    beta = pm.Deterministic("beta", z * tau * shrunk, dims="predictor")
    mean = pm.Normal("intercept", 0, 1) + x @ beta
    pm.Normal("response", mean, sigma, observed=standardised(response))


def nuclear(prior):
    """A regularised horseshoe on ten predictors."""
    data = read("nuclear")
    horseshoe(prior, data.drop(columns="cost"), np.log(data["cost"]))


def uscrime(prior):
    """A regularised horseshoe on fifteen predictors, two of them almost collinear."""
    data = read("uscrime")
    horseshoe(prior, data.drop(columns="y"), np.log(data["y"]))


def bcg(prior):
    """A centred meta-analysis of log risk ratios."""
    data = read("bcg")
    treated, control = data["BCGTB"] / data["BCGVacc"], data["NoVaccTB"] / data["NoVacc"]
    se = np.sqrt((1 - treated) / data["BCGTB"] + (1 - control) / data["NoVaccTB"])
    theta = pm.Normal("theta", prior("mu"), prior("tau"), shape=len(data))
    pm.Normal("log_ratio", theta, se.to_numpy(), observed=np.log(treated / control))


def toothpaste(prior):
    """A meta-analysis of weakly measured, non-centred differences in means."""
    data = read("toothpaste")
    se = np.sqrt(data["sdA"] ** 2 / data["nA"] + data["sdB"] ** 2 / data["nB"])
    theta = prior("mu") + prior("tau") * pm.Normal("z", shape=len(data))
    pm.Normal("difference", theta, se.to_numpy(), observed=data["meanA"] - data["meanB"])


def cbpp(prior):
    """A binomial GLMM with weakly measured non-centred herds."""
    data = read("cbpp")
    herd = levels("herd", data["herd"])
    periods = pd.get_dummies(data["period"], prefix="period", drop_first=True, dtype=float)
    pm.modelcontext(None).add_coord("period", list(periods.columns))
    fixed = prior("intercept") + periods.to_numpy() @ prior("beta", dims="period")
    logit = fixed + prior("tau") * pm.Normal("z", dims="herd")[herd]
    pm.Binomial("cases", n=data["size"].to_numpy(), logit_p=logit, observed=data["incidence"])


def ships(prior):
    """A Poisson GLMM with an exposure and five non-centred types."""
    data = read("ships")
    kind, x = levels("type", data["type"]), design(data[["year", "period"]])
    fixed = prior("intercept") + x @ prior("beta", dims="predictor")
    rate = pm.math.exp(fixed + prior("tau") * pm.Normal("z", dims="type")[kind])
    pm.Poisson("incidents", rate * data["service"].to_numpy() / 1000, observed=data["incidents"])


def gehan(prior):
    """Weibull times to relapse, with censoring."""
    data = read("gehan")
    treated = (data["treat"] == "6-MP").to_numpy(float)
    scale = pm.math.exp(prior("intercept") + prior("effect") * treated)
    weeks = pm.Weibull.dist(prior("shape"), scale)
    last_seen = np.where(data["cens"] == 1, np.inf, data["time"])
    pm.Censored("weeks", weeks, lower=None, upper=last_seen, observed=data["time"].astype(float))


def orange(prior):
    """Logistic growth curves with centred asymptotes."""
    data = read("orange")
    tree, years = levels("tree", data["Tree"]), data["age"].to_numpy() / 365
    height = pm.Normal("height", prior("asymptote"), prior("tau"), dims="tree")
    grown = pm.math.sigmoid((years - prior("midpoint")) / pm.LogNormal("duration", 0, 0.5))
    sigma = pm.HalfNormal("sigma", 20)
    pm.Normal("circumference", height[tree] * grown, sigma, observed=data["circumference"])


def huron(prior):
    """A second-order autoregression about a linear trend."""
    data = read("huron")
    pm.modelcontext(None).add_coord("lag", ["one", "two"])
    feet, centuries = data["level"].to_numpy() - 579, (data["year"].to_numpy() - 1920) / 100
    line = prior("level") + prior("trend") * centuries
    rho, gap = prior("rho", dims="lag"), feet - line
    mean = line[2:] + rho[0] * gap[1:-1] + rho[1] * gap[:-2]
    pm.Normal("feet", mean, pm.HalfNormal("sigma", 1), observed=feet[2:])


def stackloss(prior):
    """A small robust regression with informative priors."""
    data = read("stackloss")
    x = design(data.drop(columns="stack.loss"))
    mean = prior("intercept") + x @ prior("beta", dims="predictor")
    pm.StudentT("loss", nu=4, mu=mean, sigma=prior("sigma"), observed=data["stack.loss"])
