"""A real cluster on this host: `redis-server` on a loopback port, and one `qitos worker`."""

import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import redis

from benchmarks.processes import PATIENCE, QITOS, ROOT, BenchmarkError, require, wait_until
from qitos import AgentModule, RuntimeBudget
from qitos.cluster import Cluster as Stores
from qitos.cluster.address import Address


@dataclass(frozen=True)
class Cluster:
    url: str
    redis: redis.Redis
    supervisor: psutil.Process

    def run(self, agent: AgentModule[Any, Any, Any], task: str) -> Any:
        """Drive a run from this process, with its journal in Redis and its history on disk."""
        budget = RuntimeBudget(max_seconds=PATIENCE)
        result = agent.run(task, cluster=self.url, budget=budget, return_state=True)
        require(result.status == "completed", f"A run ended with {result.stop_reason}.")
        return result.answer


@contextmanager
def cluster(processes: int, slots: int) -> Iterator[Cluster]:
    """It is handed over once every worker process has registered."""
    require(shutil.which("redis-server"), "No redis-server on PATH. Use `make bench`.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"redis://127.0.0.1:{port}/0"
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        place = ("--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", "")
        stack.enter_context(_running(("redis-server", *place), lambda: _listens(port)))
        stores = stack.enter_context(Stores(Address.parse(url)))
        size = ("--processes", processes, "--concurrency", slots)
        command = (*QITOS, "worker", "--redis", url, "--app", "benchmarks.probes", *size)
        supervisor = stack.enter_context(
            _running(command, lambda: len(stores.pools.workers_on("model")) == processes)
        )
        yield Cluster(url, stack.enter_context(redis.Redis("127.0.0.1", port)), supervisor)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _running(command: Sequence[object], ready: Callable[[], bool]) -> Iterator[psutil.Process]:
    words = [str(word) for word in command]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(words, cwd=ROOT, stdout=log, stderr=log) as started,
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
