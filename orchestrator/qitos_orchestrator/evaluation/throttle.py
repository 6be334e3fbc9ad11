"""Works through a stream of samples on a bounded number of threads."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from qitos.core.cancel import CancelToken
from qitos.core.errors import Abandoned

T = TypeVar("T")
PARTING_SECONDS = 3
WIDEST = 4096
"""The most samples that may be under way."""


def work_through(
    items: Iterable[T], work: Callable[[T], None], width: Callable[[], int], cancel: CancelToken
) -> None:
    """After an error nothing new starts. It is raised once what was under way has ended.

    `width` gives the number of threads, which may grow.
    """
    source, taking, idle = iter(items), threading.Lock(), threading.Semaphore(0)
    errors: list[BaseException] = []

    def serve() -> None:
        try:
            while True:
                with taking:
                    item = None if errors or cancel.reason else next(source, None)
                if item is None or errors:
                    return
                work(item)
        except BaseException as error:
            errors.append(error)
        finally:
            idle.release()

    threads: list[threading.Thread] = []
    try:
        ended = 0
        while ended < (wanted := width()):
            while len(threads) < wanted:
                threads.append(threading.Thread(target=serve, daemon=True))
                threads[-1].start()
            ended += idle.acquire(timeout=0.25)
    except BaseException:
        cancel.cancel(Abandoned("The evaluation was interrupted."))
        deadline = time.monotonic() + PARTING_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(0, deadline - time.monotonic()))
        raise
    if errors:
        raise errors[0]


class Purse:
    """Keeps a whole evaluation within a cost, without cutting any sample short.

    Each open sample holds back as much as the dearest of its arm has cost. So the throttle opens
    once every arm has shown its price, and narrows to one sample as the money runs out.
    """

    def __init__(self, budget: float | None, spent: float) -> None:
        self._budget = budget
        self._spent = spent
        self._dearest: dict[str, float] = {}
        self._open: Counter[str] = Counter()
        self._changed = threading.Condition()

    def _may_decide(self) -> bool:
        held = sum(n * self._dearest.get(arm, math.inf) for arm, n in self._open.items() if n)
        return not self._open.total() or self._spent + held < (self._budget or 0)

    def admit(self, arm: str) -> bool:
        if self._budget is None:
            return True
        with self._changed:
            self._changed.wait_for(self._may_decide)
            if self._spent >= self._budget:
                return False
            self._open[arm] += 1
            return True

    def settle(self, arm: str, cost: float | None) -> None:
        """None for a sample that made no call, and so says nothing of its arm's price."""
        with self._changed:
            self._open[arm] -= 1
            if cost is not None:
                self._spent += cost
                self._dearest[arm] = max(cost, self._dearest.get(arm, 0))
            self._changed.notify_all()
