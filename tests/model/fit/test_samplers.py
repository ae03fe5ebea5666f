"""Real traces of each kind, through the public call."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import pymc_sensitivity as pms
from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.results.trace import get_group
from tests.traces import posterior_of, trace

OPTIONS = {"draws": 1500, "chains": 2, "cores": 1, "progressbar": False, "random_seed": 1}
SAMPLERS = {
    "pymc": lambda: pm.sample(nuts_sampler="pymc", **OPTIONS),
    "nutpie": lambda: pm.sample(nuts_sampler="nutpie", **OPTIONS),
    "numpyro": lambda: pm.sample(nuts_sampler="numpyro", **OPTIONS),
    "metropolis": lambda: pm.sample(step=pm.Metropolis(), **OPTIONS),
    "smc": lambda: pm.sample_smc(**OPTIONS),
}


def build(shape=3):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", shape, 1), observed=[2, 4])
    return model


def exact_norm():
    prior, posterior = stats.gamma(3), stats.gamma(9, scale=1 / 3)
    square, _ = integrate.quad(lambda z: ((z - 3) * posterior.pdf(z)) ** 2 / prior.pdf(z), 0, 30)
    return square**0.5


def compute(idata, model, **options):
    return pms.compute_sensitivity(
        idata, model=model, budget=0, extend_inferencedata=False, progressbar=False, **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_sampler_gives_the_exact_norm(sampler):
    if sampler in ("nutpie", "numpyro"):
        pytest.importorskip(sampler)
    with build() as model:
        idata = SAMPLERS[sampler]()
    result = compute(idata, model).sel(prior="rate", quantity="rate")
    assert result["reliable"], result["reason"].item()
    assert abs(result["norm"] - exact_norm()) < 4 * result["norm_mcse"] + 0.01
    if sampler not in ("metropolis", "smc"):
        with pytest.raises(ModelMismatchError, match="log-density"):
            compute(idata, build(shape=2))


@pytest.mark.slow
def test_a_variational_fit_is_unreliable():
    with build() as model:
        idata = pm.fit(200, progressbar=False, random_seed=1).sample(1000, random_seed=1)
    result = compute(idata, model)
    assert not result["reliable"].any()
    assert "approximation" in result["reason"].item()


def test_a_dask_posterior_gives_the_same_result_and_large_variables_stay_unread():
    dask = pytest.importorskip("dask.array")
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        effect = pm.Deterministic("effect", pm.HalfNormal("sd") * pm.Normal("z", shape=4))
        pm.Deterministic("fitted", effect[np.arange(2000) % 4])
    sd, z = np.abs(rng.normal(size=2000)), rng.normal(size=(2000, 4))
    posterior = posterior_of(model, {"sd": sd, "effect": sd[:, None] * z})

    def forbidden(block):
        raise AssertionError("A variable that nothing needs was loaded.")

    fitted = dask.zeros((4, 500, 2000)).map_blocks(forbidden, meta=np.zeros((0, 0, 0)))
    lazy = trace(
        posterior=posterior.chunk(draw=100).assign(fitted=(("chain", "draw", "row"), fitted))
    )
    result, expected = compute(lazy, model), compute(trace(posterior=posterior), model)
    np.testing.assert_allclose(result["norm"], expected["norm"], rtol=1e-4, atol=1e-8)
    assert get_group(lazy, "posterior")["effect"].chunks is not None
