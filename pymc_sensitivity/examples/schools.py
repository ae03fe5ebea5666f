"""The eight schools."""

import pymc as pm

# Rubin (1981): the estimated effect of coaching on test scores, and its standard error.
EFFECTS = (28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0)
STANDARD_ERRORS = (15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0)


def eight_schools() -> pm.Model:
    """Build the non-centred hierarchical model of Rubin's (1981) coaching experiments.

    School effects are ``theta = mu + tau * eta``.

    Examples
    --------
    >>> [rv.name for rv in pms.examples.eight_schools().free_RVs]
    ['mu', 'tau', 'eta']
    """
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        eta = pm.Normal("eta", 0, 1, dims="school")
        theta = pm.Deterministic("theta", mu + tau * eta, dims="school")
        pm.Normal("y", theta, list(STANDARD_ERRORS), observed=list(EFFECTS), dims="school")
    return model
