"""Runs take turns wherever their threads wait for the same thing."""

from bisect import bisect_right
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")

in_bulk = ContextVar("qitos_in_bulk", default=False)
"""True on a thread that works for an evaluation, whose requests let all others pass."""
_party = ContextVar("qitos_party", default="")


def party_of(run_id: str, bulk: bool) -> str:
    """Who takes turns: a run, or all of an evaluation, whose runs' ids begin with `eval-ID-`."""
    return "-".join(run_id.split("-", 2)[:2]) if bulk else run_id


def work_for(run_id: str, bulk: bool) -> None:
    """From now on, this thread waits as a part of that run."""
    in_bulk.set(bulk)
    _party.set(party_of(run_id, bulk))


class Line(Generic[T]):
    """Served in rounds, with one waiter of each party in a round. Nobody passes the first.

    Its user holds a lock around it.
    """

    def __init__(self) -> None:
        self._waiters: list[T] = []
        self._turns: list[tuple[int, str]] = []
        self._last_round: dict[str, int] = {}

    def append(self, waiter: T) -> None:
        whose, current = _party.get(), self._turns[0][0] if self._turns else 0
        self._last_round[whose] = own = max(current, self._last_round.get(whose, 0)) + 1
        index = bisect_right(self._turns, own, key=lambda turn: turn[0])
        self._waiters.insert(index, waiter)
        self._turns.insert(index, (own, whose))

    def remove(self, waiter: T) -> None:
        index = self._waiters.index(waiter)
        del self._waiters[index]
        own, whose = self._turns.pop(index)
        if self._last_round.get(whose) == own:
            del self._last_round[whose]

    def __getitem__(self, index: int) -> T:
        return self._waiters[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self._waiters)

    def __len__(self) -> int:
        return len(self._waiters)
