"""One host's `/metrics` and `/healthz`. Its processes report through their heartbeats."""

import json
import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from qitos.core.errors import ClusterError, UsageError
from qitos_workers.membership import Membership

log = logging.getLogger("qitos")
_QUEUE_GAUGES = {
    "depth": ("qitos_queue_depth", "Jobs that wait, in the whole cluster."),
    "running": ("qitos_queue_running", "Jobs under way, in the whole cluster."),
    "oldest_wait": ("qitos_queue_oldest_wait_seconds", "How long the first in line has waited."),
    "failed": ("qitos_queue_failed", "Jobs that failed in the last 24 hours."),
}


class Monitor:
    def __init__(self, member: Membership, unable: str | None = None) -> None:
        """`unable` is why this host can do none of its jobs, if that is known from the start."""
        self._unable = unable
        self._member = member

    def health(self) -> tuple[bool, str]:
        member, supervisor = self._member, self._member.supervisor
        refusal = member.cluster.trouble()
        if not member.reaches_redis:
            return False, refusal or "no connection to Redis"
        if supervisor.draining:
            return True, "draining"
        if not supervisor.wanted:
            return True, "ok"
        heard = [one.about for one in member.workers if one.name not in supervisor.silent()]
        troubles = [about.get("trouble") for about in heard if not about["draining"]]
        if not troubles:
            return False, "no process is serving"
        if supervisor.is_crashing:
            return False, "its processes keep dying"
        if reason := self._unable or refusal or (all(troubles) and troubles[0]):
            return False, reason
        return True, "ok"

    def collect(self) -> Iterator[Metric]:
        yield from self._of_host()
        yield from self._of_processes()
        if self._member.reaches_redis:
            with suppress(ClusterError):
                yield from self._of_queues()

    def _of_host(self) -> Iterator[Metric]:
        supervisor, abouts = self._member.supervisor, [one.about for one in self._member.workers]
        for name, text, value in (
            ("healthy", "1 while /healthz answers 200.", self.health()[0]),
            ("processes", "Processes on this host, draining ones too.", len(abouts)),
            ("processes_wanted", "Processes that this host should run.", supervisor.wanted),
            ("slots", "Slots on this host.", sum(one["slots"] for one in abouts)),
            ("slots_busy", "Jobs under way on this host.", sum(one["busy"] for one in abouts)),
        ):
            gauge = GaugeMetricFamily(f"qitos_{name}", text, labels=["pool"])
            gauge.add_metric([self._member.pool], value)
            yield gauge
        restarts = CounterMetricFamily("qitos_restarts", "Processes replaced.", labels=["pool"])
        restarts.add_metric([self._member.pool], supervisor.restarts)
        yield restarts

    def _of_processes(self) -> Iterator[Metric]:
        """Labelled by process, so that no counter decreases when a process ends."""
        labels = ["pool", "process", "outcome"]
        jobs = CounterMetricFamily("qitos_jobs", "Jobs that have ended.", labels=labels)
        requests = CounterMetricFamily("qitos_model_requests", "Requests to models.", labels=labels)
        tokens = CounterMetricFamily("qitos_model_tokens", "Tokens, in and out.", labels=labels[:2])
        for worker in self._member.workers:
            own, traffic = [self._member.pool, worker.name], worker.about["traffic"]
            for outcome in ("finished", "failed", "returned", "dropped"):
                jobs.add_metric([*own, outcome], worker.about["jobs"].get(outcome, 0))
            for outcome in ("answered", "throttled", "failed"):
                requests.add_metric([*own, outcome], traffic.get(outcome, 0))
            tokens.add_metric(own, traffic.get("tokens", 0))
        yield from (jobs, requests, tokens)

    def _of_queues(self) -> Iterator[Metric]:
        queues = self._member.cluster.jobs.status(timeout=2)
        for field, (name, text) in _QUEUE_GAUGES.items():
            gauge = GaugeMetricFamily(name, text, labels=["queue"])
            for queue in queues:
                gauge.add_metric([queue["name"]], queue[field])
            yield gauge

    def answer(self, path: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            return 200, CONTENT_TYPE_LATEST, generate_latest(self)
        if path == "/healthz":
            healthy, state = self.health()
            body = json.dumps({"healthy": healthy, "state": state})
            return 200 if healthy else 503, "application/json", body.encode()
        return 404, "text/plain", b"Try /metrics or /healthz.\n"


@contextmanager
def serving(monitor: Monitor, host: str, port: int) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            code, kind, body = monitor.answer(self.path.partition("?")[0])
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any, **__: Any) -> None:
            """Log nothing, since probes come every few seconds."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            TCPServer.server_bind(self)  # HTTPServer would also ask DNS for its own name.

        def handle_error(self, request: Any, client_address: Any) -> None:
            if not isinstance(sys.exception(), ConnectionError):
                log.exception("Could not answer a request for metrics or health.")

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise UsageError(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
            "Give another --metrics-port or --metrics-host."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
