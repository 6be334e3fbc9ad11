"""Gives a folder a temporary git repository, whose one commit is the run's starting files."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from qitos.core.cancel import CancelToken, one_at_a_time
from qitos.core.limits import MIB
from qitos.core.options import FileLimits
from qitos.core.resources import require_room
from qitos.engine.blobs import MissingBlob
from qitos.engine.checkout import checked_out
from qitos.engine.disk import Source, remove, scan
from qitos.engine.file_cache import FileCache
from qitos.engine.workspace import Workspace

MOST_BYTES = 512 * MIB
"""Larger starting files are data, and a repository would only be one more copy."""

_VARIABLES = {
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "qitos" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "qitos@localhost" for who in ("AUTHOR", "COMMITTER")},
    # A fixed date gives the commit the same hash on every host.
    **{f"GIT_{who}_DATE": "2000-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")},
}


@dataclass
class Loan:
    """What the code did with the repository."""

    committed: bool = False
    holds_work: bool = False
    """Edits may be only in a stash, or on a branch that the code has left."""


def available(start: Workspace) -> bool:
    fits = start.digest and start.manifest.size <= MOST_BYTES
    return bool(fits and shutil.which("git"))


@contextmanager
def spare(start: Workspace, cache: FileCache, cancel: CancelToken) -> Iterator[Path | None]:
    """A repository to lend. It is a workspace too, so it is kept warm and repaired as they are."""
    if not available(start):
        yield None
        return
    note, family = cache.note(start.digest), f"git {start.digest}"
    with ExitStack() as stack:
        checkout = None
        with one_at_a_time(family, cancel):  # Hundreds of jobs may start on the same files at once.
            with suppress(MissingBlob, OSError):
                kept = Workspace(cache, note.read_text())
                checkout = stack.enter_context(checked_out(kept, cache, family))
            if checkout is None:
                made = _commit(start, cache)
                made.copied_to(cache)
                with suppress(OSError):
                    (draft := note.with_suffix(f".{os.getpid()}")).write_text(made.digest)
                    draft.rename(note)
                checkout = stack.enter_context(checked_out(made, cache, family))
        yield checkout.folder if any(checkout.folder.iterdir()) else None


@contextmanager
def lent(repository: Path | None, folder: Path) -> Iterator[Loan]:
    """Afterwards the folder has no repository, whether ours or one that the code made."""
    git, loan = folder / ".git", Loan()
    if os.path.lexists(git):  # It is among the run's files.
        yield loan
        return
    if repository:
        shutil.move(repository, git)
    yield loan
    # Never run git here: the code may have put commands in the repository's settings.
    folder.chmod(0o700)
    if git.is_dir() and not git.is_symlink():
        git.chmod(0o700)
        moves = _read(git / "logs/HEAD")
        loan.committed = b"\tcommit" in moves
        left = re.search(rb"\tcommit.*\tcheckout", moves, re.S)
        loan.holds_work = bool(left or _read(git / "logs/refs/stash"))
        with suppress(OSError):  # Across file systems, the next user starts cold.
            if repository:
                git.rename(repository)
    remove(git)


def _read(log: Path) -> bytes:
    with suppress(OSError):
        if log.resolve() == log and log.is_file():
            with log.open("rb") as stream:
                return stream.read(MIB // 16)
    return b""


def _commit(start: Workspace, cache: FileCache) -> Workspace:
    """Empty if git refuses the files, as it does some names."""
    if any("/.git/" in f"/{path}/" for path in start.manifest.listed):
        return Workspace()  # The files bring a repository, whose settings git must not read here.
    with checked_out(start, cache, start.digest) as checkout:
        git = checkout.folder / ".git"
        (git / "info").mkdir(parents=True)
        (git / "info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
        (git / "info/exclude").write_text("__pycache__/\n.pytest_cache/\n")
        # Large files are mostly compressed already.
        packing = f"-c pack.compression={int(start.manifest.size < MIB * len(start.entries()))}"
        for command in (
            "-c init.defaultBranch=main init --template=",
            f"{packing} -c core.bigFileThreshold=0 add --all --force",
            "-c core.logAllRefUpdates=false -c gc.auto=0 commit --allow-empty --message=Start",
            f"{packing} repack -adn --window=0",
        ):
            env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(git), **_VARIABLES}
            argv = ["git", "-c", "maintenance.auto=false", *command.split()]
            if subprocess.run(argv, cwd=checkout.folder, env=env, capture_output=True).returncode:
                require_room()
                return Workspace()
        made: dict[str, Source] = {name: git / name for name in scan(git).files}
        return Workspace().replaced({}, made, FileLimits(max_file_mb=2 * MOST_BYTES // MIB))
