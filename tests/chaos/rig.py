"""A real cluster of four hosts on a Redis with a replica, and a scripted endpoint."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import redis

from chaos import app, work
from chaos.audit import Attempt
from chaos.network import Network
from qitos.testing import ScriptedEndpoint, ScriptedModel
from support.processes import QITOS, RedisServer, eventually, is_alive

ROLES = ("worker", "orchestrator")
SLOTS = 64
_REDIS = "--appendonly yes --appendfsync always --repl-diskless-sync-delay 0 --logfile redis.log"


class Host:
    """A supervisor and its processes, with a folder, an API key and a link of their own."""

    def __init__(self, rig, role, number):
        self.name, self.role = f"{role}-{number}", role
        self.link = rig.network.link()
        self.turn = threading.Lock()
        """It suffers one fault at a time."""
        self._rig = rig
        self._folder = rig.folder / self.name
        (self._folder / "tmp").mkdir(parents=True)
        self._seen = set()

    def start(self):
        """With the latest edition of the app. Returns once it serves."""
        source = work.EDITION.sub(f"(edition {self._rig.edition})", Path(app.__file__).read_text())
        (self._folder / "shop.py").write_text(source)
        shutil.rmtree(self._folder / "__pycache__", ignore_errors=True)
        self._launch()
        eventually(self._serves, 90)

    def _launch(self):
        own = {
            "QITOS_HOME": self._folder / "home",
            "XDG_CACHE_HOME": self._folder / "cache",
            "TMPDIR": self._folder / "tmp",
            "OPENAI_API_KEY": self.name,
            "CHAOS_HOST": self.name,
            "CHAOS_LEDGER": self._rig.ledger,
        }
        inherited = {name: one for name, one in os.environ.items() if not name.startswith("QITOS_")}
        flags = ["--redis", self.link.url, "--app", "shop.py", "--concurrency", str(SLOTS)]
        flags += ["--model", "scripted", "--base-url", self._rig.endpoint.url, "--grace", "20"]
        self._launched = time.monotonic()
        with (self._rig.folder / f"{self.name}.log").open("a") as log:
            self.supervisor = psutil.Popen(
                [*QITOS, self.role, *flags],
                cwd=self._folder,
                env=inherited | own,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _serves(self):
        if self.supervisor.poll() is not None:
            # A pool refuses to start without Redis, and a service manager would try again.
            assert self._rig.redis_fine_since > self._launched, f"{self.name} did not start"
            self._launch()
        time.sleep(0.2)
        self._rig.read_names()
        own = {process.pid for process in self.processes()}
        named = self._rig.pids.copy().items()  # Pids come round again, so check the parent's too.
        return any(pid in own and f"-{self.supervisor.pid}-" in name for name, pid in named)

    def processes(self):
        """All below the supervisor."""
        found = []
        with suppress(psutil.NoSuchProcess):
            found = self.supervisor.children(recursive=True)
        self._seen = {*filter(is_alive, self._seen), *found}
        return found

    def kill(self):
        send([self.supervisor, *self.processes()], signal.SIGKILL)
        self.supervisor.wait()

    def stop(self):
        """As an operator would."""
        self.processes()
        send([self.supervisor], signal.SIGTERM)

    def left_over(self):
        return psutil.wait_procs(filter(is_alive, self._seen), timeout=5)[1]

    def close(self):
        if hasattr(self, "supervisor"):
            self.kill()
        send(self._seen, signal.SIGKILL)


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _lives(parent, pid):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return is_alive(process) and process.ppid() == parent
    return False


class _Script(ScriptedModel):
    """Keeps no request, since there are too many."""

    def __init__(self):
        super().__init__({})
        self.trouble, self.until, self.owed = None, 0, []
        self.gists = {}

    def next_item(self, request):
        self.gists[request.request_id] = work.gist_of(request)
        with suppress(IndexError):  # Each fault strikes once at least, however idle the cluster.
            return self.owed.pop()
        troubled = time.monotonic() < self.until and random.random() < 0.5
        return self.trouble if troubled else work.reply(request)


class Rig(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.ledger = folder, folder / "ledger.jsonl"
        self.edition = 0
        self.redis_fine_since = 0
        self.redis_turn, self.deploy_turn = threading.Lock(), threading.Lock()
        self.pids = {}
        """By the names that processes have in journals."""
        self.requests = []
        self.deeds = {}
        """The ledger's last line about each time that a tool began."""

    def start(self):
        self.ledger.touch()
        self._ledger, self._unread = self.enter_context(self.ledger.open("rb")), b""
        self.master, self.replica = map(self._redis, ("redis-0", "redis-1"))
        self.replica.client.replicaof("127.0.0.1", self.master.port)
        self.network = self.enter_context(closing(Network(self.master.port)))
        self.script = _Script()
        self.endpoint = self.enter_context(ScriptedEndpoint(self.script, latency=0.2))
        self.hosts = [
            self.enter_context(closing(Host(self, role, number)))
            for role in ROLES
            for number in (0, 1)
        ]
        for host in self.hosts:
            host.start()

    def _redis(self, name):
        (self.folder / name).mkdir()
        return self.enter_context(RedisServer(self.folder / name, *_REDIS.split()))

    def read_names(self):
        with suppress(redis.RedisError):
            client = self.master.client
            for key in client.smembers("rq:workers"):
                name = key.decode().removeprefix("rq:worker:")
                if name not in self.pids and (pid := client.hget(key, "pid")):
                    self.pids[name] = int(pid)

    def pid_of(self, name):
        """A job that runs alone has a process that never registers, named after its parent."""
        return self.pids.get(name) or int(name.split("-")[1])

    def read_logs(self):
        """Take in what is new in the ledger and the endpoint's log, which would grow too large."""
        self._unread += self._ledger.read()
        *lines, self._unread = self._unread.split(b"\n")
        for line in map(json.loads, lines):
            self.deeds[line["order"], line["started"]] = line
        log = self.endpoint.log
        while log and log[0].ended and time.monotonic() > log[0].ended + 0.1:
            one = log.pop(0)
            host = one.headers.get("Authorization", "").removeprefix("Bearer ")
            gist, paid = self.script.gists[one.request_id], one.status == 200 or one.hung_up
            self.requests.append(Attempt(gist, one.request_id, host, one.started, paid))

    def hangs(self):
        return [deed for deed in self.deeds.values() if deed["deed"] == "hang"]

    def unfinished_business(self, client):
        """How the pools differ from idle ones that have all their slots."""
        self.read_logs()
        pools = client.status()["pools"]
        found = [(pool["slots"], pool["busy"], pool["draining"]) for pool in pools]
        hung = [one for one in self.hangs() if "ended" not in one and _lives(*one["process"])]
        short = [] if found == [(2 * SLOTS, 0, 0)] * 2 else [f"Slots are not free: {pools}"]
        return short + [f"A tool still hangs: {one}" for one in hung]

    def shut_down(self):
        """Stop the pools, and say what is left."""
        left = [f"{one.name} had exited" for one in self.hosts if one.supervisor.poll() is not None]
        for host in self.hosts:
            host.stop()
        _, running = psutil.wait_procs([host.supervisor for host in self.hosts], timeout=30)
        running += [process for host in self.hosts for process in host.left_over()]
        return left + [f"{process} is left" for process in running if is_alive(process)]

    def unexpiring_keys(self):
        """Apart from RQ's lists of queue and worker names, which belong to no run."""
        client = self.master.client
        indexes = b"rq:queues", b"rq:workers"
        keys = [key for key in client.scan_iter(count=1000) if not key.startswith(indexes)]
        pipeline = client.pipeline(transaction=False)
        for key in keys:
            pipeline.ttl(key)
        return [
            key.decode() for key, ttl in zip(keys, pipeline.execute(), strict=True) if ttl == -1
        ]
