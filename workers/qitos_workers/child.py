"""Processes that get their settings over a pipe, and die when its other end does."""

import json
import os
import subprocess
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

_ahead: dict[Hashable, subprocess.Popen[bytes]] = {}


def _origin(command: Sequence[str]) -> Hashable:
    """What a child inherits. A user's module may change it later, as `load_dotenv` does."""
    return tuple(command), os.getcwd(), frozenset(os.environ.items())


def _start(command: Sequence[str], files: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    # A session of its own keeps Ctrl-C from it, and its prints must not mix with our result.
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=2, start_new_session=True, pass_fds=files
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


def reap(child: subprocess.Popen[bytes]) -> int:
    child.kill()
    assert child.stdin is not None
    with suppress(BrokenPipeError):
        child.stdin.close()
    return child.wait()


def await_settings() -> Callable[[], dict[str, Any]]:
    """In the child. From here on it exits as soon as its parent is gone, even by `kill -9`.

    Returns the function that waits for them.
    """
    lifeline = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    received: SimpleQueue[dict[str, Any]] = SimpleQueue()

    def listen() -> None:
        try:
            received.put(json.loads(lifeline.readline()))
            os.read(lifeline.fileno(), 1)
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    return received.get
