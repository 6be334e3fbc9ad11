"""Runs a stdio server, and ends it and its children when the worker is gone, even by `kill -9`.

Usage: keeper.py WORKER_PID COMMAND [ARGUMENT]... It must lead a process group of its own.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

_GRACE_SECONDS = 1


def main(worker: int, command: list[str]) -> None:
    server = subprocess.Popen(command)
    # Close our copies of the pipes, so that the worker and the server each see the other's EOF.
    os.close(0)
    os.close(1)
    while os.getppid() == worker and server.poll() is None:
        time.sleep(0.1)
    with suppress(subprocess.TimeoutExpired):
        server.wait(_GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
