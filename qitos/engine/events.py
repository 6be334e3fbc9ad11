"""What a journal entry can say. Readers match on the type of `entry.event`.

An event is a typed view of the entry's data: nothing is copied or validated, since thousands pass
each second. A field with a default is stored only if it is given.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypedDict, dataclass_transform

Topic = Literal["plan", "code"]
_TYPES: dict[str, tuple[type["JournalEvent"], set[str]]] = {}


@dataclass_transform(kw_only_default=True)
class JournalEvent:
    kind: ClassVar[str]

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind = kind
            declared = (name for base in cls.__mro__[:-2] for name in base.__annotations__)
            _TYPES[kind] = cls, {name for name in declared if not hasattr(cls, name)}


class UserEvent(JournalEvent):
    """From `runtime().emit`. Its content is the entry's `kind` and `data`."""


def user_kind(name: str) -> str:
    """The kind under which a user's event is stored, which is never one of ours."""
    return f"user.{name}" if name in _TYPES else name


def read(kind: str, data: dict[str, Any]) -> JournalEvent:
    known = _TYPES.get(kind)
    # qitos 0.1 stored users' events under our kinds too. Those lack our fields.
    if known is None or not data.keys() >= known[1]:
        return UserEvent()
    event = object.__new__(known[0])
    object.__setattr__(event, "__dict__", data)
    return event


class Result(JournalEvent):
    """Finished work, which a replay does not repeat."""

    started: float = 0
    process: str = ""


class Shared(TypedDict):
    """A call's messages, as what they add to earlier entries. `sharing.py` writes and reads it."""

    base: str
    results: list[str]
    parts: list[list[int] | None]
    new: str


class Call(Result, kind="call"):
    role: str
    model: str | None
    request_id: str
    messages: list[Any] | Shared
    text: str
    truncated: bool
    tool_calls: Any
    usage: dict[str, Any]
    reasoning: dict[str, Any] | None = None
    without_tools: bool = False
    """Its tools were taught in text: by the model's setting, or as the server refused them."""
    inherited: bool = False
    """A fork's copy of a call that its parent paid for."""
    signature: str = ""
    """In an evaluation: a hash of the model and the request, whatever role made it."""
    shared_from: str = ""
    """The run of another arm, which paid for it. It counts in this run's usage all the same."""


class Offered(JournalEvent, kind="offered"):
    """A call of another arm, which serves if this run makes the same request in the same place."""

    call: dict[str, Any]
    """The fields of its `Call`, without the messages."""


class Tool(Result, kind="tool"):
    name: str
    call: str
    files: str
    value: Any = None
    failure: str | None = None
    images: Any = None
    """Those that come with a `value` that is text."""


class Record(Result, kind="record"):
    name: str
    given: str
    files: str
    value: Any


class JobDone(Result, kind="job"):
    label: str
    files: str
    value: Any
    first_call: str = ""
    """Its key. The next job's prompt is likely to repeat that call's."""


class BrokeOff(JournalEvent, kind="call_broke_off"):
    """A model call, tool call or record raised. Only people read this, and no replay."""

    key: str
    """The key that its result would have had."""
    name: str
    process: str
    started: float
    error: str


class Failed(JournalEvent, kind="failure"):
    """In place of a result: a failure that the run went past."""

    error: dict[str, Any]


class Quorum(JournalEvent, kind="quorum"):
    keys: list[str]
    failed: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Question(JournalEvent, kind="question"):
    key: str
    """The key under which its answer is journaled."""
    topic: Topic
    text: str


@dataclass(frozen=True)
class Verdict(JournalEvent, kind="answer"):
    approved: bool
    text: str
    """What was approved, with any edits, or else the reason for rejecting it."""


class Purpose(JournalEvent, kind="question_purpose"):
    """What approving code will do. Older drivers would fail on such fields in a `Question`."""

    question: str
    effect: str
    editable: bool
    files: str


class SubmittedJob(TypedDict):
    key: str
    label: str


class Submitted(JournalEvent, kind="submitted"):
    jobs: list[SubmittedJob]


class JobStarted(JournalEvent, kind="started"):
    job: str
    label: str
    process: str


class JobRecovered(JobStarted, kind="recovered"):
    """It started again, because its worker died."""


class JobError(JournalEvent, kind="job_failed"):
    """A worker's report to the driver. It is replayed only if the run then journals `Failed`."""

    job: str
    error: dict[str, Any]


class Step(JournalEvent, kind="step"):
    step: int
    mode: str
    verdict: dict[str, Any] | None
    calls: int
    """How many calls its scope had made by the end of this step."""


class Planned(JournalEvent, kind="plan"):
    facts: list[str]
    steps: list[str]


class Ledger(JournalEvent, kind="ledger"):
    is_request_satisfied: bool
    assignments: list[dict[str, str]]


class Simulated(JournalEvent, kind="simulation"):
    number: int
    path: list[int]
    reward: float | None
    answer: Any
    changed: list[Any]


class Notice(JournalEvent):
    """A message for whoever follows the run."""

    message: str
    role: str = ""


class Warned(Notice, kind="warning"):
    failed_call_usage: dict[str, Any] | None = None
    """What a call that failed was billed, as for a refusal."""
    model: str | None = None


class Retried(Notice, kind="retry"): ...


class Changed(Notice, kind="changed"): ...


class HandedBack(Notice, kind="handed_back"):
    """The host of this job, or of the run's driver, ran short."""


class NoWorker(Notice, kind="no_worker"): ...


class Driving(JournalEvent, kind="driving"):
    process: str
    version: str = ""
    """Of qitos. 0.1 did not record it."""
    code: dict[str, str] | None = None
    """The version of each of the user's modules."""


class Resumed(JournalEvent, kind="resumed_by_person"):
    """So a call whose input has changed runs afresh."""


class Stood(JournalEvent, kind="call_stood"):
    """Finished work served for another input, and does so from now on."""

    key: str


class Released(JournalEvent, kind="released"): ...


class Ended(JournalEvent, kind="ended"):
    status: str


class BlobsAdded(JournalEvent, kind="blobs"):
    """Tells whoever copies the journal which blobs to copy with it."""

    digests: list[str]
    lists: bool = False
    """Whether each of them lists the digests of more blobs, one a line."""


class StandingFixed(JournalEvent, kind="standing"):
    """The entry's data is the run's `Standing`."""
