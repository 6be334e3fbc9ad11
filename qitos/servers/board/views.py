"""What the board reads of runs and of the cluster. While Redis is away, history still shows."""

from functools import lru_cache
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.pieces import Watcher
from qitos.cluster.records import RunRecord
from qitos.cluster.runs import UnknownRun
from qitos.cluster.store_url import StoreError
from qitos.core import clock
from qitos.core.errors import ClusterError
from qitos.servers.board import run_view
from qitos.servers.board.listing import Filter, list_runs
from qitos.servers.board.situation import driver_of, situation, states_of
from qitos.service.runs import Service
from qitos_orchestrator.archive import Found
from qitos_orchestrator.watching import open_calls

LIVE_RUNS = 500
"""How many of the newest runs the list takes from Redis, and from the store."""
_FROM_HISTORY = "Redis does not answer, so this is from local history."


def _watcher(cluster: Cluster, run_id: str, nonce: str) -> Watcher:
    return Watcher(cluster.runs.pieces(run_id, nonce))


class Views:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._watcher = lru_cache(maxsize=16)(_watcher)

    def _offline(self, run_id: str, error: Exception | None = None) -> Found:
        if found := self._service.without_redis(run_id):
            return found
        raise error or UnknownRun(run_id)

    def find(self, run_id: str) -> Found:
        try:
            return self._service.find(run_id)
        except ClusterError as error:
            return self._offline(run_id, error)

    def runs(self, wanted: Filter) -> dict[str, Any]:
        service, notice = self._service, None

        def unfinished(bulk: bool) -> list[RunRecord]:
            return [one.record for one in service.history.unfinished(LIVE_RUNS, bulk)]

        samples = unfinished(bulk=True) if True in wanted.bulk else []
        try:
            live = service.live(LIVE_RUNS) + samples
            states = states_of(service.cluster, live, service.find)
        except ClusterError as error:
            live, notice = unfinished(bulk=False) + samples, f"{_FROM_HISTORY} {error}"
            states = states_of(None, live, self._offline)
        try:
            live = service.with_finished(live, LIVE_RUNS)
        except StoreError as error:
            notice = str(error)
        states |= {one.nonce: one.status for one in live if one.ended}
        return list_runs(service.history, live, states, wanted) | {"notice": notice}

    def run(self, run_id: str, cursor: str) -> dict[str, Any]:
        run = self.find(run_id)
        if (driver := driver_of(run)) == "none" and not run.record.ended:
            run = self.find(run_id)  # It may have ended in between.
        record, stored = run.record, run.stored
        has_cluster = self._service.cluster or (stored and stored.cluster_url and not record.ended)
        asked = self._service.questions(run) if record.status == "waiting" else []
        return run_view.progress(run, cursor) | {
            "situation": situation(run, driver),
            "questions": [vars(question) for question in asked],
            "open": self._open_calls(run) if driver == "alive" and not record.spec.bulk else [],
            "notice": _FROM_HISTORY if has_cluster and not run.cluster else None,
            "now": clock.now(),
        }

    def _open_calls(self, run: Found) -> list[dict[str, Any]]:
        record = run.record
        if run.cluster and run.redis:
            return self._watcher(run.cluster, record.run_id, record.nonce).open_calls()
        return open_calls(self._service.history.home, record.nonce)

    def entry(self, run_id: str, key: str) -> dict[str, Any]:
        run = self.find(run_id)
        if entry := run.entry(key):
            return run_view.whole(next(run.whole([entry])))
        raise UnknownRun("This run has no such entry.")

    def cluster(self) -> dict[str, Any]:
        cluster = self._service.cluster
        return cluster.pools.status() | {"address": str(cluster.address)} if cluster else {}
