"""Writes the fixtures beside it. Run it with a Python that has the release installed:

PYTHONPATH=tests ../released/.venv/bin/python -P -m released.record
"""

import gzip
import json
import os
import signal
import socket
import sqlite3
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from qitos import Client
from qitos.testing import ScriptedEndpoint
from released.script import EVALUATION, FILES, RUNS, TASK, TASKS, URL, reply
from support.processes import Command, RedisServer, eventually

HERE = Path(__file__).parent
HOST = "".join(filter(str.isalnum, socket.gethostname().partition(".")[0]))
REPAIR = ["--task", TASK, "--file", *FILES, *RUNS["magentic-one"]]


class Recorder:
    def __init__(self, folder):
        self.folder = folder
        self.endpoint = ScriptedEndpoint({"*": self._reply})
        self._stalls = None

    def _reply(self, request):
        if self._stalls and self._stalls(request):
            self._stalled.set()
            self._stopped.wait()
        return reply(request)

    def start(self, *arguments):
        model = {"QITOS_MODEL": "m", "OPENAI_BASE_URL": self.endpoint.url}
        return Command(*arguments, cwd=self.folder, env=model)

    def run(self, *arguments):
        with self.start(*arguments) as command:
            assert command.wait().code == 0, command.stderr
            return command.stdout

    def status(self, run_id, *flags):
        with self.start("show", run_id, "--json", *flags) as command:
            return command.wait().code == 0 and command.json["status"]

    def interrupt(self, stalls, arguments, stop):
        """Run a command until it makes a request that `stalls` accepts, which gets no reply."""
        self._stalled, self._stopped, self._stalls = threading.Event(), threading.Event(), stalls
        with self.start(*arguments) as command:
            assert self._stalled.wait(60), command.stderr
            stop(command)
        self._stalls = None
        self._stopped.set()

    def save(self, name, text):
        text = text.replace(str(self.folder), ".").replace(self.endpoint.url, URL)
        neutral = text.replace(f"{HOST}-", "host-")
        (HERE / f"{name}.gz").write_bytes(gzip.compress(neutral.encode(), mtime=0))


def ctrl_c(command):
    command.send(signal.SIGINT).wait()


def coder_has_run_code(request):
    return request.role == "specialist.coder" and len(request.messages) > 2


def record_history(recorder):
    for method, flags in RUNS.items():
        named = ["--run-id", method, "--method", method, "--file", *FILES, *flags]
        recorder.run("orchestrate", "--task", TASK, *named)
    agent = ["--agent", "released.script:Reporter"]
    recorder.run("orchestrate", "--task", TASK, "--run-id", "reporter", *agent)
    with recorder.start("orchestrate", *REPAIR, "--run-id", "waiting", "--approve-code") as waiting:
        eventually(lambda: recorder.status("waiting") == "waiting")
        ctrl_c(waiting)
    interrupted = ["orchestrate", *REPAIR, "--run-id", "interrupted"]
    recorder.interrupt(coder_has_run_code, interrupted, ctrl_c)

    def half_of_the_last(request):
        return request.role == "self_refine.refine" and TASKS[-1]["input"] in request.text

    def once_the_others_are_scored(command):
        rows = recorder.folder / "evaluation" / "results.jsonl"
        eventually(lambda: rows.read_text().count("\n") == len(TASKS) - 1)
        ctrl_c(command)

    (recorder.folder / "tasks.json").write_text(json.dumps(TASKS))
    recorder.interrupt(half_of_the_last, EVALUATION, once_the_others_are_scored)
    files = sorted((recorder.folder / "evaluation").glob("[!.]*"))
    recorder.save("evaluation.json", json.dumps({one.name: one.read_text() for one in files}))
    with closing(sqlite3.connect(recorder.folder / ".qitos" / "history.db")) as database:
        settings = "PRAGMA journal_mode = WAL;\nPRAGMA user_version = 1;\n"
        recorder.save("history.sql", settings + "\n".join(database.iterdump()))


def commands_for(client, key):
    """What rebuilds a key. An RDB file would tie the fixture to one Redis, and expire."""
    match client.type(key):
        case b"hash":
            yield from (["HSET", key, *pair] for pair in client.hgetall(key).items())
        case b"list":
            yield ["RPUSH", key, *client.lrange(key, 0, -1)]
        case b"set":
            yield ["SADD", key, *client.smembers(key)]
        case b"zset":
            for member, score in client.zrange(key, 0, -1, withscores=True):
                yield ["ZADD", key, score, member]
        case b"stream":
            for at, fields in client.xrange(key):
                yield ["XADD", key, at, *(part for pair in fields.items() for part in pair)]
        case _:
            yield ["SET", key, client.get(key)]
    if (left := client.pttl(key)) > 0:
        yield ["PEXPIRE", key, left]


def record_redis(recorder, server):
    """A cluster that was shut down for an upgrade, with a detached run in each state."""
    redis = ["--redis", server.url]

    def submit(run_id, *flags):
        recorder.run("orchestrate", *REPAIR, "--detach", "--run-id", run_id, *redis, *flags)

    def shut_down(command):
        command.send(signal.SIGTERM).wait()

    worker = ["worker", *redis, "--grace", 0.1]
    with recorder.start("orchestrator", *redis) as orchestrator, Client(server.url) as client:
        with recorder.start(*worker) as first:
            submit("finished")
            client.get("finished").result(60)
            submit("waiting", "--review-plan")
            eventually(lambda: client.get("waiting").status() == "waiting")
            shut_down(first)
        submit("interrupted")
        recorder.interrupt(coder_has_run_code, worker, shut_down)
        shut_down(orchestrator)
        submit("queued")
    lasting = [key for key in sorted(server.client.keys()) if not 0 < server.client.ttl(key) < 3601]
    commands = [command for key in lasting for command in commands_for(server.client, key)]
    recorder.save("redis.json", json.dumps(commands, default=bytes.decode))


def main():
    os.environ["PYTHONPATH"] = str(HERE.parent.resolve())
    with tempfile.TemporaryDirectory() as name:
        recorder = Recorder(Path(name))
        for path, text in FILES.items():
            Path(name, path).write_text(text)
        with recorder.endpoint:
            record_history(recorder)
            os.environ["QITOS_HOME"] = str(Path(name, "other"))
            with RedisServer(name) as server:
                record_redis(recorder, server)


if __name__ == "__main__":
    main()
