"""Processes that get their settings over a pipe, die when its other end does, and show a pulse."""

import json
import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from qitos.core import telemetry
from qitos.core.watchdog import has_stuck_thread

_BEAT, _STUCK = b"\x01", b"\x02"
_ahead: dict[Hashable, subprocess.Popen[bytes]] = {}


def _origin(command: Sequence[str]) -> Hashable:
    """What a child inherits. A user's module may change it later, as `load_dotenv` does."""
    return tuple(command), os.getcwd(), frozenset(os.environ.items())


def _start(command: Sequence[str], files: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    # A session of its own keeps Ctrl-C from it.
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        pass_fds=files,
    )


def start_ahead(command: Sequence[str]) -> None:
    """Start the child of the next `spawn` now, so that it loads its code while we load ours."""
    _ahead[_origin(command)] = _start(command)


def dismiss_unused() -> None:
    while _ahead:
        reap(_ahead.popitem()[1])


def spawn(
    command: Sequence[str], settings: dict[str, Any], files: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Settings hold keys, so they stay off the command line and the disk. It inherits `files`."""
    waiting = None if files else _ahead.pop(_origin(command), None)
    child = waiting or _start(command, files)
    assert child.stdin is not None
    with suppress(BrokenPipeError):  # It died at once, which the caller will see.
        child.stdin.write(json.dumps(settings).encode() + b"\n")
        child.stdin.flush()
    return child


def let_spans_leave(children: Sequence[subprocess.Popen[bytes]]) -> None:
    """Before `reap`. A child whose pipe closes sends what spans it has, and exits."""
    if telemetry.is_asked_for():
        for pipe in filter(None, (child.stdin for child in children)):
            with suppress(BrokenPipeError):
                pipe.close()
        deadline = time.monotonic() + telemetry.FLUSH_SECONDS
        while time.monotonic() < deadline and any(one.poll() is None for one in children):
            time.sleep(0.005)


def reap(child: subprocess.Popen[bytes]) -> int:
    child.kill()
    assert child.stdin is not None
    assert child.stdout is not None
    child.stdout.close()
    with suppress(BrokenPipeError):
        child.stdin.close()
    return child.wait()


class Pulse:
    """A child beats four times a second, unless it is paused or something holds its interpreter."""

    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdout is not None
        self._pipe = child.stdout.fileno()
        os.set_blocking(self._pipe, False)
        self._taken = time.monotonic()
        self.has_begun = False
        self.silent_for = 0.0
        self.has_stuck_thread = False

    def take(self) -> None:
        """Call it often. Time in which the caller was paused too does not count."""
        last, self._taken = self._taken, time.monotonic()
        self.silent_for += min(self._taken - last, 1) if self.has_begun else 0
        with suppress(BlockingIOError):
            said = os.read(self._pipe, 65536)
            self.has_stuck_thread |= _STUCK in said
            if _BEAT in said or _STUCK in said:
                self.has_begun, self.silent_for = True, 0


def await_settings() -> tuple[Callable[[], dict[str, Any]], Callable[[], None]]:
    """In the child. From here on it exits as soon as its parent is gone, even by `kill -9`.

    Returns the function that waits for them, and the one that starts its pulse. That comes once it
    has loaded its code, since a large library may hold the interpreter for long.
    """
    lifeline = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    pulse = os.dup(1)
    os.set_blocking(pulse, False)
    os.dup2(2, 1)  # Its prints must not mix with the command's result.
    received: SimpleQueue[dict[str, Any]] = SimpleQueue()

    begun = threading.Event()

    def beat() -> None:
        begun.set()
        with suppress(BlockingIOError):
            os.write(pulse, _STUCK if has_stuck_thread() else _BEAT)

    def listen() -> None:
        try:
            received.put(json.loads(lifeline.readline()))
            while not select.select([lifeline], [], [], 0.25)[0]:
                if begun.is_set():
                    beat()
        finally:
            telemetry.flush()
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    return received.get, beat
