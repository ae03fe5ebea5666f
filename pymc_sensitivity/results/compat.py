"""Private upstream imports and differences between versions, for code that runs without PyMC."""

import xarray as xr
from arviz_base.utils import _subset_list as subset_list
from xarray.backends.file_manager import FILE_CACHE

__all__ = ["FILE_CACHE", "subset_list"]


def loaded(group: xr.Dataset) -> xr.Dataset:
    """In memory and with no encoding. Older releases' `drop_encoding` copies every array."""
    group = group.compute()
    group.encoding = {}
    for variable in group.variables.values():
        variable.encoding = {}
    return group
