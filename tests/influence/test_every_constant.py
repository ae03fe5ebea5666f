"""Every constant in every prior is moved by some edit, or listed as not assessed.

The constants are found in the models' source code, and not in their graphs. Each is changed there
by 1%, and what that does to the log-density must be something that the edits do too.
"""

import ast
import inspect

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from pymc_sensitivity.alternatives.edit_weights import Held
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.ordinary_edits import EditedRow, family_holding
from pymc_sensitivity.alternatives.whole_edits import whole_edits
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.fit import bind
from pymc_sensitivity.model.fit.checks import balance
from pymc_sensitivity.model.log_density import log_terms
from pymc_sensitivity.model.priors.outside_numbers import in_marginal_likelihood
from tests import public_models
from tests.model.priors import prior_cases
from tests.model.priors.prior_cases import ARGUMENTS, COV, model_of, prior_draws
from tests.traces import trace_of

#: Arguments that hold a size, a start or data.
NOT_BELIEFS = {"shape", "n", "N", "K", "steps", "n_zerosum_axes", "initval", "observed", "dt"}
STEP = 0.01


@pytest.fixture(autouse=True)
def any_points_serve(monkeypatch):
    """These draws are only places at which to compare densities."""
    monkeypatch.setattr(balance, "balance", lambda *_: balance.Balance())


def literals(node, keyword=None):
    """Each number or list of numbers in some code, with the keyword that it is given for."""
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        yield (node,), keyword
    elif isinstance(node, ast.List) and not any(isinstance(v, ast.Name) for v in ast.walk(node)):
        yield tuple(v for v in ast.walk(node) if isinstance(v, ast.Constant)), keyword
    elif isinstance(node, ast.Subscript) or isinstance(getattr(node, "op", 0), ast.Pow):
        yield from literals(next(ast.iter_child_nodes(node)), keyword)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("np."):
        is_array = node.func.attr in ("array", "full")
        yield from literals(node.args[-1], keyword) if is_array else ()
    elif not (isinstance(node, ast.keyword) and node.arg in NOT_BELIEFS):
        for child in ast.iter_child_nodes(node):
            yield from literals(child, node.arg if isinstance(node, ast.keyword) else keyword)


def mutants(code, numbers):
    """For each number: its value, its keyword, and the code with only that number changed."""
    for nodes, keyword in numbers:
        values = [node.value for node in nodes]
        for node in nodes:
            node.value = node.value * (1 + STEP) if any(values) else STEP
        changed = ast.unparse(code)
        for node, value in zip(nodes, values, strict=True):
            node.value = value
        yield values[0], keyword, changed


def terms(model, draws):
    """By name, at each draw."""
    graphs = log_terms(model)
    function = compile_over_draws(model.free_RVs, [term.sum() for term in graphs.values()])
    return lambda **moved: dict(
        zip(graphs, function(*((draws | moved)[v.name] for v in model.free_RVs)), strict=True)
    )


def unexplained(target, columns):
    if not target.var():  # Of a uniform prior only the bounds move, near which it has edits.
        return 0
    basis = np.column_stack([np.ones(len(target)), *columns])
    basis = basis / np.maximum(np.abs(basis).max(axis=0), 1e-300)
    return np.var(target - basis @ np.linalg.lstsq(basis, target, rcond=None)[0]) / target.var()


class Audit:
    """What the default call edits and lists for a model, and what that answers for."""

    def __init__(self, model, draws):
        self.model, self.draws, self.terms = model, draws, terms(model, draws)
        self.nominal = Nominal(bind(trace_of(model, **draws), model))
        self.before, self.listed, self.names, self.edits = self.terms(), {}, set(), {}
        priors = self.nominal.priors
        for name in priors.free:
            whole = whole_edits(self.nominal, name)
            self.listed |= whole.not_assessed
            self.names |= {f"{name}.{edit.split()[0]}" for edit in whole.changes}
            own = [change.weigh(self.nominal.fit).log_weights for change in whole.changes.values()]
            assert all(np.isfinite(ratio).all() and ratio.std() > 0 for ratio in own)
            self.edits[name] = [*own, *self._row_ratios(name)]
        for observed in model.observed_RVs:
            self.listed |= in_marginal_likelihood(priors, observed)

    def _row_ratios(self, name):
        fit = self.nominal.fit
        for block in self.nominal.priors.blocks(name):
            rows = []
            if block.pool is not None:
                held = family_holding(block, Held(*block.pool.learned()))
                rows.append(EditedRow(fit, name, block, None, held))
            if not (rows and block.random_effect):
                rows += [EditedRow(fit, name, block, at) for at in range(block.elements.size)]
            for row in rows:
                yield from row.prior.summed_ratios(row.draws(fit)).values()

    def answers_for(self, other):
        """Whether the edits do what another model does, if need be in other units of a variable."""
        after = terms(other, self.draws)()
        changes = {name: after[name] - self.before[name] for name in after}
        changed = [name for name, change in changes.items() if (change != change[0]).any()]
        score = sum(changes.values())
        if not changed or not np.isfinite(score).all():  # As for weights that no longer sum to 1.
            return True
        edits = [ratio for name in changed for ratio in self.edits.get(name, ())]
        if unexplained(score, edits) < 0.5:
            return True
        for name, x in self.draws.items():
            for moved in (x * (1 + STEP), x + STEP) if x.dtype.kind == "f" else ():
                after = self.terms(**{name: moved})
                own = after.pop(name) - self.before[name]
                rest = sum(after[other] - self.before[other] for other in after)
                kept = np.isfinite(own + rest)
                same = kept.any() and unexplained(score[kept], [(rest + 0 * own)[kept]]) < 1e-3
                if same and unexplained(own[kept], [e[kept] for e in self.edits[name]]) < 0.5:
                    return True
        return False


QUICK = ("AR", "Dirichlet", "LKJCholeskyCov", "MvStudentT", "NormalMixture", "TruncatedNormal")
SWEEP = {
    key.value: code
    for table in ast.walk(ast.parse(inspect.getsource(prior_cases)))
    if isinstance(table, ast.Dict)
    for key, code in zip(table.keys, table.values, strict=True)
    if isinstance(code, ast.Lambda)
}


@pytest.mark.parametrize("random_parent", [False, True])
@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in ARGUMENTS]
)
def test_the_sweep_of_distributions(name, random_parent, monkeypatch):
    draws = {key: x[:600] for key, x in prior_draws(name, random_parent).items()}
    audit, code = Audit(model_of(name, random_parent), draws), SWEEP[name]
    changed = [(*mutant, {}) for mutant in mutants(code, literals(code))]
    if "COV" in ast.unparse(code):
        weaker = COV - STEP * (COV - np.diag(COV.diagonal()))
        changed.append(("correlations", None, ast.unparse(code), {"COV": weaker}))
    for value, keyword, other, names in changed:
        parameter = "p" if keyword == "cutpoints" else keyword
        if any(parameter in key.split(".") for key in audit.listed):
            continue
        is_family = audit.nominal.priors.blocks("x")[-1].random_effect
        if keyword in ("lower", "upper", "m", "x_points") and not is_family:
            continue  # One row's edits add and remove mass beside a bound.
        arguments = eval(other, vars(prior_cases) | names)
        monkeypatch.setitem(ARGUMENTS, name, arguments)
        assert audit.answers_for(model_of(name, random_parent)), (keyword, value)


def scattered(model, n=400):
    """Points at which to compare densities, about the start in the sampler's coordinates."""
    rng = np.random.default_rng(0)
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        start = model.initial_point()
    points = [
        start[v.name] + rng.normal(0, 0.8, (n, *start[v.name].shape)) for v in model.value_vars
    ]
    values = compile_over_draws(model.value_vars, model.replace_rvs_by_values(model.free_RVs))
    return dict(zip((v.name for v in model.free_RVs), values(*points), strict=True))


def built(build):
    if build.__name__ in public_models.MODELS:
        return build()
    with pm.Model() as model:
        build()
    return model


def audited(build, is_prior):
    """The audit of a model, and the numbers in its code for which no edit answers."""
    code, model = ast.parse(inspect.getsource(build)), built(build)
    audit, left = Audit(model, scattered(model)), []
    numbers = [pair for node in ast.walk(code) if is_prior(node) for pair in literals(node)]
    assert numbers
    for value, _, other in mutants(code, dict(numbers).items()):
        names = dict(build.__globals__)
        exec(other, names)
        if not audit.answers_for(built(names[build.__name__])):
            left.append(value)
    return audit, left


def declares_a_prior(node):
    family = getattr(pm, getattr(getattr(node, "func", None), "attr", ""), None)
    is_distribution = isinstance(family, type) and issubclass(family, pm.Distribution)
    is_free = isinstance(node, ast.Call) and "observed" not in (k.arg for k in node.keywords)
    return is_free and (is_distribution or family is pm.LKJCholeskyCov)


#: The 0 and the 1 of standard noise, for which the learned location and scale answer.
NOISE = {"eight_schools": [0, 1], "horseshoe": [1]}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in public_models.MODELS if name != "bambi_glmm"])
def test_the_public_models(name):
    audit, left = audited(public_models.MODELS[name], declares_a_prior)
    assert left == NOISE.get(name, []) and not audit.listed
    assert not any("factor" in edit or "offset" in edit for edit in audit.names)


X, Y = np.linspace(0, 4, 6), np.array([0.3, -0.2, 0.9, 1.4, 0.2, -0.6])


def a_floor_under_a_scale():
    theta = pm.Normal("theta", pm.Normal("mu"), 2 * pm.HalfNormal("tau") + 0.1, shape=6)
    pm.Normal("y", theta, observed=Y)


def a_floor_under_a_scalars_scale():
    pm.Normal("theta", sigma=3 * (pm.HalfNormal("tau") + 0.4))


def a_concentration():
    m = pm.math.sigmoid(pm.Normal("a") + pm.Normal("b") * (X - X.mean()))
    pm.Beta("theta", m * 20, (np.ones(6) - m) * 20, shape=6)


def a_scale_shared_with_the_noise():
    sigma = pm.HalfNormal("sigma")
    pm.Normal("y", pm.Normal("b", sigma=5 * sigma, shape=6), sigma, observed=Y)


def a_scale_shared_by_two_families():
    tau = pm.HalfNormal("tau")
    pm.Normal("y", tau * pm.Normal("u", shape=6), observed=Y)
    pm.Normal("z", 0.3 * tau * pm.Normal("v", shape=6), observed=Y)


def a_bias():
    mu = pm.Normal("mu")
    pm.Normal("old", mu + 0.7, pm.HalfNormal("tau"), shape=3), pm.Normal("new", mu)


def other_units_and_jitter():
    sd = pt.exp(0.5 * pm.Normal("log_variance") - 2) + np.float64(1e-6)
    pm.Normal("theta", 10 * pm.Normal("slope") * X + pm.Normal("mu") + 3, sd)


def a_scaled_standard_normal():
    pm.Normal(
        "y", pm.Deterministic("u", pm.Normal("mu") + 0.5 * pm.Normal("z", shape=6)), observed=Y
    )


def a_fixed_slab():
    local = pm.HalfCauchy("local", np.ones(6))
    pm.Normal("y", pm.Normal("z", shape=6) * pt.minimum(local, 4), observed=Y)


def kernel(amplitude=None, length=None):
    amplitude = amplitude or pm.HalfNormal("amplitude")
    return amplitude**2 * pm.gp.cov.Matern52(1, ls=length or pm.LogNormal("length", sigma=0.25))


def a_latent_length_scale():
    pm.Normal("y", pm.gp.Latent(cov_func=kernel(length=1.3)).prior("f", X[:, None]), observed=Y)


def a_latent_amplitude():
    pm.Normal("y", pm.gp.Latent(cov_func=kernel(amplitude=1.5)).prior("f", X[:, None]), observed=Y)


def a_spectral_length_scale():
    gp = pm.gp.HSGP([len(X)], c=np.sqrt(2), cov_func=kernel(length=1.3))
    pm.Normal("y", gp.prior("f", X[:, None]), observed=Y)


def a_marginal_amplitude():
    gp = pm.gp.Marginal(cov_func=kernel(amplitude=1.5))
    gp.marginal_likelihood("y", X[:, None], Y, sigma=np.sqrt(0.1))


def known_errors():
    errors = pm.HalfNormal("tau") ** 2 * np.eye(3) + COV
    pm.MvNormal("y", pm.Normal("mu", 0.2) * np.ones(3), errors, observed=Y[:3])


#: The constants that get edits of their own, and those that are listed, with their values.
HIDDEN = {
    a_floor_under_a_scale: (["theta.sigma.offset"], {}),
    a_floor_under_a_scalars_scale: (["theta.sigma.offset"], {}),
    a_concentration: (["theta.alpha.factor=beta.factor"], {}),
    a_scale_shared_with_the_noise: (["b.mu", "b.sigma.factor"], {}),
    a_scale_shared_by_two_families: (["u.mu", "u.sigma", "v.mu", "v.sigma"], {}),
    a_bias: (["old.mu.offset"], {}),
    other_units_and_jitter: ([], {}),
    a_scaled_standard_normal: (["z.sigma"], {}),
    a_fixed_slab: (None, {"z.scale.limit": 4}),
    a_latent_length_scale: (["f_rotated_.mu"], {"f_rotated_.correlations": 1.3}),
    a_latent_amplitude: (["f_rotated_.mu", "f_rotated_.sigma"], {}),
    a_spectral_length_scale: (["f_hsgp_coeffs.mu"], {"f_hsgp_coeffs.correlations": 1.3}),
    a_marginal_amplitude: ([], {"y.cov.factor": 1.5}),
    known_errors: ([], {}),
}


@pytest.mark.parametrize("build", HIDDEN, ids=lambda build: build.__name__)
def test_numbers_inside_expressions(build):
    audit, left = audited(build, lambda node: isinstance(node, ast.FunctionDef))
    edited, listed = HIDDEN[build]
    assert left == list(listed.values()) and list(audit.listed) == list(listed)
    assert edited is None or sorted(audit.names - {"length.sigma"}) == edited
