"""What a user passes as alternatives, read alike by every call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pymc_sensitivity.alternatives.change import Change
from pymc_sensitivity.alternatives.new_prior import EXAMPLE, read_new_prior
from pymc_sensitivity.alternatives.ordinary_edits import read_ordinary_edit
from pymc_sensitivity.alternatives.prior_change import PriorChange
from pymc_sensitivity.alternatives.second_fit import SecondFit, as_second_fit
from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.fit import Fit
from pymc_sensitivity.model.priors.catalogue import Priors

LAPLACE = "laplace"


@dataclass(frozen=True)
class Alternative:
    """Changes to the model, or else a second fit, or else the Laplace approximation."""

    name: str
    description: str
    changes: tuple[Change, ...] = ()
    second_fit: SecondFit | None = None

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
    priors, found = Priors(fit.model), dict[str, Alternative]()
    for name, item in _named(given):
        alternative = _read(fit, priors, item, laplace)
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


def _read(fit: Fit, priors: Priors, item: Any, laplace: bool) -> Alternative:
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
    changes = tuple(_change(fit, priors, key, value) for key, value in item.items())
    _refuse_overlap(changes)
    description = ", ".join(map(str, changes))
    return Alternative(description, description, changes)


def _change(fit: Fit, priors: Priors, key: Any, value: Any) -> Change:
    if isinstance(value, str):
        return read_ordinary_edit(fit, priors, key, value)
    return PriorChange(fit, priors, read_new_prior(fit, priors, key, value))


def _refuse_overlap(changes: tuple[Change, ...]) -> None:
    priors = [change.prior for change in changes if isinstance(change, PriorChange)]
    whole = {prior.variable for prior in priors if prior.position is None}
    if twice := [p for p in priors if p.position is not None and p.variable in whole]:
        raise SensitivityError(
            f"An alternative changes both {twice[0].variable!r} and {twice[0].key!r}. "
            "Give one distribution with an array of parameters."
        )
