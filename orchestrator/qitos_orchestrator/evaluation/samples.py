"""One sample: an ordinary run with a fixed id."""

from dataclasses import dataclass
from typing import Any

from qitos.cluster.local import LocalSetup
from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.cancel import CancelToken
from qitos.core.errors import QitosError, UsageError
from qitos.engine.building import parameters
from qitos.engine.journal import fingerprint
from qitos.engine.workspace import Workspace
from qitos_orchestrator.assembly import code_of
from qitos_orchestrator.driver import Driver
from qitos_orchestrator.evaluation.folder import Row
from qitos_orchestrator.evaluation.shared_calls import offers_from, shared_usage
from qitos_orchestrator.evaluation.tasks import Task
from qitos_orchestrator.live_run import Watch
from qitos_orchestrator.orders import DriveOrder

_UNTIL_COLLECTED = 30 * 24 * 3600
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Sample:
    arm: str
    position: int
    task: Task
    repeat: int
    run_id: str
    scorings: list[str]
    """For each scorer: identifies everything that affects its score, apart from the answer."""
    votes: bool = False
    """Whether each of the run's votes is scored too."""
    siblings: list[str] | None = None
    """If calls are shared: the runs of the other arms, for this task and repeat."""

    @property
    def scoring(self) -> str:
        return fingerprint(self.scorings) if self.scorings[1:] else self.scorings[0]


def new_record(run_id: str, spec: RunSpec) -> RunRecord:
    # The nonce is fixed too, so that any process can find the run's journal.
    return RunRecord(run_id=run_id, nonce=fingerprint(run_id), spec=spec, files=spec.files)


def fatal_error(record: RunRecord, task: Task) -> QitosError | None:
    """Such as a bad key. It is no fault of the sample, which gets no row and is tried again."""
    if not (record.error and record.error["ends_run"]):
        return None
    is_the_rows = task.environment and record.error["code"] == UsageError.code  # A broken set-up.
    return None if is_the_rows else QitosError.from_json(record.error)


def row_for(sample: Sample, record: RunRecord) -> Row:
    """Not scored yet."""
    if error := fatal_error(record, sample.task):
        raise error
    return {
        "id": sample.task.id,
        "method": sample.arm,
        "repeat": sample.repeat,
        "status": record.status,
        "answer": record.answer,
        "target": sample.task.target,
        "score": 0.0,
        "usage": vars(record.usage),
        "run_id": record.run_id,
        "run_status": record.status,
        "stop_reason": record.stop_reason,
        "error": record.error and record.error["message"],
        "model": record.spec.model and record.spec.model.model,
        "seconds": round(record.seconds, 3),
        "files": record.files,
    }


@dataclass(frozen=True)
class SampleRunner:
    driver: Driver
    local: LocalSetup
    cancel: CancelToken
    watch: Watch | None
    new: bool
    """Whether the evaluation begins with this command, so that history has none of its runs."""

    def drive(self, record: RunRecord, **more: Any) -> RunRecord:
        if not self.new and (begun := self.driver.cluster.runs.read(record.run_id)):
            placed = record.spec.model_copy(update={"store": begun.spec.store})
            record = record.changed(spec=placed)  # Its files stay where they are.
        common: dict[str, Any] = {"watch": self.watch, "cancel": self.cancel, "new": self.new}
        return self.driver.drive(DriveOrder(record, self.local, **common, **more)).record

    def answered(self, run_id: str) -> RunRecord | None:
        stored = None if self.new else self.driver.history.find(run_id)
        answered = stored and stored.record.status in ("completed", "incomplete")
        return stored.record if stored and answered else None

    def _new(self, sample: Sample, spec: RunSpec, keep: float) -> tuple[RunRecord, Workspace]:
        task = sample.task
        files = task.workspace(spec.options.file_limits)
        given: dict[str, Any] = {"task": task.input, "files": files.digest}
        given |= {"bulk": True, "retention": keep}
        if task.environment:
            given["options"] = spec.options.model_copy(update=task.environment)
        if "verify" in task.commands and "verify" in parameters(code_of(spec, self.local)):
            given |= {"verify_command": task.commands["verify"], "verify_function": None}
        return new_record(sample.run_id, spec.model_copy(update=given)), files

    def finish(self, sample: Sample, spec: RunSpec, detached: bool) -> Row:
        """Its row, not scored yet. With `detached`, the orchestrators may have its run."""
        record = self.collect(sample, wait=True) if detached else None
        if record is None or fatal_error(record, sample.task):
            record = self.answered(sample.run_id)
        if record is None:
            record, files = self._new(sample, spec, keep=0)
            offers = offers_from(self.driver.history, sample.siblings or ())
            record = self.drive(record, files=files, offers=offers)
        row = row_for(sample, record)
        if sample.siblings is not None:
            row["shared_usage"] = vars(shared_usage(self.driver.history, record))
        return row

    def hand_over(self, sample: Sample, spec: RunSpec) -> RunRecord | None:
        """Give the run to the orchestrators, or take it back from them if it has ended."""
        if record := self.answered(sample.run_id) or self.collect(sample, wait=False):
            return record
        record, files = self._new(sample, spec, keep=_UNTIL_COLLECTED)
        self.driver.cluster.runs.submit(record, files, store=self.driver.store)
        return None

    def collect(self, sample: Sample, wait: bool) -> RunRecord | None:
        """Move a detached run that has ended from Redis into history."""
        cluster = self.driver.cluster
        while (record := cluster.runs.read(sample.run_id)) and record.spec.retention:
            if record.ended:
                record = self.drive(record, revive=False)
                cluster.runs.forget(sample.run_id)
                return record
            if not wait:
                break
            self.cancel.sleep(_POLL_SECONDS)
        return None
