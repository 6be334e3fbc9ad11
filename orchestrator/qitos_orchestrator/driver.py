"""Drives runs on a cluster: any number at once, each on the thread that asks."""

import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from qitos.cluster.gate import Gates, in_bulk
from qitos.cluster.journal import LostRun
from qitos.cluster.link import Link
from qitos.cluster.local import LocalSetup
from qitos.cluster.payload import check_payload
from qitos.cluster.queues import Claim, job_id, read_payload
from qitos.cluster.records import RunRecord
from qitos.cluster.runs import read_run
from qitos.cluster.ticker import Ticker, lease_from_now
from qitos.core.cancel import CancelToken
from qitos.core.errors import (
    Abandoned,
    BudgetExceeded,
    Cancelled,
    ClusterError,
    QitosError,
    UsageError,
)
from qitos.core.release import VERSION
from qitos.engine.catalog import Catalog
from qitos.engine.engine import EngineResult
from qitos.engine.journal import Entry, jsonable
from qitos.engine.runtime import Runtime
from qitos.engine.session import Session
from qitos.engine.workspace import Workspace
from qitos.kit.environment import prepare_environment
from qitos_orchestrator.history import History
from qitos_orchestrator.inbox import Inbox
from qitos_orchestrator.live_run import LiveRun, Watch
from qitos_orchestrator.plan import Plan, plan_run
from qitos_orchestrator.staffing import Staffing

_TAKEOVER_SECONDS = 25
"""Two lease periods and a margin: a dead driver's lease, and the calm after an outage."""


@dataclass(frozen=True)
class Assignment:
    """A run to drive, new or begun, and what only this process knows about it."""

    record: RunRecord
    local: LocalSetup
    files: Workspace | None = None
    """The inputs of a new run."""
    plan: Plan | None = None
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
    def __init__(self, link: Link, history: History, name: str, own_workers: bool = False) -> None:
        """With `own_workers`, they were started for this driver and need no checking."""
        self.link = link
        self.history = history
        self.name = name
        self._staffing = None if own_workers else Staffing(link)
        self._gates = Gates(link)
        self._runs: dict[str, list[LiveRun]] = {}
        self._lock = threading.Lock()
        self._winding_down = False
        self._inbox = Inbox(link, name, self._receive)
        self._tickers = [Ticker(self._renew), Ticker(self._check_jobs, 2)]

    def drive(self, assignment: Assignment) -> Ending:
        """Returns when the run has ended. A `Halt` or Ctrl-C leaves it for a later driver."""
        while True:
            try:
                return self._hold_and_drive(assignment)
            except LostRun:  # Redis lost its data, or we were paused. Start over, by replay.
                assignment = replace(assignment, revive=False, new=False)

    def drive_claim(self, local: LocalSetup, claim: Claim, cancel: CancelToken) -> None:
        """Drive a detached run that came off the `runs` queue."""
        check_payload(read_payload(claim.data))
        if record := read_run(self.link, claim.run_id):
            self.drive(Assignment(record, local, revive=False, stand_by=True, cancel=cancel))

    def _hold_and_drive(self, assignment: Assignment) -> Ending:
        fresh = {"answer": None, "stop_reason": None, "error": None, "status": "running"}
        record = assignment.record.changed(**fresh)
        run = LiveRun(self.link, self.history, record, assignment.watch)
        with self._lock:
            self._runs.setdefault(record.run_id, []).append(run)
        try:
            verdict = self._acquire(run, assignment)
            if verdict == b"ended":
                return self._adopt(run, assignment)
            run.held = True
            with assignment.cancel.on_cancel(lambda: run.cancel.cancel(Abandoned())):
                return self._finish(run, self._execute(run, assignment, verdict == b"created"))
        except BaseException as error:
            if run.held and not isinstance(error, LostRun):
                self._release(run)
            self.history.flush()
            raise
        finally:
            run.cancel.cancel(Cancelled("The run has ended."))
            with self._lock:
                self._runs[record.run_id].remove(run)
                if not self._runs[record.run_id]:
                    del self._runs[record.run_id]

    def _acquire(self, run: LiveRun, assignment: Assignment) -> bytes:
        record = run.record
        listed, deadline = int(not record.spec.bulk), time.monotonic() + _TAKEOVER_SECONDS
        given = (record.run_id, record.nonce, record.encode(), listed, self.name, run.fence)
        while True:
            if self._winding_down:
                raise Abandoned("The orchestrator is stopping.")
            run.cancel.leased_until = lease_from_now()
            verdict, *holder = self.link.run("acquire", *given, int(assignment.revive))
            if verdict == b"other":
                raise UsageError(f"Another run on this cluster has the id {record.run_id}.")
            if verdict != b"held":
                return bytes(verdict)
            driver = holder[0].decode()
            if not assignment.stand_by and time.monotonic() > deadline:
                raise UsageError(
                    f"The run {record.run_id} is being driven by {driver}. "
                    "Follow it with `qitos show`, or stop it with `qitos cancel`."
                )
            if assignment.watch and deadline - time.monotonic() > _TAKEOVER_SECONDS - 0.25:
                message = f"{driver} holds this run. Waiting to see whether it is still alive."
                assignment.watch(Entry("#held", "warning", {"message": message}))
            assignment.cancel.sleep(0.5)

    def _adopt(self, run: LiveRun, assignment: Assignment) -> Ending:
        """The run ended in other hands. Copy it into our history."""
        record = read_run(self.link, run.record.run_id)
        if record is None:
            raise LostRun()
        run.catch_up()
        self.history.save_run(record, self.name, assignment.origin)
        self.history.flush()
        return Ending(record)

    def _execute(self, run: LiveRun, assignment: Assignment, redis_is_new: bool) -> Ending:
        record, local, spec = run.record, assignment.local, run.record.spec
        in_bulk.set(spec.bulk)
        run.session = Session(
            record.run_id,
            record.nonce,
            run,
            Catalog(parent=local.catalog),
            local.host,
            spec.budget,
            run.cancel,
            run,
            self._gates,
            patient=spec.bulk,
            process=self.name,
            review=spec.review,
            await_answer=run.await_answer,
            options=spec.options,
            inputs=spec.files,
            workers_search=self._staffing.can_search if self._staffing else lambda: None,
        )
        try:
            if assignment.files:
                assignment.files.copied_to(run)
            self.history.save_run(record, self.name, assignment.origin)
            run.synchronise(redis_is_new, assignment.new)
            standing = run.standing()
            run.tell("driving", process=self.name, version=VERSION)
            plan = assignment.plan or plan_run(spec, local)
            with spec.budget.timing(run.cancel, run.seconds_used()):
                if self._staffing:
                    with suppress(BudgetExceeded):  # The engine ends the run for it.
                        self._staffing.require(run, plan.engine.agent.needs())
                root = Runtime(run.session, plan.models, Workspace(run, spec.files), "", standing)
                with suppress(BudgetExceeded):
                    prepare_environment(root)
                result = plan.engine.run_in(root, spec.task, **plan.state_options)
            ended = record.changed(
                status=result.status,
                answer=jsonable(result.answer),
                stop_reason=result.stop_reason,
                state=jsonable(getattr(result.state, "__dict__", result.state)),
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
        run.tell("ended", status=ending.record.status)
        record = ending.record.changed(usage=run.spent(), seconds=run.seconds_used())
        finish = ("finish", record.run_id, run.fence, record.status)
        if retention := round(record.spec.retention * 1000):
            with suppress(ClusterError):  # Without Redis the outcome still counts: history has it.
                if not self.link.run(*finish, record.encode(), retention):
                    raise LostRun()
            run.held = False
        self.history.save_run(record, self.name)
        self.history.flush()
        if not retention:  # Redis forgets it at once, so history had to have it first.
            run.held = False
            finished = self.link.start(*finish, "", 0)
            with suppress(ClusterError):
                if ending.error and not finished.wait():  # Losing it may be what made it fail.
                    raise LostRun()
        return Ending(record, ending.result, ending.error)

    def _release(self, run: LiveRun) -> None:
        run.tell("released")
        with suppress(ClusterError):
            self.link.start("finish", run.record.run_id, run.fence, "queued", "", 0).wait(2)
            run.catch_up()
        used = {"usage": run.spent(), "seconds": run.seconds_used()}
        record = run.record.changed(status=run.status("queued"), **used)
        self.history.save_run(record, self.name)

    def _receive(self, run_id: str, entry: Entry) -> None:
        for run in list(self._runs.get(run_id, ())):
            try:
                run.absorb(entry)
            except Exception as error:  # One run's trouble must not deafen the others.
                run.cancel.cancel(error)

    def _held(self) -> list[LiveRun]:
        with self._lock:
            return [run for runs in self._runs.values() for run in runs if run.held]

    def _renew(self) -> None:
        lease = lease_from_now()
        runs = self._held()
        try:
            found = self.link.run_each(
                "renew_run", [(run.record.run_id, run.fence) for run in runs]
            )
        except ClusterError as error:
            for run in runs:
                run.cancel.cancel(error)
            return
        self.link.start("sweep")
        self._gates.renew()
        for run, status in zip(runs, found, strict=True):
            asked = not run.record.spec.bulk and self.history.wants_cancelling(run.record.nonce)
            if status == b"lost":
                run.cancel.cancel(LostRun())
            elif status == b"cancelled" or asked:
                run.cancel.cancel(Cancelled("The run was cancelled."))
            else:
                run.cancel.leased_until = lease
                with suppress(LostRun):  # The next renewal finds that out.
                    run.collect_answers()

    def _check_jobs(self) -> None:
        late = [(run, job) for run in self._held() for job in run.overdue()]
        ids = [(job_id(run.record.nonce, job.ticket.key),) for run, job in late]
        for (run, job), found in zip(late, self.link.run_each("is_under_way", ids), strict=True):
            run.check_job(job, under_way=bool(found))
        if self._staffing:
            for run, lane in {(run, job.ticket.lane) for run, job in late}:
                self._staffing.warn_if_unserved(run, lane)

    def wind_down(self) -> None:
        """Let each run go as soon as its open calls are in, for another driver to take."""
        self._winding_down = True
        for run in self._held():
            run.wind_down()

    def close(self) -> None:
        for ticker in self._tickers:
            ticker.stop()
        self._inbox.close()


def _unexpected(error: Exception) -> QitosError:
    return QitosError(f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
