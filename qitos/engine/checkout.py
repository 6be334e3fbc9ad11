"""A workspace as a folder that is kept warm, so that the next use handles only what differs.

An index beside the folder has the inode and change time of each file as we wrote it. No program
can set a change time, so a file that still has both is untouched. Anything else is deleted, and
a warm checkout is therefore the same as a new one, whichever run had it last.
"""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qitos.core import jsontext
from qitos.core.options import FileLimits
from qitos.engine.blobs import digest_of
from qitos.engine.disk import Scan, Source, create_files, remove, scan
from qitos.engine.file_cache import BLOCK_BYTES, FileCache
from qitos.engine.links import read_link
from qitos.engine.manifest import EMPTY_FOLDER, File, folders_of, parents
from qitos.engine.workspace import Workspace

_FOLDER_MODE = stat.S_IFDIR | 0o755


class Checkout:
    def __init__(self, home: Path, files: Workspace) -> None:
        self.folder = home / "tree"
        self._index, self._files = home / "index", files
        self._found: Scan | None = None
        self._written: dict[str, list[str | int]] = {}
        """By path: digest, kind, inode and change time."""
        self._folders: dict[str, int] = {}
        """The change time of each."""
        with suppress(OSError, ValueError):
            self._written, self._folders = jsontext.loads(self._index.read_bytes())

    def _untouched(self, found: Scan) -> set[str]:
        written = self._written
        return {
            path
            for path, status in found.files.items()
            if (was := written.get(path))
            and (was[2], was[3]) == (status.st_ino, status.st_ctime_ns)
        }

    def _strip(self, found: Scan, kept: set[str], folders: set[str]) -> None:
        """Delete all but these."""
        for path in (*found.others, *found.files.keys() - kept, *found.folders.keys() - folders):
            remove(self.folder / path)
            if os.path.lexists(self.folder / path):
                raise PermissionError(f"Cannot delete {self.folder / path}.")

    def fill(self) -> None:
        _reset(self.folder)
        wanted, written, found = self._files.entries(), self._written, scan(self.folder)
        folders = folders_of(self._files.manifest.listed)
        kept = {
            path
            for path in self._untouched(found)
            if (file := wanted.get(path)) and written[path][:2] == [file.digest, _kind(file)]
        }
        self._strip(found, kept, folders)
        new = wanted.keys() - kept
        touched = {
            name
            for name in folders
            if name not in found.folders
            or found.folders[name].st_ctime_ns != self._folders.get(name)
        }
        if not (new or touched):
            return
        for name in sorted(touched):
            _reset(self.folder / name)
        create_files({self.folder / path: wanted[path] for path in new}, self._files.blobs)
        self._written = {path: written[path] for path in kept}
        for path in new:
            file, status = wanted[path], os.lstat(f"{self.folder}/{path}")
            self._written[path] = [file.digest, _kind(file), status.st_ino, status.st_ctime_ns]
        for name in touched | parents(new):
            self._folders[name] = os.lstat(f"{self.folder}/{name}").st_ctime_ns
        self._folders = {name: self._folders[name] for name in folders}
        self._index.write_text(jsontext.dumps([self._written, self._folders]))
        _await_next_tick(self._index)

    def captured(self, limits: FileLimits) -> Workspace:
        """What the folder holds now, without devices and without links that lead out of it."""
        found = scan(self.folder, limits.max_files)
        if len(found.files) <= limits.max_files:
            self._found = found
        before, untouched = self._files.entries(), self._untouched(found)
        listed = {path: before[path] for path in untouched if path in before}
        new: dict[str, Source] = {}
        for name in found.files.keys() - listed.keys():
            path, mode = self.folder / name, found.files[name].st_mode
            if stat.S_ISREG(mode):
                path.chmod(mode | stat.S_IRUSR)  # Code may have locked us out of its own files.
                new[name] = path
            elif link := read_link(path, self.folder):
                new[name] = link
        empty = found.folders.keys() - parents([*listed, *new, *found.folders])
        return self._files.replaced(listed | dict.fromkeys(empty, EMPTY_FOLDER), new, limits)

    def tidy(self) -> int:
        """Delete what the last user left, and return the size of the rest."""
        found = self._found or scan(self.folder)
        kept = self._untouched(found)
        self._strip(found, kept, set(self._folders))
        content = sum(found.files[path].st_size for path in kept)
        return content + BLOCK_BYTES * (len(kept) + len(self._folders))


@contextmanager
def checked_out(files: Workspace, cache: FileCache, family: str) -> Iterator[Checkout]:
    """Workspaces of one `family` are alike, so a checkout of one is a good start for another."""
    key = digest_of(family.encode())[:16]
    with cache.folder(key) as home:
        checkout = Checkout(home, files)
        checkout.fill()
        yield checkout
        with suppress(OSError):  # Then the next one starts cold.
            cache.keep(home, key, checkout.tidy())


def _kind(file: File) -> str:
    return "link" if file.link else "program" if file.executable else "file"


def _reset(folder: Path) -> None:
    """Make it, or undo what code may have set on it."""
    folder.mkdir(exist_ok=True)
    if hasattr(os, "listxattr"):
        with suppress(OSError):  # Not every file system has them.
            for name in os.listxattr(folder):
                if not name.startswith("security."):
                    os.removexattr(folder, name)
    folder.chmod(_FOLDER_MODE)


def _await_next_tick(last_written: Path) -> None:
    """A file system's clock is coarse, and a change within the same tick would go unseen."""
    written = last_written.stat().st_ctime_ns
    while True:
        os.utime(last_written)
        if last_written.stat().st_ctime_ns != written:
            return
        time.sleep(0.001)
