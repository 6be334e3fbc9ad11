"""An endpoint's limits, held across every process of a cluster."""

import secrets
import threading
import time
from collections import Counter
from functools import partial
from itertools import count, islice
from queue import SimpleQueue
from typing import Any

from qitos.cluster.connection import Connection
from qitos.core.cancel import CancelToken
from qitos.core.model import ModelSpec
from qitos.core.turns import Line, in_bulk
from qitos.engine.journal import fingerprint

_SHORTEST_POLL, _LONGEST_POLL = 0.01, 0.1
_ASKED_AT_ONCE = 32

_traffic: Counter[str] = Counter()
_traffic_lock = threading.Lock()


def traffic() -> dict[str, int]:
    """This process's requests so far (`answered`, `throttled`, `failed`), and their `tokens`."""
    with _traffic_lock:
        return dict(_traffic)


class _Request:
    def __init__(self, ticket: str, tokens: int) -> None:
        self.ticket = ticket
        self.tokens = tokens
        self.news: SimpleQueue[Exception | None] = SimpleQueue()

    def wake(self) -> None:
        self.news.put(None)


class RedisGate:
    """This process's requests wait in line, with one Redis call at a time for all of them.

    No waiting thread wakes before its turn, since waking threads is much of what a call costs.
    """

    def __init__(self, connection: Connection, name: str, spec: ModelSpec, bulk: bool) -> None:
        self._connection = connection
        self._name = name
        self._series = secrets.token_hex(8)
        self._priority = "bulk" if bulk else "normal"
        self._numbers = count()
        self._most = spec.max_in_flight or ""
        self._request_gap = 60_000 / spec.rpm if spec.rpm else 0
        self._token_gap = 60_000 / spec.tpm if spec.tpm else 0
        self._admitted: dict[str, tuple[float, int]] = {}
        self._lock = threading.Condition()
        self._line = Line[_Request]()
        self._asking = self._ask_again = self._polling = False
        self._moved = self._next_poll = 0.0

    def acquire(self, tokens: int, cancel: CancelToken) -> str:
        cancel.check()
        request = _Request(f"{self._series}-{next(self._numbers)}", tokens)
        try:
            with self._lock:
                self._line.append(request)
                if len(self._line) == 1:
                    self._moved = time.monotonic()
                    self._ask()
            with cancel.on_cancel(request.wake):
                if error := request.news.get():
                    raise error
            cancel.check()
            return request.ticket
        except BaseException:
            with self._lock:
                if request in self._line:
                    self._line.remove(request)
                if request.ticket in self._admitted:
                    self._leave(request.ticket, -tokens)
            raise

    def _ask(self) -> None:
        with self._lock:
            self._ask_again = self._asking
            if self._asking or not self._line:
                return
            self._asking = True
            first, *behind = asking = list(islice(self._line, _ASKED_AT_ONCE))
            gaps = (self._request_gap, first.tokens * self._token_gap)
            given = (first.ticket, self._most, *gaps, *(request.ticket for request in behind))
            self._connection.start(
                "enter_gate", self._name, self._priority, *given, then=partial(self._hear, asking)
            )

    def _hear(self, asking: list[_Request], reply: Any) -> None:
        with self._lock:
            self._asking = False
            if isinstance(reply, Exception):
                self._fail(reply)
                return
            (wait, admitted), now = reply, time.monotonic()
            for request in asking[:admitted]:
                self._moved = now
                if request in self._line:
                    self._admitted[request.ticket] = now, request.tokens
                    self._line.remove(request)
                    request.wake()
                else:  # It was cancelled meanwhile.
                    self._connection.start("leave_gate", self._name, request.ticket, 0, 0)
            # We are not told when another process frees a slot, so poll again soon.
            soon = max(_SHORTEST_POLL, (now - self._moved) / 10)
            self._next_poll = now + min(wait / 1000 or soon, _LONGEST_POLL)
            paced = self._request_gap or self._token_gap
            if self._ask_again or admitted == len(asking) or (admitted and paced):
                self._ask()
            elif self._line and not self._polling:
                try:
                    threading.Thread(target=self._poll, name="qitos-gate", daemon=True).start()
                    self._polling = True
                except RuntimeError as error:  # The host allows no more threads.
                    self._fail(error)
            elif wait:
                self._lock.notify()

    def _fail(self, error: Exception) -> None:
        for request in list(self._line):
            self._line.remove(request)
            request.news.put(error)

    def _poll(self) -> None:
        with self._lock:
            while self._line:
                if (left := self._next_poll - time.monotonic()) > 0:
                    self._lock.wait(left)
                else:
                    self._next_poll = time.monotonic() + _SHORTEST_POLL
                    self._ask()
            self._polling = False

    def _leave(self, ticket: str, extra_tokens: int, *pause: float) -> int:
        admitted, announced = self._admitted.pop(ticket)
        age = (time.monotonic() - admitted) * 1000
        self._connection.start(
            "leave_gate", self._name, ticket, extra_tokens * self._token_gap, age, *pause
        )
        self._ask()
        return announced + extra_tokens

    def release(self, ticket: str, extra_tokens: int, back_off: float | None = None) -> None:
        pause = () if back_off is None else (back_off * 1000,)
        used = self._leave(ticket, extra_tokens, *pause)
        with _traffic_lock:
            _traffic["answered" if used else "throttled" if pause else "failed"] += 1
            _traffic["tokens"] += used

    def renew(self) -> None:
        tickets = list(self._admitted)
        for start in range(0, len(tickets), 1000):
            self._connection.start("renew_gate", self._name, *tickets[start : start + 1000])


class Gates:
    """The gates of one process. Its timer renews them, so a dead process frees its places."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._gates: dict[tuple[object, ...], RedisGate] = {}

    def __call__(self, spec: ModelSpec) -> RedisGate:
        endpoint = (spec.base_url, None if spec.shares_limits else spec.model)
        bulk = in_bulk.get()
        key = (endpoint, spec.max_in_flight, spec.rpm, spec.tpm, bulk)
        if key not in self._gates:
            self._gates.setdefault(
                key, RedisGate(self._connection, fingerprint(endpoint), spec, bulk)
            )
        return self._gates[key]

    def renew(self) -> None:
        for gate in list(self._gates.values()):
            gate.renew()
