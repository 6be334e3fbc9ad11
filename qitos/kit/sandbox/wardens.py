"""Starts warden processes and talks to them. An idle one is reused for the next program."""

import atexit
import importlib.util
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from qitos.core.cancel import CancelToken
from qitos.core.errors import ToolError
from qitos.kit.sandbox.warden.protocol import WardenRequest, WardenResponse

GRACE_SECONDS = 30


class _Warden:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-P", "-S", "-m", "warden", str(os.getpid())],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env={"PYTHONPATH": _import_path(), "PYTHONUTF8": "1"},
                # A signal to our process group must leave it alive to clean up.
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: WardenRequest) -> WardenResponse:
        self._socket.settimeout(min(request["seconds"] + GRACE_SECONDS, 2**31))
        with suppress(OSError, ValueError), self._socket.makefile("rb") as replies:
            self._socket.sendall(json.dumps(request).encode() + b"\n")
            reply: WardenResponse = json.loads(replies.readline())
            return reply
        raise ToolError("The process that watches the code stopped answering. Run the code again.")

    def hang_up(self) -> None:
        """Have it kill the program, reply and exit."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.hang_up()
        try:
            self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._socket.close()


def _import_path() -> str:
    specs = map(importlib.util.find_spec, ("psutil", "sandlock"))
    libraries = [Path(spec.origin).parents[1] for spec in specs if spec and spec.origin]
    return os.pathsep.join(map(str, [Path(__file__).parent, *libraries]))


_idle: list[_Warden] = []


def run_watched(request: WardenRequest, cancel: CancelToken) -> WardenResponse:
    """Run a program. It and its descendants are dead by the time this returns or raises."""
    warden = _take()
    try:
        with cancel.on_cancel(warden.hang_up):
            reply = warden.ask(request)
        cancel.check()
    except BaseException:
        warden.close()
        cancel.check()
        raise
    _idle.append(warden)
    return reply


def _take() -> _Warden:
    with suppress(IndexError):
        while not (warden := _idle.pop()).alive:
            warden.close()
        return warden
    return _Warden()


@atexit.register
def _close_idle() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().close()


os.register_at_fork(after_in_child=_idle.clear)
