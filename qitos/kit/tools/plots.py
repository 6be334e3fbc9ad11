"""Shows a model the pictures that its code drew."""

import re

from qitos.core.limits import MAX_READ_BYTES
from qitos.core.messages import Image, illustrated
from qitos.core.text import counted
from qitos.engine.pictures import is_picture
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace
from qitos.kit.sandbox.output import with_note
from qitos.kit.tools.documents.pictures import is_viewable
from qitos.kit.tools.paging import MAX_IMAGES

_MAX_NAMED = 10
_MAX_DRAWN = 20
"""More come from a test suite or a checkout, and a sample of those would only cost tokens."""
_SHOWS_FIGURE = re.compile(r"^[^#\n]*\b(plt|pyplot|fig)\.show\(", re.M)
_NO_SCREEN = "There is no screen for show(). Save the figure as a PNG file, and you will see it."


def with_plots(output: str, code: str, before: Workspace) -> str:
    """The `output` of `code`, and the pictures that are new or changed since `before`."""
    files = runtime().files
    changed = files.changed_since(before) if files.digest != before.digest else []
    paths = [path for path in changed if is_picture(path) and files.has(path)]
    if not paths:
        return with_note(output, _NO_SCREEN) if _SHOWS_FIGURE.search(code) else output
    paths = sorted({*paths} - files.litter_since(before))
    images: dict[str, Image] = {}
    for path in paths[:MAX_IMAGES] if len(paths) <= _MAX_DRAWN else ():
        if files.size(path) <= MAX_READ_BYTES and is_viewable(files.read(path)):
            images[path] = Image(files.digest_of(path), path)
    if rest := [path for path in paths if path not in images]:
        names = ", ".join(rest[:_MAX_NAMED]) + ", ..." * (len(rest) > _MAX_NAMED)
        note = f"{counted(len(rest), 'picture')} not shown: {names}. read_file shows one."
        output = with_note(output, note)
    return illustrated(output, *images.values())
