"""What differs between PyMC 5 and PyMC 6."""

from typing import Any


def inner_graph(op: Any) -> Any:
    """The graph inside an operation, in a form that can be rebuilt. PyTensor 3 freezes it."""
    return op.fgraph.unfreeze() if hasattr(op.fgraph, "unfreeze") else op.fgraph
