"""Real Redis servers and real qitos commands, for tests."""

import atexit
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import redis

QITOS = [sys.executable, "-P", "-m", "qitos"]


def eventually(condition, seconds=45):
    """Wait until `condition()` is true, and return it. The limit only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def get(port, path):
    """The status and the body. No status if nothing listens."""
    try:
        reply = urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=20)
    except urllib.error.HTTPError as error:
        reply = error
    except urllib.error.URLError:
        return None, ""
    with reply:
        return reply.status, reply.read().decode()


def free_port():
    """A port that refuses connections until a server asks for it by its number.

    On Linux it stays bound, without listening, so that nobody else is given it meanwhile.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform == "linux":
        atexit.register(holder.close)
    else:
        holder.close()
    return port


def is_alive(process):
    """A process shows as a zombie while its other threads are still ending, with its files open."""
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def living(processes, test):
    """Those that are alive and pass `test`. Any of them may end while it is looked at."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if is_alive(process) and test(process):
                found.append(process)
    return found


class RedisServer:
    def __init__(self, folder, *options, password=None, sentinel=None):
        """With `sentinel`, the path of its config, the server is one."""
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(port=self.port, password=password, protocol=2, retry=None)
        server = shutil.which("redis-server")
        assert server, "these tests need redis-server on PATH, which `make test` sees to"
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(folder)]
        kind = [str(sentinel), "--sentinel"] if sentinel else ["--save", ""]
        options += ("--requirepass", password) if password else ()
        self._command = [server, *kind, *place, *map(str, options)]

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(self._listens)
        return self

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()


class Command:
    """A qitos command that runs in the background. Its output can be read at any time."""

    def __init__(self, *arguments, cwd=None, env=None, program=QITOS):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*program, *map(str, arguments)],
                cwd=cwd,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def code(self):
        return self.process.returncode

    def wait(self, seconds=90):
        self.process.wait(seconds)
        return self

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def send(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return self

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            for process in [*self.descendants(), psutil.Process(self.process.pid)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()
        self._folder.cleanup()
