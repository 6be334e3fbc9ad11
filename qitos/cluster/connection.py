"""Talking to Redis: commands from many threads share one pipeline, and outages are waited out."""

import logging
import math
import queue
import re
import threading
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import hiredis
from redis import exceptions

from qitos.cluster.address import Address
from qitos.cluster.scripts import DIGESTS, SCRIPTS
from qitos.cluster.sentinel import SentinelRefused
from qitos.core.errors import ClusterError, UsageError
from qitos.core.resources import shortage

log = logging.getLogger("qitos")
Command = tuple[Any, ...]
Then = Callable[[Any], None]
"""Gets a reply or its error, on the thread that sends all commands. It must not wait."""

_LARGEST_BATCH = 512
_SLICE_BYTES = 256 * 1024
_RETRY_SECONDS = 0.25
_PROBE_SECONDS = 1
_REPLICA = "is a replica, not the primary. Give the primary's address, or a redis+sentinel:// URL."
_UNAVAILABLE = {
    "READONLY": _REPLICA,
    "MASTERDOWN": _REPLICA,
    "UNBLOCKED": _REPLICA,
    "LOADING": "is still loading its data.",
    "NOREPLICAS": "takes no writes, since it has fewer replicas than its min-replicas-to-write.",
    "MISCONF": "takes no writes, since it cannot save its data. Its disk may be full: see its log.",
    "BUSY": "is busy with a script that has not ended.",
    "NOSCRIPT": "has lost its scripts.",
}
"""The refusals that count as an outage. A refused command has changed nothing."""


class _NotYet(ClusterError):
    """Redis refuses this command for now, and takes others."""


class RedisFull(_NotYet):
    code = "redis_full"

    @staticmethod
    def at(address: Address) -> "RedisFull":
        return RedisFull(f"Redis at {address} is out of memory. Raise its maxmemory or free some.")


def _code(error: Exception) -> str | None:
    """Redis 6 wraps the error of a command in that of its script."""
    wrapped = re.search(r"@user_script: ?\d+: -([A-Z]+) ", str(error))
    return wrapped[1] if wrapped else getattr(error, "status_code", None)


class BlockingConnection:
    """For one thread at a time, which may send commands that block."""

    _scripts: Sequence[str] = (SCRIPTS["probe"],)

    def __init__(self, address: Address, patience: float, lazily: bool = False) -> None:
        """`patience` is how many seconds of outage to wait through, once it has connected.

        A lazy one connects with its first command, and waits through an outage then too.
        """
        self.address = address
        self.failovers = 0
        """How often it has found another primary, or a restarted one. Either may lack writes."""
        self.refusal: str | None = None
        """During an outage, its latest cause, if Redis gave one."""
        self._patience = patience
        self._sentinels = address.sentinels()
        try:
            self._connection: Any = address.client().connection_pool.make_connection()
        except TypeError as error:
            raise UsageError(f"Check the options after ? in the Redis URL: {error}.") from None
        self._probe: Command = ("EVALSHA", DIGESTS["probe"], 0, address.prefix, 0)
        self._probe_due = math.inf
        self._primary: bytes | None = None
        self._down_since = time.monotonic() if lazily else None
        self._closed = threading.Event()
        try:
            if not lazily:
                self._connect()
        except (exceptions.RedisError, OSError) as error:
            self.close()
            raise self._explained(error) from None

    def _connect(self) -> None:
        self._connection.disconnect()
        self._connection.connect()
        probing = not self.address.in_process
        self._send(
            [("SCRIPT", "LOAD", script) for script in self._scripts] + [self._probe] * probing
        )
        for _ in self._scripts:
            self._connection.read_response()
        if probing:
            self._read_probe(connecting=True)

    def _read_probe(self, connecting: bool = False) -> None:
        """A replica answers reads without complaint, so each connection has to ask."""
        room, primary = self._connection.read_response()
        # A server that refuses INFO has no id, and may be another after each connect.
        if self._primary is not None and (primary != self._primary or (connecting and not primary)):
            self.failovers += 1
        self._primary, self._probe_due = primary, time.monotonic() + _PROBE_SECONDS
        self.found_room(room.decode())

    def _is_on_replaced_primary(self) -> bool:
        named = self._sentinels and self._sentinels.primary
        return bool(named) and named != (self._connection.host, self._connection.port)

    def call(self, *command: Any) -> Any:
        (reply,) = self.exchange([command])
        if isinstance(reply, Exception):
            raise reply
        return reply

    def exchange(self, commands: Sequence[Command]) -> list[Any]:
        """The reply to each command, or its `ClusterError`.

        After an outage, the commands from the first that has no reply are sent again.
        """
        replies: list[Any] = []
        while not self._closed.is_set():
            try:
                if self._down_since is not None or self._is_on_replaced_primary():
                    self._connect()
                probing = time.monotonic() > self._probe_due
                self._send([*[self._probe] * probing, *commands[len(replies) :]])
                if probing:
                    self._read_probe()
                while len(replies) < len(commands):
                    replies.append(self._read())
            except (exceptions.RedisError, OSError, ValueError) as error:
                self._connection.disconnect()
                self._wait_out(error)
            else:
                if self._down_since is not None:
                    self._down_since = self.refusal = None
                    self.recovered()
                return replies
        raise ClusterError("The connection to Redis has been closed.")

    def _send(self, commands: Sequence[Command]) -> None:
        # redis-py's own packing encodes each argument in Python first, at many times the cost.
        packed = b"".join(map(hiredis.pack_command, commands))
        # The timeout is for each slice, so that a slow link is not taken for a dead one.
        slices = [packed[at : at + _SLICE_BYTES] for at in range(0, len(packed), _SLICE_BYTES)]
        self._connection.send_packed_command(slices)

    def _read(self) -> Any:
        try:
            return self._connection.read_response()
        except exceptions.ResponseError as error:
            if _code(error) in _UNAVAILABLE:
                raise
            return self._explained(error)

    def _wait_out(self, error: Exception) -> None:
        self.refusal = _UNAVAILABLE.get(_code(error) or "")
        if self._down_since is None:
            self._down_since = time.monotonic()
            if not self._closed.is_set():
                self.lost(self.refusal)
        refused = isinstance(error, exceptions.AuthenticationError)
        if refused or time.monotonic() - self._down_since > self._patience:
            raise self._explained(error) from None
        self._closed.wait(_RETRY_SECONDS)

    def lost(self, cause: str | None) -> None:
        """Called when an outage begins, with its cause if Redis gave one."""

    def recovered(self) -> None:
        """Called when it ends."""

    def found_room(self, room: str) -> None:
        """Called about once a second, with the answer of `room` in `lua/server.lua`."""

    def _explained(self, error: Exception) -> ClusterError:
        where, code = f"Redis at {self.address}", _code(error)
        if short := shortage(error):
            return ClusterError(str(short))
        if code == "OOM":
            return RedisFull.at(self.address)
        if code == "TRYAGAIN":
            return _NotYet(f"{where} has just failed over, and may yet get this run back.")
        if code in _UNAVAILABLE:
            return ClusterError(f"{where} {_UNAVAILABLE[code]}")
        if isinstance(error, SentinelRefused):
            return ClusterError(
                f"The sentinels of {where} want a password, or refused this one. "
                "Add ?sentinel_password=PASSWORD to the URL."
            )
        if isinstance(error, exceptions.AuthenticationError):
            form = "redis+sentinel" if self._sentinels else "redis"
            return ClusterError(
                f"{where} wants a password, or refused this one. Give {form}://:PASSWORD@host:port."
            )
        if re.match("unknown command .(SCRIPT|SELECT)", str(error)):
            return ClusterError(
                f"{where} is a sentinel, or lacks commands that qitos needs. "
                "For a sentinel, give redis+sentinel://host:26379/service."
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
    _scripts = tuple(SCRIPTS.values())


class _MainConnection(ScriptConnection):
    overfull_since = math.inf
    _last_full = -math.inf

    def lost(self, cause: str | None) -> None:
        if cause:
            log.warning("Waiting for Redis at %s, which %s.", self.address, cause.split(".")[0])
        else:
            log.warning("Lost the connection to Redis at %s. Waiting for it.", self.address)

    def recovered(self) -> None:
        log.warning("Redis at %s is back.", self.address)

    def found_room(self, room: str) -> None:
        now = time.monotonic()
        self.overfull_since = min(self.overfull_since, now) if room == "overfull" else math.inf
        if room != "free":
            self.report_full()

    def report_full(self) -> None:
        """Once, even while Redis goes back and forth over its limit."""
        before, self._last_full = self._last_full, time.monotonic()
        if self._last_full > before + 60:
            log.warning(
                "Redis at %s is out of memory, so new work waits. Raise maxmemory or free some.",
                self.address,
            )


class Connection:
    """Shared by threads. Commands go out in the order given, so none of them may block."""

    def __init__(self, address: Address, patience: float = 300, lazily: bool = False) -> None:
        self.address = address
        self.patience = patience
        self._socket = _MainConnection(address, patience, lazily)
        self._outbox: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()
        self._closing = threading.Lock()
        self._closed = False
        self._pump = threading.Thread(target=self._send_batches, name="qitos-redis", daemon=True)
        self._pump.start()

    @property
    def failovers(self) -> int:
        return self._socket.failovers

    def report_full(self) -> None:
        self._socket.report_full()

    def trouble(self) -> str | None:
        """Why Redis lets no job start, if it has said so."""
        if refusal := self._socket.refusal:
            return f"Redis at {self.address} {refusal}"
        return str(RedisFull.at(self.address)) if self._socket.overfull_since < math.inf else None

    def stalled(self) -> RedisFull | None:
        """The error to end with, if Redis has been too full to start jobs beyond our patience."""
        late = time.monotonic() - self._socket.overfull_since > self.patience
        return RedisFull.at(self.address) if late else None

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
        """If Redis holds it back, the caller waits, and other commands go ahead."""
        began = time.monotonic()
        while True:
            try:
                return self.start(operation, *arguments).wait()
            except _NotYet as refusal:
                if time.monotonic() - began > self.patience:
                    raise
                if isinstance(refusal, RedisFull):
                    self.report_full()
                time.sleep(_RETRY_SECONDS)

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
