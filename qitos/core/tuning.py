"""Interpreter settings for qitos's own processes. A program that imports qitos is left alone."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

MOST_PROCESSES = 1024
"""In one pool. It is here because `--help` needs it, and must import little."""
_M_ARENA_MAX = -8
_DESCRIPTORS = 10_240


def tune_interpreter() -> None:
    from qitos.core.resources import allow_descriptors

    allow_descriptors(_DESCRIPTORS)  # Each open request takes one, and the usual limit is 1,024.
    # At the default of 700, most collections would only walk over the calls that are open.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)  # Skip the collection at exit.
    # Without SCHED_BATCH, a woken thread preempts the GIL's holder and then has to wait for it.
    with suppress(OSError):  # musl has neither call.
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # glibc gives threads up to 8 heaps a core, and each stays as large as it has ever been.
    # Python's threads take turns anyway.
    with suppress(ImportError, AttributeError):
        import ctypes

        if sys.platform == "linux":
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


@contextmanager
def loading_code() -> Iterator[None]:
    """What the block makes lasts as long as the process, so no collection need ever look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
