"""One sample: an ordinary run with a fixed id, and then its score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qitos.cluster.local import LocalSetup
from qitos.cluster.records import RunRecord, RunSpec
from qitos.core.agent import AgentModule
from qitos.core.cancel import CancelToken
from qitos.core.decision import Decision
from qitos.core.errors import QitosError
from qitos.core.model import ModelSpec
from qitos.core.options import RunOptions
from qitos.core.resources import raise_shortage
from qitos.core.usage import Usage
from qitos.engine.engine import Engine
from qitos.engine.journal import fingerprint
from qitos.engine.workspace import Workspace
from qitos_orchestrator.assembly import Assembly
from qitos_orchestrator.driver import Driver
from qitos_orchestrator.evaluation.folder import Row
from qitos_orchestrator.evaluation.scorers import Grade, Scorer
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
    scoring: str
    """Identifies everything that affects its score, apart from the answer."""


class _Scoring(AgentModule[Any, Any, Any]):
    def __init__(self, score: Callable[[], Grade]) -> None:
        super().__init__()
        self._score = score

    def decide(self, state: Any, observation: Any) -> Decision[Any]:
        return Decision.final(vars(self._score()))


def _record(run_id: str, spec: RunSpec) -> RunRecord:
    # The nonce is fixed too, so that any process can find the run's journal.
    return RunRecord(run_id=run_id, nonce=fingerprint(run_id), spec=spec, files=spec.files)


def fatal_error(record: RunRecord) -> QitosError | None:
    """Such as a bad key. It is no fault of the sample, which gets no row and is tried again."""
    return QitosError.from_json(record.error) if record.error and record.error["ends_run"] else None


def row_for(sample: Sample, record: RunRecord) -> Row:
    """Not scored yet."""
    if error := fatal_error(record):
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


def scorer_failed(row: Row) -> bool:
    return bool(row["status"] != row.get("run_status", row["status"]))


@dataclass(frozen=True)
class SampleRunner:
    driver: Driver
    local: LocalSetup
    scorer: Scorer
    judge: ModelSpec | None
    cancel: CancelToken
    watch: Watch | None
    new: bool
    """Whether the evaluation begins with this command, so that history has none of its runs."""
    options: RunOptions
    """For scoring: the environment of hidden tests, and the judge's prompts."""

    def _drive(self, record: RunRecord, **more: Any) -> RunRecord:
        if not self.new and (begun := self.driver.cluster.runs.read(record.run_id)):
            placed = record.spec.model_copy(update={"store": begun.spec.store})
            record = record.changed(spec=placed)  # Its files stay where they are.
        common: dict[str, Any] = {"watch": self.watch, "cancel": self.cancel, "new": self.new}
        return self.driver.drive(DriveOrder(record, self.local, **common, **more)).record

    def _answered(self, run_id: str) -> RunRecord | None:
        stored = None if self.new else self.driver.history.find(run_id)
        answered = stored and stored.record.status in ("completed", "incomplete")
        return stored.record if stored and answered else None

    def _new(self, sample: Sample, spec: RunSpec, keep: float) -> tuple[RunRecord, Workspace]:
        task = sample.task
        files = task.workspace(spec.options.file_limits)
        given = {"task": task.input, "files": files.digest, "bulk": True, "retention": keep}
        return _record(sample.run_id, spec.model_copy(update=given)), files

    def finish(self, sample: Sample, spec: RunSpec, detached: bool) -> Row:
        """Its row, not scored yet. With `detached`, the orchestrators may have its run."""
        record = self.collect(sample, wait=True) if detached else None
        if record is None or fatal_error(record):
            record = self._answered(sample.run_id)
        if record is None:
            record, files = self._new(sample, spec, keep=0)
            record = self._drive(record, files=files)
        return row_for(sample, record)

    def hand_over(self, sample: Sample, spec: RunSpec) -> RunRecord | None:
        """Give the run to the orchestrators, or take it back from them if it has ended."""
        if record := self._answered(sample.run_id) or self.collect(sample, wait=False):
            return record
        record, files = self._new(sample, spec, keep=_UNTIL_COLLECTED)
        self.driver.cluster.runs.submit(record, files, store=self.driver.store)
        return None

    def collect(self, sample: Sample, wait: bool) -> RunRecord | None:
        """Move a detached run that has ended from Redis into history."""
        cluster = self.driver.cluster
        while (record := cluster.runs.read(sample.run_id)) and record.spec.retention:
            if record.ended:
                record = self._drive(record, revive=False)
                cluster.runs.forget(sample.run_id)
                return record
            if not wait:
                break
            self.cancel.sleep(_POLL_SECONDS)
        return None

    def scored(self, sample: Sample, row: Row) -> Row:
        """`row` with its score, in place of any that it had."""
        if scorer_failed(row):
            row = row | {"status": row["run_status"], "error": None}
        row = row | {"target": sample.task.target, "score": 0.0, "feedback": None}
        row |= {"scoring": sample.scoring, "scoring_usage": vars(Usage())}
        if row["error"] or row["stop_reason"] in ("truncated", "cancelled"):
            return row
        files = Workspace(self.driver.history, row["files"])
        grade = self._score_in_a_run if self.scorer.journaled else self._score_here
        graded = grade(sample, row["answer"], files)
        if graded.get("error"):
            graded["status"] = "failed"
        return row | graded

    def _score_here(self, sample: Sample, answer: Any, files: Workspace) -> Row:
        try:
            return vars(self.scorer.score(answer, sample.task, files))
        except (Exception, SystemExit) as error:
            raise_shortage(error, users_code=True)
            return {"error": f"The scorer raised {type(error).__name__}: {error}"}

    def _score_in_a_run(self, sample: Sample, answer: Any, files: Workspace) -> Row:
        """A run apart from the method's, so that neither sees the other's journal or cost."""
        run_id = f"{sample.run_id}-{fingerprint([sample.scoring, answer, files.digest])}"
        record = self._answered(run_id)
        if record is None or record.status != "completed":
            spec = RunSpec(
                task=f"Score {sample.run_id}",
                method=f"eval.{self.scorer.name}",
                in_python=True,
                options=self.options,
                files=files.digest,
                store=self.driver.store.identify() if self.driver.store else None,
                bulk=True,
                retention=0,
            )
            agent = _Scoring(lambda: self.scorer.score(answer, sample.task, files))
            models = self.local.router(self.judge, {}) if self.judge else self.local.models
            record = self._drive(
                _record(run_id, spec), files=files, assembly=Assembly(Engine(agent), models)
            )
        if error := fatal_error(record):
            raise error
        spent = {"scoring_usage": vars(record.usage)}
        if record.status == "completed":
            return dict(record.answer) | spent
        cause = record.error["message"] if record.error else record.stop_reason
        return {"error": f"The scorer failed: {cause}"} | spent
