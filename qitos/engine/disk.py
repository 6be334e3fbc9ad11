"""Between blobs and the files of a folder."""

import hashlib
import io
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO

from qitos.core.errors import UsageError
from qitos.core.resources import raise_shortage
from qitos.engine.blobs import BlobSource, Chunk, by_blob, cut
from qitos.engine.ignoring import CACHE_FOLDERS
from qitos.engine.links import Link
from qitos.engine.manifest import File

Source = bytes | Path | Link


def size_of(source: Source) -> int:
    if isinstance(source, Link):
        return len(os.fsencode(source.target))
    return source.stat().st_size if isinstance(source, Path) else len(source)


def _opened(source: Source) -> IO[bytes]:
    if isinstance(source, Path):
        return source.open("rb")
    return io.BytesIO(os.fsencode(source.target) if isinstance(source, Link) else source)


class Originals(BlobSource):
    """Blobs that are read where they lie, until a store has taken them."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self._marks: dict[str, list[tuple[int, str]]] = {}
        """For each chunk, its size and the digest of the content up to its end."""

    def add(self, source: Source, executable: bool = False) -> File:
        """A file on disk says itself whether it is executable."""
        hashed, marks, size = hashlib.sha256(), [], 0
        with _opened(source) as stream:
            for chunk in cut("", stream):
                hashed.update(chunk.data)
                marks.append((len(chunk.data), digest := hashed.hexdigest()))
                size += len(chunk.data)
        self.sources[digest], self._marks[digest] = source, marks
        if isinstance(source, Link):
            return File(digest, size, False, source.target)
        if isinstance(source, Path):
            executable = bool(source.stat().st_mode & stat.S_IXUSR)
        return File(digest, size, executable)

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        """Each as it was added. A file that has only grown since, as a log does, still has that."""
        for digest in digests:
            source, hashed = self.sources[digest], hashlib.sha256()
            try:
                with _opened(source) as stream:
                    for number, (size, mark) in enumerate(self._marks[digest]):
                        hashed.update(data := stream.read(size))
                        # Each is checked, since a store keeps the chunks of a broken transfer.
                        if hashed.hexdigest() != mark:
                            raise UsageError(f"{source!s} changed while it was read. Try again.")
                        yield Chunk(digest, number, mark == digest, data)
            except OSError as error:
                raise_shortage(error)
                raise UsageError(f"Cannot read {source!s}: {error.strerror}.") from None


def create_files(targets: Mapping[Path, File], blobs: BlobSource) -> None:
    """Each name must be free, in a folder that exists."""
    places: dict[str, list[Path]] = {}
    for target, file in targets.items():
        if file.link:
            target.symlink_to(file.link)
        else:
            places.setdefault(file.digest, []).append(target)
    for digest, parts in by_blob(blobs.chunks(places)):
        first, *others = places[digest]
        with first.open("xb") as stream:
            stream.writelines(parts)
        for other in others:
            with first.open("rb") as original, other.open("xb") as stream:
                shutil.copyfileobj(original, stream)
        for target in places[digest]:
            if targets[target].executable:
                target.chmod(0o755)


@dataclass
class Scan:
    """What was found below a folder, by relative path."""

    files: dict[str, os.stat_result] = field(default_factory=dict)
    """With the links."""
    folders: dict[str, os.stat_result] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    """What enters no workspace: devices, sockets and `CACHE_FOLDERS`."""
    listed: set[str] = field(default_factory=set)
    """The folders that were looked into."""
    with_known: set[str] = field(default_factory=set)
    """Those of them in which something was passed over."""

    @property
    def new(self) -> Iterator[str]:
        return chain(self.files, self.folders, self.others)


def scan(
    folder: Path,
    most_files: float = float("inf"),
    starts: Collection[str] = ("",),
    known: Container[str] = (),
) -> Scan:
    """All below the folders `starts`, but not the `known`. It stops soon after `most_files`."""
    found, pending = Scan(), sorted(starts, reverse=True)
    while pending and len(found.files) <= most_files:
        found.listed.add(name := pending.pop())
        path = f"{folder}/{name}"
        if os.lstat(path).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(path, stat.S_IRWXU)  # Code may have locked us out of its own files.
        for entry in os.scandir(path):
            if (inner := f"{name}/{entry.name}" if name else entry.name) in known:
                found.with_known.add(name)
                continue
            status = entry.stat(follow_symlinks=False)
            kind = stat.S_IFMT(status.st_mode)
            if kind in (stat.S_IFREG, stat.S_IFLNK):
                found.files[inner] = status
            elif kind == stat.S_IFDIR and entry.name not in CACHE_FOLDERS:
                found.folders[inner] = status
                pending.append(inner)
            else:
                found.others.append(inner)
    return found


def await_next_tick(probe: Path) -> int:
    """Returns it. A file system's clock is coarse, and a change within one tick would go unseen."""

    def clock() -> int:
        os.utime(probe)
        return probe.stat().st_ctime_ns

    before = clock()
    while (now := clock()) == before:
        time.sleep(0.001)
    return now


def remove(path: Path) -> None:
    """Whatever is there, as far as that can be done. A link is not followed."""
    with suppress(OSError, RecursionError):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
            return
        path.chmod(0o700)
        for parent, names, _ in os.walk(path):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)  # Code and installers may leave their folders read-only.
        shutil.rmtree(path, ignore_errors=True)


def expanded(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise UsageError(f"{path} names no known home. Set HOME, or give the full path.") from None


def user_cache(name: str) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if cache.startswith("~"):  # This user has no home.
        return user_temporary("cache") / name
    return Path(cache, "qitos", name).resolve()


def user_temporary(name: str) -> Path:
    """A folder in TMPDIR that all of this user's processes share, and nobody else's."""
    folder = Path(tempfile.gettempdir(), f"qitos-{name}-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
        raise UsageError(f"{folder} is not a folder of this user. Remove it, or set TMPDIR.")
    return folder.resolve()
