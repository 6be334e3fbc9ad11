"""The timer on which a process renews its leases."""

import logging
import threading
import time
from collections.abc import Callable

from qitos.core.errors import ClusterError

log = logging.getLogger("qitos")
TICK = 0.5
UNSUPERVISED_LEASE = 10.0
"""Seconds, for a process that no supervisor vouches for while it is busy."""


def trusted_until(lease: float) -> float:
    """When to stop trusting a lease of so many seconds that is asked for now: well inside it."""
    return time.monotonic() + 0.8 * lease


class Ticker:
    def __init__(self, tick: Callable[[], object], seconds: float = TICK) -> None:
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=(tick, seconds), daemon=True).start()

    def _run(self, tick: Callable[[], object], seconds: float) -> None:
        complaint = ""
        while not self._stopped.wait(seconds):
            try:
                tick()
            except Exception as error:  # Leases would lapse under live work if this thread ended.
                if str(error) != complaint and not self._stopped.is_set():
                    log.warning("%s", error, exc_info=not isinstance(error, ClusterError))
                complaint = str(error)

    def stop(self) -> None:
        self._stopped.set()
