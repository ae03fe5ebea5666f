"""A small Gaussian process survey, with simulated data."""

import numpy as np
import pymc as pm

from pymc_sensitivity.stats.arrays import Floats

N_SITES = 24
TRUE_LENGTH, TRUE_NOISE = 0.25, 0.2


def spatial_survey() -> tuple[pm.Model, pm.gp.Marginal, Floats]:
    """Build a Gaussian process model of simulated measurements in the unit square.

    Returns the model, its process (for ``gp.conditional``) and the sites. The sites leave the
    right-hand side of the square empty.

    Examples
    --------
    >>> survey, gp, sites = pms.examples.spatial_survey()
    >>> sites.shape
    (24, 2)
    """
    rng = np.random.default_rng(2015)
    sites = rng.uniform([0, 0], [0.65, 1], size=(N_SITES, 2))
    squared = ((sites[:, None] - sites) ** 2).sum(axis=-1)
    covariance = np.exp(-squared / (2 * TRUE_LENGTH**2)) + TRUE_NOISE**2 * np.eye(N_SITES)
    y = np.linalg.cholesky(covariance) @ rng.standard_normal(N_SITES)
    with pm.Model() as model:
        length = pm.LogNormal("length", np.log(0.3), 0.7)
        amplitude = pm.HalfNormal("amplitude", 2)
        noise = pm.LogNormal("noise", np.log(0.2), 0.5)
        gp = pm.gp.Marginal(cov_func=amplitude**2 * pm.gp.cov.ExpQuad(2, length))
        gp.marginal_likelihood("y", sites, y, sigma=noise)
    return model, gp, sites
