"""One run's turns with its model: the task, the replies, and what their actions returned."""

from collections.abc import Sequence
from typing import Any

from qitos.core.history import History, HistoryPolicy
from qitos.core.messages import Message, ToolResult, images_in, message_of
from qitos.core.text import as_text, shorten
from qitos.engine import events
from qitos.engine.active import active_options
from qitos.engine.asking import PROMPTS
from qitos.engine.pictures import given_pictures
from qitos.engine.runtime import runtime
from qitos.engine.tool_calls import observation

_COSTLY_CHANGES = 5
"""A system prompt that has changed this often holds state, and is not just one of a few phases."""


def shown(result: Any) -> str:
    """An action's result as a prompt carries it."""
    text, limit = as_text(result), active_options().shown.result
    if len(text) > limit:
        return f"{shorten(text, limit)}\n{PROMPTS.render('cut', limit=limit)}"
    return text or "(empty)"


def answers_to(turn: Message, results: Sequence[Any], repeated: bool = False) -> list[Message]:
    """The results of the model's `turn`, with their pictures, in the form that it called in."""
    if calls := turn.get("tool_calls"):
        return [
            message_of("tool", ToolResult(call["id"], shown(result)), *images_in(result))
            for call, result in zip(calls, results, strict=True)
        ]
    each = [message_of("user", shown(result), *images_in(result)) for result in results]
    return [observation(each, repeated)] if each else []


class Conversation:
    """It only grows at its end, so that a provider's prompt cache holds all that came before."""

    def __init__(self, history: History, policy: HistoryPolicy | None) -> None:
        self._history = history
        self._policy = policy
        self._unanswered: Message = {}
        self._observed: list[Message] = []
        self._last: list[Any] = []
        self._system: str | None = None
        self._changes = 0
        self._begun = False

    def turns(self, task: str, prompt: str | None, patch: str | None) -> list[Message]:
        earlier = self._history.retrieve(self._policy)
        answering_tools = bool(earlier) and earlier[-1]["role"] == "tool"
        opens = not (earlier and self._begun)
        if prompt is None and opens:
            prompt = task
        said = [*(one["content"] for one in self._observed), prompt or ""]
        seen = images_in([one.get("images") for one in self._observed])
        new = message_of("user", *(given_pictures() if opens else ()), *said, *seen)
        if not new["content"] and not answering_tools:
            new["content"] = PROMPTS.render("go_on")
        self._observed, self._begun = [], True
        if new["content"]:
            self._history.append(new)
        return [
            *earlier,
            *(one for one in (new, message_of("user", patch or "")) if one["content"]),
        ]

    def watch_system(self, role: str, system: str | None) -> None:
        """Warn of a system prompt that keeps changing. Only its author can move what it says."""
        self._changes += self._begun and system != self._system
        self._system = system
        if self._changes == _COSTLY_CHANGES and runtime().models.pick(role).spec:
            message = (
                f"The system prompt of {role} keeps changing, so no prompt cache can serve its "
                "conversation. Say what changes in prepare() instead."
            )
            runtime().warn_once(events.Warned(role=role, message=message))

    def add(self, instruction: str) -> None:
        """Add this to the next turn. The first turn skips it: the task already includes it."""
        if self._begun:
            self._observed.append(message_of("user", instruction))

    def replied(self, turn: Message) -> None:
        self._history.append(turn)
        self._unanswered = turn

    def observe(self, results: Sequence[Any]) -> None:
        texts = [(shown(result), *images_in(result)) for result in results]
        for answer in answers_to(self._unanswered, results, repeated=texts == self._last):
            if answer["role"] == "tool":
                self._history.append(answer)
            else:
                self._observed.append(answer)
        self._unanswered, self._last = {}, texts or self._last
