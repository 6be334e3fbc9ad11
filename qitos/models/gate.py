"""Keeps the requests of one process within an endpoint's limits."""

import math
import os
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from qitos.core.cancel import CancelToken
from qitos.core.model import ModelSpec

_QUIET_SECONDS = 60
"""After this long without a 429, concurrency is no longer held down."""


@dataclass
class _Traffic:
    lock: threading.Lock = field(default_factory=threading.Lock)
    waiting: deque[threading.Event] = field(default_factory=deque)
    in_flight: int = 0
    next_request_at: float = -math.inf
    next_tokens_at: float = -math.inf
    paused_until: float = -math.inf
    allowed: float = math.inf
    """The concurrency limit: halved by a 429, and raised by each success."""
    halvings: int = 0

    def wake_first(self) -> None:
        if self.waiting:
            self.waiting[0].set()


_traffic: dict[tuple[str, str], _Traffic] = {}
os.register_at_fork(after_in_child=_traffic.clear)


class LocalGate:
    """A first come, first served `Gate` with the limits of `spec`.

    All gates of a process for the same base URL and model count the same traffic.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self._key = (spec.base_url, spec.model)
        self._max_in_flight = spec.max_in_flight or math.inf
        self._seconds_per_request = 60 / spec.rpm if spec.rpm else 0
        self._seconds_per_token = 60 / spec.tpm if spec.tpm else 0

    def _shared(self) -> _Traffic:
        return _traffic.get(self._key) or _traffic.setdefault(self._key, _Traffic())

    def acquire(self, tokens: int, cancel: CancelToken) -> str:
        traffic, turn = self._shared(), threading.Event()
        with traffic.lock:
            traffic.waiting.append(turn)
        try:
            with cancel.on_cancel(turn.set):
                while True:
                    with traffic.lock:
                        turn.clear()
                        cancel.check()
                        wait = self._wait(traffic) if traffic.waiting[0] is turn else None
                        if wait == 0:
                            return self._admit(traffic, tokens)
                    turn.wait(wait)
        finally:
            with traffic.lock:
                traffic.waiting.remove(turn)
                traffic.wake_first()

    def _wait(self, traffic: _Traffic) -> float | None:
        """Seconds until the next request may go, or None when it needs another to end."""
        now = time.monotonic()
        if now > traffic.paused_until + _QUIET_SECONDS:
            traffic.allowed = math.inf
        if traffic.in_flight + 1 > min(self._max_in_flight, traffic.allowed):
            return None
        opens_at = max(traffic.paused_until, traffic.next_request_at, traffic.next_tokens_at)
        return max(opens_at - now, 0)

    def _admit(self, traffic: _Traffic, tokens: int) -> str:
        now = time.monotonic()
        traffic.in_flight += 1
        traffic.next_request_at = now + self._seconds_per_request
        traffic.next_tokens_at = now + tokens * self._seconds_per_token
        return str(traffic.halvings)

    def release(self, ticket: str, extra_tokens: int, back_off: float | None = None) -> None:
        traffic, now = self._shared(), time.monotonic()
        with traffic.lock:
            if back_off is not None:
                traffic.paused_until = max(traffic.paused_until, now + back_off)
            # Ignore requests sent before the last halving, or one burst of 429s halves it often.
            if ticket == str(traffic.halvings):
                if back_off is None:
                    traffic.allowed += 1 / traffic.allowed
                else:
                    traffic.allowed = max(min(traffic.allowed, traffic.in_flight) / 2, 1)
                    traffic.halvings += 1
            traffic.in_flight -= 1
            traffic.next_tokens_at = (
                max(traffic.next_tokens_at, now) + extra_tokens * self._seconds_per_token
            )
            traffic.wake_first()
