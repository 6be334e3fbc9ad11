"""Jobs: the functions that a run may hand to workers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import update_wrapper
from typing import Any, Generic, Literal, ParamSpec, overload

from qitos.core.decision import Failure
from qitos.core.errors import QitosError
from qitos.core.tool import checked_timeout
from qitos.engine.workspace import Workspace

P = ParamSpec("P")
Lane = Literal["model", "code", "driver"]
"""Where a job runs: on workers that call models, on those that run code, or beside the run."""


class JobKind(Generic[P]):
    """A function of JSON arguments with a JSON result. Calling it makes a `Job`."""

    def __init__(
        self, function: Callable[P, Any], name: str | None, lane: Lane, timeout: float | None = None
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name = name
        self.lane = lane
        self.time_limit = checked_timeout(timeout)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> "Job":
        return Job(self, args, kwargs, self.name or self.function.__name__, self.lane)


@dataclass(frozen=True)
class Job:
    kind: JobKind[...] = field(repr=False)
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    label: str
    lane: Lane
    files: Workspace | None = field(default=None, repr=False)
    """The snapshot to start from. By default, the files of whoever submits it."""
    reusable: bool = False
    """If its submitter has run it with the same arguments and files before, that result serves."""

    def using(
        self, *, label: str | None = None, lane: Lane | None = None, files: Workspace | None = None
    ) -> "Job":
        return replace(
            self, label=label or self.label, lane=lane or self.lane, files=files or self.files
        )


@dataclass(frozen=True)
class JobResult:
    value: Any
    files: Workspace
    """The files as the job left them."""
    error: QitosError | None = None

    @property
    def outcome(self) -> Any:
        """The value, or a `Failure`."""
        return Failure(str(self.error), self.error.code) if self.error else self.value

    def unwrap(self) -> Any:
        """The value, or the job's error raised."""
        if self.error:
            raise self.error
        return self.value


@overload
def job(function: Callable[P, Any], /) -> JobKind[P]: ...
@overload
def job(
    *, name: str | None = None, lane: Lane = "model", timeout: float | None = None
) -> Callable[[Callable[P, Any]], JobKind[P]]: ...
def job(
    function: Callable[P, Any] | None = None,
    /,
    *,
    name: str | None = None,
    lane: Lane = "model",
    timeout: float | None = None,
) -> JobKind[P] | Callable[[Callable[P, Any]], JobKind[P]]:
    """Make a function a kind of job. Inside it, `runtime()` makes journaled calls.

    After `timeout` seconds it fails. By default that is the run's `job_timeout`.
    """
    if function is None:
        return lambda function: JobKind(function, name, lane, timeout)
    return JobKind(function, name, lane, timeout)
