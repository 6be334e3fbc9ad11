"""The one stream on which a process hears from the workers of all its runs."""

import threading
from collections.abc import Callable

from qitos.cluster.connection import BlockingConnection, Connection
from qitos.core.errors import ClusterError, UsageError
from qitos.engine.journal import Entry

Receive = Callable[[str, Entry | UsageError], None]
"""Takes a run id and an entry, or the refusal of an entry from a newer qitos."""


class Inbox:
    def __init__(self, connection: Connection, driver: str, receive: Receive) -> None:
        self._connection = connection
        self._key = connection.key("inbox", driver)
        self._receive = receive
        self._listener = BlockingConnection(connection.address, float("inf"))
        self._closed = threading.Event()
        threading.Thread(target=self._listen, name="qitos-inbox", daemon=True).start()

    @property
    def failovers(self) -> int:
        """Grows when Redis may have lost what this process has written or heard."""
        return self._connection.failovers + self._listener.failovers

    def _listen(self) -> None:
        last, failovers = b"0", 0
        while not self._closed.is_set():
            try:
                reply = self._listener.call(
                    "XREAD", "COUNT", 256, "BLOCK", 1000, "STREAMS", self._key, last
                )
            except ClusterError:
                self._closed.wait(1)  # The runs meet the same error, and report it.
                continue
            if failovers != self._listener.failovers:
                # Ids come from Redis's clock, which may be behind the old primary's. Read it all.
                last, failovers = b"0", self._listener.failovers
                continue
            for message, (_, run_id, _, entry) in reply[0][1] if reply else ():
                last = message
                try:
                    self._receive(run_id.decode(), Entry.decode(entry))
                except UsageError as refusal:
                    self._receive(run_id.decode(), refusal)
            if reply:
                self._connection.send("XDEL", self._key, *(message for message, _ in reply[0][1]))
        self._listener.close()

    def close(self) -> None:
        self._closed.set()
        self._listener.give_up()
        self._connection.send("DEL", self._key)
