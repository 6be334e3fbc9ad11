"""A model that answers from a script, by role."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qitos.core.errors import QitosError
from qitos.core.model import CallControl, Model, ModelRequest, Reply, estimated_usage
from qitos.core.usage import estimate_tokens


class ScriptError(QitosError):
    """A run asked for a reply that its script does not have."""

    code = "script"
    ends_run = True


@dataclass(frozen=True)
class Delayed:
    """A script item that answers with `item` after `seconds`."""

    seconds: float
    item: Any


def as_reply(item: Any, request: ModelRequest) -> Reply:
    """The reply that a text, dict or `Reply` stands for. An exception is raised."""
    if isinstance(item, BaseException):
        raise item
    if isinstance(item, Reply):
        return item
    if not isinstance(item, str | dict):
        raise ScriptError(
            f"The script answers the role {request.role!r} with {type(item).__name__}. "
            "Use a text, a dict, a Reply, an exception or a function of the request."
        )
    text = item if isinstance(item, str) else json.dumps(item)
    return Reply(text, estimated_usage(request, text))


class ScriptedModel(Model):
    """A model that answers by role, from a script such as `{"plan": ["a", "b"], "*": reply_to}`.

    A role is looked up exactly, then by its dotted prefixes, then as `*`. A list is used up in
    order, and anything else answers every time. An item is a text, a dict (sent as JSON), a
    `Reply`, an exception to raise, a `Delayed`, or a function from the request to any of these.
    """

    sees = takes_tools = True

    def __init__(self, script: Mapping[str, Any]) -> None:
        self._script = dict(script)
        self._used = dict.fromkeys(script, 0)
        self._requests: list[ModelRequest] = []
        self._lock = threading.Lock()

    @property
    def requests(self) -> list[ModelRequest]:
        """Every request so far, in order of arrival."""
        with self._lock:
            return list(self._requests)

    def requests_for(self, role: str) -> list[ModelRequest]:
        """The requests of a role, or of all roles under a dotted prefix."""
        return [request for request in self.requests if role in role_keys(request.role)]

    def assert_used_up(self) -> None:
        """Fail if a list in the script still holds replies."""
        with self._lock:
            left = {
                role: len(replies) - self._used[role]
                for role, replies in self._script.items()
                if isinstance(replies, list | tuple) and self._used[role] < len(replies)
            }
        if left:
            raise AssertionError(f"Scripted replies were never asked for, by role: {left}")

    def next_item(self, request: ModelRequest) -> Any:
        """Record `request` and take its item from the script, without acting on the item."""
        key = next((key for key in role_keys(request.role) if key in self._script), None)
        with self._lock:
            self._requests.append(request)
            if key is None:
                raise ScriptError(
                    f"The script has no reply for the role {request.role!r}. "
                    f"It has: {', '.join(self._script) or 'nothing'}."
                )
            replies, index = self._script[key], self._used[key]
            self._used[key] += 1
        if not isinstance(replies, list | tuple):
            return replies
        if index >= len(replies):
            raise ScriptError(
                f"The script has run out for the role {request.role!r}: this is request "
                f"{index + 1}, and {key!r} lists {len(replies)}."
            )
        return replies[index]

    def complete(self, request: ModelRequest, control: CallControl) -> Reply:
        gate, announced, used = control.gate, estimate_tokens(request.text), 0
        ticket = gate.acquire(announced, control.cancel) if gate else ""
        try:
            control.cancel.check()
            control.before_send()
            item = self.next_item(request)
            while callable(item) or isinstance(item, Delayed):
                if isinstance(item, Delayed):
                    control.cancel.sleep(item.seconds)
                    item = item.item
                else:
                    item = item(request)
            control.cancel.check()
            reply = as_reply(item, request)
            used = reply.usage.tokens
            return reply
        finally:
            if gate:
                gate.release(ticket, used - announced)


def role_keys(role: str) -> list[str]:
    """The script keys that match a role, most specific first."""
    parts = role.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)] + ["*"]
