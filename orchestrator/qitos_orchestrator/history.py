"""`history.db`: what lasts of runs when Redis and every process have gone."""

import errno
import io
import json
import logging
import os
import queue
import re
import shutil
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from qitos.cluster.records import RunRecord
from qitos.core.cancel import CancelToken, one_at_a_time
from qitos.core.errors import QitosError, UsageError
from qitos.core.limits import MIB
from qitos.core.packing import unpack
from qitos.core.resources import HostError, is_full, trouble
from qitos.core.usage import Usage
from qitos.engine import events
from qitos.engine.blobs import Blobs, BlobSource, Chunk, batched, cut, in_batches
from qitos.engine.disk import expanded
from qitos.engine.journal import Entry
from qitos_orchestrator.database import connect, connect_to_read
from qitos_orchestrator.reserve import Reserve

log = logging.getLogger("qitos")
_BATCH_SECONDS = 0.03
_RETRY_SECONDS = 1
_SEARCHED = 500
"""Characters of a task that a search looks at."""

_Statement = tuple[str, tuple[Any, ...]]
_OFFER_ENTRY = "INSERT OR IGNORE INTO entries (nonce, key, entry) VALUES (?, ?, ?)"
_SAVE_ENTRY = f"{_OFFER_ENTRY} ON CONFLICT (nonce, key) DO UPDATE SET entry = excluded.entry"
_SAVE_RUN = """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)
    ON CONFLICT (nonce) DO UPDATE SET status = excluded.status, words = excluded.words,
    record = excluded.record, usage = excluded.usage, driver = excluded.driver,
    origin = coalesce(excluded.origin, origin), cancel = 0"""
_RESERVED = {_SAVE_RUN: "runs", _SAVE_ENTRY: "entries", _OFFER_ENTRY: "entries"}
"""What a resume needs, and so goes into the reserve."""
# Rows from the reserve may arrive late, so they replace none.
_RECOVER = {
    "runs": "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
    "entries": _OFFER_ENTRY,
}
# Replaces what is left of a copy that broke off, perhaps because its source was damaged.
_SAVE_CHUNK = "INSERT OR REPLACE INTO chunks VALUES (?, ?, ?, ?)"
_ROWS_AT_ONCE = 90  # An older SQLite takes 999 values in a statement.
_BLOB_BATCH_BYTES = 4 * MIB
_AMPLE_BYTES = 4096 * MIB
"""With less free, large files are measured before they are written, and so are read twice."""


def _merged(statements: list[_Statement]) -> Iterator[_Statement]:
    """Insert many rows with one statement.

    Each statement costs a wait for the GIL, during which no other process can write.
    """
    ordered = sorted(statements, key=lambda one: (one[0] == _SAVE_ENTRY, one[0] == _SAVE_CHUNK))
    for sql, alike in groupby(ordered, key=lambda one: one[0]):
        if not (row := re.search(r"(?<=VALUES )\(.*?\)", sql)):
            yield from alike
            continue
        for some in batched((values for _, values in alike), _ROWS_AT_ONCE):
            yield sql.replace(row[0], ", ".join([row[0]] * len(some))), tuple(chain(*some))


def _execute(database: sqlite3.Connection, statements: list[_Statement]) -> None:
    with database:
        for statement in _merged(statements):
            database.execute(*statement)


def _size(batch: list[tuple[Chunk, bytes]]) -> int:
    return sum(len(frame) + 3 * len(chunk.digest) for chunk, frame in batch)


class HistoryError(QitosError):
    code = "history"
    ends_run = True


class HistoryUnwritable(HostError, HistoryError):
    code = "history_unwritable"


def default_home() -> Path:
    return expanded(os.environ.get("QITOS_HOME") or ".qitos").absolute()


@dataclass
class _Flush:
    """Someone waits for all writes so far. Its own `statements` get this one try only."""

    statements: Sequence[_Statement] = ()
    done: threading.Event = field(default_factory=threading.Event)
    failure: str | None = None


@dataclass(frozen=True)
class StoredRun:
    record: RunRecord
    driver: str
    """The process that drove it last."""
    origin: dict[str, Any] | None
    """The local options of the command that started it here. They never come from Redis."""


class Listed(NamedTuple):
    """What a list of runs is filtered by."""

    status: str
    method: str
    words: str

    @staticmethod
    def of(record: RunRecord) -> "Listed":
        spec = record.spec
        words = f"{record.run_id} {spec.model.model if spec.model else ''} {spec.task[:_SEARCHED]}"
        # SQLite refuses lone surrogates.
        method, words = (one.encode(errors="replace").decode() for one in (spec.method, words))
        return Listed(record.status, method.replace("_", "-"), words.casefold())


class HistoryStore(Blobs):
    """Reads answer at once. Writes are batched by a thread; `flush` waits for them.

    What cannot be written waits in memory, and in the `Reserve` in case this process ends first.
    """

    def __init__(self, home: Path, may_only_read: bool = False) -> None:
        """With `may_only_read`, it also opens in a read-only or full home, and makes no reserve."""
        self.home = home
        self._may_only_read = may_only_read
        self._path = home / "history.db"
        self._reading = threading.Lock()
        self._writes: queue.SimpleQueue[_Statement | _Flush | None] = queue.SimpleQueue()
        self._hurry = threading.Event()
        self._trouble: str | None = None
        self._unwritten: list[_Statement] = []
        self._has_reserved = self._overflowed = False
        self._next_look = 0.0
        self._reader: sqlite3.Connection | None = None
        self._database: sqlite3.Connection | None = None
        self._reserve: Reserve | None = None
        try:
            self._open_for_writing()
        except (OSError, sqlite3.Error) as error:
            self._trouble = self._explained(error)
            if not (may_only_read and self._is_readable()):
                self._disconnect()
                raise UsageError(self._trouble) from None
        self._writer = threading.Thread(target=self._write_batches, daemon=True)
        self._writer.start()
        if self._reserve and self._reserve.in_use:
            self._flushed()

    @property
    def trouble(self) -> str | None:
        """Why nothing can be written just now, or None. It clears by itself."""
        return self._trouble

    def _explained(self, error: Exception) -> str:
        path = getattr(error, "filename", None) or self._path
        # SQLite has the same few words for many causes.
        if is_full(self.home) or getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
            cause = "its disk is full. Free some room there"
        elif self.home.is_dir() and not os.access(self.home, os.W_OK):
            cause = "its folder is read-only. Set QITOS_HOME"
        else:
            said = getattr(error, "strerror", None) or error
            cause = f"{said}. Check its rights, disk and quota, or set QITOS_HOME"
            if short := trouble():
                return f"Cannot write to {path}: {cause}. {short}"
        return f"Cannot write to {path}: {cause}."

    def _open_for_writing(self) -> sqlite3.Connection:
        if not (self._database or self.home.exists()):
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.home / ".gitignore").write_text("*\n")
        with suppress(OSError):  # It may be another user's. History works without it.
            self._reserve = self._reserve or Reserve(self.home, create=not self._may_only_read)
        if not self._database:
            # SQLite would open it for reading, and fail only at the first write.
            if not all(os.access(one, os.W_OK) for one in (self.home, self._path) if one.exists()):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
            self._reader = self._reader or connect(self._path)
            self._database = connect(self._path)
        return self._database

    def _is_readable(self) -> bool:
        with suppress(OSError, sqlite3.Error):
            return not self.home.is_file() and bool(self.query("SELECT 1"))
        return False

    def query(self, sql: str, *values: Any) -> list[Any]:
        with self._reading:
            if self._reader:
                return self._reader.execute(sql, values).fetchall()
            with closing(connect_to_read(self._path)) as database:
                return database.execute(sql, values).fetchall()

    def _waiting(self, *kinds: str) -> list[tuple[Any, ...]]:
        """Rows that could not be written. This process reads them all the same."""
        return [values for sql, values in self._unwritten if sql in kinds] if self._trouble else []

    def runs(self, where: str, *values: Any) -> list[StoredRun]:
        newer = {row[0]: row[-4:-1] for row in self._waiting(_SAVE_RUN)}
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

    def unfinished(self, most: int) -> list[StoredRun]:
        states = "status IN ('queued', 'running', 'waiting')"
        return self.runs(f"bulk = 0 AND {states} ORDER BY +created DESC LIMIT ?", most)

    def entries(self, nonce: str, after: int = 0) -> list[Entry]:
        """In the order they were stored, leaving out the first `after`."""
        ids = "SELECT id FROM entries WHERE nonce = ? ORDER BY id LIMIT -1 OFFSET ?"
        sql = f"SELECT key, entry FROM entries WHERE id IN ({ids}) ORDER BY id"
        if late := [row[1:] for row in self._waiting(_SAVE_ENTRY, _OFFER_ENTRY) if row[0] == nonce]:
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
                    raise HistoryError(f"A file of this run is missing from {self._path}.")
                yield from cut(digest, io.BytesIO(whole[0][0]))

    def wants_cancelling(self, nonce: str) -> bool:
        return bool(self.query("SELECT 1 FROM runs WHERE nonce = ? AND cancel", nonce))

    def save_run(
        self, record: RunRecord, driver: str, origin: dict[str, Any] | None = None
    ) -> None:
        row = (record.nonce, record.run_id, record.created, record.spec.bulk)
        self._write(
            _SAVE_RUN,
            *row,
            *Listed.of(record),
            record.stored(),
            json.dumps(vars(record.usage)),
            driver,
            origin and json.dumps(origin),
        )

    def save_usage(self, nonce: str, usage: Usage) -> None:
        self._write("UPDATE runs SET usage = ? WHERE nonce = ?", json.dumps(vars(usage)), nonce)

    def save_entry(self, nonce: str, entry: Entry) -> None:
        """One that Redis has taken. It replaces any other, since later calls may refer to it."""
        self._write(_SAVE_ENTRY, nonce, entry.key, entry.stored)

    def offer_entry(self, nonce: str, entry: Entry) -> None:
        """One that Redis has not taken. It is stored unless its key is taken."""
        self._write(_OFFER_ENTRY, nonce, entry.key, entry.stored)

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        """Unlike other writes it waits for each batch, or a large file would pile up in memory."""
        if not digests:
            return
        # Hundreds of samples may bring the same files at once.
        with one_at_a_time((self, max(digests)), CancelToken()):
            lacking = self.lacking(digests)
            batches = in_batches(source.chunks(lacking), _BLOB_BATCH_BYTES)
            first = list(islice(batches, 2))
            # Deleting them afterwards would free nothing, since SQLite's file does not shrink.
            if len(first) > 1 and self._free() < _AMPLE_BYTES:
                self._require_fit(sum(map(_size, chain(first, batches))))
                first, batches = [], in_batches(source.chunks(lacking), _BLOB_BATCH_BYTES)
            for batch in chain(first, batches):
                self._require_fit(_size(batch))
                self._hurry.set()
                rows = [(_SAVE_CHUNK, (*chunk[:3], frame)) for chunk, frame in batch]
                if failure := self._flushed(rows):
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
                f"The run's files do not fit in {self._path}: they need {needed / MIB:.0f} MiB, "
                f"and its disk has {free // MIB} MiB free. Free some room there, or set QITOS_HOME."
            )

    def ask_to_cancel(self, nonce: str) -> None:
        """How another terminal reaches a run on an embedded cluster, whose Redis is private."""
        self._write("UPDATE runs SET cancel = 1 WHERE nonce = ?", nonce)

    def _write(self, sql: str, *values: Any) -> None:
        self._writes.put((sql, values))

    def flush(self) -> None:
        if failure := self._flushed():
            raise HistoryUnwritable(failure)

    def _flushed(self, statements: Sequence[_Statement] = ()) -> str | None:
        self._writes.put(waiting := _Flush(statements))
        while not waiting.done.wait(1) and self._writer.is_alive():
            pass
        return waiting.failure

    def require_room(self) -> None:
        """Before paying for a reply. It also raises if another process here cannot write."""
        if time.monotonic() > self._next_look and self._writer.is_alive():
            if not self._reserve or self._reserve.in_use:  # A write looks for one again.
                self.flush()
            self._next_look = time.monotonic() + _BATCH_SECONDS
        if self._trouble and (failure := self._flushed() or self._trouble):
            raise HistoryUnwritable(failure)

    def _write_batches(self) -> None:
        while True:
            taken = []
            with suppress(queue.Empty):
                taken.append(self._writes.get(timeout=_RETRY_SECONDS if self._trouble else None))
                if isinstance(taken[0], tuple):
                    self._hurry.wait(_BATCH_SECONDS)
            self._hurry.clear()
            taken += [self._writes.get() for _ in range(self._writes.qsize())]
            waiting = [item for item in taken if isinstance(item, _Flush)]
            failure = self._commit([item for item in taken if isinstance(item, tuple)], waiting)
            for one in waiting:
                one.failure = failure
                one.done.set()
            if None in taken:
                return

    def _commit(self, new: list[_Statement], waiting: list[_Flush]) -> str | None:
        """Returns why it failed."""
        self._unwritten += new
        try:
            database, reserve = self._open_for_writing(), self._reserve
            if reserve and new and not self._has_reserved:
                self._has_reserved = True
                reserve.take_room()
            if reserve and reserve.in_use:
                with reserve.emptying() as rows:
                    _execute(database, [(_RECOVER[table], values) for table, values in rows])
            _execute(database, [*self._unwritten, *chain(*(one.statements for one in waiting))])
        except (OSError, sqlite3.Error) as error:
            rows = [(_RESERVED[sql], values) for sql, values in new if sql in _RESERVED]
            # An entry may refer to an earlier one, so none is kept after a gap.
            if rows and not self._overflowed:
                self._overflowed = not (self._reserve and self._reserve.add(rows))
            failure = self._explained(error)
            if not self._trouble:
                log.warning("warning: %s", failure)
            self._trouble = failure
            return failure
        self._unwritten, self._overflowed = [], False
        if self._trouble and not is_full(self.home):  # A small write may fit where no more will.
            self._trouble, self._has_reserved = None, False
        return None

    def close(self) -> None:
        self._writes.put(None)
        self._writer.join()
        if self._overflowed and any(
            isinstance(Entry.decode(row[2]).event, events.Call)
            for row in self._waiting(_SAVE_ENTRY, _OFFER_ENTRY)
        ):
            log.warning(
                "warning: The last replies did not reach %s. Unless a cluster still has them, "
                "a resume pays for them again.",
                self._path,
            )
        self._disconnect()

    def _disconnect(self) -> None:
        with self._reading:
            for opened in (self._reader, self._database, self._reserve):
                if opened:
                    opened.close()
            self._reserve = None

    def __enter__(self) -> "HistoryStore":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
