"""Finds the one JSON object in a model's reply."""

import json
import re
from typing import Any

from qitos.core.errors import MalformedReply
from qitos.core.text import without_thinking

_OBJECT_START = re.compile(r"""\{\s*+(?:(?P<quoted>["'])|\}|[^\W\d]\w*+\s*+:|//|\Z)""")
_BRACE_OR_STRING = re.compile(
    r"""[{}]|"(?:[^"\\]++|\\.)*+"?|(?<=[{\[,:])\s*+'(?:[^'\\]++|\\.)*+'?""", re.S
)
_FENCE_OPENER = re.compile(r"```\w*\s*\Z")
_MAX_REPAIRED_CHARACTERS = 32_000
"""`json_repair` takes more than linear time, so longer text is not repaired."""


def parse_json_object(text: str, sole: bool = False) -> dict[str, Any]:
    """The JSON object in a reply. Of several, a fenced one wins, and then the longest.

    With `sole`, several are refused.
    """
    text = without_thinking(text)
    candidates: list[tuple[bool, bool, int, int]] = []
    end = 0
    while opening := _OBJECT_START.search(text, end):
        start = opening.start()
        end = _end_of_object(text, start)
        fenced = _FENCE_OPENER.search(text, max(0, start - 20), start)
        candidates.append((bool(fenced), bool(opening["quoted"]), end - start, start))
    if not candidates:
        raise MalformedReply("The reply holds no JSON object.")
    if sole and candidates[1:]:
        raise MalformedReply("The reply holds several JSON objects.")
    *_, length, start = max(candidates)
    return _load_object(text[start : start + length])


def _end_of_object(text: str, start: int) -> int:
    depth = 0
    for token in _BRACE_OR_STRING.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.end()
    raise MalformedReply("The JSON object is cut short: a brace or a string is never closed.")


def _load_object(source: str) -> dict[str, Any]:
    try:
        loaded = json.loads(source, strict=False)
    except (ValueError, RecursionError) as error:
        loaded = _repaired(source)
        if not loaded or not isinstance(loaded, dict):
            raise MalformedReply(f"The reply is not valid JSON: {error}.") from None
    return dict(loaded)


def _repaired(source: str) -> Any:
    if len(source) > _MAX_REPAIRED_CHARACTERS:
        return None
    import json_repair

    try:
        return json_repair.loads(source)
    except (ValueError, RecursionError):
        return None
