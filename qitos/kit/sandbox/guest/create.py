"""Makes the virtual environment that a set-up command fills. It is run as text, in the sandbox."""

import os
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path


def create(prefix: Path, inherited: str) -> None:
    """`inherited` names the .pth file that exposes this interpreter's packages, or is empty."""
    venv.create(prefix, symlinks=True)
    python = str(prefix / "bin/python")
    if inherited:
        scheme = {"base": str(prefix), "platbase": str(prefix)}
        sites = [path for path in sys.path if path.endswith("-packages")]
        lines = "".join(f"import site; site.addsitedir({site!r})\n" for site in sites)
        Path(sysconfig.get_path("purelib", "posix_prefix", scheme), inherited).write_text(lines)
    if subprocess.run([python, "-c", "import pip"], capture_output=True).returncode:
        # Some distributions leave ensurepip out. A command that needs pip will then say so.
        subprocess.run([python, "-m", "ensurepip", "--default-pip"], capture_output=True)
    # Otherwise `pip` could be another interpreter's.
    for script in (prefix / "bin/pip", prefix / "bin/pip3"):
        if not os.path.lexists(script):
            script.write_text(f'#!/bin/sh\nexec {shlex.quote(python)} -m pip "$@"\n')
            script.chmod(0o755)
