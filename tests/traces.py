"""Traces of the stack's own type, made from arrays."""

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr


def trace(**groups):
    if pm.__version__.startswith("5"):
        return az.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


def posterior_of(model, draws, chains=4):
    """A posterior group from arrays shaped (draw, ...), labelled as the model labels them."""
    variables, n = {}, 0
    for name, values in draws.items():
        values = np.asarray(values)
        default = [f"{name}_dim_{i}" for i in range(values.ndim - 1)]
        dims = model.named_vars_to_dims.get(name, default)
        n = len(values) // chains
        variables[name] = (("chain", "draw", *dims), values.reshape(chains, n, *values.shape[1:]))
    posterior = xr.Dataset(variables, {"chain": np.arange(chains), "draw": np.arange(n)})
    labels = {dim: list(values) for dim, values in model.coords.items() if values is not None}
    return posterior.assign_coords({d: v for d, v in labels.items() if d in posterior.dims})


def trace_of(model, **draws):
    return trace(posterior=posterior_of(model, draws))


def load_tree(path):
    """Read a file whole and close it. Our oldest xarray has no `load_datatree`."""
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        return tree.load()
