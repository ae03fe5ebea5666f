"""The labelled elements of a variable: a whole array of them, or the rows of a result."""

import itertools
import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_sensitivity.results.axis import Axis, coordinate_text, made_unique
from pymc_sensitivity.stats.arrays import Ints

Axes = list[tuple[str, pd.Index]]
Coords = Mapping[str, Any] | None


class Element(NamedTuple):
    """One number of a variable."""

    variable: str
    #: As ArviZ writes it: "tau", "mu[active]", "beta[a, b]".
    label: str
    #: From each dimension to the element's coordinate, as text.
    index: dict[str, str]  # type: ignore[assignment]  # It hides tuple.index.


def elements_of(name: str, dims: Sequence[Hashable], coords: Mapping[Any, Any]) -> list[Element]:
    """List a variable's elements in C order of `dims`, whose values `coords` holds."""
    if not dims:
        return [Element(name, name, {})]
    keys = [str(dim) for dim in dims]
    axes = [
        [coordinate_text(value) for value in getattr(coords[dim], "values", coords[dim])]
        for dim in dims
    ]
    labels = itertools.product(*map(made_unique, axes))
    return [
        Element(name, f"{name}[{', '.join(label)}]", dict(zip(keys, index, strict=True)))
        for label, index in zip(labels, itertools.product(*axes), strict=True)
    ]


def label_coords(dim: str, elements: Sequence[Element]) -> dict[str, tuple[str, np.ndarray]]:
    """The coordinates by which `select` finds the rows along a dimension."""
    texts = {
        dim: [element.label for element in elements],
        f"{dim}_variable": [element.variable for element in elements],
        f"{dim}_index": [json.dumps(element.index) for element in elements],
    }
    return {name: (dim, np.array(own, object)) for name, own in texts.items()}


class Grid:
    """The elements of an array in C order, or a `part` of them. Labels only what is asked for."""

    def __init__(self, name: str, axes: Axes, part: Ints | None = None):
        self.name, self.part = name, part
        self.axes = [(dim, Axis(labels)) for dim, labels in axes]
        self.shape = [len(labels) for _, labels in axes]
        self.size = prod(self.shape) if part is None else len(part)

    def within(self, coords: Coords, argument: str) -> Ints:
        """The positions that `coords` picks. Dimensions that the array lacks are ignored."""
        flat = np.zeros((), int)
        for (dim, axis), size in zip(self.axes, self.shape, strict=True):
            along: Ints = np.arange(size)
            if coords and dim in coords:
                along = axis.positions(coords[dim], f"{argument}[{dim!r}]")
            flat = np.add.outer(flat * size, along)
        return self._in_part(flat.ravel())

    def find(self, label: str) -> Ints:
        """The position of the element with a label, if there is one."""
        flat = []
        if self.axes and label.startswith(f"{self.name}[") and label.endswith("]"):
            words = label[len(self.name) + 1 : -1].split(", ")
            flat = [np.ravel_multi_index(at, self.shape) for at in self._read(words, 0)]
        return self._in_part(np.array(flat, int))

    def labels(self, most: int) -> list[str]:
        """The first labels."""
        return [element.label for element in self.elements(np.arange(min(most, self.size)))]

    def elements(self, positions: Ints) -> list[Element]:
        """Some of the elements, with their labels."""
        if not self.axes or not len(positions):
            return elements_of(self.name, [], {}) * len(positions)
        flat = positions if self.part is None else self.part[positions]
        # Label only the smallest box that holds them.
        coords, inside = {}, np.zeros(len(flat), int)
        for i, along in enumerate(np.unravel_index(flat, self.shape)):
            dim, axis = self.axes[i]
            kept: Any = np.arange(self.shape[i])
            at: Any = along
            if axis.labels.is_unique:
                kept, at = np.unique(along, return_inverse=True)
            coords[f"{dim}_{i}" if dim in coords else dim] = axis.labels[kept]
            inside = inside * len(kept) + at
        box = elements_of(self.name, list(coords), coords)
        return [box[position] for position in inside]

    def _in_part(self, flat: Ints) -> Ints:
        return flat if self.part is None else np.flatnonzero(np.isin(self.part, flat))

    def _read(self, words: list[str], first: int) -> Iterator[tuple[int, ...]]:
        """Each way to read words as coordinates from an axis on. One may hold commas itself."""
        last = first == len(self.axes) - 1
        for count in [len(words)] if last else range(1, len(words)):
            if (at := self.axes[first][1].printed.get(", ".join(words[:count]))) is not None:
                rests = [()] if last else self._read(words[count:], first + 1)
                yield from ((at, *rest) for rest in rests)


class Listed:
    """Elements that are known by their labels, and perhaps by their coordinates on some axes."""

    def __init__(
        self,
        labels: Sequence[str],
        indexes: Sequence[Mapping[str, str]] = (),
        axes: Mapping[str, Axis] | None = None,
    ):
        self._labels, self._indexes, self._axes = labels, indexes, axes or {}
        self.size = len(labels)

    def within(self, coords: Coords, argument: str) -> Ints:
        """The positions that `coords` picks. An element that lacks a dimension is kept."""
        kept = np.ones(self.size, bool)
        for dim, wanted in (coords or {}).items():
            if (axis := self._axes.get(dim)) is not None:
                texts = {axis.texts[at] for at in axis.positions(wanted, f"{argument}[{dim!r}]")}
                kept[[dim in own and own[dim] not in texts for own in self._indexes]] = False
        return np.flatnonzero(kept)

    def find(self, label: str) -> Ints:
        """The position of a label, or else those of its statistics, such as "sd(mu[a])"."""
        if label in self._places:
            return np.array([self._places[label]])
        return np.flatnonzero([own.endswith(f"({label})") for own in self._labels])

    def labels(self, most: int) -> list[str]:
        """The first labels."""
        return list(self._labels[:most])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {label: at for at, label in enumerate(self._labels)}
