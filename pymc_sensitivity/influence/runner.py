"""Running chunks of work: here, or on Dask for a lazy trace."""

from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item", bound=Sized)
Result = TypeVar("Result")

# Dask is given this many chunks at a time, so that their results never pile up.
_CHUNKS_IN_FLIGHT = 16


@dataclass(frozen=True)
class Runner:
    """Maps work over chunks, and reports the rows that are done."""

    lazy: bool
    advance: Callable[[float], None]

    def __call__(
        self, work: Callable[[Item], Result], chunks: Sequence[Item], *, counted: bool = False
    ) -> Iterator[Result]:
        results = _on_dask(work, chunks) if self.lazy else map(work, chunks)
        for chunk, result in zip(chunks, results, strict=True):
            self.advance(len(chunk) if counted else 0)
            yield result


def _on_dask(work: Callable[[Item], Result], chunks: Sequence[Item]) -> Iterator[Result]:
    import dask

    # Wrapped, or Dask would find the lazy posterior inside and load it whole as an argument.
    task = dask.delayed(_ChunkOfRows(work), pure=False, traverse=False)
    for start in range(0, len(chunks), _CHUNKS_IN_FLIGHT):
        yield from dask.compute(*map(task, chunks[start : start + _CHUNKS_IN_FLIGHT]))


class _ChunkOfRows:
    """Work that carries NumPy's error state to whichever thread or process runs it."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def __call__(self, chunk: Any) -> Any:
        with np.errstate(all="ignore"):
            return self.work(chunk)
