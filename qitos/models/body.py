"""Reads a reply's body as it arrives, be it one document or a stream of events."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from qitos.core.limits import MAX_REPLY_BYTES, check_size

Json = dict[str, Any]

_EVENT_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_read_json = json.JSONDecoder(strict=False).decode


def check_reply_size(size: int) -> None:
    check_size("The model's reply", size, MAX_REPLY_BYTES, "Set max_tokens for this model.")


def decode(data: bytes | bytearray) -> Any:
    """The JSON value in `data`, or else its text."""
    text = data.decode(errors="replace").removeprefix("\ufeff")
    try:
        return _read_json(text)
    except (ValueError, RecursionError):
        return text


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(content: Any) -> str:
    """A field's text, which some servers send as a list of typed parts."""
    if isinstance(content, str):
        return content
    return "".join(text_of(part.get("text")) for part in as_objects(content))


def arguments_text(arguments: Any) -> str:
    """A tool call's arguments, which some servers send already parsed."""
    return json.dumps(arguments) if isinstance(arguments, dict) else text_of(arguments)


class Stream(ABC):
    """Joins a stream's events into the document that an unstreamed request would get."""

    def __init__(self, write: Callable[[str], None]) -> None:
        """`write` takes each piece of the reply's text."""
        self.write = write
        self.done = False
        self.size = 0
        self._error: Json | None = None

    @abstractmethod
    def add(self, event: Json) -> None: ...

    @abstractmethod
    def joined(self) -> Json | None:
        """None if the reply is not whole."""

    def counted(self, text: str) -> str:
        # Count only the content: the JSON around each piece is many times larger.
        self.size += len(text.encode(errors="replace")) or 1
        check_reply_size(self.size)
        return text

    def add_line(self, line: bytearray) -> None:
        name, _, data = bytes(line).partition(b":")
        if self.done or name not in (b"data", b"error"):
            return
        event = decode(data.strip())
        if name == b"error":  # llama.cpp's own field
            event = {"error": event}
        self.done = event == "[DONE]"
        event = as_object(event)
        if event.get("error") or "error" in (event.get("object"), event.get("type")):
            self._error, self.done = event, True
        else:
            self.add(event)

    def document(self) -> Json:
        if document := self._error or self.joined():
            return document
        raise ConnectionError("the stream ended before the reply did")


class BodyReader:
    """Detects a stream by its first bytes, because servers mislabel streams and ignore `stream`."""

    def __init__(self, open_stream: Callable[[], Stream]) -> None:
        self._open_stream = open_stream
        self._pending = bytearray()
        self._stream: Stream | None = None

    @property
    def began(self) -> bool:
        """Whether a stream has brought some of the reply, which the provider then bills."""
        return self._stream is not None and self._stream.size > 0

    @property
    def done(self) -> bool:
        return self._stream is not None and self._stream.done

    def feed(self, chunk: bytes) -> None:
        self._pending += chunk if self._pending else chunk.lstrip()
        if self._stream is None and self._pending.startswith(_EVENT_FIELDS):
            self._stream = self._open_stream()
        if self._stream is not None and b"\n" in chunk:
            *lines, self._pending = self._pending.split(b"\n")
            for line in lines:
                self._stream.add_line(line)
        check_reply_size(len(self._pending))

    def document(self) -> Any:
        if self._stream is None:
            return decode(self._pending)
        self._stream.add_line(self._pending)
        return self._stream.document()
