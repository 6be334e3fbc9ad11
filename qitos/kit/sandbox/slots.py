"""Bounds how many programs run at once, across all of one user's processes on a host."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qitos.core.cancel import CancelToken
from qitos.core.cores import usable_cores
from qitos.core.turns import Line
from qitos.engine.disk import user_temporary

RETRY_SECONDS = 0.01


class Slots:
    def __init__(self, count: int | None) -> None:
        self._count = count or usable_cores()
        self._lock = threading.Lock()
        self._line = Line[threading.Event]()
        self._thread = threading.local()

    @contextmanager
    def hold(self, cancel: CancelToken) -> Iterator[None]:
        """A thread that has a slot needs no second one."""
        if getattr(self._thread, "has_slot", False):
            yield
            return
        slot = self._wait(cancel)
        self._thread.has_slot = True
        try:
            yield
        finally:
            self._thread.has_slot = False
            fcntl.flock(slot, fcntl.LOCK_UN)  # Closing is not enough if this process has forked.
            os.close(slot)
            self._wake_first()

    def _wait(self, cancel: CancelToken) -> int:
        """Threads wait in line, and only the first polls, so hundreds cost no more than one."""
        turn = threading.Event()
        with self._lock:
            self._line.append(turn)
        try:
            with cancel.on_cancel(turn.set):
                while True:
                    turn.clear()
                    cancel.check()
                    first = self._line[0] is turn
                    if first and (slot := self._lock_free_slot()) is not None:
                        return slot
                    turn.wait(RETRY_SECONDS if first else None)
        finally:
            with self._lock:
                self._line.remove(turn)
            self._wake_first()

    def _wake_first(self) -> None:
        with suppress(IndexError):
            self._line[0].set()

    def _lock_free_slot(self) -> int | None:
        folder = user_temporary("slots")
        for number in range(self._count):
            slot = os.open(folder / str(number), os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return slot
            except BlockingIOError:
                os.close(slot)
        return None
