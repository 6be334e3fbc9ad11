"""One worker or one orchestrator, wired up."""

import logging
from contextlib import ExitStack
from functools import partial

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import RUNS_LANE
from qitos.config.process import ProcessSettings
from qitos_orchestrator.driver import Driver
from qitos_orchestrator.history import HistoryStore, default_home
from qitos_workers.executor import Executor
from qitos_workers.pacing import SandboxPace
from qitos_workers.worker import Handler, Worker

log = logging.getLogger("qitos")


class ClusterNode(ExitStack):
    def __init__(self, settings: ProcessSettings, local: LocalSetup, name: str) -> None:
        super().__init__()
        self._settings = settings
        self._about = {
            "pool": settings.pool,
            "offers": local.catalog.names(),
            "search": bool(local.host.web.search),
            "store": settings.store_id,
        }
        self._name = name
        self._cluster = self.enter_context(Cluster(Address.parse(settings.redis), float("inf")))
        self._driver: Driver | None = None
        self.handler: Handler
        if RUNS_LANE in settings.lanes:
            history = self.enter_context(HistoryStore(settings.home or default_home()))
            self._driver = Driver(self._cluster, history, name, store=local.store)
            self.callback(self._driver.close)
            self.handler = partial(self._driver.drive_claim, local)
        else:
            if home := settings.embedded_in:
                self._cluster.runs.keep_files_in(self.enter_context(HistoryStore(home)))
            self.handler = executor = Executor(self._cluster, local, name)
            self.callback(executor.close)

    def worker(self, handler: Handler) -> Worker:
        settings = self._settings
        pace = SandboxPace(settings.host.sandbox) if settings.among_hosts else None
        return Worker(
            self._cluster, settings.lanes, self._name, handler, settings.slots, self._about, pace
        )

    def drain(self, worker: Worker, grace: float) -> None:
        worker.drain(grace)
        if grace:  # There is none after a second signal, or inside a command.
            log.info("This process takes no more work.")
        if self._driver:
            self._driver.wind_down()
