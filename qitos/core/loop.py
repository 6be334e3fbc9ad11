"""An event loop in a background thread, for callers that are plain threads."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from qitos.core.cancel import CancelToken

T = TypeVar("T")


class _DaemonThreads(ThreadPoolExecutor):
    """A thread for each blocking call. A pool would queue them, and be waited for at exit."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future


class BackgroundLoop:
    def __init__(self, name: str, keep_alive: object = None) -> None:
        """`keep_alive` is never finalised while the loop is open, even at exit or after a fork."""
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_DaemonThreads())
        self._steps: deque[Callable[[], object]] = deque()
        self._wake_pending = False
        self.thread = threading.Thread(
            target=self._serve, args=(keep_alive,), name=name, daemon=True
        )
        self.thread.start()

    def _serve(self, keep_alive: object) -> None:
        # Python does not unwind a daemon thread, so this frame's references outlive it.
        while True:
            # A task's SystemExit reaches its waiter, but also stops the loop. Keep the loop going.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
                return

    def _soon(self, step: Callable[[], object]) -> None:
        """Queue `step`. Waking the loop is a system call, so skip it if one is already pending."""
        self._steps.append(step)
        if not self._wake_pending or self._loop.is_closed():  # A closed loop raises.
            self._wake_pending = True
            self._loop.call_soon_threadsafe(self._take_steps)

    def _take_steps(self) -> None:
        self._wake_pending = False
        while self._steps:
            self._steps.popleft()()

    def run(self, work: Coroutine[Any, Any, T], cancel: CancelToken | None = None) -> T:
        """Wait for `work`, and abort it when the caller is cancelled or interrupted."""
        cancel = cancel or CancelToken()
        # A bare lock, because `run_coroutine_threadsafe` costs a tenth of a model call's CPU.
        unfinished = threading.Lock()
        unfinished.acquire()
        task: asyncio.Task[T] | None = None
        context = copy_context()

        def start() -> None:
            nonlocal task
            task = self._loop.create_task(work, context=context)
            task.add_done_callback(lambda _: unfinished.release())

        def abort() -> None:
            self._wake_pending = False  # Ctrl-C may have come after it was set, before the wake.
            self._soon(lambda: task and task.cancel())

        try:
            self._soon(start)
            with cancel.on_cancel(abort):
                unfinished.acquire()
        except BaseException:
            abort()
            raise
        assert task is not None
        if task.cancelled():
            cancel.check()
        return task.result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self.thread.join()
        self._loop.close()
