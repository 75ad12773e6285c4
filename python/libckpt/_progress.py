"""Shows how far a long call has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

Callback = Callable[[int, int], object]
Progress = bool | Callback


class _Bar:
    WIDTH = 24
    SECONDS_BEFORE_SHOWING = 0.4

    def __init__(self) -> None:
        self.start = time.monotonic()
        self.is_shown = False

    def __call__(self, done: int, total: int) -> None:
        seconds = time.monotonic() - self.start
        if seconds >= self.SECONDS_BEFORE_SHOWING:
            self.is_shown = True
            bar = "#" * (self.WIDTH * done // max(total, done, 1))
            line = f"[{bar:<{self.WIDTH}}] {done / 1e9:.2f} of {total / 1e9:.2f} GB, {seconds:.0f} s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def reporting(progress: Progress) -> Iterator[Callback | None]:
    """Gives the function to call with the bytes done and the total, or None if nobody wants to know."""
    if progress is not True:
        yield progress or None
        return
    bar = _Bar()
    try:
        yield bar
    finally:
        if bar.is_shown:
            print(file=sys.stderr)


def for_part(callback: Callback | None, before: int, total: int) -> Callback | None:
    """For one of several steps, which starts when `before` of the `total` bytes are done."""
    return callback and (lambda done, _: callback(before + done, total))
