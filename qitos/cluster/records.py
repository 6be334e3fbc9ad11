"""A run's settings and outcome, as Redis and history store them."""

import re
import secrets
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from qitos.core import clock, formats, jsontext
from qitos.core.errors import InvalidAnswer, UsageError
from qitos.core.model import ModelSpec
from qitos.core.options import RunOptions
from qitos.core.particulars import Particulars
from qitos.core.usage import Usage
from qitos.engine.answering import Turn
from qitos.engine.budget import RuntimeBudget
from qitos.engine.inline import new_run_id
from qitos.engine.review import Topic

Status = Literal["queued", "running", "waiting", "completed", "incomplete", "failed", "cancelled"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class RunSpec(_Stored, Particulars):
    """What to run. Code appears by its name in the catalog, and no secret appears at all."""

    task: str
    method: str
    agent: str | None = None
    """A user's agent, in place of a built-in method."""
    in_python: bool = False
    """The agent is an object of the program that started the run, so only that can resume it."""
    critics: list[str] = []
    specialists: list[str] = []
    tools: list[str] = []
    verify_command: str | None = None
    verify_function: str | None = None
    settings: dict[str, Any] = {}
    model: ModelSpec | None = None
    roles: dict[str, list[ModelSpec]] = {}
    budget: RuntimeBudget = RuntimeBudget()
    options: RunOptions = RunOptions()
    files: str = ""
    given: str | None = None
    """Where a follow-up starts from a model's files: those that the user gave."""
    conversation: list[Turn] = []
    """What was said before `task`."""
    follows: list[str] = []
    """The runs of that conversation, the first one first."""
    caller: dict[str, str] = {}
    """The span that it was started in."""
    request: str = ""
    """A hash of the request to `qitos serve` that it answers."""
    store: str | None = None
    """The id of the store that has its files, in place of Redis. Never a URL."""
    review: list[Topic] = []
    fork: "Fork | None" = None
    bulk: bool = False
    """One of many: its jobs give way to others, and it waits out an endpoint's absence."""
    retention: float = 24 * 3600
    """Seconds that the finished run stays in Redis."""

    @property
    def inputs(self) -> str:
        return self.files if self.given is None else self.given


class Fork(_Stored):
    """The steps before `step` replay under the parent's settings."""

    run_id: str
    parent: RunSpec
    step: int
    instruction: str | None = None


class RunRecord(_Stored):
    version: int = formats.RUN_RECORD.version
    run_id: str
    nonce: str = Field(default_factory=lambda: secrets.token_hex(8))
    created: float = Field(default_factory=clock.now)
    spec: RunSpec
    status: Status = "queued"
    answer: Any = None
    validated: bool = False
    """Whether its driver had the answer's pydantic model, and not only the schema."""
    stop_reason: str | None = None
    error: dict[str, Any] | None = None
    usage: Usage = Usage()
    state: Any = None
    shared_state: dict[str, Any] | None = Field(default=None, exclude=True)
    """A long state is stored as this, which refers to the journal. `Found` fills `state` in."""
    files: str = ""
    seconds: float = 0
    code: dict[str, str] = {}
    """The versions of qitos and of the user's modules that began it."""
    resumed: bool = False
    """A person has resumed it, and no driver has taken it since."""

    @staticmethod
    def is_id(text: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}", text))

    @staticmethod
    def new(spec: RunSpec, run_id: str | None = None) -> "RunRecord":
        if run_id is not None and not RunRecord.is_id(run_id):
            raise UsageError(
                f"{run_id!r} is not a run id. Use up to 128 letters, digits, dots, - and _, "
                "starting with a letter or digit."
            )
        return RunRecord(run_id=run_id or new_run_id(), spec=spec, files=spec.files)

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running", "waiting")

    @property
    def has_result(self) -> bool:
        """Whether its method came to an end, and so left final files."""
        return self.status in ("completed", "incomplete") or self.stop_reason == InvalidAnswer.code

    def changed(self, **fields: Any) -> "RunRecord":
        return self.model_copy(update=fields)

    def reopened(self, status: Status) -> "RunRecord":
        """Without its last outcome: `queued` by a person's resume, or `running` under a driver."""
        outcome = dict.fromkeys(["answer", "stop_reason", "error", "state", "shared_state"])
        return self.changed(**outcome, status=status, resumed=status == "queued")

    def encode(self) -> str:
        return jsontext.dumps(self.model_dump())

    def stored(self) -> str:
        """As Redis and history hold it."""
        if not self.shared_state:
            return self.encode()
        fields = self.model_dump(exclude={"state"})
        return jsontext.dumps(fields | {"shared_state": self.shared_state})

    @staticmethod
    def decode(encoded: str | bytes) -> "RunRecord":
        stored = jsontext.loads(encoded)
        source = f"The run {stored.get('run_id')}"
        stored = formats.RUN_RECORD.upgrade(stored, stored.pop("version", None), source)
        return RunRecord.model_validate(stored)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "run_id": self.run_id,
            "status": self.status,
            "answer": self.answer,
            "stop_reason": self.stop_reason,
            "error": self.error and self.error["message"],
            "usage": vars(self.usage),
            "state": self.state or {},
            "method": self.spec.method,
            "task": self.spec.task,
            "tags": self.spec.tags,
            "follows": self.spec.follows[-1] if self.spec.follows else None,
            "created": self.created,
            "code": self.code,
            "seconds": round(self.seconds, 3),
        }
