"""Asking a model for an agent's next step: the request, native or in text, and its reply."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from qitos.core.decision import Action, Decision
from qitos.core.errors import MalformedReply
from qitos.core.messages import Message, Part, ToolCall, images_in, message_of, normal
from qitos.core.model import ModelRequest, Reply
from qitos.core.parser import Parser, ReActTextParser
from qitos.core.text import without_thinking
from qitos.core.tool import ToolRegistry
from qitos.engine import events, keys
from qitos.engine.asking import PROMPTS, ask_until
from qitos.engine.runtime import activated, runtime
from qitos.engine.tool_calls import Offer, action_of, in_text, sendable

PROTOCOL = "<qitos:protocol>"
"""In a system prompt, the place for how to call tools and how to end, which depends on the mode."""
ANSWER_LABEL = re.compile(r"^[*_# \t]*final answer[*_]*:(?:[*_]{2}(?=\s))?", re.I | re.M)
_OBSERVATION = "\nObservation:"
_REACT_START = re.compile(r"[*_#\s]*(?:thought|action)[*_]*:", re.I)


def next_decision(
    role: str,
    system: str | None,
    turns: Sequence[Message],
    tools: ToolRegistry,
    parser: Parser | None = None,
    temperature: float | None = None,
) -> tuple[Decision[Any], Message]:
    """Ask the model what to do. Returns its decision, and its turn as history should keep it."""
    current, offer, parser = runtime(), Offer(tools), parser or ReActTextParser()
    # An agent with a reply format or a parser of its own relies on text, and `auto` leaves it so.
    is_ours = type(parser) is ReActTextParser or PROTOCOL in (system or "")
    if isinstance(parser, ReActTextParser):
        system = "\n\n".join(filter(None, [system, PROTOCOL]))
    model = current.models.pick(role)
    setting = model.spec.native_tools if model.spec else False
    if setting == "auto" and not (is_ours and model.takes_tools):
        setting = False

    def request(natively: bool) -> ModelRequest:
        with activated(current):  # For its prompts: a model asks for text on a thread of its own.
            how = "native_tools" if natively else "tools" if tools else "no_tools"
            taught = system and system.replace(PROTOCOL, PROMPTS.render(how, tools=offer.in_text()))
            opening = [{"role": "system", "content": taught}] if taught else []
            said = list(map(normal, turns))
            messages = _joined([*opening, *(said if natively else in_text(said))])
            asked = ModelRequest(role, messages, temperature=temperature)
        if not natively:
            return replace(asked, stop=(_OBSERVATION,) if tools else ())
        return replace(asked, tools=offer.natively(), without_tools=lambda: request(False))

    def read(reply: Reply) -> tuple[Decision[Any], Message]:
        text, attempt = without_thinking(reply.text), next(attempts)
        calls = [ToolCall(one["id"], one["name"], one["arguments"]) for one in reply.tool_calls]
        if calls:
            current.has_called = True
            decision: Decision[Any] = Decision.act(list(map(action_of, calls)), text or None)
        elif not text:
            raise MalformedReply("It was empty.")
        elif not tools or reply.without_tools:
            decision, text = _written(text, parser)
        elif current.has_called and not calls_run_next(attempt):  # Earlier releases ran them.
            decision = _report(text, parser)
        else:
            decision, text = _written(_as_if_stopped(text, parser), parser)
        for action in decision.actions:
            if isinstance(action, Action):
                action.name = offer.own_name(action.name)
        kept: list[Part | str] = [*filter(None, [reply.reasoning]), text, *map(sendable, calls)]
        return decision, message_of("assistant", *kept)

    attempts = count(1)
    return ask_until(current, model, request(bool(tools)), read, 3, setting)


def calls_run_next(attempt: int | None = None) -> list[str]:
    """The calls that a stored run made after this reply. Its replay must read the reply so.

    An `attempt` that was asked for again led to none.
    """
    current, calls = runtime(), []
    asked = keys.child(current.path, current.calls)
    if attempt and keys.child(asked, attempt + 1) in current.standing:
        return []
    for number in count(current.calls + 1):
        done = current.standing.get(keys.child(current.path, number))
        entry = current.session.journal.get(done[1]) if done else None
        if not (entry and isinstance(entry.event, events.Tool)):
            break
        calls.append(entry.event.call)
    return calls


def _written(text: str, parser: Parser) -> tuple[Decision[Any], str]:
    """What a reply in text decides, and the part of it to keep."""
    decision = parser.parse(text)
    if decision.actions:
        # An observation or answer that it made up would make the model doubt the real one.
        text = text.partition(_OBSERVATION)[0]
        acting = text.partition("\nFinal Answer:")[0]
        with suppress(MalformedReply):  # The label may be a part of an argument.
            if acting != text and parser.parse(acting).actions == decision.actions:
                text = acting
    return decision, text


def _as_if_stopped(text: str, parser: Parser) -> str:
    """A request with native tools has no stop string, so a written call may run on past its end."""
    head, found, _ = text.partition(_OBSERVATION)
    if found and head.count("```") % 2 == 0:  # In code, or in an argument, the word is only data.
        with suppress(MalformedReply):
            actions = parser.parse(head).actions
            if actions and not any(getattr(action, "error", None) for action in actions):
                return head
    return text


def _report(text: str, parser: Parser) -> Decision[Any]:
    """A model that calls tools natively only quotes the calls and the code in its text."""
    decision = parser.parse(text)
    if decision.mode == "final":
        return decision
    if _REACT_START.match(text):
        if not decision.actions:
            return decision
        if not all(getattr(action, "error", None) for action in decision.actions):
            raise MalformedReply(PROMPTS.render("written_call"))
    return Decision.final(ANSWER_LABEL.split(text, maxsplit=1)[-1].strip())


def _joined(messages: Sequence[Message]) -> list[Message]:
    """Many chat templates refuse two user turns in a row."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1]["role"] == message["role"] == "user":
            both = joined.pop(), message
            pictures = images_in([one.get("images") for one in both])
            message = message_of("user", *(one["content"] for one in both), *pictures)
        joined.append(message)
    return joined
