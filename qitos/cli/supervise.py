"""`qitos worker` and `qitos orchestrator`: one host's part of a supervised pool."""

import logging
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.queues import RUNS_LANE, process_name
from qitos.cluster.store import Store
from qitos.config.process import ProcessSettings
from qitos.config.reading import read_settings
from qitos.config.settings import Settings
from qitos.core.errors import QitosError, UsageError
from qitos.core.resources import fit_slots
from qitos.core.terminal import log_to_stderr
from qitos.hosting import PROCESS_COMMAND
from qitos.kit.sandbox import SandboxUnavailable, open_sandbox
from qitos_orchestrator.history import HistoryStore, default_home
from qitos_workers.autoscaler import Autoscaler
from qitos_workers.json_logs import log_as_json
from qitos_workers.membership import Membership
from qitos_workers.supervisor import Supervisor

log = logging.getLogger("qitos")


@dataclass(frozen=True)
class _Pool:
    """The flags that only a pool has."""

    pool: str
    shrink_after: float
    grace: float
    metrics_host: str
    log_format: str
    max_processes: int | None = None
    metrics_port: int | None = None


def worker(kinds: Sequence[str], **flags: Any) -> int:
    return _serve(flags, tuple(kinds), "worker")


def orchestrator(**flags: Any) -> int:
    return _serve(flags, (RUNS_LANE,), "orchestrator")


def _serve(flags: dict[str, Any], lanes: tuple[str, ...], role: str) -> int:
    name = process_name()
    pool = _Pool(**{one.name: flags.pop(one.name) for one in fields(_Pool) if one.name in flags})
    if pool.log_format == "text":
        log_to_stderr("%(asctime)s %(message)s")
        return _supervise(read_settings(flags), pool, lanes, role, name)
    log_as_json(pool=pool.pool, process=name)
    try:
        return _supervise(read_settings(flags), pool, lanes, role, name)
    except QitosError as error:
        log.error("%s", error)
        return 2


def _supervise(config: Settings, pool: _Pool, lanes: tuple[str, ...], role: str, name: str) -> int:
    if config.address is None:
        raise UsageError(f"The {role} needs a cluster. Give --redis URL, or set QITOS_REDIS_URL.")
    fewest, most = config.processes, pool.max_processes or config.processes
    if most < fewest:
        raise UsageError(f"--max-processes must be at least --processes, which is {fewest}.")
    settings = config.process(
        lanes=lanes,
        pool=pool.pool,
        grace=pool.grace,
        lease=config.lease,
        home=default_home(),
        json_logs=pool.log_format == "json",
        among_hosts=True,
    ).changed(host=config.worker_host())
    settings = settings.changed(slots=fit_slots(settings.slots))
    autoscaler = Autoscaler(fewest, most, settings.slots, pool.shrink_after)
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(config.address, float("inf")))
        store, unable = _check_host(settings)
        settings = settings.changed(store_id=store and store.prepare())
        given = settings.model_dump(mode="json")
        supervisor = Supervisor(cluster, PROCESS_COMMAND, given, autoscaler.size)
        member = Membership(
            cluster, settings.pool, name, lanes, supervisor, autoscaler, settings.lease
        )
        if pool.metrics_port:
            from qitos_workers.monitor import Monitor, serving

            stack.enter_context(
                serving(Monitor(member, unable), pool.metrics_host, pool.metrics_port)
            )
        stack.enter_context(member)
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, frame: signals.append(number))
        size = f"{supervisor.wanted} x {settings.slots} slots"
        log.info("%s pool %s: %s on %s", role, settings.pool, size, cluster.address)
        while not supervisor.done:
            if signals:
                signals.pop()
                log.info("Draining. Signal again to hand the work back at once.")
                supervisor.drain()
            supervisor.tend()
            time.sleep(0.1)
    return 0


def _check_host(settings: ProcessSettings) -> tuple[Store | None, str | None]:
    """A broken app or history is one clear error here, instead of a crash in each child.

    Returns the host's store, and the reason if it can do none of its jobs.
    """
    local = settings.local()
    if RUNS_LANE in settings.lanes:
        HistoryStore(default_home()).close()
    if "code" in settings.lanes:
        try:
            open_sandbox(settings.host.sandbox)
        except SandboxUnavailable as error:
            log.warning("%s", error)
            if settings.lanes == ("code",):
                return local.store, str(error)
    return local.store, None
