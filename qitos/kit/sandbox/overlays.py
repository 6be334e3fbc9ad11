"""Keeps the overlay that makes a workspace's projects importable, from one program to the next."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from qitos.core.limits import MIB
from qitos.engine.blobs import digest_of
from qitos.engine.disk import await_next_tick, remove, scan
from qitos.engine.workspace import Workspace
from qitos.kit.sandbox.interpreter import Programs
from qitos.kit.sandbox.protocol import Execution

_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


class Keeping(NamedTuple):
    place: Path
    layout: str = ""
    """Stands for all that the overlay depends on in the workspace."""

    @staticmethod
    def of(files: Workspace, place: Path) -> "Keeping":
        listed = files.entries()
        deciding = [
            (path, file)
            for path, file in listed.items()
            if file.link or path.endswith(_PROJECT_FILES)
        ]
        layout = "\0".join([*listed, *sorted(files.manifest.folders), repr(deciding)])
        return Keeping(place, digest_of(os.fsencode(layout)))

    def size(self) -> int:
        """Roughly, since all but the copies that it lends are links and short scripts."""
        copies = scan(lent).files if (lent := self.place / "lent").exists() else {}
        return MIB * self.place.exists() + sum(one.st_size for one in copies.values())


def may_be_needed(folder: Path, programs: Programs) -> bool:
    entries = (one for one in folder.iterdir() if not one.name.startswith("."))
    possible = any(one.is_dir() or one.name in _PROJECT_FILES for one in entries)
    return bool(programs.python and (possible or programs.made))


def refresh(
    keeping: Keeping, programs: Programs, build: Callable[[], Execution]
) -> Execution | None:
    """Build it unless the last one is still right, and untouched. Returns a build that failed."""
    seal = keeping.place.with_suffix(".seal")
    with suppress(OSError, ValueError):
        if seal.read_text() == _state(keeping, programs):
            return None
    remove(keeping.place)
    keeping.place.mkdir()
    if not (built := build()).ok:
        return built
    seal.write_text(_state(keeping, programs))
    await_next_tick(seal)
    return None


def _state(keeping: Keeping, programs: Programs) -> str:
    found = scan(keeping.place)
    inside = {"": keeping.place.lstat(), **found.files, **found.folders}
    stamps = sorted((name, one.st_ino, one.st_ctime_ns) for name, one in inside.items())
    # Installing a package changes one of these folders.
    installed = [os.stat(one).st_mtime_ns for one in programs.readable if os.path.exists(one)]
    return digest_of(repr([keeping, programs, installed, stamps]).encode())
