"""Ends code that does not heed its cancel token or its time limit.

Code stays on its own thread, since it may hold what works only there, such as an SQLite
connection. So it is first interrupted there. Python cannot kill a thread, so one that still does
not return is left behind, and its owner goes on without it.
"""

import gc
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from queue import SimpleQueue
from types import FrameType
from typing import NamedTuple, TypeVar

from qitos.core.cancel import CancelToken
from qitos.core.errors import Abandoned, Halt
from qitos.core.frames import are_ours

T = TypeVar("T")
IfStuck = Callable[[BaseException], object]

_TICK = 0.1


class _Steps(NamedTuple):
    """Seconds from the cancel to each."""

    interrupt: float
    leave: float
    lost: float


_PROMPT = _Steps(1, 2, 10)
_TOOL_IN_PLACE = _Steps(5, 6, 35)
_TOOL_ON_SPARE_THREAD = _Steps(30, 5, 35)
"""A tool that is interrupted loses its result, and a resume would repeat its effect."""
_OWN_CODE_PACE = 0.1
"""Our own code gets ten times as long. It is likely to be storing a paid reply, or replaying."""

_watched: set["_Thread"] = set()
_starting = threading.Lock()
_patrol: threading.Thread | None = None


class Overrun(Halt):
    """A time limit has passed. Whoever set it makes a failure of it."""


class StartOver(Abandoned):
    """A tool's thread was left behind. Its failure is journaled, so a replay gets past it."""


class _Interrupted(Halt):
    """Only a class can be raised in another thread. The `Watch` replaces it with the reason."""


class _Thread:
    def __init__(self) -> None:
        self.id = threading.get_ident()
        self.is_main = threading.current_thread() is threading.main_thread()
        self.watches: list[Watch] = []
        self.if_stuck: IfStuck | None = None
        self.left_behind = False
        self.ignored_for = 0.0
        self.steps = _PROMPT
        self.interrupted = False
        self.lock = threading.Lock()

    def inspect(self, seconds: float, frames: Callable[[], dict[int, FrameType]]) -> None:
        watches = list(self.watches)
        for watch in watches:
            watch.spend(seconds)
        reason = next((one.cancel.reason for one in watches if one.cancel.reason), None)
        if reason is None:
            self.ignored_for = 0
            return
        before = self.ignored_for
        self.ignored_for += seconds * (_OWN_CODE_PACE if _is_ours(frames().get(self.id)) else 1)
        steps = self.steps = self._steps_for(watches, reason)
        with self.lock:
            if self.watches != watches:
                return
            if self.ignored_for >= steps.leave and self.if_stuck and not self.left_behind:
                self.left_behind = True
                given = (watches, reason, self.if_stuck)
                threading.Thread(target=_leave_behind, args=given, daemon=True).start()
            is_due = int(before * 3) != int(self.ignored_for * 3)  # Again, in case it was caught.
            if is_due and self.ignored_for >= steps.interrupt:
                self.interrupt(True)

    def _steps_for(self, watches: list["Watch"], reason: BaseException) -> _Steps:
        if isinstance(reason, Overrun) or not any(watch.may_finish for watch in watches):
            return _PROMPT
        return _TOOL_ON_SPARE_THREAD if self.if_stuck and not self.is_main else _TOOL_IN_PLACE

    def interrupt(self, wanted: bool) -> None:
        """With False, take back one that has not arrived."""
        self.interrupted = wanted
        if self.is_main and signal.getsignal(signal.SIGURG) is _on_signal:
            signal.pthread_kill(self.id, signal.SIGURG)  # It also ends a wait in a system call.
        else:
            import ctypes

            error = ctypes.py_object(_Interrupted) if wanted else None
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.id), error)


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = _Thread()


_local = _Local()


def _on_signal(number: int, frame: FrameType | None) -> None:
    if _local.thread.interrupted and not (frame and frame.f_globals is globals()):
        _local.thread.interrupted = False
        raise _Interrupted()


def _is_ours(frame: FrameType | None) -> bool:
    return frame is None or are_ours(one for one, _ in traceback.walk_stack(frame))


def _leave_behind(watches: list["Watch"], reason: BaseException, if_stuck: IfStuck) -> None:
    try:
        for watch in reversed(watches):
            reason = watch.last_words(reason)
    except BaseException as error:
        reason = error
    if_stuck(reason)


def _unchanged(reason: BaseException) -> BaseException:
    return reason


class Watch:
    """Ends its block with the reason of `cancel`, soon after that is cancelled."""

    def __init__(
        self,
        cancel: CancelToken,
        seconds: float = math.inf,
        last_words: Callable[[BaseException], BaseException] = _unchanged,
        counts_waits: bool = False,
        may_finish: bool = False,
    ) -> None:
        """After `seconds`, it cancels with `overrun`. Time off the clock counts if `counts_waits`.

        If the thread is left behind, `last_words` makes the reason into what its owner is told.
        Code that `may_finish` gets longer after a cancel, and its result is kept even then.
        """
        self.cancel = cancel
        self.last_words = last_words
        self.overrun: Overrun | None = None
        self.may_finish = may_finish
        self._left = seconds
        self._counts_waits = counts_waits

    def spend(self, seconds: float) -> None:
        if (self._counts_waits or not self.cancel.is_waiting) and not self.cancel.overdue:
            self._left -= seconds
        if self._left < -_TICK and not self.overrun:  # The first tick may have begun before it.
            self.overrun = Overrun()
            self.cancel.cancel(self.overrun)

    def __enter__(self) -> "Watch":
        self._thread = thread = _local.thread
        if not thread.watches:
            if thread.is_main and signal.getsignal(signal.SIGURG) is signal.SIG_DFL:
                signal.signal(signal.SIGURG, _on_signal)
            if _patrol is None:
                _start_patrol()
            _watched.add(thread)
        thread.watches.append(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        thread = self._thread
        with thread.lock:
            if thread.interrupted:
                thread.interrupt(False)
            del thread.watches[thread.watches.index(self) :]
        self.last_words = _unchanged  # It may refer back, and would keep prompts in memory.
        if not thread.watches:
            _watched.discard(thread)
            if thread.is_main and signal.getsignal(signal.SIGURG) is _on_signal:
                signal.signal(signal.SIGURG, signal.SIG_DFL)  # By default it is ignored.
            thread.ignored_for = 0
        if thread.left_behind and (error or self.overrun or not self.may_finish):
            raise Abandoned("Its work has gone on without this thread.")
        if isinstance(error, _Interrupted) and self.cancel.reason:
            raise self.cancel.reason from None


def _start_patrol() -> None:
    global _patrol
    with _starting:
        if _patrol is None:
            _patrol = threading.Thread(target=_keep_watch, name="qitos-watchdog", daemon=True)
            _patrol.start()


def _innermost_frames() -> dict[int, FrameType]:
    # In Python 3.11, a collection that starts inside this call can freeze the process (gh-106883).
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if was_collecting:
            gc.enable()


def _keep_watch() -> None:
    frames: dict[int, FrameType] = {}

    def current_frames() -> dict[int, FrameType]:
        if not frames:
            frames.update(_innermost_frames())
        return frames

    while True:
        began = time.monotonic()
        time.sleep(_TICK)
        seconds = min(time.monotonic() - began, 5 * _TICK)  # A paused process has used no time.
        for thread in list(_watched):
            thread.inspect(seconds, current_frames)
        frames.clear()


@contextmanager
def expendable(if_stuck: IfStuck | None) -> Iterator[None]:
    """Let this thread be left behind. Then `if_stuck` gets the reason, on another thread."""
    thread = _local.thread
    outer, thread.if_stuck = thread.if_stuck, if_stuck
    try:
        yield
    finally:
        thread.if_stuck, thread.left_behind = outer, False


def on_spare_thread(work: Callable[[], T]) -> T:
    """What `work` returns or raises, or else the reason for which it was left behind."""
    outcomes: SimpleQueue[tuple[T] | BaseException] = SimpleQueue()

    def attempt() -> None:
        with expendable(outcomes.put):
            try:
                outcomes.put((work(),))
            except BaseException as error:
                if not was_left_behind():
                    outcomes.put(error)

    threading.Thread(target=copy_context().run, args=(attempt,), daemon=True).start()
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return outcome[0]


def was_left_behind() -> bool:
    return _local.thread.left_behind


def has_stuck_thread() -> bool:
    """Many that are left behind do return soon, as from a slow request. These have not."""
    return any(one.left_behind and one.ignored_for > one.steps.lost for one in list(_watched))


@contextmanager
def breathing() -> Iterator[None]:
    """Let other threads run while the main one is in a regular expression or a huge number.

    These hold the interpreter's lock but look for signals, and any handler lets go of that lock.
    """
    if _local.thread.is_main and signal.getsignal(signal.SIGVTALRM) is signal.SIG_DFL:
        signal.signal(signal.SIGVTALRM, _breathe)
    if is_ours := signal.getsignal(signal.SIGVTALRM) is _breathe:  # Without it, the signal kills.
        signal.siginterrupt(signal.SIGVTALRM, False)
        signal.setitimer(signal.ITIMER_VIRTUAL, _TICK, _TICK)
    try:
        yield
    finally:
        if is_ours:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _breathe(number: int, frame: FrameType | None) -> None:
    """That it runs is enough."""


def _reset_after_fork() -> None:
    """A forked child has none of its parent's threads."""
    global _patrol, _starting
    _patrol, _starting = None, threading.Lock()
    _watched.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
