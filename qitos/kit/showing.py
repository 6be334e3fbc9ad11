"""The task's files in a prompt, for a method that has no tools to read them."""

from qitos.core.errors import ToolError
from qitos.core.messages import Image
from qitos.core.prompts import Prompts
from qitos.core.text import shorten
from qitos.engine import events
from qitos.engine.pictures import is_picture
from qitos.engine.runtime import runtime
from qitos.engine.workspace import Workspace
from qitos.kit.tools.documents import pictures_of, read_document, suffix_of

PROMPTS = Prompts(__file__)


def with_file_contents(task: str) -> tuple[str, list[Image]]:
    """The task after the small text files, and the pictures to show. It warns of the rest."""
    files, sizes = runtime().files, runtime().options.shown
    if not files.digest:
        return task.strip(), []
    (pictures, unseen), (texts, problems) = _pictures(files), _texts(files)
    unread = [path for path in files.paths() if not (path in texts or is_picture(path))]
    if problems:
        message = f"Not read: {shorten(' '.join(problems.values()), 300)}"
        runtime().warn_once(events.Warned(message=message))
    too_large = [path for path in unread if path not in problems]
    _warn(too_large, f"{sizes.files:,} bytes of text files. Not read", "files")
    _warn(unseen, f"{sizes.pictures} pictures or scanned pages. Not shown", "pictures")
    left = shorten(", ".join(unread + unseen), 300)
    return PROMPTS.render("task_with_texts", task=task, texts=texts, unread=left), pictures


def _pictures(files: Workspace) -> tuple[list[Image], list[str]]:
    """The pictures and scanned pages that fit, from the top folder down, and names for the rest."""
    most = runtime().options.shown.pictures
    fitting: list[Image] = []
    unseen = []
    for path in sorted(files.paths(), key=lambda path: path.count("/")):
        for image in pictures_of(files, path, most - len(fitting) + 1):
            if len(fitting) < most:
                fitting.append(image)
            else:
                unseen.append(path if image.name == path else f"{image.name} and any later scans")
    return fitting, unseen


def _texts(files: Workspace) -> tuple[dict[str, str], dict[str, str]]:
    """By path: the texts that fit, the smallest first, and why other files cannot be read."""
    room = runtime().options.shown.files
    texts: dict[str, str] = {}
    problems: dict[str, str] = {}
    for path in sorted(files.paths(), key=files.size):
        # Most of a PDF's size is its fonts and scans.
        size = 0 if suffix_of(path) == ".pdf" else files.size(path)
        if size + len(path) <= room and not is_picture(path):
            try:
                text = read_document(path, files.read_for_tool(path), suffix_of(path)).text
            except ToolError as error:
                problems[path] = str(error)
            else:
                room -= len(text) + len(path)  # A document may expand past it.
                texts |= {path: text} if room >= 0 else {}
    return texts, problems


def _warn(names: list[str], limit: str, setting: str) -> None:
    if names:
        message = (
            f"This method has no tools, and sees only {limit}: {shorten(', '.join(names), 300)}. "
            f"Raise sizes.{setting}, or use a method with tools, such as reflexion."
        )
        runtime().warn_once(events.Warned(message=message))
