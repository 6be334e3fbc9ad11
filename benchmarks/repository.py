"""A tree that is shaped and compresses like a real repository, and is the same each time."""

import random
import sysconfig
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

FILES, MEAN_BYTES, FILES_A_FOLDER, DEPTH = 5000, 4000, 6, 6


def describe(files: int) -> str:
    return f"{files:,} files and {files * MEAN_BYTES / 1e6:.3g} MB"


def write_repository(top: Path, files: int) -> None:
    """They go below `src`. Most are small and a few are large, and no two are equal."""
    chance, folders = random.Random(0), [top / "src"]
    while len(folders) < files / FILES_A_FOLDER:
        parent = chance.choice(folders)
        if len(parent.relative_to(top).parts) < DEPTH:
            folders.append(parent / f"package_{len(folders)}")
    for folder in folders:
        folder.mkdir(parents=True)
    (top / ".gitignore").write_text("*.pyc\n*.log\nbuild/\ndist/\n")
    weights = [chance.lognormvariate(0, 1.2) for _ in range(files)]
    unit, sources, text = files * MEAN_BYTES / sum(weights), _sources(), b""
    for number, weight in enumerate(weights):
        size = round(weight * unit)
        while len(text) < size:
            text += next(sources)
        path = folders[number % len(folders)] / f"module_{number}.py"
        path.write_bytes(b"# Module %d\n%s" % (number, text[:size]))
        text = text[size:]


def _sources() -> Iterator[bytes]:
    """The standard library's own."""
    library = Path(sysconfig.get_path("stdlib"))
    packages = (one for one in library.iterdir() if not one.name.endswith("-packages"))
    paths = [*library.glob("*.py"), *(path for one in packages for path in one.rglob("*.py"))]
    return map(Path.read_bytes, cycle(sorted(paths)))
