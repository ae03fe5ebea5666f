"""A file for HDF5 to write to. The library cannot recover from a failed write, and may crash."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class UnfailingFile(io.RawIOBase):
    """After a write fails, keeps later ones in memory, so that HDF5 can close in good order."""

    def __init__(self, raw: io.FileIO):
        self._raw, self._position, self._size = raw, 0, raw.seek(0, os.SEEK_END)
        self._error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        """Raise the failure, if there was one. Call it between HDF5's operations."""
        if self._error is not None:
            raise self._error

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        count = max(min(len(view), self._size - start), 0)
        self._raw.seek(start)
        done = 0
        while done < count and (read := self._raw.readinto(view[done:count])):
            done += read
        view[done:] = bytes(len(view) - done)
        for at, data in self._unwritten:
            low, high = max(at, start), min(at + len(data), start + count)
            if low < high:
                view[low - start : high - start] = data[low - at : high - at]
        self._position += count
        return count

    def write(self, buffer: Any) -> int:
        view, done = memoryview(buffer).cast("B"), 0
        with self._noting_failure():
            self._raw.seek(self._position)
            while self._error is None and done < len(view):
                done += self._raw.write(view[done:])
        if self._error is not None:
            self._unwritten.append((self._position, bytes(view)))
        self._position += len(view)
        self._size = max(self._size, self._position)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        with self._noting_failure():
            self._raw.truncate(self._size)
        return self._size

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = self._error or error


@contextmanager
def unfailing(path: Path) -> Iterator[UnfailingFile]:
    """Open an existing file. A failed write is raised when the block ends."""
    with path.open("rb+", buffering=0) as raw:
        yield (file := UnfailingFile(raw))
        file.check()
