"""One model call: as many requests as it takes to get a reply or a final error."""

import json
import string
import uuid
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from qitos.core.errors import ContextOverflow, UsageError
from qitos.core.model import CallControl, ModelRequest, ModelSpec, Reply
from qitos.models.completion import Completion, read_completion
from qitos.models.context_window import Prompt
from qitos.models.credentials import Credentials
from qitos.models.dialect import dialect_of, temperature_of
from qitos.models.endpoint import Endpoint
from qitos.models.faults import Fault, Kind
from qitos.models.gate import LocalGate
from qitos.models.retry import Retries

_HEADER_SAFE = string.punctuation.replace("%", "")
_HEADER_CHARACTERS = 512
_write_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def _header_value(text: str) -> str:
    return quote(text, _HEADER_SAFE, errors="replace")[:_HEADER_CHARACTERS]


def _encode(body: dict[str, Any]) -> bytes:
    try:
        return _write_json(body).encode(errors="replace")
    except (TypeError, ValueError) as error:
        raise UsageError(f"The request is not JSON: {error}. Check extra_body.") from None


class Call:
    def __init__(
        self, spec: ModelSpec, credentials: Credentials, request: ModelRequest, control: CallControl
    ) -> None:
        self._spec = spec
        self._credentials = credentials
        self._request = request
        self._control = control
        self._endpoint = Endpoint(spec.base_url, credentials)
        self._gate = control.gate or LocalGate(spec)
        self._dialect = dialect_of(spec)
        self._retries = Retries(spec.retry_for, control.bulk)
        self._headers = {
            "x-client-request-id": _header_value(request.request_id or uuid.uuid4().hex),
            "x-qitos-role": _header_value(request.role),
        }

    def run(self) -> Reply:
        spec, request, dialect = self._spec, self._request, self._dialect
        window, overflow = dialect.window(spec), None
        while True:
            whole = Prompt.of(dialect.messages(request), request.tools, spec.max_tokens)
            prompt = window.fit(whole)
            if prompt is None:
                raise overflow or ContextOverflow(
                    f"A prompt of about {whole.tokens} tokens cannot be cut to fit a window of "
                    f"{window.size}. Raise context_window, or use a model with a larger window."
                )
            body = dialect.body(spec, request, prompt)
            outcome, delay = self._attempt(body, prompt)
            if isinstance(outcome, Completion):
                if overflow:
                    dialect.remember(window)
                return self._finish(outcome, body, whole, prompt)

            if outcome.kind is Kind.OVERFLOW:
                window = window.after_overflow(prompt, outcome)
                overflow = outcome.error(spec, self._credentials)
                self._report_retry(outcome, "Making the request smaller.")
            elif dialect.learn(body, outcome, spec):
                self._report_retry(outcome, "Adapting the request.")
            elif delay is None:
                raise outcome.error(spec, self._credentials)
            else:
                self._report_retry(outcome, f"Trying again in {delay:.1f} s.")
                self._control.cancel.sleep(delay)

    def _attempt(
        self, body: dict[str, Any], prompt: Prompt
    ) -> tuple[Completion | Fault, float | None]:
        """Send one request through the gate. A fault worth retrying comes with its delay."""
        spec, cancel = self._spec, self._control.cancel
        content = _encode(body)
        announced, used, back_off = prompt.tokens + (prompt.max_tokens or 0), 0, None
        ticket = self._gate.acquire(announced, cancel)
        try:
            cancel.check()
            self._control.before_send()
            got = self._endpoint.send(
                "chat/completions", spec.timeout, content, self._headers, cancel
            )
            outcome = (
                got if isinstance(got, Fault) else read_completion(got, prompt.tokens, spec.price)
            )
            if isinstance(outcome, Completion):
                used = outcome.reply.usage.tokens
                return outcome, None
            if self._retries.asks_too_much(outcome):
                return replace(outcome, kind=Kind.LONG_WAIT), None
            delay = self._retries.delay_after(outcome, self._endpoint.seen)
            if outcome.kind is Kind.THROTTLED:
                back_off = outcome.retry_after or delay or 0
            return outcome, delay
        finally:
            self._gate.release(ticket, used - announced, back_off)

    def _report_retry(self, fault: Fault, next_step: str) -> None:
        self._control.report(
            "retry", f"{fault.describe(self._spec, self._credentials)} {next_step}"
        )

    def _finish(
        self, completion: Completion, body: dict[str, Any], whole: Prompt, sent: Prompt
    ) -> Reply:
        """Report each way in which the call differs from the one that was asked for."""
        model, warnings, reply = self._spec.model, list(completion.warnings), completion.reply
        temperature = temperature_of(self._spec, self._request)
        if temperature is not None and "temperature" not in body:
            warnings.append(f"{model} refuses temperature {temperature:g}, and used its own.")
        if sent.shortened:
            warnings.append(
                f"Prompts of {self._request.role} no longer fit the context window of {model}, "
                "so they are compacted. Old tool output goes first, and then old turns."
            )
        if reply.truncated and sent.max_tokens != whole.max_tokens:
            warnings.append(f"The context window left only {sent.max_tokens} tokens for the reply.")
        for warning in warnings:
            self._control.report("warning", warning)
        if "stop" not in body:  # The model refuses stop sequences, so we apply them.
            for stop in self._request.stop:
                if stop and stop in reply.text:
                    reply = replace(reply, text=reply.text.partition(stop)[0], truncated=False)
        return reply
