"""How a variable flows through the rest of a model: which operations are linear in it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Sum

from pymc_sensitivity.model.graph import has_dims, is_random
from pymc_sensitivity.model.operations import (
    JOINS,
    PRODUCTS,
    SOLVES,
    SUMS,
    VIEWS,
    Types,
    made_by,
    operation,
    value_inputs,
)


def distribution_inputs(variable: Variable, variables: Collection[Variable]) -> Iterator[Variable]:
    """The parameters of one of the model's random `variables`, and of its components."""
    assert variable.owner is not None
    for tensor in variable.owner.inputs:
        if tensor not in variables and is_random(tensor):
            yield from distribution_inputs(tensor, variables)
        elif isinstance(tensor.type, TensorType) or has_dims(tensor):
            yield tensor


class Flow:
    """The uses of every variable on the way to some outputs."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        self.outputs = set(outputs)
        self._clients: dict[Variable, list[Apply]] = defaultdict(list)
        self._order: dict[Apply, int] = {}
        for position, node in enumerate(toposort(outputs)):
            self._order[node] = position
            for variable in dict.fromkeys(value_inputs(node.outputs[0])):
                self._clients[variable].append(node)

    def clients(self, variable: Variable) -> list[Apply]:
        """The nodes that read a variable's value."""
        return self._clients.get(variable, [])

    def downstream(self, variable: Variable) -> list[Apply]:
        """Every node that depends on a variable's value, in order."""
        found, stack = set(), [variable]
        while stack:
            for node in self.clients(stack.pop()):
                if node not in found:
                    found.add(node)
                    stack.extend(node.outputs)
        return sorted(found, key=self._order.__getitem__)

    def linear_ends(
        self, variable: Variable, through: Types = ()
    ) -> tuple[list[Variable], list[Variable]]:
        """Where a variable's linear uses end: before another operation, and at an output.

        The operations in `through` are passed as if they were linear.
        """
        linear, dependent = {variable: None}, {variable}
        for node in self.downstream(variable):
            used = [position for position, v in enumerate(node.inputs) if v in dependent]
            passes = is_linear(node, used) or made_by(node.outputs[0], *through)
            if passes and all(node.inputs[i] in linear for i in used):
                linear.update(dict.fromkeys(node.outputs))
            dependent.update(node.outputs)
        bent = [v for v in linear if any(n.outputs[0] not in linear for n in self.clients(v))]
        return bent, [v for v in linear if v in self.outputs]


def is_linear(node: Apply, positions: Iterable[int]) -> bool:
    """Whether a node is an affine function of the inputs at these positions together."""
    op, used = operation(node.outputs[0]), list(positions)
    if isinstance(op, (*SUMS, *JOINS, ps.Second)):
        return True
    if isinstance(op, ps.Switch):
        return 0 not in used
    if isinstance(op, PRODUCTS):
        return len(used) == 1
    if isinstance(op, SOLVES):
        return used == [1]
    if isinstance(op, CumOp):
        return op.mode == "add"
    return used == [0] and isinstance(op, (*VIEWS, ps.Neg, ps.TrueDiv, Sum))
