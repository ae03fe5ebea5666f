"""What a user passes as alternatives, read alike by every call."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pytensor.graph.basic import Variable

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.marginal_change import MarginalChange, refuse_shared_priors
from pymc_sensitivity.alternatives.new_likelihood import NewLikelihood
from pymc_sensitivity.alternatives.new_potential import NewPotential
from pymc_sensitivity.alternatives.new_prior import EXAMPLE, read_new_prior
from pymc_sensitivity.alternatives.nominal import Nominal
from pymc_sensitivity.alternatives.ordinary_edits import read_ordinary_edit
from pymc_sensitivity.alternatives.prior_change import PriorChange
from pymc_sensitivity.alternatives.second_fit import SecondFit, as_second_fit
from pymc_sensitivity.alternatives.term_weights import read_weights
from pymc_sensitivity.alternatives.value_change import Constant, find_constant, read_values
from pymc_sensitivity.alternatives.whole_edits import STRENGTHS, whole_edits
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.fit.draws import ALL
from pymc_sensitivity.model.priors.rules.dispatch import support_axes
from pymc_sensitivity.model.quantities import Quantities
from pymc_sensitivity.results.names import match_names, not_among
from pymc_sensitivity.results.selection import owner_of
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.doubts import Cause, Doubt

LAPLACE = "laplace"
_REPLACED_PREDICTION = "the prediction is drawn from a distribution that the alternative replaces"
_OLD_FAMILY = (
    "the new effect is drawn from the family that the alternative replaces: put it in the model, "
    "and name it in the alternative too"
)


@dataclass(frozen=True)
class Alternative:
    """Changes to the model, or else a second fit, or else the Laplace approximation."""

    name: str
    description: str
    changes: tuple[Change, ...] = ()
    second_fit: SecondFit | None = None

    @classmethod
    def of(cls, changes: Sequence[Change]) -> Self:
        description = ", ".join(map(str, changes))
        return cls(description, description, tuple(changes))

    @property
    def data(self) -> dict[Variable, Floats]:
        """The `pm.Data` that it sets."""
        return {data: value for change in self.changes for data, value in change.data.items()}

    def quantities_at(self, quantities: Quantities, fit: Fit, nominal: bool = False) -> Floats:
        """The quantities at the new data, for the `nominal` draws or for others."""
        values = quantities.values if nominal else quantities.redrawn(fit)
        if not (read := {d: x for d, x in self.data.items() if quantities.reads(d).any()}):
            return values
        for data, value in read.items():
            if "float" not in data.type.dtype and (value % 1).any():
                raise SensitivityError(
                    f"Some quantities read {data.name!r}, which holds whole numbers. Declare it "
                    "with floats, such as 2.0, to give it a fraction."
                )
        new = {str(d.name): np.broadcast_to(x, (fit.n_rows, *x.shape)) for d, x in read.items()}
        reading = np.any([quantities.reads(data) for data in read], axis=0)
        return np.where(reading, quantities.redrawn(fit.with_values(new, ALL)), values)

    def prediction_doubt(self, quantities: Quantities) -> Doubt:
        """About predictions that were drawn from a distribution which it replaces."""
        likelihoods = [change.key for change in self.changes if isinstance(change, NewLikelihood)]
        families = [n for c in self.changes if c.replaced != "value" for n in c.variables]
        text = np.select(
            [
                quantities.drawn_from([*self.variables, *likelihoods]),
                quantities.imitating(families),
            ],
            [_REPLACED_PREDICTION, _OLD_FAMILY],
            "",
        )
        return Doubt(Cause.NOT_COMPUTED, text.astype(object))

    @property
    def variables(self) -> tuple[str, ...]:
        """Those whose prior is changed."""
        return tuple(dict.fromkeys(name for change in self.changes for name in change.variables))

    @property
    def unnormalised(self) -> str:
        """Why it has no Bayes factor; empty if it has one."""
        if not self.changes:
            return "it is not a change to the model"
        return next(filter(None, (change.unnormalised for change in self.changes)), "")


def read_alternatives(fit: Fit, given: Any, *, laplace: bool = False) -> list[Alternative]:
    """One alternative, a list of them, or a mapping from names to them."""
    nominal, found = Nominal(fit), dict[str, Alternative]()
    for name, item in _named(given):
        alternative = _read(nominal, item, laplace)
        name = name or alternative.name
        if name in found:
            name = f"{name} #{len(found) + 1}"
        found[name] = replace(alternative, name=name)
    return list(found.values())


def _named(given: Any) -> list[tuple[str, Any]]:
    if given is None or isinstance(given, str) or as_second_fit(given) is not None:
        return [("", given)]
    if isinstance(given, Sequence) and given:
        return [("", item) for item in given]
    if isinstance(given, Mapping) and given and all(map(_is_whole, given.values())):
        return [(str(name), item) for name, item in given.items()]
    return [("", given)]


def _is_whole(item: Any) -> bool:
    if isinstance(item, str):
        return item == LAPLACE
    return isinstance(item, Mapping) or as_second_fit(item) is not None


def _read(nominal: Nominal, item: Any, laplace: bool) -> Alternative:
    if (second := as_second_fit(item)) is not None:
        if second.model is None:
            return Alternative("second trace", "a second trace", second_fit=second)
        return Alternative("second model", "a second model, with its own trace", second_fit=second)
    if laplace and isinstance(item, str) and item == LAPLACE:
        about = "the Gaussian approximation at the mode of the unconstrained posterior"
        return Alternative(LAPLACE, about)
    if not (isinstance(item, Mapping) and item):
        others = f'a second fit as (trace, model), or "{LAPLACE}"' if laplace else "a second fit"
        raise SensitivityError(
            f"An alternative maps variables to new priors, as in {EXAMPLE}, or is {others}; not "
            f"{item!r:.60}. Give one, a list of them, or a dict from your own names to them."
        )
    return Alternative.of(_changes(nominal, _entries(item)))


def _entries(item: Mapping[Any, Any]) -> dict[str, Any]:
    """A tuple of names gives them all one value."""
    entries = {}
    for names, value in item.items():
        for key in names if isinstance(names, tuple) and names else [names]:
            if not isinstance(key, str):
                raise SensitivityError(
                    f"An alternative's keys are names, as in {EXAMPLE}, not {key!r:.60}."
                )
            if key in entries:
                raise SensitivityError(f"An alternative names {key!r} twice.")
            entries[key] = value
    return entries


def _changes(nominal: Nominal, entries: dict[str, Any]) -> list[Change]:
    """Terms are first replaced, then weighted, and then the values in them are set."""
    model, changes = nominal.model, list[Change]()
    terms = {v.name for v in (*model.observed_RVs, *model.potentials)}
    weights, values = defaultdict[str, dict[str, Any]](dict), dict[Constant, Any]()
    for key, value in entries.items():
        name = key if key in model.named_vars else owner_of(key, model.named_vars)
        if name is not None and key != name and not key.startswith(f"{name}["):
            name = None  # Such as "tau.sigma[0]".
        if name is None or model[name] in model.data_vars:
            if isinstance(value, str) and find_constant(nominal, key) is None:
                changes.append(_change(nominal, key, key, value))  # A row with a label of its own.
            else:
                values[_constant(nominal, key)] = value
        elif key in nominal.priors.potentials and isinstance(value, str):
            match_names([value], list(STRENGTHS), argument=f"alternatives[{key!r}]")
            weights[name][key] = STRENGTHS[value]
        elif name not in terms:
            changes.append(_change(nominal, name, key, value))
        elif key != name or not (isinstance(value, Variable) or callable(value)):
            weights[name][key] = value
        else:
            kind = NewPotential if model[name] in model.potentials else NewLikelihood
            changes.append(kind(nominal, name, value, changes))
    _refuse_overlap(changes)
    for name, own in weights.items():
        changes.append(read_weights(nominal, name, own, changes))
    return [*changes, read_values(nominal, values, changes)] if values else changes


def _constant(nominal: Nominal, key: str) -> Constant:
    if (constant := find_constant(nominal, key)) is None:
        names = [*nominal.model.named_vars, *(h.name for h in nominal.constants.hyperparameters)]
        raise SensitivityError(f"alternatives: {not_among(key, list(dict.fromkeys(names)))}")
    return constant


def _change(nominal: Nominal, name: str, key: str, value: Any) -> Change:
    fit, priors = nominal.fit, nominal.priors
    if isinstance(value, str):
        return _named_edit(nominal, key, value)
    if name not in priors.free or (key != name and support_axes(priors.subject(name).dist)):
        return MarginalChange(nominal, name, key, value)
    return PriorChange(fit, priors, read_new_prior(fit, priors, key, value))


def _named_edit(nominal: Nominal, key: str, edit: str) -> Change:
    whole = whole_edits(nominal, key).changes if key in nominal.priors.free else {}
    if edit in whole:
        return whole[edit]
    try:
        return read_ordinary_edit(nominal.fit, nominal.priors, key, edit)
    except SensitivityError as error:
        if not whole:
            raise
        raise SensitivityError(f"{error} The edits of its constants are {list(whole)}.") from None


def _refuse_overlap(changes: Sequence[Change]) -> None:
    keys = {change.key for change in changes}
    for change in changes:
        for name in keys.intersection(change.variables) - {change.key}:
            raise SensitivityError(
                f"An alternative changes both {name!r} and {change.key!r}. "
                "Give one distribution with an array of parameters."
            )
    refuse_shared_priors(changes)
