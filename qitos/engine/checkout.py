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
from itertools import filterfalse
from math import inf
from pathlib import Path
from typing import Any

from qitos.core.errors import TooLarge
from qitos.core.options import FileLimits
from qitos.engine.blobs import digest_of
from qitos.engine.disk import Scan, Source, await_next_tick, create_files, remove, scan
from qitos.engine.file_cache import BLOCK_BYTES, FileCache
from qitos.engine.links import read_link
from qitos.engine.manifest import EMPTY_FOLDER, parents
from qitos.engine.workspace import Workspace


class Spoiled(Exception):
    """A file was changed while its checkout was idle, and the last user has seen it so."""


class Checkout:
    def __init__(self, home: Path, files: Workspace) -> None:
        self.folder = home / "tree"
        self.derived = home / "derived"
        """A place for what is made from the folder, which is kept as long as that is."""
        self._index, self._files = home / "index", files
        self._found: Scan | None = None
        self._trusted_until = 0
        """Files that were not looked at are taken to have been untouched up to this time."""
        self._written: dict[str, tuple[Any, ...]] = {}
        """The files and links, as a manifest has them."""
        self._stamps: dict[str, tuple[int, int]] = {}
        """Of those and of the folders."""
        with suppress(OSError, ValueError):
            checksum, _, index = self._index.read_bytes().partition(b"\n")
            if checksum.decode() == digest_of(index):
                self._written, self._stamps = marshal.loads(index)

    def _differing(self, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result | None]]:
        stamps, top = self._stamps, os.open(self.folder, os.O_RDONLY)
        try:
            for name in names:
                try:
                    status = os.lstat(name, dir_fd=top)
                except OSError:
                    yield name, None
                else:
                    if (status.st_ino, status.st_ctime_ns) != stamps[name]:
                        yield name, status
        finally:
            os.close(top)

    def _survey(self, most_files: float = inf, every_file: bool = True) -> tuple[set[str], Scan]:
        """What is no longer as we wrote it, and all that is there without our having written it."""
        stamps, lost, altered = self._stamps, set[str](), {""}
        self.folder.chmod(0o755)
        for name, status in self._differing(sorted(stamps.keys() - self._written.keys())):
            same = status and status.st_ino == stamps[name][0] and stat.S_ISDIR(status.st_mode)
            (altered if same else lost).add(name)
        # What is below a lost folder could be reached through a link that has taken its place.
        for name in sorted(stamps) if lost else ():
            if name.rpartition("/")[0] in lost:
                lost.add(name)
        files = (name for name in self._written if every_file or name.rpartition("/")[0] in altered)
        for name, status in self._differing(filterfalse(lost.__contains__, files)):
            if status and status.st_ctime_ns < self._trusted_until:
                raise Spoiled
            lost.add(name)
        starts = (altered | set(map(posixpath.dirname, lost))) - lost
        return lost, scan(self.folder, most_files, starts, stamps.keys() - lost if lost else stamps)

    def _delete(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            remove(path := self.folder / name)
            if os.path.lexists(path):
                raise PermissionError(f"Cannot delete {path}.")

    def fill(self, trusting: bool) -> None:
        self.folder.mkdir(exist_ok=True)
        wanted, folders = self._files.entries(), self._files.manifest.folders
        written, stamps, is_warm = self._written, self._stamps, bool(self._written)
        lost, found = self._survey(every_file=not trusting)
        differing = {name for name, _ in written.items() ^ wanted.items()}
        stale = (stamps.keys() - written.keys() - folders) | (differing & written.keys())
        self._delete({*found.new, *stale - lost})
        for name in lost | stale:
            stamps.pop(name, None)
            written.pop(name, None)
        new = {name for name in differing | lost if name in wanted}
        touched = (found.listed | parents(new | stale) | (folders - stamps.keys())) & folders
        for name in ["", *sorted(touched)]:
            _reset(self.folder / name)
        create_files({self.folder / name: wanted[name] for name in new}, self._files.blobs)
        if new or touched or lost or stale:
            written.update((name, tuple(wanted[name])) for name in new)
            for name in new | touched:
                status = os.lstat(f"{self.folder}/{name}")
                stamps[name] = status.st_ino, status.st_ctime_ns
            index = marshal.dumps((written, stamps))
            self._index.write_bytes(b"%s\n%s" % (digest_of(index).encode(), index))
        if stamps:
            now = await_next_tick(self._index)
            self._trusted_until = now if trusting and is_warm else 0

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

    def tidy(self) -> int:
        """Delete what the last user left, and return the size of the rest."""
        self._delete((self._found or self._survey()[1]).new)
        derived = scan(self.derived).files if self.derived.exists() else {}
        content = self._files.manifest.size + sum(one.st_size for one in derived.values())
        return content + BLOCK_BYTES * (len(self._stamps) + len(derived) + 1)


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
        checkout.fill(trusting)

        def keep() -> None:
            with suppress(OSError):  # Then the next one starts cold.
                home.size = checkout.tidy()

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
