"""A run's files, as immutable snapshots of content-addressed blobs."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from qitos.core import limits
from qitos.core.errors import TooLarge, ToolError
from qitos.core.options import FileLimits
from qitos.engine.active import active_options
from qitos.engine.blobs import Blobs, SpooledBlobs
from qitos.engine.disk import Originals, Source, create_files, size_of
from qitos.engine.ignoring import LITTER, PRIVATE, VENV_MARK, IgnoreRules
from qitos.engine.manifest import (
    EMPTY_FOLDER,
    File,
    Manifest,
    checked,
    inside,
    parents,
    read_manifest,
)

_MAX_LINKS_FOLLOWED = 40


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


def named_file(path: str) -> str:
    if (normal := inside(path)) == ".":
        raise ToolError(f"{path!r} is the workspace itself. Give the name of a file.")
    return normal


def _check_sizes(sizes: Mapping[str, int], most: FileLimits, remedy: str) -> None:
    """Of files and links. Folders do not count."""

    def advice(setting: str) -> str:
        return f"{remedy} The setting is file_limits.{setting}."

    if len(sizes) > most.max_files:
        raise TooLarge(f"A workspace holds at most {most.max_files:,} files. {advice('max_files')}")
    largest = max(sizes, key=sizes.__getitem__, default="")
    for what, size, setting in (
        (largest, sizes.get(largest, 0), "max_file_mb"),
        ("The workspace", sum(sizes.values()), "max_total_mb"),
    ):
        limits.check_size(what, size, getattr(most, setting) * limits.MIB, advice(setting))


class Workspace:
    def __init__(self, blobs: Blobs | None = None, digest: str = "") -> None:
        self.blobs = blobs if blobs is not None else SpooledBlobs()
        self.digest = digest
        """Names the manifest. Empty for an empty workspace."""
        self._manifest: Manifest | None = None

    @property
    def manifest(self) -> Manifest:
        if self._manifest is None:
            self._manifest = read_manifest(self.digest, self.blobs)
        return self._manifest

    @property
    def _listed(self) -> Mapping[str, File]:
        return self.manifest.listed

    def entries(self) -> Mapping[str, File]:
        """The files and the links themselves, in order."""
        return self.manifest.entries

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
            elif link := self._listed.get("/".join([*real, part]), EMPTY_FOLDER).link:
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
        file = self._listed.get(self.resolved(path), EMPTY_FOLDER)
        if file == EMPTY_FOLDER:
            raise ToolError(f"There is no file {path!r} in the workspace.")
        return file

    def size(self, path: str) -> int:
        return self.file(path).size

    def digest_of(self, path: str) -> str:
        return self.file(path).digest

    def read(self, path: str) -> bytes:
        return self.blobs.get_blob(self.digest_of(path))

    def read_for_tool(self, path: str) -> bytes:
        """A worker runs many tools at once, so none of them may hold a huge file."""
        if self.size(path) > limits.MAX_READ_BYTES:
            raise ToolError(
                f"{path} has {self.size(path) // limits.MIB} MiB, and this tool reads at most "
                f"{limits.MAX_READ_BYTES // limits.MIB}. Use code."
            )
        return self.read(path)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the files under `folder`. Nothing there is overwritten."""
        # All folders come first, so that no link can take the place of one and be written through.
        for path in ["", *self.manifest.folders] if self._listed else ():
            Path(folder, path).mkdir(parents=True, exist_ok=True)
        create_files({Path(folder, path): one for path, one in self.entries().items()}, self.blobs)

    def changed_since(self, base: "Workspace") -> list[str]:
        """The files and links that were added, changed or deleted."""
        differing = self._listed.items() ^ base._listed.items()
        return sorted({path for path, file in differing if file.digest})

    def meant_changes(self, base: "Workspace") -> list[str]:
        """`changed_since`, less new files that are litter, private, or ignored by a .gitignore."""
        rules = IgnoreRules(self._gitignore_in)
        unmeant = self.litter_since(base)
        return [
            path
            for path in self.changed_since(base)
            if base._listed.get(path, EMPTY_FOLDER).digest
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
        if self.digest:
            blobs.take(self.manifest.digests, self.blobs)
        return Workspace(blobs, self.digest)

    def with_files(self, files: Mapping[str, Source]) -> "Workspace":
        """A snapshot with these files added or replaced, each given as content or as its source.

        As on disk, new content goes through a link to its target, and keeps the file's mode.
        """
        real = {named_file(self.resolved(path)): source for path, source in files.items()}
        return self.replaced(dict(self._listed), real, active_options().file_limits)

    def replaced(
        self,
        listed: dict[str, File],
        new: Mapping[str, Source],
        most: FileLimits,
        remedy: str = "The changes to the files were not kept.",
    ) -> "Workspace":
        """The snapshot of `listed`, which are among this one's entries, and the `new` files."""
        sizes = {path: file.size for path, file in listed.items() if file.digest}
        if len(listed) - len(sizes) > most.max_files:
            raise TooLarge(f"A workspace holds at most {most.max_files:,} empty folders. {remedy}")
        _check_sizes(sizes | {path: size_of(source) for path, source in new.items()}, most, remedy)
        originals = Originals()
        for path, source in new.items():
            was = listed.get(path, EMPTY_FOLDER)
            listed[path] = checked(path, originals.add(source, was.executable))
        return self._snapshot(listed, originals)

    def _snapshot(self, listed: dict[str, File], originals: Originals) -> "Workspace":
        before = self.manifest
        if listed == before.listed:
            return self
        added = listed.keys() - before.listed.keys()
        # Most changes are to files that were there, which cannot come to clash with a folder.
        for parent in parents(listed) & listed.keys() if added else ():
            if listed.pop(parent) != EMPTY_FOLDER:
                raise ToolError(f"{parent!r} cannot be both a file and a folder.")
        manifest, blob = before.followed_by(listed, self.blobs.for_older_release)
        originals.add(blob)
        stored = {file.digest for file in before.listed.values()}
        self.blobs.take(originals.sources.keys() - stored, originals)
        return Workspace(self.blobs, manifest.digest)

    def merged(self, branches: Sequence["Workspace"]) -> tuple["Workspace", list[Conflict]]:
        """Combine snapshots that began as this one. In a conflict the earliest keeps the name."""
        branches = [branch for branch in branches if branch.digest != self.digest]
        if len(branches) < 2:
            return (branches[0] if branches else self), []
        versions: dict[str, list[File | None]] = {}
        for branch in branches:
            for path in sorted(self.manifest.differences(branch._listed)):
                if (file := branch._listed.get(path)) not in versions.get(path, []):
                    versions.setdefault(path, []).append(file)
        merged = {path: file for path, file in self._listed.items() if path not in versions}
        folders = parents(path for path, found in versions.items() if any(found))
        conflicts = []
        for path, found in versions.items():
            kept = [file for file in found if file and file != EMPTY_FOLDER]
            if kept and None in found:
                conflicts.append(Conflict(path, None))
            if EMPTY_FOLDER in found:
                merged[path] = EMPTY_FOLDER
            elif kept and path not in folders:
                merged[path] = kept.pop(0)
            for file in kept:
                name = f"{path}.conflict-{file.digest[:6]}"
                merged[name] = file
                conflicts.append(Conflict(path, name))
        return self._snapshot(merged, Originals()), conflicts
