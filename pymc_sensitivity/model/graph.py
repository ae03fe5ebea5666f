"""Cheap walks over PyTensor graphs. They never change or needlessly copy the user's variables."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import wraps
from operator import is_
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.type import RandomType

from pymc_sensitivity.model.compat import xtensor_from_tensor
from pymc_sensitivity.model.operations import unwrap, value_inputs

P = ParamSpec("P")
T = TypeVar("T")
#: Given a node, what to put in place of its outputs, or None to keep them.
Rule = Callable[[Apply], Sequence[Variable] | None]


def scalar_constant(x: Variable) -> float | None:
    """The number that a variable plainly holds throughout, if it does."""
    x = unwrap(x)
    return float(x.data.item()) if isinstance(x, Constant) and np.size(x.data) == 1 else None


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """Build graphs without recording a stack trace on each variable, a fifth of the work."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with pytensor.config.change_flags(traceback__limit=0):
            return function(*args, **kwargs)

    return call


def rebuild(
    outputs: Sequence[Variable], replace: Mapping[Variable, Variable], rule: Rule | None = None
) -> list[Any]:
    """Substitute variables and apply a rule, in one pass that stops at the substituted ones."""
    new = dict(replace)
    for node in toposort(outputs, blockers=replace):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        built = node if all(map(is_, inputs, node.inputs)) else _with_inputs(node, inputs)
        results = (rule(built) if rule else None) or built.outputs
        for old, result in zip(node.outputs, results, strict=True):
            new.setdefault(old, result)
    return [new.get(output, output) for output in outputs]


def _with_inputs(node: Apply, inputs: list[Variable]) -> Apply:
    """A copy of a node. The commonest are made directly, which is quicker."""
    common = isinstance(node.op, (Elemwise, DimShuffle, CAReduce))
    if not common or any(a.type != b.type for a, b in zip(inputs, node.inputs, strict=True)):
        return node.clone_with_new_inputs(inputs, strict=False)
    outputs = [type(old)(old.type, None, name=old.name) for old in node.outputs]
    for new, old in zip(outputs, node.outputs, strict=True):
        vars(new.tag).update(vars(old.tag))
    return Apply(node.op, inputs, outputs)


def is_random(variable: Variable) -> bool:
    """Whether a variable is the direct result of a random draw."""
    node = variable.owner
    if node is None:
        return False
    # A random walk or a censored variable leaves the generator to the distributions inside it.
    compound = isinstance(node.op, SymbolicRandomVariable)
    return compound or any(isinstance(i.type, RandomType) for i in node.inputs)


def sources(outputs: Iterable[Variable], stop: Collection[Variable] = ()) -> list[Any]:
    """The random variables, roots and `stop` variables whose values (not shapes) are read."""
    found, seen, stack = [], set(), list(outputs)
    while stack:
        variable = stack.pop()
        if variable in seen:
            continue
        seen.add(variable)
        if variable in stop or variable.owner is None or is_random(variable):
            found.append(variable)
        else:
            stack.extend(value_inputs(variable))
    return found


def has_dims(variable: Variable) -> bool:
    """Whether a variable comes from `pymc.dims`, and so has named axes."""
    return hasattr(variable.type, "dims")


def as_plain(variable: Variable) -> pt.TensorVariable:
    """An ordinary tensor with the same values."""
    return variable.values if has_dims(variable) else pt.as_tensor(variable)  # type: ignore[attr-defined]


def placeholder(variable: Variable) -> tuple[Any, Any]:
    """A new ordinary input, and the same input in a form that can stand in for the variable."""
    if not has_dims(variable):
        plain = variable.type(name=variable.name)
        return plain, plain
    plain = as_plain(variable).type(name=variable.name)
    return plain, xtensor_from_tensor(plain, dims=variable.type.dims)


def stand_ins(
    variables: Iterable[Variable],
) -> tuple[dict[Variable, Variable], dict[Variable, Variable]]:
    """Replacements that cut a graph at some variables, and those that join it to them again."""
    pairs = {variable: placeholder(variable) for variable in variables}
    cut = {variable: stand_in for variable, (_, stand_in) in pairs.items()}
    return cut, {plain: as_plain(variable) for variable, (plain, _) in pairs.items()}


def detach(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """Cut a graph loose at its inputs, and lower any named axes to ordinary operations."""
    pairs = [(v, v) if _is_loose(v) else placeholder(v) for v in inputs]
    replace = {old: stand_in for old, (_, stand_in) in zip(inputs, pairs, strict=True)}
    cut = rebuild([as_plain(output) for output in outputs], replace)
    return [plain for plain, _ in pairs], lower_dims(cut)


def _is_loose(variable: Variable) -> bool:
    """Whether a variable is an ordinary input already, so that no graph need be copied for it."""
    return type(variable) is pt.TensorVariable and variable.owner is None


def lower_dims(outputs: list[Variable]) -> list[Variable]:
    """Replace operations on named axes with ordinary ones."""
    if not any(has_dims(variable) for variable in ancestors(outputs)):
        return outputs
    # Rewriting works in place, and parts of the graph may belong to the user's model.
    copies = rebuild(outputs, {}, lambda node: node.clone().outputs)
    lowered: Any = rewrite_graph(copies, include=("lower_xtensor",), clone=False)
    return list(lowered)
