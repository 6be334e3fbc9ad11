"""A driver's hold on one run: a local copy of its journal, and its jobs that are still out."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.payload import job_payload
from qitos.cluster.records import RunRecord, Status
from qitos.cluster.store import Store
from qitos.core import clock
from qitos.core.cancel import CancelToken
from qitos.core.errors import Abandoned, ClusterError, Halt, QitosError
from qitos.core.release import VERSION
from qitos.core.resources import MOST_HAND_BACKS, HostError
from qitos.core.usage import Usage
from qitos.engine import events, keys
from qitos.engine.blobs import BlobSource, Chunk
from qitos.engine.catalog import Catalog
from qitos.engine.journal import Entry, Journal, copy_blobs, fingerprint, keep_blobs
from qitos.engine.past import Past
from qitos.engine.review import open_questions
from qitos.engine.session import Deliver, Session, Ticket
from qitos.engine.standing import Standing, standing_in
from qitos.engine.versions import Versions
from qitos_orchestrator.history import HistoryStore

Watch = Callable[[Entry], None]
_CHECK_AFTER = 2.0
_STOPPING = "The orchestrator is stopping."


@dataclass
class _Outstanding:
    ticket: Ticket
    deliver: Deliver
    payload: dict[str, Any]
    since: float = field(default_factory=time.monotonic)
    missed: bool = False

    def holds(self, key: str) -> bool:
        """Whether the entry under `key` comes from within this job."""
        path, own = keys.path_of(key), keys.path_of(self.ticket.key)
        return path == own or keys.is_below(path, own)


class LiveRun(Journal):
    """It is also the run's `Dispatcher`."""

    session: Session

    def __init__(
        self,
        cluster: Cluster,
        history: HistoryStore,
        record: RunRecord,
        watch: Watch | None,
        store: Store | None,
        catalog: Catalog,
    ) -> None:
        self.catalog = Catalog(parent=catalog)
        self.record = record
        self.fence = secrets.token_hex(8)
        self.cancel = CancelToken()
        self.held = False
        self.served_since: float | None = None
        """When the oldest worker began that was seen to fit. Later ones may replace it."""
        self.first_job_at: float | None = None
        """Stands in for that if the worker came and went between two looks at the cluster."""
        self.is_routed = True
        """False where its workers are its own, and no others will come."""
        self.under_way: list[str] = []
        self._moved_on: Versions = {}
        self._cluster = cluster
        self._history = history
        self._kept = history.files_of(record.nonce)
        self._watch = watch
        self._redis = cluster.runs.journal(
            record.run_id, record.nonce, self.fence, self.cancel, store
        )
        self._lock = threading.RLock()
        self._entries: dict[str, Entry] = {}
        self._backlog: deque[Entry] = deque()
        self._spent = Usage()
        self._untouched = False
        """Whether no job of this run can have started before this hold."""
        self._submitted: set[str] = set()
        self._outstanding: dict[str, _Outstanding] = {}
        self._winding_down = False
        self._unanswered: set[str] = set()

    def synchronise(self, redis_is_new: bool, history_is_new: bool) -> None:
        """Give Redis and history each what only the other has."""
        stored = [] if history_is_new else self._history.entries(self.record.nonce)
        shared = [] if redis_is_new else self._redis.entries()
        known = {entry.key for entry in shared}
        for entry in stored:  # Redis may have evicted the files, and kept the run.
            if entry.key in known and entry.key not in self._entries:
                copy_blobs(entry, self._history, self._redis.files)
        stored = [one for one in stored if one.key not in known]
        self._redis.restore(stored, self._history)
        for entry in sorted([*shared, *stored], key=lambda entry: entry.at):
            self.absorb(entry)
        # Without a retention, Redis does not show that there was an earlier driver.
        if redis_is_new or self.record.spec.retention:
            self._untouched = all(
                isinstance(one.event, events.BlobsAdded) for one in shared + stored
            )

    def offer(self, offers: Sequence[Entry]) -> None:
        """History has the calls that they are made from, so it need not keep them too."""
        for entry in offers:
            self._redis.note(entry)
            self._entries.setdefault(entry.key, entry)
            self._untouched = False

    def past(self, resumed: bool) -> Past:
        """`resumed` is whether a person asked for this attempt, which its jobs must know too."""
        with self._lock:
            entries = list(self._entries.values())
        begun = any(isinstance(entry.event, events.Driving) for entry in entries)
        if resumed and begun:
            key = keys.for_event("", events.Resumed.kind, self.fence)
            entries.append(self.put(Entry.of(key, events.Resumed())))
        return Past(entries, afresh=resumed or not begun)

    def standing(self) -> Standing:
        """The work that another version of qitos, or a fork's parent, did in this run.

        It is journaled, so that each later resume sees the same.
        """
        kind, entries = events.StandingFixed.kind, list(self._entries.values())
        key, happened = keys.for_event("", kind, VERSION), (entry.event for entry in entries)
        versions = {one.version for one in happened if isinstance(one, events.Driving)}
        if VERSION not in versions and (done := standing_in(entries)):
            self.put(Entry(key, kind, dict(done)))
        return self._entries[key].data if key in self._entries else {}

    def attempt(self) -> tuple[int, float | None]:
        """How often the run has ended short of completion, and when it went on after that.

        A replay of a completed run is no new attempt, and has no time.
        """
        with self._lock:
            entries = sorted(self._entries.values(), key=lambda entry: entry.at)
        count, began = 0, self.record.created
        for entry in entries:
            match entry.event:
                case events.Ended(status="completed"):
                    return count, None
                case events.Ended():
                    count, began = count + 1, 0
                case events.Driving():
                    began = began or entry.at
        return count, began or clock.now()

    def catch_up(self) -> None:
        entries = self._redis.entries()
        try:
            for entry in entries:
                self.absorb(entry)
        finally:  # What was paid for is kept, even if a file before it could not be.
            for call in (one for one in entries if isinstance(one.event, events.Call)):
                self._keep(call)

    def seconds_used(self) -> float:
        """The time during which the run had a driver, without the gaps before each resume."""
        with self._lock:
            entries = sorted(self._entries.values(), key=lambda entry: entry.at)
        # These come before `Driving`.
        preparing = events.StandingFixed | events.Resumed | events.BlobsAdded
        spans = list(pairwise(one for one in entries if not isinstance(one.event, preparing)))
        seconds, had_driver = 0.0, True
        for a, b in reversed(spans):
            if not isinstance(b.event, events.Verdict):  # A person may answer while nothing drives.
                had_driver = not isinstance(b.event, events.Driving)
            seconds += (b.at - a.at) * had_driver
        return seconds

    def receive(self, entry: Entry) -> None:
        """`absorb`, for the thread that serves all runs and so must not wait for a file.

        Whatever follows a file may name it, and waits its turn. A paid call does not.
        """
        with self._lock:
            behind = bool(self._backlog) and not isinstance(entry.event, events.Call)
            if behind or isinstance(entry.event, events.BlobsAdded):
                self._backlog.append(entry)
                if not behind:
                    threading.Thread(target=self._work_off_backlog, daemon=True).start()
                return
        self.absorb(entry)

    def _work_off_backlog(self) -> None:
        try:
            while True:
                self.absorb(self._backlog[0])
                with self._lock:
                    self._backlog.popleft()
                    if not self._backlog:
                        return
        except BaseException as error:
            self.cancel.cancel(error)

    def absorb(self, entry: Entry) -> None:
        """Take in an entry that is already stored in Redis."""
        event = entry.event
        if entry.key not in self._entries:
            copy_blobs(entry, self._redis, self._kept)
        elif isinstance(event, events.JobError):
            return  # It is of an earlier attempt at the job.
        self._keep(entry)
        if isinstance(event, events.Verdict):
            self._wake_the_asker(entry)
        if isinstance(event, events.JobStarted) and event.job in self._outstanding:
            self.first_job_at = self.first_job_at or entry.at
        failed = event if isinstance(event, events.JobError) else None
        with self._lock:
            waiting = self._outstanding.pop(failed.job if failed else entry.key, None)
        if waiting:
            waiting.deliver(waiting.ticket, QitosError.from_json(failed.error) if failed else entry)

    def _keep(self, entry: Entry, in_redis: bool = True) -> None:
        with self._lock:
            if entry.key in self._entries:
                return
            self._entries[entry.key] = entry
            save = self._history.save_entry if in_redis else self._history.offer_entry
            save(self.record.nonce, entry)
            if usage := entry.usage:
                self._spent += usage
                if not self.record.spec.bulk:  # Nobody watches one sample's total grow.
                    self._history.save_usage(self.record.nonce, self._spent)
            if isinstance(entry.event, events.Question | events.Verdict):
                self._count_questions()
            if self._watch:
                self._watch(entry)

    def _count_questions(self) -> None:
        self._unanswered = {one.key for one in open_questions(self._entries.values())}
        if self.held:
            waiting = self.record.changed(status=self.status("running"), usage=self._spent)
            self._history.save_run(waiting, self.session.process)
            if self._winding_down:
                self.wind_down()
            self._history.flush()  # Whoever is told of a question must be able to answer it.

    def status(self, otherwise: Status) -> Status:
        return "waiting" if self._unanswered else otherwise

    def _wake_the_asker(self, answer: Entry) -> None:
        with self._lock:
            jobs = [job for job in self._outstanding.values() if job.holds(answer.key)]
        # If the job has not ended yet, this does nothing, and `check_job` enqueues it later.
        self._cluster.jobs.enqueue([job.payload for job in jobs])

    def collect_answers(self) -> None:
        """Take in answers that a process without access to this Redis wrote to history."""
        for key in self._unanswered:
            if answer := self._history.entry(self.record.nonce, key):
                self.absorb(self._redis.put(answer))

    def await_answer(self, key: str) -> Entry:
        while (answer := self.get(key)) is None:
            self.wait(0.1)
        return answer

    def wait(self, seconds: float) -> None:
        """For something that may never come, and so must not hold up a drain."""
        if self._winding_down:
            raise Abandoned(_STOPPING)
        self.cancel.sleep(seconds)

    def get(self, key: str) -> Entry | None:
        if entry := self._entries.get(key):
            return entry
        if self._winding_down and not self._is_within_a_tool(key):
            raise Abandoned(_STOPPING)
        return None

    def _is_within_a_tool(self, key: str) -> bool:
        """That tool may have had its effect, so a drain waits for it, but not for a person."""
        path, around = keys.path_of(key), map(keys.path_of, list(self.under_way))
        return not self._unanswered and any(keys.is_below(path, one) for one in around)

    def let_calls_finish(self) -> None:
        """In a drain, those that other threads of this run are making."""
        while self._winding_down and self.under_way and not self.cancel.reason:
            time.sleep(0.05)

    def put(self, entry: Entry) -> Entry:
        try:
            entry = self._redis.put(entry)
        except (ClusterError, Halt):
            # Paid for or done, so keep it for a resume.
            if isinstance(entry.event, events.Call | events.Tool):
                self._keep(entry, in_redis=False)
            raise
        self._keep(entry)
        return entry

    def note(self, entry: Entry) -> None:
        if entry.key not in self._entries:
            if self.record.spec.retention:  # Without one, only history is ever read.
                self._redis.note(entry)
            self._keep(entry)

    def tell(self, event: events.JournalEvent) -> None:
        """Record an event about this hold on the run: once for each kind, or each message."""
        mark = self.fence
        if isinstance(event, events.Notice):
            mark = fingerprint([mark, event.message])
        self.note(Entry.of(keys.for_event("", event.kind, mark), event))

    def hand_back(self, error: HostError) -> bool:
        """Say why this driver lets go. False if too many before it have."""
        with self._lock:
            own = [one.event for one in self._entries.values() if not one.path]
        if may := sum(isinstance(one, events.HandedBack) for one in own) < MOST_HAND_BACKS:
            self.tell(events.HandedBack(message=f"{error} The run waits for another orchestrator."))
        return may

    def spent(self) -> Usage:
        return self._spent

    def chunks(self, digests: Collection[str]) -> Iterator[Chunk]:
        lacking = self._history.lacking(digests)
        yield from self._history.chunks({*digests}.difference(lacking))
        yield from self._redis.chunks(lacking)

    def take(self, digests: Collection[str], source: BlobSource) -> None:
        if digests:
            self.put(keep_blobs(digests, source, self._kept, self._redis.files))

    @property
    def code(self) -> Versions:
        """The versions that its workers must have."""
        return {**self.catalog.versions, **self._moved_on} if self.is_routed else {}

    def move_on_to(self, versions: Versions) -> None:
        """`check_job` then enqueues the jobs that wait again."""
        self._moved_on = {name: versions[name] for name in self.code if name in versions}
        with self._lock:
            for job in self._outstanding.values():
                job.payload["code"] = self.code

    def submit(self, tickets: Sequence[Ticket], deliver: Deliver) -> None:
        self._history.require_room()
        in_process, store = self._cluster.address.in_process, self.record.spec.store
        code = self.code
        jobs = [
            _Outstanding(one, deliver, job_payload(self.session, one, in_process, store, code))
            for one in tickets
        ]
        with self._lock:
            self._outstanding.update((job.ticket.key, job) for job in jobs)
            blank = self._untouched and self._submitted.isdisjoint(one.key for one in tickets)
            self._submitted.update(one.key for one in tickets)
        self._enqueue(jobs, even_if_queued=False, blank=blank)

    def _enqueue(
        self, jobs: Sequence[_Outstanding], even_if_queued: bool, blank: bool = False
    ) -> None:
        if self._cluster.jobs.enqueue([job.payload for job in jobs], even_if_queued, blank):
            self.catch_up()  # Some had finished. Their calls and files come before their results.

    def overdue(self) -> list[_Outstanding]:
        with self._lock:
            jobs = list(self._outstanding.values())
        late = [job for job in jobs if time.monotonic() - job.since > _CHECK_AFTER]
        return [job for job in late if not any(map(job.holds, self._unanswered))]

    def check_job(self, job: _Outstanding, under_way: bool) -> None:
        """Enqueue an overdue job again if RQ has lost it."""
        # Wait for a second miss: after the first, its result may still be on its way.
        missed_before, job.missed = job.missed, not under_way
        if missed_before and job.missed and job.ticket.key in self._outstanding:
            job.missed = False
            self._enqueue([job], even_if_queued=True)

    def wind_down(self) -> None:
        """Give the run up as soon as no call of this process is open."""
        self._winding_down = True
        with self._lock:
            jobs = list(self._outstanding.values())
        for job in jobs:
            if not self._is_within_a_tool(job.ticket.key):
                job.deliver(job.ticket, Abandoned(_STOPPING))
