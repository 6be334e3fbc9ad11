"""How each backend is told what a program may read and write."""

import glob
import importlib.util
import json
import mimetypes
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import PurePath

from qitos.kit.sandbox.warden.protocol import Access, Confinement, WardenRequest

# Not all of /usr and /etc: projects live in /usr/src, and secrets in /etc and /usr/local/etc.
_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/sys/devices/system/cpu"),
    *("/usr/bin", "/usr/sbin", "/usr/include", "/usr/lib*", "/usr/share"),
    *("/usr/local/bin", "/usr/local/include", "/usr/local/lib*", "/usr/local/share"),
    *("/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache", "/etc/ld-musl-*", "/etc/localtime"),
    *("/etc/matplotlibrc", "/etc/python3*", "/etc/ssl/openssl.cnf"),
    *("/etc/java*", "/etc/ld.so.conf*", "/etc/protocols", "/etc/services", "/etc/shells"),
    *("/etc/terminfo", "/etc/timezone", "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/ca-trust"),
    *("/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/ca-certificates"),
    *("/etc/debian_version", "/etc/*-release"),  # pip fails if it sees these and cannot read them.
    *map(str, mimetypes.knownfiles),
)
_MACOS_SYSTEM = (
    *("/System/Library", "/System/Volumes/Preboot/Cryptexes", "/Library/Developer"),
    *("/private/var/db/dyld", "/private/var/db/timezone", "/private/var/select"),
    *("/opt/homebrew/Cellar", "/opt/homebrew/opt", "/usr/local/Cellar", "/usr/local/opt"),
)


def system_paths() -> list[str]:
    patterns = _SYSTEM + _MACOS_SYSTEM if sys.platform == "darwin" else _SYSTEM
    return [path for pattern in patterns for path in glob.glob(pattern)]


def outermost(wanted: Iterable[str]) -> list[str]:
    """Those paths that exist, by name and by real path, none inside another."""
    named = list(filter(os.path.exists, wanted))
    paths = set(map(PurePath, [*named, *map(os.path.realpath, named)]))
    return sorted(str(path) for path in paths if paths.isdisjoint(path.parents))


class Backend:
    """The base of all backends, and itself the backend `none`, which confines nothing."""

    name = "none"
    own_processes = 0
    """How many helper processes it runs. They are added to the program's process limit."""
    sigkill = "SIGKILL"
    """The cause to report for a SIGKILL that did not come from the warden."""

    def installed(self) -> bool:
        return True

    def command(self, argv: list[str], access: Access) -> list[str]:
        return argv

    def confinement(self, access: Access) -> Confinement | None:
        return None

    def adapted(self, request: WardenRequest, access: Access) -> WardenRequest:
        """The request for an unconfined program, made into one for this backend."""
        argv = self.command(request["argv"], access)
        return {**request, "argv": argv, "confinement": self.confinement(access)}


class Namespaces(Backend):
    name = "namespaces"
    own_processes = 2

    def installed(self) -> bool:
        return sys.platform == "linux"

    def confinement(self, access: Access) -> Confinement:
        return {"kind": "namespaces", "access": access, "accept_old_kernel": False}


class Sandlock(Backend):
    name = "sandlock"
    own_processes = 1

    def __init__(self, accept_old_kernel: bool) -> None:
        self._accept_old_kernel = accept_old_kernel

    def installed(self) -> bool:
        return sys.platform == "linux" and importlib.util.find_spec("sandlock") is not None

    def confinement(self, access: Access) -> Confinement:
        return {"kind": "sandlock", "access": access, "accept_old_kernel": self._accept_old_kernel}


class _Wrapper(Backend):
    def __init__(self, program: str) -> None:
        found = shutil.which(program)
        self._program = os.path.abspath(found) if found else ""

    def installed(self) -> bool:
        return bool(self._program)


class Bubblewrap(_Wrapper):
    name = "bubblewrap"
    own_processes = 2

    def __init__(self) -> None:
        super().__init__("bwrap")

    def command(self, argv: list[str], access: Access) -> list[str]:
        command = [self._program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        command += ["--proc", "/proc", "--dev", "/dev"]
        command += ["--share-net"] if access["network"] else []
        for path, source in access["private"].items():
            command += ["--bind", source, path]
        for path in access["readable"]:
            real = os.path.realpath(path)
            command += ["--ro-bind" if real == path else "--symlink", real, path]
        for path in access["writable"]:
            command += ["--bind", path, path]
        return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--", *argv]


class SandboxExec(_Wrapper):
    name = "sandbox-exec"

    def __init__(self) -> None:
        super().__init__("sandbox-exec")

    def command(self, argv: list[str], access: Access) -> list[str]:
        readable, writable = _subpaths(access["readable"]), _subpaths(access["writable"])
        profile = f"""
            (version 1)
            (deny default)
            (allow process-fork process-exec file-read-metadata ipc-posix-sem)
            (allow signal process-info* (target same-sandbox))
            (allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
                (sysctl-name-prefix "kern.os") (sysctl-name "kern.version" "kern.hostname"
                    "kern.argmax" "kern.maxfilesperproc" "kern.usrstack64" "kern.sysv.semmns"))
            (allow file-read* (literal "/" "/dev/random" "/dev/urandom" "/dev/zero") {readable})
            (allow file-read* file-write* (literal "/dev/null") (subpath "/dev/fd") {writable})
            (allow system-socket (socket-domain AF_UNIX))
            (allow network-bind network-inbound network-outbound {writable})
        """
        if access["network"]:
            profile += """
                (allow system-socket)
                (allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
            """
        return [self._program, "-p", profile, *argv]


def _subpaths(paths: list[str]) -> str:
    return " ".join(f"(subpath {json.dumps(path, ensure_ascii=False)})" for path in paths)


def candidates(setting: str) -> list[Backend]:
    """The backends that a `backend` setting stands for, best first."""
    sandlock = Sandlock(accept_old_kernel=setting == Sandlock.name)
    # Sandlock comes last because it has no /tmp and no loopback to offer, which test suites need.
    on_linux = [Bubblewrap(), Namespaces(), sandlock]
    if setting == "auto":
        return [SandboxExec()] if sys.platform == "darwin" else on_linux
    return [b for b in (*on_linux, SandboxExec(), Backend()) if b.name == setting]
