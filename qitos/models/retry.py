"""Decides whether a failed request is tried again, and after how long."""

import random
import time
from collections import defaultdict

from qitos.models.endpoint import Endpoint
from qitos.models.faults import Fault, Kind

_FIRST_DELAY = 0.2
_LONGEST_DELAY = 5.0
_LONGEST_RETRY_AFTER = 120.0
_TRIES_WHEN_BROKEN = 6
_TRIES_WHEN_GARBLED = 3
_TRIES_WHEN_NEVER_SEEN = 4

_CUT_OFF = (Kind.GATEWAY_TIMEOUT, Kind.BROKE_OFF)
_BULK_WAITS_OUT = (Kind.UNREACHABLE, Kind.AWAY, Kind.THROTTLED, *_CUT_OFF)
_TRANSIENT = (*_BULK_WAITS_OUT, Kind.SLOW, Kind.BROKEN, Kind.GARBLED)


class Retries:
    def __init__(self, retry_for: float, bulk: bool, endpoint: Endpoint) -> None:
        self._retry_for = retry_for
        self._bulk = bulk
        self._endpoint = endpoint
        self._own_timeouts = 0
        self._timing_out_since: float | None = None
        self._ceiling = _FIRST_DELAY
        self._give_up_at: float | None = None
        self._tries: dict[Kind, int] = defaultdict(int)

    def asks_too_much(self, fault: Fault) -> bool:
        return (fault.retry_after or 0) > max(_LONGEST_RETRY_AFTER, self._retry_for)

    def delay_after(self, fault: Fault) -> float | None:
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
        if self._tries[Kind.GARBLED] >= _TRIES_WHEN_GARBLED:
            return None
        # An address that has never worked is far more often mistyped than restarting.
        seen = self._endpoint.health.seen
        if self._tries[Kind.UNREACHABLE] >= _TRIES_WHEN_NEVER_SEEN and not seen:
            return None
        now = time.monotonic()
        if self._give_up_at is None:
            self._give_up_at = now + self._retry_for
        left = self._give_up_at - now
        return min(delay, left) if left > asked else None

    def succeeded(self) -> None:
        self._endpoint.health.timing_out.clear()

    def may_pass(self, fault: Fault) -> bool:
        """False once time-outs or broken streams seem to come of this call, and not of an outage.

        The provider may bill each of them, so even an evaluation must stop sending it.
        """
        # A proxy may also end a slow call by dropping it, but that is more often a restart.
        dropped = self._bulk and fault.kind is Kind.AWAY and fault.status is None
        if not (dropped or fault.kind in _CUT_OFF):
            return True
        listed = self._endpoint.get_models()
        if isinstance(listed, Fault) or listed.status >= 500:
            return True
        now, timing_out = time.monotonic(), self._endpoint.health.timing_out
        timing_out.add(id(self))
        self._timing_out_since = self._timing_out_since or now
        # The more calls fail while none succeeds, the likelier that the model is down behind it.
        patience = self._retry_for * (len(timing_out) - 1 + dropped)
        self._own_timeouts += now - self._timing_out_since >= patience
        return self._own_timeouts < _TRIES_WHEN_BROKEN
