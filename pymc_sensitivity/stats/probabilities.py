"""Changes in a probability, which are measured on the probit scale.

For a normal posterior, a tail probability's probit moves by as many sds as the mean does.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.monte_carlo import Batches, jackknife_error, replicated
from pymc_sensitivity.stats.thresholds import AS_GOOD_AS_CERTAIN


def probit(probability: Floats) -> Floats:
    return np.asarray(ndtri(np.clip(probability, AS_GOOD_AS_CERTAIN, 1 - AS_GOOD_AS_CERTAIN)))


def probit_error(probability: Floats, error: Floats) -> Floats:
    return (probit(probability + error) - probit(probability - error)) / 2


def after_probit_shift(probability: Floats, shift: Floats) -> Floats:
    return np.asarray(probability + ndtr(probit(probability) + shift) - ndtr(probit(probability)))


def probability_shifts(
    weights: Floats, base: Floats, events: Floats, batches: Batches
) -> tuple[Floats, Floats]:
    """From `base` to each set of weights, for (draw, event) indicators: figures and their errors.

    Each is (set, event, 3): the shift, the new probability, and the shift of its probit.
    """
    n = len(base)
    sums = batches.product_sums(np.vstack([base, weights]), np.column_stack([events, np.ones(n)]))
    totals = replicated(sums)
    chances = totals[..., :-1] / totals[..., -1:]
    before, after = chances[:, :1], chances[:, 1:]
    figures = np.stack([after - before, after, probit(after) - probit(before)], axis=-1)
    # An event may hold in one more draw, or in one fewer.
    change = np.abs(weights - base).max(axis=1, keepdims=True) / n + np.zeros_like(after[0])
    own = weights.max(axis=1, keepdims=True) / n + np.zeros_like(after[0])
    one_draw = np.stack([change, own, probit_error(after[0], change)], axis=-1)
    return figures[0], np.hypot(jackknife_error(figures[1:]), one_draw)
