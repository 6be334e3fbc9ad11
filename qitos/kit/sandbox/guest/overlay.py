"""A virtual environment of links, in which the workspace's projects replace their installed copies.

Unlike PYTHONPATH, it holds for every subprocess and console script, whatever its environment, and
it leaves the standard library and other packages ahead of the workspace.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from .installs import Install, PythonProject, text_of

INHERITED = "qitos-inherited.pth"
"""The .pth file that gives a set-up's environment the packages of its base interpreter."""

_GENERATED = re.compile(r"_*version_*\.py|.*\.(so|dylib)(\.\d+)*")


class Overlay:
    def __init__(self, sites: list[Path]) -> None:
        self._sites = sites
        self._roots: list[Path] = []
        self._hidden: set[Path] = set()
        self._places: dict[Path, Path] = {}
        """Installed packages, each with the workspace's copy."""
        self._moved: dict[str, str] = {}
        """The source folders of editable installs, each with the workspace's copy."""
        self._hooks: set[Path] = set()
        self._links: dict[str, Path] = {}
        self._scripts: dict[str, Path] = {}
        self.generated: dict[Path, Path] = {}
        """Files that only a build makes, each with its installed copy."""

    def add(self, project: PythonProject, installs: list[Install]) -> None:
        for install in installs:
            source, editable = install.origin()
            if editable:
                self._moved[source] = str(project.folder)
                self._hooks.update(install.site / n for n in install.files() if n.endswith(".py"))
            else:
                self._replace(project, install)
            if install.info.suffix == ".egg-link":
                name = install.info.stem.replace("-", "_") + ".egg-info"
                self._links[name] = Path(text_of(install.info).splitlines()[0], name)
            # Use the workspace's version of each script that the install copied from the project.
            for name in (os.path.basename(n) for n in install.files() if n.startswith("../")):
                for script in project.folder.glob(f"*/{name}"):
                    if script.parent.name in ("bin", "scripts") and script.is_file():
                        self._scripts[name] = script
        self._roots += project.roots

    def _replace(self, project: PythonProject, install: Install) -> None:
        for top, files in install.packages().items():
            self._hidden.update(install.site / name for name in files)
            if place := project.place_of(top, files):
                self._places[install.site / top] = place
                if place.name == top:
                    self._roots.append(place.parent)
                else:
                    self._links[top] = place
                for name in files:
                    if _GENERATED.fullmatch(os.path.basename(name)):
                        self.generated[place / name[len(top) + 1 :]] = install.site / name

    def write(self, prefix: Path, workspace: Path) -> None:
        scheme = {"base": str(prefix), "platbase": str(prefix)}
        own = Path(sysconfig.get_path("purelib", "posix_prefix", scheme))
        mirrors = [own, *(prefix / f"{n}-packages" for n in range(1, len(self._sites)))]
        own.mkdir(parents=True)
        for name, target in self._links.items():
            (own / name).symlink_to(target)
        for site, mirror in zip(self._sites, mirrors):  # noqa: B905 (Python 3.8)
            self._mirror(site, mirror, None)
        lines = [f"import site; site.addsitedir({str(one)!r})" for one in mirrors[1:]]
        lines += map(str, dict.fromkeys([*self._roots, workspace]))
        # The name sorts first, ahead of any editable install that we did not recognise.
        (own / "!workspace.pth").write_bytes(os.fsencode("\n".join(lines) + "\n"))
        home = getattr(sys, "_home", None) or os.path.dirname(os.path.realpath(sys.executable))
        (prefix / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = false\n")
        self._write_scripts(prefix / "bin")

    def _mirror(self, folder: Path, mirror: Path, place: Path | None) -> None:
        """Link all but the hidden files. `place` is the workspace's copy of `folder`."""
        mirror.mkdir(exist_ok=True)
        holders = {file.parts[len(folder.parts)] for file in self._hidden if folder in file.parents}
        for entry in folder.iterdir():
            link = mirror / entry.name
            if entry.name == INHERITED or os.path.lexists(link):
                continue
            if entry.name in holders:
                inner = (f for f in entry.rglob("*") if f.suffix != ".pyc" and f.is_file())
                if not self._hidden.issuperset(inner):  # Shared with another distribution.
                    self._mirror(entry, link, self._places.get(entry, place and place / entry.name))
            elif entry.suffix == ".pth" or entry in self._hooks:
                link.write_text(self._redirected(text_of(entry)), "utf-8", "surrogateescape")
            else:
                link.symlink_to(entry)
        # Unlike a namespace package, one with an __init__.py is not looked for in a second folder.
        if place and place.is_dir() and (folder / "__init__.py").exists():
            for entry in place.iterdir():
                if not os.path.lexists(mirror / entry.name):
                    (mirror / entry.name).symlink_to(entry)

    def _redirected(self, text: str) -> str:
        if not self._moved:
            return text
        sources = "|".join(map(re.escape, sorted(self._moved, key=len, reverse=True)))
        return re.sub(rf"(?m)({sources})(?=[/'\"]|$)", lambda old: self._moved[old[1]], text)

    def _write_scripts(self, folder: Path) -> None:
        folder.mkdir()
        for name in ("python", "python3", f"python3.{sys.version_info[1]}"):
            (folder / name).symlink_to(sys.executable)
        # pip writes the second form where the interpreter's path is long or has spaces.
        start = re.compile(rb"#!(.*python[\d.]*\n|/bin/sh\n'''exec' .*python.*\n' '''\n)")
        prefixes = [site.parents[2] for site in self._sites if len(site.parents) > 3]
        folders = [Path(sysconfig.get_path("scripts")), *(one / "bin" for one in prefixes)]
        for entry in (e for one in dict.fromkeys(folders) if one.is_dir() for e in one.iterdir()):
            script, source = folder / entry.name, self._scripts.get(entry.name, entry)
            if os.path.lexists(script) or not os.access(source, os.R_OK) or source.is_dir():
                continue
            with source.open("rb") as old:
                if shebang := start.match(old.read(1000)):
                    old.seek(shebang.end())
                    with script.open("wb") as new:
                        new.write(os.fsencode(f"#!{folder / 'python'}\n"))
                        shutil.copyfileobj(old, new)
                    script.chmod(0o755)
                else:
                    script.symlink_to(source)
