"""Checks a run's task, and gathers the files that a user gives it into a first workspace."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from qitos.core import limits
from qitos.core.errors import ToolError, UsageError
from qitos.core.options import FileLimits
from qitos.engine.blobs import BlobSource, Chunk, SpooledBlobs
from qitos.engine.disk import Originals, Source
from qitos.engine.ignoring import PRIVATE
from qitos.engine.links import Link
from qitos.engine.project import Project
from qitos.engine.workspace import Workspace, named_file

Files = Mapping[str, bytes | str] | Iterable[str | os.PathLike[str]]
"""Contents by workspace path, or files and folders on disk."""

_DEFAULT_LIMITS = FileLimits()
_REMEDY = (
    "Give fewer or smaller files, or list what to leave out in a .gitignore or .git/info/exclude."
)


def check_task(task: str) -> None:
    if not isinstance(task, str) or not task.strip():
        raise UsageError("The task is empty. Say in words what the run should do.")
    size = len(task.encode(errors="replace"))
    limits.check_size("The task", size, limits.MAX_TASK_BYTES, "Give long material as a file.")


class _InPlace(SpooledBlobs):
    """The user's files stay where they are, until the run's stores take them."""

    def __init__(self) -> None:
        super().__init__()
        self._originals = Originals()

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        if isinstance(source, Originals) and not self._originals.sources:
            self._originals = source
        else:
            super().take(digests, source)

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        given = self._originals.sources
        yield from self._originals.chunks([one for one in digests if one in given])
        yield from super().chunks([one for one in digests if one not in given])


def gather(
    files: Files | None,
    warn: Callable[[str], object] = lambda message: None,
    most: FileLimits = _DEFAULT_LIMITS,
) -> Workspace:
    """As with `cp -r`, `data` arrives as `data/`, and `data/.` puts its contents at the top."""
    if files is None:
        return Workspace()
    sources: dict[str, Source] = {}
    if isinstance(files, Mapping):
        for name, content in files.items():
            if (name := posixpath.normpath(name)) in sources:
                raise UsageError(f"Two files would both be {name!r} in the workspace. Rename one.")
            sources[name] = content.encode() if isinstance(content, str) else content
    else:
        given = [files] if isinstance(files, str | os.PathLike) else files
        with _reading():
            sources.update(_from_disk(map(str, given), warn, most))
    with _reading():
        named = {named_file(name): source for name, source in sources.items()}
        return Workspace(_InPlace()).replaced({}, named, most, _REMEDY)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except ToolError as error:
        raise UsageError(str(error)) from None


def _from_disk(
    paths: Iterable[str], warn: Callable[[str], object], most: FileLimits
) -> dict[str, Path | Link]:
    found: dict[str, Path | Link] = {}
    for given in paths:
        for name, source in _expand(given, warn, most):
            if not _same(found.setdefault(name, source), source):
                raise UsageError(
                    f"{found[name]} and {source} would both be {name!r} in the workspace. "
                    "Give their folders instead, or rename one."
                )
            if len(found) > most.max_files:
                return found  # Already too many; a huge tree is not worth walking.
    return found


def _same(one: Path | Link, other: Path | Link) -> bool:
    on_disk = isinstance(one, Path) and isinstance(other, Path)
    return one == other or (on_disk and os.path.samefile(str(one), str(other)))


def _expand(
    given: str, warn: Callable[[str], object], most: FileLimits
) -> Iterator[tuple[str, Path | Link]]:
    path = Path(os.path.expanduser(given))
    name = os.path.basename(given.rstrip("/"))
    if not given or not path.exists():
        raise UsageError(f"There is no file or folder {given!r}. Check the path.")
    if PRIVATE.match_file(name):
        raise UsageError(f"{given} may hold secrets, so it stays out of every workspace.")
    if path.is_file():
        yield name, path
    elif path.is_dir():
        prefix = "" if name in (".", "..", "") else f"{name}/"
        empty = True
        for below, source in Project(path.resolve(), warn, most.max_file_mb * limits.MIB).files():
            empty = False
            yield prefix + below, source
        if empty:
            warn(f"{given} adds nothing: it is empty, or all its files are ignored.")
    else:
        raise UsageError(f"{given} is neither a regular file nor a folder.")
