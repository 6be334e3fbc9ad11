"""Reads a reply's body as it arrives, be it one document or a stream of events."""

import json
from dataclasses import dataclass, field
from typing import Any

from qitos.core.limits import MAX_REPLY_BYTES, check_size

_EVENT_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_TEXT_FIELDS = ("content", "reasoning_content", "reasoning", "refusal")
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


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(content: Any) -> str:
    """A field's text, which some servers send as a list of typed parts."""
    if isinstance(content, str):
        return content
    return "".join(text_of(part.get("text")) for part in as_objects(content))


def arguments_text(arguments: Any) -> str:
    """A tool call's arguments, which some servers send already parsed."""
    return json.dumps(arguments) if isinstance(arguments, dict) else text_of(arguments)


@dataclass
class _ToolCall:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class _StreamedCompletion:
    """Joins a stream's events into the document that an unstreamed request would get."""

    def __init__(self) -> None:
        self.done = False
        self._error: dict[str, Any] | None = None
        self._texts: dict[str, list[str]] = {name: [] for name in _TEXT_FIELDS}
        self._calls: list[_ToolCall] = []
        self._latest_call: dict[str, _ToolCall] = {}
        self._finish_reason: Any = None
        self._usage: Any = None
        self._size = 0

    def add_line(self, line: bytearray) -> None:
        name, _, data = bytes(line).partition(b":")
        if self.done or name not in (b"data", b"error"):
            return
        event = decode(data.strip())
        if name == b"error":  # llama.cpp's own field
            event = {"error": event}
        self.done = event == "[DONE]"
        event = as_object(event)
        if event.get("error") or event.get("object") == "error":
            self._error, self.done = event, True
        self._usage = event.get("usage") or self._usage
        for choice in as_objects(event.get("choices"))[:1]:
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            self._add_delta(as_object(choice.get("delta")))

    def _add_delta(self, delta: dict[str, Any]) -> None:
        for name, pieces in self._texts.items():
            if text := text_of(delta.get(name)):
                pieces.append(self._counted(text))
        for piece in as_objects(delta.get("tool_calls")):
            index, call_id = str(piece.get("index")), text_of(piece.get("id"))
            call = self._latest_call.get(index)
            # Some servers give every call the same index, and tell them apart by id.
            if call is None or call_id not in ("", call.id):
                call = self._latest_call[index] = _ToolCall(self._counted(call_id))
                self._calls.append(call)
            function = as_object(piece.get("function"))
            call.name = call.name or self._counted(text_of(function.get("name")))
            call.arguments.append(self._counted(arguments_text(function.get("arguments"))))

    def _counted(self, text: str) -> str:
        # Count only the content: the JSON around each piece is many times larger.
        self._size += len(text.encode(errors="replace")) or 1
        check_reply_size(self._size)
        return text

    def document(self) -> dict[str, Any]:
        if self._error:
            return self._error
        if not (self.done or self._finish_reason):
            raise ConnectionError("the stream ended before the reply did")
        message: dict[str, Any] = {name: "".join(parts) for name, parts in self._texts.items()}
        message["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": "".join(call.arguments)}}
            for call in self._calls
        ]
        choice = {"message": message, "finish_reason": self._finish_reason}
        return {
            "choices": [choice] if self._size or self._finish_reason else [],
            "usage": self._usage,
        }


class BodyReader:
    """Detects a stream by its first bytes, because servers mislabel streams and ignore `stream`."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._stream: _StreamedCompletion | None = None

    @property
    def done(self) -> bool:
        return self._stream is not None and self._stream.done

    def feed(self, chunk: bytes) -> None:
        self._pending += chunk if self._pending else chunk.lstrip()
        if self._stream is None and self._pending.startswith(_EVENT_FIELDS):
            self._stream = _StreamedCompletion()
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
