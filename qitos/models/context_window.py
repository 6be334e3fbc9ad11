"""Fits a conversation into a model's context window."""

import json
import math
from bisect import bisect_right
from dataclasses import dataclass

from qitos.core.model import Message
from qitos.core.text import shorten
from qitos.core.usage import estimate_tokens
from qitos.models.faults import Fault

_TOKENS_PER_MESSAGE = 4
_DEFAULT_REPLY_TOKENS = 4096
_SHORTEST_CUT = 200
"""Characters. A message cut shorter than this no longer says what it was about."""
_GAP_NOTE = "\n\n[Some earlier turns are left out here, to fit the context window.]"
_OUTPUT_NOTE = "[This output is left out, to fit the context window. Call again if you need it.]"
_IMAGE_NOTE = "\n{} is left out, to fit the context window."
_OBSERVATION = "Observation: "


@dataclass(slots=True)
class Prompt:
    messages: list[Message]
    tokens: int
    """Our estimate, tool definitions included."""
    max_tokens: int | None
    shortened: bool = False
    squeezed: bool = False
    """Whether `max_tokens` is less than was asked for."""

    @property
    def text_tokens(self) -> int:
        return self.tokens - _image_tokens(self.messages)

    @staticmethod
    def of(messages: list[Message], tools: object, max_tokens: int | None) -> "Prompt":
        fixed = estimate_tokens(json.dumps(tools)) if tools else 0
        return Prompt(messages, _tokens(messages) + fixed, max_tokens)


@dataclass(frozen=True)
class ContextWindow:
    size: int | None = None
    density: float = 1
    """The model's tokens for each token that we estimate."""

    def fit(self, prompt: Prompt) -> Prompt | None:
        """`prompt` with room left for a reply, or None if it cannot be made that small."""
        if self.size is None:
            return prompt
        for_reply = min(prompt.max_tokens or _DEFAULT_REPLY_TOKENS, self.size // 4)
        room = int((self.size - for_reply) / self.density)
        messages, tokens = prompt.messages, prompt.tokens
        if tokens > room:
            fixed = tokens - _tokens(messages)
            for make_smaller in (_drop_old_output, _drop_middle, _drop_images, _cut_longest):
                if _tokens(messages) > room - fixed:
                    messages = make_smaller(messages, room - fixed)
            tokens = _tokens(messages) + fixed
        if tokens > room:
            return None
        # vLLM refuses a request whose prompt and max_tokens together pass the window.
        left = max(int(self.size - tokens * self.density), 1)
        max_tokens = prompt.max_tokens and min(prompt.max_tokens, left)
        return Prompt(
            messages, tokens, max_tokens, prompt.tokens > room, max_tokens != prompt.max_tokens
        )

    def after_overflow(self, sent: Prompt, fault: Fault) -> "ContextWindow":
        """A window clearly smaller than what was sent, so that no request is repeated."""
        density = max(self.density, 1.05 * (fault.prompt_tokens or 0) / sent.tokens)
        asked = sent.tokens * density + (sent.max_tokens or 0)
        if fault.window and fault.window < 0.9 * asked:
            return ContextWindow(fault.window, density)
        return ContextWindow(int(0.7 * min(asked, fault.window or asked)), density)


def _tokens(messages: list[Message]) -> int:
    return sum(
        _TOKENS_PER_MESSAGE
        + estimate_tokens(message["content"])
        + (estimate_tokens(json.dumps(message["tool_calls"])) if "tool_calls" in message else 0)
        + (_image_tokens([message]) if "images" in message else 0)
        for message in messages
    )


def _image_tokens(messages: list[Message]) -> int:
    return sum(image.tokens for message in messages for image in message.get("images", ()))


def _without_output(message: Message) -> Message:
    if message["role"] == "tool":
        note = _OUTPUT_NOTE
    elif message["role"] == "user" and message["content"].startswith(_OBSERVATION):
        note = _OBSERVATION + _OUTPUT_NOTE
    else:
        return message
    if message.get("images"):
        return message | {"content": note, "images": []}
    return message | {"content": min(message["content"], note, key=len)}


def _drop_old_output(messages: list[Message], room: int) -> list[Message]:
    """Leave out the oldest results of tools, but none that the model has yet to see.

    They go a quarter of the room at a time. The next requests then begin as this one does, and
    the server's prompt cache still serves them.
    """
    step = max(room // 4, 1)
    to_free = math.ceil((_tokens(messages) - room) / step) * step
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    kept = list(messages)
    for at in range(replies[0], replies[-1]) if replies else ():
        if to_free > 0:
            kept[at] = _without_output(messages[at])
            to_free -= _tokens([messages[at]]) - _tokens([kept[at]])
    return kept


def _drop_middle(messages: list[Message], room: int) -> list[Message]:
    """Drop the oldest turns. A turn is an assistant's message with all that answers it."""
    roles = [message["role"] for message in messages]
    task = roles.index("user") if "user" in roles else 0
    starts = [index for index in range(task + 1, len(roles)) if roles[index] == "assistant"]
    if len(starts) < 2:
        return messages
    head = messages[: starts[0]]
    head[task] = head[task] | {"content": head[task]["content"] + _GAP_NOTE}
    keep_from = starts.pop()
    used = _tokens(head) + _tokens(messages[keep_from:])
    for start in reversed(starts[1:]):
        used += _tokens(messages[start:keep_from])
        if used > room:
            break
        keep_from = start
    return head + messages[keep_from:]


def _drop_images(messages: list[Message], room: int) -> list[Message]:
    """Drop the oldest images, until the text has the room that it needs, or else half of it."""
    held = _image_tokens(messages)
    excess = held - max(room - (_tokens(messages) - held), room // 2)
    kept = []
    for message in messages:
        while excess > 0 and message.get("images"):
            oldest, *others = message["images"]
            content = message["content"] + _IMAGE_NOTE.format(oldest.label)
            message = message | {"content": content, "images": others}
            excess -= oldest.tokens
        kept.append(message)
    return kept


def _cut_longest(messages: list[Message], room: int) -> list[Message]:
    """Cut the middle out of the longest messages, down to the greatest length that fits."""

    def cut_to(length: int) -> list[Message]:
        return [
            message
            | {"content": min(message["content"], shorten(message["content"], length), key=len)}
            for message in messages
        ]

    lengths = range(_SHORTEST_CUT, max(len(message["content"]) for message in messages))
    fitting = bisect_right(lengths, room, key=lambda length: _tokens(cut_to(length)))
    return cut_to(lengths[fitting - 1]) if fitting else messages
