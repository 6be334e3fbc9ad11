"""Hosts with few descriptors, a wrong clock, or a user without a name."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import pytest

from qitos.cluster.bucket import Bucket
from qitos.cluster.records import RunRecord, RunSpec
from qitos.cluster.store import Store
from qitos.cluster.store_url import StoreError
from qitos.core import clock
from qitos_orchestrator.history import HistoryStore
from qitos_orchestrator.outbox import Outbox
from support.cli import invoke, refusal
from support.fanning import APP, Hold, echo, fan
from support.hosts import Skew, with_descriptors
from support.processes import QITOS, eventually

MANY = ",".join(f"n{number}" for number in range(100))


@pytest.mark.slow
def test_a_low_soft_limit_is_raised(qitos, scripted_endpoint):
    together = threading.Barrier(100, timeout=60)
    endpoint = scripted_endpoint({"fan": lambda _: str(together.wait()), "sum": "all"})
    run = qitos(*fan(endpoint, MANY, "--concurrency", 300), program=with_descriptors(64, 1024))
    assert (run.json["answer"], endpoint.max_in_flight) == ("all", 100)
    assert "warning" not in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("embedded", [True, False])
def test_a_low_hard_limit_lowers_the_slots(embedded, redis_url, start, scripted_endpoint):
    endpoint = scripted_endpoint({"*": echo}, latency=0.1)
    few = {"program": with_descriptors(64, 64)}
    if embedded:
        run = short = start(*fan(endpoint, MANY, "--concurrency", 300), **few)
    else:
        short = start("worker", "--redis", redis_url, *APP, "--concurrency", 300, **few)
        run = start(*fan(endpoint, MANY, "--redis", redis_url))
    assert run.wait().json["state"]["results"] == [f"<n{number} 0>" for number in range(100)]
    assert short.stderr.count("only 64 file descriptors here, so it gets 16 slots") == 1


_WITHOUT_DESCRIPTORS = """
import os, resource, sys
from qitos import QitosError
from qitos.models import OpenAICompatibleModel

def ask(url):
    OpenAICompatibleModel(model="m", base_url=url)([{"role": "user", "content": "Hello."}])

ask(sys.argv[1])
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
try:
    ask(sys.argv[2])
except QitosError as error:
    print(error)
"""


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_lack_of_descriptors_is_not_blamed_on_the_endpoint(host, start, scripted_endpoint):
    first, second = (scripted_endpoint({"*": echo}) for _ in range(2))
    program = [sys.executable, "-c", _WITHOUT_DESCRIPTORS]
    asked = start(first.url, second.url.replace("127.0.0.1", host), program=program).wait()
    assert "all of its 3 file descriptors. Raise `ulimit -n`" in asked.stdout, asked.stderr


@pytest.mark.slow
def test_a_tool_without_descriptors_ends_the_run_with_that_cause(qitos, scripted_endpoint):
    endpoint = scripted_endpoint({"*": "Action: hoard()"})
    command = ["orchestrate", "--method", "react", "--tool", "apps.tinkering:hoard", "--json"]
    command += ["--task", "Go.", "--model", "m", "--base-url", endpoint.url]
    run = qitos(*command, program=with_descriptors(256, 256))
    assert "all of its 256 file descriptors" in run.json["error"]
    assert len(endpoint.log) == 1


@pytest.mark.slow
def test_wrong_clocks_change_nothing(redis_url, redis_server, start, scripted_endpoint, tmp_path):
    ahead, behind = Skew(tmp_path / "ahead", 300), Skew(tmp_path / "behind", -300)
    endpoint, began = scripted_endpoint({"*": (hold := Hold("a 1"))}), time.time()
    more = ("--redis", redis_url, "--run-id", "r", "--set", "calls=3", "--time-budget", 200)
    first = start(*fan(endpoint, "a,b", *more), env=behind.env)
    worker = start("worker", "--redis", redis_url, *APP, "--concurrency", 1, env=ahead.env)
    hold.reached()

    def queues():
        return json.loads(invoke("status", "--json", "--redis", redis_url).stdout)["queues"]

    [waiting] = eventually(lambda: [one for one in queues() if one["depth"]])
    assert waiting["oldest_wait"] <= time.time() - began + 0.1
    [key] = redis_server.client.smembers(f"rq:workers:{waiting['name']}")
    beat = datetime.fromisoformat(redis_server.client.hget(key, "last_heartbeat").decode())
    assert began < beat.timestamp() < time.time() + 1
    assert worker.stderr.count("is 300 s ahead of that of Redis") == 1
    assert first.stderr.count("is 300 s behind that of Redis") == 1

    ahead.step_to(-600)
    first.send(signal.SIGINT).wait()
    hold.release()
    run = start("resume", "r", "--json").wait().json
    assert run["answer"] == "<<a 0> <a 1> <a 2> | <b 0> <b 1> <b 2>>"
    assert began < run["created"] < time.time() - run["seconds"]
    _, *entries = map(json.loads, invoke("export", "r").stdout.splitlines())
    calls = [one["at"] for one in entries if one["kind"] == "call"]
    assert (len(calls), calls) == (7, sorted(calls))
    assert all(began < one["at"] < time.time() for one in entries)
    eventually(lambda: "is 600 s behind" in worker.stderr)


def test_the_time_follows_a_source_that_steps_but_not_a_late_reply(monkeypatch):
    monkeypatch.setattr(clock, "_sources", [])
    monkeypatch.setattr(clock, "_reported", 0)
    skew, delay = 300, 0

    def read():
        theirs = time.time() + skew
        time.sleep(delay)
        return theirs

    source = clock.Source("another", read)
    for skew, delay in [(300, 0), (300, 0.5), (-40, 0)]:  # noqa: B007
        source.compare()
        assert clock.now() - time.time() == pytest.approx(skew, abs=0.2)
    source.close()
    assert clock.now() == pytest.approx(time.time(), abs=0.2)


class _RefusesForSkew(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.send_response(403)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"<Error><Code>RequestTimeTooSkewed</Code></Error>")


def use_s3_at(port, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.setenv(name, "test")


def test_a_stores_refusal_for_skew_names_the_clock(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), _RefusesForSkew) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        use_s3_at(server.server_port, monkeypatch)
        with pytest.raises(StoreError, match="clock is too far from the store's"):
            Bucket("s3://runs").has("a")
        server.shutdown()


@pytest.mark.slow
def test_a_store_that_hangs_is_not_waited_for_at_the_end(monkeypatch, tmp_path, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent, HistoryStore(tmp_path) as history:
        use_s3_at(silent.getsockname()[1], monkeypatch)
        outbox = Outbox(history, Store("s3://silent"))
        outbox.add(RunRecord.new(RunSpec(task="Go.", method="direct")))
        outbox.close()
        with silent.accept()[0] as request:
            assert request.recv(65536).startswith(b"GET")
            request.setblocking(False)
            with pytest.raises(BlockingIOError):  # The request is still open.
                request.recv(1)
    assert "does not answer. Finished runs wait" in caplog.text


@pytest.mark.slow
def test_a_user_without_a_name_or_home_can_work(
    redis_url, start, scripted_endpoint, monkeypatch, tmp_path
):
    become = ["unshare", "--map-user=54321", "--map-group=54321"]
    if sys.platform != "linux" or subprocess.run([*become, "true"]).returncode:
        pytest.skip("this user cannot become another")
    for name in ("HOME", "USER", "LOGNAME", "XDG_CACHE_HOME", "QITOS_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "tmp").mkdir()
    nobody = {"program": [*become, *QITOS], "env": {"TMPDIR": str(tmp_path / "tmp")}}
    endpoint = scripted_endpoint({"*": echo})
    worker, doctor = (
        start("worker", "--redis", redis_url, *APP, **nobody),
        start("doctor", **nobody),
    )
    run = start(*fan(endpoint, "sh:echo hello", "--redis", redis_url), **nobody)
    assert "hello" in run.wait().json["answer"], worker.stderr
    assert "Traceback" not in worker.stderr + doctor.wait().stderr
    refused = start("runs", program=nobody["program"], env={"QITOS_HOME": "~/runs"}).wait()
    assert (refused.code, "Set HOME" in refused.stderr) == (2, True)
    assert sorted(os.listdir(tmp_path)) == [".qitos", "tmp"]


@pytest.mark.parametrize("flag", ["--file", "--out", "--config"])
def test_a_path_that_is_too_long_is_refused(flag, serve):
    serve({})
    long = "/".join(["a" * 200] * 30)
    assert "too long" in refusal("orchestrate", "--task", "Go.", flag, long)


def test_an_interruption_while_inputs_are_stored_leaves_no_run(redis_url, serve, tmp_path):
    serve({})
    (tmp_path / "notes.txt").write_text("words")
    command = ["orchestrate", "--task", "Go.", "--run-id", "r", "--file", tmp_path / "notes.txt"]
    with patch.object(HistoryStore, "take", side_effect=KeyboardInterrupt):
        interrupted = invoke(*command, "--method", "direct", "--redis", redis_url)
    assert (interrupted.exit_code, "same command again" in interrupted.stderr) == (130, True)
    assert "There is no run" in refusal("resume", "r", "--redis", redis_url)
