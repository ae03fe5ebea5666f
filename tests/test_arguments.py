"""Every public call refuses a bad value of a shared argument, before it does any work."""

import inspect

import numpy as np
import pymc as pm
import pytest

import pymc_sensitivity as pms
from pymc_sensitivity.arguments import _RULES
from tests.traces import trace_of

CALLS = [call for name in pms.__all__ if inspect.isfunction(call := getattr(pms, name))]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
def test_junk_is_refused_by_name(call):
    parameters = inspect.signature(call).parameters
    for name in _RULES.keys() & parameters:
        assert parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
        for junk in (-1.5, [[]], *(["no"] if name != "backend" else [])):
            with pytest.raises(pms.SensitivityError, match=f"^{name} must be"):
                call(**{name: junk})


def test_a_generator_seeds_a_call_that_can_be_repeated():
    with pm.Model() as model:
        pm.Normal("x")
    idata = trace_of(model, x=np.random.default_rng(0).normal(size=400))
    first, second = (
        pms.what_if(idata, {"x.sigma": 4}, model=model, random_seed=np.random.default_rng(1))
        for _ in range(2)
    )
    assert first["method"].item() == "moved"
    assert first.identical(second)


@pytest.mark.parametrize("junk", [None, "0.5", [[0.5], None]])
def test_a_constraint_takes_numbers(junk):
    with pytest.raises(pms.SensitivityError, match="must be numbers"):
        pms.Constraint(quantiles=junk)
