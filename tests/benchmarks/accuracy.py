"""Error against exact answers, and coverage of the error bars, beside kernel density × loess."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.interpolate import CubicSpline

import pymc_sensitivity as pms
from tests.oracles import cream, exact_models
from tests.oracles.many_groups import ManyGroups
from tests.traces import trace_of

METHODS = ("auto", "series", "conditional")
BASELINE = "kernel density × loess"


def loess(x, y, points, span=0.75):
    """Local quadratic regression with tricube weights, at R's default span."""
    offset = x - points[:, None]
    reach = np.quantile(np.abs(offset), span, axis=1, keepdims=True)
    weights = np.clip(1 - np.abs(offset / reach) ** 3, 0, None) ** 3
    design = np.stack([np.ones_like(offset), offset, offset**2], axis=1)
    weighted = design * weights[:, None]
    return np.linalg.solve(weighted @ design.transpose(0, 2, 1), weighted @ y)[:, 0].T


def baseline(x, quantities, z, prior_density):
    """Equation 2 with a kernel density and a loess fit: points, and (quantity, point) curves."""
    points = np.linspace(x.min(), x.max(), 128)
    # R's default bandwidth.
    width = 0.9 * min(x.std(), stats.iqr(x) / 1.34) * len(x) ** -0.2
    density = stats.norm.pdf(points[:, None], x, width).mean(axis=1)
    prior = np.exp(np.interp(points, z, np.log(prior_density)))
    curves = loess(x, quantities - quantities.mean(axis=0), points) * density / prior
    return points, prior, curves


def nuts(model, sets):
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    for seed in range(sets):
        fit = nutpie.sample(compiled, chains=4, cores=1, tune=1000, seed=seed, progress_bar=False)
        names = [v.name for v in (*model.free_RVs, *model.deterministics)]
        yield {n: np.concatenate(fit.posterior[n].values) for n in names}


def cases(sets):
    """Name, model, exact curves and sds, quantities, and the sets of 4 × 1,000 draws."""
    model, exact = pms.examples.topical_cream(), cream.nominal()
    curves = {name: curve for name, curve in exact.curves.items() if name != "alpha"}
    yield "cream", model, curves, exact.sd, cream.QUANTITIES, nuts(model, sets)
    for name in ("three_studies", "skewed", "multimodal", "regression"):
        model, exact = getattr(exact_models, name)()
        answers = (model, exact.curves, np.array(list(exact.sd.values())), list(exact.sd))
        yield name, *answers, nuts(model, sets)
    walks = (exact.metropolis(4, 1000, seed) for seed in range(sets))
    yield "regression, Metropolis", *answers, walks


def large_cases(sets):
    """The like for the top level of models with many groups."""
    groups = {
        "100 groups, binomial, centred": ManyGroups("binomial", 100, 40, 0.9, True, seed=11),
        "300 groups, normal": ManyGroups("normal", 300, 10, 0.4, seed=12),
        "1,000 groups, Poisson": ManyGroups("Poisson", 1000, 3, 0.5, seed=13),
    }
    for name, case in groups.items():
        exact = case.top
        answers = (case.model, exact.curves, np.array(list(exact.sd.values())), list(exact.sd))
        yield name, *answers, nuts(case.model, sets)
        if case.family == "normal":
            walks = (case.with_effects(exact.metropolis(4, 1000, s), s + sets) for s in range(sets))
            yield f"{name}, Metropolis", *answers, walks


def element(draws, label):
    name, _, index = label.partition("[")
    return draws[name][:, int(index[:-1])] if index else draws[name]


def measure(model, curves, sd, quantities, draws, methods):
    """One record for each method, prior and quantity, in posterior sds."""
    idata, records = trace_of(model, **draws), []
    values = np.column_stack([draws[name] for name in quantities])
    # The budget is for edits, and changes no norm.
    options = {"model": model, "var_names": quantities, "budget": 0, "extend_inferencedata": False}
    groups = {
        m: pms.compute_sensitivity(idata, method=m, progressbar=False, **options) for m in methods
    }
    for prior, (z, mass, influence) in curves.items():
        exact_norm, spline = np.sqrt(influence**2 @ mass), CubicSpline(z, influence, axis=1)
        # Every curve is judged on the same range: the central 99% of the draws.
        x, prior_density = element(draws, prior), mass / np.gradient(z)
        judged = np.linspace(*np.quantile(x, [0.005, 0.995]), 100)
        weight = np.interp(judged, z, prior_density) * (judged[1] - judged[0])
        for method in (*methods, BASELINE):
            if method == BASELINE:
                points, density, curve = baseline(x, values, z, prior_density)
                norm, extra = np.sqrt(np.trapezoid(curve**2 * density, points)), {}
            else:
                row = groups[method].sel(prior=prior, quantity=quantities)
                points, curve, norm = row.z.values, row.influence.values, row.norm.values
                inside = (points >= judged[0]) & (points <= judged[-1])
                near = np.abs(curve - spline(points)) <= 2 * row.influence_mcse.values
                extra = {
                    "norm covered": np.abs(norm - exact_norm) <= 2 * row.norm_mcse.values,
                    "curve covered": near[:, inside].mean(axis=1),
                    "reliable": row.reliable.values,
                }
            gap = np.array([np.interp(judged, points, own) for own in curve]) - spline(judged)
            errors = {"norm": (norm - exact_norm) / sd, "curve": np.sqrt(gap**2 @ weight) / sd}
            records.append(pd.DataFrame({"method": method, "prior": prior, **errors, **extra}))
    return pd.concat(records)


def summarise(records):
    by = records.groupby(["model", "method"], sort=False)
    rms = by[["norm", "curve"]].agg(lambda errors: np.sqrt(np.mean(errors**2)))
    shares = by[["norm covered", "curve covered", "reliable"]].agg(lambda s: s.astype(float).mean())
    return rms.add_suffix(" RMS").join(shares)


def run(sets=12):
    records = [
        measure(*answers, draws, methods).assign(model=name)
        for kind, methods in ((cases, METHODS), (large_cases, METHODS[:2]))
        for name, *answers, draw_sets in kind(sets)
        for draws in draw_sets
    ]
    return summarise(pd.concat(records))
