"""Puts a conversation into the shape that the strictest servers accept."""

import hashlib
import re
from typing import Any

from qitos.core import jsontext
from qitos.core.errors import UsageError
from qitos.core.messages import images_in, normal
from qitos.core.model import Message


def tidy(messages: list[Message], system_role: bool, origin: str | None) -> list[Message]:
    """One system message at most, and first; no two turns of one side in a row; no `name`.

    Of reasoning, only the state from `origin` stays.
    """
    if not messages or not isinstance(messages, list | tuple):
        raise UsageError("A model needs a list of messages, each with a role and content.")
    tidied: list[Message] = []
    for given in messages:
        message = _plain(given, origin)
        last = tidied[-1] if tidied else None
        if message["role"] in ("system", "developer"):
            leading = (last is None or last["role"] == "system") and "images" not in message
            message["role"] = "system" if leading and system_role else "user"
        if last and last["role"] == message["role"] != "tool" and "tool_calls" not in last:
            content = "\n\n".join(filter(None, [last["content"], message["content"]]))
            tidied[-1] = message | {"content": content}
            if "images" in last:
                tidied[-1]["images"] = last["images"] + message.get("images", [])
        else:
            tidied.append(message)
    return tidied


def _plain(given: Message, origin: str | None) -> Message:
    given = normal(given)
    message = {"role": given["role"], "content": given.get("content") or ""}
    if given.get("tool_calls"):
        message["tool_calls"] = [_readable(call) for call in given["tool_calls"]]
    if "tool_call_id" in given:
        message["tool_call_id"] = given["tool_call_id"]
    if given["role"] == "assistant":  # No API takes an image from the assistant.
        kept = given.get("reasoning")
        if origin and isinstance(kept, dict) and kept.get("origin") == origin:
            message["reasoning"] = kept["state"]
    elif "images" in given and (images := list(images_in(given["images"]))):
        message["images"] = images
    return message


def _readable(call: dict[str, Any]) -> dict[str, Any]:
    """Servers parse the arguments of past calls, so bad ones would fail every later request."""
    try:
        arguments = jsontext.loads(call["function"].get("arguments"), allow_nan=False)
        if isinstance(arguments, dict):
            return call
    except (TypeError, ValueError, RecursionError):
        pass
    return call | {"function": call["function"] | {"arguments": "{}"}}


def paired(messages: list[Message], valid_id: re.Pattern[str]) -> list[Message]:
    """Each tool call has a valid id of its own, and its result comes right after its turn.

    Another provider's ids may not be valid here, and a trimmed history may lack either half.
    """
    done: list[Message] = []
    used: set[str] = set()
    answered: set[int] = set()
    for at, message in enumerate(messages):
        if at in answered:
            continue
        if message["role"] == "tool":
            message = message | {"role": "user"}
            message.pop("tool_call_id", None)
        calls, results = [], []
        for call in message.get("tool_calls", ()):
            call_id = str(call.get("id"))
            while call_id in used or not valid_id.fullmatch(call_id):
                call_id = hashlib.sha256(ascii((at, call_id)).encode()).hexdigest()[:9]
            used.add(call_id)
            calls.append(call | {"id": call_id})
            result = _take_result(messages, at, call.get("id"), answered)
            results.append(result | {"tool_call_id": call_id})
        done += [message | {"tool_calls": calls}, *results] if calls else [message]
    return done


def _take_result(messages: list[Message], turn: int, call_id: Any, taken: set[int]) -> Message:
    for at in range(turn + 1, len(messages)):
        message = messages[at]
        if message["role"] == "assistant":
            break
        if message["role"] == "tool" and message.get("tool_call_id") == call_id and at not in taken:
            taken.add(at)
            return message
    return {"role": "tool", "content": "(no result)"}
