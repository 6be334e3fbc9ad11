"""Whether the cluster's workers can do a run's jobs."""

import time
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.own_models import own_code
from qitos.cluster.pools import WorkerInfo
from qitos.cluster.queues import JOB_LANES
from qitos.cluster.store_url import require_same
from qitos.core.errors import UsageError
from qitos.core.release import VERSION
from qitos.engine import events
from qitos.engine.catalog import module_of, reference
from qitos.engine.versions import conflicts, spelled
from qitos.kit.mcp import McpSpecialist
from qitos.recipes.methods import built_in_catalog
from qitos_orchestrator.assembly import Assembly
from qitos_orchestrator.live_run import LiveRun

_FRESH_FOR = 0.5


class WorkerCheck:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._seen: dict[str, tuple[float, list[WorkerInfo]]] = {}

    def _workers(self, lane: str) -> list[WorkerInfo]:
        asked, workers = self._seen.get(lane, (0.0, []))
        if not workers or time.monotonic() - asked > _FRESH_FOR:
            workers = self._cluster.pools.workers_on(lane)
            self._seen[lane] = time.monotonic(), workers
        return workers

    def can_search(self) -> bool | None:
        """Whether every worker that says so has a search provider. None if none says."""
        said = [one.about["search"] for one in self._workers("model") if "search" in one.about]
        return all(said) if said else None

    def warn_if_unserved(self, run: LiveRun, lane: str) -> bool:
        if message := self._why_it_waits(run, lane):
            run.tell(events.NoWorker(message=message))
        return bool(message)

    def _why_it_waits(self, run: LiveRun, lane: str) -> str | None:
        """A run whose workers have all been replaced moves on to the new ones instead."""
        if not (workers := self._workers(lane)):
            return (
                f"No worker serves this run's {lane} jobs, so it waits. Start one: "
                f"qitos worker --redis '{self._cluster.address}'"
            )
        if all(troubles := [one.about.get("trouble") for one in workers]):
            return f"No worker can do this run's jobs, so it waits. {troubles[0]}"
        workers = [one for one in workers if not one.about.get("draining")] or workers
        if any(_fits(one, run) for one in workers):
            return None
        newest = max(workers, key=lambda one: one.about.get("born", 0))
        if "format" not in newest.about:
            return f"The run waits for a {lane} worker with qitos {VERSION}. All are older."
        theirs = newest.about["code"]
        differing = conflicts(run.code, theirs)
        old, new = (spelled({name: one[name] for name in differing}) for one in (run.code, theirs))
        if (served := run.served_since or run.first_job_at) and newest.about["born"] > served:
            run.move_on_to(theirs)
            said = f"Its workers with {old} have gone, so the run goes on with {new}."
            run.tell(events.Warned(message=said))
            return None
        return (
            f"The run's {lane} jobs need {old}, and worker {newest.name} has {new}, so it waits. "
            "Give the workers and its driver the same code. See `qitos status`."
        )

    def require(self, run: LiveRun, assembly: Assembly) -> None:
        """Name a worker that lacks the run's code or store, before any call is paid for."""
        built_in, needs = built_in_catalog().names(), list(assembly.engine.agent.needs())
        if needs and not self._cluster.address.in_process:
            needs += filter(None, map(own_code, assembly.models.all()))
        if store := run.record.spec.store:
            for lane in {getattr(code, "lane", "model") for code in needs} - {"driver"}:
                self._require_store(store, lane)
        for code in needs:
            name, lane = reference(code), getattr(code, "lane", "model")
            if lane == "driver" or name in built_in:
                continue
            run.catalog.share(code)  # So that its version counts.
            while self.warn_if_unserved(run, lane):
                run.wait(0.25)
            for worker in self._workers(lane):
                if _fits(worker, run) and name not in worker.about.get("offers", [name]):
                    self._seen.clear()
                    raise UsageError(
                        f"Worker {worker.name} does not have {name!r}. Start every worker with "
                        f"{_source_of(code)} (in tests, FakeCluster(apps=[...]))."
                    )
        self.note_who_fits(run)

    def note_who_fits(self, run: LiveRun) -> None:
        if run.served_since is None and run.code:
            own = [one for lane in JOB_LANES for one in self._workers(lane) if _fits(one, run)]
            run.served_since = min((one.about["born"] for one in own if one.about), default=None)

    def _require_store(self, store: str, lane: str) -> None:
        for worker in self._workers(lane):
            require_same(store, worker.about.get("store", store), f"worker {worker.name}")


def _fits(worker: WorkerInfo, run: LiveRun) -> bool:
    """A stock worker says nothing of itself, and checks each job instead."""
    about = worker.about
    return not about or ("format" in about and not conflicts(run.code, about["code"]))


def _source_of(code: Any) -> str:
    if isinstance(code, McpSpecialist):
        return f"a --config that has {code.name} under `mcp_servers`, or the --app that defines it"
    module = module_of(code)
    return f"--app {'the module that defines it' if module.startswith('qitos.') else module}"
