"""OpenAI's Responses API. The provider stores nothing, so thoughts travel encrypted."""

import json
import re
from collections.abc import Callable, Iterator

from qitos.core.model import Message
from qitos.models.apis.codec import Decoded, Draft, openai_usage, tool_call
from qitos.models.apis.strict import with_strict
from qitos.models.body import Json, Stream, as_object, as_objects, text_of
from qitos.models.messages import paired
from qitos.models.pictures import texts_and_pictures
from qitos.models.reasoning import in_order

_CALL_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_FEWEST_TOKENS = 16
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def encode(draft: Draft) -> Json:
    text_format: Json = {"type": draft.format}
    if draft.format == "json_schema":
        text_format |= _strict_or_not({"name": "reply", "schema": draft.schema}, "schema", draft)
    return {
        "model": draft.model,
        "input": [item for one in paired(draft.messages, _CALL_ID) for item in _items(one)],
        "store": False,
        "include": None if "include" in draft.refused else ["reasoning.encrypted_content"],
        "temperature": draft.temperature,
        "max_output_tokens": draft.max_tokens and max(draft.max_tokens, _FEWEST_TOKENS),
        "tools": [_tool(tool, draft) for tool in draft.tools] or None,
        "text": {"format": text_format} if draft.format else None,
        "reasoning": {"effort": draft.effort} if draft.effort else None,
        "stream": draft.stream or None,
    }


def _strict_or_not(definition: Json, key: str, draft: Draft) -> Json:
    """Left to itself, this API makes a function strict by requiring its optional arguments."""
    return {"strict": False} | with_strict(definition, key, draft)


def _tool(tool: Json, draft: Draft) -> Json:
    if "function" not in tool:
        return tool
    function = _strict_or_not(tool["function"], "parameters", draft)
    return {"type": "function", "parameters": None} | function


def _items(message: Message) -> Iterator[Json]:
    if message["role"] == "tool":
        call_id = message["tool_call_id"]
        yield {"type": "function_call_output", "call_id": call_id, "output": _content(message)}
    elif message["role"] != "assistant":
        yield {"type": "message", "role": message["role"], "content": _content(message)}
    else:
        for kept, part in in_order(message):
            if isinstance(part, dict):
                name, arguments = part["function"]["name"], part["function"]["arguments"]
                call = {"call_id": part["id"], "name": name, "arguments": arguments}
                yield {"type": "function_call"} | kept | call
            elif part is None:
                yield kept
            elif "id" in kept:  # The reasoning before it refers to it by this id.
                content = [{"type": "output_text", "text": part, "annotations": []}]
                said = {"role": "assistant", "status": "completed", "content": content}
                yield {"type": "message"} | kept | said
            else:
                yield {"type": "message", "role": "assistant", "content": part} | kept


def _content(message: Message) -> str | list[Json]:
    if not message.get("images"):
        return str(message["content"])
    return [
        {"type": "input_text", "text": part}
        if isinstance(part, str)
        else {"type": "input_image", "image_url": part.url, "detail": "auto"}
        for part in texts_and_pictures(message)
    ]


def decode(body: Json) -> Decoded:
    decoded = Decoded(openai_usage(as_object(body.get("usage")), "input_tokens", "output_tokens"))
    status, output = body.get("status"), body.get("output")
    if body.get("error") or status in ("failed", "cancelled") or not isinstance(output, list):
        return Decoded(decoded.usage, failed=True)
    turn: list[Json] = []
    for item in as_objects(output):
        kept = {name: item[name] for name in ("id", "phase") if item.get(name)}
        if item.get("type") == "message":
            turn.append({"kept": kept, "text": text_of(item.get("content"))})
            refusals = (text_of(part.get("refusal")) for part in as_objects(item.get("content")))
            decoded.declined += "".join(refusals)
        elif item.get("type") == "function_call":
            turn.append({"kept": kept, "call": len(decoded.calls)})
            call = tool_call(item.get("call_id"), item.get("name"), item.get("arguments"))
            decoded.calls.append(call)
        elif item.get("type") == "reasoning":
            decoded.thoughts += text_of(item.get("content"))
            if held := {
                key: item[key] for key in ("content", "encrypted_content") if item.get(key)
            }:
                summary = item.get("summary") or []
                turn.append({"kept": {"type": "reasoning", "summary": summary} | kept | held})
    texts = [one for one in turn if one.get("text")]
    # What the model says on the way to its answer is no part of that answer.
    answers = [one for one in texts if one["kept"].get("phase") != "commentary"]
    decoded.text = "\n\n".join(one["text"] for one in answers or texts)
    if any(one["kept"].keys() - {"id"} for one in turn):
        decoded.state = {"turn": turn, "text": decoded.text}
    if as_object(body.get("incomplete_details")).get("reason") == "content_filter":
        decoded.declined = "content_filter"
    else:
        decoded.truncated = status == "incomplete"
    return decoded


class Events(Stream):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__(write)
        self._items: list[Json] = []
        self._response: Json | None = None

    def add(self, event: Json) -> None:
        kind = event.get("type")
        if isinstance(piece := event.get("delta"), str):
            self.counted(piece)
            if kind == "response.output_text.delta":
                self.write(piece)
        elif kind == "response.output_item.done":
            self._items.append(as_object(event.get("item")))
            self.counted(json.dumps(self._items[-1].get("encrypted_content")))
        elif kind in _ENDINGS:
            self._response, self.done = as_object(event.get("response")), True

    def joined(self) -> Json | None:
        # Some servers leave the output out of the last event.
        response = self._response
        return response and response | {"output": response.get("output") or self._items}
