"""Every private name that is taken from PyMC or PyTensor, and all that differs between versions."""

import warnings
from importlib import import_module
from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions import transforms
from pymc.distributions.mixture import MixtureTransformWarning
from pymc.distributions.mixture import _HurdleRV as HurdleRV
from pymc.distributions.multivariate import _LKJCholeskyCovRV as LKJCholeskyCovRV
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logcdf as dispatch_logcdf
from pymc.logprob.abstract import _logprob as dispatch_logprob
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import subtensor
from pytensor.tensor.blockwise import Blockwise

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "xtensor module is experimental")  # In PyTensor 2.
    from pytensor.xtensor.basic import TensorFromXTensor, XTensorFromTensor, xtensor_from_tensor
    from pytensor.xtensor.indexing import Index as XIndex
    from pytensor.xtensor.math import Dot as XDot
    from pytensor.xtensor.vectorization import XBlockwise, XElemwise

if pytensor.__version__.startswith("2."):
    from pytensor.tensor.nlinalg import KroneckerProduct, MatrixInverse
    from pytensor.tensor.slinalg import Cholesky, CholeskySolve, Solve, SolveTriangular
else:
    from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
    from pytensor.tensor.linalg.inverse import MatrixInverse
    from pytensor.tensor.linalg.products import KroneckerProduct
    from pytensor.tensor.linalg.solvers.general import Solve
    from pytensor.tensor.linalg.solvers.psd import CholeskySolve
    from pytensor.tensor.linalg.solvers.triangular import SolveTriangular

try:
    from pytensor.conditional.op import IfElse
except ModuleNotFoundError:  # Before PyTensor 3.4.
    from pytensor.ifelse import IfElse  # type: ignore[no-redef]

# PyTensor 3 merged the operations for one vector of indices into the general ones.
AdvancedSubtensor1: Any = getattr(subtensor, "AdvancedSubtensor1", subtensor.AdvancedSubtensor)
AdvancedIncSubtensor1: Any = getattr(
    subtensor, "AdvancedIncSubtensor1", subtensor.AdvancedIncSubtensor
)

__all__ = [
    "AdvancedIncSubtensor1",
    "AdvancedSubtensor1",
    "Cholesky",
    "CholeskySolve",
    "HurdleRV",
    "IfElse",
    "KroneckerProduct",
    "LKJCholeskyCovRV",
    "MatrixInverse",
    "Solve",
    "SolveTriangular",
    "TensorFromXTensor",
    "XBlockwise",
    "XDot",
    "XElemwise",
    "XIndex",
    "XTensorFromTensor",
    "core_node",
    "default_transform",
    "dispatch_logcdf",
    "dispatch_logprob",
    "draw_shape",
    "inner_graph",
    "is_marginalised",
    "print_name",
    "transform_type",
    "vectorize_node",
    "xtensor_from_tensor",
]


def inner_graph(op: Any) -> Any:
    """The graph inside an operation, in a form that can be rebuilt. PyTensor 3 freezes it."""
    return op.fgraph.unfreeze() if hasattr(op.fgraph, "unfreeze") else op.fgraph


def default_transform(dist: Variable) -> Any:
    """The transform that PyMC gives a distribution unless it is told otherwise, or None."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MixtureTransformWarning)
        return _default_transform(dist.owner.op, dist)


def transform_type(transform: Any) -> type:
    """The type of a transform; for one of `pymc.dims`, that of its ordinary twin."""
    kind = type(transform)
    # Not imported, because importing `pymc.dims` warns in PyMC 5.
    if kind.__module__ == "pymc.dims.distributions.transforms":
        return getattr(transforms, kind.__name__, kind)
    return kind


def is_marginalised(op: Any) -> bool:
    """Whether pymc-extras made it, for all that depend on a variable which it has summed out."""
    return any(
        kind.__name__ == "MarginalRV" and kind.__module__.startswith("pymc_extras.")
        for kind in type(op).__mro__
    )


def print_name(op: Any) -> str:
    """What PyMC calls an operation when it prints a model."""
    return str(getattr(op, "_print_name", [type(op).__name__])[0])


def draw_shape(node: Apply) -> tuple[Any, ...]:
    """The lengths of a `RandomVariable`'s result, as expressions that draw nothing."""
    params = [pt.as_tensor(param) for param in node.op.dist_params(node)]
    return tuple(node.op._infer_shape(node.op.size_param(node), params))


def core_node(node: Apply) -> Apply:
    """What a `Blockwise` node applies to each element of its batch."""
    core: Apply = node.op._create_dummy_core_node(node.inputs)
    return core


def vectorize_node(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """What `vectorize_graph` makes of one node, or None where it would loop over the batch."""
    if _vectorize_node.dispatch(type(node.op)) is _vectorize_node.dispatch(Op):
        return None
    try:
        made = _vectorize_node(node.op, node, *inputs)
    except NotImplementedError:
        return None
    outputs = list(made.outputs if isinstance(made, Apply) else made)
    return None if any(v.owner and isinstance(v.owner.op, Blockwise) for v in outputs) else outputs


def new_trace(posterior: xr.Dataset) -> Any:
    """A trace of the type that this version of PyMC returns."""
    if pm.__version__.startswith("5."):
        return import_module("arviz").InferenceData(posterior=posterior)
    return xr.DataTree.from_dict({"posterior": posterior})
