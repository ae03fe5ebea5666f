"""Reading and replacing groups of a netCDF-4 file."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.compat import FILE_CACHE
from pymc_sensitivity.results.files import PathLike, replacing
from pymc_sensitivity.results.hdf5 import copy_without


@contextmanager
def open_groups(path: PathLike, names: Iterable[str]) -> Iterator[dict[str, xr.Dataset]]:
    """Open lazily those of the named groups that a file has, for the length of the block."""
    with ExitStack() as stack:
        try:
            # Through a file object, since xarray's cache by path may hold a replaced file.
            stream = stack.enter_context(Path(path).expanduser().open("rb"))
        except OSError as error:
            raise SensitivityError(f"Cannot read {path}: {error.strerror}.") from error
        try:
            file = stack.enter_context(h5netcdf.File(stream, "r", decode_vlen_strings=True))
            groups = {
                name: xr.open_dataset(xr.backends.H5NetCDFStore(file, group=name), engine="store")
                for name in names
                if name in file.groups
            }
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            raise SensitivityError(f"Cannot read {path}: {_fault(error)}") from error
        yield groups


def _fault(error: Exception) -> str:
    if "truncated file" in str(error):
        return "the file is truncated. Copy or save the trace again."
    if "signature not found" in str(error):
        return "it is not a netCDF-4 file. Save the trace with idata.to_netcdf(path)."
    return f"the file is damaged, or is not a trace ({error})."


def version_of(path: PathLike) -> tuple[int, int, int]:
    """Return something that changes whenever the file does."""
    status = Path(path).expanduser().stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def replace_groups(
    path: PathLike, groups: Mapping[str, xr.Dataset], version: tuple[int, int, int]
) -> bool:
    """Write groups atomically if the file is still at `version`. Tell if any was replaced."""
    source = Path(path).expanduser()
    with replacing(source) as draft, source.open("rb") as stream:
        with h5netcdf.File(stream, "r") as file:
            present = groups.keys() & file.groups.keys()
        if present:
            copy_without(stream, draft, present)
        else:
            shutil.copyfile(source, draft)
        for name, group in groups.items():
            # An encoding left from an earlier file would cut strings to their old width.
            group.drop_encoding().to_netcdf(draft, mode="a", group=name, engine="h5netcdf")
        if version_of(source) != version:
            raise SensitivityError(f"{path} was changed meanwhile. Attach again.")
    return bool(present)


def shared_handles(path: PathLike) -> list[Any]:
    """List the keys under which xarray would hand an open file to the next reader of `path`."""
    target = Path(path).expanduser().resolve()
    keys = [key for key in list(FILE_CACHE) if key[-1] == "shared"]
    return [key for key in keys if Path(key[1][0]).resolve() == target]


def release(handles: Iterable[Any]) -> None:
    """Close shared handles. Lazy arrays reopen their path when next read."""
    for key in handles:
        FILE_CACHE.pop(key).close()
