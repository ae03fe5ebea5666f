"""Which elements of a labelled array the user's `coords` pick."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.model.quantity_sources import Axes
from pymc_sensitivity.results.selection import Coords, coordinate_text, match_names
from pymc_sensitivity.stats.arrays import Ints


def flat_positions(axes: Axes, coords: Coords) -> Ints:
    """The positions in C order. Dimensions that the array lacks are ignored."""
    flat = np.zeros((), int)
    for dim, labels in axes:
        along = _along(dim, labels, coords[dim]) if coords and dim in coords else None
        flat = np.add.outer(flat * len(labels), np.arange(len(labels)) if along is None else along)
    return flat.ravel()


def _along(dim: str, labels: pd.Index, wanted: Any) -> Ints:
    """The positions that xarray's `sel` picks; a label may also be given as it is printed."""
    if labels.inferred_type in ("date", "datetime"):
        labels = pd.DatetimeIndex(labels)
    places = pd.Series(np.arange(len(labels)), labels)
    if isinstance(wanted, slice):
        try:
            found = places.loc[wanted].to_numpy()
        except (KeyError, TypeError) as error:
            raise SensitivityError(f"coords[{dim!r}]: {wanted} does not fit: {error}.") from error
    else:
        items: Any
        single = np.ndim(wanted) == 0 or (isinstance(wanted, tuple) and wanted in labels)
        items = (
            [np.asarray(wanted)[()] if hasattr(wanted, "dims") else wanted] if single else wanted
        )
        items = np.asarray(items) if hasattr(items, "dims") else items
        if len(items) == len(labels) and np.asarray(items).dtype == bool != labels.dtype:
            found = np.flatnonzero(items)
        else:
            found = np.array([at for item in items for at in _locate(dim, places, item)], int)
    if not len(found):
        raise SensitivityError(f"coords[{dim!r}]={wanted!r} selects nothing.")
    return np.asarray(pd.unique(found))


def _locate(dim: str, places: pd.Series, label: Any) -> Ints:
    try:
        return np.atleast_1d(places.to_numpy()[places.index.get_loc(label)])
    except (KeyError, TypeError, pd.errors.InvalidIndexError):
        texts = [coordinate_text(value) for value in places.index]
        [text, *_] = match_names([coordinate_text(label)], texts, argument=f"coords[{dim!r}]")
        return np.flatnonzero(np.array(texts) == text)
