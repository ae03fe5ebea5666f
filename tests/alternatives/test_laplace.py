import numpy as np
import pymc as pm
import pytest

from pymc_sensitivity.alternatives.laplace import laplace
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import bind
from tests.traces import trace_of

N = 20_000


def approximate(model, **draws):
    return laplace(bind(trace_of(model, **draws), model), np.random.default_rng(1))


def test_each_transform_has_its_closed_form_mode_and_curvature():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.Gamma("rate", 5, 2)
        pm.Beta("share", 3, 6)
        pm.Dirichlet("simplex", np.array([4.0, 6.0, 10.0]))
        pm.ZeroSumNormal("centred", 2, shape=4)
    noise = rng.normal(0, 2, (N, 4))
    fit = approximate(
        model,
        rate=rng.gamma(5, 0.5, N),
        share=rng.beta(3, 6, N),
        simplex=rng.dirichlet([4, 6, 10], N),
        centred=noise - noise.mean(axis=1, keepdims=True),
    ).fit
    share, simplex = fit.values("share"), fit.values("simplex")
    for values, mode, variance in [
        (np.log(fit.values("rate")), np.log(2.5), 1 / 5),
        (np.log(share / (1 - share)), np.log(3 / 6), 1 / 3 + 1 / 6),
        (np.log(simplex[:, 0] / simplex[:, 2]), np.log(4 / 10), 1 / 4 + 1 / 10),
        (fit.values("centred")[:, 0], 0, 3),
    ]:
        assert values.mean() == pytest.approx(mode, abs=4 * np.sqrt(variance / N))
        assert values.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / N))


@pytest.mark.filterwarnings("ignore:The `pymc.dims` module is experimental")
def test_a_lognormal_with_named_dims_is_its_own_approximation():
    import pymc.dims as pmd

    with pm.Model(coords={"k": range(2)}) as model:
        pmd.LogNormal("scale", 1, 0.5, dims="k")
    draws = np.random.default_rng(0).lognormal(1, 0.5, (400, 2))
    assert np.ptp(approximate(model, scale=draws).log_ratio) < 1e-5


def test_a_funnel_and_a_discrete_parameter_are_refused():
    rng = np.random.default_rng(0)
    with pm.Model() as funnel:
        pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=8)
    tau = np.abs(rng.normal(size=400))
    with pytest.raises(SensitivityError, match="no Laplace approximation"):
        approximate(funnel, tau=tau, effect=tau[:, None] * rng.normal(size=(400, 8)))
    with pm.Model() as counted:
        pm.Poisson("count", 3)
    with pytest.raises(SensitivityError, match="'count' is discrete"):
        approximate(counted, count=rng.poisson(3, 400))
