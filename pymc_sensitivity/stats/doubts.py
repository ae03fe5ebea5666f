"""Reasons not to trust an estimate. Code branches on their cause, and only readers see the text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pymc_sensitivity.stats.arrays import Bools

Texts = NDArray[np.object_]


class Cause(Enum):
    """What kind of thing went wrong."""

    #: Divergences, or draws from an approximation.
    SAMPLER = auto()
    #: The draws do not follow the model's density.
    MISMATCH = auto()
    #: A high R-hat, or few effective draws.
    MIXING = auto()
    #: A quantity is the same in every draw.
    CONSTANT = auto()
    #: A quantity is NaN or infinite in some draw.
    NOT_FINITE = auto()
    #: A quantity may have no variance, or no mean.
    HEAVY_TAIL = auto()
    #: An event, or its opposite, was hardly ever drawn.
    RARE_EVENT = auto()
    #: Importance weights are too uneven.
    WEIGHTS = auto()
    #: The answer depends on values that the prior's support excludes.
    SUPPORT = auto()
    #: The answer depends on a tail or a mode that the draws do not reach.
    UNREACHED = auto()
    #: A basis, a grid or the Monte Carlo error is too coarse for the question.
    RESOLUTION = auto()
    #: There is no estimate at all.
    NOT_COMPUTED = auto()


@dataclass(frozen=True)
class Doubt:
    """One cause of doubt about a whole array of estimates, or about some of its elements."""

    cause: Cause
    #: A phrase, or phrases that broadcast to the estimates and are empty where all is well.
    text: str | Texts

    @classmethod
    def where(cls, holds: ArrayLike, cause: Cause, text: str) -> Self:
        """The same phrase for each element at which the doubt holds."""
        return cls(cause, np.array(["", text], object)[np.asarray(holds, int)])

    @classmethod
    def each(cls, cause: Cause, texts: Iterable[str]) -> Self:
        """A phrase of its own, or none, for each element of a vector."""
        return cls(cause, np.array(list(texts), object))

    @property
    def holds(self) -> Bools:
        return np.asarray(np.asarray(self.text, object) != "")

    def at(self, index: Any) -> Self:
        """Index the phrases as their estimates are indexed, to select or to add an axis."""
        return self if isinstance(self.text, str) else replace(self, text=self.text[index])

    def worded(self, before: str = "", after: str = "") -> Self:
        """Say what the doubt is about, as in "R-hat 1.2" + " for the quantity"."""
        text = np.where(self.holds, before + np.asarray(self.text, object) + after, "")
        return replace(self, text=text.astype(object) if text.ndim else str(text))


def caused_by(doubts: Iterable[Doubt], *causes: Cause) -> tuple[Doubt, ...]:
    return tuple(doubt for doubt in doubts if doubt.cause in causes)


def end_to_end(parts: Sequence[Iterable[Doubt]], runs: Sequence[slice]) -> tuple[Doubt, ...]:
    """The doubts about a vector, from those about the runs that cover it."""
    texts: dict[tuple[Cause, int], Texts] = {}
    for part, run in zip(parts, runs, strict=True):
        seen = Counter[Cause]()
        for doubt in part:
            seen[doubt.cause] += 1
            if (key := (doubt.cause, seen[doubt.cause])) not in texts:
                texts[key] = np.full(runs[-1].stop, "", object)
            texts[key][run] = doubt.text
    return tuple(Doubt(cause, text) for (cause, _), text in texts.items())


def is_doubted(doubts: Iterable[Doubt], shape: tuple[int, ...] = ()) -> Bools:
    """At which elements any of the doubts holds."""
    doubted = np.zeros(shape, bool)
    for doubt in doubts:
        doubted = doubted | doubt.holds
    return np.asarray(doubted)


def reasons(doubts: Iterable[Doubt], shape: tuple[int, ...] = ()) -> Texts:
    """For each element, the phrases of its doubts in one text."""
    held = [doubt for doubt in doubts if doubt.holds.any()]
    doubted = is_doubted(held, shape)
    texts = np.full(doubted.shape, "", object)
    phrases = [np.broadcast_to(np.asarray(d.text, object), doubted.shape)[doubted] for d in held]
    texts[doubted] = [joined(*own) for own in zip(*phrases, strict=True)]
    return texts


def joined(*phrases: str) -> str:
    """Each distinct phrase once, in order. Empty if all are."""
    return "; ".join(dict.fromkeys(filter(None, phrases)))
