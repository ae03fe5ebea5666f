"""The Gaussian approximation to a posterior, from its mode and its Hessian there."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from pymc_sensitivity.alternatives.second_fit import pooled_log_ratio
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.posterior import Posterior
from pymc_sensitivity.stats.arrays import Floats

MOST_PARAMETERS = 3000
# In posterior standard deviations.
HESSIAN_STEP = 1e-4
# How far the mode may still be, in the approximation's own standard deviations.
MODE_TOLERANCE = 1e-2
_NO_MODE = (
    "The posterior has no Laplace approximation: {}. A funnel or a ridge does this; a "
    "non-centred model may have a mode."
)


class Approximation(NamedTuple):
    """Draws of the approximation, as many as the Fit has."""

    fit: Fit
    #: Log of approximation over posterior, up to a constant: at the Fit's draws, then at these.
    log_ratio: Floats


def laplace(fit: Fit, rng: np.random.Generator) -> Approximation:
    """Approximate the density of the unconstrained parameters, which is what a sampler sees."""
    posterior = _checked_posterior(fit)
    draws, rows = posterior.draws, np.arange(fit.n_rows)

    def with_gradient(points: Floats) -> tuple[Floats, Floats]:
        return posterior.gradient(points, np.zeros(len(points), int))

    usable = np.isfinite(draws).all(axis=1)
    centre, spread = draws[usable].mean(axis=0), draws[usable].std(axis=0)
    spread = np.where(spread > 0, spread, 1.0)

    def objective(x: Floats) -> tuple[float, Floats]:
        logp, gradient = with_gradient((centre + spread * x)[None])
        finite = np.isfinite(logp[0]) and np.isfinite(gradient).all()
        return (-logp[0], -gradient[0] * spread) if finite else (1e100, np.zeros_like(x))

    options = {"ftol": 0, "gtol": 1e-7, "maxiter": 2000}
    found = optimize.minimize(objective, 0 * centre, jac=True, method="L-BFGS-B", options=options)
    mode = centre + spread * found.x

    steps = np.diag(HESSIAN_STEP * spread)
    above, below = (with_gradient(mode + side * steps)[1] for side in (1, -1))
    precision = (below - above) * spread / (2 * HESSIAN_STEP)
    try:
        factor = linalg.cholesky((precision + precision.T) / 2)
    except ValueError as error:
        raise SensitivityError(_NO_MODE.format("it is not curved downwards at its mode")) from error
    if np.linalg.norm(linalg.solve_triangular(factor, found.jac, trans="T")) > MODE_TOLERANCE:
        raise SensitivityError(_NO_MODE.format("the search for a mode did not settle"))

    noise = rng.standard_normal(draws.shape)
    new = mode + spread * linalg.solve_triangular(factor, noise.T).T
    with np.errstate(all="ignore"):
        whitened = (draws - mode) / spread @ factor.T
        old_ratio = -0.5 * (whitened**2).sum(axis=1) - with_gradient(draws)[0]
        new_ratio = -0.5 * (noise**2).sum(axis=1) - with_gradient(new)[0]
    log_ratio = pooled_log_ratio(old_ratio, new_ratio)
    return Approximation(posterior.draws_at(new, rows), log_ratio)


def _checked_posterior(fit: Fit) -> Posterior:
    posterior = Posterior(fit)
    if posterior.held:
        raise SensitivityError(
            f"A Laplace approximation needs continuous parameters, and {posterior.held[0]!r} is "
            "discrete, or has a point mass. Sum it out of the model first."
        )
    if (size := posterior.draws.shape[1]) > MOST_PARAMETERS:
        raise SensitivityError(
            f"The model has {size:,} parameters, and a Laplace approximation is limited to "
            f"{MOST_PARAMETERS:,}."
        )
    return posterior
