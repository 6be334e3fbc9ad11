"""The content of runs' files in Redis: once for the cluster, and gone with its last run."""

import io
import queue
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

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
_LARGE_BYTES = _BATCH_BYTES // 4
"""Less than this goes into a full Redis as a journal entry does, so that runs can end."""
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
        self.report_full = connection.report_full
        self.address, self.patience = connection.address, connection.patience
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
                link = ScriptConnection(self.address, self.patience, lazily=True)
                self._opened.append(link)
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
        began = time.monotonic()
        while True:
            uploads: dict[str, list[str]] = {}
            try:
                return self._take(digests, source, uploads)
            except RedisFull:
                memory = self._memory()
            # A bundle that was not reached may lack all its blobs.
            needed = (uploads.get(name, members) for name, members in bundled(digests).items())
            size = _packed_size(source.chunks([*chain(*needed)]), memory.most if memory else 0)
            if size > _LARGE_BYTES:  # Or uploads that wait could keep each other out for good.
                for bundle in filter(uploads.get, uploads):
                    self._freight.run("drop_bundle", self._run_id, bundle)
                self._refuse_if_hopeless(size, memory)
            self._wait_for_room(size, began)

    def _take(
        self, digests: Collection[str], source: BlobSource, uploads: dict[str, list[str]]
    ) -> None:
        """Notes in `uploads` what each bundle lacked."""
        for bundle, members in bundled(digests).items():
            # Hundreds of samples may bring the same files at once.
            with one_at_a_time((self._freight, bundle), self._cancel):
                while True:
                    uploads[bundle] = lacking = self._hold(bundle, " ".join(members))
                    if not lacking or self._upload(source.chunks(lacking)):
                        break

    def _memory(self) -> "_Memory | None":
        return _memory_in(*self._freight.exchange([("INFO", "memory")]))

    def _refuse_if_hopeless(self, size: int, memory: "_Memory | None") -> None:
        """Files that need over half of Redis do not wait, nor any if its size is unknown."""
        if memory is None:
            raise RedisFull.at(self._freight.address)
        if memory.empty < memory.most < 2 * size:
            raise TooLarge(
                f"The files do not fit in Redis, whose maxmemory is {memory.most // MIB:,} MiB. "
                "Raise that, or keep files elsewhere with --store."
            )

    def _wait_for_room(self, size: int, began: float) -> None:
        while time.monotonic() - began <= self._freight.patience:
            self._freight.report_full()
            time.sleep(0.5)
            self._stop_if_cancelled()
            memory = size > _LARGE_BYTES and self._memory()
            if not (memory and memory.lacks_room_for(size)):
                return
        raise RedisFull.at(self._freight.address)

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

    def _upload(self, chunks: Iterator[Chunk]) -> bool:
        """False if Redis has lost or let go of a part meanwhile, as in a failover."""
        script = self._freight.script("put_chunk")
        for number, batch in enumerate(in_batches(chunks, _BATCH_BYTES)):
            if number:
                self._stop_if_cancelled()
            commands = [
                (*script, 0, one.digest, one.number, int(one.last), frame) for one, frame in batch
            ]
            large = sum(len(frame) for _, frame in batch) > _LARGE_BYTES
            replies = self._freight.exchange([*commands, *[("INFO", "memory")] * large])
            if large and (memory := _memory_in(replies.pop())) and memory.lacks_room_for(0):
                raise RedisFull.at(self._freight.address)
            if not all(map(_unless_error, replies)):
                return False
        return True


class _Memory(NamedTuple):
    used: int
    most: int
    empty: int
    """What Redis uses with no data. A lower limit is a passing stop, and says nothing of files."""

    def lacks_room_for(self, size: int) -> bool:
        return 0 < _FULLEST * self.most < self.used + size


def _memory_in(info: bytes | Exception) -> _Memory | None:
    """None if the server refuses INFO. Then it says so itself when it is full."""
    if isinstance(info, Exception):
        return None
    found = dict(re.findall(rb"^(\w+):(\d+)\s", info, re.M))
    names = (b"used_memory", b"maxmemory", b"used_memory_startup")
    return _Memory(*(int(found.get(name, 0)) for name in names))


def _packed_size(chunks: Iterator[Chunk], enough: int) -> int:
    """Counted only until it is large, and over `enough`."""
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk.packed())) > max(_LARGE_BYTES, enough):
            break
    return size


class BlobsOfOlderRun(RedisBlobs):
    """A driver from before version 4 of the job looks for whole blobs beside its run."""

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        self._freight.run("open_blobs", self._run_id)
        key = self._freight.key("run", self._run_id, "blobs")
        for digest, parts in by_blob(source.chunks(digests)):
            _unless_error(*self._freight.exchange([("HSET", key, digest, b"".join(parts))]))
