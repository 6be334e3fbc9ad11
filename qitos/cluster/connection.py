"""Talking to Redis: commands from many threads share one pipeline, and outages are waited out."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import hiredis
from redis import exceptions

from qitos.cluster.address import Address
from qitos.cluster.scripts import DIGESTS, SCRIPTS
from qitos.core.errors import ClusterError

log = logging.getLogger("qitos")
Command = tuple[Any, ...]
Then = Callable[[Any], None]
"""Gets a reply or its error, on the thread that sends all commands. It must not wait."""

_LARGEST_BATCH = 512
_SLICE_BYTES = 256 * 1024


class RedisFull(ClusterError):
    code = "redis_full"


class BlockingConnection:
    """For one thread at a time, which may send commands that block."""

    def __init__(self, address: Address, patience: float, lazily: bool = False) -> None:
        """`patience` is how many seconds of outage to wait through, once it has connected.

        A lazy one connects with its first command, and waits through an outage then too.
        """
        self.address = address
        self._patience = patience
        self._connection: Any = address.client().connection_pool.make_connection()
        self._down_since = time.monotonic() if lazily else None
        self._closed = threading.Event()
        try:
            if not lazily:
                self._connect()
        except (exceptions.RedisError, OSError) as error:
            raise self._explained(error) from None

    def _connect(self) -> None:
        greeting = self._greeting()
        self._connection.send_packed_command([b"".join(map(hiredis.pack_command, greeting))])
        for _ in greeting:
            self._connection.read_response()

    def _greeting(self) -> list[Command]:
        return [("PING",)]

    def call(self, *command: Any) -> Any:
        (reply,) = self.exchange([command])
        if isinstance(reply, Exception):
            raise reply
        return reply

    def exchange(self, commands: Sequence[Command]) -> list[Any]:
        """The reply to each command, or its `ClusterError`."""
        # redis-py's own packing encodes each argument in Python first, at many times the cost.
        packed = b"".join(map(hiredis.pack_command, commands))
        # The timeout is for each slice, so that a slow link is not taken for a dead one.
        slices = [packed[at : at + _SLICE_BYTES] for at in range(0, len(packed), _SLICE_BYTES)]
        while not self._closed.is_set():
            try:
                if self._down_since is not None:
                    self._connect()
                self._connection.send_packed_command(slices)
                replies = [self._read() for _ in commands]
            except (exceptions.RedisError, OSError, ValueError) as error:
                self._connection.disconnect()
                self._wait_out(error)
            else:
                if self._down_since is not None:
                    self._down_since = None
                    self.recovered()
                return replies
        raise ClusterError("The connection to Redis has been closed.")

    def _read(self) -> Any:
        try:
            return self._connection.read_response()
        except exceptions.NoScriptError:
            raise
        except exceptions.ResponseError as error:
            return self._explained(error)

    def _wait_out(self, error: Exception) -> None:
        if self._down_since is None:
            self._down_since = time.monotonic()
            if not self._closed.is_set():
                self.lost()
        refused = isinstance(error, exceptions.AuthenticationError)
        if refused or time.monotonic() - self._down_since > self._patience:
            raise self._explained(error) from None
        self._closed.wait(0.25)

    def lost(self) -> None:
        """Called when an outage begins."""

    def recovered(self) -> None:
        """Called when it ends."""

    def _explained(self, error: Exception) -> ClusterError:
        where = f"Redis at {self.address}"
        if isinstance(error, exceptions.OutOfMemoryError) or "OOM command" in str(error):
            return RedisFull(
                f"{where} is out of memory. Raise its maxmemory or free some, then resume."
            )
        if isinstance(error, exceptions.AuthenticationError):
            return ClusterError(
                f"{where} wants a password, or refused this one. Give redis://:PASSWORD@host:port."
            )
        if isinstance(error, exceptions.ResponseError):
            return ClusterError(f"{where} refused a command: {error}")
        return ClusterError(
            f"Cannot reach {where}: {str(error).rstrip('.')}. Start it, correct --redis "
            "(QITOS_REDIS_URL), or leave that out to use an embedded cluster."
        )

    def give_up(self) -> None:
        """From any thread: end the waiting, and refuse further commands."""
        self._closed.set()

    def close(self) -> None:
        self.give_up()
        self._connection.disconnect()


class Pending:
    """A reply that is on its way."""

    __slots__ = ("_arrived", "_reply", "_then", "command")

    def __init__(self, command: Command, then: Then | None) -> None:
        self.command = command
        self._then = then
        self._arrived = threading.Lock()
        self._arrived.acquire()

    def resolve(self, reply: Any) -> None:
        self._reply = reply
        self._arrived.release()
        if self._then:
            try:
                self._then(reply)
            except Exception:  # The thread must live to send the next command.
                log.exception("A reply from Redis could not be handled.")

    def wait(self, timeout: float = -1) -> Any:
        if not self._arrived.acquire(timeout=timeout):
            raise ClusterError("Redis did not answer in time.")
        if isinstance(self._reply, Exception):
            raise self._reply
        return self._reply


class ScriptConnection(BlockingConnection):
    def _greeting(self) -> list[Command]:
        return [("SCRIPT", "LOAD", script) for script in SCRIPTS.values()]


class _MainConnection(ScriptConnection):
    def lost(self) -> None:
        log.warning("Lost the connection to Redis at %s. Waiting for it.", self.address)

    def recovered(self) -> None:
        log.warning("Redis at %s is back.", self.address)


class Connection:
    """Shared by threads. Commands go out in the order given, so none of them may block."""

    def __init__(self, address: Address, patience: float = 300) -> None:
        self.address = address
        self.patience = patience
        self._socket = _MainConnection(address, patience)
        self._outbox: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()
        self._closing = threading.Lock()
        self._closed = False
        self._pump = threading.Thread(target=self._send_batches, name="qitos-redis", daemon=True)
        self._pump.start()

    def key(self, *parts: str) -> str:
        return ":".join([self.address.prefix, *parts])

    def send(self, *command: Any, then: Then | None = None) -> Pending:
        pending = Pending(command, then)
        with self._closing:
            if not self._closed:
                self._outbox.put(pending)
                return pending
        pending.resolve(ClusterError("The connection to Redis has been closed."))
        return pending

    def call(self, *command: Any) -> Any:
        return self.send(*command).wait()

    def start(self, operation: str, *arguments: Any, then: Then | None = None) -> Pending:
        """Send one of the operations in the `lua` folder."""
        return self.send(*self.script(operation), 0, *arguments, then=then)

    def script(self, operation: str) -> Command:
        return "EVALSHA", DIGESTS[operation], 0, self.address.prefix

    def run(self, operation: str, *arguments: Any) -> Any:
        return self.start(operation, *arguments).wait()

    def run_each(self, operation: str, rows: Sequence[Command]) -> list[Any]:
        """One operation for each row of arguments, in few commands."""
        script = self.script(operation)
        sent = [
            self.send(*script, len(rows[0]), *chain(*rows[at : at + _LARGEST_BATCH]))
            for at in range(0, len(rows), _LARGEST_BATCH)
        ]
        return [reply for pending in sent for reply in pending.wait()]

    def _send_batches(self) -> None:
        while True:
            taken = [self._outbox.get()]
            while len(taken) < _LARGEST_BATCH and not self._outbox.empty():
                taken.append(self._outbox.get())
            batch = [pending for pending in taken if pending is not None]
            try:
                replies = self._socket.exchange([one.command for one in batch]) if batch else []
            except Exception as error:  # Whatever it is, this thread must live to send the next.
                replies = [error] * len(batch)
            for pending, reply in zip(batch, replies, strict=True):
                pending.resolve(reply)
            if taken[-1] is None:
                return self._socket.close()

    def close(self) -> None:
        """Send what is waiting, if Redis takes it promptly."""
        with self._closing:
            if not self._closed:
                self._closed = True
                self._outbox.put(None)
        self._pump.join(2)
        self._socket.give_up()
