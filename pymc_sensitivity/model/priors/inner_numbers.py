"""The fixed numbers inside an expression of random parents, as in `2 * tau + 0.1`."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import Elemwise

from pymc_sensitivity.model.compat import Cholesky
from pymc_sensitivity.model.evaluate import constant_value
from pymc_sensitivity.model.graph import scalar_constant, sources
from pymc_sensitivity.model.operations import (
    COMPARISONS,
    JOINS,
    POWERS,
    PRODUCTS,
    SCATTERS,
    SOLVES,
    SUMS,
    VIEWS,
    WRAPPERS,
    made_by,
    unwrap,
    value_inputs,
)
from pymc_sensitivity.model.priors.linearity import is_linear
from pymc_sensitivity.stats.arrays import Floats
from pymc_sensitivity.stats.thresholds import MOST_JITTER

_PRODUCTS = (*PRODUCTS, *SOLVES, *POWERS, Cholesky, ps.Neg, ps.TrueDiv)
_LIMITS = (*COMPARISONS, ps.Clip, type(ps.maximum), type(ps.minimum))
_SEEN_THROUGH = (*VIEWS, *WRAPPERS)


class Role(StrEnum):
    FACTOR = "factor"
    DIVISOR = "divisor"
    OFFSET = "offset"
    POWER = "power"
    LIMIT = "limit"
    VALUE = "value"


@dataclass(frozen=True, eq=False)
class Number:
    """A number, or an array of them, and where it stands."""

    constant: Variable
    value: Floats
    role: Role
    #: Whether it is in the sum or the product that makes the whole expression.
    outermost: bool
    #: The parents that it is added to or multiplied with, and that the prior reads only there.
    partners: tuple[Variable, ...] = ()
    #: Whether it is jitter or a part of a formula, such as the 1 in `1 - p`, and so no belief.
    is_formula: bool = False

    @property
    def scales(self) -> bool:
        return self.role in (Role.FACTOR, Role.DIVISOR)

    @property
    def single(self) -> float | None:
        """The one number that it holds, apart from zeros."""
        distinct = np.unique(self.value[self.value != 0])
        return float(distinct[0]) if distinct.size == 1 else None


def has_correlations(value: Floats) -> bool:
    """Whether it looks like a covariance, its inverse or its Cholesky factor, and not diagonal."""
    if value.ndim < 2 or value.shape[-1] != value.shape[-2] or not np.tril(value, -1).any():
        return False
    if np.unique(value[value != 0]).size < 2 or value.diagonal(0, -2, -1).min() <= 0:
        return False
    return not np.triu(value, 1).any() or np.allclose(value, value.mT)


def is_fixed(expression: Variable) -> bool:
    """Whether it can be computed without the parents, and without their shapes."""
    roots = (*sources([expression]), *graph_inputs([expression]))
    return all(isinstance(v, Constant | SharedVariable) for v in roots)


def inner_numbers(
    expression: Variable, beside: Sequence[Variable], is_location: bool
) -> Iterator[Number]:
    """Outermost first, for an expression whose parents are inputs, in a prior with others `beside`.

    An array is taken for data if it is in a location, or multiplies an array of parents and is no
    covariance. What is done to a nonlinear function of data and parents is a kernel's own formula.
    """
    varying, kernels = _dependence(expression)
    root = _bare(expression)
    # A node is on the spine if only sums and products with scalars lead to it.
    queue, seen = deque([(expression, True, False)]), set()
    while queue:
        start, on_spine, in_divisor = queue.popleft()
        group = _bare(start)
        if group in seen or (group in varying and group.owner is None):
            continue
        seen.add(group)
        parts = _parts(group, varying) if group in varying else [(start, Role.FACTOR)]
        free = [(part, role) for part, role in parts if _bare(part) in varying]
        wide = sum(not all(getattr(part.type, "broadcastable", ())) for part, _ in free)
        passes = made_by(group, *SUMS) or (_is_product(group) and wide < 2)
        queue += [(part, on_spine and passes, role is Role.DIVISOR) for part, role in free]
        if group in kernels and not on_spine:
            continue
        for part, role in (pair for pair in parts if pair not in free):
            if (constant := _computable(_bare(part))) is None:
                continue
            value = np.asarray(constant_value(constant), float)
            is_array, is_picked = np.unique(_diagonal(value)).size > 1, part in varying
            is_belief = (
                on_spine
                if has_correlations(value)
                else not is_location and (role is Role.OFFSET or (group is root and not wide))
            )
            if is_picked:  # By a discrete parent.
                yield Number(constant, value, role, outermost=False)
            elif is_belief or not is_array:
                partners = _partners([expression, *beside], group, [p for p, _ in free], varying)
                is_formula = not is_array and _is_formula(value, role, group, in_divisor)
                yield Number(constant, value, role, group is root, partners, is_formula)


def _bare(variable: Variable) -> Any:
    """Before it was indexed or reshaped, and before any jitter was added to a matrix."""
    variable = unwrap(variable, _SEEN_THROUGH)
    if made_by(variable, ps.Add) and variable.type.ndim > 1 and not is_fixed(variable):
        terms = [term for term in variable.owner.inputs if not _is_jitter(term)]
        return _bare(terms[0]) if len(terms) == 1 else variable
    return variable


def _is_jitter(term: Variable) -> bool:
    if not all(isinstance(v, Constant | SharedVariable) for v in sources([term])):
        return False
    fixed = _computable(unwrap(term))
    return fixed is not None and bool(np.all(np.abs(constant_value(fixed)) <= MOST_JITTER))  # type: ignore[arg-type]


def _computable(fixed: Variable) -> Variable | None:
    """Of one that takes its shape from the parents, as `0.1 * eye(len(K))` does, its factor."""
    if is_fixed(fixed):
        return fixed
    factors = map(unwrap, fixed.owner.inputs) if made_by(fixed, ps.Mul) else ()  # type: ignore[union-attr]
    return next(filter(is_fixed, factors), None)


def _dependence(expression: Variable) -> tuple[set[Variable], set[Variable]]:
    """What depends on the parents, and what does so nonlinearly and also reads data."""
    roots = sources([expression])
    varying = {v for v in roots if not isinstance(v, Constant | SharedVariable)}
    with_data = {v for v in roots if v not in varying and _is_array(v)}
    bent: set[Variable] = set()
    for node in toposort([expression]):
        read = value_inputs(node.outputs[0])
        used = [at for at, v in enumerate(node.inputs) if v in varying and v in read]
        if used:
            varying.update(node.outputs)
        if not bent.isdisjoint(read) or (used and not is_linear(node, used)):
            bent.update(node.outputs)
        is_range = node.outputs[0] not in varying and _is_array(node.outputs[0])
        if is_range or not with_data.isdisjoint(_operands(node.outputs[0])):
            with_data.update(node.outputs)
    return varying, bent & with_data


def _is_array(fixed: Variable) -> bool:
    return not all(getattr(unwrap(fixed).type, "broadcastable", ()))


def _operands(variable: Variable) -> list[Any]:
    """The inputs that enter as numbers, and not as indices, axes or sizes."""
    inputs = value_inputs(variable)
    if made_by(variable, *SCATTERS):
        return inputs[:2]
    if made_by(variable, Join):
        return [v for v in inputs if v.type.ndim]
    return inputs[:1] if made_by(variable, *VIEWS) else inputs


def _is_product(variable: Variable) -> bool:
    if made_by(variable, ps.Pow):
        return scalar_constant(variable.owner.inputs[1]) in (-1, -0.5, 0.5, 2)
    return made_by(variable, *_PRODUCTS)


def _parts(group: Variable, varying: set[Variable]) -> list[tuple[Variable, Role]]:
    """The terms of a sum or the factors of a product, however nested; or else the operands."""
    is_sum, is_product = made_by(group, *SUMS), _is_product(group)
    if not (is_sum or is_product):
        role = Role.LIMIT if made_by(group, *_LIMITS) else Role.VALUE
        roles = {1: Role.POWER} if made_by(group, ps.Pow) else {}
        is_plain = isinstance(group.owner.op, Elemwise) or made_by(group, *JOINS)
        operands = enumerate(_operands(group))
        return [(v, roles.get(at, role)) for at, v in operands if is_plain or v in varying]
    parts, nested, seen = [], deque([group]), set()
    while nested:
        whole = nested.popleft()
        for at, part in enumerate(whole.owner.inputs[: 1 if made_by(whole, *POWERS) else None]):
            inner = _bare(part)
            divides = at == 1 and made_by(whole, ps.TrueDiv)
            if inner not in varying or not (
                made_by(inner, *SUMS) if is_sum else _is_product(inner)
            ):
                role = Role.DIVISOR if divides or made_by(whole, ps.Reciprocal) else Role.FACTOR
                parts.append((part, Role.OFFSET if is_sum else role))
            elif inner not in seen:
                seen.add(inner)
                nested.append(inner)
    return parts


def _partners(
    prior: list[Variable], group: Variable, parts: list[Variable], varying: set[Variable]
) -> tuple[Variable, ...]:
    if not (made_by(group, *SUMS) or _is_product(group)):
        return ()
    parents = {part: _in_other_units(part, varying) for part in parts}
    # A parent in two of the parts, as in `p * (1 - p)`, cannot stand in for the number.
    others = [part for part, parent in parents.items() if parent.owner is not None]
    elsewhere = sources([*prior, *others], stop={group})
    return tuple(v for v in parents.values() if v.owner is None and v not in elsewhere)


def _in_other_units(part: Variable, varying: set[Variable]) -> Variable:
    """What it was before single numbers shifted and scaled it."""
    while made_by(part := _bare(part), *SUMS, ps.Mul, ps.TrueDiv, ps.Neg):
        unlike_numbers = [v for v in part.owner.inputs if v in varying or _is_array(v)]
        if len(unlike_numbers) > 1:
            break
        [part] = unlike_numbers
    return part


def _diagonal(value: Floats) -> Floats:
    """That of a diagonal matrix; any other array as it is."""
    if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
        return value
    diagonal = value.diagonal(0, -2, -1)
    return diagonal if np.count_nonzero(diagonal) == np.count_nonzero(value) else value


def _is_formula(value: Floats, role: Role, group: Variable, in_divisor: bool) -> bool:
    size = np.abs(value).max(initial=0)
    if role is Role.POWER:
        return bool(2 * size % 1 == 0)
    if role is Role.OFFSET and size == 1:  # As in 1 - p and 1 / (1 + x), but not 1 + nu.
        return in_divisor or made_by(group, ps.Sub)
    if role in (Role.OFFSET, Role.LIMIT) and size <= MOST_JITTER:
        return True
    return size in (0, np.inf) or (size == 1 and not made_by(group, ps.Switch))
