"""Opening a driver, with an embedded cluster under it if there is no other."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass

from qitos.cluster import Cluster
from qitos.cluster.local import LocalSetup
from qitos.cluster.queues import process_name
from qitos.config.process import ProcessSettings
from qitos.config.settings import Settings
from qitos.hosting.embedded import embedded_cluster, has_died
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


@dataclass(eq=False)
class _Shared:
    key: Hashable
    driver: Driver
    stack: ExitStack
    users: int = 0


class SharedDrivers:
    """Runs that overlap share a driver, and so one listener and one embedded cluster."""

    def __init__(self, keep_last: bool = False) -> None:
        """With `keep_last`, the driver that was used last stays open for the next run."""
        self._keep_last = keep_last
        self._lock = threading.Lock()
        self._open: list[_Shared] = []

    @contextmanager
    def use(
        self, key: Hashable, opener: Callable[[], AbstractContextManager[Driver]]
    ) -> Iterator[Driver]:
        with self._lock:
            fitting = (one for one in self._open if one.key == key and not _is_lost(one.driver))
            if (shared := next(fitting, None)) is None:
                stack = ExitStack()
                self._open.append(shared := _Shared(key, stack.enter_context(opener()), stack))
            shared.users += 1
        try:
            yield shared.driver
        finally:
            with self._lock:
                shared.users -= 1
            self.close_idle(but=key if self._keep_last else None)

    def close_idle(self, but: Hashable = None) -> None:
        with self._lock:
            for one in [one for one in self._open if not one.users]:
                if one.key != but or _is_lost(one.driver):
                    self._open.remove(one)
                    one.stack.close()


def _is_lost(driver: Driver) -> bool:
    """Nobody restarts an embedded Redis, so the next run needs another."""
    return driver.own_workers and has_died(driver.cluster.address)
