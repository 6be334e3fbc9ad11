"""Opens the SQLite file of history, in today's format."""

import sqlite3
from contextlib import closing
from pathlib import Path

from qitos.core import formats
from qitos_orchestrator.locks import setting_up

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


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(database: sqlite3.Connection, path: Path) -> None:
    with database:
        if not _version(database):
            database.execute("PRAGMA auto_vacuum = INCREMENTAL")  # So that a clean-up shrinks it.
            database.execute("PRAGMA journal_mode = WAL")
            database.executescript(_SCHEMA)
        database.execute("BEGIN IMMEDIATE")
        formats.HISTORY.upgrade(database, _version(database), path)
        database.execute(f"PRAGMA user_version = {formats.HISTORY.version}")


def connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=30, check_same_thread=False)
    if _version(database) != formats.HISTORY.version:
        with setting_up(path.parent):  # SQLite waits for no lock while it changes the journal mode.
            _upgrade(database, path)
    database.execute("PRAGMA synchronous = NORMAL")
    # Otherwise each insert of many rows writes the pages that it changes to a temporary file.
    database.execute("PRAGMA temp_store = MEMORY")
    return database


def connect_to_read(path: Path) -> sqlite3.Connection:
    """Where nothing can be written. It is for one query, since it may not see later changes."""
    database = _read_only(path) if path.exists() else sqlite3.connect(":memory:")
    if _version(database) != formats.HISTORY.version:
        with closing(database) as older:
            older.backup(database := sqlite3.connect(":memory:"))
        _upgrade(database, path)
    database.execute("PRAGMA temp_store = MEMORY")
    return database


def _read_only(path: Path) -> sqlite3.Connection:
    uri, log = f"{path.absolute().as_uri()}?mode=ro", Path(f"{path}-wal")
    database = sqlite3.connect(uri, uri=True, timeout=30)
    try:
        _version(database)
    except sqlite3.OperationalError:
        # All connections share an index in a file. None can be made, so nobody is writing either.
        database.close()
        logged = log.exists() and log.stat().st_size
        database = sqlite3.connect(
            f"{uri}&{'vfs=unix-none' if logged else 'immutable=1'}", uri=True
        )
        database.execute("PRAGMA locking_mode = EXCLUSIVE")  # This keeps the index in memory.
    return database
