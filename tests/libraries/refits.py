"""The libraries' own refits are the reference for every answer."""

import numpy as np
from arviz_stats.base import array_stats

SAMPLER = {"chains": 2, "cores": 1, "tune": 500, "progressbar": False, "random_seed": 1}


def assert_matches_refit(result, method, refitted):
    """Compare the means of one alternative with draws shaped (chain, draw, ...)."""
    assert result["method"].item() == method
    assert result["reliable"].all(), result["reason"].values
    draws = np.asarray(refitted).reshape(*refitted.shape[:2], -1)
    error = array_stats.mcse(draws, chain_axis=0, draw_axis=1)
    error = np.hypot(error, result["mean_mcse"].values[0])
    assert (error < 0.1 * draws.std(axis=(0, 1))).all()
    assert (np.abs(result["mean"].values[0] - draws.mean(axis=(0, 1))) < 4 * error).all()
    # Otherwise doing nothing would pass.
    assert (np.abs(result["shift"].values[0]) > 5 * error).any()
