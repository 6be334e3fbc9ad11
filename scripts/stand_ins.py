"""Stand-ins for the two public images that deploy/ names, made without pulling either.

Both are this machine's Debian release, from its own mirror. They copy what deploy/ relies on:
where the programs are, the users, the entry point and the volume.
"""

import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from private_podman import Podman, output
from toolbox import TOOLS, ensure_program, installing, say

from qitos.kit.sandbox.indexes import index_variables, paths_in

PYTHON = """
FROM localhost/debian
RUN ln -s /usr/bin/python3 /usr/local/bin/python
"""
REDIS = """
FROM localhost/debian
COPY bin /usr/local/bin
COPY lib /usr/local/lib
RUN groupadd --system --gid 999 redis && useradd --system --gid redis --uid 999 redis \\
    && install -d -o redis -g redis /data
VOLUME /data
WORKDIR /data
ENTRYPOINT ["sh", "-c", "[ $(id -u) = 0 ] || exec \\"$@\\"; chown -R redis .; \\
    exec setpriv --reuid redis --regid redis --clear-groups \\"$@\\"", "-"]
"""


def debian_mirror() -> tuple[str, str]:
    """The release and where apt gets it."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    wanted = ("Label: Debian", f"Codename: {release}")
    if mirrors := output("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split():
        return release, mirrors[0]
    raise SystemExit("apt knows no mirror of this Debian release. Run `apt-get update` first.")


def debian() -> Path:
    release, mirror = debian_mirror()
    archive = TOOLS / f"debian-{release}.tar"
    with installing("debian"):
        if not archive.exists():
            say(f"Making {archive} with debootstrap")
            with tempfile.TemporaryDirectory() as root:
                os.chmod(root, 0o755)
                packages = "--include=python3-venv,ca-certificates,netbase,tzdata"
                output("debootstrap", "--variant=minbase", packages, release, root, mirror)
                for folder in ("var/cache/apt", "var/lib/apt/lists", "var/log"):
                    shutil.rmtree(Path(root, folder))
                    Path(root, folder).mkdir()
                for file in ("etc/apt/sources.list", "etc/resolv.conf", "etc/hostname"):
                    Path(root, file).write_text("")
                part = archive.with_suffix(".part")
                subprocess.run(["tar", "-C", root, "-cf", part, "."], check=True)
                part.rename(archive)
    return archive


def machine_settings(folder: Path) -> list[str]:
    """Options that lend a build this machine's package sources, so that no layer holds them."""
    release, mirror = debian_mirror()
    (sources := folder / "sources.list").write_text(f"deb {mirror} {release} main\n")
    variables = index_variables()
    lines = [f"{name[4:]} = {text}" for name, text in variables.items() if name.startswith("PIP_")]
    (pip := folder / "pip.conf").write_text("\n".join(["[global]", *lines]))
    mounts = {"/etc/apt/sources.list": sources, "/etc/pip.conf": pip}
    lent = ["/etc/ssl/certs/ca-certificates.crt", *paths_in({"": " ".join(lines)})]
    mounts |= {path: Path(path) for path in lent if os.path.exists(path)}
    return ["--network=host", *(f"--volume={ours}:{path}:ro" for path, ours in mounts.items())]


def add_stand_ins(podman: Podman) -> None:
    podman("import", debian(), "localhost/debian")
    podman.build("docker.io/library/python:3.11-slim", PYTHON)
    podman.build("docker.io/library/redis:8", REDIS, ensure_program("redis-server").parents[1])
