"""Runs each program in a container of its own, with podman or Docker."""

import json
import os
import resource
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from qitos.core.cancel import CancelToken
from qitos.core.errors import UsageError
from qitos.core.host import SandboxSettings
from qitos.core.limits import MIB
from qitos.kit.sandbox.backends import Backend
from qitos.kit.sandbox.indexes import PROXIES
from qitos.kit.sandbox.interpreter import SYSTEM_PATH, Programs
from qitos.kit.sandbox.runner import ProcessSandbox
from qitos.kit.sandbox.warden.protocol import Access, WardenRequest

THREADS_PER_PROCESS = 8
ENGINE_BYTES = 256 * MIB
MAX_ULIMIT = 32_768
"""podman lowers its own process limit to the kernel's `pid_max`, which can be as little as this."""

_SURVEY = """
[ ! -e {outside} ] || {{ echo "It does not hide the host's files."; exit 1; }}
if {{ read -r header && read -r route; }} </proc/net/route; then
    echo "It has a network."; exit 1
fi
ask='import sys; assert sys.version_info >= (3, 8); print(sys.executable)'
for name in python3 python ""; do
    python=$("$name" -c "$ask") && break
done 2>/dev/null
printf '\\n%s\\n%s\\n' "$python" "$(command -v bash || echo /bin/sh)"
"""


class Container(Backend):
    own_processes = 3
    sigkill = "SIGKILL, perhaps at the memory limit"

    def __init__(self, engine: str, image: str) -> None:
        self.name = os.path.basename(engine)
        self._engine, self._image = engine, image

    def adapted(self, request: WardenRequest, access: Access) -> WardenRequest:
        scratch = Path(request["scratch"])
        # Use a file, since `ps` shows arguments. Blank the proxies, which both engines would add.
        variables = dict.fromkeys(PROXIES, "") | request["env"]
        lines = "".join(f"{name}={text}\n" for name, text in variables.items())
        (scratch / "etc/environment").write_bytes(os.fsencode(lines))
        mounts = [f"{source}:{path}" for path, source in access["private"].items()]
        mounts += [f"{path}:{path}:ro" for path in access["readable"]]
        mounts += [f"{path}:{path}" for path in access["writable"]]
        command = [
            *(self._engine, "run", f"--name={scratch.name}", "--pull=never", "--stop-timeout=0"),
            *("--read-only", "--cap-drop=ALL", "--log-driver=none", "--no-healthcheck"),
            *("--security-opt=no-new-privileges", "--security-opt=label=disable"),
            f"--network={'host' if access['network'] else 'none'}",
            f"--user={os.geteuid()}:{os.getegid()}",
            *(["--userns=keep-id"] if self.name == "podman" and os.geteuid() else []),
            *_limits(request),
            *(f"--volume={mount}" for mount in mounts),
            f"--env-file={scratch / 'etc/environment'}",
            f"--workdir={request['cwd']}",
            # Keep a shell as process 1: the program would ignore fatal signals in that place.
            *("--entrypoint=/bin/sh", self._image),
            *("-c", 'exec 3>&1 2>/dev/null; ("$@" 2>&3 3>&-); exit', "sh"),
        ]
        return {
            **request,
            "argv": [*command, *request["argv"]],
            "env": dict(os.environ),
            "cleanup": [self._engine, "rm", "--force", "--volumes", scratch.name],
            "memory_bytes": request["memory_bytes"] + ENGINE_BYTES,
        }


def _limits(request: WardenRequest) -> list[str]:
    ulimits = {"fsize": request["file_bytes"], "core": 0}
    # podman's defaults can be more than we may grant, and then nothing starts.
    for name, kind in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
        if (most := resource.getrlimit(kind)[1]) != resource.RLIM_INFINITY:
            ulimits[name] = min(most, MAX_ULIMIT)
    return [
        f"--memory={request['memory_bytes']}",
        f"--memory-swap={request['memory_bytes']}",
        f"--pids-limit={THREADS_PER_PROCESS * request['processes']}",
        *(f"--ulimit={name}={most}:{most}" for name, most in ulimits.items()),
    ]


def in_image(settings: SandboxSettings, name: str, cancel: CancelToken) -> ProcessSandbox:
    """Pulls the image if this host lacks it, and checks that its containers confine."""
    engine = _find_engine(settings.engine)
    inspect = [engine, "image", "inspect", name]
    found = _call(inspect, settings, cancel)
    if found.returncode:
        pulled = _call([engine, "pull", "--quiet", name], settings, cancel)
        found = pulled if pulled.returncode else _call(inspect, settings, cancel)
    if found.returncode:
        raise UsageError(
            f"The image {name} is not on this host, and cannot be pulled. Check --image, or "
            f"build it here. {os.path.basename(engine)} says:\n{found.stderr.strip()[-2000:]}"
        )
    image = json.loads(found.stdout)[0]
    variables = dict(one.partition("=")[::2] for one in image["Config"].get("Env") or [])
    backend = Container(engine, image["Id"])
    bare = Programs(None, "/bin/sh", variables.get("PATH", SYSTEM_PATH), (), image=image["Id"])
    with tempfile.NamedTemporaryFile(prefix="qitos-") as outside:
        code = _SURVEY.format(outside=shlex.quote(outside.name))
        try:
            answer = ProcessSandbox(settings, backend, bare).ask("sh", code)
        except UsageError as error:
            raise UsageError(
                f"{error}\nCheck that {backend.name} can run {name}, and that it has /bin/sh."
            ) from None
    python, shell = answer.splitlines()[-2:]
    return ProcessSandbox(settings, backend, replace(bare, python=python or None, shell=shell))


def _find_engine(setting: str) -> str:
    names = ["podman", "docker"] if setting == "auto" else [setting]
    if found := next(filter(None, map(shutil.which, names)), None):
        return os.path.abspath(found)
    raise UsageError(f"--image needs {' or '.join(names)} on the PATH of the host that runs code.")


def _call(
    argv: list[str], settings: SandboxSettings, cancel: CancelToken
) -> subprocess.CompletedProcess[str]:
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, errors="replace"
        ) as process,
        cancel.on_cancel(process.kill),
    ):
        output, errors = "", "Nothing, within sandbox.setup_timeout."
        with suppress(subprocess.TimeoutExpired):
            output, errors = process.communicate(timeout=settings.setup_timeout)
        process.kill()
    cancel.check()
    return subprocess.CompletedProcess(argv, process.returncode, output, errors)
