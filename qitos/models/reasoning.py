"""Puts a model's reasoning back into the turn that it came with."""

import hashlib
import json
from collections.abc import Iterator

from qitos.core.model import Message
from qitos.models.body import Json


def in_order(message: Message) -> Iterator[tuple[Json, str | Json | None]]:
    """An assistant's texts, tool calls and thoughts (None), each with what the API wants back.

    The state's `turn` has the order in which the model wrote them. The texts and calls are the
    message's own, which the agent may have changed since.
    """
    state = message.get("reasoning", {})
    text, calls = message["content"], dict(enumerate(message.get("tool_calls", ())))
    unchanged = "text" in state and text.strip() == state["text"].strip()
    for one in state.get("turn", ()):
        kept = one.get("kept", {})
        if "text" in one:
            if (said := one["text"] if unchanged else text).strip():
                yield kept, said
            text = ""
        elif "call" not in one:
            yield kept, None
        elif one["call"] in calls:
            if text.strip() and not unchanged:
                yield {}, text
                text = ""
            yield kept, calls.pop(one["call"])
    if text.strip():
        yield {}, text
    for call in calls.values():
        yield {}, call


def _digests(messages: list[Message], tools: list[Json]) -> Iterator[str]:
    """Of all that comes before each message, and then of the whole."""
    digest = hashlib.sha256(json.dumps(tools).encode())
    for message in messages:
        yield digest.hexdigest()[:16]
        images = [image.digest for image in message.get("images", ())]
        digest.update(json.dumps(message | {"images": images, "reasoning": None}).encode())
    yield digest.hexdigest()[:16]


def bound_to(state: Json, messages: list[Message], tools: list[Json]) -> Json:
    """`state` with a note of the prompt that it answers."""
    *_, whole = _digests(messages, tools)
    return state | {"after": whole}


def without_stale(messages: list[Message], tools: list[Json]) -> list[Message]:
    """Leave out each thought whose prompt has changed since, as when it was compacted."""
    return [
        message
        if message.get("reasoning", {}).get("after") == before
        else {name: value for name, value in message.items() if name != "reasoning"}
        for message, before in zip(messages, _digests(messages, tools), strict=False)
    ]
