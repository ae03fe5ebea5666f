"""Simulating an expression with noise of its own, once for each draw of the posterior."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import as_plain, detach, has_dims, rebuild
from pymc_sensitivity.model.hierarchy import informed_by_data
from pymc_sensitivity.model.pointwise import Sampler
from pymc_sensitivity.model.priors.declared import parents_of
from pymc_sensitivity.model.priors.random_effects import noise_scales, random_effect_names
from pymc_sensitivity.stats.arrays import Floats, Ints
from pymc_sensitivity.stats.chunks import chunk_size
from pymc_sensitivity.stats.thresholds import MOST_SIGN_ERRORS

# Not a seed that users pick, or the noise could repeat the numbers behind their draws.
_SEED = 0x9E3779B97F4A7C15


def simulate(
    fit: Fit, sampler: Sampler, rows: Ints, rng: np.random.Generator, keep: Ints | None = None
) -> Any:
    """One value for each of `rows`: whole, or some flat elements of it."""
    exprs, parts, start, step = sampler.sampling_parameters, [], 0, 1
    while start < len(rows):
        block = rows[start : start + step]
        parameters = fit.evaluate(exprs, block) if exprs else []
        drawn = sampler.draw(parameters, len(block), rng)
        parts.append(drawn if keep is None else drawn.reshape(len(block), -1)[:, keep])
        start += step
        step = chunk_size(sum(array[0].size for array in (drawn, *parameters)))
    return np.concatenate(parts)


def batch_axes(variable: Variable) -> int:
    """How many axes a variable's size sets. With `pymc.dims` none, as it follows the dimensions."""
    ndim_supp = getattr(variable.owner.op, "ndim_supp", 0) or 0
    return 0 if has_dims(variable) else variable.type.ndim - ndim_supp


def added_after_sampling(fit: Fit) -> set[Variable]:
    """The free variables that have no draws, and about which the data say nothing directly."""
    lost = {variable for variable in fit.model.free_RVs if variable.name in fit.missing}
    return lost - informed_by_data(fit.model) if lost else lost


def new_effects(model: pm.Model) -> set[Variable]:
    """The free variables with no data below them, whose parents the data inform."""
    informed, free = informed_by_data(model), set(model.free_RVs)
    return {v for v in free - informed if not informed.isdisjoint(parents_of(v, free))}


class Simulation:
    """An expression given the sampled variables. All else that is random in it is drawn anew."""

    def __init__(
        self,
        fit: Fit,
        expr: Variable,
        replacements: Mapping[Variable, Variable] | None = None,
        redrawn: Collection[Variable] = (),
    ):
        model: pm.Model = fit.model
        given = [v for v in model.free_RVs if v not in {*added_after_sampling(fit), *redrawn}]
        [expr] = rebuild([expr], {v: v for v in given} | dict(replacements or {}))
        # Data are read from the Fit, where an alternative may have changed them.
        given += model.data_vars
        inputs, [plain] = detach(given, [expr])
        [self.expr] = rebuild([plain], dict(zip(inputs, map(as_plain, given), strict=True)))
        self._given = set(given)
        #: The free variables and the data that it reads.
        self.inputs = self._given.intersection(ancestors([self.expr], blockers=given))

    def at(self, fit: Fit, flat: Ints | None, rows: Ints | None = None, stream: int = 0) -> Any:
        """The same noise at every call with the same `stream`, so that results repeat."""
        rows = np.arange(fit.n_rows) if rows is None else rows
        rng = np.random.default_rng([_SEED, stream])
        return simulate(fit, Sampler(self.expr, self._given), rows, rng, flat)

    def imitates(self, model: pm.Model, name: str) -> bool:
        """Whether it draws a new member of a family of random effects, from the fitted family."""
        family = model[name]
        if family in self.inputs or name not in random_effect_names(model):
            return False
        scales = {model[scale] for scale in noise_scales(model).get(name, ())}
        hyperparameters = scales.union(parents_of(family, set(model.free_RVs)))
        drawn = (v for v in ancestors([self.expr], blockers=self._given) if v not in self._given)
        alike = any(v.owner and type(v.owner.op) is type(family.owner.op) for v in drawn)
        return alike and not hyperparameters.isdisjoint(self.inputs)

    def could_give(self, fit: Fit, flat: Ints, stored: Floats) -> bool:
        """Whether stored draws lie about each draw's simulations as another simulation would."""
        first, second = (np.asarray(self.at(fit, flat, stream=at), float) for at in (1, 2))
        rounding = 1e-5 * (np.abs(first) + first.std(axis=0))
        for gap in (stored - first, np.abs(stored - first) - np.abs(second - first)):
            signs = np.where(np.abs(gap) > rounding, np.sign(gap), 0)
            if (np.abs(signs.sum(axis=0)) > MOST_SIGN_ERRORS * np.linalg.norm(signs, axis=0)).any():
                return False
        return True
