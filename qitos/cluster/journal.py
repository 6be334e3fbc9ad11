"""A run's journal in Redis."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from qitos.cluster.connection import Connection, Pending
from qitos.cluster.files import LostRun as LostRun
from qitos.core.cancel import CancelToken
from qitos.core.usage import TOKEN_KINDS, Usage
from qitos.engine import events
from qitos.engine.blobs import Blobs, BlobSource, Chunk
from qitos.engine.journal import Entry, Journal, blobs_entry, copy_blobs, keep_blobs

_COUNTS = ("calls", "input_tokens", "output_tokens", *TOKEN_KINDS)
USAGE_FIELDS = ("cost", "unpriced", "estimated", *_COUNTS)
"""A run's totals in its hash. Scripts get these names as arguments."""
_OPEN_QUESTIONS = {events.Question: 1, events.Verdict: -1}


def read_usage(fields: Sequence[Any]) -> Usage:
    cost, unpriced, estimated, *counts = (one or 0 for one in fields)
    named = dict(zip(_COUNTS, map(int, counts), strict=True))
    return Usage(cost=None if unpriced else float(cost), estimated=bool(estimated), **named)


def _increments(usage: Usage) -> list[Any]:
    """Names and amounts in turn, without the zeros."""
    amounts = vars(usage) | {"estimated": int(usage.estimated), "unpriced": int(usage.cost is None)}
    return [part for pair in amounts.items() if pair[1] for part in pair]


class RedisJournal(Journal):
    def __init__(
        self, connection: Connection, files: Blobs, run_id: str, nonce: str = "", fence: str = ""
    ) -> None:
        """A driver writes under its `fence`. Workers need none, since the first result wins."""
        self.files = files
        self._connection = connection
        self._writer = (run_id, nonce, fence)
        self._key = connection.key("run", run_id)

    def get(self, key: str) -> Entry | None:
        encoded = self._connection.call("HGET", f"{self._key}:entries", key)
        return Entry.decode(encoded) if encoded else None

    def put(self, entry: Entry) -> Entry:
        reply = self._append(entry).wait()
        if reply == 0:
            raise LostRun("Redis no longer holds this run for this process.")
        return entry if reply == 1 else Entry.decode(reply)

    def note(self, entry: Entry) -> None:
        self._append(entry)

    def _append(self, entry: Entry) -> Pending:
        counted = _increments(usage) if (usage := entry.usage) else []
        given = (entry.key, entry.stored, _OPEN_QUESTIONS.get(type(entry.event), 0), *counted)
        return self._connection.start("append", *self._writer, *given)

    def spent(self) -> Usage:
        return read_usage(self._connection.call("HMGET", self._key, *USAGE_FIELDS))

    def entries(self, after: int = 0, most: int = 1_000_000) -> list[Entry]:
        """In the order they were stored, leaving out the first `after`."""
        order = self._connection.call(
            "XRANGE", f"{self._key}:events", f"0-{after + 1}", "+", "COUNT", most
        )
        wanted = [fields[1] for _, fields in order]
        found = self._connection.call("HMGET", f"{self._key}:entries", *wanted) if wanted else []
        return [Entry.decode(encoded) for encoded in found if encoded]

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        return self.files.chunks(digests)

    def prefetch(self, digests: Collection[str]) -> None:
        self.files.prefetch(digests)

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        if self.for_older_release:
            self.files.take(digests, source)
            self.put(blobs_entry(sorted(digests)))
        elif digests:
            self.put(keep_blobs(digests, source, self.files))

    def restore(self, entries: Iterable[Entry], source: BlobSource) -> None:
        """Copy in entries that were stored elsewhere, with the files that they name."""
        for entry in entries:
            copy_blobs(entry, source, self.files)
            self.note(entry)

    def restore_lost(self, entries: Iterable[Entry], source: BlobSource) -> None:
        """After a failover: those of `entries` that the new primary lacks."""
        if (keys := self._connection.run("begin_restoring", *self._writer[:2])) is None:
            raise LostRun()
        known = {key.decode() for key in keys}
        self.restore((entry for entry in entries if entry.key not in known), source)


class WorkerJournal(RedisJournal):
    def __init__(
        self,
        connection: Connection,
        files: Blobs,
        run_id: str,
        nonce: str,
        cancel: CancelToken,
        blank: bool = False,
    ) -> None:
        """With `blank`, the journal holds nothing of this job yet, so `get` need not ask Redis."""
        super().__init__(connection, files, run_id, nonce)
        self._cancel = cancel
        self._blank = blank
        self._written: dict[str, Entry] = {}
        self._failovers = connection.failovers

    def get(self, key: str) -> Entry | None:
        self._restore_after_failover()
        return None if self._blank and key not in self._written else super().get(key)

    def put(self, entry: Entry) -> Entry:
        self._restore_after_failover()
        self._written[entry.key] = stands = self._store(entry)
        if stands is not entry:  # Someone else has done this job, or restored it from history.
            self._blank = False
        self._restore_after_failover()
        return stands

    def _restore_after_failover(self) -> None:
        """The driver may not have heard all that this job wrote to the old primary."""
        if self._failovers != self._connection.failovers:
            self._failovers, self._blank = self._connection.failovers, False
            self.restore(list(self._written.values()), self.files)

    def _store(self, entry: Entry) -> Entry:
        if not isinstance(entry.event, events.Call) and self._cancel.overdue:
            self._cancel.check()  # We were paused, which may have caused a false time-out.
        return super().put(entry)
