"""Every expected failure. Each has a stable code, so it keeps its type across processes."""

from typing import Any

_BY_CODE: dict[str, type["QitosError"]] = {}


class QitosError(Exception):
    """An expected failure, whose message gives the cause and the remedy."""

    code = "error"
    ends_run = False
    """No method may carry on past this error, because every later call would fail the same way."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details
        self.finished: list[Any] = []
        """When this error ends a fan-out: the values of the jobs that did finish."""

    def __init_subclass__(cls) -> None:
        # Rebuilding an error needs the plain constructor, which a user's subclass may not have.
        if cls.__module__.startswith("qitos"):
            _BY_CODE.setdefault(cls.code, cls)

    def to_json(self) -> dict[str, Any]:
        described = {"code": self.code, "message": str(self), "details": self.details}
        return described | {"ends_run": self.ends_run}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "QitosError":
        error = _BY_CODE.get(data["code"], QitosError)(data["message"])
        # Set by hand, as this process may not have imported the error's class.
        error.code, error.ends_run, error.details = data["code"], data["ends_run"], data["details"]
        return error


class UsageError(QitosError):
    """Bad usage, configuration or input."""

    code = "usage"
    ends_run = True


class TooLarge(QitosError):
    """A task, reply, file or workspace is past its stated limit."""

    code = "too_large"


class ToolError(QitosError):
    """Raised by a tool to tell the model what went wrong."""

    code = "tool"


class BudgetExceeded(QitosError):
    """A budget is spent. `details["budget"]` is `token`, `cost` or `time`."""

    code = "budget"
    ends_run = True
    result: Any = None
    """The run's result so far, if its thread was left behind and so cannot return it."""


class ModelError(QitosError):
    code = "model"


class EndpointUnavailable(ModelError):
    """Connection failures, time-outs, 5xx or 429 replies outlasted the retries."""

    code = "endpoint_unavailable"


class RequestRejected(ModelError):
    """The endpoint refuses this request, and would refuse it again."""

    code = "request_rejected"


class ContextOverflow(ModelError):
    """The prompt does not fit the model's context window, even compacted."""

    code = "context_overflow"


class TruncatedReply(ModelError):
    """The reply hit the token limit. `details["text"]` holds what arrived."""

    code = "truncated"


class MalformedReply(ModelError):
    """The reply does not have the form that was asked for."""

    code = "malformed_reply"


class AuthenticationFailed(ModelError):
    code = "authentication"
    ends_run = True


class OutOfCredit(ModelError):
    code = "out_of_credit"
    ends_run = True


class UnknownModel(ModelError):
    code = "unknown_model"
    ends_run = True


class RateLimited(ModelError):
    """The endpoint's `Retry-After` is too long to wait for."""

    code = "rate_limited"
    ends_run = True


class InvalidAnswer(QitosError):
    """The answer never fitted the run's `output`. `details["text"]` holds it."""

    code = "invalid_answer"
    result: Any = None
    """The run's result, without its answer."""


class JobFailed(QitosError):
    """A job raised an exception, or kept killing the process that ran it."""

    code = "job_failed"


class JobTimedOut(JobFailed):
    code = "job_timed_out"


class Diverged(QitosError):
    """Changed code has left the path of a run that nobody resumed. `details["place"]` is where."""

    code = "diverged"
    ends_run = True


class JobRefused(QitosError):
    """A worker lacks the job's code, or does not accept its format."""

    code = "job_refused"
    ends_run = True


class ClusterError(QitosError):
    """Redis is unreachable, full, or refuses us."""

    code = "cluster"
    ends_run = True


class Halt(BaseException):
    """Stops a run from outside. Not an `Exception`, so that users' handlers let it through."""


class Cancelled(Halt):
    """The run was cancelled, or has ended and no longer needs this work."""


class Abandoned(Halt):
    """This process gives the work up, unfinished, for another to carry on."""
