"""Runs a user's set-up command, the only program that gets the network."""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from qitos.core.cancel import CancelToken
from qitos.core.errors import UsageError
from qitos.core.host import FileCacheSettings, SandboxSettings
from qitos.engine.active import active_runtime
from qitos.engine.file_cache import FileCache
from qitos.engine.workspace import Workspace
from qitos.kit.sandbox import repository
from qitos.kit.sandbox.cache import cached
from qitos.kit.sandbox.guest.overlay import INHERITED
from qitos.kit.sandbox.indexes import index_variables, paths_in, without_passwords
from qitos.kit.sandbox.interpreter import GUEST, Programs
from qitos.kit.sandbox.protocol import Language
from qitos.kit.sandbox.runner import Grant, ProcessSandbox

_PIP_INSTALL = re.compile(r"\s*(?:python3? -m )?pip3? install ([\w\s.,=<>!~\[\]'\"-]+)")
_PACKAGE = re.compile(r"-q+|--quiet|-U|--upgrade|\w[\w-]*(\[[\w,-]+\])?([=<>!~].*)?")


def set_up(
    base: ProcessSandbox, command: str, files: Workspace, cancel: CancelToken
) -> ProcessSandbox:
    """A sandbox like `base`, with what the command installs."""
    files = Workspace() if _names_only_packages(command) else files
    # Inherit the packages of an interpreter or image that the user chose, but not qitos's own.
    inherits = bool(base.settings.python or base.programs.image)
    python = base.programs.python
    interpreter = [base.programs.image or os.path.realpath(python or ""), python, inherits]
    key = hashlib.sha256(json.dumps([command, files.digest, *interpreter]).encode()).hexdigest()
    fill = functools.partial(_fill, base, command, files, inherits, cancel)
    return _using(base, cached(key[:24], fill, cancel))


def _names_only_packages(command: str) -> bool:
    """Such a command is run without the files, so that runs with any files share its result."""
    match = _PIP_INSTALL.fullmatch(command)
    try:
        return bool(match and all(map(_PACKAGE.fullmatch, shlex.split(match[1]))))
    except ValueError:
        return False


@functools.lru_cache(maxsize=64)
def _using(base: ProcessSandbox, root: Path) -> ProcessSandbox:
    programs = replace(_with_venv(base.programs, root), made=root / "files")
    return ProcessSandbox(base.settings, base.backend, programs)


def _with_venv(programs: Programs, root: Path) -> Programs:
    # Never run this interpreter outside the sandbox: its packages would run unconfined.
    return replace(
        programs,
        python=programs.python and str(root / "venv/bin/python"),
        path=f"{root / 'venv/bin'}:{programs.path}",
        readable=(*programs.readable, str(root)),
    )


def _fill(
    base: ProcessSandbox,
    command: str,
    files: Workspace,
    inherits: bool,
    cancel: CancelToken,
    root: Path,
) -> None:
    prefix, folder, variables = root / "venv", root / "files", index_variables()
    prefix.mkdir()
    folder.mkdir()
    own = {"VIRTUAL_ENV": str(prefix), "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONPATH": ""}
    grant = Grant(paths_in(variables), [str(prefix)], variables | own)
    settings = SandboxSettings(
        timeout=base.settings.setup_timeout,
        memory_mb=max(base.settings.memory_mb, 4096),
        max_processes=max(base.settings.max_processes, 256),
        max_output=6000,
    )

    def run(programs: Programs, language: Language, code: str) -> None:
        sandbox = ProcessSandbox(settings, base.backend, programs)
        done = sandbox.run_now(language, code, folder, cancel, grant=grant)
        if not done.ok:
            remedy = "Raise sandbox.setup_timeout" if done.timed_out else "Fix --setup"
            failure = f"The set-up command `{command}` failed with exit code {done.returncode}."
            output = without_passwords(done.output, variables).rstrip()
            raise UsageError(f"{failure} {remedy}. Its output:\n{output}")

    if base.programs.python:
        call = f"create(Path({str(prefix)!r}), {INHERITED if inherits else ''!r})"
        run(base.programs, "python", (GUEST / "create.py").read_text() + call)
    files.save(folder)
    current = active_runtime()
    cache = FileCache(current.host.file_cache if current else FileCacheSettings())
    # Some builds take their version from git.
    with repository.spare(files, cache, cancel) as git, repository.lent(git, folder):
        run(_with_venv(base.programs, root), "sh", command)
    _keep_only_new(folder, files)


def _keep_only_new(folder: Path, files: Workspace) -> None:
    """Delete the starting files, so that no stale copy of them can be imported."""
    given = files.entries()
    for parent, folders, names in os.walk(folder, topdown=False):
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink() or not path.is_dir():
                if path.relative_to(folder).as_posix() in given:
                    path.unlink()
            elif not any(path.iterdir()) or _is_litter(path):
                shutil.rmtree(path)


def _is_litter(folder: Path) -> bool:
    # setuptools leaves a second copy of the source in `build`.
    built = folder.name == "build" and any(folder.glob("lib*/**/*.py"))
    return built or folder.name == "__pycache__"
