"""The workspace as a compact tree, for a prompt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from qitos.core.cancel import one_at_a_time
from qitos.engine.manifest import Manifest
from qitos.engine.runtime import runtime

_NOTE = "Counts are of files not shown; list_files(folder) shows them."
_TESTS = re.compile(r"(?:^|/)(?:\w+_)?test(?:s|ing)?/")
_ASIDE = re.compile(
    r"(?:^|/)(?:\.[^/]+|[^/]+\.egg-info|docs?|examples?|fixtures|(?:test_?)?data|locales?|static"
    r"|assets|templates|migrations|_?vendor|third_party|node_modules|build|dist|benchmarks?)/"
)
_CHARACTERS_PER_NAME = 60
"""No folder of a big project lists more names than the room divided by this, at first."""


def file_listing() -> str:
    """A line for each folder that there is room to open. Empty when there are no files."""
    current = runtime()
    with one_at_a_time(("listing", current.files.digest), current.cancel):
        return _listing(current.files.manifest, current.options.shown.tree)


@lru_cache(maxsize=4)  # Many samples may share one repository.
def _listing(manifest: Manifest, room: int) -> str:
    entries = manifest.entries
    tree = _Tree(entries)
    whole = tree.text(dict.fromkeys(tree.names, len(entries)))
    return whole if len(whole) <= room else f"{tree.folded(room - len(_NOTE) - 1)}\n{_NOTE}"


class _Tree:
    """Folders are named with a final slash, and the top is the empty name."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._counts: Counter[str] = Counter()
        self.names: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            folder = ""
            for name in re.findall(r"[^/]+/?", path):
                if not self._counts[folder + name]:
                    self.names[folder].append(name)
                folder += name
                self._counts[folder] += 1
        for names in self.names.values():
            names.sort(key=lambda name: (name[0] == ".", name[-1] != "/", name))

    def text(self, opened: Mapping[str, int]) -> str:
        """`opened` says how many names each folder shows."""
        lines = []
        for folder in sorted(opened):
            names = [name for name in self.names[folder] if folder + name not in opened]
            shown = [
                f"{name} ({self._counts[folder + name]})" if name.endswith("/") else name
                for name in names[: opened[folder]]
            ]
            if rest := sum(self._counts[folder + name] for name in names[opened[folder] :]):
                shown.append(f"... ({rest})")
            if shown:
                lines.append(f"{folder}: " * bool(folder) + ", ".join(shown))
        return "\n".join(lines)

    def folded(self, room: int) -> str:
        most = max(room // _CHARACTERS_PER_NAME, 12)
        opened = {"": most}
        while len(self.text(opened)) > room:
            opened[""] -= 1
        waiting = self._below("")
        while waiting:
            *_, folder = waiting.pop(0)
            if len(self.text(opened | {folder: most})) <= room:
                opened[folder] = most
                waiting = sorted(waiting + self._below(folder))
        for folder in opened:  # What room is left goes to the folders that were cut short.
            while opened[folder] < len(self.names[folder]):
                if len(self.text(opened | {folder: opened[folder] + 1})) > room:
                    break
                opened[folder] += 1
        return self.text(opened)

    def _below(self, folder: str) -> list[tuple[int, int, str]]:
        """Its subfolders, in the order to open them: shallow source, then tests, then the rest."""
        below = [folder + name for name in self.names[folder] if name.endswith("/")]
        return sorted(
            (
                one.count("/") + 2 * bool(_TESTS.search(one)) + 4 * bool(_ASIDE.search(one)),
                -len(self.names[one]),
                one,
            )
            for one in below
        )
