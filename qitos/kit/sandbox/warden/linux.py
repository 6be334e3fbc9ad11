"""The Linux calls that the standard library lacks."""

import ctypes
import functools
import os
import signal
import struct
from contextlib import suppress
from pathlib import Path

from .protocol import Access

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
NOSUID_NODEV_NOEXEC, BIND, REC, PRIVATE = 0xE, 0x1000, 0x4000, 0x40000

_PR_SET_PDEATHSIG, _PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER = 1, 24, 36
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_SYS_MOUNT_SETATTR, _MOUNT_ATTR_RDONLY, _AT_FDCWD, _AT_RECURSIVE = 442, 1, -100, 0x8000
_SYS_PIDFD_GETFD, _CAPABILITY_VERSION_3 = 438, 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> None:
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    if getattr(_libc, function)(*words) == -1:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def adopt_orphans() -> None:
    """Become the parent of orphaned descendants, so that a daemon cannot escape us."""
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def become_expendable() -> None:
    """Die with the parent, and be the first to go when the host runs out of memory."""
    call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def withhold_capabilities() -> None:
    """Let no program started from here have root's powers, such as making a disk's device file."""
    for capability in range(64):
        with suppress(OSError):  # Unknown to this kernel, or we are not privileged to begin with.
            call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    # A container may forbid that, or grant a user capabilities that every program inherits.
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def may_copy_descriptors() -> bool:
    own = os.pidfd_open(os.getpid())
    copy = _libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_GETFD, own, own, 0)))
    os.close(own)
    if copy >= 0:
        os.close(copy)
    return bool(copy >= 0)


@functools.cache
def can_isolate_mounts() -> bool:
    """Test it in a child, because some hosts refuse halfway and it cannot be undone."""
    child = os.fork()
    if child == 0:
        try:
            _enter_mount_namespace()
            set_read_only("/", True, recursive=True)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def isolate_mounts(access: Access) -> None:
    """Add what Landlock cannot: a private `/dev/shm`, and no `chmod` or `touch` outside."""
    _enter_mount_namespace()
    mounts = {path: path for path in access["writable"]}
    mounts["/dev/shm"] = access["private"]["/dev/shm"]
    for target, source in mounts.items():
        mount(source, target, BIND)
    set_read_only("/", True, recursive=True)
    for target in mounts:
        set_read_only(target, False)


def _enter_mount_namespace() -> None:
    try:
        call("unshare", _CLONE_NEWNS)
    except PermissionError:
        enter_user_namespace()
    mount(None, "/", REC | PRIVATE)


def enter_user_namespace(others: int = 0) -> None:
    """As the same user, with mounts of our own and the namespaces whose flags are given."""
    user, group = os.geteuid(), os.getegid()
    call("unshare", _CLONE_NEWNS | _CLONE_NEWUSER | others)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def mount(
    source: str | None, target: str, flags: int = 0, kind: str = "", options: str = ""
) -> None:
    paths = map(os.fsencode, (source or "none", target))
    call("mount", *paths, kind.encode(), flags, options.encode())


def set_read_only(path: str, read_only: bool, recursive: bool = False) -> None:
    to_set, to_clear = (_MOUNT_ATTR_RDONLY, 0) if read_only else (0, _MOUNT_ATTR_RDONLY)
    change = struct.pack("4Q", to_set, to_clear, 0, 0)
    flags = _AT_RECURSIVE if recursive else 0
    call("syscall", _SYS_MOUNT_SETATTR, _AT_FDCWD, os.fsencode(path), flags, change, len(change))
