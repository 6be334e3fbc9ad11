"""A supervisor's place in its pool, which decides how many processes it runs."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from qitos.cluster import Cluster
from qitos.cluster.pools import Host, WorkerInfo
from qitos.cluster.queues import RUNS_LANE
from qitos.cluster.ticker import Ticker
from qitos.core.errors import ClusterError, UsageError
from qitos_workers.autoscaler import Autoscaler
from qitos_workers.supervisor import Supervisor

log = logging.getLogger("qitos")
_SILENT_AFTER = 5


class Membership:
    """Talks to Redis on a timer of its own, so that an outage never stops the supervising."""

    def __init__(
        self,
        cluster: Cluster,
        pool: str,
        name: str,
        lanes: Sequence[str],
        supervisor: Supervisor,
        autoscaler: Autoscaler,
        lease: float,
    ) -> None:
        self.cluster = cluster
        self.pool = pool
        self.supervisor = supervisor
        self.workers: list[WorkerInfo] = []
        """This host's processes, as they last described themselves."""
        self._name = name
        self._lease = lease
        self._lanes = lanes
        self._autoscaler = autoscaler
        self._heard = time.monotonic()

    def __enter__(self) -> "Membership":
        if pool := self.cluster.pools.live().get(self.pool):
            drives = RUNS_LANE in pool.hosts[0].kinds
            if drives != (RUNS_LANE in self._lanes):
                others = "orchestrators" if drives else "workers"
                raise UsageError(f"The pool {self.pool} is made of {others}. Give another --pool.")
        self._tend(joining=True)
        self._ticker = Ticker(self._tend)
        return self

    def __exit__(self, *exception: object) -> None:
        self._ticker.stop()
        with suppress(ClusterError):
            self.cluster.pools.leave(self.pool, self._name)

    @property
    def reaches_redis(self) -> bool:
        return time.monotonic() - self._heard < _SILENT_AFTER

    def _tend(self, joining: bool = False) -> None:
        supervisor = self.supervisor
        host = Host(
            self._name,
            self._lanes,
            wanted=0 if supervisor.draining else supervisor.wanted,
            restarts=supervisor.restarts,
            draining=supervisor.draining,
        )
        self.cluster.pools.vouch(supervisor.names(), self._lease)
        pool = self.cluster.pools.tend(self.pool, host, joining)
        self.workers = self.cluster.pools.workers_named(supervisor.names())
        self._heard = time.monotonic()
        staying = sorted(one.name for one in pool.hosts if not one.draining)
        if self._name in staying:
            wanted = self._share(pool.size, staying)
            if wanted != supervisor.wanted:
                log.info("Going from %d to %d processes.", supervisor.wanted, wanted)
                supervisor.wanted = wanted

    def _share(self, size: int | None, hosts: list[str]) -> int:
        if size is not None:  # Every host sees the same list, so the shares add up.
            each, extra = divmod(size, len(hosts))
            return each + (hosts.index(self._name) < extra)
        jobs = self.cluster.jobs
        waiting = jobs.depth(jobs.queues(self._lanes)) / len(hosts)
        running = sum(one.about["busy"] for one in self.workers if not one.about["draining"])
        return self._autoscaler.follow(running + waiting, time.monotonic())
