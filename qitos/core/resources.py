"""What a host can run short of: room on a disk, file descriptors, and memory."""

import errno
import gc
import logging
import os
import resource
import socket
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from qitos.core.errors import QitosError
from qitos.core.frames import are_ours
from qitos.core.limits import MIB

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_SHORTAGES = (*NO_ROOM, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_FEWEST_INODES = 32
_OWN_DESCRIPTORS, _DESCRIPTORS_PER_SLOT = 32, 2
MOST_HAND_BACKS = 2
"""Work that leaves host after host short is the cause itself, and fails at the next one."""
_watched: dict[str, Path] = {}
_warned_of: set[int] = set()


class HostError(QitosError):
    """A host has run short. That is no result of the call that met it, which a resume repeats."""

    code = "host"
    ends_run = True


def shortage(error: BaseException | None) -> HostError | None:
    """The shortage behind `error`, if any, however often a library or a handler has wrapped it."""
    for one in _chain(error):
        if isinstance(one, HostError):
            return one
        if isinstance(one, OSError) and (message := _described(one)):
            return HostError(message)
    return None


def shortage_under_users_code(error: BaseException) -> HostError | None:
    """Their code may speak of another host's disk, or use up by itself what it then gives back."""
    found = shortage(error)
    for one in _chain(error) if found else ():
        frames = [frame for frame, _ in traceback.walk_tb(one.__traceback__)]
        if one is found or (isinstance(one, OSError) and are_ours(reversed(frames))):
            return found
    return HostError(message) if found and (message := trouble_after(error)) else None


def trouble_after(error: BaseException) -> str | None:
    """`trouble`, once the code that failed has let go of its open files."""
    for one in _chain(error):
        traceback.clear_frames(one.__traceback__)
    gc.collect()
    return trouble()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def raise_shortage(error: BaseException, users_code: bool = False) -> None:
    """For a handler that would blame someone else for `error`, or pass over it."""
    if found := shortage_under_users_code(error) if users_code else shortage(error):
        raise found from None


def _described(error: OSError) -> str | None:
    if error.errno == errno.ENOENT and "No usable temporary directory" in str(error):
        return f"{_host()} has no temporary folder with room. Free some, or set TMPDIR."
    if error.errno not in _SHORTAGES:
        return None
    if error.errno == errno.EMFILE:
        return (
            f"A process on {socket.gethostname()} has used all of its {_descriptors()} file "
            "descriptors. Raise `ulimit -n`, or lower --concurrency."
        )
    cause = os.strerror(error.errno)
    if error.errno not in NO_ROOM:
        return f"{_host()} has run short: {cause}. Run less on it at once."
    if error.filename:
        return f"{_host()} cannot write {error.filename}: {cause}. Free some room there."
    # A failed write names no file.
    return _full_folder() or f"{_host()} cannot write a file: {cause}. Free some room."


def _host() -> str:
    return f"The host {socket.gethostname()}"


def _descriptors() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def is_full(folder: Path) -> bool:
    """Whether its disk has too little left to be of use."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    # Some file systems give no size, or count no inodes.
    return free < min(MIB, disk.f_blocks * disk.f_frsize / 8) or (
        disk.f_favail < min(_FEWEST_INODES, disk.f_files / 8)
    )


def watch(variable: str, folder: Path) -> None:
    """This process needs room in `folder`, which that environment variable moves."""
    _watched[variable] = folder


def _full_folder() -> str | None:
    for variable, folder in {"TMPDIR": Path(tempfile.gettempdir()), **_watched}.items():
        if is_full(folder):
            return f"{_host()} has no space left in {folder}. Free some, or set {variable}."
    return None


def require_descriptors() -> None:
    try:
        for end in os.pipe():
            os.close(end)
    except OSError as error:
        raise_shortage(error)


def require_room() -> None:
    """For a failure that does not say its cause, as that of another program."""
    if message := trouble():
        raise HostError(message)


def trouble() -> str | None:
    """Why this process cannot work just now, or None. It costs a few system calls."""
    try:
        require_descriptors()
        return _full_folder()
    except (OSError, HostError) as error:
        return str(shortage(error) or error)


def slots_allowed(slots: int) -> int:
    """As many of these as a process has descriptors for."""
    wanted = _OWN_DESCRIPTORS + _DESCRIPTORS_PER_SLOT * slots
    return max(1, (allow_descriptors(wanted) - _OWN_DESCRIPTORS) // _DESCRIPTORS_PER_SLOT)


def fit_slots(slots: int) -> int:
    """`slots_allowed`, with one warning if that is fewer."""
    if (allowed := slots_allowed(slots)) < slots and allowed not in _warned_of:
        _warned_of.add(allowed)
        logging.getLogger("qitos").warning(
            "warning: A process may open only %d file descriptors here, so it gets %d slots "
            "instead of %d. Raise the hard limit (`ulimit -Hn`) to %d.",
            *(_descriptors(), allowed, slots, _OWN_DESCRIPTORS + _DESCRIPTORS_PER_SLOT * slots),
        )
    return allowed


def allow_descriptors(wanted: int) -> int:
    """Raise this process's limit to `wanted`, as far as it may. Returns how many of them it has."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with suppress(OSError, ValueError):  # macOS allows less than its hard limit says.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    return _descriptors()
