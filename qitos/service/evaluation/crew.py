"""The processes that do an evaluation's samples. The command alone writes their rows."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count

from qitos.cluster.ticker import TICK, Ticker
from qitos.config.process import ProcessSettings
from qitos.core.cores import Load
from qitos.core.errors import ClusterError, QitosError
from qitos.hosting import PROCESS_COMMAND
from qitos.hosting.driving import Brief, DrivingProcess
from qitos_orchestrator.evaluation.folder import Row
from qitos_orchestrator.evaluation.grading import Grader
from qitos_orchestrator.evaluation.growth import Growth
from qitos_orchestrator.evaluation.samples import Sample
from qitos_workers.supervisor import Supervisor

log = logging.getLogger("qitos")
_MOST_DEATHS = 3


class Crew(ExitStack):
    """One driver is the command itself. More are its children, and it drives while it has none."""

    def __init__(
        self,
        grader: Grader,
        settings: ProcessSettings,
        brief: Brief,
        growth: Growth,
        pending: Callable[[], int],
    ) -> None:
        super().__init__()
        self._grader, self._brief, self._growth, self._pending = grader, brief, growth, pending
        self._sampler = sampler = grader.sampler
        self._cluster = cluster = sampler.driver.cluster
        here = {"redis": cluster.address.full_url, "home": sampler.driver.history.home}
        self._settings = settings.changed(**here)
        self._first_workers = growth.sizes["workers"]
        embedded = self._settings.changed(quiet=True, embedded_in=here["home"])
        self._more_workers = Supervisor(
            cluster, PROCESS_COMMAND, embedded.model_dump(mode="json"), 0
        )
        self._children: list[DrivingProcess] = []
        self._numbers = count(1)
        self._lock = threading.Lock()
        self._stopping = self._refused = self._had_death = False
        self._load, self._was_pending = Load(), pending()

    def __enter__(self) -> "Crew":
        with ExitStack() as stack:
            stack.callback(self._close)
            stack.enter_context(self._sampler.cancel.on_cancel(self._stop))
            self._staff()
            while any(child.load is None for child in self._children):
                time.sleep(0.02)
            stack.callback(Ticker(self._tick).stop)
            self.push(stack.pop_all())
        return self

    def row(self, sample: Sample) -> Row:
        grader, brief = self._grader, self._brief
        for _ in range(_MOST_DEATHS):
            sampler = grader.sampler
            while not (ready := self._ready()) and self._had_death and not self._refused:
                sampler.cancel.sleep(0.05)  # What killed the children might kill the command.
            if not ready:
                row = sampler.finish(sample, brief.specs[sample.arm], brief.detached)
                return grader.scored(sample, row)
            child = min(ready, key=lambda one: len(one.open))
            if answer := child.row(sample, sampler.new):
                return answer if brief.scorers else grader.scored(sample, answer)
            sampler.cancel.sleep(TICK)  # Others may have died with it, and must not count too.
            grader = grader.with_old_runs()
        raise QitosError(
            f"{_MOST_DEATHS} processes died while they drove task {sample.task.id}. "
            f"The last: {child.complaint} Look for a crash in the agent, or for a lack of memory."
        )

    def _ready(self) -> list[DrivingProcess]:
        return [child for child in self._children if child.load is not None]

    def _tick(self) -> None:
        if self._growth.room:
            pending = self._pending()
            done, self._was_pending = self._was_pending - pending, pending
            workers = self._cluster.pools.workers_on("model") if self._first_workers else []
            own = self._load()
            self._growth.follow(
                {
                    "drivers": [child.load or 0 for child in self._ready()] or [own],
                    "workers": [worker.about["load"] for worker in workers],
                },
                TICK * pending / done if done else math.inf if pending > 1 else 0,
            )
        self._staff()

    def _staff(self) -> None:
        """Start what is wanted and is not there, as after a death."""
        sizes, sampler = self._growth.sizes, self._sampler
        with self._lock:
            if self._stopping:
                return
            self._more_workers.wanted = sizes["workers"] - self._first_workers
            self._more_workers.tend()
            while not self._refused and sizes["drivers"] > max(len(self._children), 1):
                name = f"{sampler.driver.name}/{next(self._numbers)}"
                child = DrivingProcess(name, self._settings, self._brief, sampler.watch, self._lose)
                self._children = [*self._children, child]

    def _lose(self, child: DrivingProcess) -> None:
        with self._lock:
            self._had_death = True
            self._children = [one for one in self._children if one is not child]
            if self._stopping:
                return
            if child.load is not None:
                log.warning("warning: a driving process died, and its samples go to others.")
            elif not self._refused:
                self._refused = True
                self._growth.free.discard("drivers")
                log.warning("warning: going on without more driving processes. %s", child.complaint)
        with suppress(ClusterError):  # Then its leases run out instead.
            self._cluster.pools.bury(child.name).wait(2)

    def _stop(self) -> None:
        with self._lock:
            self._stopping = True
            for child in self._children:
                child.stop()

    def _close(self) -> None:
        self._stop()
        self._more_workers.kill()
        for child in self._children:
            child.join()
