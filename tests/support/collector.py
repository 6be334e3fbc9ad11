"""An OTLP/HTTP receiver on loopback, which decodes what it gets with OpenTelemetry's own schema."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    service: str
    failed: bool


def _plain(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


class Collector(ThreadingHTTPServer):
    def __init__(self):
        self.spans, self.raw = [], b""
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                collector.take(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def take(self, body):
        self.raw += body
        for host in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = _plain(host.resource.attributes)["service.name"]
            for one in (span for scope in host.scope_spans for span in scope.spans):
                ids = one.trace_id.hex(), one.span_id.hex(), one.parent_span_id.hex()
                failed = one.status.code == one.status.STATUS_CODE_ERROR
                self.spans.append(Span(one.name, *ids, _plain(one.attributes), service, failed))

    def lineages(self):
        """Each span's name, after those of the spans above it."""
        by_id = {span.id: span for span in self.spans}
        assert len(by_id) == len(self.spans), "a span came twice"

        def lineage(span):
            above = by_id.get(span.parent)
            return f"{lineage(above)} > {span.name}" if above else span.name

        return sorted(map(lineage, self.spans))

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
