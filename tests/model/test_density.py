import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode

from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.fit.align import model_shape
from pymc_sensitivity.model.graph import as_plain, detach
from pymc_sensitivity.model.log_density import log_jacobians, log_terms
from pymc_sensitivity.model.posterior import Posterior
from pymc_sensitivity.model.priors.catalogue import prior_blocks
from tests.model.density_models import BUILDERS
from tests.traces import trace_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def no_compiler():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.mark.parametrize("build", BUILDERS)
def test_density_is_pymcs_and_its_gradient_is_its_slope(build):
    with pm.Model() as model:
        build()
    rng = np.random.default_rng(0)
    values = model.replace_rvs_by_values([as_plain(rv) for rv in model.free_RVs])
    mode = Mode("py", "fast_compile")
    pymcs = model.compile_fn([*values, model.logp()], inputs=model.value_vars, mode=mode)

    def point():
        return {
            name: x + 0.3 * rng.normal(size=x.shape)
            if x.dtype == float
            else rng.integers(2, size=x.shape)
            for name, x in start.items()
        }

    start = model.initial_point()
    *draws, expected = map(np.array, zip(*(pymcs(point()) for _ in range(3)), strict=True))
    assert [model_shape(model, rv) for rv in model.free_RVs] == [x.shape[1:] for x in draws]

    terms = [*log_terms(model).values(), *log_jacobians(model).values()]
    inputs, [total] = detach(model.free_RVs, [sum(term.sum() for term in terms)])
    density = compile_over_draws(inputs, [total])
    np.testing.assert_allclose(density(*draws)[0], expected, rtol=1e-6)

    # Towards another draw, so as to stay on a simplex or a zero sum.
    steps = [1e-6 * (x[::-1] - x if x.dtype == float else 0 * x) for x in draws]
    real = [at for at, x in enumerate(draws) if x.dtype == float]
    slopes = compile_over_draws(inputs, pt.grad(total, [inputs[at] for at in real]))(*draws)
    predicted = sum(
        (g * steps[at]).reshape(3, -1).sum(1) for at, g in zip(real, slopes, strict=True)
    )
    up, down = (
        density(*(x + s * d for x, d in zip(draws, steps, strict=True)))[0] for s in (1, -1)
    )
    np.testing.assert_allclose(predicted, (up - down) / 2, rtol=1e-4, atol=1e-12)


def test_a_fits_terms_are_built_once_and_follow_the_models_data():
    with pm.Model() as model:
        pm.Normal("x", pm.Data("centre", 0.0))
    x = np.random.default_rng(0).normal(size=80)
    fit = bind(trace_of(model, x=x), model)
    term = fit.log_terms()["x"]
    assert fit.with_values({}, np.arange(2)).log_terms(["x"])["x"] is term
    for centre in (0.0, 2.0):
        model.set_data("centre", centre)
        expected = -((x - centre) ** 2 + np.log(2 * np.pi)) / 2
        np.testing.assert_allclose(fit.evaluate([term])[0], expected)


def test_a_line_may_leave_out_the_terms_that_it_does_not_change():
    with pm.Model() as model:
        parent = pm.HalfNormal("parent")
        for i in range(10):
            pm.Normal(f"y{i}", pm.Normal(f"x{i}", 0, parent if i == 0 else 2), 1, observed=i)
    rng = np.random.default_rng(0)
    draws = {rv.name: rng.gamma(2, size=80) for rv in model.free_RVs}
    fit = bind(trace_of(model, **draws), model)
    posterior, rows = Posterior(fit, prior_blocks(model)), np.arange(5)
    direction = np.eye(11)[0] + np.eye(11)[3]
    gaps = []
    for distance in (0, 0.7):
        points = posterior.draws[rows] + distance * direction
        moved, part = posterior.along(direction)(points, rows)
        whole, terms = posterior.visit(points, rows)
        gaps.append(terms.sum(axis=1) + posterior.log_prior_of_scores(points) - part)
        assert all(np.allclose(moved.values(name), whole.values(name)) for name in draws)
    assert np.allclose(*gaps)
