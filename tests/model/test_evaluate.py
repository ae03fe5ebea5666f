import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import SplineWrapper, check_parameters
from pytensor.compile.mode import Mode
from pytensor.graph.op import Op
from pytensor.link.vm import VMLinker
from pytensor.scan.utils import until
from pytensor.tensor.signal import convolve1d
from scipy import sparse, special
from scipy.interpolate import InterpolatedUnivariateSpline

from pymc_sensitivity import SensitivityError
from pymc_sensitivity.model import evaluate
from pymc_sensitivity.model.compat import IfElse
from pymc_sensitivity.model.evaluate import compile_over_draws, constant_value
from pymc_sensitivity.model.stabilize import stabilize

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LAZY = Mode(VMLinker(use_cloop=False, c_thunks=False), None)
V, M, K = pt.vector("v"), pt.matrix("m"), pt.lvector("k")
FIXED = np.arange(12.0).reshape(4, 3) % 5
SQUARE = M @ M.T + pt.eye(3)
REPEATS = np.array([2, 0, 2, -1])
SPLINE = SplineWrapper(InterpolatedUnivariateSpline([-9, 0, 9], [0, 1, 0], k=1))


def ifelse(condition, if_true, if_false):
    return IfElse(n_outs=1)(condition, if_true, if_false)


def scan(*args, **options):
    return pytensor.scan(*args, **options, return_updates=False, mode=LAZY)


def doubling(x):
    return 2 * x, until(x > 4)


PATH = scan(lambda x, a, b: x + pt.tanh(a * b), [V], [{"initial": M[0, :2], "taps": [-2, -1]}])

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
    "guarded index": ifelse(K[0] < 2, V[K[0] + 1], V[0]),
    "branches of two sizes": ifelse(V[0] > 0, V[:1].repeat(K[0] + 1), V.repeat(K[1] + 1)).sum(),
    "split": pt.split(M, [1, 2], n_splits=2, axis=1)[1],
    "split by draw": pt.split(V, pt.stack([K[0], 3 - K[0]]), n_splits=2)[1].sum(),
    "sizes by draw": V[: K[0] + 1].sum() + pt.alloc(V[0], K[1]).sum() + pt.eye(K[2] + 1).sum(),
    "scan": PATH,
    "gradient of a scan": pt.grad(PATH.sum(), V) + pt.grad(PATH[-1], M)[0],
    "scan length by draw": scan(lambda x: x * V, outputs_info=[V], n_steps=K[0] + 1).sum(0),
    "while": scan(doubling, outputs_info=[V[0] ** 2], n_steps=9).sum(),
    "stacked factors": pt.linalg.cholesky(pt.stack([SQUARE, 2 * SQUARE])),
    "spline": SPLINE(V),
    "neutral operands": (V * 1 + 0) ** 1 / 1 - 0 + (0 - V) + 1 / V + 1**V + (K * 1.0) / 2,
    "fixed switch": pt.switch(1, V[0], V) + pt.switch(0, 2, K) / 2 + pt.switch(1, K, 0.5),
    "spread": pt.alloc(V, 2, 3)
    + pt.alloc(V[0], 2, 3)
    + pt.alloc(V, 3)
    + pt.alloc(M[None, 0], 2, 3),
    "thin products": V[:, None] @ M[:1] + M @ FIXED[:3] + FIXED[:3] @ M + (V[None] @ V[:, None]),
    "sums": M.sum() + K.sum() + (M > 0).sum(-1) + pt.tile(V, 100).sum() + M[:0].sum(0),
    "write to slices": M[1:, ::-1].inc(V) + M[2, 1].set(V[0]) + M[-1].inc(2) + M[:, 1].set(K),
    "fixed": pt.zeros_like(M) + M.shape[0],
}


def draws(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 3)), rng.normal(size=(n, 3, 3)), rng.integers(3, size=(n, 3))


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_agrees_with_pytensor_draw_by_draw(name, monkeypatch):
    monkeypatch.setattr(evaluate, "CACHE", 1)
    expr, args = EXPRESSIONS[name], draws(13)
    one = pytensor.function([V, M, K], expr, mode=LAZY, on_unused_input="ignore")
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


def test_a_check_of_many_conditions_spoils_the_draws_that_fail_any():
    v, m, _ = draws(13)
    checked = check_parameters(V, V > -1, M.sum(0) < 2, np.ones(2, bool))
    holds = (v > -1).all(axis=1) & (m.sum(axis=1) < 2).all(axis=1)
    assert 0 < holds.sum() < 13
    [result] = compile_over_draws([V, M], [checked])(v, m)
    np.testing.assert_array_equal(result, np.where(holds[:, None], v, -np.inf))


def test_a_logistic_likelihood_and_its_slope_are_exact_in_both_tails():
    x, y = np.array([[-800.0, -800, -2, 0.3, 800, 800]]), np.array([0, 1, 1, 0, 0, 1])
    [term] = stabilize([pm.logp(pm.Bernoulli.dist(logit_p=V), y)])
    value, slope = compile_over_draws([V], [term, pt.grad(term.sum(), V)])(x)
    np.testing.assert_allclose(value, special.log_expit((2 * y - 1) * x))
    np.testing.assert_allclose(slope, y - special.expit(x))


def test_a_draw_that_raises_spoils_only_what_needs_it(monkeypatch):
    monkeypatch.setattr(evaluate, "CACHE", 1)
    scale = np.r_[np.zeros(5), 1:8]  # The whole of the first chunk is singular.
    index = np.where(scale == 3, 7, 0)[:, None]
    outputs = [pt.linalg.inv(M)[0, 0], M[K[0], 0], M.sum()]
    results = compile_over_draws([M, K], outputs)(scale[:, None, None] * np.eye(2), index)
    expected = [1 / np.where(scale, scale, np.nan), np.where(scale == 3, np.nan, scale), 2 * scale]
    np.testing.assert_allclose(results, expected)


class Cholesky(Op):
    """A user's operation, which has the name of one of PyTensor's and returns its work array."""

    itypes, otypes, work = [pt.dvector], [pt.dvector], np.zeros(3)

    def perform(self, node, inputs, outputs):
        if inputs[0][0] > 9:
            raise RuntimeError("Out of range.")
        self.work[:] = inputs[0] + 1
        outputs[0][0] = self.work


def test_a_users_operation_is_run_as_written():
    x, own = draws(5)[0], Cholesky()
    [result] = compile_over_draws([V], [own(V) * own(2 * V) + own(pt.ones(3))])(x)
    np.testing.assert_allclose(result, (x + 1) * (2 * x + 1) + 2)


def test_a_fault_is_raised_unless_its_branch_is_not_taken():
    x = np.array([[1.0, 2, 3], [10, 2, 3]])
    [result] = compile_over_draws([V], [ifelse(V[0] > 9, V, Cholesky()(V))])(x)
    assert result.tolist() == [[2, 3, 4], [10, 2, 3]]
    with pytest.raises(RuntimeError, match="Out of range"):
        compile_over_draws([V], [Cholesky()(V)])(x)


def test_a_result_whose_shape_differs_between_draws_is_refused():
    with pytest.raises(SensitivityError, match="differs from draw to draw"):
        compile_over_draws([V], [V[V > 0]])([[1.0, 1.0], [1.0, -1.0]])


def test_one_draw_of_an_input_serves_for_all():
    v, m, k = draws(13)
    function = compile_over_draws([V, M, K], [(M @ V)[K] + pt.concatenate([V, M[0]])[2:5], V])
    repeated = function(v[[0] * 13], m, k[[0] * 13])
    np.testing.assert_allclose(function(v[:1], m, k[:1]), repeated, strict=True)


def test_single_precision_graphs_are_computed_in_double():
    x = pt.fvector()
    [result] = compile_over_draws([x], [pt.stack([(x + np.float32(1)).sum(), x.max()])])(
        [[1e-12, 0]]
    )
    assert result.tolist() == [[(1e-12 + 1) + 1, 1e-12]]


def test_the_branch_not_taken_does_not_spoil_a_gradient():
    slope = pt.grad(pt.switch(V > 0, pt.sqrt(V), V).sum(), V)
    [result] = compile_over_draws([V], [slope])(np.array([[4.0, -1.0]]))
    np.testing.assert_allclose(result, [[0.25, 1]])


def test_shared_variables_are_read_at_each_call_and_functions_pickle():
    factor = pytensor.shared(2.0)
    function = compile_over_draws([V], [factor * V])
    assert function(np.ones((1, 1)))[0].tolist() == [[2]]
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
