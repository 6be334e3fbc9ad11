"""Anthropic's Messages API."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from qitos.core.model import Message
from qitos.core.usage import Usage
from qitos.models.apis.codec import Decoded, Draft, count, stated_cost, tool_call
from qitos.models.apis.strict import strict_form
from qitos.models.body import Json, Stream, as_object, as_objects, text_of
from qitos.models.messages import paired
from qitos.models.pictures import texts_and_pictures
from qitos.models.reasoning import in_order

VERSION = "2026-10-21"
"""It has no `temperature`."""

_CALL_ID = re.compile(r"[\w-]+", re.ASCII)
_THINKING = ("thinking", "redacted_thinking")
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16000}
_MOST_STRICT_TOOLS = 20
_CUT_SHORT = ("max_tokens", "model_context_window_exceeded", "pause_turn")
_DELTA_FIELDS = ("text", "thinking", "signature", "partial_json")


def encode(draft: Draft) -> Json:
    messages = paired(draft.messages, _CALL_ID)
    has_system = len(messages) > 1 and messages[0]["role"] == "system"
    system = _content(messages[0]) if has_system else []
    tools = [_tool(tool, draft, at < _MOST_STRICT_TOOLS) for at, tool in enumerate(draft.tools)]
    turns = _turns(messages[has_system:])
    if "cache_control" not in draft.refused:
        # The last turn is for the next request to read. The two before it serve when that one
        # replaces the last turn, or adds more blocks than the provider looks back over.
        # A single question is not worth the fee for writing it.
        goes_on = tools or draft.stop or len(turns) > 1
        for blocks in [system or tools, *(turn["content"] for turn in turns[-3:] if goes_on)]:
            if blocks and blocks[-1].get("type") not in _THINKING:
                blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral"}}
    output_config: Json = {}
    if draft.format == "json_schema" and (schema := strict_form(draft.schema, draft, False)):
        output_config["format"] = {"type": "json_schema", "schema": schema}
    if draft.effort not in (None, "none") and "output_effort" not in draft.refused:
        output_config["effort"] = "low" if draft.effort == "minimal" else draft.effort
    return {
        "model": draft.model,
        "max_tokens": draft.max_tokens,
        "system": system or None,
        "messages": turns,
        "tools": tools or None,
        "stop_sequences": [stop for stop in draft.stop if stop.strip()] or None,
        "thinking": _thinking(draft),
        "output_config": output_config or None,
        "stream": draft.stream or None,
    }


def _thinking(draft: Draft) -> Json | None:
    if draft.effort is None or "thinking_now" in draft.refused:
        return None
    if draft.effort == "none":
        return {"type": "disabled"}
    if "adaptive" not in draft.refused:
        return {"type": "adaptive"}
    # Older models take a budget, which must leave room for the reply.
    budget = min(_BUDGETS.get(draft.effort, 24000), (draft.max_tokens or 0) * 3 // 4)
    return {"type": "enabled", "budget_tokens": budget} if budget >= _BUDGETS["minimal"] else None


def _tool(tool: Json, draft: Draft, may_be_strict: bool) -> Json:
    if "function" not in tool:
        return tool
    function = tool["function"]
    schema = {"type": "object"} | as_object(function.get("parameters"))
    strict = strict_form(schema, draft, bounds=False) if may_be_strict else None
    described = {name: function[name] for name in ("name", "description") if function.get(name)}
    return described | {"input_schema": strict or schema} | ({"strict": True} if strict else {})


def _turns(messages: list[Message]) -> list[Json]:
    """Tool results are the first blocks of the user's turn."""
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        blocks = list(_said(message)) if role == "assistant" else _content(message)
        if message["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
            blocks = [result | ({"content": blocks} if blocks else {})]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:  # No turn may be empty, and no text either.
            turns.append({"role": role, "content": blocks or [{"type": "text", "text": "(empty)"}]})
    return turns


def _content(message: Message) -> list[Json]:
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {
            "type": "image",
            "source": {"type": "base64", "media_type": part.media_type, "data": part.base64},
        }
        for part in texts_and_pictures(message)
    ]


def _said(message: Message) -> Iterator[Json]:
    for kept, part in in_order(message):
        if isinstance(part, dict):
            name, arguments = part["function"]["name"], json.loads(part["function"]["arguments"])
            yield {"type": "tool_use", "id": part["id"], "name": name, "input": arguments}
        else:
            yield kept if part is None else {"type": "text", "text": part}


def decode(body: Json) -> Decoded:
    decoded, reason = Decoded(_usage(as_object(body.get("usage")))), body.get("stop_reason")
    if body.get("error") or not (isinstance(body.get("content"), list) or reason):
        return Decoded(decoded.usage, failed=True)
    if reason == "refusal":  # What it wrote before the refusal is not to be used.
        details = as_object(body.get("stop_details"))
        why = text_of(details.get("explanation") or details.get("category"))
        return Decoded(decoded.usage, declined=why or "refusal")
    turn: list[Json] = []
    for block in as_objects(body.get("content")):
        if block.get("type") == "text":
            turn.append({"text": text_of(block.get("text"))})
            decoded.text += turn[-1]["text"]
        elif block.get("type") == "tool_use":
            turn.append({"call": len(decoded.calls)})
            decoded.calls.append(tool_call(block.get("id"), block.get("name"), block.get("input")))
        elif block.get("type") in _THINKING:
            turn.append({"kept": block})
            if not block.get("signature"):  # Claude's signed thoughts are only a summary.
                decoded.thoughts += text_of(block.get("thinking"))
    if any("kept" in one for one in turn):
        decoded.state = {"turn": turn, "text": decoded.text}
    decoded.truncated = reason in _CUT_SHORT
    decoded.garbled = reason == "schema_enforcement_failed"
    return decoded


def _usage(reported: Json) -> Usage:
    cached = count(reported.get("cache_read_input_tokens"))
    written = count(reported.get("cache_creation_input_tokens"))
    read = count(reported.get("input_tokens")) + cached + written
    thought = count(as_object(reported.get("output_tokens_details")).get("thinking_tokens"))
    wrote = count(reported.get("output_tokens"))
    return Usage(1, read, wrote, stated_cost(reported), False, cached, written, thought)


class Events(Stream):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__(write)
        self._message: Json = {"usage": {}}
        self._blocks: dict[str, Json] = {}
        self._pieces: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, event: Json) -> None:
        kind, index = event.get("type"), str(event.get("index"))
        delta = as_object(event.get("delta"))
        if kind == "content_block_start":
            block = self._blocks[index] = as_object(event.get("content_block"))
            self.counted(json.dumps(block))
            self.write(text_of(block.get("text")))
        elif kind == "content_block_delta" and index in self._blocks:
            for name in _DELTA_FIELDS:
                if piece := text_of(delta.get(name)):
                    self._pieces[index, name].append(self.counted(piece))
            self.write(text_of(delta.get("text")))
        elif kind in ("message_start", "message_delta"):
            # Counts are running totals, and a later event may leave some out.
            usage = as_object(as_object(event.get("message", event)).get("usage"))
            stated = {name: value for name, value in usage.items() if value is not None}
            self._message |= delta | {"usage": self._message["usage"] | stated}
        self.done = kind == "message_stop"

    def joined(self) -> Json | None:
        if not (self.done or self._message.get("stop_reason")):
            return None
        for (index, name), pieces in self._pieces.items():
            block = self._blocks[index]
            if name == "partial_json":
                block["input"] = "".join(pieces)
            else:
                block[name] = text_of(block.get(name)) + "".join(pieces)
        return self._message | {"content": list(self._blocks.values())}
