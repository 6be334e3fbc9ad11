"""Tool calls and their results as messages: native ones, and their form in ReAct text."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import groupby
from typing import Any, NoReturn

from qitos.core.decision import Action
from qitos.core.messages import Message, ToolCall, images_in, message_of, parts_of
from qitos.core.schema import identifiers
from qitos.core.tool import Tool
from qitos.engine.asking import PROMPTS

_NATIVE_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)
"""What every API accepts."""
_TEXT_NAME = re.compile(r"[^\W\d](?:[.-]?\w)*")
"""What `ReActTextParser` reads."""


class Offer:
    """The tools as a model is offered them. One whose name it could not call gets another."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._own_names = identifiers(self._tools)

    def natively(self) -> list[dict[str, Any]]:
        return [tool.definition for tool in self._named(_NATIVE_NAME)]

    def in_text(self) -> list[Tool]:
        return list(self._named(_TEXT_NAME))

    def own_name(self, called: str) -> str:
        return called if called in self._tools else self._own_names.get(called, called)

    def _named(self, usable: re.Pattern[str]) -> Iterator[Tool]:
        for word, name in self._own_names.items():
            tool = self._tools[name]
            if not usable.fullmatch(name):
                tool = copy(tool)
                tool.name = word
            yield tool


def action_of(call: ToolCall) -> Action:
    try:
        arguments = json.loads(call.arguments.strip() or "null", parse_constant=_no_json)
        if not isinstance(arguments, dict | None):
            raise ValueError("they are not an object")
    except (ValueError, RecursionError) as error:
        return Action(call.name, error=f"The arguments are not valid JSON: {error}")
    return Action(call.name, arguments or {})


def _no_json(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")


def sendable(call: ToolCall) -> ToolCall:
    """Servers refuse every later request that holds a malformed name or malformed arguments."""
    name = call.name if _NATIVE_NAME.fullmatch(call.name) else next(iter(identifiers([call.name])))
    return ToolCall(call.id, name, call.arguments if action_of(call).args else "{}")


def observation(results: Sequence[Message], repeated: bool = False) -> Message:
    """The results of one turn's calls, as the one message that text mode has for them."""
    texts = [result["content"] for result in results]
    text = PROMPTS.render("observation", results=texts, repeated=repeated)
    return message_of("user", text, *images_in([result.get("images") for result in results]))


def in_text(messages: Sequence[Message]) -> list[Message]:
    """With native calls written as `Action:` lines, and their results as observations."""
    written: list[Message] = []
    for are_results, group in groupby(messages, key=lambda message: message["role"] == "tool"):
        some = list(group)
        written += [observation(some)] if are_results else map(_calling_in_text, some)
    return written


def _calling_in_text(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    actions = [action_of(part) for part in parts_of(message) if isinstance(part, ToolCall)]
    text = PROMPTS.render("calls", thought=message.get("content"), actions=actions)
    return {"role": "assistant", "content": text}
