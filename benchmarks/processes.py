"""Starting commands, timing them, and failing the benchmark when one goes wrong."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
QITOS = (sys.executable, "-P", "-m", "qitos")
PATIENCE = 900
"""Seconds after which anything counts as hung."""


class BenchmarkError(Exception):
    """The work was not done as stated, so its time would mean nothing."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise BenchmarkError(complaint)


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        require(time.monotonic() < deadline, f"Gave up waiting for {what}.")
        time.sleep(0.05)


@dataclass(frozen=True)
class Finished:
    stdout: str
    seconds: float
    cpu_seconds: float
    """Of the command and of every process that it waited for."""


def cpu_seconds_of(processes: Iterable[psutil.Process]) -> float:
    """With that of the children that they have waited for."""
    return sum(sum(one.cpu_times()[:4]) for one in processes)


class Watch:
    """What a command used, from a look at it 20 times a second. Memory is in resident bytes."""

    def __init__(self) -> None:
        self.own_cpu_seconds = self.children_cpu_seconds = 0.0
        self.largest = self.together = 0
        """The peaks of its largest process, and of all its processes."""

    def look(self, command: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            times, children = command.cpu_times(), command.children(recursive=True)
            self.own_cpu_seconds = times.user + times.system
            used = times.children_user + times.children_system + cpu_seconds_of(children)
            # A child that ends during a look is in neither part of the sum.
            self.children_cpu_seconds = max(self.children_cpu_seconds, used)
            sizes = [one.memory_info().rss for one in (command, *children)]
            self.largest, self.together = max(self.largest, *sizes), max(self.together, sum(sizes))


def own_home(folder: Path) -> dict[str, str]:
    """The environment of a command that keeps all that it stores in `folder`."""
    homes = dict.fromkeys(("QITOS_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"), str(folder / "home"))
    return {**os.environ, **homes}


def run(
    command: Sequence[object], folder: Path, env: Mapping[str, str] = {}, watch: Watch | None = None
) -> Finished:
    """Run a whole command in `folder`. Watching it costs CPU, so timed ones go unwatched."""
    words = [str(word) for word in command]
    cpu_before, started = _cpu_of_children(), time.perf_counter()
    with subprocess.Popen(
        words,
        cwd=folder,
        env={**own_home(folder), **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as running:
        try:
            stdout, stderr = _output(running, watch)
        finally:
            running.kill()
    seconds = time.perf_counter() - started
    require(not running.returncode, f"{' '.join(words)} failed:\n{stderr[-3000:]}")
    return Finished(stdout, seconds, _cpu_of_children() - cpu_before)


def _output(running: subprocess.Popen[str], watch: Watch | None) -> tuple[str, str]:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        if watch:
            watch.look(psutil.Process(running.pid))
        with suppress(subprocess.TimeoutExpired):
            return running.communicate(timeout=0.05 if watch else PATIENCE)
    raise BenchmarkError(f"{running.args} did not end within {PATIENCE} s.")


def _cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
