"""Starts, stops and enters what each set of files in deploy/ describes."""

import json
import os
import re
import urllib.request

import yaml
from multi_host_demo import listens, wait_for
from private_podman import Podman, output, succeeds
from toolbox import ROOT, ensure_program

DEPLOY = ROOT / "deploy"
IMAGE, NEXT_IMAGE = "my-app:1", "my-app:2"
STORE = "file:///var/lib/qitos-store"
HOST_IMAGE = f"""
FROM {IMAGE}
USER root
RUN apt-get update && apt-get install --yes --no-install-recommends systemd
COPY --from=docker.io/library/redis:8 /usr/local /opt/redis
COPY --from={NEXT_IMAGE} /app /opt/next
COPY *.service /etc/systemd/system/
RUN ln -s /opt/redis/bin/redis-server /usr/bin/
RUN mv /app/* /var/lib/qitos && rmdir /var/cache/qitos
RUN echo ForwardToConsole=yes >> /etc/systemd/journald.conf
ENTRYPOINT ["/lib/systemd/systemd"]
"""


def env_file(settings: dict[str, str]) -> str:
    return "".join(f"{name}={value}\n" for name, value in settings.items())


def passes(probe: dict, host: str, port: int) -> bool:
    if "tcpSocket" in probe:
        return listens(host, port)
    try:
        urllib.request.urlopen(f"http://{host}:{port}{probe['httpGet']['path']}", timeout=5).close()
    except OSError:
        return False
    return True


class Compose:
    """compose.yaml as it is, with docker-compose on podman's Docker API."""

    has_store = True
    workers = 2

    def __init__(self, podman: Podman, settings: dict[str, str]) -> None:
        self._podman = podman
        self._env = os.environ | {"DOCKER_HOST": podman.serve()}
        filled = settings | {"QITOS_IMAGE": IMAGE, "QITOS_STORE": STORE}
        file = podman.folder / ".env"
        file.write_text((DEPLOY / "env.example").read_text() + env_file(filled))
        program = ensure_program("docker-compose")
        self._command = [program, "--file", DEPLOY / "compose.yaml", "--env-file", file]
        self.redis = "127.0.0.1"

    def _compose(self, *arguments: str) -> str:
        return output(*self._command, *arguments, env=self._env)

    def _containers(self, role: str) -> list[str]:
        return self._compose("ps", "--quiet", role).split()

    def up(self) -> None:
        self._compose("up", "--detach", "--wait", "--scale", "worker=2")

    def health(self) -> list[bool]:
        pools = [*self._containers("orchestrator"), *self._containers("worker")]
        found = json.loads(self._podman("inspect", *pools))
        return [one["State"]["Health"]["Status"] == "healthy" for one in found]

    def in_worker(self, *command: str) -> str:
        return self._compose("exec", "-T", "worker", *command)

    def deploy(self) -> None:
        self._env["QITOS_IMAGE"] = NEXT_IMAGE
        old = self._containers("worker")
        self._compose("up", "--detach", "--wait", "--no-recreate", "--scale", "worker=4")
        self._compose("up", "--detach", "--wait", "--no-deps", "orchestrator")
        self._podman("stop", *old)
        self._podman("rm", "--volumes", *old)

    def kill_redis(self) -> None:
        self._compose("kill", "redis")
        self._compose("rm", "--force", "--stop", "redis")

    def start_redis(self) -> None:
        self._compose("up", "--detach", "--wait", "redis")

    def down(self) -> None:
        self._compose("down", "--volumes", "--timeout", "1")


class Kubernetes:
    """The manifests' pods, by `podman kube play`. This class stands in for the control plane."""

    has_store = False
    workers = 2
    redis = "10.78.0.2"

    def __init__(self, podman: Podman, settings: dict[str, str]) -> None:
        self._podman, self._secret, self._image = podman, settings, IMAGE
        self._pools: dict[str, dict] = {}
        self._seen_alive: set[str] = set()

    def _play(self, role: str, name: str, address: str) -> dict:
        *_, workload = yaml.safe_load_all((DEPLOY / "kubernetes" / f"{role}.yaml").read_text())
        pod = workload["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        container["image"] = container["image"].replace("qitos:local", self._image)
        values = dict(self._secret) if container.pop("envFrom", None) else {}

        def expanded(text: str) -> str:
            return re.sub(r"\$\((\w+)\)", lambda found: values[found[1]], text)

        for one in container["env"]:
            key = one.get("valueFrom", {}).get("secretKeyRef", {}).get("key")
            values[one["name"]] = self._secret[key] if key else expanded(one["value"])
        container["env"] = [{"name": name, "value": value} for name, value in values.items()]
        container["args"] = list(map(expanded, container["args"]))
        claims = [one["metadata"] for one in workload["spec"].get("volumeClaimTemplates", [])]
        owner = pod["securityContext"]["fsGroup"]
        pod["volumes"] = [
            *(self._volume(name, one["name"], owner, 0o2777) for one in pod.get("volumes", [])),
            *(self._volume(name, one["name"], owner, 0o2775) for one in claims),
        ]
        probes = {kind: container.pop(f"{kind}Probe", None) for kind in ("readiness", "liveness")}
        port = container.pop("ports")[0]["containerPort"]  # podman would publish it.
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod}
        flags = ("--network=pods", f"--ip={address}")
        self._podman("kube", "play", *flags, "-", input=yaml.safe_dump(manifest))
        grace = pod.get("terminationGracePeriodSeconds")
        return probes | {"address": (address, port), "grace": grace}

    def _volume(self, pod: str, name: str, group: int, mode: int) -> dict:
        """As the kubelet leaves one: it belongs to root, and to the pod's `fsGroup`."""
        folder = self._podman.folder / "pods" / pod / name
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, 0, group)
        folder.chmod(mode)
        return {"name": name, "hostPath": {"path": str(folder)}}

    def _add(self, role: str, *numbers: int) -> None:
        for number in numbers:
            name = f"{role}{number}"
            self._pools[f"{name}-{role}"] = self._play(role, name, f"10.78.0.{number}")
        wait_for("the new pods are ready", lambda: all(self.health()))

    def up(self) -> None:
        self._podman("network", "create", "--subnet=10.78.0.0/24", "pods")
        self.start_redis()
        self._add("orchestrator", 3)
        self._add("worker", 4, 5)

    def health(self) -> list[bool]:
        """By the readiness probes. A liveness probe that has passed must never fail."""
        ready = []
        for name, pod in self._pools.items():
            if passes(pod["liveness"], *pod["address"]):
                self._seen_alive.add(name)
            elif name in self._seen_alive:
                raise SystemExit(f"FAILED: the liveness probe would restart {name}.")
            ready.append(passes(pod["readiness"], *pod["address"]))
        return ready

    def _workers(self) -> list[str]:
        return [name for name in self._pools if name.endswith("worker")]

    def in_worker(self, *command: str) -> str:
        return self._podman("exec", self._workers()[0], *command)

    def _stop(self, *names: str) -> None:
        (grace,) = {self._pools.pop(name)["grace"] for name in names}
        self._seen_alive -= set(names)
        self._podman("stop", f"--time={grace}", *names)

    def deploy(self) -> None:
        self._image, old = NEXT_IMAGE, self._workers()
        self._add("worker", 6, 7)
        self._stop("orchestrator3-orchestrator")
        self._podman("pod", "rm", "--force", "orchestrator3")
        self._add("orchestrator", 3)  # With the same volumes, as in a StatefulSet.
        self._stop(*old)

    def kill_redis(self) -> None:
        self._podman("kill", "redis-redis")
        self._podman("pod", "rm", "--force", "--time=0", "redis")

    def start_redis(self) -> None:
        probe = self._play("redis", "redis", self.redis)["readiness"]["exec"]["command"]
        wait_for("Redis is ready", lambda: succeeds("podman", "exec", "redis-redis", *probe))

    def down(self) -> None:
        self._podman("pod", "rm", "--all", "--force", "--time=0")


class Systemd:
    """The three units as they are, on one host, which is a container that boots systemd."""

    has_store = True
    workers = 1
    redis = "10.79.0.2"

    def __init__(self, podman: Podman, settings: dict[str, str]) -> None:
        self._podman, self._etc = podman, podman.folder / "etc"
        self._etc.mkdir(mode=0o700, exist_ok=True)
        password = settings.pop("REDIS_PASSWORD")
        url = f"redis://:{password}@{self.redis}:6379/0"
        ours = {"QITOS_REDIS_URL": url, "QITOS_STORE": STORE, "QITOS_APPS": "my_app"}
        (self._etc / "env").write_text(env_file(settings | ours))
        server = {"REDIS_PASSWORD": password, "REDIS_BIND": self.redis}
        (self._etc / "redis.env").write_text(env_file(server))

    def _systemctl(self, *arguments: str) -> None:
        self._podman("exec", "host", "systemctl", *arguments)

    def up(self) -> None:
        self._podman("network", "create", "--subnet=10.79.0.0/24", "hosts")
        place = ("--network=hosts", f"--ip={self.redis}", f"--volume={self._etc}:/etc/qitos")
        # systemd needs these to give the units their own mounts, and a host has no seccomp profile.
        rights = ("--cap-add=SYS_ADMIN", "--security-opt=seccomp=unconfined")
        self._podman("run", "-dt", "--name=host", "--systemd=always", *place, *rights, "host")
        wait_for("systemd is up", lambda: succeeds("podman", "exec", "host", "systemctl", "status"))
        self._systemctl("enable", "--now", "qitos-redis", "qitos-orchestrator", "qitos-worker")

    def health(self) -> list[bool]:
        ask = "import urllib.request as web; web.urlopen('http://127.0.0.1:{}/healthz')"
        python = ("podman", "exec", "host", "python", "-c")
        return [succeeds(*python, ask.format(port)) for port in (9464, 9465)]

    def in_worker(self, *command: str) -> str:
        # Another home than the units', so that it cannot read the orchestrator's history.
        place = (f"--env-file={self._etc}/env", "--env=QITOS_HOME=/tmp/home", "-w/var/lib/qitos")
        return self._podman("exec", "--user=qitos", *place, "host", *command)

    def deploy(self) -> None:
        self._podman("exec", "host", "cp", "/opt/next/my_app.py", "/var/lib/qitos")
        self._systemctl("restart", "qitos-orchestrator")
        self._systemctl("restart", "qitos-worker")

    def kill_redis(self) -> None:
        self._systemctl("kill", "--signal=KILL", "qitos-redis")
        self._systemctl("stop", "qitos-redis")

    def start_redis(self) -> None:
        self._systemctl("start", "qitos-redis")

    def down(self) -> None:
        self._podman("rm", "--force", "--time=0", "host")
