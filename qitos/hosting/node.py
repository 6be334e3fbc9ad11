"""One worker or one orchestrator, wired up."""

import logging
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.jobs import Claim
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import RUNS_LANE
from qitos.config.process import ProcessSettings
from qitos.core import clock, resources
from qitos.core.cancel import CancelToken
from qitos.core.errors import Halt, QitosError
from qitos.core.release import VERSION
from qitos_orchestrator.driver import Driver
from qitos_orchestrator.history import HistoryStore, default_home
from qitos_workers.executor import Executor
from qitos_workers.pacing import SandboxPace
from qitos_workers.worker import Handler, Worker, as_failure

log = logging.getLogger("qitos")


class ClusterNode(ExitStack):
    def __init__(self, settings: ProcessSettings, local: LocalSetup, name: str) -> None:
        super().__init__()
        self._settings = settings
        self._about: dict[str, Any] = {
            "pool": settings.pool,
            "offers": local.catalog.names(),
            "search": bool(local.host.web.search),
            "store": settings.store_id,
            "qitos": VERSION,
            "code": local.catalog.versions,
        }
        self._name = name
        self._local = local
        self.cluster = self.enter_context(Cluster(Address.parse(settings.redis), float("inf")))
        self._about["born"] = clock.now()
        self._driver: Driver | None = None
        self.handler: Handler
        if RUNS_LANE in settings.lanes:
            from qitos_orchestrator.deletions import follow_deletions  # No worker loads this.

            history = self.enter_context(HistoryStore(settings.home or default_home()))
            self._driver = Driver(
                self.cluster, history, name, store=local.store, lease=settings.lease
            )
            self.callback(self._driver.close)
            self.callback(follow_deletions(self.cluster, history, local.store).stop)
            self.handler = partial(self._driver.drive_claim, local)
        else:
            self.handler = executor = self._executor(local)
            self.callback(executor.close)

    def _executor(self, local: LocalSetup) -> Executor:
        if not (home := self._settings.embedded_in):
            return Executor(self.cluster, local, self._name, self._settings.among_hosts)
        history = self.enter_context(HistoryStore(home))
        self.cluster.runs.keep_files_in(history.files_of)
        return Executor(self.cluster, local, self._name, require_room=history.require_room)

    def _trouble(self) -> str | None:
        """Only a pool stops for it. An embedded worker's jobs must fail, with the cause."""
        if not self._settings.among_hosts:
            return None
        return (self._driver.history.trouble if self._driver else None) or resources.trouble()

    def worker(self, handler: Handler) -> Worker:
        settings = self._settings
        pace = SandboxPace(settings.host.sandbox) if settings.among_hosts else None
        if self._driver:
            handler = partial(self._failing_the_run, self._driver, handler)
        own = (settings.slots, self._about, pace, settings.lease, self._trouble)
        return Worker(self.cluster, settings.lanes, self._name, handler, *own)

    def _failing_the_run(
        self, driver: Driver, handler: Handler, claim: Claim, cancel: CancelToken
    ) -> None:
        """Nobody watches the job that drives a detached run, so its failure must end the run."""
        try:
            handler(claim, cancel)
        except Halt:
            raise
        except BaseException as error:
            if self.cluster.runs.fail(claim.run_id, as_failure(error)):
                with suppress(QitosError):  # It only copies the ended run into history.
                    driver.drive_claim(self._local, claim, cancel)
            raise

    def drain(self, worker: Worker, grace: float) -> None:
        worker.drain(grace)
        if grace:  # There is none after a second signal, or inside a command.
            log.info("This process takes no more work.")
        if self._driver:
            self._driver.wind_down()
