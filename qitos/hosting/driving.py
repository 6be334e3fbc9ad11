"""A process that drives samples for an evaluation's command: both ends of the talk between them."""

import logging
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Any

from pydantic import BaseModel

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.records import RunSpec
from qitos.cluster.ticker import Ticker
from qitos.config.process import ProcessSettings
from qitos.core import jsontext
from qitos.core.cancel import CancelToken
from qitos.core.cores import Load
from qitos.core.errors import Abandoned, Halt, QitosError, UsageError
from qitos.core.model import ModelSpec
from qitos.core.options import RunOptions
from qitos.engine import events
from qitos.engine.journal import Entry
from qitos.hosting import PROCESS_COMMAND
from qitos_orchestrator.driver import Driver
from qitos_orchestrator.evaluation.arms import Arm
from qitos_orchestrator.evaluation.folder import Row
from qitos_orchestrator.evaluation.graders import choose_scorer
from qitos_orchestrator.evaluation.grading import Grader
from qitos_orchestrator.evaluation.samples import Sample, SampleRunner
from qitos_orchestrator.evaluation.tasks import Task
from qitos_orchestrator.evaluation.throttle import PARTING_SECONDS, WIDEST
from qitos_orchestrator.history import HistoryStore, default_home
from qitos_orchestrator.live_run import Watch
from qitos_workers.child import reap, spawn

log = logging.getLogger("qitos")


class Brief(BaseModel):
    """What the process must know of the evaluation."""

    specs: dict[str, RunSpec]
    settings: dict[str, dict[str, Any]]
    """Of each arm, as the folder has them."""
    scorers: list[str]
    """Empty if one is the user's function, so that the command scores."""
    judge: ModelSpec | None
    options: RunOptions
    detached: bool
    own_workers: bool


class _Channel:
    """Lines of JSON, each a list that begins with its kind. Any thread may send."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._sending = threading.Lock()

    def send(self, *message: Any) -> None:
        line = jsontext.dumps(message).encode() + b"\n"
        with self._sending, suppress(OSError):  # The reader finds out that the other end is gone.
            self.socket.sendall(line)

    def __iter__(self) -> Iterator[list[Any]]:
        with suppress(OSError), self.socket.makefile("rb") as lines:
            yield from (jsontext.loads(line) for line in lines if line.endswith(b"\n"))


class DrivingProcess:
    """The command's end."""

    def __init__(
        self,
        name: str,
        settings: ProcessSettings,
        brief: Brief,
        watch: Watch | None,
        on_end: Callable[["DrivingProcess"], None],
    ) -> None:
        """`on_end` is called when it has gone, and before its samples are given back."""
        self.name = name
        self.load: float | None = None
        """None until it is ready."""
        self.complaint = ""
        self.open: dict[str, SimpleQueue[Row | QitosError | None]] = {}
        self._ended = False
        ours, theirs = socket.socketpair()
        with theirs:
            given = {"name": name, "socket": theirs.fileno(), "brief": brief.model_dump()}
            given |= settings.model_dump(mode="json")
            self._child = spawn(PROCESS_COMMAND, given, [theirs.fileno()])
        self._channel = _Channel(ours)
        self._listener = threading.Thread(target=self._listen, args=(watch, on_end), daemon=True)
        self._listener.start()

    def row(self, sample: Sample, new: bool) -> Row | None:
        """None if the process ended first."""
        self.open[sample.run_id] = answers = SimpleQueue[Row | QitosError | None]()
        try:
            self._channel.send(new, vars(sample) | {"task": vars(sample.task)})
            answer = None if self._ended else answers.get()
        finally:
            del self.open[sample.run_id]
        if isinstance(answer, QitosError):
            raise answer
        return answer

    def _listen(self, watch: Watch | None, on_end: Callable[["DrivingProcess"], None]) -> None:
        try:
            for message in self._channel:
                match message:
                    case ["row", run_id, row]:
                        self.open[run_id].put(row)
                    case ["error", run_id, error]:
                        self.open[run_id].put(QitosError.from_json(error))
                    case ["load", load]:
                        self.load = load
                    case ["notice", entry] if watch:
                        watch(Entry.decode(entry))
                    case ["log", level, text]:
                        log.log(level, "%s", text)
                    case ["refusal", text]:
                        self.complaint = text
        finally:
            status = reap(self._child)
            self.complaint = self.complaint or f"It ended with status {status}."
            self._channel.socket.close()
            on_end(self)
            self._ended = True
            for answers in list(self.open.values()):
                answers.put(None)

    def stop(self) -> None:
        """It lets its samples go, stores what they have finished, and exits."""
        if self.load is None:
            self._child.kill()
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_WR)

    def join(self) -> None:
        self._listener.join()


class _ToTheCommand(logging.Handler):
    def __init__(self, channel: _Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send("log", record.levelno, self.format(record))

    def watch(self, entry: Entry) -> None:
        if isinstance(entry.event, events.Notice):
            self._channel.send("notice", entry.encoded)


def drive_samples(settings: ProcessSettings, given: dict[str, Any]) -> int:
    """The process's end. It serves until the command shuts the socket."""
    channel = _Channel(socket.socket(fileno=given["socket"]))
    brief, relay = Brief.model_validate(given["brief"]), _ToTheCommand(channel)
    log.addHandler(relay)
    log.propagate = False
    try:
        local = settings.local()
        for name, spec in brief.specs.items():
            if Arm(name, spec).settings(local.catalog) != brief.settings[name]:
                raise UsageError(f"The code of {name} has changed since the command began.")
        address = Address.parse(settings.redis)
        with (
            Cluster(address, patience=5) if brief.own_workers else Cluster(address) as cluster,
            HistoryStore(settings.home or default_home()) as history,
            closing(
                Driver(cluster, history, given["name"], brief.own_workers, local.store)
            ) as driver,
        ):
            sampler = SampleRunner(driver, local, CancelToken(), relay.watch, True)
            scorers = list(map(choose_scorer, brief.scorers))
            _serve(channel, brief, Grader(sampler, scorers, brief.judge, brief.options))
    except QitosError as error:
        channel.send("refusal", str(error))
        return 2
    return 0


def _serve(channel: _Channel, brief: Brief, grader: Grader) -> None:
    graders, sampler = (grader.with_old_runs(), grader), grader.sampler
    load, open_samples = Load(), set[str]()

    def answer(grader: Grader, sample: Sample) -> None:
        try:
            row = grader.sampler.finish(sample, brief.specs[sample.arm], brief.detached)
            channel.send("row", sample.run_id, grader.scored(sample, row) if brief.scorers else row)
        except BaseException as error:
            if not (isinstance(error, Halt) and sampler.cancel.reason):
                known = error if isinstance(error, QitosError) else None
                failure = known or QitosError(traceback.format_exc())
                channel.send("error", sample.run_id, failure.to_json())
        finally:
            open_samples.discard(sample.run_id)

    threads, ticker = ThreadPoolExecutor(WIDEST), Ticker(lambda: channel.send("load", load()))
    channel.send("load", 0)
    for new, fields in channel:
        open_samples.add(fields["run_id"])
        threads.submit(answer, graders[new], Sample(**fields | {"task": Task(**fields["task"])}))
    ticker.stop()
    sampler.cancel.cancel(Abandoned("The evaluation was interrupted."))
    deadline = time.monotonic() + PARTING_SECONDS  # A user's code may not heed the cancel.
    while open_samples and time.monotonic() < deadline:
        time.sleep(0.01)
