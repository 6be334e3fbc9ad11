"""Interpreter settings for qitos's own processes. A program that imports qitos is left alone."""

import atexit
import gc
import os
import sys
from contextlib import suppress

MOST_PROCESSES = 1024
"""In one pool. It is here because `--help` needs it, and must import little."""


def tune_interpreter() -> None:
    # At the default of 700, collecting takes a quarter of start-up, and finds nearly nothing.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)  # Skip the collection at exit.
    # Without SCHED_BATCH, a woken thread preempts the GIL's holder and then has to wait for it.
    with suppress(OSError):  # musl has neither call.
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
