"""Drives runs on a cluster: any number at once, each on the thread that asks."""

import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.jobs import Claim
from qitos.cluster.journal import LostRun
from qitos.cluster.local import LocalSetup
from qitos.cluster.payload import check_payload
from qitos.cluster.queues import read_payload
from qitos.cluster.records import RunRecord
from qitos.cluster.store import Store, store_for
from qitos.cluster.ticker import Ticker, lease_from_now
from qitos.core.cancel import CancelToken
from qitos.core.errors import (
    Abandoned,
    BudgetExceeded,
    Cancelled,
    ClusterError,
    Halt,
    QitosError,
    UsageError,
)
from qitos.core.release import VERSION
from qitos.core.turns import work_for
from qitos.engine import events, keys
from qitos.engine.catalog import Catalog
from qitos.engine.engine import EngineResult
from qitos.engine.journal import Entry, jsonable
from qitos.engine.runtime import Runtime
from qitos.engine.session import Session
from qitos.engine.workspace import Workspace
from qitos.kit.environment import prepare_environment
from qitos_orchestrator.assembly import Assembly, assemble
from qitos_orchestrator.history import HistoryStore
from qitos_orchestrator.live_run import LiveRun, Watch
from qitos_orchestrator.outbox import Outbox
from qitos_orchestrator.worker_check import WorkerCheck

_TAKEOVER_SECONDS = 25
"""Two lease periods and a margin: a dead driver's lease, and the calm after an outage."""


@dataclass(frozen=True)
class DriveOrder:
    """A run to drive, new or begun, and what only this process knows about it."""

    record: RunRecord
    local: LocalSetup
    files: Workspace | None = None
    """The inputs of a new run."""
    assembly: Assembly | None = None
    """By default it is built from the record."""
    origin: dict[str, Any] | None = None
    watch: Watch | None = None
    revive: bool = True
    """Whether to drive a run that has ended. What it had finished is replayed."""
    new: bool = False
    """Whether history is known to hold nothing of the run, which spares looking."""
    stand_by: bool = False
    """If another driver holds the run, wait to take over instead of refusing."""
    cancel: CancelToken = field(default_factory=CancelToken)


@dataclass(frozen=True)
class Ending:
    record: RunRecord
    result: EngineResult[Any] | None = None
    error: Exception | None = None


class Driver:
    def __init__(
        self,
        cluster: Cluster,
        history: HistoryStore,
        name: str,
        own_workers: bool = False,
        store: Store | None = None,
    ) -> None:
        """With `own_workers`, they were started for this driver, and share its history."""
        if own_workers:
            cluster.runs.keep_files_in(history)
        self.cluster = cluster
        self.history = history
        self.name = name
        self.store = store
        self._worker_check = None if own_workers else WorkerCheck(cluster)
        self._outbox = Outbox(history, store) if store else None
        self._runs: dict[str, list[LiveRun]] = {}
        self._lock = threading.Lock()
        self._winding_down = False
        self._inbox = cluster.runs.inbox(name, self._receive)
        self._tickers = [Ticker(self._renew), Ticker(self._check_jobs, 2)]

    def drive(self, order: DriveOrder) -> Ending:
        """Returns when the run has ended. A `Halt` or Ctrl-C leaves it for a later driver."""
        while True:
            try:
                ending = self._hold_and_drive(order)
                if self._outbox:
                    self._outbox.add(ending.record)
                return ending
            except LostRun:  # Redis lost its data, or we were paused. Start over, by replay.
                order = replace(order, revive=False, new=False)

    def drive_claim(self, local: LocalSetup, claim: Claim, cancel: CancelToken) -> None:
        """Drive a detached run that came off the `runs` queue."""
        check_payload(read_payload(claim.data))
        if record := self.cluster.runs.read(claim.run_id):
            self.drive(DriveOrder(record, local, revive=False, stand_by=True, cancel=cancel))

    def _hold_and_drive(self, order: DriveOrder) -> Ending:
        record = order.record.reopened("running")
        store = self.store if record.spec.store else None
        run = LiveRun(self.cluster, self.history, record, order.watch, store)
        with self._lock:
            self._runs.setdefault(record.run_id, []).append(run)
        try:
            outcome = self._acquire(run, order)
            if outcome == "ended":
                return self._adopt(run, order)
            run.held = True
            with order.cancel.on_cancel(lambda: run.cancel.cancel(Abandoned())):
                return self._finish(run, self._execute(run, order, outcome == "created"))
        except BaseException as error:
            if run.held and not isinstance(error, LostRun):
                self._release(run)
            self.history.flush()
            raise
        finally:
            run.cancel.cancel(Cancelled("The run has ended."))
            vars(run).pop("session", None)  # It refers back, and would keep the journal in memory.
            with self._lock:
                self._runs[record.run_id].remove(run)
                if not self._runs[record.run_id]:
                    del self._runs[record.run_id]

    def _acquire(self, run: LiveRun, order: DriveOrder) -> str:
        record, deadline = run.record, time.monotonic() + _TAKEOVER_SECONDS
        while True:
            if self._winding_down:
                raise Abandoned("The orchestrator is stopping.")
            run.cancel.leased_until = lease_from_now()
            outcome, driver = self.cluster.runs.acquire(record, self.name, run.fence, order.revive)
            if outcome == "other":
                raise UsageError(f"Another run on this cluster has the id {record.run_id}.")
            if outcome != "held":
                return outcome
            if not order.stand_by and time.monotonic() > deadline:
                raise UsageError(
                    f"The run {record.run_id} is being driven by {driver}. "
                    "Follow it with `qitos show`, or stop it with `qitos cancel`."
                )
            if order.watch and deadline - time.monotonic() > _TAKEOVER_SECONDS - 0.25:
                message = f"{driver} holds this run. Waiting to see whether it is still alive."
                order.watch(
                    Entry.of(keys.for_event("", "held", driver), events.Warned(message=message))
                )
            order.cancel.sleep(0.5)

    def _adopt(self, run: LiveRun, order: DriveOrder) -> Ending:
        """Another driver finished the run. Copy it into our history."""
        record = self.cluster.runs.read(run.record.run_id)
        if record is None:
            raise LostRun()
        store_for(record.spec.store, self.store)
        run.catch_up()
        self.history.save_run(record, self.name, order.origin)
        self.history.flush()
        return Ending(record)

    def _execute(self, run: LiveRun, order: DriveOrder, redis_is_new: bool) -> Ending:
        record, local, spec = run.record, order.local, run.record.spec
        work_for(record.run_id, spec.bulk)
        pieces = self.cluster.runs.pieces(record.run_id, record.nonce)
        run.session = Session(
            record.run_id,
            record.nonce,
            run,
            Catalog(parent=local.catalog),
            local.host,
            spec.budget,
            run.cancel,
            run,
            self.cluster.gates,
            bulk=spec.bulk,
            process=self.name,
            review=spec.review,
            await_answer=run.await_answer,
            options=spec.options,
            inputs=spec.files,
            finished_before=run.finished_before,
            workers_search=self._worker_check.can_search if self._worker_check else lambda: None,
            publish=pieces.publish if spec.options.stream else None,
            compact=True,
        )
        try:
            store_for(spec.store, self.store, f"its driver {self.name}")
            self.history.save_run(record, self.name, order.origin)
            # For a resume too: the last attempt may have ended before they were all in Redis.
            (order.files or Workspace(run, spec.files)).copied_to(run)
            run.synchronise(redis_is_new, order.new)
            standing = run.standing()
            run.tell(events.Driving(process=self.name, version=VERSION))
            assembly = order.assembly or assemble(spec, local)
            with spec.budget.timing(run.cancel, run.seconds_used()):
                if self._worker_check:
                    with suppress(BudgetExceeded):  # The engine ends the run for it.
                        self._worker_check.require(run, assembly)
                root = Runtime(
                    run.session, assembly.models, Workspace(run, spec.files), "", standing
                )
                with suppress(BudgetExceeded):
                    prepare_environment(root)
                result = assembly.engine.run_in(root, spec.task, **assembly.state_options)
            state = jsonable(getattr(result.state, "__dict__", result.state))
            ended = record.changed(
                status=result.status,
                answer=jsonable(result.answer),
                stop_reason=result.stop_reason,
                state=state,
                shared_state=root.sharing.shared_state(state),
                files=result.files.digest,
            )
            return Ending(ended, result)
        except Cancelled:
            return Ending(record.changed(status="cancelled", stop_reason="cancelled"))
        except Exception as error:
            failure = error if isinstance(error, QitosError) else _unexpected(error)
            ended = record.changed(status="failed", stop_reason="error", error=failure.to_json())
            return Ending(ended, error=error)

    def _finish(self, run: LiveRun, ending: Ending) -> Ending:
        run.tell(events.Ended(status=ending.record.status))
        record = ending.record.changed(usage=run.spent(), seconds=run.seconds_used())
        if record.spec.retention:
            self._store_outcome(run, record)
        self.history.save_run(record, self.name)
        self.history.flush()
        # Without a retention Redis deletes the run as it ends, so history is written first.
        if run.held and ending.error:  # It may have failed because we lost it. Find out.
            self._store_outcome(run, record)
        elif run.held:
            run.held = False
            self.cluster.runs.discard(record, run.fence)
        return Ending(record, ending.result, ending.error)

    def _store_outcome(self, run: LiveRun, record: RunRecord) -> None:
        with suppress(ClusterError):  # Without Redis the outcome still counts: history has it.
            if not self.cluster.runs.finish(record, run.fence):
                raise LostRun()
        run.held = False

    def _release(self, run: LiveRun) -> None:
        run.tell(events.Released())
        with suppress(QitosError, Halt):
            self.cluster.runs.release(run.record.run_id, run.fence)
            run.catch_up()
        used = {"usage": run.spent(), "seconds": run.seconds_used()}
        record = run.record.changed(status=run.status("queued"), **used)
        self.history.save_run(record, self.name)

    def _receive(self, run_id: str, entry: Entry | UsageError) -> None:
        for run in list(self._runs.get(run_id, ())):
            try:
                if isinstance(entry, UsageError):
                    raise entry
                run.receive(entry)
            except Exception as error:  # Fail this run only: the thread serves all runs.
                run.cancel.cancel(error)

    def _held(self) -> list[LiveRun]:
        with self._lock:
            return [run for runs in self._runs.values() for run in runs if run.held]

    def _renew(self) -> None:
        lease = lease_from_now()
        runs = self._held()
        try:
            found = self.cluster.runs.renew((run.record.run_id, run.fence) for run in runs)
        except ClusterError as error:
            for run in runs:
                run.cancel.cancel(error)
            return
        self.cluster.jobs.sweep()
        self.cluster.gates.renew()
        for run, status in zip(runs, found, strict=True):
            asked = not run.record.spec.bulk and self.history.wants_cancelling(run.record.nonce)
            if status == "lost":
                run.cancel.cancel(LostRun())
            elif status == "cancelled" or asked:
                run.cancel.cancel(Cancelled("The run was cancelled."))
            else:
                run.cancel.leased_until = lease
                with suppress(LostRun):  # The next renewal finds that out.
                    run.collect_answers()

    def _check_jobs(self) -> None:
        late = [(run, job) for run in self._held() for job in run.overdue()]
        found = self.cluster.jobs.under_way(job.payload for _, job in late)
        for (run, job), under_way in zip(late, found, strict=True):
            run.check_job(job, under_way)
        if self._worker_check:
            for run, lane in {(run, job.ticket.lane) for run, job in late}:
                self._worker_check.warn_if_unserved(run, lane)

    def wind_down(self) -> None:
        """Let each run go as soon as its open calls are in, for another driver to take."""
        self._winding_down = True
        for run in self._held():
            run.wind_down()

    def close(self) -> None:
        for ticker in self._tickers:
            ticker.stop()
        self._inbox.close()
        if self._outbox:
            self._outbox.close()


def _unexpected(error: Exception) -> QitosError:
    return QitosError(f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
