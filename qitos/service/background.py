"""Runs that their caller does not wait for: on a cluster's orchestrators, or on threads here."""

import threading
import time
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.pieces import PieceStream
from qitos.core.errors import Abandoned, Halt, UsageError
from qitos.engine import events
from qitos.engine.journal import Entry
from qitos.service.drivers import SharedDrivers
from qitos.service.runs import Launch, Service
from qitos_orchestrator.archive import Found

_WINDING_DOWN_SECONDS = 30


class BackgroundService(Service):
    def __init__(self, address: Address | None, remote: bool, store: str | None) -> None:
        super().__init__(address, 60, remote, store)
        self._drivers = SharedDrivers(keep_last=True)
        self._threads: dict[threading.Thread, Launch] = {}
        self._driven_on: WeakValueDictionary[str, Cluster] = WeakValueDictionary()
        """The cluster of each streamed run that a thread here has driven."""
        self._driving: dict[str, Future[None]] = {}
        self._closed = False
        self._starting, self._naming = threading.Lock(), threading.Lock()
        self.callback(self._stop_driving)

    def require_open(self) -> None:
        if self._closed and not self.remote:  # A cluster's connection says so itself.
            raise UsageError("The client is closed. Make a new one.")

    def lookup(self, run_id: str) -> Found | None:
        self.require_open()
        return super().lookup(run_id)

    def naming(self, run_id: str | None) -> AbstractContextManager[object]:
        """Around a start: two threads that bring one id must not both find it free."""
        return self._naming if run_id and not self.remote else nullcontext()

    def submit(self, launch: Launch) -> str:
        """Returns the run's id. A run that has ended, or has a driver, is left as it is."""
        record = launch.record
        if self.remote:
            self.detach(launch)
        elif not (launch.earlier and (record.ended or self.is_driven(record.run_id))):
            self._drive(launch)
        return record.run_id

    def revive(self, launch: Launch) -> None:
        record, deadline = launch.record, time.monotonic() + _WINDING_DOWN_SECONDS
        while record.ended and self.is_driven(record.run_id) and time.monotonic() < deadline:
            time.sleep(0.05)
        if not self.remote:
            self._drive(launch)
        elif self.cluster and (earlier := launch.earlier) and earlier.finished:
            self.cluster.runs.forget(record.run_id)  # Redis may have an earlier ending.
            self.cluster.runs.submit(
                record.reopened("queued"), launch.inputs, earlier.entries(), self.store
            )
        elif not (self.cluster and self.cluster.runs.requeue(record)):
            raise UsageError(f"The run {record.run_id} is under way. Cancel it, or wait for it.")

    def is_stranded(self, run_id: str) -> bool:
        """Whether it is unfinished, and neither a process nor a cluster has it."""
        if self.remote or self.is_driven(run_id):
            return False
        run = self.find(run_id)  # Read second, or a run that ends just now would seem stranded.
        if stranded := not run.record.ended and not run.redis:
            self.history.require_room()  # That may be why.
        return stranded

    @property
    def driven_here(self) -> list[str]:
        return list(self._driving)

    def driving(self, run_id: str) -> Future[None] | None:
        """If a thread here drives the run: done once it has let go."""
        return self._driving.get(run_id)

    def pieces(self, run: Found) -> PieceStream | None:
        """None unless the run streams, on a cluster that this process can reach."""
        record = run.record
        cluster = self._driven_on.get(record.nonce) or run.cluster
        streams = record.spec.options.stream
        return cluster.runs.pieces(record.run_id, record.nonce) if cluster and streams else None

    def _drive(self, launch: Launch) -> None:
        """Returns once history shows the run under way, or raises what kept it from starting."""
        begun: Future[None] = Future()
        thread = threading.Thread(target=self._drive_here, args=(launch, begun), daemon=True)
        with self._starting:
            self.require_open()
            self._threads[thread] = launch
            thread.start()
        begun.result()
        self.history.flush()

    def _drive_here(self, launch: Launch, begun: Future[None]) -> None:
        run_id, over = launch.record.run_id, Future[None]()
        over.set_running_or_notify_cancel()  # So that no waiter can cancel it.

        def watch(entry: Entry) -> None:
            if isinstance(entry.event, events.Driving) and not begun.done():
                self._driving[run_id] = over
                begun.set_result(None)

        try:
            with self.driver_for(launch, self._drivers) as driver, suppress(Halt):
                if launch.record.spec.options.stream:
                    self._driven_on[launch.record.nonce] = driver.cluster
                driver.drive(replace(launch.order, watch=watch))
                if launch.cluster is None:  # It is embedded, so all who read go by history.
                    driver.cluster.runs.forget(run_id)
        except Exception as error:
            if begun.done():
                raise
            begun.set_exception(error)
        finally:
            if not begun.done():
                begun.set_result(None)
            if self._driving.get(run_id) is over:
                del self._driving[run_id]
            over.set_result(None)
            del self._threads[threading.current_thread()]

    def _stop_driving(self) -> None:
        """Unfinished runs stop where they are, and can be resumed."""
        with self._starting:
            self._closed, threads = True, dict(self._threads)
        for launch in threads.values():
            launch.order.cancel.cancel(Abandoned("The client was closed."))
        for thread in threads:
            thread.join()
        self._drivers.close_idle()
