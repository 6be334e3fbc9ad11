"""Finished runs in a store. Each ending is a new object, so no writer can undo another's."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import groupby, islice
from tempfile import SpooledTemporaryFile

from qitos.cluster.records import RunRecord
from qitos.cluster.store import Download, Store, side_by_side
from qitos.cluster.store_blobs import StoreBlobs
from qitos.cluster.store_holds import Holds
from qitos.cluster.store_url import StoreError
from qitos.engine import events
from qitos.engine.blobs import CHUNK_BYTES, BlobSource, cut
from qitos.engine.journal import Entry, copy_blobs
from qitos.engine.sharing import Reader

_TOP = 10**16 - 1


def progress(record: RunRecord) -> tuple[bool, int]:
    """Of two records of one run, the greater is the later: each resume adds to its time."""
    return record.status == "completed", round(record.seconds * 1e6)


def _name(record: RunRecord) -> str:
    """Names sort with the newest run first, and each run's last ending before its others."""
    completed, spent = progress(record)
    age = _TOP - round(record.created * 1e6)
    return f"{age:016}-{record.nonce}-{not completed:d}{_TOP - spent:016}.jsonl.zst"


def nonce_in(name: str) -> str:
    return name.rpartition("/")[2].partition("-")[2].rpartition("-")[0]


def is_further(name: str, record: RunRecord) -> bool:
    """Whether the ending of this name is later than `record`, which is of the same run."""
    return name.rpartition("/")[2] < _name(record)


def _record_in(store: Store, name: str) -> RunRecord:
    with Download(store, name).unpacked() as lines:
        return RunRecord.decode(lines.readline())


class FinishedRun:
    def __init__(self, store: Store, name: str) -> None:
        self.record = _record_in(store, name)
        self.blobs = StoreBlobs(store)
        self._store, self._name = store, name

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        with Download(self._store, self._name).unpacked() as lines:
            entries = (Entry.decode(line.rstrip()) for line in islice(lines, 1, None))
            return {entry.key: entry for entry in entries}

    def entries(self, after: int = 0, most: int = 1_000_000) -> list[Entry]:
        return list(islice(self._entries.values(), after, after + most))

    def get(self, key: str) -> Entry | None:
        return self._entries.get(key)


class FinishedRuns:
    def __init__(self, store: Store) -> None:
        self.store = store
        # An object never changes, and the board asks for the same ones again and again.
        self._run = lru_cache(4)(lambda name: FinishedRun(store, name))
        self._listed = lru_cache(1024)(lambda name: _record_in(store, f"newest/{name}"))

    def save(self, record: RunRecord, entries: list[Entry], files: BlobSource) -> None:
        """In this order, so that whoever finds a run finds all of it."""
        blobs, name = StoreBlobs(self.store, holder=record.nonce), _name(record)
        if shared := record.shared_state:  # Written whole, so that a list needs no journal.
            reader = Reader({entry.key: entry for entry in entries}.get)
            record = record.changed(state=reader.state(shared))
        for entry in entries:
            copy_blobs(entry, files, blobs)
        self._write(f"runs/{record.run_id}/{name}", record, entries)
        if not record.spec.bulk:
            self._write(f"newest/{name}", record, ())
        if any(isinstance(entry.event, events.BlobsAdded) for entry in entries):
            with suppress(StoreError):  # Only a clean-up needs the right to delete.
                Holds(self.store).drop(record.nonce)

    def endings(self) -> list[str]:
        """The names of all, with those of evaluations' samples."""
        self.store.identify()
        return [name for name in self.store.bucket.walk("runs") if name.endswith(".jsonl.zst")]

    def endings_of(self, record: RunRecord) -> list[str]:
        folder = f"runs/{record.run_id}"
        return [f"{folder}/{one}" for one in self._names(folder) if nonce_in(one) == record.nonce]

    def delete(self, endings: list[str]) -> None:
        listed = [f"newest/{name.rpartition('/')[2]}" for name in endings]
        self.store.bucket.delete([*listed, *endings])

    def _write(self, name: str, record: RunRecord, entries: Iterable[Entry]) -> None:
        with SpooledTemporaryFile(4 * CHUNK_BYTES) as lines:
            lines.write(f"{record.encode()}\n".encode())
            for entry in entries:
                lines.write(f"{entry.encoded}\n".encode())
            lines.seek(0)
            self.store.write(name, cut(name, lines))

    def _names(self, folder: str) -> Iterator[str]:
        self.store.identify()  # Refuses a layout that is newer than ours.
        return (name for name in self.store.bucket.names(folder) if name.endswith(".jsonl.zst"))

    def find(self, run_id: str, nonce: str | None = None) -> FinishedRun | None:
        """Without a `nonce`, the newest of the runs that have this id."""
        for name in self._names(f"runs/{run_id}") if RunRecord.is_id(run_id) else ():
            if nonce in (None, nonce_in(name)):
                run = self._run(f"runs/{run_id}/{name}")
                if run.record.run_id == run_id:  # A file system may ignore letter case.
                    return run
        return None

    def latest(self, most: int) -> list[RunRecord]:
        last_endings = (next(own) for _, own in groupby(self._names("newest"), nonce_in))
        return list(side_by_side(self._listed, islice(last_endings, most)))
