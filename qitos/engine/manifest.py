"""The list of a workspace's files. It is a blob too, whose digest names the workspace."""

import json
import posixpath
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

from qitos.core import formats, jsontext
from qitos.core.errors import ToolError
from qitos.engine.blobs import BlobSource, digest_of
from qitos.engine.links import stays_inside

_ALWAYS_WHOLE = 256
"""A manifest of up to this many entries is too short to be worth storing as changes."""
_MOST_REMEMBERED, _ENTRIES_REMEMBERED = 32, 500_000


class File(NamedTuple):
    digest: str
    size: int
    executable: bool
    link: str = ""
    """The target, if this is a symbolic link. As in git, that is also its content."""


EMPTY_FOLDER = File("", 0, False)


class Manifest:
    """Immutable, since all the runs of a process share it."""

    def __init__(self, digest: str, listed: dict[str, File], base: "Manifest | None") -> None:
        self.digest = digest
        self.listed = listed
        """Files, links and empty folders."""
        self.base = base
        """Present if it is stored as the changes to that one, which is stored whole."""
        # Not `cached_property`s, whose one lock all threads would queue for on Python 3.11.
        self._entries: Mapping[str, File] | None = None
        self._folders: frozenset[str] | None = None
        self._digests: tuple[str, ...] | None = None

    @property
    def entries(self) -> Mapping[str, File]:
        """The files and links, in order."""
        if self._entries is None:
            listed = self.listed
            self._entries = {path: file for path in sorted(listed) if (file := listed[path]).digest}
        return self._entries

    @property
    def folders(self) -> frozenset[str]:
        if self._folders is None:
            empty = self.listed.keys() - self.entries.keys()
            self._folders = frozenset(parents(self.listed) | empty)
        return self._folders

    @property
    def digests(self) -> tuple[str, ...]:
        """Of all the blobs that it needs, with its own, in order."""
        if self._digests is None:
            contents = {file.digest for file in self.listed.values()} - {""}
            self._digests = tuple(sorted({self.digest, (self.base or self).digest, *contents}))
        return self._digests

    @property
    def size(self) -> int:
        return sum(map(itemgetter(1), self.listed.values()))

    def differences(self, listed: Mapping[str, File]) -> set[str]:
        return {path for path, _ in self.listed.items() ^ listed.items()}

    def followed_by(self, listed: dict[str, File], whole: bool) -> tuple["Manifest", bytes]:
        """The manifest of `listed`, and its blob: only the changes, while those are few."""
        base = self.base or self
        changed = base.differences(listed)
        stored: dict[str, Any]
        # With no changes it is the base again, and so has the same digest.
        if whole or len(listed) <= _ALWAYS_WHOLE or not 0 < len(changed) <= len(listed) / 4:
            # Version 1 unless it has links, so that the same inputs keep the same digest.
            version = 2 if any(file.link for file in listed.values()) else 1
            stored = {"version": version, "files": {p: _row(file) for p, file in listed.items()}}
        else:
            files = {path: _row(listed[path]) if path in listed else None for path in changed}
            stored = {"version": 3, "base": base.digest, "files": files}
        blob = json.dumps(stored, sort_keys=True).encode()
        made = Manifest(digest_of(blob), listed, _remembered(base) if "base" in stored else None)
        return _remembered(made), blob


NO_FILES = Manifest("", {}, None)
_recent: OrderedDict[str, Manifest] = OrderedDict()
_remembering = threading.Lock()


def read_manifest(digest: str, blobs: BlobSource) -> Manifest:
    if known := _recent.get(digest) if digest else NO_FILES:
        return known
    stored = jsontext.loads(blobs.get_blob(digest))
    stored = formats.WORKSPACE.upgrade(stored, stored["version"], "This workspace")
    base = _remembered(read_manifest(stored["base"], blobs)) if "base" in stored else None
    listed = dict(base.listed) if base else {}
    for path, row in stored["files"].items():
        if row is None:
            del listed[path]
        else:
            listed[inside(path)] = checked(path, File(*row))
    return _remembered(Manifest(digest, listed, base))


def _remembered(manifest: Manifest) -> Manifest:
    with _remembering:
        manifest = _recent.setdefault(manifest.digest, manifest)
        _recent.move_to_end(manifest.digest)
        while len(_recent) > 2 and (
            len(_recent) > _MOST_REMEMBERED
            or sum(len(one.listed) for one in _recent.values()) > _ENTRIES_REMEMBERED
        ):
            _recent.popitem(last=False)
    return manifest


def _row(file: File) -> tuple[Any, ...]:
    return file if file.link else file[:3]


def inside(path: str) -> str:
    """`path` in normal form, provided that it stays within a workspace."""
    normal = posixpath.normpath(path)
    if normal.partition("/")[0] in ("", "..") or "\0" in normal:
        raise ToolError(f"{path!r} is outside the workspace. Give a relative path.")
    return normal


def checked(path: str, file: File) -> File:
    if file.link and not stays_inside(inside(path), file.link):
        raise ToolError(f"The link {path!r} leads out of the workspace. Give a relative target.")
    return file


def parents(paths: Iterable[str]) -> set[str]:
    """Every folder above any of `paths`, without the top."""
    found: set[str] = set()
    while paths := {path.rpartition("/")[0] for path in paths} - found - {""}:
        found |= paths
    return found
