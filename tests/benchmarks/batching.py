"""What each of our batching rules saves, against PyTensor's own way with the same operation."""

import timeit
from time import process_time
from unittest.mock import patch

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.sparse.math import StructuredDot
from pytensor.tensor.basic import Join, MakeVector, Split
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.signal import convolve1d
from scipy import sparse

from pymc_sensitivity.model import compat
from pymc_sensitivity.model.batching import arrays, loops, rules, vectorize
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.graph import detach
from pymc_sensitivity.model.log_density import log_terms
from pymc_sensitivity.model.operations import INDEXING, SCATTERS
from tests import public_models
from tests.model import density_models

DRAWS = 256


def built(build):
    with pm.Model() as model:
        build()
    return model


def without(*types):
    kept = {kind: rule for kind, rule in rules.RULES.items() if kind not in types}
    return patch.dict(rules.RULES, kept, clear=True)


def pytensors_elemwise(op, node, operands):
    """`Elemwise.perform`, on inputs that are all of one shape."""
    inputs = [pt.vector(dtype=arrays.working_dtype(v.type.dtype).name) for v in node.inputs]
    perform = arrays.performed(Elemwise(op).make_node(*inputs))

    def step(*args):
        args = np.broadcast_arrays(*args)
        return [result.reshape(args[0].shape) for result in perform(*map(np.ravel, args))]

    return step


def scan_by_draw(node, batched, compiler, together=loops.scan):
    """Our loop over time, run for each draw as PyTensor's would be."""
    run = together(node, batched, compiler)

    def step(*args):
        draws = range(arrays.count_draws(*args))
        rows = [run(*(arrays.one_draw(a, draw)[None] for a in args)) for draw in draws]
        return [np.concatenate(column) for column in zip(*rows, strict=True)]

    return step


def sparse_design():
    design = sparse.csr_matrix(np.eye(20)[np.arange(200) % 20])
    mean = pytensor.sparse.structured_dot(design, pm.Normal("effect", shape=(20, 1)))
    pm.Normal("y", mean[:, 0], observed=np.zeros(200))


def carried_over_advertising():
    spend = np.random.default_rng(0).gamma(2, size=104)
    carried = convolve1d(spend, pm.Beta("decay", 2, 2) ** np.arange(8), mode="valid")
    pm.Normal("sales", pm.HalfNormal("effect") * carried, observed=spend[7:])


def interpolated_prior():
    grid = np.linspace(-4, 4, 50)
    pm.Normal("y", pm.Interpolated("mu", grid, np.exp(-(grid**2) / 2)), observed=[0.3, 1.0])


def linear_system():
    links = np.roll(np.eye(8), 1, axis=0)
    mean = pt.linalg.solve(np.eye(8) - pm.Uniform("rho") * links, pm.Normal("b") * np.arange(8))
    pm.Normal("y", mean, observed=np.arange(8.0))


def cases():
    """For each rule, a model that uses it and a context in which it is off."""
    solves = (compat.Cholesky, compat.SolveTriangular, compat.CholeskySolve)
    return {
        "elementwise": (
            public_models.meta_analysis(),
            patch.object(vectorize, "elementwise", pytensors_elemwise),
        ),
        "Scan": (built(density_models.recursion), patch.object(loops, "scan", scan_by_draw)),
        "Cholesky and its solves": (built(density_models.correlated), without(*solves)),
        "Solve": (built(linear_system), without(compat.Solve)),
        "indexing by draw": (built(density_models.labelled_mixture), without(*INDEXING)),
        "scatter": (public_models.radon(), without(*SCATTERS)),
        "Join, MakeVector, Split": (
            built(density_models.categorical),
            without(Join, MakeVector, Split),
        ),
        "sparse product": (built(sparse_design), without(StructuredDot)),
        "Convolve1d": (built(carried_over_advertising), without(rules.Convolve1d)),
        "spline": (built(interpolated_prior), without(rules.SplineWrapper)),
    }


def density_and_gradient(model):
    """Its graph, and draws at the model's initial point."""
    total = sum(term.sum() for term in log_terms(model).values())
    inputs, [total] = detach(model.free_RVs, [total])
    slopes = pt.grad(total, [v for v in inputs if v.dtype == "float64"])
    with pytensor.config.change_flags(mode=Mode("py", "fast_compile")):
        start = pm.initial_point.make_initial_point_fn(model=model, return_transformed=False)(0)
    draws = [np.repeat(start[rv.name][None], DRAWS, axis=0) for rv in model.free_RVs]
    return inputs, [total, *slopes], draws


def milliseconds(inputs, outputs, draws):
    function = compile_over_draws(inputs, outputs)
    function(*draws)
    times = timeit.repeat(lambda: function(*draws), timer=process_time, repeat=3, number=1)
    return 1e3 * min(times)


def run():
    """How many times as long a log-density of 256 draws takes without each rule."""
    rows = {}
    for name, (model, off) in cases().items():
        inputs, outputs, draws = density_and_gradient(model)
        jobs = {"density": outputs[:1], "with gradient": outputs}
        ours = {job: milliseconds(inputs, wanted, draws) for job, wanted in jobs.items()}
        with off:
            rows[name] = {job: milliseconds(inputs, jobs[job], draws) / ours[job] for job in jobs}
    return pd.DataFrame(rows).T
