"""Which of a project's files are not its own: ignored ones, secrets, and what tools leave."""

import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from pathspec import GitIgnoreSpec

CACHE_FOLDERS = frozenset({"__pycache__", ".pytest_cache"})
"""These never enter a workspace, even when code makes them."""
PRIVATE = GitIgnoreSpec.from_lines(
    [".git", ".qitos", ".env", ".env.*", "!.env.example", *CACHE_FOLDERS]
)
_TOOL_STATE = [
    *(".coverage", ".coverage.*", ".hypothesis", ".mypy_cache", ".ruff_cache", ".pytype"),
    *(".dmypy.json", ".tox", ".nox", ".eggs", ".benchmarks", ".ipynb_checkpoints"),
]
TOOL_STATE = GitIgnoreSpec.from_lines(_TOOL_STATE)
LITTER = GitIgnoreSpec.from_lines([*_TOOL_STATE, "*.egg-info", "*.pyc", "node_modules"])
VENV_MARK = "pyvenv.cfg"


class IgnoreRules:
    """Git's rules over a tree, on disk or in a workspace."""

    def __init__(self, rules_in: Callable[[str], bytes]) -> None:
        """`rules_in` gives the .gitignore of a folder, where "" is the top."""
        self._spec = cache(lambda folder: _parsed(rules_in(folder)))
        self._ignores_folder = cache(lambda folder: self.ignores(folder, is_folder=True))

    def ignores(self, path: str, is_folder: bool = False) -> bool:
        folder = posixpath.dirname(path)
        if folder and self._ignores_folder(folder):
            return True
        while True:  # The nearest .gitignore that has an opinion decides.
            below = path[len(folder) :].lstrip("/") + "/" * is_folder
            verdict = self._spec(folder).check_file(below).include
            if verdict is not None or not folder:
                return bool(verdict)
            folder = posixpath.dirname(folder)


def _parsed(rules: bytes) -> GitIgnoreSpec:
    patterns: list[Any] = []
    for line in rules.decode("utf-8-sig", "replace").splitlines():
        with suppress(ValueError, re.error):  # Git, too, skips a malformed pattern.
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)
