"""Starts one program, in a fork of the warden."""

import os
import resource
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from . import linux, namespaces
from .protocol import Confinement, WardenRequest

CANNOT_START = 126


def launch(request: WardenRequest, output: int) -> int:
    """Start the program, writing to the descriptor `output`, and return its process id."""
    policy = request["confinement"]
    if policy and policy["kind"] == "sandlock":
        become_program = _with_sandlock(request, policy)
    else:
        become_program = _directly(request, policy)
    child = os.fork()
    if child == 0:
        try:
            _leave_warden(request, output)
            become_program()
        except Exception as error:
            os.write(output, f"{error}\n".encode(errors="replace"))
        finally:
            os._exit(CANNOT_START)
    return child


def _leave_warden(request: WardenRequest, output: int) -> None:
    os.setsid()
    if sys.platform == "linux":
        linux.become_expendable()
    signal.set_wakeup_fd(-1)
    # Python ignores the last two, and a program would inherit that.
    for number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(request["cwd"])
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_FSIZE, request["file_bytes"])


def _lower(kind: int, limit: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    if ceiling != resource.RLIM_INFINITY:
        limit = min(limit, ceiling)
    resource.setrlimit(kind, (limit, limit))


def _directly(request: WardenRequest, policy: Confinement | None) -> Callable[[], NoReturn]:
    def execute() -> NoReturn:
        if policy:
            os.mkdir(root := os.path.join(request["scratch"], "root"))
            namespaces.enter(policy["access"], root)
        os.execve(request["argv"][0], request["argv"], request["env"])

    return execute


def _with_sandlock(request: WardenRequest, policy: Confinement) -> Callable[[], NoReturn]:
    # Import and probe before the fork, so that each warden does so only once.
    import sandlock  # type: ignore[import-untyped, import-not-found, unused-ignore]

    isolate = linux.can_isolate_mounts()

    def supervise() -> NoReturn:
        landlock = sandlock.landlock_abi_version()
        if landlock < 4:
            raise OSError("needs Linux 6.7 with Landlock enabled")
        if landlock < 6 and not policy["accept_old_kernel"]:
            raise OSError("lets signals out before Linux 6.12; --sandbox sandlock accepts that")
        if not linux.may_copy_descriptors():
            raise OSError("pidfd_getfd is refused; give the container the capability SYS_PTRACE")
        if isolate:
            linux.isolate_mounts(policy["access"])
        linux.withhold_capabilities()
        devices = [*linux.DEVICES, "/dev/shm"]
        newer = sandlock.Protection
        result = (
            sandlock.Sandbox(
                fs_readable=[*policy["access"]["readable"], "/proc/cpuinfo", "/proc/meminfo"],
                fs_writable=[*policy["access"]["writable"], *filter(os.path.exists, devices)],
                net_allow=["*:*"] if policy["access"]["network"] else [],
                cwd=request["cwd"],
                clean_env=True,
                env=request["env"],
                # Only a backstop between polls. The warden enforces the limit, and reports it.
                max_processes=2 * request["processes"],
                allow_degraded=[
                    newer.FS_IOCTL_DEV,
                    newer.SIGNAL_SCOPE,
                    newer.ABSTRACT_UNIX_SOCKET_SCOPE,
                ],
            )
            .popen(request["argv"])
            .wait()
        )
        if result.error:
            raise OSError(result.error)
        os._exit(128 + result.signal if result.signal > 0 else result.exit_code)

    return supervise
