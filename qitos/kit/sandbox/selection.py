"""Chooses the user's class, a container, or the first backend that proves it confines."""

import socket
import tempfile
import threading
from collections.abc import Callable, Hashable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar, cast

from qitos.core.cancel import CancelToken
from qitos.core.errors import ToolError, UsageError
from qitos.core.host import SandboxSettings
from qitos.kit.sandbox.backends import Backend, candidates
from qitos.kit.sandbox.containers import in_image
from qitos.kit.sandbox.custom import custom_sandbox
from qitos.kit.sandbox.interpreter import Programs
from qitos.kit.sandbox.protocol import Environment, Sandbox, SandboxUnavailable
from qitos.kit.sandbox.runner import ProcessSandbox
from qitos.kit.sandbox.setups import set_up

T = TypeVar("T")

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

_locks: dict[Hashable, threading.Lock] = {}
_opened: dict[Hashable, Any] = {}


def open_sandbox(
    settings: SandboxSettings,
    environment: Environment | None = None,
    cancel: CancelToken | None = None,
) -> Sandbox:
    """The sandbox for these settings. Raises `SandboxUnavailable` where no backend confines.

    An `environment` is prepared on first use. If that fails or is not allowed, raises `UsageError`.
    """
    wanted, cancel = environment or Environment(), cancel or CancelToken()
    setup, image = wanted.setup, wanted.image
    _require_allowed(settings, wanted)
    if ":" in settings.backend:
        asked = wanted if setup or image else None
        key = (settings, setup, image, setup and wanted.files.digest)
        return _once(key, lambda: custom_sandbox(settings, asked), cancel)
    if image:
        base = _once((settings, image), lambda: in_image(settings, image, cancel), cancel)
    else:
        base = _on_host(settings, cancel)
    return set_up(base, setup, wanted.files, cancel) if setup else base


def _require_allowed(settings: SandboxSettings, environment: Environment) -> None:
    if environment.setup and settings.allow_setup is False:
        raise UsageError(
            "This worker runs no set-up commands, because they get the network. Its operator can "
            "allow them with `qitos worker --allow-setup`, or `sandbox.allow_setup`."
        )
    image, patterns = environment.image, settings.allow_images
    if image and patterns is not None and not any(fnmatchcase(image, one) for one in patterns):
        allowed = f"only {', '.join(patterns)}" if patterns else "no images"
        raise UsageError(
            f"This worker allows {allowed}. Its operator can allow this one with "
            f"`qitos worker --allow-image {image}`, or `sandbox.allow_images`."
        )


def _once(key: Hashable, make: Callable[[], T], cancel: CancelToken) -> T:
    # A lock for each key, so that pulling one image holds up no other run.
    lock = _locks.setdefault(key, threading.Lock())
    while not lock.acquire(timeout=0.1):
        cancel.check()
    try:
        if key not in _opened:
            _opened[key] = make()
        return cast(T, _opened[key])
    finally:
        lock.release()


def _on_host(settings: SandboxSettings, cancel: CancelToken) -> ProcessSandbox:
    outcome = _once(settings, lambda: _choose(settings), cancel)
    if isinstance(outcome, str):
        raise SandboxUnavailable(
            f"Code tools are off, because no sandbox works here ({outcome}). "
            "`--sandbox none` runs code unconfined."
        )
    return outcome


def _choose(settings: SandboxSettings) -> ProcessSandbox | str:
    """A sandbox, or the reason why there is none."""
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
        # Use default limits and no slot, so that tight settings or a busy host cannot fail it.
        sandbox = ProcessSandbox(SandboxSettings.model_validate({}), backend, programs)
        try:
            result = sandbox.run_now("python", code, folder, CancelToken())
        except ToolError:
            return "failed to start"
        if result.ok and (folder / "ran").exists():
            return None
    return result.output.strip().rpartition("\n")[2][:200].rstrip(".") or "does not run code"
