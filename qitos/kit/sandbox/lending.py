"""Links a set-up command's build products into the workspace while one program runs."""

import os
from contextlib import suppress
from pathlib import Path

from qitos.kit.sandbox.guest.start import lend


def lend_made(made: Path, folder: Path, scratch: Path) -> None:
    """Link each file in `made` into the workspace, unless the workspace has that path."""
    for parent, folders, names in os.walk(made):
        here = folder / Path(parent).relative_to(made)
        shared = [n for n in folders if (here / n).is_dir() and not (here / n).is_symlink()]
        for name in {*folders, *names}.difference(shared):
            lend(Path(parent, name), here / name, folder, scratch)
        folders[:] = shared


def take_back(folder: Path, *sources: Path) -> None:
    """Remove the links into `sources`."""
    prefixes = tuple(f"{source}/" for source in sources)
    pending = [str(folder)]
    while pending:
        with suppress(OSError):
            for entry in os.scandir(pending.pop()):
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.is_symlink() and os.readlink(entry).startswith(prefixes):
                    os.unlink(entry)
