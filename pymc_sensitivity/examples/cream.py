"""The topical cream trial."""

import numpy as np
import pymc as pm
from scipy.special import ndtri

# Beitler and Landis (1985), as printed in Table 1 of Gustafson (1996). Rows: active, control.
CURED = np.array([[11, 16, 14, 2, 6, 1, 1, 4], [10, 22, 7, 1, 0, 0, 1, 6]])
TREATED = np.array([[36, 20, 19, 16, 17, 11, 5, 6], [37, 32, 19, 17, 12, 10, 9, 7]])


def topical_cream() -> pm.Model:
    """Build the probit mixed model of Gustafson (1996), section 4.

    Eight clinics compared an active cream (treatment 0) with a control (treatment 1); the data
    are from Beitler and Landis (1985). A patient is cured with probability
    ``Φ(mu[treatment] + tau * alpha[clinic])``. ``g1`` and ``g2`` are that probability in an
    average clinic under each treatment, and ``g3`` and ``g4`` its interquartile range over clinics.

    Examples
    --------
    >>> [rv.name for rv in pms.examples.topical_cream().free_RVs]
    ['mu', 'tau', 'alpha']
    """
    with pm.Model(coords={"treatment": range(2), "clinic": range(8)}) as model:
        mu = pm.Normal("mu", 0, 2, dims="treatment")
        tau = pm.HalfCauchy("tau", 0.375)
        alpha = pm.Normal("alpha", 0, 1, dims="clinic")
        cure = pm.math.invprobit(mu[:, None] + tau * alpha)
        pm.Binomial("cured", n=TREATED, p=cure, observed=CURED, dims=("treatment", "clinic"))

        quartile = tau * ndtri(0.75)
        average = pm.math.invprobit(mu)
        spread = pm.math.invprobit(mu + quartile) - pm.math.invprobit(mu - quartile)
        pm.Deterministic("g1", average[0])
        pm.Deterministic("g2", average[1])
        pm.Deterministic("g3", spread[0])
        pm.Deterministic("g4", spread[1])
    return model
