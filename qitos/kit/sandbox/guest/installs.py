"""Finds the workspace's projects, and the copies of them that are installed."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

_DEPTH = 3
_NOT_SOURCE = re.compile(r"\..*|build|dist|node_modules|venv|__pycache__|.*\.egg-info")
_SECTION = r"(?ms)^\[(?:project|tool\.poetry|metadata)\](?:(?!^\[).)*?^\s*name\s*[=:]\s*"
_NAMED_IN = {
    "pyproject.toml": _SECTION + r"[\"']([\w.-]+)",
    "setup.cfg": _SECTION + r"([\w.-]+)",
    "setup.py": r"\b(?:name|NAME)\s*=\s*[\"']([\w.-]+)[\"']",
}
_SOURCE_FOLDERS = ("src", "lib", "python")


def text_of(file: Path) -> str:
    return file.read_text("utf-8", "surrogateescape") if os.path.isfile(file) else ""


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def folders_in(top: Path) -> list[Path]:
    """Where source may be, the shallowest first."""
    found, level = [top], [top]
    for _ in range(_DEPTH):
        below = (entry for one in level for entry in os.scandir(one))
        level = sorted(
            Path(entry)
            for entry in below
            if entry.is_dir(follow_symlinks=False) and not _NOT_SOURCE.fullmatch(entry.name)
        )
        found += level
    return found


class Install:
    """A distribution in a site-packages folder."""

    def __init__(self, info: Path) -> None:
        self.site, self.info = info.parent, info
        self.name = _normal(info.stem if info.suffix == ".egg-link" else info.stem.split("-")[0])

    def origin(self) -> tuple[str, bool]:
        """The folder that it was installed from, if any, and whether it is editable."""
        if self.info.suffix == ".egg-link":
            return os.path.normpath(os.path.join(*text_of(self.info).splitlines())), True
        direct = json.loads(text_of(self.info / "direct_url.json") or "{}")
        if "dir_info" not in direct:
            return "", False
        folder = unquote(direct["url"])[len("file://") :]
        return os.path.normpath(folder), bool(direct["dir_info"].get("editable"))

    def files(self) -> list[str]:
        """Relative to the site-packages folder."""
        names = [row[0] for row in csv.reader(text_of(self.info / "RECORD").splitlines()) if row]
        for top in [] if names else text_of(self.info / "top_level.txt").split():
            found = [*self.site.glob(f"{top}.py"), *self.site.glob(f"{top}/**/*.*")]
            names += [str(file.relative_to(self.site)) for file in found]
        return [name for name in names if "__pycache__" not in name]

    def packages(self) -> dict[str, list[str]]:
        """The files of each top-level package or module that has Python source."""
        found: dict[str, list[str]] = {}
        for name in self.files():
            found.setdefault(name.split("/")[0], []).append(name)
        found.pop("..", None)
        return {top: all_ for top, all_ in found.items() if any(n.endswith(".py") for n in all_)}


class PythonProject:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names = {
            _normal(name)
            for file, pattern in _NAMED_IN.items()
            for name in re.findall(pattern, text_of(folder / file))[:1]
        }
        # A `src` that is itself a package is imported from the folder above.
        self.roots = [
            root
            for root in (folder / name for name in _SOURCE_FOLDERS)
            if not (root / "__init__.py").exists() and any(root.glob("**/*.py"))
        ] + [folder]

    def installs_among(self, installs: list[Install]) -> list[Install]:
        """Match by name, or else by files: setup.py may compute the name, and forks change it."""
        if named := [one for one in installs if one.name in self.names]:
            return named
        roots = [
            root for root in self.roots if not self.names or root.name not in ("lib", "python")
        ]
        tops = {entry for root in roots for entry in os.listdir(root)} - {"__pycache__"}
        if self.names:
            tops = {top for top in tops if not top.endswith(".py")}
        sites = {site for site in {one.site for one in installs} if tops & set(os.listdir(site))}
        return [one for one in installs if one.site in sites and _mostly_in(roots, one, tops)]

    def place_of(self, top: str, files: list[str]) -> Path | None:
        """The workspace's copy of an installed package. Packaging may have renamed it."""
        inner = [name[len(top) + 1 :] for name in files if name.endswith(".py")]
        folders = [*self.roots, *folders_in(self.folder)]
        for places in ([folder / top for folder in folders], folders if all(inner) else []):
            counts = {place: sum((place / name).exists() for name in inner) for place in places}
            best = max(counts, key=counts.__getitem__, default=None)
            if best and counts[best] > (0 if best.name == top else len(inner) / 2):
                return best
        return None


def _mostly_in(roots: list[Path], install: Install, tops: set[str]) -> bool:
    packages = install.packages()
    if tops.isdisjoint(packages):
        return False
    modules = [name for files in packages.values() for name in files if name.endswith(".py")]
    return any(2 * sum((root / m).exists() for m in modules) > len(modules) for root in roots)


def projects_in(
    workspace: Path, sites: list[Path]
) -> Iterator[tuple[PythonProject, list[Install]]]:
    kinds = (".dist-info", ".egg-info", ".egg-link")
    installs = [Install(one) for site in sites for one in site.iterdir() if one.suffix in kinds]
    folders = folders_in(workspace)
    declared = [one for one in folders if any((one / name).is_file() for name in _NAMED_IN)]
    for folder in declared:
        project = PythonProject(folder)
        if set(declared).isdisjoint(folder.parents):
            yield project, project.installs_among(installs)
        # Inside another project it may be an example, a fixture or a vendored library.
        elif own := [one for one in installs if one.name in project.names and one.origin()[0]]:
            yield project, own
    if not declared:
        # The user may have given the source alone, as with `--file src --file tests`.
        for folder in (one for one in folders if workspace in (one, one.parent)):
            if folder == workspace or (folder / "src").is_dir():
                project = PythonProject(folder)
                found = project.installs_among(installs)
                if found or folder / "src" in project.roots:
                    yield project, found
