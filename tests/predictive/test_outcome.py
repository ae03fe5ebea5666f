"""Every kind of likelihood, against PyMC's own density of each element."""

import json

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.mode import Mode
from scipy import stats

import pymc_sensitivity as pms
from pymc_sensitivity.model.log_density import log_terms
from tests.traces import trace_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X = np.array([-1.0, 0.3, 1.5])
SLOPES = np.random.default_rng(0).normal(0.5, 0.2, 200)
exp, sigmoid = pm.math.exp, pm.math.sigmoid

FAMILIES = {
    "student": lambda eta: pm.StudentT.dist(2, mu=eta, sigma=0.5),
    "cauchy": lambda eta: pm.Cauchy.dist(eta, 1),
    "laplace": lambda eta: pm.Laplace.dist(eta, 1),
    "skew normal": lambda eta: pm.SkewNormal.dist(mu=eta, sigma=1, alpha=4),
    "lognormal": lambda eta: pm.LogNormal.dist(eta, 2),
    "exponential": lambda eta: pm.Exponential.dist(exp(eta)),
    "weibull": lambda eta: pm.Weibull.dist(1.5, exp(eta)),
    "beta": lambda eta: pm.Beta.dist(mu=sigmoid(eta), nu=9),
    "von mises": lambda eta: pm.VonMises.dist(eta, 2),
    "uniform": lambda eta: pm.Uniform.dist(0, exp(eta)),
    "truncated normal": lambda eta: pm.TruncatedNormal.dist(eta, 1, lower=-1, upper=2),
    "truncated": lambda eta: pm.Truncated.dist(pm.Exponential.dist(exp(eta)), upper=2),
    "censored": lambda eta: pm.Censored.dist(pm.Normal.dist(eta, 1), lower=0, upper=1.5),
    "hurdle gamma": lambda eta: pm.HurdleGamma.dist(0.7, alpha=2, beta=exp(eta)),
    "mixture": lambda eta: pm.NormalMixture.dist([0.3, 0.7], pt.stack([eta, eta + 6], -1), 0.5),
    "bernoulli": lambda eta: pm.Bernoulli.dist(logit_p=eta),
    "binomial": lambda eta: pm.Binomial.dist(500, sigmoid(eta)),
    "negative binomial": lambda eta: pm.NegativeBinomial.dist(mu=300 * exp(eta), alpha=1.5),
    "zero inflated": lambda eta: pm.ZeroInflatedPoisson.dist(0.6, 200 * exp(eta)),
    "hurdle poisson": lambda eta: pm.HurdlePoisson.dist(0.6, 3 * exp(eta)),
    "ordinal": lambda eta: pm.OrderedLogistic.dist(eta=eta, cutpoints=np.array([-1.0, 0, 2])),
}


def compute(model, **options):
    idata = trace_of(model, slope=SLOPES)
    return pms.compute_predictive_sensitivity(
        idata,
        {"slope": pm.Normal.dist(0.48, 0.19)},
        model=model,
        prior_var_names=[],
        extend_inferencedata=False,
        **options,
    )


def model_of(likelihood):
    with pm.Model() as model:
        likelihood(pm.Normal("slope", 0.5, 0.2) * pm.Data("x", X))
        # The posterior is then the prior, so that one set of draws serves every likelihood.
        pm.Potential("cancelled", -log_terms(model, ["y"])["y"])
    return model


def observe(dist):
    value = 0.1 if dist.dtype.startswith("float") else 1
    dist = change_dist_size(dist, len(X))  # As a distribution's constructor does, from the data.
    return pm.modelcontext(None).register_rv(dist, "y", observed=np.full(len(X), value))


@pytest.mark.parametrize("new", [False, True], ids=["observed", "new"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_density_is_pymc_s_and_sums_to_one(family, new):
    model = model_of(lambda eta: observe(FAMILIES[family](eta)))
    x = [0.0, 0.1, 0.2, 1.2] if new else X
    result = compute(model, data={"x": x} if new else None)
    last = result.isel(observation=-1).dropna("point")

    z = last["z"].values.astype(int if last["measure"].item() == "discrete" else float)
    slopes, values = (grid.ravel() for grid in np.meshgrid(SLOPES, z))
    with np.errstate(all="ignore"):
        logp = pm.logp(FAMILIES[family](pt.constant(slopes * x[-1])), values)
        expected = logp.eval(mode=Mode("py", "fast_run").excluding("fusion"))

    assert result["reliable"].all(), result["reason"].values
    assert result.sizes["observation"] == 3 + new
    density = np.exp(expected).reshape(-1, len(SLOPES)).mean(axis=1)
    np.testing.assert_allclose(last["nominal_density"], density, rtol=1e-6, atol=1e-300)


def custom_logp(value, mu):
    return -((value - mu) ** 2) / 2 - np.log(2 * np.pi) / 2


def normal_pdf(z, eta):
    return stats.norm.pdf(z, eta)


def with_dims(eta):
    import pymc.dims as pmd

    pm.modelcontext(None).add_coord("row", range(3))
    observed = pmd.as_xtensor(X, dims=("row",))
    pmd.Normal("y", pmd.as_xtensor(eta, dims=("row",)), 1, observed=observed)


CORRELATION = 0.5 + 0.5 * np.eye(3)
ELEMENTS = {
    "matrix": (lambda eta: pm.Normal("y", eta, observed=np.zeros((2, 3))), normal_pdf),
    "no sampler": (lambda eta: pm.CustomDist("y", eta, logp=custom_logp, observed=X), normal_pdf),
    "generative": (
        lambda eta: pm.CustomDist(
            "y", eta, dist=lambda m, size: m + pm.Normal.dist(size=size), observed=X
        ),
        normal_pdf,
    ),
    "named dims": (with_dims, normal_pdf),
    "multivariate normal": (lambda eta: pm.MvNormal("y", eta, CORRELATION, observed=X), normal_pdf),
    "multivariate t": (
        lambda eta: pm.MvStudentT("y", 4, mu=eta, scale=4 * CORRELATION, observed=X),
        lambda z, eta: stats.t.pdf(z, 4, eta, 2),
    ),
    "multinomial": (
        lambda eta: pm.Multinomial(
            "y",
            6,
            pt.stack([0.5 - sigmoid(eta[2]) / 2] * 2 + [sigmoid(eta[2])]),
            observed=[1, 2, 3],
        ),
        lambda z, eta: stats.binom.pmf(z, 6, 1 / (1 + np.exp(-eta))),
    ),
    "dirichlet": (
        lambda eta: pm.Dirichlet("y", pt.stack([2, 3, exp(eta[2])]), observed=[0.2, 0.3, 0.5]),
        lambda z, eta: stats.beta.pdf(z, np.exp(eta), 5),
    ),
    "dirichlet multinomial": (
        lambda eta: pm.DirichletMultinomial(
            "y", 6, pt.stack([2, 3, exp(eta[2])]), observed=[1, 2, 3]
        ),
        lambda z, eta: stats.betabinom.pmf(z, 6, np.exp(eta), 5),
    ),
}


@pytest.mark.filterwarnings("ignore:The `pymc.dims` module is experimental")
@pytest.mark.parametrize("new", [False, True], ids=["observed", "new"])
@pytest.mark.parametrize("kind", ELEMENTS)
def test_an_element_of_an_array(kind, new):
    likelihood, density = ELEMENTS[kind]
    x = ([0.0, 0.1] + [2.0] * (1 if kind.startswith("multivariate") else 3)) if new else X
    result = compute(model_of(likelihood), data={"x": x} if new else None)
    last = result.isel(observation=-1).dropna("point")
    expected = density(last["z"].values[:, None], SLOPES * x[-1]).mean(axis=1)

    assert result["reliable"].all()
    np.testing.assert_allclose(last["nominal_density"], expected, rtol=1e-6)


def test_an_infinite_density_has_an_infinite_supremum():
    result = compute(model_of(lambda eta: observe(pm.Gamma.dist(0.5, exp(eta)))))
    assert np.isinf(result["sup"]).all()
    assert np.isfinite(result["l1"]).all()


def test_an_unnormalised_density_is_unreliable():
    def twice(value, mu):
        return custom_logp(value, mu) + np.log(2)

    result = compute(model_of(lambda eta: pm.CustomDist("y", eta, logp=twice, observed=X)))
    assert set(result["reason"].values.ravel()) == {
        "the predictive density does not integrate to one on its grid"
    }


def test_variables_without_marginal_densities_are_listed():
    def likelihoods(eta):
        pm.Normal("y", eta, observed=X)
        pm.GaussianRandomWalk("walk", eta[0], init_dist=pm.Normal.dist(), observed=X)
        pm.CustomDist(
            "tied", eta, logp=lambda value, mu: -((value - value.mean() - mu) ** 2), observed=X
        )

    model = model_of(likelihoods)
    assert list(json.loads(compute(model).attrs["not_assessed"])) == ["walk", "tied"]
    with pytest.raises(pms.SensitivityError, match="Nothing can be predicted"):
        compute(model, var_names="walk")


def test_new_data_that_cannot_be_right_are_refused():
    def process(eta):
        inputs = pm.modelcontext(None)["x"][:, None]
        pm.MvNormal("y", eta, pm.gp.cov.ExpQuad(1, 1.0)(inputs), observed=X)

    with pytest.raises(pms.SensitivityError, match="To krige"):
        compute(model_of(process), data={"x": X + 1})
    with pytest.raises(pms.SensitivityError, match="do not fit the model"):
        compute(model_of(lambda eta: pm.Normal("y", eta + X, observed=X)), data={"x": [1.0, 2.0]})
    with pytest.raises(pms.SensitivityError, match="do not reach 'y'"):
        compute(
            model_of(lambda eta: pm.Normal("y", eta, observed=pm.Data("d", X))), data={"d": [1]}
        )
    with pytest.raises(pms.SensitivityError, match="invalid parameters"):
        compute(
            model_of(lambda eta: pm.Poisson("y", 5 + eta, observed=[1, 2, 3])), data={"x": [-99.0]}
        )
