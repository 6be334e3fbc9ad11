"""Runs in the sandbox before the code: makes the workspace's projects importable, then the code."""

from __future__ import annotations

import os
import re
import shutil
import signal
import sys
from pathlib import Path

from .installs import projects_in
from .overlay import INHERITED, Overlay


def main() -> None:
    scratch, argv = Path(sys.argv[1]), sys.argv[2:]
    workspace, prefix = Path.cwd(), scratch / "env"
    sites = [Path(p) for p in sys.path if p.endswith("-packages") and os.access(p, os.R_OK)]
    projects = list(projects_in(workspace, sites))
    # Inherited scripts, such as pytest, need the overlay to see what a set-up command added.
    if projects or any((site / INHERITED).exists() for site in sites):
        overlay = Overlay(sites)
        for project, installs in projects:
            overlay.add(project, installs)
        _lend_copies(overlay.generated, workspace, scratch)
        overlay.write(prefix, workspace)
        del os.environ["PYTHONPATH"]
        os.environ["PATH"] = f"{prefix / 'bin'}:{os.environ['PATH']}"
        os.environ["PYTEST_ADDOPTS"] = "-p no:qitos"  # A project's suite may use pytest's cache.
        argv[0] = str(prefix / "bin/python") if argv[0] == sys.executable else argv[0]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would the code.
        signal.signal(number, signal.SIG_DFL)
    os.execv(argv[0], argv)


def lend(source: Path, place: Path, workspace: Path, scratch: Path) -> None:
    """Link `source` into the workspace, unseen by git. The host removes the link afterwards."""
    # A module compiled from a .py file would be imported in place of that file's edits.
    stale = place.suffix == ".so" and place.with_name(place.name.split(".")[0] + ".py").exists()
    if stale or os.path.lexists(place) or not place.parent.is_dir():
        return
    place.symlink_to(source)
    with (scratch / ".config/git/ignore").open("ab") as ignored:
        name = re.sub(r"([*?[\\])", r"\\\1", str(place.relative_to(workspace)))
        ignored.write(os.fsencode(f"/{name}\n"))


def _lend_copies(sources: dict[Path, Path], workspace: Path, scratch: Path) -> None:
    for number, (place, source) in enumerate(sources.items()):
        if source.exists() and not os.path.lexists(place):
            copy = scratch / "lent" / str(number) / place.name
            copy.parent.mkdir(parents=True)
            shutil.copy2(source, copy)
            lend(copy, place, workspace, scratch)
