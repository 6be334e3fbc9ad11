"""Finding runs, in Redis while it has them, and afterwards in history or the store."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.journal import RedisJournal
from qitos.cluster.records import RunRecord
from qitos.cluster.runs import UnknownRun
from qitos.cluster.store import Store, store_at, store_for
from qitos.cluster.store_blobs import StoreBlobs
from qitos.cluster.store_url import StoreError
from qitos.core.errors import ClusterError
from qitos.engine.blobs import Blobs
from qitos.engine.journal import Entry
from qitos.engine.sharing import Find, Reader
from qitos_orchestrator.finished import FinishedRun, FinishedRuns, progress
from qitos_orchestrator.history import HistoryStore, StoredRun, default_home
from qitos_orchestrator.locks import is_held, run_lock
from qitos_orchestrator.outbox import Outbox

log = logging.getLogger("qitos")
_RETRY_SECONDS = 15


@dataclass(frozen=True)
class Found:
    record: RunRecord
    stored: StoredRun | None
    cluster: Cluster | None
    """The run's cluster, if it has one and that answers."""
    redis: RedisJournal | None
    """Its journal there, if Redis still has it."""
    archive: "Archive"
    finished: FinishedRun | None = None
    """The store's copy, if that has got further than any other."""

    def __post_init__(self) -> None:
        if self.record.state is None and (shared := self.record.shared_state):
            state = Reader(self._finder()).state(shared)
            object.__setattr__(self, "record", self.record.changed(state=state))

    @property
    def blobs(self) -> Blobs:
        if self.finished:
            return self.finished.blobs
        if not self.redis:
            return self.archive.history
        store = store_for(self.record.spec.store, self.archive.store_of(self.stored))
        return StoreBlobs(store) if store else self.redis

    def entries(self, after: int = 0, page: int = 1_000_000) -> list[Entry]:
        """As stored: see `whole`. Redis gives no more than a `page` at a time."""
        if journal := self.redis or self.finished:
            return journal.entries(after, page)
        return self.archive.history.entries(self.record.nonce, after)

    def whole(self, entries: Iterable[Entry], reader: Reader | None = None) -> Iterator[Entry]:
        """With each call's messages in full. One `reader` for all pages spares reading back."""
        reader = reader or Reader()
        reader.find = self._finder()
        return map(reader.whole, entries)

    def _finder(self) -> Find:
        """Who needs one earlier entry needs most, so they are read at once."""
        stored = cache(lambda: {entry.key: entry for entry in self.entries()})
        return lambda key: stored().get(key)

    @property
    def last_active(self) -> float:
        if self.redis or self.finished:
            return max([self.record.created, *(entry.at for entry in self.entries())])
        return self.archive.history.last_active(self.record)

    def entries_since(self, moment: float) -> list[Entry]:
        """History can tell that there are none without reading the journal."""
        if moment and not (self.redis or self.finished) and self.last_active < moment:
            return []
        return [entry for entry in self.entries() if entry.at >= moment]

    def entry(self, key: str) -> Entry | None:
        if journal := self.redis or self.finished:
            return journal.get(key)
        return self.archive.history.entry(self.record.nonce, key)


class Archive(ExitStack):
    def __init__(
        self,
        address: Address | None,
        patience: float = 300,
        remote: bool = False,
        store: str | None = None,
        lazily: bool = False,
    ) -> None:
        """`patience` is how many seconds of a Redis outage to wait through.

        A `remote` one knows only the cluster and the store, and has no `history`.
        """
        super().__init__()
        self._patience = patience
        self._clusters: dict[str, Cluster] = {}
        self._tried: dict[str, float] = {}
        self._connecting = threading.Lock()
        self.cluster = self.enter_context(Cluster(address, patience, lazily)) if address else None
        self.remote = remote
        self.store = store_at(store)
        self._finished = cache(FinishedRuns)
        self._store_failed = False
        if not remote:
            self.history = self.enter_context(HistoryStore(default_home(), may_only_read=True))
            if self.store:
                self.enter_context(closing(Outbox(self.history, self.store)))

    @property
    def places(self) -> list[str]:
        home, cluster, store = not self.remote and self.history.home, self.cluster, self.store
        return [str(one) for one in (home, cluster and cluster.address, store and store.url) if one]

    def store_of(self, stored: StoredRun | None) -> Store | None:
        """The one that was given, or else the one that the run was started with here."""
        return self.store or store_at(stored.store_url if stored else None)

    def cluster_of(self, stored: StoredRun | None) -> Cluster | None:
        """The one that was given, or else the one that the run was started on."""
        url = stored and stored.cluster_url
        if self.cluster or not url:
            return self.cluster
        with self._connecting:
            tried = self._tried.get(url)
            if url not in self._clusters and (
                not tried or time.monotonic() > tried + _RETRY_SECONDS
            ):
                try:
                    cluster = Cluster(Address.parse(url, None), self._patience)
                    self._clusters[url] = self.enter_context(cluster)
                except ClusterError:
                    self._tried[url] = time.monotonic()
                    if not tried:
                        log.warning(
                            "The cluster at %s does not answer, so this is from local history.", url
                        )
            return self._clusters.get(url)

    def _as_it_stands(self, stored: StoredRun) -> RunRecord:
        record = stored.record
        orphaned = stored.origin and not is_held(run_lock(self.history.home, record.run_id))
        return (
            record.changed(status="queued") if record.status == "running" and orphaned else record
        )

    def without_redis(self, run_id: str) -> Found | None:
        stored = self.history.find(run_id)
        found = Found(self._as_it_stands(stored), stored, None, None, self) if stored else None
        return self._or_finished(run_id, found, None)

    def lookup(self, run_id: str) -> Found | None:
        found = self._in_redis_or_history(run_id)
        return self._or_finished(run_id, found, found.cluster if found else self.cluster)

    def _or_finished(
        self, run_id: str, found: Found | None, cluster: Cluster | None
    ) -> Found | None:
        """The store's copy in place of `found`, if another host has taken the run further."""
        stored = found.stored if found else None
        if not (store := self.store_of(stored)) or (found and self._is_current(found)):
            return found
        try:
            finished = self._finished(store).find(run_id, found.record.nonce if found else None)
        except StoreError as error:
            if found is None:
                raise
            if not self._store_failed:
                log.warning("warning: %s It may have more of this run.", error)
            self._store_failed = True
            return found
        if finished is None or (found and progress(finished.record) <= progress(found.record)):
            return found
        return Found(finished.record, stored, cluster, None, self, finished)

    def _is_current(self, found: Found) -> bool:
        record = found.record
        if record.ended:
            return record.status == "completed"
        return bool(found.redis) or is_held(run_lock(self.history.home, record.run_id))

    def _in_redis_or_history(self, run_id: str) -> Found | None:
        stored = None if self.remote else self.history.find(run_id)
        completed = stored and stored.record.status == "completed"
        cluster = self.cluster if completed else self.cluster_of(stored)
        if cluster and (record := cluster.runs.read(run_id)):
            if not (stored and stored.record.nonce == record.nonce):
                stored = None
            if not (stored and completed):
                return Found(record, stored, cluster, cluster.runs.journal(run_id), self)
        if stored is None:
            return None
        return Found(self._as_it_stands(stored), stored, cluster, None, self)

    def find(self, run_id: str) -> Found:
        if found := self.lookup(run_id):
            return found
        if self.remote:
            more = "Nor has the store." if self.store else "It may have expired."
            raise UnknownRun(f"The cluster has no run {run_id!r}. {more}")
        raise UnknownRun(
            f"There is no run {run_id!r} in {' or at '.join(self.places)}. List them with "
            "`qitos runs`, or give its cluster with --redis or its store with --store."
        )

    def live(self, most: int) -> list[RunRecord]:
        """The runs on which history may be behind: the cluster's newest, and unfinished ones."""
        records = {one.nonce: one for one in self.cluster.runs.latest(most)} if self.cluster else {}
        for stored in [] if self.remote else self.history.unfinished(most):
            if stored.record.nonce not in records:
                record = self.find(stored.record.run_id).record
                records[record.nonce] = record
        return list(records.values())

    def with_finished(self, live: list[RunRecord], most: int) -> list[RunRecord]:
        """`live`, and those of the store's newest runs on which it and history may be behind."""
        records = {record.nonce: record for record in live}
        for record in self._finished(self.store).latest(most) if self.store else ():
            nonce = record.nonce
            known = records.get(nonce) or (None if self.remote else self.history.record_of(nonce))
            if known is None or progress(record) > progress(known):
                records[nonce] = record
        return list(records.values())

    def latest(self, most: int) -> list[RunRecord]:
        stored = [] if self.remote else self.history.latest(most)
        records = {one.record.nonce: one.record for one in stored}
        records |= {record.nonce: record for record in self.with_finished(self.live(most), most)}
        newest = sorted(records.values(), key=lambda record: -record.created)[:most]
        return [self._with_state(record) for record in newest]

    def _with_state(self, record: RunRecord) -> RunRecord:
        found = self.lookup(record.run_id) if record.shared_state else None
        if found and found.record.nonce == record.nonce:
            return found.record
        # It is an earlier run with the same id, which only history has.
        return record if self.remote else Found(record, None, None, None, self).record
