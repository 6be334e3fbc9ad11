"""File locks, which the system frees the moment that their process dies."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO

from qitos.core.errors import UsageError
from qitos.core.resources import shortage


def run_lock(home: Path, run_id: str) -> Path:
    """Held by a command while it drives a run. Embedded clusters share no Redis to ask."""
    return home / "locks" / f"{run_id}.lock"


def _take(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_held(path: Path) -> bool:
    try:
        with path.open() as file:
            return not _take(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


@contextmanager
def holding(path: Path, refusal: str, remedy: str = "Set QITOS_HOME.") -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    except OSError as error:
        raise shortage(error) or UsageError(
            f"Cannot write {path}: {error.strerror}. {remedy}"
        ) from None
    with file:
        if not _take(file, fcntl.LOCK_EX):
            time.sleep(0.2)  # `is_held` takes the lock for an instant, so try again.
            if not _take(file, fcntl.LOCK_EX):
                raise UsageError(refusal)
        yield


@contextmanager
def in_turn(path: Path) -> Iterator[None]:
    """For one process at a time."""
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def erasing(home: Path) -> Iterator[None]:
    """Held throughout a clean-up, and for an instant by a resume that has its run's lock."""
    with ExitStack() as stack:
        try:
            stack.enter_context(in_turn(home / "erasing.lock"))
        except OSError as error:
            raise shortage(error) or UsageError(
                f"Cannot write to {home}: {error.strerror}."
            ) from None
        yield


def setting_up(home: Path) -> AbstractContextManager[None]:
    return in_turn(home / "setup.lock")


@contextmanager
def claiming(path: Path) -> Iterator[bool]:
    """Whether this block has the file to itself. It does not wait."""
    with path.open("r+") as file:
        yield _take(file, fcntl.LOCK_EX) and path.exists()
