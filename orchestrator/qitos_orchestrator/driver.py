"""Drives runs on a cluster: any number at once, each on the thread that asks."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial

from qitos.cluster import Cluster
from qitos.cluster.jobs import Claim
from qitos.cluster.journal import LostRun
from qitos.cluster.local import LocalSetup
from qitos.cluster.payload import check_payload
from qitos.cluster.queues import read_payload
from qitos.cluster.records import RunRecord
from qitos.cluster.store import Store, store_for
from qitos.cluster.ticker import UNSUPERVISED_LEASE, Ticker, trusted_until
from qitos.core import resources, telemetry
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
from qitos.core.watchdog import StartOver, Watch, expendable, on_spare_thread, was_left_behind
from qitos.engine import events, keys
from qitos.engine.answering import answered
from qitos.engine.journal import Entry
from qitos.engine.runtime import Runtime
from qitos.engine.session import Session
from qitos.engine.trace import Trace
from qitos.engine.workspace import Workspace
from qitos.kit.environment import prepare_environment
from qitos_orchestrator.assembly import assemble
from qitos_orchestrator.history import HistoryStore
from qitos_orchestrator.history_file import HistoryUnwritable
from qitos_orchestrator.live_run import LiveRun
from qitos_orchestrator.orders import DriveOrder, Ending
from qitos_orchestrator.outbox import Outbox
from qitos_orchestrator.restoring import Restorer
from qitos_orchestrator.watching import OpenCallWriter, forget_open_calls
from qitos_orchestrator.worker_check import WorkerCheck

_TAKEOVER_SECONDS = 25
"""Two lease periods and a margin: a dead driver's lease, and the calm after an outage."""


class Driver:
    def __init__(
        self,
        cluster: Cluster,
        history: HistoryStore,
        name: str,
        own_workers: bool = False,
        store: Store | None = None,
        lease: float = UNSUPERVISED_LEASE,
    ) -> None:
        """With `own_workers`, they were started for this driver, and share its history."""
        if own_workers:
            cluster.runs.keep_files_in(history.files_of)
        self.cluster = cluster
        self.history = history
        self.name = name
        self.store = store
        self.own_workers = own_workers
        self._lease = lease
        self._worker_check = None if own_workers else WorkerCheck(cluster)
        self._outbox = Outbox(history, store) if store else None
        self._runs: dict[str, list[LiveRun]] = {}
        self._lock = threading.Lock()
        self._winding_down = False
        self._inbox = cluster.runs.inbox(name, self._receive)
        self._restorer = Restorer(cluster, history, name, self._inbox, store)
        self._tickers = [Ticker(self._renew), Ticker(self._check_jobs, 2)]
        if own_workers:
            writer = OpenCallWriter(cluster, history.home)
            self._tickers.append(Ticker(lambda: writer.write(self._held()), 0.25))

    def drive(self, order: DriveOrder) -> Ending:
        """Returns when the run has ended. A `Halt` or Ctrl-C leaves it for a later driver."""
        if order.files and not order.record.spec.bulk:  # Without them it could not be resumed.
            order.files.copied_to(self.history.files_of(order.record.nonce))
        return self._until_ended(order, partial(self._hold_and_drive, order))

    def _until_ended(self, order: DriveOrder, attempt: Callable[[], Ending]) -> Ending:
        while True:
            try:
                ending = attempt()
                if self._outbox:
                    self._outbox.add(ending.record)
                return ending
            except (LostRun, StartOver):  # The first if Redis lost its data, or we were paused.
                record = order.record.changed(resumed=False)
                order = replace(order, record=record, revive=False, new=False)
                attempt = partial(self._hold_and_drive, order)

    def drive_claim(self, local: LocalSetup, claim: Claim, cancel: CancelToken) -> None:
        """Drive a detached run that came off the `runs` queue."""
        check_payload(read_payload(claim.data))
        if record := self.cluster.runs.read(claim.run_id):
            try:
                self.drive(DriveOrder(record, local, revive=False, stand_by=True, cancel=cancel))
            except HistoryUnwritable as error:
                raise Abandoned(str(error)) from None

    def _hold_and_drive(self, order: DriveOrder) -> Ending:
        record = order.record.reopened("running")
        if not record.code and not record.usage.calls:
            record = record.changed(code={"qitos": VERSION, **order.local.catalog.versions})
        store = self.store if record.spec.store else None
        run = LiveRun(self.cluster, self.history, record, order.watch, store, order.local.catalog)
        if self.own_workers and not order.new:  # Those of an earlier driver died with it.
            forget_open_calls(self.history.home, record.nonce)
        run.is_routed = bool(self._worker_check) and not self.cluster.address.in_process
        self._restorer.hold(record.nonce, run.fence, detached=order.stand_by)
        with self._lock:
            self._runs.setdefault(record.run_id, []).append(run)
        with self._letting_go(run):
            outcome = self._acquire(run, order)
            if outcome == "ended":
                return self._adopt(run, order)
            run.held = True
            with order.cancel.on_cancel(lambda: run.cancel.cancel(Abandoned())):
                ending = self._see_through(run, order, outcome == "created")
                if not isinstance(error := ending.error, resources.HostError):
                    return self._finish(run, ending)
                short = self.history.trouble
                if order.stand_by and (
                    short or (resources.trouble_after(error) and run.hand_back(error))
                ):
                    raise Abandoned(str(error))  # For an orchestrator that has room.
                if not short:
                    return self._finish(run, ending)
                self._release(run)  # Ending it in Redis would cut off its jobs' open requests.
                used = {"usage": run.spent(), "seconds": run.seconds_used()}
                return Ending(ending.record.changed(**used), error=ending.error)

    @contextmanager
    def _letting_go(self, run: LiveRun) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if run.held and not isinstance(error, LostRun):
                self._release(run)
            with suppress(HistoryUnwritable):
                self.history.flush()
            raise
        finally:
            run.cancel.cancel(Cancelled("The run has ended."))
            self._restorer.let_go(run.fence)
            vars(run).pop("session", None)  # It refers back, and would keep the journal in memory.
            with self._lock:
                self._runs[run.record.run_id].remove(run)
                if not self._runs[run.record.run_id]:
                    del self._runs[run.record.run_id]

    def _see_through(self, run: LiveRun, order: DriveOrder, redis_is_new: bool) -> Ending:
        """A user's code gets a thread that can be left behind, unless it was made on this one."""
        execute = partial(self._execute, run, order, redis_is_new)
        is_main = threading.current_thread() is threading.main_thread()

        def conclude(reason: BaseException) -> Ending:
            with self._letting_go(run):
                return self._finish(run, Ending.by(run.record, reason))

        def if_stuck(reason: BaseException) -> None:
            assert order.if_stuck is not None
            order.if_stuck(partial(self._until_ended, order, partial(conclude, reason)))

        try:
            if order.local.catalog.has_own_code and not (is_main or run.record.spec.in_python):
                return on_spare_thread(execute)
            with expendable(if_stuck if order.if_stuck else None):
                try:
                    return execute()
                finally:
                    if was_left_behind():  # The thread that took over ends the process.
                        threading.Event().wait()
        except BaseException as error:
            if isinstance(error, Abandoned) and not isinstance(error, LostRun | StartOver):
                run.let_calls_finish()
            return Ending.by(run.record, error)

    def _acquire(self, run: LiveRun, order: DriveOrder) -> str:
        record, deadline = run.record, time.monotonic() + _TAKEOVER_SECONDS
        while True:
            if self._winding_down:
                raise Abandoned("The orchestrator is stopping.")
            run.cancel.leased_until = trusted_until(self._lease)
            outcome, driver = self.cluster.runs.acquire(
                record, self.name, run.fence, order.revive, self._lease
            )
            if outcome == "other":
                raise UsageError(f"Another run on this cluster has the id {record.run_id}.")
            if outcome == "gone":
                said = f"Another driver took over the run {record.run_id}, which has left Redis."
                raise Abandoned(said) if order.stand_by else UsageError(said)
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
            run.catalog,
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
            inputs=spec.inputs,
            context=spec.context,
            workers_search=self._worker_check.can_search if self._worker_check else lambda: None,
            audience=pieces if spec.options.stream or not spec.bulk else None,
            compact=True,
            under_way=run.under_way,
            require_room=self.history.require_room,
        )
        store_for(spec.store, self.store, f"its driver {self.name}")
        self.history.save_run(record, self.name, order.origin)
        # For a resume too: the last attempt may have ended before they were all in Redis.
        (order.files or Workspace(run, spec.files)).copied_to(run)
        if spec.given and not order.files:
            Workspace(run, spec.given).copied_to(run)
        run.synchronise(redis_is_new, order.new)
        run.offer(order.offers)
        if not order.new:
            run.session = replace(run.session, past=run.past(order.revive or order.record.resumed))
        trace = Trace(spec.caller, 0 if order.new else run.attempt()[0])
        spans = trace.spans(record.run_id, record.nonce, self.name)
        run.session = replace(run.session, trace=trace, spans=spans)
        standing = run.standing()
        run.tell(events.Driving(process=self.name, version=VERSION, code=local.catalog.versions))
        timing = spec.budget.timing(run.cancel, run.seconds_used())
        with timing, Watch(run.cancel), spans.inside("") if spans else nullcontext():
            assembly = order.assembly or assemble(spec, local)
            if self._worker_check:
                with suppress(BudgetExceeded):  # The engine ends the run for it.
                    self._worker_check.require(run, assembly)
            root = Runtime(run.session, assembly.models, Workspace(run, spec.files), "", standing)
            with suppress(BudgetExceeded):
                prepare_environment(root)
            method = partial(assembly.engine.run_in, root, **assembly.state_options)
            result = answered(root, method, spec.task, spec.typed, spec.conversation)
        return Ending.of(record, result, root.sharing)

    def _finish(self, run: LiveRun, ending: Ending) -> Ending:
        attempt, began = run.attempt() if telemetry.provider() else (0, None)
        run.tell(events.Ended(status=ending.record.status))
        record = ending.record.changed(usage=run.spent(), seconds=run.seconds_used())
        if record.spec.retention:
            self._store_outcome(run, record)
        self.history.save_run(record, self.name)
        try:
            self.history.flush()
        except HistoryUnwritable:  # It has said so. The answer is paid for, and must not be lost.
            if not record.spec.retention:
                raise
        # Without a retention Redis deletes the run as it ends, so history is written first.
        if run.held and ending.error:  # It may have failed because we lost it. Find out.
            self._store_outcome(run, record)
        elif run.held:
            run.held = False
            self.cluster.runs.discard(record, run.fence)
        if began:
            self._send_span(record, attempt, began)
        return Ending(record, ending.result, ending.error)

    def _send_span(self, record: RunRecord, attempt: int, began: float) -> None:
        spec = record.spec
        if spans := Trace(spec.caller, attempt).spans(record.run_id, record.nonce, self.name):
            outcome = vars(record) | {"conversation": [*spec.follows, record.run_id][0]}
            spans.run(began, spec.method, spec.tags, outcome, record.usage)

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
        lease = trusted_until(self._lease)
        runs = self._held()
        try:
            holds = [(run.record.run_id, run.fence) for run in runs]
            found = self.cluster.runs.renew(holds, self._lease)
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
            for run in self._held():
                self._worker_check.note_who_fits(run)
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
        self._restorer.close()
        self._inbox.close()
        if self._outbox:
            self._outbox.close()
