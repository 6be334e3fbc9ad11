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


def beside(folder: Path) -> Path:
    """A place for what is derived from a checkout's `folder`, which is kept as long as that is."""
    return folder.with_name("derived")


class Checkout:
    def __init__(self, home: Path, files: Workspace) -> None:
        self.folder = home / "tree"
        self._index, self._files = home / "index", files
        self._found: Scan | None = None
        self._written: dict[str, tuple[Any, ...]] = {}
        """The files and links, as a manifest has them."""
        self._stamps: dict[str, tuple[int, int]] = {}
        """Of those and of the folders."""
        with suppress(OSError, ValueError):
            checksum, _, index = self._index.read_bytes().partition(b"\n")
            if checksum.decode() == digest_of(index):
                self._written, self._stamps = marshal.loads(index)

    def _survey(self, most_files: float = float("inf")) -> tuple[set[str], Scan]:
        """What is no longer as we wrote it, and all that is there without our having written it."""
        stamps, lost, altered = self._stamps, set(), {""}
        self.folder.chmod(0o755)
        top = os.open(self.folder, os.O_RDONLY)
        try:
            for name, stamp in stamps.items():
                try:
                    status = os.lstat(name, dir_fd=top)
                except OSError:
                    lost.add(name)
                    continue
                if (status.st_ino, status.st_ctime_ns) != stamp:
                    same_folder = status.st_ino == stamp[0] and stat.S_ISDIR(status.st_mode)
                    (altered if same_folder and name not in self._written else lost).add(name)
        finally:
            os.close(top)
        # What is below a lost folder may have been reached through a link that took its place.
        if folders := tuple(f"{name}/" for name in lost if name not in self._written):
            lost.update(name for name in stamps if name.startswith(folders))
        starts = (altered | set(map(posixpath.dirname, lost))) - lost
        return lost, scan(self.folder, most_files, starts, stamps.keys() - lost if lost else stamps)

    def _delete(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            remove(path := self.folder / name)
            if os.path.lexists(path):
                raise PermissionError(f"Cannot delete {path}.")

    def fill(self) -> None:
        self.folder.mkdir(exist_ok=True)
        wanted, folders = self._files.entries(), self._files.manifest.folders
        written, stamps, (lost, found) = self._written, self._stamps, self._survey()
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
            await_next_tick(self._index)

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
        derived = scan(place).files if (place := beside(self.folder)).exists() else {}
        content = self._files.manifest.size + sum(one.st_size for one in derived.values())
        return content + BLOCK_BYTES * (len(self._stamps) + len(derived) + 1)


@contextmanager
def checked_out(files: Workspace, cache: FileCache, family: str) -> Iterator[Checkout]:
    """Workspaces of one `family` are alike, so a checkout of one is a good start for another."""
    with cache.folder(digest_of(family.encode())[:16]) as home:
        checkout = Checkout(home.path, files)
        checkout.fill()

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
