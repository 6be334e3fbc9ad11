"""Runs users' coroutines for callers that are plain threads.

They share one long-lived event loop, because an HTTP client or a pool that a module keeps works
only on the loop where it first connected.
"""

import inspect
import os
import threading
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any

from qitos.core.cancel import CancelToken
from qitos.core.loop import BackgroundLoop

_loops: list[BackgroundLoop] = []
_waiting: set[threading.Thread] = set()
_lock = threading.Lock()


def awaited(result: Any, cancel: CancelToken | None = None) -> Any:
    """Await `result` if it is awaitable, with the caller's context variables."""
    if not inspect.isawaitable(result):
        return result
    with waiting():
        return _free_loop().run(_as_coroutine(result), cancel)


@contextmanager
def waiting() -> Iterator[None]:
    """Wrap a wait for work that may itself have a coroutine to run.

    A coroutine that waits like this blocks its loop, so that work must be given another loop.
    """
    _waiting.add(threading.current_thread())
    try:
        yield
    finally:
        _waiting.discard(threading.current_thread())


def _free_loop() -> BackgroundLoop:
    with _lock:
        for loop in _loops:
            if loop.thread not in _waiting:
                return loop
        _loops.append(BackgroundLoop("qitos-user-code"))
        return _loops[-1]


async def _as_coroutine(work: Awaitable[Any]) -> Any:
    return await work


def _reset_after_fork() -> None:
    """A forked child has none of its parent's threads."""
    global _lock
    _lock = threading.Lock()
    _loops.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
