"""Shows a run on stderr: live on a terminal, and as plain lines in a pipe."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field

from qitos.cli.describe import describe, describe_usage
from qitos.core.terminal import one_line, say
from qitos.core.usage import Usage
from qitos.engine import events, keys
from qitos.engine.journal import Entry

_MOST_ROWS = 12


@dataclass
class _Job:
    label: str
    doing: str = "queued"
    since: float = field(default_factory=time.monotonic)


class _Status:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._usage = Usage()
        self._jobs: dict[str, _Job] = {}
        self._instructions: list[str] = []

    def update(self, entry: Entry) -> None:
        self._usage += entry.usage or Usage()
        match event := entry.event:
            case events.Driving():
                self._jobs.clear()
            case events.Ledger():
                self._instructions = [one["instruction"] for one in event.assignments]
            case events.Submitted():
                for submitted in event.jobs:
                    label = submitted["label"]
                    if self._instructions:
                        label = f"{label}: {one_line(self._instructions.pop(0), 50)}"
                    self._jobs[keys.path_of(submitted["key"])] = _Job(label)
            case events.JobDone() | events.JobError():
                self._jobs.pop(entry.path, None)
            case events.JobStarted() if entry.path in self._jobs:
                self._jobs[entry.path].doing = "thinking"
            case events.Call() | events.Tool():
                for path, job in self._jobs.items():
                    if keys.is_below(entry.path, path):
                        job.doing = "acting" if isinstance(event, events.Call) else "thinking"

    def lines(self) -> list[str]:
        now, jobs = time.monotonic(), list(self._jobs.values())
        rows = [one_line(f"{job.label} ({job.doing}, {now - job.since:.0f} s)") for job in jobs]
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS:] = [f"and {len(rows) - _MOST_ROWS} more jobs"]
        totals = f"{describe_usage(self._usage)}, {now - self._began:.0f} s"
        return [*(rows or ["orchestrator (thinking)"]), totals]


@contextmanager
def live_footer(lines: Callable[[], list[str]]) -> Iterator[None]:
    """Keep `lines()` below whatever else goes to stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    def render() -> Text:
        return Text("\n".join(lines()), style="cyan", no_wrap=True, overflow="ellipsis")

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Live(console=console, get_renderable=render, transient=True, redirect_stdout=False):
        yield


@contextmanager
def showing_progress(live: bool = True) -> Iterator[Callable[[Entry], None]]:
    status = _Status()

    def watch(entry: Entry) -> None:
        with suppress(LookupError, TypeError):  # An event's odd shape must not fail the run.
            status.update(entry)
            for line in describe(entry):
                say(line)

    with live_footer(status.lines) if live else nullcontext():
        yield watch
