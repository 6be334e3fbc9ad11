"""Prints replies to stderr as they are written, one call at a time."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qitos.cli.describe import describe
from qitos.cluster.pieces import PieceStream
from qitos.cluster.ticker import Ticker
from qitos.core import clock
from qitos.core.errors import ClusterError
from qitos.core.terminal import printable
from qitos.engine import events
from qitos.engine.journal import Entry
from qitos.engine.streaming import Piece
from qitos_orchestrator.live_run import Watch

_POLL_SECONDS = 0.03
_PATIENCE_SECONDS = 2
"""How long a call that has fallen silent keeps the others waiting."""


class _Printer:
    """Calls run at once, so one is shown as it arrives while the others' pieces wait."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Piece]] = {}
        self._finished: set[str] = set()
        self._current: str | None = None
        self._heard = 0.0

    def add(self, pieces: list[Piece], finished: str | None = None) -> None:
        for piece in pieces:
            self._waiting.setdefault(piece.call, []).append(piece)
        self._finished.update(filter(None, [finished]))
        while True:
            if self._current in self._waiting:
                self._print(self._waiting.pop(self._current))
            silent = self._waiting and time.monotonic() - self._heard > _PATIENCE_SECONDS
            if self._current in self._finished or silent:
                self.end_line()
            if self._current or not self._waiting:
                return
            self._print(self._waiting.pop(next(iter(self._waiting))))

    def _print(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if not piece.text:
                self.end_line()
                _write(f"[{piece.role} starts again]\n")
                continue
            if self._current is None:
                _write(f"[{piece.role}{'' if piece.first else ', continued'}] ")
            _write(piece.text)
            self._current, self._heard = piece.call, time.monotonic()

    def end_line(self) -> None:
        if self._current:
            _write("\n")
        self._current = None

    def finish(self) -> None:
        self._finished.update(self._waiting)
        self.add([], self._current)


def _write(text: str) -> None:
    with suppress(OSError):  # A closed pipe must not fail the run.
        print(printable(text), end="", file=sys.stderr, flush=True)


@contextmanager
def showing_replies(watch: Watch, stream: PieceStream) -> Iterator[Watch]:
    printer, lock, began = _Printer(), threading.RLock(), clock.now()

    def catch_up(finished: str | None = None) -> None:
        with lock, suppress(ClusterError):  # The run meets the same error, and reports it.
            printer.add(stream.read(), finished)

    def watch_too(entry: Entry) -> None:
        with lock:
            if isinstance(entry.event, events.Call | events.Retried) and entry.at >= began:
                catch_up(entry.key)
            if describe(entry):
                printer.end_line()
            watch(entry)

    stream.read()  # Skips what was written before a resume.
    ticker = Ticker(catch_up, _POLL_SECONDS)
    try:
        yield watch_too
    finally:
        ticker.stop()
        with lock:
            printer.finish()
