"""A board on loopback, runs to put into its history, and a model that writes slowly."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from aiohttp import web

from qitos.cluster.address import Address
from qitos.cluster.records import RunRecord, RunSpec
from qitos.recipes.methods import METHODS
from qitos.servers.board.actions import Actions
from qitos.servers.board.guard import Guard
from qitos.servers.board.server import board_app
from qitos.service.runs import Service
from qitos.testing import ScriptedModel

MARKUP = "</script><!--<img src=x onerror=window.ran=1><script>window.ran=1</script>{policy}"
EMBEDDED = {"flags": {}, "folder": ".", "cluster": None}
"""The origin of a run that a command started here."""


class Board:
    def __init__(self, port, history=None):
        self.port, self.history, self.url = port, history, f"http://127.0.0.1:{port}/"

    def request(self, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, named)
        reply = connection.getresponse()
        found = SimpleNamespace(status=reply.status, headers=reply.headers, body=reply.read())
        connection.close()
        return found

    def api(self, path, **query):
        reply = self.request(f"/api/{path}?{urlencode(query)}")
        assert reply.status == 200, reply.body
        return json.loads(reply.body, parse_constant=pytest.fail)

    def post(self, path, **body):
        reply = self.request(f"/api/{path}", json.dumps(body), Content_Type="application/json")
        return reply.status, reply.body.decode()

    def ids(self, **query):
        return [run["run_id"] for run in self.api("runs", **query)["runs"]]


@contextmanager
def serving(cluster=None, guard=None, store=None, flags=None, **options):
    """Always on loopback, whichever address the guard was told of."""
    loop, listener = asyncio.new_event_loop(), socket.create_server(("127.0.0.1", 0))
    with Service(cluster and Address.of(cluster), patience=0, store=store) as archive:
        places = {"redis": cluster and Address.of(cluster).full_url, "store": store}
        actions = Actions(archive, places | (flags or {}), **options)
        runner = web.AppRunner(board_app(archive, guard or Guard("127.0.0.1"), actions))
        thread = threading.Thread(target=loop.run_forever)
        thread.start()

        def wait(coroutine):
            asyncio.run_coroutine_threadsafe(coroutine, loop).result()

        try:
            wait(runner.setup())
            wait(web.SockSite(runner, listener).start())
            yield Board(listener.getsockname()[1], archive.history)
        finally:
            wait(runner.cleanup())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


def store(
    history, run_id, entries=(), task="a task", method="direct", bulk=False, origin=None, **fields
):
    spec = RunSpec(task="", method=method, bulk=bulk).model_copy(update={"task": task})
    record = RunRecord(run_id=run_id, spec=spec, **{"status": "completed"} | fields)
    history.save_run(record, "test", origin)
    for entry in entries:
        history.save_entry(record.nonce, entry)
    return record


def judged(score, feedback="because"):
    return {"feedback": feedback, "score": score}


def run(site, run_id, method, replies, task="the task", files=None, **settings):
    site.script = ScriptedModel(replies)
    agent = METHODS[method](**settings)
    return agent.run(task, cluster=site.cluster, run_id=run_id, files=files, return_state=True)


def visit(site, where, board=None):
    url = (board or site.board).url
    site.ours.add(url)
    site.page.goto(f"{url}#/{where}")


@contextmanager
def slow_writer():
    """Its replies are "first half, second half". A stream stops in the middle until `go_on`."""
    state = SimpleNamespace(go_on=threading.Semaphore(0), bodies=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.bodies.append(body)
            streams = body.get("stream")
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            if streams:
                self.event({"delta": {"content": "first half, "}})
            state.go_on.acquire(timeout=100)
            if streams:
                self.event({"delta": {"content": "second half"}, "finish_reason": "stop"})
                self.wfile.write(b"data: [DONE]\n\n")
            else:
                said = {"message": {"content": "first half, second half"}, "finish_reason": "stop"}
                self.wfile.write(json.dumps({"choices": [said]}).encode())

        def event(self, choice):
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

        def log_message(self, *given):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *given: None  # A run that is stopped hangs up.
        threading.Thread(target=server.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield state
        finally:
            state.go_on.release(100)
            server.shutdown()
