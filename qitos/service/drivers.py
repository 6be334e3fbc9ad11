"""Opening a driver, with an embedded cluster under it if there is no other."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress

from qitos.cluster import Cluster
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import process_name
from qitos.config.process import ProcessSettings
from qitos.config.settings import Settings
from qitos.hosting.embedded import embedded_cluster
from qitos.kit.sandbox import SandboxUnavailable, open_sandbox
from qitos.models import warm_up
from qitos_orchestrator.driver import Driver
from qitos_orchestrator.history import HistoryStore
from qitos_workers.child import dismiss_unused

COMMAND = "command-"
"""Starts the name of a driver that lives only as long as its one run or evaluation."""
_FOR_WORKERS = {"sandbox", "python", "allow_host", "processes", "concurrency"}


@contextmanager
def driver_on(
    cluster: Cluster | None,
    history: HistoryStore,
    settings: Settings,
    process: ProcessSettings,
    local: LocalSetup,
    prefix: str = COMMAND,
) -> Iterator[Driver]:
    """A driver on `cluster`, or on an embedded one that ends with the block."""
    own_workers = cluster is None
    with ExitStack() as stack:
        if local.store:
            process = process.changed(store_id=local.store.prepare())
        if cluster is None:
            if process.host.sandbox.python:  # Refuse a wrong one before any call is paid for.
                with suppress(SandboxUnavailable):
                    open_sandbox(process.host.sandbox)
            process = process.changed(embedded_in=history.home)
            address = stack.enter_context(embedded_cluster(process, local, settings.processes))
            cluster = stack.enter_context(Cluster(address, patience=5))
            warm_up()  # The workers are still starting, so this wait is free now.
        elif ignored := settings.arguments.keys() & _FOR_WORKERS:
            logging.getLogger("qitos").warning(
                "warning: on a cluster, --%s is for `qitos worker` to decide.",
                min(ignored).replace("_", "-"),
            )
        dismiss_unused()
        name = prefix + process_name()
        yield stack.enter_context(closing(Driver(cluster, history, name, own_workers, local.store)))


class SharedDrivers:
    """Runs that overlap share a driver, and so one listener and one embedded cluster."""

    def __init__(self, keep_last: bool = False) -> None:
        """With `keep_last`, the driver that was used last stays open for the next run."""
        self._keep_last = keep_last
        self._lock = threading.Lock()
        self._open: dict[Hashable, tuple[Driver, ExitStack]] = {}
        self._users: Counter[Hashable] = Counter()

    @contextmanager
    def use(
        self, key: Hashable, opener: Callable[[], AbstractContextManager[Driver]]
    ) -> Iterator[Driver]:
        with self._lock:
            if key not in self._open:
                stack = ExitStack()
                self._open[key] = stack.enter_context(opener()), stack
            self._users[key] += 1
            driver = self._open[key][0]
        try:
            yield driver
        finally:
            with self._lock:
                self._users -= Counter([key])
            self.close_idle(but=key if self._keep_last else None)

    def close_idle(self, but: Hashable = None) -> None:
        with self._lock:
            for key in self._open.keys() - {but, *self._users}:
                self._open.pop(key)[1].close()
