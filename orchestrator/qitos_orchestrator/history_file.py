"""The file under history: reading it, and writing it in batches, even on a full disk."""

import errno
import logging
import os
import queue
import re
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from qitos.core.errors import QitosError, UsageError
from qitos.core.resources import HostError, is_full, trouble
from qitos.engine import events
from qitos.engine.blobs import batched
from qitos.engine.journal import Entry
from qitos_orchestrator.database import connect, connect_to_read
from qitos_orchestrator.reserve import Reserve

log = logging.getLogger("qitos")
_BATCH_SECONDS = 0.03
_RETRY_SECONDS = 1

_Statement = tuple[str, tuple[Any, ...]]
OFFER_ENTRY = "INSERT OR IGNORE INTO entries (nonce, key, entry) VALUES (?, ?, ?)"
SAVE_ENTRY = f"{OFFER_ENTRY} ON CONFLICT (nonce, key) DO UPDATE SET entry = excluded.entry"
SAVE_RUN = """INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)
    ON CONFLICT (nonce) DO UPDATE SET status = excluded.status, words = excluded.words,
    record = excluded.record, usage = excluded.usage, driver = excluded.driver,
    origin = coalesce(excluded.origin, origin), cancel = 0"""
_RESERVED = {SAVE_RUN: "runs", SAVE_ENTRY: "entries", OFFER_ENTRY: "entries"}
"""What a resume needs, and so goes into the reserve."""
# Rows from the reserve may arrive late, so they replace none.
_RECOVER = {
    "runs": "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
    "entries": OFFER_ENTRY,
}
# Replaces what is left of a copy that broke off, perhaps because its source was damaged.
SAVE_CHUNK = "INSERT OR REPLACE INTO chunks VALUES (?, ?, ?, ?)"
_ROWS_AT_ONCE = 90  # An older SQLite takes 999 values in a statement.


def _merged(statements: list[_Statement]) -> Iterator[_Statement]:
    """Insert many rows with one statement.

    Each statement costs a wait for the GIL, during which no other process can write.
    """
    ordered = sorted(statements, key=lambda one: (one[0] == SAVE_ENTRY, one[0] == SAVE_CHUNK))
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


class HistoryError(QitosError):
    code = "history"
    ends_run = True


class HistoryUnwritable(HostError, HistoryError):
    code = "history_unwritable"


@dataclass
class _Flush:
    """Someone waits for all writes so far. Its own `statements` get this one try only."""

    statements: Sequence[_Statement] = ()
    done: threading.Event = field(default_factory=threading.Event)
    failure: str | None = None


class HistoryFile:
    """Reads answer at once. Writes are batched by a thread; `flush` waits for them.

    What cannot be written waits in memory, and in the `Reserve` in case this process ends first.
    """

    def __init__(self, home: Path, may_only_read: bool) -> None:
        self.home = home
        self._may_only_read = may_only_read
        self.path = home / "history.db"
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
            self.try_flush()

    @property
    def trouble(self) -> str | None:
        """Why nothing can be written just now, or None. It clears by itself."""
        return self._trouble

    def _explained(self, error: Exception) -> str:
        path = getattr(error, "filename", None) or self.path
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
            if not all(os.access(one, os.W_OK) for one in (self.home, self.path) if one.exists()):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
            self._reader = self._reader or connect(self.path)
            self._database = connect(self.path)
        return self._database

    def _is_readable(self) -> bool:
        with suppress(OSError, sqlite3.Error):
            return not self.home.is_file() and bool(self.query("SELECT 1"))
        return False

    def query(self, sql: str, *values: Any) -> list[Any]:
        with self._reading:
            if self._reader:
                return self._reader.execute(sql, values).fetchall()
            with closing(connect_to_read(self.path)) as database:
                return database.execute(sql, values).fetchall()

    def unwritten(self, *kinds: str) -> list[tuple[Any, ...]]:
        """Rows that could not be written. This process reads them all the same."""
        return [values for sql, values in self._unwritten if sql in kinds] if self._trouble else []

    def write(self, sql: str, *values: Any) -> None:
        self._writes.put((sql, values))

    def flush(self) -> None:
        if failure := self.try_flush():
            raise HistoryUnwritable(failure)

    def try_flush(self, statements: Sequence[_Statement] = ()) -> str | None:
        """Returns why it failed. With `statements`, it does not wait for a batch to fill."""
        if statements:
            self._hurry.set()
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
        if self._trouble and (failure := self.try_flush() or self._trouble):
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
            for row in self.unwritten(SAVE_ENTRY, OFFER_ENTRY)
        ):
            log.warning(
                "warning: The last replies did not reach %s. Unless a cluster still has them, "
                "a resume pays for them again.",
                self.path,
            )
        self._disconnect()

    def _disconnect(self) -> None:
        with self._reading:
            for opened in (self._reader, self._database, self._reserve):
                if opened:
                    opened.close()
            self._reserve = None
