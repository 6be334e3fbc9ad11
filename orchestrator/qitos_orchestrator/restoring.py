"""After a failover, a driver gives the new primary what history has and it lacks."""

import logging
import math
import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from qitos.cluster import Cluster
from qitos.cluster.inbox import Inbox
from qitos.cluster.journal import LostRun
from qitos.cluster.payload import driver_payload
from qitos.cluster.store import Store
from qitos.cluster.ticker import Ticker
from qitos.core.errors import QitosError
from qitos_orchestrator.history import HistoryStore

log = logging.getLogger("qitos")
_REMEMBERED_SECONDS = 60
_MOST_REMEMBERED = 2000


class _Hold(NamedTuple):
    nonce: str
    fence: str
    detached: bool
    until: float | None = None
    """When the driver let the run go."""
    failovers: float = math.inf
    """How many it had seen by then."""


class Restorer:
    """On a timer of its own, since files may take longer than a lease."""

    def __init__(
        self, cluster: Cluster, history: HistoryStore, name: str, inbox: Inbox, store: Store | None
    ) -> None:
        self._cluster = cluster
        self._history = history
        self._name = name
        self._inbox = inbox
        self._store = store
        self._failovers = inbox.failovers
        self._held: dict[str, _Hold] = {}
        self._recent: deque[_Hold] = deque(maxlen=_MOST_REMEMBERED)
        self._lock = threading.Lock()
        self._restoring = threading.Lock()
        self._ticker = Ticker(self._after_failover)

    def hold(self, nonce: str, fence: str, detached: bool) -> None:
        with self._lock:
            self._held[fence] = _Hold(nonce, fence, detached)

    def let_go(self, fence: str) -> None:
        """It is remembered for a while, since its end may be among the writes that get lost."""
        with self._lock:
            hold, failovers = self._held.pop(fence), self._inbox.failovers
            self._recent.appendleft(hold._replace(until=time.monotonic(), failovers=failovers))

    def _after_failover(self) -> None:
        with self._restoring:
            if (before := self._failovers) == (failovers := self._inbox.failovers):
                return
            self._failovers, since = failovers, time.monotonic() - _REMEMBERED_SECONDS
            with self._lock:
                recent = [hold for hold in self._recent if hold.until and hold.until > since]
                holds = [*self._held.values(), *recent]
            with suppress(QitosError):  # What could be written is still worth restoring.
                self._history.flush()
            for hold in holds:
                try:
                    with suppress(LostRun):  # Whoever takes it next starts from history.
                        self._restore(hold, was_driving=hold.failovers > before)
                except QitosError as error:
                    log.warning("A run could not be restored after a failover. %s", error)

    def _restore(self, hold: _Hold, was_driving: bool) -> None:
        runs, record = self._cluster.runs, self._history.record_of(hold.nonce)
        if record is None:
            return
        # If we let it go before the failover, it may be missing because another has ended it.
        needs_job = was_driving and hold.detached and not record.ended
        if needs_job:
            runs.put_back(record, self._name)
        store = self._store if record.spec.store else None
        # With no fence, since the new primary may never have heard of ours.
        journal = runs.journal(record.run_id, record.nonce, store=store)
        journal.restore_lost(self._history.entries(record.nonce), self._history)
        if needs_job:
            self._cluster.jobs.enqueue([driver_payload(record)])
        elif record.ended and hold.until:
            runs.finish(record, hold.fence)

    def close(self) -> None:
        self._ticker.stop()
        if self._inbox.failovers:  # A command may have met one with its last write.
            last = threading.Thread(target=self._after_failover, daemon=True)
            last.start()
            last.join(5)  # Redis may be away again.
