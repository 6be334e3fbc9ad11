"""Which runtime the code on this thread is part of."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from qitos.core.options import RunOptions

if TYPE_CHECKING:
    from qitos.engine.runtime import Runtime

_ACTIVE: ContextVar["Runtime | None"] = ContextVar("qitos_runtime", default=None)
_DEFAULT_OPTIONS = RunOptions()


def active_runtime() -> "Runtime | None":
    return _ACTIVE.get()


def active_options() -> RunOptions:
    """Outside a run, as in a unit test of one hook, the defaults."""
    current = _ACTIVE.get()
    return current.options if current else _DEFAULT_OPTIONS


@contextmanager
def activated(current: "Runtime | None") -> Iterator[None]:
    token = _ACTIVE.set(current)
    try:
        yield
    finally:
        _ACTIVE.reset(token)
