"""Priors on correlation and covariance matrices."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import LKJCorrRV

from pymc_sensitivity.model.compat import LKJCholeskyCovRV
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.priors.blocks import NotAssessed, PriorBlock
from pymc_sensitivity.model.priors.rules.continuous import NORMAL, named
from pymc_sensitivity.model.priors.rules.describe import describe
from pymc_sensitivity.model.priors.rules.law import (
    Declined,
    Degenerate,
    parameters,
    real,
    scaled,
)
from pymc_sensitivity.model.priors.rules.standardise import Rule, Subject, block_of


def _correlations(subject: Subject, values: Any, n: int, eta: Any) -> PriorBlock:
    """Under LKJ(eta), every correlation is a symmetric Beta stretched over (-1, 1)."""
    shape = real(eta).ravel()[0] - 1 + n / 2
    part = subject if values is subject.value else subject.part(values, _pairs_shape(subject, n))
    return block_of(part, scaled(named("beta", shape, shape), -1, 2), independent=False)


def _pairs_shape(subject: Subject, n: int) -> tuple[int, ...]:
    return (*subject.shape[: -subject.dist.owner.op.ndim_supp], n * (n - 1) // 2)


def _of_factor(subject: Subject, factor: Any, n: int, eta: Any) -> PriorBlock:
    """The correlations of a Cholesky factor whose rows have unit length."""
    rows, columns = np.triu_indices(n, k=1)
    values = (factor[..., rows, :] * factor[..., columns, :]).sum(axis=-1)
    labels = (
        f"{subject.name}_corr[{', '.join(map(str, (*index[:-1], rows[k], columns[k])))}]"
        for index in np.ndindex(_pairs_shape(subject, n))
        for k in index[-1:]
    )
    return replace(_correlations(subject, values, n, eta), labels=tuple(labels))


def _order(n: Any) -> int:
    return int(np.ravel(constant_value(n))[0])  # type: ignore[arg-type]


def _lkj_corr(subject: Subject) -> list[PriorBlock]:
    n, eta = parameters(subject.dist)
    if _order(n) == 1:
        raise Degenerate
    # PyMC 5 holds the upper triangle of the matrix, and PyMC 6 its Cholesky factor.
    rule = _correlations if subject.dist.owner.op.ndim_supp == 1 else _of_factor
    return [rule(subject, subject.value, _order(n), eta)]


def _lkj_cholesky_cov(subject: Subject) -> list[PriorBlock | NotAssessed]:
    _, order, eta, sd_dist = subject.dist.owner.inputs
    n = _order(order)
    if len(subject.shape) > 1:
        raise Declined("PyMC has no density for a batch of LKJ factors")
    factor = pt.zeros((n, n))[np.tril_indices(n)].set(subject.value)
    sds = pt.sqrt((factor**2).sum(axis=-1))
    part = replace(subject.part(sds, (n,)), family=describe(sd_dist, subject.scope))
    blocks: list[PriorBlock | NotAssessed] = []
    try:
        block = block_of(part, subject.scope.law(sd_dist), independent=False)
        blocks.append(replace(block, labels=tuple(f"{subject.name}_stds[{i}]" for i in range(n))))
    except Declined as declined:
        blocks.append(part.not_assessed(declined, "its standard deviations"))
    if n > 1:
        blocks.append(_of_factor(subject, factor / sds[:, None], n, eta))
    return blocks


def _wishart(subject: Subject) -> list[PriorBlock]:
    """Bartlett's decomposition: independent chi and normal noise in a triangular factor."""
    nu, scale = parameters(subject.dist)
    n = subject.shape[-1]
    # PyMC 5 holds the scale matrix, and PyMC 6 its Cholesky factor.
    root = real(scale) if hasattr(subject.dist.owner.op, "fgraph") else pt.linalg.cholesky(scale)
    noise = pt.linalg.solve_triangular(root, pt.linalg.cholesky(subject.value), lower=True)
    places = np.arange(subject.size).reshape(subject.shape)
    chi = named("chi", real(nu)[..., None] - np.arange(n))
    blocks = []
    for (rows, columns), law in ((np.diag_indices(n), chi), (np.tril_indices(n, k=-1), NORMAL)):
        if (positions := places[..., rows, columns]).size:
            part = subject.part(noise[..., rows, columns], positions.shape)
            block = block_of(part, law, independent=False)
            perturbed = "noise" if block.perturbed == "marginal" else block.perturbed
            note = "each element is that of the triangular noise in Bartlett's decomposition"
            blocks.append(
                replace(block, perturbed=perturbed, positions=positions.ravel(), notes=(note,))
            )
    return blocks


RULES: dict[Any, Rule] = {
    LKJCorrRV: _lkj_corr,
    LKJCholeskyCovRV: _lkj_cholesky_cov,
    pm.Wishart: _wishart,
}
