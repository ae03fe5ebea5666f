"""Reading and replacing groups of a netCDF-4 file."""

import posixpath
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import xarray as xr

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.compat import FILE_CACHE, loaded
from pymc_sensitivity.results.files import PathLike, check_path, replacing
from pymc_sensitivity.results.hdf5 import copy_without
from pymc_sensitivity.results.schema import GROUP, PREDICTIVE_GROUP
from pymc_sensitivity.results.unfailing import unfailing

_TRACE_MARKS = ("posterior", GROUP, PREDICTIVE_GROUP)


@contextmanager
def open_groups(path: PathLike, names: Iterable[str]) -> Iterator[dict[str, xr.Dataset]]:
    """Open lazily those of the named groups that a file has, for the length of the block."""
    check_path(path)
    with ExitStack() as stack:
        try:
            # Through a file object, since xarray's cache by path may hold a replaced file.
            stream = stack.enter_context(Path(path).expanduser().open("rb"))
        except OSError as error:
            raise SensitivityError(f"Cannot read {path}: {error.strerror}.") from error
        try:
            file = stack.enter_context(h5netcdf.File(stream, "r", decode_vlen_strings=True))
            base = _base_group(file, path)
            stores = {
                name: xr.backends.H5NetCDFStore(file, group=base[name].name)
                for name in names
                if name in base.groups
            }
            groups = {
                name: xr.open_dataset(store, engine="store") for name, store in stores.items()
            }
        except SensitivityError:
            raise
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            raise SensitivityError(f"Cannot read {path}: {_fault(error)}") from error
        yield groups


def _base_group(file: h5netcdf.File, path: PathLike) -> Any:
    """The group that holds the trace: the root, or the one that it was saved under."""
    level = [file]
    while level:
        found = [group for group in level if not group.groups.keys().isdisjoint(_TRACE_MARKS)]
        if len(found) > 1:
            raise SensitivityError(
                f"{path} holds several traces, under {[group.name for group in found]}. Open one "
                "with xarray.open_datatree(path, group=...), or save it to a file of its own."
            )
        if found:
            return found[0]
        level = [child for group in level for child in group.groups.values()]
    return file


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
            base = _base_group(file, path)
            paths = {name: posixpath.join(base.name, name) for name in groups}
            present = [paths[name] for name in groups if name in base.groups]
        if present:
            with unfailing(draft) as copy:
                copy_without(stream, copy, present)
        else:
            shutil.copyfile(source, draft)
        add_groups(draft, {paths[name]: group for name, group in groups.items()})
        if version_of(source) != version:
            raise SensitivityError(f"{path} was changed meanwhile. Attach again.")
    return bool(present)


def add_groups(draft: Path, groups: Mapping[str, xr.Dataset]) -> None:
    """Write groups to an empty file or a netCDF-4 one. A failed write raises `OSError`."""
    mode = "r+" if draft.stat().st_size else "w"
    with unfailing(draft) as stream, h5netcdf.File(stream, mode, decode_vlen_strings=True) as file:
        for name, group in groups.items():
            stream.check()
            store = xr.backends.H5NetCDFStore(file, group=name, mode="a")
            # An encoding left from an earlier file would cut strings to their old width.
            loaded(group).dump_to_store(store)


def shared_handles(path: PathLike) -> list[Any]:
    """List the keys under which xarray would hand an open file to the next reader of `path`."""
    target = Path(path).expanduser().resolve()
    keys = [key for key in list(FILE_CACHE) if key[-1] == "shared"]
    return [key for key in keys if Path(key[1][0]).resolve() == target]


def release(handles: Iterable[Any]) -> None:
    """Close shared handles. Lazy arrays reopen their path when next read."""
    for key in handles:
        FILE_CACHE.pop(key).close()
