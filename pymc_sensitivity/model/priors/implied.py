"""The prior that a model implies for one of its Deterministics."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.special import ndtri

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import as_plain, sources
from pymc_sensitivity.model.priors.blocks import Noise, NotAssessed, PriorBlock
from pymc_sensitivity.model.priors.catalogue import Priors
from pymc_sensitivity.model.priors.declared import lineage
from pymc_sensitivity.model.priors.potentials import Roles
from pymc_sensitivity.model.priors.simulate import Simulation
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.chunks import chunk_size
from pymc_sensitivity.stats.marginals.base import Marginal
from pymc_sensitivity.stats.marginals.discrete import Tabulated
from pymc_sensitivity.stats.marginals.simulated import TAIL, PointMassError, smooth_marginal

MOST_ELEMENTS = 200
N_GROUPS = 10
#: A model with many parameters gets fewer draws, down to the first of these.
FEWEST_DRAWS, MOST_DRAWS = 20_000, 200_000
_VALUES_IN_ALL = 2e7
#: It decides the order of the random stream, so it must not change with the memory budget.
_VALUES_A_ROUND = 2_000_000
_MOST_INTEGERS = 10_000
_REMEDY = "Name the free variables in prior_var_names instead."


def implied_block(
    model: pm.Model, name: str, seed: int = 0, elements: Ints | None = None, roles: Roles = None
) -> PriorBlock:
    """The marginal prior of a Deterministic, or of some flat elements of it, by simulation.

    Elements that are constant, such as the diagonal of a correlation matrix, are left out.
    """
    if name not in [variable.name for variable in model.deterministics]:
        raise SensitivityError(f"{name!r} is not a Deterministic of the model.")
    priors = Priors(model, roles)
    simulation, rng = Simulation(priors, model[name]), np.random.default_rng(seed)
    refuse = partial(_refusal, name)
    if obstacle := _obstacle(priors, simulation.variables):
        raise refuse(obstacle)
    try:
        first = simulation.draw(2, rng)
    except NotImplementedError:
        raise refuse("it depends on a variable that has a density but no generator") from None
    positions = np.arange(first[0].size) if elements is None else np.asarray(elements)
    if len(positions) > MOST_ELEMENTS:
        raise SensitivityError(
            f"{name!r} has {len(positions):,} elements, and implied priors are simulated for at "
            f"most {MOST_ELEMENTS}. Choose some with prior_coords."
        )

    def draw(n: int, stretch: Floats | float = 1.0) -> Floats:
        return simulation.draw(n, rng, stretch).reshape(n, -1)[:, positions].astype(float)

    width = first[0].size + sum(priors.subject(v.name).size for v in simulation.variables)
    n_draws = int(np.clip(_VALUES_IN_ALL / width, FEWEST_DRAWS, MOST_DRAWS)) // 1000 * 1000
    step = min(chunk_size(width, _VALUES_A_ROUND, at_least=10), n_draws)
    draws = np.concatenate([draw(step) for _ in range(0, n_draws, step)])[:n_draws]
    if np.isnan(draws).any():
        raise refuse("some of its prior draws are NaN")
    varies = ~np.isclose(draws.min(axis=0), draws.max(axis=0), rtol=1e-12, atol=0)
    if not varies.any():
        raise refuse("it is constant")
    draws, positions = draws[:, varies], positions[varies]
    estimate: Callable[[Floats], Marginal]
    if first.dtype.kind != "f":
        if np.ptp(draws) > _MOST_INTEGERS:
            raise refuse(f"it ranges over more than {_MOST_INTEGERS:,} integers")
        estimate = partial(_frequencies, first=int(draws.min()), count=int(np.ptp(draws)) + 1)
    else:
        n_probes = min(step, 4000)
        probes = [draw(n_probes, rng.uniform(0, most, n_probes)) for most in (6, 12)]
        lower, upper = _edges(draws, *probes, settled=simulation.stretches_all)
        estimate = partial(smooth_marginal, lower=lower, upper=upper)
    try:
        groups = np.arange(n_draws) % N_GROUPS
        replicates = tuple(estimate(draws[groups != group]) for group in range(N_GROUPS))
        marginal = estimate(draws)
    except PointMassError:
        raise refuse("its prior has a point mass, so it has no density") from None
    return PriorBlock(
        name,
        f"implied by {', '.join(str(variable.name) for variable in simulation.variables)}",
        "implied marginal",
        Noise(
            len(positions),
            marginal,
            partial(_values, name, positions),
            lambda: as_plain(model[name]).ravel()[positions],
        ),
        positions=positions,
        replicates=replicates,
        simulated_reach=float(-ndtri(TAIL)),
        notes=(f"the implied prior is estimated from {n_draws:,} prior draws",),
    )


def _values(name: str, positions: Ints, fit: Fit, elements: slice | Ints = slice(None)) -> Floats:
    return fit.values(name, positions[elements])


def _refusal(name: str, why: str) -> SensitivityError:
    return SensitivityError(f"The implied prior of {name!r} cannot be simulated: {why}. {_REMEDY}")


def _obstacle(priors: Priors, variables: list[Variable]) -> str:
    """Why forward draws of these variables would not follow the model's prior; else empty."""
    model = priors.model
    if not variables:
        return "it depends on no free variable"
    for name in (str(variable.name) for variable in variables):
        if name in priors.reshaped:
            return f"because of {priors.reshaped[name]}, draws of {name} do not follow its prior"
        for block in priors.blocks(name):
            if isinstance(block, NotAssessed) and not block.can_be_drawn:
                return f"it depends on {name}, and {block.cause}"
    for potential in priors.potentials.values():
        found = sources([potential.variable], stop=priors.variables)
        read = [v for v in found if v in priors.variables]
        # Beside observed variables, a Potential that reads other numbers may be either.
        in_doubt = model.observed_RVs and potential.guess
        if in_doubt and not set(lineage(read, priors.variables)).isdisjoint(variables):
            return f"the Potential {potential.name} may be a part of the prior"
    return ""


def _frequencies(draws: Floats, first: int, count: int) -> Marginal:
    counts = [np.bincount((column - first).astype(int), minlength=count) for column in draws.T]
    return Tabulated(np.log(np.transpose(counts) + 0.5), first)


def _edges(draws: Floats, wide: Floats, wider: Floats, *, settled: bool) -> tuple[Floats, Floats]:
    """The edges of each element's support, from draws that were pushed ever further out.

    An edge is where the extreme has stopped moving, if that can be `settled`; or 0 or ±1, if the
    draws come near it and nothing crosses it.
    """
    edges = []
    for sign in (1, -1):
        low, median, high = np.quantile(sign * draws, [0.25, 0.5, 0.75], axis=0, method="lower")
        near = np.fmin(np.fmin.reduce(sign * wide), np.min(sign * draws, axis=0))
        far = np.fmin(np.fmin.reduce(sign * wider), near)
        with np.errstate(all="ignore"):
            unit = 10 ** np.floor(np.log10((high - low) / 100))
            # Rounded outwards, unless it is round already.
            rounded = np.minimum(np.floor(far / unit + 1e-9) * unit, far)
            stopped = settled & (np.abs(np.fmin.reduce(sign * wider) - near) < unit)
            edge = np.where(stopped, rounded, -np.inf)
            for natural in (-1.0, 0.0):
                close = far - natural < 0.25 * (median - natural)
                is_edge = (far >= natural) & close & (stopped | (natural == 0) | (not settled))
                edge = np.where(is_edge & (~stopped | (far - natural < unit)), natural, edge)
        edges.append(sign * edge + 0.0)
    return edges[0], edges[1]
