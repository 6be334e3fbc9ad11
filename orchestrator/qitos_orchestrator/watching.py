"""How open calls reach the board from an embedded cluster, whose Redis is private.

The board touches a file for each run that it shows, and that run's driver writes another.
"""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from qitos.cluster import Cluster
from qitos.cluster.pieces import WATCH_SECONDS, Watcher
from qitos_orchestrator.live_run import LiveRun

_FOLDER = "watched"


def open_calls(home: Path, nonce: str) -> list[dict[str, Any]]:
    """The board's side, which gives what `Watcher.open_calls` does."""
    with suppress(OSError, ValueError):  # There is none yet, or the home is full or read-only.
        (home / _FOLDER).mkdir(exist_ok=True)
        (home / _FOLDER / nonce).touch()
        return list(json.loads((home / _FOLDER / f"{nonce}.json").read_bytes()))
    return []


def forget_open_calls(home: Path, nonce: str) -> None:
    with suppress(OSError):
        for suffix in ("", ".json", ".new"):
            (home / _FOLDER / f"{nonce}{suffix}").unlink(missing_ok=True)


class OpenCallWriter:
    """The driver's side."""

    def __init__(self, cluster: Cluster, home: Path) -> None:
        self._cluster, self._home = cluster, home
        self._watchers: WeakKeyDictionary[LiveRun, Watcher] = WeakKeyDictionary()

    def write(self, runs: list[LiveRun]) -> None:
        with suppress(OSError):  # Nothing depends on it.
            marks = [path for path in (self._home / _FOLDER).iterdir() if not path.suffix]
            held = {run.record.nonce: run for run in runs} if marks else {}
            for mark in marks:
                if time.time() - mark.stat().st_mtime > WATCH_SECONDS:
                    forget_open_calls(self._home, mark.name)
                elif run := held.get(mark.name):
                    draft = mark.with_suffix(".new")
                    draft.write_text(json.dumps(self._open_in(run)))
                    draft.replace(mark.with_suffix(".json"))

    def _open_in(self, run: LiveRun) -> list[dict[str, Any]]:
        if run not in self._watchers:
            stream = self._cluster.runs.pieces(run.record.run_id, run.record.nonce)
            self._watchers[run] = Watcher(stream)
        return self._watchers[run].open_calls()
