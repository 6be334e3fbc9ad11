"""A real cluster on this host: `redis-server` on a loopback port, and one `qitos worker`."""

import math
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import redis

from benchmarks.processes import (
    PATIENCE,
    QITOS,
    ROOT,
    BenchmarkError,
    own_home,
    require,
    wait_until,
)
from qitos import AgentModule, RuntimeBudget
from qitos.cluster import Cluster as Stores
from qitos.cluster.address import Address


@dataclass(frozen=True)
class Link:
    """What lies between the workers and Redis."""

    round_trip: float = 0
    bits_a_second: float = math.inf


@dataclass(frozen=True)
class Cluster:
    url: str
    workers_url: str
    """The same Redis, over the link if there is one."""
    redis: redis.Redis
    supervisor: psutil.Process

    def run(self, agent: AgentModule[Any, Any, Any], task: str, **options: Any) -> Any:
        """Drive a run from this process, with its journal in Redis and its history on disk."""
        usual = {"cluster": self.url, "budget": RuntimeBudget(max_seconds=PATIENCE)}
        result = agent.run(task, return_state=True, **usual | options)
        require(result.status == "completed", f"A run ended with {result.stop_reason}.")
        return result.answer

    def stored_bytes(self) -> int:
        """The memory of every key, as Redis counts it."""
        keys = set(self.redis.scan_iter(count=1000))
        return sum(self.redis.memory_usage(key, samples=0) or 0 for key in keys)


@contextmanager
def cluster(processes: int, slots: int, link: Link | None = None) -> Iterator[Cluster]:
    """It is handed over once every worker process has registered."""
    require(shutil.which("redis-server"), "No redis-server on PATH. Use `make bench`.")
    port = _free_port()
    url = workers_url = _url(port)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        place = ("--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", "")
        stack.enter_context(_running(("redis-server", *place), lambda: _listens(port)))
        if link:
            workers_url = _url(stack.enter_context(proxied(port, link)))
        stores = stack.enter_context(Stores(Address.parse(url)))
        size = ("--processes", processes, "--concurrency", slots)
        command = (*QITOS, "worker", "--redis", workers_url, "--app", "benchmarks.probes", *size)
        supervisor = stack.enter_context(
            _running(command, lambda: len(stores.pools.workers_on("model")) == processes)
        )
        yield Cluster(
            url, workers_url, stack.enter_context(redis.Redis("127.0.0.1", port)), supervisor
        )


@contextmanager
def proxied(to: int, link: Link) -> Iterator[int]:
    """A port that leads to `to` over the link."""
    port = _free_port()
    command = (sys.executable, "-m", "benchmarks.proxy", port, to)
    with _running((*command, link.round_trip, link.bits_a_second), lambda: _listens(port)):
        yield port


def _url(port: int) -> str:
    return f"redis://127.0.0.1:{port}/0"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _running(command: Sequence[object], ready: Callable[[], bool]) -> Iterator[psutil.Process]:
    words = [str(word) for word in command]
    with (
        tempfile.TemporaryFile("w+") as log,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        subprocess.Popen(
            words, cwd=ROOT, env=own_home(Path(home)), stdout=log, stderr=log
        ) as started,
    ):
        process = psutil.Process(started.pid)
        try:
            wait_until(lambda: started.poll() is not None or ready(), " ".join(words))
            if started.poll() is not None:
                log.seek(0)
                raise BenchmarkError(f"{' '.join(words)} ended:\n{log.read()[-3000:]}")
            yield process
        finally:
            started.kill()  # Worker processes die with their supervisor.
