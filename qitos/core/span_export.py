"""Sends spans where the standard variables say, in the background."""

import logging
import os
import sys
import threading
import time
from collections.abc import Sequence
from importlib import import_module

from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    ConsoleSpanExporter,
    SpanExporter,
    SpanExportResult,
)

_SILENCE_SECONDS = 1
"""A collector that takes longer over one batch is not waited for."""
_PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}


def _exporter() -> SpanExporter:
    kind = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    if kind == "console":
        return ConsoleSpanExporter(out=sys.stderr)  # Only the result belongs on stdout.
    named = (os.environ.get(f"OTEL_EXPORTER_OTLP_{one}PROTOCOL") for one in ("TRACES_", ""))
    protocol = next(filter(None, named), "http/protobuf").strip().lower()
    if kind != "otlp" or protocol not in _PROTOCOLS:
        raise ValueError("the exporter is otlp or console, and the protocol http/protobuf or grpc.")
    module = import_module(
        f"opentelemetry.exporter.otlp.proto.{_PROTOCOLS[protocol]}.trace_exporter"
    )
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter


class _Watched(SpanExporter, logging.Handler):
    """The exporter retries for seconds, and only its log shows that the collector is away."""

    def __init__(self, exporter: SpanExporter) -> None:
        logging.Handler.__init__(self, logging.WARNING)
        self._exporter = exporter
        self._busy_since: float | None = None
        self._failing = self._has_warned = False

    @property
    def is_away(self) -> bool:
        since = self._busy_since
        return self._failing or bool(since and time.monotonic() - since > _SILENCE_SECONDS)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._busy_since = time.monotonic()
        try:
            result = self._exporter.export(spans)
            self._failing = result is not SpanExportResult.SUCCESS
            return result
        finally:
            self._busy_since = None

    def emit(self, record: logging.LogRecord) -> None:
        if self._busy_since and record.name.startswith("opentelemetry.exporter"):
            self._failing = True
        self.warn(f"OpenTelemetry says: {record.getMessage():.300}")

    def warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("qitos").warning("warning: Some traces may be lost. %s", cause)


class Pipeline:
    def __init__(self, for_the_process: bool) -> None:
        self._watched = _Watched(_exporter())
        logging.getLogger("opentelemetry").addHandler(self._watched)
        named = Resource.create({"service.name": "qitos"}).merge(OTELResourceDetector().detect())
        self.provider = TracerProvider(resource=named, shutdown_on_exit=False)
        # Sooner than by default, so that a crash loses little, and with room for an evaluation.
        self.provider.add_span_processor(
            BatchSpanProcessor(
                self._watched,
                max_queue_size=None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else 16_384,
                schedule_delay_millis=None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else 200,
            )
        )
        if for_the_process:
            trace.set_tracer_provider(self.provider)
        # Started now, since no thread can be started while Python exits.
        self._wanted, self._flushed = threading.Event(), threading.Event()
        threading.Thread(target=self._flush_when_wanted, daemon=True).start()

    def _flush_when_wanted(self) -> None:
        while self._wanted.wait():
            self._wanted.clear()
            self.provider.force_flush()
            self._flushed.set()

    def flush(self, seconds: float) -> None:
        self._flushed.clear()
        self._wanted.set()
        deadline = time.monotonic() + seconds
        while not self._flushed.wait(0.01):
            if self._watched.is_away or time.monotonic() > deadline:
                self._watched.warn("The collector does not answer in time.")
                break
