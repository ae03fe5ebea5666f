import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.ifelse import ifelse
from pytensor.tensor.signal import convolve1d
from scipy import sparse, special

from pymc_sensitivity import SensitivityError
from pymc_sensitivity.model import evaluate
from pymc_sensitivity.model.evaluate import compile_over_draws, constant_value

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

V, M, K = pt.vector("v"), pt.matrix("m"), pt.lvector("k")
FIXED = np.arange(12.0).reshape(4, 3) % 5
SQUARE = M @ M.T + pt.eye(3)
REPEATS = np.array([2, 0, 2, -1])

EXPRESSIONS = {
    "arithmetic": V**2 / 3 + pt.clip(V, -0.5, 0.5) * V * 2 - pt.log(np.int8(100)),
    "booleans": pt.add(K, V > 0, V > 1) + pt.switch((V > 0) & pt.neq(K, 1), V, -V),
    "integers": K // 2 + K % 2 + pt.round(V).astype("int64"),
    "special": pt.tri_gamma(V**2 + 1) + pt.softplus(V) + pt.log1mexp(-(V**2)) + pt.gammaln(K + 1),
    "series": pt.grad(pt.gammainc(V**2 + 1, 2.0).sum() + pt.betainc(V**2 + 1, 2, 0.3).sum(), V),
    "reductions": M.sum(0) + M.max(axis=1) + M.prod() + M.min() + (M > 0).any(1) + M.std(),
    "order": pt.sort(V) + pt.argmax(M, axis=0) + pt.cumsum(M, axis=1)[0] + pt.cumprod(V),
    "slices": M[::-1, 1] + M[1, None][0] + M.T.ravel()[2:5] + pt.diagonal(M) + pt.diag(V)[1],
    "gather": M[REPEATS, 1:] + M[:2, REPEATS].T + V[np.array([True, False, True])],
    "gather by draw": V[K] + M[K, K[::-1]] + M[K[0]] + M[:, K][0] + M[K].sum(1),
    "scatter": V[REPEATS].inc(M.ravel()[:4]) + M[1:, 0].set(V[:2])[:, 0] + V[K].inc(1.0),
    "join": pt.stack([V[0], V.size, 1]) + pt.concatenate([M, FIXED])[3] + pt.tile(V, 2)[2:5],
    "products": FIXED @ V + V @ FIXED.T + (FIXED @ M @ M).sum(1) + pt.einsum("ij,j->", M, V),
    "batched products": (pt.stack([M, M.T]) @ M + FIXED[None, :3] @ M).sum(0),
    "sparse": pytensor.sparse.structured_dot(sparse.csr_matrix(FIXED), M),
    "factor": pt.linalg.cholesky(SQUARE) + pt.linalg.inv(SQUARE) + pt.linalg.det(M),
    "solve": pt.linalg.solve(SQUARE, V) + pt.linalg.solve_triangular(SQUARE, M, lower=False)[0],
    "solve fixed": pt.linalg.solve_triangular(np.tril(FIXED[1:] + 1), V, lower=True),
    "solve by factor": pt.linalg.cho_solve((pt.linalg.cholesky(SQUARE), True), M),
    "softmax": pt.special.softmax(M, axis=0) + pt.logsumexp(M, axis=1) + pt.logaddexp(V, M),
    "convolve": convolve1d(V, M.ravel(), mode="valid") + convolve1d(V, V, mode="full").sum(),
    "ragged": M[M > 0].sum() + pt.arange(K[0]).size,
    "branch": ifelse(V[0] > 0, V, 2 * V),
    "fixed": pt.zeros_like(M) + M.shape[0],
}


def draws(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 3)), rng.normal(size=(n, 3, 3)), rng.integers(3, size=(n, 3))


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_agrees_with_pytensor_draw_by_draw(name, monkeypatch):
    monkeypatch.setattr(evaluate, "CACHE", 1)
    expr, args = EXPRESSIONS[name], draws(13)
    one = pytensor.function([V, M, K], expr, mode=Mode("py", None), on_unused_input="ignore")
    [many] = compile_over_draws([V, M, K], [expr])(*args)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):  # For inner graphs.
        expected = [one(*draw) for draw in zip(*args, strict=True)]
    np.testing.assert_allclose(many, expected, rtol=1e-5, atol=1e-6)


def test_logarithms_of_probabilities_stay_finite():
    x = np.array([[-800.0, 0.3, 800.0]])
    probit, logit = pm.math.invprobit(V), pm.math.invlogit(V)
    pairs = [
        (pt.log(probit), special.log_ndtr(x)),
        (pt.log1p(-probit), special.log_ndtr(-x)),
        (pt.log(0.5 + 0.5 * pt.erf(V / np.sqrt(2))), special.log_ndtr(x)),
        (pt.log(logit[::-1]), special.log_expit(x[:, ::-1])),
        (pt.log(1 - logit), special.log_expit(-x)),
        (pt.log(1 / (1 + pt.exp(-V))), special.log_expit(x)),
        (pt.log(pt.special.softmax(V, axis=0)), special.log_softmax(x)),
        (pt.log(pt.exp(V).sum()), [800]),
        (pt.log(pt.exp(V) + pt.exp(2 * V)), np.logaddexp(x, 2 * x)),
    ]
    results = compile_over_draws([V], [expr for expr, _ in pairs])(x)
    for result, (_, expected) in zip(results, pairs, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_an_invalid_draw_spoils_only_itself():
    scale, cov = np.array([[1.0], [-1.0], [2.0]]), np.array([1, -1, 2])[:, None, None] * np.eye(2)
    terms = [pm.logp(pm.Normal.dist(0, V), 0).sum(), pm.logp(pm.MvNormal.dist(0, M), np.zeros(2))]
    for result in compile_over_draws([V, M], terms)(scale, cov):
        assert np.isfinite(result).tolist() == [True, False, True]


def test_the_branch_not_taken_does_not_spoil_a_gradient():
    slope = pt.grad(pt.switch(V > 0, pt.sqrt(V), V).sum(), V)
    [result] = compile_over_draws([V], [slope])(np.array([[4.0, -1.0]]))
    np.testing.assert_allclose(result, [[0.25, 1]])


def test_shared_variables_are_read_at_each_call_and_functions_pickle():
    factor = pytensor.shared(2.0)
    function = compile_over_draws([V], [factor * V])
    factor.set_value(3.0)
    for each in (function, cloudpickle.loads(cloudpickle.dumps(function))):
        assert each(np.ones((2, 1)))[0].tolist() == [[3], [3]]


def test_random_values_are_never_invented():
    noise = pm.Normal.dist(size=2)
    assert constant_value(noise + 1) is None
    assert constant_value(V) is None
    assert constant_value(pt.ones_like(noise) * noise.shape[0]).tolist() == [2, 2]
    with pytest.raises(SensitivityError, match="has no draws"):
        compile_over_draws([V], [V + noise])
