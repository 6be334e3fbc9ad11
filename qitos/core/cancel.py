"""Cooperative cancellation, for work that waits on a request, a process or a queue."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from weakref import WeakSet, WeakValueDictionary

_turns: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()
_finding_turn = threading.Lock()


class CancelToken:
    def __init__(self, parent: "CancelToken | None" = None) -> None:
        """It is cancelled with its `parent`, and shares that one's lease."""
        self.reason: BaseException | None = None
        self.leased_until = math.inf
        """By `time.monotonic`. After that, the work may have gone to another process."""
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []
        self._parent = parent
        self._children: WeakSet[CancelToken] | None = None
        self._waits: list[None] = []
        if parent:
            with parent._lock:
                parent._children = parent._children or WeakSet()
                parent._children.add(self)
                self.reason = parent.reason

    def cancel(self, reason: BaseException) -> None:
        """Make `check` raise `reason` from now on. Only the first reason is kept."""
        with self._lock:
            if self.reason is not None:
                return
            self.reason = reason
            callbacks, children = list(self._callbacks), list(self._children or ())
        for child in children:
            child.cancel(reason)
        for callback in callbacks:
            callback()

    @property
    def overdue(self) -> bool:
        return self._parent.overdue if self._parent else time.monotonic() > self.leased_until

    @property
    def is_waiting(self) -> bool:
        return bool(self._waits)

    def off_the_clock(self) -> "_Waiting":
        """For a wait that has limits of its own, and counts against no tool's or job's."""
        return _Waiting(self)

    def check(self) -> None:
        """Raise if cancelled. If the lease has expired, first wait until it is renewed or lost."""
        while self.reason is None and self.overdue:
            time.sleep(0.02)
        if self.reason is not None:
            raise self.reason

    def sleep(self, seconds: float) -> None:
        woken = threading.Event()
        with self.on_cancel(woken.set):
            woken.wait(seconds)
        self.check()

    def on_cancel(self, callback: Callable[[], object]) -> "_Listening":
        """Call `callback`, from any thread, if the token is cancelled before the block ends."""
        return _Listening(self, callback)


@contextmanager
def one_at_a_time(name: Hashable, cancel: CancelToken) -> Iterator[None]:
    """For work that many threads of a process may want at once, and that only the first need do."""
    with _finding_turn:
        turn = _turns.setdefault(name, threading.Semaphore())
    while not turn.acquire(timeout=0.1):
        if cancel.reason:
            raise cancel.reason
    try:
        yield
    finally:
        turn.release()


class _Waiting:
    def __init__(self, token: CancelToken | None) -> None:
        self._lists = []
        while token:
            self._lists.append(token._waits)
            token = token._parent

    def __enter__(self) -> None:
        for waits in self._lists:
            waits.append(None)

    def __exit__(self, *exception: object) -> None:
        for waits in self._lists:
            waits.pop()


class _Listening:
    # A class, since every wait passes through here and a generator costs three times as much.
    def __init__(self, token: CancelToken, callback: Callable[[], object]) -> None:
        self._token = token
        self._callback = callback

    def __enter__(self) -> None:
        with self._token._lock:
            self._token._callbacks.append(self._callback)
            already = self._token.reason is not None
        if already:
            self._callback()

    def __exit__(self, *exception: object) -> None:
        with self._token._lock:
            self._token._callbacks.remove(self._callback)
