"""Chooses the files of a user's folder that a run needs."""

import os
import posixpath
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from qitos.core.resources import raise_shortage
from qitos.engine.ignoring import PRIVATE, TOOL_STATE, VENV_MARK, IgnoreRules
from qitos.engine.links import Link, read_link
from qitos.engine.manifest import parents

_BUILD_PRODUCTS = GitIgnoreSpec.from_lines(
    [
        *("version.py", "*_version.py", "_version_*.py", "__version__.py", "__about__.py"),
        *("VERSION", "version.txt", "__config__.py", "*_pb2.py", "*_pb2_grpc.py"),
        *("*.so", "*.so.[0-9]*", "*.pyd", "*.dylib"),
    ]
)
"""Git ignores these, but a package cannot be imported without them. Other ignored modules stay
out, since one such as `local_settings.py` holds secrets."""


class Project:
    def __init__(self, root: Path, warn: Callable[[str], object], largest: int) -> None:
        self._root, self._warn, self._largest = root, warn, largest
        top = next((one for one in [root, *root.parents] if (one / ".git").exists()), None)
        self._use_rules_from(top or root)
        if top and top != root and self._is_ignored("", is_folder=True):
            self._use_rules_from(root)  # The user asked for this folder all the same.
        listed = _git(root, "ls-files", "-z", "--recurse-submodules") if top else ""
        self._tracked = {*(names := listed.split("\0")), *parents(names)}

    def _use_rules_from(self, top: Path) -> None:
        exclude = b""
        if (top / ".git").exists():
            # In a worktree or a submodule, .git only points to the real folder.
            where = _git(top, "rev-parse", "--git-path", "info/exclude").rstrip("\n")
            exclude = _content(top / (where or ".git/info/exclude"))
        self._above = "".join(f"{part}/" for part in self._root.relative_to(top).parts)
        self._ignored = IgnoreRules(lambda folder: _content(top / folder / ".gitignore"))
        self._excluded = IgnoreRules(lambda folder: b"" if folder else exclude)

    def files(self) -> Iterator[tuple[str, Path | Link]]:
        pending = [""]
        while pending:
            folder = pending.pop()
            for entry in sorted(os.scandir(self._root / folder), key=lambda entry: entry.name):
                if not self._is_wanted(name := folder + entry.name, entry):
                    continue
                path = self._root / name
                if entry.is_symlink():
                    link = read_link(path, self._root)
                    if link and not PRIVATE.match_file(link.target):
                        yield name, link
                    else:
                        self._warn(f"Left out {path}: it links out of the folder, or to secrets.")
                elif entry.is_file():
                    yield name, path
                elif entry.is_dir():
                    pending.append(f"{name}/")
                else:
                    self._warn(f"Left out {path}: it is not a regular file.")

    def _is_wanted(self, name: str, entry: os.DirEntry[str]) -> bool:
        is_file = entry.is_file(follow_symlinks=False)
        is_venv = not is_file and os.path.isfile(f"{entry.path}/{VENV_MARK}")
        if is_venv or PRIVATE.match_file(entry.name):
            return False
        if name in self._tracked:
            return True
        if TOOL_STATE.match_file(entry.name):
            return False
        ignored = self._is_ignored(name, entry.is_dir(follow_symlinks=False))
        return not ignored or self._is_needed_to_import(name)

    def _is_ignored(self, name: str, is_folder: bool) -> bool:
        name = (self._above + name).removesuffix("/")
        return self._ignored.ignores(name, is_folder) or self._excluded.ignores(name, is_folder)

    def _is_needed_to_import(self, name: str) -> bool:
        path, folder = self._root / name, posixpath.dirname(name)
        if not (_BUILD_PRODUCTS.match_file(path.name) and path.is_file()):
            return False
        if (folder and self._is_ignored(folder, True)) or self._excluded.ignores(
            self._above + name
        ):
            return False
        if path.stat().st_size > self._largest:
            self._warn(f"Left out {path}: it is too large. Code that imports it will fail.")
            return False
        return True


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() and not file.is_symlink() else b""


def _git(folder: Path, *arguments: str) -> str:
    """Empty where git is missing or refuses the repository."""
    # A repository's own config could name a program to run as its file monitor.
    command = ["git", "-c", "core.fsmonitor=", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise_shortage(error)
        return ""
    return os.fsdecode(done.stdout)
