"""A cluster's pools: the hosts that belong to each, and their worker processes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qitos.cluster.connection import Connection, Pending
from qitos.cluster.jobs import LANES, JobStore
from qitos.cluster.queues import RqWorker
from qitos.cluster.scripts import worker_key

_STOCK_POOL = "(rq worker)"


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    about: dict[str, Any]
    """What it says of itself: `pool`, `slots`, `busy`, `load` and more. Empty if it is stock."""


@dataclass(frozen=True)
class Host:
    """A supervisor, as it describes itself to its pool."""

    name: str
    kinds: Sequence[str]
    wanted: int
    restarts: int
    draining: bool


@dataclass(frozen=True)
class Pool:
    size: int | None
    """The number of processes that `qitos scale` gave it, if any."""
    hosts: list[Host]


def _pool(size: bytes | None, hosts: Sequence[bytes]) -> Pool:
    said = [json.loads(host) for host in hosts]
    known = [Host(**{name: one[name] for name in Host.__dataclass_fields__}) for one in said]
    return Pool(None if size is None else int(size), known)


def _versions(members: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Who runs what. A process from before 0.5, or a stock worker, does not say."""
    groups: dict[str, dict[str, Any]] = {}
    for one in members:
        runs = {"qitos": one.get("qitos"), "code": one.get("code", {})}
        group = groups.setdefault(json.dumps(runs, sort_keys=True), runs | {"processes": []})
        group["processes"].append(one["name"])
    return [groups[key] for key in sorted(groups)]


class PoolStore:
    def __init__(self, connection: Connection, jobs: JobStore) -> None:
        self._connection = connection
        self._jobs = jobs

    def live(self) -> dict[str, Pool]:
        """The pools that have a host, by name."""
        found = self._connection.run("list_pools")
        return {name.decode(): _pool(size, hosts) for name, size, hosts in found}

    def names(self) -> list[str]:
        return sorted(self.live())

    def scale(self, pool: str, size: int | None) -> int:
        """None hands the choice back to each host. Returns how many hosts the pool has."""
        return int(self._connection.run("scale_pool", pool, "" if size is None else size))

    def tend(self, pool: str, host: Host, joining: bool = False) -> Pool:
        """Renew a host's place in its pool."""
        about = json.dumps(vars(host))
        return _pool(*self._connection.run("tend_pool", pool, host.name, about, int(joining)))

    def vouch(self, processes: Sequence[str], lease: float) -> None:
        """Say that these exist, which doubles their leases while they are too busy to renew."""
        self._connection.run_each("vouch", [(name, round(lease * 1000)) for name in processes])

    def leave(self, pool: str, host: str) -> None:
        self._connection.start("leave_pool", pool, host).wait(2)

    def announce(self, worker: RqWorker, about: dict[str, Any]) -> None:
        """Register in full each time, so as to reappear in a Redis that lost its data."""
        fields = [part for field in worker.registration(about).items() for part in field]
        queues = worker.queue_names()
        self._connection.run("beat", worker.key, len(queues), *queues, *fields)

    def sign_off(self, worker: RqWorker) -> None:
        self._connection.send("DEL", worker.key)
        for queue in worker.queue_names():
            self._connection.start("workers", queue)  # Listing them forgets those that have gone.

    def bury(self, process: str) -> Pending:
        """Free the jobs and runs of a process that is known to be dead, ahead of their leases.

        It does not wait for Redis. Later commands of this `Cluster` see its effect.
        """
        return self._connection.start("bury", process)

    def workers_on(self, lane: str) -> list[WorkerInfo]:
        return [
            WorkerInfo(key.decode().removeprefix(worker_key("")), json.loads(about))
            for key, about in self._connection.run("workers", self._jobs.queue(lane))
        ]

    def workers_named(self, names: Sequence[str]) -> list[WorkerInfo]:
        """Those of our processes that have registered and are alive."""
        asked = {name: self._connection.send("HGET", worker_key(name), "qitos") for name in names}
        found = {name: pending.wait() for name, pending in asked.items()}
        return [WorkerInfo(name, json.loads(about)) for name, about in found.items() if about]

    def status(self) -> dict[str, Any]:
        """Pools, queues and the latest failures, as JSON data. docs/scaling.md has the fields."""
        jobs = self._jobs
        return {"pools": self._pools(), "queues": jobs.status(), "failures": jobs.latest_failures()}

    def _pools(self) -> list[dict[str, Any]]:
        supervised = self.live()
        # Processes with no supervisor in Redis count too: stock workers, and embedded ones.
        workers: dict[str, dict[str, Any]] = {}
        for lane in LANES:
            for worker in self.workers_on(lane):
                about = {"pool": _STOCK_POOL, "slots": 1, "busy": 0, "kinds": []} | worker.about
                about["name"] = worker.name
                workers.setdefault(worker.name, about)["kinds"].append(lane)
        pools = []
        for name in sorted({*supervised, *(one["pool"] for one in workers.values())}):
            pool = supervised.get(name, Pool(None, []))
            hosts = pool.hosts
            members = [one for one in workers.values() if one["pool"] == name]
            serving = [one for one in members if not one.get("draining")]
            kinds = {kind for host in hosts for kind in host.kinds}
            kinds |= {kind for one in members for kind in one["kinds"]}
            pools.append(
                {
                    "name": name,
                    "kinds": [lane for lane in LANES if lane in kinds],
                    "hosts": len(hosts),
                    "processes": len(serving),
                    "draining": len(members) - len(serving),
                    "wanted": sum(host.wanted for host in hosts) if hosts else len(serving),
                    "scaled_to": pool.size,
                    "slots": sum(one["slots"] for one in members),
                    "busy": sum(one["busy"] for one in members),
                    "restarts": sum(host.restarts for host in hosts),
                    "versions": _versions(members),
                    "trouble": sorted({one["trouble"] for one in members if one.get("trouble")}),
                }
            )
        return pools
