"""Runs in the sandbox before any code: builds what makes the workspace's projects importable."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from .installs import projects_in
from .overlay import INHERITED, Overlay


def main(place: Path) -> None:
    """`env` there is the overlay. `lent` has the files that only a build makes, by their paths."""
    workspace = Path.cwd()
    sites = [Path(p) for p in sys.path if p.endswith("-packages") and os.access(p, os.R_OK)]
    projects = list(projects_in(workspace, sites))
    # Inherited scripts, such as pytest, need the overlay to see what a set-up command added.
    if projects or any((site / INHERITED).exists() for site in sites):
        overlay = Overlay(sites)
        for project, installs in projects:
            overlay.add(project, installs)
        for lacking, source in overlay.generated.items():
            if source.exists() and not os.path.lexists(lacking) and lacking.parent.is_dir():
                copy = place / "lent" / lacking.relative_to(workspace)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, copy)
        overlay.write(place / "env", workspace)
