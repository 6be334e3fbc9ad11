"""Whether this process traces, and under whose span. OpenTelemetry loads only if it does."""

import atexit
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

    from qitos.core.span_export import Pipeline

Carrier = dict[str, str]
"""A span, as the W3C headers `traceparent` and `tracestate`. Empty for none."""
HEADERS = ("traceparent", "tracestate")
FLUSH_SECONDS = 5
"""The most that a process waits, at its end, for a collector that keeps taking its spans."""
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_SDK = "opentelemetry.sdk"
_starting = threading.Lock()
_own: list["Pipeline"] = []
_owns_the_process = False


@contextmanager
def own_process() -> Iterator[None]:
    """While a command or worker loads our code. The spans of users' tools then go where ours do."""
    global _owns_the_process
    _owns_the_process = True
    # redis-py would spend 50 ms on loading the SDK, only because it is installed.
    modules: dict[str, Any] = sys.modules
    if hidden := not is_asked_for() and _SDK not in modules:
        modules[_SDK] = None
    try:
        yield
    finally:
        if hidden:
            del modules[_SDK]


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def is_asked_for() -> bool:
    """By the standard variables."""
    exporter = _setting("OTEL_TRACES_EXPORTER")
    named = _setting("OTEL_EXPORTER_OTLP_ENDPOINT") or _setting(
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    )
    return (
        bool(exporter or named) and exporter != "none" and _setting("OTEL_SDK_DISABLED") != "true"
    )


def captures_content() -> bool:
    return _setting(_CAPTURE) in ("true", "span_only", "span_and_event")


def provider() -> "TracerProvider | None":
    """The program's own, or else one that the standard variables describe."""
    if "opentelemetry.sdk.trace" in sys.modules:
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        if isinstance(theirs := trace.get_tracer_provider(), TracerProvider):
            return None if _setting("OTEL_SDK_DISABLED") == "true" else theirs
    if not is_asked_for():
        return None
    with _starting:
        return _own_provider()


@cache
def _own_provider() -> "TracerProvider | None":
    try:
        from qitos.core.span_export import Pipeline

        _own.append(Pipeline(_owns_the_process))
        atexit.register(flush)
        return _own[0].provider
    except ImportError:
        cause = 'They need an extra. In the checkout: pip install ".[otel]"'
    except Exception as error:  # Whatever is wrong with tracing, the run must go on.
        cause = f"Check the OTEL_ variables: {error}"
    logging.getLogger("qitos").warning("warning: No traces are sent. %s", cause)
    return None


def flush() -> None:
    """Before the process ends. It does not wait for a collector that is away."""
    for pipeline in _own:
        pipeline.flush(FLUSH_SECONDS)


def caller() -> Carrier:
    """The span that this thread is in, or else the one that `TRACEPARENT` names."""
    carrier: Carrier = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(carrier)
    return carrier or {name: given for name in HEADERS if (given := os.environ.get(name.upper()))}
