"""Serves requests from the socket on standard input, one at a time, until the caller hangs up."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import suppress

from . import linux
from .protocol import WardenRequest
from .watch import Watch


def remove(folder: str) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # The program locked its folders or nested them deeply. Neither command follows links.
        subprocess.run(["chmod", "-R", "u+rwx", folder])
        subprocess.run(["rm", "-rf", folder])


def serve(caller: socket.socket, caller_pid: int) -> None:
    if sys.platform == "linux":
        linux.adopt_orphans()
    watch = Watch(caller, caller_pid)
    with suppress(ConnectionError):
        for line in caller.makefile("rb"):
            request: WardenRequest = json.loads(line)
            try:
                caller.sendall(json.dumps(watch.run(request)).encode() + b"\n")
            finally:
                remove(request["scratch"])


if __name__ == "__main__":
    serve(socket.socket(fileno=0), int(sys.argv[1]))
