import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.pushdown import diagonal, take_rows, unbroadcast

RNG = np.random.default_rng(0)
A, B = (pt.constant(RNG.normal(size=(7, 7))) for _ in range(2))
V, INDEX, ROWS = pt.constant(RNG.normal(size=7)), RNG.integers(7, size=7), np.array([5, 0, 5])

MATRICES = {
    "product": pt.exp(A @ B) + V[:, None] * V[None, :],
    "transposed solve": pt.linalg.solve(A, B).T,
    "solve": pt.linalg.solve(A, B),
    "gathered rows": A[INDEX],
    "gathered columns": A[:, INDEX],
    "gathered both": A[INDEX[:, None], INDEX],
    "reshaped": V.reshape((-1, 1)) + V.reshape((1, -1)) + A.ravel().reshape((7, 7)),
    "identity": A + 2 * pt.eye(7) + pt.eye(7, k=1) + pt.diag(V) + pt.diag(V[1:], 1),
    "summed": (A[:, :, None] * B).sum(0) + (A[:, :, None] * B).sum(1) + A.cumsum(0),
}


@pytest.mark.parametrize("name", MATRICES)
def test_picking_early_changes_nothing(name):
    matrix = MATRICES[name]
    whole = constant_value(matrix)
    rows, columns, on_diagonal = take_rows([matrix, matrix.T, diagonal(matrix)], ROWS)

    np.testing.assert_allclose(constant_value(rows), whole[ROWS])
    np.testing.assert_allclose(constant_value(columns), whole.T[ROWS])
    np.testing.assert_allclose(constant_value(on_diagonal), whole.diagonal()[ROWS])


def test_kriging_at_a_few_sites_computes_nothing_at_the_rest():
    with pm.Model():
        length = pm.HalfNormal("length")
        gp = pm.gp.Marginal(cov_func=2 * pm.gp.cov.Matern52(2, length))
        gp.marginal_likelihood("y", RNG.normal(size=(5, 2)), np.zeros(5), sigma=length)
        field = gp.conditional("field", RNG.normal(size=(99, 2)), pred_noise=True)
    mean, covariance = field.owner.op.dist_params(field.owner)

    graph = ancestors(take_rows([unbroadcast(mean), diagonal(covariance)], ROWS))
    shapes = [getattr(v.type, "shape", ()) for v in graph if length in ancestors([v])]
    assert not [shape for shape in shapes if 99 in shape and len(shape) > 1]
