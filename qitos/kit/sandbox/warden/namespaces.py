"""Confines a program with Linux namespaces, as bubblewrap does, for hosts that lack it."""

import fcntl
import os
import signal
import socket
import struct
from pathlib import Path

from . import linux
from .protocol import Access

_NEWUTS, _NEWIPC, _NEWPID, _NEWNET = 0x4000000, 0x8000000, 0x20000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_MNT_DETACH, _PR_SET_NO_NEW_PRIVS = 2, 38
_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
}


def enter(access: Access, root: str) -> None:
    """Returns in a confined grandchild. `root` is an empty folder to build its file system on."""
    linux.enter_user_namespace(_NEWUTS | _NEWIPC | _NEWPID | (0 if access["network"] else _NEWNET))
    linux.mount(None, "/", linux.REC | linux.PRIVATE)
    _go_on_in_child()
    # This is process 1 of the new namespace, and the kernel kills the rest when it ends.
    linux.become_expendable()
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if not access["network"]:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    folder = os.getcwd()
    _build(access, root)
    os.chdir(root)
    linux.call("pivot_root", b".", b".")
    linux.call("umount2", b".", _MNT_DETACH)
    os.chdir(folder)
    _go_on_in_child()
    linux.withhold_capabilities()
    linux.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def _go_on_in_child() -> None:
    """The parent stays behind to collect orphans, and exits as the child does."""
    if child := os.fork():
        while (ended := os.wait())[0] != child:
            pass
        code = os.waitstatus_to_exitcode(ended[1])
        os._exit(code if code >= 0 else 128 - code)


def _build(access: Access, root: str) -> None:
    def place(path: str) -> str:
        os.makedirs(os.path.dirname(root + path), exist_ok=True)
        return root + path

    def bind(source: str, path: str) -> None:
        if os.path.isdir(source):
            os.makedirs(root + path, exist_ok=True)
        elif not os.path.exists(root + path):
            Path(place(path)).touch()
        linux.mount(source, root + path, linux.BIND | linux.REC)

    linux.mount("tmpfs", root, kind="tmpfs", options="mode=755")
    for path, source in access["private"].items():
        bind(source, path)
    for path in [*access["readable"], *linux.DEVICES, "/dev/tty"]:
        if (real := os.path.realpath(path)) == path:
            bind(path, path)
        else:
            os.symlink(real, place(path))
    for path in access["writable"]:
        bind(path, path)
    for path, target in _LINKS.items():
        os.symlink(target, place(path))
    os.mkdir(root + "/dev/pts")
    linux.mount("devpts", root + "/dev/pts", kind="devpts", options="newinstance,ptmxmode=666")
    os.mkdir(root + "/proc")
    linux.mount("proc", root + "/proc", linux.NOSUID_NODEV_NOEXEC, kind="proc")
    # /proc too: root may change the kernel's settings there without any capability.
    linux.set_read_only(root, True, recursive=True)
    for path in [*access["private"], *access["writable"], "/dev/pts"]:
        linux.set_read_only(root + path, False)
