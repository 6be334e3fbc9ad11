"""A run's files, as immutable snapshots of content-addressed blobs."""

import hashlib
import json
import os
import posixpath
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from qitos.core import formats, limits
from qitos.core.errors import TooLarge, ToolError
from qitos.engine.ignoring import CACHE_FOLDERS, LITTER, PRIVATE, VENV_MARK, IgnoreRules
from qitos.engine.journal import Blobs, MemoryBlobs
from qitos.engine.links import Link, read_link, stays_inside

Source = bytes | Path | Link
_MAX_LINKS_FOLLOWED = 40


class File(NamedTuple):
    digest: str
    size: int
    executable: bool
    link: str = ""
    """The target, if this is a symbolic link. As in git, that is also its content."""


_EMPTY_FOLDER = File("", 0, False)


@dataclass(frozen=True)
class Conflict:
    """Two parallel jobs changed one file in different ways."""

    path: str
    saved_as: str | None
    """Where the later job's version went. None if one job deleted the file."""

    def __str__(self) -> str:
        if self.saved_as is None:
            return f"{self.path} was deleted by one job and changed by another; it is kept."
        return f"{self.path} was changed by two jobs; the other version is in {self.saved_as}."


def inside(path: str) -> str:
    """`path` in normal form, provided that it stays within a workspace."""
    normal = posixpath.normpath(path)
    if normal.partition("/")[0] in ("", "..") or "\0" in normal:
        raise ToolError(f"{path!r} is outside the workspace. Give a relative path.")
    return normal


def check_sizes(sizes: Mapping[str, int], remedy: str) -> None:
    if len(sizes) > limits.MAX_WORKSPACE_FILES:
        raise TooLarge(f"A workspace holds at most {limits.MAX_WORKSPACE_FILES:,} files. {remedy}")
    for path, size in sizes.items():
        limits.check_size(path, size, limits.MAX_FILE_BYTES, remedy)
    limits.check_size("The workspace", sum(sizes.values()), limits.MAX_WORKSPACE_BYTES, remedy)


def size_of(source: Source) -> int:
    if isinstance(source, Link):
        return len(os.fsencode(source.target))
    return source.stat().st_size if isinstance(source, Path) else len(source)


class Workspace:
    def __init__(self, blobs: Blobs | None = None, digest: str = "") -> None:
        self.blobs = blobs if blobs is not None else MemoryBlobs()
        self.digest = digest
        """Names the manifest, which is a blob too. Empty for an empty workspace."""
        self._files: dict[str, File] | None = None if digest else {}

    @property
    def _manifest(self) -> dict[str, File]:
        # Not a `cached_property`, whose one lock all threads would queue for on Python 3.11.
        if self._files is None:
            self._files = _decoded(self.blobs.get_blob(self.digest))
        return self._files

    def entries(self) -> dict[str, File]:
        """The files and the links themselves, in order."""
        return {path: file for path, file in sorted(self._manifest.items()) if file.digest}

    def paths(self) -> list[str]:
        """All that can be read: the files, and the links that lead to one."""
        return [path for path, file in self.entries().items() if not file.link or self.has(path)]

    def resolved(self, path: str) -> str:
        """Where `path` leads through any links. Nothing need be there."""
        pending, followed = inside(path).split("/"), 0
        real: list[str] = []
        while pending:
            part = pending.pop(0)
            if part == "..":
                del real[-1:]
            elif link := self._manifest.get("/".join([*real, part]), _EMPTY_FOLDER).link:
                pending[:0] = PurePosixPath(link).parts
                if (followed := followed + 1) > _MAX_LINKS_FOLLOWED:
                    raise ToolError(f"{path!r} leads into a circle of links. Remove one of them.")
            else:
                real.append(part)
        return "/".join(real) or "."

    def has(self, path: str) -> bool:
        with suppress(ToolError):
            return bool(self.file(path))
        return False

    def file(self, path: str) -> File:
        file = self._manifest.get(self.resolved(path), _EMPTY_FOLDER)
        if file == _EMPTY_FOLDER:
            raise ToolError(f"There is no file {path!r} in the workspace.")
        return file

    def size(self, path: str) -> int:
        return self.file(path).size

    def digest_of(self, path: str) -> str:
        return self.file(path).digest

    def read(self, path: str) -> bytes:
        return self.blobs.get_blob(self.digest_of(path))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the files under `folder`. Nothing there is overwritten."""
        # All folders come first, so that no link can take the place of one and be written through.
        empty = {path for path, file in self._manifest.items() if file == _EMPTY_FOLDER}
        for path in _parents(self._manifest) | empty:
            Path(folder, path).mkdir(parents=True, exist_ok=True)
        for path, file in self.entries().items():
            self.create(Path(folder, path), file)

    def create(self, target: Path, file: File) -> None:
        """Put one of the `entries` on disk, at a name that must be free."""
        if file.link:
            target.symlink_to(file.link)
            return
        with target.open("xb") as stream:
            stream.write(self.blobs.get_blob(file.digest))
        if file.executable:
            target.chmod(0o755)

    def changed_since(self, base: "Workspace") -> list[str]:
        """The files and links that were added, changed or deleted."""
        return sorted({path for path, _ in self.entries().items() ^ base.entries().items()})

    def meant_changes(self, base: "Workspace") -> list[str]:
        """`changed_since`, less new files that are litter, private, or ignored by a .gitignore."""
        rules = IgnoreRules(self._gitignore_in)
        unmeant = self.litter_since(base)
        return [
            path
            for path in self.changed_since(base)
            if base._manifest.get(path, _EMPTY_FOLDER).digest
            or not (path in unmeant or PRIVATE.match_file(path) or rules.ignores(path))
        ]

    def litter_since(self, base: "Workspace") -> set[str]:
        """The new files that tools left for themselves: caches, virtual environments and such."""
        new = self.entries().keys() - base.entries().keys()
        marks = (path for path in new if path.endswith(f"/{VENV_MARK}"))
        venvs = tuple(mark.removesuffix(VENV_MARK) for mark in marks)
        return {path for path in new if path.startswith(venvs) or LITTER.match_file(path)}

    def _gitignore_in(self, folder: str) -> bytes:
        path = posixpath.join(folder, ".gitignore")
        return self.read(path) if self.has(path) else b""

    def copied_to(self, blobs: Blobs) -> "Workspace":
        digests = {self.digest, *(file.digest for file in self._manifest.values())} - {""}
        if digests:
            blobs.put_blobs({digest: self.blobs.get_blob(digest) for digest in sorted(digests)})
        return Workspace(blobs, self.digest)

    def with_files(self, files: Mapping[str, Source]) -> "Workspace":
        """A snapshot with these files added or replaced, each given as content or as its source.

        As on disk, new content goes through a link to its target, and keeps the file's mode.
        """
        for path in files:
            if self.resolved(path) == ".":
                raise ToolError(f"{path!r} is the workspace itself. Give the name of a file.")
        real = {self.resolved(path): source for path, source in files.items()}
        return self._storing(dict(self._manifest), real)

    def captured_from(self, folder: Path) -> "Workspace":
        """A snapshot of `folder`, without devices and without links that lead out of it."""
        files: dict[str, Source] = {}
        folders: dict[str, File] = {}
        for path in _walk(folder):
            name = path.relative_to(folder).as_posix()
            source = read_link(path, folder) if path.is_symlink() else path
            if source is None:
                continue
            folders.pop(posixpath.dirname(name), None)  # Only an empty folder needs an entry.
            if isinstance(source, Path) and source.is_dir():
                folders[name] = _EMPTY_FOLDER
            else:
                files[name] = source
            if len(files) + len(folders) > limits.MAX_WORKSPACE_FILES:
                break  # Already too many, as `_storing` will say.
        return self._storing(folders, files)

    def _storing(self, manifest: dict[str, File], new: Mapping[str, Source]) -> "Workspace":
        sizes = {path: file.size for path, file in manifest.items()}
        sizes |= {path: size_of(source) for path, source in new.items()}
        check_sizes(sizes, "The changes to the files were not kept.")
        blobs = {}
        for path, source in new.items():
            content, executable, link = _loaded(source, manifest.get(path, _EMPTY_FOLDER))
            digest = hashlib.sha256(content).hexdigest()
            blobs[digest] = content
            manifest[path] = _checked(path, File(digest, len(content), executable, link))
        return self._snapshot(manifest, blobs)

    def _snapshot(self, manifest: dict[str, File], blobs: dict[str, bytes]) -> "Workspace":
        for parent in _parents(manifest) & manifest.keys():
            if manifest.pop(parent) != _EMPTY_FOLDER:
                raise ToolError(f"{parent!r} cannot be both a file and a folder.")
        if manifest == self._manifest:
            return self
        encoded = _encoded(manifest)
        digest = hashlib.sha256(encoded).hexdigest()
        stored = {file.digest for file in self._manifest.values()}
        fresh = {name: content for name, content in blobs.items() if name not in stored}
        self.blobs.put_blobs(fresh | {digest: encoded})
        return Workspace(self.blobs, digest)

    def merged(self, branches: Sequence["Workspace"]) -> tuple["Workspace", list[Conflict]]:
        """Combine snapshots that began as this one. In a conflict the earliest keeps the name."""
        branches = [branch for branch in branches if branch.digest != self.digest]
        if len(branches) < 2:
            return (branches[0] if branches else self), []
        versions: dict[str, list[File | None]] = {}
        for branch in branches:
            for path in sorted(self._manifest.keys() | branch._manifest.keys()):
                file = branch._manifest.get(path)
                if file != self._manifest.get(path) and file not in versions.get(path, []):
                    versions.setdefault(path, []).append(file)
        merged = {path: file for path, file in self._manifest.items() if path not in versions}
        folders = _parents({path: None for path, found in versions.items() if any(found)})
        conflicts = []
        for path, found in versions.items():
            kept = [file for file in found if file and file != _EMPTY_FOLDER]
            if kept and None in found:
                conflicts.append(Conflict(path, None))
            if _EMPTY_FOLDER in found:
                merged[path] = _EMPTY_FOLDER
            elif kept and path not in folders:
                merged[path] = kept.pop(0)
            for file in kept:
                name = f"{path}.conflict-{file.digest[:6]}"
                merged[name] = file
                conflicts.append(Conflict(path, name))
        return self._snapshot(merged, {}), conflicts


def _loaded(source: Source, replaced: File) -> tuple[bytes, bool, str]:
    """Its content, whether it is executable, and its target if it is a link."""
    if isinstance(source, Link):
        return os.fsencode(source.target), False, source.target
    if isinstance(source, Path):
        return source.read_bytes(), bool(source.stat().st_mode & stat.S_IXUSR), ""
    return source, replaced.executable, ""


def _checked(path: str, file: File) -> File:
    if file.link and not stays_inside(inside(path), file.link):
        raise ToolError(f"The link {path!r} leads out of the workspace. Give a relative target.")
    return file


def _encoded(manifest: Mapping[str, File]) -> bytes:
    """Written as version 1 unless it has links, so that the same files keep the same digest."""
    version = 2 if any(file.link for file in manifest.values()) else 1
    files = {path: file if file.link else file[:3] for path, file in manifest.items()}
    return json.dumps({"version": version, "files": files}, sort_keys=True).encode()


def _decoded(manifest: bytes) -> dict[str, File]:
    stored = json.loads(manifest)
    stored = formats.WORKSPACE.upgrade(stored, stored["version"], "This workspace")
    return {inside(path): _checked(path, File(*file)) for path, file in stored["files"].items()}


def _parents(paths: Mapping[str, object]) -> set[str]:
    return {str(parent) for path in paths for parent in PurePosixPath(path).parents}


def _walk(folder: Path) -> Iterator[Path]:
    """The regular files, links and folders below `folder`."""
    pending = [folder]
    while pending:
        for path in pending.pop().iterdir():
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode) and path.name not in CACHE_FOLDERS:
                path.chmod(mode | stat.S_IRWXU)  # Code may have locked us out of its own files.
                pending.append(path)
                yield path
            elif stat.S_ISREG(mode):
                path.chmod(mode | stat.S_IRUSR)
                yield path
            elif stat.S_ISLNK(mode):
                yield path
