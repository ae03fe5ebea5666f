"""The notebooks' analyses by long refits or exact draws, with no code of the package.

`python -m tests.notebooks.references` writes references.csv. Run it after changing a notebook's
data, model or alternatives. Ratios are kept on the log scale.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

from tests.trial.models import read
from tests.trial.references import CHAINS, statistics
from tests.trial.truth import DIVERGENT_SHARE

PATH = Path(__file__).with_suffix(".csv")
REFIT, EXACT = (CHAINS, 20_000), (CHAINS, 250_000)


def long_refit():
    trace = pm.sample(
        REFIT[1], chains=CHAINS, cores=1, target_accept=0.95, random_seed=0, progressbar=False
    )
    assert trace["sample_stats"]["diverging"].mean() < DIVERGENT_SHARE
    return {name: draws.to_numpy() for name, draws in trace["posterior"].data_vars.items()}


def reviewer_request():
    data = read("cbpp")
    x = pd.get_dummies(data["period"], drop_first=True).to_numpy(float)
    nominal = {
        "intercept": lambda: pm.Normal("intercept", 0, 1.5),
        "period": lambda: pm.Normal("period", 0, 1, shape=3),
        "sigma": lambda: pm.HalfNormal("sigma", 2.5),
    }
    for name, changed in {
        "nominal": {},
        "vague": {
            "intercept": lambda: pm.Normal("intercept", 0, 10),
            "period": lambda: pm.Normal("period", 0, 10, shape=3),
        },
        "heavy tails": {"period": lambda: pm.StudentT("period", nu=3, sigma=2.5, shape=3)},
        "varied herds": {"sigma": lambda: pm.HalfCauchy("sigma", 5)},
        "similar herds": {"sigma": lambda: pm.HalfNormal("sigma", 0.25)},
        "sceptical": {"period": lambda: pm.Normal("period", 0, 0.35, shape=3)},
    }.items():
        with pm.Model():
            intercept, period, sigma = (make() for make in (nominal | changed).values())
            # Bambi's prior is on the intercept at the mean of the predictors.
            first = intercept - x.mean(axis=0) @ period + sigma * pm.Normal("z", shape=15)
            logit = first[data["herd"].to_numpy() - 1] + x @ period
            pm.Binomial("y", data["size"].to_numpy(), logit_p=logit, observed=data["incidence"])
            risks = pm.math.sigmoid(first), pm.math.sigmoid(first + period[2])
            pm.Deterministic("fall", (risks[0] - risks[1]).mean())
            draws = long_refit()
        found = {f"odds ratio[{at + 2}]": draws["period"][..., at] for at in range(3)}
        yield name, found | {"fall in risk": draws["fall"], "risk fell": draws["fall"] > 0}


#: The posteriors of the trial: of the drug, and of placebo under each part of its prior.
DRUG, BORROWED, ALONE = stats.beta(15, 11), stats.beta(12, 37), stats.beta(2, 6)


def borrowed_share(w):
    borrowed, alone = w * stats.betabinom.pmf(1, 6, 11, 32), (1 - w) / 7
    return borrowed / (borrowed + alone)


def historical_controls():
    rng = np.random.default_rng(0)
    drug, borrowed, alone = (part.rvs(EXACT, rng) for part in (DRUG, BORROWED, ALONE))
    for w in (0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1):
        gap = drug - np.where(rng.random(EXACT) < borrowed_share(w), borrowed, alone)
        yield f"w = {w}", {"risk difference": gap, "success": gap > 0}


#: The midpoints of the meta-analysis's cells.
MU, TAU = np.meshgrid(np.arange(-3, 1.5, 0.01), np.arange(0.005, 3, 0.01), indexing="ij")


def bcg_terms(effects=None):
    """Each trial's likelihood on the grid, for normal effects or for the given standard ones."""
    data = read("bcg")
    treated, control = data["BCGTB"] / data["BCGVacc"], data["NoVaccTB"] / data["NoVacc"]
    errors = np.sqrt((1 - treated) / data["BCGTB"] + (1 - control) / data["NoVaccTB"])
    nodes, weights = special.roots_hermitenorm(60)
    for y, se in zip(np.log(treated / control), errors, strict=True):
        if effects is None:
            yield stats.norm.pdf(y, MU, np.hypot(TAU, se))
        else:
            theta = (y + se * nodes)[:, None, None]
            yield np.tensordot(weights, effects.pdf((theta - MU) / TAU) / TAU, 1)


def bcg_mass(terms, tau_density=None):
    tau_density = stats.halfnorm.pdf(TAU, 0, 0.5) if tau_density is None else tau_density
    mass = stats.norm.pdf(MU, 0, 2) * tau_density * np.prod(list(terms), axis=0)
    return mass / mass.sum()


def meta_analysis():
    rng = np.random.default_rng(0)
    for name, (tau_density, effects) in {
        "nominal": (None, None),
        "half-Cauchy": (stats.halfcauchy.pdf(TAU), None),
        "uniform": (stats.uniform.pdf(TAU, 0, 5), None),
        "log-normal": (stats.lognorm.pdf(TAU**2, 1.75, scale=np.exp(-2.5)) * TAU, None),
        "inverse gamma": (stats.invgamma.pdf(TAU**2, 0.001, scale=0.001) * TAU, None),
        "Student-t": (None, stats.t(4)),
    }.items():
        cells = rng.choice(MU.size, EXACT, p=bcg_mass(bcg_terms(effects), tau_density).ravel())
        mu, tau = (grid.flat[cells] + rng.uniform(-0.005, 0.005, EXACT) for grid in (MU, TAU))
        new = mu + tau * (effects or stats.norm()).rvs(EXACT, rng)
        yield name, {"tau": tau, "average risk ratio": mu, "risk ratio in a new trial": new}


def forecast():
    data, rng = read("huron"), np.random.default_rng(0)
    feet, centuries = data["level"].to_numpy(), (data["year"].to_numpy() - 1920) / 100
    for name, (trend_sd, rho_sd) in {
        "nominal": (2, 0.5),
        "no trend": (0.2, 0.5),
        "vague": (10, 2),
        "short memory": (2, 0.15),
    }.items():
        with pm.Model():
            line = pm.Normal("level", 579, 2) + pm.Normal("trend", 0, trend_sd) * centuries
            rho, gap = pm.Normal("rho", 0, rho_sd, shape=2), feet - line
            mean = rho[0] * gap[1:-1] + rho[1] * gap[:-2]
            pm.Normal("y", line[2:] + mean, pm.HalfNormal("sigma", 1), observed=feet[2:])
            draws = long_refit()
        level, trend, rho = draws["level"], draws["trend"], draws["rho"]
        before, last = (feet[at] - level - trend * centuries[at] for at in (-2, -1))
        found = {}
        for year in range(1973, 1993):
            noise = rng.normal(0, draws["sigma"])
            before, last = last, rho[..., 0] * last + rho[..., 1] * before + noise
            if year in (1973, 1977, 1992):
                found[f"forecast[{year}]"] = level + trend * (year - 1920) / 100 + last
        yield name, found


def main():
    rows = [
        {"notebook": job.__name__.replace("_", "-"), "analysis": analysis, "quantity": quantity}
        | statistics(draws.astype(float))
        for job in (reviewer_request, historical_controls, meta_analysis, forecast)
        for analysis, found in job()
        for quantity, draws in found.items()
    ]
    pd.DataFrame(rows).to_csv(PATH, index=False)


if __name__ == "__main__":
    main()
