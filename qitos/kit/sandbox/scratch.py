"""The private folder that one program gets, and the variables that point it there."""

import os
import shlex
import socket
from pathlib import Path

from qitos.kit.sandbox.interpreter import Programs


def furnish(scratch: Path, programs: Programs) -> dict[str, str]:
    """Fill the folder, and map each host path that it replaces, such as /tmp, to its copy."""
    user, group = os.geteuid(), os.getegid()
    files = {
        "etc/passwd": f"sandbox:x:{user}:{group}::{scratch}:/bin/sh\n"
        "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "etc/group": f"sandbox:x:{group}:\nroot:x:0:\nnogroup:x:65534:\n",
        "etc/hosts": f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n",
        ".config/git/config": "[user]\nname = sandbox\nemail = sandbox@localhost\n",
    }
    if programs.python:
        # Scripts, because a link to a virtual environment's interpreter would leave it.
        launcher = f'#!/bin/sh\nexec {shlex.quote(programs.python)} "$@"\n'
        files |= {"bin/python": launcher, "bin/python3": launcher}
    for name, text in files.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_bytes(os.fsencode(text))
        (scratch / name).chmod(0o700)
    folders = {"/tmp": "tmp", "/var/tmp": "tmp", "/dev/shm": "shm"}
    for name in folders.values():
        (scratch / name).mkdir(exist_ok=True)
    stand_ins = folders | {f"/{name}": name for name in files if name.startswith("etc/")}
    return {path: str(scratch / name) for path, name in stand_ins.items()}


def variables(scratch: Path, folder: Path, programs: Programs) -> dict[str, str]:
    return {
        "PATH": f"{scratch / 'bin'}:{programs.path}",
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "GIT_CONFIG_NOSYSTEM": "1",
        "PYTHONPATH": "." if os.pathsep in str(folder) else str(folder),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        # pytest would load our fixtures, whose source the sandbox may not be able to read.
        "PYTEST_ADDOPTS": "-p no:cacheprovider -p no:qitos",
        "MPLBACKEND": "Agg",
        # Each program is meant to use one CPU.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
