"""A private cluster that lives as long as one command."""

import logging
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from qitos.cluster import Cluster
from qitos.cluster.address import Address
from qitos.cluster.local import LocalSetup
from qitos.config.process import ProcessSettings
from qitos.core.errors import ClusterError
from qitos.core.resources import fit_slots, require_room
from qitos.hosting import PROCESS_COMMAND
from qitos_workers.supervisor import Supervisor

log = logging.getLogger("qitos")

# `read` returns when our end of the pipe closes, which even `kill -9` brings about.
_KEEPER = """
"$0" --port 0 --unixsocket "$1/redis.sock" --unixsocketperm 700 --save '' --dir "$1" \
    >"$1/log" 2>&1 &
read -r _; kill -9 $!; wait; rm -rf "$1"
"""


@contextmanager
def embedded_cluster(
    settings: ProcessSettings, local: LocalSetup, processes: int
) -> Iterator[Address]:
    settings = settings.changed(slots=fit_slots(settings.slots))
    server = shutil.which("redis-server") or shutil.which("valkey-server")
    if server is None:
        from qitos.hosting.in_process import in_process_cluster

        log.warning("No redis-server or valkey-server on PATH: using fakeredis and worker threads.")
        with in_process_cluster([settings] * processes, local) as address:
            yield address
        return
    with _private_redis(server) as address, Cluster(address) as cluster:
        own = settings.changed(redis=address.full_url, quiet=True).model_dump(mode="json")
        supervisor = Supervisor(cluster, PROCESS_COMMAND, own, processes)
        stopped = threading.Event()

        def supervise() -> None:
            while not stopped.wait(0.2):
                supervisor.tend()
            supervisor.kill()

        supervisor.tend()
        supervising = threading.Thread(target=supervise, daemon=True)
        supervising.start()
        try:
            yield address
        finally:
            stopped.set()
            supervising.join()


@contextmanager
def _private_redis(server: str) -> Iterator[Address]:
    # A socket's path is limited to about 100 bytes, which a deep TMPDIR would exceed.
    folder = Path(
        tempfile.mkdtemp(prefix="qitos-", dir=None if len(tempfile.gettempdir()) < 60 else "/tmp")
    )
    with subprocess.Popen(
        ["/bin/sh", "-c", _KEEPER, server, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        deadline = time.monotonic() + 10
        while not _listens(folder / "redis.sock"):
            if time.monotonic() > deadline:
                require_room()
                said = (folder / "log").read_text(errors="replace").strip()[-300:]
                raise ClusterError(
                    f"{server} did not start. Fix it, or give --redis. It said: {said}"
                )
            time.sleep(0.005)
        yield Address(f"unix://{quote(str(folder))}/redis.sock")


def has_died(embedded: Address) -> bool:
    path = Path(unquote(urlsplit(embedded.full_url).path))
    return not embedded.in_process and not _listens(path)


def _listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0
