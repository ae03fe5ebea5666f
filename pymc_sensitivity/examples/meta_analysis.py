"""A meta-analysis of three studies."""

import numpy as np
import pymc as pm

# Invented log odds ratios and their standard errors.
ESTIMATES = np.array([0.35, 0.9, 0.55])
STANDARD_ERRORS = np.array([0.2, 0.25, 0.22])


def three_studies() -> pm.Model:
    """Build a random-effects meta-analysis of three invented studies.

    So few studies say little about the heterogeneity ``tau``, and its prior decides how wide the
    interval of the pooled ``effect`` is. The studies' own effects are integrated out.

    Examples
    --------
    >>> [rv.name for rv in pms.examples.three_studies().free_RVs]
    ['effect', 'tau']
    """
    with pm.Model(coords={"study": ["A", "B", "C"]}) as model:
        effect = pm.Normal("effect", 0, 2)
        tau = pm.HalfNormal("tau", 0.5)
        spread = pm.math.sqrt(tau**2 + STANDARD_ERRORS**2)
        pm.Normal("estimate", effect, spread, observed=ESTIMATES, dims="study")
    return model
