"""Finding runs, in Redis while it has them and in history afterwards."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.journal import RedisJournal
from qitos.cluster.records import RunRecord
from qitos.cluster.runs import UnknownRun
from qitos.core.errors import ClusterError
from qitos.engine.blobs import Blobs
from qitos.engine.journal import Entry
from qitos.engine.sharing import Find, Reader
from qitos_orchestrator.history import HistoryStore, StoredRun, default_home
from qitos_orchestrator.locks import is_held, run_lock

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

    def __post_init__(self) -> None:
        if self.record.state is None and (shared := self.record.shared_state):
            state = Reader(self._finder()).state(shared)
            object.__setattr__(self, "record", self.record.changed(state=state))

    @property
    def blobs(self) -> Blobs:
        return self.redis or self.archive.history

    def entries(self, after: int = 0, page: int = 1_000_000) -> list[Entry]:
        """As stored: see `whole`. Redis gives no more than a `page` at a time."""
        if self.redis:
            return self.redis.entries(after, page)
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

    def entry(self, key: str) -> Entry | None:
        return (
            self.redis.get(key)
            if self.redis
            else self.archive.history.entry(self.record.nonce, key)
        )


class Archive(ExitStack):
    def __init__(
        self, address: Address | None, patience: float = 300, remote: bool = False
    ) -> None:
        """`patience` is how many seconds of a Redis outage to wait through.

        A `remote` one knows only the cluster, and has no `history`.
        """
        super().__init__()
        self._patience = patience
        self._clusters: dict[str, Cluster] = {}
        self._tried: dict[str, float] = {}
        self._connecting = threading.Lock()
        self.cluster = self.enter_context(Cluster(address, patience)) if address else None
        self.remote = remote
        if not remote:
            self.history = self.enter_context(HistoryStore(default_home()))

    def _cluster_of(self, stored: StoredRun | None) -> Cluster | None:
        """The one that was given, or else the one that the run was started on."""
        url = stored and stored.origin and stored.origin["cluster"]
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

    def in_history(self, run_id: str) -> Found | None:
        """Without asking any cluster."""
        if (stored := self.history.find(run_id)) is None:
            return None
        return Found(self._as_it_stands(stored), stored, None, None, self)

    def lookup(self, run_id: str) -> Found | None:
        stored = None if self.remote else self.history.find(run_id)
        completed = stored and stored.record.status == "completed"
        cluster = self.cluster if completed else self._cluster_of(stored)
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
            raise UnknownRun(f"The cluster has no run {run_id!r}. It may have expired.")
        where = f"in {self.history.home}" + (
            f" or at {self.cluster.address}" if self.cluster else ""
        )
        raise UnknownRun(
            f"There is no run {run_id!r} {where}. List them with `qitos runs`, "
            "or give its cluster with --redis."
        )

    def live(self, most: int) -> list[RunRecord]:
        """The runs on which history may be behind: the cluster's newest, and unfinished ones."""
        records = {one.nonce: one for one in self.cluster.runs.latest(most)} if self.cluster else {}
        for stored in [] if self.remote else self.history.unfinished(most):
            if stored.record.nonce not in records:
                record = self.find(stored.record.run_id).record
                records[record.nonce] = record
        return list(records.values())

    def latest(self, most: int) -> list[RunRecord]:
        stored = [] if self.remote else self.history.latest(most)
        records = {one.record.nonce: one.record for one in stored}
        records |= {record.nonce: record for record in self.live(most)}
        newest = sorted(records.values(), key=lambda record: -record.created)[:most]
        return [self._with_state(record) for record in newest]

    def _with_state(self, record: RunRecord) -> RunRecord:
        found = self.lookup(record.run_id) if record.shared_state else None
        if found and found.record.nonce == record.nonce:
            return found.record
        # It is an earlier run with the same id, which only history has.
        return record if self.remote else Found(record, None, None, None, self).record
