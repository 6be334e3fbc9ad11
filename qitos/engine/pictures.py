"""Which pictures a prompt carries."""

from collections.abc import Iterable, Sequence
from typing import Any

from qitos.core.limits import MAX_READ_BYTES
from qitos.core.messages import Image, Message, images_in, message_of
from qitos.engine import events
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace

SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_PROJECT_FILES = 20
"""More files than this are a project, whose folders hold icons and logos that no task is about."""


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def prominent(paths: Sequence[str], files: Workspace) -> list[str]:
    """Those of `paths` that a task is likely to be about: in a project, those in its top folder."""
    is_project = len(files.entries()) > _PROJECT_FILES
    return [path for path in paths if not (is_project and "/" in path)]


def given_pictures() -> list[Image]:
    """The pictures that came with the task, as they are now: all of them, or none if many."""
    current = runtime()
    files, inputs = current.files, current.session.inputs
    given = files if files.digest == inputs else Workspace(files.blobs, inputs)
    paths = [path for path in given.paths() if is_picture(path) and files.has(path)]
    paths = [path for path in paths if files.size(path) <= MAX_READ_BYTES]
    found = _distinct(Image(files.digest_of(path), path) for path in prominent(paths, given))
    if len(found) <= (most := current.options.shown.pictures):
        return found
    message = (
        f"The task has {len(found)} pictures, so a model sees only those that it opens with a "
        f"tool. To show them all at the start, raise sizes.pictures from {most}."
    )
    if most:
        current.warn_once(events.Warned(message=message))
    return []


def with_latest(given: Sequence[Image], work: Any) -> list[Image]:
    """For whoever judges `work`, which is JSON data: `given`, and its last images that fit."""
    room = runtime().options.shown.pictures - len(given)
    seen = _distinct([*given, *images_in(work)])[len(given) :]
    return [*given, *seen[max(len(seen) - room, 0) :]]


def _distinct(images: Iterable[Image]) -> list[Image]:
    """Of those with the same content, the first."""
    first: dict[str, Image] = {}
    for image in images:
        first.setdefault(image.digest, image)
    return list(first.values())


def about(pictures: Iterable[Image], text: str) -> Message:
    """A user's message. The pictures' labels come first, so its text ends with what is asked."""
    return message_of("user", *pictures, text)
