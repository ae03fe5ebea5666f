"""Check an alternative against a posterior on a grid, by each way of answering it."""

import numpy as np
import pymc as pm
from scipy import stats

from pymc_sensitivity.alternatives.alternative import read_alternatives
from pymc_sensitivity.alternatives.engine import Effort, Engine
from pymc_sensitivity.alternatives.shifts import Shifts
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.quantities import select_quantities
from tests.traces import trace_of

N, STEP = 4000, 2e-3
X = np.arange(-8, 10, STEP) + STEP / 2
Y = np.array([0.3, 1.1, -0.4, 2.2, 0.9])
#: (grid, observation)
TERMS = stats.norm.pdf(Y, X[:, None], 1.5)
LIKELIHOOD = TERMS.prod(axis=1)
QUICK = {"cores": 1, "chains": 2, "tune": 500, "progressbar": False, "nuts_sampler": "pymc"}


def draws_from(density, grid=X):
    mass = np.r_[0, density.cumsum()] / density.sum()
    return np.interp(np.random.default_rng(0).random(N), mass, np.r_[grid - STEP / 2, grid[-1]])


def located(prior, density):
    """Normal data about x. `density` is the whole posterior's, on the grid."""
    with pm.Model() as model:
        pm.Normal("y", prior(), 1.5, observed=Y)
    return bind(trace_of(model, x=draws_from(density)), model)


def check(fit, given, mean, log_factor=None, ways=("reweighted", "moved"), name="x"):
    """With no `log_factor`, there must be a reason why there is none."""
    [alternative] = read_alternatives(fit, given)
    engine, shifts = Engine(fit), Shifts(fit, select_quantities(fit, var_names=name))
    weighed = engine.reweighted(alternative)
    assert weighed.weights_hold or "reweighted" not in ways
    for way in ways:
        answer = weighed
        if way == "moved":
            answer = engine.moved(weighed, Effort())
        elif way == "refit":
            answer = Engine(fit, refit="always", sample_kwargs=QUICK).answer(alternative)
        effect = shifts.of(answer)
        assert answer.method == way, answer.note
        assert not any(doubt.holds.any() for doubt in effect.shift.doubts), effect.shift.doubts
        error, sd = effect.mean_mcse[0], effect.statistics[0, 1]
        assert abs(effect.statistics[0, 0] - mean) < 4 * error < 0.25 * sd, way
        factor = answer.log_bayes_factor
        if log_factor is None:
            assert np.isnan(factor.value)
            assert alternative.unnormalised
        else:
            assert abs(factor.value - log_factor) < 4 * factor.mcse + 1e-3 < 0.4, way
    return weighed


def check_on_grid(fit, given, new, old=None, **options):
    factor = None if old is None else np.log(new.sum() / old.sum())
    return check(fit, given, np.average(X, weights=new), factor, **options)
