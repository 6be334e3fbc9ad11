"""Removing ended runs from history and from a store, with the blobs that only they hold.

Blobs go before their runs, so the same command finishes what a crash has left.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from qitos.cluster.records import RunRecord
from qitos.cluster.store import Store, side_by_side
from qitos.cluster.store_blobs import StoreBlobs
from qitos.cluster.store_holds import Holds
from qitos.core import clock
from qitos.core.errors import UsageError
from qitos.core.limits import MIB
from qitos.engine import events, keys
from qitos.engine.blobs import BlobSource, Marks, MissingBlob, batched
from qitos.engine.journal import Entry
from qitos.engine.manifest import read_manifest
from qitos_orchestrator.database import connect
from qitos_orchestrator.finished import FinishedRun, FinishedRuns, nonce_in
from qitos_orchestrator.history import HistoryStore
from qitos_orchestrator.history_file import HistoryError
from qitos_orchestrator.locks import is_held, run_lock
from qitos_orchestrator.watching import forget_open_calls

_AT_ONCE = 200
"""Runs or blobs in one transaction, for which live runs' writes wait."""
_QUICK_TO_REWRITE = 256 * MIB
_BLOB_KEYS = keys.for_event("", events.BlobsAdded.kind, "*")


@dataclass
class Erased:
    shared: set[str] = field(default_factory=set)
    """The blobs that stay, since other runs hold them too."""
    freed_bytes: int = 0
    remark: str | None = None


class _Needs:
    """The blobs of some runs."""

    def __init__(self, source: BlobSource) -> None:
        self._source = source
        self.contents: set[str] = set()
        self.lists: set[str] = set()
        """Those that name others."""

    def __contains__(self, digest: str) -> bool:
        return digest in self.contents or digest in self.lists

    def add(self, entries: Iterable[Entry] = (), record: RunRecord | None = None) -> None:
        """A `record` names its inputs before its journal does."""
        for added in (one.event for one in entries):
            if isinstance(added, events.BlobsAdded) and not added.lists:
                self.contents.update(added.digests)
            elif isinstance(added, events.BlobsAdded):
                for listing in {*added.digests} - self.lists:
                    self.lists.add(listing)
                    with suppress(MissingBlob, HistoryError):
                        self.contents.update(self._source.get_blob(listing).decode().split())
        for manifest in (
            {record.spec.files, record.spec.inputs} - {""} - self.lists if record else ()
        ):
            self.lists.add(manifest)
            with suppress(MissingBlob, HistoryError):
                self.contents.update(read_manifest(manifest, self._source).digests)

    def in_order(self) -> list[str]:
        return [*self.contents - self.lists, *self.lists]


def erase_from_store(
    store: Store, records: Sequence[RunRecord], live: Iterable[tuple[RunRecord, list[Entry]]] = ()
) -> Erased:
    """`live` are unfinished runs with their journals. Those of an older release have no holds."""
    runs, holds, blobs = FinishedRuns(store), Holds(store), StoreBlobs(store)
    nonces = {record.nonce for record in records}
    endings = [name for own in side_by_side(runs.endings_of, records) for name in own]
    doomed, needed, seen = _Needs(blobs), _Needs(blobs), set(endings)

    def journals(names: Iterable[str]) -> Iterable[tuple[list[Entry], RunRecord]]:
        def read(name: str) -> tuple[list[Entry], RunRecord] | None:
            with suppress(MissingBlob):  # Another clean-up has just taken it.
                return (run := FinishedRun(store, name)).entries(), run.record
            return None

        return filter(None, side_by_side(read, names))

    def note_the_others() -> None:
        unseen = [name for name in runs.endings() if name not in seen]
        seen.update(unseen)
        for journal in journals(name for name in unseen if nonce_in(name) not in nonces):
            needed.add(*journal)

    for journal in journals(endings):
        doomed.add(*journal)
    if doomed.in_order():
        for record, entries in live:
            needed.add(entries, record)
        note_the_others()
    gone = [digest for digest in doomed.in_order() if digest not in needed]
    if gone:
        with holds.sweeping(gone) as renew:
            held = Marks()
            for marks in holds.of_others(nonces):
                held.add(marks)
                renew()
            note_the_others()  # A run that has just ended has swapped its holds for its journal.
            gone = [digest for digest in gone if digest not in needed and digest not in held]
            blobs.delete(gone, renew)
    for _ in side_by_side(holds.drop, nonces):
        pass
    runs.delete(endings)
    return Erased(doomed.contents.difference(gone))


def erase_from_history(history: HistoryStore, records: Sequence[RunRecord]) -> Erased:
    """The caller is `erasing`."""
    path, nonces = history.home / "history.db", {record.nonce for record in records}
    try:
        with closing(connect(path)) as database:
            before = _size(path)
            database.execute("PRAGMA secure_delete = ON")
            shared = _erase_blobs(history, database, records)
            for some in batched(nonces, _AT_ONCE):
                with database:
                    for table in ("runs", "entries", "holds"):
                        rows = [(nonce,) for nonce in some]
                        database.executemany(f"DELETE FROM {table} WHERE nonce = ?", rows)
            remark = _shrink(history, database, path)
    except (sqlite3.Error, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot delete from {path}: {cause}. Fix that, and try again.") from None
    for record in records:
        forget_open_calls(history.home, record.nonce)
        if not is_held(lock := run_lock(history.home, record.run_id)):
            lock.unlink(missing_ok=True)
    return Erased(shared, max(0, before - _size(path)), remark)


def _erase_blobs(
    history: HistoryStore, database: sqlite3.Connection, records: Sequence[RunRecord]
) -> set[str]:
    """Returns those that stay."""
    nonces, doomed, needed = {one.nonce for one in records}, _Needs(history), _Needs(history)
    for record in records:
        sql = "SELECT entry FROM entries WHERE nonce = ? AND key GLOB ?"
        rows = database.execute(sql, (record.nonce, _BLOB_KEYS))
        doomed.add((Entry.decode(entry) for (entry,) in rows), record)
    if not doomed.in_order():
        return set()
    for stored in history.every("status NOT IN ('completed', 'incomplete')"):
        needed.add(record=None if stored.record.nonce in nonces else stored.record)
    read_up_to, shared, held, known_holds = 0, set[str](), Marks(), set[str]()

    def catch_up() -> None:
        nonlocal read_up_to
        (last,) = database.execute("SELECT coalesce(max(id), 0) FROM entries").fetchone()
        sql = "SELECT nonce, entry FROM entries WHERE id > ? AND key GLOB ?"
        rows = database.execute(sql, (read_up_to, _BLOB_KEYS))
        needed.add(Entry.decode(entry) for nonce, entry in rows if nonce not in nonces)
        read_up_to = last

    catch_up()  # Most of the reading, while others can still write.
    for some in batched(doomed.in_order(), _AT_ONCE):
        with database:
            # A run's hold is either in by now, or that run will find the blob missing and add it.
            database.execute("BEGIN IMMEDIATE")
            catch_up()
            holds = database.execute("SELECT nonce, marks FROM holds")
            for marks in {marks for nonce, marks in holds if nonce not in nonces} - known_holds:
                known_holds.add(marks)
                held.add(marks)
            shared.update(digest for digest in some if digest in needed or digest in held)
            for table in ("chunks", "blobs"):
                gone = [(digest,) for digest in some if digest not in shared]
                database.executemany(f"DELETE FROM {table} WHERE digest = ?", gone)
    return shared & doomed.contents


def _size(path: Path) -> int:
    return sum(one.stat().st_size for one in (path, Path(f"{path}-wal")) if one.exists())


def _shrink(history: HistoryStore, database: sqlite3.Connection, path: Path) -> str | None:
    """Returns why the file keeps its size, if it does."""

    def pragma(name: str) -> int:
        return int(database.execute(f"PRAGMA {name}").fetchone()[0])

    why = None
    if pragma("auto_vacuum"):
        while pragma("freelist_count"):
            database.executescript("PRAGMA incremental_vacuum(4096)")
    elif _size(path) > _QUICK_TO_REWRITE and _is_busy(history):
        why = "runs are writing to it"
    else:  # An older release made it, and only a rewrite makes it one that can shrink.
        try:
            database.executescript("PRAGMA temp_store = FILE; PRAGMA auto_vacuum = 2; VACUUM")
        except sqlite3.OperationalError as error:
            why = str(error)
    database.executescript("PRAGMA busy_timeout = 2000; PRAGMA wal_checkpoint(TRUNCATE)")
    return why and (
        f"{path} must be rewritten once before it can shrink, and cannot be now: {why}. "
        "New runs use the room, and the next clean-up tries again."
    )


def _is_busy(history: HistoryStore) -> bool:
    running = history.every("status = 'running'")
    return any(clock.now() - history.last_active(one.record) < 3600 for one in running)
