"""Enforces the limits on one program and all its descendants."""

import os
import select
import signal
import socket
import subprocess
import time
from contextlib import suppress

import psutil  # type: ignore[import-untyped, unused-ignore]

from .launch import launch
from .protocol import Limit, WardenRequest, WardenResponse

POLL_SECONDS = 0.05
CHUNK_BYTES = 1 << 16
LARGEST_PIPE_BYTES = 1 << 20


class Watch:
    def __init__(self, caller: socket.socket, caller_pid: int) -> None:
        self._caller = caller
        self._caller_pid = caller_pid
        self._child_ended, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self, request: WardenRequest) -> WardenResponse:
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        output = _Output(request["kept_bytes"])
        family = _Family(launch(request, writer))
        try:
            # The output ends at a limit: the last to be killed would report the others' deaths.
            if limit := self._follow(request, family, reader, output):
                output.add(_waiting_in(reader))
        finally:
            _clean_up(request, family)
        if not limit:
            output.add(_waiting_in(reader))
        os.close(reader)
        os.close(writer)  # Held until now, so that the pipe never reads as ended.
        if output.size > request["output_bytes"]:
            limit = "output"
        return {
            "returncode": 128 + signal.SIGKILL if limit else family.returncode or 0,
            "output": output.kept.decode(errors="replace"),
            "dropped_bytes": output.size - len(output.kept),
            "dropped_lines": output.dropped_lines,
            "limit": limit,
        }

    def _follow(
        self, request: WardenRequest, family: "_Family", reader: int, output: "_Output"
    ) -> Limit | None:
        """Collect output until the program ends, passes a limit, or is no longer wanted."""
        deadline = time.monotonic() + request["seconds"]
        next_poll = time.monotonic() + POLL_SECONDS
        sources = [reader, self._child_ended, self._caller.fileno()]
        while True:
            wait = max(0, min(deadline, next_poll) - time.monotonic())
            ready = select.select(sources, [], [], wait)[0]
            if self._caller.fileno() in ready:
                return None
            if reader in ready:
                output.add(os.read(reader, CHUNK_BYTES))
                if output.size > request["output_bytes"]:
                    return "output"
                time.sleep(0.001)  # Waking for each small write would slow the program down.
            if self._child_ended in ready:
                os.read(self._child_ended, CHUNK_BYTES)
                family.reap()
                if family.returncode is not None:
                    return None
            if time.monotonic() >= deadline:
                return "time"
            if time.monotonic() >= next_poll:
                # The socket stays open if the caller forked and then died, so check its pid too.
                if os.getppid() != self._caller_pid:
                    return None
                if limit := family.excess(request):
                    return limit
                next_poll = time.monotonic() + POLL_SECONDS


def _waiting_in(pipe: int) -> bytes:
    with suppress(BlockingIOError):
        return os.read(pipe, LARGEST_PIPE_BYTES)
    return b""


def _clean_up(request: WardenRequest, family: "_Family") -> None:
    if request["cleanup"]:
        # Stop the engine's client first, or it could start the container after its removal.
        family.kill_leader()
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(request["cleanup"], env=request["env"], capture_output=True, timeout=20)
    family.kill()


class _Output:
    """The start and the end of what a program prints."""

    def __init__(self, each: int) -> None:
        self._each = each
        self.kept = bytearray()
        self.size = self.dropped_lines = 0

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.kept += chunk
        self.dropped_lines += self.kept.count(b"\n", self._each, -self._each)
        del self.kept[self._each : -self._each]


class _Family:
    """A program and its descendants: everything below the warden, which runs nothing else."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self.returncode: int | None = None

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether any are left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._leader:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.returncode = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def excess(self, request: WardenRequest) -> Limit | None:
        members = psutil.Process().children(recursive=True)
        if len(members) > request["processes"]:
            return "processes"
        # Resident size is quick to read, but counts the pages that forks share once for each.
        if all(
            sum(_memory(member, exact) for member in members) > request["memory_bytes"]
            for exact in (False, True)
        ):
            return "memory"
        return None

    def kill_leader(self) -> None:
        if self.returncode is None:
            os.kill(self._leader, signal.SIGKILL)

    def kill(self) -> None:
        groups = {self._leader}  # Where orphans are not adopted, this still finds most of them.
        while True:
            for member in psutil.Process().children(recursive=True) if self.reap() else ():
                with suppress(ProcessLookupError, psutil.Error):
                    groups.add(os.getpgid(member.pid))
                    member.kill()
            # A signal to a group also reaches the children that its members are just forking.
            for group in groups - {os.getpgrp()}:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, signal.SIGKILL)
            if not self.reap():
                return
            groups.clear()
            time.sleep(0.002)


def _memory(process: psutil.Process, exact: bool) -> int:
    if exact:
        with suppress(psutil.Error, AttributeError):  # Only Linux has the proportional size.
            return int(process.memory_full_info().pss)
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0
