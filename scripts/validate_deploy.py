"""Checks each file in deploy/ with its own tool. It needs no container engine and no cluster.

The tools are docker-compose, kubernetes-validate and systemd-analyze, from PATH.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEPLOY = ROOT / "deploy"
SOURCES = {
    "docker-compose": "micromamba create -p DIR -c conda-forge docker-compose",
    "kubernetes-validate": "pip install kubernetes-validate",
    "systemd-analyze": "it comes with systemd",
}


def check(label: str, command: list[str | Path], **options) -> bool:
    """Two of the tools exit with 0 after a warning, so any output is a failure."""
    if shutil.which(command[0]) is None:
        print(f"FAILED {label}: {command[0]} is not on PATH ({SOURCES.get(str(command[0]))})")
        return False
    done = subprocess.run(command, capture_output=True, text=True, **options)
    said = (done.stdout + done.stderr).strip()
    passed = done.returncode == 0 and not said
    print(f"ok     {label}" if passed else f"FAILED {label}\n{said}")
    return passed


def compose() -> bool:
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "--profile=serve"]
    command += ["config", "--quiet"]
    return check("compose.yaml", command, env=os.environ | {"REDIS_PASSWORD": "example"})


def kubernetes() -> bool:
    """The tool has no schema for KEDA's kinds, so test_deploy.py checks their triggers."""
    files = [one for one in sorted(DEPLOY.glob("kubernetes/*.yaml")) if one.name != "keda.yaml"]
    label = f"kubernetes/: {', '.join(one.name for one in files)}"
    return check(label, ["kubernetes-validate", "--strict", "--quiet", *files])


def systemd(scratch: Path) -> bool:
    """On copies that name a program which exists here, since the tool looks for it."""
    copies = []
    for unit in sorted(DEPLOY.glob("systemd/*.service")):
        copies.append(scratch / unit.name)
        copies[-1].write_text(re.sub(r"ExecStart=/\S+", "ExecStart=/bin/true", unit.read_text()))
    label = f"systemd/: {', '.join(one.name for one in copies)}"
    return check(label, ["systemd-analyze", "verify", *copies])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not all([compose(), kubernetes(), systemd(Path(folder))]))
