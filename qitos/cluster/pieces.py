"""The pieces of a run's replies, in a Redis stream that is short and soon expires."""

from collections.abc import Iterable, Iterator

from qitos.cluster.connection import Connection
from qitos.core import jsontext
from qitos.engine.streaming import Piece

_MOST_KEPT = 100_000
_KEPT_SECONDS = 300
_PATIENCE = 2
"""Seconds. A reader gives up in an outage, and catches up with its next read."""


class PieceStream:
    """Any process writes to it. Each reader needs an object of its own."""

    def __init__(self, connection: Connection, run_id: str, nonce: str) -> None:
        self._connection = connection
        self._key = connection.key("run", run_id, "pieces", nonce)
        self._last = b"0"
        self._begun: set[str] = set()

    def publish(self, piece: Piece) -> None:
        given = jsontext.dumps(piece), _MOST_KEPT, _KEPT_SECONDS
        self._connection.start("publish", self._key, *given)

    def read(self) -> list[Piece]:
        """Those since the last read. A piece without text says that its call starts again."""
        found = self._connection.send("XRANGE", self._key, b"(" + self._last, "+").wait(_PATIENCE)
        self._last = found[-1][0] if found else self._last
        return list(self._with_restarts(Piece(*jsontext.loads(one[1])) for _, one in found))

    def _with_restarts(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        # Worked out here, since a worker that takes a job over cannot know what the last one sent.
        for piece in pieces:
            if piece.first and piece.call in self._begun:
                self._begun.remove(piece.call)
                yield piece._replace(text="")
            if piece.text:
                self._begun.add(piece.call)
                yield piece
