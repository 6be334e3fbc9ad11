"""Reading and shortening the text of models and tools."""

import json
import re
from collections import Counter
from decimal import Decimal
from typing import Any

from qitos.core.messages import Image, images_in

_OPENED_THOUGHTS = re.compile(r"\s*<think>.*?(</think>|\Z)", re.S)
_FENCE = re.compile(r"^[ \t]*```|(\"{3}|'{3})", re.M)
_QUOTES = re.compile(
    r"""`[^`]*`|"(?:[^"\\]|\\.)*+"|(?<=\w)'(?=\w)|(?<=s)'(?=\s)|'(?:[^'\\]|\\.)*+'"""
)
_ANSWER_LABEL = re.compile(r"\A[*_#\s]*final answer(?:[*_]{2}:|:[*_]{2}(?=\s)|:)\s*", re.I)


def thoughts_end(text: str) -> int:
    """Where a leading `<think>` block ends, or 0. Some chat templates open it inside the prompt."""
    if "think>" not in text:
        return 0
    if opened := _OPENED_THOUGHTS.match(text):
        return opened.end()
    before, tag, after = text.partition("</think>")
    if not tag or "<think>" in before:
        return 0
    # An answer may quote the tag: in a block of code, in quotes, or as a word of a sentence.
    line = before.rpartition("\n")[2]
    fences = Counter(_FENCE.findall(before))
    fenced = any(count % 2 and (fence or "```") in after for fence, count in fences.items())
    quoted = re.search(r"""[`"']|\w $""", _QUOTES.sub("_", line))
    in_answer = line and (not after.strip() or _ANSWER_LABEL.match(before))
    return 0 if fenced or quoted or in_answer else len(before + tag)


def without_thinking(text: str) -> str:
    return text[thoughts_end(text) :].strip()


def plain_answer(text: str) -> str:
    """A free-text reply without its thinking and without a leading `Final Answer:`."""
    return _ANSWER_LABEL.sub("", without_thinking(text), count=1)


def shorten(text: str, limit: int) -> str:
    """Keep the start and the end, where commands and errors are, and say what was cut."""
    if len(text) <= limit:
        return text
    half = limit // 2
    start, end = text[:half], text[len(text) - half :]
    return f"{start}\n[... {len(text) - 2 * half} characters cut ...]\n{end}"


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def money(cost: float) -> str:
    """Four significant digits, and never an exponent."""
    return f"${cost:,.2f}" if cost >= 10 else f"${Decimal(f'{cost:.4g}'):f}"


def as_text(value: Any) -> str:
    """A result as a model should read it. An image in it becomes its label."""
    if not isinstance(value, dict | list):
        return str(value)
    if any(images_in(value)):
        value = _labelled(value)
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return "\n".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _labelled(value: Any) -> Any:
    if image := Image.from_json(value):
        return str(image)
    if isinstance(value, dict):
        return {name: _labelled(item) for name, item in value.items()}
    return [_labelled(item) for item in value] if isinstance(value, list) else value
