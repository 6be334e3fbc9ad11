"""Chat Completions, with the additions of Gemini, DeepSeek, Mistral and OpenRouter."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from qitos.core.model import Message
from qitos.models.apis.codec import Decoded, Draft, openai_usage, tool_call
from qitos.models.apis.strict import with_strict
from qitos.models.body import Json, Stream, arguments_text, as_object, as_objects, text_of
from qitos.models.messages import paired
from qitos.models.pictures import Picture, texts_and_pictures

_CUT_SHORT = ("length", "max_tokens", "model_length")
_TEXT_FIELDS = ("content", "reasoning_content", "reasoning", "refusal")
_WANTED_BACK = ("reasoning_content", "reasoning_details", "extra_content")
_SHORT_ID = re.compile(r"[a-zA-Z0-9]{9}")
_NOT_SIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini's docs say to send with a call that Gemini did not make."""


def encode(draft: Draft) -> Json:
    refused = draft.refused
    response_format: Json = {"type": draft.format}
    if draft.format == "json_schema":
        named = {"name": "reply", "schema": draft.schema}
        response_format["json_schema"] = with_strict(named, "schema", draft)
    with_usage = draft.stream and "stream_options" not in refused
    return {
        "model": draft.model,
        "messages": _messages(draft),
        "temperature": draft.temperature,
        "max_completion_tokens" if "max_tokens" in refused else "max_tokens": draft.max_tokens,
        "stop": list(draft.stop) or None,
        "tools": [_tool(tool, draft) for tool in draft.tools] or None,
        "response_format": response_format if draft.format else None,
        "reasoning_effort": draft.effort,
        "stream": draft.stream or None,
        "stream_options": {"include_usage": True} if with_usage else None,
    }


def _tool(tool: Json, draft: Draft) -> Json:
    if "function" not in tool:
        return tool
    return tool | {"function": with_strict(tool["function"], "parameters", draft)}


def _messages(draft: Draft) -> list[Json]:
    refused, messages = draft.refused, draft.messages
    if "foreign_ids" in refused:
        messages = paired(messages, _SHORT_ID)
    if refused or max(map(len, messages)) > 2:  # More than a role and a text.
        messages = [_message(one, refused) for one in _with_turns_after_tools(messages, refused)]
    # At OpenRouter, Claude caches only up to a mark. A single question is not worth the fee.
    goes_on = draft.tools or len(messages) > 2
    if draft.model.startswith("anthropic/") and goes_on and "cache_control" not in refused:
        marked = {0, len(messages) - 2, len(messages) - 1}
        messages = [_cached(one) if at in marked else one for at, one in enumerate(messages)]
    return messages


def _with_turns_after_tools(messages: list[Message], refused: frozenset[str]) -> list[Message]:
    """A tool's message takes no image, so its images follow the results in a user's turn."""
    turns: list[Message] = []
    images: list[Picture] = []
    for message, following in pairwise([*messages, {"role": ""}]):
        if message["role"] != "tool":
            if images:
                message, images = message | {"images": images + message.get("images", [])}, []
            turns.append(message)
            continue
        turns.append(message := dict(message))
        images += message.pop("images", [])
        if following["role"] == "tool" or not (images or following["role"] == "user"):
            continue
        if "user_after_tool" in refused:
            turns.append({"role": "assistant", "content": "I have the results."})
        if following["role"] != "user":
            turns.append({"role": "user", "content": "", "images": images})
            images = []
    return turns


def _message(message: Message, refused: frozenset[str]) -> Json:
    if "images" not in message and "reasoning" not in message and not refused:
        return message
    sent = dict(message)
    if sent.pop("images", None):
        sent["content"] = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": part.url}}
            for part in texts_and_pictures(message)
        ]
    if sent["role"] != "assistant":
        return sent
    state = sent.pop("reasoning", {})
    sent |= {name: state[name] for name in _WANTED_BACK if name in state}
    if "missing_reasoning" in refused:
        sent.setdefault("reasoning_content", " ")  # Kimi takes an empty one for none.
    if calls := sent.get("tool_calls"):
        extras = dict(enumerate(state.get("calls", ())))
        if "unsigned_calls" in refused and not any(extras.values()):
            extras[0] = _NOT_SIGNED  # Of parallel calls, only the first has a signature.
        sent["tool_calls"] = [
            call | {"extra_content": extras[at]} if extras.get(at) else call
            for at, call in enumerate(calls)
        ]
    return sent


def _cached(message: Json) -> Json:
    content = message["content"]
    if not (isinstance(content, str) and content.strip()):
        return message
    part = {"type": "text", "text": content, "cache_control": {"type": "ephemeral"}}
    return message | {"content": [part]}


def decode(body: Json) -> Decoded:
    usage = openai_usage(as_object(body.get("usage")), "prompt_tokens", "completion_tokens")
    choice = next(iter(as_objects(body.get("choices"))), {})
    message, finish = as_object(choice.get("message")), text_of(choice.get("finish_reason"))
    # Gemini adds its own reason, as in `content_filter: PROHIBITED_CONTENT`.
    filtered = finish.startswith("content_filter")
    garbled = "MALFORMED_FUNCTION_CALL" in finish
    failed = body.get("error") or choice.get("error") or finish in ("error", "abort")
    if failed or not (message or filtered or garbled or finish in _CUT_SHORT):
        return Decoded(usage, failed=True)
    calls = as_objects(message.get("tool_calls"))
    functions = [(call.get("id"), as_object(call.get("function"))) for call in calls]
    state = {name: message[name] for name in _WANTED_BACK if message.get(name)}
    if any(extras := [call.get("extra_content") for call in calls]):
        state["calls"] = extras
    return Decoded(
        usage,
        text_of(message.get("content")),
        [tool_call(call_id, one.get("name"), one.get("arguments")) for call_id, one in functions],
        text_of(message.get("reasoning_content") or message.get("reasoning")),
        state,
        truncated=finish in _CUT_SHORT,
        declined=text_of(message.get("refusal")) or (finish if filtered else ""),
        garbled=garbled,
    )


@dataclass
class _ToolCall:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Json | None = None

    def joined(self) -> Json:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "function": function, "extra_content": self.extra_content}


class Chunks(Stream):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__(write)
        self._texts: dict[str, list[str]] = {name: [] for name in _TEXT_FIELDS}
        self._calls: list[_ToolCall] = []
        self._latest_call: dict[str, _ToolCall] = {}
        self._details: list[Json] = []
        self._extra_content: Json | None = None
        self._finish_reason: str | None = None
        self._usage: Json | None = None

    def add(self, event: Json) -> None:
        self._usage = event.get("usage") or self._usage
        for choice in as_objects(event.get("choices"))[:1]:
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            delta = as_object(choice.get("delta"))
            for name, pieces in self._texts.items():
                if text := text_of(delta.get(name)):
                    pieces.append(self.counted(text))
                    if name == "content":
                        self.write(text)
            self._extra_content = delta.get("extra_content") or self._extra_content
            for piece in as_objects(delta.get("tool_calls")):
                self._add_call(piece)
            for piece in as_objects(delta.get("reasoning_details")):
                self._add_detail(piece)

    def _add_call(self, piece: Json) -> None:
        index, call_id = str(piece.get("index")), text_of(piece.get("id"))
        function = as_object(piece.get("function"))
        call = self._latest_call.get(index)
        # Some servers give every call the same index, and tell them apart by id.
        if call is None or call_id not in ("", call.id):
            call = self._latest_call[index] = _ToolCall(self.counted(call_id))
            self._calls.append(call)
        call.name = call.name or self.counted(text_of(function.get("name")))
        call.arguments.append(self.counted(arguments_text(function.get("arguments"))))
        call.extra_content = piece.get("extra_content") or call.extra_content

    def _add_detail(self, piece: Json) -> None:
        """A text or a summary comes in pieces, and its signature is for the whole."""
        kind, last = text_of(piece.get("type")), self._details[-1] if self._details else {}
        name = kind.removeprefix("reasoning.")
        same = (last.get("type"), last.get("index")) == (kind, piece.get("index"))
        if name in ("text", "summary") and same and not last.get("signature"):
            text = text_of(last.get(name)) + self.counted(text_of(piece.get(name)))
            last |= {key: value for key, value in piece.items() if value} | {name: text}
        else:
            self.counted(json.dumps(piece))
            self._details.append(piece)

    def joined(self) -> Json | None:
        if not (self.done or self._finish_reason):
            return None
        message: Json = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message["tool_calls"] = [call.joined() for call in self._calls]
        message |= {"reasoning_details": self._details, "extra_content": self._extra_content}
        choice = {"message": message, "finish_reason": self._finish_reason}
        return {
            "choices": [choice] if self.size or self._finish_reason else [],
            "usage": self._usage,
        }
