"""The conversation of one run with its model."""

from dataclasses import dataclass

from qitos.core.model import Message

_WORTH_CACHING = 12


@dataclass(frozen=True)
class HistoryPolicy:
    max_messages: int = 24
    """How many earlier messages a prompt may carry."""


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []

    def append(self, message: Message) -> None:
        self.messages.append(message)

    def reset(self) -> None:
        self.messages.clear()

    def retrieve(self, policy: HistoryPolicy | None = None) -> list[Message]:
        """The first message, which states the task, and whole recent turns that fit."""
        limit = policy.max_messages if policy else len(self.messages)
        if len(self.messages) <= limit:
            return list(self.messages)
        turns = [at for at, message in enumerate(self.messages) if message["role"] == "assistant"]
        starts = [at for at in turns if at > len(self.messages) - limit]
        if limit >= _WORTH_CACHING:
            # A window that slid by every turn would never begin as it did before, and so defeat
            # the provider's prompt cache. It moves by half its length at a time.
            step = limit // 2
            earliest = ((len(self.messages) - limit) // step + 1) * step
            starts = [at for at in starts if at >= earliest] or starts
        if not starts and self.messages and self.messages[-1]["role"] == "tool":
            starts = turns[-1:]  # Results that the model has yet to see are never dropped.
        if not starts:
            return self.messages[:1] if limit > 0 else []
        return [self.messages[0], *self.messages[starts[0] :]]
