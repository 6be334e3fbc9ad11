"""Gives a folder a temporary git repository, whose one commit is the run's starting files."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from qitos.core.limits import MIB
from qitos.engine.workspace import Workspace

CACHE_BYTES = 256 * MIB

_VARIABLES = {
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "qitos" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "qitos@localhost" for who in ("AUTHOR", "COMMITTER")},
    # A fixed date gives the commit the same hash on every host.
    **{f"GIT_{who}_DATE": "2000-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")},
}

_lock = threading.Lock()
_cache: OrderedDict[str, dict[str, bytes]] = OrderedDict()
"""The files of recent repositories. They are kept in memory, where no code can reach them."""


@dataclass
class Loan:
    """What the code did with the repository."""

    committed: bool = False
    holds_work: bool = False
    """Edits may be only in a stash, or on a branch that the code has left."""


def available(start: Workspace) -> bool:
    return bool(start.digest and shutil.which("git"))


@contextmanager
def lent(start: Workspace, folder: Path) -> Iterator[Loan]:
    """Afterwards the folder has no repository, whether ours or one that the code made."""
    git, loan = folder / ".git", Loan()
    if os.path.lexists(git):  # It is among the run's files.
        yield loan
        return
    for name, content in (_repository(start) if available(start) else {}).items():
        (git / name).parent.mkdir(parents=True, exist_ok=True)
        (git / name).write_bytes(content)
    yield loan
    # Never run git here: the code may have put commands in the repository's settings.
    folder.chmod(0o700)
    if not os.path.lexists(git):
        return
    with tempfile.TemporaryDirectory(prefix="qitos-", dir=folder.parent) as bin_:
        if git.is_dir() and not git.is_symlink():
            git.chmod(0o700)
            moves = _read(git / "logs/HEAD")
            loan.committed = b"\tcommit" in moves
            left = re.search(rb"\tcommit.*\tcheckout", moves, re.S)
            loan.holds_work = bool(left or _read(git / "logs/refs/stash"))
        git.rename(Path(bin_, "git"))


def _read(log: Path) -> bytes:
    with suppress(OSError):
        if log.resolve() == log and log.is_file():
            with log.open("rb") as stream:
                return stream.read(MIB // 16)
    return b""


def _repository(start: Workspace) -> dict[str, bytes]:
    with _lock:  # Hundreds of jobs may start on the same files at once.
        if start.digest not in _cache:
            while sum(len(file) for one in _cache.values() for file in one.values()) > CACHE_BYTES:
                _cache.popitem(last=False)
            _cache[start.digest] = _commit(start)
        _cache.move_to_end(start.digest)
        return _cache[start.digest]


def _commit(start: Workspace) -> dict[str, bytes]:
    """Empty if git refuses the files, as it does some names."""
    with tempfile.TemporaryDirectory(prefix="qitos-") as name:
        tree, git = Path(name, "tree"), Path(name, "tree/.git")
        start.save(tree)
        if os.path.lexists(git) or any("/.git/" in path for path in start.paths()):
            return {}  # The files bring a repository, whose settings git must not read here.
        (git / "info").mkdir(parents=True)
        (git / "info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
        (git / "info/exclude").write_text("__pycache__/\n.pytest_cache/\n")
        for command in (
            "-c init.defaultBranch=main init --template=",
            "-c core.looseCompression=0 add --all --force",
            "-c core.logAllRefUpdates=false -c gc.auto=0 commit --allow-empty --message=Start",
            "-c pack.compression=1 repack -adn --window=0",
        ):
            env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": name, **_VARIABLES}
            argv = ["git", "-c", "maintenance.auto=false", *command.split()]
            if subprocess.run(argv, cwd=tree, env=env, capture_output=True).returncode:
                return {}
        return {str(f.relative_to(git)): f.read_bytes() for f in git.rglob("*") if f.is_file()}
