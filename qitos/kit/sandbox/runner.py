"""Runs a piece of code under a warden, and turns the outcome into text for a model."""

import json
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from qitos.core.cancel import CancelToken
from qitos.core.errors import UsageError
from qitos.core.host import SandboxSettings
from qitos.core.limits import MIB
from qitos.core.resources import require_room
from qitos.engine.active import active_options
from qitos.engine.disk import scan
from qitos.kit.sandbox import overlays
from qitos.kit.sandbox.backends import Backend, outermost
from qitos.kit.sandbox.interpreter import GUEST, Programs, description
from qitos.kit.sandbox.lending import lending
from qitos.kit.sandbox.output import cut, with_note
from qitos.kit.sandbox.overlays import Keeping
from qitos.kit.sandbox.protocol import Execution, Language
from qitos.kit.sandbox.scratch import furnish, variables
from qitos.kit.sandbox.slots import Slots
from qitos.kit.sandbox.warden.protocol import Access, WardenRequest, WardenResponse
from qitos.kit.sandbox.wardens import run_watched

FLOOD_BYTES = 64 * MIB
SETUP_FILE_BYTES = 16 * 1024 * MIB

# The underscore keeps the script from shadowing a module in the working folder.
_SCRIPT_NAMES = {"python": "_code.py", "sh": "_code.sh"}
_CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)
_BUILD = (
    *("-I", "-B", "-X", "utf8", "-c"),
    "import sys; sys.path.append(sys.argv[1]); from _guest.prepare import Path, main; "
    "main(Path(sys.argv[2]))",
)
_BUILD_SECONDS = 60
_RESOLVER_FILES = ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf")


@dataclass(frozen=True)
class Grant:
    """A set-up command's extra access. A program with a grant also gets the network."""

    readable: list[str]
    writable: list[str]
    variables: dict[str, str]


class ProcessSandbox:
    """Runs each program as a process of this host, under a backend and a warden."""

    def __init__(self, settings: SandboxSettings, backend: Backend, programs: Programs) -> None:
        self.name = backend.name
        self.settings = settings
        self.backend = backend
        self.programs = programs
        self.slots = Slots(settings.slots)

    def describe(self) -> str:
        return self._description

    @cached_property
    def _description(self) -> str:
        if not self.programs.python:
            return "There is no Python, only a shell."
        answer = self.ask("python", (GUEST / "survey.py").read_text())
        return description(json.loads(answer.splitlines()[-1]))

    def ask(self, language: Language, code: str) -> str:
        """Run our own code and return its output, with default limits and without a slot."""
        roomy = ProcessSandbox(SandboxSettings(max_output=16 * MIB), self.backend, self.programs)
        with tempfile.TemporaryDirectory(prefix="qitos-") as folder:
            done = roomy.run_now(language, code, Path(folder), CancelToken())
        if not done.ok:
            raise UsageError(f"The sandbox ({self.name}) cannot run code:\n{done.output[-2000:]}")
        return done.output

    def run(
        self,
        language: Language,
        code: str,
        folder: Path,
        cancel: CancelToken,
        timeout: float | None = None,
        keeping: Keeping | None = None,
    ) -> Execution:
        with self.slots.hold(cancel):
            return self.run_now(language, code, folder, cancel, timeout, keeping=keeping)

    def run_now(
        self,
        language: Language,
        code: str,
        folder: Path,
        cancel: CancelToken,
        timeout: float | None = None,
        grant: Grant | None = None,
        keeping: Keeping | None = None,
    ) -> Execution:
        """Like `run`, without waiting for a slot."""
        folder = folder.resolve(strict=True)
        seconds = self.settings.timeout if timeout is None else timeout
        if grant or not overlays.may_be_needed(folder, self.programs):
            return self._execute(language, code, folder, cancel, seconds, grant)
        with ExitStack() as stack:
            if keeping is None:
                temporary = stack.enter_context(tempfile.TemporaryDirectory(prefix="qitos-"))
                keeping = Keeping(Path(temporary, "overlay").resolve())
            place = keeping.place
            build = partial(self._execute, None, "", folder, cancel, _BUILD_SECONDS, None, place)
            failed = overlays.refresh(keeping, self.programs, build)
            return failed or self._execute(language, code, folder, cancel, seconds, None, place)

    def _execute(
        self,
        language: Language | None,
        code: str,
        folder: Path,
        cancel: CancelToken,
        seconds: float,
        grant: Grant | None,
        overlay: Path | None = None,
    ) -> Execution:
        """Without a language, it builds the `overlay`."""
        program = self.programs.shell if language == "sh" else self.programs.python
        if program is None:
            return Execution(127, "There is no Python here. Use the shell.\n")
        require_room()
        began = time.time()
        scratch = Path(tempfile.mkdtemp(prefix="qitos-")).resolve()
        script = scratch / _SCRIPT_NAMES[language or "python"]
        try:
            script.write_text(code, encoding="utf-8", errors="replace")
            request, access = self._request([program, str(script)], folder, scratch, seconds)
            if grant:
                _widen(request, access, grant)
            if overlay:
                access["writable"].append(str(overlay))
            if language is None:
                shutil.copytree(GUEST, scratch / "_guest")
                request["argv"][1:] = [*_BUILD, str(scratch), str(overlay)]
            elif overlay and (overlay / "env").exists():
                _use_overlay(request, overlay / "env", language)
            lent = [one for one in (self.programs.made, overlay and overlay / "lent") if one]
            with lending(lent, folder, scratch / ".config/git/ignore"):
                request = self.backend.adapted(request, access)
                reply = run_watched(request, cancel)
        except BaseException:
            shutil.rmtree(scratch, ignore_errors=True)
            raise
        if "No space left on device" in reply["output"]:
            _require_own_fault(folder, scratch, began)
        output = reply["output"].replace(str(script), script.name)
        for path in filter(None, (scratch, overlay)):
            output = output.replace(str(path), "$TMPDIR")
        output, limit = output.replace(str(folder), "."), self.settings.max_output
        output = cut(output, limit, reply["dropped_bytes"], reply["dropped_lines"])
        if cause := self._cause_of_death(request, reply):
            output = with_note(output, f"Killed: {cause}.")
        return Execution(reply["returncode"], output, timed_out=reply["limit"] == "time")

    def _request(
        self, argv: list[str], folder: Path, scratch: Path, seconds: float
    ) -> tuple[WardenRequest, Access]:
        access: Access = {
            "readable": list(self.programs.readable),
            "writable": [str(folder), str(scratch)],
            "private": furnish(scratch, self.programs),
            "network": False,
        }
        request: WardenRequest = {
            "argv": argv,
            "confinement": None,
            "cleanup": [],
            "cwd": str(folder),
            "env": variables(scratch, folder, self.programs),
            "scratch": str(scratch),
            "seconds": seconds,
            "memory_bytes": self.settings.memory_mb * MIB,
            "processes": self.settings.max_processes + self.backend.own_processes,
            "output_bytes": max(FLOOD_BYTES, 4 * self.settings.max_output),
            "kept_bytes": max(MIB // 2, 4 * self.settings.max_output),
            "file_bytes": active_options().file_limits.max_total_mb * MIB,
        }
        return request, access

    def _cause_of_death(self, request: WardenRequest, reply: WardenResponse) -> str | None:
        if limit := reply["limit"]:
            return {
                "time": f"time limit of {request['seconds']:g} s reached",
                "memory": f"memory limit of {self.settings.memory_mb} MiB reached",
                "processes": f"process limit of {self.settings.max_processes} reached",
                "output": f"output limit of {request['output_bytes'] // MIB} MiB reached",
            }[limit]
        number = reply["returncode"] - 128
        if number == signal.SIGXFSZ:
            return f"file size limit of {request['file_bytes'] // MIB} MiB reached"
        if number == signal.SIGKILL:
            return self.backend.sigkill
        return signal.Signals(number).name if number in _CRASHES else None


def _require_own_fault(folder: Path, scratch: Path, began: float) -> None:
    """A program that fills the disk itself is the model's business. Otherwise it is the host's."""
    deadline = time.monotonic() + 10
    while scratch.exists() and time.monotonic() < deadline:  # Its warden is deleting it.
        time.sleep(0.01)
    if sum(one.st_size for one in scan(folder).files.values() if one.st_ctime >= began) < MIB:
        require_room()


def _use_overlay(request: WardenRequest, prefix: Path, language: Language) -> None:
    Path(request["scratch"], "env").symlink_to(prefix)  # Where the output says that it is.
    variables = request["env"]
    del variables["PYTHONPATH"]
    variables["PATH"] = f"{prefix / 'bin'}:{variables['PATH']}"
    variables["PYTEST_ADDOPTS"] = "-p no:qitos"  # A project's suite may use pytest's cache.
    if language == "python":
        request["argv"][0] = str(prefix / "bin/python")


def _widen(request: WardenRequest, access: Access, grant: Grant) -> None:
    request["env"] |= grant.variables
    request["file_bytes"] = SETUP_FILE_BYTES
    access["network"] = True
    access["readable"] = outermost([*access["readable"], *grant.readable, *_RESOLVER_FILES])
    access["writable"] += grant.writable
    del access["private"]["/etc/hosts"]
