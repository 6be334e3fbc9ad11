"""A workspace as a folder that is kept warm, so that the next use handles only what differs.

An index beside the folder has the inode and change time of all that we wrote. No program can set
a change time, so what still has both is untouched, and a folder that does has the same names in it.
Anything else is deleted, so a warm checkout is the same as a new one, whichever run had it last.
"""

import marshal
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import product
from math import inf
from pathlib import Path
from typing import Any

from qitos.core.errors import TooLarge
from qitos.core.options import FileLimits
from qitos.core.resources import NO_ROOM, require_descriptors
from qitos.engine.blobs import digest_of
from qitos.engine.disk import Scan, Source, await_next_tick, create_files, remove, scan
from qitos.engine.file_cache import BLOCK_BYTES, FileCache
from qitos.engine.links import read_link
from qitos.engine.manifest import EMPTY_FOLDER, parents
from qitos.engine.workspace import Workspace

Stamp = tuple[int, int]
"""An inode and its change time."""
_INDEXES_REMEMBERED = 8
_MOST_UNSAVED_BYTES = 32 * BLOCK_BYTES


class Spoiled(Exception):
    """A file was changed while its checkout was idle, and the last user has seen it so."""


@dataclass
class _Index:
    """One that is out of date is still safe: what it does not vouch for is only written again."""

    written: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """The files and links, as a manifest has them."""
    files: dict[str, Stamp] = field(default_factory=dict)
    folders: dict[str, Stamp] = field(default_factory=dict)
    checksum: bytes = b""
    """Of its file, which is behind it by the writing of `unsaved` bytes."""
    unsaved: int = 0

    @property
    def parts(self) -> tuple[dict[str, Any], ...]:
        return self.written, self.files, self.folders

    @staticmethod
    def load(path: Path) -> "_Index":
        with suppress(OSError), path.open("rb") as stream:
            if known := _last_used.pop(checksum := stream.readline().strip(), None):
                return known
            if checksum == digest_of(content := stream.read()).encode():
                written, files, folders = marshal.loads(content)
                return _Index(written, files, folders, checksum)
        return _Index()

    def save(self, path: Path) -> None:
        if not self.checksum or self.unsaved > _MOST_UNSAVED_BYTES:
            content = marshal.dumps(self.parts)
            self.checksum, self.unsaved = digest_of(content).encode(), 0
            path.write_bytes(b"%s\n%s" % (self.checksum, content))
        if len(_last_used) >= _INDEXES_REMEMBERED:
            _last_used.clear()
        _last_used[self.checksum] = self


_last_used: dict[bytes, _Index] = {}


class Checkout:
    def __init__(self, home: Path, files: Workspace) -> None:
        self.folder = home / "tree"
        self.derived = home / "derived"
        """A place for what is made from the folder, which is kept as long as that is."""
        self.derived_bytes = 0
        self._home, self._files, self._index = home, files, _Index.load(home / "index")
        self._found: Scan | None = None
        self._trusted_until = 0
        """Files that were not looked at are taken to have been untouched up to this time."""

    def _differing(self, stamps: dict[str, Stamp]) -> Iterator[tuple[str, os.stat_result | None]]:
        top = os.open(self.folder, os.O_RDONLY)
        try:
            for name, (inode, changed) in stamps.items():
                try:
                    status = os.lstat(name, dir_fd=top)
                except OSError:
                    yield name, None
                else:
                    if status.st_ctime_ns != changed or status.st_ino != inode:
                        yield name, status
        finally:
            os.close(top)

    def _survey(self, most_files: float = inf, every_file: bool = True) -> tuple[set[str], Scan]:
        """What is no longer as we wrote it, and all that is there without our having written it."""
        files, folders, lost, altered = self._index.files, self._index.folders, set[str](), {""}
        self.folder.chmod(0o755)
        for name, status in self._differing(folders):
            same = status and status.st_ino == folders[name][0] and stat.S_ISDIR(status.st_mode)
            (altered if same else lost).add(name)
        known = {*files, *folders}
        if lost:  # What is below could be reached through a link that has taken a folder's place.
            for name in sorted(known):
                if name.rpartition("/")[0] in lost:
                    lost.add(name)
            files = {name: files[name] for name in files.keys() - lost}
        if not every_file:
            files = {name: files[name] for name in files if name.rpartition("/")[0] in altered}
        for name, status in self._differing(files):
            if status and status.st_ctime_ns < self._trusted_until:
                raise Spoiled
            lost.add(name)
        known -= lost
        starts = (altered | set(map(posixpath.dirname, lost))) - lost
        return lost, scan(self.folder, most_files, starts, known)

    def _delete(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            remove(path := self.folder / name)
            if os.path.lexists(path):
                require_descriptors()
                raise PermissionError(f"Cannot delete {path}.")

    def _stamps(self, names: Iterable[str]) -> Iterator[tuple[str, Stamp]]:
        for name in names:
            status = os.lstat(f"{self.folder}/{name}")
            yield name, (status.st_ino, status.st_ctime_ns)

    def fill(self, trusting: bool) -> None:
        self.folder.mkdir(exist_ok=True)
        index, wanted, folders = self._index, self._files.entries(), self._files.manifest.folders
        trusting = trusting and bool(index.files)
        lost, found = self._survey(every_file=not trusting)
        differing = {name for name, _ in index.written.items() ^ wanted.items()}
        stale = (index.folders.keys() - folders) | (index.written.keys() & differing)
        self._delete({*found.new, *stale - lost})
        for part, name in product(index.parts, lost | stale):
            part.pop(name, None)
        new = {name for name in differing | lost if name in wanted}
        touched = (found.listed | parents(new | stale) | (folders - index.folders.keys())) & folders
        for name in ["", *sorted(touched)]:
            _reset(self.folder / name)
        create_files({self.folder / name: wanted[name] for name in new}, self._files.blobs)
        index.written.update((name, tuple(wanted[name])) for name in new)
        index.files.update(self._stamps(new))
        index.folders.update(self._stamps(touched))
        index.unsaved += sum(wanted[name].size for name in new) + BLOCK_BYTES * len(new | touched)
        if any(index.parts):
            now = await_next_tick(self._home)
            self._trusted_until = now if trusting else 0

    def captured(self, limits: FileLimits) -> Workspace:
        """What the folder holds now, without devices and without links that lead out of it."""
        lost, found = self._survey(limits.max_files)
        self._found = found if len(found.files) <= limits.max_files else None
        new: dict[str, Source] = {}
        for name, status in found.files.items():
            path = self.folder / name
            if stat.S_ISREG(status.st_mode):
                path.chmod(status.st_mode | stat.S_IRUSR)  # Code may have locked us out.
                new[name] = path
            elif link := read_link(path, self.folder):
                new[name] = link
        listed = dict(self._files.manifest.listed)
        for name in lost | found.listed:
            listed.pop(name, None)
        occupied = found.with_known | {*map(posixpath.dirname, [*new, *found.folders]), ""}
        listed |= dict.fromkeys(found.listed - occupied, EMPTY_FOLDER)
        return self._files.replaced(listed, new, limits)

    def put_away(self) -> int:
        """Delete what the last user left, and return the size of the rest."""
        self._delete((self._found or self._survey()[1]).new)
        self._index.save(self._home / "index")
        entries = len(self._index.files) + len(self._index.folders)
        return self._files.manifest.size + self.derived_bytes + BLOCK_BYTES * (entries + 1)


@contextmanager
def checked_out(
    files: Workspace, cache: FileCache, family: str, trusting: bool = False
) -> Iterator[Checkout]:
    """Workspaces of one `family` are alike, so a checkout of one is a good start for another.

    `trusting` is for work that can be done again. It halves the cost by looking at the files of
    unchanged folders only afterwards, when it may raise `Spoiled`.
    """
    with cache.folder(digest_of(family.encode())[:16]) as home:
        checkout = Checkout(home.path, files)
        try:
            checkout.fill(trusting)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            cache.clear()  # It may be what has filled the disk.
            remove(checkout.folder)
            remove(home.path / "index")
            (checkout := Checkout(home.path, files)).fill(trusting=False)

        def keep() -> None:
            with suppress(OSError):  # Then the next one starts cold.
                home.size = checkout.put_away()

        try:
            yield checkout
        except TooLarge:  # After any other error, the code may not have ended.
            keep()
            raise
        keep()


def _reset(folder: Path) -> None:
    """Make it, or undo what code may have set on it."""
    folder.mkdir(exist_ok=True)
    if hasattr(os, "listxattr"):
        with suppress(OSError):  # Not every file system has them.
            for name in os.listxattr(folder):
                if not name.startswith("security."):
                    os.removexattr(folder, name)
    folder.chmod(0o755)
