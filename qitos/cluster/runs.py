"""The runs in a cluster: their records, their journals, and the leases of their drivers."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from qitos.cluster.connection import Connection
from qitos.cluster.files import BlobsOfOlderRun, Freight, RedisBlobs
from qitos.cluster.inbox import Inbox, Receive
from qitos.cluster.jobs import JobStore
from qitos.cluster.journal import USAGE_FIELDS, RedisJournal, WorkerJournal, read_usage
from qitos.cluster.payload import ReceivedJob, driver_payload
from qitos.cluster.pieces import PieceStream
from qitos.cluster.records import RunRecord
from qitos.cluster.store import Store, store_for
from qitos.cluster.store_blobs import StoreBlobs
from qitos.cluster.ticker import UNSUPERVISED_LEASE
from qitos.core import jsontext
from qitos.core.cancel import CancelToken
from qitos.core.errors import QitosError, UsageError
from qitos.core.host import FileCacheSettings
from qitos.engine import events
from qitos.engine.blobs import Blobs, batched
from qitos.engine.file_cache import CachedBlobs
from qitos.engine.journal import Entry
from qitos.engine.workspace import Workspace

RunLease = Literal["running", "cancelled", "lost"]


class Acquisition(NamedTuple):
    outcome: Literal["created", "acquired", "held", "ended", "gone", "other"]
    """`created` if Redis did not have the run, `gone` if it has left Redis since another driver
    had it, and `other` if another run has its id."""
    holder: str = ""
    """The driver that has it, if it is `held`."""


class UnknownRun(UsageError):
    code = "unknown_run"


def _record(fields: list[Any]) -> RunRecord | None:
    encoded, status, error, *usage = fields
    if not encoded:
        return None
    record = RunRecord.decode(encoded).changed(status=status.decode(), usage=read_usage(usage))
    if error and record.status == "failed":
        return record.changed(stop_reason="error", error=jsontext.loads(error))
    return record.changed(stop_reason="cancelled") if record.status == "cancelled" else record


def _creation(record: RunRecord) -> tuple[Any, ...]:
    return record.run_id, record.nonce, record.stored(), int(not record.spec.bulk)


class RunStore:
    def __init__(self, connection: Connection, freight: Freight, jobs: JobStore) -> None:
        self._connection = connection
        self._freight = freight
        self._on_this_host: Callable[[str], Blobs] | None = None
        self._jobs = jobs

    def read(self, run_id: str) -> RunRecord | None:
        """A run whose driver has died shows as queued."""
        return _record(self._connection.run("read_run", run_id, *USAGE_FIELDS))

    def latest(self, most: int) -> list[RunRecord]:
        found = self._connection.run("list_runs", most, *USAGE_FIELDS)
        return [record for fields in found if (record := _record(fields))]

    def every(self) -> Iterator[RunRecord]:
        """But for evaluations' samples, which are in no list."""
        ids = self._connection.call("ZRANGE", self._connection.key("runs"), 0, -1)
        for some in batched(ids, 100):
            found = self._connection.run_each("read_run", [(one, *USAGE_FIELDS) for one in some])
            yield from filter(None, map(_record, found))

    def unfinished_journals(self) -> Iterator[tuple[RunRecord, list[Entry]]]:
        """Of the runs whose files are in a store."""
        for record in self.every():
            if record.spec.store and not record.ended:
                yield record, self.journal(record.run_id).entries()

    def is_driven(self, run_id: str) -> bool:
        """A cancelled run still is, until its driver has written its last entry."""
        return bool(self._connection.run("is_driven", run_id))

    def keep_files_in(self, files_of: Callable[[str], Blobs]) -> None:
        """By nonce. For a cluster that is all on this host, whose Redis need hold no file."""
        self._on_this_host = files_of

    def _files(self, run_id: str, nonce: str, cancel: CancelToken, store: Store | None) -> Blobs:
        if store:
            return StoreBlobs(store, cancel, nonce)
        if self._on_this_host:
            return self._on_this_host(nonce)
        return RedisBlobs(self._freight, run_id, cancel)

    def journal(
        self,
        run_id: str,
        nonce: str = "",
        fence: str = "",
        cancel: CancelToken | None = None,
        store: Store | None = None,
    ) -> RedisJournal:
        """Writing needs the run's `nonce`. Its driver also gives its `fence`.

        Its files are in `store`, or else in Redis.
        """
        files = self._files(run_id, nonce, cancel or CancelToken(), store)
        return RedisJournal(self._connection, files, run_id, nonce, fence)

    def worker_journal(
        self,
        job: ReceivedJob,
        cache: FileCacheSettings,
        cancel: CancelToken,
        blank: bool,
        store: Store | None,
    ) -> WorkerJournal:
        run_id, older = job.run_id, job.version < 4
        files = self._files(run_id, job.nonce, cancel, store)
        if older:
            files = BlobsOfOlderRun(self._freight, run_id, cancel)
        if older or store or not self._on_this_host:
            files = CachedBlobs(files, cache, cancel)
        journal = WorkerJournal(self._connection, files, run_id, job.nonce, cancel, blank)
        journal.for_older_release = older
        return journal

    def past_of_job(self, run_id: str, path: str) -> list[Entry]:
        """In the order stored: the entries from within a job, and those about resumes."""
        return list(map(Entry.decode, self._connection.run("past_of_job", run_id, path)))

    def pieces(self, run_id: str, nonce: str) -> PieceStream:
        return PieceStream(self._connection, run_id, nonce)

    def create(self, record: RunRecord) -> RunRecord:
        """Store a run as queued, with no driver asked for. If its id is taken, return that run."""
        self._connection.run("create", *_creation(record))
        return self.read(record.run_id) or record

    def put_back(self, record: RunRecord, driver: str) -> None:
        """`create`, unless another driver has had the run since this one."""
        self._connection.run("create", *_creation(record), driver)

    def submit(
        self,
        record: RunRecord,
        files: Workspace,
        entries: Iterable[Entry] = (),
        store: Store | None = None,
    ) -> RunRecord:
        """Hand a run to the orchestrators. If its id is taken, return that run instead.

        `entries` are its journal so far. Their files must be in the same place as `files`.
        `store` is this host's.
        """
        stored = self.create(record)
        # Also for a run that was there, in case whoever submitted it died half way.
        if stored.status == "queued" and stored.spec.files == files.digest:
            journal = self.journal(
                stored.run_id, stored.nonce, store=store_for(stored.spec.store, store)
            )
            if stored.nonce == record.nonce:
                journal.restore(entries, files.blobs)
            files.copied_to(journal)
            self._jobs.enqueue([driver_payload(stored)])
        return stored

    def requeue(self, record: RunRecord) -> bool:
        """Have the orchestrators resume a run that Redis has, under `record`'s settings.

        False if it has a driver, or is no longer there.
        """
        queued = record.reopened("queued")
        if not self._connection.run("reopen", record.run_id, record.nonce, queued.encode()):
            return False
        self._jobs.enqueue([driver_payload(queued)])
        return True

    def cancel(self, run_id: str) -> bool:
        """False if it had ended. Its driver and workers notice within a second."""
        return self._connection.run("cancel", run_id) in (b"queued", b"running")

    def forget(self, run_id: str) -> None:
        """Delete a run that has ended and been copied into history."""
        self._connection.run("forget", run_id)

    def delete(self, record: RunRecord) -> bool:
        """False if it is under way. Orchestrators learn of it, also if Redis no longer has it."""
        happened = (entry.event for entry in self.journal(record.run_id).entries())
        jobs = [job for one in happened if isinstance(one, events.Submitted) for job in one.jobs]
        if not self._connection.run("delete_run", record.run_id, record.nonce):
            return False
        self._jobs.forget(record.nonce, ["", *(job["key"] for job in jobs)])
        return True

    def deleted_since(self, after: int) -> tuple[list[str], int]:
        """The nonces of the runs that were deleted, and the next `after`."""
        until, nonces = self._connection.run("deleted_since", after)
        return [nonce.decode() for nonce in nonces], int(until)

    def acquire(
        self,
        record: RunRecord,
        driver: str,
        fence: str,
        revive: bool,
        lease: float = UNSUPERVISED_LEASE,
    ) -> Acquisition:
        """Try to become the run's driver. `fence` is new for each hold on a run."""
        given = (driver, fence, int(revive), round(lease * 1000))
        reply = self._connection.run("acquire", *_creation(record), *given)
        return Acquisition(*(word.decode() for word in reply))

    def renew(
        self, holds: Iterable[tuple[str, str]], lease: float = UNSUPERVISED_LEASE
    ) -> list[RunLease]:
        """Renew the lease of each run id and fence."""
        rows = [(*hold, round(lease * 1000)) for hold in holds]
        states = self._connection.run_each("renew_run", rows)
        if error := self._connection.stalled():
            raise error
        return [state.decode() for state in states]

    def fail(self, run_id: str, error: QitosError) -> bool:
        """End a run that nobody can drive. False if it has ended, or has a driver after all."""
        return bool(self._connection.run("fail", run_id, jsontext.dumps(error.to_json())))

    def finish(self, record: RunRecord, fence: str) -> bool:
        """Store the outcome for the run's retention. False if this driver had lost the run."""
        retention = round(record.spec.retention * 1000)
        given = (record.run_id, fence, record.status, record.stored(), retention)
        return bool(self._connection.run("finish", *given))

    def discard(self, record: RunRecord, fence: str) -> None:
        """End a run that has no retention, without waiting for Redis."""
        self._connection.start("finish", record.run_id, fence, record.status, "", 0)

    def release(self, run_id: str, fence: str) -> None:
        """Let a run go for another driver to take. Its jobs carry on."""
        self._connection.start("release", run_id, fence).wait(2)

    def inbox(self, driver: str, receive: Receive) -> Inbox:
        """Call `receive` with the run id and entry of whatever workers write for this driver."""
        return Inbox(self._connection, driver, receive)
