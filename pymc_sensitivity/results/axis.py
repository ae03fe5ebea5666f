"""The coordinates along one dimension: how they are written, and which of them `coords` picks."""

import datetime
import re
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pymc_sensitivity.errors import SensitivityError
from pymc_sensitivity.results.names import as_list, not_among
from pymc_sensitivity.stats.arrays import Ints

_DATE = re.compile(r"\d{4}-\d\d-\d\d( [\d:.]+)?")
_DURATION = re.compile(r"-?\d+ days [+\d:.]+")
_NOT_FOUND = (KeyError, TypeError, ValueError, pd.errors.InvalidIndexError)


def coordinate_text(value: Any) -> str:
    """Write a coordinate so that it reads the same before and after a trip through a file."""
    if isinstance(value, datetime.date | np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def made_unique(texts: list[str]) -> list[str]:
    """Coordinates as labels show them: one that is repeated gets its position too."""
    counts = Counter(texts)
    return [text if counts[text] == 1 else f"{text} #{at}" for at, text in enumerate(texts)]


class Axis:
    """A model's coordinates, or the texts that a result keeps of them. Both select alike."""

    def __init__(self, labels: pd.Index):
        self.labels = labels
        self._places = np.arange(len(labels))

    @cached_property
    def texts(self) -> list[str]:
        return [coordinate_text(value) for value in self.labels.values]

    @cached_property
    def printed(self) -> dict[str, int]:
        """The position of each coordinate, by its text in an element's label."""
        return {text: at for at, text in enumerate(made_unique(self.texts))}

    def positions(self, wanted: Any, argument: str) -> Ints:
        """What xarray's `sel` picks, in its order. A label may also be given as it is printed."""
        if isinstance(wanted, slice):
            found = self._between(wanted, argument)
        elif wanted is None or (isinstance(wanted, tuple) and str(wanted) in self._text_index):
            found = self._locate(wanted, argument)
        elif self._is_mask(items := as_list(wanted)):
            found = np.flatnonzero(items)
        else:
            found = np.array([at for item in items for at in self._locate(item, argument)], int)
        if not len(found):
            raise SensitivityError(f"{argument}={wanted!r} selects nothing.")
        return np.asarray(pd.unique(found))

    @cached_property
    def _text_index(self) -> pd.Index:
        return pd.Index(self.texts)

    @cached_property
    def _values(self) -> pd.Index:
        """The coordinates as numbers, dates or durations, wherever they read as such."""
        if self.labels.inferred_type in ("date", "datetime"):
            return pd.DatetimeIndex(self.labels)
        if self.labels.inferred_type not in ("string", "bytes"):
            return self.labels
        try:
            if all(map(_DATE.fullmatch, self.texts)):
                return pd.to_datetime(self.texts, format="ISO8601")
            if all(map(_DURATION.fullmatch, self.texts)):
                return pd.to_timedelta(self.texts)
            numbers = pd.Index([_number(text) for text in self.texts])
        except ValueError:
            return self._text_index
        return numbers if numbers.is_unique and not numbers.hasnans else self._text_index

    def _key(self, label: Any) -> Any:
        """A label in the type of `_values`. Raises ValueError if it has no such form."""
        if hasattr(label, "dims"):
            label = np.asarray(label)[()]
        if self._values.dtype.kind in "iuf":
            return _number(coordinate_text(label))
        if self._values.inferred_type == "string":
            return coordinate_text(label)
        return pd.Timestamp(label) if isinstance(label, datetime.date) else label

    def _is_mask(self, items: list[Any]) -> bool:
        flags = len(items) == len(self.labels) and all(
            isinstance(x, bool | np.bool_) for x in items
        )
        return flags and not {"True", "False"}.issuperset(self.texts)

    def _between(self, wanted: slice, argument: str) -> Ints:
        try:
            ends = [None if end is None else self._key(end) for end in (wanted.start, wanted.stop)]
            return np.asarray(self._places[self._values.slice_indexer(*ends, wanted.step)])
        except _NOT_FOUND as error:
            raise SensitivityError(f"{argument}: {wanted} does not fit: {error}.") from error

    def _locate(self, label: Any, argument: str) -> Ints:
        try:
            return np.atleast_1d(self._places[self._values.get_loc(self._key(label))])
        except _NOT_FOUND:
            text = coordinate_text(label)
        if text not in self._text_index:
            raise SensitivityError(f"{argument}: {not_among(text, self.texts)}")
        return np.atleast_1d(self._places[self._text_index.get_loc(text)])


def _number(text: str) -> float:
    return int(text) if text.removeprefix("-").isdecimal() else float(text)
