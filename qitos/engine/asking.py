"""Journaled model calls, asked again a bounded number of times when a reply is unusable."""

import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Literal, TypeVar

from qitos.core.cancel import CancelToken
from qitos.core.errors import MalformedReply, QitosError, TruncatedReply, UsageError
from qitos.core.messages import Reasoning, is_plain, normal, without_images
from qitos.core.model import PACE, CallControl, Gate, Message, Model, ModelRequest, Reply
from qitos.core.prompts import Prompts
from qitos.core.text import plain_answer, shorten
from qitos.core.usage import TOKEN_KINDS, Usage
from qitos.engine import events, keys
from qitos.engine.active import activated
from qitos.engine.journal import Entry, fingerprint, jsonable
from qitos.engine.scope import Scope
from qitos.engine.streaming import PieceWriter

T = TypeVar("T")
PROMPTS = Prompts(__file__)


def ask_until(
    scope: Scope,
    model: Model,
    request: ModelRequest,
    read: Callable[[Reply], T],
    attempts: int,
    native_tools: bool | Literal["auto"] = "auto",
) -> T:
    """Return what `read` makes of a reply. It raises `MalformedReply` to have one asked again.

    `native_tools` chooses between `request` and its `without_tools`. A call has the key of
    `request` either way, so a resumed run finds it whatever its new model can do.
    """
    path, asked = scope.next_path(), _stored(scope, request)
    request = asked
    for attempt in count(1):
        key, reply, replayed = _call(scope, keys.child(path, attempt), model, asked, native_tools)
        try:
            if reply.truncated:
                raise TruncatedReply(
                    f"The reply to {request.role} was cut off at the token limit. "
                    "Raise the model's max_tokens.",
                    # Half an object or half a call is no answer, as half a text may be.
                    text="" if request.schema or reply.tool_calls else plain_answer(reply.text),
                )
            return read(reply)
        except MalformedReply as error:
            failure: MalformedReply | TruncatedReply = MalformedReply(
                f"The model gave no usable reply to {request.role} by try {attempt}. {error}"
            )
            advice = PROMPTS.render("malformed", problem=error)
        except TruncatedReply as error:
            calls = [call["name"] for call in reply.tool_calls]
            failure, advice = error, PROMPTS.render("truncated", calls=calls)
        # If these tries are replayed and no failure was journaled, they ended the run: try anew.
        gave_up = keys.for_giving_up(key)
        if attempt % attempts == 0 and (not replayed or scope.session.journal.get(gave_up)):
            scope.defer_failure(gave_up, failure)
            raise failure
        correction: list[Message] = [
            {"role": "assistant", "content": shorten(reply.text, 1000) or "(nothing)"},
            {"role": "user", "content": advice},
        ]
        asked = _followed_by(request, correction)
    raise AssertionError("count() has no end")


def _stored(scope: Scope, request: ModelRequest) -> ModelRequest:
    """With its images among the run's blobs, so that its messages only name them."""
    if all(map(is_plain, request.messages)):
        return request
    messages = jsonable(list(map(normal, request.messages)), scope.session.journal)
    return replace(request, messages=messages)


def _followed_by(request: ModelRequest, more: list[Message]) -> ModelRequest:
    in_text = request.without_tools
    return replace(
        request,
        messages=request.messages + more,
        without_tools=in_text and (lambda: _followed_by(in_text(), more)),
    )


class _LingeringGate:
    """Holds a request's slot until its cost is journaled, for the next request's budget check."""

    def __init__(self, gate: Gate, kept: ExitStack) -> None:
        self._gate, self._kept = gate, kept

    def acquire(self, tokens: int, cancel: CancelToken) -> str:
        self._kept.close()  # A model that makes two requests must not wait for itself.
        self._announced = tokens
        return self._gate.acquire(tokens, cancel)

    def release(self, ticket: str, extra_tokens: int, back_off: float | None = None) -> None:
        self._kept.callback(self._gate.release, ticket, extra_tokens, back_off)
        if not self._announced + extra_tokens:  # It cost nothing.
            self._kept.close()


def _call(
    scope: Scope, path: str, model: Model, request: ModelRequest, native: bool | Literal["auto"]
) -> tuple[str, Reply, bool]:
    session = scope.session
    key = scope.key_for(path, f"call {request.role}", scope.hash_of_call(request))

    def report(kind: str, message: str) -> None:
        if kind == events.Retried.kind:
            retried = events.Retried(role=request.role, message=message)
            session.journal.note(Entry.of(keys.for_event(path, kind, time.time_ns()), retried))
        else:
            scope.warn_once(events.Warned(role=request.role, message=message))

    def before_send() -> None:
        scope.look_again(key)
        session.check_budget()

    def perform() -> events.Call:
        session.check_budget()
        signature = _signature(scope, model, request, native) if session.bulk else ""
        if signature and (offer := session.journal.get(offer_key(path, signature))):
            taken = events.Call(**offer.data["call"] | {"role": request.role})
            in_text = taken.without_tools and request.without_tools
            taken.messages = (_stored(scope, in_text()) if in_text else request).messages
            return taken
        request_id = f"{session.nonce}-{fingerprint(key)}"
        gate = session.gate_for(model.spec) if model.spec else None
        if gate and session.budget.limits_spending:
            gate = _LingeringGate(gate, until_journaled)
        audience, writer = session.audience, None
        if audience and (session.options.stream or audience.is_watching()):
            writer = PieceWriter(audience, key, request.role)
        get_blob = session.journal.get_blob
        control = CallControl(
            session.cancel, gate, before_send, report, session.bulk, writer, get_blob
        )
        send = partial(_complete, scope, model, request, request_id, control, native)
        if spans := session.spans:
            send = partial(spans.call, scope._key, model, request, request_id, send)
        try:
            # An endpoint has a deadline and shared limits. A user's own function has neither.
            with session.cancel.off_the_clock() if model.spec else nullcontext():
                sent, reply = scope.announcing(key, events.Call.kind, request.role, send)
        except QitosError as error:
            if (usage := error.details.pop("usage", None)) and session.counts_token_kinds:
                message = f"A call of {request.role} failed, and its tokens count all the same."
                paid = events.Warned(role=request.role, message=message, failed_call_usage=usage)
                paid.model = model.spec.model if model.spec else None
                session.journal.put(Entry.of(keys.for_event(path, paid.kind, time.time_ns()), paid))
            raise
        if writer and not writer.written:  # This model cannot stream.
            writer.write(reply.text)
        made = _journaled(model, sent, request_id, reply, session.counts_token_kinds)
        if signature:
            made.signature = signature
        return made

    with ExitStack() as until_journaled:
        call, replayed = scope.once(key, perform)
    reasoning = Reasoning(**call.reasoning) if call.reasoning else None
    said = call.text, Usage(**call.usage), call.truncated, call.tool_calls, reasoning
    return key, Reply(*said, without_tools=call.without_tools), replayed


def offer_key(path: str, signature: str) -> str:
    return keys.for_event(path, events.Offered.kind, signature)


def _signature(
    scope: Scope, model: Model, request: ModelRequest, native: bool | Literal["auto"]
) -> str:
    options = scope.session.options
    taught = request.without_tools and [native, options.profile, options.prompts]
    sent = [request.messages, request.schema, request.tools, request.temperature, taught]
    if model.spec:
        return fingerprint([model.spec.model_dump_json(exclude=PACE, exclude_defaults=True), sent])
    # Nothing tells whether two objects of the user's own are alike.
    return fingerprint([vars(model).setdefault("_qitos_mark", secrets.token_hex(8)), sent])


def _complete(
    scope: Scope,
    model: Model,
    request: ModelRequest,
    request_id: str,
    control: CallControl,
    native: bool | Literal["auto"],
) -> tuple[ModelRequest, Reply]:
    """The request that was sent in the end, and its reply."""
    sent, in_text = request, request.without_tools

    # It must not name `step_down`: that cycle would keep every prompt until the next collection.
    def ready(without_tools: Callable[[], ModelRequest] | None = None) -> ModelRequest:
        seen = _as_seen_by(model, sent, control)
        return replace(seen, request_id=request_id, without_tools=without_tools)

    def step_down() -> ModelRequest:
        nonlocal sent
        assert in_text is not None
        sent = in_text()
        return ready()

    if in_text and not native:
        first = step_down()
    else:
        first = ready(step_down if in_text and native == "auto" else None)
    with activated(None):  # An llm that wraps another must not journal that call again.
        reply = model.complete(first, control)
    if not isinstance(reply, Reply):
        kind, given = type(model).__name__, type(reply).__name__
        raise UsageError(f"{kind}.complete() returned {given}. Return a Reply(text, usage).")
    if sent is not request:
        return _stored(scope, sent), replace(reply, without_tools=True)
    return sent, reply


def _as_seen_by(model: Model, request: ModelRequest, control: CallControl) -> ModelRequest:
    if model.sees or all(map(is_plain, request.messages)):
        return request
    advice = "If it can, subclass Model and set sees = True."
    control.report(events.Warned.kind, f"The llm of {request.role} cannot see images. {advice}")
    return replace(request, messages=list(map(without_images, request.messages)))


def _journaled(
    model: Model, request: ModelRequest, request_id: str, reply: Reply, token_kinds: bool
) -> events.Call:
    usage = vars(reply.usage)
    call = events.Call(
        role=request.role,
        model=model.spec.model if model.spec else None,
        request_id=request_id,
        messages=request.messages,
        text=reply.text,
        truncated=reply.truncated,
        tool_calls=reply.tool_calls,
        usage=usage if token_kinds else {k: n for k, n in usage.items() if k not in TOKEN_KINDS},
    )
    if reply.reasoning:
        call.reasoning = vars(reply.reasoning)
    if reply.without_tools:
        call.without_tools = True
    return call
