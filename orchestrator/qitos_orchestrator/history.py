"""`history.db`: what lasts of runs when Redis and every process have gone."""

import io
import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from qitos.cluster.records import RunRecord
from qitos.core.cancel import CancelToken, one_at_a_time
from qitos.core.limits import MIB
from qitos.core.packing import unpack
from qitos.core.resources import HostError, is_full
from qitos.core.usage import Usage
from qitos.engine.blobs import Blobs, BlobSource, Chunk, Marks, batched, cut, in_batches
from qitos.engine.disk import expanded
from qitos.engine.journal import Entry
from qitos_orchestrator.history_file import (
    OFFER_ENTRY,
    SAVE_CHUNK,
    SAVE_ENTRY,
    SAVE_RUN,
    HistoryError,
    HistoryFile,
    HistoryUnwritable,
)

INDEXED = 500
"""Characters of a task that a search finds without reading the run's record."""

_BLOB_BATCH_BYTES = 4 * MIB
_AMPLE_BYTES = 4096 * MIB
"""With less free, large files are measured before they are written, and so are read twice."""


def _size(batch: list[tuple[Chunk, bytes]]) -> int:
    return sum(len(frame) + 3 * len(chunk.digest) for chunk, frame in batch)


def default_home() -> Path:
    return expanded(os.environ.get("QITOS_HOME") or ".qitos").absolute()


@dataclass(frozen=True)
class StoredRun:
    record: RunRecord
    driver: str
    """The process that drove it last."""
    origin: dict[str, Any] | None
    """The local options of the command that started it here. They never come from Redis."""

    @property
    def cluster_url(self) -> str | None:
        return self.origin.get("cluster") if self.origin else None

    @property
    def store_url(self) -> str | None:
        return self.origin["flags"].get("store") if self.origin else None


class Listed(NamedTuple):
    """What a list of runs is filtered by."""

    status: str
    method: str
    words: str

    @staticmethod
    def of(record: RunRecord) -> "Listed":
        spec = record.spec
        words = f"{record.run_id} {spec.model.model if spec.model else ''} {spec.task[:INDEXED]}"
        # SQLite refuses lone surrogates.
        method, words = (one.encode(errors="replace").decode() for one in (spec.method, words))
        return Listed(record.status, method.replace("_", "-"), words.casefold())


class HistoryStore(Blobs):
    """Runs, their journals and their files. Writes are batched, and `flush` waits for them."""

    def __init__(self, home: Path, may_only_read: bool = False) -> None:
        """With `may_only_read`, it also opens in a read-only or full home, and makes no reserve."""
        self.home = home
        self._file = HistoryFile(home, may_only_read)

    @property
    def trouble(self) -> str | None:
        return self._file.trouble

    def query(self, sql: str, *values: Any) -> list[Any]:
        return self._file.query(sql, *values)

    def runs(self, where: str, *values: Any) -> list[StoredRun]:
        newer = {row[0]: row[-4:-1] for row in self._file.unwritten(SAVE_RUN)}
        sql = f"SELECT nonce, record, usage, driver, origin FROM runs WHERE {where}"
        rows = [(*newer.get(row[0], row[1:4]), row[4]) for row in self.query(sql, *values)]
        return [
            StoredRun(
                RunRecord.decode(record).changed(usage=Usage(**json.loads(usage))),
                driver,
                origin and json.loads(origin),
            )
            for record, usage, driver, origin in rows
        ]

    def find(self, run_id: str) -> StoredRun | None:
        return next(iter(self.runs("run_id = ? ORDER BY created DESC LIMIT 1", run_id)), None)

    def record_of(self, nonce: str) -> RunRecord | None:
        return next((one.record for one in self.runs("nonce = ?", nonce)), None)

    def latest(self, most: int) -> list[StoredRun]:
        return self.runs("bulk = 0 ORDER BY created DESC LIMIT ?", most)

    def unfinished(self, most: int, bulk: bool = False) -> list[StoredRun]:
        states = "status IN ('queued', 'running', 'waiting')"
        return self.runs(f"bulk = ? AND {states} ORDER BY +created DESC LIMIT ?", bulk, most)

    def every(self, where: str, *values: Any) -> Iterator[StoredRun]:
        """A page at a time."""
        found = self.query(f"SELECT nonce FROM runs WHERE {where}", *values)
        for some in batched((nonce for (nonce,) in found), 200):
            yield from self.runs("nonce IN (SELECT value FROM json_each(?))", json.dumps(some))

    def last_active(self, record: RunRecord) -> float:
        sql = "SELECT entry FROM entries WHERE id = (SELECT max(id) FROM entries WHERE nonce = ?)"
        last = (Entry.decode(entry).at for (entry,) in self.query(sql, record.nonce))
        return max([record.created, *last])

    def entries(self, nonce: str, after: int = 0) -> list[Entry]:
        """In the order they were stored, leaving out the first `after`."""
        ids = "SELECT id FROM entries WHERE nonce = ? ORDER BY id LIMIT -1 OFFSET ?"
        sql = f"SELECT key, entry FROM entries WHERE id IN ({ids}) ORDER BY id"
        unwritten = self._file.unwritten(SAVE_ENTRY, OFFER_ENTRY)
        if late := [row[1:] for row in unwritten if row[0] == nonce]:
            rows = [*dict(self.query(sql, nonce, 0) + late).items()][after:]
        else:
            rows = self.query(sql, nonce, after)
        return [Entry.decode(entry) for _, entry in rows]

    def entry(self, nonce: str, key: str) -> Entry | None:
        rows = self.query("SELECT entry FROM entries WHERE nonce = ? AND key = ?", nonce, key)
        return Entry.decode(rows[0][0]) if rows else None

    def lacking(self, digests: Collection[str]) -> list[str]:
        sql = """SELECT value FROM json_each(?) WHERE value NOT IN (SELECT digest FROM blobs)
            AND (SELECT last FROM chunks WHERE digest = value ORDER BY number DESC) IS NOT 1"""
        asked = (self.query(sql, json.dumps(some)) for some in batched(digests, 1000))
        return [digest for rows in asked for (digest,) in rows]

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        for digest in digests:
            sql, number = "SELECT last, frame FROM chunks WHERE digest = ? AND number = ?", 0
            while rows := self.query(sql, digest, number):
                last, frame = rows[0]
                yield Chunk(digest, number, bool(last), unpack(frame))
                if last:
                    break
                number += 1
            else:
                whole = self.query("SELECT content FROM blobs WHERE digest = ?", digest)
                if number or not whole:
                    raise HistoryError(f"A file of this run is missing from {self._file.path}.")
                yield from cut(digest, io.BytesIO(whole[0][0]))

    def wants_cancelling(self, nonce: str) -> bool:
        return bool(self.query("SELECT 1 FROM runs WHERE nonce = ? AND cancel", nonce))

    def save_run(
        self, record: RunRecord, driver: str, origin: dict[str, Any] | None = None
    ) -> None:
        row = (record.nonce, record.run_id, record.created, record.spec.bulk)
        self._file.write(
            SAVE_RUN,
            *row,
            *Listed.of(record),
            record.stored(),
            json.dumps(vars(record.usage)),
            driver,
            origin and json.dumps(origin),
        )

    def save_usage(self, nonce: str, usage: Usage) -> None:
        self._file.write(
            "UPDATE runs SET usage = ? WHERE nonce = ?", json.dumps(vars(usage)), nonce
        )

    def save_entry(self, nonce: str, entry: Entry) -> None:
        """One that Redis has taken. It replaces any other, since later calls may refer to it."""
        self._file.write(SAVE_ENTRY, nonce, entry.key, entry.stored)

    def offer_entry(self, nonce: str, entry: Entry) -> None:
        """One that Redis has not taken. It is stored unless its key is taken."""
        self._file.write(OFFER_ENTRY, nonce, entry.key, entry.stored)

    def files_of(self, nonce: str) -> Blobs:
        """A run takes its files through this, so that no clean-up removes one that it has found."""
        return _HeldFiles(self, nonce)

    def hold(self, nonce: str, digests: Collection[str]) -> None:
        row = (nonce, Marks.spelled(digests))
        if digests and not self.query("SELECT 1 FROM holds WHERE nonce = ? AND marks = ?", *row):
            self._file.try_flush([("INSERT INTO holds VALUES (?, ?)", row)])

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        """Unlike other writes it waits for each batch, or a large file would pile up in memory."""
        if not digests:
            return
        # Hundreds of samples may bring the same files at once.
        with one_at_a_time((self, max(digests)), CancelToken()):
            lacking = self.lacking(digests)
            batches = in_batches(source.chunks(lacking), _BLOB_BATCH_BYTES)
            first = list(islice(batches, 2))
            # Measured first, or the part that fits would fill the disk for all runs.
            if len(first) > 1 and self._free() < _AMPLE_BYTES:
                self._require_fit(sum(map(_size, chain(first, batches))))
                first, batches = [], in_batches(source.chunks(lacking), _BLOB_BATCH_BYTES)
            for batch in chain(first, batches):
                self._require_fit(_size(batch))
                rows = [(SAVE_CHUNK, (*chunk[:3], frame)) for chunk, frame in batch]
                if failure := self._file.try_flush(rows):
                    raise HistoryUnwritable(failure)

    def _free(self) -> int:
        with suppress(OSError):
            if (disk := shutil.disk_usage(self.home)).total:  # Some file systems give no size.
                return disk.free
        return _AMPLE_BYTES

    def _require_fit(self, size: int) -> None:
        """Large files fail their own run, rather than fill the disk for all runs."""
        # Besides them: SQLite's own pages, its log, and room to go on in.
        needed = size * 1.02 + min(size, 3 * _BLOB_BATCH_BYTES) + 2 * MIB
        if size > MIB and needed > (free := self._free()) and not is_full(self.home):
            raise HostError(
                f"The run's files do not fit in {self._file.path}: they need "
                f"{needed / MIB:.0f} MiB, and its disk has {free // MIB} MiB free. "
                "Free some room there, or set QITOS_HOME."
            )

    def ask_to_cancel(self, nonce: str) -> None:
        """How another terminal reaches a run on an embedded cluster, whose Redis is private."""
        self._file.write("UPDATE runs SET cancel = 1 WHERE nonce = ?", nonce)

    def try_flush(self) -> None:
        self._file.try_flush()

    def flush(self) -> None:
        self._file.flush()

    def require_room(self) -> None:
        self._file.require_room()

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> "HistoryStore":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@dataclass(frozen=True)
class _HeldFiles(Blobs):
    history: HistoryStore
    nonce: str

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        return self.history.chunks(digests)

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        self.history.hold(self.nonce, digests)
        self.history.take(digests, source)
