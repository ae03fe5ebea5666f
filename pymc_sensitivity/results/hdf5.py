"""A copy of an HDF5 file without some of its groups."""

import posixpath
from collections.abc import Callable, Collection
from typing import Any, BinaryIO

import h5py
import numpy as np

from pymc_sensitivity.results.unfailing import UnfailingFile


def copy_without(source: BinaryIO, destination: UnfailingFile, dropped: Collection[str]) -> None:
    """Copy a file's objects, still compressed, except the groups at the paths named.

    Deleting a group in place would never give its space back, and HDF5's own copy breaks the
    references that tie netCDF's variables to their dimensions. So attributes are copied last,
    each reference pointed at the new file.
    """
    with h5py.File(source, "r") as old, h5py.File(destination, "w", track_order=True) as new:
        copies = {old["/"]: new["/"]}
        _copy_members(old, new, copies, dropped, destination.check)
        for original, copy in copies.items():
            for name in original.attrs:
                _copy_attribute(original, copy, name, copies)


def _copy_members(
    old: h5py.Group,
    new: h5py.Group,
    copies: dict[Any, Any],
    dropped: Collection[str],
    check: Callable[[], None],
) -> None:
    for name in old:
        check()
        link = old.get(name, getlink=True)
        if posixpath.join(old.name, name) in dropped:
            continue
        if not isinstance(link, h5py.HardLink):
            new[name] = link
        elif (member := old[name]) in copies:
            new[name] = copies[member]
        elif isinstance(member, h5py.Group):
            copies[member] = new.create_group(name, track_order=True)
            _copy_members(member, copies[member], copies, dropped, check)
        elif isinstance(member, h5py.Dataset) and member.dtype.hasobject:
            # HDF5's copy would leave a string's fill value pointing into the old file.
            copies[member] = _rewritten(member, new, name)
        else:
            new.copy(member, name, without_attrs=True)
            copies[member] = new[name]


def _rewritten(dataset: h5py.Dataset, group: h5py.Group, name: str) -> h5py.Dataset:
    old = dataset.id
    layout = old.get_type().copy(), old.get_space(), old.get_create_plist()
    group[name] = copy = h5py.Dataset(h5py.h5d.create(group.id, None, *layout))
    if dataset.size:
        copy[...] = dataset[...]
    return copy


def _copy_attribute(original: Any, copy: Any, name: str, copies: dict[Any, Any]) -> None:
    # The low-level calls keep the exact type, by which netCDF recognises its own attributes.
    old = original.attrs.get_id(name)
    stored_type = old.get_type().copy()
    new = h5py.h5a.create(copy.id, name.encode(), stored_type, old.get_space())
    if old.shape is None:
        return
    values = np.zeros(old.shape, old.dtype)
    memory_type = None if values.dtype.hasobject else stored_type
    old.read(values, mtype=memory_type)
    new.write(_repointed(values, original.file, copies), mtype=memory_type)


def _repointed(values: np.ndarray, old: h5py.File, copies: dict[Any, Any]) -> np.ndarray:
    if values.dtype.names:
        for field in values.dtype.names:
            _repointed(values[field], old, copies)
    elif values.dtype.hasobject:
        for at, value in np.ndenumerate(values):
            if isinstance(value, np.ndarray):
                _repointed(value, old, copies)
            elif isinstance(value, h5py.Reference) and value:
                target = copies.get(old[value])
                values[at] = h5py.Reference() if target is None else target.ref
    return values
