"""The model path: from prompts to messages, and from the reply to a decision."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from qitos.core.decision import Action, Decision
from qitos.core.errors import MalformedReply
from qitos.core.history import History, HistoryPolicy
from qitos.core.model import Message, ModelRequest, Reply
from qitos.core.parser import Parser, ReActTextParser
from qitos.core.text import as_text, shorten, without_thinking
from qitos.core.tool import ToolRegistry
from qitos.engine.active import active_options
from qitos.engine.asking import PROMPTS
from qitos.engine.runtime import runtime


def shown(result: Any) -> str:
    """An action's result as a prompt carries it."""
    text, limit = as_text(result), active_options().shown.result
    if len(text) > limit:
        return f"{shorten(text, limit)}\n{PROMPTS.render('cut', limit=limit)}"
    return text or "(empty)"


def _calls_natively(role: str, tools: ToolRegistry) -> bool:
    spec = runtime().models.pick(role).spec
    return bool(tools) and spec is not None and spec.native_tools is True


def protocol(role: str, tools: ToolRegistry) -> str:
    """Tells the model its tools, how to call them, and how to end."""
    name = "native_tools" if _calls_natively(role, tools) else "tools" if tools else "no_tools"
    return PROMPTS.render(name, tools=tools)


def next_decision(
    role: str,
    system: str | None,
    turns: Sequence[Message],
    tools: ToolRegistry,
    parser: Parser | None = None,
    temperature: float | None = None,
) -> tuple[Decision[Any], Message]:
    """Ask the model what to do. Returns its decision, and its turn as history should keep it."""
    parser = parser or ReActTextParser()
    native = _calls_natively(role, tools)
    if isinstance(parser, ReActTextParser):
        system = "\n\n".join(filter(None, [system, protocol(role, tools)]))
    opening = [{"role": "system", "content": system}] if system else []
    request = ModelRequest(
        role,
        _joined([*opening, *turns]),
        tools=[tool.definition for tool in tools] if native else None,
        temperature=temperature,
        stop=("\nObservation:",) if tools and not native else (),
    )

    def read(reply: Reply) -> tuple[Decision[Any], Message]:
        text = without_thinking(reply.text)
        if reply.tool_calls:
            return _native_decision(text, reply.tool_calls)
        if not text:
            raise MalformedReply("It was empty.")
        decision = parser.parse(text)
        if decision.actions:
            # An observation or answer that it made up would make the model doubt the real one.
            text = text.partition("\nObservation:")[0]
            acting = text.partition("\nFinal Answer:")[0]
            with suppress(MalformedReply):  # The label may be a part of an argument.
                if acting != text and parser.parse(acting).actions == decision.actions:
                    text = acting
        return decision, {"role": "assistant", "content": text}

    return runtime().ask_until(request, read, attempts=3)


def _native_decision(text: str, calls: list[dict[str, str]]) -> tuple[Decision[Any], Message]:
    actions = []
    for call in calls:
        try:
            arguments = json.loads(call["arguments"] or "{}")
            if not isinstance(arguments, dict):
                raise ValueError("they are not an object")
            actions.append(Action(call["name"], arguments))
        except ValueError as error:
            actions.append(Action(call["name"], error=f"The arguments are not valid JSON: {error}"))
    # Malformed arguments are kept as {}, since servers refuse any later request that holds them.
    kept = [
        {
            "id": call["id"],
            "type": "function",
            "function": {"name": action.name, "arguments": json.dumps(action.args)},
        }
        for call, action in zip(calls, actions, strict=True)
    ]
    return Decision.act(actions, text or None), {
        "role": "assistant",
        "content": text,
        "tool_calls": kept,
    }


def _joined(messages: Sequence[Message]) -> list[Message]:
    """Many chat templates refuse two user turns in a row."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1]["role"] == message["role"] == "user":
            joined[-1] = _user(f"{joined[-1]['content']}\n\n{message['content']}")
        else:
            joined.append(message)
    return joined


def _user(text: str) -> Message:
    return {"role": "user", "content": text}


class Conversation:
    """One run's turns with its model."""

    def __init__(self, history: History, policy: HistoryPolicy | None) -> None:
        self._history = history
        self._policy = policy
        self._unanswered: list[dict[str, Any]] = []
        self._observed = ""
        self._last: list[str] = []
        self._begun = False

    def turns(self, task: str, prompt: str | None, patch: str | None) -> list[Message]:
        earlier = self._history.retrieve(self._policy)
        answering_tools = bool(earlier) and earlier[-1]["role"] == "tool"
        if prompt is None and not (earlier and self._begun):
            prompt = task
        text = "\n\n".join(filter(None, [self._observed, prompt]))
        if not text and not answering_tools:
            text = PROMPTS.render("go_on")
        self._observed, self._begun = "", True
        if text:
            self._history.append(_user(text))
        return [*earlier, *map(_user, filter(None, [text, patch]))]

    def add(self, instruction: str) -> None:
        """Add this to the next turn. The first turn skips it: the task already includes it."""
        if self._begun:
            self._observed = "\n\n".join(filter(None, [self._observed, instruction]))

    def replied(self, turn: Message) -> None:
        self._history.append(turn)
        self._unanswered = turn.get("tool_calls", [])

    def observe(self, results: Sequence[Any]) -> None:
        texts = [shown(result) for result in results]
        if self._unanswered:
            for call, text in zip(self._unanswered, texts, strict=True):
                self._history.append({"role": "tool", "tool_call_id": call["id"], "content": text})
            self._unanswered = []
        elif texts:
            latest = PROMPTS.render("observation", results=texts, repeated=texts == self._last)
            self._last = texts
            self._observed = "\n".join(filter(None, [self._observed, latest]))
