"""Put numbers of another type into a distribution, such as a fraction for a whole number."""

from collections.abc import Mapping, Sequence
from typing import Any

from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_sensitivity.model.compat import inner_graph


def substitute(outputs: Sequence[Variable], replace: Mapping[Variable, Variable]) -> list[Any]:
    """Like `rebuild`, which fails where a symbolic distribution fixed its parameters' types."""
    new = dict(replace)
    for node in toposort(outputs, blockers=replace):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        if all(a is b for a, b in zip(inputs, node.inputs, strict=True)):
            continue
        if not isinstance(node.op, SymbolicRandomVariable):
            results = node.clone_with_new_inputs(inputs, strict=False).outputs
        elif node.op.inline_logprob and [i.type for i in inputs] != [i.type for i in node.inputs]:
            graph = inner_graph(node.op)
            results = substitute(graph.outputs, dict(zip(graph.inputs, inputs, strict=True)))
        else:  # Its density and its transform read the node's inputs, and not the graph inside.
            results = Apply(node.op, inputs, [output.type() for output in node.outputs]).outputs
        for old, result in zip(node.outputs, results, strict=True):
            new.setdefault(old, result)
    return [new.get(output, output) for output in outputs]
