"""Reports the progress of a load or a save, as a bar on stderr or to the caller's function."""

import os
import sys
import time
from collections.abc import Callable

Progress = bool | Callable[[int, int], object]

_WIDTH = 24


class Meter:
    """Outside a terminal the bar gets a line for each tenth, so that a log stays readable."""

    def __init__(self, progress: Progress, path: str, total: int) -> None:
        self._report = progress if callable(progress) else self._draw if progress else None
        self._label = os.path.basename(path)[-24:]
        self._total = total
        self._done = 0
        self._started = time.monotonic()
        self._tenth = -1
        self._line_is_open = False

    def __enter__(self) -> "Meter":
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        if self._line_is_open:
            print(file=sys.stderr)

    def advance(self, count: int) -> None:
        self._done += count
        if self._report:
            self._report(self._done, self._total)

    def _draw(self, done: int, total: int) -> None:
        share = done / total if total else 1
        rate = done / max(time.monotonic() - self._started, 1e-6)
        unit, scale = ("GB", 1e9) if total >= 1e9 else ("MB", 1e6)
        line = (
            f"{self._label} [{'#' * int(share * _WIDTH):{_WIDTH}}] {share:4.0%} "
            f"{done / scale:.1f}/{total / scale:.1f} {unit} {rate / 1e9:5.1f} GB/s"
        )
        if sys.stderr.isatty():
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            self._line_is_open = True
        elif int(share * 10) > self._tenth:
            self._tenth = int(share * 10)
            print(line, file=sys.stderr, flush=True)
