"""`history.db`: what lasts of runs when Redis and every process have gone."""

import fcntl
import io
import json
import logging
import os
import queue
import re
import sqlite3
import threading
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

from qitos.cluster.records import RunRecord
from qitos.core import formats
from qitos.core.cancel import CancelToken, one_at_a_time
from qitos.core.errors import QitosError, UsageError
from qitos.core.limits import MIB
from qitos.core.packing import unpack
from qitos.core.usage import Usage
from qitos.engine.blobs import Blobs, BlobSource, Chunk, batched, cut, in_batches
from qitos.engine.journal import Entry

log = logging.getLogger("qitos")
_BATCH_SECONDS = 0.03
_SEARCHED = 500
"""Characters of a task that a search looks at."""

# This is version 1, and stays so: changes go in `formats.HISTORY`.
# Rows go by the run's nonce, since two clusters may both use one run id.
# `runs_listed` holds all that a list filters by, so that no search reads a record.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    nonce TEXT PRIMARY KEY, run_id TEXT NOT NULL, created REAL NOT NULL, bulk INTEGER NOT NULL,
    status TEXT NOT NULL, method TEXT NOT NULL, words TEXT NOT NULL,
    record TEXT NOT NULL, usage TEXT NOT NULL, driver TEXT NOT NULL, origin TEXT,
    cancel INTEGER NOT NULL DEFAULT 0);
CREATE INDEX IF NOT EXISTS runs_by_id ON runs (run_id);
CREATE INDEX IF NOT EXISTS runs_listed ON runs (created, nonce, bulk, status, method, words);
CREATE INDEX IF NOT EXISTS runs_by_status ON runs (bulk, status, method, nonce);
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY, nonce TEXT NOT NULL, key TEXT NOT NULL, entry TEXT NOT NULL,
    UNIQUE (nonce, key));
CREATE TABLE IF NOT EXISTS blobs (digest TEXT PRIMARY KEY, content BLOB NOT NULL);
PRAGMA user_version = 1;
COMMIT;
"""
_Statement = tuple[str, tuple[Any, ...]]
_OFFER_ENTRY = "INSERT OR IGNORE INTO entries (nonce, key, entry) VALUES (?, ?, ?)"
_SAVE_ENTRY = f"{_OFFER_ENTRY} ON CONFLICT (nonce, key) DO UPDATE SET entry = excluded.entry"
# Replaces what is left of a copy that broke off, perhaps because its source was damaged.
_SAVE_CHUNK = "INSERT OR REPLACE INTO chunks VALUES (?, ?, ?, ?)"
_ROWS_AT_ONCE = 90  # An older SQLite takes 999 values in a statement.
_BLOB_BATCH_BYTES = 4 * MIB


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


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


class HistoryError(QitosError):
    code = "history"
    ends_run = True


def default_home() -> Path:
    return Path(os.environ.get("QITOS_HOME") or ".qitos").expanduser().absolute()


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
    """Reads answer at once. Writes are batched by a thread; `flush` waits for them."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._path = home / "history.db"
        self._reading = threading.Lock()
        self._writes: queue.SimpleQueue[_Statement | threading.Event | None] = queue.SimpleQueue()
        self._hurry = threading.Event()
        self._trouble: sqlite3.Error | None = None
        try:
            if not home.exists():
                home.mkdir(mode=0o700, parents=True, exist_ok=True)
                (home / ".gitignore").write_text("*\n")
            self._reader = self._open()
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"Cannot open {self._path}: {error}. Set QITOS_HOME.") from None
        self._writer = threading.Thread(target=self._write_batches, daemon=True)
        self._writer.start()

    def _open(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
        if _version(database) != formats.HISTORY.version:
            # SQLite does not wait for a lock while it changes the journal mode.
            with (self.home / "setup.lock").open("w") as lock, database:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not _version(database):
                    database.execute("PRAGMA journal_mode = WAL")
                    database.executescript(_SCHEMA)
                database.execute("BEGIN IMMEDIATE")
                formats.HISTORY.upgrade(database, _version(database), self._path)
                database.execute(f"PRAGMA user_version = {formats.HISTORY.version}")
        database.execute("PRAGMA synchronous = NORMAL")
        # Otherwise each insert of many rows writes the pages that it changes to a temporary file.
        database.execute("PRAGMA temp_store = MEMORY")
        return database

    def query(self, sql: str, *values: Any) -> list[Any]:
        with self._reading:
            return self._reader.execute(sql, values).fetchall()

    def runs(self, where: str, *values: Any) -> list[StoredRun]:
        rows = self.query(f"SELECT record, usage, driver, origin FROM runs WHERE {where}", *values)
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
        rows = self.query(
            f"SELECT entry FROM entries WHERE id IN ({ids}) ORDER BY id", nonce, after
        )
        return [Entry.decode(entry) for (entry,) in rows]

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
            """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)
            ON CONFLICT (nonce) DO UPDATE SET status = excluded.status, words = excluded.words,
            record = excluded.record, usage = excluded.usage, driver = excluded.driver,
            origin = coalesce(excluded.origin, origin), cancel = 0""",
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
            for batch in in_batches(source.chunks(self.lacking(digests)), _BLOB_BATCH_BYTES):
                for chunk, frame in batch:
                    self._write(_SAVE_CHUNK, *chunk[:3], frame)
                self._hurry.set()
                self.flush()

    def ask_to_cancel(self, nonce: str) -> None:
        """How another terminal reaches a run on an embedded cluster, whose Redis is private."""
        self._write("UPDATE runs SET cancel = 1 WHERE nonce = ?", nonce)

    def _write(self, sql: str, *values: Any) -> None:
        self._writes.put((sql, values))

    def flush(self) -> None:
        done = threading.Event()
        self._writes.put(done)
        while not done.wait(1) and self._writer.is_alive():
            pass
        if self._trouble:
            raise HistoryError(f"Cannot write to {self._path}: {self._trouble}.")

    def _write_batches(self) -> None:
        unwritten: list[_Statement] = []
        with closing(self._open()) as database:
            while True:
                taken = [self._writes.get()]
                if isinstance(taken[0], tuple):
                    self._hurry.wait(_BATCH_SECONDS)
                self._hurry.clear()
                taken += [self._writes.get() for _ in range(self._writes.qsize())]
                unwritten += [item for item in taken if isinstance(item, tuple)]
                if self._commit(database, unwritten):
                    unwritten = []
                for item in taken:
                    if isinstance(item, threading.Event):
                        item.set()
                if None in taken:
                    return

    def _commit(self, database: sqlite3.Connection, statements: list[_Statement]) -> bool:
        try:
            with database:
                for statement in _merged(statements):
                    database.execute(*statement)
        except sqlite3.Error as error:
            if not self._trouble:
                log.warning("Cannot write to %s: %s. Trying again.", self._path, error)
            self._trouble = error
            return False
        self._trouble = None
        return True

    def close(self) -> None:
        self._writes.put(None)
        self._writer.join()
        with self._reading:
            self._reader.close()

    def __enter__(self) -> "HistoryStore":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
