"""A progress bar that appears only once the work has proved long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

QUIET_SECONDS = 2.0


@contextmanager
def progress(description: str, total: float, enabled: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the amount of work done since the last call."""
    bar = Progress(console=Console(stderr=True), transient=True, disable=not enabled)
    task, began = bar.add_task(description, total=total), time.monotonic()

    def advance(amount: float) -> None:
        bar.advance(task, amount)
        if time.monotonic() - began > QUIET_SECONDS and not bar.finished:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
