"""Control variates for the top level of models with many groups."""

from functools import cache

import numpy as np
import pymc as pm
import pytest

from tests.influence.helpers import group_of
from tests.oracles.many_groups import PRIORS, ManyGroups

TOP = list(PRIORS)


@cache
def groups(centred=False):
    return ManyGroups("normal", 100, 12, 0.6, centred, seed=21, cells=70)


def top_rows(model, draws, **options):
    return group_of(model, draws, var_names=TOP, prior_var_names=TOP, **options)


@pytest.mark.parametrize(("centred", "chains"), [(False, "independent"), (True, "Metropolis")])
def test_norms_are_twice_as_accurate_as_the_series_and_their_errors_cover(centred, chains):
    case = groups(centred)
    exact, errors, misses = np.array([case.top.norm(p) for p in TOP]), [], []
    for seed in range(6):
        walks = chains == "Metropolis"
        top = case.top.metropolis(4, 1000, seed) if walks else case.top.draw(4000, seed)
        draws = case.with_effects(top, seed + 50)
        auto, series = (top_rows(case.model, draws, method=m) for m in ("auto", "series"))
        errors.append([auto.norm.values - exact, series.norm.values - exact])
        misses.append((auto.norm.values - exact) / auto.norm_mcse.values)
    sharp, plain = np.sqrt(np.mean(np.square(errors), axis=(0, 2, 3)))
    assert sharp < plain / 2
    # Within three binomial errors of 95%, and not by errors that are far too large.
    assert np.mean(np.abs(misses) <= 2) > 0.86
    assert np.sqrt(np.mean(np.square(misses))) > 0.4


def test_the_effects_keep_the_plain_series():
    case = groups()
    draws = case.with_effects(case.top.draw(2000, 0), 50)
    group = group_of(case.model, draws, var_names=TOP)
    assert set(group.estimator.sel(prior=TOP).values) == {"series, control variates"}
    assert group.estimator.sel(prior="z") == "series"


@pytest.mark.parametrize("drop", [np.inf, 1.5], ids=["wall", "jump"])
def test_a_density_with_a_step_gets_no_control_variates(drop):
    case = groups()
    model, edge = case.model.copy(), case.top.mean["mu"] + 1.5 * case.top.sd["mu"]
    with model:
        pm.Potential("step", pm.math.switch(model["mu"] > edge, -drop, 0))
    top = case.top.draw(3000, 0)
    kept = (top["mu"] <= edge) | (np.random.default_rng(1).random(3000) < np.exp(-drop))
    draws = case.with_effects({name: x[kept][:2000] for name, x in top.items()}, 50)
    assert "series, control variates" not in top_rows(model, draws).estimator.values


def test_draws_that_are_too_narrow_get_no_control_variates():
    case = groups()
    top = case.top.draw(2000, 0)
    top["slope"] = 0.7 * top["slope"] + 0.3 * case.top.mean["slope"]
    estimators = top_rows(case.model, case.with_effects(top, 50)).estimator.values
    assert "series, control variates" not in estimators
