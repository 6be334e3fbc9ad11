"""A podman whose images, containers, volumes and networks are all in one folder."""

import json
import os
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]  # podman's can be more than we may grant.
log_driver = "k8s-file"
seccomp_profile = "{0}/seccomp.json"
[network]
network_backend = "netavark"
network_config_dir = "{0}/networks"
[engine]
runtime = "runc"  # crun refuses a host that has both versions of cgroups.
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{0}/tmp"
"""
STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{0}/storage"
runroot = "{0}/run"
"""
DOCKER_NEEDS = {"unshare": "SYS_ADMIN", "mount": "SYS_ADMIN", "pidfd_getfd": "SYS_PTRACE"}
"""Calls that the sandboxes make, which podman allows and Docker only with a capability."""


def output(*command: str | Path, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    if done.returncode:
        said = (done.stdout + done.stderr)[-4000:]
        raise SystemExit(f"FAILED: {' '.join(map(str, command))}\n{said}")
    return done.stdout.strip()


def succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def as_strict_as_docker() -> dict:
    profile = json.loads(Path("/usr/share/containers/seccomp.json").read_text())
    for rule in profile["syscalls"]:
        rule["names"] = [name for name in rule["names"] if name not in DOCKER_NEEDS]
    profile["syscalls"] = [rule for rule in profile["syscalls"] if rule["names"]]
    for name, capability in DOCKER_NEEDS.items():
        held = {"caps": [f"CAP_{capability}"]}
        profile["syscalls"] += [
            {"names": [name], "action": "SCMP_ACT_ALLOW", "includes": held},
            {"names": [name], "action": "SCMP_ACT_ERRNO", "errnoRet": 1, "excludes": held},
        ]
    return profile


class Podman:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        settings = {"CONTAINERS_CONF": CONTAINERS_CONF, "CONTAINERS_STORAGE_CONF": STORAGE_CONF}
        for name, text in settings.items():
            (folder / name).write_text(text.format(folder))
            os.environ[name] = str(folder / name)
        (folder / "seccomp.json").write_text(json.dumps(as_strict_as_docker()))
        (folder / "empty").mkdir(exist_ok=True)

    def __call__(self, *arguments: str | Path, **options: Any) -> str:
        return output("podman", *arguments, **options)

    def build(self, name: str, recipe: str, context: Path | None = None, *options: str) -> None:
        (file := self.folder / "Dockerfile").write_text(recipe)
        flags = ("--pull=never", "--format=docker", "--layers=false", "--network=none", *options)
        self("build", *flags, "--file", file, "--tag", name, context or self.folder / "empty")

    def serve(self) -> str:
        """Start the Docker API, and return its address."""
        address = f"unix://{self.folder}/api"
        subprocess.Popen(
            ["podman", "system", "service", "--time=0", address], stderr=subprocess.DEVNULL
        )
        threading.Thread(target=self._check_health, daemon=True).start()
        return address

    def _check_health(self) -> None:
        """podman leaves the timing of health checks to systemd, which may not be there."""
        while True:
            running = subprocess.run(["podman", "ps", "--quiet"], capture_output=True, text=True)
            for container in running.stdout.split():
                succeeds("podman", "healthcheck", "run", container)
            time.sleep(3)
