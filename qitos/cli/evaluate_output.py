"""What `qitos eval` shows while it works."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from qitos.cli.describe import describe_usage
from qitos.cli.progress import live_footer
from qitos.core import clock
from qitos.core.terminal import one_line, say
from qitos.core.text import counted
from qitos.engine import events
from qitos.engine.journal import Entry
from qitos_orchestrator.evaluation.runner import Evaluation
from qitos_orchestrator.live_run import Watch

_SECONDS_BETWEEN_LINES = 10
_MOST_WARNINGS = 20


class _Progress:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._began = time.monotonic()
        self._at_first = {name: tally.n for name, tally in evaluation.tallies.items()}
        self._warned: set[str] = set()
        self._quiet_until = 0.0

    def lines(self) -> list[str]:
        seconds, lines = time.monotonic() - self._began, []
        for arm in self._evaluation.design.arms:
            tally = self._evaluation.tallies[arm.name]
            line = f"{one_line(arm.name)}: {tally.n}/{tally.expected}"
            if tally.n:
                errors = counted(tally.outcomes["errors"], "error")
                line += f", score {tally.total_score / tally.n:.3f}, {errors}"
                line += f", {describe_usage(tally.usage)}"
            if (fresh := tally.n - self._at_first[arm.name]) > 0 and tally.n < tally.expected:
                left = timedelta(seconds=round(seconds / fresh * (tally.expected - tally.n)))
                line += f", {left} left"
            lines.append(line)
        return lines

    def watch(self, entry: Entry) -> None:
        """Show each warning once, though thousands of runs may give it."""
        event = entry.event
        shown = (events.Retried, events.Warned, events.NoWorker, events.HandedBack)
        if not isinstance(event, shown) or entry.at < clock.now() - 10:
            return
        message, is_retry = one_line(str(event.message), 400), isinstance(event, events.Retried)
        is_new = message not in self._warned and len(self._warned) < _MOST_WARNINGS
        with suppress(OSError):
            if is_retry and time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_LINES
                say(f"waiting: {message}")
            elif not is_retry and is_new:
                self._warned.add(message)
                say(f"warning: {message}")


@contextmanager
def showing_progress(evaluation: Evaluation, on_terminal: bool) -> Iterator[Watch]:
    progress, ended = _Progress(evaluation), threading.Event()

    def print_lines() -> None:
        with suppress(OSError):
            while not on_terminal and not ended.wait(_SECONDS_BETWEEN_LINES):
                say("\n".join(progress.lines()))

    threading.Thread(target=print_lines, daemon=True).start()
    try:
        with live_footer(progress.lines):
            yield progress.watch
    finally:
        ended.set()
