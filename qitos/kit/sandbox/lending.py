"""Links build products into the workspace while one program runs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def lending(sources: Sequence[Path], folder: Path, ignore_file: Path) -> Iterator[None]:
    """Link each file in `sources` into `folder`, unseen by git, unless it has that path."""
    links = {}
    try:
        for source in sources:
            for target, place in _lacking(source, folder):
                place.symlink_to(target)
                links[place] = target
        names = (re.sub(r"([*?[\\])", r"\\\1", str(one.relative_to(folder))) for one in links)
        ignore_file.write_bytes(os.fsencode("".join(f"/{name}\n" for name in names)))
        yield
    finally:
        for place, target in links.items():
            with suppress(OSError):  # The code may have put a file of its own there.
                if place.readlink() == target:
                    place.unlink()


def _lacking(source: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
    for parent, folders, names in os.walk(source):
        here = folder / Path(parent).relative_to(source)
        shared = [n for n in folders if (here / n).is_dir() and not (here / n).is_symlink()]
        for name in {*folders, *names}.difference(shared):
            # A module compiled from a .py file would be imported in place of that file's edits.
            stale = name.endswith(".so") and (here / f"{name.split('.')[0]}.py").exists()
            if not (stale or os.path.lexists(here / name)):
                yield Path(parent, name), here / name
        folders[:] = shared
