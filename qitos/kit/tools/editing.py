"""Tools that change a file's text, and leave its mode, encoding and line ends as they are."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from itertools import islice

from qitos.core.errors import ToolError
from qitos.core.limits import MAX_READ_BYTES
from qitos.core.text import counted, shorten
from qitos.core.tool import tool
from qitos.engine.runtime import runtime
from qitos.kit.tools.files import existing_file
from qitos.kit.tools.plain_text import PlainText

_MAX_LINES_NAMED = 10
_MAX_QUOTED_CHARACTERS = 2000
_MAX_COMPARED_CHARACTERS = 200
_LINE_NUMBER = re.compile(r"^\d+\t", re.M)


@tool
def write_file(path: str, text: str) -> str:
    """Create a file, or replace all its text."""
    files = runtime().files
    has_style = files.has(path) and files.size(path) <= MAX_READ_BYTES
    plain = PlainText(files.read(path) if has_style else b"")
    if plain.is_binary:
        plain = PlainText(b"")
    _save(path, plain, lambda: plain.rewritten(text))
    return f"Wrote {path}."


# Stored runs and queued jobs refer to this tool by the module that it was released in.
write_file.__module__ = "qitos.kit.tools.code"


@tool
def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> str:
    """Replace old with new. old must match exactly, with its indentation and without line
    numbers, and only once unless replace_all."""
    plain = PlainText(runtime().files.read_for_tool(existing_file(path)))
    if plain.is_binary:
        raise ToolError(f"{path} is a binary file. Change it with code.")
    if not old:
        raise ToolError("old is empty. To insert text, give a line next to it in both old and new.")
    if old == new:
        raise ToolError("old and new are the same, so nothing would change.")
    old = old.replace("\r\n", "\n")
    # Matches that overlap make an edit ambiguous too.
    pattern = re.escape(old) if replace_all else f"(?={re.escape(old)})"
    starts = [found.start() for found in re.finditer(pattern, plain.text)]
    if not starts:
        raise ToolError(f"old is not in {path}. {_why_absent(plain.text, old, new)}")
    where = _lines_at(plain.text, starts)
    if len(starts) > 1 and not replace_all:
        raise ToolError(
            f"old occurs {len(starts)} times in {path}, at {where}. Add neighbouring lines to "
            "make it unique, or pass replace_all=True."
        )
    _save(path, plain, lambda: plain.replaced(old, new))
    return f"Edited {path}: {counted(len(starts), 'replacement')}, at {where}."


def _save(path: str, plain: PlainText, content: Callable[[], bytes]) -> None:
    current = runtime()
    try:
        current.files = current.files.with_files({path: content()})
    except UnicodeEncodeError as error:
        raise ToolError(
            f"{path} is in {plain.encoding}, which cannot hold {error.object[error.start]!r}. "
            "Write it as an escape, or convert the file with code first."
        ) from None


def _lines_at(text: str, starts: list[int]) -> str:
    lines = dict.fromkeys(text.count("\n", 0, start) + 1 for start in starts[:_MAX_LINES_NAMED])
    more = ", ..." if len(starts) > _MAX_LINES_NAMED else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}{more}"


def _why_absent(text: str, old: str, new: str) -> str:
    if _LINE_NUMBER.match(old) and _LINE_NUMBER.sub("", old) in text:
        return "Leave out the line numbers: they are not part of the file."
    if old.strip() and (span := _ignoring_whitespace(text, old)):
        start = text.rfind("\n", 0, span[0]) + 1
        quoted = shorten(text[start : span[1]], _MAX_QUOTED_CHARACTERS)
        return f"At {_lines_at(text, [start])} this differs from it only in whitespace:\n{quoted}"
    if new.strip() and text.count(new) == 1:
        return f"new is at {_lines_at(text, [text.index(new)])}: was this edit already made?"
    lines = [line.strip()[:_MAX_COMPARED_CHARACTERS] for line in text.split("\n")]
    wrong = next((line.strip() for line in old.split("\n") if line.strip() not in text), None)
    if wrong is None:
        return "Its lines are, but not together in this order. Read that part again."
    wrong = wrong[:_MAX_COMPARED_CHARACTERS]
    for close in get_close_matches(wrong, set(lines), n=1):
        return f"No line has {wrong!r}. The closest is line {lines.index(close) + 1}: {close!r}."
    return f"No line has {wrong!r}. Read the file again."


def _ignoring_whitespace(text: str, old: str) -> tuple[int, int] | None:
    letters = "".join(old.split())
    at = "".join(text.split()).find(letters)
    if at < 0:
        return None
    places = (found.start() for found in re.finditer(r"\S", text))
    matched = list(islice(places, at, at + len(letters)))
    return matched[0], matched[-1] + 1
