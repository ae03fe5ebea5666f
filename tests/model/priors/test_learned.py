"""Random effects, and the locations and scales that a model learns, however it is written."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py

from pymc_sensitivity import find_priors
from pymc_sensitivity.model.priors import learned
from pymc_sensitivity.model.priors.catalogue import prior_blocks

RNG = np.random.default_rng(0)
N, G = 60, 6
GROUP, OTHER = np.arange(N) % G, RNG.integers(0, 4, N)
X, Y = RNG.normal(3, 1, (N, 3)), RNG.normal(size=N)
BOTH, SCALE, LOCATION, NEITHER = (True, True), (False, True), (True, False), (False, False)


def verdict(model, name="u"):
    block = prior_blocks(model, [name])[-1]
    return block.random_effect, (block.pool.learns_location, block.pool.learns_scale)


def family(centred, mu, sigma, shape=G, name="u"):
    if centred:
        return pm.Normal(name, mu, sigma, shape=shape)
    return pm.Deterministic(f"{name}_effect", mu + sigma * pm.Normal(name, shape=shape))


def real(name, shape=()):
    return pm.Normal(name, 0, 5, shape=shape)


def sd(name="s", shape=()):
    return pm.HalfNormal(name, shape=shape)


def nested(c):
    inner = family(not c, family(c, 0, sd())[np.arange(12) % G], sd("t"), 12, "v")
    return real("a") + inner[np.arange(N) % 12]


def shared_scale(c):
    s = sd()
    return family(c, 0, s)[GROUP] + family(c, 0, s, 4, "v")[OTHER]


def correlated(c):
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    u = (
        pm.MvNormal("u", np.zeros(2), chol=chol, shape=(G, 2))
        if c
        else (chol @ pm.Normal("u", shape=(2, G))).T
    )
    return real("a") + u[GROUP, 0] + (real("b") + u[GROUP, 1]) * X[:, 0]


def process(c):
    cov = sd() ** 2 * pm.gp.cov.Matern52(1, sd("ls"))(X[:G, :1]) + 1e-12 * np.eye(G)
    u = (
        pm.MvNormal("u", np.zeros(G), cov)
        if c
        else pt.linalg.cholesky(cov) @ pm.Normal("u", shape=G)
    )
    return real("a") + u[GROUP]


def walk(c):
    if c:
        return pm.GaussianRandomWalk("u", sigma=sd(), init_dist=pm.Normal.dist(), shape=N)
    return real("a") + pt.cumsum(pm.Normal("u", shape=N)) * sd()


PREDICTORS = {
    "learned mean": (lambda c: family(c, real("m"), sd())[GROUP], BOTH),
    "intercept": (lambda c: real("a") + family(c, 0, sd())[GROUP], BOTH),
    "no intercept": (lambda c: X @ real("b", 3) + family(c, 0, sd())[GROUP], SCALE),
    "constant column": (
        lambda c: np.c_[X, np.ones(N)] @ real("b", 4) + family(c, 0, sd())[GROUP],
        BOTH,
    ),
    "cell means": (lambda c: real("b", 4)[OTHER] + family(c, 0, sd())[GROUP], BOTH),
    "slope": (lambda c: X @ real("b", 3) + family(c, 0, sd())[GROUP] * X[:, 1], BOTH),
    "slope without a mean": (lambda c: real("a") + family(c, 0, sd())[GROUP] * X[:, 1], SCALE),
    "log scale": (lambda c: family(c, 0, pt.exp(0.5 * real("h")))[GROUP], SCALE),
    "precision": (lambda c: family(c, 0, pm.Gamma("t", 1, 1) ** -0.5)[GROUP], SCALE),
    "uniform scale": (lambda c: family(c, 0, pm.Uniform("s", 0, 100))[GROUP], SCALE),
    "scale by column": (lambda c: family(c, 0, sd("s", 2), (G, 2))[GROUP].sum(1), SCALE),
    "local scales only": (lambda c: X @ family(c, 0, sd("s", 3), 3), NEITHER),
    "horseshoe": (
        lambda c: real("a") + X @ family(c, 0, sd() * pm.HalfCauchy("l", 1, shape=3), 3),
        SCALE,
    ),
    "crossed with another zero-mean family": (
        lambda c: family(c, 0, sd())[GROUP] + family(c, 0, sd("t"), 4, "v")[OTHER],
        SCALE,
    ),
    "crossed with a learned mean": (
        lambda c: family(c, 0, sd())[GROUP] + family(c, real("m"), sd("t"), 4, "v")[OTHER],
        BOTH,
    ),
    "nested": (nested, BOTH),
    "shared scale": (shared_scale, SCALE),
    "correlated": (correlated, BOTH),
    "process": (process, SCALE),
    "walk": (walk, SCALE),
    "log-normal": (
        lambda c: (
            pm.LogNormal("u", real("m"), sd(), shape=G)
            if c
            else pt.exp(family(False, real("m"), sd()))
        )[GROUP],
        BOTH,
    ),
    "learned tails": (
        lambda c: (
            pm.StudentT("u", nu=sd("nu"), mu=real("m"), sigma=sd(), shape=G)
            if c
            else real("m") + sd() * pm.StudentT("u", nu=sd("nu"), shape=G)
        )[GROUP],
        BOTH,
    ),
    "zero sum": (
        lambda c: (
            real("a")
            + (
                pm.ZeroSumNormal("u", sigma=sd(), shape=G)
                if c
                else sd() * pm.ZeroSumNormal("u", shape=G)
            )[GROUP]
        ),
        SCALE,
    ),
}


@pytest.mark.parametrize("centred", [True, False], ids=["centred", "non-centred"])
@pytest.mark.parametrize("case", PREDICTORS)
def test_both_forms_learn_the_same(case, centred):
    predictor, expected = PREDICTORS[case]
    with pm.Model() as model:
        pm.Bernoulli("y", pm.math.invlogit(predictor(centred)), observed=Y > 0)
    assert verdict(model) == (True, expected)


@pytest.mark.parametrize("centred", [True, False])
def test_without_data_and_with_cutpoints(centred):
    with pm.Model() as model:
        family(centred, real("m"), sd())
    assert verdict(model) == (True, BOTH)
    for ordinal in (pm.OrderedLogistic, pm.OrderedProbit):
        with pm.Model() as model:
            cuts = pm.Normal("c", [-1, 0, 1], transform=pm.distributions.transforms.ordered)
            ordinal("y", eta=family(centred, 0, sd())[GROUP], cutpoints=cuts, observed=OTHER)
        assert verdict(model) == (True, BOTH)


@pytest.mark.parametrize(
    "predictor",
    [
        lambda: real("a") + X @ real("u", 3),
        lambda: (Y - X @ real("u", 3)) / sd(),
        lambda: (sd("u", 3) * (1 - pt.exp(-sd("l", 3) * X)) / (1 + pt.exp(-sd("k") * X))).sum(1),
        lambda: sd("u", G)[GROUP] * pt.exp(-sd("k") * X[:, 0]),
        lambda: sd("u", G)[GROUP] * X[:, 0] / (sd("k") + X[:, 0]),
    ],
    ids=["regression", "residual", "saturation", "decay", "Michaelis-Menten"],
)
def test_coefficients_are_not_random_effects(predictor):
    with pm.Model() as model:
        pm.Normal("y", predictor(), sd("noise"), observed=Y)
    assert verdict(model) == (False, NEITHER)


@pytest.mark.parametrize("centred", [True, False])
def test_the_global_scale_of_a_regularised_horseshoe_is_that_of_its_local_scales(centred):
    with pm.Model() as model:
        tau, local, slab = sd("tau"), pm.HalfCauchy("local", 1, shape=3), sd("slab")
        scale = tau * local * pt.sqrt(slab / (slab + tau**2 * local**2))
        pm.Normal("y", X @ family(centred, 0, scale, 3), observed=Y)
    assert verdict(model) == verdict(model, "local") == (True, SCALE)


@pytest.mark.parametrize("reparameterize", [True, False])
def test_a_latent_process_learns_its_scale_despite_the_jitter(reparameterize):
    with pm.Model() as model:
        gp = pm.gp.Latent(cov_func=sd() ** 2 * pm.gp.cov.ExpQuad(1, sd("ls")))
        pm.Normal("y", gp.prior("f", X[:, :1], reparameterize=reparameterize), observed=Y)
    assert verdict(model, model.free_RVs[-1].name) == (True, SCALE)


def test_parameters_are_tried_inside_their_support():
    with pm.Model() as model:
        pm.Normal("y", family(True, 0, pt.sqrt(pm.Uniform("v", 10, 20) - 10))[GROUP], observed=Y)
    assert verdict(model) == (True, SCALE)


def test_a_fixed_scale_is_not_learned():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", real("m"), 2, shape=G)[GROUP], sd(), observed=Y)
    assert verdict(model) == (True, LOCATION)


def test_a_family_without_location_or_scale_holds_nothing():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("u", sd("a"), sd("b"), shape=G)[GROUP], observed=Y > 0)
    assert verdict(model) == (True, NEITHER)


@pytest.mark.parametrize("parametrization", ["centered", "noncentered"])
def test_hsgp_coefficients(parametrization):
    with pm.Model() as model:
        kernel = sd() ** 2 * pm.gp.cov.ExpQuad(1, pm.InverseGamma("ls", 3, 3))
        gp = pm.gp.HSGP(m=[12], c=1.5, cov_func=kernel, parametrization=parametrization)
        pm.Normal("y", real("a") + gp.prior("f", X[:, :1]), observed=Y)
    assert verdict(model, "f_hsgp_coeffs") == (True, SCALE)


def test_both_parts_of_bym2_are_random_effects():
    with pm.Model() as model:
        ring = np.roll(np.eye(G, dtype=int), 1, 0)
        rho = pm.Beta("rho", 1, 1)
        mixed = pt.sqrt(1 - rho) * pm.Normal("u", shape=G) + pt.sqrt(rho) * pm.ICAR(
            "v", ring + ring.T
        )
        pm.Poisson("y", pt.exp(real("a") + sd() * mixed), observed=np.arange(G))
    assert verdict(model) == (True, BOTH)
    assert verdict(model, "v") == (True, SCALE)


@pytest.mark.parametrize("centred", [True, False])
def test_named_dims(centred):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import pymc.dims as pmd
    with pm.Model(coords={"g": range(G), "n": range(N)}) as model:
        s = pmd.HalfNormal("s", 1)
        u = pmd.Normal("u", 0, s, dims="g") if centred else s * pmd.Normal("u", dims="g")
        mean = pmd.Normal("a") + u.isel(g=pmd.Data("group", GROUP, dims="n"))
        pmd.Normal("y", mean, 1, observed=pmd.Data("data", Y, dims="n"))
    assert verdict(model) == (True, BOTH)


@pytest.mark.parametrize("noncentered", [True, False])
def test_bambi(noncentered):
    bambi = pytest.importorskip("bambi")
    data = pd.DataFrame({"y": Y, "x": X[:, 0], "w": X[:, 1], "g": GROUP})
    model = bambi.Model("y ~ x + (x + w | g)", data, noncentered=noncentered)
    model.build()
    suffix = "_offset" * noncentered
    for term, expected in (("1|g", BOTH), ("x|g", BOTH), ("w|g", SCALE)):
        assert verdict(model.backend.model, term + suffix) == (True, expected)


@pytest.mark.parametrize("refusal", [ValueError, RuntimeError])
def test_an_operation_that_refuses_the_arbitrary_point_is_noted(refusal):
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def level(x):
        raise refusal("outside the table")

    with pm.Model() as model:
        u = family(False, level(pm.Normal("x")), pm.HalfNormal("tau"))
        pm.Normal("y", u[GROUP], observed=Y)
    row = find_priors(model).loc["u"]
    assert row["learns"] == ""
    assert "could not be evaluated" in row["note"]


def test_a_fault_is_not_taken_for_learning_nothing(monkeypatch):
    def broken(*_):
        raise ValueError("a fault")

    with pm.Model() as model:
        pm.Normal("y", family(False, pm.Normal("mu"), pm.HalfNormal("tau"))[GROUP], observed=Y)
    monkeypatch.setattr(learned, "compile_over_draws", lambda *_: broken)
    with pytest.raises(ValueError, match="a fault"):
        verdict(model)


def test_the_start_of_a_loop_learns_its_location_and_scale():
    with pm.Model() as model:
        start = family(False, pm.Normal("mu"), pm.HalfNormal("tau"))
        path = pytensor.scan(pt.tanh, outputs_info=[start], n_steps=N // G, return_updates=False)
        pm.Normal("y", path.ravel(), observed=Y)
    assert verdict(model) == (True, BOTH)
