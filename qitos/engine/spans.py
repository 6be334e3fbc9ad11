"""Spans for work as it is done, so a replay makes none. docs/tracing.md lists them.

The id of a run's, job's or tool's span follows from its key. So whoever finishes the work sends the
span, and it is the parent of what any process did for it before a crash.
"""

import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from qitos.core import clock, telemetry
from qitos.core.errors import BudgetExceeded, Cancelled, QitosError
from qitos.core.model import Model, ModelRequest, Reply
from qitos.core.release import VERSION
from qitos.core.usage import Usage
from qitos.engine import genai
from qitos.engine.genai import Described
from qitos.engine.result import EngineResult

T = TypeVar("T")
_next_ids: ContextVar[tuple[int, int]] = ContextVar("qitos_span_ids")


class _ChosenIds(IdGenerator):
    def generate_trace_id(self) -> int:
        return _next_ids.get()[0]

    def generate_span_id(self) -> int:
        return _next_ids.get()[1]


@lru_cache(maxsize=4)
def _tracer(provider: TracerProvider) -> trace.Tracer:
    tracer: Any = provider.get_tracer("qitos", VERSION)
    tracer.id_generator = _ChosenIds()  # Of our tracer alone: the provider may be the program's.
    return tracer  # type: ignore[no-any-return]


def _hashed(text: str, size: int) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=size).digest()) or 1


def _type_of(error: BaseException) -> str:
    return error.code if isinstance(error, QitosError) else type(error).__name__


class Spans:
    """A key names a span, and the empty one the run's."""

    def __init__(
        self,
        provider: TracerProvider,
        caller: telemetry.Carrier,
        attempt: int,
        run_id: str,
        nonce: str,
        process: str,
    ) -> None:
        self._tracer, self._seed = _tracer(provider), f"{nonce} {attempt}"
        self._common = {"qitos.run.id": run_id, "qitos.process": process}
        self._caller = TraceContextTextMapPropagator().extract(caller, context.Context())
        theirs = trace.get_current_span(self._caller).get_span_context()
        self._trace_id, self._state = theirs.trace_id or _hashed(nonce, 16), theirs.trace_state
        # The usual samplers go by the caller and the trace's id, so all hosts decide alike.
        sampled = provider.sampler.should_sample(self._caller, self._trace_id, "invoke_agent")
        self._flags = trace.TraceFlags(int(sampled.decision.is_sampled()))  # type: ignore[no-untyped-call]

    def _id(self, key: str) -> int:
        return _hashed(f"{self._seed} {key}", 8)

    def _within(self, key: str) -> context.Context:
        place = trace.SpanContext(self._trace_id, self._id(key), False, self._flags, self._state)
        return trace.set_span_in_context(trace.NonRecordingSpan(place))

    @contextmanager
    def inside(self, key: str) -> Iterator[None]:
        """Spans that the user's code makes in the block are children of this one."""
        token = context.attach(self._within(key))
        try:
            yield
        finally:
            context.detach(token)

    def _send(self, span_id: int, parent: context.Context, started: float, said: Described) -> None:
        _next_ids.set((self._trace_id, span_id))
        kind = trace.SpanKind.CLIENT if said.is_request else trace.SpanKind.INTERNAL
        known = {name: one for name, one in said.attributes.items() if one is not None}
        span = self._tracer.start_span(
            genai.sendable(said.name),
            parent,
            kind,
            {name: genai.sendable(one) for name, one in (self._common | known).items()},
            start_time=int(started * 1e9),
        )
        if said.error:
            code, message = said.error
            span.set_attribute("error.type", code)
            # A message may quote a prompt or a tool's data.
            shown = genai.sendable(message) if telemetry.captures_content() else None
            span.set_status(trace.StatusCode.ERROR, shown)
        span.end(int(clock.now() * 1e9))

    def _around(
        self, span_id: int, parent: str, work: Callable[[], T], describe: Callable[[Any], Described]
    ) -> T:
        """Work that is left for a later attempt, as in a drain, gets its span from that one."""
        started = clock.now()
        try:
            done = work()
        except (Exception, Cancelled) as error:
            said = describe(None)
            if isinstance(error, Cancelled | BudgetExceeded):
                said.attributes["qitos.stopped"] = True
            else:
                said.error = _type_of(error), str(error)
            # A spent budget mostly means that no request was sent.
            if not (said.is_request and isinstance(error, BudgetExceeded)):
                self._send(span_id, self._within(parent), started, said)
            raise
        self._send(span_id, self._within(parent), started, describe(done))
        return done

    def call(
        self,
        parent: str,
        model: Model,
        request: ModelRequest,
        request_id: str,
        send: Callable[[], T],
    ) -> T:
        """`send` returns the request as it went, and its reply. One paid for twice shows twice."""

        def describe(done: tuple[ModelRequest, Reply] | None) -> Described:
            return genai.call(model, request_id, *(done or (request, None)))

        return self._around(random.SystemRandom().getrandbits(64) or 1, parent, send, describe)

    def part(
        self, key: str, parent: str, describe: Callable[[Any], Described], work: Callable[[], T]
    ) -> T:
        """A job, a tool call or a record."""
        with self.inside(key):
            return self._around(self._id(key), parent, work, describe)

    def run(
        self,
        started: float,
        method: str,
        tags: dict[str, str],
        outcome: dict[str, Any],
        usage: Usage,
    ) -> None:
        """At its end. `outcome` has its `status`, and any `stop_reason`, `error` and the like."""
        self._send(self._id(""), self._caller, started, genai.run(method, tags, outcome, usage))

    def inline(
        self,
        method: str,
        tags: dict[str, str],
        work: Callable[[], EngineResult[T]],
        spent: Callable[[], Usage],
    ) -> EngineResult[T]:
        """A run that has no driver to send its span."""
        started, outcome = clock.now(), dict[str, Any](status="cancelled")
        try:
            with self.inside(""):
                result = work()
            outcome = {"status": result.status, "stop_reason": result.stop_reason}
            return result
        except Exception as error:
            outcome = {
                "status": "failed",
                "error": {"code": _type_of(error), "message": str(error)},
            }
            raise
        finally:
            self.run(started, method, tags, outcome, spent())
