"""Reading and replacing groups of a netCDF-4 file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5netcdf
import xarray as xr

from pymc_sensitivity.errors import SensitivityError

PathLike = str | os.PathLike[str]


@contextmanager
def open_groups(path: PathLike, names: Iterable[str]) -> Iterator[dict[str, xr.Dataset]]:
    """Open lazily those of the named groups that a file has, for the length of the block."""
    with ExitStack() as stack:
        try:
            # Through a file object, since xarray's cache by path may hold a replaced file.
            stream = stack.enter_context(Path(path).expanduser().open("rb"))
            file = stack.enter_context(h5netcdf.File(stream, "r", decode_vlen_strings=True))
        except OSError as error:
            raise SensitivityError(f"Cannot read {path}: {error}") from error
        yield {
            name: xr.open_dataset(xr.backends.H5NetCDFStore(file, group=name))
            for name in names
            if name in file.groups
        }
