"""Symbolic links that cannot lead out of a workspace."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Link:
    target: str


def stays_inside(path: str, target: str) -> bool:
    """Whether a link at `path` first climbs no higher than the top, and then only descends.

    Such a link is safe whatever other links exist. `a/..` is not: `a` may be a link to the top.
    """
    parts = PurePosixPath(target).parts
    climbs = parts.count("..")
    relative = bool(target) and not target.startswith("/") and "\0" not in target
    return relative and climbs <= path.count("/") and ".." not in parts[climbs:]


def read_link(path: Path, root: Path) -> Link | None:
    """The link at `path`, or None if it leads out of `root`. A roundabout one is made direct."""
    name, target = path.relative_to(root).as_posix(), os.readlink(path)
    if stays_inside(name, target):
        return Link(target)
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root.resolve()):
        return None
    return Link(os.path.relpath(real, path.parent.resolve()))
