"""One model call: as many requests as it takes to get a reply or a final error."""

import json
import string
import uuid
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from pydantic_core import PydanticSerializationError, to_json

from qitos.core.errors import ContextOverflow, ModelError, QitosError, UsageError
from qitos.core.messages import Reasoning
from qitos.core.model import CallControl, ModelRequest, ModelSpec, Reply
from qitos.core.usage import Usage
from qitos.models.apis import CODECS
from qitos.models.apis.codec import Decoded
from qitos.models.body import as_object
from qitos.models.completion import Completion, billed, cut_at_stop, read_completion
from qitos.models.credentials import Credentials
from qitos.models.dialect import Dialect, learned_about
from qitos.models.encoding import Encoded, encode
from qitos.models.endpoint import Endpoint
from qitos.models.faults import EndpointResponse, Fault, Kind, classify
from qitos.models.gate import LocalGate
from qitos.models.reasoning import bound_to
from qitos.models.refusals import FOR_ONE_CALL, lessons_in, refusing
from qitos.models.relay import Relay
from qitos.models.retry import Retries

_HEADER_SAFE = string.punctuation.replace("%", "")
_HEADER_CHARACTERS = 512
_NOTHING_LEARNED = Dialect()
_write_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def _header_value(text: str) -> str:
    return quote(text, _HEADER_SAFE, errors="replace")[:_HEADER_CHARACTERS]


def _as_bytes(body: dict[str, Any]) -> bytes:
    """pydantic writes a long prompt in a quarter of the time, but lets more than JSON through."""
    try:
        _write_json({name: one for name, one in body.items() if name not in ("messages", "input")})
        return to_json(body)
    except PydanticSerializationError:  # A lone surrogate.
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
        self._endpoint = Endpoint(spec, credentials)
        self._gate = control.gate or LocalGate(spec)
        self._learned = learned_about(spec)
        self._dialect = self._learned.dialect
        self._lessons = _NOTHING_LEARNED
        """For later calls, once a reply has shown that the errors were read rightly."""
        self._window = self._learned.window(spec)
        self._retries = Retries(spec.retry_for, control.bulk, self._endpoint)
        self._relay = Relay(control.listener)
        self._billed: list[Usage] = []
        """Of every request, also those whose reply is of no use."""
        self._headers = {
            "x-client-request-id": _header_value(request.request_id or uuid.uuid4().hex),
            "x-qitos-role": _header_value(request.role),
        }

    def run(self) -> Reply:
        try:
            return self._until_replied()
        except QitosError as error:
            if self._billed:
                error.details["usage"] = vars(sum(self._billed, Usage()))
            raise

    def _until_replied(self) -> Reply:
        overflow: ModelError | None = None
        while True:
            try:
                sent = self._encode(self._dialect)
            except ContextOverflow as error:
                raise overflow or error from None
            outcome, delay = self._attempt(sent)
            if isinstance(outcome, Completion):
                if self._lessons is not _NOTHING_LEARNED:
                    self._learned.dialect |= self._lessons
                if overflow:
                    self._learned.remember(self._window)
                return self._finish(outcome, sent)

            self._relay.restart()
            if outcome.kind is Kind.OVERFLOW:
                self._window = self._window.after_overflow(sent.prompt, outcome)
                overflow = outcome.error(self._spec, self._credentials)
                self._report_retry(outcome, "Making the request smaller.")
            elif self._adapt(sent, outcome):
                self._report_retry(outcome, "Adapting the request.")
            elif delay is None or not self._retries.may_pass(outcome):
                raise outcome.error(self._spec, self._credentials)
            else:
                self._report_retry(outcome, f"Trying again in {delay:.1f} s.")
                self._control.cancel.sleep(delay)

    def _encode(self, dialect: Dialect) -> Encoded:
        return encode(self._spec, self._request, self._control, dialect, self._window)

    def _adapt(self, sent: Encoded, fault: Fault) -> bool:
        """Take the first lesson of `fault` that changes the request. False if none does."""
        for lesson in lessons_in(fault):
            dialect = self._dialect | lesson
            if dialect != self._dialect and self._encode(dialect).body != sent.body:
                self._dialect = dialect
                if lesson.refused.isdisjoint(FOR_ONE_CALL):
                    self._lessons |= lesson
                return True
        return False

    def _attempt(self, sent: Encoded) -> tuple[Completion | Fault, float | None]:
        """Send one request through the gate. A fault worth retrying comes with its delay."""
        cancel, content, earlier = self._control.cancel, _as_bytes(sent.body), len(self._billed)
        # Our own generous max_tokens for Anthropic says nothing of what a reply will take.
        for_reply = self._spec.max_tokens and sent.prompt.max_tokens
        announced, back_off = sent.prompt.tokens + (for_reply or 0), None
        ticket = self._gate.acquire(announced, cancel)
        try:
            cancel.check()
            self._control.before_send()
            open_stream = partial(CODECS[sent.api].stream, self._relay.write)
            got = self._endpoint.post(sent.api, content, self._headers, cancel, open_stream)
            outcome = got if isinstance(got, Fault) else self._read(got, sent)
            if isinstance(outcome, Completion):
                self._retries.succeeded()
                return outcome, None
            if self._retries.asks_too_much(outcome):
                return replace(outcome, kind=Kind.LONG_WAIT), None
            delay = self._retries.delay_after(outcome)
            if outcome.kind is Kind.THROTTLED:
                back_off = outcome.retry_after or delay or 0
            return outcome, delay
        finally:
            used = sum(usage.tokens for usage in self._billed[earlier:])
            self._gate.release(ticket, used - announced, back_off)

    def _read(self, response: EndpointResponse, sent: Encoded) -> Completion | Fault:
        decoded = CODECS[sent.api].decode(as_object(response.body))
        fault = classify(response) if response.status >= 300 or decoded.failed else None
        if fault and fault.kind is Kind.GARBLED:
            decoded = Decoded(decoded.usage, fault.generated, garbled=True)
        elif fault and not decoded.usage.tokens:
            return fault
        self._billed.append(usage := billed(decoded, self._spec, sent.prompt.tokens))
        # Whoever gave tools or a schema asks again by itself, and tells the model why.
        if fault and not (decoded.garbled and (sent.request.tools or sent.request.schema)):
            return fault
        return read_completion(decoded, usage, sent.prompt, sent.body)

    def _report_retry(self, fault: Fault, next_step: str) -> None:
        self._control.report(
            "retry", f"{fault.describe(self._spec, self._credentials)} {next_step}"
        )

    def _finish(self, completion: Completion, sent: Encoded) -> Reply:
        reply, prompt = cut_at_stop(completion.reply, sent.request.stop), sent.prompt
        warnings = completion.warnings + sent.warnings
        if reply.truncated and prompt.squeezed:
            warnings.append(
                f"The context window left only {prompt.max_tokens} tokens for the reply."
            )
        for warning in warnings:
            self._control.report("warning", warning)
        if "</think>" in reply.text and "<think>" not in reply.text:
            # Its template opens the thoughts, so a reply cut inside them would look like an answer.
            self._learned.dialect |= refusing("stop")
        if completion.state:
            state = bound_to(completion.state, prompt.messages, sent.request.tools or [])
            reply = replace(reply, reasoning=Reasoning(sent.origin, state))
        if len(self._billed) > 1:
            reply = replace(reply, usage=sum(self._billed, Usage()))
        self._relay.finish(reply.text)
        return reply
