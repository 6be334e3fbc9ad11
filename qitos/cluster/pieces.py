"""A run's open calls, and the pieces of their replies in a short stream that soon expires."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from qitos.cluster.connection import Connection
from qitos.core import jsontext
from qitos.core.errors import ClusterError
from qitos.engine.streaming import OpenCall, Piece

_MOST_KEPT = 100_000
_KEPT_SECONDS = 300
_OPEN_SECONDS = 24 * 3600
"""For the calls of a process that has died."""
_SHOWN = 20_000
"""Characters from the end of an open reply."""
WATCH_SECONDS = 30
"""How long one look at a run makes it stream."""
_PATIENCE = 2
"""Seconds. A reader gives up in an outage, and catches up with its next read."""


class PieceStream:
    """Any process writes to it. Each reader needs an object of its own."""

    def __init__(self, connection: Connection, run_id: str, nonce: str) -> None:
        self._connection = connection
        self._key = connection.key("run", run_id, "pieces", nonce)
        self._open = f"{self._key}:open"
        self._last = b"0"
        self._begun: set[str] = set()

    def begin(self, call: OpenCall) -> None:
        self._connection.start("begin_call", self._open, jsontext.dumps(call), _OPEN_SECONDS)

    def end(self, call: OpenCall) -> None:
        self._connection.send("SREM", self._open, jsontext.dumps(call))

    def open_calls(self) -> list[OpenCall]:
        found = self._connection.send("SMEMBERS", self._open).wait(_PATIENCE)
        return [OpenCall(*jsontext.loads(one)) for one in found]

    def publish(self, piece: Piece) -> None:
        given = jsontext.dumps(piece), _MOST_KEPT, _KEPT_SECONDS
        self._connection.start("publish", self._key, *given)

    def watch(self) -> None:
        """Have the calls that begin from now on stream."""
        self._connection.send("SET", f"{self._key}:watched", 1, "EX", WATCH_SECONDS)

    def is_watching(self) -> bool:
        with suppress(ClusterError):  # No call waits long for this.
            return bool(self._connection.send("EXISTS", f"{self._key}:watched").wait(0.25))
        return False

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


class Watcher:
    """Follows a run's open calls, which makes it stream. Threads may share one."""

    def __init__(self, stream: PieceStream) -> None:
        self._stream, self._lock = stream, threading.Lock()
        self._parts: dict[str, list[str]] = {}

    def open_calls(self) -> list[dict[str, Any]]:
        """Each one's fields, and the `text` that it has written so far."""
        with self._lock, suppress(ClusterError):  # Whoever needs Redis reports its absence.
            self._stream.watch()
            for piece in self._stream.read():
                if piece.text:
                    self._parts.setdefault(piece.call, []).append(piece.text)
                else:
                    self._parts.pop(piece.call, None)
            calls = self._stream.open_calls()  # Second, so any call that it lacks has ended.
            texts = {one.key: "".join(self._parts.get(one.key, ()))[-_SHOWN:] for one in calls}
            self._parts = {key: [text] for key, text in texts.items()}
            return [one._asdict() | {"text": texts[one.key]} for one in calls]
        return []
