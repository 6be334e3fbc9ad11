"""Replies as they are written. The pieces pass to the run's readers, and are never journaled."""

from collections.abc import Callable
from typing import NamedTuple

from qitos.core import clock


class Piece(NamedTuple):
    call: str
    """The key of the call, whose entry will hold the whole reply."""
    role: str
    text: str
    first: bool
    """It begins the reply. Any earlier pieces of this call are from a request that failed."""
    at: float


Publish = Callable[[Piece], None]
"""It must not wait."""


class PieceWriter:
    """The `Listener` of one call."""

    def __init__(self, publish: Publish, call: str, role: str) -> None:
        self._publish, self._call, self._role = publish, call, role
        self.written = False

    def write(self, text: str) -> None:
        if text:
            self._publish(Piece(self._call, self._role, text, not self.written, clock.now()))
            self.written = True

    def restart(self) -> None:
        if self.written:
            self._publish(Piece(self._call, self._role, "", True, clock.now()))
            self.written = False
