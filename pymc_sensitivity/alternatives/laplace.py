"""The Gaussian approximation to a posterior, from its mode and its Hessian there."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import linalg, optimize

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.evaluate import compile_over_draws
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.model.graph import as_plain, lower_dims, placeholder, rebuild
from pymc_sensitivity.model.hierarchy import informed_by_data
from pymc_sensitivity.model.log_density import log_jacobians, log_terms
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
    posterior = _Unconstrained(fit)
    draws = posterior.draws
    usable = np.isfinite(draws).all(axis=1)
    centre, spread = draws[usable].mean(axis=0), draws[usable].std(axis=0)
    spread = np.where(spread > 0, spread, 1.0)

    def objective(x: Floats) -> tuple[float, Floats]:
        logp, gradient = posterior.with_gradient((centre + spread * x)[None])
        finite = np.isfinite(logp[0]) and np.isfinite(gradient).all()
        return (-logp[0], -gradient[0] * spread) if finite else (1e100, np.zeros_like(x))

    options = {"ftol": 0, "gtol": 1e-7, "maxiter": 2000}
    found = optimize.minimize(objective, 0 * centre, jac=True, method="L-BFGS-B", options=options)
    mode = centre + spread * found.x

    steps = np.diag(HESSIAN_STEP * spread)
    above, below = (posterior.with_gradient(mode + side * steps)[1] for side in (1, -1))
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
        old_ratio = -0.5 * (whitened**2).sum(axis=1) - posterior.logp(draws)
        new_ratio = -0.5 * (noise**2).sum(axis=1) - posterior.logp(new)
    # Where the ratio cannot be evaluated, a draw stays with the distribution that it came from.
    log_ratio = np.concatenate(
        [np.where(np.isfinite(old_ratio), old_ratio, -np.inf),
         np.where(np.isfinite(new_ratio), new_ratio, np.inf)]
    )  # fmt: skip
    return Approximation(fit.with_values(posterior.constrained(new), slice(None)), log_ratio)


class _Unconstrained:
    """A model's log-density on flat vectors of unconstrained parameters, one to a row."""

    def __init__(self, fit: Fit):
        model = fit.model
        informed = informed_by_data(model)
        self.free = [v for v in model.free_RVs if v in informed or v.name not in fit.missing]
        if discrete := [v.name for v in self.free if not v.type.dtype.startswith("float")]:
            raise SensitivityError(
                f"A Laplace approximation needs continuous parameters, and {discrete[0]!r} is "
                "discrete. Sum it out of the model first."
            )
        inputs: list[Variable] = []
        forward: list[Variable] = []
        backward: dict[Variable, Variable] = {}
        for rv in self.free:
            transform = model.rvs_to_transforms.get(rv)
            plain, value = placeholder(model.rvs_to_values[rv])
            inputs.append(plain)
            forward.append(transform.forward(rv, *rv.owner.inputs) if transform else rv)
            parameters: list[Variable] = rebuild(rv.owner.inputs, backward)
            backward[rv] = transform.backward(value, *parameters) if transform else value

        self.shapes = [part.shape[1:] for part in fit.evaluate(forward, slice(1))]
        self.edges = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])
        if self.edges[-1] > MOST_PARAMETERS:
            raise SensitivityError(
                f"The model has {self.edges[-1]:,} parameters, and a Laplace approximation is "
                f"limited to {MOST_PARAMETERS:,}."
            )
        self.draws = self._flat(fit.evaluate(forward))

        names = [v.name for v in (*self.free, *model.observed_RVs, *model.potentials)]
        jacobians = [term for name, term in log_jacobians(model).items() if name in names]
        total = pt.add(*(term.sum() for term in (*log_terms(model, names).values(), *jacobians)))
        [logp] = lower_dims(rebuild([total], backward))
        gradient: Any = pt.grad(logp, inputs, disconnected_inputs="ignore")
        self._logp = compile_over_draws(inputs, [logp])
        self._with_gradient = compile_over_draws(inputs, [logp, *gradient])
        self._constrained = compile_over_draws(inputs, [as_plain(v) for v in backward.values()])

    def logp(self, points: Floats) -> Floats:
        return self._logp(*self._split(points))[0]

    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        logp, *gradient = self._with_gradient(*self._split(points))
        return logp, self._flat(gradient)

    def constrained(self, points: Floats) -> dict[str, Floats]:
        values = self._constrained(*self._split(points))
        return {rv.name: value for rv, value in zip(self.free, values, strict=True)}

    def _split(self, points: Floats) -> list[Floats]:
        parts = np.split(points, self.edges[:-1], axis=1)
        return [x.reshape(len(x), *shape) for x, shape in zip(parts, self.shapes, strict=True)]

    @staticmethod
    def _flat(parts: list[Floats]) -> Floats:
        return np.hstack([part.reshape(len(part), -1) for part in parts])
