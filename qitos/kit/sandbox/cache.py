"""The folders of prepared environments, which all of a user's processes on a host share."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qitos.core.cancel import CancelToken
from qitos.core.errors import UsageError
from qitos.engine.disk import remove, user_cache

KEPT_DAYS = 14

_READY = "ready"
"""A marker file, written last. A folder without it is unfinished, and is rebuilt."""


def cached(key: str, fill: Callable[[Path], None], cancel: CancelToken) -> Path:
    """The folder of this name, which one process fills while the others wait."""
    folder = user_cache("environments") / key
    with suppress(OSError):
        os.utime(folder / _READY)
        return folder
    with _locked(folder, cancel):
        if not (folder / _READY).exists():
            _prune(folder.parent)
            remove(folder)
            folder.mkdir()
            try:
                fill(folder)
            except BaseException:
                remove(folder)
                raise
            (folder / _READY).touch()
    return folder


@contextmanager
def _locked(folder: Path, cancel: CancelToken) -> Iterator[None]:
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = folder.with_suffix(".lock").open("w")
    except OSError as error:
        raise UsageError(
            f"Environments cannot be kept in {folder.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that this user can write to."
        ) from None
    with lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            cancel.sleep(0.1)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if this process has forked.


def _prune(home: Path) -> None:
    for mark in home.glob(f"*/{_READY}"):
        with suppress(FileNotFoundError):  # Another process is pruning too.
            if time.time() - mark.stat().st_mtime > KEPT_DAYS * 86400:
                mark.unlink()
                remove(mark.parent)
