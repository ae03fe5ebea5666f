"""Whether each Potential is a prior, a likelihood or a constraint."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.basic import Alloc
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.compat import XIndex
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.fit.align import model_shape
from pymc_sensitivity.model.graph import sources
from pymc_sensitivity.model.operations import (
    INDEXING,
    SCATTERS,
    SHAPES,
    VIEWS,
    WRAPPERS,
    is_custom_op,
    made_by,
    unwrap,
)
from pymc_sensitivity.results.names import not_among

Role = Literal["prior", "likelihood", "constraint"]
#: The roles that the user gave, by name.
Roles = Mapping[str, Role] | None


@dataclass(frozen=True)
class Potential:
    """A Potential, and what it is taken for."""

    variable: Variable
    role: Role
    #: What the role was guessed from, if it is in doubt.
    guess: str = ""

    @property
    def name(self) -> str:
        return str(self.variable.name)

    @property
    def note(self) -> str:
        if not self.guess:
            return ""
        other = "likelihood" if self.role == "prior" else "prior"
        return (
            f"taken for a {self.role}, as {self.guess}; if it is a {other}, pass "
            f"potentials={{{self.name!r}: {other!r}}}"
        )

    @property
    def omission(self) -> str:
        """Why a result lists it as not assessed. Empty for a prior, and for a sure likelihood."""
        if self.role == "constraint":
            return "it is a constraint, which only rules values out and so has no strength to edit"
        return self.note if self.role == "likelihood" else ""


def potentials_of(model: pm.Model, roles: Roles = None) -> dict[str, Potential]:
    """Every Potential, by name."""
    found = {str(variable.name): variable for variable in model.potentials}
    roles = {} if roles is None else roles
    if not isinstance(roles, Mapping):
        raise SensitivityError('potentials maps names to roles, as in {"penalty": "prior"}.')
    for name, role in roles.items():
        if name not in found:
            raise SensitivityError(f"potentials: {not_among(str(name), list(found))}")
        if not isinstance(role, str) or role not in get_args(Role):
            raise SensitivityError(
                f"potentials[{name!r}] is {role!r}. Use one of {get_args(Role)}."
            )
    return {
        name: Potential(variable, roles[name]) if name in roles else _guessed(model, variable)
        for name, variable in found.items()
    }


def _guessed(model: pm.Model, potential: Variable) -> Potential:
    read = sources([potential], stop=set(model.basic_RVs))
    if not set(model.observed_RVs).isdisjoint(read):
        return Potential(potential, "likelihood")
    if _is_constraint(potential):
        return Potential(potential, "constraint")
    shapes = list(_data_shapes(potential, set(model.free_RVs)))
    if not shapes:
        return Potential(potential, "prior")
    if None in shapes:
        return Potential(potential, "likelihood", "an operation of your own may hold data")
    lengths = {n for v in model.free_RVs if v in read for n in model_shape(model, v)} | {1}
    if model.observed_RVs and all(lengths.issuperset(shape or ()) for shape in shapes):
        return Potential(potential, "prior", "its arrays are shaped like its parameters")
    return Potential(potential, "likelihood", "it reads an array that may be data")


def _is_constraint(term: Variable) -> bool:
    """Whether a term has one finite value, and is otherwise minus infinity."""
    term = unwrap(term, (*WRAPPERS, *VIEWS, Sum))
    if made_by(term, ps.Log):
        inner = term.owner.inputs[0]
        return "bool" in (inner.type.dtype, unwrap(inner).type.dtype)
    if made_by(term, ps.Add):
        return all(map(_is_constraint, term.owner.inputs))
    if made_by(term, ps.Switch):
        allowed = [branch for branch in term.owner.inputs[1:] if not _rules_out(branch)]
        return len(allowed) < 2 and all(map(_is_constraint, allowed))
    return (value := constant_value(term)) is not None and np.unique(value).size == 1


def _rules_out(term: Variable) -> bool:
    return (value := constant_value(term)) is not None and bool(np.isneginf(value).all())


def _data_shapes(potential: Variable, free: set[Variable]) -> Iterator[tuple[int, ...] | None]:
    """The shape of each array of numbers that is read, and None for a user's own operation.

    Arrays that only index do not count, so that a smoothness penalty is a prior.
    """
    seen, stack = set(), list[Any]([potential])
    while stack:
        variable = stack.pop()
        if variable in seen or variable in free:
            continue
        seen.add(variable)
        if isinstance(variable, Constant | SharedVariable) and hasattr(variable.type, "ndim"):
            value: Any = constant_value(variable)
            if np.unique(value).size > 1:
                yield np.shape(value)
        elif (node := variable.owner) is not None and not made_by(variable, *SHAPES):
            if is_custom_op(node.op):
                yield None
            elif made_by(variable, *INDEXING, XIndex, Alloc, Reshape):
                stack.append(node.inputs[0])
            elif made_by(variable, *SCATTERS):
                stack.extend(node.inputs[:2])
            else:
                stack.extend(node.inputs)
