"""An RQ worker made for waiting: one process holds hundreds of jobs, each on a thread."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from qitos.cluster import Cluster
from qitos.cluster.gate import traffic
from qitos.cluster.jobs import Claim, Outcome, is_bulk
from qitos.cluster.queues import RqWorker
from qitos.cluster.ticker import UNSUPERVISED_LEASE, Ticker, trusted_until
from qitos.core import formats
from qitos.core.cancel import CancelToken
from qitos.core.cores import Load
from qitos.core.errors import Abandoned, Cancelled, ClusterError, Halt, JobFailed, QitosError
from qitos.core.turns import work_for
from qitos.core.watchdog import expendable, was_left_behind
from qitos_workers.pacing import SandboxPace

log = logging.getLogger("qitos")
Handler = Callable[[Claim, CancelToken], None]
"""Does a job. It fails it with a `QitosError`, and hands it back with `Abandoned`."""


def as_failure(error: BaseException) -> QitosError:
    return error if isinstance(error, QitosError) else JobFailed(repr(error))


class Worker(RqWorker):
    def __init__(
        self,
        cluster: Cluster,
        lanes: Sequence[str],
        name: str,
        handler: Handler,
        slots: int,
        about: dict[str, Any],
        code_pace: SandboxPace | None = None,
        lease: float = UNSUPERVISED_LEASE,
        trouble: Callable[[], str | None] = lambda: None,
    ) -> None:
        """It takes no job while `trouble` gives a reason why it could not do one."""
        super().__init__(cluster.address, cluster.jobs.queues(lanes), name)
        self._jobs = cluster.jobs
        self._pools = cluster.pools
        self._bells = {queue: cluster.jobs.bell(queue) for queue in self.queue_names()}
        self._handler = handler
        self._slots = slots
        self._about: dict[str, Any] = about | {"slots": slots, "format": formats.JOB.version}
        self._lease = lease
        self._find_trouble = trouble
        self._trouble = trouble()
        self._held: dict[Claim, CancelToken] = {}
        self._held_in_bulk = 0
        self._waiting: SimpleQueue[tuple[Claim, CancelToken] | None] = SimpleQueue()
        self._threads = 0
        self._outcomes: Counter[str] = Counter()
        self._paces = dict.fromkeys(cluster.jobs.queues(["code"]), code_pace)
        self._changed = threading.Condition()
        self._claiming = threading.Lock()
        self._stop_by: float | None = None
        self._load = Load()
        self._announce()

    def drain(self, grace: float) -> None:
        """Take no more jobs, and hand back those that have not finished in `grace` seconds."""
        self._stop_by = min(self._stop_by or float("inf"), time.monotonic() + grace)

    def work(self, *args: Any, **kwargs: Any) -> bool:
        """Serve until drained."""
        ticker = Ticker(self._tick)
        # On threads of their own, so that a drain ends in time even while Redis is away.
        servers = [
            threading.Thread(target=self._serve, args=(queue,), daemon=True)
            for queue in self.queue_names()
        ]
        for server in servers:
            server.start()
        while self._stop_by is None and all(server.is_alive() for server in servers):
            servers[0].join(0.05)
        self._wait_until_idle(lambda: self._stop_by or 0)
        for cancel in list(self._held.values()):
            cancel.cancel(Abandoned("The worker is stopping."))
        soon = time.monotonic() + 1
        self._wait_until_idle(lambda: soon)
        for claim in list(self._held):
            self._jobs.settle(self.name, claim, "returned")
        ticker.stop()
        for bell in self._bells.values():
            bell.close()
        self._pools.sign_off(self)
        for _ in range(self._threads):
            self._waiting.put(None)
        return self._stop_by is not None

    def _wait_until_idle(self, deadline: Callable[[], float]) -> None:
        with self._changed:
            while self._held and time.monotonic() < deadline():
                self._changed.wait(0.05)

    def _room(self, bulk: bool) -> int:
        """An evaluation's jobs take only free slots. Others do not wait for them to end."""
        free = self._slots - len(self._held) + (0 if bulk else self._held_in_bulk)
        return 0 if self._trouble else free

    def _serve(self, queue: str) -> None:
        bulk, pace, has_jobs = is_bulk(queue), self._paces.get(queue), True
        while self._stop_by is None:
            with self._changed:
                self._changed.wait_for(lambda: self._room(bulk) > 0)
            try:
                if not has_jobs:
                    has_jobs = self._bells[queue].wait(1)
                    continue
                most = pace.wait_for_turn() if pace else self._slots
                with self._claiming:
                    with self._changed:
                        most = min(most, self._room(bulk)) if self._stop_by is None else 0
                    lease, own = trusted_until(self._lease), (self._lease, self._about.get("code"))
                    claims = self._jobs.claim(self.name, queue, most, *own) if most > 0 else []
                    for claim in claims:
                        self._begin(claim, lease)
                has_jobs = len(claims) >= most
                if pace and claims:
                    pace.let_start(len(claims))
            except ClusterError as error:
                if self._stop_by is None:
                    log.warning("%s", error)
                    time.sleep(2)

    def _begin(self, claim: Claim, lease: float) -> None:
        with self._changed:
            if self._stop_by is not None:
                self._jobs.settle(self.name, claim, "returned")
                return
            self._held[claim] = cancel = CancelToken()
            self._held_in_bulk += is_bulk(claim.queue)
            cancel.leased_until = lease
            self._waiting.put((claim, cancel))
            if self._threads >= len(self._held):
                return
            self._threads += 1
        threading.Thread(target=self._perform_each, name="qitos-job", daemon=True).start()

    def _perform_each(self) -> None:
        while (job := self._waiting.get()) and self._perform(*job):
            pass

    def _perform(self, claim: Claim, cancel: CancelToken) -> bool:
        """False if this thread was left behind meanwhile."""
        work_for(claim.run_id, is_bulk(claim.queue))

        def if_stuck(reason: BaseException) -> None:
            about = {"job": claim.job_id, "run": claim.run_id}
            log.warning("Job %s will not stop, so its thread is left.", claim.job_id, extra=about)
            with self._changed:
                self._threads -= 1
            cancel.cancel(Abandoned("The job has gone on without this thread."))
            cancel.leased_until = math.inf  # If its tool does return, the result is still stored.
            self._settle(claim, reason)

        with expendable(if_stuck):
            try:
                self._handler(claim, cancel)
            except BaseException as error:
                if was_left_behind():
                    return False
                self._settle(claim, error)
            else:
                self._settle(claim, None)
        return True

    def _settle(self, claim: Claim, error: BaseException | None) -> None:
        outcome: Outcome = "finished"
        failure = None
        if isinstance(error, Halt):
            outcome = "returned" if isinstance(error, Abandoned) else "dropped"
            self._look_for_trouble()  # Or it could claim again the job that it has no room for.
        elif error:
            outcome, failure = "failed", as_failure(error)
            about = {"job": claim.job_id, "run": claim.run_id}
            trace = None if failure is error else error
            log.warning("Job %s failed: %s", claim.job_id, error, exc_info=trace, extra=about)
        try:
            self._jobs.settle(self.name, claim, outcome, failure)
        finally:
            with self._changed:
                del self._held[claim]
                self._held_in_bulk -= is_bulk(claim.queue)
                self._outcomes[outcome] += 1
                self._changed.notify_all()

    def _announce(self) -> None:
        with self._changed:
            state = {
                "busy": len(self._held),
                "jobs": dict(self._outcomes),
                "trouble": self._trouble,
            }
        own = {"draining": self._stop_by is not None, "traffic": traffic(), "load": self._load()}
        self._pools.announce(self, self._about | state | own)

    def _tick(self) -> None:
        lease = trusted_until(self._lease)
        held = dict(self._held)
        for state, cancel in zip(self._jobs.renew(held, self._lease), held.values(), strict=True):
            if state == "lost":
                cancel.cancel(Abandoned("The job has gone to another worker."))
            elif state == "unwanted":
                cancel.cancel(Cancelled("The job's run has ended."))
            else:
                cancel.leased_until = lease
        self._jobs.sweep()
        self._look_for_trouble()
        self._announce()

    def _look_for_trouble(self) -> None:
        if (trouble := self._find_trouble()) != self._trouble:
            log.warning("%s", f"Taking no work: {trouble}" if trouble else "Taking work again.")
            with self._changed:
                self._trouble = trouble
                self._changed.notify_all()
