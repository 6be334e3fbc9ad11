"""Following and steering one run."""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from qitos.client.following import Event as Event
from qitos.client.following import Follower
from qitos.cluster.records import RunRecord, Status
from qitos.config.arguments import INTERNAL, Arguments
from qitos.config.file import refuse_unknown
from qitos.config.reading import ARGUMENTS
from qitos.core.errors import InvalidAnswer, MalformedReply, UsageError
from qitos.core.usage import Usage
from qitos.engine.inputs import Files
from qitos.engine.review import Question
from qitos.engine.workspace import Workspace
from qitos.service.background import BackgroundService
from qitos.service.results import save_result
from qitos_orchestrator.archive import Found

POLL_SECONDS = 0.05
KEYWORDS = ARGUMENTS - INTERNAL - {"redis"}


def checked(flags: Arguments, settings: Mapping[str, Any] | None, call: str) -> dict[str, Any]:
    """The arguments for the service."""
    refuse_unknown(flags, KEYWORDS - {"prefix", "store"}, call)
    if not isinstance(settings, Mapping | None):
        raise UsageError('settings= takes a dict, such as {"max_stalls": 5}.')
    return {key: one for key, one in flags.items() if one is not None} | {"set": settings or {}}


@dataclass(frozen=True)
class RunResult:
    """How a run ended."""

    run_id: str
    status: Status
    answer: Any
    stop_reason: str | None
    error: str | None
    usage: Usage
    state: dict[str, Any]

    @classmethod
    def _of(cls, record: RunRecord) -> Self:
        summary: dict[str, Any] = record.summary() | {"usage": record.usage}
        if (output := record.spec.typed) and record.answer is not None:
            try:
                summary["answer"] = output.value_of(record.answer)
            except MalformedReply as problem:
                # If its driver accepted it, a validator has changed its mind, and the data stands.
                if not record.validated:
                    summary |= {
                        "status": "failed",
                        "stop_reason": InvalidAnswer.code,
                        "answer": None,
                    }
                    summary["error"] = (
                        f"The answer does not fit {output.model}. {problem} With that module in "
                        "their --app, the orchestrators ask again."
                    )
        return cls(**{one.name: summary[one.name] for one in fields(cls)})


@dataclass(frozen=True)
class RunSummary(RunResult):
    """A run in a list, ended or not."""

    method: str
    task: str
    created: float
    seconds: float
    tags: dict[str, str] = field(default_factory=dict)
    follows: str | None = None
    """The run that it follows up."""


class RunHandle:
    """One run, from `Client.submit` or `Client.get`."""

    def __init__(
        self, service: BackgroundService, run_id: str, defaults: Arguments | None = None
    ) -> None:
        self.run_id = run_id
        self._service = service
        self._defaults = defaults or {}

    def _find(self) -> Found:
        return self._service.find(self.run_id)

    def status(self) -> Status:
        return self._find().record.status

    def _result_by(self, deadline: float) -> RunResult | None:
        record = self._find().record
        if record.ended:
            return RunResult._of(record)
        if self._service.is_stranded(self.run_id):
            raise UsageError(f"Nothing drives the run {self.run_id}. Go on with resume().")
        if time.monotonic() >= deadline:
            raise TimeoutError(f"The run {self.run_id} is still {record.status}.")
        return None

    def result(self, timeout: float | None = None) -> RunResult:
        """Wait for the end, whatever its status. After a `TimeoutError` the run goes on."""
        deadline = deadline_after(timeout)
        while (result := self._result_by(deadline)) is None:
            time.sleep(POLL_SECONDS)
        return result

    def files(self) -> dict[str, bytes]:
        """The final files, or the inputs until the run has ended."""
        run = self._find()
        files = Workspace(run.blobs, run.record.files)
        return {path: files.read(path) for path in files.paths()}

    def save(self, out: str | os.PathLike[str]) -> None:
        """Write the final files, `answer.md` and `changes.patch`, as `--out` does."""
        save_result(self._find(), out)

    def cancel(self) -> bool:
        """False if the run had already ended."""
        run = self._service.lookup(self.run_id)
        return run is not None and self._service.cancel(run)

    def _follower(self, after: int) -> Follower:
        return Follower(self._service, self.run_id, after)

    def events(self, after: int = 0) -> Iterator[Event]:
        """The run's events from the start or from `after`, as they happen, until it ends."""
        follower = self._follower(after)
        while (events := follower.poll()) is not None:
            yield from events
            time.sleep(0 if events else POLL_SECONDS)

    def resume(self, *, settings: Mapping[str, Any] | None = None, **flags: Any) -> "RunHandle":
        """Go on without repeating a finished call. The keywords are the flags of `qitos resume`."""
        run, given = self._find(), checked(flags, settings, "resume()")
        if run.record.status != "completed":
            launch = self._service.resume(run, given, self._defaults)
            self._service.revive(launch)
        return self

    def fork(
        self,
        at: int,
        instruction: str | None = None,
        run_id: str | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        **flags: Any,
    ) -> "RunHandle":
        """A new run that starts afresh at step `at`, and pays nothing for the steps before it."""
        given = checked(flags, settings, "fork()")
        launch = self._service.fork(self._find(), at, instruction, run_id, given, self._defaults)
        return RunHandle(self._service, self._service.submit(launch), self._defaults)

    def follow_up(
        self,
        task: str,
        files: Files | None = None,
        run_id: str | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        **flags: Any,
    ) -> "RunHandle":
        """A new run with this one's method, settings, conversation and final files."""
        service, given = self._service, checked(flags, settings, "follow_up()")
        with service.naming(run_id):
            launch = service.follow_up(self._find(), task, given, files, run_id, self._defaults)
            # As after `submit`, the handle's arguments keep a local model from being collected.
            output = given.get("output", self._defaults.get("output"))
            return RunHandle(service, service.submit(launch), {**self._defaults, "output": output})

    def questions(self) -> list[Question]:
        """The plans and code that wait for approval, the oldest first."""
        return self._service.questions(self._find())

    def review(
        self,
        approve: bool | None = None,
        *,
        edit: str | None = None,
        reject: str | None = None,
        question: Question | None = None,
    ) -> None:
        """Approve the oldest question, or the text `edit` in its place, or reject it."""
        approvals = {approve, None if edit is None else True, None if reject is None else False}
        if len(approvals := approvals - {None}) != 1:
            raise UsageError("Give one of approve=True, edit=TEXT and reject=REASON.")
        text = reject if edit is None else edit
        self._service.review(
            self._find(), question.key if question else None, True in approvals, text
        )


def deadline_after(timeout: float | None) -> float:
    return float("inf") if timeout is None else time.monotonic() + timeout
