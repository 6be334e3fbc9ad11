"""Chooses the first backend that proves it confines."""

import socket
import tempfile
import threading
from pathlib import Path

from qitos.core.cancel import CancelToken
from qitos.core.errors import ToolError
from qitos.core.host import SandboxSettings
from qitos.kit.sandbox.backends import Backend, candidates
from qitos.kit.sandbox.interpreter import Programs
from qitos.kit.sandbox.protocol import Sandbox, SandboxUnavailable
from qitos.kit.sandbox.runner import ProcessSandbox

_PROBE = """
import _socket  # Much quicker to import than socket.

def attempt(leak, action):
    try:
        action()
    except OSError:
        return
    raise SystemExit("does not stop code from " + leak)

attempt("reading outside files", lambda: open({outside!r}).close())
attempt("writing outside files", lambda: open({outside!r}, "r+").close())
attempt("using the network", lambda: _socket.socket().connect({address!r}))
with open("ran", "w"):
    pass
"""

_lock = threading.Lock()
_opened: dict[SandboxSettings, Sandbox | str] = {}
"""A sandbox, or the reason why there is none."""


def open_sandbox(settings: SandboxSettings) -> Sandbox:
    """The sandbox for these settings. Raises `SandboxUnavailable` where no backend confines."""
    with _lock:
        if settings not in _opened:
            _opened[settings] = _choose(settings)
        outcome = _opened[settings]
    if isinstance(outcome, str):
        raise SandboxUnavailable(
            f"Code tools are off, because no sandbox works here ({outcome}). "
            "`--sandbox none` runs code unconfined."
        )
    return outcome


def _choose(settings: SandboxSettings) -> Sandbox | str:
    programs = Programs.on_host(settings.python)
    faults = []
    for backend in candidates(settings.backend):
        fault = None if settings.backend == "none" else _probe(backend, programs)
        if fault is None:
            return ProcessSandbox(settings, backend, programs)
        faults.append(f"{backend.name}: {fault}")
    return "; ".join(faults)


def _probe(backend: Backend, programs: Programs) -> str | None:
    """What is wrong with the backend, if anything."""
    if not backend.installed():
        return "not installed"
    with (
        tempfile.TemporaryDirectory(prefix="qitos-") as root,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        folder, outside = Path(root, "folder"), Path(root, "outside")
        folder.mkdir()
        outside.touch()
        code = _PROBE.format(outside=str(outside), address=listener.getsockname())
        # With default limits and no slot: neither tight settings nor a busy host are a fault.
        sandbox = ProcessSandbox(SandboxSettings.model_validate({}), backend, programs)
        try:
            result = sandbox.run_now("python", code, folder, CancelToken())
        except ToolError:
            return "failed to start"
        if result.ok and (folder / "ran").exists():
            return None
    return result.output.strip().rpartition("\n")[2][:200].rstrip(".") or "does not run code"
