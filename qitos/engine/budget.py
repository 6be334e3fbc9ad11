"""Limits on what a run may use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from qitos.core.cancel import CancelToken
from qitos.core.errors import BudgetExceeded, UsageError
from qitos.core.text import money
from qitos.core.usage import Usage


@dataclass(frozen=True)
class RuntimeBudget:
    max_steps: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not limit > 0:
                raise UsageError(f"{name} must be above zero, not {limit}.")

    @property
    def limits_spending(self) -> bool:
        return self.max_tokens is not None or self.max_cost is not None

    def check(self, spent: Usage) -> None:
        if self.max_tokens is not None and spent.tokens >= self.max_tokens:
            raise BudgetExceeded(
                f"The budget of {self.max_tokens} tokens is spent.", budget="token"
            )
        if self.max_cost is not None and (spent.cost or 0) >= self.max_cost:
            raise BudgetExceeded(
                f"The cost budget of {money(self.max_cost)} is spent.", budget="cost"
            )

    @contextmanager
    def timing(self, cancel: CancelToken, already_used: float = 0) -> Iterator[None]:
        """Cut off whatever is under way when the time is up."""
        if self.max_seconds is None:
            yield
            return
        error = BudgetExceeded(
            f"The time budget of {self.max_seconds:g} s is spent.", budget="time"
        )
        if already_used >= self.max_seconds:
            cancel.cancel(error)
        left = min(self.max_seconds - already_used, threading.TIMEOUT_MAX / 2)
        timer = threading.Timer(left, cancel.cancel, [error])
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
