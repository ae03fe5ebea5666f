"""Other values for hyperparameters, such as "tau.sigma", and for `pm.Data`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.edited_model import ModelEditor
from pymc_sensitivity.alternatives.new_prior import NewPrior, broadcasts, log_density_of
from pymc_sensitivity.alternatives.nominal import Nominal, position_of
from pymc_sensitivity.alternatives.prior_change import PriorChange
from pymc_sensitivity.alternatives.term_change import DensityChange
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import xtensor_from_tensor
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.graph import (
    has_dims,
    is_random,
    lower_dims,
    rebuild,
    sources,
    stand_ins,
)
from pymc_sensitivity.model.operations import made_by, unwrap
from pymc_sensitivity.model.posterior import summed, term_names
from pymc_sensitivity.model.priors.declared import is_imputed, parents_of
from pymc_sensitivity.model.priors.hyperparameters import Site, support_edges
from pymc_sensitivity.model.priors.named_constants import Hyperparameter
from pymc_sensitivity.model.priors.rules.describe import describe, numbers_text
from pymc_sensitivity.model.retype import substitute
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Doubt

_CHECKED_DRAWS = 32


@dataclass(frozen=True, eq=False)
class Constant:
    """A hyperparameter or a `pm.Data`, or one element of it."""

    nominal: Nominal
    key: str
    whole: Hyperparameter
    position: int | None

    @property
    def value(self) -> Floats:
        """In the nominal model."""
        value = self.whole.value
        return value if self.position is None else np.asarray(value.flat[self.position])

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The range in which it makes sense: (0, 1), (0, inf) or the whole line."""
        value, constant = self.value, self.whole.site.constant
        powers = (unwrap(p) for p in self.nominal.model.potentials if made_by(unwrap(p), ps.Mul))
        is_power = any(constant in map(unwrap, power.owner.inputs) for power in powers)
        if value.min() < 0 or (not is_power and self.allows(-max(1.0, float(value.max())))):
            return -np.inf, np.inf
        return 0.0, 1.0 if value.max() <= 1 and (is_power or not self.allows(1.5)) else np.inf

    @property
    def step(self) -> float:
        """A change of ordinary size."""
        return float(self.nominal.constants.step(self.whole).flat[self.position or 0])

    def allows(self, number: float) -> bool:
        return ValueChange(self.nominal, {self: np.array(number)}).has_density()

    def change(self, value: Any) -> "ValueChange":
        return read_values(self.nominal, {self: value}, ())

    def set_in(self, current: Floats, value: Floats) -> Floats:
        """All the elements, with this one set and any that must follow it."""
        if self.position is None:
            return np.array(np.broadcast_to(value, current.shape))
        site, new = self.whole.site, current.copy()
        at = np.unravel_index(self.position, current.shape)
        if site.path[-1:] == ("w",) and np.allclose(current.sum(axis=-1), 1) and current[at] < 1:
            new[at[:-1]] *= (1 - value) / (1 - current[at])
        if site.is_matrix and site.path[-1] != "chol":
            new[(*at[:-2], at[-1], at[-2])] = value
        new[at] = value
        return new


def find_constant(nominal: Nominal, key: str) -> Constant | None:
    """The constant that a name stands for, if it stands for one."""
    found = {hyper.name: hyper for hyper in nominal.constants.hyperparameters}
    for data in nominal.model.data_vars:
        if data.name not in found and key.startswith(data.name):
            value = np.asarray(constant_value(data), float)
            found[data.name] = Hyperparameter(data.name, data.name, Site((), data), value)
    if key in found:
        return Constant(nominal, key, found[key], None)
    for name, hyper in found.items():
        if key.startswith(f"{name}["):
            return Constant(
                nominal, key, hyper, position_of(key, name, nominal.constants.axes(hyper))
            )
    return None


def as_numbers(value: Any) -> Floats | None:
    """A number or an array of them; None for anything else."""
    if isinstance(value, Variable) or callable(value):
        return None
    try:
        array = np.asarray(value)
    except ValueError:  # Rows of unequal length.
        return None
    return array.astype(float) if array.dtype.kind in "biuf" else None


def read_values(
    nominal: Nominal, given: Mapping[Constant, Any], earlier: Sequence[Change]
) -> "ValueChange":
    values = {}
    for constant, value in given.items():
        if isinstance(value, xr.DataArray) and constant.position is None:
            axes = {
                d: labels for d, labels in nominal.constants.axes(constant.whole) if d in value.dims
            }
            value = value.reindex({d: axes[d] for d in axes if d in value.indexes}).transpose(
                *axes, ...
            )
        numbers, shape = as_numbers(value), constant.value.shape
        if numbers is None or np.isnan(numbers).any() or not broadcasts(numbers.shape, shape):
            wanted = f"a number, or an array of shape {shape}" if shape else "a number"
            raise SensitivityError(f"{constant.key!r} takes {wanted}, not {value!r:.60}.")
        values[constant] = numbers
    change = ValueChange(nominal, values, earlier)
    if not change.has_density():
        raise SensitivityError(
            f"With {change}, the model has no density at any draw. Give a value that is allowed "
            "there, such as a positive one for a scale."
        )
    return change


class ValueChange(DensityChange):
    """All the values that one alternative sets, since several may enter one term."""

    replaced = "value"

    def __init__(
        self, nominal: Nominal, given: Mapping[Constant, Floats], earlier: Sequence[Change] = ()
    ) -> None:
        super().__init__(nominal, earlier)
        self.given, self.key = given, ", ".join(constant.key for constant in given)
        self.wholes = {constant.whole.name: constant.whole for constant in given}
        self.values = {name: whole.value for name, whole in self.wholes.items()}
        for constant in sorted(given, key=lambda constant: constant.position is not None):
            name = constant.whole.name
            self.values[name] = constant.set_in(self.values[name], given[constant])
        self.data = {
            w.site.constant: self.values[n] for n, w in self.wholes.items() if w.site.is_data
        }
        # Whole numbers stay so if they can, as they may be indices.
        types = tuple(
            "int64"
            if w.site.is_data
            and "float" not in w.site.constant.type.dtype
            and np.all(self.values[n] == np.round(self.values[n]))
            else "float64"
            for n, w in self.wholes.items()
        )
        if (key := (tuple(self.wholes), types, self.earlier)) not in nominal.graphs:
            nominal.graphs[key] = self._graph(types)
        self._inputs, self._terms, self.ratio = nominal.graphs[key]
        self.inputs = {plain: self.values[name] for name, plain in self._inputs.items()}
        free = nominal.priors.free
        self.variables = tuple(
            name
            for name in self._terms
            if name in free and not is_imputed(nominal.model, free[name])
        )
        self.redefines = tuple(name for name in self._terms if name not in self.variables)

    def __str__(self) -> str:
        return ", ".join(f"{c.key} = {numbers_text(value)}" for c, value in self.given.items())

    def originals(self) -> list[str]:
        return [f"{constant.key} = {numbers_text(constant.value)}" for constant in self.given]

    def has_density(self) -> bool:
        """False for a value that a distribution refuses, but not for an edge past every draw."""
        fit = self.nominal.fit
        few = fit.with_values({}, np.linspace(0, fit.n_rows - 1, _CHECKED_DRAWS).astype(int))
        try:
            return any(np.isfinite(self.at(some, self.ratio)).any() for some in (few, fit)) or (
                self._moves_an_edge() or not all(c.keeps_support for c in self.earlier)
            )
        except IndexError as error:
            raise SensitivityError(f"With {self}, an index is out of range: {error}") from error

    @cached_property
    def keeps_support(self) -> bool:  # type: ignore[override]
        if self.redefines and not np.isfinite(self.probed).all():
            return False
        return all(prior.keeps_support for prior in self._priors)

    @cached_property
    def unnormalised(self) -> str:  # type: ignore[override]
        model = self.nominal.model
        for name in self.redefines:
            if model[name] in model.potentials:
                return f"the Potential {name} is not known to be normalised"
        for variable in model.observed_RVs:
            if self._reads([model.rvs_to_values[variable]]):
                return f"the data of {variable.name} differ"
        return next(filter(None, (prior.unnormalised for prior in self._priors)), "")

    def doubts(self) -> tuple[Doubt, ...]:
        own = super().doubts() if self.redefines else ()
        return (*own, *(doubt for prior in self._priors for doubt in prior.doubts()))

    def unseen_share(self, fit: Fit) -> float:
        if self.redefines or (self.earlier and self.data):
            return np.nan
        return sum(prior.unseen_share(fit) for prior in self._priors)

    def edit(self, editor: ModelEditor) -> None:
        for name, whole in self.wholes.items():
            if whole.site.is_data:
                editor.set_data(whole.site.constant, self.filled(self._stand_in(name)))
        owners = {whole.owner for whole in self.wholes.values() if not whole.site.is_data}
        for prior in self._priors:
            if prior.key in owners:
                prior.edit(editor)

    def curves(self) -> dict[str, Any]:
        return {title: curve for prior in self._priors for title, curve in prior.curves().items()}

    @cached_property
    def _priors(self) -> list[PriorChange]:
        """The change as each prior sees it, which knows that prior's support and tails."""
        priors, found = self.nominal.priors, []
        replaced = {
            c.key for c in self.earlier if isinstance(c, PriorChange) and c.replaced != "noise"
        }
        for name in (name for name in self.variables if name not in replaced):
            old = priors.subject(name)
            numbers = {v: self.filled(x) for v, x in self._replacements(name).items()}
            dist = self._prior(name, numbers)
            new = replace(old, dist=dist, family=describe(dist, old.scope))
            kind: Any = (
                "conditional" if parents_of(priors.free[name], priors.variables) else "prior"
            )
            found.append(
                PriorChange(self.nominal.fit, priors, NewPrior(name, old, new, None, kind))
            )
        return found

    def _graph(self, types: tuple[str, ...]) -> tuple[dict[str, Any], list[str], Any]:
        """An input for each constant, the terms that they enter, and the log ratio."""
        nominal, model = self.nominal, self.nominal.model
        self._inputs = {
            name: pt.tensor(dtype=dtype, shape=whole.site.constant.type.shape)
            for (name, whole), dtype in zip(self.wholes.items(), types, strict=True)
        }
        owners = {whole.owner for whole in self.wholes.values() if not whole.site.is_data}
        self._refuse_contradictions(owners)
        names = [
            name
            for name in term_names(nominal.fit)
            if name in owners or (self.data and self._reads([nominal.term(name)]))
        ]
        earlier = [c.log_ratio() for c in self.earlier] if self.data else []
        earlier = [ratio for ratio in earlier if self._reads([ratio])]
        shared = summed([*(nominal.term(name) for name in names if name not in owners), *earlier])
        cut, restore = stand_ins(model.free_RVs)
        try:
            after = rebuild(lower_dims(rebuild([shared], cut | self._replacements(""))), restore)
        except (TypeError, IndexError) as error:
            raise SensitivityError(f"{self.key!r} must hold whole numbers: {error}") from error
        for name in (name for name in names if name in owners):
            old, dist = nominal.priors.subject(name), self._prior(name, self._replacements(name))
            after.append(
                log_density_of(dist, old.value, nominal.priors.variables, name, old.family)
            )
        before = [shared, *(nominal.term(name) for name in names if name in owners)]
        return self._inputs, names, pt.sub(summed(after), summed(before))

    def _refuse_contradictions(self, owners: set[str]) -> None:
        nominal = self.nominal
        for name in owners & nominal.fit.missing.keys():
            raise SensitivityError(
                f"The trace has no draws of {name!r}: {nominal.fit.missing[name]}."
            )
        for dist in filter(is_random, nominal.constants.dists.values()):
            op = dist.owner.op
            sized = isinstance(op, RandomVariable) or "[size]" in (
                getattr(op, "extended_signature", "") or ""
            )
            if sized and self._reads([op.size_param(dist.owner)]):
                raise SensitivityError(
                    f"{self.key!r} sets the size of a variable, so it must stay."
                )
        for change in self.earlier:
            new = change.prior.new.dist.owner.inputs if isinstance(change, PriorChange) else []
            if not owners.isdisjoint(change.variables) or self._reads(new):
                raise SensitivityError(
                    f"An alternative gives {change.key!r} a new prior and also sets {self.key!r}, "
                    "which is a part of that prior. Write the number in the new distribution."
                )
            above = [i for name in change.rests_on for i in nominal.model[name].owner.inputs]
            if change.rests_on and (
                owners & change.rests_on or self._reads([change.log_ratio(), *above])
            ):
                raise SensitivityError(
                    f"{self.key!r} enters the nominal prior of {change.key!r}, so one alternative "
                    "cannot change both."
                )

    def _reads(self, graphs: Sequence[Variable]) -> bool:
        return not self.data.keys().isdisjoint(sources(graphs, stop=self.nominal.priors.variables))

    def _stand_in(self, name: str) -> Any:
        constant, plain = self.wholes[name].site.constant, self._inputs[name]
        return xtensor_from_tensor(plain, dims=constant.type.dims) if has_dims(constant) else plain

    def _replacements(self, variable: str) -> dict[Variable, Any]:
        """Data are replaced everywhere, and any other constant only in its own prior."""
        return {
            whole.site.constant: self._stand_in(name)
            for name, whole in self.wholes.items()
            if whole.site.is_data or whole.owner == variable
        }

    def _prior(self, name: str, replacements: Mapping[Variable, Variable]) -> Any:
        constants = self.nominal.constants
        dist = lower_dims(substitute([constants.dists[name]], replacements))
        return substitute(dist, constants.restore)[0]

    def _moves_an_edge(self) -> bool:
        """Whether a prior's edge has moved, and still leaves it some support."""
        for prior in self._priors:
            dist, new = prior.prior.new.dist, prior.comparison.new
            if is_random(dist) and support_edges(dist) and not prior.keeps_support:
                return new is None or bool(np.all(np.less(*new.support)))
        return False
