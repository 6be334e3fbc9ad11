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
        self._rules_in = rules_in
        self._specs = cache(self._specs_above)
        self._ignores_folder = cache(lambda folder: self.ignores(folder, is_folder=True))

    def _specs_above(self, folder: str) -> list[tuple[str, GitIgnoreSpec]]:
        """The rules that hold in `folder`, the nearest first, each with its own folder."""
        own = [(folder, _parsed(rules))] if (rules := self._rules_in(folder)) else []
        return own + self._specs(posixpath.dirname(folder)) if folder else own

    def ignores(self, path: str, is_folder: bool = False) -> bool:
        folder = path.rpartition("/")[0]
        if folder and self._ignores_folder(folder):
            return True
        for home, spec in self._specs(folder):  # The nearest that has an opinion decides.
            below = path[len(home) :].lstrip("/") + "/" * is_folder
            if (verdict := spec.check_file(below).include) is not None:
                return verdict
        return False


def _parsed(rules: bytes) -> GitIgnoreSpec:
    patterns: list[Any] = []
    for line in rules.decode("utf-8-sig", "replace").splitlines():
        with suppress(ValueError, re.error):  # Git, too, skips a malformed pattern.
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)
