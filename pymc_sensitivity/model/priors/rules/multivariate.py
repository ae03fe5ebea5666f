"""Multivariate priors: each element has its true marginal, and whitened noise is pooled."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.priors.blocks import Form, Noise, Pool, PriorBlock
from pymc_sensitivity.model.priors.rules.continuous import NORMAL, named
from pymc_sensitivity.model.priors.rules.discrete import beta_binomial
from pymc_sensitivity.model.priors.rules.law import (
    Declined,
    Degenerate,
    Improper,
    Law,
    Scope,
    Shape,
    is_fixed,
    parameters,
    real,
    scaled,
)
from pymc_sensitivity.model.priors.rules.standardise import Rule, Subject, block_of, scores

_BY_CHOLESKY = "whitened by the lower Cholesky factor of the covariance"
_BY_ROOT = "whitened by the symmetric square root of the precision"
#: A spatial prior is decomposed densely, in time cubic in its number of areas.
MOST_AREAS = 10_000


@dataclass(frozen=True)
class Gaussian:
    """A multivariate normal, as a linear map of independent standard noise."""

    mean: Any
    #: The standard deviation of each element.
    sd: Any
    #: From deviations about the mean to noise, and back.
    whiten: Callable[[Any], Any]
    colour: Callable[[Any], Any]
    convention: str
    #: How many of the last axes lose an element to a constraint.
    constrained_axes: int = 0

    def form(self, subject: Subject) -> Form:
        white = pt.tensor(shape=self.noise_shape(subject.shape), dtype="float64")
        return Form(white, self.mean + self.colour(white), subject.is_variable)

    def noise_shape(self, shape: Shape) -> Shape:
        kept = len(shape) - self.constrained_axes
        return (*shape[:kept], *(length - 1 for length in shape[kept:]))


def _diagonal(matrix: Any) -> Any:
    return pt.diagonal(matrix, axis1=-2, axis2=-1)


def _solve(factor: Any, vectors: Any) -> Any:
    if vectors.ndim > 1 and all(factor.type.broadcastable[:-2]):  # One solve for all the vectors.
        matrix = factor[(0,) * (factor.ndim - 2)]
        rows = vectors.reshape((-1, vectors.shape[-1]))
        return pt.linalg.solve_triangular(matrix, rows.T, lower=True).T.reshape(vectors.shape)
    return pt.linalg.solve_triangular(factor, vectors, lower=True, b_ndim=1)


def _from_covariance(mean: Any, covariance: Any) -> Gaussian:
    factor = pt.linalg.cholesky(real(covariance))
    return Gaussian(
        mean,
        pt.sqrt(_diagonal(real(covariance))),
        partial(_solve, factor),
        lambda noise: (factor @ noise[..., None])[..., 0],
        _BY_CHOLESKY,
    )


def _kronecker(mean: Any, sigma: Any, *factors: Any) -> Gaussian:
    covariance = reduce(pt.linalg.kron, map(real, factors))
    return _from_covariance(mean, covariance + real(sigma) ** 2 * pt.eye(covariance.shape[-1]))


def _matrix_normal(mean: Any, rows: Any, columns: Any) -> Gaussian:
    rows, columns = real(rows), real(columns)
    solve = partial(pt.linalg.solve_triangular, lower=True, b_ndim=2)
    variance = (rows**2).sum(-1)[..., :, None] * (columns**2).sum(-1)[..., None, :]
    return Gaussian(
        mean,
        pt.sqrt(variance),
        lambda deviation: solve(columns, solve(rows, deviation).mT).mT,
        lambda noise: rows @ noise @ columns.mT,
        "whitened by the Cholesky factors of the row and column covariances",
    )


def _zero_sum(dist: TensorVariable) -> Gaussian:
    sigma, lengths = parameters(dist)
    axes = dist.owner.op.ndim_supp
    transform = pm.distributions.transforms.ZeroSumTransform(range(-axes, 0))
    return Gaussian(
        pt.constant(0.0),
        real(sigma) * pt.sqrt(pt.prod(1 - 1 / real(lengths).ravel())),
        lambda deviation: transform.forward(deviation) / sigma,
        lambda noise: transform.backward(noise) * sigma,
        "whitened by PyMC's zero-sum transform, which drops the last element",
        axes,
    )


def _adjacency(matrix: Any) -> Any:
    while matrix.owner is not None and _fixed_matrix(matrix) is None:
        matrix = matrix.owner.inputs[0]
    if (value := _fixed_matrix(matrix)) is None:
        raise Declined("its adjacency matrix is random")
    if value.shape[-1] > MOST_AREAS:
        raise Declined(f"it has more than {MOST_AREAS:,} areas")
    return np.reshape(value.toarray() if sparse.issparse(value) else value, value.shape[-2:]) * 1.0


def _fixed_matrix(matrix: Any) -> Any:
    return matrix.data if sparse.issparse(getattr(matrix, "data", None)) else constant_value(matrix)


def _spectral(mean: Any, vectors: Any, precisions: Any, weights: Any) -> Gaussian:
    """The precision is W V diag(precisions) V' W, with fixed V and diagonal W."""
    root = pt.sqrt(precisions)
    return Gaussian(
        mean,
        pt.sqrt((1 / precisions) @ (vectors**2).T) / weights,
        lambda deviation: ((deviation * weights) @ vectors * root) @ vectors.T,
        lambda noise: (noise @ vectors / root) @ vectors.T / weights,
        _BY_ROOT,
    )


def _car(mean: Any, adjacency: Any, alpha: Any, tau: Any, _valid: Any) -> Gaussian:
    matrix = _adjacency(adjacency)
    weights = np.sqrt(matrix.sum(axis=0))
    if not weights.all():
        raise Improper("an area has no neighbours")
    values, vectors = np.linalg.eigh(matrix / np.outer(weights, weights))
    return _spectral(mean, vectors, tau[..., None] * (1 - alpha[..., None] * values), weights)


def _icar(adjacency: Any, sigma: Any, zero_sum_sd: Any) -> Gaussian:
    matrix = _adjacency(adjacency)
    if connected_components(matrix)[0] > 1:
        raise Improper("its areas are not all connected")
    values, vectors = np.linalg.eigh(np.diag(matrix.sum(axis=0)) - matrix)
    # The first eigenvector is constant, and only the soft constraint on the sum holds it.
    of_sum = 1 / (len(matrix) * real(zero_sum_sd)[..., None] ** 2)
    precisions = pt.switch(
        np.arange(len(values)) == 0, of_sum, values / real(sigma)[..., None] ** 2
    )
    gaussian = _spectral(pt.constant(0.0), vectors, precisions, 1.0)
    # Coloured noise leaves that direction out, as the sum is all but fixed.
    free = vectors[:, 1:]
    return replace(
        gaussian, colour=lambda noise: (noise @ free / pt.sqrt(precisions[..., 1:])) @ free.T
    )


GAUSSIANS: dict[Any, Callable[[TensorVariable], Gaussian]] = {
    pm.MvNormal: lambda dist: _from_covariance(*parameters(dist)),
    pm.KroneckerNormal: lambda dist: _kronecker(*parameters(dist)),
    pm.MatrixNormal: lambda dist: _matrix_normal(*parameters(dist)),
    pm.ZeroSumNormal: _zero_sum,
    pm.CAR: lambda dist: _car(*parameters(dist)),
    pm.ICAR: lambda dist: _icar(*parameters(dist)),
}


def _gaussian_law(build: Callable[..., Gaussian], dist: TensorVariable, _scope: Scope) -> Law:
    gaussian = build(dist)
    return scaled(NORMAL, gaussian.mean, gaussian.sd)


def _gaussian_rule(build: Callable[..., Gaussian], subject: Subject) -> list[PriorBlock]:
    gaussian = build(subject.dist)
    shape = gaussian.noise_shape(subject.shape)
    if not math.prod(shape):
        raise Degenerate
    block = block_of(subject, scaled(NORMAL, gaussian.mean, gaussian.sd), independent=False)
    noise = scores(subject.part(gaussian.whiten(subject.value - gaussian.mean), shape), NORMAL)
    return [_pooled(block, subject, noise, gaussian)]


def _pooled(block: PriorBlock, subject: Subject, noise: Noise, gaussian: Gaussian) -> PriorBlock:
    if subject.size == 1:
        return block
    form = partial(gaussian.form, subject)
    pool = Pool(noise, shares_scores=False, convention=gaussian.convention, form=form)
    return replace(block, pool=pool, random_effect=block.perturbed != "marginal")


def _student_law(dist: TensorVariable, _scope: Scope) -> Law:
    nu, mean, scale = parameters(dist)
    return scaled(named("t", nu[..., None]), mean, pt.sqrt(_diagonal(real(scale))))


def _student_rule(subject: Subject) -> list[PriorBlock]:
    """Whitened elements are uncorrelated but not independent, so each is given those before it."""
    nu, mean, scale = parameters(subject.dist)
    gaussian = replace(
        _from_covariance(mean, scale),
        convention=f"{_BY_CHOLESKY}; then the score of each element given those before it",
    )
    white = gaussian.whiten(subject.value - mean)
    freedom = real(nu)[..., None] + np.arange(subject.shape[-1])
    spread = pt.sqrt((real(nu)[..., None] + pt.cumsum(white**2, axis=-1) - white**2) / freedom)
    noise = scores(subject.part(white / spread, subject.shape), named("t", freedom))
    block = block_of(subject, subject.scope.law(subject.dist), independent=False)
    return [_pooled(block, subject, noise, gaussian)]


def _dirichlet_law(dist: TensorVariable, _scope: Scope) -> Law:
    return named("beta", *_own_and_rest(parameters(dist)[0]))


def _own_and_rest(concentration: Any) -> tuple[Any, Any]:
    own = real(concentration)
    return own, own.sum(axis=-1, keepdims=True) - own


def _after(tensor: Any) -> Any:
    """The sum of the later elements, for each but the last."""
    return pt.cumsum(real(tensor)[..., :0:-1], axis=-1)[..., ::-1]


def _sticks(subject: Subject) -> Subject:
    """The share that each weight takes of what the earlier ones have left."""
    own = subject.value[..., :-1]
    shape = (*subject.shape[:-1], subject.shape[-1] - 1)
    return subject.part(own / (own + _after(subject.value)), shape)


def _dirichlet_rule(subject: Subject) -> list[PriorBlock]:
    if subject.shape[-1] == 1:
        raise Degenerate
    law = subject.scope.law(subject.dist)
    block = block_of(subject, law, independent=False)
    if is_fixed(law):
        return [block]
    (concentration,) = parameters(subject.dist)
    noise = scores(_sticks(subject), named("beta", concentration[..., :-1], _after(concentration)))
    pool = Pool(noise, shares_scores=False, convention="scores of the stick-breaking shares")
    return [replace(block, pool=pool, random_effect=True)]


def _stick_breaking_rule(subject: Subject) -> list[PriorBlock]:
    alpha, _ = parameters(subject.dist)
    block = block_of(_sticks(subject), named("beta", 1, alpha[..., None]), independent=True)
    return [
        replace(
            block,
            perturbed="noise" if block.perturbed == "marginal" else block.perturbed,
            positions=np.arange(subject.size).reshape(subject.shape)[..., :-1].ravel(),
            notes=("each element is the share of the remaining stick that the weight takes",),
        )
    ]


def _multinomial_law(dist: TensorVariable, _scope: Scope) -> Law:
    n, p = parameters(dist)
    return named("binom", n[..., None], p)


def _dirichlet_multinomial_law(dist: TensorVariable, _scope: Scope) -> Law:
    n, concentration = parameters(dist)
    return beta_binomial(n[..., None], *_own_and_rest(concentration))


LAWS: dict[Any, Callable[[TensorVariable, Scope], Law]] = {
    **{family: partial(_gaussian_law, build) for family, build in GAUSSIANS.items()},
    pm.MvStudentT: _student_law,
    pm.Dirichlet: _dirichlet_law,
    pm.Multinomial: _multinomial_law,
    pm.DirichletMultinomial: _dirichlet_multinomial_law,
}
RULES: dict[Any, Rule] = {
    **{family: partial(_gaussian_rule, build) for family, build in GAUSSIANS.items()},
    pm.MvStudentT: _student_rule,
    pm.Dirichlet: _dirichlet_rule,
    pm.StickBreakingWeights: _stick_breaking_rule,
}
