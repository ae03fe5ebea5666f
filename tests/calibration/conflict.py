"""How often a conflict is declared, here and by ArviZ: `python -m tests.calibration.conflict`.

Every posterior is drawn exactly. The truth is either drawn from the prior, or put 3.5 prior
predictive sds of the data's mean from the prior's mean.
"""

import argparse
import warnings
from dataclasses import dataclass

import arviz_base
import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pymc_sensitivity as pms

CHAINS, DRAWS, SDS_OUT = 4, 1000, 3.5
SIZE = CHAINS * DRAWS


@dataclass
class Case:
    """A model whose prior on `x` is in question, and what ArviZ needs of its draws."""

    model: pm.Model
    draws: dict
    log_prior: np.ndarray
    log_likelihood: np.ndarray
    #: The exact prior predictive chance of smaller data, with half that of these.
    below: float


# Each family takes three uniform numbers: for the truth, the data, and the design.
def normal_mean(u, out, rng):
    """The data supply from 10% to 95% of the precision."""
    share = 0.1 + 0.85 * u[2]
    se = np.sqrt(1 / share - 1)
    truth = np.sign(u[0] - 0.5) * SDS_OUT * np.hypot(1, se) if out else special.ndtri(u[0])
    y = truth + se * special.ndtri(u[1])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 1), se, observed=y)
    x = rng.normal(share * y, np.sqrt(1 - share), SIZE)
    below = special.ndtr(y * np.sqrt(share))
    return Case(model, {"x": x}, stats.norm.logpdf(x), stats.norm.logpdf(y, x, se), below)


def proportion(u, out, rng):
    """A historical Beta(11, 32) for 20 to 100 controls."""
    n, prior = int(20 + 81 * u[2]), stats.beta(11, 32)
    truth = prior.mean() + SDS_OUT * stats.betabinom.std(n, 11, 32) / n if out else prior.ppf(u[0])
    y = int(stats.binom.ppf(u[1], n, truth))
    with pm.Model() as model:
        pm.Binomial("y", n, pm.Beta("x", 11, 32), observed=y)
    x = rng.beta(11 + y, 32 + n - y, SIZE)
    below = stats.betabinom.cdf([y - 1, y], n, 11, 32).mean()
    return Case(model, {"x": x}, prior.logpdf(x), stats.binom.logpmf(y, n, x), below)


def rate(u, out, rng):
    """A Gamma(4, 2), and an exposure of 1 to 10."""
    exposure, prior = 1 + 9 * u[2], stats.gamma(4, scale=0.5)
    truth = 2 + SDS_OUT * np.sqrt(1 + 2 / exposure) if out else prior.ppf(u[0])
    y = int(stats.poisson.ppf(u[1], exposure * truth))
    with pm.Model() as model:
        pm.Poisson("y", exposure * pm.Gamma("x", 4, 2), observed=y)
    x = rng.gamma(4 + y, 1 / (2 + exposure), SIZE)
    below = stats.nbinom.cdf([y - 1, y], 4, 2 / (2 + exposure)).mean()
    return Case(model, {"x": x}, prior.logpdf(x), stats.poisson.logpmf(y, exposure * x), below)


def learned_noise(u, out, rng, n=4, sds_out=SDS_OUT):
    """Four observations, and an InverseGamma(2, 1) variance that can absorb the conflict."""
    variance = stats.invgamma.ppf(u[2], 2)
    truth = np.sign(u[0] - 0.5) * sds_out * np.sqrt(1 + 1 / n) if out else special.ndtri(u[0])
    noise = rng.standard_normal(n)
    y = truth + np.sqrt(variance) * (noise - noise.mean() + special.ndtri(u[1]) / np.sqrt(n))
    with pm.Model() as model:
        mean, sd = pm.Normal("x", 0, 1), pm.InverseGamma("variance", 2, 1) ** 0.5
        pm.Normal("y", mean, sd, observed=y)

    def scale(x):
        return 1 + n * ((x - y.mean()) ** 2 + y.var()) / 2

    grid, shape = np.linspace(-15, 15, 30_001), 2 + n / 2
    x = _from_grid(grid, -(grid**2) / 2 - shape * np.log(scale(grid)), rng)
    drawn = scale(x) / rng.gamma(shape, size=SIZE)
    fit = stats.norm.logpdf(y[:, None], x, np.sqrt(drawn)).sum(axis=0)
    # Given their spread, the data's mean is x plus Student's t.
    df, some = 2 * shape - 1, grid[::50]
    errors = (y.mean() - some) / np.sqrt((y.var() + 2 / n) / df)
    below = special.softmax(-(some**2) / 2) @ stats.t.cdf(errors, df)
    return Case(model, {"x": x, "variance": drawn}, stats.norm.logpdf(x), fit, below)


def wholly_absorbed(u, out, rng):
    """The same with ten observations, and the truth 20 sds out."""
    return learned_noise(u, out, rng, n=10, sds_out=20)


def heterogeneity(u, out, rng):
    """A half-normal sd between 12 studies, whose likelihood is often level down to zero."""
    se, n = 0.2 + 0.8 * u[2], 12
    taus = stats.halfnorm.ppf(np.arange(0.5, 2000) / 2000)
    # The mean and sd of the studies' root mean square, before any data.
    squares, factor = taus**2 + se**2, stats.chi.mean(n) / np.sqrt(n)
    mean = factor * np.sqrt(squares).mean()
    far = np.sqrt((mean + SDS_OUT * np.sqrt(squares.mean() - mean**2)) ** 2 - se**2)
    noise = rng.standard_normal(n)
    noise *= stats.chi.ppf(u[1], n) / np.linalg.norm(noise)
    y = np.hypot(far if out else stats.halfnorm.ppf(u[0]), se) * noise
    with pm.Model() as model:
        pm.Normal("y", 0, (pm.HalfNormal("x", 1) ** 2 + se**2) ** 0.5, observed=y)

    def fit(x):
        return stats.norm.logpdf(y[:, None], 0, np.hypot(x, se)).sum(axis=0)

    grid = np.arange(0.5, 8000) / 1000
    x = _from_grid(grid, fit(grid) - grid**2 / 2, rng)
    below = stats.chi2.cdf(y @ y / squares, n).mean()
    return Case(model, {"x": x}, stats.halfnorm.logpdf(x), fit(x), below)


FAMILIES = (normal_mean, proportion, rate, heterogeneity, learned_noise, wholly_absorbed)


def _from_grid(grid, log_density, rng):
    cells = rng.choice(grid, SIZE, p=special.softmax(log_density))
    return cells + (grid[1] - grid[0]) * rng.uniform(-0.5, 0.5, SIZE)


def declared(case, with_arviz=True):
    """Whether each tool declares a conflict, and our p-value."""
    groups = {
        "posterior": case.draws,
        "log_prior": {"x": case.log_prior},
        "log_likelihood": {"y": case.log_likelihood},
    }
    idata = arviz_base.from_dict(
        {
            group: {name: x.reshape(CHAINS, DRAWS) for name, x in arrays.items()}
            for group, arrays in groups.items()
        }
    )
    # The budget is for the edits, and has no bearing on the conflict.
    options = {"var_names": "x", "prior_var_names": "x", "budget": 0, "progressbar": False}
    group = pms.compute_sensitivity(idata, model=case.model, extend_inferencedata=False, **options)
    found = {"p": group["conflict_pvalue"].item(), "ours": group["conflict"].item()}
    exact = 2 * min(case.below, 1 - case.below)
    found["exact"] = exact < 0.05
    rounding = 1e-15  # Of one less `below`.
    found["covered"] = abs(found["p"] - exact) < 2 * group["conflict_pvalue_mcse"].item() + rounding
    if with_arviz:
        with warnings.catch_warnings(action="ignore"):
            table = arviz_stats.psense_summary(idata, var_names=["x"])
        found["ArviZ"] = "conflict" in table["diagnosis"].item()
    return found


def run(count, families=FAMILIES, seed=0, with_arviz=True):
    """One row for each case. A Sobol sequence spreads them evenly, so that fewer are needed."""
    rows = []
    for family in families:
        for out in (False, True):
            rng = np.random.default_rng([seed, FAMILIES.index(family), out])
            for u in stats.qmc.Sobol(3, seed=rng).random(count):
                found = declared(family(u, out, rng), with_arviz)
                rows.append({"family": family.__name__, "out": out, **found})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=32, help="cases of each sort; a power of 2")
    cases = run(parser.parse_args().count)
    cases = cases.assign(below_level=cases["p"] < 0.05, no_pvalue=cases["p"].isna())
    columns = ["ours", "ArviZ", "exact", "covered", "below_level", "no_pvalue"]
    print(cases.groupby(["out", "family"], sort=False)[columns].sum())
    print(cases.groupby("out")[columns].mean())
    print("Errors:", {tool: int((cases[tool] != cases["out"]).sum()) for tool in columns[:3]})
