"""Whether the draws lie where their priors allow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import NormalRV, StudentTRV

from pymc_sensitivity.errors import ModelMismatchError
from pymc_sensitivity.model.fit.align import SAME_MODEL
from pymc_sensitivity.model.fit.checks.probes import probe_rows, total
from pymc_sensitivity.model.fit.draws import (
    refuse_non_finite,
)
from pymc_sensitivity.model.fit.fit import Fit
from pymc_sensitivity.model.fit.recover import step_inside
from pymc_sensitivity.model.graph import is_random, sources
from pymc_sensitivity.model.operations import made_by
from pymc_sensitivity.stats.arrays import Ints

# The commonest priors that allow every value, and so need no look.
_UNBOUNDED = (NormalRV, StudentTRV)


def refuse_non_finite_draws(fit: Fit) -> None:
    """Raise if a free variable has NaN or infinite draws. Lazy ones are checked when read."""
    if fit.lazy:
        return
    for variable in fit.model.free_RVs:
        if variable in fit.stored:
            refuse_non_finite(variable.name, fit.stored[variable].read())


def inside_support(
    fit: Fit, terms: Mapping[str, Variable], jacobians: Mapping[str, Variable]
) -> Fit:
    """The Fit with draws moved off an edge that they were rounded onto. Raises if any is beyond it.

    Each prior is looked at where the draws are most extreme, and at a few ordinary ones.
    """
    for variable in [v for v in fit.model.free_RVs if v.name in terms]:
        name, term = variable.name, terms[variable.name]
        if made_by(variable, *_UNBOUNDED) and name not in jacobians:
            continue
        rows = probe_rows(fit)
        if variable in fit.stored and 0 not in fit.shape(name) and not fit.lazy:
            rows = np.union1d(rows, _extreme_rows(fit.stored[variable].read()))
        # A Jacobian is NaN where an ordering or an interval transform is broken.
        parts = [term, jacobians[name]] if name in jacobians else [term]
        outside = rows[~(total(fit, parts, rows) > -np.inf)]
        if outside.size and variable.type.dtype.startswith("float"):
            outside = outside[~_rounded_onto_edge(fit, name, parts, outside)]
            if not outside.size:
                fit = step_inside(fit, variable)
        if outside.size and not _parents_rounded(fit, variable, outside[0]):
            chain, draw = divmod(int(outside[0]), fit.n_draws)
            values = fit.read(variable, outside[:1])
            shown = f"{values.min():.4g}"
            if values.size > 1:
                shown += f" to {values.max():.4g}"
            raise ModelMismatchError(
                f"Some draws of {name!r} lie outside the support of its prior ({shown} at chain "
                f"{chain}, draw {draw}). {SAME_MODEL}"
            )
    return fit


def without_density(fit: Fit, terms: Mapping[str, Variable]) -> tuple[str, ...]:
    """The free variables that their own term does not read, though their prior is not flat."""
    free = set(fit.model.free_RVs)
    return tuple(
        v.name
        for v in fit.model.free_RVs
        if v.name in terms
        and not isinstance(getattr(v.owner.op, "core_op", v.owner.op), pm.Flat)
        and v not in sources([terms[v.name]], stop=free)
    )


def _extreme_rows(table: NDArray[Any]) -> Ints:
    if table.shape[1] <= 256:
        return np.concatenate([table.argmin(axis=0), table.argmax(axis=0)])
    return np.array([table.argmin(), table.argmax()]) // table.shape[1]


def _rounded_onto_edge(fit: Fit, name: str, parts: Sequence[Variable], rows: Ints) -> Any:
    """Which draws come inside after a step of the size of a rounding error."""
    variable = fit.model.named_vars[name]
    values = fit.read(variable, rows).astype(float)
    inward = fit.read(variable, probe_rows(fit)).mean(axis=0, dtype=float) - values
    step = np.minimum(np.abs(inward), 1e-6 * (np.abs(inward) + np.abs(values))) * np.sign(inward)
    trials = [values + 1e-6 * inward, values + step]
    inside = [total(fit.with_values({name: x}, rows), parts) > -np.inf for x in trials]
    return inside[0] | inside[1]


def _parents_rounded(fit: Fit, variable: Variable, row: int) -> bool:
    """Whether a parameter has underflowed or saturated, so that the density is undefined."""
    free = fit.model.free_RVs
    # The parameters of a distribution nested in this one are reached through their own parents.
    random = [v for v in ancestors(variable.owner.inputs, blockers=free) if v in free]
    for parameter in variable.owner.inputs:
        drawn = [v for v in sources([parameter], free) if is_random(v)]
        if drawn and all(v in free for v in drawn):
            random.append(parameter)
    random = [v for v in random if v.type.dtype.startswith("float") and fit.can_evaluate(v)]
    values = fit.evaluate(random, np.array([row])) if random else []
    return any(((x == 0) | (x == 1) | ~np.isfinite(x)).any() for x in values)
