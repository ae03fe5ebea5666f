"""Operations and transforms are known by their types, whatever a user calls their own."""

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from pymc_sensitivity.model.fit.invert import invert
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.operations import DOTS, SOLVES, made_by, unwrap
from pymc_sensitivity.model.priors.declared import is_ordered, transform_range
from pymc_sensitivity.model.priors.linearity import is_linear
from pymc_sensitivity.model.priors.random_effects import noise_scales
from pymc_sensitivity.model.pushdown import take_rows

NAMES = ["Solve", "Dot", "Shape", "Mul", "Exp", "DimShuffle", "Second", "Reshape", "Cholesky"]


def namesake(name):
    """An operation that reverses and squares its last input, under one of PyTensor's names."""

    def make_node(self, *inputs):
        return Apply(self, list(inputs), [inputs[-1].type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[-1][::-1] ** 2

    return type(name, (Op,), {"make_node": make_node, "perform": perform})()


def test_operations_are_seen_through_batching():
    matrices, vector = pt.tensor3(), pt.vector()
    assert made_by(pt.exp(vector), ps.Exp)
    assert made_by(matrices @ matrices, *DOTS)
    assert made_by(pt.linalg.solve(matrices, matrices), *SOLVES)
    assert not made_by(pt.exp(vector), ps.Log)
    assert not made_by(vector, ps.Exp)


def test_wrappers_are_taken_off():
    value = pt.scalar()
    wrapped = pt.specify_shape(pt.second(pt.vector(), value.copy()), (3,)).astype("float32")
    assert unwrap(wrapped) is value


@pytest.mark.parametrize("name", NAMES)
def test_a_namesake_is_opaque(name):
    a, b = pt.matrix("a"), pt.matrix("b")
    result = namesake(name)(a, b)
    assert set(sources([result])) == {a, b}
    assert unwrap(result) is result
    assert not is_linear(result.owner, [0])
    assert not is_linear(result.owner, [1])
    [column] = take_rows([result.T], np.array([0]))
    [row] = take_rows([result], np.array([0]))
    point = {a: np.eye(2), b: np.array([[1.0, 2.0], [3.0, 4.0]])}
    assert row.eval(point, mode="FAST_COMPILE").tolist() == [[9, 16]]
    assert column.eval(point, mode="FAST_COMPILE").tolist() == [[9, 1]]


@pytest.mark.parametrize("name", NAMES)
def test_a_namesake_neither_scales_nor_is_inverted(name):
    with pm.Model() as model:
        tau, z = pm.HalfNormal("tau"), pm.Normal("z", shape=3)
        effect = pm.Deterministic("effect", namesake(name)(tau, z))
        pm.Normal("y", effect, observed=np.zeros(3))
    assert noise_scales(model) == {}
    assert invert(effect, z, [tau], (3,)) is None


def test_a_namesake_transform_is_unknown():
    dist = pm.Normal.dist(shape=2)
    assert transform_range(transforms.log, dist) == (0, np.inf)
    assert transform_range(type("LogTransform", (), {})(), dist) is None
    assert is_ordered(transforms.ordered)
    assert not is_ordered(type("Ordered", (), {})())
