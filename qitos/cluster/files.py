"""The content of runs' files in Redis: once for the cluster, and gone with its last run."""

import io
import queue
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from qitos.cluster.connection import Command, Connection, RedisFull, ScriptConnection
from qitos.core.cancel import CancelToken, one_at_a_time
from qitos.core.errors import Abandoned, ClusterError, TooLarge
from qitos.core.limits import MIB
from qitos.core.packing import unpack
from qitos.engine.blobs import (
    Blobs,
    BlobSource,
    Chunk,
    MissingBlob,
    batched,
    bundled,
    by_blob,
    cut,
    in_batches,
)

_ASKED_AT_ONCE = 500
_BATCH_BYTES = MIB
"""What one exchange moves, and so how long a cancel waits."""
_CONNECTIONS = 4
_FULLEST = 0.9
"""Files leave the rest of Redis's maxmemory to the journals of calls that have been paid for."""


class LostRun(Abandoned):
    """Redis no longer has the run, or another driver holds it."""


class Freight:
    """Connections for files alone, so that no lease or cancel queues behind one."""

    def __init__(self, connection: Connection) -> None:
        self.script = connection.script
        self.key = connection.key
        self._settings = connection.address, connection.patience
        self._opened: list[ScriptConnection] = []
        self._closed = False
        self._free: queue.LifoQueue[ScriptConnection | None] = queue.LifoQueue()
        for _ in range(_CONNECTIONS):
            self._free.put(None)

    def exchange(self, commands: Sequence[Command]) -> list[Any]:
        """The reply to each command, or its `ClusterError`."""
        link = self._free.get()
        try:
            if self._closed:
                raise ClusterError("The connection to Redis has been closed.")
            if link is None:
                self._opened.append(link := ScriptConnection(*self._settings, lazily=True))
            return link.exchange(commands)
        finally:
            self._free.put(link)

    def run(self, operation: str, *arguments: Any) -> Any:
        return _unless_error(*self.exchange([(*self.script(operation), 0, *arguments)]))

    def close(self) -> None:
        self._closed = True
        for link in self._opened:
            link.give_up()
        with suppress(queue.Empty):
            for _ in range(_CONNECTIONS):
                if idle := self._free.get_nowait():
                    idle.close()
        self._free.put(None)


def _unless_error(reply: Any) -> Any:
    if isinstance(reply, Exception):
        raise reply
    return reply


class RedisBlobs(Blobs):
    """Reads any run's blobs, and takes them for one run."""

    def __init__(self, freight: Freight, run_id: str, cancel: CancelToken) -> None:
        self._freight, self._run_id, self._cancel = freight, run_id, cancel

    def _stop_if_cancelled(self) -> None:
        """Only between batches, so that a run that is ending still moves what is small."""
        if self._cancel.reason:
            raise self._cancel.reason

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        for wanted in batched(digests, _ASKED_AT_ONCE):
            number = 0
            while wanted:
                given = (self._run_id, _BATCH_BYTES, number, *wanted)
                for count, frame in self._freight.run("get_chunks", *given):
                    if count < 0:
                        raise MissingBlob(
                            "Redis no longer has this run's files. "
                            "They may have expired or been evicted."
                        )
                    if count:
                        yield Chunk(wanted[0], number, number + 1 == count, unpack(frame))
                    else:
                        yield from cut(wanted[0], io.BytesIO(frame))
                    if (number := number + 1) >= count:
                        number, wanted = 0, wanted[1:]
                if wanted:
                    self._stop_if_cancelled()

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        uploaded = []
        try:
            for bundle, members in bundled(digests).items():
                # Hundreds of samples may bring the same files at once.
                with one_at_a_time((self._freight, bundle), self._cancel):
                    if lacking := self._hold(bundle, " ".join(members)):
                        uploaded.append(bundle)
                        self._upload(source.chunks(lacking))
        except (TooLarge, RedisFull):
            for bundle in uploaded:
                self._freight.run("drop_bundle", self._run_id, bundle)
            raise

    def _hold(self, bundle: str, listing: str) -> list[str]:
        """The blobs that Redis lacks. A long `listing` is sent only if Redis lacks that too."""
        reply = self._freight.run(
            "hold_bundle", self._run_id, bundle, listing * (len(listing) < 4096)
        )
        if reply == 2:
            reply = self._freight.run("hold_bundle", self._run_id, bundle, listing)
        if reply == 0:
            raise LostRun("Redis no longer holds this run.")
        return [] if reply == 1 else [digest.decode() for digest in reply]

    def _upload(self, chunks: Iterator[Chunk]) -> None:
        script = self._freight.script("put_chunk")
        for number, batch in enumerate(in_batches(chunks, _BATCH_BYTES)):
            if number:
                self._stop_if_cancelled()
            commands = [
                (*script, 0, one.digest, one.number, int(one.last), frame) for one, frame in batch
            ]
            large = sum(len(frame) for _, frame in batch) > _BATCH_BYTES / 4
            replies = self._freight.exchange([*commands, *[("INFO", "memory")] * large])
            if large:
                _require_room(replies.pop())
            if not all(map(_unless_error, replies)):
                raise LostRun("Redis no longer holds this run.")


def _require_room(info: bytes | Exception) -> None:
    """Some servers refuse INFO. They say so themselves when they are full."""
    found = (
        re.findall(rb"^(used_memory|maxmemory):(\d+)", info, re.M) if type(info) is bytes else []
    )
    memory = {name: int(value) for name, value in found}
    if (most := memory.get(b"maxmemory")) and memory[b"used_memory"] > _FULLEST * most:
        raise TooLarge(
            f"The files do not fit in Redis, whose maxmemory is {most // MIB:,} MiB. "
            "Raise that, or keep files elsewhere with --store."
        )


class BlobsOfOlderRun(RedisBlobs):
    """A driver from before version 4 of the job looks for whole blobs beside its run."""

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        self._freight.run("open_blobs", self._run_id)
        key = self._freight.key("run", self._run_id, "blobs")
        for digest, parts in by_blob(source.chunks(digests)):
            _unless_error(*self._freight.exchange([("HSET", key, digest, b"".join(parts))]))
