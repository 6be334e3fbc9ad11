"""A run's outcome and any error, in the shapes of OpenAI's chat API."""

import json
from typing import Any

from qitos.cluster.records import RunRecord
from qitos.core import errors
from qitos.core.errors import QitosError
from qitos.servers.chat.request import Body, Refusal
from qitos.service.results import answer_text

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(refusal: Refusal) -> dict[str, Any]:
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    said = {"message": str(refusal), "type": _TYPES.get(refusal.status, kind)}
    return {"error": said | {"param": refusal.param, "code": refusal.code}}


def before_the_run(error: QitosError) -> Refusal:
    if isinstance(error, errors.TooLarge):
        return Refusal(413, "request_too_large", str(error))
    is_theirs = type(error) is errors.UsageError
    return Refusal(400 if is_theirs else 503, error.code, str(error))


def _failure(record: RunRecord) -> Refusal:
    if record.error is None:
        return Refusal(409, "run_cancelled", f"The run {record.run_id} was cancelled.")
    error = QitosError.from_json(record.error)
    # What an app's code raised may hold anything, and is for the operator.
    cause = "Its code raised an error." if "traceback" in error.details else error
    message = f"The run {record.run_id} failed. {cause}"
    if isinstance(error, errors.ContextOverflow):
        return Refusal(400, "context_length_exceeded", message, "messages")
    # Never the provider's own status: its 401 is not about the client's key.
    is_upstream = isinstance(error, errors.ModelError | errors.InvalidAnswer)
    return Refusal(502 if is_upstream else 500, error.code, message)


class Reply:
    def __init__(self, body: Body, model: str, begun: RunRecord) -> None:
        self._body = body
        self._head = {"id": begun.run_id, "created": int(begun.created), "model": model}

    def _outcome(self, record: RunRecord) -> tuple[str, str, dict[str, Any]]:
        """Its text, why it ends there, and the fields that go beside the choices."""
        if record.status not in ("completed", "incomplete"):
            raise _failure(record)
        text, reason, usage = answer_text(record), str(record.stop_reason), record.usage
        stop = self._body.stop
        if not record.spec.typed:
            for mark in filter(None, [stop] if isinstance(stop, str) else stop or ()):
                text = text.partition(mark)[0]
        elif record.answer is not None or record.status == "completed":
            text = json.dumps(record.answer, ensure_ascii=False)
        limited = reason.endswith("_budget") or reason in ("max_steps", "truncated")
        tokens = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        ours = {
            "run_id": record.run_id,
            "status": record.status,
            "stop_reason": reason,
            "calls": usage.calls,
            "cost": usage.cost,
        }
        beside = {"usage": tokens | ({} if usage.cost is None else {"cost": usage.cost})}
        return text, "length" if limited else "stop", beside | {"qitos": ours}

    def whole(self, record: RunRecord) -> dict[str, Any]:
        text, why, beside = self._outcome(record)
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": why}
        return self._head | {"object": "chat.completion", "choices": [choice]} | beside

    def _chunk(self, delta: dict[str, str], why: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": why}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}

    def opening(self) -> dict[str, Any]:
        return self._chunk({"role": "assistant", "content": ""})

    def closing(self, record: RunRecord) -> list[dict[str, Any]]:
        text, why, beside = self._outcome(record)
        said, end = self._chunk({"content": text}), self._chunk({}, why)
        if (self._body.stream_options or {}).get("include_usage"):
            return [said, end, end | {"choices": []} | beside]
        return [said, end | beside]
