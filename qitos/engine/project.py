"""Chooses the files of a user's folder that a run needs."""

import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from qitos.engine.ignoring import PRIVATE, TOOL_STATE, VENV_MARK, IgnoreRules
from qitos.engine.links import Link, read_link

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
        if top and top != root and self._is_ignored(root):
            self._use_rules_from(root)  # The user asked for this folder all the same.
        listed = _git(root, "ls-files", "-z", "--recurse-submodules") if top else ""
        names = [Path(name) for name in listed.split("\0") if name]
        self._tracked = {root / one for name in names for one in (name, *name.parents)}

    def _use_rules_from(self, top: Path) -> None:
        exclude = b""
        if (top / ".git").exists():
            # In a worktree or a submodule, .git only points to the real folder.
            where = _git(top, "rev-parse", "--git-path", "info/exclude").rstrip("\n")
            exclude = _content(top / (where or ".git/info/exclude"))
        self._top = top
        self._ignored = IgnoreRules(lambda folder: _content(top / folder / ".gitignore"))
        self._excluded = IgnoreRules(lambda folder: b"" if folder else exclude)

    def files(self) -> Iterator[tuple[str, Path | Link]]:
        pending = [self._root]
        while pending:
            for path in filter(self._is_wanted, sorted(pending.pop().iterdir())):
                name = path.relative_to(self._root).as_posix()
                if path.is_symlink():
                    link = read_link(path, self._root)
                    if link and not PRIVATE.match_file(link.target):
                        yield name, link
                    else:
                        self._warn(f"Left out {path}: it links out of the folder, or to secrets.")
                elif path.is_file():
                    yield name, path
                elif path.is_dir():
                    pending.append(path)
                else:
                    self._warn(f"Left out {path}: it is not a regular file.")

    def _is_wanted(self, path: Path) -> bool:
        if PRIVATE.match_file(path.name) or os.path.isfile(path / VENV_MARK):
            return False
        if path in self._tracked:
            return True
        if TOOL_STATE.match_file(path.name):
            return False
        return not self._is_ignored(path) or self._is_needed_to_import(path)

    def _is_ignored(self, path: Path) -> bool:
        name, is_folder = self._name(path), path.is_dir() and not path.is_symlink()
        return self._ignored.ignores(name, is_folder) or self._excluded.ignores(name, is_folder)

    def _is_needed_to_import(self, path: Path) -> bool:
        if not (_BUILD_PRODUCTS.match_file(path.name) and path.is_file()):
            return False
        in_ignored_folder = path.parent != self._root and self._is_ignored(path.parent)
        if in_ignored_folder or self._excluded.ignores(self._name(path)):
            return False
        if path.stat().st_size > self._largest:
            self._warn(f"Left out {path}: it is too large. Code that imports it will fail.")
            return False
        return True

    def _name(self, path: Path) -> str:
        return path.relative_to(self._top).as_posix()


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() and not file.is_symlink() else b""


def _git(folder: Path, *arguments: str) -> str:
    """Empty where git is missing or refuses the repository."""
    # A repository's own config could name a program to run as its file monitor.
    command = ["git", "-c", "core.fsmonitor=", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(done.stdout)
