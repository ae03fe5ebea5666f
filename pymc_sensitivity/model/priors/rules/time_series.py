"""Time series: one block for the start, and one for the innovations."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pymc_sensitivity.model.priors.blocks import PriorBlock
from pymc_sensitivity.model.priors.rules.continuous import NORMAL
from pymc_sensitivity.model.priors.rules.describe import describe
from pymc_sensitivity.model.priors.rules.law import (
    Declined,
    Law,
    real,
    scaled,
)
from pymc_sensitivity.model.priors.rules.standardise import Rule, Subject, block_of
from pymc_sensitivity.stats.arrays import Ints

_INNOVATION = "each element is the innovation at that step"


def _places(subject: Subject) -> Ints:
    return np.arange(subject.size).reshape(subject.shape)


def _start(subject: Subject, dist: Any, value: Any, places: Ints) -> list[Any]:
    """The block of the first values, or the reason why they have none."""
    part = replace(subject.part(value, places.shape), family=describe(dist, subject.scope))
    try:
        block = block_of(part, subject.scope.law(dist), independent=False)
    except Declined as declined:
        return [part.not_assessed(declined, "the start of the series")]
    return [replace(block, positions=places.ravel(), notes=("the start of the series",))]


def _as_innovations(block: PriorBlock, places: Ints) -> PriorBlock:
    return replace(
        block,
        perturbed="noise" if block.perturbed == "marginal" else block.perturbed,
        random_effect=block.pool is not None,
        positions=places.ravel(),
        notes=(_INNOVATION, *block.notes),
    )


def _innovations(subject: Subject, values: Any, law: Law, lag: int) -> list[PriorBlock]:
    places = _places(subject)[..., lag:]
    if not places.size:
        return []
    block = block_of(subject.part(values, places.shape), law, independent=True)
    return [_as_innovations(block, places)]


def _random_walk(subject: Subject) -> list[PriorBlock]:
    start, innovation, _ = subject.dist.owner.inputs
    # Its components have time as their first axis.
    time = -subject.dist.owner.op.ndim_supp
    value, places = pt.moveaxis(subject.value, time, 0), np.moveaxis(_places(subject), time, 0)
    blocks = _start(subject, start, value[:1], places[:1])
    if len(places) == 1:
        return blocks
    steps = replace(subject.part(value[1:] - value[:-1], places[1:].shape), dist=innovation)
    (block,) = subject.scope.blocks(steps)
    return [*blocks, _as_innovations(block, places[1:])]


def _autoregression(subject: Subject) -> list[PriorBlock]:
    rho, sigma, start, *_ = subject.dist.owner.inputs
    op, value = subject.dist.owner.op, subject.value
    order, offset = op.ar_order, int(op.constant_term)
    lags = (rho[..., offset + i, None] * value[..., order - i - 1 : -i - 1] for i in range(order))
    drift = rho[..., 0, None] if op.constant_term else 0.0
    law = scaled(NORMAL, drift, sigma[..., None])
    return [
        *_start(subject, start, value[..., :order], _places(subject)[..., :order]),
        *_innovations(subject, value[..., order:] - sum(lags), law, order),
    ]


def _euler_maruyama(subject: Subject) -> list[PriorBlock]:
    start, _, *given, _ = subject.dist.owner.inputs
    op, value = subject.dist.owner.op, subject.value
    drift, diffusion = op.sde_fn(value[..., :-1], *(tensor[..., None] for tensor in given))
    law = scaled(NORMAL, real(drift) * op.dt, real(diffusion) * pt.sqrt(real(op.dt)))
    return [
        *_start(subject, start, value[..., 0], _places(subject)[..., 0]),
        *_innovations(subject, pt.diff(value, axis=-1), law, 1),
    ]


def _garch(subject: Subject) -> list[PriorBlock]:
    omega, alpha, beta, first_sd = map(real, subject.dist.owner.inputs[:4])
    by_time = pt.moveaxis(real(subject.value), -1, 0)
    variance = pytensor.scan(
        lambda shock, last, omega, alpha, beta: omega + alpha * shock**2 + beta * last,
        sequences=[by_time[:-1]],
        outputs_info=[first_sd**2 * pt.ones_like(by_time[0])],
        non_sequences=[omega, alpha, beta],
        return_updates=False,
    )
    # PyMC's density takes the first value as normal too, with the initial volatility.
    first = pt.shape_padleft(first_sd * pt.ones_like(by_time[0]))
    sd = pt.moveaxis(pt.concatenate([first, pt.sqrt(variance)]), 0, -1)
    blocks = _innovations(subject, subject.value, scaled(NORMAL, 0, sd), 0)
    # The volatility depends on the series itself, so there is no form free of it.
    return [replace(b, pool=b.pool and replace(b.pool, form=None)) for b in blocks]


RULES: dict[Any, Rule] = {
    pm.RandomWalk: _random_walk,
    pm.AR: _autoregression,
    pm.EulerMaruyama: _euler_maruyama,
    pm.GARCH11: _garch,
}
