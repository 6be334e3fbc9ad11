"""Decides whether a failed request is tried again, and after how long."""

import random
import time

from qitos.models.faults import Fault, Kind

_FIRST_DELAY = 0.2
_LONGEST_DELAY = 5.0
_LONGEST_RETRY_AFTER = 120.0
_TRIES_WHEN_BROKEN = 6
_TRIES_WHEN_NEVER_SEEN = 4

_BULK_WAITS_OUT = (Kind.UNREACHABLE, Kind.AWAY, Kind.THROTTLED)
_TRANSIENT = (*_BULK_WAITS_OUT, Kind.SLOW, Kind.BROKEN)


class Retries:
    def __init__(self, retry_for: float, bulk: bool) -> None:
        self._retry_for = retry_for
        self._bulk = bulk
        self._ceiling = _FIRST_DELAY
        self._give_up_at: float | None = None
        self._tries = dict.fromkeys(_TRANSIENT, 0)

    def asks_too_much(self, fault: Fault) -> bool:
        return (fault.retry_after or 0) > max(_LONGEST_RETRY_AFTER, self._retry_for)

    def delay_after(self, fault: Fault, endpoint_seen: bool) -> float | None:
        """Seconds until the next try, or None to give up."""
        if fault.kind not in _TRANSIENT:
            return None
        asked = fault.retry_after or 0
        delay = max(asked, self._ceiling * random.uniform(0.5, 1))
        self._ceiling = min(2 * self._ceiling, _LONGEST_DELAY)
        if self._bulk and fault.kind in _BULK_WAITS_OUT:
            self._give_up_at = None
            return delay

        self._tries[fault.kind] += 1
        if self._tries[Kind.BROKEN] >= _TRIES_WHEN_BROKEN:
            return None
        # An address that has never worked is far more often mistyped than restarting.
        if self._tries[Kind.UNREACHABLE] >= _TRIES_WHEN_NEVER_SEEN and not endpoint_seen:
            return None
        now = time.monotonic()
        if self._give_up_at is None:
            self._give_up_at = now + self._retry_for
        left = self._give_up_at - now
        return min(delay, left) if left > asked else None
