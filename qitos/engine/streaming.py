"""Open calls, and their replies as they are written. None of this is journaled."""

from typing import NamedTuple, Protocol

from qitos.core import clock


class Piece(NamedTuple):
    call: str
    """The key of the call, whose entry will hold the whole reply."""
    role: str
    text: str
    first: bool
    """It begins the reply. Any earlier pieces of this call are from a request that failed."""
    at: float


class OpenCall(NamedTuple):
    key: str
    kind: str
    """That of its entry: `call`, `tool` or `record`."""
    name: str
    process: str
    started: float


class Audience(Protocol):
    """Only `is_watching` may wait, and not for long."""

    def begin(self, call: OpenCall) -> None: ...

    def end(self, call: OpenCall) -> None: ...

    def publish(self, piece: Piece) -> None: ...

    def is_watching(self) -> bool:
        """Whether someone wants the pieces of a run that was not asked to stream."""


class PieceWriter:
    """The `Listener` of one call."""

    def __init__(self, audience: Audience, call: str, role: str) -> None:
        self._publish, self._call, self._role = audience.publish, call, role
        self.written = False

    def write(self, text: str) -> None:
        if text:
            self._publish(Piece(self._call, self._role, text, not self.written, clock.now()))
            self.written = True

    def restart(self) -> None:
        if self.written:
            self._publish(Piece(self._call, self._role, "", True, clock.now()))
            self.written = False
