"""A row's whole question as text: its context, its words or its chat, and its choices."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from qitos.core.errors import UsageError
from qitos.core.text import as_text
from qitos_orchestrator.evaluation.choices import Choices, find_choices, listed
from qitos_orchestrator.evaluation.columns import Layout, among, cell, is_blank, structured

_PASSAGE = "text sentences contexts content paragraph_text passage"


@dataclass
class Question:
    parts: list[str] = field(default_factory=list)
    choices: Choices | None = None
    pictures: list[str] = field(default_factory=list)
    """The URLs of those in a chat."""
    columns: list[str] = field(default_factory=list)
    """Those that it shows."""

    def __str__(self) -> str:
        return "\n\n".join([*self.parts, *([str(self.choices)] if self.choices else [])])


def chat_in(value: Any) -> list[dict[str, Any]] | None:
    match structured(value):
        case [*messages] if all(
            isinstance(one, dict) and {"role", "content"} <= one.keys() for one in messages
        ):
            return messages or None
    return None


def pose(row: Mapping[str, Any], layout: Layout, wants_choices: bool, strict: bool) -> Question:
    """Unless `strict`, an input that cannot be read is left to the user's template."""
    question = Question()
    for column in layout.contexts:
        if text := _context(row[column]):
            question.parts.append(text)
            question.columns.append(column)
    # In Alpaca's shape, a row whose instruction says it all has an empty input.
    is_optional = not strict or bool(among(question.columns, "instruction"))
    given, column = cell(row, layout.input, "input", needed=not is_optional), layout.input or ""
    nested = structured(given)
    if messages := chat_in(nested):
        words = _conversation(messages, question.pictures)
    elif isinstance(nested, dict) and isinstance(nested.get("stem"), str):
        words, question.choices = nested["stem"], listed(nested.get("choices"), column)
        if strict and nested.get("choices") and not question.choices:
            raise UsageError(f"Each of the choices in {column} needs a `text`.")
    elif not isinstance(given, list | dict):
        words = "" if given is None else str(given)
    elif strict:
        raise UsageError(
            "The input must be text or chat messages, and this is another list or object. "
            "Write a --template for it."
        )
    else:
        words = ""
    if words or question.pictures:
        question.parts.append(words)
        question.columns.append(column)
    question.choices = question.choices or find_choices(
        row, layout.others, layout.targets[0], words, wants_choices
    )
    if question.choices:
        question.columns += question.choices.columns
        return question
    for column in among(layout.others, "choices options"):  # As the row's author wrote them out.
        if isinstance(row[column], str) and not is_blank(structured(row[column])):
            question.parts.append(row[column])
            question.columns.append(column)
    return question


def _context(cell: Any) -> str:
    try:
        return "" if is_blank(cell) else _passages(structured(cell))
    except TypeError:  # Such as a table. Objects stay out, since they may be about the answer.
        return as_text(cell) if isinstance(cell, str) or "{" not in as_text(cell) else ""


def _passages(value: Any) -> str:
    """Only titles and texts: an object's other keys may mark the passage that has the answer."""
    match value:
        case str():
            return value.strip()
        case [str(title), list(sentences)]:
            return f"{title}\n{' '.join(map(_passages, sentences))}"
        case list():
            return "\n\n".join(filter(None, map(_passages, value)))
        case dict() if keys := among(value, _PASSAGE):
            name, text = value.get("title"), value[keys[0]]
            if isinstance(name, list) and isinstance(text, list) and len(name) == len(text):
                return _passages([{"title": a, "text": b} for a, b in zip(name, text, strict=True)])
            if isinstance(name, str):
                return _passages([name, text if isinstance(text, list) else [text]])
            return _passages(text)
    raise TypeError


def text_of_message(message: Mapping[str, Any], pictures: list[str]) -> str:
    content, texts = message.get("content"), []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"text": str(text)}:
                texts.append(text)
            case {"image_url": str(url) | {"url": str(url)}} | {"image": str(url)}:
                pictures.append(url)
            case _:
                raise UsageError(
                    f"A message of the {message['role']} holds neither text nor a picture. "
                    "Write a --template for it."
                )
    return "\n".join(texts)


def _conversation(messages: list[dict[str, Any]], pictures: list[str]) -> str:
    """A task is one text, whichever method gets it. Speakers are named if they take turns."""
    speakers = [str(one.get("name") or one["role"]) for one in messages]
    named = any(one not in ("system", "developer", "user") for one in speakers)
    texts = [text_of_message(one, pictures) for one in messages]
    return "\n\n".join(
        f"{speaker.replace('_', ' ').capitalize()}: {text}" if named else text
        for speaker, text in zip(speakers, texts, strict=True)
    )
