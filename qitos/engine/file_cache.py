"""What a host keeps of the files that it has seen: blobs, and checkouts that are not in use.

All of a user's processes share the folder, and none waits for another. Any of it may be deleted.
"""

import fcntl
import hashlib
import os
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from qitos.core.cancel import CancelToken, one_at_a_time
from qitos.core.host import FileCacheSettings
from qitos.core.limits import MIB
from qitos.core.resources import is_full, raise_shortage, watch
from qitos.engine.blobs import Blobs, BlobSource, Chunk, MissingBlob, batched, by_blob, cut
from qitos.engine.disk import remove, user_cache, user_temporary

BLOCK_BYTES = 4096
"""About what a file takes on disk beyond its content."""
_MOST_IDLE = 32
_TRIMMED_TO = 0.8
_FETCHED_AT_ONCE = 1000


@dataclass
class Taken:
    path: Path
    """The same at each use."""
    size: int | None = None
    """Set it to have the folder kept."""


class FileCache(Blobs):
    def __init__(self, settings: FileCacheSettings) -> None:
        self._limit = settings.max_mb * MIB
        self._unit = max(self._limit // 65_536, 1)
        try:
            self._make(user_cache("files"))
        except OSError:  # As in a container whose only writable folder is /tmp.
            self._make(user_temporary("files"))

    def _make(self, home: Path) -> None:
        self._blobs, self._idle, self._busy = home / "blobs", home / "idle", home / "busy"
        # Its length counts the blobs' size in units, since appending needs no lock.
        self._tally = home / "tally"
        if not os.access(self._tally, os.W_OK):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._tally.touch()
        for folder in (self._blobs, self._idle, self._busy):
            folder.mkdir(exist_ok=True)
        watch("XDG_CACHE_HOME", home)

    def _path(self, digest: str) -> str:
        if not digest.isalnum():
            raise MissingBlob(f"{digest!r} is not the digest of a file.")
        return f"{self._blobs}/{digest}"

    def lacking(self, digests: Collection[str]) -> list[str]:
        return [one for one in digests if not os.path.exists(self._path(one))]

    def intact(self, digest: str) -> Iterator[Chunk] | None:
        """None if it is not here, or was damaged and is now gone."""
        path = self._path(digest)
        try:
            stream = open(path, "rb")  # noqa: SIM115  The reader closes it.
        except OSError as error:
            raise_shortage(error)
            return None
        if hashlib.file_digest(stream, "sha256").hexdigest() != digest:
            stream.close()
            remove(Path(path))
            return None

        def read() -> Iterator[Chunk]:
            with stream:
                stream.seek(0)
                with suppress(OSError):  # On a full disk.
                    os.utime(stream.fileno())
                yield from cut(digest, stream)

        return read()

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        for digest in digests:
            if (found := self.intact(digest)) is None:
                raise MissingBlob("A file has left this host's cache.")
            yield from found

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        """It keeps what it can. Whoever reads must be ready to ask elsewhere."""
        with suppress(OSError):
            for digest, parts in by_blob(source.chunks(self.lacking(digests))):
                unfinished = self._blobs / f"{secrets.token_hex(8)}.part"
                try:
                    with unfinished.open("xb") as stream:
                        stream.writelines(parts)
                        size = stream.tell()
                    unfinished.rename(self._blobs / digest)
                except BaseException:
                    remove(unfinished)
                    raise
                with self._tally.open("ab") as tally:
                    tally.write(bytes(-(-(size + BLOCK_BYTES) // self._unit)))
        self._trim()

    def note(self, name: str) -> Path:
        """The place for a few bytes about blobs, which goes as they do."""
        return Path(f"{self._path(name)}.note")

    @contextmanager
    def folder(self, key: str) -> Iterator[Taken]:
        """A folder for the caller alone: one that was kept under `key`, or else an empty one.

        If this process dies it is never reused, since code that ran in it may still be writing.
        """
        for idle in sorted(self._idle.glob(f"{key}.*.*.*"), reverse=True):
            with suppress(OSError):  # Another process was quicker.
                os.utime(idle)
                taken = Taken(idle.rename(self._busy / idle.name.split(".")[2]))
                break
        else:
            self._remove_abandoned()
            (taken := Taken(self._busy / secrets.token_hex(8))).path.mkdir()
        held = os.open(taken.path, os.O_RDONLY)
        try:
            fcntl.flock(held, fcntl.LOCK_SH)
            yield taken
        finally:
            with suppress(OSError):  # The cache was deleted meanwhile.
                self._put_back(taken, key)
            os.close(held)
            self._trim()

    def _put_back(self, taken: Taken, key: str) -> None:
        if taken.size is None:
            remove(taken.path)
        else:
            os.utime(taken.path)
            taken.path.rename(self._idle / f"{key}.{time.time_ns()}.{taken.path.name}.{taken.size}")

    def _remove_abandoned(self) -> None:
        for folder in self._busy.iterdir():
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > 10:  # Its taker has had time to lock it.
                    with _alone(folder):
                        remove(folder)

    def clear(self) -> None:
        """All that is not in use, to make room on its disk."""
        self._trim(to_nothing=True)

    def _trim(self, to_nothing: bool = False) -> None:
        """Past the limit, delete what has been unused for longest."""
        limit = 0 if to_nothing or is_full(self._blobs) else self._limit
        with suppress(OSError):  # Another process is at it, or the folder was deleted.
            idle = {one: int(one.suffix[1:]) for one in self._idle.glob("*.[0-9]*")}
            full = self._tally.stat().st_size * self._unit + sum(idle.values()) > limit or not limit
            if full or len(idle) > _MOST_IDLE:
                with _alone(self._tally):
                    self._evict(idle, limit, with_blobs=full)

    def _evict(self, idle: dict[Path, int], limit: int, with_blobs: bool) -> None:
        found = []
        for path in [*idle, *(self._blobs.iterdir() if with_blobs else ())]:
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append((status.st_mtime, idle.get(path, status.st_size + BLOCK_BYTES), path))
        room, checkouts, blob_bytes = _TRIMMED_TO * limit, 0, 0
        for _, size, path in sorted(found, reverse=True):
            checkouts += path in idle
            if size <= room and not (path in idle and checkouts > _MOST_IDLE):
                room -= size
                blob_bytes += 0 if path in idle else size
            else:
                with suppress(FileNotFoundError):  # Renamed first, so that nobody takes half of it.
                    remove(path.rename(self._busy / secrets.token_hex(8)))
        if with_blobs:
            os.truncate(self._tally, blob_bytes // self._unit)


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Raises `OSError` if another holds it."""
    held = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        fcntl.flock(held, fcntl.LOCK_UN)  # Closing is not enough if this process has forked.
        os.close(held)


class CachedBlobs(Blobs):
    """A cluster's blobs, of which each travels to this host once."""

    def __init__(self, shared: Blobs, settings: FileCacheSettings, cancel: CancelToken) -> None:
        self._shared, self._settings, self._cancel = shared, settings, cancel

    def prefetch(self, digests: Collection[str]) -> None:
        cache = FileCache(self._settings)
        for some in batched(sorted(digests), _FETCHED_AT_ONCE):
            if cache.lacking(some):  # Hundreds of jobs may start on the same files at once.
                with one_at_a_time(("fetch", some[0], some[-1]), self._cancel):
                    cache.take(some, self._shared)

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        cache = FileCache(self._settings)
        for some in batched(sorted(digests), _FETCHED_AT_ONCE):
            self.prefetch(some)
            lost = []
            for digest in some:
                if (found := cache.intact(digest)) is None:
                    lost.append(digest)
                yield from found or ()
            yield from self._shared.chunks(lost)

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        self._shared.take(digests, source)
        FileCache(self._settings).take(digests, source)
